"""Whether a server that has been running long, or holds much, is as quick as a new one."""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from harness import Lakewire, expect_equal, lakewire, lakewire_on, medians, seconds

EARLY, LATE, WINDOW, TABLES = 100, 10_000, 100, 5_000


def commit_and_query(server: Lakewire, number: int) -> tuple[float, float]:
    commit = seconds(lambda: server.run(f"INSERT INTO t VALUES ({number}, 'row {number}')"))
    total = [(number, number * (number + 1) // 2)]
    return commit, seconds(lambda: expect_equal(server.run("SELECT count(*), sum(id) FROM t"), total))


def history(binary: str, work: Path) -> None:
    """Two servers take turns, one around its 100th commit and one around its 10,000th."""
    with lakewire(binary, work) as young, lakewire(binary, work) as old:
        for server, count in [(old, LATE), (young, EARLY)]:
            server.run("CREATE TABLE t (id int, name text)")
            for number in range(1, count - WINDOW // 2):
                commit_and_query(server, number)
        offsets = range(-WINDOW // 2, WINDOW // 2)
        turns = [(commit_and_query(young, EARLY + step), commit_and_query(old, LATE + step)) for step in offsets]
    for place, name in enumerate(["commit", "query"]):
        early, late = (statistics.median(turn[side][place] for turn in turns) * 1000 for side in (0, 1))
        print(f"{name}: {early:.2f} ms at {EARLY}, {late:.2f} ms at {LATE}, ratio {late / early:.2f}", flush=True)


def ready(binary: str, data: str) -> float:
    started = time.perf_counter()
    with lakewire_on(binary, data) as server:
        expect_equal(server.run(f"TABLE t{TABLES - 1}"), [(TABLES - 1,)])
        return time.perf_counter() - started


def start_up(binary: str, work: Path) -> None:
    with tempfile.TemporaryDirectory(dir=work) as data:
        with lakewire_on(binary, data) as server:
            for number in range(TABLES):
                server.run(f"CREATE TABLE t{number} AS SELECT {number} AS id")
        (taken,) = medians(lambda: ready(binary, data))
    print(f"from the start to a first answer, with {TABLES} tables: {taken:.3f} s", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[2])
    folder.mkdir(parents=True, exist_ok=True)
    history(sys.argv[1], folder)
    start_up(sys.argv[1], folder)
