"""The inputs on which a model is watched and a search is judged."""

from __future__ import annotations

import hashlib
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convkit.comparison.difference import flatten
from convkit.comparison.probes import other_values
from convkit.ir.graph import Tensors, is_float
from convkit.mapping.source import Case, GraphSource
from convkit.system.errors import Cancelled, ConvkitError
from convkit.system.progress import track
from convkit.tuning.quantization.watching import batch_size, some_rows

_ENOUGH = 4  # with fewer examples than this, each batch is cut in two
_SENTENCES = [
    "The old lighthouse keeper, who was 82, said that he had never seen such a storm.",
    "Why is the sky blue? It is a good question, and the answer is not simple!",
    "Mix the flour with water, then leave it for an hour. Bake until it is brown.",
    "I really enjoyed the first part, but the rest was terrible.",
]
"""Model-written. A language model's largest values come with full stops and special tokens, which random ids lack."""


def given(source: GraphSource, calibration: Sequence[Any]) -> list[Case]:
    """The user's examples, checked."""
    cases = []
    for number, example in enumerate(track(calibration, "Reading examples") if calibration else (), 1):
        name = f"calibration example {number}"
        try:
            feeds = source.cases(example)[0].feeds if example is not None else None
        except Cancelled:
            raise
        except ConvkitError as error:
            raise ConvkitError(f"Cannot use {name}: {error}") from error
        if feeds is None:
            raise ConvkitError(f"Cannot use {name}: it is None.")
        for key, data in feeds.items():
            if is_float((flat := flatten(data)).dtype) and np.isnan(flat).any():
                raise ConvkitError(f"Cannot use {name}: its input {key!r} holds NaN.")
        cases.append(Case(name, _with_its_answer(source, example, feeds)))
    return cases


def _with_its_answer(source: Any, example: Any, feeds: Tensors) -> Tensors:
    """A prompt gives an encoder's decoder only its first token, so the model's own answer is put after that."""
    if "decoder_input_ids" not in feeds or not source.parts or (transcript := source.transcript(example)) is None:
        return feeds
    return feeds | {"decoder_input_ids": np.concatenate([feeds["decoder_input_ids"], transcript.tokens[:, :-1]], 1)}


def own(source: GraphSource) -> list[Case]:
    """The cases of `verify`, without those that only try the edges of a size; and text, if the model reads it."""
    cases = [case for case in source.cases() if not case.probe]
    cases += other_values(source, cases[0].feeds)
    is_stored = source.request is not None and source.request.path is not None
    if is_stored and hasattr(source, "processors") and any(value.name == "input_ids" for value in source.graph.inputs):
        try:
            cases.insert(1, Case("sentences", source.cases(_SENTENCES)[0].feeds, generated=True))
        except Cancelled:
            raise
        except ConvkitError:
            pass  # it has no tokenizer, or its sizes are fixed
    return cases


def varies(case: Case) -> bool:
    """Zeros or a blank image, whose every channel holds one value, say nothing of a range."""
    floats = [data for data in case.feeds.values() if isinstance(data, np.ndarray) and is_float(data.dtype)]
    planes = (
        data.reshape(-1, math.prod(data.shape[2:]) if data.ndim > 2 else data.size) for data in floats if data.size
    )
    return not floats or any(each.shape[1] == 1 or (each != each[:, :1]).any() for each in planes)


def has_real_ones(source: GraphSource) -> bool:
    """Whether `verify` would try inputs of the user's own that could show bad ranges."""
    return source.request is not None and source.request.inputs is not None and varies(source.cases()[0])


def halves(source: GraphSource, cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Examples to fit, and others to judge on. None is on both sides."""
    distinct = _distinct(cases or [case for case in own(source) if not source.broken(case.feeds)])
    if len(distinct) < _ENOUGH:
        cuts = {True: (slice(0, None, 2), slice(1, None, 2)), False: (slice(None),)}
        distinct = _distinct(
            [
                replace(case, feeds=some_rows(source.graph, case.feeds, rows))
                for case in distinct
                for rows in cuts[batch_size(source.graph, case.feeds) > 1]
            ]
        )
    if len(distinct) < 2:
        raise ConvkitError(
            "min_agreement is judged on examples that the search did not fit, so it needs two or more that differ. "
            "Pass them as calibration."
        )
    # In an order of their own, since a list may be sorted by class, or alternate between classes.
    order = np.random.default_rng(0).permutation(len(distinct))
    held_out = set(order[: len(order) // 2].tolist())
    return [x for i, x in enumerate(distinct) if i not in held_out], [distinct[i] for i in sorted(held_out)]


def _distinct(cases: Sequence[Case]) -> list[Case]:
    return list({_digest(case.feeds): case for case in cases}.values())


def _digest(feeds: Tensors) -> tuple[bytes, ...]:
    return tuple(hashlib.sha256(flatten(data).tobytes()).digest() for data in feeds.values())
