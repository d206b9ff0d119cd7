"""A part of a model as a source of its own, with the values that reach it as its inputs."""

from __future__ import annotations

import ast
import difflib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from convkit.comparison.cases import as_feeds
from convkit.comparison.windows import source_values
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.source import Case, GraphSource
from convkit.system.errors import ConvkitError, RunError, listed

_SIZE = "aten.sym_size.int"


def between(source: GraphSource, inputs: Any, outputs: Any) -> Graph:
    """The nodes from `inputs` to `outputs`. None stands for the model's own."""
    graph = source.graph
    starts = graph.inputs if inputs is None else _values(source, inputs)
    if outputs is None:
        after = set(starts)
        for node in graph.nodes:
            after.update(node.outputs if node.op != _SIZE and not after.isdisjoint(node.inputs) else ())
        ends = [value for value in graph.outputs if value in after]
    else:
        ends = _values(source, outputs)
    if not ends or any(value in starts or value not in source.wiring.maker for value in ends):
        raise ConvkitError(f"No op of {source.name} lies between these inputs and outputs.")
    nodes = _needed(source, ends, starts)
    free = [value for value in Graph([], nodes, ends).free_values() if value.const is None]
    if missing := [value.name for value in free if value not in starts]:
        raise ConvkitError(f"These outputs also depend on {listed(missing)}. Add that, or a later value, to inputs.")
    if inputs is not None and (idle := [value.name for value in starts if value not in free]):
        raise ConvkitError(f"The outputs do not depend on {listed(idle)}. Leave that out of inputs.")
    return _graph(source, [value for value in starts if value in free], nodes, ends)


def of_module(source: GraphSource, module: str) -> Graph:
    """The nodes of one submodule. What they read from outside are the inputs, and what others read the outputs."""
    graph, modules = source.graph, {node: _module_of(node) for node in source.graph.nodes}
    wanted = _dotted(str(module))
    own = {node for node, path in modules.items() if f"{path}.".startswith(f"{wanted}.") and node.op != _SIZE}
    own |= _strays_among(own, graph.nodes)
    read = {*graph.outputs, *(value for node in graph.nodes if node not in own for value in node.inputs)}
    ends = [value for node in graph.nodes if node in own for value in node.outputs if value in read]
    if not ends:
        paths = {".".join(path.split(".")[: n + 1]) for path in modules.values() for n in range(path.count(".") + 1)}
        near = difflib.get_close_matches(wanted, paths, 3) or sorted(path for path in paths if path and "." not in path)
        raise ConvkitError(
            f"{source.name} has no ops in a module {module!r}." + (f" It has {listed(near)}." if near else "")
        )
    ends = [value for value in ends if value.kind != "number"] or ends
    varying = set(graph.inputs)
    for node in graph.nodes:
        varying.update(() if varying.isdisjoint(node.inputs) else node.outputs)
    inner = {value for node in own for value in node.outputs}
    outside = [v for node in graph.nodes if node in own for v in node.inputs if v in varying and v not in inner]
    tensors = [value for value in dict.fromkeys(outside) if value.kind != "number"]
    numbers = [v for v in outside if v.kind == "number" and not _follows_from_sizes(source, v, tensors)]
    nodes = _needed(source, ends, [*tensors, *numbers])
    return _graph(source, [v for v in Graph([], nodes, ends).free_values() if v.const is None], nodes, ends)


def _strays_among(own: set[Node], nodes: Sequence[Node]) -> set[Node]:
    """The nodes on a way from `own` back to it that name no module, as those that an optimizer has made."""
    after, reached = [], {value for node in own for value in node.outputs}
    for node in nodes:
        is_stray = hasattr(node.native, "proto") and node.origin.module in ("", node.name) and "/" not in node.name
        if is_stray and not node.origin.file and _scope(node) is None and not reached.isdisjoint(node.inputs):
            after.append(node)
            reached.update(node.outputs)
    found, read = set(), {value for node in own for value in node.inputs}
    for node in reversed(after):
        if not read.isdisjoint(node.outputs):
            found.add(node)
            read.update(node.inputs)
    return found


def _graph(source: GraphSource, inputs: list[Value], nodes: list[Node], outputs: list[Value]) -> Graph:
    public = dict(zip(source.graph.outputs, source.graph.output_names, strict=True))
    return Graph(inputs, nodes, outputs, [public.get(value, value.name) for value in outputs])


def _needed(source: GraphSource, ends: Sequence[Value], starts: Sequence[Value]) -> list[Node]:
    """A size that is read from a tensor outside is read from an input that has the same axis."""
    wiring, moved = source.wiring, {}
    for node in source.graph.nodes:
        if node.op == _SIZE and node.outputs[0] not in starts and (place := _same_axis(node, starts)):
            moved[node.outputs[0]] = replace(node, args=place, kwargs={})
    nodes, known = wiring.before(ends, {*starts, *moved}.__contains__)
    return [moved[value] for value in known if value in moved] + nodes


def _same_axis(node: Node, inputs: Iterable[Value]) -> tuple[Value, int] | None:
    dim = node.args[0].dims[node.args[1]]
    found = (
        (v, v.shape.index(dim)) for v in inputs if v.kind == "tensor" and dim is not None and dim in (v.dims or ())
    )
    return next(found, None)


def _follows_from_sizes(source: GraphSource, number: Value, inputs: Sequence[Value]) -> bool:
    node = source.wiring.maker.get(number)
    if node is None or node.op == _SIZE:
        return node is not None and _same_axis(node, inputs) is not None
    return all(
        v.const is not None or (v.kind == "number" and _follows_from_sizes(source, v, inputs)) for v in node.inputs
    )


def _values(source: GraphSource, given: Any) -> list[Value]:
    """Each is named as a value, an output or a layer is, or is one."""
    graph = source.graph
    known: dict[str, Sequence[Value]] = {node.name: node.outputs for node in graph.nodes}
    known |= {name: [value] for name, value in zip(graph.output_names, graph.outputs, strict=True)}
    known |= {value.name: [value] for value in (*graph.inputs, *source.wiring.maker)}
    found: list[Value] = []
    for item in given if isinstance(given, (list, tuple)) else [given]:
        if not isinstance(name := getattr(item, "name", item), str):
            raise ConvkitError(f"extract takes the names of values, not a {type(item).__name__}.")
        if name not in known:
            near = difflib.get_close_matches(name, known, 3)
            raise ConvkitError(
                f"{source.name} computes no value {name!r}." + (f" It has {listed(near)}." if near else "")
            )
        found += known[name]
    return list(dict.fromkeys(found))


def _module_of(node: Node) -> str:
    """torch's exporters write the module into a node's metadata, or else into its name."""
    return _dotted(node.origin.module) if (scope := _scope(node)) is None else scope


def _scope(node: Node) -> str | None:
    for entry in getattr(getattr(node.native, "proto", None), "metadata_props", ()):
        if entry.key == "pkg.torch.onnx.name_scopes" and len(entry.value) < 10_000:
            try:
                return str(ast.literal_eval(entry.value)[-2])
            except (ValueError, SyntaxError, LookupError, TypeError, RecursionError):
                break
    return None


def _dotted(path: str) -> str:
    """`layers.0.norm` for `/layers/layers.0/norm` and for `/layers.0/norm`."""
    parts = path.strip("/").split("/")
    return ".".join(
        part for part, after in zip(parts, [*parts[1:], ""], strict=True) if not after.startswith(f"{part}.")
    )


def real_cases(whole: GraphSource, inputs: Sequence[Value]) -> list[tuple[Case, Tensors]]:
    """Each case of the whole model as what reaches `inputs`, with the whole model's own inputs."""
    found = []
    for case in whole.cases():
        try:
            values = {} if case.generated and whole.broken(case.feeds) else source_values(whole, inputs, case.feeds)
        except RunError:
            if not case.generated:
                raise
            continue
        if missing := [value.name for value in inputs if value.name not in values]:
            if case.generated:
                continue
            raise ConvkitError(f"{whole.name} does not show the value {missing[0]!r} as it runs. Cut elsewhere.")
        found.append((replace(case, feeds={value.name: values[value.name] for value in inputs}), case.feeds))
    return found


class Excerpt(GraphSource):
    """The whole model's own framework runs it."""

    def __init__(self, name: str, whole: GraphSource, graph: Graph) -> None:
        super().__init__(name, graph)
        self.whole, self.format, self.default_target = whole, whole.format, whole.default_target
        self.resumes, self.default_opset, self.decompose = whole.resumes, whole.default_opset, whole.decompose  # type: ignore[method-assign]
        self.files, self.require_unchanged = list(whole.files), whole.require_unchanged
        names = {node.name for node in graph.nodes}
        self.assumptions = [each for each in whole.assumptions if each.node in names]
        self._cases = real_cases(whole, graph.inputs)

    @cached_property
    def examples(self) -> list[Tensors]:
        return [case.feeds for case, _ in self._cases if not case.generated]

    def cases(self, inputs: Any = None) -> list[Case]:
        if inputs is None:
            return [case for case, _ in self._cases]
        return [Case("given inputs", as_feeds(self.graph.inputs, inputs))]

    def run(self, feeds: Tensors) -> list[Any]:
        values = self.trace(feeds, {value.name for value in self.graph.outputs})
        return [values.get(value.name) for value in self.graph.outputs]

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        return self._traced(self.whole.trace, known, names)

    def trace_in_float64(self, known: Tensors, names: Collection[str]) -> Tensors:
        return self._traced(self.whole.trace_in_float64, known, names)

    def _traced(self, trace: Any, known: Tensors, names: Collection[str]) -> Tensors:
        if not self.resumes:
            same = (own for case, own in self._cases if all(np.array_equal(x, known[n]) for n, x in case.feeds.items()))
            if (feeds := next(same, None)) is None:
                raise RunError(
                    f"{self.format} cannot start inside a model, so {self.name} runs only on its own examples."
                )
            return trace(feeds, names)
        reading = (node for node in self.graph.nodes if node.op == _SIZE and node.args[0].name in known)
        sizes = {node.outputs[0].name: np.array(known[node.args[0].name].shape[node.args[1]]) for node in reading}
        return {name: sizes[name] for name in names if name in sizes} | trace(sizes | known, names)
