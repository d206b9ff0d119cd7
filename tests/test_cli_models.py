"""The command line on the user's own module, and on ONNX files."""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch

import convkit as ck
from convkit.cli import main
from tests.onnx_cases import mlp, ops, run, saved

CODE = """import torch
from sizes import WIDTH

class Net(torch.nn.Module):
    def __init__(self, out=2):
        super().__init__()
        self.linear = torch.nn.Linear(WIDTH, out)

    def forward(self, x):
        return self.linear(x).{}()
"""
OWN = "model.py --entry model:Net() --weights net.pt --inputs in.npz --dynamic x:0=batch"
STATE = {"linear.weight": torch.arange(8.0).reshape(2, 4) / 9, "linear.bias": torch.tensor([0.5, -1])}
X = np.linspace(-1, 1, 20, dtype=np.float32).reshape(5, 4)


@pytest.fixture
def call(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "model.py").write_text(CODE.format("tanh"))
    (tmp_path / "sizes.py").write_text("WIDTH = 4")
    torch.save(STATE, "net.pt")
    np.savez("in.npz", x=X[:3])
    return lambda line: (main(line.split()), "".join(capsys.readouterr()))


def assert_is_the_net(path):
    expected = np.tanh(X @ STATE["linear.weight"].numpy().T + STATE["linear.bias"].numpy())
    np.testing.assert_allclose(run(path, x=X)[0], expected, atol=1e-6)


def test_a_module_is_converted_verified_and_gated(call, tmp_path):
    path, modules = sys.path[:], set(sys.modules)
    assert call(f"convert {OWN} -o net.onnx")[0] == 0
    assert_is_the_net("net.onnx")
    status, said = call(f"verify {OWN}")
    assert status == 0 and "ONNX opset 18. Match" in said
    assert call(f"audit {OWN} net.onnx --strict")[0] == 0
    (tmp_path / "model.py").write_text(CODE.format("sinh"))
    status, said = call(f"audit {OWN} net.onnx")
    assert status == 1 and "aten.sinh.default at model.py:10" in said
    assert sys.path == path and not {"model", "sizes"} & (set(sys.modules) - modules)
    assert not (tmp_path / "__pycache__").exists()


@pytest.mark.parametrize(
    ("name", "save"),
    [
        (
            "w.ckpt",
            lambda path: torch.save({"epoch": 3, "state_dict": {f"module.{k}": v for k, v in STATE.items()}}, path),
        ),
        ("w.safetensors", lambda path: safetensors.torch.save_file(STATE, path)),
        ("w.npz", lambda path: np.savez(path, **STATE)),
    ],
)
def test_checkpoints_load_as_they_are_saved(call, name, save):
    save(name)
    options = {"entry": "model:Net", "weights": name, "dynamic_shapes": {"x": {0: "batch"}}}
    assert ck.convert("model.py", "net.onnx", X[:2], **options).ok
    assert_is_the_net("net.onnx")


def test_a_file_of_the_project_stands_in_for_no_library(call, tmp_path):
    (tmp_path / "onnx.py").write_text("raise SystemExit('an export script')")
    (tmp_path / "onnxruntime").mkdir()
    code = "import sys, convkit.cli; sys.exit(convkit.cli.main())"
    line = [sys.executable, "-P", "-c", code, "convert", *OWN.split(), "-o", "net.onnx"]
    assert subprocess.run(line, env=os.environ | {"PYTHONPATH": str(Path(ck.__file__).parents[1])}).returncode == 0
    assert_is_the_net("net.onnx")


def test_a_checkpoint_that_runs_code_needs_trust(call):
    torch.save({"model": STATE, "arguments": argparse.Namespace()}, "net.pt")
    status, said = call(f"verify {OWN}")
    assert status == 2 and "--trust" in said and call(f"verify {OWN} --trust")[0] == 0


def test_a_model_without_weights_says_so(call):
    np.savez("in.npz", X)
    status, said = call("convert model.py --entry model:Net(3) --inputs in.npz -o net.mnn")
    assert status == 0 and "No weights were given" in said


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (f"convert {OWN} -o n.onnx --entry model:Net(3)", "does not fit the model"),
        (f"convert {OWN} -o n.onnx --entry model:torch.nn.Linear(4,2)", "it lacks weight, bias"),
        (f"convert {OWN} -o n.onnx --entry model:Nett()", "NameError"),
        (f"convert {OWN} -o n.onnx --entry modle:Net()", "no module 'modle'"),
        (f"convert {OWN} -o n.onnx --weights in.npz", "does not fit"),
        (f"convert {OWN} -o n.onnx --weights sizes.py", "Cannot read sizes.py"),
        (f"convert {OWN} -o n.onnx --dynamic batch", "INPUT:AXIS=NAME"),
        (f"convert {OWN} -o n.onnx --dynamic y:0=batch", "names 'y'"),
        ("convert model.py -o n.onnx", "pass --entry"),
        ("convert gone.py --entry gone:Net() -o n.onnx", "gone.py does not exist"),
        ("verify demo-cnn --weights net.pt", "is for Python code"),
        ("inspect demo-cnn --profile in.json", "in.json"),
    ],
)
def test_bad_input_exits_2_with_its_cause(call, tmp_path, line, words):
    status, said = call(line)
    assert status == 2 and words in said and not (tmp_path / "n.onnx").exists(), said


def test_inspect_shows_the_file_first(call):
    saved(mlp(), "a.onnx")
    head = call("inspect a.onnx")[1].partition("MNN")[0]
    for words in ("opset 18", "x: float32[batch, 64]", "y: float32[batch, 8]", "w1: float32[64, 64]", "MatMul ×3"):
        assert words in head
    report, overview = json.loads(call("inspect a.onnx --json")[1])["model"], ck.inspect(ck.load("a.onnx"))
    assert report["size"] == overview.size == 4 * (2 * 64 * 64 + 64 + 64 * 8) and overview.ops["onnx.MatMul"] == 3
    assert (overview.opset, [value.name for value in overview.weights]) == (18, ["w1", "w2", "w3", "b1"])


def test_compare_exits_by_its_verdict(call):
    for name, made in {"a": mlp(), "fixed": mlp(batch=4), "wrong": mlp(last="Sin")}.items():
        saved(made, f"{name}.onnx")
    status, said = call("compare a.onnx fixed.onnx")
    assert status == 0 and "fixed at 4" in said and call("compare a.onnx fixed.onnx --strict")[0] == 1
    status, said = call("compare a.onnx wrong.onnx --json --runtime reference")
    assert status == 1 and json.loads(said)["parity"]["culprits"] == ["e_node"]


def test_an_opset_and_a_profile_from_a_file(call, tmp_path):
    saved(mlp(), "a.onnx")
    (tmp_path / "npu.json").write_text('{"ops": ["MatMul", "Add", "Max", "Tanh"]}', encoding="utf-8-sig")
    assert call("convert a.onnx -o b.onnx --opset 13 --profile npu.json")[0] == 0 and "Relu" not in ops("b.onnx")
    for options in ("--opset 13", "--profile npu.json", "--runtime reference"):
        assert "a.onnx → ONNX" in call(f"verify a.onnx {options}")[1]


def test_code_may_be_the_second_side(call, tmp_path):
    assert call(f"convert {OWN} -o net.onnx")[0] == 0
    assert call(f"compare net.onnx {OWN} --strict")[0] == 0
    (tmp_path / "model.py").write_text(CODE.format("sinh"))
    status, said = call(f"compare net.onnx {OWN}")
    assert status == 1 and "onnx.Tanh" in said


def test_inspect_takes_a_model_in_memory():
    assert ck.inspect(mlp()).ops["onnx.MatMul"] == 3
