"""From a vector for each token to one for the text, as sentence-transformers and classifiers do it."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn

EMBEDDING = "sentence_embedding"


def _at(tokens: Tensor, places: Tensor) -> Tensor:
    return tokens.gather(1, places[:, None, None].expand(-1, 1, tokens.shape[2]))[:, 0]


def _places(mask: Tensor) -> Tensor:
    """Each token's place, counted from 1; 0 for padding."""
    return (mask != 0) * torch.arange(1, mask.shape[1] + 1, device=mask.device)


def _weighted(tokens: Tensor, weights: Tensor, power: float = 1.0) -> Tensor:
    weights = weights[..., None].to(tokens.dtype)
    return (tokens * weights).sum(1) / weights.sum(1).clamp(min=1e-9) ** power


POOLINGS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "cls": lambda tokens, mask: _at(tokens, mask.int().argmax(1)),
    "max": lambda tokens, mask: tokens.masked_fill(mask[..., None] == 0, -torch.inf).amax(1),
    "mean": _weighted,
    "mean_sqrt_len_tokens": lambda tokens, mask: _weighted(tokens, mask, 0.5),
    "weightedmean": lambda tokens, mask: _weighted(tokens, _places(mask) - mask * mask.int().argmax(1, keepdim=True)),
    "lasttoken": lambda tokens, mask: _at(tokens * mask[..., None], _places(mask).int().argmax(1)),
}
"""By sentence-transformers' names, in the order in which its older configs join them."""


class Normalize(nn.Module):
    """Scales each vector to length 1."""

    def forward(self, x: Tensor) -> Tensor:
        return nn.functional.normalize(x, dim=-1)


class SentenceHead(nn.Module):
    """One or more poolings side by side, and the layers after them, and the first `width` of the result."""

    def __init__(self, modes: Sequence[str], layers: Sequence[nn.Module], width: int | None) -> None:
        super().__init__()
        self.modes, self.layers, self.width = modes, nn.Sequential(*layers), width

    def forward(self, tokens: Tensor, mask: Tensor | None) -> Tensor:
        mask = torch.ones_like(tokens[..., 0], dtype=torch.int64) if mask is None else mask
        pooled: Tensor = self.layers(torch.cat([POOLINGS[mode](tokens, mask) for mode in self.modes], -1))
        return pooled if self.width is None else pooled[:, : self.width]


def add_embedding(model: nn.Module, head: SentenceHead) -> None:
    """Make `model` give `sentence_embedding` after its own outputs. Its signature and its layers' names stay."""
    model.sentence_head = head.eval()
    model.register_forward_hook(_with_embedding, with_kwargs=True)


def classify_by_mask(model: Any) -> None:
    """Make a classifier that reads each row's last place read its last token that is no padding."""
    model.base_model.register_forward_hook(_last_token_everywhere, with_kwargs=True)


def _with_embedding(model: Any, args: Any, kwargs: Any, output: Any) -> dict[str, Any]:
    return {**output, EMBEDDING: model.sentence_head(output[0], _mask(model, args, kwargs))}


def _last_token_everywhere(body: Any, args: Any, kwargs: Any, output: Any) -> None:
    if (mask := _mask(body, args, kwargs)) is not None and mask.ndim == 2:
        tokens = output.last_hidden_state
        output.last_hidden_state = _at(tokens, _places(mask).int().argmax(1))[:, None].expand_as(tokens)


def _mask(model: nn.Module, args: Any, kwargs: dict[str, Any]) -> Tensor | None:
    given = dict(zip(inspect.signature(model.forward).parameters, args, strict=False)) | kwargs
    return given.get("attention_mask")
