"""Writes Spark's answers into conformance scripts, with PostgreSQL's type names and text forms.

Needs Java 17 and the packages in requirements.txt. A `statement ok` is only run. Any other record becomes a `query`
with its rows, or a bare `statement error` if Spark refuses it. Records marked `onlyif lakewire` stay as they are.
"""

import argparse
import difflib
import json
import math
import os
import re
import struct
import sys
import tempfile
import time
from datetime import datetime
from decimal import Decimal
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

from pyspark import errors, sql  # type: ignore[import-not-found, unused-ignore]

SCRIPTS = Path(__file__).resolve().parents[1] / "scripts" / "spark"
TYPES = {
    "tinyint": "int2",
    "smallint": "int2",
    "int": "int4",
    "bigint": "int8",
    "float": "float4",
    "double": "float8",
    "decimal": "numeric",
    "string": "text",
    "void": "text",
    "boolean": "bool",
    "date": "date",
    "timestamp": "timestamptz",
    "timestamp_ntz": "timestamp",
    "binary": "bytea",
    "struct": "json",
    "map": "json",
}
LETTERS = {"int2": "I", "int4": "I", "int8": "I", "float4": "R", "float8": "R", "numeric": "R"}


def type_name(kind: Any) -> str:
    if kind.typeName() == "array":
        element = type_name(kind.elementType)
        return "json" if element == "json" or element.startswith("_") else f"_{element}"
    return TYPES[re.split(r"[(<]", kind.simpleString())[0]]


def float_text(value: float, single: bool) -> str:
    """The fewest digits that read back as the same value."""
    if not math.isfinite(value):
        return str(Decimal(value))
    digits = repr(value)
    if single:
        candidates = (f"{value:.{places}e}" for places in range(9))
        digits = next(each for each in candidates if struct.pack("f", float(each)) == struct.pack("f", value))
    number = Decimal(digits).normalize()
    if -4 <= number.adjusted() < (6 if single else 15):
        return f"{number:f}"
    return f"{number.scaleb(-number.adjusted()):f}e{number.adjusted():+03d}"


def json_text(value: Any, kind: Any, zone: ZoneInfo) -> str:
    if value is None:
        return "null"
    match kind.typeName():
        case "array":
            return "[" + ",".join(json_text(each, kind.elementType, zone) for each in value) + "]"
        case "struct":
            members = [(field.name, each, field.dataType) for field, each in zip(kind.fields, value, strict=True)]
        case "map":
            # PySpark loses the order of a map's entries, so scripts should write their keys in order.
            members = [(text(key, kind.keyType, zone), value[key], kind.valueType) for key in sorted(value)]
        case "boolean" | "string":
            return json.dumps(value, ensure_ascii=False)
        case _ if type_name(kind) in LETTERS:
            return text(value, kind, zone)
        case other:
            raise NotImplementedError(f"{other} inside a struct or a map: select the field instead")
    pairs = (f"{json.dumps(key, ensure_ascii=False)}:{json_text(each, of, zone)}" for key, each, of in members)
    return "{" + ",".join(pairs) + "}"


def element_text(element: str) -> str:
    if element.upper() in ("", "NULL") or re.search(r'[{},"\\\s]', element, re.ASCII):
        return '"' + re.sub(r'["\\]', r"\\\g<0>", element) + '"'
    return element


def text(value: Any, kind: Any, zone: ZoneInfo) -> str:
    match name := type_name(kind):
        case "json":
            return json_text(value, kind, zone)
        case "bool":
            return "t" if value else "f"
        case "float4" | "float8":
            return float_text(value, single=name == "float4")
        case "numeric":
            return f"{value:f}"
        case "bytea":
            return f"\\x{value.hex()}"
        case "timestamp" | "timestamptz":
            moment: datetime = value.astimezone(zone) if name == "timestamptz" else value
            written = moment.isoformat(" ", "microseconds")
            return written[:26].rstrip("0").rstrip(".") + written[26:].removesuffix(":00")
        case _ if name.startswith("_"):
            items = ("NULL" if each is None else element_text(text(each, kind.elementType, zone)) for each in value)
            return "{" + ",".join(items) + "}"
        case _:
            return str(value)


def cell(value: Any, kind: Any, zone: ZoneInfo) -> str:
    """Follows `cell` in src/answer.rs."""
    if value is None:
        return "NULL"
    written = text(value, kind, zone)
    if written in ("", "NULL") or written.strip() != written or re.search(r'^"|[|\x00-\x1f\x7f-\x9f]', written):
        return json.dumps(written, ensure_ascii=False).replace("|", "\\u007c")
    return written


def recorded(session: Any, block: str) -> str:
    """One paragraph of a script, expecting what Spark answers."""
    parts = re.fullmatch(r"((?:(?:#|onlyif|skipif).*\n)*)((?:query|statement).*)\n((?s:.*))", block)
    if parts is None or "onlyif lakewire" in parts[1].splitlines():
        return block
    before, head, statement = parts[1], parts[2], parts[3].split("\n----")[0]
    if head == "statement ok":
        session.sql(statement).collect()
        return block
    try:
        frame = session.sql(statement)
        rows = frame.collect()
    except errors.PySparkException as error:
        # A mistake in a script is refused too, so show the reason.
        print(f"refused: {statement}\n  {str(error).strip().splitlines()[0][:160]}", file=sys.stderr)
        return f"{before}statement error\n{statement}"
    zone = ZoneInfo(session.conf.get("spark.sql.session.timeZone"))
    kinds = [field.dataType for field in frame.schema.fields]
    names = [type_name(kind) for kind in kinds]
    header = " | ".join(f"{column}:{name}" for column, name in zip(frame.columns, names, strict=True))
    lines = [" | ".join(cell(value, kind, zone) for value, kind in zip(row, kinds, strict=True)) for row in rows]
    options = head.split()[2:] if head.startswith("query") else []
    head = " ".join(["query", "".join(LETTERS.get(name, "T") for name in names), *options])
    return "\n".join([before + head, statement, "----", header, *(sorted(lines) if "rowsort" in options else lines)])


def start(warehouse: str) -> Any:
    # PySpark hands over an instant as a naive datetime in this process's zone.
    os.environ.update(TZ="UTC", SPARK_LOCAL_IP="127.0.0.1")
    time.tzset()
    settings: dict[str, Any] = {
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.log.level": "OFF",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.warehouse.dir": warehouse,
    }
    return sql.SparkSession.builder.master("local[1]").config(map=settings).getOrCreate()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("paths", nargs="*", type=Path, default=[SCRIPTS], help="scripts, or folders of them")
    parser.add_argument("--check", action="store_true", help="rewrite nothing, and exit with 1 on a difference")
    arguments = parser.parse_args()
    scripts = [each for path in arguments.paths for each in (sorted(path.glob("*.slt")) if path.is_dir() else [path])]
    if not scripts or not all(script.is_file() for script in scripts):
        parser.error(f"scripts not found: {' '.join(map(str, arguments.paths))}")
    differs = False
    with tempfile.TemporaryDirectory() as warehouse, start(warehouse) as spark:
        for script in scripts:
            session = spark.newSession()
            old = script.read_text(encoding="utf-8")
            new = "\n\n".join(recorded(session, block) for block in re.split(r"\n\n+", old.strip("\n"))) + "\n"
            if not arguments.check:
                script.write_text(new, encoding="utf-8")
            elif new != old:
                differs = True
                sys.stdout.writelines(
                    difflib.unified_diff(old.splitlines(True), new.splitlines(True), str(script), "Spark")
                )
    return int(differs)


if __name__ == "__main__":
    sys.exit(main())
