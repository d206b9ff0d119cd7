"""The tensors stored in an ONNX model: check what they claim, then read them."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from onnx import AttributeProto, GraphProto, ModelProto, NodeProto, SparseTensorProto, TensorProto, helper, numpy_helper

from convkit.formats.onnx.spec import dtype_of
from convkit.ir.graph import Array, DType
from convkit.system.errors import first_line

MAX_RANK = 32
MAX_SPARSE_ELEMENTS = 1 << 28
"""A sparse tensor is made dense, so its size is a claim that the file need not back with data."""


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


def all_nodes(nodes: Iterable[NodeProto]) -> Iterator[NodeProto]:
    """These nodes, and those of their subgraphs."""
    for node in nodes:
        yield node
        for graph in subgraphs(node):
            yield from all_nodes(graph.node)


def all_tensors(model: ModelProto) -> Iterator[TensorProto]:
    """Every stored tensor, wherever it is."""
    graphs, attributes = [model.graph], [a for function in model.functions for a in function.attribute_proto]
    for node in all_nodes([*model.graph.node, *(node for function in model.functions for node in function.node)]):
        graphs += subgraphs(node)
        attributes += node.attribute
    sparse = [tensor for graph in graphs for tensor in graph.sparse_initializer]
    for graph in graphs:
        yield from graph.initializer
    for attribute in attributes:
        yield from [attribute.t] if attribute.HasField("t") else attribute.tensors
        sparse += [attribute.sparse_tensor] if attribute.HasField("sparse_tensor") else attribute.sparse_tensors
    for tensor in sparse:
        yield from (tensor.values, tensor.indices)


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
            data = np.asarray(np.memmap(path, np.uint8, "r", offset, (size,))) if size else np.zeros(0, np.uint8)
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


def read_sparse(tensor: SparseTensorProto, folder: Path | None) -> Array:
    """A sparse tensor, made dense."""
    name, dims = tensor.values.name, tuple(tensor.dims)
    if len(dims) > MAX_RANK or min(dims, default=0) < 0 or math.prod(d or 1 for d in dims) > MAX_SPARSE_ELEMENTS:
        raise Malformed(f"sparse tensor {name!r} claims the shape {list(dims[:MAX_RANK])}")
    values, indices = read_tensor(tensor.values, folder), read_tensor(tensor.indices, folder)
    dense = np.zeros(dims, values.dtype)
    try:
        if indices.ndim == 1:
            dense.reshape(-1)[indices] = values
        else:
            dense[tuple(indices.T)] = values
    except (IndexError, ValueError, TypeError) as error:
        raise Malformed(f"sparse tensor {name!r} has wrong indices: {first_line(error)}") from error
    return dense


def _byte_size(tensor: TensorProto) -> int:
    dtype = element_type(tensor.data_type, f"tensor {tensor.name!r}")
    if len(tensor.dims) > MAX_RANK or min(tensor.dims, default=0) < 0:
        raise Malformed(f"tensor {tensor.name!r} claims the shape {list(tensor.dims[:MAX_RANK])}")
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
    # The Hugging Face cache keeps each file of a snapshot as a link into the repository's blobs.
    homes = [home, *(parent.parent / "blobs" for parent in home.parents if parent.name == "snapshots")]
    if os.path.isabs(location) or ".." in Path(location).parts or not any(map(path.is_relative_to, homes)):
        raise Malformed(f"{what} is outside the model's folder")
    if not os.path.isfile(path):
        raise Malformed(f"{what} is missing")
    if offset < 0 or length < size or offset + size > path.stat().st_size:
        raise Malformed(f"{what} is too short: the tensor needs {size:,} bytes from offset {offset:,}")
    return path, offset
