"""Save an ONNX model with the files that belong to it."""

from __future__ import annotations

import filecmp
import json
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from onnx import ModelProto

from convkit.formats.onnx.write import Outline
from convkit.system.errors import ConvkitError
from convkit.system.writer import Staging, check_ending, writing

RECORD, RECORD_VERSION = "convkit.json", 1


def save(
    outline: Outline,
    path: Path,
    sources: Collection[Path] = (),
    *,
    external: bool = False,
    companions: Callable[[Path, Path], None] | None = None,
) -> Path:
    """With `companions`, `path` may be a folder; given a scratch folder and that one, they write the other files."""
    check_ending(path, "an ONNX model", ".onnx")
    outline.check()
    to_folder = companions and (path.is_dir() or not (path.exists() or path.suffix[1:].isalpha()))
    path = path / "model.onnx" if to_folder else path
    real = path if to_folder else Path(os.path.realpath(path))
    with writing(real.parent, real.name, sources) as staging:
        if companions and to_folder:
            companions(staging.new, staging.folder)
            record(staging)
        outline.write(staging.new / real.name, external=external)
        _bridge(staging, real.name)
    return path


def record(staging: Staging) -> None:
    """List the new files, so that a later save can tell them from the user's. `model.onnx` is always replaced."""
    files = (path.relative_to(staging.new).as_posix() for path in staging.new.rglob("*") if path.is_file())
    if not (names := sorted(name for name in files if name != "model.onnx")):
        return
    path = staging.folder / RECORD
    try:
        earlier = dict(json.loads(path.read_bytes())["files"]) if os.path.lexists(path) else {}
    except (ValueError, LookupError, TypeError) as error:
        raise ConvkitError(f"Cannot replace {path}: convkit did not write it. Name another folder.") from error
    variants = {name: digest for name, digest in earlier.items() if "/" in name}  # they stay, as in onnx/
    listing = {"version": RECORD_VERSION, "files": variants | staging.claim(names, earlier)}
    (staging.new / RECORD).write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")


def _bridge(staging: Staging, name: str) -> None:
    """Keep a graph from ever meeting the other model's weights, since two files cannot change at once.

    While the data file is replaced, the model's place is held by one that reads a copy of the new data.
    A hard link would be cheaper, but `onnx.load` refuses data that has one.
    """
    new, old, data = staging.new / name, staging.folder / name, f"{name}.data"
    if not (old.is_file() and (staging.folder / data).exists() and (staging.new / data).exists()):
        return
    if filecmp.cmp(new, old, shallow=False):
        new.unlink()
        return
    shutil.copyfile(staging.new / data, staging.scratch / "data")
    model = ModelProto.FromString(new.read_bytes())
    for entry in (entry for tensor in model.graph.initializer for entry in tensor.external_data):
        if entry.key == "location":
            entry.value = f"{staging.scratch.name}/data"
    (staging.interim / name).write_bytes(model.SerializeToString())
