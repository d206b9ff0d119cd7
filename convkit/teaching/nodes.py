"""A node of a conversion as a trial, with the arguments and values that it has in its model."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from convkit.comparison.by_provenance import layer_values
from convkit.comparison.options import VerifyOptions
from convkit.comparison.windows import source_values
from convkit.ir.graph import Array, Node, Tensors, Value, is_float, map_leaves
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Mapping
from convkit.mapping.examples import Example, Sample
from convkit.mapping.route import ExampleRoute
from convkit.mapping.source import GraphSource
from convkit.report.code import node_lines
from convkit.system.errors import ConvkitError
from convkit.teaching.trial import Result, Trial


def mapping_of(conversion: Conversion, name: str) -> Mapping:
    """The node of this name."""
    if (mapping := conversion.mapping(name)) is None:
        raise ConvkitError("Select a node first.")
    return mapping


def op_of(conversion: Conversion, name: str) -> str:
    """The node's op, by the name under which the route has a rule for it."""
    node = mapping_of(conversion, name).node
    return next((op for op in (node.op, *node.aliases) if op in conversion.route.rules()), node.op)


def has_values(conversion: Conversion) -> bool:
    """Whether a node can be run where it stands. A place in source code cannot."""
    return isinstance(conversion.source, GraphSource)


def example_of(conversion: Conversion, name: str, **how: Any) -> Example:
    """A node as an example. `how` holds the options of `verify`. Raises if it cannot stand alone."""
    node, op = mapping_of(conversion, name).node, op_of(conversion, name)
    if not has_values(conversion):
        from convkit.translate.call_sites import example_at

        return example_at(conversion, name, VerifyOptions(**how)).of(op)
    if len(conversion.steps) > 1:
        raise ConvkitError("its conversion takes two steps")
    if not isinstance(route := conversion.route, ExampleRoute):
        raise ConvkitError("its route cannot build a single op")
    if node.subgraphs:
        raise ConvkitError("it runs other graphs")
    values = _values(conversion, node.inputs, how.get("inputs"))

    def sample(value: Value) -> Any:
        data = value.const if value.const is not None else values.get(value.name)
        if isinstance(data, list) and data and route.examples_are_nodes:
            return [_sample(item) for item in data]
        if not isinstance(data, np.ndarray):
            raise ConvkitError(f"it reads {value!r}, which no control can hold")
        if value.const is not None and route.examples_are_nodes:
            return data  # there, what a rule emits depends on which inputs are constant
        return data.item() if value.kind == "number" else _sample(data)

    kwargs = {key: map_leaves(arg, sample) for key, arg in node.kwargs.items()}
    if route.examples_are_nodes and len(node.outputs) > 1:
        kwargs["outputs"] = len(node.outputs)
    return Example(map_leaves(node.args, sample), kwargs, op)


def _sample(data: Array) -> Sample:
    finite = data[np.isfinite(data)] if is_float(data.dtype) else np.real(data)
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0, 1)
    return Sample(data.shape, data.dtype.name, low, high, data)


def _values(conversion: Conversion, wanted: list[Value], inputs: Any) -> Tensors:
    assert isinstance(conversion.source, GraphSource)
    return source_values(conversion.source, wanted, conversion.source.cases(inputs)[0].feeds)


@dataclass
class Excerpt(Trial):
    """A node that is run where it stands, as a branch or a loop must be. Only the opset can be moved."""

    name: str = ""
    values: Tensors = field(default_factory=dict)
    is_alone = False

    @classmethod
    def of(cls, conversion: Conversion, name: str, inputs: Any = None) -> Excerpt:
        node = mapping_of(conversion, name).node
        return cls._measured(conversion, name, _values(conversion, [*node.inputs, *node.outputs], inputs))

    def at(self, opset: int) -> Excerpt:
        """The same node, after mapping its model at another opset."""
        assert self.conversion is not None
        again = self.conversion.remap(opset=opset)
        return self._measured(again, self.name, self.values)

    @classmethod
    def _measured(cls, conversion: Conversion, name: str, values: Tensors) -> Excerpt:
        mapping = mapping_of(conversion, name)
        trial = cls(conversion.route, op_of(conversion, name), Example(()), conversion.source, conversion)
        trial.name, trial.values = name, values
        if mapping.gaps:
            trial.problem = f"This node has no {conversion.target.label} mapping: {mapping.gaps[0].reason}"
            return trial
        try:
            feeds = {value.name: values[value.name] for value in conversion.source.graph.inputs}
            for pair in layer_values(conversion, name, feeds).values():
                if isinstance(pair.actual, ConvkitError):
                    raise pair.actual
                trial.results.append(Result(pair.reference, pair.actual, pair.check()))
        except ConvkitError as error:
            trial.problem = f"This node cannot be run: {error}"
        if not trial.results and not trial.problem:
            trial.problem = f"{conversion.route.framework} does not show this node's results."
        return trial

    @property
    def node(self) -> Node:
        assert self.conversion is not None
        return mapping_of(self.conversion, self.name).node

    @property
    def inputs(self) -> dict[str, Any]:
        found = {value.name: self.values.get(value.name, value.const) for value in self.node.inputs}
        return {name: data for name, data in found.items() if data is not None}

    @property
    def emitted(self) -> str:
        assert self.conversion is not None
        mapping = mapping_of(self.conversion, self.name)
        return "" if mapping.gaps else node_lines(mapping.nodes) or "no node"

    def influence(self, output: int, position: int) -> list[Array | None]:
        return [None] * len(self.inputs)
