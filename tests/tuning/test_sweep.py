import json
import os
from concurrent.futures import Executor, Future

import pytest
import torch

import convkit as ck
from convkit.system.worker import Worker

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
