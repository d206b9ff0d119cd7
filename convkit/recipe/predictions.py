"""A model's outputs in the terms of its task: labels, tokens, an answer or a transcript."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from PIL import Image

from convkit.comparison.parity import Parity
from convkit.ir.graph import Array, Tensors
from convkit.mapping.source import GraphSource, Source
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import as_path

Reading = list[tuple[str, float | None]]
"""Things that the model says, each with its probability or its value. Generated text has neither."""
_SHOWN = 5
_RAW = {"input_ids": "text", "pixel_values": "image", "input_values": "audio", "input_features": "audio"}


def raw_kinds(source: Source) -> list[str]:
    """Which of `text`, `context`, `image` and `audio` the model takes as they are."""
    if not hasattr(source, "processors") and not _is_demo(source):
        return []
    kinds = [_RAW[value.name] for value in source.graph.inputs if value.name in _RAW]
    return [*kinds, "context"] if _head(source).endswith("QuestionAnswering") else kinds


def as_inputs(source: Source, raw: Mapping[str, str]) -> Any:
    """Inputs for `verify`. The demos have no processor, so they read a sentence's bytes and an image's pixels."""
    if not _is_demo(source):
        return dict(raw)
    if "text" in raw:
        ids = np.array([list(raw["text"].encode())[:512]], np.int64)
        return {"input_ids": ids, "attention_mask": np.ones_like(ids)}
    try:
        with Image.open(as_path(raw["image"])) as image:
            pixels = np.asarray(image.convert("RGB").resize((32, 32)), np.float32)
    except OSError as error:
        raise ConvkitError(f"Cannot read {raw['image']} as an image: {error.strerror or first_line(error)}") from error
    return {"pixel_values": pixels.transpose(2, 0, 1)[None] / 128 - 1}


def both_sides(parity: Parity, extra: int) -> tuple[bool, Reading, Reading]:
    """On one of a parity's `extra_inputs`: whether the outputs agree, and what each side says."""
    source, case = parity.conversion.source, f"extra {extra + 1}"
    assert isinstance(source, GraphSource)
    feeds = source.cases(parity.options.extra_inputs[extra])[0].feeds
    pairs = {o.name: parity.replay.output(o.name, case) for o in parity.outputs}
    ok = all(check.ok for output in parity.outputs for check in output.checks if check.case == case)
    for each in (each for each in parity.generations if each.case == f"generation from {case}"):
        ok &= each.first_failure(parity.tolerance) is None
        return ok, [(text, None) for text in each.source_texts], [(text, None) for text in each.texts]
    return (
        ok,
        read(source, feeds, {n: p[0] for n, p in pairs.items()}),
        read(source, feeds, {n: p[1] for n, p in pairs.items()}),
    )


def read(source: Source, feeds: Tensors, outputs: Tensors) -> Reading:
    """What `outputs` say about the first row of the batch."""
    name = next((name for name in ("logits", "logits_per_image") if name in outputs), next(iter(outputs)))
    first = outputs[name][0] if isinstance(outputs[name], list) and outputs[name] else outputs[name]
    values, head = np.real(np.asarray(first)).astype(np.float64), _head(source)
    labels = getattr(getattr(source, "config", None), "id2label", None) or {}
    if name.startswith("logits") and values.ndim == 2 and values.size and values.shape[1] > 1:
        return [(str(labels.get(index, f"class {index}")), chance) for index, chance in _likeliest(values[0])]
    if head and (tokenizer := _tokenizer(source)) and (reading := _in_words(head, tokenizer, labels, feeds, outputs)):
        return reading
    places = zip(np.ndindex(values.shape), values.flat[:_SHOWN], strict=False)
    return [(f"{name}{list(place) if place else ''}", float(value)) for place, value in places]


def _in_words(head: str, tokenizer: Any, labels: Mapping[int, str], feeds: Tensors, outputs: Tensors) -> Reading:
    ids = feeds["input_ids"][0] if "input_ids" in feeds else np.zeros(0, np.int64)
    if "start_logits" in outputs:
        start, end = (_chances(outputs[name][0]) for name in ("start_logits", "end_logits"))
        spans = np.triu(np.outer(start, end))
        first, last = np.unravel_index(spans.argmax(), spans.shape)
        return [(tokenizer.decode(ids[first : last + 1]), float(spans.max()))]
    if np.ndim(outputs.get("logits", 0)) != 3:
        return []
    logits = outputs["logits"][0]
    if head.endswith("CTC"):
        return [(tokenizer.decode(logits.argmax(-1)), float(_chances(logits).max(-1).mean()))]
    if head.endswith("TokenClassification"):
        tagged = [(token, *_likeliest(row)[0]) for token, row in zip(ids, logits, strict=False)]
        return [(f"{tokenizer.decode([token])}: {labels.get(index, index)}", chance) for token, index, chance in tagged]
    masked = np.flatnonzero(ids == tokenizer.mask_token_id) if head.endswith("MaskedLM") else ids[:0]
    row = logits[masked[0] if len(masked) else -1]
    return [(tokenizer.decode([index]), chance) for index, chance in _likeliest(row)]


def _chances(logits: Array) -> Array:
    raised = np.exp(logits.astype(np.float64) - logits.max(-1, keepdims=True))
    return raised / raised.sum(-1, keepdims=True)


def _likeliest(logits: Array) -> list[tuple[int, float]]:
    chances = _chances(logits)
    return [(int(index), float(chances[index])) for index in np.argsort(-chances, kind="stable")[:_SHOWN]]


def _tokenizer(source: Any) -> Any:
    try:
        return source.processors.tokenizer
    except ConvkitError:
        return None


def _head(source: Any) -> str:
    return str(source.interface.kind) if hasattr(source, "interface") else ""


def _is_demo(source: Source) -> bool:
    return source.request is not None and source.request.what in ("demo", "demo-cnn")
