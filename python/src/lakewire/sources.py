"""What the server tells of a query."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Shape:
    """The server's description of a query."""

    # Each name with its type, in Databricks' dialect.
    columns: tuple[tuple[str, str], ...]
    is_streaming: bool
