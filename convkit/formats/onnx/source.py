"""An ONNX model as the source of a route, with onnxruntime as its reference."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, helper

from convkit.comparison.cases import as_feeds, variations
from convkit.formats.onnx import spec
from convkit.formats.onnx.functions import expand
from convkit.formats.onnx.read import opset_of, read_outline, split_weights
from convkit.formats.onnx.tensors import all_tensors
from convkit.ir.graph import Array, Graph, Node, Tensors, Value, is_float
from convkit.mapping.source import Case, GraphSource
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.errors import ConvkitError, RunError
from convkit.system.limits import MADE_UP

_LOWEST_WRITTEN = 11
_SIZES = (8, 32, 64, 224, 1, 3)  # tried in turn on the free axes; networks that pool need the larger ones


class OnnxSource(GraphSource):
    """The model's own nodes and opsets are what runs, not a graph that we wrote back."""

    format = "onnx"
    default_target = "mnn"

    def __init__(
        self, model: ModelProto, name: str, path: Path | None = None, inputs: Any = None, others: Sequence[Any] = ()
    ) -> None:
        label = str(path or name)
        self.outline = split_weights(model, path and path.parent, name=label)
        self.opset = opset_of(model)
        self.default_opset = max(self.opset, _LOWEST_WRITTEN)
        self.about = ModelProto(doc_string=model.doc_string, model_version=model.model_version, domain=model.domain)
        """What the model says of itself."""
        self.about.metadata_props.extend(model.metadata_props)
        super().__init__(name, read_outline(self.outline, name=label))
        stored = {e.value for t in all_tensors(model) for e in t.external_data if e.key == "location"} if path else ()
        self.files += [(path.parent / location).absolute() for location in stored if path]
        self.external_data = bool(stored)
        self._example = None if inputs is None else self._feeds(inputs)
        self._others = [self._feeds(other) for other in others]

    def decompose(self, node: Node) -> Graph | None:
        """The body of a function, or of an op that ONNX defines as one."""
        return expand(node, self.outline.model.functions)

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is not None:
            return [Case("given", self._feeds(inputs))]
        first = Case("example", self._example) if self._example is not None else Case("random", self._made_up)
        others = [Case(f"other inputs {index + 1}", feeds) for index, feeds in enumerate(self._others)]
        return [first, *others, *variations(self.graph.inputs, first.feeds, self._accepts)]

    def run(self, feeds: Tensors) -> list[Any]:
        return self._session.run(feeds | self.outline.weights)

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        found = {name: known[name] for name in names if name in known}
        made = [self.wiring.named[name] for name in names if name in self.wiring.named and name not in known]
        nodes, starts = self.wiring.before(made, lambda value: value.name in known)
        if made:
            session = OrtSession(
                self._part(nodes, {v.name: known[v.name] for v in starts}, made).SerializeToString(), optimize=False
            )
            found |= zip(session.outputs, session.run(known | self.outline.weights), strict=True)
        return found

    def _part(self, nodes: Sequence[Node], fed: Tensors, outputs: Sequence[Value]) -> ModelProto:
        """The model's own protos for some of its nodes."""
        whole = self._fed_weights
        needed = {value.name for node in nodes for value in (*node.inputs, *node.outputs)}
        declared = {value.name for value in whole.graph.input}
        inner = {name: spec.type_code(data.dtype) for name, data in fed.items() if name not in declared}
        graph = helper.make_graph(
            [node for node in whole.graph.node if any(name in needed and name not in fed for name in node.output)],
            whole.graph.name or "part",
            [value for value in whole.graph.input if value.name in needed]
            + [helper.make_tensor_value_info(name, code, None) for name, code in inner.items()],
            [helper.make_empty_tensor_value_info(value.name) for value in outputs],
            [tensor for tensor in whole.graph.initializer if tensor.name in needed],
            sparse_initializer=[tensor for tensor in whole.graph.sparse_initializer if tensor.values.name in needed],
        )
        return ModelProto(
            graph=graph, opset_import=whole.opset_import, ir_version=whole.ir_version, functions=whole.functions
        )

    @cached_property
    def _fed_weights(self) -> ModelProto:
        return self.outline.with_weights_as_inputs()

    def element_counts(self, feeds: Tensors) -> dict[str, int]:
        names = self._unsized
        try:
            sizes = self._counter.run(feeds | self.outline.weights) if names else []
        except RunError:
            return {}
        return dict(zip(names, map(int, sizes), strict=True))

    @cached_property
    def _unsized(self) -> list[str]:
        tensors = (value for node in self.graph.nodes for value in node.outputs if value.kind == "tensor")
        read = {value for node in self.graph.nodes for value in node.inputs}
        return [value.name for value in tensors if value in read and (value.dims is None or None in value.dims)]

    @cached_property
    def _counter(self) -> OrtSession:
        nodes = [helper.make_node("Size", [name], [f"{name}/convkit size"]) for name in self._unsized]
        return self._open([node.output[0] for node in nodes], nodes)

    @cached_property
    def _session(self) -> OrtSession:
        return self._open(None)

    def _open(self, outputs: list[str] | None, more: Sequence[NodeProto] = ()) -> OrtSession:
        """Weights are fed, so that they are neither copied nor serialised."""
        model = self.outline.with_weights_as_inputs()
        model.graph.node.extend(more)
        del model.graph.value_info[:]
        if outputs is not None:
            del model.graph.output[:]
            model.graph.output.extend(helper.make_empty_tensor_value_info(name) for name in outputs)
        return OrtSession(model.SerializeToString(), optimize=False)

    def _feeds(self, given: Any) -> Tensors:
        def plain(item: Any) -> Any:
            return item.detach().cpu() if hasattr(item, "detach") else item

        if hasattr(given, "keys"):
            given = {name: plain(given[name]) for name in given.keys()}  # noqa: SIM118 - not always a dict
        return as_feeds(self.graph.inputs, tuple(map(plain, given)) if isinstance(given, tuple) else plain(given))

    @cached_property
    def _made_up(self) -> Tensors:
        """Random inputs that the model accepts."""
        self._session  # noqa: B018 - a model that onnxruntime refuses is not the inputs' fault
        failure = None
        for size in _SIZES:
            shapes = {value: self._shape(value, size) for value in self.graph.inputs}
            if (count := sum(map(math.prod, shapes.values()))) > MADE_UP.most and failure:
                continue
            MADE_UP.check(count, self.name, "Pass inputs.")
            for top in (100, 2, 1):
                random = np.random.default_rng(0)
                feeds = {value.name: self._draw(value, shape, top, random) for value, shape in shapes.items()}
                try:
                    self.run(feeds)
                except RunError as error:
                    failure = failure or error
                    if all(is_float(value.dtype) for value in self.graph.inputs):
                        break
                else:
                    return feeds
        raise ConvkitError(f"{self.name} accepts none of the inputs that we made up ({failure}). Pass inputs.")

    def _shape(self, value: Value, size: int) -> list[int]:
        if value.dims is None or value.kind == "sequence" or value.dtype.kind == "O":
            raise ConvkitError(f"Cannot make up the input {value!r} of {self.name}. Pass inputs.")
        batches = {other.dims[0] for other in self.graph.inputs if len(other.dims or ()) > 1 and other.dims}
        return [d if isinstance(d, int) else min(2, size) if d in batches else size for d in value.dims]

    def _draw(self, value: Value, shape: list[int], top: int, random: np.random.Generator) -> Array:
        if is_float(value.dtype) and "attention_mask" not in value.name:
            return np.asarray(random.standard_normal(shape)).astype(value.dtype)
        if "mask" in value.name and value.dtype.kind != "b":
            return np.ones(shape, value.dtype)
        top = 2 if value.dtype.kind == "b" else min(top, 2) if "type" in value.name else top
        return np.asarray(random.integers(0, top, shape)).astype(value.dtype)
