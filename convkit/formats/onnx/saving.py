"""Save an ONNX model with the files that belong to it."""

from __future__ import annotations

import filecmp
import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from onnx import ModelProto

from convkit.formats.onnx.record import record
from convkit.formats.onnx.write import Outline
from convkit.system.writer import Staging, check_ending, writing


def save(
    outline: Outline,
    path: Path,
    sources: Collection[Path] = (),
    *,
    external: bool = False,
    companions: Callable[[Path, Path], None] | None = None,
    identity: str = "",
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
        outline.write(staging.new / real.name, external=external)
        if to_folder:
            record(staging, identity, named=(real.name, f"{real.name}.data"))
        _bridge(staging, real.name)
    return path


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
