"""The list of what convkit wrote into a model's folder, by which a later save tells those files from the user's."""

from __future__ import annotations

import hashlib
import json
import os
from pathlib import Path
from typing import Any

from convkit.ir.graph import Graph, is_float
from convkit.system.errors import ConvkitError
from convkit.system.writer import Staging, digest

RECORD, RECORD_VERSION = "convkit.json", 1
_ALWAYS_REPLACED = "model.onnx"
_FOR_BROWSERS = "transformers.js_config"
_SAMPLES = 256


def identity_of(source: Graph) -> str:
    """The same for all conversions of one model, and another once that has been trained on: a sample of its weights."""
    constants = (value.const for value in source.free_values() if value.const is not None and value.kind == "tensor")
    weights = (data for data in constants if data.ndim and is_float(data.dtype))
    samples = {data.flat[:: max(1, data.size // _SAMPLES)].tobytes() for data in weights}
    return hashlib.sha256(b"".join(sorted(samples))).hexdigest()


def record(staging: Staging, identity: str, *, dtype: str = "", unlisted: str = "") -> None:
    """List the new files. `dtype` is transformers.js's word for them, and `unlisted` a model that is yet to come.

    Earlier layouts and variants of the same model stay. Those of another go, as its config and tokenizer do.
    """
    new = sorted(path.relative_to(staging.new).as_posix() for path in staging.new.rglob("*") if path.is_file())
    if not new:
        return
    earlier, written_for = _read(staging.folder / RECORD)
    earlier.pop(unlisted, None)
    kept = {
        name: known
        for name, known in earlier.items()
        if written_for == identity and name.endswith((".onnx", ".onnx_data")) and (staging.folder / name).is_file()
        if name.removesuffix("_data") not in (*new, unlisted)
    }
    _tell_browsers(staging, [*kept, *new], dtype)
    listed = {name: digest(staging.new / name) for name in new if name == _ALWAYS_REPLACED}
    gone = {name: known for name, known in earlier.items() if name not in kept and name not in listed}
    listed |= kept | staging.claim([name for name in new if name not in listed], gone)
    variants = (name for name in gone if name == f"onnx/{Path(name).name}" and name not in new)
    staging.obsolete.extend(name for name in variants if digest(staging.folder / name) == gone[name] != "")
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
