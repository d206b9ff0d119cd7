"""Another package adds a route and a runtime, with no change to convkit."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import convkit as ck
from convkit import cli, menu, plugins


def forget():
    plugins.routes.cache_clear()
    plugins.runtimes.cache_clear()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    shutil.copytree(Path(__file__).parent / "data/plugin", folder / "package")
    flags = ["--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", folder / "site"]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *flags, folder / "package"], check=True, capture_output=True
    )
    return folder / "site"


@pytest.fixture
def model(site, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site)
    forget()
    (tmp_path / "model.steps").write_text("tanh\nexp\n")
    yield tmp_path / "model.steps"
    forget()


def test_verify_uses_both(model):
    source, runtime = ck.load(model), plugins.runtime("evaluator", "onnx")
    before = runtime.runs
    parity = ck.verify(ck.map(source, rules=ck.rule("steps.exp")(lambda g, x: g.Relu(x))), runtime="evaluator")
    assert [(layer.op, layer.origin.line) for layer in parity.culprits] == [("steps.exp", 2)]
    assert parity.runtime == "evaluator" and runtime.runs > before
    assert ck.verify(ck.map(source)).runtime == "onnxruntime"


def test_each_works_with_our_own(model, tmp_path):
    assert ck.verify(ck.map(ck.load(model), to="mnn")).ok
    source = ck.load("demo-cnn")
    assert ck.audit(source, ck.map(source).save(tmp_path / "cnn.onnx"), runtime="evaluator").ok


def test_the_command_line_uses_both(model, tmp_path):
    runtime = plugins.runtime("evaluator", "onnx")
    before = runtime.runs
    assert cli.main(["convert", str(model), "-o", str(tmp_path / "model.onnx"), "--runtime", "evaluator"]) == 0
    assert (tmp_path / "model.onnx").exists() and runtime.runs > before


def test_the_panels_use_both(model):
    from convkit.widgets import Workbench

    assert menu.is_model_file(model) and menu.runtimes("onnx")[-1] == "evaluator"
    bench = Workbench(ck.verify(ck.map(ck.load(model)), runtime="evaluator"))
    assert bench.parity.ok and bench.parity.runtime == "evaluator"


def test_an_option_that_a_runtime_does_not_honour_is_refused(model):
    conversion = ck.map(ck.load(model))
    with pytest.raises(ck.ConvkitError, match="evaluator takes no option providers"):
        ck.verify(conversion, runtime="evaluator", providers=["CPUExecutionProvider"])
    with pytest.raises(ck.ConvkitError, match=r"no runtime 'MNN' for onnx models. Use 'onnxruntime' or .*'evaluator'"):
        ck.verify(conversion, runtime="MNN")


def test_a_broken_package_is_named_and_stops_nothing(model, tmp_path, monkeypatch):
    (tmp_path / "broken-1.dist-info").mkdir()
    (tmp_path / "broken-1.dist-info/METADATA").write_text("Name: broken\nVersion: 1\n")
    (tmp_path / "broken-1.dist-info/entry_points.txt").write_text("[convkit.routes]\nbroken = not_there:ROUTE\n")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.warns(ck.ConvkitWarning, match="not_there:ROUTE is left out: No module named"):
        assert ck.load(model).format == "steps"
