"""Elementwise arithmetic that gives NumPy's answers, built around the faults of MNN's kernels."""

from __future__ import annotations

import functools
import math
from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.formats.mnn.dtypes import BOOL, FLOAT, INT, INT64, held_as
from convkit.formats.mnn.emitter import broadcast_dims, is_real, is_single
from convkit.formats.mnn.movement import Movement, known
from convkit.ir.graph import Value
from convkit.system.errors import Unsupported


def _divide(a: Any, b: Any) -> Any:
    return a / b if np.result_type(a).kind not in "iu" else (a - np.fmod(a, b)) // b


_BINARY: dict[str, Callable[..., Any]] = {
    "ADD": np.add,
    "SUB": np.subtract,
    "MUL": np.multiply,
    "REALDIV": _divide,
    "FLOORDIV": np.floor_divide,
    "POW": np.power,
    "MINIMUM": np.minimum,
    "MAXIMUM": np.maximum,
    "GREATER": np.greater,
    "GREATER_EQUAL": np.greater_equal,
    "EQUAL": np.equal,
    "BITWISE_AND": np.bitwise_and,
    "BITWISE_OR": np.bitwise_or,
    "BITWISE_XOR": np.bitwise_xor,
    "MOD": lambda a, b: np.mod(a, b) if a.dtype.kind in "iu" else np.fmod(a, b),
}
_UNARY: dict[str, Callable[..., Any]] = {
    "NEG": np.negative,
    "ABS": np.abs,
    "FLOOR": np.floor,
    "CEIL": np.ceil,
    "SQRT": np.sqrt,
    "SQUARE": np.square,
    "RECIPROCAL": np.reciprocal,
    "SIN": np.sin,
    "COS": np.cos,
    "ROUND": lambda x: np.trunc(x.astype(np.float64) + np.copysign(0.5, x)),
}


class Arithmetic(Movement):
    """Operands may be Python numbers. Two Python numbers give a Python number, so sizes stay fixed where they can."""

    def unary(self, kind: str, x: Value) -> Value:
        """MNN's UnaryOp."""
        folded = self.fold(_UNARY[kind], [x], x.dtype) if kind in _UNARY else None
        return folded or self.make("UnaryOp", [x], x.dtype, x.dims, opType=kind)

    def binary(self, kind: str, a: Any, b: Any, dtype: Any = None) -> Any:
        """MNN's BinaryOp as it is. The methods below know when it is wrong."""
        if not isinstance(a, Value) and not isinstance(b, Value):
            return np.asarray(_BINARY[kind](np.asarray(a), np.asarray(b))).item()
        a, b = self.values(a, b)
        if held_as(a.dtype) is not held_as(b.dtype):
            raise Unsupported(f"it combines {a.type} with {b.type}; cast one of them first")
        dtype, dims = dtype or a.dtype, broadcast_dims(a.dims, b.dims)
        folded = self.fold(_BINARY[kind], [a, b], dtype, dims) if kind in _BINARY else None
        return folded or self.make("BinaryOp", [a, b], dtype, dims, opType=kind)

    def add(self, *terms: Any) -> Any:
        """The sum."""
        kept = [term for term in terms if isinstance(term, Value) or term != 0] or [0]
        return functools.reduce(functools.partial(self.binary, "ADD"), kept)

    def sub(self, a: Any, b: Any) -> Any:
        """The difference."""
        return a if not isinstance(b, Value) and b == 0 else self.binary("SUB", a, b)

    def mul(self, *factors: Any) -> Any:
        """The product."""
        kept = [factor for factor in factors if isinstance(factor, Value) or factor != 1] or [1]
        return functools.reduce(self._times, kept)

    @abstractmethod
    def reduce(self, kind: str, x: Value, axes: Sequence[int] | Value | None, keep: bool = False) -> Value:
        """One of MNN's reductions over `axes`."""

    def _times(self, a: Any, b: Any) -> Any:
        if not self._is_wide_integer(a, b):
            return self.binary("MUL", a, b)
        # MNN multiplies integers as floats, which is wrong from 2^24 on. Its product along an axis is exact.
        a, b = self.values(a, b)
        for x, factor in ((a, b), (b, a)):
            if factor.dims == () and (known(factor) or 0) > 0 and known(factor).bit_count() == 1:
                return self.binary("LEFTSHIFT", x, known(factor).bit_length() - 1)
        return self.reduce("PROD", self.stack(self.broadcast(a, b)), [0])

    @staticmethod
    def _is_wide_integer(a: Any, b: Any) -> bool:
        computed = [x for x in (a, b) if isinstance(x, Value) and x.const is None]
        return bool(computed) and not is_real(computed[0]) and computed[0].dtype.itemsize > 1

    def div(self, a: Any, b: Any) -> Any:
        """The quotient. For integers it is rounded toward zero."""
        return a if not isinstance(b, Value) and b == 1 else self.binary("REALDIV", a, b)

    def ceil_div(self, a: Any, b: Any) -> Any:
        """The quotient of two sizes, rounded up."""
        return self.div(self.add(a, self.sub(b, 1)), b)

    def maximum(self, a: Any, b: Any) -> Any:
        """The larger. A NaN in `b` comes through; one in `a` does not."""
        # For integers, MNN's own goes through floats.
        return self.where(self.greater(a, b), a, b) if self._is_wide_integer(a, b) else self.binary("MAXIMUM", a, b)

    def minimum(self, a: Any, b: Any) -> Any:
        """The smaller. A NaN in `b` comes through; one in `a` does not."""
        return self.where(self.greater(a, b), b, a) if self._is_wide_integer(a, b) else self.binary("MINIMUM", a, b)

    def clip(self, x: Any, low: Any, high: Any) -> Any:
        """`x` held between two bounds."""
        return self.minimum(high, self.maximum(low, x))

    def abs(self, x: Value) -> Value:
        """The magnitude. MNN's own turns NaN into 0, and takes integers through floats."""
        return self.maximum(self.unary("NEG", x), x)

    def exp(self, x: Value) -> Value:
        """e to the x. MNN's own stops at e^±87, so it would give neither 0 nor infinity; its square does."""
        return self.unary("SQUARE", self.unary("EXP", self.mul(x, 0.5)))

    def round(self, x: Value) -> Value:
        """The nearest whole number, halves going to the even one. MNN's go away from zero."""
        away = self.unary("ROUND", x)
        is_half = self.equal(self.unary("ABS", self.sub(x, away)), 0.5)
        return self.where(is_half, self.mul(self.unary("ROUND", self.mul(x, 0.5)), 2), away)

    def broadcast(self, a: Value, b: Value) -> list[Value]:
        """Both values in their common shape."""
        return [self.expand_like(a, b), self.expand_like(b, a)]

    def _compare(self, kind: str, a: Any, b: Any) -> Any:
        # When MNN has to broadcast the first operand of a comparison, it then reads floats as integers.
        if isinstance(a, Value) and isinstance(b, Value) and is_real(a) and not is_single(a) and not is_single(b):
            a = self.expand_like(a, b)
        return self.binary(kind, a, b, BOOL)

    def greater(self, a: Any, b: Any) -> Any:
        """`a > b`. There is no `less`: MNN's compares the bits of floats, so that -2 < -1 is false."""
        return self._compare("GREATER", a, b)

    def at_least(self, a: Any, b: Any) -> Any:
        """`a >= b`."""
        return self._compare("GREATER_EQUAL", a, b)

    def equal(self, a: Any, b: Any) -> Any:
        """`a == b`. MNN's own compares the bits of floats, so that 0 differs from -0 and NaN equals itself."""
        if any(isinstance(x, Value) and is_real(x) for x in (a, b)):
            return self.both(self.at_least(a, b), self.at_least(b, a))
        return self.binary("EQUAL", a, b, BOOL)

    def both(self, a: Any, b: Any) -> Any:
        """`a and b`."""
        return self.binary("BITWISE_AND", a, b)

    def either(self, a: Any, b: Any) -> Any:
        """`a or b`."""
        return self.binary("BITWISE_OR", a, b)

    def negate(self, x: Any) -> Any:
        """`not x`."""
        return self.binary("BITWISE_XOR", x, True)

    def where(self, condition: Any, a: Any, b: Any) -> Any:
        """`a` where `condition` holds, else `b`."""
        if not isinstance(condition, Value):
            return a if condition else b
        a, b = self.values(a, b)
        dims = broadcast_dims(condition.dims, a.dims, b.dims)
        if folded := self.fold(np.where, [condition, a, b], a.dtype, dims):
            return folded
        if not is_single(b):  # MNN broadcasts `b` only if it has to broadcast `a`
            b = self.expand_like(b, a)
        return self.make("Select", [condition, a, b], a.dtype, dims)

    def cast(self, x: Any, dtype: Any) -> Value:
        """`x` as another dtype, rounded or wrapped as that dtype would."""
        dtype = np.dtype(dtype)
        if not isinstance(x, Value):
            return self.constant(x, dtype)
        if x.dtype == dtype:
            return x
        if held_as(dtype) is None or (held_as(x.dtype) is None and (x.const is None or x.dtype.kind == "O")):
            lacking = dtype if held_as(dtype) is None else x.dtype
            raise Unsupported(f"MNN has no type for {'text' if lacking.kind == 'O' else lacking.name}")
        if folded := self.fold(lambda data: data, [x], dtype):
            return folded
        if dtype == BOOL:
            return self.negate(self.equal(x, 0))
        if dtype.kind == "u" and dtype.itemsize >= 4 and x.dtype.kind not in "ub":
            self.refuse_unsigned(dtype)
        if is_real(x) != (held_as(dtype) is FLOAT):
            middle, name = (INT, "DT_INT32") if is_real(x) else (FLOAT, "DT_FLOAT")
            x = self.make("Cast", [x], middle, x.dims, dstT=name)
        if held_as(dtype) is FLOAT and dtype.itemsize == 2:
            return self.retyped(self._rounded(self.retyped(x, FLOAT), dtype.name), dtype)
        return self.retyped(x, dtype) if np.can_cast(x.dtype, dtype) else self.wrapped(self.retyped(x, dtype))

    def _rounded(self, x: Value, name: str) -> Value:
        """`x` with the digits of a 16-bit float, by rounding its bits away (Veltkamp's splitting)."""
        size = self.unary("ABS", x)
        scaled = self.mul(x, 2**13 + 1 if name == "float16" else 2**16 + 1)
        near = self.sub(scaled, self.sub(scaled, x))
        if name != "float16":
            return self.where(self.greater(size, 2.0**111), x, near)
        near = self.where(self.greater(2.0**-14, size), self.sub(self.add(x, 0.75), 0.75), near)  # steps of 2^-24
        return self.where(self.at_least(size, 65520), self.mul(x, math.inf), near)

    def wrapped(self, x: Value) -> Value:
        """`x` after overflow in its own dtype, where that is narrower than the int32 that holds it."""
        spare = 32 - 8 * x.dtype.itemsize
        if x.dtype.kind not in "iu" or spare <= 0 or x.const is not None:
            return x
        if x.dtype.kind == "u":
            return self.both(x, np.iinfo(x.dtype).max)
        return self.binary("RIGHTSHIFT", self.binary("LEFTSHIFT", x, spare), spare)

    @staticmethod
    def refuse_unsigned(dtype: Any) -> None:
        """Refuse a result that may wrap around to the top of a wide unsigned type."""
        if dtype.kind == "u" and dtype.itemsize >= 4:
            raise Unsupported(f"the result may wrap around in {dtype.name}, beyond the int32 in which MNN holds it")

    def require(self, x: Value, condition: Any, name: str) -> Value:
        """`x`, behind a node of this name at which MNN stops unless `condition`, one bool, holds.

        MNN has no assertion and reads past the end in silence, but it names a Reshape that does not fit.
        """
        if known(condition) is not None:
            if not self.scalar(condition):
                raise Unsupported(f"it breaks an {name}")
            return x
        if not self.checks:
            return x
        length = self.sub(2, self.retyped(self.reshape(condition, [1]), INT64))
        gate = self.make("Reshape", [self.constant([1], INT64), length], INT64, (None,), dimType="NCHW")
        self.nodes[-1] = replace(self.nodes[-1], name=self.names.fresh(name))
        passed = self.reshape(x, self.binary("MUL", self.shape(x), self.size(gate, 0)))
        passed.dims = x.dims
        return passed

    def wrap_index(self, indices: Any, size: Any) -> Any:
        """Positions counted from the front. MNN's kernels read a negative one as out of range."""
        if isinstance(indices, Value):
            if indices.const is not None and not (indices.const < 0).any():
                return indices
            indices = self.retyped(indices, INT64)
        elif indices >= 0:
            return indices
        return self.where(self.greater(0, indices), self.add(indices, size), indices)
