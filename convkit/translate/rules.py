"""The built-in rules: plain Paddle where the arguments allow it, else a helper with torch's signature."""

from __future__ import annotations

import inspect
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.mapping.rules import Rule, RuleSet
from convkit.system.errors import Unsupported
from convkit.translate.builder import Builder, Code
from convkit.translate.catalogue import Entry, Plain, entries
from convkit.translate.examples import examples_of
from convkit.translate.library import Helper

NUMPY_KEYWORDS = {"axis": "dim", "keepdims": "keepdim", "x": "input", "a": "input", "x1": "input", "x2": "other"}
NUMPY_KEYWORDS |= {"axis0": "dim0", "axis1": "dim1"}


class Misfit(Unsupported):
    """The arguments do not fit the signature, which for a method may mean that the object is no tensor."""


@dataclass(frozen=True, eq=False, repr=False)
class CatalogueRule(Rule):
    """A rule that takes its lesson and its source from the helper or table row that does the work."""

    @property
    def _entry(self) -> Entry:
        return entries()[self.ops[0]]

    @property
    def name(self) -> str:
        return self._entry.helper.name if self._entry.helper else "rename"

    @property
    def doc(self) -> str:
        entry, lines = self._entry, []
        if entry.helper:
            lines.append(" ".join(entry.helper.doc.split()) or f"`compat.{entry.helper.name}` takes its place.")
        elif entry.renamed:
            lines.append(f"`{entry.renamed}` takes its place.")
        if entry.plain:
            given = ", ".join(name for name in entry.plain.keywords if name != "self")
            when = "" if entry.plain.variadic else f" given only {given}" if given else " with no arguments"
            becomes = f"becomes `{entry.plain.function}`" if entry.plain.function else "is the same in Paddle"
            lines.append(f"A call{when} {becomes}.")
        return "\n\n".join(lines)

    @property
    def source(self) -> str:
        entry = self._entry
        return entry.helper.text() if entry.helper else f'"{self.ops[0]}": "{entry.value or "unchanged"}"'


@cache
def built_in() -> RuleSet:
    return RuleSet.of(
        CatalogueRule(partial(translate, entry), (op,), None, examples_of(op)) for op, entry in entries().items()
    )


def translate(entry: Entry, g: Builder, /, *args: Any, **kwargs: Any) -> Code:
    """Write one call in the plainest form that keeps its meaning."""
    plain = entry.plain
    if plain and plain.gathers:
        if g.may_be_plain and (sizes := _sizes(g)) is not None:
            return g.call(plain.function, sizes)
    elif plain and (g.may_be_plain or not entry.helper) and not _beyond(plain, g) and not _is_edge_case(g):
        if plain.function:
            return g.redirect(plain.function, plain.keywords)
        if g.is_method:
            return g.unchanged()
    if entry.helper:
        _check(entry.helper, g)
        return g.redirect(entry.helper.name)
    if entry.renamed:
        return g.redirect(entry.renamed)
    assert plain is not None
    out = [argument for argument in g.arguments if tree.dotted(argument.keyword) == "out"]
    if out and plain.function:
        g.site = g.site.with_changes(args=[argument for argument in g.site.args if argument is not out[0]])
        return g.call("deliver", translate(entry, g), Code(out[0].value))
    raise Misfit(
        f"{_beyond(plain, g) or 'a call through the class'} is not supported", hint="rewrite the call without it"
    )


def _sizes(g: Builder) -> Code | list[Code] | None:
    """The shape in `zeros(2, n)` or `zeros((2, n))`; nothing if one argument may be either a size or a shape."""
    if not g.arguments or any(argument.keyword or argument.star for argument in g.arguments):
        return None
    sizes = [Code(argument.value) for argument in g.arguments]
    if len(sizes) > 1 or isinstance(sizes[0].node, cst.Integer):
        return sizes
    return sizes[0] if isinstance(sizes[0].node, (cst.Tuple, cst.List)) else None


def _is_edge_case(g: Builder) -> bool:
    """Whether this is a squeeze of no axis, which to Paddle means all of them."""
    return g.op == "torch.Tensor.squeeze" and [tree.literal(each.value) for each in g.arguments[1:]] in ([()], [[]])


def _beyond(plain: Plain, g: Builder) -> str:
    """The first argument that a table row does not cover."""
    for index, argument in enumerate(g.arguments):
        if argument.star:
            if not (plain.variadic and (argument.star == "*" or not plain.function)):
                return f"the argument {argument.star}{tree.code(argument.value)}"
        elif argument.keyword:
            if argument.keyword.value not in plain.keywords:
                return f"the argument {argument.keyword.value}"
        elif index >= len(plain.keywords) and not plain.variadic:
            return f"positional argument {index + 1 - g.is_method}"
    return ""


def _check(helper: Helper, g: Builder) -> None:
    """Refuse an argument that the helper lacks or cannot honour."""
    signature = helper.signature
    if signature is None:
        return
    starred = any(argument.star for argument in g.arguments)
    positional = [a.value for a in g.arguments if not a.keyword and not starred]
    keywords = {a.keyword.value: a.value for a in g.arguments if a.keyword}
    if helper.is_op:
        keywords.pop("out", None)
        keywords = {k if k in signature.parameters else NUMPY_KEYWORDS.get(k, k): v for k, v in keywords.items()}
    takes_any = any(p.kind is inspect.Parameter.VAR_KEYWORD for p in signature.parameters.values())
    if unknown := [name for name in keywords if name not in signature.parameters and not takes_any]:
        raise Misfit(f"the argument {unknown[0]} is not supported", hint="rewrite the call without it")
    try:
        given = (signature.bind_partial if starred else signature.bind)(*positional, **keywords).arguments
    except TypeError as error:
        raise Misfit(
            f"this form of the call is not supported: {error}", hint=f"use {helper.name}{signature}"
        ) from error
    for name in sorted(helper.refused & given.keys()):
        if tree.literal(given[name]):  # what is not a literal may be true as well
            raise Unsupported(f"{name}={tree.code(given[name])} has no counterpart in Paddle", hint=f"leave {name} out")
