"""torch's random ops, each made of one draw of uniform or normal numbers, which is all that ONNX has."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from convkit.formats.torch.compat import OpOverload, function, named_arguments, short_name
from convkit.ir.draws import Kind

Draw = Callable[[Kind, Sequence[Any], torch.dtype], Tensor]
_FLOAT32_RANGE = 1 << 12  # among so many whole numbers, 24 random bits favour none by more than 0.03%
_GAMMA_TRIES = 8  # each fails at most once in 20 times


def from_torch(kind: Kind, shape: Sequence[Any], dtype: torch.dtype) -> Tensor:
    """A draw from torch's own generator."""
    return (torch.rand if kind == "uniform" else torch.randn)(list(shape), dtype=dtype)


def recipe(op: OpOverload, draw: Draw) -> Callable[..., Any] | None:
    """What `op` gives, or leaves in its first argument, in terms of `draw`."""
    name = short_name(op).removesuffix("_").removesuffix("_functional").removesuffix("_like")
    if op.namespace != "aten" or name not in _RECIPES or "out" in op.__name__.partition(".")[2]:
        return None

    def made(*args: Any, **kwargs: Any) -> Any:
        call = _Call(draw, named_arguments(op, args, kwargs), name)
        result = _RECIPES[name](call)
        return result if isinstance(result, tuple) else result.to(call.dtype)

    return made


def _fill_with_whole_numbers(x: Tensor, *bounds: Any, **named: Any) -> Tensor:
    """torch writes the overload `from` into Python code, where that is a keyword."""
    given = dict(zip(("from", "to")[2 - len(bounds) :], bounds, strict=True)) | named
    return x.copy_(_random(_Call(from_torch, {"self": x, **given}, "random")))


SPELLINGS: dict[Any, Callable[..., Any]] = {
    Tensor.random_: _fill_with_whole_numbers,
    function("_sample_dirichlet"): lambda x: _dirichlet(_Call(from_torch, {"self": x}, "")),
}
"""The calls that torch cannot trace."""


class _Call:
    def __init__(self, draw: Draw, given: dict[str, Any], name: str) -> None:
        self.draw, self.given = draw, {key: value for key, value in given.items() if value is not None}
        tensors = [given[key] for key in ("self", "input", "mean", "std") if isinstance(given.get(key), Tensor)]
        self.shape = given["size"] if "size" in given else torch.broadcast_shapes(*(x.shape for x in tensors))
        whole = name in ("randint", "randperm") and not tensors
        usual = torch.int64 if whole or name == "multinomial" else tensors[0].dtype if tensors else None
        asked = given.get("dtype")  # a schema's default is a number
        self.dtype = asked if isinstance(asked, torch.dtype) else usual or torch.get_default_dtype()
        self.working = torch.float64 if self.dtype in (torch.float64, torch.complex128) else torch.float32

    def __getitem__(self, name: str) -> Any:
        return self.given[name]

    def numbers(self, kind: Kind = "uniform", shape: Sequence[Any] | None = None) -> Tensor:
        shape = self.shape if shape is None else shape
        if not self.dtype.is_complex:
            return self.draw(kind, shape, self.working)
        pairs = self.draw(kind, [*shape, 2], self.working)
        return torch.view_as_complex(pairs if kind == "uniform" else pairs * math.sqrt(0.5))


def _shifted(draws: Tensor, by: Any) -> Tensor:
    """A number moves both parts of a complex draw."""
    return (complex(by, by) if draws.is_complex() and not isinstance(by, Tensor) else by) + draws


def _exponential(uniform: Tensor) -> Tensor:
    """It is never 0, as its logarithm is often taken."""
    return (-torch.log1p(-uniform)).clamp(min=torch.finfo(torch.float32).tiny)


def _whole(call: _Call, low: Any, high: Any) -> Tensor:
    span = high - low
    fits = isinstance(span, int) and span <= _FLOAT32_RANGE
    uniform = call.draw("uniform", call.shape, torch.float32 if fits else torch.float64)
    return (uniform * span).floor().long().clamp(max=span - 1) + low


def _random(call: _Call) -> Tensor:
    """Without an end, `random_` covers the whole numbers that the dtype holds exactly."""
    if call.dtype.is_floating_point:
        end = int(2 / torch.finfo(call.dtype).eps) + 1
    else:
        end = 2 if call.dtype is torch.bool else min(torch.iinfo(call.dtype).max + 1, 2**63 - 1024)
    return _whole(call, call.given.get("from", 0), call.given.get("to", end))


def _multinomial(call: _Call) -> Tensor:
    weights, count = call["self"].float(), call["num_samples"]
    if not call["replacement"]:
        return (weights / _exponential(call.numbers())).topk(count).indices
    so_far = weights.cumsum(-1)
    points = call.numbers(shape=[*weights.shape[:-1], count]) * so_far[..., -1:]
    return torch.searchsorted(so_far, points, right=True).clamp(max=weights.shape[-1] - 1)


def _dropout(call: _Call) -> tuple[Tensor, Tensor]:
    kept = 1 - call["p"]
    mask = call.numbers() < kept
    return call["input"] * mask * (1 / kept if kept else 0.0), mask


def _gamma(call: _Call) -> Tensor:
    """Marsaglia and Tsang's method, with a fixed number of tries."""
    shape = call["self"].to(call.working)
    rows = call.numbers(shape=[3 * _GAMMA_TRIES + 1, *call.shape])
    radius, angle, test, boost = rows.split(_GAMMA_TRIES)
    normal = (2 * _exponential(radius)).sqrt() * (2 * math.pi * angle).cos()
    d = torch.where(shape < 1, shape + 1, shape) - 1 / 3
    v = (1 + normal / (9 * d).sqrt()).clamp(min=1e-10) ** 3
    accepted = -_exponential(test) < normal * normal / 2 + d * (1 - v + v.log())
    first = v.gather(0, accepted.float().argmax(0, keepdim=True))[0]
    scale = torch.where(shape < 1, (-_exponential(boost[0]) / shape).exp(), 1.0)
    return (d * first * scale).clamp(min=torch.finfo(torch.float32).tiny)


def _dirichlet(call: _Call) -> Tensor:
    parts, limits = _gamma(call), torch.finfo(torch.float32)
    return (parts / parts.sum(-1, keepdim=True)).clamp(limits.tiny, 1 - limits.eps / 2)


_RECIPES: dict[str, Callable[[_Call], Any]] = {
    "rand": lambda call: call.numbers(),
    "randn": lambda call: call.numbers("normal"),
    "randint": lambda call: _whole(call, call.given.get("low", 0), call["high"]),
    "random": _random,
    "randperm": lambda call: call.draw("uniform", [call["n"]], torch.float64).argsort(stable=True),
    "uniform": lambda call: _shifted(call.numbers() * (call["to"] - call["from"]), call["from"]),
    "normal": lambda call: _shifted(call.numbers("normal") * call["std"], call["mean"]),
    "log_normal": lambda call: (call["mean"] + call.numbers("normal") * call["std"]).exp(),
    "bernoulli": lambda call: call.numbers() < call.given.get("p", call["self"]),
    "exponential": lambda call: _exponential(call.numbers()) / call["lambd"],
    "geometric": lambda call: (_exponential(call.numbers()) / -math.log1p(-call["p"])).ceil(),
    "cauchy": lambda call: call["median"] + call["sigma"] * (math.pi * (call.numbers() - 0.5)).tan(),
    "multinomial": _multinomial,
    "native_dropout": _dropout,
    "_standard_gamma": _gamma,
    "_sample_dirichlet": _dirichlet,
}
