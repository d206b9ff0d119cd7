"""An ONNX target that is saved and run as several files."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.onnx import layouts, spec
from convkit.formats.onnx.record import identity_of
from convkit.formats.onnx.target import OnnxTarget
from convkit.formats.onnx.write import Outline, outline
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.part import IS_LATER, Part
from convkit.ir.passes import prune, substitute
from convkit.mapping.target import Runner
from convkit.runtimes.runtime import RunOptions, Runtime, Session

_KEPT_LENGTH = "encoder_sequence_out"


class PartsTarget(OnnxTarget):
    """`graph` and `write` hold all parts side by side. `save` and the runner give each its own file."""

    def files_to_write(self) -> dict[str, Outline]:
        return {part.file: outline(graph_of(part, self.graph), self.opset, name=part.name) for part in self.parts}

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        models, identity = self.files_to_write(), identity_of(self.source)
        return layouts.save(models, path, sources, self.companions, identity, external=self.external_data)

    def runner(self, runtime: Runtime | None = None, options: RunOptions | None = None) -> Runner:
        return _PartsRunner(self, runtime or self.runtime, options or RunOptions())


def graph_of(part: Part, whole: Graph) -> Graph:
    """One part, with the names that it has in its file."""
    inputs = {value: value.like(part.inputs[value.name]) for value in whole.inputs if value.name in part.inputs}
    outputs = dict(zip(whole.output_names, whole.outputs, strict=True))
    graph = Graph(
        list(inputs.values()), whole.nodes, [outputs[name] for name in part.outputs], [*part.outputs.values()]
    )
    graph = substitute(prune(graph), inputs)
    return _with_later_calls(graph, part) if part.kept else graph


def _with_later_calls(graph: Graph, part: Part) -> Graph:
    """Let later calls bring back the outputs that the first one computed, and skip the nodes that made them.

    All that reads those values stands in both branches of one If, since an If round their makers alone would copy
    them on every call. The branches share their weights. A later call gives an empty batch in their place.
    """
    named = dict(zip(graph.output_names, graph.outputs, strict=True))
    maker = {value: node for node in graph.nodes for value in node.outputs}
    brought, casts = {}, []
    for output, name in part.kept.items():
        value = named[part.outputs[output]]
        brought[value] = Value(name, value.dtype, (*value.shape[:2], _KEPT_LENGTH, *value.shape[3:]))
    swaps = dict(brought)
    for value, given in brought.items():
        if (cast := maker[value]).op == "onnx.Cast":  # a float16 model computes with the value before it
            swaps[cast.args[0]] = inner = Value(f"{given.name}.cast", cast.args[0].dtype, given.dims)
            casts.append(replace(cast, args=(given,), kwargs={"to": spec.type_code(inner.dtype)}, outputs=(inner,)))
    others = [value for value in graph.outputs if value not in brought]
    later = prune(substitute(Graph([], [*casts, *graph.nodes], others), swaps))
    varying = {*brought.values()}
    for node in later.nodes:
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
    common = [node for node in later.nodes if varying.isdisjoint(node.outputs)]
    made = {value for node in common for value in node.outputs}
    results = {v: replace(brought.get(v, v), name=v.name) for v in graph.outputs if v in varying or v in brought}
    empty = {v: Value.of("empty", np.zeros([0, v.shape[1], 1, *v.shape[3:]], v.dtype)) for v in brought}
    branches = {
        "then_branch": Graph(
            [], [n for n in later.nodes if made.isdisjoint(n.outputs)], [empty.get(v, v) for v in results]
        ),
        "else_branch": Graph([], [n for n in graph.nodes if made.isdisjoint(n.outputs)], list(results)),
    }
    flag = Value(IS_LATER, np.dtype(bool), (1,))
    choice = Node("first or later call", "onnx.If", (flag,), branches, tuple(results.values()))
    # Clients hand a layer's four tensors over by position.
    inputs = [*graph.inputs, *brought.values()]
    inputs.sort(key=lambda value: next((int(word) for word in value.name.split(".") if word.isdigit()), -1))
    return Graph([*inputs, flag], [*common, choice], [results.get(v, v) for v in graph.outputs], graph.output_names)


class _PartsRunner(Runner):
    """Calls the files as a client does."""

    target: PartsTarget

    def __init__(self, target: PartsTarget, runtime: Runtime, options: RunOptions) -> None:
        super().__init__(target, runtime, options)
        self._files: dict[str, Path] = {}
        self._open: dict[tuple[str, bool], Session] = {}
        self._last: dict[tuple[str, bool], tuple[list[Any], Tensors]] = {}

    def run(self, feeds: Tensors, *, optimize: bool = True) -> list[Any]:
        """A part that keeps outputs is called twice. The second call, which gets them back, gives all the others."""
        found: Tensors = {}
        for part in self.target.parts:
            given, key = [feeds[name] for name in part.inputs], (part.name, optimize)
            if key not in self._last or any(a is not b for a, b in zip(given, self._last[key][0], strict=True)):
                results = self._call(part, feeds, optimize)
                if part.kept:
                    kept = {output: results[output] for output in part.kept}
                    results = self._call(part, feeds | {part.kept[name]: kept[name] for name in kept}, optimize) | kept
                self._last[key] = given, results
            found |= self._last[key][1]
        return [found[name] for name in self.target.graph.output_names]

    def prepare(self, *, optimize: bool) -> None:
        """Each file is opened when it is first called."""

    def run_part(self, name: str, feeds: Tensors) -> Tensors:
        return self._call(next(part for part in self.target.parts if part.name == name), feeds, True)

    def _call(self, part: Part, feeds: Tensors, optimize: bool) -> Tensors:
        if not self._files:
            self._files = layouts.write(
                self.target.files_to_write(), self._folder(), external=self.target.external_data
            )
        if (key := (part.name, optimize)) not in self._open:
            self._open[key] = self.runtime.open(self._files[part.file], replace(self.options, optimize=optimize))
            self._held.callback(self._open[key].close)
        given = {own: feeds[name] for name, own in part.inputs.items()}
        if part.kept:
            types = dict(zip(self.target.graph.output_names, self.target.graph.outputs, strict=True))
            given[IS_LATER] = np.array([all(name in feeds for name in part.kept.values())])
            for output, name in part.kept.items():  # a first call does not read them
                sizes = [size if isinstance(size, int) else 1 for size in types[output].shape]
                given[name] = feeds.get(name, np.zeros([*sizes[:2], 1, *sizes[3:]], types[output].dtype))
        return dict(zip(part.outputs, self._open[key].run(given, list(part.outputs.values())), strict=True))

    def close(self) -> None:
        self._files, self._open, self._last = {}, {}, {}
        super().close()
