"""What a client waits for, beside PostgreSQL: a large result, and a small one again and again.

Usage: clients.py BINARY WORK_FOLDER
"""

import sys
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4

import psycopg
from harness import expect_equal, lakewire, medians, report, seconds
from shop import REVENUE, TABLES, load, postgres_with

Connection = psycopg.Connection[tuple[Any, ...]]

REPEATS = 2000
DASHBOARD = """SELECT l_shipmode, sum(l_extendedprice * (1 - l_discount))
               FROM orders, lineitem WHERE o_orderkey = l_orderkey GROUP BY 1"""


def fetch(connection: Connection) -> None:
    """Into libpq, as text. Making Python's objects would take the same, longer time for both."""
    expect_equal(connection.execute("SELECT * FROM orders", prepare=False).rowcount, 1_500_000)


def repeat(connection: Connection, prepare: bool) -> None:
    for _ in range(REPEATS):
        connection.execute("SELECT * FROM revenue", prepare=prepare)


def main(binary: str, work: Path) -> None:
    with lakewire(binary, work) as server, postgres_with(work, TABLES[-2:]) as postgres:
        load(server, work, 1, TABLES[-2:])
        both = (server.connection, postgres)
        for connection in both:
            connection.execute(f"CREATE MATERIALIZED VIEW revenue AS {REVENUE}".encode())
        for query in ("SELECT * FROM orders", "SELECT * FROM revenue", DASHBOARD):
            expect_equal(*(sorted(connection.execute(query.encode()).fetchall()) for connection in both))

        for cache in ("off", "on"):
            server.run(f"SET data_cache = {cache}")
            ours, theirs = medians(*(partial(seconds, partial(fetch, connection)) for connection in both))
            report(f"1.5 million orders, data cache {cache}", ours, theirs, "PostgreSQL")
        for manner, prepare in (("as text", False), ("prepared", True)):
            ours, theirs = medians(*(partial(seconds, partial(repeat, connection, prepare)) for connection in both))
            report(f"{REPEATS} times a view of 35 rows, {manner}", ours, theirs, "PostgreSQL")

        def dashboard(rewrite: str) -> float:
            server.run(f"SET materialized_view_rewrite = {rewrite}")
            # With a text of its own, it is planned anew.
            return seconds(lambda: server.run(f"{DASHBOARD} -- {uuid4()}"))

        rewritten, plain = medians(partial(dashboard, "on"), partial(dashboard, "off"))
        print(f"A query that the view answers: {rewritten * 1000:.1f} ms, and {plain * 1000:.0f} ms from the tables")


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
