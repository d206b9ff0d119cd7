"""A right conversion passes although ties or rounding make it differ; a wrong one of the same model does not."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import convkit as ck
from tests.torch_cases import load

TIES = {
    "topk": lambda x: F.relu(x).topk(30).indices,
    "topk down the rows": lambda x: F.relu(x).topk(3, dim=0, largest=False).indices,
    "topk in any order": lambda x: x.topk(6, sorted=False),
    "argsort": lambda x: F.relu(x).argsort(descending=True),
    "sort of integers": lambda x: (x > 0).long().sort(),
    "what the order picks": lambda x: x.gather(1, F.relu(x).argsort()).cumsum(1),
    "median": lambda x: (x > 0).float().median(1),
}


@pytest.mark.parametrize("layers", [True, False])
@pytest.mark.parametrize("function", TIES.values(), ids=list(TIES))
def test_equal_values_may_come_in_any_order(function, layers, tmp_path):
    source = load(function, torch.randn(4, 40))
    conversion = ck.map(source)
    assert (parity := ck.verify(conversion, layers=layers)).ok, parity
    assert (parity := ck.audit(source, conversion.save(tmp_path / "model.onnx"), layers=layers)).ok, parity


def test_an_output_that_differs_among_ties_says_so():
    parity = ck.verify(ck.map(load(TIES["argsort"], torch.randn(4, 40))))
    assert parity.outputs[0].error.max_abs > 0 and "among equal values" in parity.warnings[0]
    assert parity.with_tolerance(atol=1).ok


def _backwards(g, x, **_):
    """Ties in the opposite order, which is right only where no order is promised."""
    _, places = g.TopK(g.Gather(x, np.arange(39, -1, -1), axis=1), [40], axis=1, largest=0)
    return g.Sub(39, places)


def test_an_order_that_is_promised_must_be_kept():
    x, rule = torch.randn(4, 40), ck.rule("aten.argsort")(_backwards)
    assert ck.verify(ck.map(load(lambda x: F.relu(x).argsort(), x), rules=[rule])).ok
    assert ck.verify(ck.map(load(lambda x: F.relu(x).argsort(stable=True), x), rules=[rule])).culprits


@pytest.mark.parametrize(
    "wrong",
    [
        lambda g, x: g.TopK(x, [40], axis=1, largest=1)[1],
        lambda g, x: g.Expand(g.ArgMin(x, axis=1), [4, 40]),
        lambda g, x: g.Add(g.TopK(x, [40], axis=1, largest=0)[1], 40),
    ],
    ids=["descending", "one tie over and over", "out of range"],
)
@pytest.mark.parametrize("ties", [F.relu, torch.zeros_like])
def test_wrong_positions_are_not_taken_for_ties(wrong, ties):
    source = load(lambda x: (ties(x) + (torch.arange(40) > 38)).argsort(), torch.randn(4, 40))
    assert [x.op for x in ck.verify(ck.map(source, rules=[ck.rule("aten.argsort")(wrong)])).culprits] == [
        "aten.argsort.default"
    ]


STEPS = {
    "to uint8": lambda x: (x.tanh() * 127.5 + 127.5).to(torch.uint8),
    "round, then more": lambda x: F.avg_pool2d((x.tanh() * 255).round() / 255, 2),
    "two floors": lambda x: ((x.sigmoid() * 1000).floor() * 0.37).sin().mul(100).floor(),
}


@pytest.mark.parametrize("function", STEPS.values(), ids=list(STEPS))
def test_rounding_may_cross_a_step(function):
    parity = ck.verify(ck.map(load(function, torch.randn(3, 512, 512))))
    assert parity.ok and parity.outputs[0].error.difference.excused, parity


def test_a_wrong_step_is_not_taken_for_rounding():
    source = load(STEPS["round, then more"], torch.randn(3, 64, 64))
    conversion = ck.map(source, rules=[ck.rule("aten.round")(lambda g, x: g.Floor(x))])
    assert [layer.op for layer in ck.verify(conversion).culprits] == ["aten.round.default"]
    assert not ck.verify(conversion, layers=False).ok


CANCELLING = {
    "cdist": (lambda x: torch.cdist(x, x), torch.randn(40, 16)),
    "norm of a large mean": (lambda x: F.layer_norm(x, (64,)), torch.randn(8, 64) + 3e4),
    "a sum that is zero": (lambda x: (x - x.mean(1, keepdim=True)).sum(1), torch.randn(8, 300)),
    "variance by moments": (lambda x: (x * x).mean(1) - x.mean(1) ** 2, torch.randn(8, 300) + 300),
    "far out on a curve": (lambda x: (F.gelu(x - 8), (x - 20).sigmoid(), F.softplus(x - 20)), torch.randn(8, 30)),
    "near zero on a curve": (lambda x: (x.tanh(), x.log1p(), x.expm1(), F.elu(x)), torch.randn(8, 30) * 1e-6),
}


@pytest.mark.parametrize("layers", [True, False])
@pytest.mark.parametrize(("function", "x"), CANCELLING.values(), ids=list(CANCELLING))
def test_a_result_as_exact_as_the_sources_own_is_right(function, x, layers):
    assert (parity := ck.verify(ck.map(load(function, x)), layers=layers)).ok, parity


def test_a_tolerance_that_is_given_allows_no_noise():
    parity = ck.verify(ck.map(load(*CANCELLING["cdist"])))
    assert parity.ok and not parity.with_tolerance(atol=1e-5).ok


def test_a_noisy_layer_can_still_be_wrong():
    rule = ck.rule("aten.layer_norm")(lambda g, x, *_: g.Mul(g.LayerNormalization(x, np.ones(64, "float32")), 1.2))
    assert ck.verify(ck.map(load(*CANCELLING["norm of a large mean"]), rules=[rule])).culprits
