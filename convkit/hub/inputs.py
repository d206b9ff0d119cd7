"""A model's usual inputs: their names, their dynamic axes, and examples made from its config."""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any

import torch

from convkit.formats.torch.axes import Axis
from convkit.system.errors import ConvkitError
from convkit.system.limits import MADE_UP

_PER_TOKEN = ("input_ids", "attention_mask", "token_type_ids", "position_ids", "langs", "global_attention_mask")
_LAYOUTS: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(_PER_TOKEN, ("batch", "sequence")),
    "bbox": ("batch", "sequence", ""),
    "inputs_embeds": ("batch", "sequence", ""),
    "decoder_input_ids": ("batch", "decoder_sequence"),
    "decoder_attention_mask": ("batch", "decoder_sequence"),
    "encoder_hidden_states": ("batch", "encoder_sequence", ""),
    "encoder_attention_mask": ("batch", "encoder_sequence"),
    "visual_feats": ("batch", "regions", ""),
    "visual_pos": ("batch", "regions", ""),
    "visual_attention_mask": ("batch", "regions"),
    "pixel_values": ("batch", "", "", ""),
    "pixel_mask": ("batch", "mask_height", "mask_width"),
    "input_values": ("batch", "samples"),
    "input_features": ("batch", "", ""),
    "mems": ("", "memory", "batch", ""),
}
"""The name of each axis of each input; a fixed axis has none."""
_SIZES = {"batch": 2, "images": 2, "choices": 3, "sequence": 12, "decoder_sequence": 5, "encoder_sequence": 7}
_SIZES |= {"regions": 6, "memory": 7, "samples": 8000}
_ONE_SEGMENT = ("roberta", "xlm-roberta", "camembert", "longformer")
"""Their tokenizers give no `token_type_ids`, whatever the config says."""


class Interface:
    """What a model takes, as far as its signature and config tell."""

    def __init__(self, model: Any) -> None:
        self.model, self.config = model, model.config
        self.kind = type(model).__name__
        self.signature = inspect.signature(model.forward)
        self.parameters = [name for name, p in self.signature.parameters.items() if p.kind is not p.VAR_KEYWORD]
        self.main = model.main_input_name if isinstance(model.main_input_name, str) else model.main_input_name[0]
        self.text, self.vision = (
            self._part(*names) for names in (("text_config", "decoder"), ("vision_config", "encoder"))
        )
        self.image_size: tuple[int, int] | None = None
        """What the model's processor makes, which need not be what its config was trained at."""
        self.any_size = not any(hasattr(self.vision, key) for key in ("num_attention_heads", "num_heads"))
        """Whether images may have any size. Only attention can tie a network to one."""
        self.two_towers = hasattr(model, "get_text_features") and hasattr(model, "get_image_features")

    def _part(self, *names: str) -> Any:
        parts = (getattr(self.config, name, None) for name in names)
        return next((part for part in parts if hasattr(part, "model_type")), self.config)

    def default_names(self) -> list[str]:
        """The inputs that the model's processor would give, and those that it cannot run without."""
        names = {self.main}
        if self.two_towers:
            names |= {"input_ids", "pixel_values"}
        if "pixel_values" in names:
            names.add("pixel_mask")
        if "input_ids" in names:
            names |= {"attention_mask", "visual_feats", "visual_pos"}
            if getattr(self.config, "type_vocab_size", 0) > 1 and self.config.model_type not in _ONE_SEGMENT:
                names.add("token_type_ids")
        if self.config.is_encoder_decoder and not self.kind.endswith(("Classification", "QuestionAnswering")):
            names.add("decoder_input_ids")
        if self.config.model_type == "transfo-xl":
            names.add("mems")
        return self.in_order(names)

    def in_order(self, names: Iterable[str]) -> list[str]:
        """Those of `names` that the model takes: the main input, the mask, then the others as in its signature."""
        taken = [name for name in self.parameters if name in set(names)]
        return sorted(taken, key=lambda name: (name != self.main, name != "attention_mask"))

    def layout(self, name: str) -> tuple[str, ...]:
        """The names of an input's axes; empty if the input is not a usual one."""
        layout = _LAYOUTS.get(name, ())
        if name == "attention_mask" and self.main not in ("input_ids", "input_values") and not self.two_towers:
            return ("batch", "")
        if name == "attention_mask" and self.main == "input_values":
            return self.layout(self.main)
        if name == "input_values" and hasattr(self.config, "num_mel_bins"):
            return ("batch", "", "")
        if name in ("pixel_values", "pixel_mask"):
            free = ("", "height", "width") if name == "pixel_values" else layout[1:]
            return ("images" if self.two_towers else "batch", *(axis if self.any_size else "" for axis in free))
        if self.kind.endswith("MultipleChoice") and "sequence" in layout:
            return ("batch", "choices", *layout[1:])
        return layout

    def axes(self, inputs: Mapping[str, Any]) -> dict[str, dict[int, Axis]]:
        """The dynamic axes of `inputs`. One that the model's code fixes is noted, and is no error."""
        tensors = {name: data for name, data in inputs.items() if isinstance(data, torch.Tensor) and data.ndim}
        sizes = self.sizes(tensors)
        first = next(iter(tensors.values()), None)
        sizes.setdefault("batch", 0 if first is None else len(first))
        found = {}
        for name, tensor in tensors.items():
            layout = self.layout(name)
            if len(layout) != tensor.ndim:
                square = name == "attention_mask" and tensor.ndim > 2
                layout = ("batch", *[""] * (tensor.ndim - 3), "sequence", "sequence") if square else ("batch",)
            pairs = enumerate(zip(layout, tensor.shape, strict=False))
            found[name] = {i: Axis(axis, required=False) for i, (axis, size) in pairs if sizes.get(axis) == size}
        return found

    def sizes(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        """The size that `inputs` give each named axis."""
        sizes: dict[str, int] = {}
        for name, data in inputs.items():
            if isinstance(data, torch.Tensor) and data.ndim == len(self.layout(name)):
                sizes = {axis: size for axis, size in zip(self.layout(name), data.shape, strict=True) if axis} | sizes
        return sizes

    def completed(self, names: Iterable[str], given: Mapping[str, Any]) -> dict[str, Any]:
        """The inputs called `names`: those that are `given`, and examples that fit them for the rest."""
        sizes = _SIZES.copy()
        positions = getattr(self.text, "max_position_embeddings", None) or -1
        if positions > 0:  # leave room for the second size
            sizes["sequence"] = max(2, min(sizes["sequence"], positions // 2 - 1))
        sizes |= self.sizes(given)
        random = torch.Generator().manual_seed(0)
        if "pixel_mask" in (names := list(names)) and "pixel_values" in given:
            pixels = given["pixel_values"]
            given = {"pixel_mask": torch.ones(len(pixels), *pixels.shape[-2:], dtype=torch.int64), **given}
        return {name: given[name] if name in given else self._example(name, sizes, random) for name in names}

    def _example(self, name: str, sizes: dict[str, int], random: torch.Generator) -> torch.Tensor:
        try:
            fixed = iter(self._fixed_sizes(name))
            shape = [sizes[axis] if axis in sizes else next(fixed) for axis in _required(self.layout(name))]
            MADE_UP.check(math.prod(shape), f"{self.kind}, whose config makes {name} {shape},", "Pass inputs.")
            if name.endswith("input_ids"):
                return self._token_ids(name, shape, random)
        except (AttributeError, LookupError, StopIteration, TypeError):
            raise ConvkitError(
                f"{self.kind} needs example inputs: its config does not say what {name!r} looks like. "
                f"Pass them, as in ck.load(model, {{{name!r}: tensor}})."
            ) from None
        if name.endswith("mask"):
            return torch.full(shape, int(name != "global_attention_mask"))
        if name == "position_ids":
            return torch.arange(shape[-1]).expand(shape).clone()
        if name in ("token_type_ids", "langs"):
            kinds = getattr(self.config, "n_langs" if name == "langs" else "type_vocab_size", 1)
            return (torch.arange(shape[-1]) * max(1, min(kinds, 2)) // shape[-1]).expand(shape).clone()
        if name == "bbox":  # sorted, so that no box has a negative width or height
            limit = min(1000, getattr(self.config, "max_2d_position_embeddings", 1000))
            return torch.randint(limit, shape, generator=random).sort().values
        return torch.randn(shape, generator=random).to(next(self.model.parameters()).dtype)

    def _fixed_sizes(self, name: str) -> tuple[int, ...]:
        config = self.config
        match name:
            case "pixel_values":
                side = self.image_size or getattr(self.vision, "image_size", None) or 224
                return (getattr(self.vision, "num_channels", 3), *((side, side) if isinstance(side, int) else side))
            case "pixel_mask":
                return self._fixed_sizes("pixel_values")[1:]
            case "input_features":
                return config.num_mel_bins, 2 * config.max_source_positions
            case "input_values" if hasattr(config, "num_mel_bins"):
                return config.max_length, config.num_mel_bins
            case "attention_mask" if self.main == "input_features":
                return self._fixed_sizes(self.main)[1:]
            case "bbox":
                return (4,)
            case "visual_feats":
                return (config.visual_feat_dim,)
            case "visual_pos":
                return (config.visual_pos_dim,)
            case "mems":
                return config.n_layer, config.d_model
            case "inputs_embeds":
                return (self.model.get_input_embeddings().embedding_dim,)
            case "encoder_hidden_states":
                return (self.text.hidden_size,)
        return ()

    def _token_ids(self, name: str, shape: list[int], random: torch.Generator) -> torch.Tensor:
        """Ordinary tokens; special ones stand only where a model looks for them."""
        size = self.text.vocab_size
        special: dict[str, Any] = {
            kind: getattr(self.text, f"{kind}_token_id", None) for kind in ("pad", "bos", "eos", "decoder_start")
        }
        special = {kind: token for kind, token in special.items() if isinstance(token, int) and 0 <= token < size}
        ordinary = torch.arange(size)
        ordinary = ordinary[~torch.isin(ordinary, torch.tensor(list(special.values()), dtype=torch.int64))]
        ids = ordinary[torch.randint(len(ordinary), shape, generator=random)]
        if name == "decoder_input_ids":
            ids[..., 0] = special.get("decoder_start", special.get("pad", 0))
        elif "eos" in special and (self.config.is_encoder_decoder or self.two_towers):
            ids[..., -1] = special["eos"]
        return ids


def _required(layout: tuple[str, ...]) -> tuple[str, ...]:
    if not layout:
        raise LookupError("not a usual input")
    return layout
