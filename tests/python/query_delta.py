"""Runs a query on a Delta table, named `t`, without Lakewire. Prints each row's values joined by `|`.

Usage: query_delta.py LOCATION SQL
"""

import sys

import pyarrow
from deltalake import DeltaTable, QueryBuilder

location, sql = sys.argv[1:]
# This reader skips files by their statistics, so a filter tests those too.
result = pyarrow.table(QueryBuilder().register("t", DeltaTable(location)).execute(sql).read_all())
for row in result.to_pylist():
    print("|".join("NULL" if value is None else str(value) for value in row.values()))
