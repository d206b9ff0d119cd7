"""The signature of each op, which lets one rule serve both formats."""

from __future__ import annotations

import ast
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from convkit.formats.paddle.table import LINES
from convkit.ir.graph import REQUIRED, Parameter

PREFIX = "paddle."
_TENSOR = re.compile(r"(!?)(\w+)(?::(\w+))?(\*?)(\??)")
_ATTRIBUTE = re.compile(r"([$~!]?)(\w+)(?::(\w+))?(?:@([\w,*]+))?=(.+)")


@dataclass(frozen=True)
class Operand:
    """A tensor argument, or a list of them."""

    name: str
    slot: str
    many: bool
    optional: bool
    idle: bool
    """Whether it has no effect on inference, so that rules never see it."""


@dataclass(frozen=True)
class Attribute:
    """A setting. Where a model computes it, the rule gets a value in place of plain data."""

    name: str
    legacy_name: str
    slots: tuple[str, ...]
    """The legacy slots that override it, first one first; a list's name ends in `*`."""
    default: Any
    operand: bool
    legacy_only: bool
    idle: bool


@dataclass(frozen=True)
class Signature:
    """An op as one line of the table spells it."""

    op: str
    legacy_ops: tuple[str, ...]
    in_pir: bool
    operands: tuple[Operand, ...]
    attributes: tuple[Attribute, ...]
    results: tuple[str, ...]

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        """What a rule for the op is called with."""
        tensors = [Parameter(o.name, None if o.optional else REQUIRED) for o in self.operands if not o.idle]
        return (*tensors, *(Parameter(a.name, a.default, True) for a in self.attributes if not a.idle))


def _names(line: str) -> tuple[str, tuple[str, ...], bool]:
    op, arrows, legacy = re.split(r"(<+|$)", line.partition(":")[0], maxsplit=1)
    return op, tuple(filter(None, legacy.split(","))) if arrows else (op,), arrows != "<<"


@cache
def _parse(line: str) -> Signature:
    arguments, _, results = line.partition(":")[2].partition(">")
    tensors, _, settings = arguments.partition("|")
    operands = tuple(
        Operand(name, slot or name.capitalize(), bool(many), bool(optional), bool(idle))
        for idle, name, slot, many, optional in _TENSOR.findall(tensors)
    )
    attributes = []
    for word in settings.split():
        mark, name, legacy, slots, default = _ATTRIBUTE.findall(word)[0]
        marks = (mark == "$", mark == "~", mark == "!")
        listed = tuple(slots.split(",")) if slots else ()
        attributes.append(Attribute(name, legacy or name, listed, ast.literal_eval(default), *marks))
    return Signature(*_names(line), operands, tuple(attributes), tuple(results.split() or ["Out"]))


_MAIN = {_names(line)[0]: line for line in reversed(LINES)}
_LEGACY = {name: line for line in LINES for name in _names(line)[1]}


def signature(op: str) -> Signature | None:
    """The op that PIR and the rules call `op`."""
    return _parse(_MAIN[op]) if op in _MAIN else None


def legacy_signature(op: str) -> Signature | None:
    """The op that the legacy format calls `op`."""
    return _parse(_LEGACY[op]) if op in _LEGACY else None


@cache
def other_names(op: str) -> tuple[str, ...]:
    """The legacy names of `op` that mean no other op in PIR."""
    return tuple(name for name, line in _LEGACY.items() if name not in _MAIN and line.startswith((f"{op}<", f"{op}:")))
