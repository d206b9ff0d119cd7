"""Folders of one or more ONNX files, as convkit lays them out or as a client does."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Hashable, Mapping
from pathlib import Path

from onnx import GraphProto, ModelProto, TensorProto, helper

from convkit.formats.onnx.record import record
from convkit.formats.onnx.tensors import all_graphs, all_nodes
from convkit.formats.onnx.write import MAX_INLINE_BYTES, Outline, stream_weights
from convkit.ir.graph import Array
from convkit.system.writer import check_ending, writing

_AXES = {
    "batch": "batch_size",
    "sequence": "sequence_length",
    "past_sequence": "past_sequence_length",
    "total_sequence": "total_sequence_length",
    "decoder_sequence": "decoder_sequence_length",
    "encoder_sequence": "encoder_sequence_length",
}
"""The clients' names. transformers.js sizes the first, empty cache by the name `batch_size`."""
_DTYPES = {"int4": ("q4", "_q4"), "int8": ("q8", "_quantized"), "fp16": ("fp16", "_fp16")}
"""transformers.js's word for each kind of weights, and how the names of such files end."""


def save(
    models: Mapping[str, Outline],
    folder: Path,
    sources: Collection[Path],
    companions: Callable[[Path, Path], None] | None,
    identity: str,
    *,
    external: bool = False,
    layout: str | None = None,
    variant: str = "",
) -> Path:
    """Write the models by the names of their files. Returns the folder, or the file if there is only one."""
    check_ending(folder, f"a model of {len(models)} files" if layout is None else f"the layout {layout!r}")
    for model in models.values():
        model.check()
    with writing(folder, "", sources) as staging:
        if companions:
            companions(staging.new, staging.folder)
        if layout:
            configs = (place / "config.json" for place in (staging.new, staging.folder))  # a checkpoint keeps its own
            free = layout == "optimum" and _has_odd_heads(next(filter(Path.exists, configs), None))
            models = {name: Outline(_with_clients_axes(x.model, free), x.weights) for name, x in models.items()}
        if layout == "transformers.js":
            dtype, ending = next((names for mode, names in _DTYPES.items() if mode in variant), ("fp32", ""))
            paths = _for_browsers(models, staging.new, external, ending)
        else:
            dtype, paths = "", write(models, staging.new, external=external)
        record(staging, identity, dtype=dtype)
        first = next(iter(paths.values())).relative_to(staging.new)
    return folder / first if len(models) == 1 else folder


def write(models: Mapping[str, Outline], folder: Path, *, external: bool = False) -> dict[str, Path]:
    """If a weight is in several models, all weights go to one data file, in which each stands once.

    It is named after the first model, since Optimum fetches only `<model>.onnx_data` from the Hub.
    """
    paths = {name: folder / f"{name}.onnx" for name in models}
    weights = [{_memory(data): data for data in model.weights.values()} for model in models.values()]
    distinct = {key: data for each in weights for key, data in each.items()}
    too_large = any(sum(data.nbytes for data in each.values()) > MAX_INLINE_BYTES - (64 << 20) for each in weights)
    if not (external or too_large or len(distinct) < sum(map(len, weights))):
        for name, model in models.items():
            model.write(paths[name])
        return paths
    stored = dict(
        zip(distinct, stream_weights([*distinct.values()], folder / f"{next(iter(models))}.onnx_data"), strict=True)
    )
    for name, model in models.items():
        whole = ModelProto()
        whole.CopyFrom(model.model)
        for weight, data in model.weights.items():
            tensor = whole.graph.initializer.add()
            tensor.CopyFrom(stored[_memory(data)])
            tensor.name = weight
        paths[name].write_bytes(whole.SerializeToString())
    return paths


def _for_browsers(models: Mapping[str, Outline], folder: Path, external: bool, ending: str) -> dict[str, Path]:
    """transformers.js fetches each model apart, so they share no data."""
    (inside := folder / "onnx").mkdir()
    paths: dict[str, Path] = {}
    for name, model in models.items():
        paths |= write({name + ending: model}, inside, external=external)
    return paths


def _has_odd_heads(config: Path | None) -> bool:
    """Optimum makes the first, empty cache as if the heads added up to the model's width. Flan-T5's do not."""
    settings = json.loads(config.read_bytes()) if config else {}
    spellings = (("d_kv", "num_heads", "d_model"), ("head_dim", "num_attention_heads", "hidden_size"))
    found = ([settings.get(key) for key in keys] for keys in spellings)
    return any(size * count != width for size, count, width in found if size and isinstance(count, int))


def _with_clients_axes(model: ModelProto, any_head_size: bool) -> ModelProto:
    renamed = ModelProto()
    renamed.CopyFrom(model)
    for value in (value for graph in all_graphs(renamed) for value in (*graph.input, *graph.output)):
        for dim in (dim for dim in value.type.tensor_type.shape.dim if dim.dim_param):
            dim.dim_param = re.sub(r"\w+", lambda word: _AXES.get(word[0], word[0]), dim.dim_param)
    if any_head_size:
        _free_head_size(renamed.graph)
    return renamed


def _free_head_size(graph: GraphProto) -> None:
    """Concat ignores the sizes of an empty cache. A fused attention does not, so it gets the right ones first."""
    nodes = list(all_nodes(graph.node))
    is_fused = any(node.op_type == "MultiHeadAttention" and node.input[6:] for node in nodes)
    sizes: dict[str, int] = {}
    for value in (value for value in graph.input if value.name.startswith("past_key_values")):
        last = value.type.tensor_type.shape.dim[3]
        sizes |= {value.name: last.dim_value} if is_fused and ".encoder." not in value.name else {}
        last.dim_param = "head_size"
    for node in nodes:
        node.input[:] = [f"{name}/fitted" if name in sizes else name for name in node.input]
    for name, size in sizes.items():
        graph.initializer.append(helper.make_tensor(f"{name}/shape", TensorProto.INT64, [4], [0, 0, 0, size]))
        graph.node.insert(
            0, helper.make_node("Reshape", [name, f"{name}/shape"], [f"{name}/fitted"], f"{name}/Reshape")
        )


def _memory(data: Array) -> Hashable:
    return data.__array_interface__["data"][0], data.dtype, data.shape, data.strides
