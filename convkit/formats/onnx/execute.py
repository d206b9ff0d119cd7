"""Run a graph that is no file."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from onnx import helper

from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Tensors
from convkit.runtimes.onnxruntime import ONNXRUNTIME
from convkit.runtimes.runtime import RunOptions, Runtime
from convkit.system.limits import RANK

_AS_IT_STANDS = RunOptions(optimize=False)


def execute(
    graph: Graph, opset: int, feeds: Tensors, runtime: Runtime = ONNXRUNTIME, options: RunOptions = _AS_IT_STANDS
) -> list[Any]:
    """The graph's outputs. Its weights are fed, so they are never serialised."""
    model = outline(graph, opset)
    proto = model.with_weights_as_inputs()
    for output in proto.graph.output:  # a declared shape must not decide what a wrong rule gives
        if output.type.HasField("tensor_type"):
            output.type.tensor_type.ClearField("shape")
    given = feeds | model.weights
    wanted = {value.name: given[value.name] for value in proto.graph.input if value.name in given}
    for value in proto.graph.input:  # some runtimes need every rank, and so the length of what may be a shape
        tensor, data = value.type.tensor_type, wanted.get(value.name)
        if value.type.HasField("tensor_type") and isinstance(data, np.ndarray):
            is_shape = data.ndim == 1 and data.dtype == np.int64 and len(data) <= RANK.most
            if is_shape or not tensor.HasField("shape"):
                dims = data.shape if is_shape else [None] * data.ndim
                value.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, dims))
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
        path = Path(folder, "layers.onnx")
        path.write_bytes(proto.SerializeToString())
        with closing(runtime.open(path, options)) as session:
            return session.run(wanted, [output.name for output in proto.graph.output])
