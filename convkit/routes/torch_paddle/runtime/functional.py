"""Activations, dropout, linear maps, normalisation and attention, as functions."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.routes.torch_paddle.runtime.base import cast, kept, ntuple, op, refuse, write
from convkit.routes.torch_paddle.runtime.elementwise import clamp, masked_fill, where
from convkit.routes.torch_paddle.runtime.reductions import logsumexp, norm
from convkit.routes.torch_paddle.runtime.shapes import chunk, transpose

SERVES = ("torch.nn.functional",)


def _activated(function: Any, input: Any, inplace: Any) -> Any:
    """`inplace` matters: code that reads the input afterwards sees the result."""
    return write(input, function(kept(input))) if inplace else function(input)


@op
def relu(input: Any, inplace: bool = False) -> Any:
    """With `inplace`, the input is overwritten, and code that reads it later sees that. Paddle has no such argument."""
    result = F.relu(input) if input.is_floating_point() else clamp(input, 0)
    return write(input, result) if inplace else result


def relu6(input: Any, inplace: bool = False) -> Any:
    return _activated(F.relu6, input, inplace)


def leaky_relu(input: Any, negative_slope: float = 0.01, inplace: bool = False) -> Any:
    """With `inplace`, the input is overwritten, and code that reads it later sees that."""
    return _activated(lambda x: F.leaky_relu(x, float(negative_slope)), input, inplace)


def elu(input: Any, alpha: Any = 1.0, inplace: bool = False) -> Any:
    return _activated(lambda x: F.elu(x, float(alpha)), input, inplace)


def celu(input: Any, alpha: Any = 1.0, inplace: bool = False) -> Any:
    return _activated(lambda x: F.celu(x, float(alpha)), input, inplace)


def selu(input: Any, inplace: bool = False) -> Any:
    return _activated(F.selu, input, inplace)


def silu(input: Any, inplace: bool = False) -> Any:
    return _activated(F.silu, input, inplace)


def mish(input: Any, inplace: bool = False) -> Any:
    return _activated(F.mish, input, inplace)


def hardswish(input: Any, inplace: bool = False) -> Any:
    return _activated(F.hardswish, input, inplace)


def hardsigmoid(input: Any, inplace: bool = False) -> Any:
    return _activated(lambda x: F.relu6(x + 3) / 6, input, inplace)


def hardtanh(input: Any, min_val: Any = -1.0, max_val: Any = 1.0, inplace: bool = False) -> Any:
    return _activated(lambda x: F.hardtanh(x, float(min_val), float(max_val)), input, inplace)


def threshold(input: Any, threshold: Any, value: Any, inplace: bool = False) -> Any:
    return _activated(lambda x: masked_fill(x, x <= threshold, value), input, inplace)


def gelu(input: Any, approximate: str = "none") -> Any:
    return F.gelu(input, approximate == "tanh")


def prelu(input: Any, weight: Any) -> Any:
    slope = weight.reshape([-1] + [1] * (input.ndim - 2)) if input.ndim > 1 else weight.reshape([])
    return paddle.where(input > 0, input, slope * input)


def glu(input: Any, dim: Any = -1) -> Any:
    value, gate = chunk(input, 2, dim)
    return value * F.sigmoid(gate)


def _class_axis(input: Any, dim: Any) -> Any:
    return (0 if input.ndim in (0, 1, 3) else 1) if dim is None else dim


def _is_dtype(value: Any) -> Any:
    return isinstance(value, paddle.dtype)


@op
def softmax(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Any:
    """With no axis, torch picks 0 or 1 by rank, and Paddle the last. A masked entry gives exactly zero."""
    input = cast(input, _stacklevel if _is_dtype(_stacklevel) else dtype)
    dim = _class_axis(input, dim)
    if not input.place.is_cpu_place() or not input.ndim:
        return F.softmax(input, dim)
    weights = paddle.exp(input - input.detach().max(dim, keepdim=True))  # the CPU kernel cuts off at exp(-64)
    return weights / weights.sum(dim, keepdim=True)


def softmin(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Any:
    return softmax(-input, dim, dtype=dtype)


@op
def log_softmax(input: Any, dim: Any = None, _stacklevel: Any = 3, dtype: Any = None) -> Any:
    """With no axis, torch picks 0 or 1 by rank. Paddle's CPU kernel gives nothing below -64, so it is not used."""
    input = cast(input, _stacklevel if _is_dtype(_stacklevel) else dtype)
    dim = _class_axis(input, dim)
    shifted = input - input.detach().max(dim, keepdim=True)
    return shifted - logsumexp(shifted, dim, True)


def gumbel_softmax(logits: Any, tau: Any = 1, hard: bool = False, eps: float = 1e-10, dim: Any = -1) -> Any:
    return F.gumbel_softmax(logits, float(tau), hard, dim)


def _dropped(input: Any, p: Any, training: Any, inplace: Any, shape: Any) -> Any:
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    mask = (paddle.rand(shape) >= p).astype(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return _activated(lambda x: x * mask, input, inplace)


def dropout(input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """The third argument switches it off; in Paddle it is an axis."""
    return _dropped(input, p, training, inplace, input.shape)


def dropout1d(input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return _dropped(input, p, training, inplace, [*input.shape[:-1], 1])


def dropout2d(input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    """Drops whole channels."""
    return _dropped(input, p, training, inplace, [*input.shape[:2]] + [1] * (input.ndim - 2))


def dropout3d(input: Any, p: Any = 0.5, training: bool = True, inplace: bool = False) -> Any:
    return _dropped(input, p, training, inplace, [*input.shape[:-3], 1, 1, 1])


def linear(input: Any, weight: Any, bias: Any = None) -> Any:
    """The weight is [out, in]; Paddle's own `linear` takes [in, out]."""
    result = paddle.matmul(input, weight, transpose_y=True)
    return result if bias is None else result + bias


def bilinear(input1: Any, input2: Any, weight: Any, bias: Any = None) -> Any:
    result = paddle.einsum(
        "bi,oij,bj->bo", input1.reshape([-1, weight.shape[1]]), weight, input2.reshape([-1, weight.shape[2]])
    )
    result = result.reshape([*input1.shape[:-1], -1])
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
    """At `padding_idx` it gives the stored row, with no gradient; Paddle gives zeros. Gradients are always dense."""
    refuse(scale_grad_by_freq=scale_grad_by_freq)
    if max_norm is not None:
        with paddle.no_grad():
            sizes = norm(weight, norm_type, 1, True)
            used = paddle.bincount(input.flatten().astype("int64"), minlength=len(weight)).unsqueeze(1) > 0
            write(weight, where(used & (sizes > max_norm), weight * (max_norm / (sizes + 1e-7)), weight))
    rows = F.embedding(input.flatten(), weight).reshape([*input.shape, weight.shape[1]])
    if padding_idx is None or rows.stop_gradient:
        return rows
    return paddle.where((input == padding_idx % len(weight)).unsqueeze(-1), rows.detach(), rows)


def one_hot(input: Any, num_classes: int = -1) -> Any:
    """Integers; Paddle's are floats."""
    return F.one_hot(input, int(input.max()) + 1 if num_classes < 0 else num_classes).astype("int64")


def _per_channel(values: Any, input: Any) -> Any:
    return values.reshape([-1] + [1] * (input.ndim - 2))


def _affine(input: Any, weight: Any, bias: Any) -> Any:
    input = input if weight is None else input * _per_channel(weight, input)
    return input if bias is None else input + _per_channel(bias, input)


def _standardized(input: Any, axes: Any, eps: float) -> Any:
    centre = input.mean(axes, keepdim=True)
    centred = input - centre
    spread = (centred * centred).mean(axes, keepdim=True)
    return centred * paddle.rsqrt(spread + eps), centre.detach(), spread.detach()


def _track(running_mean: Any, running_var: Any, centre: Any, spread: Any, count: Any, momentum: Any) -> None:
    if running_mean is not None:
        write(running_mean, (1 - momentum) * running_mean + momentum * centre.flatten())
        write(running_var, (1 - momentum) * running_var + momentum * spread.flatten() * (count / (count - 1)))


def batch_norm(
    input: Any,
    running_mean: Any,
    running_var: Any,
    weight: Any = None,
    bias: Any = None,
    training: bool = False,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    """`momentum` weighs the new statistics, and the running variance is unbiased. In Paddle, neither holds."""
    if not training:
        scale = paddle.rsqrt(running_var + eps)
        return _affine(input - _per_channel(running_mean, input), scale if weight is None else scale * weight, bias)
    count = math.prod(input.shape) // input.shape[1]
    if count == 1:
        raise ValueError(f"Expected more than 1 value per channel when training, got input size {input.shape}")
    result, centre, spread = _standardized(input, [0, *range(2, input.ndim)], eps)
    result = _affine(result, weight, bias)
    _track(running_mean, running_var, centre, spread, count, momentum)
    return result


def instance_norm(
    input: Any,
    running_mean: Any = None,
    running_var: Any = None,
    weight: Any = None,
    bias: Any = None,
    use_input_stats: bool = True,
    momentum: Any = 0.1,
    eps: float = 1e-5,
) -> Any:
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    result, centre, spread = _standardized(input, list(range(2, input.ndim)), eps)
    result = _affine(result, weight, bias)
    _track(running_mean, running_var, centre.mean(0), spread.mean(0), math.prod(input.shape[2:]), momentum)
    return result


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    groups = input.reshape([len(input), num_groups, -1])
    return _affine(_standardized(groups, [2], eps)[0].reshape(input.shape), weight, bias)


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """The weight and bias have the normalised shape; Paddle's are flat."""
    weight, bias = (None if held is None else held.flatten() for held in (weight, bias))
    shape = ntuple(normalized_shape, 1)
    if tuple(input.shape[-len(shape) :]) != shape:
        raise RuntimeError(f"expected an input that ends in {list(shape)}, but got {list(input.shape)}")
    rows = input.reshape([-1, math.prod(shape)])
    if eps > 1e-4:  # Paddle's kernel refuses a large one
        return _affine(_standardized(rows, [1], eps)[0], weight, bias).reshape(input.shape)
    return F.layer_norm(rows, math.prod(shape), weight, bias, eps).reshape(input.shape)


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    squares = (input * input).mean(list(range(-len(ntuple(normalized_shape, 1)), 0)), keepdim=True)
    result = input * paddle.rsqrt(squares + (paddle.finfo(input.dtype).eps if eps is None else eps))
    return result if weight is None else result * weight


def local_response_norm(input: Any, size: Any, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0) -> Any:
    squares, channels = input * input, input.shape[1]
    edge = paddle.zeros([len(input), size, *input.shape[2:]], input.dtype)
    padded, first = paddle.concat([edge, squares, edge], 1), size - size // 2
    total = paddle.add_n([padded[:, start : start + channels] for start in range(first, first + size)])
    return input / (k + alpha * total / size) ** beta


@op
def normalize(input: Any, p: Any = 2.0, dim: Any = 1, eps: float = 1e-12) -> Any:
    return input / clamp(norm(input, p, dim, True), eps)


def cosine_similarity(x1: Any, x2: Any, dim: Any = 1, eps: float = 1e-8) -> Any:
    x1, x2 = paddle.broadcast_tensors([x1, x2])
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def pairwise_distance(x1: Any, x2: Any, p: Any = 2.0, eps: float = 1e-6, keepdim: bool = False) -> Any:
    return norm(x1 - x2 + eps, p, -1, keepdim)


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
    """The axes are batch, head, position, feature; in Paddle, position comes before head."""
    if enable_gqa:
        key, value = (x.repeat_interleave(query.shape[-3] // x.shape[-3], x.ndim - 3) for x in (key, value))
    scores = paddle.matmul(query, transpose(key, -1, -2)) * (query.shape[-1] ** -0.5 if scale is None else scale)
    if is_causal:
        scores = masked_fill(scores, paddle.triu(paddle.ones(scores.shape[-2:]), 1) > 0, -math.inf)
    if attn_mask is None:
        return paddle.matmul(dropout(softmax(scores, -1), dropout_p), value)
    is_boolean = attn_mask.dtype == paddle.bool
    scores = masked_fill(scores, ~attn_mask, -math.inf) if is_boolean else scores + cast(attn_mask, scores.dtype)
    blind = (scores == -math.inf).all(-1, keepdim=True)  # a row that may see nothing gives zeros, not NaN
    weights = masked_fill(softmax(masked_fill(scores, blind, 0), -1), blind, 0)
    return paddle.matmul(dropout(weights, dropout_p), value)
