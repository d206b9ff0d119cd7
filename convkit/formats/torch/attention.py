"""Attention at dynamic scales, and the fused kernels that TorchScript of torch's own layers calls."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from convkit.formats.torch import compat

_PADDING = 1  # the type of a mask with a row for each sequence


def _scaled_dot_product(query: Tensor, *rest: Any, **options: Any) -> Tensor:
    if isinstance(options.get("scale"), (torch.SymInt, torch.SymFloat)):
        query, options["scale"] = query * options["scale"], 1.0
    return F.scaled_dot_product_attention(query, *rest, **options)


def _multi_head(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    width: int,
    heads: int,
    qkv_weight: Tensor,
    qkv_bias: Tensor,
    weight: Tensor,
    bias: Tensor,
    mask: Tensor | None = None,
    need_weights: bool = True,
    average: bool = True,
    mask_type: int | None = None,
) -> tuple[Tensor, Tensor | None]:
    parts = zip((query, key, value), qkv_weight.chunk(3), qkv_bias.chunk(3), strict=True)
    q, k, v = (F.linear(*each).unflatten(-1, (heads, width // heads)).transpose(1, 2) for each in parts)
    scores = q * (width // heads) ** -0.5 @ k.transpose(-1, -2)
    if mask is not None:
        scores = scores.masked_fill((mask[:, None, None] if mask_type == _PADDING else mask).bool(), -torch.inf)
    shares = scores.softmax(-1)
    result = F.linear((shares @ v).transpose(1, 2).flatten(2), weight, bias)
    return result, None if not need_weights else shares.mean(1) if average else shares


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    projections, (is_gelu, norm_first, eps), norms, dense, masking = (
        rest[:4],
        rest[4:7],
        rest[7:11],
        rest[11:15],
        rest[15:],
    )
    mask, mask_type = (*masking, None, None)[:2]

    def attend(x: Tensor) -> Tensor:
        return _multi_head(x, x, x, width, heads, *projections, mask, False, False, mask_type)[0]  # type: ignore[call-arg]

    def feed_forward(x: Tensor) -> Tensor:
        hidden = F.linear(x, *dense[:2])
        return F.linear(F.gelu(hidden) if is_gelu else hidden.relu(), *dense[2:])

    for block, (weight, bias) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = x + block(F.layer_norm(x, [width], weight, bias, eps))
        else:
            x = F.layer_norm(x + block(x), [width], weight, bias, eps)
    return x


SPELLINGS: dict[Any, Callable[..., Any]] = {
    F.scaled_dot_product_attention: _scaled_dot_product,
    compat.function("_native_multi_head_attention"): _multi_head,
    compat.function("_transformer_encoder_layer_fwd"): _encoder_layer,
}
