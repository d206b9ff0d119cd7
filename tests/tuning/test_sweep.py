import json
import os
import subprocess
import sys
from concurrent.futures import Executor, Future

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.system.worker import Worker
from convkit.tuning.cells import Job
from convkit.tuning.digest import digest

X = torch.ones(2, 3)


class Broken(Executor):
    """Counts what it is given, and runs nothing."""

    def __init__(self):
        self.opsets = []

    def submit(self, function, job, opsets, timeout):
        self.opsets += opsets
        future = Future()
        future.set_exception(OSError("no workers"))
        return future


def crashing():
    """Ends the process that unpickles it. A local class, as one from a notebook would be."""

    class Crash:
        def __reduce__(self):
            return os._exit, (7,)

    return Crash()


def test_a_crash_costs_only_its_cells_and_a_saved_sweep_resumes(tmp_path, monkeypatch):
    class Local(torch.nn.Module):
        def forward(self, x):
            return x.relu()

    models = {"<crash>": crashing(), "local": (Local().eval(), X), "missing": tmp_path / "none.pt2", "gap": "demo-gap"}
    first = ck.sweep(models, [16, 99], resume=tmp_path / "sweep.json", workers=1)
    assert [cell.status for cell in first] == ["crash", "crash", "pass", "error", "error", "error", "gaps", "error"]
    assert not first.ok and "exit code 7" in first["<crash>", 16].detail
    assert "&lt;crash&gt;" in first._repr_html_()
    assert json.loads((tmp_path / "sweep.json").read_text())["version"] == 1
    monkeypatch.setattr(Worker, "call", None)
    assert ck.sweep(models, [16, 99], resume=tmp_path / "sweep.json").cells == first.cells

    executor = Broken()
    second = ck.sweep({"local": models["local"]}, [16, 18], executor, resume=first)
    assert second["local", 16].ok and "no workers" in second["local", 18].detail
    ck.sweep({"local": models["local"]}, [16, 18], executor, resume=second)
    ck.sweep({"local": models["local"]}, [16, 99], executor, resume=first, retry=True)
    ck.sweep({"gap": "demo-cnn"}, [16], executor, resume=first)
    assert executor.opsets == [18, 18, 99, 16]


def test_a_dask_cluster_survives_a_crash():
    from dask.distributed import Client, LocalCluster

    models = {"crash": crashing(), "relu": (torch.nn.ReLU().eval(), X)}
    options = {"n_workers": 1, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        result = ck.sweep(models, [16, 18], client.get_executor())
    assert [cell.status for cell in result] == ["crash", "crash", "pass", "pass"]


def test_a_file_that_is_no_sweep_is_left_alone(tmp_path):
    (tmp_path / "notes.json").write_text("[1]")
    with pytest.raises(ck.ConvkitError, match=r"notes\.json, which is not a saved sweep"):
        ck.sweep(["demo"], [16], resume=tmp_path / "notes.json")
    assert (tmp_path / "notes.json").read_text() == "[1]"


MODEL = """
import torch

GAIN = 2

class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer, self.shift = torch.nn.Linear(3, 3), 1
        self.register_buffer("a", torch.ones(1), persistent=False)
        self.register_buffer("b", torch.ones(1, dtype=torch.bfloat16), persistent=False)
        self.layer.register_forward_hook(lambda module, args, y: y + 1)

    @torch.no_grad()
    def forward(self, x):
        return self.layer(x).relu() * GAIN + self.shift

torch.manual_seed(0)
model, options = Net().eval(), {"inputs": torch.ones(2, 3)}
"""


def fingerprint(text):
    scope = {"__name__": "cell"}
    exec(text, scope)
    return Job.of("net", {"what": scope["model"], **scope["options"]}, {}).fingerprint


@pytest.mark.parametrize(
    "text",
    [
        MODEL + "model.layer.weight.data[2, 2] += 1e-3",
        MODEL + "model.shift = 2",
        MODEL + "model.train()",
        MODEL + "GAIN = 3",
        MODEL + "options['inputs'][1, 2] = 0",
        MODEL + "options['inputs'] = torch.ones(3, 2)",
        MODEL + "options['dynamic_shapes'] = {'x': {0: 'batch'}}",
        MODEL.replace("relu", "tanh"),
        MODEL.replace("y + 1", "y + 2"),
    ],
    ids=range(9),
)
def test_a_change_to_a_live_model_or_its_inputs_is_noticed(text):
    assert fingerprint(MODEL) == fingerprint("\n\n" + MODEL) != fingerprint(text)


def test_another_process_resumes_a_live_model():
    code = f"{MODEL}\nfrom convkit.tuning.digest import digest\nprint(digest((model, options)))"
    scope = {"__name__": "__main__"}
    exec(MODEL, scope)
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout.strip() == digest((scope["model"], scope["options"]))


@pytest.mark.parametrize("changed", ["net.onnx.data", "in.png", "folder/1_Pooling/config.json"])
def test_a_change_to_a_file_beside_the_model_is_noticed(changed, tmp_path):
    (tmp_path / "folder/1_Pooling").mkdir(parents=True)
    for name in ("net.onnx", changed):
        (tmp_path / name).write_text("1")
    model = {"what": tmp_path / ("folder" if "/" in changed else "net.onnx"), "inputs": [str(tmp_path / "in.png")]}
    before = Job.of(None, model, {}).fingerprint
    (tmp_path / changed).write_text("22")
    assert Job.of(None, model, {}).fingerprint != before


def test_a_change_to_external_data_of_any_name_is_noticed(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 7, opset_import: ["": 17]> g (float[512] x) => (float[512] y) {y = Add(x, w)}'
    )
    model.graph.initializer.append(onnx.numpy_helper.from_array(np.ones(512, np.float32), "w"))
    onnx.save(model, path := tmp_path / "net.onnx", save_as_external_data=True, location="w.pb")
    before = Job.of(None, path, {}).fingerprint
    os.utime(tmp_path / "w.pb", (1, 1))
    assert Job.of(None, path, {}).fingerprint != before
