"""Draw a trial: its tensors as grids, and the picture that suits its op, if one does."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np

from convkit.ir.graph import Array, Node, Tensors, is_float
from convkit.mapping.conversion import Conversion
from convkit.system.errors import ConvkitError
from convkit.teaching import diagrams
from convkit.teaching.drawing import BLUE, VERMILION, Drawing, above, beside, grid, text
from convkit.teaching.ops import stem
from convkit.teaching.trial import Trial

Choice = tuple[int, int]
"""An output's number, and a flat position in it."""
_ROOM = 7  # cells, so that two results and their difference fit side by side on a laptop
_BROADCASTING = {"add", "sub", "mul", "div", "pow", "maximum", "minimum", "multiply", "subtract", "divide"}
_RESIZES = ("upsample", "resize", "interp")


def inputs(trial: Trial, chosen: Choice | None = None) -> list[Drawing]:
    """The tensor arguments, with the elements that the chosen output reads lit."""
    masks = trial.influence(*chosen) if chosen and trial.results else [None] * len(trial.inputs)
    pairs = zip(trial.inputs.items(), masks, strict=True)
    room = 12 if len(masks) < 3 else _ROOM
    fed = [_tensor(data, name, lit=False if mask is None else mask, room=room) for (name, data), mask in pairs]
    constants = zip(trial.parameters, trial.example.args, strict=False)
    return fed + [
        _tensor(data, parameter.name, room=room) for parameter, data in constants if isinstance(data, np.ndarray)
    ]


def outputs(trial: Trial, chosen: Choice | None = None) -> Iterator[list[Drawing]]:
    """For each output: the source's result, the target's, and their difference."""
    for number, result in enumerate(trial.results):
        assert trial.conversion is not None
        sides = {
            trial.route.framework: result.reference,
            getattr(getattr(trial.conversion.target, "runtime", None), "name", "Paddle"): result.converted,
        }
        if isinstance(result.reference, list) or np.shape(result.reference) != np.shape(result.converted):
            yield [_tensor(data, title) for title, data in sides.items()]
            continue
        if np.iscomplexobj(result.reference):
            yield [_tensor(data, title, room=_ROOM) for title, data in sides.items()]
            continue
        reference, converted = (np.asarray(data) for data in sides.values())
        lit = np.arange(reference.size).reshape(reference.shape) == (
            chosen[1] if chosen and chosen[0] == number else -1
        )
        row = [grid(data, title, lit=lit, tone=BLUE, key=str(number), room=_ROOM) for title, data in sides.items()]
        rtol, atol = result.check.tolerance.resolve(result.check.difference)
        with np.errstate(invalid="ignore"):
            ours, theirs = converted.astype(float), reference.astype(float)
            difference, wrong = np.where(ours == theirs, 0, ours - theirs), ~np.isclose(ours, theirs, rtol, atol, True)
        shown = grid(difference, "difference", lit=wrong, faint=difference == 0, tone=VERMILION, room=_ROOM)
        yield row if trial.is_random else [*row, shown]


def _tensor(data: Any, title: str, **marks: Any) -> Drawing:
    if isinstance(data, list):
        return above(
            text(f"{title}: a sequence of {len(data)}", bold=True), beside(*map(grid, data[:6]), gap=12), gap=4
        )
    if np.iscomplexobj(data):
        parts = {"real": data.real, "imaginary": data.imag}
        return above(*(grid(part, f"{title}, {name} part", **marks) for name, part in parts.items()), gap=4)
    return grid(data, f"{title}: {data.dtype.name}{list(data.shape)}", **marks)


def picture(trial: Trial, chosen: Choice | None = None) -> Drawing | None:
    """The purpose-made picture for this op, if it has one and these arguments fit it."""
    if not trial.results or trial.conversion is None or not trial.is_alone:
        return None
    with suppress(ConvkitError, ValueError, IndexError):
        made = (value for node in trial.conversion.source.graph.nodes for value in node.outputs)
        if trial.route.source_format == "onnx" and any(value.kind == "sequence" for value in made):
            return sequence_steps(trial.conversion, trial.feeds)
        result = trial.results[0].reference
        if isinstance(result, np.ndarray) and 0 < result.size <= 4096:
            at = [int(i) for i in np.unravel_index(chosen[1] if chosen and not chosen[0] else 0, result.shape)]
            return _picture(trial, list(trial.feeds.values()), result, at)
    return None


def _picture(trial: Trial, given: list[Array], result: Array, at: list[int]) -> Drawing | None:
    name, floats = stem(trial.op), [data for data in given if is_float(data.dtype)]
    integers = [data for data in given if data.dtype.kind in "iu"]
    if (node := _onnx_node(trial, "Conv", "MaxPool", "AveragePool")) and result.ndim == 4 and given[0].ndim == 4:
        return _window(node, given, result, at)
    if (
        ("embedding" in name or "lookuptable" in name)
        and floats
        and integers
        and result.shape[:-1] == integers[0].shape
    ):
        padding = trial.example.kwargs.get("padding_idx", next((a for a in trial.example.args if type(a) is int), -1))
        position = int(np.ravel_multi_index(at[:-1], result.shape[:-1]))
        return diagrams.lookup(floats[0], integers[0], {"output": result}, position, padding if padding >= 0 else None)
    if any(word in name for word in _RESIZES) and result.shape[-1] <= 16:
        assert trial.source is not None
        ramp = np.broadcast_to(np.arange(given[0].shape[-1]), given[0].shape).astype(given[0].dtype)
        resized = trial.source.run(trial.feeds | {next(iter(trial.feeds)): ramp})[0]
        return diagrams.sampling(given[0].shape[-1], {"along the last axis": resized.reshape(-1, resized.shape[-1])[0]})
    if (node := _onnx_node(trial, "GatherElements", "ScatterElements")) and name.startswith(
        ("gather", "scatter", "take", "put")
    ):
        axis = node.kwargs.get("axis", 0)
        if node.op == "onnx.GatherElements":
            return diagrams.picking(given[0], given[1], result, axis, at)
        written = [i for i in np.ndindex(given[1].shape) if [*i[:axis], given[1][i], *i[axis:][1:]] == at]
        return diagrams.placing(
            given[0], given[1], given[2], result, axis, written[-1] if written else [0] * result.ndim
        )
    if "attention" in name and len(given) >= 3:
        return _attention(trial, given)
    return diagrams.stretching(given, result) if name in _BROADCASTING and len(given) == 2 else None


def _onnx_node(trial: Trial, *ops: str) -> Node | None:
    """ONNX is one end of three routes, so its attributes spell the arguments of them all."""
    assert trial.conversion is not None
    nodes = (*trial.conversion.source.graph.nodes, *trial.conversion.target.graph.nodes)
    return next((node for node in nodes if node.op.removeprefix("onnx.") in ops), None)


def _window(node: Node, given: list[Array], result: Array, at: list[int]) -> Drawing | None:
    weight = None
    if node.op == "onnx.Conv":
        weight = given[1] if node.args[1].const is None else node.args[1].const
    as_given = node.args[0].dims == given[0].shape and node.outputs[0].dims == result.shape
    if not as_given or node.kwargs.get("auto_pad", "NOTSET") not in ("NOTSET", "VALID"):
        return None  # the rule pads or transposes by itself, so this node tells only a part
    kernel = node.kwargs["kernel_shape"] if weight is None else weight.shape[2:]
    strides, dilations = (node.kwargs.get(name) or [1, 1] for name in ("strides", "dilations"))
    top, left, bottom, right = pads = node.kwargs.get("pads") or [0] * 4
    window = diagrams.window(given[0][at[0]], result[at[0]], at[1:], kernel, strides, pads, dilations, weight)
    return above(window, diagrams.pad_order(top, bottom, left, right)) if len(set(pads)) > 1 else window


def _attention(trial: Trial, given: list[Array]) -> Drawing:
    """With a single 1 among the values, the output is that key's weight."""
    assert trial.source is not None
    columns = []
    for key in range(given[2].shape[-2]):
        values = np.zeros_like(given[2])
        values[..., key, :] = 1
        output = trial.source.run(trial.feeds | {list(trial.feeds)[2]: values})[0]
        columns.append(output.reshape(-1, *output.shape[-2:])[0, :, 0])
    weights = np.stack(columns, -1)
    return diagrams.attending(weights > 0, {"weights of the first head": weights})


def sequence_steps(conversion: Conversion, feeds: Tensors) -> Drawing:
    """Each op of a small model with its result, beside the target's ops."""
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
