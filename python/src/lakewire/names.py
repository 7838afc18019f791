"""The modules that a pipeline's files import. They exist only while it is compiled."""

import builtins
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import patch

from sqlframe.base import types, window
from sqlframe.base.column import Column

from . import functions, pipelines
from .errors import AnalysisException
from .frames import DataFrame, GroupedData
from .session import Session


def _module(name: str, **members: Any) -> ModuleType:
    module = ModuleType(name)
    vars(module).update(members, __path__=[])
    return module


def _add_field(
    struct: types.StructType, field: Any, data_type: Any = None, nullable: bool = True, metadata: Any = None
) -> types.StructType:
    if isinstance(data_type, str):
        data_type = type("Spelled", (types.DataType,), {"simpleString": lambda _, own=data_type: own})()
    struct.fields.append(field if data_type is None else types.StructField(field, data_type, nullable, metadata))
    struct.names.append(struct.fields[-1].name)
    return struct


def _modules(spark: Session) -> dict[str, ModuleType]:
    builder = SimpleNamespace(getOrCreate=lambda: spark)
    builder.appName = builder.master = lambda _: builder
    finder = {"builder": builder}
    sessions = type(
        "SparkSession",
        (),
        finder | {"active": staticmethod(lambda: spark), "getActiveSession": staticmethod(lambda: spark)},
    )
    kinds = {
        name: value
        for name, value in vars(types).items()
        if isinstance(value, type) and value.__module__ == types.__name__
    }
    parts = {
        "functions": functions,
        "types": _module("pyspark.sql.types", **kinds),
        "window": _module("pyspark.sql.window", Window=window.Window, WindowSpec=window.WindowSpec),
        "column": _module("pyspark.sql.column", Column=Column),
        "dataframe": _module("pyspark.sql.dataframe", DataFrame=DataFrame),
        "session": _module("pyspark.sql.session", SparkSession=sessions),
        "utils": _module("pyspark.sql.utils", AnalysisException=AnalysisException),
    }
    classes = {"Column": Column, "DataFrame": DataFrame, "GroupedData": GroupedData, "Row": types.Row}
    sql = _module("pyspark.sql", SparkSession=sessions, Window=window.Window, **classes, **parts)
    packages = {
        "sql": sql,
        "pipelines": pipelines,
        "errors": _module("pyspark.errors", AnalysisException=AnalysisException),
    }
    return (
        {"dlt": pipelines, "pyspark": _module("pyspark", **packages)}
        | {f"pyspark.{name}": module for name, module in packages.items()}
        | {f"pyspark.sql.{name}": module for name, module in parts.items()}
    )


@contextmanager
def supplied(spark: Session) -> Iterator[None]:
    with (
        patch.dict(sys.modules, _modules(spark)),
        patch.object(builtins, "spark", spark, create=True),
        patch.object(types.StructType, "add", _add_field, create=True),
    ):
        yield
