"""The panels, driven from Python."""

import gc
import weakref
from pathlib import Path

import onnx
import pytest
import torch

import convkit as ck
from convkit.widgets import GraphView, ModelPicker, OpsPanel, ParityPanel, Workbench, graph_view, state
from tests.panels import click, convert, opened, run_afresh, text, wrong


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


def test_a_module_among_the_notebooks_variables_can_be_picked(notebook):
    notebook |= {"net": torch.nn.Linear(4, 2).eval(), "x": torch.randn(2, 4), "name": "demo"}
    picker = ModelPicker()
    picker.kind.value, picker.inputs.value, picker.other_inputs.value = "Notebook", "(x,)", "x.repeat(2, 1)"
    assert picker.variable.options == (("net: Linear", "net"),)
    click(picker.convert_button, picker.state)
    assert picker.state.parity.ok and picker.state.source.graph.inputs[0].dims == ("batch", 4)


def test_modules_are_offered_before_the_notebooks_own_functions_and_no_other_function_is(notebook):
    exec("def doubled(x): return 2 * x", own := {"__name__": "__main__"})
    notebook |= {"open": open, "relu": torch.relu, "doubled": own["doubled"], "net": torch.nn.Tanh()}
    picker = ModelPicker()
    picker.kind.value = "Notebook"
    assert [name for _, name in picker.variable.options] == ["net", "doubled"]


def test_the_catalogue_is_grouped_by_family():
    picker = ModelPicker()
    assert len(picker.hub_id.options) == 37 and len(picker.family.options) == 17
    picker.family.value = "Swin"
    assert len(picker.hub_id.options) == 3 and "swin" in picker.hub_id.value


def test_a_large_graph_opens_as_its_modules_which_expand_and_follow_the_selection(demo, monkeypatch):
    monkeypatch.setattr(graph_view, "MAX_NODES", 40)
    view = GraphView(ck.map(demo))

    def closed(pane):
        return {group.name for group in pane.boxes.values()}

    for pane in (view.source, view.target):
        drawn = {layer for layers in pane.drawing["boxes"].values() for layer in layers}
        assert {"layers.0", "layers.1"} <= closed(pane) and {"gelu", "gelu_1"} <= drawn
    view.state.selected = "gelu_1"
    for pane in (view.source, view.target):
        assert "gelu_1" in pane.drawing["layers"].values() and "layers.0" in closed(pane)
    view.expand("layers.0")
    assert "layers.0" not in closed(view.source) | closed(view.target)
    view.fold_button.click()
    assert {"layers.0", "layers.1"} <= closed(view.target)


def test_an_op_that_was_folded_away_says_so(notebook):
    class Net(torch.nn.Module):
        def forward(self, x):
            return x.clone().relu()

    bench = opened(ck.load(Net().eval(), torch.randn(3)))
    bench.state.selected = "clone"
    assert "folded away" in bench.graph.target.note
    bench.state.selected = "relu"
    assert bench.graph.target.note == ""


def test_old_results_keep_only_their_recipe_and_come_back_when_asked(bench, monkeypatch):
    monkeypatch.setattr(state, "KEPT_WHOLE", 2)
    earlier = []
    for opset in (13, 14, 15):
        convert(bench, opset=opset)
        earlier.append(weakref.ref(bench.conversion))
    gc.collect()
    assert [reference() is not None for reference in earlier] == [False, True, True]
    bench.history.results.value = 2
    bench.wait()
    assert bench.conversion.opset == 13 == bench.picker.opset.value and len(bench.state.history) == 4


def test_a_failed_capture_shows_the_guilty_line_and_what_captures(notebook):
    class Guilty(torch.nn.Module):
        def forward(self, x):
            return torch.from_numpy(x.numpy() * 2)

    notebook |= {"net": torch.nn.Sequential(torch.nn.Tanh(), torch.nn.Sequential(Guilty())).eval(), "x": torch.ones(2)}
    bench = Workbench()
    convert(bench, "Notebook", "net", inputs="x")
    shown = text(bench.failure)
    assert "The guilty line" in shown and "return torch.from_numpy(x.numpy() * 2)" in shown
    assert dict(bench.state.failure.parts) == {"0": True, "1": False, "1.0": False}
    assert shown.count("does not capture") == 2 and "Cannot capture Sequential" in text(bench.picker.verdict)


def test_two_files_are_compared(notebook):
    source = ck.load(torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Tanh()).eval(), torch.randn(2, 3))
    ck.map(source).save("a.onnx")
    ck.map(source, rules=ck.rule("aten.tanh")(lambda g, x: g.Sigmoid(x))).save("b.onnx")
    bench = Workbench()
    bench.picker.kind.value, bench.picker.against.path.value = "Compare", "b.onnx"
    convert(bench, "Compare", "a.onnx")
    assert "Mismatch" in text(bench.picker.verdict) and bench.graph.source.drawing and bench.graph.target.drawing
    assert run_afresh(bench.code())["parity"].verdict == bench.parity.verdict
    bench.picker.against.path.value = "a.onnx"
    assert "Out of date" in text(bench.picker.verdict)
    convert(bench)
    assert bench.parity.ok and bench.picker.kind.value == "Compare"


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"inputs": ""}, "“Example inputs”"),
        ({"inputs": "(y,)"}, "“Example inputs” cannot be evaluated: NameError"),
        ({"inputs": "x", "other_inputs": "x[None]"}, "“Inputs of another size”"),
    ],
)
def test_an_error_names_the_field_and_no_python_argument(notebook, fields, words):
    notebook |= {"net": torch.nn.Tanh().eval(), "x": torch.ones(2)}
    bench = Workbench()
    convert(bench, "Notebook", "net", **fields)
    shown = text(bench.picker.verdict) + text(bench.failure)
    assert words in shown and "other_inputs" not in shown and "load(" not in shown, shown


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
    bench.graph.side.value = "Both"
    bench.open_tab("Parity")
    bench.wait()
    assert (
        bench.ops.table.rows and "Became" in bench.node_view.content.value and "<svg" in bench.parity_panel.detail.value
    )
    assert bench.diff.lines.rows if route == "torch_paddle" else bench.graph.netron.drawing["layers"]
    bench.open_tab("Playground")
    bench.wait()
    assert bench.playground.trial is not None and bench.playground.trial.ok, bench.state.outcome
    assert "Match" in bench.parity.save_report(tmp_path / "report.html").read_text()


def test_an_audit_opens_with_its_file_and_has_nothing_to_save(gap, notebook):
    ck.map(gap, rules=wrong).save("theirs.onnx")
    bench = opened(ck.audit(gap, "theirs.onnx"))
    for title in bench.tabs.titles:
        bench.open_tab(title)
        bench.wait()
    assert bench.picker.against.path.value.endswith("theirs.onnx") and bench.picker.save_button.disabled
    assert bench.state.outcome == ("", "") and bench.editor.code.value == "" and not bench.parity.ok
    assert run_afresh(bench.code())["parity"].verdict == bench.parity.verdict
