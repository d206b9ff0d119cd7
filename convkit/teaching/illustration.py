"""Draw a trial: its tensors as grids, and the picture that suits its op, if one does."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from convkit.ir.graph import Array, Node, Tensors, Value, is_float, leaves
from convkit.mapping.conversion import Conversion
from convkit.mapping.source import GraphSource
from convkit.system.errors import ConvkitError
from convkit.teaching import diagrams
from convkit.teaching.concepts import concepts_of
from convkit.teaching.drawing import BLUE, VERMILION, Drawing, above, grid
from convkit.teaching.figures import tensor
from convkit.teaching.trial import Trial

Choice = tuple[int, int]
"""An output's number, and a flat position in it."""
_ROOM = 7  # cells, so that two results and their difference fit side by side on a laptop


def inputs(trial: Trial, chosen: Choice | None = None) -> list[Drawing]:
    """The tensor arguments, with the elements that the chosen output reads lit."""
    masks = trial.influence(*chosen) if chosen and trial.results else [None] * len(trial.inputs)
    room = 12 if len(masks) < 3 else _ROOM
    fed = [
        tensor(data, name, lit=False if mask is None else mask, room=room, grow=True)
        for (name, data), mask in zip(trial.inputs.items(), masks, strict=True)
    ]
    constants = zip(trial.parameters, trial.example.args, strict=False)
    return fed + [tensor(data, each.name, room=room) for each, data in constants if isinstance(data, np.ndarray)]


def outputs(trial: Trial, chosen: Choice | None = None) -> Iterator[list[Drawing]]:
    """For each output: the source's result, the target's, and their difference."""
    for number, result in enumerate(trial.results):
        assert trial.conversion is not None
        sides = {trial.route.framework: result.reference, trial.conversion.target.label: result.converted}
        is_plain = not isinstance(result.reference, list) and not np.iscomplexobj(result.reference)
        if not is_plain or result.check.difference.kind in ("shape", "dtype"):
            yield [tensor(data, title, room=_ROOM) for title, data in sides.items()]
            continue
        theirs, ours = (np.asarray(data).astype(float) for data in (result.reference, result.converted))
        lit = np.arange(theirs.size).reshape(theirs.shape) == (chosen[1] if chosen and chosen[0] == number else -1)
        in_view = lit if lit.any() or trial.is_random else result.wrong  # all three show the same part
        row = [
            grid(data, title, lit=lit, focus=in_view, tone=BLUE, key=str(number), room=_ROOM)
            for title, data in sides.items()
        ]
        with np.errstate(invalid="ignore"):
            difference = np.where((ours == theirs) | (np.isnan(ours) & np.isnan(theirs)), 0, ours - theirs)
        marks: dict[str, Any] = {
            "lit": result.wrong,
            "focus": in_view,
            "faint": difference == 0,
            "tone": VERMILION,
            "room": _ROOM,
        }
        yield row if trial.is_random else [*row, grid(difference, "difference", **marks)]


def picture(trial: Trial, chosen: Choice | None = None) -> Drawing | None:
    """The purpose-made picture for this op, if it has one and these arguments fit it."""
    if not trial.results or trial.conversion is None or not trial.is_alone:
        return None
    with suppress(ConvkitError, ValueError, IndexError):
        source, result = trial.source, trial.results[0].reference
        if not isinstance(source, GraphSource):
            return None
        nodes = source.graph.nodes
        if "Sequence" in trial.op and any(value.kind == "sequence" for node in nodes for value in node.outputs):
            return sequence_steps(trial.conversion, trial.feeds)
        draw = next((_PICTURES[each.name] for each in concepts_of(trial.op) if each.name in _PICTURES), None)
        if draw and isinstance(result, np.ndarray) and 0 < result.size <= 4096:
            position = chosen[1] if chosen and not chosen[0] else None
            return draw(_Scene(trial, source, result, position))
    return None


@dataclass(frozen=True)
class _Scene:
    """A trial that ran, and the place in its first result that was clicked, if one was."""

    trial: Trial
    source: GraphSource
    result: Array
    position: int | None

    @property
    def given(self) -> list[Array]:
        """The op's tensor arguments, be they inputs or constants."""
        if self.trial.node is None:
            raise ValueError("the op was captured as another")
        return [self.data(value) for value in leaves(self.trial.node.args) if isinstance(value, Value)]

    @property
    def at(self) -> list[int]:
        return [int(index) for index in np.unravel_index(self.position or 0, self.result.shape)]

    def data(self, value: Value) -> Array:
        found = self.trial.feeds.get(value.name, value.const)
        if found is None:
            raise ValueError("the rule computes this argument")
        return found

    def node(self, *ops: str) -> Node:
        """ONNX is one end of three routes, so its attributes spell the arguments of them all."""
        assert self.trial.conversion is not None
        for node in (*self.source.graph.nodes, *self.trial.conversion.target.graph.nodes):
            if node.op.removeprefix("onnx.") in ops:
                return node
        raise ValueError("the rule goes another way")

    def run(self, index: int, data: Array) -> Array:
        """The result, with other data for one input."""
        return self.source.run(self.trial.feeds | {list(self.trial.feeds)[index]: data})[0]


def _window(scene: _Scene) -> Drawing | None:
    node, image, result = scene.node("Conv", "MaxPool", "AveragePool"), scene.given[0], scene.result
    as_given = node.args[0].dims == image.shape and node.outputs[0].dims == result.shape
    if result.ndim != 4 or not as_given or node.kwargs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None  # the rule pads or transposes by itself, so this node tells only a part
    how: diagrams.Combining = "mean with padding" if node.kwargs.get("count_include_pad") else "mean"
    if node.op == "onnx.MaxPool":
        how = "max"
    elif node.op == "onnx.Conv":
        how = diagrams.Filters(*scene.given[1:3])
    kernel = how.weight.shape[2:] if isinstance(how, diagrams.Filters) else node.kwargs["kernel_shape"]
    strides, dilations = (node.kwargs.get(name) or [1, 1] for name in ("strides", "dilations"))
    top, left, bottom, right = pads = node.kwargs.get("pads") or [0] * 4
    batch, *at = scene.at
    moves, is_conv = diagrams.Window(kernel, strides, pads, dilations), node.op == "onnx.Conv"
    window = diagrams.window(image[batch], result[batch], at, moves, how, "0", batch * result[0].size)
    return above(window, diagrams.pad_order(top, bottom, left, right)) if len(set(pads)) > 1 and is_conv else window


def _lookup(scene: _Scene) -> Drawing | None:
    table, ids = sorted(scene.given, key=lambda data: not is_float(data.dtype))
    if table.ndim != 2 or scene.result.shape[:-1] != ids.shape or not is_float(table.dtype):
        return None
    padding = scene.trial.arguments.get("padding_idx", -1)
    chosen = (scene.position or 0) // table.shape[1]
    return diagrams.lookup(table, ids, {"output": scene.result}, chosen, padding if padding >= 0 else None, "0")


def _sampling(scene: _Scene) -> Drawing | None:
    """Resizing the ramp 0, 1, 2, … gives the places, unless more than two neighbours are mixed."""
    image, to = scene.given[0], scene.result.shape[-1]
    if max(size := image.shape[-1], to) > 24 or not is_float(image.dtype):
        return None
    node = None
    with suppress(ValueError):
        node = scene.node("Resize")
    if node and (node.kwargs.get("mode") == "cubic" or node.kwargs.get("antialias")):
        if node.outputs[0].dims != scene.result.shape or node.args[0].dims != image.shape or node.kwargs.get("axes"):
            return None
        scales = scene.data(node.args[2]) if len(node.args) > 2 and node.args[2] is not None else np.zeros(0)
        mode = node.kwargs.get("coordinate_transformation_mode", "half_pixel")
        places = diagrams.coordinates(mode, size, to, float(scales[-1]) if scales.size else to / size)
    elif "cubic" in scene.trial.op or "_aa" in scene.trial.op:
        return None
    else:
        places = scene.run(0, np.broadcast_to(np.arange(size), image.shape).astype(image.dtype)).reshape(-1, to)[0]
    return diagrams.sampling(size, {"along the last axis": places})


def _picking(scene: _Scene) -> Drawing | None:
    data, index = scene.given
    if index.shape != scene.result.shape:
        return None
    return diagrams.picking(
        data, index, scene.result, scene.node("GatherElements").kwargs.get("axis", 0), scene.at, "0"
    )


def _placing(scene: _Scene) -> Drawing:
    _, index, values = scene.given
    axis = scene.node("ScatterElements", "Scatter").kwargs.get("axis", 0)
    first = diagrams.destination(index, scene.result.shape, axis, [0] * index.ndim)
    return diagrams.placing(index, values, scene.result, axis, first if scene.position is None else scene.at, "0")


def _stretching(scene: _Scene) -> Drawing | None:
    if (
        len(operands := scene.given) != 2 or scene.trial.arguments.get("axis", -1) != -1
    ):  # old Paddle lines up elsewhere
        return None
    return diagrams.stretching(operands, scene.result, None if scene.position is None else scene.at, "0")


def _attending(scene: _Scene) -> Drawing:
    """With a single 1 among the values, the output is that key's weight. With queries of 0, only a mask gives 0."""
    queries, _, values = scene.given[:3]
    names = list(scene.trial.feeds)

    def weights(queries: Array) -> Array:
        columns = []
        for key in range(values.shape[-2]):
            ones = np.zeros_like(values)
            ones[..., key, :] = 1
            output = scene.source.run(scene.trial.feeds | {names[0]: queries, names[2]: ones})[0]
            columns.append(output[tuple(scene.at[:-2])][:, 0])
        return np.stack(columns, -1)

    return diagrams.attending(
        weights(np.zeros_like(queries)) > 0, {f"weights of head {scene.at[:-2]}": weights(queries)}
    )


_PICTURES: dict[str, Callable[[_Scene], Drawing | None]] = {
    **dict.fromkeys(["convolution", "max pooling", "average pooling"], _window),
    **dict.fromkeys(["nearest resize", "linear resize", "cubic resize"], _sampling),
    **dict.fromkeys(["addition", "subtraction", "multiplication", "division"], _stretching),
    **dict.fromkeys(["power", "maximum", "minimum"], _stretching),
    "embedding": _lookup,
    "gather": _picking,
    "scatter": _placing,
    "attention": _attending,
}


def sequence_steps(conversion: Conversion, feeds: Tensors) -> Drawing:
    """Each op of a small model with its result, beside the target's ops."""
    assert isinstance(conversion.source, GraphSource)
    mappings = conversion.mappings[:8]
    values = conversion.source.trace(feeds, {mapping.node.outputs[0].name for mapping in mappings})
    rows = []
    for mapping in mappings:
        ops = [node.op.partition(".")[2] for node in mapping.nodes]
        arrays = [op for op in ops if "TensorArray" in op]
        others = f"and {len(ops) - len(arrays)} more for positions and shapes" if len(arrays) < len(ops) else ""
        became = "\n".join([*dict.fromkeys(arrays), others] if arrays else dict.fromkeys(ops)) or "no node"
        rows.append((mapping.node.op.partition(".")[2], values[mapping.node.outputs[0].name], became))
    return diagrams.steps(rows)
