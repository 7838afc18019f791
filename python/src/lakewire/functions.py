"""`pyspark.sql.functions`: SQLFrame's, but for those that it would not pass on as Spark means them."""

from collections.abc import Callable
from typing import Any, NoReturn

from sqlframe.base import functions as base
from sqlframe.base.column import Column
from sqlframe.base.functions import *  # noqa: F403
from sqlframe.base.session import _BaseSession
from sqlframe.base.types import DataType
from sqlglot import exp as nodes
from sqlglot.dialects.spark import Spark

from . import text
from .errors import refuse

# The server knows Java's patterns. SQLGlot would translate them to strftime's and back, which loses some.
_WITH_PATTERNS = ["date_format", "to_date", "to_timestamp", "try_to_timestamp", "unix_timestamp", "from_unixtime"]


def call_function(funcName: str, *cols: Any) -> Column:  # type: ignore[no-redef]
    return Column(
        nodes.Anonymous(this=funcName, expressions=[Column.ensure_col(each).column_expression for each in cols])
    )


def _with_pattern(function: str) -> Callable[..., Column]:
    def call(col: Any = None, format: str | Column | None = None, **named: Any) -> Column:
        subject = next(iter(named.values()), col)
        pattern = [] if format is None else [format if isinstance(format, Column) else base.lit(format)]
        return call_function(function, *([] if subject is None else [subject]), *pattern).alias(function)

    return call


def window(  # type: ignore[no-redef]
    timeColumn: Any, windowDuration: str, slideDuration: str | None = None, startTime: str | None = None
) -> Column:
    return base.window(timeColumn, windowDuration, slideDuration, startTime).alias("window")


def struct(*cols: Any) -> Column:  # type: ignore[no-redef]
    """A field keeps its spelling, which shows in JSON."""
    arguments = []
    for number, column in enumerate(map(Column.ensure_col, cols[0] if isinstance(cols[0], (list, set)) else cols), 1):
        if isinstance(column.expression, nodes.Star):
            refuse('struct("*")', "Use struct(*df.columns).")
        tree = column.expression
        spelling = tree.meta.get("display_name") or (tree.name if isinstance(tree, nodes.Column) else "")
        arguments += [base.lit(spelling if spelling and not spelling.endswith("__") else f"col{number}"), column]
    return call_function("named_struct", *arguments).alias("struct")


def from_json(col: Any, schema: Any, options: dict[str, str] | None = None) -> Column:  # type: ignore[no-redef]
    spelled = base.lit(text.type_name(schema) if isinstance(schema, DataType) else schema)
    settings = (
        [call_function("map", *(base.lit(str(word)) for pair in options.items() for word in pair))] if options else []
    )
    return call_function("from_json", col, spelled, *settings).alias("from_json")


def expr(str: str) -> Column:  # type: ignore[no-redef]
    session: Any = _BaseSession()
    return Column(session.expression(str))


def input_file_name() -> Column:  # type: ignore[no-redef]
    return base.col("_metadata.file_path")


def _python_function(*_: Any, **__: Any) -> NoReturn:
    refuse("a Python UDF", "Use the built-in functions, or a SQL function through expr().")


udf = udtf = pandas_udf = arrow_udf = _python_function
globals().update({function: _with_pattern(function) for function in _WITH_PATTERNS})


def keep_sparks_meaning() -> None:
    """Changes SQLFrame and SQLGlot for the whole process, which is the compiler's own."""
    for function in [*_WITH_PATTERNS, "from_json", "named_struct"]:
        Spark.parser_class.FUNCTIONS.pop(function.upper(), None)
    literal, cast = Column._lit, Column.cast

    def exact_literal(value: Any) -> Column:
        """To SQL, 1.5 is a decimal."""
        return (
            Column(nodes.cast(nodes.Literal.string(repr(value)), "double"))
            if isinstance(value, float)
            else literal(value)
        )

    def exact_cast(column: Column, dataType: Any, *rest: Any) -> Column:
        return cast(column, text.type_name(dataType) if isinstance(dataType, DataType) else dataType, *rest)

    Column._lit = staticmethod(exact_literal)  # type: ignore[method-assign]
    Column.cast = Column.astype = exact_cast  # type: ignore[assignment,attr-defined]


__all__ = [name for name, value in vars(base).items() if hasattr(value, "unsupported_engines") and name[0] != "_"]
__all__ += ["Column", "arrow_udf", "call_function", "pandas_udf", "udf", "udtf"]
