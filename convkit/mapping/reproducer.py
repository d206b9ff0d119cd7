"""A folder that shows one layer's fault without convkit. `reproduce.py` is its `run.py`."""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from convkit.ir.graph import Node
from convkit.system.errors import ConvkitError
from convkit.system.writer import digest, writing

VERSION = 2
_SCRIPTS_OF_VERSION_1 = {
    "b114db0c363425baf2d01551e75a39dfb0e3fd3ac18a2a174dc43c408d83af9b": "model.onnx",
    "e919ce6d07ac408292dffd8c66eea7bf2ecefc1b7ade113046775e233830f6da": "model.mnn",
}


@contextmanager
def reproducer_folder(folder: Path) -> Iterator[Path]:
    """An empty folder for a reproducer. It replaces an earlier one in `folder`, and nothing of the user's."""
    with writing(folder, "run.py") as staging:
        yield staging.new
        staging.claim(os.listdir(staging.new), _earlier_files(staging.folder))


def write_case(
    folder: Path,
    format: str,
    node: Node,
    inputs: Mapping[str, Any],
    expected: Mapping[str, tuple[Any, tuple[float, float]]],
) -> None:
    """Write the other files beside `model.<format>`. `expected` holds each output's value, rtol and atol."""
    np.savez(folder / "inputs.npz", **_storable(inputs))
    np.savez(folder / "expected.npz", **_storable({name: data for name, (data, _) in expected.items()}))
    (folder / "run.py").write_bytes(Path(__file__).with_name("reproduce.py").read_bytes())
    layer = {
        "version": VERSION,
        "format": format,
        "op": node.op,
        "origin": str(node.origin),
        "inputs": [{"name": name, "array": _key(name)} for name in inputs],
        "outputs": [
            {"name": name, "array": _key(name), "rtol": rtol, "atol": atol}
            for name, (_, (rtol, atol)) in expected.items()
        ],
        "files": {file.name: digest(file) for file in sorted(folder.iterdir())},
    }
    _write_layer(folder, layer)


def state_runtime(folder: Path, runtime: str, providers: Any = None, *, optimize: bool = False) -> None:
    """Say in a new reproducer how its model is to be run, unless that is the usual way."""
    how = {"runtime": runtime not in ("onnxruntime", "MNN") and runtime, "providers": providers, "optimize": optimize}
    if any(how.values()):
        layer = json.loads((folder / "layer.json").read_bytes())
        del layer["digest"]
        _write_layer(folder, layer | {name: value for name, value in how.items() if value})


def _write_layer(folder: Path, layer: dict[str, Any]) -> None:
    (folder / "layer.json").write_text(json.dumps(layer | {"digest": _digest_of(layer)}, indent=2), encoding="utf-8")


def _key(name: str) -> str:
    return f"{name}_" if name in ("file", "allow_pickle") else name  # these are arguments of np.savez


def _storable(tensors: Mapping[str, Any]) -> dict[str, Any]:
    """Arrays by name, with a sequence's elements as `name[0]`, `name[1]` and so on."""
    arrays: dict[str, Any] = {}
    for name, data in tensors.items():
        key = _key(name)
        arrays |= {f"{key}[{i}]": item for i, item in enumerate(data)} if isinstance(data, list) else {key: data}
    if any(array.dtype.kind == "V" for array in arrays.values()):
        raise ConvkitError("A reproducer cannot hold bfloat16 tensors. Convert the model in float32 to make one.")
    return arrays


def _digest_of(layer: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(layer).encode()).hexdigest()


def _earlier_files(folder: Path) -> dict[str, str]:
    """The digests of the reproducer in `folder`, as it was written."""
    if model := _SCRIPTS_OF_VERSION_1.get(digest(folder / "run.py")):  # it has no digests, so its script vouches
        return {name: digest(folder / name) for name in (model, "inputs.npz", "expected.npz", "layer.json", "run.py")}
    try:
        layer = json.loads((folder / "layer.json").read_bytes())
        written = layer.pop("digest")
        return {**layer["files"], "layer.json": digest(folder / "layer.json") if written == _digest_of(layer) else "-"}
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return {}
