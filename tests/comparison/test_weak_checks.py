"""A wrong rule must not pass because the numbers are small, or because the example hides it."""

import subprocess
import sys

import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck
from tests.torch_cases import load

RELU_FOR_GELU = ck.rule("aten.gelu")(lambda g, x: g.Relu(x))


def blamed(source, *rules, **options):
    return [layer.op for layer in ck.verify(ck.map(source, rules=rules), **options).culprits]


@pytest.mark.parametrize("classes", [20_000, 300_000])
def test_a_softmax_over_many_classes_is_not_a_constant(classes):
    source = ck.load(nn.Sequential(nn.Linear(4, classes), nn.Softmax(-1)).eval(), torch.randn(2, 4) * 0.3)
    constant = ck.rule("aten.softmax")(lambda g, x, dim: g.Softmax(g.Mul(x, 0.0), axis=-1))
    parity = ck.verify(ck.map(source, rules=[constant]), source.cases()[0].feeds)
    assert [layer.op for layer in parity.culprits] == ["aten.softmax.int"] and not parity.outputs[0].ok
    assert not ck.verify(ck.map(source, rules=[constant]), layers=False).ok
    assert ck.verify(ck.map(source)).ok


@pytest.mark.parametrize("scale", [1e-5, 1e-9, 1e-25])
@pytest.mark.parametrize(
    ("op", "wrong"),
    [
        ("aten.add.Tensor", lambda g, x, y: g.Sub(x, y)),
        ("aten.mul.Tensor", lambda g, x, y: g.Mul(x, 3.1)),
        ("aten.flip.default", lambda g, x, dims: x),
        ("aten.matmul.default", lambda g, x, w: g.MatMul(x, g.Transpose(w))),
    ],
)
def test_a_fault_is_found_at_any_scale(scale, op, wrong):
    weight = torch.randn(8, 8)
    source = load(lambda x: (x + x.flip(1) * 3) @ weight, torch.randn(4, 8) * scale)
    assert blamed(source, ck.rule(op)(wrong)) == [op]
    assert ck.verify(ck.map(source)).ok


@pytest.mark.parametrize("example", [torch.zeros, torch.ones])
def test_an_example_of_one_value_gets_a_case_of_others(example):
    source = load(lambda x: x.flip(1) * 2, example(2, 5))
    assert blamed(source, ck.rule("aten.flip")(lambda g, x, dims: x)) == ["aten.flip.default"]
    assert [run.case for run in ck.verify(ck.map(source)).runs] == ["example", "other values"]


def test_other_values_stay_where_the_model_is_defined():
    parity = ck.verify(ck.map(load(lambda x: x.log(), torch.ones(2, 5)), to="mnn"))
    assert parity.ok and len(parity.runs) == 2 and not parity.warnings


@pytest.mark.parametrize(
    ("function", "rule"),
    [
        (lambda x: (x.abs() + 30).tanh(), ck.rule("aten.tanh")(lambda g, x: g.Sign(x))),
        (lambda x: (x * 1e-3).tanh(), ck.rule("aten.tanh")(lambda g, x: x)),
        (lambda x: F.gelu(x.abs() + 9), RELU_FOR_GELU),
        (lambda x: F.leaky_relu(x.abs()), ck.rule("aten.leaky_relu")(lambda g, x: g.Relu(x))),
    ],
)
def test_a_layer_that_sees_only_a_flat_part_of_its_curve_is_probed(function, rule):
    source = load(function, torch.randn(3, 5))
    parity = ck.verify(ck.map(source, rules=[rule]))
    (culprit,) = parity.culprits
    assert culprit.op.startswith(rule.ops[0]) and "cover more of its curve" in repr(parity)
    reference, converted = culprit.tensors(isolated=True)
    assert abs(reference - converted).max() == pytest.approx(culprit.isolated.max_abs)
    assert ck.verify(ck.map(source)).ok and ck.verify(ck.map(source, to="mnn")).ok


def test_a_probe_is_left_out_on_given_inputs_and_goes_into_the_reproducer(tmp_path):
    x = torch.randn(3, 5)
    conversion = ck.map(load(lambda x: F.gelu(x.abs() + 9), x), rules=[RELU_FOR_GELU])
    assert ck.verify(conversion, x).ok
    folder = ck.verify(conversion).culprits[0].save_reproducer(tmp_path / "bug")
    assert subprocess.run([sys.executable, folder / "run.py"], capture_output=True).returncode == 1


def test_source_code_is_checked_behind_a_gate_of_zero(tmp_path):
    (tmp_path / "model.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Module):\n"
        "    def __init__(self):\n"
        "        super().__init__()\n"
        "        self.gate = torch.nn.Parameter(torch.zeros(1))\n"
        "    def forward(self, x):\n"
        "        return x + self.gate * torch.tanh(x)\n"
    )
    source, wrong = ck.load(tmp_path / "model.py"), ck.rule("torch.tanh")(lambda g, x: g.paddle.sin(x))
    verdicts = [ck.verify(ck.map(source, rules=rules), torch.randn(2, 4), entry="Net()").ok for rules in ([], [wrong])]
    assert verdicts == [True, False]


def test_probes_share_runs_and_each_layer_keeps_its_own_verdict(monkeypatch):
    def chain(x):
        for turn in range(40):
            x = (x * 1e-3).sigmoid() if turn == 17 else x.tanh()
        return x

    source, runs = load(chain, torch.full((3, 5), 1e-3) * torch.rand(3, 5)), []
    trace = type(source).trace
    monkeypatch.setattr(type(source), "trace", lambda *given: runs.append(None) or trace(*given))
    straight = ck.rule("aten.sigmoid")(lambda g, x: g.Add(g.Mul(x, 0.25), 0.5))
    assert [layer.op for layer in ck.verify(ck.map(source, rules=[straight])).culprits] == ["aten.sigmoid.default"]
    assert len(runs) < 20
