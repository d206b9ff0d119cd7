"""Wrong rules that a tolerance or a narrow example would hide."""

import pytest
import torch

import convkit as ck
from tests.torch_cases import load


@pytest.mark.parametrize(
    ("op", "wrong", "function"),
    [
        ("floor", "Ceil", lambda x: (x * 500 + 3000).floor().long()),
        ("floor", "Round", lambda x: (x * 500 + 3000).floor()),
        ("ceil", "Floor", lambda x: (x * 500 + 3000).ceil().long() % 2),
        ("relu6", "Relu", torch.nn.functional.relu6),
    ],
)
def test_the_wrong_rule_is_the_culprit(op, wrong, function):
    source = load(function, torch.randn(3, 8, generator=torch.Generator().manual_seed(0)))
    rule = ck.rule(f"aten.{op}.default")(lambda g, x: getattr(g, wrong)(x))
    assert ck.verify(ck.map(source)).ok
    assert [layer.op for layer in ck.verify(ck.map(source, rules=rule)).culprits] == [f"aten.{op}.default"]


def test_an_audit_blames_a_wrong_epsilon_and_not_the_layer_after_it(tmp_path):
    def norm(epsilon):
        return lambda x: (x * (x.pow(2).mean(-1, keepdim=True) + epsilon).rsqrt()).tanh()

    x = torch.randn(6, 8, generator=torch.Generator().manual_seed(0))
    path = ck.map(load(norm(0.05), x)).save(tmp_path / "theirs.onnx")
    assert [layer.op for layer in ck.audit(load(norm(1e-6), x), path).culprits] == ["aten.add.Tensor"]
