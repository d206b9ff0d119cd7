"""Initialisers that fill a tensor in place. Fans follow torch's weight layout, [out, in, ...]."""

import itertools
import math
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime import calculate_gain, rand_like, randn
from convkit.translate.runtime.aliasing import write
from convkit.translate.runtime.methods import normal_, uniform_

SERVES = ("torch.nn.init",)
PREFIX = "init_"


def _filled(function: Any, tensor: Any, *args: Any, **kwargs: Any) -> Any:
    function(tensor.detach(), *args, **kwargs)
    return tensor


def init_uniform_(tensor: Any, a: Any = 0.0, b: Any = 1.0, generator: Any = None) -> Any:
    """Fill with uniform numbers from `a` to `b`."""
    return _filled(uniform_, tensor, a, b, generator=generator)


def init_normal_(tensor: Any, mean: Any = 0.0, std: Any = 1.0, generator: Any = None) -> Any:
    """Fill with normal numbers."""
    return _filled(normal_, tensor, mean, std, generator=generator)


def dirac_(tensor: Any, groups: int = 1) -> Any:
    """A convolution's weight that passes each channel through."""
    values, size = np.zeros(tensor.shape), len(tensor) // groups
    for group, channel in itertools.product(range(groups), range(min(size, tensor.shape[1]))):
        values[(group * size + channel, channel, *(n // 2 for n in tensor.shape[2:]))] = 1
    return _filled(write, tensor, paddle.to_tensor(values))


def sparse_(tensor: Any, sparsity: Any, std: Any = 0.01, generator: Any = None) -> Any:
    """Normal numbers in a matrix, with a share of each column set to zero."""
    ranks = rand_like(tensor, generator=generator).argsort(0).argsort(0)
    kept = (ranks >= math.ceil(sparsity * len(tensor))).astype(tensor.dtype)
    return _filled(write, tensor, init_normal_(tensor, 0.0, std, generator).detach() * kept)


def trunc_normal_(
    tensor: Any, mean: Any = 0.0, std: Any = 1.0, a: Any = -2.0, b: Any = 2.0, generator: Any = None
) -> Any:
    """Fill with normal numbers between two bounds. `a` and `b` are values, not numbers of standard deviations."""
    low, high = (math.erf((bound - mean) / std / math.sqrt(2)) for bound in (a, b))
    draws = low + (high - low) * rand_like(tensor, generator=generator, dtype="float64")
    return _filled(write, tensor, (paddle.erfinv(draws) * (std * math.sqrt(2)) + mean).clip(a, b))


def _calculate_fan_in_and_fan_out(tensor: Any) -> Any:
    """How many inputs and outputs meet at a unit, for a weight of [out, in, ...]."""
    if tensor.ndim < 2:
        raise ValueError("Fan in and fan out can not be computed for tensor with fewer than 2 dimensions")
    return tensor.shape[1] * math.prod(tensor.shape[2:]), tensor.shape[0] * math.prod(tensor.shape[2:])


def _calculate_correct_fan(tensor: Any, mode: Any) -> Any:
    """The fan in or the fan out, by name."""
    return _calculate_fan_in_and_fan_out(tensor)[("fan_in", "fan_out").index(mode.lower())]


def xavier_uniform_(tensor: Any, gain: Any = 1.0, generator: Any = None) -> Any:
    """Uniform, with variance gain² · 2 / (fan in + fan out)."""
    bound = gain * math.sqrt(6 / sum(_calculate_fan_in_and_fan_out(tensor)))
    return init_uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Any, gain: Any = 1.0, generator: Any = None) -> Any:
    """Normal, with variance gain² · 2 / (fan in + fan out)."""
    return init_normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor))), generator)


def kaiming_uniform_(
    tensor: Any, a: Any = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Any:
    """Uniform, with variance gain² / fan."""
    bound = calculate_gain(nonlinearity, a) * math.sqrt(3 / (_calculate_correct_fan(tensor, mode) or 1))
    return init_uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Any, a: Any = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Any:
    """Normal, with variance gain² / fan."""
    std = calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)
    return init_normal_(tensor, 0.0, std, generator)


def orthogonal_(tensor: Any, gain: Any = 1, generator: Any = None) -> Any:
    """Orthonormal rows, or columns if there are fewer of those."""
    draws = randn(len(tensor), math.prod(tensor.shape[1:]), generator=generator, dtype="float64")
    wide = draws.shape[0] < draws.shape[1]
    q, r = paddle.linalg.qr(draws.t() if wide else draws)
    q = q * paddle.sign(paddle.diagonal(r)) * gain
    return _filled(write, tensor, (q.t() if wide else q).reshape(tensor.shape))
