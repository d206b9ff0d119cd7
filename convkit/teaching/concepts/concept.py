"""One idea, across frameworks."""

from __future__ import annotations

import re
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from convkit.mapping.examples import Example
from convkit.teaching.arguments import with_small_numbers
from convkit.teaching.spelling import Arguments, Spelling

WAYS = {"torch": "torch_paddle", "aten": "torch_onnx", "paddle": "", "paddle_op": "paddle_onnx", "onnx": "onnx_mnn"}
"""The ways to spell a call, each with the route that maps ops of that kind. No route reads Paddle's Python."""


@dataclass(frozen=True, eq=False, repr=False)
class Concept:
    """An idea such as convolution, with one small call of it. A framework that has no op for it has no spelling."""

    name: str
    words: tuple[str, ...]
    """Its other everyday names."""
    summary: str
    arguments: Arguments = field(default_factory=dict)
    spellings: dict[str, Spelling] = field(default_factory=dict)
    others: tuple[str, ...] = ()
    """Patterns for further ops, functions and layers of the same idea."""

    @property
    def title(self) -> str:
        return self.name[0].upper() + self.name[1:]

    @cached_property
    def spelled(self) -> set[str]:
        return {spelling.op for spelling in self.spellings.values()}

    @cached_property
    def _members(self) -> re.Pattern[str]:
        """An op's other overloads count, and so do a function's twins among the methods."""
        patterns = [*self.others, *map(re.escape, self.spelled)]
        if aten := self.spellings.get("aten"):
            patterns.append(re.escape(aten.op.rpartition(".")[0]) + r"\.\w+")
        for package in ("torch", "paddle"):
            space, _, name = self.spellings[package].op.rpartition(".") if package in self.spellings else ("", "", "")
            if space == package:
                patterns.append(rf"{package}\.Tensor\.{name}_?")
        return re.compile("|".join(patterns))

    def holds(self, name: str) -> bool:
        return self._members.fullmatch(name) is not None

    def on(self, route: str) -> Spelling | None:
        """How the call is written for the route of this name."""
        return next((spelling for way, spelling in self.spellings.items() if WAYS[way] == route), None)

    def with_call(self, arguments: Arguments, **spellings: str | None) -> Concept:
        """The same idea with other arguments, and some ways spelled otherwise or, for None, not at all."""
        changed = {way: text and _spelling(way, text, "") for way, text in spellings.items()}
        kept = {way: spelling for way, spelling in (self.spellings | changed).items() if spelling}
        return replace(self, arguments=self.arguments | _filled(arguments), spellings=kept)

    def __repr__(self) -> str:
        return f"<Concept {self.name}>"


def concept(names: str, summary: str, arguments: Arguments | None = None, also: str = "", **ways: str) -> Concept:
    """`names` has commas between them. A spelling that is a name alone takes the arguments of torch's."""
    name, *words = names.split(", ")
    shared = "".join(ways.get("torch", "").partition("(")[1:])
    spellings = {way: _spelling(way, ways[way], shared) for way in WAYS if ways.get(way)}
    return Concept(name, tuple(words), summary, _filled(arguments or {}), spellings, tuple(also.split()))


def _spelling(way: str, text: str, shared: str) -> Spelling:
    text = re.sub(r"^F\.", "nn.functional.", text) + ("" if "(" in text else shared)
    if way == "aten" and "." not in text.partition("(")[0]:
        text = text.replace("(", ".default(", 1)
    return Spelling(f"{way.removesuffix('_op')}.{text}")


def _filled(arguments: dict[str, Any]) -> Arguments:
    return with_small_numbers(Example((), arguments)).kwargs
