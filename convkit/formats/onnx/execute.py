"""Run a graph that is no file."""

from __future__ import annotations

import tempfile
from contextlib import closing
from pathlib import Path
from typing import Any

from convkit.formats.onnx.write import outline
from convkit.ir.graph import Graph, Tensors
from convkit.runtimes.onnxruntime import ONNXRUNTIME
from convkit.runtimes.runtime import RunOptions, Runtime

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
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
        path = Path(folder, "layers.onnx")
        path.write_bytes(proto.SerializeToString())
        with closing(runtime.open(path, options)) as session:
            return session.run(wanted, [output.name for output in proto.graph.output])
