"""Work that strains memory or planning, under a limit of 512 MB: its time and peak at one size and at ten times that.

Usage: limits.py BINARY WORK_FOLDER [CASE ...]

Each run has a new server, which is killed if it passes 4 GB or ten minutes. Two further cases are `cancel`, for how
soon statements stop, and `duckdb`, for the times beside DuckDB's.
"""

import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import psycopg
from harness import Lakewire, duck, expect_equal, lakewire, lakewire_on, medians, report, seconds
from limit_cases import CASES, ENDLESS, Case, captured, events, fill

LIMIT_MB = 512
BOUND_MB = LIMIT_MB * 5 // 4 + 256
KILL_AT_BYTES = 4 << 30
KILL_AT_SECONDS = 600
CANCEL_AFTER_SECONDS = 0.3


@contextmanager
def watched(binary: str, data: Path) -> Iterator[Lakewire]:
    done, started = threading.Event(), time.monotonic()

    def watch() -> None:
        while not done.wait(0.05):
            if server.peak_memory() > KILL_AT_BYTES or time.monotonic() > started + KILL_AT_SECONDS:
                server.process.kill()
                return

    with lakewire_on(binary, str(data), "--memory-limit", f"{LIMIT_MB}MB") as server:
        watchdog = threading.Thread(target=watch)
        watchdog.start()
        try:
            yield server
        finally:
            done.set()
            watchdog.join()


def data_directory(binary: str, scratch: Path, rows: int) -> Path:
    """A new one, which has the table `t` with that many rows. Each size is made once, and then copied."""
    model, data = scratch / f"rows-{rows}", scratch / "data"
    if not model.exists():
        with watched(binary, model) as server:
            fill(server, rows)
    shutil.rmtree(data, ignore_errors=True)
    return shutil.copytree(model, data)


def measure(binary: str, scratch: Path, case: Case, scale: int) -> tuple[float, str]:
    data = data_directory(binary, scratch, case.rows * scale)
    with tempfile.TemporaryDirectory(dir=scratch) as inputs, watched(binary, data) as server:
        job, notes = case.prepare(server, Path(inputs), scale), []
        started = time.perf_counter()
        try:
            outcome = job()
            notes += [outcome] if isinstance(outcome, str) else []
        except psycopg.Error as error:
            notes.append(f"error {error.sqlstate}" if error.sqlstate else "killed")
        taken = time.perf_counter() - started
        if "killed" not in notes:
            peak = server.peak_memory() >> 20
            notes += [f"{peak} MB"] + [f"over {BOUND_MB} MB"] * (peak > BOUND_MB)
    return taken, ", ".join([f"{taken:.2f} s", *notes])


def cancels(binary: str, scratch: Path) -> None:
    for name, make in ENDLESS.items():
        data = data_directory(binary, scratch, 5_000_000)
        with tempfile.TemporaryDirectory(dir=scratch) as inputs, watched(binary, data) as server:
            sql = make(Path(inputs))
            threading.Timer(CANCEL_AFTER_SECONDS, server.connection.cancel).start()
            started = time.perf_counter()
            try:
                server.run(sql)
            except psycopg.errors.QueryCanceled:
                late = time.perf_counter() - started - CANCEL_AFTER_SECONDS
                # A statement that is only reported as cancelled would go on using the processor.
                before = server.processor_time()
                time.sleep(1)
                print(f"cancel {name}: {late:.2f} s, then {server.processor_time() - before:.2f} s of work", flush=True)
            else:
                raise SystemExit(f"{name} ended before it could be cancelled")


def beside_duckdb(binary: str, work: Path) -> None:
    """Under the default limit, and on the same files."""
    with lakewire(binary, work) as server, duck() as peer:

        def share(table: str) -> None:
            location = {row[0]: row[1] for row in server.run(f"DESCRIBE EXTENDED {table}")}["Location"]
            peer.execute(f"CREATE VIEW {table} AS FROM '{location.removeprefix('file://')}/*.parquet'")

        fill(server, 5_000_000)
        share("t")
        for call, groups in [
            ("length(string_agg(s, ','))", 100_000),
            ("array_length(array_agg(s), 1)", 100_000),
            ("median(x)", 1000),
            ("median(x)", 1),
            ("stddev(x)", 1000),
            ("length(max_by(s, x))", 1000),
        ]:
            sql = f"SELECT round(sum(v)::float8 / {groups}) FROM (SELECT {call} AS v FROM t GROUP BY id % {groups}) q"
            expect_equal(server.run(sql), peer.execute(sql).fetchall())
            own, theirs = medians(
                partial(seconds, partial(server.run, sql)), partial(seconds, partial(peer.execute, sql))
            )
            report(f"{call} in {groups} groups", own, theirs, "DuckDB")

        load = captured(server, events(10_000_000))
        share("events")
        latest = "FROM events QUALIFY row_number() OVER (PARTITION BY id ORDER BY version DESC) = 1"
        query = partial(peer.execute, f"CREATE TEMPORARY TABLE latest AS {latest}")
        report("change capture of 10 million keys", seconds(load), seconds(query), "DuckDB")
        check = "SELECT count(*), sum(version)::int8, max(s) FROM latest"
        expect_equal(server.run(check), peer.execute(check).fetchall())


def main(binary: str, work: Path, names: list[str]) -> None:
    work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=work) as scratch:
        for name in names or [*CASES, "cancel", "duckdb"]:
            if name == "cancel":
                cancels(binary, Path(scratch))
            elif name == "duckdb":
                beside_duckdb(binary, work)
            else:
                (small, first), (large, second) = (
                    measure(binary, Path(scratch), CASES[name], scale) for scale in (1, 10)
                )
                print(f"{name}: {first}; at ten times the size {second}; {large / small:.1f} times as long", flush=True)


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), sys.argv[3:])
