"""A Hugging Face model as a `Source`, from its name, its folder or the live object."""

from __future__ import annotations

import copy
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Cache

from convkit.comparison.cases import SECOND_SIZE, resized
from convkit.comparison.state import Calls
from convkit.formats.torch.axes import Axis
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.source import TorchSource
from convkit.hub import catalogue, checkpoint
from convkit.hub.inputs import Interface
from convkit.hub.models.pooling import classify_by_mask
from convkit.hub.models.with_past import PAST, WithPast
from convkit.hub.origin import origin_of
from convkit.hub.processing import Processors
from convkit.hub.repository import Repository, is_processor, quiet
from convkit.hub.tasks import Task
from convkit.ir.graph import Tensors
from convkit.mapping.source import Case, Request
from convkit.system.errors import ConvkitError, first_line, listed

_HEAD_PARTS = ("pooler", "mask_token", "crossattention")
"""Parts of a base model that only some heads use, so that a sound checkpoint may lack them."""


def load_pretrained(request: Request) -> ModuleSource:
    """The model with the head that `task` or its config names."""
    if request.state:
        raise ConvkitError(
            'state=True is for modules of your own. For a KV cache, pass task="text-generation-with-past".'
        )
    task = Task.parse(request.task)
    kind = WithPastSource if task.with_past else PretrainedSource
    if request.path is None:
        loaded = checkpoint.from_object(request.what, task)
        origin = partial(origin_of, request.what.name_or_path, request.trust, request.revision, request.subfolder)
        return kind(type(loaded.model).__name__, loaded, request, origin)
    path = request.path.parent if os.path.isfile(request.path) else request.path
    location = str(path) if os.path.isdir(path) else request.what
    repository = Repository.open(location, trust=request.trust, revision=request.revision, subfolder=request.subfolder)
    name = repository.folder.name if repository.folder else repository.location
    entry = catalogue.find(request.what) if isinstance(request.what, str) else None
    return kind(name, checkpoint.from_repository(repository, task), request, lambda: repository, entry)


class PretrainedSource(ModuleSource):
    """Knows the model's usual inputs, takes sentences, images and audio, and can be saved to a folder."""

    state_advice = "Pass state=False to make every call like the first."

    def __init__(
        self,
        name: str,
        loaded: checkpoint.Loaded,
        request: Request,
        find: Callable[[], Repository | None],
        entry: catalogue.Entry | None = None,
    ) -> None:
        model = loaded.model
        self.name, self.config = name, copy.deepcopy(model.config)
        self.config.architectures = [type(model).__name__]
        self.interface = Interface(model)
        self.processors = Processors(name, self.interface, find)
        if request.path is not None:
            self.interface.image_size = self.processors.image_size()
        notes = _settle_config(model)
        module = self._wrapped(model)
        inputs = self._named(request.inputs, entry.inputs if entry else self.interface.default_names())
        others = [self._named(other, list(inputs), exactly=True) for other in request.other_inputs]
        inputs, others = self._call(module, inputs), [self._call(module, other) for other in others]
        axes = self._axes(inputs) if request.dynamic_shapes is None else request.dynamic_shapes
        super().__init__(
            module, inputs, others, axes, name=name, share=True, assume=request.assume, state=request.state
        )
        self.notes += notes
        self.write_companions = self._write_companions
        if request.path is not None and (repository := self.processors.repository) and repository.folder:
            self.files += [repository.folder / "config.json", *repository.weight_files(), *repository.companions()]
        if entry:
            self.default_opset, self.external_data = entry.opset, entry.external_data
        self._report_fresh(model, loaded.fresh)

    def _wrapped(self, model: Any) -> Any:
        return model

    def _call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs

    def _axes(self, inputs: dict[str, Any]) -> dict[str, dict[int, Axis]]:
        return self.interface.axes(inputs)

    def _named(self, inputs: Any, usual: Sequence[str], *, exactly: bool = False) -> dict[str, Any]:
        """Keyword arguments from any form of `inputs`. `exactly` holds raw inputs to the `usual` names."""
        interface = self.interface
        if inputs is None:
            return interface.completed(usual or [interface.main], {})
        names = list(inputs) if isinstance(inputs, (list, tuple)) else []
        if names and all(isinstance(item, str) and item in interface.parameters for item in names):
            whole = interface.main in names or "inputs_embeds" in names
            return interface.completed(names if whole else interface.in_order([*usual, *names]), {})
        if (encoded := self.processors.encode(inputs)) is not None:
            return interface.completed(usual if exactly else interface.in_order([*usual, *encoded]), encoded)
        call = Arguments.parse(interface.signature, inputs)
        given = dict(zip(call.arg_names, call.args, strict=True)) | call.kwargs
        if any(isinstance(argument, Cache) for argument in given.values()):
            raise ConvkitError('A Cache cannot be an input. Leave it out, and pass task="text-generation-with-past".')
        unknown = [key for key in call.tensors() if key in given and key not in interface.parameters]
        if unknown and type(interface.model).__module__.startswith("transformers."):
            if stray := [key for key in unknown if not key.startswith(PAST)]:  # **kwargs would swallow them
                raise ConvkitError(
                    f"{self.name} has no input {stray[0]!r}. It takes {', '.join(interface.parameters)}."
                )
        if interface.main in interface.parameters and not given.keys() & {interface.main, "inputs_embeds"}:
            return interface.completed(dict.fromkeys([*interface.in_order([*usual, *given]), *given]), given)
        needed = [key for key in usual if key in ("decoder_input_ids", "mems", "visual_feats", "visual_pos")]
        return interface.completed(dict.fromkeys([*given, *([] if "labels" in given else needed)]), given)

    def _report_fresh(self, model: Any, fresh: list[str]) -> None:
        """Only the weights that the graph reads matter."""
        read = {v.const.__array_interface__["data"][0] for v in self.graph.free_values() if v.const is not None}
        weights = dict(model.named_parameters(remove_duplicate=False))
        fresh = [name for name in fresh if name in weights and weights[name].data_ptr() in read]
        body = {id(weight) for weight in getattr(model, "base_model", model).parameters()}
        if lost := [n for n in fresh if id(weights[n]) in body and not any(part in n for part in _HEAD_PARTS)]:
            raise ConvkitError(f"Cannot load {self.name}: its checkpoint lacks the weights {listed(lost, 4)}.")
        if fresh:
            self.warn(
                f"The head of {self.name} is freshly initialised: the checkpoint has no {listed(fresh, 4)}. "
                f"These weights of {type(model).__name__} are random, so train it before you rely on its outputs."
            )

    def feeds(self, inputs: Any) -> Tensors:
        encoded = self.processors.encode(inputs)
        if encoded is None:
            return super().feeds(inputs)
        names = [value.name for value in self.graph.inputs if not value.name.startswith(PAST)]
        return TorchSource.feeds(self, self._call(self.module, self.interface.completed(names, encoded)))

    def cases(self, inputs: Any = None) -> list[Case]:
        cases = super().cases(inputs)
        pad = getattr(self.config, "pad_token_id", None)
        if inputs is None and isinstance(pad, int) and 0 <= pad < (getattr(self.config, "vocab_size", 0) or 0):
            return _with_pad_tokens(cases, pad, getattr(self.config, "eos_token_id", None))
        return cases

    @contextmanager
    def calls(self) -> Iterator[Calls]:
        with quiet(), super().calls() as calls:
            yield calls

    def _write_companions(self, scratch: Path, folder: Path) -> None:
        try:
            with quiet():
                repository = self.processors.repository
                if repository and repository.folder == folder.resolve():
                    return  # they are there already, and that config belongs to the user's checkpoint
                files = repository.companions() if repository else []
                if repository and repository.offline and not any(map(is_processor, files)):
                    raise ConvkitError("the Hugging Face Hub cannot be reached, and its files are not in the cache.")
        except Exception as error:
            self.warn(f"The tokenizer of {self.name} was not saved beside the model: {first_line(error, 600)}")
            files = []
        with quiet():
            self.config.save_pretrained(scratch)
        for file in files:
            shutil.copyfile(file, scratch / file.name)


class WithPastSource(PretrainedSource):
    """One step of generation: new tokens and the KV cache in, logits and the longer cache out."""

    def _wrapped(self, model: Any) -> Any:
        takes_cache = not {"cache", PAST}.isdisjoint(self.interface.parameters)
        if model.config.is_encoder_decoder or not takes_cache or not model.can_generate():
            raise ConvkitError(
                f"A KV cache can be exposed only for a decoder-only language model, and {self.name} is a "
                f"{type(model).__name__}. Leave '-with-past' out of the task."
            )
        return WithPast(model).train(model.training)

    def _call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        """Unless a past is given, the same tokens are run once to make one."""
        if any(name.startswith(PAST) for name in inputs):
            return inputs
        ids = inputs["input_ids"]
        mask = inputs.get("attention_mask", torch.ones_like(ids))
        before = ids.repeat(1, 3)[:, :3]
        try:
            with quiet(), torch.no_grad():
                _, *present = module.eval()(input_ids=before).items()
        except Exception as error:
            raise ConvkitError(f"{self.name} does not run with a plain KV cache: {first_line(error)}") from error
        if not present:
            raise ConvkitError(f"{self.name} keeps no KV cache. An encoder needs is_decoder in its config to keep one.")
        mask = torch.cat([mask.new_ones(before.shape), mask], 1)
        call = {"input_ids": ids, "attention_mask": mask}
        if "position_ids" in self.interface.parameters:
            call["position_ids"] = (mask.cumsum(1) - 1)[:, before.shape[1] :]
        return call | {name.replace("present", PAST): data for name, data in present}

    def _axes(self, inputs: dict[str, Any]) -> dict[str, dict[int, Axis]]:
        batch, total = Axis("batch"), Axis("total_sequence", sum_of=("past_sequence", "sequence"))
        axes = {name: {0: batch, 2: Axis("past_sequence")} for name in inputs if name.startswith(PAST)}
        return {name: {0: batch, 1: total if name == "attention_mask" else Axis("sequence")} for name in inputs} | axes

    def cases(self, inputs: Any = None) -> list[Case]:
        """The two calls that generation makes are checked too: the prompt with no past, and one token."""
        cases = ModuleSource.cases(self, inputs)
        if inputs is None and "total_sequence" in self.symbols.dependent:
            for name, past, new in (("empty past", 0, 4), ("one token", 4, 1)):
                sizes = {"past_sequence": past, "sequence": new, "total_sequence": past + new}
                cases.append(Case(name, resized(self.graph.inputs, cases[0].feeds, sizes), generated=True, probe=True))
        return cases


def _settle_config(model: Any) -> list[str]:
    """Named outputs and no cache. Returns a note for each change that alters what the model accepts."""
    for config in {id(part.config): part.config for part in model.modules() if hasattr(part, "config")}.values():
        for key, value in (("use_cache", False), ("return_dict", True)):
            if hasattr(config, key):
                setattr(config, key, value)
    by_last_token = hasattr(model, "score") or model.config.model_type == "ctrl"
    if not (by_last_token and type(model).__name__.endswith("SequenceClassification")):
        return []
    if getattr(model.config, "pad_token_id", None) is not None:
        return []
    model.config.pad_token_id = -1  # or else transformers refuses a batch
    classify_by_mask(model)
    return ["The config names no padding token, so each row is classified by its last token that the mask keeps."]


def _with_pad_tokens(cases: list[Case], pad: int, eos: Any) -> list[Case]:
    """Some models find padding in the ids, not in the mask, so a padded case has it in both.

    End tokens stay, because BART's classifier needs as many in every row.
    """
    base = next((case for case in cases if case.name == SECOND_SIZE), cases[0])
    ids = base.feeds.get("input_ids")
    if ids is None or ids.ndim != 2 or ids.shape[1] < 3:
        return cases
    for index, case in enumerate(cases):
        if case.name == "padded mask" and np.shape(case.feeds.get("attention_mask", ())) == ids.shape:
            padded = np.where((case.feeds["attention_mask"] == 0) & ~np.isin(ids, eos), pad, ids).astype(ids.dtype)
            return [*cases[:index], replace(case, feeds=case.feeds | {"input_ids": padded}), *cases[index + 1 :]]
    padded = ids.copy()
    tail = padded[-1, -(ids.shape[1] // 3) :]
    tail[~np.isin(tail, eos)] = pad
    return [*cases, Case("padded ids", base.feeds | {"input_ids": padded}, generated=True)]
