"""Initialisers that fill a tensor in place. Fans follow torch's weight layout, [out, in, ...]."""

import math

import paddle

from convkit.routes.torch_paddle.runtime.base import write
from convkit.routes.torch_paddle.runtime.creation import rand_like, randn
from convkit.routes.torch_paddle.runtime.methods import fill_, normal_, uniform_

SERVES = ("torch.nn.init",)
PREFIX = "init_"


def _filled(function, tensor, *args, **kwargs):
    function(tensor.detach(), *args, **kwargs)
    return tensor


def init_uniform_(tensor, a=0.0, b=1.0, generator=None):
    return _filled(uniform_, tensor, a, b, generator=generator)


def init_normal_(tensor, mean=0.0, std=1.0, generator=None):
    return _filled(normal_, tensor, mean, std, generator=generator)


def constant_(tensor, val):
    return _filled(fill_, tensor, val)


def ones_(tensor):
    return constant_(tensor, 1)


def zeros_(tensor):
    return constant_(tensor, 0)


def eye_(tensor):
    return _filled(write, tensor, paddle.eye(*tensor.shape))


def trunc_normal_(tensor, mean=0.0, std=1.0, a=-2.0, b=2.0, generator=None):
    """`a` and `b` are values, not numbers of standard deviations."""
    low, high = (math.erf((bound - mean) / std / math.sqrt(2)) for bound in (a, b))
    draws = low + (high - low) * rand_like(tensor, generator=generator, dtype="float64")
    return _filled(write, tensor, (paddle.erfinv(draws) * (std * math.sqrt(2)) + mean).clip(a, b))


def calculate_gain(nonlinearity, param=None):
    if nonlinearity == "leaky_relu":
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity in ("linear", "sigmoid") or nonlinearity.startswith("conv"):
        return 1
    return {"tanh": 5 / 3, "relu": math.sqrt(2), "selu": 3 / 4}[nonlinearity]


def _calculate_fan_in_and_fan_out(tensor):
    if tensor.ndim < 2:
        raise ValueError("Fan in and fan out can not be computed for tensor with fewer than 2 dimensions")
    return tensor.shape[1] * math.prod(tensor.shape[2:]), tensor.shape[0] * math.prod(tensor.shape[2:])


def _calculate_correct_fan(tensor, mode):
    return _calculate_fan_in_and_fan_out(tensor)[("fan_in", "fan_out").index(mode.lower())]


def xavier_uniform_(tensor, gain=1.0, generator=None):
    """Uniform, with variance gain² · 2 / (fan in + fan out)."""
    bound = gain * math.sqrt(6 / sum(_calculate_fan_in_and_fan_out(tensor)))
    return init_uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor, gain=1.0, generator=None):
    """Normal, with variance gain² · 2 / (fan in + fan out)."""
    return init_normal_(tensor, 0.0, gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor))), generator)


def kaiming_uniform_(tensor, a=0, mode="fan_in", nonlinearity="leaky_relu", generator=None):
    """Uniform, with variance gain² / fan."""
    bound = calculate_gain(nonlinearity, a) * math.sqrt(3 / (_calculate_correct_fan(tensor, mode) or 1))
    return init_uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(tensor, a=0, mode="fan_in", nonlinearity="leaky_relu", generator=None):
    """Normal, with variance gain² / fan."""
    std = calculate_gain(nonlinearity, a) / math.sqrt(_calculate_correct_fan(tensor, mode) or 1)
    return init_normal_(tensor, 0.0, std, generator)


def orthogonal_(tensor, gain=1, generator=None):
    """Orthonormal rows, or columns if there are fewer of those."""
    draws = randn(len(tensor), math.prod(tensor.shape[1:]), generator=generator, dtype="float64")
    wide = draws.shape[0] < draws.shape[1]
    q, r = paddle.linalg.qr(draws.t() if wide else draws)
    q = q * paddle.sign(paddle.diagonal(r)) * gain
    return _filled(write, tensor, (q.t() if wide else q).reshape(tensor.shape))
