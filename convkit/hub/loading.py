"""Tell what a Hub id, a folder or a live model is, and load it as that."""

from __future__ import annotations

import os
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Any

from convkit.formats.torch.source import TorchSource
from convkit.hub import adapters, catalogue, checkpoint, diffusion
from convkit.hub.causal import WithPastSource
from convkit.hub.origin import origin_of
from convkit.hub.pipelines import EncoderDecoderSource, VisionLanguageSource
from convkit.hub.pretrained import PretrainedSource
from convkit.hub.repository import Repository, read_settings
from convkit.hub.tasks import Task
from convkit.mapping.source import Request
from convkit.system.errors import ConvkitError, listed, require


def load_pretrained(request: Request) -> TorchSource | Path:
    """The model with the head that `task` or its config names; or its file, if there are only ONNX files."""
    if request.state:
        raise ConvkitError(
            'state=True is for modules of your own. For a KV cache, pass task="text-generation-with-past".'
        )
    if request.path is None:
        task = Task.parse(request.task)
        loaded = checkpoint.from_object(request.what, task, adapters.unwrapped)
        asked = request.trust, request.revision, request.subfolder
        origin = partial(origin_of, request.what, loaded.model.name_or_path, *asked)
        return _kind(loaded, task, request)(type(loaded.model).__name__, loaded, request, origin, None)
    path = request.path.parent if os.path.isfile(request.path) else request.path
    location, place = str(path) if os.path.isdir(path) else request.what, PurePosixPath(request.subfolder or "")
    chosen, subfolder = (place.name, "/".join(place.parts[:-1])) if place.suffix == ".onnx" else ("", request.subfolder)
    repository = Repository.open(location, trust=request.trust, revision=request.revision, subfolder=subfolder)
    name = repository.folder.name if repository.folder else repository.location
    has_weights = not chosen and repository.has_weights()
    if repository.file(adapters.CONFIG):
        require("peft", "peft")
        if not has_weights:  # else the base is beside it, and transformers loads both
            task = Task.parse(request.task)
            loaded, home = adapters.from_repository(repository, task)
            return _kind(loaded, task, request)(name, loaded, request, lambda: home, None)
    if not has_weights and (file := _onnx_file(repository, chosen)):
        return file
    if not has_weights and (index := repository.file("model_index.json")):
        parts = [key for key, entry in read_settings(index).items() if isinstance(entry, list) and _is_network(entry)]
        raise ConvkitError(f"{name} is a diffusers pipeline. Pass one of its parts as subfolder: {', '.join(parts)}.")
    if "_class_name" in (settings := repository.settings()) and "model_type" not in settings:
        return diffusion.load_component(name, repository, settings, request)
    task, entry = Task.parse(request.task), catalogue.find(request.what) if isinstance(request.what, str) else None
    loaded = adapters.unwrapped(checkpoint.from_repository(repository, task))
    return _kind(loaded, task, request)(name, loaded, request, lambda: repository, entry)


def _is_network(entry: list[Any]) -> bool:
    return any(word in str(entry[-1:]) for word in ("Model", "Autoencoder"))


def _kind(loaded: checkpoint.Loaded, task: Task, request: Request) -> type[Any]:
    """A client generates with a cache, so a `layout` asks for one."""
    model = loaded.model
    if not (task.with_past or (request.layout and checkpoint.generates(model))):
        return PretrainedSource
    if loaded.wrapper is not None:
        raise ConvkitError("This kind of adapter changes the prompt, so it cannot have a KV cache. Convert it without.")
    if model.config.is_encoder_decoder:
        return EncoderDecoderSource
    sees = hasattr(model, "get_image_features") and task.head != "AutoModelForCausalLM"
    return VisionLanguageSource if sees else WithPastSource


def _onnx_file(repository: Repository, chosen: str) -> Path | None:
    """The one that was named, or the usual one, or the only one. The files of its weights come with it."""
    names = repository.names()
    models = [name for name in names if name.endswith(".onnx")]
    if chosen and chosen not in models:
        raise ConvkitError(f"{repository.location} has no file {repository.path_of(chosen)}.")
    chosen = chosen or next((name for name in ("model.onnx", "onnx/model.onnx") if name in models), "")
    if not chosen and len(models) > 1:
        choice = listed([repository.path_of(name) for name in models], 8)
        raise ConvkitError(f"{repository.location} holds several ONNX models. Pass one as subfolder: {choice}.")
    if not models or (path := repository.file(chosen := chosen or models[0])) is None:
        return None
    beside = [name for name in map(PurePosixPath, names) if name.parent == PurePosixPath(chosen).parent]
    if (data := [name for name in beside if "data" in name.suffix]) and not repository.folder:
        graph = path.read_bytes()
        for name in (name for name in data if name.name.encode() in graph):
            repository.file(str(name))
    return path
