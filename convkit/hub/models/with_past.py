"""A causal language model whose KV cache is plain tensors, under the names that Optimum uses."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import nn
from transformers import DynamicCache

PAST = "past_key_values"


class WithPast(nn.Module):
    """Takes `past_key_values.<layer>.key` and `.value`; gives `logits` and `present.<layer>.key` and `.value`."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model
        self.cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else PAST

    def forward(self, **inputs: torch.Tensor) -> dict[str, torch.Tensor]:
        # With no config, every layer keeps its whole past, and a sliding window is left to the mask.
        cache = DynamicCache()
        layer = 0
        while f"{PAST}.{layer}.key" in inputs:
            cache.update(inputs.pop(f"{PAST}.{layer}.key"), inputs.pop(f"{PAST}.{layer}.value"), layer)
            layer += 1
        outputs = {"logits": self.model(**inputs, **{self.cache_argument: cache}, use_cache=True).logits}
        for layer, (key, value, *_) in enumerate(cache):
            outputs |= {f"present.{layer}.key": key, f"present.{layer}.value": value}
        return outputs
