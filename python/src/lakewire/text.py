"""Names, strings and types, as Databricks' dialect writes them."""

import re
from collections.abc import Iterable, Iterator

from sqlframe.base import types


def name(text: str) -> str:
    return "`" + text.replace("`", "``") + "`"


def names(texts: Iterable[str]) -> str:
    return "(" + ", ".join(map(name, texts)) + ")"


def name_parts(dotted: str) -> list[str]:
    parts = re.findall(r"`((?:[^`]|``)*)`|([^.`]+)", dotted)
    return [quoted.replace("``", "`") or plain.strip() for quoted, plain in parts]


def qualified(dotted: str) -> str:
    """A relation's name, whose case does not count."""
    return ".".join(name(part.lower()) for part in name_parts(dotted))


def without_parameters(sql: str) -> str:
    """Keeps a pipeline's source from taking `${x}` in a string for a parameter."""
    return sql.replace("${", "\\u0024{")


def literal(value: object) -> str:
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return without_parameters("'" + text.replace("\\", "\\\\").replace("'", "\\'").replace("\n", "\\n") + "'")


def type_name(kind: types.DataType) -> str:
    match kind:
        case types.StructType():
            return "struct<" + ", ".join(f"{name(field.name)}: {type_name(field.dataType)}" for field in kind) + ">"
        case types.ArrayType():
            return f"array<{type_name(kind.elementType)}>"
        case types.MapType():
            return f"map<{type_name(kind.keyType)}, {type_name(kind.valueType)}>"
        case _:
            return kind.simpleString()


def columns(schema: str | types.StructType, *, with_details: bool = False) -> str:
    """A schema as a list of columns. Only a table's has details."""
    if isinstance(schema, str):
        return schema

    def column(field: types.StructField) -> Iterator[str]:
        yield from (name(field.name), type_name(field.dataType))
        if with_details and not field.nullable:
            yield "NOT NULL"
        if with_details and "comment" in field.metadata:
            yield f"COMMENT {literal(field.metadata['comment'])}"

    return ", ".join(" ".join(column(field)) for field in schema)


def column_names(listed: str) -> list[str]:
    """Of a list of columns, which may have constraints among them."""
    found, depth, is_first = [], 0, True
    previous = ""
    for token in re.findall(r"--.*|`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|\"(?:[^\"\\]|\\.)*\"|\w+|\S", listed):
        if token.startswith("--"):
            continue
        if is_first and token.lower() not in ("constraint", "primary", "foreign", "check", "unique"):
            found.extend(name_parts(token))
        # Within parentheses, an angle bracket may be a comparison.
        if token == "(":
            depth += 1000
        elif token == ")":
            depth -= 1000
        elif depth < 1000:
            depth += (token == "<" and previous in ("array", "map", "struct")) - (token == ">" and depth > 0)
        is_first, previous = token == "," and depth == 0, token.lower()
    return found
