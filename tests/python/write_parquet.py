"""Writes two Parquet files whose columns differ in order and width, by two different writers.

Usage: write_parquet.py FOLDER
"""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import duckdb
import pyarrow
from pyarrow import parquet

folder = Path(sys.argv[1])
columns = {
    "id": pyarrow.array([1, 2], pyarrow.int64()),
    "name": pyarrow.array(["one", None]).dictionary_encode(),
    "price": pyarrow.array([Decimal("1.50"), None], pyarrow.decimal128(8, 2)),
    "day": pyarrow.array([date(2025, 3, 3), None]),
    "at": pyarrow.array([datetime(2025, 3, 3, 9, 30, 0, 123456, UTC), None], pyarrow.timestamp("ns", "UTC")),
    "tags": pyarrow.array([["a", "b"], None]),
}
parquet.write_table(pyarrow.table(columns), folder / "1.parquet")
duckdb.sql("""
    SELECT ['c'] AS tags, TIMESTAMPTZ '2025-03-04 10:00:00+00' AS "at", DATE '2025-03-04' AS day,
           2.25::DECIMAL(8, 2) AS price, 'three' AS name, 3::INTEGER AS id
""").write_parquet(str(folder / "2.parquet"))
