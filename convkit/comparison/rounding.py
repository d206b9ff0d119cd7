"""Tell rounding from a fault, for a value that is outside the default tolerance."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any

import ml_dtypes
import numpy as np

from convkit.comparison.difference import Difference, Tolerance, passes
from convkit.ir.graph import Node, Tensors, Value, is_float
from convkit.mapping.source import GraphSource
from convkit.system.errors import RunError

ULPS = 16
_AS_FAR = 4  # two right results can lie on either side of the exact one, and neither is the worst possible
_RELATIVE = re.compile(r"(safe)?softmax|exp|mul(tiply)?|(true)?div(ide)?|pow|prod|reciprocal|r?sqrt|square")
_PRODUCTS = re.compile(r".*(matmul|mm|linear|conv|einsum|attention|dot|addmv).*|fc|mv")
_SATURATING = re.compile(
    r".*(sigmoid|tanh|elu|silu|swish|erf|soft|mish|log|expm1|lstm|gru|rnn|glu|loss|entropy).*|a?(sin|cos|tan)h?"
)


def kind_of(node: Node) -> str:
    """The op's name as every format would spell it: `logsoftmax` for `aten.log_softmax.int` and `onnx.LogSoftmax`."""
    return (node.op.split(".")[1] if "." in node.op else node.op).lower().replace("_", "")


def epsilon(precision: str) -> float:
    return float(ml_dtypes.finfo(getattr(ml_dtypes, precision, precision)).eps)


def peak(data: Any) -> float:
    """The largest finite magnitude."""
    size = np.abs(np.asarray(data).astype(np.complex128 if np.iscomplexobj(data) else np.float64))
    return float(size[np.isfinite(size)].max(initial=0.0))


def with_noise_of_inputs(difference: Difference, node: Node, known: Tensors, *, fused: bool = False) -> Difference:
    """A small result of large terms carries their rounding. `fused` says that other ops took part too."""
    if not difference.precision:
        return difference
    inputs = (known.get(value.name, value.const) for value in node.inputs if is_float(value.dtype))
    peaks = [peak(data) for data in inputs if isinstance(data, np.ndarray)]
    size = _size_of_terms("" if fused else kind_of(node), peaks or [1.0])
    return difference.with_noise(min(difference.unit_atol, ULPS * epsilon(difference.precision) * size))


def _size_of_terms(kind: str, peaks: Sequence[float]) -> float:
    if _RELATIVE.fullmatch(kind):
        return 0.0
    if "norm" in kind:  # it divides by the root of its epsilon at most
        return 300 * max(peaks)
    if _PRODUCTS.fullmatch(kind) and len(peaks) > 1:
        return max([peaks[0] * peaks[1], *peaks[2:]])
    return max(1.0, *peaks) if not kind or _SATURATING.fullmatch(kind) else max(peaks)


def with_own_noise(
    difference: Difference, source: GraphSource, known: Tensors, value: Value, most: float = math.inf
) -> Difference:
    """A result about as close to a float64 run as the source's own is right. `known` is where both runs start."""
    if passes(difference) or difference.precision in ("", "float64"):
        return difference
    try:
        exact = source.trace_in_float64(known, {value.name}).get(value.name)
        own = None if exact is None else source.trace(known, {value.name})[value.name]
    except RunError:
        return difference
    if not isinstance(exact, np.ndarray) or own is None or np.shape(own) != exact.shape:
        return difference
    rtol, _ = Tolerance().resolve(difference)
    with np.errstate(all="ignore"):
        error = np.nan_to_num(np.abs(np.asarray(own).astype(exact.dtype) - exact), posinf=0.0)
        # An error that rtol covers, as on a mask's huge entries, says nothing of the rest. Nor does one at a pole.
        largest = float(error[error > rtol / _AS_FAR * np.abs(exact)].max(initial=0.0))
    limit = max(difference.unit_atol, 1e-2 * difference.scale, 40 * float(np.median(error)))
    return difference.with_noise(min(_AS_FAR * largest, limit, most))
