"""An ONNX model that is one call of an op, made from a rule's example."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto, helper, numpy_helper, parser

from convkit.formats.onnx import spec
from convkit.formats.onnx.protos import attribute_proto
from convkit.formats.onnx.source import OnnxSource
from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError, first_line

OPSET = 22


def single_op(op: str, example: Example, *, dynamic: bool = False) -> OnnxSource:
    """A `Sample` is an input, a list of them a sequence, and other data a constant.

    `opset` and `outputs` (a count) are not attributes, and a subgraph is given in ONNX's text form.
    An MNN model cannot return a sequence, so one is concatenated.
    """
    op, kwargs = op.removeprefix(spec.PREFIX), dict(example.kwargs)
    opset, count = kwargs.pop("opset", OPSET), kwargs.pop("outputs", 1)
    schema, random = spec.schema(op, opset), np.random.default_rng(0)
    feeds, stored, nodes = {}, [], []
    types: dict[str, Any] = {}

    def place(arg: Any, name: str, variable: str) -> str:
        if isinstance(arg, Sample):
            feeds[name] = arg.draw(random)
            types.setdefault(variable, feeds[name].dtype)
        elif isinstance(arg, (list, tuple)) and arg and isinstance(arg[0], Sample):
            items = [place(item, f"{name}_{index}", "") for index, item in enumerate(arg)]
            nodes.append(helper.make_node("SequenceConstruct", items, [name]))
        elif arg is not None:
            natural = np.float32 if np.asarray(arg).dtype.kind == "f" and np.size(arg) else None
            dtype = getattr(arg, "dtype", types.get(variable, natural if np.size(arg) else np.int64))
            stored.append(numpy_helper.from_array(np.asarray(arg, dtype), name))
        return "" if arg is None else name

    try:
        inputs = [place(arg, f"x{i}", schema.input_type(i) if schema else "T") for i, arg in enumerate(example.args)]
        outputs = [f"y{index}" for index in range(count)]
        nodes.append(node := helper.make_node(op, inputs, outputs, op))
        for name, value in kwargs.items():
            kind = schema.attributes.get(name) if schema else None
            if value is not None:
                value = parser.parse_graph(value) if kind == AttributeProto.GRAPH else value
                node.attribute.append(attribute_proto(name, value, kind))
    except (ValueError, TypeError, parser.ParseError) as error:
        raise ConvkitError(f"These are no arguments for {op}: {first_line(error)}") from error
    if schema and all(name.startswith("seq") for name in schema.allowed.get(schema.output_type(0), ["tensor"])):
        axis = kwargs.get("axis", 0) if kwargs.get("keepdims", 1) else 0
        reader = ("SequenceLength", {}) if op == "SequenceEmpty" else ("ConcatFromSequence", {"axis": axis})
        nodes.append(helper.make_node(reader[0], outputs, ["y"], **reader[1]))  # type: ignore[arg-type]
        outputs = ["y"]
    shapes = {name: [f"size{n}" if dynamic and n > 1 else n for n in data.shape] for name, data in feeds.items()}
    declared = [helper.make_tensor_value_info(n, spec.type_code(data.dtype), shapes[n]) for n, data in feeds.items()]
    graph = helper.make_graph(nodes, op, declared, [*map(helper.make_empty_tensor_value_info, outputs)], stored)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=spec.ir_version(opset))
    return OnnxSource(model, spec.PREFIX + op, inputs=feeds)
