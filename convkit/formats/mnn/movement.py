"""Ops that move data or measure it. Each works out its result's shape, and folds constants."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import INT64, INT_MAX, held_as
from convkit.formats.mnn.emitter import Dims, Emitter, broadcast_dims, fixed
from convkit.ir.graph import Dim, Value, leaves
from convkit.system.errors import Unsupported


def known(item: Any) -> Any:
    """A number or constant as Python numbers; None if it is computed at run time."""
    if isinstance(item, Value):
        return None if item.const is None else item.const.tolist()
    return item


def axis_of(x: Value, axis: int, extra: int = 0) -> int:
    """`axis` counted from the front, in a tensor with `extra` more axes than `x`."""
    if x.dims is None and axis >= 0:
        return axis
    rank = x.rank + extra
    if not -rank <= axis < rank:
        raise Unsupported(f"axis {axis} is out of range for {x.type}")
    return axis % rank


def with_dim(x: Value, axis: int, *dims: Dim) -> Dims:
    """The shape of `x` with one axis replaced by `dims`."""
    return None if x.dims is None else (*x.dims[:axis], *dims, *x.dims[axis + 1 :])


class Movement(Emitter):
    """A size is a Python int where it is fixed, and an int64 scalar where it is not."""

    def __init__(self, opset: int | None) -> None:
        super().__init__(opset)
        self._axis_names: dict[Value, Dim] = {}

    def dim(self, size: Any) -> Dim:
        """A size as an entry of `Value.dims`."""
        number = known(size)
        return self._axis_names.get(size) if number is None else int(number) if number >= 0 else None

    def shape(self, x: Value) -> Value:
        """The sizes of `x` as a vector."""
        if (sizes := fixed(x.dims)) is not None:
            return self.constant(sizes, INT64)
        return self.make("Shape", [x], INT64, (None if x.dims is None else x.rank,))

    def size(self, x: Value, axis: int) -> Any:
        """The length of an axis."""
        axis = axis_of(x, axis)
        dim = None if x.dims is None else x.dims[axis]
        if isinstance(dim, int):
            return dim
        size = self.gather(self.shape(x), axis)
        self._axis_names[size] = dim
        return size

    def sizes(self, x: Value) -> list[Any]:
        """The length of every axis."""
        return [self.size(x, axis) for axis in range(x.rank)]

    def items(self, vector: Any) -> list[Any]:
        """The entries of a list, or of a vector of fixed length: Python numbers where they are known."""
        if (numbers := known(vector)) is not None:
            return list(leaves(numbers))
        sizes = fixed(vector.dims)
        if sizes is None:
            raise Unsupported(f"the length of {vector.name} is not known before running")
        flat = self.reshape(vector, [math.prod(sizes)])
        return [self.gather(flat, index) for index in range(math.prod(sizes))]

    def scalar(self, item: Any) -> Any:
        """A number, or a tensor of one element, as a Python number if it is known and else with rank 0."""
        return self.reshape(item, []) if known(item) is None else next(leaves(known(item)))

    def ints(self, items: Any) -> Value:
        """A vector of sizes or positions."""
        if isinstance(items, Value):
            return items
        if all(known(item) is not None for item in items):
            return self.constant([known(item) for item in items], INT64)
        parts = (self.reshape(i, [1]) if known(i) is None else self.constant([known(i)], INT64) for i in items)
        return self.concat(list(parts), 0)

    def _dims(self, sizes: Any) -> Dims:
        if not isinstance(sizes, Value) or sizes.const is not None:
            return tuple(map(self.dim, self.items(sizes)))
        length = fixed(sizes.dims)
        return None if length is None else (None,) * math.prod(length)

    def retyped(self, x: Value, dtype: Any) -> Value:
        """The same numbers under another dtype that MNN holds alike. It costs nothing."""
        dtype = np.dtype(dtype)
        if x.dtype == dtype:
            return x
        assert held_as(x.dtype) is held_as(dtype) or held_as(x.dtype) is None, (x, dtype)
        return self.fold(lambda data: data, [x], dtype) or self.make("Identity", [x], dtype, x.dims)

    def reshape(self, x: Value, sizes: Any, *, zero_copies: bool = False) -> Value:
        """`x` in another shape; one size may be -1. With `zero_copies`, 0 means the input's size, as in ONNX."""
        dims, vector = self._dims(sizes), self.ints(sizes)
        wanted = known(vector)
        if wanted is not None and dims is not None:
            if zero_copies:
                before = x.dims or (None,) * len(dims)
                dims = tuple(before[i] if d == 0 and i < len(before) else d for i, d in enumerate(dims))
            total, rest = fixed(x.dims), fixed(tuple(d for d, w in zip(dims, wanted, strict=True) if w != -1))
            if total is not None and rest is not None:
                dims = tuple(math.prod(total) // max(1, math.prod(rest)) if d is None else d for d in dims)
                if wanted.count(-1) > 1 or math.prod(fixed(dims) or ()) != math.prod(total):
                    raise Unsupported(f"{x.type} cannot be reshaped to {wanted}")
                return x if dims == x.dims else self._reshaped(x, list(fixed(dims) or ()), dims)
            if zero_copies or 0 not in wanted:
                return self._reshaped(x, wanted, dims)
        if not zero_copies:  # MNN takes a 0 literally only from a shape in TensorFlow's layout, which a sum inherits
            zero = self.make("Const", [], INT64, (1,), dims=[1], dataFormat="NHWC", dataType="DT_INT32", int32s=[0])
            vector = self.make("BinaryOp", [zero, vector], INT64, vector.dims, opType="ADD")
        return self.make("Reshape", [x, vector], x.dtype, dims, dimType="NCHW")

    def _reshaped(self, x: Value, sizes: list[int], dims: Dims) -> Value:
        folded = self.fold(lambda data: data.reshape(sizes), [x], x.dtype)
        if not sizes:  # a Reshape to no axes crashes MNN inside a subgraph
            return folded or self.make("Squeeze", [x], x.dtype, ())
        return folded or self.make("Reshape", [x], x.dtype, dims, dims=sizes, dimType="NCHW")

    def unsqueeze(self, x: Value, *axes: Any) -> Value:
        """`x` with new axes of length 1, at these positions of the result."""
        listed = list(leaves(axes))
        if x.dims is None:
            return self.make("Unsqueeze", [x], x.dtype, None, squeezeDims=listed) if listed else x
        places, old = sorted({axis_of(x, axis, len(listed)) for axis in listed}), iter(x.dims)
        dims = tuple(1 if axis in places else next(old) for axis in range(x.rank + len(places)))
        if fixed(dims) is not None or not places:
            return self.reshape(x, dims) if places else x
        return self.make("Unsqueeze", [x], x.dtype, dims, squeezeDims=places)

    def squeeze(self, x: Value, *axes: Any) -> Value:
        """`x` without these axes, each of length 1."""
        places = [axis if x.dims is None else axis_of(x, axis) for axis in leaves(axes)]
        dims = None if x.dims is None else tuple(d for axis, d in enumerate(x.dims) if axis not in places)
        if fixed(dims) is not None or not places:
            return self.reshape(x, dims) if places else x
        return self.make("Squeeze", [x], x.dtype, dims, squeezeDims=places)

    def transpose(self, x: Value, order: Sequence[int]) -> Value:
        """`x` with its axes in `order`."""
        perm = [axis % len(order) for axis in order]
        if sorted(perm) != list(range(len(perm) if x.dims is None else x.rank)):
            raise Unsupported(f"{list(order)} is no order of the axes of {x.type}")
        if perm == sorted(perm):
            return x
        dims = tuple(None if x.dims is None else x.dims[axis] for axis in perm)
        folded = self.fold(lambda data: data.transpose(perm), [x], x.dtype)
        return folded or self.make("Permute", [x], x.dtype, dims, dims=perm)

    def move(self, x: Value, axis: int, to: int) -> Value:
        """`x` with one axis moved."""
        order = list(range(x.rank))
        order.insert(axis_of(x, to), order.pop(axis))
        return self.transpose(x, order)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """`parts` joined along an axis."""
        ranked = [part for part in parts if part.dims is not None]
        dims: Dims = None
        if ranked:
            axis = axis_of(ranked[0], axis)
            parts = [part for part in parts if part.dims is None or part.dims[axis] != 0] or parts[:1]
            lengths = fixed(tuple(None if part.dims is None else part.dims[axis] for part in parts))
            columns = zip(*(part.shape for part in ranked), strict=True)
            best = [max(column, key=lambda dim: (isinstance(dim, int), dim is not None)) for column in columns]
            dims = (*best[:axis], None if lengths is None else sum(lengths), *best[axis + 1 :])
        if len(parts) == 1:
            return parts[0]
        folded = self.fold(lambda *data: np.concatenate(data, axis), parts, parts[0].dtype, dims)
        return folded or self.make("Concat", parts, parts[0].dtype, dims, axis=axis)

    def stack(self, parts: Sequence[Value], axis: int = 0) -> Value:
        """`parts` joined along a new axis."""
        return self.concat([self.unsqueeze(part, axis) for part in parts], axis)

    def gather(self, x: Value, indices: Any, axis: int = 0) -> Value:
        """The entries of `x` at `indices`, none of which may be negative."""
        indices = indices if isinstance(indices, Value) else self.constant(indices, INT64)
        axis = axis_of(x, axis)
        dims = None if indices.dims is None else with_dim(x, axis, *indices.dims)
        folded = self.fold(lambda data, at: np.take(data, at, axis), [x, indices], x.dtype, dims)
        return folded or self.make("GatherV2", [x, indices], x.dtype, dims, axis=axis)

    def slice(self, x: Value, axis: int, start: Any = 0, end: Any = INT_MAX) -> Value:
        """`x[start:end]` along one axis. Neither bound may be negative."""
        axis, first, last = axis_of(x, axis), known(start), known(end)
        length, size = None, None if x.dims is None else x.dims[axis]
        if first is not None and last is not None:
            start, end = min(first, INT_MAX), min(last, INT_MAX)
            if start == 0 and end >= (size if isinstance(size, int) else INT_MAX):
                return x
            if folded := self.fold(lambda data: data[(np.s_[:],) * axis + (np.s_[start:end],)], [x], x.dtype):
                return folded
            length = max(0, min(end, size) - start) if isinstance(size, int) else None
        bounds = [self.ints([item]) for item in (start, end, axis)]
        return self.make("StridedSlice", [x, *bounds], x.dtype, with_dim(x, axis, length), fromType=1)

    def expand(self, x: Value, sizes: Any) -> Value:
        """`x` broadcast against a shape."""
        wanted, vector = self._dims(sizes), self.ints(sizes)
        dims = broadcast_dims(x.dims, wanted)
        if wanted == () or (dims == x.dims and fixed(wanted) is not None and fixed(dims) is not None):
            return x
        folded = self.fold(lambda data, _: np.broadcast_to(data, fixed(dims) or ()), [x, vector], x.dtype, dims)
        return folded or self.make("BroadcastTo", [x, vector], x.dtype, dims)

    def expand_like(self, x: Value, other: Value) -> Value:
        """`x` broadcast against the shape of `other`."""
        dims = broadcast_dims(x.dims, other.dims)
        if dims is not None and dims == x.dims and None not in dims:
            return x
        result = self.expand(x, self.shape(other))
        if result is not x and result.const is None:
            result.dims = dims
        return result

    def full(self, sizes: Any, fill: Any, dtype: Any) -> Value:
        """A tensor of one number."""
        return self.expand(self.constant(fill, dtype), sizes)

    def arange(self, end: Any, start: Any = 0, step: Any = 1) -> Value:
        """int64 positions."""
        bounds = [item if isinstance(item, Value) else self.constant(item, INT64) for item in (start, end, step)]
        numbers = [known(bound) for bound in bounds]
        if numbers[2] == 0:
            raise Unsupported("its step is 0")
        length = len(range(*numbers)) if None not in numbers else self.dim(end) if numbers[::2] == [0, 1] else None
        return self.fold(np.arange, bounds, INT64, (length,)) or self.make("Range", bounds, INT64, (length,))

    def along(self, vector: Value, axis: int, rank: int) -> Value:
        """A vector shaped to broadcast along one axis of a tensor of `rank`."""
        return self.unsqueeze(vector, list(range(1, rank - axis % rank)))

    def positions(self, x: Value, axis: int) -> Value:
        """0, 1, 2, … along one axis of `x`, shaped to broadcast against it."""
        return self.along(self.arange(self.size(x, axis)), axis, x.rank)

    def packed(self, op: str, x: Value, dims: Dims, /, *more: Value, **attributes: Any) -> Value:
        """One of the image ops, which work on channels packed in fours (NC4HW4).

        The conversions there and back are dropped wherever two such ops meet.
        """
        inside = self.make("ConvertTensor", [x], x.dtype, x.dims, source="NCHW", dest="NC4HW4")
        result = self.make(op, [inside, *more], x.dtype, dims, **attributes)
        return self.make("ConvertTensor", [result], x.dtype, dims, source="NC4HW4", dest="NCHW")
