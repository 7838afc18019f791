"""Writes a Parquet file with a timestamp in the INT96 form that Spark and Hive use.

Usage: write_int96.py FOLDER
"""

import sys
from datetime import datetime
from pathlib import Path

import pyarrow
from pyarrow import parquet

table = pyarrow.table({"valid_to": [datetime.fromisoformat("9999-12-31")]})
parquet.write_table(table, Path(sys.argv[1]) / "1.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
