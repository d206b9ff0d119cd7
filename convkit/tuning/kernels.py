"""The rules for fused layers. Each becomes one of onnxruntime's own ops."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.ir.graph import Array, Value
from convkit.mapping.rules import rule
from convkit.tuning.patterns import FUSED

DOMAIN = "com.microsoft"
_HIDDEN = -10_000.0  # onnxruntime's own filler: its exponential is 0, and it fits float16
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
    width = len(_data(weights[0]))
    bias = np.concatenate([np.zeros(width, np.float32) if each is None else _data(each) for each in biases])
    seeing = None
    if mask is not None:
        mask = g.unsqueeze(mask, list(range(4 - mask.rank)))
        if mask.dtype == bool:
            seeing, mask = g.cast(mask, np.float32), g.Where(mask, g.constant(0.0), g.constant(_HIDDEN))
        elif zero_blind_rows and (mask.const is None or np.isinf(mask.const).any()):
            visible = g.Greater(mask, -math.inf)
            seeing, mask = g.cast(visible, np.float32), g.Where(visible, mask, _HIDDEN)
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
    if seeing is None:
        return result
    keep = g.transpose(g.reduce("ReduceMax", seeing, [3]), [0, 2, 1])
    if seeing.shape[1] != 1:  # one flag for each head, spread over that head's columns
        keep = g.Gather(keep, g.constant(np.arange(width) // (width // heads)), axis=2)
    return g.Mul(result, keep)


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


@rule(f"{FUSED}.SkipLayerNormalization")
def skip_layer_norm(g: OnnxBuilder, x: Value, skip: Value, scale: Value, bias: Value, *, eps: float) -> list[Value]:
    """Add the residual and normalise. The sum is the kernel's fourth output, after two statistics."""
    statistic = Value("", x.dtype, (*g.result.shape[:2], 1))
    outputs = [g.result, statistic, statistic, g.result] if len(g.node.outputs) > 1 else [g.result]
    return _emit(g, "SkipLayerNormalization", [x, skip, scale, bias], outputs, epsilon=eps)[::3]


@rule(f"{FUSED}.BiasGelu", f"{FUSED}.FastGelu")
def bias_gelu(g: OnnxBuilder, x: Value, weight: Value, bias: Value) -> Value:
    """A linear layer whose bias is added inside the GELU. FastGelu is the approximation by tanh."""
    return _emit(g, g.node.op.partition(".")[2], [g.MatMul(x, g.swap(weight, 0, 1)), bias], [g.result])[0]


RULES = (attention, embed_layer_norm, skip_layer_norm, bias_gelu)
