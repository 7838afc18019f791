"""The 22 queries of TPC-H, beside DuckDB.

Usage: queries.py BINARY WORK_FOLDER
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from harness import Lakewire, expect_equal, lakewire, medians, report, seconds
from shop import TABLES, duck_over, load, queries_of_tpch, rounded

Contender = Callable[[str], list[tuple[Any, ...]]]


def own(server: Lakewire, data_cache: str) -> Contender:
    def run(query: str) -> list[tuple[Any, ...]]:
        server.run(f"SET data_cache = {data_cache}")
        return server.run(query)

    return run


def theirs(peer: duckdb.DuckDBPyConnection) -> Contender:
    return lambda query: peer.execute(query).fetchall()


def race(contenders: dict[str, Contender], runs: int) -> dict[str, list[float]]:
    """Each one's time for each query."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for number, query in enumerate(queries_of_tpch(), 1):
        first, *others = (rounded(run(query)) for run in contenders.values())
        for other in others:
            expect_equal(first, other)
        timed = (partial(seconds, partial(run, query)) for run in contenders.values())
        for name, time in zip(contenders, medians(*timed, runs=runs), strict=True):
            times[name].append(time)
        print(
            f"  Q{number}:", ", ".join(f"{name} {each[-1] * 1000:.0f} ms" for name, each in times.items()), flush=True
        )
    return times


def compare(case: str, ours: list[float], peers: list[float], peer_name: str) -> None:
    report(case, sum(ours), sum(peers), peer_name)
    ratio, number = max((own / peer, number) for number, (own, peer) in enumerate(zip(ours, peers, strict=True), 1))
    print(f"  its worst query is Q{number}, at {ratio:.2f}", flush=True)


def main(binary: str, work: Path) -> None:
    with lakewire(binary, work) as server:
        load(server, work, 1, TABLES)
        contenders = {"cache off": own(server, "off"), "cache on": own(server, "on")}
        contenders |= {
            "DuckDB": theirs(duck_over(server, TABLES)),
            "in memory": theirs(duck_over(server, TABLES, "TABLE")),
        }
        times = race(contenders, runs=5)
        compare("Scale factor 1, data cache off", times["cache off"], times["DuckDB"], "DuckDB")
        compare("Scale factor 1, data cache on", times["cache on"], times["DuckDB"], "DuckDB")
        compare("Scale factor 1, data cache on", times["cache on"], times["in memory"], "DuckDB's own tables")
    with lakewire(binary, work, "--memory-limit", "4GB") as server:
        load(server, work, 10, TABLES)
        peer = duck_over(server, TABLES)
        peer.execute(f"SET memory_limit = '4GiB'; SET temp_directory = '{work / 'duckdb-spill'}'")
        # The cache's memory would come on top of the limit.
        times = race({"cache off": own(server, "off"), "DuckDB": theirs(peer)}, runs=1)
        compare("Scale factor 10 in 4 GB", times["cache off"], times["DuckDB"], "DuckDB")
        print(f"  the server's memory peaked at {server.peak_memory() >> 20} MiB")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
