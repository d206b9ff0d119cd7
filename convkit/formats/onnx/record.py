"""The list of what convkit wrote into a model's folder, by which a later save tells those files from the user's."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

from convkit.ir.graph import Graph, is_float
from convkit.system.errors import ConvkitError
from convkit.system.writer import Staging, digest

RECORD, RECORD_VERSION = "convkit.json", 1
_LOADED_FIRST = "model.onnx"
_DATA = re.compile(r"(?<=\.onnx)[._]data$")
_CHECKPOINTS = ("*model*.safetensors", "*model*.bin")
_FOR_BROWSERS = "transformers.js_config"
_SAMPLES = 256


def identity_of(source: Graph) -> str:
    """The same for all conversions of one source, and another once that has been trained on or has other inputs."""
    constants = (value.const for value in source.free_values() if value.const is not None and value.kind == "tensor")
    weights = (data for data in constants if data.ndim and is_float(data.dtype))
    samples = {data.flat[:: max(1, data.size // _SAMPLES)].tobytes() for data in weights}
    names = json.dumps([sorted(value.name for value in source.inputs), source.output_names]).encode()
    return hashlib.sha256(b"".join([names, *sorted(samples)])).hexdigest()


def record(staging: Staging, identity: str, *, dtype: str = "", named: Collection[str] = ()) -> None:
    """List the new files. `dtype` is transformers.js's word for them. Those `named` replace whatever is there.

    Earlier layouts and variants of the same model stay. Those of another go, as its config and tokenizer do.
    """
    folder = staging.folder
    new = sorted(path.relative_to(staging.new).as_posix() for path in staging.new.rglob("*") if path.is_file())
    earlier, written_for = _read(folder / RECORD)
    if "config.json" not in new or any(any(folder.glob(pattern)) for pattern in _CHECKPOINTS):
        # The config and the tokenizer now belong to the user's checkpoint, whoever wrote them first.
        earlier = {name: known for name, known in earlier.items() if _DATA.sub("", name).endswith(".onnx")}
    models = {name: model for name in earlier if (model := _DATA.sub("", name)).endswith(".onnx") and model not in new}
    kept = {name: earlier[name] for name in models if written_for == identity and (folder / name).is_file()}
    _tell_browsers(staging, [*kept, *new], dtype)
    listed = {name: digest(staging.new / name) for name in new if name in named}
    edited = {name for name in {*models.values()} - kept.keys() if digest(folder / name) not in ("", earlier.get(name))}
    staying = {*kept, *listed, *(name for name, model in models.items() if model in edited)}
    gone = {name: known for name, known in earlier.items() if name not in staying}
    listed |= kept | staging.claim([name for name in new if name not in listed], gone)
    variants = (name for name in gone if name == f"onnx/{Path(name).name}" and name not in new)
    staging.obsolete.extend(name for name in variants if digest(folder / name) == gone[name] != "")
    if (
        "config.json" in new
        and (folder / _LOADED_FIRST).is_file()
        and _LOADED_FIRST not in (*listed, *staging.obsolete)
    ):
        why = "it was edited after convkit wrote it" if _LOADED_FIRST in earlier else "convkit has no record of it"
        raise ConvkitError(
            f"A client could load {folder / _LOADED_FIRST} in place of this model, and it cannot be removed: {why}. "
            "Move it, or name another folder."
        )
    listing = {"version": RECORD_VERSION, "model": identity, "files": dict(sorted(listed.items()))}
    (staging.new / RECORD).write_text(json.dumps(listing, indent=2) + "\n", encoding="utf-8")


def _read(path: Path) -> tuple[dict[str, str], str]:
    """The digest of each file, and the identity of their model."""
    try:
        listing = json.loads(path.read_bytes()) if os.path.lexists(path) else {"files": {}}
        return dict(listing["files"]), listing.get("model", "")
    except (ValueError, LookupError, TypeError) as error:
        raise ConvkitError(f"Cannot replace {path}: convkit did not write it. Name another folder.") from error


def _tell_browsers(staging: Staging, files: list[str], dtype: str) -> None:
    """transformers.js reads from the config which variant is the default, and which have their weights apart."""
    inside = [name.removeprefix("onnx/") for name in sorted(files) if name.startswith("onnx/")]
    apart = {name.removesuffix("_data"): 1 for name in inside if name.endswith("_data")}
    if not (config := staging.new / "config.json").exists():
        if dtype and any(staging.new.glob("onnx/*_data")):
            raise ConvkitError("transformers.js reads from the config that the weights are apart. Name another folder.")
    elif inside:
        own = {"dtype": dtype or _default_dtype(staging.folder / config.name)}
        settings = json.loads(config.read_bytes())
        settings[_FOR_BROWSERS] = own | {"use_external_data_format": apart} if apart else own
        config.write_text(json.dumps(settings, indent=2) + "\n", encoding="utf-8")


def _default_dtype(config: Path) -> Any:
    try:
        return json.loads(config.read_bytes())[_FOR_BROWSERS]["dtype"]
    except (OSError, ValueError, LookupError, TypeError):
        return "fp32"
