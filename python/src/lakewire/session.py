"""The `spark` of a pipeline's files."""

import re
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from sqlframe.base import functions as F
from sqlframe.base.column import Column
from sqlframe.base.operations import Operation
from sqlframe.standalone.session import StandaloneSession
from sqlglot import exp, parse_one

from . import rendering, text
from .errors import PipelineError, refuse
from .frames import DataFrame
from .readers import Reader
from .sources import Shape, Source

_NO_DEFAULT: Any = object()


class Configuration:
    """The pipeline's, which its files can read and not change."""

    def __init__(self, values: Mapping[str, str]) -> None:
        self._values = values

    def get(self, key: str, default: str | None = _NO_DEFAULT) -> str | None:
        if key not in self._values and default is _NO_DEFAULT:
            raise PipelineError(
                f'the pipeline has no parameter "{key}"', "Give it in its configuration, or with --set."
            )
        return self._values.get(key, default)

    def set(self, key: str, value: object) -> NoReturn:
        refuse("spark.conf.set()", "Put it in the pipeline's configuration, or in a dataset's spark_conf.")


class Session(StandaloneSession):
    _df = DataFrame

    def __init__(
        self, describe: Callable[[str], Shape] | None = None, configuration: Mapping[str, str] | None = None
    ) -> None:
        # SQLFrame finds its one session by constructing it again, without arguments.
        super().__init__()
        if describe is not None:
            self.describe = describe
            self.conf = Configuration(configuration or {})
            self.sources: dict[str, Source] = {}
            self.views: dict[str, DataFrame] = {}

    @property
    def read(self) -> Reader:  # type: ignore[override]
        return Reader(self, is_streaming=False)

    @property
    def readStream(self) -> Reader:
        return Reader(self, is_streaming=True)

    @property
    def udf(self) -> NoReturn:
        refuse("a Python UDF", "Use the built-in functions, or a SQL function through expr().")

    @property
    def sparkContext(self) -> NoReturn:
        refuse("sparkContext")

    def table(self, tableName: str) -> DataFrame:  # type: ignore[override]
        return self.read.table(tableName)

    def sql(self, sqlQuery: str, args: Mapping[str, Any] | None = None, **frames: Any) -> DataFrame:  # type: ignore[override]
        """The text goes to the server as it is written, so it may use STREAM and all else that a SQL file can."""
        query = sqlQuery.strip().rstrip(";")
        if frames:
            query = query.format(**{name: _spliced(value) for name, value in frames.items()})
        if args:
            if not isinstance(args, Mapping):
                refuse("a positional parameter", "Name it, as in :day.")
            words = r"'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|`[^`]*`|(?<![\w:)\]]):(\w+)"
            query = re.sub(words, lambda found: _spliced(args[found[1]]) if found[1] in args else found[0], query)
        used = [(name, view) for name, view in self.views.items() if re.search(rf"\b{re.escape(name)}\b", query, re.I)]
        if used:
            steps = ", ".join(f"{text.name(name)} AS ({view.to_sql()})" for name, view in used)
            query = f"WITH {steps} SELECT * FROM ({query}\n)"
        # The text may end in a comment.
        return self.read_from(f"({query}\n)")

    def expression(self, sql: str) -> Column:
        tree = parse_one(sql, dialect=rendering.DIALECT)
        return Column(tree.this).alias(tree.alias) if isinstance(tree, exp.Alias) else Column(tree)

    def read_from(self, sql: str, *, omitted: tuple[str, ...] = (), has_file_metadata: bool = False) -> DataFrame:
        shape = self.describe(f"SELECT * FROM {sql}")
        present = tuple(name for name, _ in shape.columns if name in omitted)
        return self.frame(Source(sql, shape, present, has_file_metadata))

    def frame(self, source: Source) -> DataFrame:
        self.sources[source.stand_in] = source
        columns = [F.col(text.name(name) if not name.isidentifier() else name).expression for name in source.names]
        query = exp.Select().from_(source.stand_in).select(*columns)
        spellings = {name.lower(): name for name in source.names}
        return DataFrame(self, query, last_op=Operation.INIT, display_name_mapping=spellings)


def _spliced(value: Any) -> str:
    return (
        f"({value.to_sql()})"
        if isinstance(value, DataFrame)
        else rendering.render_expression(F.lit(value).column_expression.copy())
    )
