"""An ONNX source under the names that the user gave."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from onnx import ModelProto, helper

from convkit.formats.onnx.source import OnnxSource
from convkit.formats.onnx.tensors import all_graphs
from convkit.formats.onnx.write import Outline
from convkit.ir.graph import Names, Tensors
from convkit.mapping.naming import Renaming, as_names
from convkit.mapping.source import Case, Request


def as_requested(source: OnnxSource, request: Request) -> OnnxSource:
    """`source`, which has no examples yet, with the request's names and examples."""
    inputs, outputs = as_names(request.input_names, "input_names"), as_names(request.output_names, "output_names")
    named = _Renamed(source, inputs, outputs) if inputs or outputs else source
    named.set_examples(request.inputs, request.other_inputs)
    return named


class _Renamed(OnnxSource):
    """Its cases are made under the model's own names, which tell a mask or a cache from any other input."""

    def __init__(self, inner: OnnxSource, input_names: Sequence[str], output_names: Sequence[str]) -> None:
        self.inner, self.renaming = inner, Renaming.of(inner, input_names, output_names)
        super().__init__(_relabelled(inner.outline, self.renaming), inner.name)
        origins = {node.name: node.origin for node in inner.graph.nodes}
        nodes = [replace(node, origin=origins.get(node.name, node.origin)) for node in self.graph.nodes]
        self.graph = replace(self.graph, nodes=nodes)
        for name in ("about", "producer", "files", "external_data", "require_unchanged"):
            setattr(self, name, getattr(inner, name))

    def set_examples(self, inputs: Any, others: Sequence[Any]) -> None:
        self.inner.set_examples(self.renaming.as_before(inputs), [*map(self.renaming.as_before, others)])
        super().set_examples(inputs, others)

    def cases(self, inputs: Any = None) -> list[Case]:
        cases = self.inner.cases(self.renaming.as_before(inputs))
        return [replace(case, feeds=self.renaming.as_now(case.feeds)) for case in cases]

    def _feeds(self, given: Any) -> Tensors:
        return self.cases(given)[0].feeds


def _relabelled(outline: Outline, renaming: Renaming) -> Outline:
    """An inner value that has one of the new names gives way."""
    model = ModelProto()
    model.CopyFrom(outline.model)
    top, graphs = model.graph, list(all_graphs(model))
    declared = [
        each
        for graph in graphs
        for field in (graph.input, graph.output, graph.value_info, graph.initializer)
        for each in field
    ]
    declared += [tensor.values for graph in graphs for tensor in graph.sparse_initializer]
    nodes = [node for graph in graphs for node in graph.node]
    new, made = dict(renaming.inputs), {name for node in top.node for name in node.output}
    for value, name in zip(top.output, renaming.outputs, strict=True):
        if value.name in made:
            new.setdefault(value.name, name)
    public = {*renaming.inputs.values(), *renaming.outputs}
    used = {*outline.weights, *(each.name for each in declared), *(name for node in nodes for name in node.output)}
    taken = Names()
    for name in used | public:
        taken.fresh(name)
    new |= {name: taken.fresh(name) for name in sorted(used & public - new.keys())}
    for each in declared:
        each.name = new.get(each.name, each.name)
    for names in (side for node in nodes for side in (node.input, node.output)):
        names[:] = [new.get(name, name) for name in names]
    for value, name in zip(top.output, renaming.outputs, strict=True):
        if value.name != name:  # an input, a constant, or a value that is given twice
            top.node.append(helper.make_node("Identity", [value.name], [name]))
            value.name = name
    return Outline(model, {new.get(name, name): data for name, data in outline.weights.items()})
