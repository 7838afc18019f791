"""Writes two Avro files, with different codecs and columns, as fastavro does.

Usage: write_avro.py FOLDER
"""

import sys
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import fastavro

folder = Path(sys.argv[1])
fields = [
    {"name": "id", "type": "long"},
    {"name": "name", "type": ["null", "string"]},
    {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
    {"name": "day", "type": {"type": "int", "logicalType": "date"}},
    {"name": "at", "type": {"type": "long", "logicalType": "timestamp-millis"}},
    {"name": "tags", "type": {"type": "array", "items": "string"}},
    {"name": "counts", "type": {"type": "map", "values": "int"}},
    {"name": "colour", "type": {"type": "enum", "name": "colour", "symbols": ["RED", "BLUE"]}},
]
row = {
    "id": 1,
    "name": None,
    "price": Decimal("1.50"),
    "day": date(2025, 3, 3),
    "at": datetime(2025, 3, 3, 9, 30, tzinfo=UTC),
    "tags": ["a", "b"],
    "counts": {"x": 1},
    "colour": "BLUE",
}
with (folder / "1.avro").open("wb") as file:
    fastavro.writer(file, {"type": "record", "name": "r", "fields": fields}, [row], codec="deflate")
with (folder / "2.avro").open("wb") as file:
    rows = [{"name": "two", "id": number} for number in range(2, 2002)]
    fastavro.writer(file, {"type": "record", "name": "r", "fields": fields[1::-1]}, rows, sync_interval=1000)
