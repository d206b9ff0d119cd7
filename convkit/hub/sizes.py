"""Refuse settings that ask for more than a machine has, before transformers acts on them."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack
from typing import Any

import torch
from torch.nn.modules import module as modules

from convkit.system import limits

_LAYERS = re.compile(r"(^|_)(n?layers?|depths?|blocks|stages|repeats)($|_(per|in)_)|^(num|n)_block$")
_LABELS = re.compile(r"^_?(num|n)_(labels|classes)$")
_SIZE = re.compile(
    r"size|dim|^(num|n|d)_|_num$|len|positions|channels|heads|groups|width|height|window|shape|rank|bins"
)
_NO_SIZE = re.compile(r"param|train|step|total|_edge$|pixels$|model_max_length|^max_len$")
_SIDES = (
    "size",
    "crop_size",
    "pad_size",
    "height",
    "width",
    "shortest_edge",
    "size_divisor",
    "max_height",
    "max_width",
)


def check_config(settings: Mapping[str, Any], file: object) -> None:
    """Check what a config acts on as soon as it is made: it lists its layers, and names its labels."""
    for path, key, numbers in _numbers(settings):
        subject = f"{file}, at {path},"
        if _LAYERS.search(key) or key == "attention_types":  # GPT-Neo repeats a pattern of layers
            listed = key.endswith(("depths", "blocks", "repeats")) or "_per_" in key  # else a list names layers
            limits.CONFIG_LAYERS.check(sum(numbers) if listed else max(numbers), subject)
        elif _LABELS.search(key):
            limits.CONFIG_LABELS.check(max(numbers), subject)
        elif _SIZE.search(key) and not _NO_SIZE.search(key):
            limits.CONFIG_SIZE.check(max(numbers), subject)


def check_processor(settings: Mapping[str, Any], file: object) -> None:
    """Check the settings of a tokenizer, an image processor or a feature extractor."""
    check_config(settings, file)
    for path, key, numbers in _numbers(settings):
        if key in _SIDES and not (key == "shortest_edge" and "merge_size" in str(settings)):  # there it is an area
            limits.IMAGE_SIDE.check(max(numbers), f"{file}, at {path},")
    own = {key: max(numbers) for _, key, numbers in _numbers(settings)}
    for keys in (
        ("chunk_length", "sampling_rate"),
        ("n_fft", "feature_size"),
        ("max_length", "num_mel_bins"),
        ("pad_to_multiple_of",),
    ):
        limits.CONFIG_SIZE.check(math.prod(own.get(key, 1) for key in keys), f"{file}, at {' × '.join(keys)},")


def check_model(build: Callable[[], torch.nn.Module], stored: int, name: object) -> None:
    """Build the model without memory. transformers would allocate whatever `stored` bytes of checkpoint lack."""
    subject = f"The model that the config of {name} describes"
    thread, parts = threading.get_ident(), 0

    def count(*registered: Any) -> None:
        nonlocal parts
        if threading.get_ident() == thread:  # torch's hooks are the whole process's
            parts += 1
            limits.CONFIG_PARTS.check(parts, subject)

    with ExitStack() as stack:
        stack.enter_context(modules.register_module_module_registration_hook(count))
        stack.enter_context(modules.register_module_parameter_registration_hook(count))
        stack.enter_context(torch.device("meta"))
        model = build()
    weights = sum(weight.numel() for weight in model.parameters())
    limits.CONFIG_FRESH.check(weights - 2 * stored, subject)  # the densest checkpoints take half a byte a weight
    limits.UNBACKED_BYTES.check(sum(buffer.nbytes for buffer in model.buffers()) - stored, subject)


def _numbers(settings: Mapping[str, Any]) -> Iterator[tuple[str, str, list[int]]]:
    """The numbers under each key at any depth, with the key's path."""
    pending: list[tuple[str, Any]] = [("", settings)]
    while pending:
        prefix, mapping = pending.pop()
        for key, value in mapping.items():
            numbers, items = [], [value]
            while items:
                item = items.pop()
                if isinstance(item, list):
                    items += item
                elif isinstance(item, Mapping) and key not in ("label2id", "id2label"):
                    pending.append((f"{prefix}{key}.", item))
                elif isinstance(item, int) or (isinstance(item, float) and math.isfinite(item)):
                    numbers.append(max(0, int(item)))
            if numbers:
                yield f"{prefix}{key}", key, numbers
