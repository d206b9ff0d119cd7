"""The Workbench's Compare page."""

import convkit as ck
from convkit.widgets import model_picker
from tests.onnx_cases import mlp, saved
from tests.panels import click, opened, run_afresh, text


def compare(bench, reference, candidate):
    picker = bench.picker
    picker.kind.value = "Compare"
    picker.files.path.value, picker.against.path.value = reference, candidate
    click(picker.convert_button, bench.state)
    return bench.parity


def test_files_and_variables_are_compared_in_any_order(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    wrong = ck.load(mlp(last="Sin"))
    variables = {"wrong": wrong, "moved": ck.map(wrong, "onnx", opset=12), "mobile": ck.map(wrong)}
    monkeypatch.setattr(model_picker, "notebook_variables", lambda: variables)
    saved(mlp(), "a.onnx")
    variables["mobile"].save("wrong.mnn")
    bench = opened()
    for other in (*variables, "wrong.mnn"):
        for sides in (("a.onnx", other), (other, "a.onnx")):
            parity = compare(bench, *sides)
            assert not parity.ok and len(parity.culprits) == (other in ("wrong", "moved")) and not bench.state.stale
            assert run_afresh(bench.state.result.code(variables), **variables)["parity"].verdict == parity.verdict
    assert compare(bench, "wrong", "moved").ok


def test_a_runtime_is_chosen_and_a_fixed_axis_stands_in_the_verdict(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    bench = opened(ck.compare(saved(mlp(), "a.onnx"), ck.load(mlp(batch=3))))
    assert "fixed at 3" in text(bench.picker.verdict) and bench.picker.kind.value == "Compare"
    bench.picker.runtime.value = "reference"
    click(bench.picker.convert_button, bench.state)
    assert bench.parity.ok and bench.parity.runtime == "reference"


def test_the_playground_opens_a_node_of_a_model_at_another_opset():
    bench = opened(ck.map(ck.load(mlp()), "onnx", opset=12))
    bench.state.selected = "e_node"
    bench.open_tab("Playground")
    bench.wait()
    assert bench.playground.op.value == "onnx.Tanh" and bench.state.outcome[0] != "bad"
