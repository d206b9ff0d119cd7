"""The rows of `native_tables`, filled in with the arguments of a call, or written out as a class."""

from __future__ import annotations

import ast
import copy
import inspect
import re
import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from convkit.translate.families import constructor
from convkit.translate.native_tables import BASES, IGNORED, ROWS

HOLE = "hole_"
"""Before the name of a parameter, where its argument is to stand."""
OVERWRITING = "InPlace"
"""After torch's name for an activation, the subclass of Paddle's own that also takes `inplace`."""
_BUFFERS = 'self._buffers.update((name, self._parameters.pop(name).detach()) for name in ("_mean", "_variance"))'


class Unknown:
    """An argument that is no literal. A condition may take it for something other than `None` or a flag."""

    def _refuse(self, *_: Any) -> Any:
        raise TypeError

    __bool__ = __eq__ = __ne__ = __lt__ = __gt__ = __le__ = __ge__ = __getattr__ = _refuse
    __hash__ = object.__hash__


@dataclass(frozen=True)
class Row:
    """One way to write a call in Paddle."""

    call: ast.expr
    condition: ast.expr
    forced: frozenset[str]

    @property
    def function(self) -> str:
        return ast.unparse(self.call.func) if isinstance(self.call, ast.Call) else ""

    @property
    def paddles(self) -> str:
        """Paddle's own class or function, also where a helper derives from it."""
        return found[0] if (found := re.search(r"paddle\.[\w.]+", self.function)) else ""

    @property
    def names(self) -> set[str]:
        return _names(self.call) | _names(self.condition)

    def fits(self, given: Mapping[str, Any], defaults: Mapping[str, Any], facts: Mapping[str, Any]) -> bool:
        """`given` holds the value of each literal argument, and an `Unknown` for any other."""
        try:
            others = (name for name in given if name not in self.names and name not in IGNORED)
            if not all(name in defaults and given[name] == defaults[name] for name in others):
                return False
            return bool(_value(self.condition, {**facts, **defaults, **given}))
        except (TypeError, NameError):
            return False

    def filled(self, given: Mapping[str, Any], defaults: Mapping[str, Any]) -> ast.expr:
        """The call with what is known worked out, and holes for the rest. It raises if a literal does not suit."""
        values = {**defaults, **given}

        def fill(node: Any) -> Any:
            used = _names(node) & values.keys()
            if isinstance(node, ast.Name) and node.id in given:
                return ast.Name(HOLE + node.id)
            if used and "paddle" not in _names(node) and not any(isinstance(values[name], Unknown) for name in used):
                if node is not top and not isinstance(node, ast.Starred):
                    value = _value(node, values)
                    return ast.parse(repr(float(f"{value:.12g}") if type(value) is float else value), mode="eval").body
            for name, field in ast.iter_fields(node):
                if isinstance(field, ast.expr):
                    setattr(node, name, fill(field))
            if isinstance(node, ast.Compare):
                node.comparators = [fill(each) for each in node.comparators]
            if isinstance(node, ast.Tuple):
                node.elts = [fill(each) for each in node.elts]
            if isinstance(node, ast.BoolOp):
                node.values = [fill(each) for each in node.values]
            if isinstance(node, ast.Call):
                node.args = [fill(each) for each in node.args]
                node.keywords = [ast.keyword(k.arg, fill(k.value)) for k in node.keywords if is_needed(k)]
            return node

        def is_needed(keyword: ast.keyword) -> bool:
            used = _names(keyword.value) & values.keys()
            if keyword.arg in self.forced or not used or not used <= defaults.keys():
                return True
            if any(isinstance(values[name], Unknown) for name in used):
                return True
            return bool(_value(keyword.value, values) != _value(keyword.value, defaults))

        return fill(top := copy.deepcopy(self.call))


@cache
def rows(op: str) -> tuple[Row, ...]:
    """The ways to write an op, the plainest first."""
    found = []
    for text in ROWS[op].split(" | ") if op in ROWS else ():
        call, _, condition = text.partition("; ")
        parts = (ast.parse(part, mode="eval").body for part in (re.sub(r"(\w)!=", r"\1=", call), condition or "True"))
        found.append(Row(next(parts), next(parts), frozenset(re.findall(r"(\w+)!=", call))))
    return tuple(found)


def defaults_of(signature: inspect.Signature) -> dict[str, Any]:
    """The defaults that are literals, from a signature that holds them as text."""
    texts = {name: each.default for name, each in signature.parameters.items() if each.default is not each.empty}
    return {name: ast.literal_eval(text) for name, text in texts.items() if not re.search(r"[a-z]\.|/", text)}


def adapter(name: str, signature: inspect.Signature, op: str, is_base: bool) -> str:
    """A subclass of Paddle's layer that takes torch's arguments, for code that passes the class around."""
    is_norm = "BatchNorm" in op
    row = rows(op)[0 if is_norm else -1]  # the one that assumes least
    assert isinstance(row.call, ast.Call)
    listed = [each for each in signature.parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    listed = [each for each in listed if each.name not in ("device", "dtype")]
    free = row.names | IGNORED | ({"inplace"} if name.endswith(OVERWRITING) else set())
    fixed = [f"{each.name} == {each.default}" for each in listed if each.name not in free]
    condition = re.sub(r"not (pads_same|resizes_oddly) or |not (writes|trains)|^True$", "", ast.unparse(row.condition))
    tests = " and ".join([*fixed, f"({condition})"] if condition else fixed)
    refusal = (
        f'        if not ({tests}):\n            raise NotImplementedError("Translate this in the exact style.")\n'
    )
    written = ", ".join(ast.unparse(each) for each in (*row.call.args, *row.call.keywords))
    lines = textwrap.wrap(f"super().__init__({written})", 112, subsequent_indent=" " * 4)
    lines += [_BUFFERS] if is_norm else []
    lines += [line for kind, held in BASES.items() if is_base and kind in op for line in held.splitlines()]
    if name.endswith(OVERWRITING):
        lines.append("self.inplace = inplace\n\n    def forward(self, input):")
        lines.append(f"result = {row.function}.forward(self, input.clone() if self.inplace else input)")
        lines.append("return overwritten(input, result) if self.inplace else result")
    return (
        f"class {name}({row.function}):  # built from the arguments of {op.removeprefix('torch.')}\n"
        f"{constructor(listed)}{refusal if tests else ''}" + "\n".join(f"        {line}" for line in lines)
    )


def _names(node: ast.AST) -> set[str]:
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name)}


def _value(node: ast.expr, values: Mapping[str, Any]) -> Any:
    """Only the table's own expressions are evaluated, and only on literals."""
    return eval(ast.unparse(node), {"__builtins__": {"bool": bool, "float": float, "int": int}}, dict(values))
