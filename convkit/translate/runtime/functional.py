"""Activations, dropout, linear maps, normalisation and attention, as functions."""

import math
from typing import Any

import numpy as np
import paddle
import paddle.nn.functional as F

from convkit.translate.runtime import scatter_add
from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.base import broadcast_tensors, cast, kept, op, refuse, sizes_of
from convkit.translate.runtime.elementwise import clamp, masked_fill, where
from convkit.translate.runtime.indexing import scatter_reduce
from convkit.translate.runtime.native import unclipped_log_softmax
from convkit.translate.runtime.products import matmul
from convkit.translate.runtime.reductions import norm
from convkit.translate.runtime.shapes import chunk, transpose

SERVES = ("torch.nn.functional",)


def _activated(function: Any, input: Any, inplace: Any, *settings: Any) -> Any:
    """`inplace` matters: code that reads the input afterwards sees the result."""
    result = function(kept(input) if inplace else input, *map(float, settings))
    return write(input, result, unshared=inplace == "unshared") if inplace else result


@op
def relu(input: Any, inplace: Any = False) -> Any:
    """Zero below zero, and `x` above.

    With `inplace`, the input is overwritten, and code that reads it later sees that. Paddle has no such argument.
    """
    result = F.relu(input) if input.is_floating_point() else clamp(input, 0)
    return write(input, result, unshared=inplace == "unshared") if inplace else result


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    """`relu6(x + 3) / 6`. With `inplace`, the input is overwritten."""
    return _activated(lambda x: F.relu6(x + 3) / 6, input, inplace)


def threshold(input: Any, threshold: Any, value: Any, inplace: bool = False) -> Any:
    """`value` wherever `x` is at most `threshold`."""
    return _activated(lambda x: masked_fill(x, x <= threshold, value), input, inplace)


def rrelu(input: Any, lower: Any = 1 / 8, upper: Any = 1 / 3, training: bool = False, inplace: bool = False) -> Any:
    """A leaky ReLU whose slope is random in training, and the middle of its range otherwise."""
    slope = paddle.uniform(sizes_of(input), input.dtype, lower, upper) if training else (lower + upper) / 2
    return _activated(lambda x: paddle.where(x > 0, x, x * slope), input, inplace)


def gelu(input: Any, approximate: str = "none") -> Any:
    """`x` times the normal distribution's mass below it. `approximate` is a word; in Paddle it is a flag."""
    return F.gelu(input, approximate == "tanh")


def prelu(input: Any, weight: Any) -> Any:
    """A leaky ReLU with a learned slope, for each channel or for all."""
    slope = weight.reshape([-1] + [1] * (input.ndim - 2)) if input.ndim > 1 else weight.reshape([])
    return paddle.where(input > 0, input, slope * input)


def glu(input: Any, dim: Any = -1) -> Any:
    """One half of an axis times the sigmoid of the other half."""
    value, gate = chunk(input, 2, dim)
    return value * F.sigmoid(gate)


@op
def softmax(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Any:
    """Exponentials that sum to 1 along an axis.

    With no axis, torch picks 0 or 1 by rank, and Paddle the last. A masked entry gives exactly zero.
    """
    input = cast(input, _stacklevel if isinstance(_stacklevel, paddle.dtype) else dtype)
    dim = int(input.ndim not in (0, 1, 3)) if dim is None else dim
    if 0 in input.shape:
        return input.clone()
    if not paddle.in_dynamic_mode() or not input.place.is_cpu_place() or not input.ndim:
        return F.softmax(input, dim)
    weights = paddle.exp(input - input.detach().max(dim, keepdim=True))  # the CPU kernel cuts off at exp(-64)
    return weights / weights.sum(dim, keepdim=True)


@op
def log_softmax(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Any:
    """The logarithm of the softmax.

    With no axis, torch picks 0 or 1 by rank. Paddle's CPU kernel gives nothing below -64, so it is not used.
    """
    input = cast(input, _stacklevel if isinstance(_stacklevel, paddle.dtype) else dtype)
    return input.clone() if 0 in input.shape else unclipped_log_softmax(input, dim)


def gumbel_softmax(logits: Any, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: Any = -1) -> Any:
    """A softmax of logits with Gumbel noise. `hard` gives one-hot rows with the soft gradient."""
    return F.gumbel_softmax(logits, float(tau), hard, dim)


def _dropped(input: Any, p: Any, training: Any, inplace: Any, shape: Any) -> Any:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    mask = (paddle.rand(shape) >= p).astype(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return _activated(lambda x: x * mask, input, inplace)


def dropout(input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """In training, zero a share `p` of the elements, and scale up the rest.

    The third argument switches it off; in Paddle it is an axis.
    """
    return _dropped(input, p, training, inplace, sizes_of(input))


def _one_a_channel(input: Any, rank: int) -> Any:
    """The shape of a mask for whole channels. Only `dropout2d` always takes the first axis for the batch."""
    lead = sizes_of(input)[: 2 if rank == 2 else -rank]
    return [*lead] + [1] * (input.ndim - len(lead))


def alpha_dropout(input: Any, p: Any = 0.5, training: bool = False, inplace: bool = False) -> Any:
    """Dropout that keeps the mean and the variance. It is off unless told; Paddle's is on."""
    return _activated(F.alpha_dropout, input, inplace, p) if training and p else input


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """`input @ weight.T + bias`. The weight is [out, in]; Paddle's own `linear` takes [in, out]."""
    result = paddle.matmul(input, weight, transpose_y=True)
    return result if bias is None else result + bias


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    """`input1 @ weight[k] @ input2` for each output `k`. Paddle's takes only one batch axis."""
    result = paddle.einsum(
        "bi,oij,bj->bo", input1.reshape([-1, weight.shape[1]]), weight, input2.reshape([-1, weight.shape[2]])
    )
    result = result.reshape([*sizes_of(input1)[:-1], -1])
    return result if bias is None else result + bias


def embedding(
    input: Any,
    weight: Any,
    padding_idx: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Any:
    """Look rows up in a table.

    At `padding_idx` it gives the stored row, with no gradient; Paddle gives zeros. Gradients are always dense.
    """
    if max_norm is not None:
        with paddle.no_grad():
            sizes = norm(weight, norm_type, 1, True)
            used = paddle.bincount(input.flatten().astype("int64"), minlength=len(weight)).unsqueeze(1) > 0
            write(weight, where(used & (sizes > max_norm), weight * (max_norm / (sizes + 1e-7)), weight))
    rows = F.embedding(input.flatten(), weight).reshape([*sizes_of(input), weight.shape[1]])
    if scale_grad_by_freq and not rows.stop_gradient:
        uses = paddle.bincount(input.flatten().astype("int64"))[input].astype(rows.dtype).unsqueeze(-1)
        rows = rows.detach() + (rows - rows.detach()) / uses
    if padding_idx is None or rows.stop_gradient:
        return rows
    return paddle.where((input == padding_idx % weight.shape[0]).unsqueeze(-1), rows.detach(), rows)


def embedding_bag(
    input: Any,
    weight: Any,
    offsets: Any = None,
    max_norm: Any = None,
    norm_type: Any = 2,
    scale_grad_by_freq: bool = False,
    mode: str = "mean",
    sparse: bool = False,
    per_sample_weights: Any = None,
    include_last_offset: bool = False,
    padding_idx: Any = None,
) -> Any:
    """The sum, mean or maximum of the rows of each bag: a row of `input`, or a stretch from one of `offsets`."""
    refuse(scale_grad_by_freq=scale_grad_by_freq)
    input, weight = (weight, input) if input.is_floating_point() else (input, weight)  # torch's old order
    ids = input.flatten()
    rows = embedding(ids, weight, None, max_norm, norm_type)
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape([-1, 1])
    bounds = np.arange(len(input) + 1) * sizes_of(input)[1] if input.ndim == 2 else offsets.tolist()
    bounds = bounds if input.ndim == 2 or include_last_offset else [*bounds, len(ids)]
    bags = np.repeat(np.arange(len(bounds) - 1), np.diff(bounds))
    used = np.flatnonzero(ids.numpy()[: len(bags)] != (-1 if padding_idx is None else padding_idx % len(weight)))
    blank, rows = paddle.zeros([len(bounds) - 1, weight.shape[1]], weight.dtype), rows[paddle.to_tensor(used)]
    places = paddle.to_tensor(bags[used]).unsqueeze(1).expand(sizes_of(rows))
    if mode == "max":
        return scatter_reduce(blank, 0, places, rows, "amax", include_self=False)
    counts = np.bincount(bags[used], minlength=len(blank)).clip(1)[:, None] if mode == "mean" else np.ones(1)
    return scatter_add(blank, 0, places, rows) / paddle.to_tensor(counts, blank.dtype)


def one_hot(input: Any, num_classes: int = -1) -> Any:
    """A row for each class number, with 1 at that place. Integers; Paddle's are floats."""
    return F.one_hot(input, int(input.max()) + 1 if num_classes < 0 else num_classes).astype("int64")


@op
def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    """Divide by the norm along one axis, or by `eps` if that is larger."""
    return input / clamp(norm(input, p, dim, True), eps)


def cosine_similarity(x1: Any, x2: Any, dim: Any = 1, eps: float = 1e-8) -> Any:
    """The cosine of the angle between vectors. `eps` bounds each norm; in Paddle it bounds their product."""
    x1, x2 = broadcast_tensors(x1, x2)
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def _attention_weights(scores: Any) -> Any:
    """A softmax in which a row that may see nothing gives zeros, not NaN."""
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return masked_fill(softmax(masked_fill(scores, blind, 0), -1), blind, 0)


def scaled_dot_product_attention(
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: Any = None,
    enable_gqa: bool = False,
) -> Any:
    """`softmax(query @ key.T * scale + mask) @ value`.

    The axes are batch, head, position, feature; in Paddle, position comes before head.
    """
    if enable_gqa:
        key, value = (x.repeat_interleave(sizes_of(query)[-3] // sizes_of(x)[-3], x.ndim - 3) for x in (key, value))
    scores = matmul(query, transpose(key, -1, -2)) * (sizes_of(query)[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = masked_fill(scores, paddle.triu(paddle.ones(sizes_of(scores)[-2:]), 1) > 0, -math.inf)
    if attn_mask is None:
        return paddle.matmul(dropout(softmax(scores, -1), dropout_p), value)
    is_boolean = attn_mask.dtype == paddle.bool
    scores = masked_fill(scores, ~attn_mask, -math.inf) if is_boolean else scores + cast(attn_mask, scores.dtype)
    return paddle.matmul(dropout(_attention_weights(scores), dropout_p), value)
