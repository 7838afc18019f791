"""Loading files into a streaming table, beside DuckDB converting the same files to Parquet.

Usage: ingest.py BINARY WORK_FOLDER
"""

import itertools
import subprocess
import sys
from pathlib import Path

from harness import Lakewire, duck, expect_equal, generated, lakewire, medians, report, seconds, tpch

FILES = 20
CHECK = """SELECT count(*), sum(o_custkey)::bigint, sum(round(o_totalprice * 100)::bigint)::bigint, max(o_orderdate),
                  sum(length(o_comment))::bigint FROM"""


def orders(work: Path, scale: int, form: str) -> Path:
    source, keys = tpch(work, "orders", scale), 6_000_000 * scale // FILES

    def split(folder: Path) -> None:
        for part in range(FILES):
            rows = f"SELECT * FROM '{source}' WHERE o_orderkey BETWEEN {part * keys + 1} AND {(part + 1) * keys}"
            duck().execute(f"COPY ({rows}) TO '{folder}/{part:02}.{form}' (FORMAT {form})")

    return generated(work / f"orders-{scale}-{form}", split)


def load(server: Lakewire, folder: Path, form: str) -> float:
    """With the inference of the schema, and the synced commit."""
    server.run("DROP TABLE IF EXISTS orders")
    create = f"CREATE STREAMING TABLE orders AS SELECT * FROM STREAM read_files('{folder}', format => '{form}')"
    return seconds(lambda: server.run(create))


def compare_loads(binary: str, work: Path, form: str) -> None:
    folder, output, peer = orders(work, 1, form), work / "duckdb.parquet", duck()
    convert = f"COPY (SELECT * FROM read_{form}('{folder}/*.{form}')) TO '{output}'"
    with lakewire(binary, work) as server:
        own, theirs = medians(lambda: load(server, folder, form), lambda: seconds(lambda: peer.execute(convert)))
        expect_equal(server.run(f"{CHECK} orders"), peer.execute(f"{CHECK} '{output}'").fetchall())
    report(f"orders at scale factor 1, {FILES} {form.upper()} files", own, theirs, "DuckDB")


def measure_memory(binary: str, work: Path, form: str) -> None:
    folder = orders(work, 10, form)
    with lakewire(binary, work) as server:
        time, peak = load(server, folder, form), server.peak_memory()
        expect_equal(server.run(f"{CHECK} orders"), duck().execute(f"{CHECK} '{tpch(work, 'orders', 10)}'").fetchall())
    print(f"orders at scale factor 10, {FILES} {form.upper()} files: {peak / 2**20:.0f} MiB at the peak, {time:.1f} s")


def compare_discovery(binary: str, work: Path) -> None:
    def fill(folder: Path) -> None:
        for number in range(100_000):
            (folder / f"{number:06}.json").write_text(f'{{"id": {number}}}\n')

    folder, numbers = generated(work / "many-files", fill), itertools.count()
    for stale in folder.glob("new-*"):
        stale.unlink()
    find = ["find", str(folder), "-type", "f", "-printf", r"%s %T@\n"]
    with lakewire(binary, work) as server:

        def refresh() -> float:
            (folder / f"new-{next(numbers)}.json").write_text('{"id": -1}\n')
            return seconds(lambda: server.run("REFRESH STREAMING TABLE many"))

        server.run(f"CREATE STREAMING TABLE many AS SELECT * FROM STREAM read_files('{folder}', format => 'json')")
        own, theirs = medians(
            refresh, lambda: seconds(lambda: subprocess.run(find, stdout=subprocess.DEVNULL, check=True))
        )
        expect_equal(server.run("SELECT count(*) FROM many"), [(100_000 + next(numbers),)])
    report("one new file among 100,000", own, theirs, "find")


def main(binary: str, work: Path) -> None:
    for form in ("json", "csv"):
        compare_loads(binary, work, form)
    compare_discovery(binary, work)
    for form in ("json", "csv"):
        measure_memory(binary, work, form)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
