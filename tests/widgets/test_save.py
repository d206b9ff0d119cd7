"""Save writes the result on show, and nothing else."""

import threading
from pathlib import Path

import onnx
import pytest

import convkit as ck
from tests.panels import click, convert, opened, right, text, wrong


@pytest.fixture
def bench(gap, notebook):
    return opened(ck.verify(ck.map(gap, rules=right)))


def save(bench, name):
    bench.picker.out.value = name
    bench.picker.save()
    bench.wait()
    return bench.state.outcome[1]


@pytest.mark.parametrize("page, name", [("Hugging Face", "no such id!"), ("File", "damaged.onnx"), ("File", "")])
def test_after_a_failed_convert_there_is_nothing_to_save(bench, page, name):
    Path("damaged.onnx").write_bytes(b"\xff" * 40)
    convert(bench, page, name)
    shown = text(bench.picker.verdict)
    assert "Match" not in shown and "nothing to save" in shown and bench.picker.save_button.disabled
    assert "nothing to save" in save(bench, "out.onnx") and not Path("out.onnx").exists()
    assert bench.conversion is None and bench.ops.table.rows == []
    click(bench.picker.verdict.next_button, bench.state)
    assert bench.picker.demo.value == "demo-gap" and save(bench, "out.onnx") == "Saved out.onnx"


def test_after_a_cancelled_convert_there_is_nothing_to_save(bench):
    entered, go_on = threading.Event(), threading.Event()

    @ck.rule("aten.linear")
    def slow(g, x, weight, bias):
        if g.opset == 13:
            entered.set()
            go_on.wait(60)
        return g.Gemm(x, weight, bias, transB=1)

    bench.apply(slow)
    bench.wait()
    bench.picker.opset.value = 13
    bench.picker.convert()
    assert entered.wait(60) and bench.picker.convert_button.disabled and bench.picker.save_button.disabled
    bench.picker.save()
    assert "Nothing was saved" in bench.state.outcome[1]
    click(bench.picker.verdict.progress.cancel_button, bench.state)
    go_on.set()
    assert "Cancelled" in text(bench.picker.verdict) and "nothing to save" in save(bench, "out.onnx")
    assert list(Path().iterdir()) == []


def test_a_changed_opset_is_converted_before_it_is_saved(bench):
    bench.picker.opset.value = 13
    assert "Out of date" in text(bench.picker.verdict) and "Nothing was saved" in save(bench, "out.onnx")
    assert not Path("out.onnx").exists()
    convert(bench)
    assert save(bench, "out.onnx") == "Saved out.onnx" and onnx.load("out.onnx").opset_import[0].version == 13


def test_only_its_own_button_replaces_a_file_and_only_the_one_that_was_asked_about(bench):
    for name in ("a.onnx", "b.onnx"):
        Path(name).write_text("mine")
    assert "would be replaced" in save(bench, "a.onnx") and "would be replaced" in save(bench, "a.onnx")
    bench.picker.out.value = "b.onnx"
    assert bench.picker.confirm_button.layout.display == "none" and "replaced" not in text(bench.picker.verdict)
    bench.picker.confirm_button.click()
    bench.wait()
    assert Path("a.onnx").read_text() == Path("b.onnx").read_text() == "mine"
    save(bench, "b.onnx")
    click(bench.picker.confirm_button, bench.state)
    onnx.checker.check_model("b.onnx")
    assert Path("a.onnx").read_text() == "mine" and bench.picker.confirm_button.layout.display == "none"


def test_a_question_about_a_mismatch_goes_with_its_result(bench):
    bench.apply(wrong)
    bench.wait()
    assert "does not match" in save(bench, "out.onnx")
    bench.history.results.value = 1
    assert bench.picker.confirm_button.layout.display == "none" and "not match" not in text(bench.picker.verdict)
    assert not Path("out.onnx").exists()


def test_the_ending_of_another_format_and_the_source_itself_are_refused(bench):
    for name in ("out.mnn", "OUT.MNN", "weights.pt2", "model.py", "model.safetensors"):
        assert "End it in .onnx" in save(bench, name)
    save(bench, "out.onnx")
    before = Path("out.onnx").read_bytes()
    convert(bench, "File", "out.onnx")
    assert bench.conversion.target.format == "mnn" and bench.picker.out.value == "out.mnn"
    assert "End it in .mnn" in save(bench, "out.onnx")
    assert [path.name for path in Path().iterdir()] == ["out.onnx"] and Path("out.onnx").read_bytes() == before


def test_a_saved_file_is_listed_and_the_message_goes_with_the_next_result(bench):
    save(bench, "new.onnx")
    assert "Saved new.onnx" in text(bench.picker.verdict)
    convert(bench, opset=14)
    assert "Saved" not in text(bench.picker.verdict)
    bench.picker.kind.value = "File"
    assert "new.onnx" in dict(bench.picker.files.entries.options)


def test_a_translation_is_saved_with_its_gaps_but_a_model_is_not(gap, notebook):
    bench = opened(gap)
    assert "unmapped ops" in save(bench, "out.onnx") and not Path("out.onnx").exists()
    Path("net.py").write_text("import torch\n\ny = torch.made_up(torch.tanh(x))\n")
    convert(bench, "File", "net.py")
    assert bench.picker.save_button.description == "Save with gaps" and "1 gap" in save(bench, "translated")
    click(bench.picker.confirm_button, bench.state)
    assert "paddle.tanh" in Path("translated/net.py").read_text()
