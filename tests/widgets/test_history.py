"""A change makes a new request from the result on show, and keeps the rest."""

import threading
from pathlib import Path

import pytest
import torch

import convkit as ck
from convkit.widgets import Workbench
from tests.panels import RIGHT, RULE, WRONG, apply, click, convert, opened, right, run_afresh, text, wrong

NEARLY = RULE.format("g.Mul(g.Tanh(g.Div(g.Clip(x, -9.0, 9.0), limit)), g.Where(g.Greater(x, 20.0), {}, limit))")


def test_my_inputs_and_tolerance_outlive_a_new_rule_and_a_new_opset(gap, notebook):
    mine = (torch.full((2, 16), 500.0),)
    bench = opened(ck.verify(ck.map(gap, rules=wrong), mine, atol=1e-3))
    apply(bench, NEARLY.format(2.0))
    assert ck.verify(bench.conversion).ok and "Mismatch" in text(bench.picker.verdict)
    convert(bench, opset=14)
    assert bench.conversion.opset == 14 and not bench.parity.ok and bench.history.atol.value == "0.001"
    assert run_afresh(bench.code())["parity"].verdict == bench.parity.verdict
    apply(bench, RIGHT)
    assert bench.parity.ok and bench.conversion.opset == 14 and bench.source is gap


def test_a_changed_opset_waits_through_a_new_rule(bench):
    bench.picker.opset.value = 14
    apply(bench, RIGHT)
    assert bench.picker.opset.value == 14 and bench.conversion.opset != 14
    assert "Changed since: Opset" in text(bench.picker.verdict)
    convert(bench)
    assert bench.conversion.opset == 14 and bench.parity.ok and not bench.state.stale


def test_going_back_brings_back_the_rules_and_the_controls(bench):
    apply(bench, WRONG)
    convert(bench, opset=13)
    apply(bench, RIGHT)
    labels = [label.partition(":")[0] for label, _ in bench.history.results.options]
    assert labels == ["4. Match", "3. Mismatch", "2. Mismatch", "1. unmapped ops"]
    bench.history.results.value = 2
    assert not bench.parity.ok and bench.picker.opset.value == 0 and "g.Tanh(x)" in bench.code()
    assert "return g.Tanh(x)" in bench.editor.code.value
    bench.history.results.value = 1
    assert bench.state.rules == () and bench.parity is None and len(bench.state.history) == 4


def test_two_results_lie_over_each_other_in_the_plot(bench):
    apply(bench, WRONG)
    apply(bench, RIGHT)
    bench.history.overlay.value = 2
    figure = bench.history.plot.figure
    assert figure["overlay"]["isolated"][1] > 1 > figure["shown"]["isolated"][1]
    convert(bench, "Demo", "demo-cnn")
    assert "overlay" not in bench.history.plot.figure and bench.history.overlay.options == (("nothing", 0),)


def test_after_a_target_that_fails_apply_keeps_the_target_on_show(bench):
    apply(bench, WRONG)
    convert(bench, target="paddle")
    assert "cannot be mapped" in text(bench.picker.verdict)
    apply(bench, RIGHT)
    assert bench.parity.ok and bench.conversion.target.format == "onnx" and bench.picker.target.value != "paddle"
    assert "Match" in text(bench.picker.verdict)


def test_controls_that_differ_mark_the_result_until_they_agree_again(bench):
    for control, value in ((bench.picker.opset, 13), (bench.picker.demo, "demo"), (bench.picker.kind, "File")):
        control.value = value
        assert "Out of date" in text(bench.picker.verdict)
        click(bench.picker.verdict.next_button, bench.state)
        assert control.value != value and "unmapped" in text(bench.picker.verdict)


def test_the_controls_show_the_present_request(notebook):
    notebook |= {"net": torch.nn.Tanh().eval(), "x": torch.ones(2)}
    bench = opened("demo-cnn")
    assert bench.picker.demo.value == "demo-cnn" and not bench.state.stale
    bench.parity.conversion.save("m.onnx")
    convert(bench, "Notebook", "net", inputs="(x,)")
    convert(bench, "File", "m.onnx")
    assert bench.picker.inputs.value == "" and bench.parity.ok
    bench.history.results.value = 2
    assert (bench.picker.kind.value, bench.picker.inputs.value, bench.state.stale) == ("Notebook", "(x,)", ())


@pytest.mark.parametrize("typed", ["much", "-1", "nan", "inf"])
def test_a_bad_tolerance_is_refused_where_it_was_typed_and_the_message_goes(bench, typed):
    apply(bench, WRONG)
    bench.history.atol.value = typed
    assert typed in text(bench.history) and bench.history.atol.value == "" and not bench.parity.ok
    bench.history.atol.value = "5"
    assert bench.parity.ok and text(bench.history) == ""


def test_the_table_and_the_graph_show_while_verify_runs(notebook):
    entered, go_on, bench = threading.Event(), threading.Event(), Workbench()

    def pause(change):
        if bench.conversion is not None and not entered.is_set():
            entered.set()
            go_on.wait(60)

    bench.apply(right)
    bench.state.observe(pause, "progress")
    bench.picker.demo.value = "demo-gap"
    bench.picker.convert()
    assert entered.wait(60)
    shown = bench.parity, bench.ops.table.rows, bench.graph.target.drawing, text(bench.picker.verdict)
    go_on.set()
    bench.wait()
    assert shown[0] is None and all(shown[1:3]) and "Verifying" in shown[3]
    assert bench.parity.ok and len(bench.state.history) == 1


def test_a_file_that_changed_is_read_again(notebook):
    for module in (torch.nn.Tanh(), torch.nn.Sigmoid()):
        torch.export.save(torch.export.export(module, (torch.ones(2),)), Path("m.pt2"))
        bench = notebook.setdefault("bench", Workbench())
        convert(bench, "File", "m.pt2")
        assert type(module).__name__.lower() in bench.ops.table.rows[0]["op"]


def test_the_playground_follows_a_rule_that_is_applied(bench):
    apply(bench, RIGHT)
    bench.open_tab("Playground")
    bench.wait()
    assert bench.playground.trial.ok
    bench.apply(wrong)
    bench.wait()
    assert not bench.playground.trial.ok


def test_tuning_keeps_settings_with_their_variant_and_drops_old_figures(gap, notebook):
    bench = opened(ck.verify(ck.map(gap, rules=right)))
    tune, atol = bench.tuning, bench.history.atol
    click(tune.quantize_button, bench.state)
    atol.value = "0.5"
    click(tune.benchmark_button, bench.state)
    assert "<svg" in tune.chart.value
    click(tune.worst_button, bench.state)
    (excluded,) = bench.conversion.excluded
    assert (tune.chart.value, tune.result, atol.value, tune.exclude.value) == ("", None, "0.5", excluded)
    tune.variant.value = "onnx"
    bench.wait()
    assert (atol.value, tune.exclude.value) == ("", "")
    tune.variant.value = "int8"
    bench.wait()
    assert (atol.value, tune.exclude.value) == ("0.5", excluded)
    convert(bench, "Demo", "demo-cnn")
    assert (atol.value, tune.exclude.value, list(tune.variants)) == ("", "", ["onnx"])


def test_a_control_that_is_changed_while_convert_runs_stays_and_marks_the_result(bench):
    def change_opset(change):
        if change.new[0] != "Converting":
            bench.picker.opset.value = 14

    bench.state.observe(change_opset, "progress")
    convert(bench, "Demo", "demo-cnn", opset=13)
    assert (bench.conversion.opset, bench.picker.opset.value) == (13, 14) and "Out of date" in text(
        bench.picker.verdict
    )


def test_new_example_inputs_are_checked_beside_mine_which_can_be_forgotten(notebook):
    notebook |= {"net": torch.nn.Tanh().eval(), "x": torch.ones(2), "longer": torch.ones(3)}
    bench = opened(ck.verify(ck.map(ck.load(notebook["net"], notebook["x"])), torch.zeros(2)))
    assert "on your inputs" in text(bench.picker.verdict)
    convert(bench, inputs="x * 2")
    assert {"example", "extra 1"} <= {run.case for run in bench.parity.runs}
    convert(bench, inputs="longer")
    assert bench.parity is None and bench.state.outcome[0] == "bad"
    bench.open_tab("Try it")
    click(bench.try_it.forget_button, bench.state)
    assert bench.parity.ok and bench.source.graph.inputs[0].dims == (3,)
