"""Move torch's weights into a Paddle layer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.npz import read_npz
from convkit.ir.graph import Array
from convkit.system.errors import ConvkitError, first_line, require
from convkit.system.files import as_path, check_model_file
from convkit.system.limits import check_packing

_RENAMED = {"_mean": "running_mean", "_variance": "running_var", "scale": "weight", "_weight": "weight"}
_WRAPPERS = ("module.", "_orig_mod.")
_SHOWN = 10


def copy_weights(state_dict: Any, paddle_layer: Any) -> Any:
    """Fill `paddle_layer` from a torch state dict, and return the layer.

    `state_dict` maps names to torch tensors or NumPy arrays, or is the path of a checkpoint
    (`.pt`, `.pth`, `.safetensors`, `.npz`), which is read without running any code in it. Names and
    layouts follow the target: the weight of a `paddle.nn.Linear` is transposed, and that of a
    translated `Linear` is not. Anything missing, left over or misshapen raises before a weight is changed.
    """
    paddle = require("paddle", "paddle")
    if not isinstance(paddle_layer, paddle.nn.Layer):
        raise ConvkitError(f"copy_weights fills a Paddle layer, not a {type(paddle_layer).__name__}.")
    origin = f"{as_path(state_dict)}" if isinstance(state_dict, (str, os.PathLike)) else "the state dict"
    own = paddle_layer.state_dict()
    given = _unwrapped(_arrays(state_dict, origin), own)
    found: dict[int, tuple[Any, Array]] = {}
    missing: dict[int, str] = {}
    problems, used = [], set()
    for name, target in own.items():
        key, value = _source_of(name, paddle_layer, given, paddle)
        if value is None:
            missing.setdefault(id(target), key)
            continue
        used.add(key)
        if list(value.shape) != list(target.shape):
            theirs, ours = list(given[key].shape), list(target.shape)
            problems.append(f"{key} has shape {theirs}, which does not fit {name}, {ours}")
        elif not np.array_equal(found.setdefault(id(target), (target, value))[1], value, equal_nan=True):
            problems.append(f"{key} differs from another weight that the layer ties it to")
    counter = "num_batches_tracked"  # Paddle's own batch norm has none, nor have old checkpoints
    problems += [f"{key} is missing" for tied, key in missing.items() if tied not in found and counter not in key]
    kinds = {name: type(each).__mro__ for name, each in paddle_layer.named_sublayers("", True)}
    losses = [name for name, bases in kinds.items() if any(base.__module__.endswith("layer.loss") for base in bases)]
    spare = (key for key in given if key not in used and counter not in key and key.rpartition(".")[0] not in losses)
    problems += [f"{key} has no place in the layer" for key in spare]  # Paddle's losses keep class weights as settings
    if problems:
        more = [f"and {len(problems) - _SHOWN} more"] if len(problems) > _SHOWN else []
        lines = "\n  ".join(problems[:_SHOWN] + more)
        raise ConvkitError(f"Cannot copy {origin} into {type(paddle_layer).__name__}:\n  {lines}")
    for target, value in found.values():
        if value.size:
            tensor = paddle.to_tensor(np.array(value, order="C"), place=target.place)
            paddle.assign(tensor.astype(target.dtype), target.detach())
    return paddle_layer


def as_torch_has_them(values: Mapping[str, Array], layer: Any, like: Mapping[str, Array]) -> dict[str, Array]:
    """Arrays that go with a layer's weights, such as gradients, under the names and in the layout of `like`."""
    paddle = require("paddle", "paddle")
    places = {name: np.arange(array.size).reshape(array.shape) for name, array in like.items()}
    found: dict[str, Array] = {}
    for name, value in values.items():
        key, where = _source_of(name, layer, places, paddle)
        if where is not None:
            found.setdefault(key, np.zeros(like[key].shape, value.dtype)).flat[where.ravel()] = value.ravel()
    return found


def _source_of(name: str, root: Any, given: dict[str, Array], paddle: Any) -> tuple[str, Array | None]:
    """torch's name for one of the target's weights, and its value in the target's layout."""
    *path, leaf = name.split(".")
    owners = [root]
    for index, part in enumerate(path):
        if part == "cross_attn" and isinstance(owners[-1], paddle.nn.TransformerDecoderLayer):
            path[index] = "multihead_attn"
        owners.append(owners[-1]._sub_layers.get(part, owners[-1]))
    owner = owners[-1]
    native = next(kind for kind in type(owner).__mro__ if kind.__module__.startswith("paddle.")) is not paddle.nn.Layer
    key = ".".join([*path, _RENAMED.get(leaf, leaf) if native and name not in given else leaf])
    value = given.get(key)
    if value is None and path and isinstance(owners[-2], paddle.nn.MultiHeadAttention) and path[-1] != "out_proj":
        key = ".".join([*path[:-1], f"{path[-1]}_{leaf}"])
        if (value := given.get(key)) is None:
            key = ".".join([*path[:-1], f"in_proj_{leaf}"])
            value = np.array_split(given[key], 3)["qkv".index(path[-1][0])] if key in given else None
    if value is not None and isinstance(owner, paddle.nn.Linear) and leaf in ("weight", "weight_orig"):
        value = value.T
    elif value is not None and isinstance(owner, paddle.nn.LayerNorm):
        value = value.ravel()
    return key, value


def _unwrapped(given: dict[str, Array], own: Mapping[str, Any]) -> dict[str, Array]:
    """Without the prefix that `DataParallel` or `compile` adds, unless the target has it too."""
    for prefix in _WRAPPERS * 2:
        if all(name.startswith(prefix) for name in given) and not any(name.startswith(prefix) for name in own):
            given = {name.removeprefix(prefix): value for name, value in given.items()}
    return given


def _arrays(state: Any, origin: str) -> dict[str, Array]:
    if isinstance(state, (str, os.PathLike)):
        state = _read(as_path(state))
    elif hasattr(state, "state_dict"):
        state = state.state_dict()
    if not isinstance(state, Mapping):
        raise ConvkitError(f"Expected weights by name in {origin}, but found a {type(state).__name__}.")
    for key in ("state_dict", "model_state_dict", "model", "net"):
        if isinstance(state.get(key), Mapping):
            return _arrays(state[key], origin)
    arrays = {}
    for name, value in state.items():
        if hasattr(value, "detach"):
            value = value.detach().cpu()
            value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy()
        if not isinstance(value, (np.ndarray, np.generic, list, int, float)) or np.asarray(value).dtype.kind in "OSU":
            raise ConvkitError(
                f"{name!r} in {origin} is a {type(value).__name__}, not a tensor or an array of numbers."
            )
        array = np.asarray(value)
        arrays[str(name)] = array.astype("float32") if array.dtype.name == "bfloat16" else array
    return arrays


def _read(path: Path) -> Any:
    check_model_file(path)
    if path.suffix.lower() == ".npz":
        return read_npz(path)
    try:
        check_packing(path, path.stat().st_size, "it")
        if path.suffix.lower() == ".safetensors":
            from safetensors.numpy import load_file

            return load_file(path)
        from convkit.translate.runtime.checkpoints import load

        return load(path)
    except Exception as error:
        cause = first_line(error).partition("; if you trust")[0]
        raise ConvkitError(f"Cannot read {path} as a checkpoint of weights: {cause}") from error
