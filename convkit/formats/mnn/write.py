"""Turn a graph of MNN ops into a `.mnn` file."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.mnn import int8
from convkit.formats.mnn.dtypes import FLOAT, held_as, tag
from convkit.formats.mnn.flatbuffer import dump
from convkit.formats.mnn.schema import OPS, PARAMETERS, PREFIX
from convkit.ir.graph import Array, Graph, Names, Node, Value

WEIGHT_ELEMENTS = 1024
"""A float constant with more elements is a weight, and may be stored as float16."""
_TABLE_ELEMENTS = 1 << 16
_VERSION = "3.6.0"  # of the MNN whose schema and kernels the file is written for
_ONE_INT = {"dims": [1], "dataFormat": "NCHW", "dataType": "DT_INT32"}
_SUM = {
    "op": {"type": OPS["BinaryOp"][0], "main_type": PARAMETERS["BinaryOp"], "main": ("BinaryOp", {"opType": "ADD"})},
    "steps": [0] * 3,
    "size": [1] * 3,
    "view": [{"offset": 0, "stride": [1] * 3}] * 3,
    "iterIndexes": [-1] * 3,
}
_COUNTING = {
    "tensorNumber": 4,
    "inputIndexes": [0, 1, 3],
    "outputIndexes": [2],
    "extraTensorInfos": [{"blob": _ONE_INT, "index": 2}],
    "parallel": False,
    "loopNumber": 1,
    "commands": [_SUM | {"indexes": [result, 0, 1]} for result in (2, 0)],
}
"""It gives the sum of two inputs, and stores it in the first, which outlasts the run. The third is never read."""


@dataclass(frozen=True)
class Signature:
    """The names by which a written model's inputs and outputs are asked for."""

    inputs: list[str]
    outputs: list[str]


def write(graph: Graph, path: Path, *, float16: bool = False) -> Signature:
    """Write a graph whose values all have MNN's own dtypes. With `float16`, weights take half the room."""
    writer = _Writer(float16)
    scope = _Scope(writer, graph.inputs)
    outputs = scope.fill(graph, graph.output_names)
    net = {
        "bizCode": "convkit",
        "extraInfo": {"version": _VERSION},
        "oplists": scope.ops,
        "outputName": outputs,
        "sourceType": "ONNX",
        "tensorName": scope.tensors,
    }
    if writer.subgraphs:
        net["subgraphs"] = writer.subgraphs
    with path.open("wb") as file:
        dump("Net", net, file)
    return Signature(scope.tensors[: len(graph.inputs)], outputs)


class _Writer:
    """What the scopes of one file share."""

    def __init__(self, float16: bool) -> None:
        self.float16 = float16
        self.subgraphs: list[dict[str, Any]] = []

    def halves(self, data: Array) -> Array | None:
        """The bytes of `data` as float16, if it is a weight that is to be stored so and fits."""
        if self.float16 and data.dtype == FLOAT and data.size > WEIGHT_ELEMENTS:
            if max(data.max(), -data.min()) <= np.finfo(np.float16).max:
                return np.ascontiguousarray(data, "<f2").reshape(-1).view(np.uint8)
        return None

    def smaller(self, op: str, weight: Array, groups: int) -> dict[str, Any] | None:
        """A convolution's weight in one byte each if it is quantized, or in two if that is asked for."""
        takes_bytes = op == "ConvolutionDepthwise" or (op == "Convolution" and groups == 1)  # in every memory mode
        if weight.size > WEIGHT_ELEMENTS and takes_bytes:
            if table := int8.as_convolution_takes_it(weight):
                return table
        return None if (halves := self.halves(weight)) is None else {"buffer": halves, "type": 3}

    def subgraph(self, graph: Graph, captured: list[Value], passed_on: int | None = None) -> dict[str, Any]:
        """Add a subgraph that takes `captured` after its own inputs, and returns them at `passed_on`."""
        scope = _Scope(self, [*graph.inputs, *captured])
        outputs = scope.fill(graph, [f"output{index}" for index in range(len(graph.outputs))])
        count = len(graph.inputs) + len(captured)
        if passed_on is not None:
            outputs[passed_on:passed_on] = scope.tensors[len(graph.inputs) : count]
        position = {name: index for index, name in enumerate(scope.tensors)}
        self.subgraphs.append(  # after its own subgraphs, as the runtime wants
            {
                "name": f"subgraph{len(self.subgraphs)}",
                "inputs": list(range(count)),
                "outputs": [position[name] for name in outputs],
                "tensors": scope.tensors,
                "nodes": scope.ops,
            }
        )
        return self.subgraphs[-1]


class _Scope:
    """The tensors and ops of the main graph or of one subgraph. Scopes share no tensor."""

    def __init__(self, writer: _Writer, inputs: list[Value]) -> None:
        self.writer = writer
        self.names = Names()
        self.tensors: list[str] = []
        self.index: dict[Value, int] = {}
        self.ops: list[dict[str, Any]] = []
        self.public: dict[Value, str] = {}
        for value in inputs:
            dims = [d if isinstance(d, int) else -1 for d in value.dims or ()] if value.kind != "sequence" else [-1]
            index = self.declare(value)
            self.op(
                "Input", self.tensors[index], [], [index], {"dims": dims, "dtype": tag(value.dtype), "dformat": "NCHW"}
            )

    def fill(self, graph: Graph, wishes: list[str]) -> list[str]:
        """Add the nodes, and return the names of the outputs."""
        made = {value for node in graph.nodes for value in node.outputs}
        names, copies = [], []
        for value, wish in zip(graph.outputs, wishes, strict=True):
            # A TensorArray cannot be copied, and an input that is an output under its own name need not be.
            if value.kind == "sequence" and (value in self.index or value in self.public):
                names.append(self.public.get(value) or self.tensors[self.index[value]])
                continue
            if value in self.index and graph.output_names and self.tensors[self.index[value]] == wish:
                names.append(wish)
                continue
            names.append(self.names.fresh(wish))
            if value in made and value not in self.public:
                self.public[value] = names[-1]
            else:
                copies.append((value, names[-1]))
        for node in graph.nodes:
            self.node(node)
        for value, name in copies:
            source, twin = self.read(value), value.like(name)
            self.public[twin] = name
            self.op("Identity", name, [source], [self.declare(twin)], {})
        return names

    def declare(self, value: Value) -> int:
        self.index[value] = len(self.tensors)
        self.tensors.append(self.public.get(value) or self.names.fresh(value.name or "value"))
        return self.index[value]

    def read(self, value: Value) -> int:
        if value not in self.index:
            data = value.const
            assert data is not None, f"{value.name} is read before it is made"
            blob: dict[str, Any] = {"dims": data.shape, "dataFormat": "NCHW"}
            if (
                data.size > _TABLE_ELEMENTS
                and data.ndim == 2
                and data.shape[1] > 16
                and self.read_as_bytes(value, data)
            ):
                return self.index[value]
            if (halves := self.writer.halves(data)) is not None:
                blob |= {"dataType": "DT_HALF", "uint8s": halves}
            elif held_as(data.dtype) == FLOAT:
                blob |= {"dataType": "DT_FLOAT", "float32s": data}
            else:
                blob |= {"dataType": "DT_INT32", "int32s": data}
            index = self.declare(value)
            self.op("Const", self.tensors[index], [], [index], blob)
        return self.index[value]

    def read_as_bytes(self, value: Value, data: Array) -> bool:
        """Store a quantized table, such as an embedding, in bytes, with the ops that MNN widens it by when it loads."""
        if data.dtype == FLOAT:
            found = int8.whole_steps(data)
        else:
            found = (data, None) if int(data.max()) - int(data.min()) <= 255 else None  # type: ignore[assignment]
        if found is None:
            return False
        whole, steps = found
        lowest, last = whole.min(1, keepdims=True), self.declare(value.like(f"{value.name}/bytes"))
        blob = {
            "dims": data.shape,
            "dataFormat": "NCHW",
            "dataType": "DT_UINT8",
            "uint8s": (whole - lowest).astype("u1"),
        }
        self.op("Const", self.tensors[last], [], [last], blob)
        stages = [("Cast", None, {"dstT": tag(data.dtype)}), ("BinaryOp", lowest, {"opType": "ADD"})]
        stages += [] if steps is None else [("BinaryOp", steps[:, None], {"opType": "MUL"})]
        for op, column, content in stages:
            more = [] if column is None else [self.read(Value.of(f"{value.name}/column", column.astype(data.dtype)))]
            inputs, last = [last, *more], self.declare(value)
            self.op(op, self.tensors[last], inputs, [last], content)
        return True

    def node(self, node: Node) -> None:
        op, args, results, content = node.op.removeprefix(PREFIX), list(node.args), list(node.outputs), node.kwargs
        # Subgraphs see nothing of their surroundings, so what they read from there is passed in.
        free = (value for graph in node.subgraphs for value in graph.free_values())
        captured = [value for value in dict.fromkeys(free) if value.const is None]
        if op == "While":
            carried = len(args) - 2
            content = {"body_graph": self.writer.subgraph(content["body"], captured, 1 + carried)["name"]}
            results[carried:carried] = [value.like(f"{value.name}/passed") for value in captured]
        elif op == "If":
            one, other = (self.writer.subgraph(content[key], captured) for key in ("then_graph", "else_graph"))
            content = {
                "then_graph": one["name"],
                "else_graph": other["name"],
                "aliases_inputs": [{"data": []}, *({"data": [one["tensors"][i]]} for i in one["inputs"])],
                "aliases_outputs": [
                    {"data": [one["tensors"][i], other["tensors"][j]]}
                    for i, j in zip(one["outputs"], other["outputs"], strict=True)
                ],
            }
        elif op == "RunCount":
            state, unit = (Value.of(f"{node.name}/{name}", np.ones(1, np.int32)) for name in ("state", "one"))
            self.op("TrainableParam", state.name, [], [self.declare(state)], _ONE_INT | {"int32s": [0]})
            args, content = [state, unit, *args], _COUNTING
        elif OPS[op][1] == "Convolution2D":
            common = dict(content)
            content = {key: common.pop(key) for key in ("weight", "bias") if key in common} | {"common": common}
            if "weight" in content and (smaller := self.writer.smaller(op, content["weight"], common.get("group", 1))):
                del content["weight"]
                content["quanParameter"] = smaller
        inputs = [self.read(value) for value in (*args, *captured)]
        if op in ("Squeeze", "Unsqueeze"):
            # At a new size these keep the old strides, and lose a lone element, unless they read from a view.
            view = [self.declare(args[0].like(f"{node.name}/view"))]
            self.op("Identity", self.tensors[view[0]], inputs, view, {})
            inputs = view
        self.op(op, node.name, inputs, [self.declare(value) for value in results], content)

    def op(self, op: str, name: str, inputs: list[int], outputs: list[int], content: dict[str, Any]) -> None:
        number, table = OPS[op]
        entry = {"name": name, "type": number, "outputIndexes": outputs, "defaultDimentionFormat": "NCHW"}
        if inputs:
            entry["inputIndexes"] = inputs
        if table and (content or op != "ScatterNd"):  # a ScatterNd with a table adds, one without replaces
            entry |= {"main_type": PARAMETERS[table], "main": (table, content)}
        self.ops.append(entry)
