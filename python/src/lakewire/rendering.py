"""SQLFrame's expressions as text."""

from sqlglot import exp

from . import text

DIALECT = "spark"
OPERATORS = (exp.Binary, exp.Not, exp.Neg, exp.Between, exp.In)
PUNCTUATION = (exp.Dot, exp.PropertyEQ, exp.Kwarg, exp.Escape)


def unaliased(tree: exp.Expr) -> exp.Expr:
    """A copy. SQLFrame leaves aliases inside expressions."""
    copy = tree.unalias().copy()
    for alias in list(copy.find_all(exp.Alias)):
        alias.replace(alias.this)
    return copy


def render_expression(tree: exp.Expr) -> str:
    for node in list(tree.walk()):
        node.comments = None
        # SQLFrame nests operators without parentheses, as in (a > 1).isNull() or expr("a + b") * 2.
        parent = node.parent
        is_side = node.arg_key in ("this", "expression", "low", "high")
        is_operand = isinstance(parent, (*OPERATORS, exp.Bracket)) and is_side
        is_chain = isinstance(node, exp.Connector) and type(node) is type(parent)
        is_punctuated = isinstance(node, PUNCTUATION) or isinstance(parent, PUNCTUATION)
        if is_operand and isinstance(node, OPERATORS) and not is_chain and not is_punctuated:
            wrapper = exp.Paren()
            node.replace(wrapper)
            wrapper.set("this", node)
        # A name may be a keyword.
        if isinstance(node, exp.Identifier) and isinstance(parent, (exp.Column, exp.Alias, exp.Dot)):
            node.set("quoted", node.quoted or not is_unit(parent))
    return text.without_parameters(tree.sql(dialect=DIALECT))


def is_unit(tree: exp.Expr) -> bool:
    """A unit is parsed as a column, as in timestampadd(DAY, …)."""
    call = tree.parent
    return (
        isinstance(call, exp.Anonymous)
        and call.name.lower() in ("timestampadd", "timestampdiff")
        and tree is call.expressions[0]
    )
