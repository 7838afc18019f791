"""An application's session through psycopg, and so through libpq. Fails on the first wrong answer.

Usage: psycopg_session.py URL
"""

import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import psycopg

VALUES = {
    "boolean": True,
    "smallint": -7,
    "bigint": 2**62,
    "double precision": 0.1,
    "numeric(12, 3)": Decimal("-1234.500"),
    "text": "naïve 'quoted' \\ 🌊",
    "bytea": b"\x00\xff",
    "date": date(1999, 12, 31),
    "time": time(23, 59, 59, 999999),
    "timestamp": datetime(2025, 3, 3, 9, 30, 0, 123456),
    "timestamptz": datetime(2025, 3, 3, 9, 30, tzinfo=UTC),
    "interval": timedelta(days=3, microseconds=5),
    "uuid": UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    "integer[]": [1, None, 3],
}
ROW = tuple(VALUES.values())

with psycopg.connect(sys.argv[1]) as connection:
    columns = ", ".join(f"c{number} {name}" for number, name in enumerate(VALUES))
    connection.execute(f"CREATE TABLE t ({columns})")
    for placeholder in ("%t", "%b"):
        connection.execute(f"INSERT INTO t VALUES ({', '.join([placeholder] * len(ROW))})", ROW)
    connection.commit()

    # Past its fifth run, psycopg prepares a query.
    for run in range(10):
        rows = connection.execute("SELECT * FROM t WHERE c1 = %s", (-7,), binary=run % 2 == 1).fetchall()
        assert rows == [ROW, ROW], rows

    connection.execute("CREATE TABLE n (i integer)")
    # This uses libpq's pipeline mode.
    connection.cursor().executemany("INSERT INTO n VALUES (%s)", [(i,) for i in range(20)])
    try:
        with connection.transaction():
            connection.execute("DELETE FROM n")
            connection.execute("SELECT 1 / 0")
    except psycopg.errors.DivisionByZero:
        pass
    with connection.cursor().copy("COPY n FROM STDIN") as copy:
        copy.write_row((100,))
    connection.commit()
    assert connection.execute("SELECT count(*), sum(i) FROM n").fetchall() == [(21, 290)]
