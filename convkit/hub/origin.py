"""Find the files that a live model was loaded from. It knows its folder or id, but no revision or subfolder."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub as hf
from huggingface_hub.file_download import repo_folder_name

from convkit.hub.repository import Repository, is_processor, weights_in
from convkit.system.errors import ConvkitError


def origin_of(name: str, trust: bool, revision: str | None, subfolder: str | None) -> Repository | None:
    """The checkpoint on this machine that the model can have come from. Several will do if their processors agree."""
    if not name or (os.path.isabs(name) and not os.path.isdir(name)):
        return None
    usual = Repository.open(name, trust=trust, revision=revision, subfolder=subfolder)
    if revision is not None or subfolder is not None:
        return usual
    places = [Repository.open(name, trust=trust, revision=at, subfolder=sub) for at, sub in _checkpoints(usual)]
    if len(places) < 2:
        return places[0] if places else usual
    distinct = {files: place for place in reversed(places) if (files := _processors(place))}
    if len(distinct) > 1:
        raise ConvkitError(
            f"{name} has checkpoints with different tokenizers or processors, and the model does not say which it "
            'came from. Pass the revision= or subfolder= that you loaded it with; revision="main" or subfolder="" '
            "if none."
        )
    return next(iter(distinct.values()), usual)


def _checkpoints(repository: Repository) -> Iterator[tuple[str | None, str]]:
    """The revision and the subfolder of each checkpoint in the folder, or in the Hub's cache."""
    roots: dict[Path, str | None]
    if repository.folder:
        roots = {repository.folder: None}
    else:
        cached = Path(hf.constants.HF_HUB_CACHE, repo_folder_name(repo_id=repository.location, repo_type="model"))
        roots = {path: path.name for path in sorted(cached.glob("snapshots/*"))}
    for root, revision in roots.items():
        for config in (path for depth in range(3) for path in sorted(root.glob("*/" * depth + "config.json"))):
            if weights_in(config.parent):
                yield revision, "/".join(config.parent.relative_to(root).parts)


def _processors(place: Repository) -> frozenset[tuple[str, bytes]]:
    return frozenset((path.name, path.read_bytes()) for path in place.companions() if is_processor(path))
