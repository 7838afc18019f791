"""SQLFrame's tree as the text of a query.

The same program must give the same text each time, since a view whose text has changed is computed again.
"""

import re
from collections.abc import Mapping

from sqlglot import exp

from . import text
from .sources import Source

DIALECT = "spark"
METADATA = "_metadata"
OPERATORS = (exp.Binary, exp.Not, exp.Neg, exp.Between, exp.In)
PUNCTUATION = (exp.Dot, exp.PropertyEQ, exp.Kwarg, exp.Escape)


def sources_in(query: exp.Expr, known: Mapping[str, Source]) -> list[Source]:
    return [known[table.name] for table in query.find_all(exp.Table) if table.name in known]


def render(query: exp.Select, known: Mapping[str, Source]) -> str:
    # SQLFrame leaves some nodes without their parents, which a copy has.
    query = query.copy()
    _drop_unread_steps(query)
    _use_stars(query, known)
    _pass_metadata(query, known)
    _number_steps(query)
    sql = render_expression(query)
    return re.sub(r"`?\b(source_[0-9a-f]{20})\b`?", lambda found: known[found[1]].sql, sql)


def render_expression(tree: exp.Expr) -> str:
    for node in list(tree.walk()):
        node.comments = None
        # SQLFrame nests operators without parentheses, as in (a > 1).isNull() or expr("a + b") * 2.
        parent = node.parent
        is_operand = isinstance(parent, (*OPERATORS, exp.Bracket)) and node.arg_key in (
            "this",
            "expression",
            "low",
            "high",
        )
        is_chain = isinstance(node, exp.Connector) and type(node) is type(parent)
        if (
            is_operand
            and isinstance(node, OPERATORS)
            and not is_chain
            and not any(isinstance(each, PUNCTUATION) for each in (node, parent))
        ):
            wrapper = exp.Paren()
            node.replace(wrapper)
            wrapper.set("this", node)
        # A name may be a keyword.
        if isinstance(node, exp.Identifier) and isinstance(parent, (exp.Column, exp.Alias, exp.Aliases, exp.Dot)):
            node.set("quoted", node.quoted or not _is_keyword_function(node))
    return text.without_parameters(tree.sql(dialect=DIALECT, pretty=True))


def _is_keyword_function(identifier: exp.Identifier) -> bool:
    """A unit is parsed as a column, as in timestampadd(DAY, …)."""
    call = identifier.parent and identifier.parent.parent
    return (
        isinstance(call, exp.Anonymous)
        and call.name.lower() in ("timestampadd", "timestampdiff")
        and identifier.parent is call.expressions[0]
    )


def _input(select: exp.Select) -> str:
    clause = select.args.get("from_")
    return str(clause.this.name) if clause else ""


def _drop_unread_steps(query: exp.Select) -> None:
    for step in reversed(query.ctes):
        if all(table.name != step.alias for table in query.find_all(exp.Table)):
            step.pop()


def _use_stars(query: exp.Select, known: Mapping[str, Source]) -> None:
    """A dataset that returns its source as it is then gains the source's new columns without being compiled again."""
    for select in query.find_all(exp.Select):
        source = known.get(_input(select))
        selected = [
            item.unalias().name.lower()
            for item in select.expressions
            if item.alias_or_name.lower() == item.unalias().name.lower()
        ]
        if (
            source
            and not source.omitted
            and selected == [name.lower() for name in source.names]
            and not select.args.get("joins")
        ):
            select.set("expressions", [exp.Star()])


def _pass_metadata(query: exp.Select, known: Mapping[str, Source]) -> None:
    """`_metadata` is hidden from `*`, so each step between the files and its use must hand it on."""
    steps = {step.alias: step.this for step in query.ctes}

    def provide(table: str) -> bool:
        if table in known:
            return known[table].has_file_metadata
        step = steps.get(table)
        if not isinstance(step, exp.Select) or step.args.get("group") or step.args.get("distinct"):
            return False
        if METADATA not in step.named_selects and provide(_input(step)):
            step.select(exp.column(METADATA), copy=False)
        return METADATA in step.named_selects

    for column in list(query.find_all(exp.Column)):
        select = column.find_ancestor(exp.Select)
        if select and METADATA in (part.name for part in column.parts):
            provide(_input(select))


def _number_steps(query: exp.Select) -> None:
    """SQLFrame names steps by hashes and counters, and keeps two alike apart with a random condition."""
    aliases = [step.alias for step in query.ctes] + [values.alias for values in query.find_all(exp.Values)]
    numbered = {alias: f"step_{number}" for number, alias in enumerate(aliases, 1) if re.fullmatch(r"[at]\d+", alias)}
    for identifier in query.find_all(exp.Identifier):
        is_relation = isinstance(identifier.parent, (exp.Table, exp.TableAlias)) and identifier.arg_key == "this"
        if identifier.name in numbered and (is_relation or identifier.arg_key in ("table", "db")):
            identifier.set("this", numbered[identifier.name])
    for test in list(query.find_all(exp.EQ)):
        if test.left == test.right and test.left.is_string and re.fullmatch("[0-9a-f]{32}", test.left.name):
            test.replace(exp.true())
