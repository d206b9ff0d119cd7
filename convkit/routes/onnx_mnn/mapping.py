"""Apply the rules, and account for what MNN cannot take in or give out."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from convkit.formats.mnn.dtypes import held_as, misfit
from convkit.formats.mnn.target import MnnTarget
from convkit.formats.onnx.functions import expand
from convkit.formats.onnx.source import OnnxSource
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Graph, Node, Value
from convkit.mapping.dispatch import Toolkit, dispatch
from convkit.mapping.draft import Draft, Gap, Mapping
from convkit.mapping.options import MapOptions
from convkit.mapping.rules import RuleSet
from convkit.mapping.source import Source
from convkit.mapping.target import Target
from convkit.routes.onnx_mnn.builder import Builder
from convkit.routes.onnx_mnn.chain import joined, onnx_nodes


def map_model(source: Source, rules: RuleSet, options: MapOptions, fixed: bool = False) -> MnnTarget:
    """An ONNX model in MNN."""
    assert isinstance(source, OnnxSource)
    toolkit = Toolkit(
        partial(Builder, draws_are_fixed=fixed), rules, options.overrides, range(0), source.decompose, options.checks
    )
    return _target(
        source.graph,
        dispatch(source.graph, toolkit, source.opset),
        options,
        partial(map_model, source, rules, options, True),
    )


def map_second_leg(first: Target, rules: RuleSet, options: MapOptions) -> MnnTarget:
    """The model that a first leg turned into ONNX, in MNN."""
    assert isinstance(first, OnnxTarget)
    toolkit = Toolkit(Builder, rules, options.overrides, range(0), expand, options.checks)
    second = dispatch(onnx_nodes(first), toolkit, first.opset)
    return _target(
        first.source,
        joined(first.draft, second),
        options,
        lambda: map_second_leg(first.with_fixed_draws(), rules, options),
    )


def _target(source: Graph, draft: Draft, options: MapOptions, fixed: Callable[[], MnnTarget]) -> MnnTarget:
    draft = replace(draft, mappings=_with_boundary_gaps(source, draft))
    return MnnTarget(source, draft, float16=bool(options.float16), fixed=fixed)


def _problems(graph: Graph, draft: Draft) -> Iterator[tuple[Value, str, str]]:
    for side, values in (("input", graph.inputs), ("output", graph.outputs)):
        for value in values:
            data = draft.bound[value].const
            if value.kind == "sequence":
                hint = "build the sequence inside the model, and end it with ConcatFromSequence or SequenceAt"
                yield value, f"the {side} {value.name!r} is a sequence, and an MNN model's {side}s are tensors", hint
            elif held_as(value.dtype) is None:
                kind = "text or a map" if value.dtype.kind == "O" else value.dtype.name
                yield (
                    value,
                    f"the {side} {value.name!r} is {kind}, for which MNN has no type",
                    "do this step outside the model",
                )
            elif data is not None and (problem := misfit(data)):
                yield value, f"the {side} {value.name!r} {problem}", "compute this value outside the model"


def _with_boundary_gaps(graph: Graph, draft: Draft) -> list[Mapping]:
    """A problem with an input or output is a gap of the first node that touches it."""
    mappings = list(draft.mappings)
    for value, reason, hint in _problems(graph, draft):
        touching = (i for i, m in enumerate(mappings) if value in m.node.outputs or value in m.node.inputs)
        index = next(touching, len(mappings))
        if index == len(mappings):
            mappings.append(Mapping(Node(value.name, "onnx.Identity", (value,)), "unmapped"))
        node = mappings[index].node
        if not mappings[index].gaps:
            gap = Gap(node.op, reason, hint, node.origin, node.name, value.type)
            mappings[index] = replace(mappings[index], status="unmapped", gaps=(gap,))
    return mappings
