"""Each picture's lit cells and numbers, against a real run over drawn arguments."""

import random
from xml.etree import ElementTree

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import convkit as ck
from convkit.mapping.examples import call, literal
from convkit.teaching import CONCEPTS, diagrams, illustration, pictures
from convkit.teaching.drawing import grid
from convkit.teaching.frameworks import in_paddle
from convkit.teaching.ops import call_on, route_named, route_of
from convkit.teaching.pictures import _digits
from convkit.teaching.trial import Trial
from tests.teaching.svg import assert_shows, grids, lit, places, words, worked_sum

pytestmark = pytest.mark.filterwarnings("ignore:Using padding='same'")
ROUTES = ["torch_onnx", "paddle_onnx", "onnx_mnn"]


def pair(draw, low, high):
    return [draw.randint(low, high), draw.randint(low, high)]


def somewhere(draw, shape):
    return tuple(draw.randrange(-size, size) for size in shape)


def from_start(at, shape):
    return tuple(index % size for index, size in zip(at, shape, strict=True))


def read_by(function, x, at):
    """The elements on which an output depends, by torch's own gradient."""
    x = x.clone().requires_grad_()
    function(x)[at].backward()
    return set(map(tuple, x.grad.nonzero().tolist()))


def without_padding(cells, top, left, shape):
    moved = {(c, row - top, column - left) for c, row, column in cells}
    return {(c, row, column) for c, row, column in moved if 0 <= row < shape[-2] and 0 <= column < shape[-1]}


def ran(concept, route, **arguments):
    example = call_on(route_named(route), CONCEPTS[concept], CONCEPTS[concept].arguments | arguments)
    trial = Trial.run(route_named(route), example.op, example)
    assert trial.ok, trial.problem
    return trial, trial.results[0].reference


@pytest.mark.parametrize("name", pictures.__all__)
def test_each_picture_is_valid_svg(name):
    assert len(ElementTree.fromstring(getattr(pictures, name)()._repr_svg_()).findall(".//{*}text")) > 10


@pytest.mark.parametrize("seed", range(40))
def test_a_convolution_lights_what_its_output_reads_and_its_sum_adds_up(seed):
    draw = random.Random(seed)
    groups, size, kernel, dilation = draw.randint(1, 3), pair(draw, 7, 24), pair(draw, 1, 3), pair(draw, 1, 3)
    channels, bias = groups * draw.randint(1, 3), draw.random() < 0.5
    padding = draw.choice([pair(draw, 0, 2), pair(draw, 0, 2), "same", "valid"])
    stride = 1 if padding == "same" else pair(draw, 1, 3)
    x, weight = _digits(channels, *size), _digits(channels, channels // groups, *kernel, low=-1, high=2)
    result = F.conv2d(x, weight, _digits(channels, low=1) if bias else None, stride, padding, dilation, groups)
    at = somewhere(draw, result.shape)
    options = {"stride": stride, "padding": padding, "dilation": dilation, "groups": groups}
    picture = pictures.convolution(size, kernel, channels=channels, bias=bias, at=at, **options)
    cells, same = grids(picture), [d * (k - 1) // 2 for d, k in zip(dilation, kernel, strict=True)]
    top, left = {"same": same, "valid": (0, 0)}[padding] if isinstance(padding, str) else padding
    reads = read_by(lambda x: F.conv2d(x, torch.ones_like(weight), **options), x, at)
    assert without_padding(lit(cells["input"]), top, left, x.shape) == reads
    assert all(float(lit(cells["input"])[c, row + top, column + left]) == x[c, row, column] for c, row, column in reads)
    assert list(lit(cells["output"])) == [from_start(at, result.shape)]
    assert_shows(cells["output"], result)
    assert worked_sum(picture) == (result[at], result[at])


@pytest.mark.parametrize("seed", range(20))
def test_pooling_lights_its_window(seed):
    draw = random.Random(seed)
    size, kernel, stride, padding = pair(draw, 4, 22), pair(draw, 2, 4), pair(draw, 1, 3), pair(draw, 0, 1)
    x, how = _digits(1, *size), (kernel, stride, padding, seed % 2 == 1)
    result = F.max_pool2d(x, *how[:3], ceil_mode=how[3])
    at = somewhere(draw, result.shape[1:])
    picture = pictures.pooling(size, kernel, stride=stride, padding=padding, ceil_mode=how[3], at=at)
    cells = grids(picture)
    assert without_padding(lit(cells["input"]), *padding, x.shape) == read_by(
        lambda x: F.avg_pool2d(x, *how), x, (0, *at)
    )
    assert worked_sum(picture) == (result[0][at], result[0][at])
    assert_shows(cells["output"], result)
    assert_shows(cells["average, padding counted (torch)"], F.avg_pool2d(x, *how)[0])
    assert_shows(cells["padding left out (ONNX, Paddle)"], F.avg_pool2d(x, *how, False)[0])


@pytest.mark.parametrize("padding_idx", [None, 0, 3, -1, -5])
def test_an_embedding_shows_what_torch_and_paddle_give(padding_idx):
    ids, table = [4, 0, 3, 0, 1, 2, 4, 3, 0, 1, 2, 4], _digits(5, 3, low=1)
    cells = grids(pictures.embedding(ids, padding_idx, at=-2))
    theirs = call(literal(ids, "int64"), literal(table.numpy()), padding_idx).of("paddle.nn.functional.embedding")
    assert_shows(cells["Paddle"], in_paddle(theirs)[0])
    assert_shows(cells["torch, ONNX"], F.embedding(torch.tensor(ids), table, padding_idx))
    assert [{place[0] for place in lit(cells[name])} for name in ("ids", "table", "Paddle")] == [{10}, {2}, {10}]


def cubic(values, place):
    """The cubic of Keys, with a = -0.75, at a place between the values."""
    taps = np.floor(place) + np.arange(-1, 3)
    d = np.abs(taps - place)
    weights = np.where(d <= 1, 1.25 * d**3 - 2.25 * d**2 + 1, -0.75 * (d**3 - 5 * d**2 + 8 * d - 4))
    return weights @ values[np.clip(taps, 0, len(values) - 1).astype(int)]


@pytest.mark.parametrize(("size", "to"), [(5, 9), (4, 7), (7, 3), (2, 5), (6, 6)])
def test_reading_at_the_places_of_a_resize_gives_its_result(size, to):
    x = _digits(1, 1, 1, size) / 9
    shown = np.reshape(places(pictures.resize(size, to)), (5, to))
    ways = [("bilinear", False), ("bilinear", True), ("nearest", None), ("nearest-exact", None), ("bicubic", False)]
    for row, (mode, corners) in zip(shown, ways, strict=True):
        values = x.numpy().ravel()
        read = [cubic(values, place) for place in row] if mode == "bicubic" else np.interp(row, range(size), values)
        np.testing.assert_allclose(read, F.interpolate(x, (1, to), mode=mode, align_corners=corners).ravel(), atol=0.01)


@pytest.mark.parametrize("route", ROUTES)
def test_the_playgrounds_bicubic_places(route):
    values = np.array([3, 1, 4, 1, 5]) / 5
    for corners, first in ((False, [-0.22, 0.33, 0.89]), (True, [0, 0.5, 1])):
        trial, result = ran("cubic resize", route, x=literal([[[values, values]]]), size=[2, 9], align_corners=corners)
        shown = places(illustration.picture(trial))
        assert shown[:3] == first
        np.testing.assert_allclose([cubic(values, place) for place in shown], result[0, 0, 0], atol=0.01)


@pytest.mark.parametrize("axis", [0, 1, -1, -2])
def test_gather_and_scatter_light_the_element_that_moves(axis):
    for at in [(0, 0), (-1, -1), (1, -2), (2, 1)]:
        cells = grids(pictures.gather(axis, at=at))
        assert [*lit(cells["input"]).values()] == [*lit(cells["output"]).values()]
        assert [*lit(cells["output"])] == [*lit(cells["index"])] == [from_start(at, (3, 2))]
        cells = grids(pictures.scatter(axis, at=at))
        assert [*lit(cells["src"]).values()] == [*lit(cells["output"]).values()]
        assert [*lit(cells["src"])] == [from_start(at, (3, 2))]


@pytest.mark.parametrize(("first", "second"), [((3, 1), (4,)), ((2, 1, 2), (3, 1)), ((2,), ())])
def test_the_stretched_operands_add_up(first, second):
    a, b, total = grids(pictures.broadcasting(first, second)).values()
    assert all(float(a[place][0]) + float(b[place][0]) == float(total[place][0]) for place in total)


@pytest.mark.parametrize(("length", "masked", "causal"), [(4, 1, True), (3, 0, True), (5, 2, False)])
def test_attention_shows_torchs_weights(length, masked, causal):
    mask, weights, plain = grids(pictures.attention(length, left_padding=masked, causal=causal)).values()
    allowed = (np.tri(length) if causal else np.ones((length, length))) * (np.arange(length) >= masked) > 0
    scores = torch.where(torch.tensor(allowed), _digits(length, 2, high=3) @ _digits(length, 2, high=3).T, -torch.inf)
    assert set(lit(mask)) == set(map(tuple, np.argwhere(allowed)))
    assert_shows(weights, scores.softmax(-1).nan_to_num())
    assert (plain[0, 0][0] == "nan") == (causal and masked > 0)


def test_pad_orders_are_spelled_as_each_framework_does():
    assert all(
        order in words(diagrams.pad_order(1, 2, 3, 4)) for order in ("[3, 4, 1, 2]", "[1, 2, 3, 4]", "[1, 3, 2, 4]")
    )
    (cells,), x = grids(pictures.pad_order(1, 2, 3, 0)).values(), np.arange(1, 7).reshape(2, 3)
    assert_shows(cells, F.pad(torch.tensor(x), [3, 0, 1, 2]))
    theirs = call(literal([[x]]), literal([[[[1]]]]), padding=[1, 2, 3, 0]).of("paddle.nn.functional.conv2d")
    assert_shows(cells, in_paddle(theirs)[0][0, 0])


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize("concept", ["convolution", "max pooling", "average pooling"])
def test_a_click_on_the_ideas_output_lights_its_window_and_the_sum_adds_up(concept, route):
    for seed in range(3):
        draw, x = random.Random(seed), _digits(2, 2, 5, 6)
        arguments = {"x": literal(x.numpy()), "stride": pair(draw, 1, 2), "padding": pair(draw, 0, 1)}
        if concept == "convolution":
            arguments |= {
                "weight": literal(_digits(3, 2, 2, 3, low=-2, high=3).numpy()),
                "bias": literal([10, -20, 30]),
            }
        else:
            arguments |= {"kernel": [2, 3], "count_padding": seed == 0}
        trial, result = ran(concept, route, **arguments)
        position = draw.randrange(result.size)
        picture, at = illustration.picture(trial, (0, position)), np.unravel_index(position, result.shape)
        cells = grids(picture)
        assert cells["output"][at[1:]][1:] == (True, f"0:{position}")
        np.testing.assert_allclose(worked_sum(picture), result[at], rtol=0.006, atol=0.006)
        reads = {tuple(place[1:]) for place in np.argwhere(trial.influence(0, position)[0])}
        assert without_padding(lit(cells["input"]), *arguments["padding"], x.shape) == reads


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(("concept", "source"), [("gather", "input"), ("scatter", "src"), ("embedding", "table")])
def test_each_clicked_output_is_the_element_that_is_lit(concept, source, route):
    trial, result = ran(concept, route)
    for position in range(result.size):
        cells = grids(illustration.picture(trial, (0, position)))
        moved, shown = [*lit(cells[source]).values()], [*lit(cells["output"]).values()]
        assert moved == shown or (not moved and shown == ["0"])
        assert f"0:{position}" in [key for _, is_lit, key in cells["output"].values() if is_lit]


def test_a_sum_that_the_picture_cannot_do_is_not_drawn():
    example = call(literal(np.ones((1, 1, 2, 2))), [2, 2], [2, 2], [0, 0], False, True, 7)
    trial = Trial.run(route_of("aten.avg_pool2d.default"), "aten.avg_pool2d.default", example)
    assert trial.ok and illustration.picture(trial) is None


def test_lit_cells_stay_in_view_in_a_large_tensor():
    mask = np.zeros((9, 40, 50), bool)
    mask[7, [2, 20, 39], 49] = mask[8, 2, 0] = True
    (cells,) = grids(grid(np.zeros(mask.shape), "x", lit=mask, grow=True)).values()
    assert set(lit(cells)) == set(map(tuple, np.argwhere(mask)))


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("convolution", {"size": 2, "kernel": 5}),
        ("convolution", {"stride": "two"}),
        ("convolution", {"stride": (1, 2, 3)}),
        ("convolution", {"padding": "full"}),
        ("convolution", {"groups": 0}),
        ("convolution", {"at": (0, 3, 0)}),
        ("convolution", {"at": (0, 0)}),
        ("pooling", {"padding": "same"}),
        ("embedding", {"padding_idx": 5}),
        ("gather", {"at": None}),
        ("resize", {"to": 0}),
    ],
)
def test_impossible_arguments_explain_themselves(name, arguments):
    with pytest.raises(ck.ConvkitError, match=f"no {name}"):
        getattr(pictures, name)(**arguments)


def test_titles_stay_text():
    assert "<b>" not in grid([1], "<b>").body
