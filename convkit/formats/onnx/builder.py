"""The `g` that ONNX rules get: every ONNX op, and the idioms that differ between opsets."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from convkit.formats.onnx.emitter import Emitter
from convkit.ir.assumption import PREFIX, Assumption
from convkit.ir.graph import Dim, Value, is_float, leaves

Int = int | Value
"""An integer that is fixed, or computed at run time as an int64 scalar."""
END = 2**63 - 1
"""Slice's "to the end"."""
_LONGEST_STORED = 1 << 14  # positions; more are counted at run time, which keeps the file small
_LONGEST_WITHOUT_RANGE = 1 << 22  # Range came with opset 11


class OnnxBuilder(Emitter):
    """`g.<OpType>(*inputs, **attributes)` emits a node; the lower-case methods emit idioms."""

    def size(self, x: Value, axis: int) -> Int:
        """The length of an axis: an int if it is fixed."""
        dim = x.shape[axis]
        return dim if isinstance(dim, int) else self.op("Gather", self.op("Shape", x), axis % x.rank)

    def sizes(self, x: Value) -> list[Int]:
        """The length of every axis."""
        return [self.size(x, axis) for axis in range(x.rank)]

    def add(self, a: Int, b: Int) -> Int:
        """The sum of two sizes; no node is emitted for what is known."""
        if isinstance(a, Value) or isinstance(b, Value):
            return a if b == 0 else b if a == 0 else self.op("Add", a, b)
        return a + b

    def sub(self, a: Int, b: Int) -> Int:
        """The difference of two sizes."""
        return self.op("Sub", a, b) if isinstance(b, Value) else self.add(a, -b)

    def mul(self, *factors: Int) -> Int:
        """The product of sizes."""
        product: Int = int(np.prod([factor for factor in factors if not isinstance(factor, Value)], dtype=np.int64))
        for factor in factors:
            if isinstance(factor, Value):
                product = factor if product == 1 else self.op("Mul", factor, product)
        return product

    def div(self, a: Int, b: Int) -> Int:
        """The quotient of two sizes that are not negative, rounded down."""
        if isinstance(a, Value) or isinstance(b, Value):
            return a if b == 1 else self.op("Div", a, b)
        return a // b

    def least(self, a: Any, b: Any) -> Any:
        """The smaller of two sizes or integer tensors. Min takes integers only from opset 12."""
        if not isinstance(a, Value) and not isinstance(b, Value):
            return min(a, b)
        return self.op("Min", a, b) if self.opset >= 12 else self.op("Where", self.op("Less", a, b), a, b)

    def most(self, a: Any, b: Any) -> Any:
        """The larger of two sizes or integer tensors."""
        if not isinstance(a, Value) and not isinstance(b, Value):
            return max(a, b)
        return self.op("Max", a, b) if self.opset >= 12 else self.op("Where", self.op("Less", a, b), b, a)

    def matmul(self, a: Value, b: Value) -> Value:
        """MatMul, with a vector on the right as a column. onnxruntime wrongly fuses a Transpose of `a` otherwise."""
        if b.rank == 1 < a.rank:
            return self.squeeze(self.op("MatMul", a, self.unsqueeze(b, 1)), a.rank - 1)
        return self.op("MatMul", a, b)

    def unsqueeze(self, x: Value, *axes: Any) -> Value:
        """`x` with new axes of length 1, at these positions of the result."""
        listed = list(leaves(axes))
        return self.op("Unsqueeze", x, axes=listed) if listed else x

    def squeeze(self, x: Value, *axes: Any) -> Value:
        """`x` without these axes, each of length 1."""
        listed = list(leaves(axes))
        return self.op("Squeeze", x, axes=listed) if listed else x

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """`x` with its axes in `order`."""
        perm = [axis % len(order) for axis in order]
        return x if perm == sorted(perm) else self.op("Transpose", x, perm=perm)

    def swap(self, x: Value, first: int, second: int) -> Value:
        """`x` with two axes exchanged."""
        order = list(range(max(x.rank, 1)))
        order[first], order[second] = order[second], order[first]
        return self.transpose(x, order)

    def move(self, x: Value, source: int, destination: int) -> Value:
        """`x` with one axis moved, and the others in their order."""
        order = list(range(x.rank))
        order.insert(destination % x.rank, order.pop(source))
        return self.transpose(x, order)

    def flatten(self, x: Value) -> Value:
        """The elements of `x` as a vector."""
        fixed = [dim for dim in x.shape if isinstance(dim, int)]
        return x if x.rank == 1 else self.reshape(x, [self.mul(*fixed) if len(fixed) == x.rank else -1])

    def reshape_like(self, x: Value, other: Value) -> Value:
        """`x` in the shape of `other`."""
        result = self.reshape(x, self.sizes(other))
        result.dims = other.dims
        return result

    def positions(self, x: Value, axis: int) -> Value:
        """0, 1, 2 and so on along an axis of `x`, shaped to broadcast against it."""
        return self.unsqueeze(self.arange(self.size(x, axis)), list(range(1, x.rank - axis % x.rank)))

    def loop(
        self,
        count: Int | None,
        state: Sequence[Value],
        step: Callable[..., Sequence[Value]],
        going: Callable[..., Value] | None = None,
    ) -> list[Value]:
        """`state = step(i, *state)`, `count` times or while `going(*state)`. The state keeps its shapes."""

        def body(iteration: Value, flag: Value, *carried: Value) -> list[Value]:
            following = [self.alias(value) for value in step(iteration, *carried)]
            for new, old in zip(following, carried, strict=True):
                new.dims = old.dims
            return [going(*following) if going else flag, *following]

        first = going(*state) if going else self.constant(True)
        graph = self.subgraph([Value("iteration", np.dtype(np.int64), ()), first, *state], body)
        limit = None if count is None else self.cast(count, np.int64)
        return list(self.op("Loop", limit, first, *state, body=graph, outputs=len(state)))

    def reshape(self, x: Value, sizes: Sequence[Int]) -> Value:
        """`x` in another shape. One size may be -1, and 0 means zero, not ONNX's "copy the input's"."""
        has_zero = any(size == 0 for size in sizes)
        if has_zero and all(isinstance(size, int) and size >= 0 for size in sizes):
            return self.constant(np.zeros([s for s in sizes if isinstance(s, int)], x.dtype))
        computed = [size for size in sizes if isinstance(size, Value) and size.const is None]
        literal = has_zero or (bool(computed) and -1 not in sizes)  # a computed size may turn out 0
        if not literal or self.opset >= 14:
            return _sized(self.op("Reshape", x, self.ints(sizes), allowzero=int(literal) or None), sizes)
        # Before opset 14, only the size that is left to be inferred can be 0. Any other is broadcast from 1.
        if len(computed) == 1 and not has_zero:
            return _sized(self.op("Reshape", x, [-1 if size is computed[0] else size for size in sizes]), sizes)
        wanted = self.ints(sizes)
        place = self.op("ArgMin", self.cast(wanted, np.float32))
        spelled = self.op("Where", self.op("Equal", self.arange(len(sizes)), place), -1, self.most(wanted, 1))
        return _sized(self.op("Expand", self.op("Reshape", x, spelled), wanted), sizes)

    def expand(self, x: Value, sizes: Sequence[Int] | Value) -> Value:
        """`x` broadcast against a shape."""
        if not isinstance(sizes, Value) and len(sizes) <= x.rank and all(size == 1 for size in sizes):
            return x
        result: Value = self.op("Expand", x, self.ints(sizes))
        if not isinstance(sizes, Value):
            rank = max(x.rank, len(sizes))
            own, wanted = [1] * (rank - x.rank) + [*x.shape], [1] * (rank - len(sizes)) + [*sizes]
            _sized(
                result,
                [a if b == 1 or (isinstance(a, int) and a != 1) else b for a, b in zip(own, wanted, strict=True)],
            )
        return result

    def full(self, sizes: Sequence[Int] | Value, fill: Any, dtype: Any) -> Value:
        """A tensor of one value, which may be computed at run time."""
        return self.expand(self.cast(fill, dtype), sizes)

    def full_like(self, x: Value, fill: Any, dtype: Any = None) -> Value:
        """A tensor of one value in the shape of `x`."""
        fixed = [dim for dim in x.dims or () if isinstance(dim, int)]
        shape = fixed if x.dims is not None and len(fixed) == x.rank else self.op("Shape", x)
        result = self.full(shape, fill, dtype or x.dtype)
        result.dims = x.dims
        return result

    def arange(self, end: Int, start: Int = 0, step: Int = 1) -> Value:
        """int64 positions."""
        if isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
            if (end - start) // step <= (_LONGEST_STORED if self.opset >= 11 else _LONGEST_WITHOUT_RANGE):
                return self.constant(np.arange(start, end, step, dtype=np.int64))
        if isinstance(start, int) and isinstance(step, int) and start >= 0 and step > 0:
            return self.op("Range", *(self.cast(bound, np.int64) for bound in (start, end, step)))
        # onnxruntime turns a Range that feeds a Gather into a Slice, which reads negative bounds differently.
        start, end, step = (self.cast(b, np.int64) if isinstance(b, Value) else b for b in (start, end, step))
        sign = self.op("Sign", step) if isinstance(step, Value) else 1 if step > 0 else -1
        bounds = (0, self.mul(self.sub(end, start), sign), self.mul(step, sign))
        counted = self.op("Range", *(self.cast(bound, np.int64) for bound in bounds))
        return self.cast(self.add(self.mul(counted, sign), start), np.int64)

    def slice(self, x: Value, axis: int, start: Int = 0, end: Int = END, step: Int = 1) -> Value:
        """`x[start:end:step]` along one axis."""
        if start == 0 and end == END and step == 1:
            return x
        result: Value = self.op("Slice", x, [start], [end], [axis], None if step == 1 else [step])
        if x.dims is not None and result.const is None:
            dims = list(x.dims)
            dims[axis] = result.dims[axis] if result.dims else None
            result.dims = tuple(dims)
        return result

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """`parts` joined along an axis."""
        return parts[0] if len(parts) == 1 else self.op("Concat", *parts, axis=axis)

    def gate(self, condition: Value, name: str) -> Value:
        """The vector [1], from a node of this name that fails unless all of `condition` holds.

        ONNX has no assertion. A Reshape that does not fit stops every runtime, and each names the node.
        """
        broken = self.reduce("ReduceSum", self.cast(self.op("Not", condition), np.int64), None)
        # onnxruntime joins two Reshapes in a row, even where the first gives the second its shape.
        one = self.op("Reshape", self.constant([1], np.int64), self.unsqueeze(self.op("Add", broken, 1), 0))
        self.nodes[-1] = replace(self.nodes[-1], name=self.names.fresh(name))
        return one

    def after(self, x: Value, gate: Value) -> Value:
        """`x`, which no runtime can have before it has passed `gate`.

        A Reshape copies nothing. But onnxruntime drops one whose result has a fixed shape, if another stands beside it.
        """
        if not self.checks:
            return x
        if x.dims == ():
            return self.op("Gather", self.unsqueeze(x, 0), self.op("Sub", self.squeeze(gate, 0), 1))
        if x.dims is not None and all(isinstance(dim, int) for dim in x.dims):
            result: Value = self.op("Expand", x, gate)
        else:
            result = self.op("Reshape", x, self.op("Mul", self.op("Shape", x), gate))
        result.dims = x.dims
        return result

    def require(self, x: Value, condition: Value, text: str) -> Value:
        """`x`, behind a check that stops the model, with `text` and the layer's line, unless `condition` holds."""
        origin = self.node.origin if self.node.origin.file else self.layer.origin
        return self.after(x, self.gate(condition, f"{PREFIX}: {Assumption(text, origin)}"))

    def softmax(self, x: Value, axis: int, op: str = "Softmax") -> Value:
        """Softmax or LogSoftmax over one axis. Before opset 13, ONNX's covers all later axes too."""
        if self.opset >= 13:
            return self.op(op, x, axis=axis)
        return self.swap(self.op(op, self.swap(x, axis, -1), axis=x.rank - 1), axis, -1)

    def at_least(self, a: Any, b: Any) -> Value:
        """`a >= b`, false for NaN. GreaterOrEqual came with opset 12."""
        if self.opset >= 12:
            result: Value = self.op("GreaterOrEqual", a, b)
            if result.dims is None and all(not isinstance(v, Value) or v.dims is not None for v in (a, b)):
                result.dims = _broadcast([v.shape for v in (a, b) if isinstance(v, Value)])
            return result
        if any(isinstance(v, Value) and is_float(v.dtype) for v in (a, b)):
            return self.op("Or", self.op("Greater", a, b), self.op("Equal", a, b))
        return self.op("Not", self.op("Less", a, b))

    def reduce(self, op: str, x: Value, axes: Sequence[int] | None, keepdims: bool = False) -> Value:
        """A Reduce op over `axes`, or over all for None. An empty list reduces nothing.

        onnxruntime adds and multiplies integers as doubles, which round and saturate. So here they are the
        last of a running sum or product, unless they only count a mask.
        """
        if x.dims == () or (axes is not None and not axes):
            return x
        listed = None if axes is None else [axis % x.rank if x.dims else axis for axis in axes]
        if op not in ("ReduceSum", "ReduceProd") or is_float(x.dtype) or x in self.flags:
            return self.op(op, x, axes=listed, keepdims=int(keepdims))
        for axis in sorted(listed or range(x.rank), reverse=True):
            if not isinstance(x.shape[axis], int) or not x.shape[axis]:
                sizes = [1 if each == axis else self.size(x, each) for each in range(x.rank)]
                x = self.concat([self.full(sizes, op == "ReduceProd", x.dtype), x], axis)
            so_far = self.op("CumSum", x, axis) if op == "ReduceSum" else self.running(x, axis, partial(self.op, "Mul"))
            x = self.op("Gather", so_far, [-1] if keepdims else -1, axis=axis)
        return x

    def running(self, x: Value, axis: int, combine: Callable[[Value, Value], Value]) -> Value:
        """Each element combined with all before it, in log2(n) rounds that each reach twice as far back."""
        if not x.rank:
            return x
        length = self.size(x, axis)

        def extend(total: Value, reach: Int) -> Value:
            later = combine(self.slice(total, axis, 0, self.sub(0, reach)), self.slice(total, axis, reach))
            joined = self.concat([self.slice(total, axis, 0, reach), later], axis)
            joined.dims = x.dims
            return joined

        if isinstance(length, int):
            for bit in range(max(length - 1, 0).bit_length()):
                x = extend(x, 1 << bit)
            return x
        return self.loop(
            None,
            [x, self.constant(1, np.int64)],
            lambda _, total, reach: [extend(total, reach), self.op("Mul", reach, 2)],
            lambda total, reach: self.op("Less", reach, length),
        )[0]


def _sized(value: Value, sizes: Sequence[Any]) -> Value:
    """Fill in the sizes that ONNX's inference cannot see in a shape that is computed."""
    inferred = value.dims if value.dims is not None else (None,) * len(sizes)
    value.dims = tuple(
        dim if dim is not None else size if isinstance(size, (int, str)) and size != -1 else None
        for dim, size in zip(inferred, sizes, strict=True)
    )
    return value


def _broadcast(shapes: list[tuple[Dim, ...]]) -> tuple[Dim, ...]:
    rank = max(len(shape) for shape in shapes)
    columns = zip(*((1,) * (rank - len(shape)) + shape for shape in shapes), strict=True)
    choices = [set(column) - {1} or {1} for column in columns]
    return tuple(choice.pop() if len(choice) == 1 else None for choice in choices)
