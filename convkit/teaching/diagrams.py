"""How each kind of op is best drawn. These take results; `pictures` and the playground compute them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from convkit.ir.graph import Array
from convkit.teaching.drawing import BLUE, CELL, ORANGE, Drawing, above, beside, grid, number, one_hot, text


def window(
    image: Array,
    result: Array,
    at: Sequence[int],
    kernel: Sequence[int],
    strides: Sequence[int],
    pads: Sequence[int],
    dilations: Sequence[int],
    weight: Array | None = None,
) -> Drawing:
    """The receptive field of `result[at]`, for [channel, row, column] tensors and pads in ONNX's order."""
    channel, *place = at
    widths = [(0, 0), (pads[0], pads[2]), (pads[1], pads[3])]
    padded = np.pad(image.astype(object), widths, constant_values=0 if weight is not None else "·")
    border = np.pad(np.zeros(image.shape, bool), widths, constant_values=True)
    channels = range(channel, channel + 1)
    if weight is not None:
        first = channel // (len(weight) * weight.shape[1] // len(image)) * weight.shape[1]
        channels = range(first, first + weight.shape[1])
    taps = [
        [tap for k in range(size) if (tap := index * stride + k * dilation) < limit]
        for index, size, stride, dilation, limit in zip(
            place, kernel, strides, dilations, padded.shape[1:], strict=True
        )
    ]
    lit = np.zeros(padded.shape, bool)
    lit[np.ix_(channels, *taps)] = True
    parts = [grid(padded, "input, with its padding dashed", lit=lit, faint=border)]
    if weight is not None:
        parts.append(grid(weight[channel], f"filter {channel}", lit=True))
    output = grid(result, "output", lit=one_hot(result.shape, at), tone=BLUE, room=12)
    which = f"channel {channels[0]}" if len(channels) == 1 else f"channels {channels[0]} to {channels[-1]}"
    caption = (
        f"output{list(at)} reads rows {taps[0]} and columns {taps[1]} of the padded input, in {which} of {len(image)}."
    )
    crowded = sum(part.width for part in (*parts, output)) > 800
    return above(*([parts[0], beside(*parts[1:], output)] if crowded else [beside(*parts, output)]), text(caption))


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


def lookup(table: Array, ids: Array, results: Mapping[str, Array], chosen: int, padding: int | None) -> Drawing:
    """An embedding table, and the row that the id at flat position `chosen` picks."""
    rows, wanted = np.arange(len(table))[:, None], int(ids.flat[chosen])
    here = (np.arange(ids.size) == chosen).reshape(ids.shape)
    parts = [grid(ids, "ids", lit=here), grid(table, "table", lit=rows == wanted % len(table), faint=rows == padding)]
    parts += [
        grid(rows, title, lit=here[..., None], faint=(ids == padding)[..., None], tone=BLUE)
        for title, rows in results.items()
    ]
    caption = f"Id {wanted} picks row {wanted} of the table." + f" Row {padding}, dashed, is padding_idx." * (
        padding is not None
    )
    return above(beside(*parts), text(caption))


def sampling(size: int, conventions: Mapping[str, Array]) -> Drawing:
    """Where each output of a resize samples the input's axis, for each convention."""
    step = 520 / size
    parts = []
    for title, places in conventions.items():
        body = "".join(
            f'<rect x="{i * step + 1:g}" width="{step - 2:g}" height="20" rx="2" fill="{ORANGE}" fill-opacity=".3"/>'
            f'<text x="{(i + 0.5) * step:g}" y="14" text-anchor="middle">{i}</text>'
            for i in range(size)
        )
        for index, place in enumerate(places):
            start, end = (index + 0.5) * 520 / len(places), (float(place) + 0.5) * step
            body += (
                f'<path d="M{start:g} 50L{end:g} 21" stroke="{BLUE}" stroke-width="1.5"/>'
                f'<circle cx="{end:g}" cy="21" r="3" fill="{BLUE}"/>'
                f'<text x="{start:g}" y="64" text-anchor="middle">{number(place)}</text>'
            )
        parts.append(above(text(title, bold=True), Drawing(520, 68, body), gap=3))
    return above(*parts, text("Each output, below, with the place in the input, above, that it is read from."))


def picking(data: Array, index: Array, result: Array, axis: int, at: Sequence[int]) -> Drawing:
    """gather: the output has the index's shape, and the index replaces one coordinate."""
    source = [int(index[tuple(at)]) if a == axis % data.ndim else i for a, i in enumerate(at)]
    here = one_hot(index.shape, at)
    parts = (
        grid(data, "input", lit=one_hot(data.shape, source)),
        grid(index, "index", lit=here),
        grid(result, "output", lit=here, tone=BLUE),
    )
    return above(beside(*parts), text(f"output{list(at)} = input{source}: the index replaces coordinate {axis}."))


def placing(data: Array, index: Array, values: Array, result: Array, axis: int, at: Sequence[int]) -> Drawing:
    """scatter: gather backwards."""
    target = [int(index[tuple(at)]) if a == axis % data.ndim else i for a, i in enumerate(at)]
    parts = (
        grid(values, "src", lit=one_hot(values.shape, at)),
        grid(index, "index", lit=one_hot(index.shape, at)),
        grid(result, "output", lit=one_hot(data.shape, target), faint=result == data, tone=BLUE),
    )
    return above(beside(*parts), text(f"src{list(at)} goes to output{target}. Dashed cells keep the input's value."))


def stretching(operands: Sequence[Array], result: Array) -> Drawing:
    """Broadcasting: each operand in the result's shape, with the cells that are repeats dashed."""
    parts = []
    for operand in operands:
        own = np.zeros(result.shape, bool)
        own[tuple(slice(size) for size in (1,) * (result.ndim - operand.ndim) + operand.shape)] = True
        parts.append(grid(np.broadcast_to(operand, result.shape), _type(operand), lit=own, faint=~own))
    caption = "Shapes are lined up from the right, and an axis of length 1 repeats (dashed)."
    return above(beside(*parts, grid(result, _type(result), lit=True, tone=BLUE)), text(caption))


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
    parts += [grid(each, title, lit=each > 0, faint=~allowed, tone=BLUE) for title, each in weights.items()]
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
