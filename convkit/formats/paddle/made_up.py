"""Inputs for a model that came without any. Paddle stores their types, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from convkit.ir.graph import Array, Graph, Tensors, Value, is_float
from convkit.system.limits import MADE_UP

_ROWS = 9  # of a table that is itself an input, of dynamic size
_LOOKUPS = ("paddle.embedding", "paddle.lookup_table")
_PASS_ON = {f"paddle.{op}" for op in ("assign", "cast", "reshape", "squeeze", "unsqueeze", "flatten", "slice", "split")}
_PASS_ON |= {f"paddle.{op}" for op in ("transpose", "strided_slice", "expand", "tile", "concat", "stack", "unbind")}
_PASS_ON |= {"paddle.sequence_unpad"}


@dataclass(frozen=True)
class Plan:
    """Sizes for the dynamic axes: the first, one of a sequence, and those of an image."""

    batch: int
    length: int
    height: int
    width: int


FIRST = (Plan(2, 7, 64, 96), Plan(1, 8, 64, 64), Plan(2, 16, 224, 224), Plan(1, 1, 320, 320), Plan(4, 4, 4, 4))
SECOND = (Plan(3, 12, 96, 160), Plan(1, 16, 96, 96), Plan(3, 16, 224, 224), Plan(2, 1, 320, 320), Plan(6, 6, 6, 6))


class InputMaker:
    """Draws inputs that respect what the graph shows: table sizes, channels and sequence lengths."""

    def __init__(self, graph: Graph) -> None:
        self.inputs = graph.inputs
        self.sizes: dict[tuple[Value, int], int] = {}
        self.rows: dict[Value, int] = {}
        self.padding: dict[Value, int] = {}
        self.lengths: set[Value] = set()
        self.study(graph)

    def study(self, graph: Graph) -> None:
        roots = {value: {value} for value in graph.inputs}
        for node in graph.walk():
            if not node.parameters or not node.args:
                continue
            arguments: tuple[Any, ...] = (*node.args, None)
            first, second = arguments[:2]
            if node.op in _PASS_ON:
                is_unpad = node.op == "paddle.sequence_unpad"
                self.lengths |= roots.get(second, set()) if is_unpad else set()
                found = {root for value in ([first] if is_unpad else node.inputs) for root in roots.get(value, ())}
                roots.update(dict.fromkeys(node.outputs, found))
            elif node.op == "paddle.rnn":
                self.lengths |= roots.get(node.args[3], set())
            elif not isinstance(second, Value) or not isinstance(first, Value) or not second.dims:
                continue
            elif node.op in _LOOKUPS:
                rows = second.dims[0] if isinstance(second.dims[0], int) else _ROWS
                self.sizes[second, 0] = rows
                for root in roots.get(first, ()):
                    self.rows[root] = min(rows, self.rows.get(root, rows))
                    self.padding[root] = node.kwargs["padding_idx"]
            elif second.const is not None and first.dims and second.rank > 1:
                if node.op in ("paddle.conv2d", "paddle.depthwise_conv2d", "paddle.conv3d"):
                    axis = first.rank - 1 if str(node.kwargs["data_format"]).endswith("C") else 1
                    self.sizes[first, axis] = second.const.shape[1] * node.kwargs["groups"]
                elif node.op == "paddle.matmul" and not node.kwargs["transpose_x"]:
                    self.sizes[first, first.rank - 1] = second.const.shape[-1 if node.kwargs["transpose_y"] else -2]

    def shape(self, value: Value, plan: Plan) -> list[int]:
        free = [axis for axis, dim in enumerate(value.shape) if axis and not isinstance(dim, int)]
        free = [axis for axis in free if (value, axis) not in self.sizes]
        wishes = dict.fromkeys(free, plan.length) | {0: plan.batch}
        if value in self.rows and value.rank == 1:
            wishes[0] = max(plan.batch, plan.length)
        if value.rank >= 4 and is_float(value.dtype):
            wishes |= dict(zip(reversed(free), (plan.width, plan.height), strict=False))
        return [
            dim if isinstance(dim, int) else self.sizes.get((value, axis)) or wishes[axis]
            for axis, dim in enumerate(value.shape)
        ]

    def candidates(self, plans: tuple[Plan, ...]) -> Iterator[Tensors]:
        """Inputs to try, the most telling first: each plan, then each again with tamer numbers."""
        for tame in (False, True):
            seen = []
            for plan in plans:
                shapes = [self.shape(value, plan) for value in self.inputs]
                if shapes not in seen:
                    seen.append(shapes)
                    yield self.draw(shapes, tame)

    def draw(self, shapes: list[list[int]], tame: bool) -> Tensors:
        pairs = list(zip(self.inputs, shapes, strict=True))
        MADE_UP.check(sum(map(math.prod, shapes)), f"A model that takes {self.inputs}", "Pass inputs.")
        random = np.random.default_rng(0)
        steps = min((shape[1] for value, shape in pairs if len(shape) > 1), default=1)
        return {value.name: self.numbers(value, shape, steps, tame, random) for value, shape in pairs}

    def numbers(self, value: Value, shape: list[int], steps: int, tame: bool, random: np.random.Generator) -> Array:
        if value.dtype.kind == "b":
            data = np.asarray(random.random(shape) < (1 if tame else 0.7))
        elif value.dtype.kind not in "iu":
            data = np.asarray(random.uniform(0.1, 1, shape) if tame else random.standard_normal(shape))
        elif value in self.rows:
            data = np.asarray(random.integers(0, max(1, self.rows[value]), shape))
            if data.size > 1 and 0 <= self.padding[value] < self.rows[value]:
                data.flat[-1] = self.padding[value]
        elif value in self.lengths:
            data = np.asarray(np.random.default_rng(0).integers(1, 2 if tame else max(2, steps), shape))  # all alike
            data.flat[:1] = 1 if tame else steps
        else:
            data = np.asarray(random.integers(*((0, 1) if tame else (1, 4)), shape))
        return data.astype(value.dtype)
