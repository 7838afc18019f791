"""PySpark's DataFrame: what is made of the relational operators, and refusals of what would need the rows."""

from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from types import SimpleNamespace
from typing import Any, NoReturn, Self, cast

from sqlframe.base import functions as F
from sqlframe.base import types
from sqlframe.base.column import Column

from . import functions, text
from .errors import PipelineError, refuse
from .relations import Relation, flat

NEED_DATA = [
    "approxQuantile",
    "collect",
    "corr",
    "count",
    "cov",
    "first",
    "head",
    "isEmpty",
    "show",
    "tail",
    "take",
    "toArrow",
    "toLocalIterator",
    "toPandas",
]
RUN_PYTHON = ["foreach", "foreachPartition", "mapInArrow", "mapInPandas", "pandas_api", "rdd"]
WRITE = ["write", "writeStream", "writeTo"]
NUMBERS = (
    types.ByteType,
    types.ShortType,
    types.IntegerType,
    types.LongType,
    types.FloatType,
    types.DoubleType,
    types.DecimalType,
)


def quoted(name: str) -> Column:
    return F.col(text.name(name))


def _suits(value: object, kind: types.DataType) -> bool:
    if isinstance(value, bool):
        return isinstance(kind, types.BooleanType)
    return isinstance(kind, types.StringType if isinstance(value, str) else NUMBERS)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [name.lower() for name in ([names] if isinstance(names, str) else names)]


class GroupedData:
    def __init__(self, frame: "DataFrame", keys: Sequence[Any], grouping: str = "") -> None:
        self._frame, self._keys, self._grouping = frame, flat(keys), grouping

    def agg(self, *exprs: Any) -> "DataFrame":
        if exprs and isinstance(exprs[0], Mapping):
            exprs = tuple(
                getattr(functions, function.replace("mean", "avg"))(name) for name, function in exprs[0].items()
            )
        return self._frame._aggregated(self._keys, flat(exprs), self._grouping)

    def count(self) -> "DataFrame":
        return self.agg(F.count("*").alias("count"))

    def _of_each(self, function: str, names: Sequence[str]) -> "DataFrame":
        names = names or [field.name for field in self._frame.schema if isinstance(field.dataType, NUMBERS)]
        return self.agg(dict.fromkeys(names, function))

    def pivot(self, pivot_col: str, values: list[Any] | None = None) -> NoReturn:
        refuse("pivot()", "Aggregate when(condition, value) for each of its columns.")

    def __getattr__(self, name: str) -> Callable[..., "DataFrame"]:
        if name in ("sum", "avg", "mean", "min", "max"):
            return lambda *names: self._of_each(name, names)
        if name.startswith(("apply", "transformWith", "cogroup")):
            refuse(f"{name}(), which runs Python on the rows,")
        raise AttributeError(f"GroupedData has no attribute '{name}'")


class DataFrame(Relation):
    @property
    def dtypes(self) -> list[tuple[str, str]]:
        return [(field.name, field.dataType.simpleString()) for field in self.schema]

    @property
    def na(self) -> SimpleNamespace:
        return SimpleNamespace(fill=self.fillna, drop=self.dropna, replace=self.replace)

    def __getattr__(self, name: str) -> Column:
        if not name.startswith("__") and self._scope.find([name]) or self._scope.named(name):
            return cast(Column, self[text.name(name)])
        if name in RUN_PYTHON:
            refuse(f"{name}, which runs Python on the rows,")
        if name in WRITE:
            refuse(name, "Return the DataFrame from a table's function, or send it to a sink with append_flow.")
        raise AttributeError(f"a DataFrame has no method or column '{name}'")

    def printSchema(self) -> None:
        print("root", *(f" |-- {name}: {kind}" for name, kind in self.dtypes), sep="\n")

    def transform(self, func: Callable[..., Self], *args: Any, **kwargs: Any) -> Self:
        return func(self, *args, **kwargs)

    def selectExpr(self, *expressions: str | list[str]) -> Self:
        return self.select(*map(self.sparkSession.expression, flat(expressions)))

    def withColumn(self, colName: str, col: Column) -> Self:
        return self.withColumns({colName: col})

    def withColumnRenamed(self, existing: str, new: str) -> Self:
        return self.withColumnsRenamed({existing: new})

    def withColumnsRenamed(self, colsMap: Mapping[str, str]) -> Self:
        names = self.columns
        for old, new in colsMap.items():
            names = [new if name.lower() == old.lower() else name for name in names]
        return self.toDF(*names)

    def unionByName(self, other: Self, allowMissingColumns: bool = False) -> Self:
        names = self.columns + [name for name in other.columns if not self._scope.named(name)]

        def widened(side: Self) -> Self:
            lacking = [name for name in names if allowMissingColumns and not side._scope.named(name)]
            return side.select(
                *(F.lit(None).alias(name) if name in lacking else side[text.name(name)] for name in names)
            )

        return widened(self).union(widened(other))

    def groupBy(self, *columns: Any) -> GroupedData:
        return GroupedData(self, columns)

    groupby = groupBy

    def rollup(self, *columns: Any) -> GroupedData:
        return GroupedData(self, columns, "ROLLUP")

    def cube(self, *columns: Any) -> GroupedData:
        return GroupedData(self, columns, "CUBE")

    def agg(self, *exprs: Any) -> "DataFrame":
        return self.groupBy().agg(*exprs)

    def unpivot(self, ids: Any, values: Any, variableColumnName: str, valueColumnName: str) -> Self:
        def names(given: Any) -> list[str]:
            listed = given if isinstance(given, (list, tuple)) else [given]
            return self.select(*listed).columns if listed else []

        kept = names(ids)
        melted = [name for name in self.columns if name not in kept] if values is None else names(values)
        parts = (
            self.select(*map(quoted, kept), F.lit(name).alias(variableColumnName), quoted(name).alias(valueColumnName))
            for name in melted
        )
        return reduce(lambda left, right: left.union(right), parts)

    melt = unpivot

    def _changed(
        self, change: Callable[[types.StructField], Column | None], subset: str | Sequence[str] | None
    ) -> Self:
        """A value is put only in the columns of its own kind, and takes their types."""
        wanted = None if subset is None else _listed(subset)
        if missing := set(wanted or ()) - set(_listed(self.columns)):
            raise PipelineError(f'there is no column "{min(missing)}"')
        fields = [field for field in self.schema if wanted is None or field.name.lower() in wanted]
        changes = {field.name: new.cast(field.dataType) for field in fields if (new := change(field)) is not None}
        return self.withColumns(changes) if changes else self

    def fillna(self, value: Any, subset: Any = None) -> Self:
        by_name = {name.lower(): own for name, own in value.items()} if isinstance(value, Mapping) else None

        def filled(field: types.StructField) -> Column | None:
            if by_name is None and not _suits(value, field.dataType):
                return None
            column, filler = quoted(field.name), F.lit(value if by_name is None else by_name[field.name.lower()])
            if isinstance(field.dataType, (types.FloatType, types.DoubleType)):
                column = F.when(~F.isnan(column), column)
            return F.coalesce(column, filler.cast(field.dataType))

        return self._changed(filled, subset if by_name is None else list(by_name))

    def dropna(self, how: str = "any", thresh: int | None = None, subset: Any = None) -> Self:
        fields = [field for field in self.schema if subset is None or field.name.lower() in _listed(subset)]
        if subset is not None and len(fields) < len(set(_listed(subset))):
            raise PipelineError(f"dropna() names a column that is not among {', '.join(self.columns)}")
        present = F.lit(0)
        for field in fields:
            column = quoted(field.name)
            is_float = isinstance(field.dataType, (types.FloatType, types.DoubleType))
            present += F.when(column.isNotNull() & ~F.isnan(column) if is_float else column.isNotNull(), 1).otherwise(0)
        return self.where(present >= (thresh if thresh is not None else len(fields) if how == "any" else 1))

    def replace(self, to_replace: Any, value: Any = None, subset: Any = None) -> Self:
        olds = list(to_replace) if isinstance(to_replace, (list, tuple, Mapping)) else [to_replace]
        news = value if isinstance(value, (list, tuple)) else [value] * len(olds)
        pairs = list(to_replace.items() if isinstance(to_replace, Mapping) else zip(olds, news, strict=True))

        def replaced(field: types.StructField) -> Column | None:
            result = column = quoted(field.name)
            for old, new in pairs:
                result = F.when(column == F.lit(old), F.lit(new).cast(field.dataType)).otherwise(result)
            return result if pairs and _suits(olds[0], field.dataType) else None

        return self._changed(replaced, subset)

    def createOrReplaceTempView(self, name: str) -> None:
        self.sparkSession.views[name.lower()] = self

    createTempView = createOrReplaceTempView

    def _unchanged(self, *_: Any, **__: Any) -> Self:
        """For what only tells Spark how to go about its work."""
        return self

    cache = persist = unpersist = hint = repartition = repartitionByRange = coalesce = sortWithinPartitions = _unchanged


def _needing_data(method: str) -> Callable[..., NoReturn]:
    def refusal(*_: Any, **__: Any) -> NoReturn:
        refuse(f"{method}(), which needs the rows while the pipeline is compiled,", "Use a join or an aggregate.")

    return refusal


for _method in NEED_DATA:
    setattr(DataFrame, _method, _needing_data(_method))
