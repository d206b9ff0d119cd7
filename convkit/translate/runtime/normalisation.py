"""Normalisation, as functions."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.translate.runtime.base import ntuple, sizes_of

SERVES = ("torch.nn.functional",)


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
        spread = spread.flatten() * (count / (count - 1))
        for held, new in ((running_mean, centre.flatten()), (running_var, spread)):
            paddle.assign((1 - momentum) * held + momentum * new.astype(held.dtype), held)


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
    """Normalise each channel over the batch.

    `momentum` weighs the new statistics, and the running variance is unbiased. In Paddle, neither holds.
    """
    if not training:
        scale = paddle.rsqrt(running_var + eps)
        return _affine(input - _per_channel(running_mean, input), scale if weight is None else scale * weight, bias)
    count = math.prod(sizes_of(input)) // sizes_of(input)[1]
    if isinstance(count, int) and count == 1:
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
    """Normalise each channel of each sample. It can track statistics, which Paddle's cannot."""
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, eps=eps)
    result, centre, spread = _standardized(input, list(range(2, input.ndim)), eps)
    result = _affine(result, weight, bias)
    _track(running_mean, running_var, centre.mean(0), spread.mean(0), math.prod(sizes_of(input)[2:]), momentum)
    return result


def group_norm(input: Any, num_groups: int, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Normalise each group of channels of each sample, then scale and shift each channel."""
    groups = input.reshape([sizes_of(input)[0], num_groups, -1])
    return _affine(_standardized(groups, [2], eps)[0].reshape(sizes_of(input)), weight, bias)


def layer_norm(input: Any, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5) -> Any:
    """Normalise over the last axes, then scale and shift.

    The weight and bias have the normalised shape; Paddle's are flat.
    """
    weight, bias = (None if held is None else held.flatten() for held in (weight, bias))
    shape = ntuple(normalized_shape, 1)
    if paddle.in_dynamic_mode() and tuple(input.shape[-len(shape) :]) != shape:
        raise RuntimeError(f"expected an input that ends in {list(shape)}, but got {list(input.shape)}")
    rows = input.reshape([-1, math.prod(shape)])
    if not 0 <= eps <= 1e-4:  # Paddle's kernel refuses a large one
        return _affine(_standardized(rows, [1], eps)[0], weight, bias).reshape(sizes_of(input))
    return F.layer_norm(rows, math.prod(shape), weight, bias, eps).reshape(sizes_of(input))


def rms_norm(input: Any, normalized_shape: Any, weight: Any = None, eps: Any = None) -> Any:
    """Divide by the root of the mean square. By default, `eps` is that of the dtype."""
    squares = (input * input).mean(list(range(-len(ntuple(normalized_shape, 1)), 0)), keepdim=True)
    result = input * paddle.rsqrt(squares + (paddle.finfo(input.dtype).eps if eps is None else eps))
    return result if weight is None else result * weight


def local_response_norm(input: Any, size: Any, alpha: Any = 1e-4, beta: Any = 0.75, k: Any = 1.0) -> Any:
    """Divide by a power of the mean square of the neighbouring channels."""
    squares, channels = input * input, sizes_of(input)[1]
    edge = paddle.zeros([sizes_of(input)[0], size, *sizes_of(input)[2:]], input.dtype)
    padded, first = paddle.concat([edge, squares, edge], 1), size - size // 2
    total = paddle.add_n([padded[:, start : start + channels] for start in range(first, first + size)])
    return input / (k + alpha * total / size) ** beta
