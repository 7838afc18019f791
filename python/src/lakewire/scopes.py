"""Which column a name or a `df.column` means, by Spark's rules.

SQLFrame finds columns by their names alone, which gives wrong answers once a join has two of one name.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from sqlframe.base.column import Column
from sqlglot import exp

from . import rendering, text
from .errors import AnalysisException, refuse
from .steps import Attribute

# A DataFrame's number, and one of its columns.
Reference = tuple[int, Attribute]
# A `df.column` is a column named by its place in this list, since SQLFrame copies trees.
_REFERENCES: list[Reference] = []
_REFERENCE = re.compile(r"lakewire_reference_(\d+)")
# What a step calls the one that it reads.
INPUT = "step"
METADATA = "_metadata"


def refer_to(frame: int, attribute: Attribute) -> Column:
    _REFERENCES.append((frame, attribute))
    return Column(exp.column(f"lakewire_reference_{len(_REFERENCES) - 1}"))


def _referred(name: str) -> Reference | None:
    found = _REFERENCE.fullmatch(name)
    return _REFERENCES[int(found[1])] if found else None


def tree_of(column: Any) -> exp.Expr:
    """Without the alias that SQLFrame makes up for a function's result, such as `sum__total__`."""
    tree = Column.ensure_col(column).expression
    return tree.this if isinstance(tree, exp.Alias) and tree.meta.get("is_made_up") else tree


def name_of(tree: exp.Expr) -> str:
    """What Spark calls a selected expression."""
    if isinstance(tree, (exp.Alias, exp.Column)):
        reference = _referred(tree.alias_or_name)
        return reference[1].name if reference else str(tree.meta.get("display_name") or tree.alias_or_name)
    if isinstance(tree, exp.Dot):
        return tree.name
    if isinstance(tree, (exp.Cast, exp.Paren)) and isinstance(tree.this, (exp.Column, exp.Cast, exp.Dot, exp.Binary)):
        return name_of(tree.this)

    def plain(node: exp.Expr) -> exp.Expr:
        if isinstance(node, exp.Star) and isinstance(node.parent, exp.Count):
            return exp.var("1")
        if isinstance(node, exp.Column) or node.is_string:
            return exp.Var(this=name_of(node) if isinstance(node, exp.Column) else node.name)
        return node

    spelled = rendering.unaliased(tree).transform(plain).sql(rendering.DIALECT, normalize_functions="lower")
    return f"({spelled})" if isinstance(tree, exp.Binary) else spelled


@dataclass(frozen=True)
class Scope:
    shown: tuple[Attribute, ...]
    # What any expression may use beside those: a file's metadata and, by its side only, a key of a join by name.
    kept: tuple[Attribute, ...] = ()
    # What a filter or a sort may still name, though it is no longer selected, latest first.
    left_behind: tuple[Attribute, ...] = ()
    aliases: Mapping[Attribute, str] = field(default_factory=dict)
    # The DataFrames that this one is made from, and what became of their columns in joins. None is ambiguous.
    lineage: frozenset[int] = frozenset()
    redirects: Mapping[Reference, Attribute | None] = field(default_factory=dict)

    def selecting(self, shown: list[Attribute]) -> "Scope":
        behind = tuple(each for each in (*self.shown, *self.left_behind) if each not in shown)
        return replace(self, shown=tuple(shown), left_behind=behind)

    def named(self, name: str, alias: str | None = None) -> list[Attribute]:
        return [each for each in self.shown if self._is_called(each, name, alias)]

    def _is_called(self, attribute: Attribute, name: str, alias: str | None) -> bool:
        return attribute.name.lower() == name.lower() and alias in (None, self.aliases.get(attribute))

    def find(self, parts: list[str], *, looks_behind: bool = False) -> tuple[Attribute, list[str]] | None:
        """The column, and the path of fields within it."""
        if reference := _referred(parts[0]):
            attribute = self.redirects.get(reference, reference[1])
            if attribute is None:
                raise _ambiguous(reference[1].name)
            is_here = attribute in (*self.shown, *self.kept, *(self.left_behind if looks_behind else ()))
            return (attribute, parts[1:]) if is_here else None
        readings: list[tuple[str | None, list[str]]] = [(parts[0].lower(), parts[1:]), (None, parts)]
        for among in (self.shown, self.kept, *([each] for each in self.left_behind if looks_behind)):
            for alias, path in readings:
                found = [each for each in among if path and self._is_called(each, path[0], alias)]
                if among is self.kept and alias is None:
                    found = [each for each in found if each.name == METADATA]
                if len(found) > 1:
                    raise _ambiguous(path[0])
                if found:
                    return found[0], path[1:]
        return None

    def require(self, parts: list[str], *, looks_behind: bool = False) -> tuple[Attribute, list[str]]:
        found = self.find(parts, looks_behind=looks_behind)
        if found is None:
            reference = _referred(parts[0])
            name = f'{reference[1].name}" of that DataFrame' if reference else ".".join(parts) + '"'
            raise AnalysisException(
                f'column "{name} does not exist', f"There are {', '.join(each.name for each in self.shown)}.", "42703"
            )
        return found

    def joined(self, right: "Scope", own: int, other: int) -> tuple["Scope", dict[Attribute, Attribute]]:
        """The scope of a join's condition, and what each of the right side's columns is in it."""
        mine = {*self.shown, *self.kept}
        theirs = {each: Attribute(each.name, each) if each in mine else each for each in (*right.shown, *right.kept)}
        redirects = dict(self.redirects)
        moved = [(frame, old) for frame in right.lineage for old, new in theirs.items() if new is not old]
        for reference in [*moved, *right.redirects, *(each for each in self.redirects if each[0] in right.lineage)]:
            frame, there = reference[0], right.redirects.get(reference, reference[1])
            if there and there not in theirs:
                continue
            if frame not in self.lineage or frame == other != own:
                redirects[reference] = there and theirs.get(there, there)
            elif frame != own or frame == other:
                redirects[reference] = None
        scope = Scope(
            shown=(*self.shown, *(theirs[each] for each in right.shown)),
            kept=(*self.kept, *(theirs[each] for each in right.kept)),
            aliases={each: alias for each, alias in self.aliases.items() if each in mine}
            | {theirs[each]: alias for each, alias in right.aliases.items() if each in theirs},
            lineage=self.lineage | right.lineage,
            redirects=redirects,
        )
        return scope, theirs


def _ambiguous(name: str) -> AnalysisException:
    hint = 'Give each side of the join an alias("a"), and write col("a.name").'
    return AnalysisException(f'column reference "{name}" is ambiguous', hint, "42702")


class Resolver:
    """Writes expressions in terms of a step's inputs, and notes the columns that they use."""

    def __init__(self, scope: Scope, places: Mapping[Attribute, str], *, looks_behind: bool = False) -> None:
        self._scope, self._places, self._looks_behind = scope, places, looks_behind
        self.uses: set[Attribute] = set()

    def place(self, attribute: Attribute) -> str:
        self.uses.add(attribute)
        return self._places[attribute]

    def plain(self, tree: exp.Expr) -> Attribute | None:
        """The column, if the expression is nothing more."""
        found = self._scope.find(parts_of(tree)) if isinstance(tree, exp.Column) else None
        return found[0] if found and not found[1] else None

    def sql(self, tree: exp.Expr) -> str:
        return rendering.render_expression(self._resolved(tree.copy(), frozenset()))

    def _resolved(self, tree: exp.Expr, parameters: frozenset[str]) -> exp.Expr:
        """`parameters` are those of the lambdas around it."""
        if isinstance(tree, exp.Alias):
            return self._resolved(tree.this, parameters)
        if isinstance(tree, exp.Query):
            # The server resolves these, by names alone.
            for column in tree.find_all(exp.Column):
                if not column.table and len(self._scope.named(column.name)) > 1:
                    raise _ambiguous(column.name)
            return tree
        if rendering.is_unit(tree) or isinstance(tree, exp.Column) and parts_of(tree)[0].lower() in parameters:
            return tree
        if isinstance(tree, exp.Column):
            attribute, path = self._scope.require(parts_of(tree), looks_behind=self._looks_behind)
            place = self.place(attribute)
            # Or else a parameter, or the step itself, could be taken for a column of its name.
            place = f"{INPUT}.{place}" if (parameters or path) and place.startswith("`") else place
            if (relation := place.partition(".")[0]) in parameters:
                refuse(f'a lambda with the parameter "{relation}" that reads a column', "Rename the parameter.")
            return exp.Var(this=".".join([place, *map(text.name, path)]))
        if isinstance(tree, exp.Lambda):
            parameters |= {each.name.lower() for each in tree.expressions}
        if isinstance(tree, exp.Anonymous) and tree.name.lower() == "struct":
            tree = exp.Anonymous(this="named_struct", expressions=self._fields(tree.expressions))
        for child in list(tree.iter_expressions()):
            resolved = self._resolved(child, parameters)
            if resolved is not child:
                child.replace(resolved)
        return tree

    def _fields(self, arguments: list[exp.Expr]) -> list[exp.Expr]:
        pairs: list[exp.Expr] = []
        for number, argument in enumerate(arguments, 1):
            if isinstance(argument, exp.Star):
                for attribute in self._scope.shown:
                    pairs += [exp.Literal.string(attribute.name), exp.Var(this=self.place(attribute))]
            else:
                is_named = isinstance(argument, (exp.Alias, exp.Column, exp.Dot))
                pairs += [exp.Literal.string(name_of(argument) if is_named else f"col{number}"), argument]
        return pairs


def parts_of(column: exp.Column) -> list[str]:
    return [part.name for part in column.parts]
