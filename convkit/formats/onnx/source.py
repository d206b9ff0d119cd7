"""An ONNX model as the source of a route, with onnxruntime as its reference."""

from __future__ import annotations

import copy
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from onnx import ModelProto, NodeProto, helper

from convkit.comparison.cases import Sizes, as_feeds, made_up, sizes_of, variations
from convkit.formats.onnx import spec
from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.draws import with_steady_draws
from convkit.formats.onnx.functions import expand
from convkit.formats.onnx.protos import type_proto, value_of
from convkit.formats.onnx.read import opset_of, read_outline, split_weights
from convkit.formats.onnx.tensors import data_files
from convkit.formats.onnx.unsigned import may_saturate, with_unsigned_weights
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.source import Case, GraphSource
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.errors import RunError

_LOWEST_WRITTEN = 11


class OnnxSource(GraphSource):
    """The model's own nodes and opsets are what runs, not a graph that we wrote back."""

    format = "onnx"
    default_target = "mnn"
    opset: int
    real_cases: Callable[[], list[Case]] | None = None
    """The cases of a model that was made from another, which knows them better."""

    def __init__(
        self,
        model: ModelProto | Outline,
        name: str,
        path: Path | None = None,
        inputs: Any = None,
        others: Sequence[Any] = (),
    ) -> None:
        label = str(path or name)
        self.outline = model if isinstance(model, Outline) else split_weights(model, path and path.parent, name=label)
        model = model.model if isinstance(model, Outline) else model
        self.opset = opset_of(model)
        self.default_opset = max(self.opset, _LOWEST_WRITTEN)
        doc, domain = (text if isinstance(text, str) else "" for text in (model.doc_string, model.domain))
        self.about = ModelProto(doc_string=doc, model_version=model.model_version, domain=domain)
        """What the model says of itself. A field that is not UTF-8 comes as bytes, and is left out."""
        self.about.metadata_props.extend(model.metadata_props)
        self.producer = f"{model.producer_name} {model.producer_version}".strip()
        super().__init__(name, read_outline(self.outline, name=label))
        stored = data_files(model) if path else ()
        self.files += [(path.parent / location).absolute() for location in stored if path]
        self.external_data = bool(stored)
        self.set_examples(inputs, others)

    def set_examples(self, inputs: Any, others: Sequence[Any]) -> None:
        """What it is checked on, in any form that `load` takes."""
        self.example = None if inputs is None else self._feeds(inputs)
        self._others = [self._feeds(other) for other in others]
        if inputs is not None:
            self.real_cases = None

    @property
    def outputs(self) -> list[Value]:
        """With the sizes that the file states, where inference gives none."""
        found = super().outputs
        for value, proto in zip(found, self.outline.model.graph.output, strict=True):
            stated = value_of(value.name, proto.type)
            if stated and stated.dims is not None and (value.dims is None or value.rank == stated.rank):
                pairs = zip(value.dims or stated.dims, stated.dims, strict=True)
                value.dims = tuple(a if isinstance(a, int) or b in (None, -1) else b for a, b in pairs)
        return found

    def decompose(self, node: Node) -> Graph | None:
        """The body of a function, or of an op that ONNX defines as one."""
        return expand(node, self.outline.model.functions)

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is not None:
            return [Case("given", self._feeds(inputs))]
        if self.real_cases:
            return self.real_cases()
        first = Case("example", self.example) if self.example is not None else Case("random", self._made_up)
        others = [Case(f"other inputs {index + 1}", feeds) for index, feeds in enumerate(self._others)]
        return [first, *others, *variations(self.graph.inputs, first.feeds, self.accepts, self._settled)]

    def run(self, feeds: Tensors) -> list[Any]:
        return self._steady.run(feeds) if self._steady else self._session.run(feeds | self.outline.weights)

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        if self._steady:
            return self._steady.trace(known, names)
        found = {name: known[name] for name in names if name in known}
        made = [self.wiring.named[name] for name in names if name in self.wiring.named and name not in known]
        nodes, starts = self.wiring.before(made, lambda value: value.name in known)
        if made:
            session = OrtSession(
                self._part(nodes, {v.name: known[v.name] for v in starts}, made).SerializeToString(), optimize=False
            )
            found |= zip(session.outputs, session.run(known | self.outline.weights), strict=True)
        return found

    @cached_property
    def _steady(self) -> OnnxSource | None:
        """A model that draws random numbers runs with those that the other side of a comparison gets."""
        steady = with_steady_draws(self.graph, self.opset) if not self.outline.model.functions else None
        return None if steady is None else OnnxSource(outline(steady, self.opset), self.name)

    def as_specified(self) -> OnnxSource:
        if self.outline.model.functions or not any(map(may_saturate, self.graph.walk())):
            return self
        exact, graph = copy.copy(self), (self._steady or self).graph
        exact._steady = OnnxSource(
            outline(with_unsigned_weights(graph, OnnxBuilder(self.opset)), self.opset), self.name
        )
        return exact

    def excerpt(self, name: str, graph: Graph, cases: list[tuple[Case, Tensors]]) -> OnnxSource:
        """Some of its nodes as a model. Each case that reaches them comes with this model's own inputs."""
        first = cases[0][0].feeds
        model = self._part(graph.nodes, first, graph.outputs)
        weights = {v.name: self.outline.weights[v.name] for v in model.graph.input if v.name in self.outline.weights}
        del model.graph.input[:], model.graph.output[:]
        sizes = [sizes_of(self.graph.inputs, feeds) for _, feeds in cases]
        axes = {tuple(each[axis] for each in sizes): axis for axis in reversed(sizes[0])}
        all_vary = all(len(set(lengths)) > 1 for lengths in axes)
        for value in graph.inputs:
            if value.kind == "tensor":  # what inference left open, the cases may tell
                seen = zip(*(case.feeds[value.name].shape for case, _ in cases), strict=False)
                told = [
                    x[0] if all_vary and len(set(x)) == 1 else axes.get(x, f"{value.name}_{i}")
                    for i, x in enumerate(seen)
                ]
                pairs = zip(value.dims or told, told, strict=True)
                value = replace(value, dims=tuple(guess if dim is None else dim for dim, guess in pairs))
            model.graph.input.append(helper.make_value_info(value.name, type_proto(value)))
        ranks = self.trace(
            first, {value.name for value in graph.outputs if value.dims is None and value.kind == "tensor"}
        )
        for value in graph.outputs:
            value = replace(value, dims=(None,) * ranks[value.name].ndim) if value.name in ranks else value
            model.graph.output.append(helper.make_value_info(value.name, type_proto(value)))
        part = OnnxSource(Outline(model, weights), name, inputs=first)
        origins = {node.name: node.origin for node in graph.nodes}
        nodes = [replace(node, origin=origins.get(node.name, node.origin)) for node in part.graph.nodes]
        part.graph, part.files = replace(part.graph, nodes=nodes), list(self.files)
        part.real_cases = [case for case, _ in cases].copy
        part.require_unchanged = self.require_unchanged
        return part

    @property
    def examples(self) -> list[Tensors]:
        """The inputs that it was given, or else made up."""
        return [case.feeds for case in self.cases() if not case.generated]

    def _part(self, nodes: Sequence[Node], fed: Tensors, outputs: Sequence[Value]) -> ModelProto:
        """The model's own protos for some of its nodes. Its weights are inputs too."""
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
        self._session  # noqa: B018 - a model that onnxruntime refuses is not the inputs' fault
        return made_up(self.name, self.graph.inputs, self.run, self._settled)

    def _settled(self, sizes: Sizes) -> Sizes:
        """A language model's mask covers its cache and its new tokens, which a file has no way to say."""
        shapes = {value.name: value.dims or () for value in self.graph.inputs}
        mask, new = shapes.get("attention_mask", ()), shapes.get("input_ids") or shapes.get("inputs_embeds", ())
        match mask, new, shapes.get("past_key_values.0.key"):
            case (_, str(total)), (_, str(count), *_), (_, _, str(past), _) if total not in (count, past):
                return sizes | {total: sizes[past] + sizes[count]}
        return sizes
