"""The panels, driven from Python."""

import gc
import threading
import weakref
from pathlib import Path

import onnx
import pytest
import torch

import convkit as ck
from convkit.widgets import GraphView, ModelPicker, OpsPanel, ParityPanel, Workbench, graph_view, model_picker

RULE = '@ck.rule("demo.soft_clip.default")\ndef clip(g, x, limit):\n    return {}\n'


def click(button, state):
    button.click()
    state.wait()


@pytest.fixture
def bench():
    bench = Workbench("demo-gap")
    bench.wait()
    return bench


def test_each_panel_works_alone_and_says_what_to_do_when_empty(demo):
    conversion = ck.map(demo)
    assert sum(len(row["nodes"]) for row in OpsPanel(conversion).table.rows) == len(demo.graph.nodes)
    drawn = onnx.load_from_string(GraphView(conversion).netron.drawing["bytes"])
    assert len(drawn.graph.node) == len(conversion.target.graph.nodes)
    panel = ParityPanel(ck.verify(conversion))
    panel.state.wait()
    assert "Match" in panel.verdict.value and "<svg" in panel.detail.value
    assert "Convert a model" in ParityPanel().verdict.value
    assert (OpsPanel().table.rows, GraphView().netron.drawing, repr(ModelPicker())) == ([], {}, "ModelPicker()")


def test_a_partial_conversion_draws_with_its_gap_first_and_marked(bench):
    first = bench.ops.table.rows[0]
    assert (first["op"], first["status"], first["nodes"][0]["reason"]) == (
        "demo.soft_clip.default",
        "unmapped",
        "no rule",
    )
    assert (
        bench.graph.netron.marks == {"soft_clip": "bad"}
        and "soft_clip" in bench.graph.netron.drawing["layers"].values()
    )
    assert "def soft_clip(g, x, limit)" in bench.editor.code.value


def test_the_editor_reports_mistakes_and_applies_a_rule_without_capturing_again(bench):
    source = bench.source
    bench.editor.code.value = "def broken(:"
    click(bench.editor.apply_button, bench.state)
    assert "Line 1: SyntaxError" in bench.editor.message.value
    bench.editor.code.value = RULE.format("g.Tanh(y)")
    click(bench.editor.apply_button, bench.state)
    assert "NameError" in bench.conversion.gaps[0].reason and "g.Tanh(y)" in bench.node_view.content.value
    bench.editor.code.value = RULE.format("g.Mul(g.Tanh(g.Div(x, limit)), limit)")
    click(bench.editor.apply_button, bench.state)
    assert bench.parity.ok and bench.source is source


def test_a_rule_from_a_cell_refreshes_the_panels_and_the_tolerance_judges_again(bench):
    bench.apply(ck.rule("demo.soft_clip")(lambda g, x, limit: g.Tanh(x)))
    bench.wait()
    assert bench.ops.table.rows[0]["status"] == "culprit"
    assert list(bench.graph.netron.marks.values()) == ["good", "bad", "warn"]
    runs = bench.parity.runs
    bench.parity_panel.atol.value = "5"
    assert bench.parity.ok and bench.parity.runs is runs and set(bench.graph.netron.marks.values()) == {"good"}
    bench.parity_panel.atol.value = "much"
    assert bench.parity.tolerance.atol == 5


def test_an_error_appears_in_the_picker_and_it_stays_usable(tmp_path):
    picker = ModelPicker()
    (tmp_path / "models").mkdir()
    (tmp_path / "empty.pt2").touch()
    torch.export.save(torch.export.export(torch.nn.Tanh(), (torch.randn(3),)), tmp_path / "models" / "net.pt2")
    picker.kind.value, picker.files.path.value = "File", str(tmp_path)
    picker.files.entries.label = "empty.pt2"
    click(picker.convert_button, picker.state)
    assert picker.state.outcome == ("bad", f"{tmp_path / 'empty.pt2'} is empty.") and not picker.convert_button.disabled
    picker.files.entries.label = "models/"
    picker.files.entries.label = "net.pt2"
    picker.opset.value = 13
    click(picker.convert_button, picker.state)
    assert picker.state.parity.ok and picker.state.conversion.opset == 13 and picker.out.value == "net.onnx"


def test_a_module_among_the_notebooks_variables_can_be_picked(monkeypatch):
    variables = {"net": torch.nn.Linear(4, 2).eval(), "x": torch.randn(2, 4), "name": "demo"}
    monkeypatch.setattr(model_picker, "notebook_variables", lambda: dict(variables))
    picker = ModelPicker()
    picker.kind.value, picker.inputs.value, picker.other_inputs.value = "Notebook", "(x,)", "x.repeat(2, 1)"
    assert picker.variable.options == (("net: Linear", "net"),)
    click(picker.convert_button, picker.state)
    assert picker.state.parity.ok and picker.state.source.graph.inputs[0].dims == ("batch", 4)


def test_the_catalogue_is_grouped_by_family():
    picker = ModelPicker()
    assert len(picker.hub_id.options) == 37 and len(picker.family.options) == 17
    picker.family.value = "Swin"
    assert len(picker.hub_id.options) == 3 and "swin" in picker.hub_id.value


def test_replacing_a_file_takes_a_second_click(demo, tmp_path):
    picker, path = ModelPicker(ck.verify(ck.map(demo))), tmp_path / "m.onnx"
    path.write_text("mine")
    picker.out.value = str(path)
    click(picker.save_button, picker.state)
    assert path.read_text() == "mine" and "would be replaced" in picker.state.outcome[1]
    click(picker.save_button, picker.state)
    onnx.checker.check_model(path)


def test_work_runs_in_the_background_and_can_be_cancelled(bench):
    entered, go_on, before = threading.Event(), threading.Event(), bench.conversion

    def slow(g, x, limit):
        entered.set()
        go_on.wait(60)
        return x

    bench.apply(ck.rule("demo.soft_clip")(slow))
    assert entered.wait(60) and bench.state.busy and bench.picker.convert_button.disabled
    bench.state.cancel()
    go_on.set()
    bench.wait()
    assert bench.state.outcome == ("warn", "Cancelled.") and bench.conversion is before and not bench.state.busy


def test_a_large_graph_opens_on_a_part_and_follows_the_selection(demo, monkeypatch):
    monkeypatch.setattr(graph_view, "MAX_NODES", 40)
    view = GraphView(ck.map(demo))
    assert 0 < len(view.netron.drawing["layers"]) <= 40
    view.state.selected = "gelu_1"
    assert view.focus_on.value == "layers.1" and "gelu_1" in view.netron.drawing["layers"].values()


def test_a_workbench_lets_go_of_earlier_conversions():
    bench, earlier = Workbench(), []
    bench.picker.demo.value = "demo-cnn"
    for _ in range(3):
        click(bench.picker.convert_button, bench.state)
        earlier += [weakref.ref(bench.conversion), weakref.ref(bench.parity)]
    gc.collect()
    assert [reference() is not None for reference in earlier] == [False] * 4 + [True] * 2


CODE = "import torch\n\nclass Net(torch.nn.Module):\n    def forward(self, x):\n        return torch.tanh(x)\n"


@pytest.mark.parametrize("route", ["paddle_onnx", "onnx_mnn", "torch_paddle"])
def test_every_panel_works_on_the_other_routes(route, tmp_path):
    bench, path = Workbench(), Path(__file__).parents[1] / "data" / "paddle" / "models" / "conv_basic_pir"
    if route == "onnx_mnn":
        path = ck.map(ck.load("demo-cnn")).save(tmp_path / "m.onnx")
    if route == "torch_paddle":
        (path := tmp_path / "model.py").write_text(CODE)
        bench.picker.entry.value, bench.picker.inputs.value = "model:Net()", "__import__('torch').randn(3)"
    bench.picker.kind.value, bench.picker.files.path.value = "File", str(path)
    click(bench.picker.convert_button, bench.state)
    assert bench.state.outcome == ("", "") and bench.conversion.route.name == route and bench.parity.ok
    bench.state.selected = bench.conversion.mappings[-1].node.name
    bench.graph.side.value = "Source"
    bench.wait()
    assert (
        bench.ops.table.rows and "Became" in bench.node_view.content.value and "<svg" in bench.parity_panel.detail.value
    )
    assert bench.diff.lines.rows if route == "torch_paddle" else bench.graph.netron.drawing["layers"]
    bench.tabs.selected_index = bench.tabs.titles.index("Playground")
    bench.wait()
    assert bench.playground.trial is not None and bench.playground.trial.ok, bench.state.outcome
    assert "Match" in bench.parity.save_report(tmp_path / "report.html").read_text()
