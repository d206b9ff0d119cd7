"""What a folder holds of the user's own: not what macOS, version control or an installer left there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from pathlib import Path

from convkit.system.errors import ConvkitError

_RECORDS = {".git", ".hg", ".svn", "__pycache__", ".ipynb_checkpoints", ".mypy_cache", ".pytest_cache", ".ruff_cache"}
_INSTALLED = {"site-packages", "dist-packages", "node_modules", "__pypackages__", ".eggs", ".tox", ".nox", ".pixi"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta", "bin/activate_this.py", "Scripts/activate_this.py")
_ENVIRONMENT_PARTS = {"bin", "Scripts", "include", "Include", "lib64", "share", "conda-meta"}


def is_clutter(name: str) -> bool:
    """Whether macOS adds an entry of this name to archives and to drives of other systems."""
    return name.startswith("._") or name in ("__MACOSX", ".AppleDouble", ".DS_Store")


def files_under(folder: Path) -> Iterator[str]:
    """The files and links of a project, by their paths within it, without caches and environments."""
    for base, folders, files in os.walk(folder, onerror=_unreadable):
        here = Path(base)
        own = _ENVIRONMENT_PARTS if here == folder and _is_environment(here) else ()  # as after `python -m venv .`
        folders[:] = [name for name in folders if name not in own and not _is_foreign(here / name)]
        links = [name for name in folders if os.path.islink(here / name)]
        yield from ((here / name).relative_to(folder).as_posix() for name in (*files, *links) if not is_clutter(name))


def _is_environment(folder: Path) -> bool:
    return any(os.path.exists(folder / mark) for mark in _ENVIRONMENT_MARKS)


def _is_foreign(folder: Path) -> bool:
    if folder.name in _RECORDS or folder.name in _INSTALLED or is_clutter(folder.name) or _is_environment(folder):
        return True
    return any(folder.glob("*.dist-info/INSTALLER"))  # what `pip install --target` makes


def _unreadable(error: OSError) -> None:
    raise ConvkitError(f"Cannot read {error.filename}: {error.strerror}.") from error
