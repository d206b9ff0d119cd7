"""Faults that a runtime shows only on several nodes together."""

import subprocess
import sys

import numpy as np
import onnx
import pytest

import convkit as ck
from convkit.cli import main
from tests.onnx_cases import mlp, model, saved
from tests.panels import click, opened

# onnxruntime turns a Range that feeds a Gather into a Slice, which reads an end of 0 as the start of the axis.
FUSED = """(float[n, 3] x) => (float[k, 3] y) {
    a = Tanh(x)  s = Shape(a)  b = Gather(s, zero)  c = Neg(b)  d = Range(c, zero, one)  e = Gather(a, d)  y = Sin(e)
}"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return saved(model(FUSED, zero=np.array(0), one=np.array(1)), "m.onnx")


def reproduces(folder):
    return b"MISMATCH" in subprocess.run([sys.executable, f"{folder}/run.py"], capture_output=True).stdout


def test_a_wrong_fusion_shrinks_to_its_two_nodes(file):
    for parity in (ck.compare(file, file), ck.verify(ck.map(ck.load(file), "onnx", opset=13))):
        assert not parity.ok and not parity.culprits and "ck.shrink" in repr(parity)
        shrunk = ck.shrink(parity)
        assert [node.name for node in shrunk.nodes] == ["d_node", "e_node"]
    assert reproduces(shrunk.save_reproducer("bug")) and len(onnx.load("bug/model.onnx").graph.node) == 2
    assert shrunk.save_reproducer("bug")  # it is known as ours


def test_the_command_line_and_the_workbench_save_it(file, capsys):
    assert main(["compare", file, file, "--reproducer", "bug"]) == 1 and "2 nodes together" in capsys.readouterr().out
    bench = opened(ck.compare(file, file))
    click(bench.export.reproducer.button, bench.state)
    assert len(onnx.load("repro_nodes/model.onnx").graph.node) == 2


def test_a_reproducer_runs_in_the_runtime_that_failed(tmp_path):
    original = model("(float[2, 3, 3] x) => (float[2] y) { a = Tanh(x) d = Det(a) y = Neg(d) }")
    parity = ck.compare(original, original, runtime="openvino")
    assert [node.op for node in ck.shrink(parity).nodes] == ["onnx.Det"]
    done = subprocess.run(
        [sys.executable, parity.culprits[0].save_reproducer(tmp_path) / "run.py"], capture_output=True
    )
    assert done.returncode == 1 and b"does not run" in done.stdout and b"No conversion rule" in done.stdout


def test_a_fault_of_the_model_is_none_of_the_runtime():
    with pytest.raises(ck.ConvkitError, match="no fault of its own"):
        ck.shrink(ck.compare(mlp(), mlp(last="Sin")))
    with pytest.raises(ck.ConvkitError, match="nothing to shrink"):
        ck.shrink(ck.compare(mlp(), mlp()))
