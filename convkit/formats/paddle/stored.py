"""Outputs that Paddle gave earlier, to verify against where Paddle is not installed."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from convkit.comparison.cases import as_feeds
from convkit.formats.npz import read_npz
from convkit.ir.graph import Graph
from convkit.mapping.source import Case, Source
from convkit.system.errors import ConvkitError


def split_arrays(graph: Graph, arrays: Any) -> tuple[Any, list[Any] | None]:
    """Inputs and outputs from arrays named `in.<name>` and `out.<index>`; anything else is inputs alone."""
    if isinstance(arrays, (str, os.PathLike)):
        arrays = read_npz(arrays)
    if not isinstance(arrays, Mapping):
        return arrays, None
    own = {value.name for value in graph.inputs}
    if not arrays or any(name in own or not str(name).startswith(("in.", "out.")) for name in arrays):
        return dict(arrays), None
    inputs = {name.removeprefix("in."): arrays[name] for name in arrays if name.startswith("in.")}
    found = [name for name in arrays if name.startswith("out.")]
    wanted = [f"out.{index}" for index in range(len(graph.outputs))]
    if found and set(found) != set(wanted):
        raise ConvkitError(f"The stored outputs are {', '.join(found)}, but the model gives {', '.join(wanted)}.")
    return inputs, [arrays[name] for name in wanted] if found else None


def stored_case(source: Source, reference: Any, inputs: Any) -> Case:
    """`reference` is an `.npz` file or its arrays, or just the outputs for `inputs`."""
    graph = source.graph
    stored, outputs = split_arrays(graph, reference)
    if outputs is None and isinstance(stored, dict):
        if set(stored) != set(graph.output_names):
            raise ConvkitError(
                f"The reference for {source.name} must hold in.<name> and out.0, out.1 and so on, "
                f"or the outputs {', '.join(graph.output_names)}; it holds {', '.join(map(str, stored))}."
            )
        outputs = [stored[name] for name in graph.output_names]
        stored = None
    elif outputs is None:
        stored, outputs = None, list(stored) if isinstance(stored, (list, tuple)) else [stored]
    if len(outputs) != len(graph.outputs):
        raise ConvkitError(f"Got {len(outputs)} reference outputs, but {source.name} gives {len(graph.outputs)}.")
    given = stored or split_arrays(graph, inputs)[0]
    if given is None and graph.inputs:
        raise ConvkitError(f"Pass the inputs on which {source.name} gave the reference outputs.")
    feeds = as_feeds(graph.inputs, given if graph.inputs else {})
    return Case("stored", feeds, expected=[*map(np.asarray, outputs)])
