"""What a rule on this route receives: the call's arguments as code, and a builder of Paddle code."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import libcst as cst

from convkit.formats.python import tree
from convkit.system.errors import Unsupported
from convkit.translate.library import helpers

TIGHT = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))


@dataclass(frozen=True, repr=False)
class Code:
    """An expression. In an f-string it is its own text, in parentheses where it needs them."""

    node: Any

    @property
    def value(self) -> Any:
        """The value of a literal. Anything else makes the call a gap."""
        value = tree.literal(self.node)
        if value is tree.NOT_LITERAL:
            raise Unsupported(f"the value of {self} is not known before running", hint="write it as a literal")
        return value

    def __bool__(self) -> bool:
        return bool(self.value)

    def __eq__(self, other: object) -> bool:
        return self.node is other.node if isinstance(other, Code) else bool(self.value == other)

    def __hash__(self) -> int:
        return id(self.node)

    def __repr__(self) -> str:
        return tree.code(self.node if isinstance(self.node, cst.Integer) else tree.atom(self.node))


@dataclass
class Uses:
    """What the translated code needs from outside, and the names by which one file reaches it."""

    paddle: str = "paddle"
    compat: str = "compat"
    needs_paddle: bool = False
    needs_compat: bool = False
    helpers: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    swaps: dict[str, str] = field(default_factory=dict)

    def chosen(self, name: str) -> str:
        """`name`, or the helper that stands in for it throughout the project, unless a `!` follows it."""
        return self.swaps.get(name, name.removesuffix("!"))

    def refer(self, name: str) -> Any:
        """The expression for a name in Paddle, a helper's name, or a constant."""
        if name in helpers():
            self.helpers.add(name)
            self.needs_compat = True
            return tree.path(f"{self.compat}.{name}")
        if name.partition(".")[0] == "paddle":
            self.needs_paddle = True
            name = self.paddle + name.removeprefix("paddle")
        return tree.path(name) if name[0].isalpha() else cst.parse_expression(name)


class Builder:
    """The `g` of a rule.

    A rule returns `g.paddle.erf(input)`, `g.call("paddle.erf", input)`, or the same as a string.
    For a method, the first argument is the object.
    """

    def __init__(self, op: str, call: cst.Call, uses: Uses, *, method: bool = False, plain: bool = True) -> None:
        self.op, self.site, self.uses, self.is_method = op, call, uses, method
        self.may_be_plain = plain
        """False for a class that the project also passes around or tests for: all its instances need one type."""
        self.becomes: list[str] = []

    @property
    def paddle(self) -> _Name:
        return _Name(self, "paddle")

    @property
    def arguments(self) -> list[cst.Arg]:
        """The call's arguments, with the object first for a method."""
        function: Any = self.site.func
        return [cst.Arg(function.value), *self.site.args] if self.is_method else list(self.site.args)

    def call(self, function: str, /, *args: Any, **kwargs: Any) -> Code:
        """A call of one of Paddle's functions, or of a helper by its bare name."""
        written = [cst.Arg(self.expression(value)) for value in args]
        written += [cst.Arg(self.expression(value), cst.Name(key), TIGHT) for key, value in kwargs.items()]
        return Code(cst.Call(self.refer(function), written))

    def redirect(self, function: str, keywords: dict[str, str] | None = None) -> Code:
        """The call as the user laid it out, of another function, with some keywords renamed."""
        written = []
        for argument in self.arguments:
            new = (keywords or {}).get(tree.dotted(argument.keyword))
            if isinstance(argument.value, cst.GeneratorExp) and self.is_method:
                argument = argument.with_changes(value=tree.atom(argument.value))
            written.append(argument.with_changes(keyword=cst.Name(new)) if new else argument)
        return Code(self.site.with_changes(func=self.refer(function), args=written))

    def unchanged(self) -> Code:
        """The call as it is, because Paddle's method of that name does the same."""
        self.becomes.append(self.op.replace("torch.nn.Module", "paddle.nn.Layer").replace("torch", "paddle"))
        return Code(self.site)

    def expression(self, value: Any) -> Any:
        """The node for code, a Python constant, or a list of them."""
        if isinstance(value, Code):
            return value.node
        if isinstance(value, _Name):
            return self.refer(value._path)
        if isinstance(value, (list, tuple)):
            return cst.List([cst.Element(self.expression(item)) for item in value])
        if value is None or isinstance(value, (bool, int, float, str)):
            text = repr(value)
            return cst.parse_expression(f"float('{text}')" if text in ("inf", "-inf", "nan") else text)
        raise TypeError(f"a {type(value).__name__} cannot be written as code")

    def result(self, value: Any) -> Any:
        """The node for what a rule returned."""
        if value is None:
            raise TypeError("the rule returned nothing")
        if not isinstance(value, str):
            return self.expression(value)
        self.uses.needs_paddle |= "paddle" in value
        self.becomes.append(value.partition("(")[0])
        return cst.parse_expression(value)

    def refer(self, name: str) -> Any:
        """The expression for a name in Paddle or a helper."""
        name = self.uses.chosen(name)
        self.becomes.append(f"compat.{name}" if name in helpers() else name)
        return self.uses.refer(name)


@dataclass(frozen=True)
class _Name:
    _builder: Builder
    _path: str

    def __getattr__(self, name: str) -> _Name:
        return _Name(self._builder, f"{self._path}.{name}")

    def __call__(self, *args: Any, **kwargs: Any) -> Code:
        return self._builder.call(self._path, *args, **kwargs)
