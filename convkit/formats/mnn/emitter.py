"""One checked MNN node at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from convkit.formats.mnn import schema
from convkit.formats.mnn.dtypes import BOOL, FLOAT, INT64, held_as, misfit
from convkit.ir.graph import Array, Dim, DType, Value
from convkit.mapping.builder import Builder
from convkit.system.errors import Unsupported, first_line
from convkit.system.limits import MNN_ELEMENTS

Dims: TypeAlias = tuple[Dim, ...] | None
_FOLD_LIMIT = 4096  # elements; a larger result is stored only if its inputs were as large
_COPIES, _SPARE = 8, 1 << 20  # all large results together: so many times the stored elements, and so many more
_COMPARISONS = ("GREATER", "GREATER_EQUAL", "LESS", "LESS_EQUAL", "EQUAL", "NOTEQUAL")


def fixed(dims: Dims) -> tuple[int, ...] | None:
    """`dims` if every one is a number."""
    sizes = tuple(dim for dim in dims or () if isinstance(dim, int))
    return sizes if dims is not None and len(sizes) == len(dims) else None


def is_single(value: Value) -> bool:
    """Whether the value is known to have exactly one element."""
    return value.dims is not None and all(dim == 1 for dim in value.dims)


def is_real(value: Value) -> bool:
    """Whether MNN holds the value as floats."""
    return held_as(value.dtype) is FLOAT


def broadcast_dims(*shapes: Dims) -> Dims:
    """What is known of the result of broadcasting."""
    known = [shape for shape in shapes if shape is not None]
    if len(known) < len(shapes):
        return None
    rank = max(map(len, known))
    dims = []
    for column in zip(*((1,) * (rank - len(shape)) + shape for shape in known), strict=True):
        choices = set(column) - {1} or {1}
        numbers = [dim for dim in choices if isinstance(dim, int)]
        if len(numbers) > 1:
            raise Unsupported(f"the shapes {' and '.join(str(list(shape)) for shape in known)} do not broadcast")
        dims.append(numbers[0] if numbers else choices.pop() if len(choices) == 1 else None)
    return tuple(dims)


def common_dims(one: Dims, other: Dims) -> Dims:
    """What is known of a value that has either shape."""
    if one is None or other is None or len(one) != len(other):
        return None
    return tuple(a if a == b else None for a, b in zip(one, other, strict=True))


class Emitter(Builder):
    """Values keep their source's dtypes here, so that a rule can tell a bool from an int64.

    They are narrowed to MNN's float32 and int32 when the graph is finished.
    """

    identity = "mnn.Identity"

    def __init__(self, opset: int | None) -> None:
        super().__init__(opset)
        self._room = _SPARE
        self._counted: WeakValueDictionary[int, Array] = WeakValueDictionary()

    def constant(self, data: Any, dtype: Any = None) -> Value:
        """A stored tensor. Python floats are float32 unless `dtype` says otherwise."""
        array = np.asarray(data)
        if dtype is None and not hasattr(data, "dtype"):
            dtype = INT64 if not array.size else FLOAT if array.dtype.kind == "f" else None
        with np.errstate(all="ignore"):
            array = array if dtype is None else array.astype(dtype, copy=False)
        return Value.of(self.names.fresh(f"{self.layer.name}/const"), array)

    def values(self, *items: Any) -> list[Value]:
        """`items` as values. Python numbers and lists take the dtype of the first value among them."""
        dtype = next((item.dtype for item in items if isinstance(item, Value)), None)
        if dtype is not None and held_as(dtype) is FLOAT and dtype.itemsize < 4:
            # The arithmetic is float32 anyway, so a rule's own constants need not lose digits.
            made = [item if isinstance(item, Value) else self.constant(item, FLOAT) for item in items]
            return [
                v if v.dtype == dtype or v is item else Value(v.name, dtype, v.dims, v.const)
                for v, item in zip(made, items, strict=True)
            ]
        for item in items:
            if isinstance(item, float) and dtype is not None and dtype.kind in "biu" and not item.is_integer():
                raise Unsupported(f"got {item!r} beside a tensor of {dtype}; cast that first")
        return [item if isinstance(item, Value) else self.constant(item, dtype) for item in items]

    def alias(self, value: Value) -> Value:
        if value.const is None:
            return super().alias(value)
        twin = Value("", value.dtype, value.dims, value.const)
        self.emit("mnn.Const", [], {}, [twin])
        return twin

    def op(self, op: str, /, *inputs: Any, **attributes: Any) -> Value:
        """Emit one of MNN's own ops exactly as asked, quirks and all. Attributes have the names in MNN's schema."""
        if op not in schema.OPS:
            raise Unsupported(f"convkit does not write an MNN op named {op}. It writes: {', '.join(schema.OPS)}")
        values = self.values(*inputs) if op == "BinaryOp" else [self.values(item)[0] for item in inputs]
        like = values[1 if op in ("Select", "ScatterNd") else 0]
        dtype, dims = like.dtype, None
        if op in ("UnaryOp", "ReLU", "ReLU6", "PReLU", "TanH", "Softmax", "LayerNorm", "Identity", "ConvertTensor"):
            dims = like.dims
        elif op in ("BinaryOp", "Select"):
            dims = broadcast_dims(*(value.dims for value in values))
            dtype = BOOL if attributes.get("opType") in _COMPARISONS else dtype
        elif op in ("ArgMax", "ArgMin", "Shape", "Size", "Where", "NonMaxSuppressionV2"):
            dtype = INT64
        return self.make(op, values, dtype, dims, **attributes)

    def make(self, op: str, inputs: Sequence[Value], dtype: DType, shape: Dims, /, **attributes: Any) -> Value:
        """Emit a node with one result of this type."""
        sizes = fixed(shape)
        if sizes is not None and 0 in sizes:
            return self.constant(np.zeros(sizes, dtype))
        return self.make_all(op, inputs, [Value("", dtype, shape)], **attributes)[0]

    def make_all(self, op: str, inputs: Sequence[Value], results: list[Value], /, **attributes: Any) -> list[Value]:
        """Emit a node that makes `results`."""
        for value in (*inputs, *results):
            if held_as(value.dtype) is None:
                raise Unsupported(f"MNN has no type for {'text' if value.dtype.kind == 'O' else value.dtype.name}")
            if value.const is not None and (problem := misfit(value.const)):
                raise Unsupported(f"the constant {value.name!r} {problem}")
            if len(value.dims or ()) > schema.MAX_RANK:
                raise Unsupported(f"it needs a tensor of rank {value.rank}, and MNN stops at {schema.MAX_RANK}")
            if math.prod(dim for dim in value.dims or () if isinstance(dim, int)) > MNN_ELEMENTS.most:
                raise Unsupported(f"it needs a {value.type}, and MNN stops at {MNN_ELEMENTS.most:,} elements")
        if op not in ("If", "While"):
            _check_attributes(op, attributes)
        self.emit(schema.PREFIX + op, inputs, attributes, results)
        return results

    def fold(self, compute: Callable[..., Any], inputs: Sequence[Value], dtype: DType, dims: Dims = ()) -> Value | None:
        """The result as a constant, if the inputs are constants and a result of `dims` is not much larger."""
        data = [value.const for value in inputs if value.const is not None]
        given = sum({x.__array_interface__["data"]: x.size for x in data}.values())  # each once, under any name
        if len(data) < len(inputs) or math.prod(fixed(dims) or ()) > max(_FOLD_LIMIT, given):
            return None
        try:
            with np.errstate(all="ignore"):
                result = np.asarray(compute(*data)).astype(dtype, copy=False)
        except (ValueError, IndexError, TypeError) as error:
            raise Unsupported(f"its constant inputs are not valid: {first_line(error)}") from error
        return self.constant(result) if self._has_room(data, result) else None

    def _has_room(self, inputs: Sequence[Array], result: Array) -> bool:
        """Stored tensors earn room and large copies use it up, so that no chain of folds fills the memory."""
        for owner in map(_owner, inputs):
            if id(owner) not in self._counted:
                self._counted[id(owner)] = owner
                self._room += _COPIES * owner.size
        owner = _owner(result)
        if id(owner) not in self._counted and owner.size > _FOLD_LIMIT:
            if owner.size > self._room:
                return False
            self._room -= owner.size
        self._counted[id(owner)] = owner
        return True


def _owner(data: Array) -> Array:
    """The array of which `data` is a view."""
    while isinstance(data.base, np.ndarray):
        data = data.base
    return data


def _check_attributes(op: str, attributes: dict[str, Any]) -> None:
    known = schema.attributes(op)
    for name, value in attributes.items():
        if name not in known:
            raise Unsupported(f"MNN's {op} has no attribute {name!r}. It has: {', '.join(known) or 'none'}")
        kind = known[name].kind
        if kind in schema.ENUMS and value not in schema.ENUMS[kind][1]:
            raise Unsupported(f"{op}'s {name} is one of {', '.join(schema.ENUMS[kind][1])}, not {value!r}")
        if kind == "int" and any(not -(2**31) <= item < 2**31 for item in (value if known[name].vector else [value])):
            raise Unsupported(f"{op}'s {name} is {value}, which does not fit an int32")
