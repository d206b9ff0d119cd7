"""Reductions, products, padding and control flow that give NumPy's answers, also for tensors that turn out empty."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from convkit.formats.mnn.arithmetic import Arithmetic
from convkit.formats.mnn.dtypes import BOOL, INT64, INT_MAX, INT_MIN, misfit
from convkit.formats.mnn.emitter import broadcast_dims, common_dims, fixed, is_real
from convkit.formats.mnn.movement import axis_of, known
from convkit.ir.graph import Dim, Graph, Value
from convkit.system.errors import Unsupported

_REDUCE: dict[str, Callable[..., Any]] = {
    "SUM": np.sum,
    "PROD": np.prod,
    "MEAN": np.mean,
    "MAXIMUM": np.max,
    "MINIMUM": np.min,
}


class MnnBuilder(Arithmetic):
    """Every idiom that MNN's rules and passes have."""

    rounds: tuple[Value, ...] = ()
    """The step of each loop that is being built, the outermost first."""

    def reduce(self, kind: str, x: Value, axes: Sequence[int] | Value | None, keep: bool = False) -> Value:
        """SUM, PROD, MEAN, MAXIMUM or MINIMUM over `axes`, which may be computed, or over all for None."""
        how = {"operation": kind, "keepDims": keep}
        if isinstance(axes, Value):
            rank = x.rank if keep else x.rank - len(self.items(axes))
            return self.make("Reduction", [self.filled(x, axes, kind), axes], x.dtype, (None,) * rank, **how)
        if x.dims is None:
            listed = {} if axes is None else {"dim": list(axes)}
            shape = () if axes is None and not keep else None
            return self.make("Reduction", [self.filled(x, axes, kind)], x.dtype, shape, **how, **listed)
        places = sorted({axis_of(x, axis) for axis in (range(x.rank) if axes is None else axes)})
        if not places:
            return x
        dims = tuple(1 if axis in places else d for axis, d in enumerate(x.dims) if keep or axis not in places)
        x = self.filled(x, places, kind)
        folded = self.fold(lambda data: _REDUCE[kind](data, tuple(places), keepdims=keep), [x], x.dtype)
        return folded or self.make("Reduction", [x], x.dtype, dims, dim=places, **how)

    def filled(self, x: Value, axes: Sequence[int] | Value | None, kind: str) -> Value:
        """`x`, with one neutral element along each of `axes` that is empty. MNN crashes when it reduces nothing."""
        shape, dims = self.shape(x), x.dims and (None,) * x.rank
        if x.dims is not None and isinstance(axes, Sequence):
            places = [axis_of(x, axis) for axis in axes]
            kept = [dim for axis, dim in enumerate(x.dims) if axis not in places]
            if not any(_may_vanish(x.dims[axis], kept) for axis in places):
                return x
            least: Any = self.ints([int(axis in places) for axis in range(x.rank)])
            dims = tuple(_at_least_one(dim) if axis in places else dim for axis, dim in enumerate(x.dims))
        else:
            least = 1 if axes is None else self.retyped(self.marked(self.ints(axes), self.size(shape, 0)), INT64)
        sizes = self.maximum(least, shape)
        missing = [self.sub(self._product(sizes), self.count(x))]
        flat = self.concat([self.reshape(x, [-1]), self.expand(self.neutral(kind, x), missing)], 0)
        result = self.reshape(flat, sizes)
        result.dims = result.dims if fixed(result.dims) is not None else dims
        return result

    def count(self, x: Value) -> Value:
        """The number of elements."""
        return self._product(self.shape(x))

    def _product(self, sizes: Value) -> Value:
        if fixed(sizes.dims) is None:  # the rank is not known, and may be 0
            ones = self.concat([sizes, self.ints([1])], 0)
            return self.make("Reduction", [ones], INT64, (), operation="PROD", dim=[0], keepDims=False)
        return self.reduce("PROD", sizes, [0])

    def marked(self, axes: Value, rank: Any) -> Value:
        """For each of `rank` axes, whether it is among `axes`, which may be computed at run time."""
        hits = self.equal(self.unsqueeze(self.wrap_index(self.reshape(axes, [-1]), rank), 1), self.arange(rank))
        return self.reduce("MAXIMUM", hits, [0])

    def neutral(self, kind: str, x: Value) -> Value:
        """What a reduction of no elements gives."""
        if kind not in ("MAXIMUM", "MINIMUM"):
            return self.constant(kind == "PROD", x.dtype)
        limits = (-math.inf, math.inf) if is_real(x) else (0, 1) if x.dtype == BOOL else None
        low, high = limits or (max(np.iinfo(x.dtype).min, INT_MIN), min(np.iinfo(x.dtype).max, INT_MAX))
        return self.constant(low if kind == "MAXIMUM" else high, x.dtype)

    def running_sum(self, x: Value, axis: int) -> Value:
        """The sum of each entry and those before it along an axis."""
        place = self.constant(axis_of(x, axis))
        return self.make("CumSum", [x, place], x.dtype, x.dims, exclusive=False, reverse=False)

    def softmax(self, x: Value, axis: int) -> Value:
        """Softmax over one axis."""
        return self.make("Softmax", [x], x.dtype, x.dims, axis=axis if x.dims is None else axis_of(x, axis))

    def matmul(self, a: Value, b: Value) -> Value:
        """The matrix product, as NumPy's."""
        if a.dims is None or b.dims is None:
            if not is_real(a):
                raise Unsupported("the ranks of an integer product must be known before running")
            return self.make("MatMul", [a, b], a.dtype, None)
        if a.rank == 1:
            return self.squeeze(self.matmul(self.unsqueeze(a, 0), b), -2 if b.rank > 1 else -1)
        if b.rank == 1:
            return self.squeeze(self.matmul(a, self.unsqueeze(b, 1)), -1)
        inner = fixed((a.dims[-1], b.dims[-2]))
        if inner is not None and operator.ne(*inner):
            raise Unsupported(f"{a.type} cannot be multiplied by {b.type}")
        if not is_real(a) or 0 in (a.dims[-1], b.dims[-2]):  # the kernel takes floats only
            return self.reduce("SUM", self.mul(self.unsqueeze(a, -1), self.unsqueeze(b, -3)), [-2])
        dims = (*(broadcast_dims(a.dims[:-2], b.dims[:-2]) or ()), a.dims[-2], b.dims[-1])
        if len(dims) == 2 and all(_may_vanish(dim, dims) for dim in (a.dims[-1], b.dims[-2])):
            # Once the plain kernel has met an inner size of 0, it gives zeros for good. The batched one recovers.
            return self.squeeze(self.matmul(self.unsqueeze(a, 0), b), 0)
        if _may_begin_to_broadcast(a.dims[:-2], b.dims[:-2]):
            # After a run in which no batch axis, or every one, was broadcast, the kernel reads past an operand's end.
            a, b = (self._for_each_matrix(*pair, dims[:-2]) for pair in ((a, b), (b, a)))
        return self.fold(np.matmul, [a, b], a.dtype, dims) or self.make("MatMul", [a, b], a.dtype, dims)

    def _for_each_matrix(self, x: Value, other: Value, batch: tuple[Dim, ...]) -> Value:
        """`x` with all the batch axes of its product with `other`."""
        if x.shape[:-2] == batch and None not in batch:
            return x
        return self.expand(x, [*(self.size(other, axis) for axis in range(other.rank - 2)), 1, 1])

    def pad(self, x: Value, pads: Sequence[tuple[Any, Any]], fill: Any = 0) -> Value:
        """`x` with `fill` before and after each of its last axes. No amount may be negative."""
        pads = [(0, 0)] * (x.rank - len(pads)) + list(pads)
        if all(known(amount) == 0 for pair in pads for amount in pair):
            return x
        padded = [axis for axis, pair in enumerate(pads) if any(known(amount) != 0 for amount in pair)]
        vanishes = any(_may_vanish(x.shape[axis], ()) for axis in padded)
        # The kernel keeps the first run's fill, and pads an empty tensor with zeros.
        if 0 in x.shape or known(fill) is None or (known(fill) != 0 and vanishes):
            for axis in padded:
                sizes, value = self.sizes(x), self.values(x, fill)[1]
                before, after = (self.expand(value, [*sizes[:axis], n, *sizes[axis + 1 :]]) for n in pads[axis])
                x = self.concat([before, x, after], axis)
            return x
        dims = []
        for dim, pair in zip(x.shape, pads, strict=True):
            amounts = fixed(tuple(map(self.dim, pair)))
            dims.append(dim if amounts == (0, 0) else dim + sum(amounts) if amounts and isinstance(dim, int) else None)
        vector, (_, fill) = self.ints([amount for pair in pads for amount in pair]), self.values(x, fill)
        folded = self.fold(
            lambda data, amounts, value: np.pad(data, amounts.reshape(-1, 2), constant_values=value),
            [x, vector, fill],
            x.dtype,
            tuple(dims),
        )
        return folded or self.make("Padding", [x, vector, fill], x.dtype, tuple(dims))

    def branch(
        self, condition: Value, then: Callable[[], Sequence[Value]], otherwise: Callable[[], Sequence[Value]]
    ) -> list[Value]:
        """What `then` emits if `condition` holds, else what `otherwise` does."""
        if condition.const is not None:
            return list(then() if condition.const.all() else otherwise())
        one, other = self.subgraph([], then), self.subgraph([], otherwise)
        results = [
            Value("", a.dtype, common_dims(a.dims, b.dims), None, a.kind)
            for a, b in zip(one.outputs, other.outputs, strict=True)
        ]
        _check_results(one, other)
        return self.make_all("If", [condition], results, then_graph=one, else_graph=other)

    def loop(self, count: Any, go: Any, state: Sequence[Value], body: Callable[..., Sequence[Any]]) -> list[Value]:
        """Run `body(step, go, *state)`, which returns `go`, the next state, and values to stack.

        The result is the last state and the stacks. Inside, only the ranks of the state are known.
        """
        count = self.constant(min(self.scalar(count), INT_MAX), INT64) if known(count) is not None else count
        go = go if isinstance(go, Value) else self.constant(go, BOOL)
        formal = [Value(v.name, v.dtype, v.dims and (None,) * v.rank, None, v.kind) for v in state]
        fixed_inputs = [Value("step", INT64, ()), Value("go", BOOL, ())]
        outer = self.rounds

        def counted(step: Value, *rest: Value) -> Sequence[Any]:
            self.rounds = (*outer, step)
            try:
                return body(step, *rest)
            finally:
                self.rounds = outer

        graph = self.subgraph([*fixed_inputs, *formal], counted)
        after, stacked = graph.outputs[1 : 1 + len(state)], graph.outputs[1 + len(state) :]
        for before, value in zip(formal, after, strict=True):
            if before.dims is not None and value.dims is not None and before.rank != value.rank:
                raise Unsupported(f"a value enters its body as {before.type} and leaves it as {value.type}")
        _check_results(graph)

        def run() -> list[Value]:
            ends = [
                Value("", a.dtype, a.dims or (b.dims and (None,) * b.rank), None, a.kind)
                if a.dims != ()
                else a.like("")
                for a, b in zip(formal, after, strict=True)
            ]
            stacks = [Value("", v.dtype, None if v.dims is None else (None, *v.dims)) for v in stacked]
            return self.make_all("While", [count, go, *state], ends + stacks, body=graph)

        def skip() -> list[Value]:
            sizes = ([0, *(d if isinstance(d, int) else 0 for d in v.dims or ())] for v in stacked)
            return [*state, *(self.constant(np.zeros(s, v.dtype)) for s, v in zip(sizes, stacked, strict=True))]

        if not stacked:
            return run()
        # MNN crashes when it stacks the results of no steps.
        return self.branch(self.both(self.reshape(go, []), self.greater(self.reshape(count, []), 0)), run, skip)


def _may_begin_to_broadcast(one: tuple[Dim, ...], other: tuple[Dim, ...]) -> bool:
    """Whether it depends on the run that some of a product's batch axes are broadcast, and others are not."""
    if fixed((*one, *other)) is not None or any(set(batch) <= {1} for batch in (one, other)):
        return False
    return sum(dim != 1 for dim in broadcast_dims(one, other) or ()) > 1


def _may_vanish(dim: Dim, others: Sequence[Dim]) -> bool:
    """Whether an axis can be empty while the others are not."""
    return dim is None or dim == 0 or (isinstance(dim, str) and dim not in others)


def _at_least_one(dim: Dim) -> Dim:
    return max(dim, 1) if isinstance(dim, int) else None


def _check_results(*graphs: Graph) -> None:
    for value in (value for graph in graphs for value in graph.outputs):
        if value.const is not None and (problem := misfit(value.const)):
            raise Unsupported(f"the constant {value.name!r} {problem}")
