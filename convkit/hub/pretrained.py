"""A Hugging Face model as a `Source`, from its name, its folder or the live object."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import Cache

from convkit.comparison.cases import SECOND_SIZE
from convkit.comparison.state import Calls
from convkit.formats.torch.axes import Axis
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.module import ModuleSource
from convkit.formats.torch.reference import reference_run
from convkit.formats.torch.snapshot import sandbox
from convkit.formats.torch.source import TorchSource
from convkit.formats.torch.tensors import to_numpy
from convkit.hub import catalogue, checkpoint, rotary
from convkit.hub.companions import Companions
from convkit.hub.inputs import Interface
from convkit.hub.models.pooling import classify_by_mask
from convkit.hub.models.with_past import PAST
from convkit.hub.processing import Processors
from convkit.hub.repository import Repository, quiet
from convkit.ir.graph import Tensors
from convkit.mapping.source import Case, Request, Source
from convkit.system.errors import Cancelled, ConvkitError, RunError, first_line, listed

Find = Callable[[], Repository | None]
"""Tells where a model came from, if that is known."""
_PROCESSED = "through the processor"
_TOKENIZED = ("attention_mask", "token_type_ids")
_HEAD_PARTS = ("pooler", "mask_token", "crossattention")
"""Parts of a base model that only some heads use, so that a sound checkpoint may lack them."""


class PretrainedSource(ModuleSource):
    """Knows the model's usual inputs, takes sentences, images and audio, and can be saved to a folder."""

    state_advice = "Pass state=False to make every call like the first."
    has_cache = False

    def __init__(
        self,
        name: str,
        loaded: checkpoint.Loaded,
        request: Request,
        find: Find,
        entry: catalogue.Entry | None = None,
    ) -> None:
        model = loaded.model
        self.name, self.interface = name, Interface(model)
        self.processors = Processors(name, self.interface, find)
        self._companions = Companions(model, self.processors, self.warn)
        self.config = self._companions.config
        if request.path is not None:
            self.interface.image_size = self.processors.image_size()
        notes = [*loaded.notes, *_settle_config(model), *rotary.forget_long_texts(model)]
        module = self._wrapped(model) if loaded.wrapper is None else loaded.wrapper
        self._is_from_files = request.path is not None
        self._has_own_sizes = request.inputs is None and request.dynamic_shapes is None
        usual = entry.inputs if entry else self.interface.default_names()
        inputs = self._named(request.inputs, usual)
        if request.layout:
            inputs = self.interface.completed([*inputs, *self._lacking(inputs)], inputs)
        others = [self._named(other, list(inputs), exactly=True) for other in request.other_inputs]
        inputs, others = self._call(module, inputs), [self._call(module, other) for other in others]

        def capture() -> None:
            axes = self._axes(inputs) if request.dynamic_shapes is None else self._declared(request, inputs)
            options: Any = {"name": name, "share": True, "assume": request.assume, "state": request.state}
            ModuleSource.__init__(self, module, inputs, others, axes, **options)

        if request.dynamic_shapes is None and not self.interface.any_size and _takes_other_sizes(module, inputs):
            self.interface.any_size = True
            try:
                capture()
            except Cancelled:
                raise
            except ConvkitError as error:
                notes.append(f"Images have one size, since the model's code for others fails: {first_line(error)}")
                self.interface.any_size = False
                capture()
        else:
            capture()
        self.notes += notes
        self.write_companions = partial(self._companions.write, has_cache=self.has_cache)
        if request.path is not None and (repository := self.processors.repository) and repository.folder:
            self.files += [repository.folder / "config.json", *repository.weight_files(), *repository.companions()]
        if entry:
            self.default_opset, self.external_data = entry.opset, entry.external_data
        report_fresh(self, loaded)

    def _wrapped(self, model: Any) -> Any:
        return model

    def _refuse_others(self, inputs: Any, takes: Callable[[str], bool]) -> None:
        """A step of generation has its own inputs, and one of the user's that it left out would change the result."""
        names = [*inputs] if isinstance(inputs, (Mapping, list, tuple)) else []
        names = [name for name in names if isinstance(name, str) and name in self.interface.parameters]
        for name in names:
            if not takes(name) and (not isinstance(inputs, Mapping) or np.ndim(inputs[name])):
                raise ConvkitError(f"With a KV cache, {self.name} takes no {name}. Leave one of the two out.")

    def _call(self, module: Any, inputs: dict[str, Any]) -> dict[str, Any]:
        return inputs

    def _axes(self, inputs: dict[str, Any]) -> dict[str, dict[int, Axis]]:
        return self.interface.axes(inputs)

    def _declared(self, request: Request, inputs: dict[str, Any]) -> Any:
        """The user's axes. An input that they did not give gets their batch, which it would otherwise fix."""
        declared, given = request.dynamic_shapes, request.inputs
        main = declared.get(self.interface.main) if isinstance(declared, Mapping) else None
        if not isinstance(main, Mapping) or 0 not in main or not isinstance(given, Mapping):
            return declared
        added = {key: axes for key, axes in self._axes(inputs).items() if key not in given}
        batches = {key: {i: main[0] for i, axis in own.items() if axis.name == "batch"} for key, own in added.items()}
        return {**batches, **declared}

    def _lacking(self, names: Collection[str]) -> list[str]:
        """What a client's tokenizer gives, and the client would drop in silence if the file did not take it."""
        if "input_ids" not in names:
            return []
        return [name for name in self.interface.default_names() if name in _TOKENIZED and name not in names]

    def _named(self, inputs: Any, usual: Sequence[str], *, exactly: bool = False) -> dict[str, Any]:
        """Keyword arguments from any form of `inputs`. `exactly` holds raw inputs to the `usual` names."""
        interface, inputs = self.interface, _in_float32(inputs)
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

    def feeds(self, inputs: Any) -> Tensors:
        encoded = self.processors.encode(inputs)
        if encoded is None:
            return super().feeds(_in_float32(inputs))
        names = [value.name for value in self.graph.inputs if not value.name.startswith(PAST)]
        return TorchSource.feeds(self, self._call(self.module, self.interface.completed(names, encoded)))

    def cases(self, inputs: Any = None) -> list[Case]:
        cases = super().cases(inputs)
        if inputs is not None:
            return cases
        pad = getattr(self.config, "pad_token_id", None)
        if isinstance(pad, int) and 0 <= pad < (getattr(self.config, "vocab_size", 0) or 0):
            cases = _with_pad_tokens(cases, pad, getattr(self.config, "eos_token_id", None))
        if np.ndim(mask := cases[0].feeds.get("pixel_mask", ())) == 3:
            mask = np.array(mask)
            mask[-1, mask.shape[1] // 2 :] = mask[0, :, mask.shape[2] // 2 :] = 0
            cases.append(Case("padded images", cases[0].feeds | {"pixel_mask": mask}, generated=True))
        return [*cases, *self._processed]

    @cached_property
    def _processed(self) -> list[Case]:
        """What the processors that are saved beside the file make. It must fit, unless the user chose the sizes."""
        names = [value.name for value in self.graph.inputs]
        if not self._is_from_files or not (raw := self.processors.made_up(names)):
            return []
        try:
            encoded = self.processors.encode(raw)
        except ConvkitError:
            return []  # there is none to save
        try:
            return [Case(_PROCESSED, self.feeds(raw), generated=True, probe=True)]
        except ConvkitError:
            if not (self._has_own_sizes and encoded and encoded.keys() >= set(names)):
                return []
        return [Case(_PROCESSED, {name: to_numpy(encoded[name]) for name in names}, generated=True)]

    @contextmanager
    def calls(self, *, replay: bool = False) -> Iterator[Calls]:
        with quiet(), super().calls(replay=replay) as calls:
            yield calls

    def companions_for(self, layout: str) -> Callable[[Path, Path], None]:
        model = self.interface.model
        if checkpoint.generates(model) and not self.has_cache:
            raise ConvkitError(
                f"{layout} generates with a KV cache, which this conversion of {self.name} lacks. "
                f"Pass layout={layout!r} to load as well, or a task that ends in -with-past."
            )
        inputs = {value.name: value for value in self.graph.inputs}
        lacking, advice = self._lacking(inputs), f"Pass layout={layout!r} to load as well."
        if "attention_mask" in lacking:
            raise ConvkitError(f"{layout} pads, and this conversion of {self.name} takes no attention_mask. {advice}")
        if lacking:
            self.warn(f"This conversion of {self.name} takes no token_type_ids, so it cannot read pairs. {advice}")
        if any(name.startswith(PAST) and isinstance(value.shape[2], int) for name, value in inputs.items()):
            raise ConvkitError(f"{layout} needs a KV cache that can grow. Load {self.name} without dynamic_shapes.")
        return partial(self._companions.write, layout=layout, has_cache=self.has_cache)


def report_fresh(source: Source, loaded: checkpoint.Loaded) -> None:
    """Refuse a body, and warn of a head, that no checkpoint gave. Only the weights that the graph reads matter."""
    model = loaded.model
    read = {v.const.__array_interface__["data"][0] for v in source.graph.free_values() if v.const is not None}
    weights = {name.replace(".base_layer", ""): each for name, each in model.named_parameters(remove_duplicate=False)}
    fresh = [name for name in loaded.fresh if name in weights and weights[name].data_ptr() in read]
    body = {id(weight) for weight in getattr(model, "base_model", model).parameters()}
    if lost := [n for n in fresh if id(weights[n]) in body and not any(part in n for part in _HEAD_PARTS)]:
        raise ConvkitError(f"Cannot load {source.name}: its checkpoint lacks the weights {listed(lost, 4)}.")
    if fresh:
        source.warn(
            f"The head of {source.name} is freshly initialised: the checkpoint has no {listed(fresh, 4)}. "
            f"These weights of {type(model).__name__} are random, so train it before you rely on its outputs."
        )


def _takes_other_sizes(module: Any, inputs: dict[str, Any]) -> bool:
    """Whether the model runs on images that are somewhat wider and less high than the example's.

    One that attends within windows pads and shifts them by the size in every layer: too many paths to capture.
    """
    has_windows = any(getattr(getattr(part, "config", None), "window_size", None) for part in module.modules())
    if has_windows or getattr(inputs.get("pixel_values"), "ndim", 0) != 4:
        return False
    height, width = inputs["pixel_values"].shape[2:]
    rows, columns = torch.arange(height - height // 7), torch.arange(width + width // 4) % width
    other = {
        name: inputs[name][..., rows, :][..., columns] for name in ("pixel_values", "pixel_mask") if name in inputs
    }
    try:
        with quiet(), sandbox(module, real=True), reference_run("", draws=True):
            module.eval()(**inputs | other)
    except RunError:
        return False
    return True


def _in_float32(inputs: Any) -> Any:
    """A model in bfloat16 is converted in float32, and so are its inputs."""
    if isinstance(inputs, Mapping):
        return {name: _in_float32(data) for name, data in inputs.items()}
    if type(inputs) is tuple:
        return tuple(map(_in_float32, inputs))
    return inputs.float() if isinstance(inputs, torch.Tensor) and inputs.dtype == torch.bfloat16 else inputs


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
