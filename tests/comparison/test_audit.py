"""Files from torch's two exporters, right and with planted faults."""

import subprocess
import sys
import warnings

import numpy as np
import onnx
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck


class Net(nn.Module):
    def __init__(self, activation=F.gelu):
        super().__init__()
        torch.manual_seed(0)
        self.conv, self.norm = nn.Conv1d(4, 8, 3, padding=1), nn.BatchNorm1d(8)
        self.first, self.second, self.activation = nn.Linear(8, 8), nn.Linear(8, 8), activation
        self.norm.running_var.uniform_(0.5, 2)
        self.eval()

    def forward(self, x, unused):
        x = self.norm(self.conv(x)).transpose(1, 2)
        hidden = self.activation(self.first(x))
        weights = torch.softmax(self.second(hidden), -1)
        return torch.tanh(weights + x), hidden.sum(1)


INPUTS = (torch.randn(2, 4, 5, generator=torch.Generator().manual_seed(0)), torch.zeros(3))


@pytest.fixture(scope="module")
def source():
    return ck.load(Net(), INPUTS, dynamic_shapes={"x": {0: "batch"}})


def export(model, path, dynamo):
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(model, INPUTS, path, dynamo=dynamo, opset_version=18, verbose=False)
    return onnx.load(path)


@pytest.fixture(scope="module", params=["default", "torchscript"])
def exported(request, tmp_path_factory):
    return export(Net(), tmp_path_factory.mktemp("theirs") / "m.onnx", request.param == "default")


def altered(model, path, **changes):
    model = onnx.load_from_string(model.SerializeToString())
    for node in model.graph.node:
        node.name = ""
        del node.metadata_props[:]
        if node.op_type in changes:
            changes[node.op_type](node, model)
    onnx.save(model, path)
    return path


def becomes(op):
    return lambda node, model: setattr(node, "op_type", op)


def other_axis(node, model):
    node.attribute[0].i = 1


def other_weights(node, model):
    tensor = next(tensor for tensor in model.graph.initializer if tensor.name == node.input[1])
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.flip(onnx.numpy_helper.to_array(tensor), -1), tensor.name))


def test_a_right_file_passes_and_says_what_it_could_not_compare(source, exported, tmp_path):
    parity = ck.audit(source, altered(exported, tmp_path / "m.onnx"))
    assert parity.ok, parity
    assert [layer.op for layer in parity.layers if not layer.isolated.compared] == ["aten.conv1d.default"]
    assert "is fixed at" in parity.verdict


@pytest.mark.parametrize(
    ("changes", "ops"),
    [
        ({"Erf": becomes("Sin")}, ["gelu"]),
        ({"Softmax": other_axis}, ["softmax"]),
        ({"Tanh": becomes("Sigmoid")}, ["tanh"]),
        ({"Conv": other_weights}, ["conv1d"]),
        ({"Erf": becomes("Sin"), "Softmax": other_axis}, ["gelu", "softmax"]),
    ],
)
def test_each_fault_is_blamed_on_its_source_layer_without_names(source, exported, tmp_path, changes, ops):
    parity = ck.audit(source, altered(exported, tmp_path / "m.onnx", **changes))
    assert not parity.ok and [layer.op.split(".")[1] for layer in parity.culprits] == ops
    assert all(layer.origin.file == __file__ for layer in parity.culprits)


def test_an_op_that_the_file_lacks_is_found(source, tmp_path):
    export(Net(lambda x: x), tmp_path / "m.onnx", dynamo=False)
    assert ck.audit(source, tmp_path / "m.onnx").culprits[0].origin.text == "hidden = self.activation(self.first(x))"


def test_a_culprit_plots_and_reproduces(source, exported, tmp_path):
    parity = ck.audit(source, altered(exported, tmp_path / "m.onnx", Softmax=other_axis))
    assert "softmax (isolated)" in parity.plot().axes[1].get_title("left")
    folder = parity.culprits[0].save_reproducer(tmp_path / "bug")
    assert [node.op_type for node in onnx.load(folder / "model.onnx").graph.node] == ["Softmax"]
    result = subprocess.run([sys.executable, folder / "run.py"], capture_output=True, text=True)
    assert result.returncode == 1 and "elements differ" in result.stdout


def test_a_file_of_another_model_is_refused(source, demo, tmp_path):
    with pytest.raises(ck.ConvkitError, match=r"m\.onnx takes input_ids.*fits no input"):
        ck.audit(source, ck.map(demo).save(tmp_path / "m.onnx"))
