"""How each kind of op is best drawn. These take results; `pictures` and the playground compute them."""

from __future__ import annotations

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from convkit.ir.graph import Array
from convkit.teaching.drawing import BLUE, CELL, ORANGE, Drawing, above, beside, grid, number, one_hot, place_in, text

_TERMS = 36  # of a sum that is written out


@dataclass(frozen=True)
class Window:
    """How a window moves over rows and columns. `pads` are in ONNX's order: top, left, bottom, right."""

    kernel: Sequence[int]
    strides: Sequence[int]
    pads: Sequence[int]
    dilations: Sequence[int] = (1, 1)


@dataclass(frozen=True, eq=False)
class Filters:
    weight: Array
    bias: Array | None = None


Combining = Filters | Literal["max", "mean", "mean with padding"]


def window(
    image: Array, result: Array, at: Sequence[int], moves: Window, how: Combining, key: str = "", first: int = 0
) -> Drawing:
    """The receptive field of `result[at]`, for [channel, row, column] tensors, and the sum that gives it.

    Raises `ValueError` if that sum is not the result. `key` and `first` are for the output's grid.
    """
    channel, *place = at = place_in(result.shape, at)
    widths = [(0, 0), (moves.pads[0], moves.pads[2]), (moves.pads[1], moves.pads[3])]
    padded, border = np.pad(image, widths), np.pad(np.zeros(image.shape, bool), widths, constant_values=True)
    channels = range(channel, channel + 1)
    if isinstance(how, Filters):
        makes, reads = how.weight.shape[:2]
        start = channel // (makes * reads // len(image)) * reads
        channels = range(start, start + reads)
    axes = zip(place, moves.kernel, moves.strides, moves.dilations, padded.shape[1:], strict=True)
    taps = [[tap for k in range(size) if (tap := i * step + k * gap) < end] for i, size, step, gap, end in axes]
    field, lit = np.ix_(channels, *taps), np.zeros(padded.shape, bool)
    lit[field] = True
    shown = padded if how not in ("max", "mean") else np.where(border, "·", padded.astype(object))
    title = "input, with its padding dashed" if border.any() else "input"
    parts = [grid(shown, title, lit=lit, faint=border, grow=True)]
    if isinstance(how, Filters):
        parts.append(grid(how.weight[channel], f"filter {channel}", lit=True, grow=True))
        if how.bias is not None:
            parts.append(grid(how.bias, "bias", lit=one_hot(how.bias.shape, [channel]), room=4))
    parts.append(grid(result, "output", lit=one_hot(result.shape, at), tone=BLUE, room=12, key=key, first=first))
    sum_, value = _worked(padded[field].ravel().astype(float), ~border[field].ravel(), how, channel)
    if not np.isclose(value, float(result[tuple(at)]), 1e-2, 1e-2):
        raise ValueError("the window does not give the output")
    which = f"channel {channels[0]}" if len(channels) == 1 else f"channels {channels[0]} to {channels[-1]}"
    caption = f"output{at} reads rows {taps[0]} and columns {taps[1]} of the padded input, in {which} of {len(image)}."
    worked = "\n".join(textwrap.wrap(f"{sum_} = {number(result[tuple(at)])}", 96))
    crowded = sum(part.width for part in parts) > 700
    return above(*([parts[0], beside(*parts[1:])] if crowded else [beside(*parts)]), text(f"{caption}\n{worked}"))


def _worked(field: Array, is_real: Array, how: Combining, channel: int) -> tuple[str, float]:
    """The sum as it is done by hand, and what it comes to."""

    def term(value: float) -> str:
        return f"({number(value)})" if value < 0 else number(value)

    def listed(terms: list[str], sign: str) -> str:
        return sign.join(terms if len(terms) <= _TERMS else [*terms[:3], f"… {len(terms) - 3} more"])

    if isinstance(how, Filters):
        weights = how.weight[channel].ravel().astype(float)
        products = listed([f"{term(x)}·{term(w)}" for x, w in zip(field, weights, strict=True)], " + ")
        if how.bias is None:
            return products, field @ weights
        return f"{products} + bias {term(how.bias[channel])}", field @ weights + float(how.bias[channel])
    if how == "max":
        return f"max({listed([number(x) for x in field[is_real]], ', ')})", field[is_real].max()
    counted = field if how == "mean with padding" else field[is_real]
    if not counted.size:
        raise ValueError("the window holds only padding")
    return f"({listed([term(x) for x in counted], ' + ')}) / {counted.size}", counted.mean()


def pad_order(top: int, bottom: int, left: int, right: int) -> Drawing:
    """One padding, as each framework spells it."""
    widths = [(top, bottom), (left, right)]
    image = np.pad(np.arange(1, 7).reshape(2, 3), widths)
    spellings = (
        f"torch   F.pad    {[left, right, top, bottom]}  left, right, top, bottom\n"
        f"Paddle  conv2d   {[top, bottom, left, right]}  top, bottom, left, right\n"
        f"ONNX    Conv     {[top, left, bottom, right]}  top, left, bottom, right"
    )
    return beside(
        grid(image, "padded", lit=image > 0, faint=image == 0),
        above(text("The same padding", bold=True), text(spellings, code=True)),
    )


def lookup(
    table: Array, ids: Array, results: Mapping[str, Array], chosen: int, padding: int | None, key: str = ""
) -> Drawing:
    """An embedding table, and the row that the id at flat position `chosen` picks."""
    (chosen,), rows = place_in([ids.size], [chosen]), np.arange(len(table))[:, None]
    wanted, here = int(ids.flat[chosen]), (np.arange(ids.size) == chosen).reshape(ids.shape)
    parts = [grid(ids, "ids", lit=here), grid(table, "table", lit=rows == wanted % len(table), faint=rows == padding)]
    marks: dict[str, Any] = {"lit": here[..., None], "faint": np.asarray(ids == padding)[..., None], "tone": BLUE}
    parts += [grid(found, title, key=key, **marks) for title, found in results.items()]
    caption = f"Id {wanted} picks row {wanted % len(table)} of the table."
    if padding is not None:
        caption += f" Row {padding}, dashed, is padding_idx."
    return above(beside(*parts), text(caption))


def coordinates(mode: str, size: int, to: int, scale: float) -> Array:
    """Where a resize centres each output, for one of ONNX's `coordinate_transformation_mode`s."""
    outputs = np.arange(to)
    centres = (outputs + 0.5) / scale - 0.5
    modes = {
        "half_pixel": centres,
        "pytorch_half_pixel": centres if to > 1 else np.zeros(1),
        "half_pixel_symmetric": centres + size / 2 * (1 - to / (scale * size)),
        "align_corners": outputs * (size - 1) / max(to - 1, 1),
        "asymmetric": outputs / scale,
    }
    if mode not in modes:
        raise ValueError(f"{mode} is not drawn")
    return modes[mode]


def sampling(size: int, conventions: Mapping[str, Array]) -> Drawing:
    """Where each output of a resize samples the input's axis, for each convention."""
    width = max(520, 34 * max(map(len, conventions.values())), 20 * size)
    step = width / size
    parts = []
    for title, places in conventions.items():
        body = "".join(
            f'<rect x="{i * step + 1:g}" width="{step - 2:g}" height="20" rx="2" fill="{ORANGE}" fill-opacity=".3"/>'
            f'<text x="{(i + 0.5) * step:g}" y="14" text-anchor="middle">{i}</text>'
            for i in range(size)
        )
        for index, place in enumerate(places):
            start, end = (index + 0.5) * width / len(places), (float(place) + 0.5) * step
            body += (
                f'<path d="M{start:g} 50L{end:g} 21" stroke="{BLUE}" stroke-width="1.5"/>'
                f'<circle cx="{end:g}" cy="21" r="3" fill="{BLUE}"/>'
                f'<text x="{start:g}" y="64" text-anchor="middle">{number(place)}</text>'
            )
        parts.append(above(text(title, bold=True), Drawing(width, 68, body), gap=3))
    return above(*parts, text("Each output, below, with the place in the input, above, that it is read from."))


def _moved(at: Sequence[int], index: Array, axis: int, shape: Sequence[int]) -> list[int]:
    """`at`, with what the index holds there as its coordinate on `axis`."""
    moved = list(at)
    moved[axis] = int(index[tuple(at)])
    return place_in(shape, moved)


def picking(data: Array, index: Array, result: Array, axis: int, at: Sequence[int], key: str = "") -> Drawing:
    """gather: the output has the index's shape, and the index replaces one coordinate."""
    at = place_in(index.shape, at)
    source, here = _moved(at, index, axis, data.shape), one_hot(index.shape, at)
    parts = (
        grid(data, "input", lit=one_hot(data.shape, source)),
        grid(index, "index", lit=here),
        grid(result, "output", lit=here, tone=BLUE, key=key),
    )
    caption = f"output{at} = input{source}: the index replaces coordinate {axis % data.ndim}."
    return above(beside(*parts), text(caption))


def placing(index: Array, values: Array, result: Array, axis: int, target: Sequence[int], key: str = "") -> Drawing:
    """scatter: gather backwards. Whatever is written to `result[target]` is lit."""
    target, kept = place_in(result.shape, target), np.ones(result.shape, bool)
    writing, written = np.zeros(index.shape, bool), np.zeros(values.shape, bool)
    for at in np.ndindex(index.shape):
        kept[tuple(to := _moved(at, index, axis, result.shape))] = False
        writing[at] = written[at] = to == target
    parts = (
        grid(values, "src", lit=written),
        grid(index, "index", lit=writing),
        grid(result, "output", lit=one_hot(result.shape, target), faint=kept, tone=BLUE, key=key),
    )
    sources = [f"src{at}" for at in np.argwhere(writing).tolist()] or ["Nothing"]
    verb = "goes" if len(sources) == 1 else "go"
    return above(
        beside(*parts), text(f"{' and '.join(sources)} {verb} to output{target}. Dashed cells keep the input's value.")
    )


def destination(index: Array, shape: Sequence[int], axis: int, at: Sequence[int]) -> list[int]:
    """Where scatter writes `src[at]`."""
    return _moved(place_in(index.shape, at), index, axis, shape)


def stretching(operands: Sequence[Array], result: Array, at: Sequence[int] | None = None, key: str = "") -> Drawing:
    """Broadcasting: each operand in the result's shape, with repeats dashed. With `at`, that one cell is lit."""
    parts, chosen = [], None if at is None else one_hot(result.shape, at)
    for operand in operands:
        own = np.zeros(result.shape, bool)
        own[tuple(slice(size) for size in (1,) * (result.ndim - operand.ndim) + operand.shape)] = True
        stretched = np.broadcast_to(operand, result.shape)
        parts.append(grid(stretched, _type(operand), lit=own if chosen is None else chosen, faint=~own))
    parts.append(grid(result, _type(result), lit=True if chosen is None else chosen, tone=BLUE, key=key))
    return above(beside(*parts), text("Shapes are lined up from the right, and an axis of length 1 repeats (dashed)."))


def matrix(title: str, heads: Sequence[str], rows: Mapping[str, Sequence[str]], lit: Any) -> Drawing:
    """A table of words."""
    width, height = 96, CELL[1]
    body = ""
    for row, (name, cells) in enumerate({"": heads, **rows}.items()):
        for column, word in enumerate([name, *cells]):
            x, y = column * width, row * height
            if row and column and lit[row - 1][column - 1]:
                body += f'<rect x="{x}" y="{y}" width="{width - 4}" height="{height - 3}" rx="2"'
                body += f' fill="{ORANGE}" fill-opacity=".35"/>'
            body += text(word, bold=not (row and column)).at(x + 4, y + 3)
    return above(text(title), Drawing((len(heads) + 1) * width, (len(rows) + 1) * height, body))


def attending(allowed: Array, weights: Mapping[str, Array]) -> Drawing:
    """An attention mask, and the weights that come of it."""
    parts = [grid(allowed, "mask: query ↓, key →", lit=allowed, faint=~allowed)]
    parts += [grid(each, title, lit=allowed, faint=~allowed, tone=BLUE) for title, each in weights.items()]
    empty = np.flatnonzero(~allowed.any(-1)).tolist()
    return above(
        beside(*parts),
        text(f"Row {', '.join(map(str, empty))}: every key is masked." if empty else "Each row of weights sums to 1."),
    )


def steps(rows: Sequence[tuple[str, Any, str]]) -> Drawing:
    """For each op: what its sequence or tensor holds afterwards, and the nodes that it becomes."""
    lefts = []
    for title, value, _ in rows:
        items = (
            [grid(item, lit=True) for item in value] if isinstance(value, list) else [grid(value, lit=True, tone=BLUE)]
        )
        lefts.append(
            above(text(title, bold=True), beside(*items, gap=12) if items else text("an empty sequence"), gap=4)
        )
    width = max(left.width for left in lefts)
    pairs = zip(lefts, rows, strict=True)
    return above(
        *(beside(Drawing(width, left.height, left.body), text(nodes, code=True)) for left, (*_, nodes) in pairs)
    )


def _type(array: Array) -> str:
    return f"{array.dtype.name}{list(array.shape)}"
