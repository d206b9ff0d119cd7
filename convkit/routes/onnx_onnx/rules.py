"""The route's one rule."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property
from typing import Any

from onnx import defs

from convkit.formats.onnx.builder import OnnxBuilder
from convkit.formats.onnx.opsets import moved
from convkit.formats.onnx.profiles import within_profile
from convkit.formats.onnx.protos import type_proto
from convkit.formats.onnx.source import OnnxSource
from convkit.formats.onnx.target import OnnxTarget
from convkit.formats.onnx.tensors import all_nodes
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph
from convkit.mapping.dispatch import Toolkit, dispatch
from convkit.mapping.draft import Draft
from convkit.mapping.options import MapOptions
from convkit.mapping.rules import RuleSet, rule
from convkit.mapping.source import Source
from convkit.mapping.target import Target


def same_op(g: OnnxBuilder, *inputs: Any, **attributes: Any) -> Any:
    """The same op, as the target's opset spells it. One that came later is replaced by its function, if it has one."""
    return moved(g, g.node, list(inputs[: len(g.node.args)]))


def for_ops(others: Iterable[str] = ()) -> RuleSet:
    """The rule for all of ONNX's own ops, and for these of other domains."""
    own = {f"onnx.{schema.name}" for schema in defs.get_all_schemas_with_history() if not schema.domain}
    return RuleSet.of(rule(*sorted(own), *others)(same_op))


class Rewritten(OnnxTarget):
    """It keeps what the original says of itself, and what it calls its outputs' axes."""

    original: OnnxSource | None = None

    @cached_property
    def outline(self) -> Outline:
        written = outline(self.graph, self.opset)
        if self.original is not None:
            written.model.MergeFrom(self.original.about)
            for proto, value in zip(written.model.graph.output, self.original.outputs, strict=True):
                if value.dims is not None:
                    proto.type.CopyFrom(type_proto(value))
        return written


def map_model(source: Source, options: MapOptions, opsets: range) -> Target:
    """Ops of other domains stay as they are, unless the model defines them as functions."""
    assert isinstance(source, OnnxSource) and options.opset is not None
    functions = source.outline.model.functions
    defined = {f"{function.domain}.{function.name}" for function in functions}
    used = {node.op for node in source.graph.walk()}
    used |= {f"{node.domain}.{node.op_type}" for function in functions for node in all_nodes(function.node)}
    rules = for_ops(sorted(op for op in used - defined if not op.startswith((".", "onnx."))))
    toolkit = Toolkit(OnnxBuilder, rules, options.overrides, opsets, source.decompose, options.checks)
    draft = _with_own_names(within_profile(source.graph, dispatch(source.graph, toolkit, options.opset), options))
    apart = source.external_data if options.external_data is None else options.external_data
    target = Rewritten(source.graph, draft, options.opset, external_data=apart)
    target.original = source
    spelled = (m for m in draft.mappings if m.node.op == "onnx.DequantizeLinear" and len(m.nodes) > 1 and not m.gaps)
    if count := sum(all(node.op != m.node.op for node in m.nodes) for m in spelled):
        target.notes = [f"{count} DequantizeLinear nodes became arithmetic, so their weights are stored as floats."]
    return target


def _with_own_names(draft: Draft) -> Draft:
    """A node that stays one node keeps its name, by which other tools know it."""
    taken = {node.name for mapping in draft.mappings for node in Graph([], list(mapping.nodes), []).walk()}
    mappings = [
        replace(m, nodes=(replace(m.nodes[0], name=m.node.name),))
        if len(m.nodes) == 1 and m.node.name not in taken
        else m
        for m in draft.mappings
    ]
    return replace(draft, mappings=mappings)
