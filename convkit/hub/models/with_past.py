"""The steps of generation as modules whose KV cache is plain tensors, under the names that Optimum uses."""

from __future__ import annotations

import inspect
from typing import Any

import torch
from torch import Tensor, nn
from transformers import DynamicCache, DynamicLayer, EncoderDecoderCache
from transformers.modeling_outputs import BaseModelOutput

PAST = "past_key_values"


class _Step(nn.Module):
    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model, self.training = model, model.training
        self.cache_argument = "cache" if "cache" in inspect.signature(model.forward).parameters else PAST


def _cache(inputs: dict[str, Tensor], kind: str = "") -> DynamicCache:
    """Take the past out of `inputs`. With no config, each layer keeps all, and a sliding window is left to the mask."""
    cache = DynamicCache()
    while (name := f"{PAST}.{len(cache.layers)}{kind}") + ".key" in inputs:
        layer = DynamicLayer()  # its `update` would copy the past, by joining it to nothing
        layer.keys, layer.values = inputs.pop(f"{name}.key"), inputs.pop(f"{name}.value")
        layer.device, layer.is_initialized = layer.keys.device, True
        cache.layers.append(layer)
    return cache


def _present(caches: dict[str, DynamicCache]) -> dict[str, Tensor]:
    outputs: dict[str, Tensor] = {}
    for layer, held in enumerate(zip(*caches.values(), strict=True)):
        for kind, (key, value, *_) in zip(caches, held, strict=True):
            outputs |= {f"present.{layer}{kind}.key": key, f"present.{layer}{kind}.value": value}
    return outputs


class WithPast(_Step):
    """Takes `past_key_values.<layer>.key` and `.value`; gives `logits` and `present.<layer>.key` and `.value`."""

    def __init__(self, model: Any, restart: int | None = None) -> None:
        """A text that outgrows `restart` tokens gets other rotary positions, which spoils the keys made before."""
        super().__init__(model)
        self.restart = restart

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        cache = _cache(inputs)
        past, new = cache.get_seq_length(), inputs["input_ids" if "input_ids" in inputs else "inputs_embeds"].shape[1]
        if self.restart and (past > 0) & (past <= self.restart) & (past + new > self.restart):
            raise ValueError(f"Past {self.restart} tokens, give the whole text again with an empty cache.")
        if "attention_mask" in inputs and inputs["attention_mask"].ndim == 2:
            # transformers pads or cuts a mask of another length, and each of those ways would be captured too.
            inputs["attention_mask"] = inputs["attention_mask"].index_select(1, torch.arange(past + new))
        logits = self.model(**inputs, **{self.cache_argument: cache}, use_cache=True).logits
        return {"logits": logits} | _present({"": cache})


class Encoder(_Step):
    """The first half of an encoder-decoder."""

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        return {"last_hidden_state": self.model.get_encoder()(**inputs)[0]}


class Decoder(_Step):
    """The second half. It takes its own past, and gives that with the keys and values of its cross-attention."""

    def forward(self, **inputs: Tensor) -> dict[str, Tensor]:
        caches = {".decoder": _cache(inputs, ".decoder"), ".encoder": DynamicCache()}
        given: dict[str, Any] = {self.cache_argument: EncoderDecoderCache(*caches.values())}
        given["encoder_outputs"] = BaseModelOutput(inputs.pop("encoder_hidden_states"))
        if "encoder_attention_mask" in inputs:
            given["attention_mask"] = inputs.pop("encoder_attention_mask")
        return {"logits": self.model(**inputs, **given, use_cache=True).logits} | _present(caches)


class VisionEncoder(_Step):
    """Each image as the embeddings that take the place of its tokens, as LLaVA makes them.

    The model's own `get_image_features` ends in a list of images, which would fix their number.
    """

    def forward(self, pixel_values: Tensor) -> dict[str, Tensor]:
        body, config = self.model.model, self.model.config
        states = body.vision_tower(pixel_values, output_hidden_states=True).hidden_states
        layers, first = config.vision_feature_layer, int(config.vision_feature_select_strategy == "default")
        chosen = [states[layer][:, first:] for layer in ([layers] if isinstance(layers, int) else layers)]
        return {"image_features": body.multi_modal_projector(torch.cat(chosen, -1))}


class EmbedTokens(_Step):
    """The embeddings of tokens. The caller puts the images' features among them."""

    def forward(self, input_ids: Tensor) -> dict[str, Tensor]:
        return {"token_embeds": self.model.get_input_embeddings()(input_ids)}
