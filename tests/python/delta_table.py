"""Acts on a Delta table as another engine would, with the deltalake package.

Usage: delta_table.py append LOCATION ROWS_AS_JSON [OPTIONS_AS_JSON]
       delta_table.py call LOCATION PYTHON_OVER_TABLE
       delta_table.py changes LOCATION FIRST_VERSION
       delta_table.py partitions LOCATION
       delta_table.py rows_in_s3 URL ENDPOINT USER SECRET
"""

import json
import sys

import pyarrow
from deltalake import CommitProperties, DeltaTable, write_deltalake


def show(rows):
    for line in sorted("|".join("NULL" if value is None else str(value) for value in row) for row in rows):
        print(line)


action, location, *arguments = sys.argv[1:]
if action == "append":
    rows, *options = map(json.loads, arguments)
    write_deltalake(location, pyarrow.Table.from_pylist(rows), mode="append", **(options[0] if options else {}))
elif action == "call":
    names = {"table": DeltaTable(location), "pyarrow": pyarrow, "write": write_deltalake, "at": location}
    exec(arguments[0], names | {"patient": CommitProperties(max_commit_retries=1000)})
elif action == "changes":
    feed = pyarrow.table(DeltaTable(location).load_cdf(starting_version=int(arguments[0])).read_all())
    show(row.values() for row in feed.drop_columns("_commit_timestamp").to_pylist())
elif action == "partitions":
    table = DeltaTable(location)
    print(*table.metadata().partition_columns, len(table.file_uris()))
else:
    names = ("AWS_ENDPOINT_URL", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
    options = dict(zip(names, arguments, strict=True)) | {"AWS_ALLOW_HTTP": "true", "AWS_REGION": "us-east-1"}
    table = DeltaTable(location, storage_options=options | {"AWS_EC2_METADATA_DISABLED": "true"})
    show(row.values() for row in table.to_pyarrow_table(engine="datafusion").to_pylist())
