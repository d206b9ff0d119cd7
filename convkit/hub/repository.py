"""Where a model's files are: a local folder, or a repository on the Hub."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from difflib import get_close_matches
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub as hf
import torch
import transformers
from huggingface_hub import errors
from huggingface_hub.file_download import repo_folder_name
from safetensors.torch import load_file
from transformers.dynamic_module_utils import get_relative_imports

from convkit.formats.torch.turns import turn
from convkit.hub import catalogue, sizes
from convkit.hub.downloads import GATED, PROBE_SECONDS, download, quiet_client, status_of
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import check_model_file
from convkit.system.folders import is_clutter
from convkit.system.limits import check_packing, read_whole

_COMPANIONS = (
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab*.txt", "*vocab*.json"),
    *("merges.txt", "*.model", "*.spm", "*.tiktoken", "*.tokenizer", "bpe.codes", "dict.txt", "tekken.json"),
    *("normalizer.json", "emoji.json", "byte_maps.json", "word_shape.json", "word_pronunciation.json"),
    *("chat_template.*", "*processor_config.json", "generation_config.json"),
)
_WEIGHTS = (
    "model*.safetensors",
    "pytorch_model*.bin",
    "diffusion_pytorch_model*.safetensors",
    "diffusion_pytorch_model*.bin",
)
_OTHER_KINDS = ("adapter_config.json", "model_index.json", ".onnx")
"""How the name ends of a file that marks a model with no `config.json`."""


@dataclass(frozen=True)
class Repository:
    """A folder, or a Hub id. `offline` says that the Hub did not answer, so only its cache is read."""

    location: str
    folder: Path | None = None
    offline: bool = False
    trust: bool = False
    revision: str | None = None
    subfolder: str = ""
    """Of a repository on the Hub. That of a folder is part of `folder`."""

    @classmethod
    def open(
        cls, location: str, *, trust: bool = False, revision: str | None = None, subfolder: str | None = None
    ) -> Repository:
        """Find the model, or say why it cannot be had."""
        subfolder = os.fspath(subfolder or "").strip("/")
        if os.path.isdir(location):
            if revision not in (None, "main"):
                raise ConvkitError(f"revision applies to a model on the Hub, and {location} is a folder.")
            location = os.path.join(location, subfolder) if subfolder else location
            if not os.path.isdir(location):
                raise ConvkitError(f"There is no folder {location}.")
            return cls(location, Path(location).resolve(), trust=trust)
        found = cls(location, trust=trust, revision=revision, subfolder=subfolder)
        config = found.path_of("config.json")
        try:
            # One request with no retries, so that a machine with no network hears at once.
            with quiet_client():
                hf.get_hf_file_metadata(hf.hf_hub_url(location, config, revision=revision), timeout=PROBE_SECONDS)
        except Exception as error:
            if isinstance(hf.try_to_load_from_cache(location, config, revision=revision), str):
                return replace(found, offline=True)
            other = replace(found, offline=status_of(error) != 404)
            if any(name.endswith(_OTHER_KINDS) for name in other.names()):
                return other
            raise ConvkitError(f"Cannot load {location}: {_why_not(found, error)}") from error
        return found

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for any `from_pretrained`."""
        place = {"revision": self.revision or "main", "subfolder": self.subfolder}
        return {"trust_remote_code": self.trust, "local_files_only": self.offline, **place}

    def file(self, name: str) -> Path | None:
        """One of the model's files, downloaded if need be; None if it has no such file."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        return download(self.location, self.path_of(name), revision=self.revision, local_files_only=self.offline)

    def path_of(self, name: str) -> str:
        """Where a file of the model is in its repository on the Hub."""
        return f"{self.subfolder}/{name}" if self.subfolder else name

    def names(self) -> list[str]:
        """The paths of its files, from its folder or subfolder on. Empty if the Hub does not tell."""
        if self.folder:
            return sorted(path.relative_to(self.folder).as_posix() for path in self._files_near(self.folder))
        try:
            with quiet_client():
                if self.offline:
                    root = self._snapshot()
                    listed = [path.relative_to(root).as_posix() for path in root.rglob("*") if path.is_file()]
                else:
                    listed = hf.list_repo_files(self.location, revision=self.revision)
        except Exception:  # loading goes on, and says what is missing
            return []
        prefix = self.path_of("")
        return sorted(name.removeprefix(prefix) for name in listed if name.startswith(prefix))

    @staticmethod
    def _files_near(folder: Path) -> Iterator[Path]:
        return (path for pattern in ("*", "onnx/*") for path in folder.glob(pattern) if not is_clutter(path.name))

    def _snapshot(self) -> Path:
        """The revision's folder in the Hub's cache."""
        cached = Path(hf.constants.HF_HUB_CACHE, repo_folder_name(repo_id=self.location, repo_type="model"))
        branch = cached / "refs" / (self.revision or "main")
        return cached / "snapshots" / (branch.read_text() if branch.is_file() else self.revision or "main")

    def has_weights(self) -> bool:
        """Whether it holds a checkpoint for torch. The Hub is asked only if its cache has none."""
        if weights_in(self.folder or self._snapshot() / self.subfolder):
            return True
        return any(fnmatchcase(name, pattern) for name in self.names() for pattern in _WEIGHTS)

    def state(self, prefix: str = "") -> dict[str, torch.Tensor]:
        """The tensors of a checkpoint in one file, whose name starts with `prefix`."""
        path = self.file(f"{prefix}model.safetensors") or self.file(f"{prefix}pytorch_model.bin")
        if path is None:
            raise FileNotFoundError(f"it has neither {prefix}model.safetensors nor {prefix}pytorch_model.bin.")
        check_model_file(path)
        check_packing(path, path.stat().st_size, path)
        if path.name.endswith(".safetensors"):
            return load_file(path)
        return dict(torch.load(path, map_location="cpu", weights_only=not self.trust))

    def download_weights(self) -> None:
        """Bring the checkpoint that transformers would read into the Hub's cache."""
        for name in () if self.folder else (pattern.replace("*", "") for pattern in _WEIGHTS):
            if self.file(name):
                return
            if index := self.file(f"{name}.index.json"):
                shards = read_settings(index).get("weight_map")
                for shard in sorted({*map(str, shards.values())} if isinstance(shards, dict) else ()):
                    self.file(shard)
                return

    def settings(self) -> dict[str, Any]:
        """What `config.json` holds."""
        path = self.file("config.json")
        if path is None:
            raise ConvkitError(f"{self.location} has no config.json. Save the model with save_pretrained.")
        settings = read_settings(path)
        sizes.check_config(settings, path)
        return settings

    def weight_files(self) -> list[Path]:
        """The checkpoint files of a folder that transformers would read."""
        return weights_in(self.folder) if self.folder else []

    def companions(self) -> list[Path]:
        """The files of the tokenizer and the other processors, with their own code, and the settings for generation."""
        files = self._matching(_COMPANIONS)
        configs = (path for path in files if path.name.endswith(("tokenizer_config.json", "processor_config.json")))
        maps = [read_settings(path).get("auto_map") for path in configs]
        modules = set(re.findall(r"(\w+)\.\w+['\"]", str(maps)))
        while modules:
            code = [path for path in self._matching([f"{name}.py" for name in modules]) if path not in files]
            files += code
            modules = {name for path in code for name in get_relative_imports(path)}
        return files

    def _matching(self, patterns: Sequence[str]) -> list[Path]:
        folder = self.folder
        if folder is None and not self.offline:
            wanted: Any = {"allow_patterns": [*map(self.path_of, patterns)], "ignore_patterns": self.path_of("*/*")}
            with hf.utils.disable_progress_bars():
                folder = Path(hf.snapshot_download(self.location, revision=self.revision, **wanted), self.subfolder)
        elif folder is None:
            folder = self._snapshot() / self.subfolder
        found = {path for pattern in patterns for path in folder.glob(pattern)}
        return sorted(path for path in found if path.is_file() and not is_clutter(path.name))


def is_processor(companion: Path) -> bool:
    """Whether the file has a say in what the model's inputs are."""
    return not companion.name.startswith(("generation_config", "chat_template"))


def weights_in(folder: Path) -> list[Path]:
    """The checkpoint files that transformers would read."""
    return next(filter(None, (sorted(folder.glob(pattern)) for pattern in _WEIGHTS)), [])


def read_settings(path: Path) -> dict[str, Any]:
    """What a JSON file of settings holds."""
    check_model_file(path)
    try:
        settings = json.loads(read_whole(path))
    except (ValueError, RecursionError) as error:
        raise ConvkitError(f"{path} is not valid JSON: {first_line(error)}") from error
    if not isinstance(settings, dict):
        raise ConvkitError(f"{path} is not the config of a Hugging Face model.")
    return settings


def _why_not(repository: Repository, error: Exception) -> str:
    model_id = repository.location
    status = status_of(error)
    if isinstance(error, errors.GatedRepoError):
        return GATED
    if isinstance(error, errors.HFValidationError):
        return "it is neither a path that exists nor a valid Hugging Face id."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no revision {repository.revision!r}."
    if isinstance(error, errors.RemoteEntryNotFoundError) and repository.subfolder:
        return f"it has no config.json in the subfolder {repository.subfolder!r}."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "it has no config.json on the Hub, so it is not a transformers model."
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        near = get_close_matches(model_id, [entry.id for entry in catalogue.entries()], 1, cutoff=0.85)
        advice = f" Did you mean {near[0]}?" if near and not catalogue.find(model_id) else ""
        what = "model" if repository.revision in (None, "main") else f"model at the revision {repository.revision!r},"
        return (
            f"there is no such path, and the Hugging Face Hub has no such {what} or refuses it (HTTP {status})."
            f"{advice} For a private model, log in with: hf auth login"
        )
    cause = f"HTTP {status}" if status else type(error).__name__
    return f"the Hugging Face Hub cannot be reached ({cause}), and the model is not in the cache."


@contextmanager
def quiet() -> Iterator[None]:
    """No logs or bars from transformers, and no request but those for the model's files."""
    with turn(), quiet_client(), ExitStack() as stack:
        bars = transformers.utils.logging.set_tqdm_hook
        stack.callback(bars, bars(lambda make, args, kwargs: make(*args, **kwargs | {"disable": True})))
        yield
