"""Activations, dropout, linear maps, normalisation and attention, as functions."""

import math

import paddle
import paddle.nn.functional as F

from convkit.routes.torch_paddle.runtime.base import cast, kept, ntuple, op, refuse, write
from convkit.routes.torch_paddle.runtime.elementwise import clamp, masked_fill, where
from convkit.routes.torch_paddle.runtime.reductions import logsumexp, norm
from convkit.routes.torch_paddle.runtime.shapes import chunk, transpose

SERVES = ("torch.nn.functional",)


def _activated(function, input, inplace):
    """`inplace` matters: code that reads the input afterwards sees the result."""
    return write(input, function(kept(input))) if inplace else function(input)


@op
def relu(input, inplace=False):
    """With `inplace`, the input is overwritten, and code that reads it later sees that. Paddle has no such argument."""
    result = F.relu(input) if input.is_floating_point() else clamp(input, 0)
    return write(input, result) if inplace else result


def relu6(input, inplace=False):
    return _activated(F.relu6, input, inplace)


def leaky_relu(input, negative_slope=0.01, inplace=False):
    """With `inplace`, the input is overwritten, and code that reads it later sees that."""
    return _activated(lambda x: F.leaky_relu(x, float(negative_slope)), input, inplace)


def elu(input, alpha=1.0, inplace=False):
    return _activated(lambda x: F.elu(x, float(alpha)), input, inplace)


def celu(input, alpha=1.0, inplace=False):
    return _activated(lambda x: F.celu(x, float(alpha)), input, inplace)


def selu(input, inplace=False):
    return _activated(F.selu, input, inplace)


def silu(input, inplace=False):
    return _activated(F.silu, input, inplace)


def mish(input, inplace=False):
    return _activated(F.mish, input, inplace)


def hardswish(input, inplace=False):
    return _activated(F.hardswish, input, inplace)


def hardsigmoid(input, inplace=False):
    return _activated(lambda x: F.relu6(x + 3) / 6, input, inplace)


def hardtanh(input, min_val=-1.0, max_val=1.0, inplace=False):
    return _activated(lambda x: F.hardtanh(x, float(min_val), float(max_val)), input, inplace)


def threshold(input, threshold, value, inplace=False):
    return _activated(lambda x: masked_fill(x, x <= threshold, value), input, inplace)


def gelu(input, approximate="none"):
    return F.gelu(input, approximate == "tanh")


def prelu(input, weight):
    slope = weight.reshape([-1] + [1] * (input.ndim - 2)) if input.ndim > 1 else weight.reshape([])
    return paddle.where(input > 0, input, slope * input)


def glu(input, dim=-1):
    value, gate = chunk(input, 2, dim)
    return value * F.sigmoid(gate)


def _class_axis(input, dim):
    return (0 if input.ndim in (0, 1, 3) else 1) if dim is None else dim


def _is_dtype(value):
    return isinstance(value, paddle.dtype)


@op
def softmax(input, dim=None, _stacklevel=3, dtype=None):
    """With no axis, torch picks 0 or 1 by rank, and Paddle the last. A masked entry gives exactly zero."""
    input = cast(input, _stacklevel if _is_dtype(_stacklevel) else dtype)
    dim = _class_axis(input, dim)
    if not input.place.is_cpu_place() or not input.ndim:
        return F.softmax(input, dim)
    weights = paddle.exp(input - input.detach().max(dim, keepdim=True))  # the CPU kernel cuts off at exp(-64)
    return weights / weights.sum(dim, keepdim=True)


def softmin(input, dim=None, _stacklevel=3, dtype=None):
    return softmax(-input, dim, dtype=dtype)


@op
def log_softmax(input, dim=None, _stacklevel=3, dtype=None):
    """With no axis, torch picks 0 or 1 by rank. Paddle's CPU kernel gives nothing below -64, so it is not used."""
    input = cast(input, _stacklevel if _is_dtype(_stacklevel) else dtype)
    dim = _class_axis(input, dim)
    shifted = input - input.detach().max(dim, keepdim=True)
    return shifted - logsumexp(shifted, dim, True)


def gumbel_softmax(logits, tau=1, hard=False, eps=1e-10, dim=-1):
    return F.gumbel_softmax(logits, float(tau), hard, dim)


def _dropped(input, p, training, inplace, shape):
    if not 0 <= p <= 1:
        raise ValueError(f"dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    mask = (paddle.rand(shape) >= p).astype(input.dtype) * (1 / (1 - p) if p < 1 else 0)
    return _activated(lambda x: x * mask, input, inplace)


def dropout(input, p=0.5, training=True, inplace=False):
    """The third argument switches it off; in Paddle it is an axis."""
    return _dropped(input, p, training, inplace, input.shape)


def dropout1d(input, p=0.5, training=True, inplace=False):
    return _dropped(input, p, training, inplace, [*input.shape[:-1], 1])


def dropout2d(input, p=0.5, training=True, inplace=False):
    """Drops whole channels."""
    return _dropped(input, p, training, inplace, [*input.shape[:2]] + [1] * (input.ndim - 2))


def dropout3d(input, p=0.5, training=True, inplace=False):
    return _dropped(input, p, training, inplace, [*input.shape[:-3], 1, 1, 1])


def linear(input, weight, bias=None):
    """The weight is [out, in]; Paddle's own `linear` takes [in, out]."""
    result = paddle.matmul(input, weight, transpose_y=True)
    return result if bias is None else result + bias


def bilinear(input1, input2, weight, bias=None):
    result = paddle.einsum(
        "bi,oij,bj->bo", input1.reshape([-1, weight.shape[1]]), weight, input2.reshape([-1, weight.shape[2]])
    )
    result = result.reshape([*input1.shape[:-1], -1])
    return result if bias is None else result + bias


def embedding(input, weight, padding_idx=None, max_norm=None, norm_type=2.0, scale_grad_by_freq=False, sparse=False):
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


def one_hot(input, num_classes=-1):
    """Integers; Paddle's are floats."""
    return F.one_hot(input, int(input.max()) + 1 if num_classes < 0 else num_classes).astype("int64")


def _per_channel(values, input):
    return values.reshape([-1] + [1] * (input.ndim - 2))


def _affine(input, weight, bias):
    input = input if weight is None else input * _per_channel(weight, input)
    return input if bias is None else input + _per_channel(bias, input)


def _standardized(input, axes, eps):
    centre = input.mean(axes, keepdim=True)
    centred = input - centre
    spread = (centred * centred).mean(axes, keepdim=True)
    return centred * paddle.rsqrt(spread + eps), centre.detach(), spread.detach()


def _track(running_mean, running_var, centre, spread, count, momentum):
    if running_mean is not None:
        write(running_mean, (1 - momentum) * running_mean + momentum * centre.flatten())
        write(running_var, (1 - momentum) * running_var + momentum * spread.flatten() * (count / (count - 1)))


def batch_norm(input, running_mean, running_var, weight=None, bias=None, training=False, momentum=0.1, eps=1e-5):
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
    input, running_mean=None, running_var=None, weight=None, bias=None, use_input_stats=True, momentum=0.1, eps=1e-5
):
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    result, centre, spread = _standardized(input, list(range(2, input.ndim)), eps)
    result = _affine(result, weight, bias)
    _track(running_mean, running_var, centre.mean(0), spread.mean(0), math.prod(input.shape[2:]), momentum)
    return result


def group_norm(input, num_groups, weight=None, bias=None, eps=1e-5):
    groups = input.reshape([len(input), num_groups, -1])
    return _affine(_standardized(groups, [2], eps)[0].reshape(input.shape), weight, bias)


def layer_norm(input, normalized_shape, weight=None, bias=None, eps=1e-5):
    """The weight and bias have the normalised shape; Paddle's are flat."""
    weight, bias = (None if held is None else held.flatten() for held in (weight, bias))
    shape = ntuple(normalized_shape, 1)
    if tuple(input.shape[-len(shape) :]) != shape:
        raise RuntimeError(f"expected an input that ends in {list(shape)}, but got {list(input.shape)}")
    rows = input.reshape([-1, math.prod(shape)])
    if eps > 1e-4:  # Paddle's kernel refuses a large one
        return _affine(_standardized(rows, [1], eps)[0], weight, bias).reshape(input.shape)
    return F.layer_norm(rows, math.prod(shape), weight, bias, eps).reshape(input.shape)


def rms_norm(input, normalized_shape, weight=None, eps=None):
    squares = (input * input).mean(list(range(-len(ntuple(normalized_shape, 1)), 0)), keepdim=True)
    result = input * paddle.rsqrt(squares + (paddle.finfo(input.dtype).eps if eps is None else eps))
    return result if weight is None else result * weight


def local_response_norm(input, size, alpha=1e-4, beta=0.75, k=1.0):
    squares, channels = input * input, input.shape[1]
    edge = paddle.zeros([len(input), size, *input.shape[2:]], input.dtype)
    padded, first = paddle.concat([edge, squares, edge], 1), size - size // 2
    total = paddle.add_n([padded[:, start : start + channels] for start in range(first, first + size)])
    return input / (k + alpha * total / size) ** beta


@op
def normalize(input, p=2.0, dim=1, eps=1e-12):
    return input / clamp(norm(input, p, dim, True), eps)


def cosine_similarity(x1, x2, dim=1, eps=1e-8):
    x1, x2 = paddle.broadcast_tensors([x1, x2])
    return (normalize(x1, 2, dim, eps) * normalize(x2, 2, dim, eps)).sum(dim)


def pairwise_distance(x1, x2, p=2.0, eps=1e-6, keepdim=False):
    return norm(x1 - x2 + eps, p, -1, keepdim)


def scaled_dot_product_attention(
    query, key, value, attn_mask=None, dropout_p=0.0, is_causal=False, *, scale=None, enable_gqa=False
):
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
