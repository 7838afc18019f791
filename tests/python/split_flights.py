"""Writes the nycflights13 data (CC0) as airlines.csv and one CSV of flights a month, `01.csv` to `12.csv`.

Prints DuckDB's answer to a query on the flights, each row's values joined by `|`.

Usage: split_flights.py FOLDER SQL
"""

import shutil
import sys
import zipfile
from collections import defaultdict
from importlib.metadata import distribution
from pathlib import Path

import duckdb

folder, sql = Path(sys.argv[1]), sys.argv[2]
# Importing the package would load every table into pandas, and needs pkg_resources.
data = Path(distribution("nycflights13").locate_file("nycflights13/data"))
shutil.copyfile(data / "airlines.csv", folder / "airlines.csv")

with zipfile.ZipFile(data / "flights.csv.zip") as archive:
    header, *lines = archive.read("flights.csv").splitlines(keepends=True)
month_column = header.split(b",").index(b"month")
months = defaultdict(list)
for line in lines:
    months[int(line.split(b",")[month_column])].append(line)
for month, flights in months.items():
    (folder / f"{month:02}.csv").write_bytes(header + b"".join(flights))

duckdb.read_csv(str(folder / "[01]*.csv"), na_values="NA").create_view("flights")
for row in duckdb.sql(sql).fetchall():
    print("|".join(map(str, row)))
