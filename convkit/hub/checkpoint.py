"""Build a model with the head that was asked for, and fill it from a checkpoint."""

from __future__ import annotations

import copy
import importlib
import inspect
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import torch
import transformers

from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.snapshot import snapshot
from convkit.hub import sentences, sizes
from convkit.hub.models import pooling, transfo_xl
from convkit.hub.repository import Repository, quiet
from convkit.hub.tasks import Task
from convkit.hub.unused import require_used
from convkit.system.errors import ConvkitError, first_line, install_advice
from convkit.system.files import check_model_file
from convkit.system.limits import check_packing
from convkit.system.progress import stage


@dataclass(frozen=True)
class Loaded:
    """A model that is ours to change, and the weights of it that no checkpoint gave."""

    model: Any
    fresh: list[str] = field(default_factory=list)
    wrapper: Any = None
    """What is called in the model's place, if anything."""
    notes: tuple[str, ...] = ()


def from_repository(repository: Repository, task: Task, *, labels: int | None = None) -> Loaded:
    """The model in float32. With `labels`, its classifier has that many, and is about to be replaced."""
    with stage(f"Loading {repository.location}"):
        # Downloads stand between turns, so that a slow Hub keeps no other work waiting.
        settings = repository.settings()
        with explained(repository):
            embedding = sentences.read_head(repository) if task.embeds else None
        if embedding and not str((settings.get("architectures") or [""])[0]).endswith("EncoderModel"):
            task = replace(task, head="AutoModel")
        elif embedding:  # half of an encoder-decoder, which AutoModel would complete
            task = replace(task, head="")
        with loading(repository):
            build = _builder(repository, settings, task, labels)
        repository.download_weights()
        with loading(repository):
            loaded = build()
        if embedding:
            pooling.add_embedding(loaded.model, embedding)
        return loaded


def _builder(repository: Repository, settings: dict[str, Any], task: Task, labels: int | None) -> Callable[[], Loaded]:
    """Check all that can be checked without the weights."""
    stored = stored_bytes(repository)
    if settings.get("model_type") == transfo_xl.MODEL_TYPE:
        if stored:
            sizes.check_model(lambda: transfo_xl.skeleton(settings, task.head), stored, repository.location)
        return lambda: Loaded(*transfo_xl.build(settings, repository.state(), task.head))
    config = _config(repository, settings)
    if labels and labels != config.num_labels:
        config.num_labels = labels
    head = task.model_class(config, repository.location, trust=repository.trust)
    if stored and issubclass(head, transformers.PreTrainedModel):
        sizes.check_model(lambda: head(copy.deepcopy(config)), stored, repository.location)
    options = {"config": config, "weights_only": not repository.trust, **repository.options}
    return lambda: _filled(head, repository.location, bool(task.head or not config.architectures), **options)


def stored_bytes(repository: Repository) -> int:
    """The size of a folder's checkpoint, whose files are checked."""
    for path in repository.weight_files():
        check_model_file(path)
        check_packing(path, path.stat().st_size, path)
    return sum(path.stat().st_size for path in repository.weight_files())


def from_object(model: Any, task: Task, unwrapped: Callable[[Loaded], Loaded]) -> Loaded:
    """A copy of a live model, under another head if the task asks for one."""
    whole = snapshot(model)
    coarse = _widen_bfloat16(whole)
    notes = ("The model is in bfloat16, which NumPy lacks. A float32 copy with the same weights was converted.",)
    loaded = unwrapped(Loaded(whole, notes=notes if coarse else ()))
    twin, name = loaded.model, type(loaded.model).__name__
    configs: dict[int, Any] = {}
    for part in twin.modules():
        for key, value in vars(part).items():
            if isinstance(value, transformers.PreTrainedConfig):
                vars(part)[key] = copy.deepcopy(value, configs)
                if coarse:
                    vars(part)[key].dtype = torch.float32
    head = task.model_class(twin.config, name) if task.head else type(twin)
    if isinstance(twin, head):
        return loaded
    with loading(Repository(name)):
        return replace(_filled(head, None, True, config=twin.config, state_dict=twin.state_dict()), notes=loaded.notes)


def _widen_bfloat16(model: torch.nn.Module) -> bool:
    """Replace such tensors by float32 ones, which are tied as they were. Says whether there were any."""
    wide: dict[torch.Tensor, torch.Tensor] = {}
    for part in model.modules():
        held = [*part.named_parameters(recurse=False, remove_duplicate=False), *part.named_buffers(recurse=False)]
        for name, data in (pair for pair in held if pair[1].dtype == torch.bfloat16):
            if data not in wide:
                is_weight = isinstance(data, torch.nn.Parameter)
                wide[data] = torch.nn.Parameter(data.detach().float()) if is_weight else data.float()
            setattr(part, name, wide[data])
    return bool(wide)


def generates(model: Any) -> bool:
    """Whether the model's head writes text a token at a time."""
    takes_cache = not {"cache", "past_key_values"}.isdisjoint(inspect.signature(model.forward).parameters)
    return takes_cache and isinstance(model, transformers.GenerationMixin)


def _config(repository: Repository, settings: dict[str, Any]) -> Any:
    name, kind = repository.location, settings.get("model_type")
    if kind not in transformers.CONFIG_MAPPING and "architecture" not in settings:  # the latter marks timm's
        if "auto_map" not in settings:
            what = f"the model type {kind!r}, which transformers does not know" if kind else "no model_type"
            raise ConvkitError(f"Cannot load {name}: its config.json has {what}.")
        if not repository.trust:
            raise ConvkitError(
                f"{name} has its own Python code, which loading runs. If you trust it, pass trust=True (--trust)."
            )
    config = transformers.AutoConfig.from_pretrained(name, **repository.options)
    if config._attn_implementation not in ("eager", "sdpa"):  # any other is a GPU kernel, or code from the Hub
        config._attn_implementation = None
    return config


def _filled(head: Any, location: str | None, any_head: bool, **options: Any) -> Loaded:
    model, report = head.from_pretrained(
        location, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
    )
    if wrong := sorted(report["mismatched_keys"]):
        key, stored, wanted = wrong[0]
        raise ValueError(
            f"{len(wrong)} of its weights do not fit its config. {key} is {list(stored)}, but should be {list(wanted)}."
        )
    require_used(model, report["unexpected_keys"], any_head=any_head)
    return Loaded(model.eval(), sorted(report["missing_keys"]))


@contextmanager
def _without_conversion_service() -> Iterator[None]:
    """For a pickled checkpoint, transformers asks a service to convert it, unless it reads that a variable is set."""
    loader: Any = importlib.import_module("transformers.modeling_utils")
    is_set = loader.is_env_variable_true
    loader.is_env_variable_true = lambda name: name == "DISABLE_SAFETENSORS_CONVERSION" or is_set(name)
    try:
        yield
    finally:
        loader.is_env_variable_true = is_set


@contextmanager
def loading(repository: Repository) -> Iterator[None]:
    """A new head gets the same weights every time, and the user's random state is left alone."""
    with explained(repository), own_generator(), quiet(), _without_conversion_service():
        yield


@contextmanager
def explained(repository: Repository) -> Iterator[None]:
    try:
        yield
    except ConvkitError:
        raise
    except Exception as error:  # a broken file can raise anything, in any of three libraries
        cause = first_line(error, 600)
        files = ", ".join(path.name for path in repository.weight_files()[:3]) or "its checkpoint"
        if isinstance(error, pickle.UnpicklingError) and "GLOBAL" in str(error):
            cause = f"{files} holds pickled objects, which could run code. If you trust it, pass trust=True (--trust)."
        elif isinstance(error, pickle.UnpicklingError | EOFError):
            cause = f"{files} is damaged, or is no checkpoint."
        elif type(error).__name__ == "SafetensorError" or "PytorchStreamReader" in cause:
            cause = f"{files} is damaged or cut short ({cause})."
        elif isinstance(error, ImportError) and "timm" in str(error):
            cause = install_advice("timm", "timm")
        elif repository.offline and isinstance(error, OSError):
            cause = "the Hugging Face Hub cannot be reached, and the model's weights are not in the cache."
        raise ConvkitError(f"Cannot load {repository.location}: {cause}") from error
