"""Lists whose length follows a dynamic axis, as `x.unbind(0)` and `x.split(2)` give.

torch.export would fix the axis to count the pieces. While a model is captured they are left uncut
instead, for as long as it only indexes, slices, joins or returns them.
"""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch.fx.experimental.symbolic_shapes import is_concrete_int, statically_known_true
from torch.overrides import TorchFunctionMode

from convkit.formats.torch.compat import pytree
from convkit.ir.graph import Value

_LIBRARY = torch.library.Library("convkit", "DEF")
_LIBRARY.define("join_pieces(Tensor x, int? size, int axis, int along, bool stack) -> Tensor")
_LIBRARY.define("pieces(Tensor x, int? size, int axis) -> Tensor")
AS_SEQUENCE = torch.ops.convkit.pieces.default
"""Stands for the whole list in a captured graph, where its result has the type of one piece."""
_JOINS = {torch.cat: False, torch.concat: False, torch.concatenate: False, torch.stack: True}


def cut(x: torch.Tensor, size: int | None, axis: int) -> Sequence[torch.Tensor]:
    """The real pieces: of `size` each, or single slices without the axis for None."""
    return torch.ops.aten.unbind.int(x, axis) if size is None else torch.ops.aten.split.Tensor(x, size, axis)


@torch.library.impl(_LIBRARY, "join_pieces", "CompositeExplicitAutograd")
def _join(x: torch.Tensor, size: int | None, axis: int, along: int, stack: bool) -> torch.Tensor:
    return (torch.stack if stack else torch.cat)(list(cut(x, size, axis)), along).contiguous()


@torch.library.register_fake("convkit::join_pieces", lib=_LIBRARY)
def _joined_shape(x: torch.Tensor, size: int | None, axis: int, along: int, stack: bool) -> torch.Tensor:
    shape = list(_piece_shape(x, size, axis).shape)
    count = x.shape[axis] // (size or 1)
    if stack:
        shape.insert(along % (len(shape) + 1), count)
    elif size is not None and along % x.ndim == axis:
        shape[axis] = x.shape[axis]
    else:
        shape[along] = shape[along] * count
    return x.new_empty(shape)


@torch.library.register_fake("convkit::pieces", lib=_LIBRARY)
def _piece_shape(x: torch.Tensor, size: int | None, axis: int) -> torch.Tensor:
    return x.new_empty([*x.shape[:axis], *([] if size is None else [size]), *x.shape[axis + 1 :]])


class Pieces(tuple[torch.Tensor, ...]):
    """A tensor that is yet to be cut. Whatever needs the count cuts it, which fixes the axis."""

    whole: torch.Tensor
    size: int | None
    axis: int

    def __new__(cls, whole: torch.Tensor, size: int | None, axis: int) -> Self:
        pieces = super().__new__(cls, (whole,))  # torch checks for a tuple of tensors before it asks a mode
        pieces.whole, pieces.size, pieces.axis = whole, size, axis
        return pieces

    def real(self) -> tuple[torch.Tensor, ...]:
        return tuple(cut(self.whole, self.size, self.axis))

    def as_sequence(self) -> Any:
        """The list as one output of the graph."""
        return AS_SEQUENCE(self.whole, self.size, self.axis)

    def __getitem__(self, key: Any) -> Any:
        length, size = self.whole.shape[self.axis], self.size or 1

        def start(index: Any) -> Any:
            return (index if index >= 0 else (length + size - 1) // size + index) * size

        if isinstance(key, (int, torch.SymInt)) and self.size is None:
            return self.whole.select(self.axis, key)
        if isinstance(key, int):
            return torch.ops.aten.slice(self.whole, self.axis, start(key), None if key == -1 else start(key + 1))
        if isinstance(key, torch.SymInt):
            return torch.ops.aten.slice(self.whole, self.axis, start(key), start(key) + size)
        if key == slice(None, None, -1) and self.size is None:
            return Pieces(self.whole.flip(self.axis), None, self.axis)
        if isinstance(key, slice) and key.step in (None, 1):
            ends = (end if end is None or size == 1 else start(end) for end in (key.start, key.stop))
            return _lazily(torch.ops.aten.slice(self.whole, self.axis, *ends), self.size, self.axis)
        return self.real()[key]

    def __iter__(self) -> Iterator[torch.Tensor]:
        return iter(self.real())

    def __reversed__(self) -> Iterator[torch.Tensor]:
        return reversed(self.real())

    def __len__(self) -> int:
        return len(self.real())

    def __add__(self, other: Any) -> Any:
        return self.real() + tuple(other)

    def __radd__(self, other: Any) -> Any:
        return tuple(other) + self.real()

    def __mul__(self, times: Any) -> Any:
        return self.real() * times

    __rmul__ = __mul__


class Chunks(Pieces):
    """The same for `x.chunk(n)`, which gives fewer than `n` pieces of a short axis."""

    count_asked: int
    require: Callable[[Any, str], None]
    on_loop: Callable[[], None]

    def _length(self) -> Any:
        return (self.whole.shape[self.axis] + self.count_asked - 1) // self.count_asked

    def is_even(self) -> bool:
        """Whether there are sure to be as many pieces as were asked for."""
        return statically_known_true(self._length() * self.count_asked == self.whole.shape[self.axis])

    def true_count(self) -> Any:
        total, length = self.whole.shape[self.axis], torch.sym_max(self._length(), 1)
        return torch.sym_max((total + length - 1) // length, self.count_asked * (1 - total))

    def nth(self, index: Any) -> Any:
        return torch.ops.aten.slice(self.whole, self.axis, index * self._length(), (index + 1) * self._length())

    def __iter__(self) -> Iterator[torch.Tensor]:
        caller = sys._getframe(1)
        if dis.opname[caller.f_code.co_code[caller.f_lasti]] == "GET_ITER" and not self.is_even():
            self.on_loop()
        return super().__iter__()

    def real(self) -> tuple[torch.Tensor, ...]:
        total: Any = self.whole.shape[self.axis]
        length, count = self._length(), self.count_asked
        if not self.is_even():
            if total.node.hint:
                count = -(-total.node.hint // -(-total.node.hint // count))
            fits = ((count - 1) * length < total) & (total <= count * length)
            self.require(fits | (total == 0) if count == self.count_asked else fits, f"gives {count} pieces")
        return tuple(self.whole.split_with_sizes([length] * (count - 1) + [total - (count - 1) * length], self.axis))

    def __getitem__(self, key: Any) -> Any:
        if key == 0:
            return self.whole.narrow(self.axis, 0, self._length())
        return self.real()[key]


def _lazily(x: torch.Tensor, size: int | None, axis: int) -> Sequence[torch.Tensor]:
    return cut(x, size, axis) if is_concrete_int(x.shape[axis]) else Pieces(x, size, axis % x.ndim)


class DynamicLists(TorchFunctionMode):
    """Gives `Pieces` for a cut along a dynamic axis, and joins them without counting."""

    def __init__(self, require: Callable[[Any, str], None], on_loop: Callable[[], None]) -> None:
        """`require` gets a condition on sizes that must hold, and what it means. `on_loop` hears of one over chunks."""
        super().__init__()
        self.require, self.on_loop = require, on_loop

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if torch.compiler.is_dynamo_compiling():
            return func(*args, **kwargs)
        unbinds, splits = func in (torch.unbind, torch.Tensor.unbind), func in (torch.split, torch.Tensor.split)
        if (unbinds and args) or (splits and len(args) > 1 and isinstance(args[1], int) and args[1] > 0):
            axis = _axis(args[1 + splits :], kwargs)
            if isinstance(axis, int) and args[0].ndim and not is_concrete_int(args[0].shape[axis]):
                return _lazily(args[0], args[1] if splits else None, axis)
        if func in (torch.chunk, torch.Tensor.chunk) and len(args) > 1 and isinstance(args[1], int) and args[1] > 0:
            axis = _axis(args[2:], kwargs)
            if isinstance(axis, int) and args[0].ndim and not is_concrete_int(args[0].shape[axis]):
                chunks = Chunks(args[0], None, axis % args[0].ndim)
                chunks.count_asked, chunks.require, chunks.on_loop = args[1], self.require, self.on_loop
                return chunks
        if args and type(pieces := args[0]) is Pieces and func in _JOINS and "out" not in kwargs:
            return torch.ops.convkit.join_pieces(
                pieces.whole, pieces.size, pieces.axis, _axis(args[1:], kwargs), _JOINS[func]
            )
        if any(isinstance(arg, Pieces) for arg in (*args, *kwargs.values())):
            args, kwargs = _cut_all((args, kwargs), Pieces)
        return func(*args, **kwargs)


def _cut_all(tree: Any, kind: type[Pieces]) -> Any:
    return pytree.tree_map_only(kind, lambda pieces: pieces.real(), tree, lambda x: isinstance(x, Pieces))


def _axis(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return args[0] if args else kwargs.get("dim", kwargs.get("axis", 0))


def with_sequence(outputs: Any) -> Any:
    """A model's outputs, with the first list of dynamic length among them as one value."""
    leaves, structure = pytree.tree_flatten(outputs, lambda x: type(x) not in (tuple, list, dict))
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, (list, tuple)) and hasattr(leaf, "as_sequence") and not isinstance(leaf, Chunks):
            leaves[index] = leaf.as_sequence()
            return pytree.tree_unflatten(leaves, structure)
    return outputs


def regrouped(outputs: Sequence[Value], flat: list[Any]) -> list[Any]:
    """Flattened results, with the elements of the sequence among `outputs` in a list again."""
    for index, value in enumerate(outputs):
        if value.kind == "sequence":
            end = index + 1 + len(flat) - len(outputs)
            return [*flat[:index], flat[index:end], *flat[end:]]
    return flat
