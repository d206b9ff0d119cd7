"""What both readers produce: instructions over variables that may be written more than once."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from convkit.ir.graph import DType, Parameter, Value, leaves
from convkit.ir.origin import Origin
from convkit.system.limits import PADDLE_ELEMENTS, RANK


class Damaged(Exception):
    """A file is not what it should be. The loader adds the file's name."""


@dataclass(frozen=True)
class Ref:
    """A read of a variable."""

    key: str


@dataclass(frozen=True)
class Write:
    """A write of a variable, with the type that the file declares for it."""

    key: str
    type: Value
    handle: Any = None
    """What the format needs to fetch this value from a run."""


@dataclass(eq=False)
class Instruction:
    """One op, with its name and arguments normalised. `if` and `while` have blocks."""

    op: str
    args: list[Any] = field(default_factory=list)
    kwargs: dict[str, Any] = field(default_factory=dict)
    results: list[Write] = field(default_factory=list)
    blocks: list[Block] = field(default_factory=list)
    origin: Origin = Origin()
    parameters: tuple[Parameter, ...] = ()
    spelling: str = ""
    """The op's name in the file."""
    position: int = 0
    """The index, in the file's block, of the op after which the results exist."""

    @property
    def reads(self) -> list[str]:
        return [leaf.key for leaf in leaves([self.args, list(self.kwargs.values())]) if isinstance(leaf, Ref)]


@dataclass(eq=False)
class Block:
    """Instructions in order. They may read and write the variables of enclosing blocks."""

    arguments: list[Write] = field(default_factory=list)
    instructions: list[Instruction] = field(default_factory=list)
    yields: list[str] = field(default_factory=list)
    owned: set[str] = field(default_factory=set)

    @cached_property
    def outer_writes(self) -> dict[str, Write]:
        """The variables of enclosing blocks that this one, or one inside it, writes."""
        found: dict[str, Write] = {}
        for instruction in self.instructions:
            for block in instruction.blocks:
                found |= block.outer_writes
            found |= {write.key: write for write in instruction.results}
        return {key: write for key, write in found.items() if key and key not in self.owned}

    @cached_property
    def reads(self) -> Counter[str]:
        """How often each variable is read here and in the blocks inside."""
        counts = Counter(self.yields)
        for instruction in self.instructions:
            counts.update(instruction.reads)
            for block in instruction.blocks:
                counts.update(block.reads)
        return counts


@dataclass
class Program:
    """A model without its weights. The main block's arguments and yields are its inputs and outputs."""

    main: Block
    output_names: list[str]
    stored: list[Write]
    """The parameters; the name of each type is the name under which it is stored."""
    types: dict[str, Value]
    """The declared type of every variable."""
    lod_levels: dict[str, int] = field(default_factory=dict)
    """For the variables that are declared as LoD tensors, how deeply their sequences nest."""


def dtype_named(name: str) -> DType:
    """A NumPy dtype, also for bfloat16."""
    if name == "bfloat16" or name.startswith("float8"):
        import ml_dtypes

        return np.dtype(getattr(ml_dtypes, name))
    return np.dtype(name)


def declared(name: str, dtype: DType, dims: Iterable[Any]) -> Value:
    """A tensor's type, in which Paddle's -1 is an unknown size."""
    sizes = list(dims)
    if any(type(size) is not int for size in sizes):
        raise Damaged(f"the shape of {name!r} is not a list of whole numbers")
    RANK.check(len(sizes), "a tensor of it")
    PADDLE_ELEMENTS.check(math.prod(size for size in sizes if size > 0), "it")
    return Value(name, dtype, tuple(None if size < 0 else size for size in sizes))


def unwanted() -> Write:
    """A result that nothing reads."""
    return Write("", Value("unused", np.dtype(np.float32)))


def shortest(number: float) -> float:
    """A float32 as the short decimal that was written, so that it equals the op's default."""
    with np.errstate(over="ignore"):
        return number if abs(number) >= 1 << 24 else float(str(np.float32(number)))


def text(item: Any) -> str:
    """`item`, which must be a string that can be written as UTF-8."""
    if not isinstance(item, str) or not (item.isascii() or item.encode(errors="replace").decode() == item):
        raise Damaged(f"{item!r:.40} stands where a name belongs")
    return item
