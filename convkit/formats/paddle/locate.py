"""Find a model's files from a folder, a prefix or either file. This imports no library."""

from __future__ import annotations

import os
from pathlib import Path

from convkit.system.errors import ConvkitError
from convkit.system.folders import is_clutter

PROGRAMS = (".json", ".pdmodel")
CHECKPOINTS = (".pdparams", ".pdopt", ".pdstates")
_OWN = (".pdmodel", ".pdiparams", *CHECKPOINTS)
_BARE_PROGRAMS, _BARE_WEIGHTS = ("__model__", "model"), ("__params__", "params")
_HEAD_BYTES = 4096


def claims(path: Path) -> bool:
    """Whether `path` means a Paddle model, sound or not."""
    if os.path.isfile(path):
        if path.suffix.lower() == ".json":
            return path.name != "config.json" or _is_program(path)
        return path.suffix.lower() in _OWN or path.name in ("__model__", "__params__") or bool(_programs(path))
    if _programs(path):
        return True
    files = _files(path) if os.path.isdir(path) else _beside(path.parent, path.name, _OWN)
    return any(file.suffix.lower() in _OWN for file in files) and not os.path.isfile(path / "config.json")


def program_file(path: Path) -> Path:
    """The file that holds the graph."""
    suffix = path.suffix.lower()
    if os.path.isfile(path) and (suffix in PROGRAMS or path.name == "__model__"):
        return path
    found = [] if suffix in CHECKPOINTS and os.path.isfile(path) else _programs(path)
    if len({file.stem for file in found}) > 1:
        raise ConvkitError(f"{path} holds several models: {', '.join(file.name for file in found)}. Name one.")
    if found:
        return found[0]
    files = _files(path) if os.path.isdir(path) else [path, *_beside(path.parent, path.name, _OWN)]
    if suffix in CHECKPOINTS or not any(f.suffix.lower() == ".pdiparams" or f.name == "__params__" for f in files):
        raise ConvkitError(
            f"{path} is a training checkpoint: it holds weights and no graph. Build the network, load it with "
            "layer.set_state_dict(paddle.load(path)), and export it with paddle.jit.save(layer, 'model', "
            "input_spec=[...]), or pass the layer and example inputs to ck.load."
        )
    raise ConvkitError(f"{path} holds weights, and their graph is missing: a .json or .pdmodel file of the same name.")


def weights_file(program: Path) -> Path | None:
    """The combined parameters of a program, if they are there."""
    found = _beside(program.parent, program.stem, (".pdiparams",))
    if program.name in _BARE_PROGRAMS:
        found += [program.with_name(name) for name in _BARE_WEIGHTS if os.path.isfile(program.with_name(name))]
    return found[0] if found else None


def _files(folder: Path) -> list[Path]:
    try:
        return sorted(
            Path(entry.path) for entry in os.scandir(folder) if entry.is_file() and not is_clutter(entry.name)
        )
    except (OSError, ValueError):
        return []


def _beside(folder: Path, stem: str, suffixes: tuple[str, ...]) -> list[Path]:
    spellings = (folder / f"{stem}{case}" for suffix in suffixes for case in (suffix, suffix.upper()))
    return [file for file in spellings if os.path.isfile(file)]


def _programs(path: Path) -> list[Path]:
    """The programs that `path` may mean, PIR first."""
    if os.path.isdir(path):
        found = [file for file in _files(path) if _is_program(file)]
        if found:
            return found
    elif os.path.isfile(path):
        if path.name in _BARE_WEIGHTS or path.name in _BARE_PROGRAMS:
            return [file for name in _BARE_PROGRAMS if _is_program(file := path.with_name(name))]
        return _beside(path.parent, path.stem, PROGRAMS) if path.suffix.lower() == ".pdiparams" else []
    return [file for file in _beside(path.parent, path.name, PROGRAMS) if _is_program(file)]


def _is_program(file: Path) -> bool:
    suffix = file.suffix.lower()
    if not os.path.isfile(file):
        return False
    if suffix == ".pdmodel" or file.name == "__model__":
        return True
    if suffix != ".json" and file.name != "model":
        return False
    if weights_file(file):
        return True
    try:
        with file.open("rb") as opened:
            return b'"base_code"' in opened.read(_HEAD_BYTES)
    except OSError:
        return False
