"""The tensors stored in an ONNX model: check what they claim, then read them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from weakref import WeakValueDictionary

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from convkit.formats.onnx.spec import dtype_of
from convkit.ir.graph import Array, DType
from convkit.system.errors import first_line
from convkit.system.limits import ONNX_BYTES, RANK, UNBACKED_BYTES

_MAPPED_FROM = 1 << 20  # bytes in a file of external data; a smaller one is read, since a map keeps its file open
_maps: WeakValueDictionary[tuple[Path, int, int, int], Array] = WeakValueDictionary()


class Malformed(Exception):
    """What is wrong with a model. The reader adds the file's name."""


def element_type(code: int, owner: str) -> DType:
    """The dtype for one of ONNX's numbers."""
    try:
        return dtype_of(code)
    except (KeyError, ValueError, TypeError):
        raise Malformed(f"{owner} has the unknown element type {code}") from None


def is_plain(tensor: TensorProto) -> bool:
    """Whether NumPy itself knows the tensor's type."""
    dtype = element_type(tensor.data_type, f"tensor {tensor.name!r}")
    return dtype.kind in "biuf" and dtype.isbuiltin == 1


def subgraphs(node: NodeProto) -> Iterator[GraphProto]:
    """The graphs among a node's attributes."""
    for attribute in node.attribute:
        if attribute.type == AttributeProto.GRAPH and not attribute.ref_attr_name:
            yield attribute.g
        elif attribute.type == AttributeProto.GRAPHS:
            yield from attribute.graphs


def all_graphs(model: ModelProto) -> Iterator[GraphProto]:
    """The main graph, and those in its branches and loops at any depth."""
    yield model.graph
    for node in all_nodes(model.graph.node):
        yield from subgraphs(node)


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def data_files(model: ModelProto) -> list[str]:
    """The names of the files that hold a model's external data."""
    return sorted({each.value for t in all_tensors(model) for each in t.external_data if each.key == "location"})


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor, wherever it is."""
    for tensor in _dense_and_sparse(model):
        yield from [tensor] if isinstance(tensor, TensorProto) else (tensor.values, tensor.indices)


def _dense_and_sparse(model: ModelProto) -> Iterator[TensorProto | SparseTensorProto]:
    graphs, attributes = [model.graph], [a for function in model.functions for a in function.attribute_proto]
    for node in all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        graphs += subgraphs(node)
        attributes += node.attribute
    for graph in graphs:
        yield from (*graph.initializer, *graph.sparse_initializer)
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        yield from [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors


def check_total(model: ModelProto, folder: Path | None) -> None:
    """Refuse a model whose tensors far outgrow its files: sparse ones, or many that share their external data."""
    claimed, files = 0, set()
    for tensor in _dense_and_sparse(model):
        if isinstance(tensor, SparseTensorProto):
            dense = TensorProto(name=tensor.values.name, dims=tensor.dims, data_type=tensor.values.data_type)
            claimed += _byte_size(dense) - 20 * tensor.ByteSize()  # pruning leaves a twentieth of a weight, or more
        elif tensor.data_location == TensorProto.EXTERNAL:
            claimed += _byte_size(tensor)
            files.add(_locate(tensor, folder)[0])
    UNBACKED_BYTES.check(claimed - 2 * sum(file.stat().st_size for file in files), "it")  # tied weights count twice


def inline_external_data(model: ModelProto, folder: Path | None) -> None:
    """Check that every tensor holds what it claims, as shape inference does not, and move external data in."""
    tensors = list(all_tensors(model))
    ONNX_BYTES.check(sum(map(_byte_size, tensors)), "it", "Only plain initializers of the main graph stay outside.")
    for tensor in tensors:
        data = read_tensor(tensor, folder)
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.CopyFrom(numpy_helper.from_array(data, tensor.name))


def check_tensor(tensor: TensorProto, folder: Path | None, limit: int) -> None:
    """Refuse a tensor that claims more than its file, of `limit` bytes, can hold. Nothing is allocated."""
    size = _byte_size(tensor)
    if tensor.data_location == TensorProto.EXTERNAL:
        _locate(tensor, folder)
    elif math.prod(tensor.dims) > 8 * limit:
        raise Malformed(f"tensor {tensor.name!r} claims {size:,} bytes, more than the whole file holds")


def read_tensor(tensor: TensorProto, folder: Path | None) -> Array:
    """The tensor's data. External data is mapped into memory, not read."""
    size = _byte_size(tensor)
    try:
        if tensor.data_location == TensorProto.EXTERNAL:
            path, offset = _locate(tensor, folder)
            data = _content(path, offset, size)
            if is_plain(tensor):
                return data.view(dtype_of(tensor.data_type)).reshape(tensor.dims)
            tensor = TensorProto(dims=tensor.dims, data_type=tensor.data_type, raw_data=data.tobytes())
        elif not is_plain(tensor):  # packed types are unpacked into an array of the claimed size
            check_tensor(tensor, folder, tensor.ByteSize())
        return numpy_helper.to_array(tensor)
    except OSError as error:
        raise Malformed(f"the external data of {tensor.name!r} cannot be read: {error.strerror}") from error
    except (ValueError, TypeError, OverflowError, IndexError) as error:
        claim = f"{dtype_of(tensor.data_type).name}{list(tensor.dims)}"
        raise Malformed(f"tensor {tensor.name!r} does not hold the {claim} it claims: {first_line(error)}") from error


def _content(path: Path, offset: int, size: int) -> Array:
    """Tensors share one map of their file: a process may hold only a few hundred open."""
    status = path.stat()
    if status.st_size < _MAPPED_FROM:
        return np.fromfile(path, np.uint8, size, offset=offset)
    key = (path, status.st_ino, status.st_size, status.st_mtime_ns)
    if (whole := _maps.get(key)) is None:
        whole = _maps[key] = np.memmap(path, np.uint8, "r")
    return np.asarray(whole)[offset : offset + size]


def read_sparse(tensor: SparseTensorProto, folder: Path | None) -> Array:
    """A sparse tensor, made dense."""
    name, dims = tensor.values.name, tuple(tensor.dims)
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    try:
        dense = np.zeros(dims, values.dtype)
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError, TypeError) as error:
        raise Malformed(f"sparse tensor {name!r} has wrong indices: {first_line(error)}") from error
    return dense


def _byte_size(tensor: TensorProto) -> int:
    dtype = element_type(tensor.data_type, f"tensor {tensor.name!r}")
    RANK.check(len(tensor.dims), f"tensor {tensor.name!r}")
    if min(tensor.dims, default=0) < 0:
        raise Malformed(f"tensor {tensor.name!r} claims the shape {list(tensor.dims)}")
    name = helper.tensor_dtype_to_string(tensor.data_type)
    bits = next((n for n in (2, 4, 6) if name.endswith(f"INT{n}") or f"FLOAT{n}E" in name), 8 * dtype.itemsize)
    return -(-math.prod(tensor.dims) * bits // 8)


def _locate(tensor: TensorProto, folder: Path | None) -> tuple[Path, int]:
    """The file and offset of a tensor's external data, which must be whole and in the model's folder."""
    entries = {entry.key: entry.value for entry in tensor.external_data}
    location, size = entries.get("location", ""), _byte_size(tensor)
    what = f"the external data of {tensor.name!r}, {location!r},"
    if folder is None:
        raise Malformed(f"{what} cannot be found from a model in memory. Pass the model's path")
    try:
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size))
        path = Path(os.path.realpath(folder / location))
    except (ValueError, TypeError):
        raise Malformed(f"{what} has a broken location, offset or length") from None
    home = Path(os.path.realpath(folder))
    # The Hugging Face cache keeps each file of a snapshot as a link into the repository's blobs, or the whole cache's.
    owners = (owner for parent in home.parents if parent.name == "snapshots" for owner in parent.parents[:2])
    homes = [home, *(owner / "blobs" for owner in owners)]
    if (
        os.path.isabs(location)
        or os.path.normpath(location).startswith(f"..{os.sep}")
        or not any(map(path.is_relative_to, homes))
    ):
        raise Malformed(f"{what} is outside the model's folder")
    if not os.path.isfile(path):
        raise Malformed(f"{what} is missing")
    if offset < 0 or length < size or offset + size > path.stat().st_size:
        raise Malformed(f"{what} is too short: the tensor needs {size:,} bytes from offset {offset:,}")
    return path, offset
