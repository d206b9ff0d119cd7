"""Find the files that a live model was loaded from. It knows its folder or id, but no revision, subfolder or cache."""

from __future__ import annotations

import os
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import huggingface_hub as hf
import torch
from huggingface_hub.file_download import repo_folder_name
from safetensors.torch import load_file

from convkit.hub.repository import Repository, is_processor, weights_in
from convkit.system.errors import ConvkitError

_ADVICE = 'Pass the revision= or subfolder= that you loaded it with; revision="main" or subfolder="" if none.'
_ROWS, _ALIKE = 256, 0.8
"""So many rows of a weight are compared. Fine-tuning leaves their cosine above this, and other words' is far below."""


@dataclass(frozen=True)
class _Checkpoint:
    root: Path
    """The model's folder, or one revision's in a cache."""
    subfolder: str

    @property
    def weights(self) -> list[Path]:
        return weights_in(self.root / self.subfolder)


def origin_of(model: Any, name: str, trust: bool, revision: str | None, subfolder: str | None) -> Repository | None:
    """The checkpoint on this machine that the model can have come from. Several will do if their processors agree."""
    if not name or (os.path.isabs(name) and not os.path.isdir(name)):
        return None
    if revision is not None or subfolder is not None:
        return Repository.open(name, trust=trust, revision=revision, subfolder=subfolder)
    if os.path.isdir(name):
        found = [each.subfolder for each in _checkpoints(Path(name))] or [""]
        places = [Repository.open(name, trust=trust, subfolder=each) for each in found]
    else:
        places = [_on_the_hub(name, each, trust) for each in _cached(model, name)]
    if not places:
        Repository.open(name, trust=trust)  # if there is no such model, that is the cause to name
        raise ConvkitError(
            f"The model's weights are from no checkpoint of {name} in the Hub's usual cache, so its revision is "
            f"unknown. {_ADVICE}"
        )
    if len(places) == 1:
        return places[0]
    distinct = {files: place for place in reversed(places) if (files := _processors(place))}
    if len(distinct) > 1:
        raise ConvkitError(
            f"{name} has checkpoints with different tokenizers or processors, and the model does not say which it "
            f"came from. {_ADVICE}"
        )
    return next(iter(distinct.values()), places[0])


def _checkpoints(root: Path) -> Iterator[_Checkpoint]:
    for config in (path for depth in range(3) for path in sorted(root.glob("*/" * depth + "config.json"))):
        if weights_in(config.parent):
            yield _Checkpoint(root, "/".join(config.parent.relative_to(root).parts))


def _cached(model: Any, name: str) -> list[_Checkpoint]:
    """Those whose files still hold the model's weights, in any cache; else those in the usual one that it resembles."""
    try:
        usual = Path(hf.constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model"))
    except ValueError:  # no id, but a folder that is gone
        return []
    mapped = _mapped_files(model)
    caches = {usual, *(above for file in mapped for above in file.parents if above.name == usual.name)}
    known = [each for cache in sorted(caches) for at in sorted(cache.glob("snapshots/*")) for each in _checkpoints(at)]
    held = [each for each in known if not mapped.isdisjoint(file.resolve() for file in each.weights)]
    return held or [each for each in known if _resembles(model, each)]


def _mapped_files(model: Any) -> set[Path]:
    """transformers maps a checkpoint into memory and copies only what it must, and Linux tells what lies where."""
    places, files = [weight.data_ptr() for weight in model.parameters()], set()
    with suppress(OSError):
        for fields in (line.split(maxsplit=5) for line in Path("/proc/self/maps").read_bytes().splitlines()):
            start, end = (int(bound, 16) for bound in fields[0].split(b"-"))
            if len(fields) == 6 and b"models--" in fields[5] and any(start <= place < end for place in places):
                files.add(Path(os.fsdecode(fields[5])))
    return files


def _resembles(model: Any, checkpoint: _Checkpoint) -> bool:
    """Whether the model's embeddings of tokens, or else one of its largest weights, are near the checkpoint's."""
    weights = sorted((each for each in model.parameters() if each.ndim > 1), key=torch.numel)[-8:]
    with suppress(NotImplementedError, AttributeError):
        if isinstance(words := model.get_input_embeddings(), torch.nn.Embedding):
            weights = [words.weight]
    pairs = ((ours, theirs) for file in checkpoint.weights for theirs in _tensors(file) for ours in weights)
    return any(_cosine(ours, theirs) > _ALIKE for ours, theirs in pairs if ours.shape[1:] == theirs.shape[1:])


def _tensors(file: Path) -> list[torch.Tensor]:
    try:
        if file.suffix == ".safetensors":
            return list(load_file(file).values())
        stored = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
        return [data for data in stored.values() if isinstance(data, torch.Tensor)]
    except Exception:  # a damaged file can raise anything, and the model is not from such a one
        return []


def _cosine(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The median over the rows that both have, since tokens may have been added. Trained rows share an offset."""
    count = min(len(ours), len(theirs))
    rows = [data.detach()[: count : count // _ROWS + 1].cpu().float().flatten(1) for data in (ours, theirs)]
    first, second = (data - data.mean(0) for data in rows)
    return float(torch.cosine_similarity(first, second).median())


def _on_the_hub(name: str, checkpoint: _Checkpoint, trust: bool) -> Repository:
    """With no Hub to ask, a cache of the user's own is read as a folder."""
    try:
        return Repository.open(name, trust=trust, revision=checkpoint.root.name, subfolder=checkpoint.subfolder)
    except ConvkitError:
        folder = Repository.open(str(checkpoint.root), trust=trust, subfolder=checkpoint.subfolder)
        if not _processors(folder):
            raise
        return folder


def _processors(place: Repository) -> frozenset[tuple[str, bytes]]:
    return frozenset((path.name, path.read_bytes()) for path in place.companions() if is_processor(path))
