"""Sentences, images and audio as tensors, through the model's own processors."""

from __future__ import annotations

import os
import wave
from collections.abc import Callable, Collection, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from convkit.hub import sizes
from convkit.hub.inputs import Interface
from convkit.hub.repository import Repository, quiet, read_settings
from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import as_path
from convkit.system.limits import PARSED_BYTES

_KINDS = {"input_ids": "text", "pixel_values": "images", "input_values": "audio", "input_features": "audio"}
_KEYS = {"text": "text", "question": "text", "image": "images", "images": "images", "audio": "audio"}
_KEYS |= {"text_pair": "pair", "context": "pair", "raw": "audio", "array": "audio", "sampling_rate": "rate"}


class Processors:
    """A model's tokenizer, image processor and feature extractor, each loaded when it is needed."""

    def __init__(self, name: str, interface: Interface, find: Callable[[], Repository | None]) -> None:
        self.name, self.interface, self._find = name, interface, find
        self._loaded: dict[str, Any] = {}

    @cached_property
    def repository(self) -> Repository | None:
        """Where the model came from, if that is known."""
        return self._find()

    @property
    def tokenizer(self) -> Any:
        """Raises if the model has none."""
        with quiet():
            return self._load("AutoTokenizer", "tokenizer")

    def fresh_tokenizer(self) -> Any:
        """One that no call has given a padding token or a length."""
        return Processors(self.name, self.interface, lambda: self.repository).tokenizer

    def image_size(self) -> tuple[int, int] | None:
        """The height and the width of all that the image processor makes, if its settings fix them."""
        if self.repository is None or "pixel_values" not in self.interface.parameters:
            return None
        if (path := self.repository.file("preprocessor_config.json")) is None:
            return None
        sizes.check_processor(settings := read_settings(path), path)
        crops = settings.get("do_center_crop")
        size = settings.get("crop_size") if crops else settings.get("size") if settings.get("do_resize", True) else None
        if crops and isinstance(size, int):
            return size, size
        return (size["height"], size["width"]) if isinstance(size, dict) and {"height", "width"} <= {*size} else None

    def encode(self, inputs: Any) -> dict[str, Any] | None:
        """Tensors by input name; None if `inputs` are tensors or numbers already."""
        raw, tensors = self._sorted(inputs)
        if not raw:
            return None
        try:
            with quiet():
                made: dict[str, Any] = {}
                if {"images", "text"} <= raw.keys() and hasattr(self.interface.config, "image_token_id"):
                    both = {
                        "images": [_image(item) for item in _listed(raw.pop("images"))],
                        "text": _listed(raw.pop("text")),
                    }
                    made |= self._load("AutoProcessor", "processor")(**both, padding=True, return_tensors="pt")
                if "images" in raw:
                    images = [_image(item) for item in _listed(raw["images"])]
                    made |= self._load("AutoImageProcessor", "image processor")(images, return_tensors="pt")
                if "audio" in raw:
                    made |= self._audio(raw["audio"], raw.get("rate"))
                if "text" in raw:
                    made |= self._text(_listed(raw["text"]), raw.get("pair"))
        except ConvkitError:
            raise
        except Exception as error:
            raise ConvkitError(f"The processor of {self.name} cannot take these inputs: {first_line(error)}") from error
        dtype = next(self.interface.model.parameters()).dtype
        return {name: data.to(dtype) if data.is_floating_point() else data for name, data in made.items()} | tensors

    def made_up(self, names: Collection[str]) -> dict[str, Any]:
        """Raw inputs of each kind that `names` call for: sentences of two lengths, an oblong image, a sound."""
        random = np.random.default_rng(0)
        samples = {
            "text": ["A short one.", "The second sentence is longer, so that the first is padded."],
            "images": [Image.fromarray(random.integers(0, 256, (60, 80, 3), np.uint8))],
            "audio": [random.uniform(-0.3, 0.3, 12_000).astype(np.float32)],
        }
        return {_KINDS[name]: samples[_KINDS[name]] for name in names if name in _KINDS}

    def _sorted(self, inputs: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """The raw inputs by kind, and the tensors that came with them."""
        if isinstance(inputs, Mapping):
            keys = [key for key in inputs if key in _KEYS and key not in self.interface.parameters]
            rest = {key: data for key, data in inputs.items() if key in self.interface.parameters}
            return {_KEYS[key]: inputs[key] for key in keys}, rest
        kind = _KINDS.get(self.interface.main, "text")
        first: Any = next(iter(_listed(inputs)), None)
        if kind == "text" and isinstance(first, (tuple, list)) and first and isinstance(first[0], str):
            return {kind: inputs}, {}
        if isinstance(first, Image.Image) or (kind == "images" and _is_array(first) and "uint8" in str(first.dtype)):
            return {"images": inputs}, {}
        if kind == "audio" and (isinstance(first, Mapping) or (_is_array(first) and first.ndim == 1)):
            return {kind: inputs}, {}
        return ({kind: inputs} if isinstance(first, (str, os.PathLike)) else {}), {}

    def _text(self, texts: list[Any], pairs: Any) -> dict[str, Any]:
        tokenizer = self._load("AutoTokenizer", "tokenizer")
        if tokenizer.pad_token is None:
            tokenizer.pad_token = tokenizer.eos_token or tokenizer.unk_token
        limits = (tokenizer.model_max_length, getattr(self.interface.text, "max_position_embeddings", None) or -1)
        longest = min(limit for limit in (*limits, 2**31) if limit > 0)
        if pairs is None and not isinstance(texts[0], str):
            texts, pairs = map(list, zip(*texts, strict=True))
        pairs = pairs and _listed(pairs)
        made = tokenizer(texts, pairs, padding=True, truncation=True, max_length=longest, return_tensors="pt")
        one_question = self.interface.kind.endswith("MultipleChoice")
        return {name: data[None] if one_question else data for name, data in made.items()}

    def _audio(self, clips: Any, rate: int | None) -> dict[str, Any]:
        extractor = self._load("AutoFeatureExtractor", "feature extractor")
        wanted = extractor.sampling_rate
        samples = [_resampled(*_clip(clip, rate or wanted), wanted) for clip in _listed(clips)]
        padding = {"padding": True} if self.interface.layout(self.interface.main)[-1] else {}
        return dict(extractor(samples, sampling_rate=wanted, return_tensors="pt", **padding))

    def _load(self, auto: str, what: str) -> Any:
        if auto in self._loaded:
            return self._loaded[auto]
        problem = f"{self.name} has no {what}, so its inputs must be tensors"
        if self.repository is None:
            raise ConvkitError(f"{problem}: it was not loaded from a folder or from the Hub.")
        for path in self.repository.companions():
            PARSED_BYTES.check(path.stat().st_size, path)
            if path.name.endswith(("processor_config.json", "tokenizer_config.json")):
                sizes.check_processor(read_settings(path), path)
        try:
            processor = getattr(transformers, auto).from_pretrained(self.repository.location, **self.repository.options)
        except Exception as error:
            raise ConvkitError(f"{problem}: {first_line(error)}") from error
        # With no vocabulary file, transformers makes a tokenizer that knows the special tokens alone.
        if what == "tokenizer" and len(processor) <= len(processor.all_special_tokens) + 1:
            raise ConvkitError(f"{problem}. Save the tokenizer into the same folder to pass sentences.")
        return self._loaded.setdefault(auto, processor)


def _is_array(item: Any) -> bool:
    return isinstance(item, (np.ndarray, torch.Tensor))


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, (list, tuple)) else [items]


def _file(item: Any, what: str) -> Path:
    path = as_path(item)
    if not os.path.isfile(path):
        raise ConvkitError(f"The model takes {what}, and {str(item)[:80]!r} is not a file.")
    return path


def _image(item: Any) -> Any:
    if isinstance(item, (str, os.PathLike)):
        with Image.open(_file(item, "images")) as image:
            return image.convert("RGB")
    return item.convert("RGB") if isinstance(item, Image.Image) else item


def _clip(item: Any, rate: int) -> tuple[Array, int]:
    """Mono samples and their rate, from an array, a dict as `datasets` gives, or a PCM WAV file."""
    if isinstance(item, Mapping):
        return _clip(item["array" if "array" in item else "raw"], item.get("sampling_rate", rate))
    if not isinstance(item, (str, os.PathLike)):
        samples = np.asarray(item)
        return (samples / -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else samples), rate
    with wave.open(str(_file(item, "audio"))) as file:
        width, data = file.getsampwidth(), np.frombuffer(file.readframes(file.getnframes()), np.uint8)
        if width == 1:
            samples = data / 128 - 1
        else:  # widened to 32 bits, since NumPy has no type for 24
            samples = np.pad(data.reshape(-1, width), ((0, 0), (4 - width, 0))).view("<i4") / 2**31
        return samples.reshape(-1, file.getnchannels()).mean(1), file.getframerate()


def _resampled(samples: Array, rate: int, wanted: int) -> Array:
    if rate != wanted:
        length = round(len(samples) * wanted / rate)
        samples = np.fft.irfft(np.fft.rfft(samples), length) * length / len(samples)
    return samples.astype(np.float32)
