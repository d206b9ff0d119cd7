"""What a save may replace."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.cli import main
from convkit.mapping import reproduce
from convkit.translate import library
from tests.hub.tiny import tiny

DATA = Path(__file__).parent / "data"


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def refused(action, match):
    def tree():
        return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}

    before = tree()
    with pytest.raises(ck.ConvkitError, match=match):
        action()
    assert tree() == before


@pytest.fixture(scope="module")
def linear():
    return ck.load(torch.nn.Linear(64, 64).eval(), torch.ones(2, 64))


@pytest.mark.parametrize("link", [os.symlink, os.link])
@pytest.mark.parametrize("name", ["m.onnx", "m.onnx.data"])
def test_the_source_is_safe_under_any_name(linear, link, name, tmp_path):
    ck.map(linear, external_data=True).save("m.onnx")
    conversion = ck.map(ck.load("m.onnx"))
    os.mkdir("sub")
    os.chdir("sub")
    link(tmp_path / name, "out.mnn")
    link(tmp_path / name, "out.html")
    refused(lambda: conversion.save("../sub/out.mnn"), "the source")
    refused(lambda: ck.inspect(conversion).save_report("out.html"), "the source")


def test_a_paddle_model_is_safe_from_its_report():
    program = next(
        path for path in sorted(DATA.glob("paddle/models/*/model.json")) if path.with_suffix(".pdiparams").exists()
    )
    shutil.copytree(program.parent, "net")
    conversion = ck.map(ck.load("net"))
    refused(lambda: ck.inspect(conversion).save_report("net/model.json"), "the source")
    os.symlink("net/model.pdiparams", "out.onnx")
    refused(lambda: conversion.save("out.onnx"), "the source")


def test_an_ending_may_not_promise_another_format(linear):
    Path("a.py").write_text("import torch\n")
    to_onnx, to_mnn, code = ck.map(linear), ck.map(linear, "mnn"), ck.map(ck.load("a.py"))
    for write, name in [
        (to_onnx.save, "m.mnn"),
        (to_onnx.save, "m.pt"),
        (to_mnn.save, "m.ONNX"),
        (code.save, "b.ipynb"),
        (code.save, "b.onnx"),
        (ck.inspect(to_onnx).save_report, "m.onnx"),
    ]:
        refused(lambda: write(name), "another format")  # noqa: B023
    onnx.checker.check_model(to_onnx.save("model-v1.2").read_bytes())


def test_a_report_never_takes_the_place_of_the_model(capsys):
    Path("project").mkdir()
    Path("project/a.py").write_text("import torch\n")
    Path("project/settings.json").write_text("{}")
    assert main(["convert", "project", "-o", "out", "--report", "./out", "--force"]) == 2
    assert not Path("out").exists()
    assert main(["convert", "project", "-o", "out", "--report", "out/settings.json", "--force"]) == 2
    assert Path("out/settings.json").read_text() == "{}" and "one of the model's files" in capsys.readouterr().err


def test_companions_replace_only_what_convkit_wrote():
    tiny("bert", "AutoModel").save_pretrained("bert")
    Path("bert/vocab.txt").write_text("[UNK]\n")
    bert, other = ck.map(ck.load("bert")), ck.map(ck.load(tiny("distilbert", "AutoModel")))
    refused(lambda: other.save("bert"), "config.json: convkit has no record")
    refused(lambda: ck.inspect(bert).save_report("bert/config.json"), "the source")
    bert.save("out")
    assert Path("out/vocab.txt").exists()
    other.save("out")
    assert sorted(os.listdir("out")) == ["config.json", "convkit.json", "model.onnx"]
    Path("out/config.json").write_text(Path("out/config.json").read_text() + " ")
    refused(lambda: bert.save("out"), "config.json: it was edited")


def translated(name):
    Path(f"{name}.py").write_text(f"import torch\nf = torch.{name}\n")
    return ck.map(ck.load(f"{name}.py"))


def test_an_edited_helper_module_stays():
    helper = translated("cat").save("out") / "paddle_compat.py"
    helper.write_bytes(helper.read_bytes().replace(b"\n", b"\r\n"))  # as Git does on Windows
    second = translated("gather")
    second.save("out")
    text = helper.read_text()
    for edited in (text + "mine = 1\n", text.replace("def cat", "def  cat"), "# all mine\n"):
        helper.write_text(edited)
        refused(lambda: second.save("out"), "edited")


def test_a_helper_module_of_format_1_is_replaced_and_kept():
    os.mkdir("out")
    old = Path(shutil.copy(DATA / "release/paddle_compat.txt", "out/paddle_compat.py")).read_text()
    with pytest.warns(ck.ConvkitWarning, match="orig"):
        translated("gather").save("out")
    assert Path("out/paddle_compat.py.orig").read_text() == old
    assert {"cat", "gather"} <= library.contents(Path("out/paddle_compat.py").read_text())[0]


def test_a_helper_module_stays_while_a_file_needs_a_retired_helper():
    os.mkdir("out")
    old = (DATA / "release/paddle_compat.txt").read_text()
    Path("out/paddle_compat.py").write_text(f"{old}\n\ndef rejoined(base, view):\n    return view\n")
    Path("out/earlier.py").write_text("import paddle_compat as compat\ncompat.rejoined(1, 2)\n")
    second = translated("gather")
    refused(lambda: second.save("out"), "earlier.py")


@pytest.fixture(scope="module")
def layers(linear):
    return {to: ck.verify(ck.map(linear, to)).layers[0] for to in ("onnx", "mnn")}


@pytest.mark.parametrize("name", ["run.py", "model.onnx", "layer.json", "inputs.npz"])
def test_a_reproducer_spares_foreign_and_edited_files(layers, name):
    Path(name).write_text("mine")
    refused(lambda: layers["onnx"].save_reproducer("."), name)
    file = layers["onnx"].save_reproducer("bug") / name
    file.write_bytes(file.read_bytes().replace(b'"atol": ', b'"atol": 1') if name == "layer.json" else b"mine")
    refused(lambda: layers["onnx"].save_reproducer("bug"), f"{name}: it was edited")


def test_both_formats_write_one_schema_and_replace_each_other(layers):
    found = [json.loads((layer.save_reproducer("bug") / "layer.json").read_text()) for layer in layers.values()]
    assert found[0].keys() == found[1].keys() and found[0]["outputs"][0].keys() == found[1]["outputs"][0].keys()
    assert sorted(os.listdir("bug")) == ["expected.npz", "inputs.npz", "layer.json", "model.mnn", "run.py"]
    assert subprocess.run([sys.executable, "bug/run.py"]).returncode == 0


@pytest.mark.parametrize(("format", "status"), [("onnx", 1), ("mnn", 0)])
def test_a_reproducer_of_version_1_runs_and_can_be_replaced(layers, format, status):
    folder = Path(shutil.copytree(DATA / f"release/reproducer_{format}", "bug"))
    layer = reproduce.read_layer(folder)
    assert (layer["version"], layer["format"]) == (2, format)
    assert np.shape(reproduce.read(folder / "inputs.npz", layer["inputs"][0]["array"])) == (2, 3)
    shutil.copy(reproduce.__file__, folder / "new.py")
    done = subprocess.run([sys.executable, "bug/new.py"], capture_output=True, text=True)
    assert done.returncode == status and ("matches", "elements differ")[status] in done.stdout
    assert json.loads((layers["onnx"].save_reproducer(folder) / "layer.json").read_text())["version"] == 2
