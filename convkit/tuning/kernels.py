"""The rules for fused layers. Each becomes one of onnxruntime's own ops, or fewer and larger products."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Array, Value
from convkit.mapping.rules import rule
from convkit.routes.torch_onnx.rules.quantization import quantized, rounded
from convkit.tuning.matching import FUSED

DOMAIN = "com.microsoft"
_JOINED: WeakKeyDictionary[OnnxBuilder, dict[tuple[Value, ...], Value]] = WeakKeyDictionary()


def _emit(g: OnnxBuilder, op: str, args: Sequence[Any], outputs: Sequence[Value], **attributes: Any) -> list[Value]:
    results = [value.like("") for value in outputs]
    given = {name: value for name, value in attributes.items() if value is not None}
    g.emit(f"{DOMAIN}.{op}", args[: max(i for i, arg in enumerate(args) if arg is not None) + 1], given, results)
    return results


def _joined(g: OnnxBuilder, weights: tuple[Value, ...]) -> Value:
    """Layers that share their weights, as ALBERT's do, share the joined matrix too."""
    made = _JOINED.setdefault(g, {})
    if weights not in made:
        made[weights] = g.constant(np.concatenate([_data(weight) for weight in weights]).T)
    return made[weights]


def _data(weight: Value) -> Array:
    assert weight.const is not None
    return weight.const


@rule(f"{FUSED}.Attention")
def attention(
    g: OnnxBuilder,
    x: Value,
    weights: Sequence[Value],
    biases: Sequence[Value | None],
    mask: Value | None,
    *,
    heads: int,
    scale: float | None,
    causal: bool = False,
    zero_blind_rows: bool = False,
) -> Value:
    """Self-attention with its query, key and value projections joined into one matrix.

    The mask goes in as a bias on the scores. For a token that may see nothing, torch's
    `scaled_dot_product_attention` gives zeros and the kernel does not, so such rows are zeroed.
    """
    bias = np.concatenate([*map(_bias, weights, biases)])
    seeing = None
    if mask is not None:
        mask, seeing = _as_bias(g, g.unsqueeze(mask, list(range(4 - mask.rank))), zero_blind_rows)
        if mask.shape[1:] != (heads, x.shape[1], x.shape[1]):  # before 1.21, onnxruntime misreads a shared head
            mask = g.expand(mask, [1, heads, g.size(x, 1), g.size(x, 1)])
    (result,) = _emit(
        g,
        "Attention",
        [x, _joined(g, tuple(weights)), g.constant(bias), None, None, mask],
        [g.result],
        num_heads=heads,
        scale=scale,
        unidirectional=int(causal) or None,
    )
    return _blind_rows_zeroed(g, result, seeing, heads)


def _as_bias(g: OnnxBuilder, mask: Value, zero_blind_rows: bool) -> tuple[Value, Value | None]:
    """What to add to the scores, and which tokens see anything, if some may not.

    Only -inf hides a key whatever its score: onnxruntime's usual -10,000 lets a large one through. A row that
    hides every key would become NaN, so it hides none.
    """
    if mask.dtype == bool:
        visible, mask = mask, g.Where(mask, g.constant(0.0), g.constant(-math.inf))
    elif zero_blind_rows and (mask.const is None or np.isinf(mask.const).any()):
        visible = g.Greater(mask, -math.inf)
    else:
        return mask, None
    seeing = g.reduce("ReduceMax", g.cast(visible, np.float32), [3], keepdims=True)
    return g.Where(g.cast(seeing, bool), mask, g.constant(0.0)), seeing


def _blind_rows_zeroed(g: OnnxBuilder, result: Value, seeing: Value | None, heads: int) -> Value:
    if seeing is None:
        return result
    keep, width = g.transpose(g.squeeze(seeing, [3]), [0, 2, 1]), result.shape[2]
    if seeing.shape[1] != 1:  # one flag for each head, spread over that head's columns
        assert isinstance(width, int)
        keep = g.Gather(keep, g.constant(np.arange(width) // (width // heads)), axis=2)
    return g.Mul(result, keep)


def _joined_heads(g: OnnxBuilder, x: Value, width: Any) -> Value:
    """A 0 keeps that axis, so that no layer computes a shape."""
    return g.Reshape(g.swap(x, 1, 2), [0, 0, width])


@rule(f"{FUSED}.MultiHeadAttention")
def multi_head_attention(
    g: OnnxBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    past: Sequence[Value] = (),
    *,
    heads: int,
    scale: float | None,
    zero_blind_rows: bool = False,
) -> list[Value]:
    """Attention over projected tensors. Given the `past` keys and values, the kernel gives the longer cache too."""
    query = query if query.rank == 3 else _joined_heads(g, query, g.result.shape[2])
    bias, seeing = (None, None) if mask is None else _as_bias(g, mask, zero_blind_rows)
    if bias is not None and bias.shape[1] != heads:  # as for Attention
        bias = g.expand(bias, [1, heads, 1, 1])
    args = [query, key, value, None, None, bias, *past]
    result, *present = _emit(g, "MultiHeadAttention", args, g.node.outputs, num_heads=heads, scale=scale)
    return [_blind_rows_zeroed(g, result, seeing, heads), *present]


@rule(f"{FUSED}.DecoderAttention")
def decoder_attention(
    g: OnnxBuilder,
    x: Value,
    weights: Sequence[Value],
    biases: Sequence[Value | None],
    cos: Value,
    sin: Value,
    mask: Value | None,
    past: Sequence[Value],
    *,
    scale: float | None,
    zero_blind_rows: bool = False,
) -> list[Value]:
    """One product for the queries, keys and values, and one kernel over the cache.

    The queries that share a key head are more rows to that kernel, so the cache is never repeated. To make them
    so by a Reshape alone, the weights hold the first query of every key head, then the second, and so on.
    GroupQueryAttention is slower after a long past, and for a batch with both a past and several new tokens
    it needs an input that onnxruntime 1.30, which transformers.js runs on, lacks.
    """
    (_, groups, _, size), total, (batch, length, _) = _fixed(past[0]), len(_data(weights[0])), x.shape
    width, share = groups * size, total // (groups * size)
    order = np.arange(total).reshape(groups, share, size).swapaxes(0, 1).ravel()
    query, key, value, last = map(_data, weights)
    joined = g.MatMul(x, g.constant(np.concatenate([query[order], key, value]).T))
    if any(each is not None for each in biases[:3]):
        first, *others = map(_bias, weights[:3], biases)
        joined = g.Add(joined, g.constant(np.concatenate([first[order], *others])))
    joined.dims = (batch, length, total + 2 * width)
    bias, seeing = (None, None) if mask is None else _as_bias(g, mask, zero_blind_rows)
    bias = bias and g.expand(bias, [1, groups, 1, 1])
    if share == 1:
        turning, values = _split(g, joined, 2, total + width, width)
        args = [*_split(g, _turned(g, turning, cos, sin), 2, total, width), values, None, None, bias, *past]
        like = [Value("", x.dtype, (batch, length, total)), *g.node.outputs[1:]]
        mixed, *present = _emit(g, "MultiHeadAttention", args, like, num_heads=groups, scale=scale)
    else:  # on CUDA, the kernel would add as many keys to the cache as there are queries
        queries, new = _split(g, joined, 2, total, 2 * width)
        keys, values = _split(g, g.swap(g.Reshape(new, [0, 0, 2 * groups, size]), 1, 2), 1, groups, groups)
        present = [g.Concat(past[0], _turned(g, keys, cos, sin), axis=2), g.Concat(past[1], values, axis=2)]
        bias = bias and g.Gather(bias, g.Div(g.arange(g.mul(g.size(bias, 2), share)), share), axis=2)
        rows = g.Reshape(_turned(g, queries, cos, sin), [0, -1, width])
        args = [rows, *present, None, None, bias]
        (mixed,) = _emit(g, "MultiHeadAttention", args, [rows], num_heads=groups, scale=scale)
        mixed = g.Reshape(mixed, [0, -1, total])
    result = g.MatMul(_blind_rows_zeroed(g, mixed, seeing, groups), g.constant(last.take(order, 1).T))
    return [result if biases[3] is None else g.Add(result, biases[3]), *present]


def _bias(weight: Value, bias: Value | None) -> Array:
    return np.zeros(len(_data(weight)), np.float32) if bias is None else _data(bias)


def _split(g: OnnxBuilder, x: Value, axis: int, *widths: int) -> list[Value]:
    return list(g.op("Split", x, split=list(widths), axis=axis, outputs=len(widths)))


@rule(f"{FUSED}.GroupedAttention")
def grouped_attention(
    g: OnnxBuilder,
    query: Value,
    key: Value,
    value: Value,
    mask: Value | None,
    *,
    scale: float | None,
    zero_blind_rows: bool = False,
) -> Value:
    """The queries that share a key head are stacked as more rows, so the cache is never repeated."""
    (_, heads, _, width), groups = _fixed(query), _fixed(key)[1]
    rows = g.Reshape(query, [0, groups, -1, width])
    like = Value("", query.dtype, (query.shape[0], groups, None, key.shape[2]))
    (scores,) = _emit(g, "FusedMatMul", [rows, key], [like], alpha=float(scale or width**-0.5), transB=1)
    bias, seeing = (None, None) if mask is None else _as_bias(g, mask, zero_blind_rows)
    if bias is not None:
        scores = g.Add(scores, g.Tile(bias, [1, 1, heads // groups, 1]))
    mixed = g.Reshape(g.MatMul(g.softmax(scores, 3), value), [0, heads, -1, width])
    return _blind_rows_zeroed(g, _joined_heads(g, mixed, heads * width), seeing, heads)


def _fixed(x: Value) -> Any:
    return x.shape


@rule(f"{FUSED}.RotaryEmbedding")
def rotary(g: OnnxBuilder, x: Value, cos: Value, sin: Value) -> Value:
    """The kernel looks its angles up in a table. Ours is the model's own, with a row for each token of the call."""
    return _turned(g, x, cos, sin)


def _turned(g: OnnxBuilder, x: Value, cos: Value, sin: Value) -> Value:
    """`x` has an axis for its heads, or holds them side by side."""
    half, (batch, _, length, _) = _fixed(cos)[3] // 2, g.sizes(cos)
    tables = (g.Reshape(g.slice(each, 3, 0, half), [-1, half]) for each in (cos, sin))
    rows = g.reshape(g.arange(g.mul(batch, length)), [batch, length])
    if cos.shape[0] != x.shape[0]:
        rows = g.expand(rows, [g.size(x, 0), 1])
    return _emit(g, "RotaryEmbedding", [x, rows, *tables], [x])[0]


@rule(f"{FUSED}.EmbedLayerNormalization")
def embed_layer_norm(
    g: OnnxBuilder,
    words: Value,
    word_ids: Value,
    positions: Value,
    position_ids: Value,
    segments: Value | None,
    segment_ids: Value | None,
    scale: Value,
    bias: Value,
    *,
    eps: float,
) -> Value:
    """Look up two or three embeddings, add them and normalise the sum. The kernel takes int32 ids."""
    position_ids = g.unsqueeze(position_ids, list(range(2 - position_ids.rank)))
    word, segment, position = (ids and g.cast(ids, np.int32) for ids in (word_ids, segment_ids, position_ids))
    mask_index = Value("", np.dtype(np.int32), word_ids.shape[:1])
    args = [word, segment, words, positions, segments, scale, bias, None, position]
    return _emit(g, "EmbedLayerNormalization", args, [g.result, mask_index], epsilon=eps)[0]


@rule(f"{FUSED}.SkipLayerNormalization", f"{FUSED}.SkipSimplifiedLayerNormalization")
def skip_layer_norm(
    g: OnnxBuilder, x: Value, skip: Value, scale: Value, bias: Value | None = None, *, eps: float
) -> list[Value]:
    """Add the residual and normalise. The sum is the kernel's fourth output, after two statistics."""
    statistic = Value("", x.dtype, (*g.result.shape[:2], 1))
    outputs = [g.result, statistic, statistic, g.result] if len(g.node.outputs) > 1 else [g.result]
    return _emit(g, g.node.op.partition(".")[2], [x, skip, scale, bias], outputs, epsilon=eps)[::3]


@rule(f"{FUSED}.BiasGelu", f"{FUSED}.FastGelu")
def bias_gelu(g: OnnxBuilder, x: Value, weight: Value, bias: Value) -> Value:
    """A linear layer whose bias is added inside the GELU. FastGelu is the approximation by tanh."""
    return _emit(g, g.node.op.partition(".")[2], [g.MatMul(x, g.swap(weight, 0, 1)), bias], [g.result])[0]


@rule(f"{FUSED}.SwiGLU")
def swiglu(g: OnnxBuilder, x: Value, weights: Sequence[Value], biases: Sequence[Value | None]) -> Value:
    """One product for the gate and for what it lets through. For a single token, each waits for the threads anew."""
    joined, width = g.MatMul(x, _joined(g, tuple(weights))), len(_data(weights[0]))
    if any(bias is not None for bias in biases):
        joined = g.Add(joined, g.constant(np.concatenate([*map(_bias, weights, biases)])))
    gate, up = _split(g, joined, x.rank - 1, width, width)
    return g.Mul(g.Mul(gate, g.Sigmoid(gate)), up)


@rule(f"{FUSED}.QuantizeLinear")
def quantizer(g: OnnxBuilder, x: Value, scale: Value, zero: Value, axis: int | None, low: int, high: int) -> Value:
    """The bare pair, which a runtime folds into the layers on both sides."""
    return quantized(g, x if x.const is None else rounded(g, x, scale, axis), scale, zero, axis, low, high)


_ATTENDING = (attention, multi_head_attention, decoder_attention, grouped_attention)
RULES = (*_ATTENDING, rotary, embed_layer_norm, skip_layer_norm, bias_gelu, swiglu, quantizer)
