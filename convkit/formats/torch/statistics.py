"""torch's functions that look at their data in C++ only to check or to warn, spelled without that."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _cov(input: Tensor, *, correction: int = 1, fweights: Any = None, aweights: Any = None) -> Tensor:
    x = input.reshape(1, -1) if input.ndim < 2 else input
    x = x if x.is_floating_point() or x.is_complex() else x.to(torch.get_default_dtype())
    weights = torch.ones_like(x[0].real)
    for given in (fweights, aweights):
        weights = weights if given is None else weights * given
    total = weights.sum()
    lost = correction if aweights is None else correction * (weights * aweights).sum() / total
    centred = x - (x * weights).sum(1, keepdim=True) / total
    result = centred @ (centred * weights).mT.conj() / (total - lost).clamp(min=0)
    return result.reshape(()) if x.shape[0] == 1 else result


def _corrcoef(input: Tensor) -> Tensor:
    covariance = _cov(input)
    if not covariance.ndim:
        return covariance / covariance
    spread = covariance.diagonal().real.sqrt()
    result = covariance / spread[:, None] / spread
    return (
        torch.complex(result.real.clamp(-1, 1), result.imag.clamp(-1, 1))
        if result.is_complex()
        else result.clamp(-1, 1)
    )


def _combinations(input: Tensor, r: int = 2, with_replacement: bool = False) -> Tensor:
    choose = itertools.combinations_with_replacement if with_replacement else itertools.combinations
    places = torch.tensor(list(choose(range(len(input)), r)), dtype=torch.int64)
    return input[places.reshape(-1, r)] if r else input.new_empty(0)


def _allclose(input: Tensor, other: Tensor, *rest: Any, **options: Any) -> Any:
    return torch.isclose(input, other, *rest, **options).all().item()


def _equal(input: Tensor, other: Tensor) -> Any:
    if input.ndim != other.ndim or input.shape != other.shape:
        return False
    return (input == other).all().item()


_OWN: dict[str, Callable[..., Any]] = {"cov": _cov, "corrcoef": _corrcoef, "allclose": _allclose, "equal": _equal}
SPELLINGS = {getattr(owner, name): own for name, own in _OWN.items() for owner in (torch, Tensor)}
SPELLINGS[torch.combinations] = _combinations
