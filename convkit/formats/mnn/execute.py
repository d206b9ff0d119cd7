"""Run MNN graphs on a source's tensors, whose dtypes and sequences MNN does not have."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np

from convkit.formats.mnn import arrays
from convkit.formats.mnn.builder import MnnBuilder
from convkit.formats.mnn.dtypes import exchanged_as, misfit
from convkit.formats.mnn.finish import finish
from convkit.formats.mnn.write import Signature, write
from convkit.ir.graph import Array, Graph, Node, Tensors, Value
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import RunError


def narrow_input(name: str, data: Array) -> Array:
    """An input as the model takes it. Raises `RunError` if that would change its values."""
    if problem := misfit(data):
        raise RunError(f"input {name!r} {problem}")
    return np.asarray(data, exchanged_as(data.dtype))


def call(session: Session, signature: Signature, inputs: Sequence[Array]) -> list[Array]:
    """The outputs of a written model."""
    feeds = {name: narrow_input(name, data) for name, data in zip(signature.inputs, inputs, strict=True)}
    return session.run(feeds, signature.outputs)


def restore(data: Array, value: Value) -> Array:
    """A result in the dtype that the source gives it."""
    with np.errstate(all="ignore"):
        return data.astype(value.dtype, copy=False)


def execute(graph: Graph, feeds: Tensors, runtime: Runtime, options: RunOptions, *, float16: bool) -> list[Any]:
    """Run a draft's nodes with no fusion and no shortcut. Sequences go in and come out as lists."""
    g = MnnBuilder(None)
    inputs, data = _unpack_inputs(g, graph, feeds)
    g.nodes += graph.nodes

    def run(outputs: list[Value]) -> dict[Value, Array]:
        wanted = [value for value in dict.fromkeys(outputs) if value.const is None]
        results = {value: value.const for value in outputs if value.const is not None}
        if wanted:
            plain = finish(Graph(inputs, g.nodes, wanted, [f"output{i}" for i in range(len(wanted))]), optimize=False)
            with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
                path = Path(folder, "layers.mnn")
                signature = write(plain, path, float16=float16)
                with closing(runtime.open(path, options)) as session:
                    found = call(session, signature, data)
            results |= dict(zip(wanted, found, strict=True))
        return {value: restore(result, value) for value, result in results.items()}

    # A sequence is read element by element, so its length must be found first.
    lengths = {value: arrays.length(g, value) for value in graph.outputs if value.kind == "sequence"}
    counts = run(list(lengths.values()))
    elements = {v: [arrays.read(g, v, i) for i in range(int(counts[size]))] for v, size in lengths.items()}
    found = run([item for value in graph.outputs for item in elements.get(value, [value])])
    return [[found[item] for item in elements[v]] if v in elements else found[v] for v in graph.outputs]


def _unpack_inputs(g: MnnBuilder, graph: Graph, feeds: Tensors) -> tuple[list[Value], list[Array]]:
    """Plain tensors and their data in place of the graph's inputs. `g` gets the nodes that rebuild sequences."""
    inputs, data = [], []
    for value in graph.inputs:
        fed = feeds[value.name]
        if value.kind != "sequence":
            inputs.append(value)
            data.append(np.asarray(fed))
            continue
        elements = [Value(f"{value.name}[{i}]", value.dtype, (None,) * item.ndim) for i, item in enumerate(fed)]
        array = arrays.construct(g, value.dtype, elements, None)
        g.nodes.append(Node(f"{value.name}/rebuilt", g.identity, (array,), outputs=(value,)))
        inputs += elements
        data += fed
    return inputs, data
