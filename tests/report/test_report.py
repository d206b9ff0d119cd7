"""HTML, JSON, plots and the sketch that Netron gets."""

import json
import re

import onnx
import pytest
import torch
from matplotlib.figure import Figure
from torch import nn

import convkit as ck
from convkit.comparison.plots import Pair
from convkit.formats.onnx.sketch import modules, part, sketch

HOSTILE = "<img src=x onerror=alert(1)>$^^$"


class Named(nn.Module):
    def __init__(self):
        super().__init__()
        self.parts = nn.ModuleDict({HOSTILE: nn.Sequential(nn.Linear(40, 40), nn.Tanh())})

    def forward(self, x):
        return {HOSTILE: self.parts[HOSTILE](x).exp()}  # <script>alert(1)</script>


@pytest.fixture(scope="module")
def source():
    return ck.load(Named().eval(), torch.randn(3, 40))


@pytest.fixture(scope="module")
def parity(source):
    return ck.verify(ck.map(source, rules=ck.rule("aten.tanh")(lambda g, x: g.Sin(x))))


def test_every_result_has_html_in_which_the_users_text_stays_text(source, parity):
    def refuse(g, x):
        raise ck.Unsupported(HOSTILE, hint=HOSTILE)

    partial = ck.map(source, rules=ck.rule("aten.exp")(refuse))
    for result in (
        source,
        partial,
        ck.inspect(partial),
        partial.gaps[0],
        parity,
        parity.culprits[0],
        parity.outputs[0],
    ):
        html = result._repr_html_()
        assert "&lt;img" in html and "<img" not in html and "<script" not in html
        assert len(repr(result)) < 600


def test_the_report_is_one_page_that_needs_nothing_else(parity, tmp_path):
    page = parity.save_report(tmp_path / "report.html").read_text()
    assert "Wrong mapping: aten.tanh.default" in page and "<svg" in page and "Sin(" in page
    assert "<script" not in page and "<img" not in page
    assert all(link.startswith(("#", "data:")) for link in re.findall(r'(?:href|src)="([^"]*)"', page))


def test_the_json_report_is_versioned_and_strictly_valid(source, tmp_path):
    parity = ck.verify(ck.map(source, rules=ck.rule("aten.tanh")(lambda g, x: g.Log(x))))
    report = json.loads(parity.save_report(tmp_path / "r.json").read_text(), parse_constant=pytest.fail)
    assert (report["version"], report["ok"], report["parity"]["culprits"]) == (1, False, ["tanh"])
    assert report["parity"]["layers"][1]["isolated"]["status"] == "nan"
    assert len(parity.plot()._repr_png_()) > 10_000


def test_the_plot_has_a_log_scale_the_tolerance_and_the_culprits_tensor(parity):
    figure = parity.plot()
    layers, scatter, histogram, heat_map = figure.axes[:4]
    lines = {line.get_label(): line for line in layers.lines}
    assert isinstance(figure, Figure) and layers.get_yscale() == "log"
    assert list(lines["tolerance"].get_ydata()) == [1, 1] and list(lines["culprit"].get_xdata()) == [1]
    assert scatter.get_title("left").startswith("tanh (isolated)") and histogram.patches and heat_map.images
    assert parity.plot(HOSTILE)._repr_png_().startswith(b"\x89PNG")


def test_the_worst_elements_are_those_furthest_past_the_tolerance(parity):
    pair = Pair.of(parity.culprits[0])
    (place, reference, converted), *_ = pair.worst(3)
    assert pair.ratio[place] == pytest.approx(parity.culprits[0].isolated.ratio)
    assert abs(converted - reference) > 0.01


def test_a_sketch_holds_no_weights(source):
    for graph in (source.graph, ck.map(source).target.graph):
        model = onnx.load_from_string(sketch(graph, 18))
        assert sorted(len(tensor.dims) for tensor in model.graph.initializer) == [1, 2]
        assert not any(tensor.raw_data for tensor in model.graph.initializer)
        assert [node.name for node in model.graph.node] == [node.name for node in graph.nodes]


def test_a_module_can_be_sketched_alone(demo):
    graph = part(demo.graph, modules(demo.graph)["layers.1"])
    assert {node.origin.module.split(".")[1] for node in graph.nodes} == {"1"}
    assert [value.name for value in onnx.load_from_string(sketch(graph, 18)).graph.output] == ["layer_norm_3"]
