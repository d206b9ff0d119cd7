"""The command line."""

import json
import shutil
from pathlib import Path

import numpy as np
import onnx
import pytest

import convkit as ck
from convkit.cli import main
from convkit.lab import FIRST, copy_notebooks

RULE = '@ck.rule("demo.soft_clip.default")\ndef clip(g, x, limit):\n    return {}\n'


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        status = main(line.split())
        return (status, *capsys.readouterr())

    return run


def test_convert_saves_and_overwrites_only_with_force(run, tmp_path):
    status, out, _ = run("convert demo-cnn -o m.onnx --opset 16")
    assert status == 0 and "Match" in out and "Saved m.onnx" in out
    status, _, err = run("convert demo-cnn -o m.onnx")
    assert status == 2 and "m.onnx exists already" in err
    assert onnx.load("m.onnx").opset_import[0].version == 16
    status, out, _ = run("convert demo-cnn -o m.onnx --force --no-verify")
    assert status == 0 and "not verified" in out and onnx.load("m.onnx").opset_import[0].version == 18


def test_gaps_exit_1_and_save_nothing(run, tmp_path):
    status, out, _ = run("inspect demo-gap")
    assert status == 1 and "demos.py:" in out and "def soft_clip(g, x, limit):" in out
    status, out, _ = run("convert demo-gap -o m.onnx --json --no-verify")
    report = json.loads(out)
    assert (status, report["version"], report["ok"], report["saved"]) == (1, 1, False, None)
    assert report["unmapped"][0]["op"] == "demo.soft_clip.default" and not (tmp_path / "m.onnx").exists()


def test_rules_come_from_a_file_and_a_mismatch_exits_1(run, tmp_path):
    (tmp_path / "wrong.py").write_text(RULE.format("g.Tanh(x)"))
    (tmp_path / "right.py").write_text(RULE.format("g.Mul(g.Tanh(g.Div(x, limit)), limit)"))
    np.savez(tmp_path / "inputs.npz", features=np.ones((3, 16), np.float32))
    status, out, _ = run("convert demo-gap -o m.onnx --rules wrong.py --report report.html")
    assert status == 1 and "Wrong mapping: demo.soft_clip" in out and not (tmp_path / "m.onnx").exists()
    assert "Wrong mapping" in (tmp_path / "report.html").read_text()
    status, out, _ = run("verify demo-gap --rules right.py --inputs inputs.npz --json")
    assert status == 0 and json.loads(out)["parity"]["cases"][0]["shapes"] == "batch=3"


def test_audit_checks_a_file_against_its_source(run):
    run("convert demo-cnn -o m.onnx --no-verify")
    status, out, _ = run("audit demo-cnn m.onnx")
    assert status == 0 and "against m.onnx. Match" in out


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("convert nothing.pt2 -o m.onnx", "nothing.pt2 does not exist"),
        ("inspect notes.txt", "notes.txt is of no format"),
        ("inspect demo-cnn --opset 3", "demo-cnn at opset 3"),
        ("verify demo-cnn --inputs notes.txt", "notes.txt is not an .npz"),
        ("verify demo-cnn --rules notes.txt", "rules from notes.txt"),
    ],
)
def test_bad_input_exits_2_with_one_message(run, tmp_path, line, cause):
    (tmp_path / "notes.txt").write_text("some words")
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1) and cause in err


def test_lab_copies_the_notebooks_and_keeps_the_users_edits(tmp_path):
    copy_notebooks(tmp_path)
    before = sorted(tmp_path.rglob("*"))
    (tmp_path / FIRST).write_text("my edit")
    (tmp_path / "02_debug_a_failed_conversion.ipynb").unlink()
    copy_notebooks(tmp_path)
    assert sorted(tmp_path.rglob("*")) == before and (tmp_path / FIRST).read_text() == "my edit"


def test_source_code_is_verified_when_an_entry_is_named(run, tmp_path):
    (tmp_path / "net.py").write_text("from torch import nn\n\ndef build():\n    return nn.Linear(4, 2)\n")
    np.savez(tmp_path / "x.npz", input=np.ones((3, 4), np.float32))
    status, out, _ = run("convert net.py -o plain")
    assert status == 0 and "not verified" in out and (tmp_path / "plain" / "net.py").exists()
    status, out, _ = run("convert net.py -o checked --entry net:build() --inputs x.npz")
    assert status == 0 and "Match" in out
    assert ck.convert("net.py", "again", np.ones((3, 4), np.float32), entry="net:build()").ok


def test_a_paddle_model_is_verified_against_stored_outputs(run, tmp_path):
    shutil.copytree(Path(__file__).parent / "data" / "paddle" / "models" / "conv_basic_pir", tmp_path / "model")
    status, out, _ = run("convert model -o m.onnx --reference model/io.npz")
    assert status == 0 and "Match" in out
    status, out, _ = run("convert m.onnx -o m.mnn")
    assert status == 0 and "MNN. Match" in out
