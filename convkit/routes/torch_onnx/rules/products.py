"""Matrix products and attention."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from convkit.formats.onnx.builder import Int, OnnxBuilder
from convkit.formats.onnx.einsum import by_matmul, is_plain, spelled_out
from convkit.ir.graph import Value, is_float
from convkit.mapping.examples import call, literal, tensor
from convkit.routes.torch_onnx.promotion import as_result, widened, working
from convkit.routes.torch_onnx.rules import rule
from convkit.routes.torch_onnx.rules.formulas import scaled
from convkit.system.errors import Unsupported


@rule(
    "aten.linear.default",
    examples=[call(tensor(2, 3, 4), tensor(5, 4), tensor(5)), call(tensor(2, 4), tensor(5, 4), tensor(5))],
)
def linear(g: OnnxBuilder, x: Value, weight: Value, bias: Value | None = None) -> Value:
    """x·Wᵀ + b. torch stores W as [out, in]; the transpose is folded into the saved weight."""
    if x.rank == weight.rank == 2 and bias is not None and is_float(x.dtype):
        return g.Gemm(x, weight, bias, transB=1)
    product = g.matmul(x, g.swap(weight, 0, -1))
    return product if bias is None else g.Add(product, bias)


@rule(
    "aten.matmul.default",
    "aten.mm.default",
    "aten.bmm.default",
    "aten.mv.default",
    "aten.dot.default",
    "aten.vdot.default",
    examples=[call(tensor(2, 3, 4), tensor(4, 5))],
)
def matmul(g: OnnxBuilder, a: Value, b: Value) -> Value:
    """The matrix product over the last two axes; the others broadcast."""
    if a.shape[-1] == 0:  # a sum of nothing, for which onnxruntime may leave its result unwritten
        return g.Add(
            g.reduce("ReduceSum", a, [-1], b.rank > 1),
            g.reduce("ReduceSum", b, [max(b.rank - 2, 0)], a.rank > 1 < b.rank),
        )
    return g.matmul(a, b)


def _plus(g: OnnxBuilder, bias: Value, product: Value, beta: Any, alpha: Any) -> Value:
    product = scaled(g, product, alpha)
    return product if beta == 0 else g.Add(product, scaled(g, g.cast(bias, product.dtype), beta))


@rule(
    "aten.addmm.default",
    "aten.addmv.default",
    "aten.baddbmm.default",
    examples=[
        call(tensor(5), tensor(2, 4), tensor(4, 5), beta=0.5, alpha=2),
        call(literal([math.nan]), tensor(2, 3, 4), tensor(2, 4, 5), beta=0).of("aten.baddbmm.default"),
    ],
)
def addmm(g: OnnxBuilder, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
    """beta·bias + alpha·(a·b). With beta 0, torch ignores the bias even if it holds NaN."""
    if is_float(a.dtype) and a.rank == b.rank == 2 and not isinstance(alpha, Value) and not isinstance(beta, Value):
        return g.Gemm(a, b, bias if beta else None, alpha=alpha, beta=beta)
    return _plus(g, bias, matmul(g, *working(g, a, b)), beta, alpha)


@rule("aten.addbmm.default", examples=[call(tensor(5), tensor(2, 3, 4), tensor(2, 4, 5), beta=0.5, alpha=2)])
def addbmm(g: OnnxBuilder, bias: Value, a: Value, b: Value, *, beta: Any = 1, alpha: Any = 1) -> Value:
    """`addmm` with the products of a whole batch summed up."""
    return _plus(g, bias, g.reduce("ReduceSum", matmul(g, *working(g, a, b)), [0]), beta, alpha)


@rule(
    "aten._grouped_mm.default",
    "transformers.grouped_mm_fallback.default",
    examples=[call(tensor(6, 8, dtype="bfloat16"), tensor(3, 8, 8, dtype="bfloat16"), literal([2, 2, 6], "int32"))],
)
def grouped_matmul(
    g: OnnxBuilder, rows: Value, weights: Value, ends: Value | None = None, bias: Value | None = None
) -> Value:
    """Multiply each run of rows by its own matrix, as a mixture of experts does with its sorted tokens.

    `ends` gives where each run stops. Rows after the last run give zeros.
    """
    count = weights.shape[0]
    if ends is None or bias is not None or (rows.rank, weights.rank) != (2, 3) or not isinstance(count, int):
        raise Unsupported("only runs of rows, times a fixed number of matrices, with no bias")
    ends, products = g.cast(ends, np.int64), []
    start: Int = 0
    for group in range(count):
        end = g.Gather(ends, group)
        # A stored matrix is picked now, so that the runtime does not copy it on every call.
        weight = g.Gather(weights, group) if weights.const is None else g.constant(weights.const[group])
        products.append(g.MatMul(g.slice(rows, 0, start, end), weight))
        start = end
    rest = g.full([g.sub(g.size(rows, 0), start), g.size(weights, 2)], 0, rows.dtype)
    return g.concat([*products, rest], 0)


@rule("aten.bilinear.default", examples=[call(tensor(2, 3), tensor(2, 4), tensor(5, 3, 4), tensor(5))])
def bilinear(g: OnnxBuilder, a: Value, b: Value, weight: Value, bias: Value | None = None) -> Value:
    """aᵀ·W·b + bias, with one matrix W for each output: a linear layer on the outer product."""
    count, *inner = g.sizes(weight)
    pairs = g.reshape(g.Mul(g.unsqueeze(a, -1), g.unsqueeze(b, -2)), [*g.sizes(a)[:-1], g.mul(*inner)])
    return linear(g, pairs, g.reshape(weight, [count, g.mul(*inner)]), bias)


@rule(
    "aten.einsum.default",
    examples=[call("bik,bjk->bij", [tensor(2, 3, 4), tensor(2, 5, 4)]), call("...Ii,i", [tensor(2, 3, 4), tensor(4)])],
)
def einsum(g: OnnxBuilder, equation: str, operands: Sequence[Value], *, path: Sequence[int] | None = None) -> Value:
    """A sum of products in Einstein's notation. `path` orders the work and changes no value.

    ONNX's Einsum wants `...` to cover the same number of axes everywhere, and torch does not, so
    the equation is spelled out with a letter for every axis.
    """
    if len({is_float(x.dtype) for x in operands}) > 1:
        raise Unsupported("torch sums integers among floats in their own dtype; cast them first")
    terms, right = spelled_out(equation, operands)
    operands = as_result(g, *operands)
    if is_float(g.result.dtype):
        is_dynamic = any(not isinstance(size, int) for x in operands for size in x.shape)
        # onnxruntime's Einsum ends the process if an axis turns out empty, and its MatMul does not.
        if is_plain(operands, terms) and len(terms) > 1 and is_dynamic:
            return by_matmul(g, operands, terms, right)
        return g.Einsum(*operands, equation=f"{','.join(terms)}->{right}")
    # onnxruntime's Einsum rounds large integers, so it only lines the operands' axes up.
    letters, factors = list(dict.fromkeys(right + "".join(terms))), []
    for term, x in zip(terms, operands, strict=True):
        own = "".join(letter for letter in letters if letter in term)
        x = x if own == term else g.Einsum(x, equation=f"{term}->{own}")
        factors.append(g.unsqueeze(x, [axis for axis, letter in enumerate(letters) if letter not in term]))
    return g.reduce("ReduceSum", reduce(g.Mul, factors), list(range(len(right), len(letters))))


_QKV = [tensor(2, 2, 3, 4), tensor(2, 2, 5, 4), tensor(2, 2, 5, 4)]


@rule(
    "aten.scaled_dot_product_attention.default",
    examples=[
        call(*_QKV),
        call(*_QKV, None, 0.0, True),
        call(*_QKV, literal([[1, 1, 0, 0, 0], [0, 0, 0, 0, 0], [1, 1, 1, 1, 1]], "bool")),
        call(*_QKV, literal([[0], [-math.inf], [1]]), scale=0.3),
        call(tensor(2, 4, 3, 4), *_QKV[1:], enable_gqa=True),
    ],
)
def attention(
    g: OnnxBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None = None,
    dropout: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Value:
    """softmax(q·kᵀ·scale + mask)·v.

    A query whose keys are all masked gives zeros in torch, and NaN after a plain Softmax. Left
    padding makes such rows, so they are unmasked for the Softmax and zeroed afterwards.
    """
    if dropout:
        raise Unsupported("attention dropout is on, so the result is random", hint="pass dropout_p=0 outside training")
    query, key, value = (widened(g, x) for x in (query, key, value))
    if enable_gqa:
        key, value = (_share_heads(g, x, g.size(query, -3)) for x in (key, value))
    if scale is None:
        width = g.size(query, -1)
        scale = 1 / math.sqrt(width) if isinstance(width, int) else g.Reciprocal(g.Sqrt(g.cast(width, query.dtype)))
    scores = g.Mul(g.MatMul(query, g.swap(key, -1, -2)), g.cast(scale, query.dtype))
    blocked, zero = g.cast(-math.inf, query.dtype), g.cast(0, query.dtype)
    bias = None if mask is None else g.Where(mask, zero, blocked) if mask.dtype == bool else g.cast(mask, query.dtype)
    if is_causal:
        later = g.Less(g.unsqueeze(g.arange(g.size(query, -2)), 1), g.arange(g.size(key, -2)))
        bias = g.Where(later, blocked, bias or zero)
    if mask is None:
        return g.MatMul(g.softmax(scores if bias is None else g.Add(scores, bias), -1), value)
    assert bias is not None
    # Not the bias's own largest entry: over nothing but -inf, OpenVINO's ReduceMax gives a finite number.
    visible = mask if mask.dtype == bool and not is_causal else g.Not(g.Equal(bias, blocked))
    seeing = g.reduce("ReduceMax", g.cast(visible, query.dtype), [-1], keepdims=True)
    weights = g.softmax(g.Add(scores, g.Where(g.Greater(seeing, 0), bias, zero)), -1)
    return g.Mul(g.MatMul(weights, value), seeing)


def _share_heads(g: OnnxBuilder, x: Value, heads: Int) -> Value:
    """Repeat each key or value head for its group of query heads."""
    group = g.div(heads, g.size(x, -3))
    return x if group == 1 else g.Gather(x, g.Div(g.arange(heads), group), axis=-3)
