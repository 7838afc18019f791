"""Prints a Delta table as the deltalake package reads it: one JSON object a row, sorted.

Usage: read_delta.py LOCATION [VERSION]
"""

import json
import sys

from deltalake import DeltaTable

location, *version = sys.argv[1:]
table = DeltaTable(location, version=int(version[0]) if version else None)
# The pyarrow engine is deprecated, and its threads sometimes abort the interpreter as it exits.
rows = table.to_pyarrow_table(engine="datafusion").to_pylist()
for line in sorted(json.dumps(row, default=str, ensure_ascii=False) for row in rows):
    print(line)
