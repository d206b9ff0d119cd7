"""Paths as users give them, and writes that cannot leave half a file."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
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


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a scratch path with the name of `path`; on success, move it into place.

    Files written beside the scratch path move too, and go first. If anything fails, whatever was
    at `path` and beside it is as it was.
    """
    if path.is_dir():
        raise ConvkitError(f"Cannot write {path}: it is a folder.")
    path = path.resolve() if path.is_symlink() else path
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".convkit-", dir=path.parent) as scratch:
            new, old = Path(scratch, "new"), Path(scratch, "old")
            new.mkdir()
            old.mkdir()
            yield new / path.name
            _swap_in(sorted(new.iterdir(), key=lambda file: file.name == path.name), path.parent, old)
    except OSError as error:
        raise ConvkitError(f"Cannot write {path}: {error.strerror or error}.") from error


def _swap_in(files: list[Path], folder: Path, backups: Path) -> None:
    touched = []
    try:
        for file in files:
            final = folder / file.name
            if final.is_dir():
                raise ConvkitError(f"Cannot write {final}: it is a folder.")
            if final.exists():
                shutil.copymode(final, file)
            if file is not files[-1]:
                if final.exists():
                    os.replace(final, backups / file.name)
                touched.append(final)
            os.replace(file, final)
    except BaseException:
        for final in touched:
            final.unlink(missing_ok=True)
        for backup in backups.iterdir():
            os.replace(backup, folder / backup.name)
        raise


def write_text(path: PathLike, text: str) -> Path:
    """Replace a text file atomically."""
    with staged(as_path(path)) as scratch:
        scratch.write_text(text, encoding="utf-8")
    return as_path(path)
