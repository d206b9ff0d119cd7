"""Dynamic axes: which the user asked for, what they are called, and which sizes to try."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import sympy
import torch
from torch.export import Dim

from convkit.comparison.cases import Sizes
from convkit.formats.torch import conditions
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.compat import DerivedDim, DimHint, DimHintType
from convkit.formats.torch.conditions import Point
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError

Place = tuple[str, int]
"""An input's name and one of its axes."""
_MAX_GUARDS = 16


@dataclass(frozen=True)
class Axis:
    """A dynamic axis as declared."""

    name: str = ""
    required: bool = True
    """Whether it is an error if the model fixes it."""
    low: float = 0
    high: float = math.inf
    derived: Any = None
    """torch's `2 * dim`, for an axis that follows from another."""
    sum_of: tuple[str, ...] = ()
    """The names of the axes whose sizes add up to this one's."""


@dataclass(frozen=True)
class Nth:
    """A key of `dynamic_shapes` that means an input by its place, since it is to be renamed."""

    index: int


def declared_axes(example: Arguments, others: Sequence[Arguments], dynamic_shapes: Any) -> dict[Place, Axis]:
    """The axes that `dynamic_shapes` names, and those on which the other examples differ."""
    tensors = example.tensors()
    axes: dict[Place, Axis] = {}
    paths = [path for path, leaf in example.leaves() if isinstance(leaf, torch.Tensor)]
    if isinstance(dynamic_shapes, (tuple, list)):
        arguments = [*example.arg_names, *example.kwargs]
        if len(dynamic_shapes) != len(arguments):
            raise ConvkitError(f"dynamic_shapes needs one entry for each of {', '.join(arguments)}.")
        dynamic_shapes = dict(zip(arguments, dynamic_shapes, strict=True))
    if dynamic_shapes is not None and not isinstance(dynamic_shapes, Mapping):
        raise ConvkitError('dynamic_shapes is a dict by input, such as {"x": {0: "batch"}}, or a tuple in order.')
    places: dict[Any, str] = {Nth(index): name for index, name in enumerate(tensors)}
    dynamic_shapes = dynamic_shapes and {places.get(key, key): given for key, given in dynamic_shapes.items()}
    if dynamic_shapes and len(tensors) == 1 and all(isinstance(key, int) for key in dynamic_shapes):
        dynamic_shapes = {next(iter(tensors)): dynamic_shapes}
    if unknown := set(dynamic_shapes or ()) - {*tensors, *example.arg_names, *example.kwargs}:
        raise ConvkitError(f"dynamic_shapes names {min(unknown, key=str)!r}, but the inputs are {', '.join(tensors)}.")
    for path, (name, tensor) in zip(paths, tensors.items(), strict=True):
        spec = (dynamic_shapes or {}).get(name) or _follow(dynamic_shapes, path)
        if not isinstance(spec, (Mapping, list, tuple, type(None))):
            raise ConvkitError(f'dynamic_shapes for {name!r} must give its axes, such as {{0: "batch"}}.')
        for index, dim in spec.items() if isinstance(spec, Mapping) else enumerate(spec or ()):
            if not isinstance(index, int) or not -tensor.ndim <= index < tensor.ndim:
                raise ConvkitError(f"dynamic_shapes names axis {index!r} of {name!r}, which has {tensor.ndim}.")
            if axis := _axis(dim):
                axes[name, index % tensor.ndim] = axis
    for other in others:
        theirs = other.tensors()
        if theirs.keys() != tensors.keys():
            raise ConvkitError(f"other_inputs has {', '.join(theirs)}, where inputs has {', '.join(tensors)}.")
        for name, tensor in tensors.items():
            if (theirs[name].ndim, theirs[name].dtype) != (tensor.ndim, tensor.dtype):
                raise ConvkitError(f"Input {name!r} has another rank or dtype in other_inputs; only sizes may differ.")
            for index in range(tensor.ndim):
                if theirs[name].shape[index] != tensor.shape[index]:
                    axes.setdefault((name, index), Axis())
    return axes


def _follow(tree: Any, path: tuple[Any, ...]) -> Any:
    for key in path:
        if isinstance(tree, Mapping):
            tree = tree.get(key)
        elif isinstance(tree, (list, tuple)) and isinstance(key, int) and key < len(tree):
            tree = tree[key]
        else:
            return getattr(tree, str(key), None)
    return tree


def _axis(dim: Any) -> Axis | None:
    if dim is None or isinstance(dim, int) or (isinstance(dim, DimHint) and dim.type is DimHintType.STATIC):
        return None
    if isinstance(dim, (str, Axis)):
        return Axis(dim) if isinstance(dim, str) else dim
    if isinstance(dim, DimHint):
        return Axis("", dim.type is DimHintType.DYNAMIC, dim.min or 0, dim.max or math.inf)
    if isinstance(dim, Dim):
        high = float(dim.max) if isinstance(dim.max, int) else math.inf
        return Axis(dim.__name__, True, int(dim.min), high, dim if isinstance(dim, DerivedDim) else None)
    raise ConvkitError(f"An axis in dynamic_shapes is a name or a torch.export.Dim, not {dim!r}.")


def widened(tensors: dict[str, torch.Tensor], axes: Mapping[Place, Axis]) -> dict[str, torch.Tensor]:
    """`tensors` with each dynamic axis of length 1 repeated, because torch would take it for one that is broadcast."""
    return repeated(tensors, {(name, index): 2 for name, index in axes if tensors[name].shape[index] == 1})


def repeated(tensors: dict[str, torch.Tensor], times: Mapping[Place, int]) -> dict[str, torch.Tensor]:
    result = dict(tensors)
    for (name, index), count in times.items():
        result[name] = torch.cat([result[name]] * count, index)
    return result


@dataclass(frozen=True)
class Guard:
    """Something about the sizes that the capture assumed, and the line that made it do so."""

    condition: Any
    origin: Origin
    path: tuple[Any, ...] = ()
    """The conditions under which the model comes to it."""
    point: Point | None = None
    """Sizes near which it does, if not the example's."""
    words: str = ""
    """What the condition means, if it would tell a reader nothing."""


@dataclass
class Symbols:
    """The dynamic axes of a captured graph's inputs."""

    names: dict[sympy.Symbol, str] = field(default_factory=dict)
    merged: dict[sympy.Symbol, str] = field(default_factory=dict)
    """The same before torch learnt that some are equal."""
    dependent: dict[str, sympy.Expr] = field(default_factory=dict)
    """Axes whose size follows from others, as expressions in symbols that have their names."""
    ranges: dict[str, tuple[float, float]] = field(default_factory=dict)
    multiples: dict[str, tuple[str, int, int]] = field(default_factory=dict)
    """Axes that were declared as `scale * root + offset`, where no axis is the root itself."""
    branches: list[Guard] = field(default_factory=list)
    """The conditions that the model's own code causes."""
    guards: list[Guard] = field(default_factory=list)
    """Those on which torch's ops relied to tell their shapes."""

    @classmethod
    def name(cls, fakes: dict[str, Any], axes: Mapping[Place, Axis], firsts: Mapping[Place, Any]) -> Symbols:
        """Name each symbol as the user did, or else `batch` or after its input. `firsts` may have been merged since."""
        sizes = {
            (name, i): size.node.expr
            for name, fake in fakes.items()
            for i, size in enumerate(fake.shape)
            if isinstance(size, torch.SymInt)
        }
        found = cls()
        for place in sorted(sizes, key=lambda place: not axes.get(place, Axis()).name):
            axis, expression = axes.get(place, Axis()), sizes[place]
            if expression.is_Symbol:
                default = "batch" if place[1] == 0 and "batch" not in found.names.values() else f"{place[0]}_{place[1]}"
                name = found.names.setdefault(expression, axis.name or default)
                low, high = found.ranges.get(name, (0, math.inf))
                found.ranges[name] = max(low, axis.low), min(high, axis.high)
                if axis.derived is not None and name == axis.name:
                    found.dependent[name] = axis.derived.fn(sympy.Symbol(axis.derived.root.__name__))
                if axis.sum_of and name == axis.name:
                    found.dependent[name] = sympy.Add(*map(sympy.Symbol, axis.sum_of))
        for expression in sizes.values():
            if not expression.is_Symbol and not expression.is_number:
                found.dependent[str(found.readable(expression))] = found.readable(expression)
        for place, symbol in firsts.items():
            found.merged.setdefault(symbol, axes[place].name or f"{place[0]}_{place[1]}")
        for name, expression in found.dependent.items():
            if len(roots := expression.free_symbols) == 1 and str(root := min(roots)) not in found.ranges:
                found.multiples[name] = str(root), int(expression.coeff(root)), int(expression.xreplace({root: 0}))
        return found

    def readable(self, expression: Any) -> Any:
        """`expression` in symbols that have the axes' names."""
        return expression.xreplace({symbol: sympy.Symbol(name) for symbol, name in self.names.items()})

    def settle(self, sizes: Sizes) -> Sizes | None:
        """`sizes` with the dependent ones corrected; None if one is outside its declared range."""
        settled, sizes = dict(sizes), dict(sizes)
        for name, (root, scale, offset) in self.multiples.items():
            if name in sizes:
                sizes.setdefault(root, max(0, math.ceil((sizes[name] - offset) / scale)))
        for name, expression in self.dependent.items():
            size = expression.xreplace({sympy.Symbol(n): sympy.Integer(s) for n, s in sizes.items()})
            if size.is_number:
                settled[name] = int(size)
        inside = all(low <= settled.get(name, low) <= high for name, (low, high) in self.ranges.items())
        return settled if inside else None

    def in_words(self, condition: Any) -> str:
        """Such as `length % 8 == 0`."""
        free = condition.free_symbols <= self.names.keys()
        return conditions.in_words(condition, self.names if free else self.merged)

    def point(self, sizes: Sizes) -> Point:
        """`sizes` by symbol."""
        return {symbol: sizes[name] for symbol, name in self.names.items()}

    def edges(self, start: Sizes) -> Iterator[tuple[str, Sizes, bool]]:
        """The allowed sizes nearest to each side of each guard, with a name, and whether the model branches there."""
        own = dict.fromkeys(guard.condition for guard in self.branches)
        others = {guard.condition: guard for guard in self.guards if guard.condition not in own}
        for guard in (*self.branches, *list(others.values())[:_MAX_GUARDS]):
            is_branch, point = guard.condition in own, guard.point or self.point(start)
            for side in (~guard.condition, guard.condition)[: 1 + is_branch]:
                if not side.free_symbols or not side.free_symbols <= self.names.keys():
                    break
                if (sizes := self._nearest(side, guard.path, point, start)) is None:
                    break
                words = self.in_words(side)
                if guard.words:
                    words = f"the code {'' if side == guard.condition else 'no longer '}{guard.words}"
                yield f"{words} at {guard.origin.location}".removesuffix(" at "), sizes, is_branch
                point = self.point(sizes)

    def _nearest(self, condition: Any, path: Sequence[Any], point: Point, start: Sizes) -> Sizes | None:
        for found in conditions.meeting(condition, point, path):
            sizes = self.settle(start | {self.names[symbol]: size for symbol, size in found.items()})
            if sizes and conditions.holds([condition, *path], self.point(sizes)):
                return sizes
        return None
