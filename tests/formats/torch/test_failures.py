"""Capture failures are explained, and the rewrites that they suggest work."""

import math

import numpy as np
import pytest
import torch
from torch import nn

import convkit as ck
from tests.torch_cases import Function, assert_converts, assert_file_matches, load


def branch(x):
    if x.sum() > 0:
        return x.flatten()
    return x.cos()


def loop(x):
    while x.abs().sum() < 100:
        x = torch.stack([x, x])
    return x


def item(x):
    return x * math.factorial(x.argmax().item())


def through_numpy(x):
    return torch.from_numpy(np.tanh(x.detach().numpy()))


def implicit_numpy(x):
    return torch.as_tensor(np.tanh(x))


@pytest.mark.parametrize(
    ("function", "statement", "advice"),
    [
        (branch, "if x.sum() > 0:", "torch.cond"),
        (loop, "while x.abs().sum() < 100:", "of one type"),
        (item, ".item()", "keep it a tensor"),
        (through_numpy, "x.detach().numpy()", "NumPy"),
        (implicit_numpy, "np.tanh(x)", "NumPy"),
    ],
)
def test_the_statement_the_cause_and_the_guilty_submodule_are_named(function, statement, advice, capfd):
    model = nn.Sequential(nn.Linear(4, 4), nn.Sequential(nn.ReLU(), Function(function))).eval()
    with pytest.raises(ck.CaptureError) as caught:
        ck.load(model, torch.ones(2, 4) * 9)
    message = str(caught.value)
    assert statement in message and advice in message
    assert f"test_failures.py:{function.__code__.co_firstlineno + 1}" in message
    assert "capture: 0, 1.0\n" in message and message.endswith("do not: 1, 1.1")
    assert len(message.splitlines()) <= 8
    assert caught.value.__cause__ is not None
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    "function", [lambda x: x.reshape(3, 2, 2), lambda x: x * math.factorial(len(x)), lambda x: x + torch.ones(3, 4)]
)
def test_a_dynamic_axis_that_got_fixed_is_traced_to_its_line(function):
    with pytest.raises(ck.CaptureError, match=r"(?s)lambda x: x.*axis 0 of 'x_0' \(batch\).*fixed at 3"):
        load(function, torch.randn(3, 4), dynamic_shapes=[{0: "batch"}])


def test_inputs_that_the_model_rejects_are_not_called_a_capture_failure():
    with pytest.raises(ck.ConvkitError, match="does not run on the example inputs"):
        ck.load(nn.Linear(4, 4).eval(), torch.randn(2, 5))


def test_cond_becomes_if_and_both_branches_are_right(tmp_path):
    class Gate(nn.Module):
        def __init__(self):
            super().__init__()
            self.linear = nn.Linear(4, 4)

        def forward(self, x):
            return torch.cond(x.sum() > 0, lambda x: self.linear(x), lambda x: x.cos(), (x,))

    model = Gate().eval()
    parity = ck.convert(model, tmp_path / "m.onnx", torch.ones(3, 4), other_inputs=[torch.ones(2, 4)])
    assert "onnx.If" in [node.op for node in parity.conversion.target.graph.nodes]
    for sign in (1, -1):
        assert_file_matches(tmp_path / "m.onnx", model, sign * torch.rand(5, 4))


def test_while_loop_becomes_loop(tmp_path):
    def doubling(x):
        return torch.while_loop(lambda x: x.abs().sum() < 100, lambda x: (x * 2,), (x,))

    conversion = assert_converts(doubling, torch.ones(3, 4), other_inputs=[torch.ones(2, 4)])
    assert "onnx.Loop" in [node.op for node in conversion.target.graph.nodes]
    for scale in (0.01, 1000.0):
        assert_file_matches(conversion.save(tmp_path / "m.onnx"), Function(doubling), scale * torch.rand(5, 4))
