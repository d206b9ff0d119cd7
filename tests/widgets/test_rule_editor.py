"""The Rules tab."""

import threading
import time
from pathlib import Path

import pytest
import torch

import convkit as ck
from convkit.cli import main
from tests.panels import RIGHT, RULE, WRONG, apply, click, opened, right, run_afresh, text


def listed(bench):
    """The Edit and Remove buttons of each rule in force, by its name."""
    return {text(line).split()[0]: line.children[1:] for line in bench.editor.listing.children[1:]}


def test_mistakes_are_reported_by_line_and_nothing_is_captured_again(bench, gap):
    apply(bench, "x = 1\ndef broken(:")
    assert "Line 2: SyntaxError" in text(bench.editor) and bench.editor.code.wrong_line == 2
    assert "SyntaxError" not in text(bench.picker.verdict)
    apply(bench, RULE.format("print('limit is', limit) or g.Tanh(y)"))
    shown = text(bench.editor)
    assert "NameError" in shown and "g.Tanh(y)" in shown and "limit is 0.5" in shown
    assert bench.editor.code.wrong_line == 3
    apply(bench, WRONG)
    assert "clip is wrong on 1 of 1 node" in text(bench.editor) and "limit is" not in text(bench.editor)
    apply(bench, RIGHT)
    assert "clip was checked on 1 node" in text(bench.editor) and bench.parity.ok and bench.source is gap
    assert bench.editor.code.value == RIGHT and list(listed(bench)) == ["clip"]


def test_a_notebook_rule_that_is_deleted_is_off_when_the_rules_are_applied_again(bench, notebook):
    notebook["mine"] = right
    click(bench.editor.notebook_button, bench.state)
    assert bench.parity.ok and list(listed(bench)) == ["right"]
    del notebook["mine"]
    click(bench.editor.notebook_button, bench.state)
    assert bench.conversion.gaps and not listed(bench)


def test_a_rule_from_a_cell_is_listed_and_can_be_edited_and_removed(gap, notebook):
    bench = opened(ck.map(gap, rules=right))
    click(listed(bench)["right"][0], bench.state)
    apply(bench, bench.editor.code.value.replace("g.Tanh", "g.Sigmoid"))
    assert not bench.parity.ok and len(bench.state.rules) == 1
    click(listed(bench)["right"][1], bench.state)
    assert bench.conversion.gaps and bench.state.rules == ()


def test_two_overloads_make_two_rules(notebook):
    class Sums(torch.nn.Module):
        def forward(self, x):
            return x.sum(), x.sum(0)

    bench = opened(ck.load(Sums().eval(), torch.randn(2, 3)))
    for mapping in bench.conversion.mappings:
        bench.state.selected = mapping.node.name
        bench.editor.code.value += "# mine\n"
        click(bench.editor.add_button, bench.state)
    click(bench.editor.apply_button, bench.state)
    assert [mapping.status for mapping in bench.conversion.mappings] == ["custom"] * 2 and bench.parity.ok
    assert len(listed(bench)) == len(bench.state.rules)

    sums = '@ck.rule("aten.sum.{}")\ndef sum(g, x, *rest, **options):\n    return g.{}\n'
    apply(bench, sums.format("default", "ReduceSum(x, keepdims=0)") + sums.format("dim_IntList", "Gather(x, 0)"))
    assert len(bench.state.rules) == 2 and len(bench.parity.culprits) == 1
    assert run_afresh(bench.code(), model=Sums().eval())["parity"].verdict == bench.parity.verdict


def test_it_opens_on_the_present_rule_of_any_node_which_applies_as_it_stands(demo, notebook):
    bench = opened(ck.verify(ck.map(demo), layers=False))
    for node in ("gelu", "layer_norm", "scaled_dot_product_attention"):
        bench.state.selected = node
        assert f"def {bench.conversion.mapping(node).rule.name}" in bench.editor.code.value
        click(bench.editor.apply_button, bench.state)
        assert bench.conversion.mapping(node).status == "custom" and bench.parity.ok, bench.state.outcome
    assert len(bench.state.rules) == 3


def test_text_that_is_not_applied_is_never_replaced(bench):
    bench.editor.code.value = "# half a thought"
    bench.state.selected = "linear"
    bench.apply(right)
    bench.wait()
    assert bench.editor.code.value == "# half a thought" and "half a thought" in bench.editor.code.keep


@pytest.mark.parametrize(
    "code",
    [
        RULE.replace("return {}", "started.set()\n    while True:\n        pass"),
        RULE.replace("return {}", "while True:\n        try: started.set(); 1 / 0\n        except Exception: pass"),
        "started.set()\nwhile True:\n    pass",
    ],
)
def test_cancel_stops_code_that_never_returns(bench, notebook, code):
    started, before, threads = (
        notebook.setdefault("started", threading.Event()),
        bench.conversion,
        threading.enumerate(),
    )
    bench.editor.code.value = code
    bench.editor.apply()
    assert started.wait(60)
    (working,) = [thread for thread in threading.enumerate() if thread not in threads and thread.name == "convkit"]
    click(bench.picker.verdict.progress.cancel_button, bench.state)
    working.join(60)
    assert not working.is_alive() and "Cancelled" in text(bench.editor) and bench.conversion is before
    apply(bench, RIGHT)
    assert bench.parity.ok


def test_a_cancelled_rule_that_returns_late_changes_nothing(bench, notebook):
    started, go_on = (notebook.setdefault(name, threading.Event()) for name in ("started", "go_on"))
    bench.editor.code.value = RULE.format("(started.set(), go_on.wait(60), x)[-1]")
    bench.editor.apply()
    assert started.wait(60)
    bench.state.cancel()
    bench.wait()
    apply(bench, RIGHT)
    go_on.set()
    time.sleep(0.2)
    assert bench.parity.ok and len(bench.state.history) == 2


def test_the_rules_the_report_and_a_reproducer_can_be_taken_away(bench, notebook):
    export = bench.export
    assert export.rules.button.disabled and export.reproducer.button.disabled
    apply(bench, WRONG)
    for saver in (export.report, export.reproducer):
        click(saver.button, bench.state)
    assert "Mismatch" in Path("report.html").read_text() and Path("repro_soft_clip/run.py").exists()

    notebook["one"] = 1.0
    apply(bench, "def squash(g, x):\n    return g.Tanh(g.Mul(x, one))\n" + RIGHT.replace("g.Tanh(", "squash(g, "))
    click(export.rules.button, bench.state)
    assert main(["convert", "demo-gap", "-o", "cli.onnx", "--rules", "rules.py"]) == 0
    click(bench.picker.save_button, bench.state)
    assert Path("cli.onnx").read_bytes() == Path("demo-gap.onnx").read_bytes()
    click(export.rules.button, bench.state)
    assert "would be replaced" in text(export)
    bench.open_tab("Export")
    assert export.code.value == bench.code() and run_afresh(export.code.value)["parity"].ok


def test_for_source_code_it_quotes_the_present_rule_over_one_for_the_call(notebook):
    Path("net.py").write_text("import torch\n\ny = torch.tanh(x)\n")
    bench = opened("net.py")
    bench.state.selected = "net.py:3"
    assert bench.editor.code.value.startswith("# The present rule")
    apply(
        bench,
        bench.editor.code.value.replace("raise NotImplementedError  # return g.paddle.tanh", "return g.paddle.sin"),
    )
    assert "paddle.sin(x)" in bench.conversion.target.files["net.py"].after
