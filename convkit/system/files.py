"""Paths as users give them."""

from __future__ import annotations

import os
from pathlib import Path

from convkit.system.errors import ConvkitError

PathLike = str | os.PathLike[str]


def as_path(path: PathLike) -> Path:
    """`path` with `~` expanded."""
    if not isinstance(path, (str, os.PathLike)):
        raise ConvkitError(f"Expected a path, got {type(path).__name__}.")
    return Path(os.path.expanduser(path))


def check_model_file(path: Path) -> None:
    """Refuse what is plainly no model: a missing or empty file, an LFS pointer, a web page."""
    try:
        with path.open("rb") as file:
            head = file.read(256)
    except OSError as error:
        raise ConvkitError(f"Cannot read {path}: {error.strerror}.") from error
    text = head.removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not head:
        raise ConvkitError(f"{path} is empty.")
    if text.startswith(b"version https://git-lfs"):
        raise ConvkitError(f"{path} is a Git LFS pointer, not the model. Run: git lfs pull")
    if text.startswith((b"<!doctype html", b"<html")):
        raise ConvkitError(f"{path} is an HTML page, not a model. Download the raw file.")
