"""A decoder-only language model as one step of generation."""

from __future__ import annotations

import inspect
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import torch

from convkit.comparison.cases import resized
from convkit.comparison.generation import Step, Transcript
from convkit.formats.torch.axes import Axis
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.source import TorchSource
from convkit.hub import generating, rotary
from convkit.hub.models.with_past import PAST, WithPast
from convkit.hub.pretrained import PretrainedSource
from convkit.hub.repository import quiet
from convkit.ir.graph import Array, Tensors
from convkit.mapping.source import Case
from convkit.system.errors import ConvkitError, first_line

_OF_A_STEP = ("input_ids", "attention_mask", "position_ids")


class WithPastSource(PretrainedSource):
    """New tokens and the KV cache in, logits and the longer cache out."""

    has_cache = True

    def _wrapped(self, model: Any) -> Any:
        if {"cache", PAST}.isdisjoint(self.interface.parameters) or not model.can_generate():
            raise ConvkitError(
                f"A KV cache can be exposed only for a model that generates with one, which a {type(model).__name__} "
                "does not. Leave '-with-past' out of the task."
            )
        return WithPast(model, rotary.restart_length(model))

    def _named(self, inputs: Any, usual: Sequence[str], *, exactly: bool = False) -> dict[str, Any]:
        if not holds_a_past(inputs):
            self._refuse_others(inputs, lambda name: name in _OF_A_STEP or name in ("cache", PAST))
        return super()._named(inputs, usual, exactly=exactly)

    def _lacking(self, names: Collection[str]) -> list[str]:
        return [name for name in super()._lacking(names) if name in _OF_A_STEP]

    def _call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        if any(name.startswith(PAST) for name in inputs):
            return inputs
        return with_a_past(self.name, module, "input_ids", inputs["input_ids"], inputs.get("attention_mask"))

    def _axes(self, inputs: dict[str, Any]) -> dict[str, dict[int, Axis]]:
        return step_axes(inputs)

    def feeds(self, inputs: Any) -> Tensors:
        """Sentences, and tensors that hold no past, are the first step of generation."""
        given = self.processors.encode(inputs)
        if given is None and isinstance(inputs, Mapping) and not any(str(key).startswith(PAST) for key in inputs):
            given = dict(inputs)
        if given is None or "input_ids" not in given:
            return super().feeds(inputs)
        ids = np.asarray(given["input_ids"])
        mask = np.asarray(given.get("attention_mask", np.ones_like(ids)))
        if ids.ndim != 2 or mask.shape != ids.shape:
            raise ConvkitError(f"input_ids is {list(ids.shape)} and attention_mask {list(mask.shape)}: no prompt.")
        first = self._first_step(generating.padded_on_the_left(ids, mask, 0, made_up=False))
        return TorchSource.feeds(self, first)

    def _first_step(self, prompt: Tensors) -> Tensors:
        feeds = prompt | {"position_ids": generating.positions(prompt["attention_mask"])}
        feeds |= generating.no_past(self.graph.inputs, len(prompt["input_ids"]))
        return {value.name: feeds[value.name] for value in self.graph.inputs if value.name in feeds}

    def cases(self, inputs: Any = None) -> list[Case]:
        cases = ModuleSource.cases(self, inputs)
        return [*with_step_cases(self, cases, "sequence"), *self._processed] if inputs is None else cases

    def transcript(self, inputs: Any = None) -> Transcript | None:
        """What `generate` makes of the example's tokens, or of the user's. None if they are no first step."""
        feeds = self.examples[0] if inputs is None else self.feeds(inputs)
        past = next(value for value in self.graph.inputs if value.name.startswith(PAST))
        is_given_a_past = inputs is not None and feeds[past.name].shape[2]
        if is_given_a_past or isinstance(past.shape[2], int) or not {"input_ids", "attention_mask"} <= feeds.keys():
            return None
        ids, pad = feeds["input_ids"], generating.pad_token(self.interface.text)
        mask = feeds["attention_mask"][:, -ids.shape[1] :]
        prompt = generating.padded_on_the_left(ids, mask, pad, made_up=inputs is None)

        def replay(step: Step, start: Array, tokens: Array) -> Iterator[tuple[Tensors, Array]]:
            restart = (rotary.restart_length(self.interface.model) or 0) + 1 - ids.shape[1]
            count = tokens.shape[1]
            for begin, end in pairwise([0, restart, count] if 0 < restart < count else [0, count]):
                text = {
                    "input_ids": np.concatenate([prompt["input_ids"], tokens[:, :begin]], 1),
                    "attention_mask": np.pad(prompt["attention_mask"], ((0, 0), (0, begin)), constant_values=1),
                }
                yield from generating.decoder_steps(
                    partial(step, ""), self._first_step(text), tokens[:, begin:end], lambda new: {"input_ids": new}
                )

        return generating.transcribe(self.interface.model, self.processors, prompt, replay, made_up=inputs is None)


def holds_a_past(inputs: Any) -> bool:
    return isinstance(inputs, Mapping) and any(str(name).startswith(f"{PAST}.") for name in inputs)


def with_a_past(name: str, module: Any, key: str, tokens: torch.Tensor, mask: torch.Tensor | None) -> dict[str, Any]:
    """The inputs of a later step, for ids or embeddings. The same tokens are run once to make the past."""
    mask = torch.ones(tokens.shape[:2], dtype=torch.int64) if mask is None else mask
    would_restart = module.restart and 3 <= module.restart < 3 + tokens.shape[1]
    count = module.restart + 1 if would_restart else 3
    before = tokens[:, torch.arange(count) % tokens.shape[1]]
    mask = torch.cat([mask.new_ones(before.shape[:2]), mask], 1)
    call = {key: tokens, "attention_mask": mask}
    if "position_ids" in inspect.signature(module.model.forward).parameters:
        call["position_ids"] = (mask.cumsum(1) - 1)[:, count:]
    return call | past_after(name, module, {key: before})


def past_after(name: str, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
    """The model's own cache after a first step, as the inputs of the next."""
    try:
        with quiet(), torch.no_grad():
            _, *present = module.eval()(**inputs).items()
    except Exception as error:
        raise ConvkitError(f"{name} does not run with a plain KV cache: {first_line(error)}") from error
    if not present:
        raise ConvkitError(f"{name} keeps no KV cache. An encoder needs is_decoder in its config to keep one.")
    return {key.replace("present", PAST): data for key, data in present if ".encoder." not in key}


def step_axes(inputs: Mapping[str, Any]) -> dict[str, dict[int, Axis]]:
    batch, total = Axis("batch"), Axis("total_sequence", sum_of=("past_sequence", "sequence"))
    axes = {name: {0: batch, 2: Axis("past_sequence")} for name in inputs if name.startswith(PAST)}
    return {name: {0: batch, 1: total if name == "attention_mask" else Axis("sequence")} for name in inputs} | axes


def with_step_cases(source: TorchSource, cases: list[Case], new: str) -> list[Case]:
    """The two calls that generation makes are checked too: the prompt with no past, and one token."""
    cases = [case for case in cases if case.name != "past_sequence of 0"]
    for name, past, count in (("empty past", 0, 4), ("one token", 4, 1)):
        if "past_sequence" in source.symbols.ranges:
            sizes = {"past_sequence": past, new: count, "total_sequence": past + count}
            cases.append(Case(name, resized(source.graph.inputs, cases[0].feeds, sizes), generated=True, probe=True))
    return cases
