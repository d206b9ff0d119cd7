"""Tell what a Hub id, a folder or a live model is, and load it as that."""

from __future__ import annotations

import os
from functools import partial
from typing import Any

from convkit.formats.torch.source import TorchSource
from convkit.hub import catalogue, checkpoint
from convkit.hub.causal import WithPastSource
from convkit.hub.origin import origin_of
from convkit.hub.pipelines import EncoderDecoderSource, VisionLanguageSource
from convkit.hub.pretrained import PretrainedSource
from convkit.hub.repository import Repository
from convkit.hub.tasks import Task
from convkit.mapping.source import Request
from convkit.system.errors import ConvkitError


def load_pretrained(request: Request) -> TorchSource:
    """The model with the head that `task` or its config names."""
    if request.state:
        raise ConvkitError(
            'state=True is for modules of your own. For a KV cache, pass task="text-generation-with-past".'
        )
    task = Task.parse(request.task)
    if request.path is None:
        loaded = checkpoint.from_object(request.what, task)
        origin = partial(origin_of, request.what.name_or_path, request.trust, request.revision, request.subfolder)
        return _kind(loaded.model, task, request)(type(loaded.model).__name__, loaded, request, origin, None)
    path = request.path.parent if os.path.isfile(request.path) else request.path
    location = str(path) if os.path.isdir(path) else request.what
    repository = Repository.open(location, trust=request.trust, revision=request.revision, subfolder=request.subfolder)
    name = repository.folder.name if repository.folder else repository.location
    entry = catalogue.find(request.what) if isinstance(request.what, str) else None
    loaded = checkpoint.from_repository(repository, task)
    return _kind(loaded.model, task, request)(name, loaded, request, lambda: repository, entry)


def _kind(model: Any, task: Task, request: Request) -> Any:
    """A client generates with a cache, so a `layout` asks for one."""
    if not (task.with_past or (request.layout and checkpoint.generates(model))):
        return PretrainedSource
    if model.config.is_encoder_decoder:
        return EncoderDecoderSource
    sees = hasattr(model, "get_image_features") and task.head != "AutoModelForCausalLM"
    return VisionLanguageSource if sees else WithPastSource
