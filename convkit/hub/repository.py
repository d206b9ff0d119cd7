"""Where a model's files are: a local folder, or a repository on the Hub."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import huggingface_hub as hf
import transformers
from huggingface_hub import errors

from convkit.formats.torch.turns import turn
from convkit.hub import catalogue, sizes
from convkit.hub.downloads import GATED, download, quiet_client
from convkit.system.errors import ConvkitError, first_line
from convkit.system.files import check_model_file
from convkit.system.folders import is_clutter
from convkit.system.limits import read_whole

_COMPANIONS = (
    *("tokenizer*.json", "special_tokens_map.json", "added_tokens.json", "vocab*.txt", "*vocab*.json"),
    *("merges.txt", "*.model", "*.spm", "normalizer.json", "chat_template.*"),
    *("*processor_config.json", "generation_config.json"),
)
_WEIGHTS = ("model*.safetensors", "pytorch_model*.bin")
_PROBE_SECONDS = 30


@dataclass(frozen=True)
class Repository:
    """A folder, or a Hub id. `offline` says that the Hub did not answer, so only its cache is read."""

    location: str
    folder: Path | None = None
    offline: bool = False
    trust: bool = False

    @classmethod
    def open(cls, location: str, *, trust: bool = False) -> Repository:
        """Find the model, or say why it cannot be had."""
        if os.path.isdir(location):
            return cls(location, Path(location).resolve(), trust=trust)
        try:
            # One request with no retries, so that a machine with no network hears at once.
            with quiet_client():
                hf.get_hf_file_metadata(hf.hf_hub_url(location, "config.json"), timeout=_PROBE_SECONDS)
        except Exception as error:
            if isinstance(hf.try_to_load_from_cache(location, "config.json"), str):
                return cls(location, offline=True, trust=trust)
            raise ConvkitError(f"Cannot load {location}: {_why_not(location, error)}") from error
        return cls(location, trust=trust)

    @property
    def options(self) -> dict[str, Any]:
        """The keywords for any `from_pretrained`."""
        return {"trust_remote_code": self.trust, "local_files_only": self.offline}

    def file(self, name: str) -> Path | None:
        """One of the model's files, downloaded if need be; None if it has no such file."""
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        return download(self.location, name, local_files_only=self.offline)

    def download_weights(self) -> None:
        """Bring the checkpoint that transformers would read into the Hub's cache."""
        for name in () if self.folder else ("model.safetensors", "pytorch_model.bin"):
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
        found = (sorted(self.folder.glob(pattern)) for pattern in _WEIGHTS) if self.folder else ()
        return next(filter(None, found), [])

    def companions(self) -> list[Path]:
        """The files of the tokenizer and the other processors, and the settings for generation."""
        folder = self.folder
        if folder is None and not self.offline:
            with hf.utils.disable_progress_bars():
                folder = Path(hf.snapshot_download(self.location, allow_patterns=[*_COMPANIONS], ignore_patterns="*/*"))
        elif folder is None:
            folder = Path(hf.hf_hub_download(self.location, "config.json", local_files_only=True)).parent
        found = {path for pattern in _COMPANIONS for path in folder.glob(pattern)}
        return sorted(path for path in found if path.is_file() and not is_clutter(path.name))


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


def _why_not(model_id: str, error: Exception) -> str:
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.GatedRepoError):
        return GATED
    if isinstance(error, errors.HFValidationError):
        return "it is neither a path that exists nor a valid Hugging Face id."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return "it has no config.json on the Hub, so it is not a transformers model."
    if isinstance(error, errors.RepositoryNotFoundError) or status in (401, 403, 404):
        near = get_close_matches(model_id, [entry.id for entry in catalogue.entries()], 1, cutoff=0.85)
        advice = f" Did you mean {near[0]}?" if near and not catalogue.find(model_id) else ""
        return (
            f"there is no such path, and the Hugging Face Hub has no such model or refuses it (HTTP {status})."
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
