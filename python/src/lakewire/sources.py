"""What a DataFrame reads. To SQLFrame each is a table of known columns, whose name later gives way to its SQL."""

import hashlib
from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """The server's description of a query."""

    # Each name with its type, in Databricks' dialect.
    columns: tuple[tuple[str, str], ...]
    is_streaming: bool


@dataclass(frozen=True)
class Source:
    # What may follow FROM.
    sql: str
    shape: Shape
    # Columns that are left out of the DataFrame, though `*` would have them.
    omitted: tuple[str, ...] = ()
    has_file_metadata: bool = False

    @property
    def stand_in(self) -> str:
        return f"source_{hashlib.sha256(repr((self.sql, self.omitted)).encode()).hexdigest()[:20]}"

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.shape.columns if name not in self.omitted]
