"""PySpark's DataFrame: SQLFrame's, with what that lacks, and without what would need the rows."""

import re
from collections.abc import Callable, Mapping, Sequence
from functools import reduce
from typing import TYPE_CHECKING, Any, NoReturn, Self, cast

from sqlframe.base import functions as F
from sqlframe.base import types
from sqlframe.base.catalog import Column as TypedColumn
from sqlframe.base.column import Column
from sqlframe.standalone.dataframe import StandaloneDataFrame
from sqlframe.standalone.group import StandaloneGroupedData
from sqlglot import exp

from . import rendering, text
from .errors import PipelineError, refuse
from .sources import Shape, Source

if TYPE_CHECKING:
    from .session import Session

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


def named(selected: Any) -> Any:
    """SQLFrame loses a column that has no name."""
    tree = Column.ensure_col(selected).expression
    if (
        isinstance(tree, (exp.Alias, exp.Aliases, exp.Column, exp.Star))
        or isinstance(tree, exp.Cast)
        and tree.alias_or_name
    ):
        return selected
    return selected.alias(
        re.sub(r"\W+", "_", re.sub(r"\br[0-9a-f]{32}\.", "", tree.sql(rendering.DIALECT))).strip("_") or "_"
    )


def _suits(value: object, kind: types.DataType) -> bool:
    if isinstance(value, bool):
        return isinstance(kind, types.BooleanType)
    return isinstance(kind, types.StringType if isinstance(value, str) else NUMBERS)


def _listed(names: str | Sequence[str]) -> list[str]:
    return [name.lower() for name in ([names] if isinstance(names, str) else names)]


class GroupedData(StandaloneGroupedData):
    def agg(self, *exprs: Any) -> Any:
        listed = [each if isinstance(each, dict) else named(each) for each in exprs]
        result = super().agg(*listed)
        aliased = [each for each in (*self.group_by_cols, *listed) if isinstance(each, Column)]
        result._update_display_name_mapping(aliased, aliased)
        return result

    def pivot(self, pivot_col: str, values: list[Any] | None = None) -> NoReturn:
        refuse("pivot()", "Aggregate when(condition, value) for each of its columns.")

    def __getattr__(self, name: str) -> NoReturn:
        if name.startswith(("apply", "transformWith", "cogroup")):
            refuse(f"{name}(), which runs Python on the rows,")
        raise AttributeError(f"GroupedData has no attribute '{name}'")


class DataFrame(StandaloneDataFrame):
    _group_data = GroupedData

    @property
    def _session(self) -> "Session":
        return cast("Session", self.session)

    def to_sql(self) -> str:
        query = self.expression.copy()
        self._set_display_names(query)
        return rendering.render(query, self._session.sources)

    def _sources(self) -> list[Source]:
        return rendering.sources_in(self.expression, self._session.sources)

    def _shape(self) -> Shape:
        return self._session.describe(self.to_sql())

    @property
    def _typed_columns(self) -> list[TypedColumn]:
        return [TypedColumn(name, None, kind, True, False, False) for name, kind in self._shape().columns]

    @property
    def dtypes(self) -> list[tuple[str, str]]:
        return [(field.name, field.dataType.simpleString()) for field in self.schema]

    @property
    def isStreaming(self) -> bool:
        return any(source.shape.is_streaming for source in self._sources())

    def __getattr__(self, name: str) -> Column:
        if name.lower() in (*self._columns, rendering.METADATA):
            return cast(Column, self[name])
        if name in RUN_PYTHON:
            refuse(f"{name}, which runs Python on the rows,")
        if name in WRITE:
            refuse(name, "Return the DataFrame from a table's function, or send it to a sink with append_flow.")
        raise AttributeError(f"a DataFrame has no method or column '{name}'")

    def __getitem__(self, key: Any) -> Any:
        if isinstance(key, Column):
            return self.where(key)
        if isinstance(key, (list, tuple)):
            return self.select(*key)
        return super().__getitem__(self.columns[key] if isinstance(key, int) else key)

    @property
    def write(self) -> Any:
        return self.__getattr__("write")

    def withWatermark(self, eventTime: str, delayThreshold: str) -> Self:
        if not self.isStreaming:
            return self
        clause = f"WATERMARK {text.name(eventTime)} DELAY OF INTERVAL {text.literal(delayThreshold)}"
        shape = Shape(tuple((name, "") for name in self.columns), True)
        marked = self._session.frame(Source(f"({self.to_sql()}) {clause}", shape))
        return cast(Self, marked.copy(branch_id=self.branch_id))

    def selectExpr(self, *expressions: str | list[str]) -> Self:
        listed = [each for given in expressions for each in ([given] if isinstance(given, str) else given)]
        return self.select(*map(self._session.expression, listed))

    def select(self, *columns: Any, **options: Any) -> Self:
        listed = columns[0] if columns and isinstance(columns[0], list) else columns
        return super().select(*(own for each in listed for own in self._spread(each)), **options)

    select.__wrapped__ = StandaloneDataFrame.select.__wrapped__  # type: ignore[attr-defined]

    def _spread(self, selected: Any) -> list[Any]:
        """SQLFrame knows no fields of a struct, and after a star it loses track of the other columns' spellings."""
        selected = Column.ensure_col(selected)
        tree = selected.expression
        if isinstance(tree, exp.Star) and not self._has_twins():
            return [quoted(name) for name in self.columns]
        if isinstance(tree, exp.Column) and tree.is_star and tree.parts[0].name in self._columns:
            path = ".".join(text.name(part.name) for part in tree.parts[:-1])
            kind = super().select(F.col(path).alias("whole")).schema.fields[0].dataType
            if isinstance(kind, types.StructType):
                return [F.col(f"{path}.{text.name(field.name)}").alias(field.name) for field in kind]
        return [named(selected)]

    def _has_twins(self) -> bool:
        return len(set(self._columns)) < len(self._columns)

    def withColumnRenamed(self, existing: str, new: str) -> Self:
        return self.withColumnsRenamed({existing: new})

    def withColumnsRenamed(self, colsMap: dict[str, str]) -> Self:
        if self._has_twins():
            return super().withColumnsRenamed(colsMap)
        # In place, SQLFrame would rename a column under the clause that orders by it, or rename it twice.
        names = self.columns
        for old, new in colsMap.items():
            names = [new if name.lower() == old.lower() else name for name in names]
        return self.toDF(*names)

    def drop(self, *columns: Any) -> Self:
        # After one drop, SQLFrame can no longer tell the two sides of a join apart.
        joined, earlier = vars(self).get("_dropped", (self, ()))
        result = super(DataFrame, joined).drop(*earlier, *columns)
        vars(result)["_dropped"] = (joined, (*earlier, *columns))
        return cast(Self, result)

    def _spelled_also_as(self, other: Self) -> Self:
        return self.copy(display_name_mapping=other.display_name_mapping | self.display_name_mapping)

    def join(self, other: Self, on: Any = None, how: str = "inner", **options: Any) -> Self:
        return super(DataFrame, self._spelled_also_as(other)).join(other, on, how, **options)

    join.__wrapped__ = StandaloneDataFrame.join.__wrapped__  # type: ignore[attr-defined]

    def crossJoin(self, other: Any) -> Self:
        return super(DataFrame, self._spelled_also_as(other)).crossJoin(other)

    def unionByName(self, other: Self, allowMissingColumns: bool = False) -> Self:
        return super().unionByName(other, allowMissingColumns)._spelled_also_as(self)._spelled_also_as(other)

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

    def toDF(self, *names: str) -> Self:
        if len(names) != len(self._columns):
            raise PipelineError(f"toDF() got {len(names)} names for {len(self._columns)} columns")
        return self.select(*(quoted(old).alias(new) for old, new in zip(self.columns, names, strict=True)))

    def dropDuplicates(self, subset: list[str] | None = None) -> Self:
        if not subset:
            return self.distinct()
        keys = ", ".join(map(text.name, _listed(subset)))
        place = self._session.expression(f"row_number() OVER (PARTITION BY {keys} ORDER BY {keys})")
        return self.withColumn("__place", place).where("__place = 1").drop("__place")

    drop_duplicates = dropDuplicates

    def subtract(self, other: Self) -> Self:
        return self.distinct().exceptAll(other)

    def groupBy(self, *columns: Any, **options: Any) -> Any:
        return super().groupBy(
            *map(named, columns[0] if columns and isinstance(columns[0], list) else columns), **options
        )

    groupby = groupBy

    def rollup(self, *columns: Any) -> GroupedData:
        base = self.select("*")._convert_leaf_to_cte()
        keys = base._ensure_and_normalize_cols(columns)
        return GroupedData(base, [keys[:length] for length in range(len(keys), -1, -1)], self.last_op)

    def _changed(
        self, change: Callable[[types.StructField], Column | None], subset: str | Sequence[str] | None
    ) -> Self:
        """A value is put only in the columns of its own kind, and takes their types."""
        wanted = None if subset is None else _listed(subset)
        if missing := set(wanted or ()) - set(self._columns):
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
        self._session.views[name.lower()] = self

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
