"""What the first release's manual names still exists, and what it stored still opens. The data is its own output."""

import inspect
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import convkit as ck
from convkit.system.worker import Worker

STORED = Path(__file__).parent / "data/release"
KEYWORDS = {
    "load": "what inputs other_inputs dynamic_shapes task trust",
    "map": "source to opset rules",
    "inspect": "conversion",
    "verify": "conversion inputs rtol atol layers",
    "convert": "what out inputs",
    "audit": "source path inputs rtol atol layers",
    "rule": "since",
    "explain": "op route",
    "optimize": "conversion",
    "quantize": "conversion mode exclude per_channel reduce_range",
    "benchmark": "batches lengths providers repeats",
    "sweep": "models opsets executor resume retry workers",
    "copy_weights": "",
    "watch": "listener",
}


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    def refuse(g, x):
        raise ck.Unsupported("no")

    source = ck.load(torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh()).eval(), torch.randn(2, 4))
    wrong = ck.map(source, rules=ck.rule("aten.tanh")(lambda g, x: g.Relu(x)))
    return {
        "inspect": ck.inspect(ck.map(source, rules=ck.rule("aten.tanh")(refuse))),
        "verify": ck.verify(wrong),
        "audit": ck.audit(source, wrong.save(tmp_path_factory.mktemp("audit") / "model.onnx")),
    }


@pytest.mark.parametrize("name", KEYWORDS)
def test_a_function_takes_its_keywords(name):
    assert set(KEYWORDS[name].split()) <= inspect.signature(getattr(ck, name)).parameters.keys()


def test_results_have_their_fields(results):
    parity, inspection = results["verify"], results["inspect"]
    conversion, layer, gap = parity.conversion, parity.culprits[0], inspection.unmapped[0]
    for result, kind, names in [
        (conversion.source, ck.Source, "name format graph notes"),
        (conversion, ck.Conversion, "source opset gaps notes mappings save"),
        (inspection, ck.Inspection, "unmapped ops min_opset min_opset_op save_report to_dict"),
        (inspection.ops[gap.op], object, "count status rule becomes"),
        (gap, ck.Gap, "op reason origin signature needs_opset traceback hint"),
        (gap.origin, ck.Origin, "file line text module"),
        (parity, ck.Parity, "ok verdict outputs layers culprits findings warnings plot with_tolerance save_report"),
        (layer, ck.Layer, "name op origin isolated accumulated failing_cases tensors save_reproducer"),
        (parity.outputs[0], object, "name ok error tensors"),
        (layer.isolated, object, "ok status max_abs ratio case"),
    ]:
        assert isinstance(result, kind) and [name for name in names.split() if not hasattr(result, name)] == []
    for error in (ck.CaptureError, ck.UnmappedError, ck.MismatchError, ck.Unsupported, ck.Cancelled):
        assert issubclass(error, ck.ConvkitError)


@pytest.mark.parametrize("step", ["inspect", "verify", "audit"])
def test_the_json_report_keeps_its_fields_and_their_types(results, step):
    def compare(stored, data, path):
        if isinstance(stored, dict):
            return [lost for key in stored for lost in compare(stored[key], data.get(key, ...), f"{path}.{key}")]
        if isinstance(stored, list):
            return compare(stored[0], data[0], path)
        return [] if type(data).__name__ == stored else [path]

    report = results[step].to_dict()
    assert report["version"] == 1
    assert compare(json.loads((STORED / "report_fields.json").read_bytes())[step], report, step) == []


def test_a_stored_sweep_resumes_with_no_run(tmp_path, monkeypatch):
    monkeypatch.setattr(Worker, "call", None)
    result = ck.sweep(["demo-cnn", "demo-gap"], [16], resume=shutil.copy(STORED / "sweep.json", tmp_path))
    assert [(cell.status, cell.seconds) for cell in result] == [("pass", 11.57), ("gaps", 0.26)]


def test_a_stored_checkpoint_loads_in_a_new_translation(tmp_path):
    (tmp_path / "model.py").write_text("import torch\n\n\ndef load(path):\n    return torch.load(path)\n")
    folder = ck.map(ck.load(tmp_path / "model.py")).save(tmp_path / "out")
    code = "import sys, model; found = model.load(sys.argv[1]); print(found['epoch'], found['weights']['w'].tolist())"
    done = subprocess.run(
        [sys.executable, "-c", code, STORED / "checkpoint.pt"], cwd=folder, capture_output=True, text=True
    )
    assert done.stdout.strip() == "3 [[0.0, 1.0, 2.0], [3.0, 4.0, 5.0]]", done.stderr
