"""TorchScript converts like the Python that it was made from."""

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck
from tests.torch_cases import Function, assert_file_matches

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::torch.jit.TracerWarning")
torch.manual_seed(0)
INPUTS = [torch.randn(*sizes, 4) + shift for *sizes, shift in ((2, 5, 1), (3, 9, -1), (1, 1, 0))]
AXES = [{0: "batch", 1: "length"}]


class Recurrence(nn.Module):
    def __init__(self):
        super().__init__()
        self.cell, self.layers = nn.GRUCell(4, 4), nn.ModuleList([nn.Linear(4, 4), nn.LayerNorm(4)])

    def squashed(self, x, limit: float = 2.0):
        while x.abs().max() > limit:
            x = x / 2
        return x

    def forward(self, x):
        h, outputs = torch.zeros(x.size(0), 4, dtype=x.dtype), []
        for t in range(x.size(1)):
            h = self.cell(x[:, t], h)
            outputs.append(h)
        y = torch.stack(outputs, 1)
        for layer in self.layers:
            y = layer(y)
        if x.sum() > 0:
            return self.squashed(y * 9)
        return F.gelu(y).cosh()


class Plain(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Conv1d(4, 6, 3, padding=1), nn.BatchNorm1d(6), nn.ReLU(True), nn.Dropout())
        self.rnn = nn.LSTM(6, 3, batch_first=True)

    def forward(self, x):
        y, _ = self.rnn(self.body(x.transpose(1, 2)).transpose(1, 2))
        return y.reshape(x.size(0), -1).softmax(1), y.to(torch.float64).sum(1)


def swish(x, beta: float = 2.0):
    return x * torch.sigmoid(beta * x) / len(x)


def around(inner):
    return nn.Sequential(nn.Linear(4, 4), inner).eval()


MODELS = {
    "control flow": lambda: torch.jit.script(Recurrence().eval()),
    "scripted": lambda: torch.jit.script(Plain().eval()),
    "traced": lambda: torch.jit.trace(Plain().eval(), INPUTS[0]),
    "frozen": lambda: torch.jit.freeze(torch.jit.script(Plain().eval())),
    "inside a module": lambda: around(torch.jit.script(Plain().eval())),
    "function": lambda: torch.jit.script(swish),
    "function inside a module": lambda: around(Function(torch.jit.script(swish))),
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_at_other_sizes_and_values(name, tmp_path):
    model = MODELS[name]()
    ck.convert(model, tmp_path / "m.onnx", INPUTS[0], dynamic_shapes=AXES)
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", model, x)


def test_a_file_needs_trust_and_its_layers_keep_their_lines_and_modules(tmp_path):
    MODELS["control flow"]().save(path := tmp_path / "model.pt")
    with pytest.raises(ck.ConvkitError, match=r"TorchScript.*trust=True"):
        ck.load(path, INPUTS[0])
    source = ck.load(path, INPUTS[0], trust=True)
    (culprit,) = ck.verify(ck.map(source, rules=ck.rule("aten.cosh.default")(lambda g, x: g.Sinh(x)))).culprits
    assert culprit.origin.text == "return F.gelu(y).cosh()"
    assert "layers.0" in {node.origin.module for node in source.graph.walk()}


def test_a_script_in_training_mode_stays_so():
    model = torch.jit.script(Plain())
    with pytest.warns(ck.ConvkitWarning, match="training mode"):
        assert ck.verify(ck.map(ck.load(model, INPUTS[0]))).ok
    assert model.training and int(getattr(model.body, "1").num_batches_tracked) == 0
