"""Rules, gaps and opsets."""

import numpy as np
import onnx
import pytest
import torch
from torch import nn

import convkit as ck
from convkit.mapping.rules import RuleSet
from tests.torch_cases import assert_file_matches, load


@torch.library.custom_op("gaps::shift", mutates_args=())
def shift(x: torch.Tensor, by: float = 1.0, *, twice: bool = False) -> torch.Tensor:
    return x + by * (2 if twice else 1)


@torch.library.custom_op("gaps::halves", mutates_args=())
def halves(x: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
    return x / 2, x / 2


shift.register_fake(lambda x, by=1.0, *, twice=False: torch.empty_like(x))
halves.register_fake(lambda x: (torch.empty_like(x), torch.empty_like(x)))


class Block(nn.Module):
    def forward(self, x):
        return shift(x, 3.0).relu()


class Gappy(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block())

    def forward(self, x):
        a, b = halves(self.blocks(x))
        return a * b


@ck.rule("gaps.shift.default")
def shift_rule(g, x, by=1.0):
    return g.Add(x, by)


@ck.rule(torch.ops.gaps.halves)
def halves_rule(g, x):
    half = g.Div(x, 2)
    return half, half


@pytest.fixture(scope="module")
def gappy():
    return ck.load(Gappy().eval(), torch.randn(2, 4), dynamic_shapes={"x": {0: "batch"}})


def test_every_gap_is_found_at_once_with_its_place(gappy):
    conversion = ck.map(gappy)
    gaps = ck.inspect(conversion).unmapped
    assert [(gap.op, gap.origin.module) for gap in gaps] == [
        ("gaps.shift.default", "blocks.0"),
        ("gaps.shift.default", "blocks.1"),
        ("gaps.halves.default", ""),
    ]
    assert (gaps[0].origin.file, gaps[0].origin.line) == (__file__, Block.forward.__code__.co_firstlineno + 1)
    assert gaps[0].signature == "(float32[batch, 4], 3.0) → float32[batch, 4]"
    ops = ck.inspect(conversion).ops
    assert [use.status for use in ops.values()] == ["unmapped", "unmapped", "mapped", "mapped"]
    assert (ops["aten.relu.default"].count, ops["aten.relu.default"].rule.name) == (2, "relu")


def test_saving_and_verifying_refuse_while_gaps_remain(gappy, tmp_path):
    conversion = ck.map(gappy)
    for step in (lambda: conversion.save(tmp_path / "m.onnx"), lambda: ck.verify(conversion)):
        with pytest.raises(ck.UnmappedError, match=r"(?s)2 ops have no ONNX mapping.*×2.*return shift\(x, 3.0\)"):
            step()
    assert list(tmp_path.iterdir()) == []


def test_the_hint_is_a_rule_that_works_once_its_body_is_filled_in(gappy):
    hint = ck.map(gappy).gaps[0].hint
    assert "def shift(g, x, by=1.0, *, twice=False):" in hint
    names = {"ck": ck}
    exec(hint.replace("raise NotImplementedError", "return g.Add(x, by)"), names)
    assert ck.verify(ck.map(gappy, rules=[names["shift"], halves_rule])).ok


def test_rules_apply_to_one_call_and_need_no_new_capture(gappy, tmp_path, monkeypatch):
    monkeypatch.setattr(torch.export, "export", None)
    path = ck.map(gappy, rules=[shift_rule, halves_rule]).save(tmp_path / "m.onnx")
    assert_file_matches(path, Gappy(), torch.randn(5, 4))
    assert len(ck.map(gappy).gaps) == 3


def test_a_rule_that_raises_becomes_a_gap_that_points_into_it(gappy):
    @ck.rule("gaps.shift.default")
    def broken(g, x, by):
        return g.Add(x, by / 0)

    conversion = ck.map(gappy, rules=[broken, halves_rule])
    line = broken.function.__code__.co_firstlineno + 2
    assert len(conversion.gaps) == 2
    assert f"test_dispatch.py:{line}" in conversion.gaps[0].reason and "ZeroDivisionError" in conversion.gaps[0].reason
    assert "by / 0" in conversion.gaps[0].traceback


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        (lambda g, x, by: g.Transpose(x), "wrong shape"),
        (lambda g, x, by: g.ReduceSum(x, axes=[1]), "wrong shape"),
        (lambda g, x, by: g.Cast(x, to=np.int64), "wrong dtype"),
        (lambda g, x, by: None, "returned None"),
        (lambda g, x, by: (x, x), "returned 2 values"),
        (lambda g, x: x, "does not take the argument by=3.0"),
        (lambda g, x, by, more: x, "'more' that this op lacks"),
        (lambda g, x, by: g.Sigmod(x), "did you mean Sigmoid"),
        (lambda g, x, by: g.Relu(x, alpha=1), "no attribute or input 'alpha'"),
        (lambda g, x, by: g.Add(x, g.Shape(x)), "not valid ONNX"),
    ],
)
def test_a_faulty_rule_becomes_a_gap_with_the_reason(gappy, body, reason):
    gaps = ck.map(gappy, rules=[ck.rule("gaps.shift.default")(body), halves_rule]).gaps
    assert len(gaps) == 2 and reason in gaps[0].reason and "test_dispatch.py" in gaps[0].reason


@pytest.mark.parametrize(
    "body",
    [
        lambda g, x, amount, twice: g.Add(x, amount * (1 + twice)),
        lambda g, x, *rest, **named: g.Add(x, rest[0] * (1 + named["twice"])),
        lambda g, x, *, by, twice: g.Add(x, by * (1 + twice)),
    ],
)
def test_a_rule_may_spell_its_parameters_in_any_usual_way(body):
    source = load(lambda x: shift(x, 3.0, twice=True), torch.randn(3))
    assert ck.verify(ck.map(source, rules=ck.rule("gaps.shift")(body))).ok


def test_the_newest_rule_that_fits_wins(gappy):
    newer = ck.rule("gaps.shift.default", since=17)(lambda g, x, by: g.Sub(x, -by))
    for opset, op in ((16, "onnx.Add"), (17, "onnx.Sub")):
        conversion = ck.map(gappy, opset=opset, rules=[newer, shift_rule])
        assert ck.inspect(conversion).ops["gaps.shift.default"].becomes == (op,)


def test_a_gap_names_the_opset_that_really_maps_the_node(gappy):
    @ck.rule("gaps.shift.default")
    def demanding(g, x, by):
        return g.Gelu(g.HardSwish(x))

    inspection = ck.inspect(ck.map(gappy, opset=12, rules=[demanding, halves_rule]))
    assert (inspection.unmapped[0].needs_opset, inspection.unmapped[0].hint) == (20, "pass opset=20")
    assert (inspection.min_opset, inspection.min_opset_op) == (20, "gaps.shift.default")


def test_a_misspelt_op_is_pointed_out(gappy):
    typo = ck.rule("gaps.shfit.default")(shift_rule.function)
    assert "Did you mean gaps.shift.default" in ck.map(gappy, rules=[typo]).notes[0]


def test_registering_an_op_twice_raises():
    rules = RuleSet()
    rules.rule("a.b")(lambda g: None)
    with pytest.raises(ValueError, match="two rules"):
        rules.rule("a.b")(lambda g: None)


def test_a_dtype_with_no_kernel_names_the_source_op():
    source = ck.load(nn.Conv2d(1, 1, 1).double().eval(), torch.randn(1, 1, 2, 2).double())
    (gap,) = ck.map(source).gaps
    assert gap.op == "aten.conv2d.default" and "kernel" in gap.reason and "float64" in gap.reason


def test_constants_fold_dead_nodes_go_and_tied_weights_are_stored_once(tmp_path):
    class Tied(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.head = nn.Embedding(50, 8), nn.Linear(8, 50, bias=False)
            self.head.weight = self.table.weight

        def forward(self, ids):
            shift(self.table(ids))
            return self.head(self.table(ids) * torch.arange(8).float().cos())

    model, ids = Tied().eval(), torch.randint(50, (2, 3))
    conversion = ck.map(ck.load(model, ids))
    graph = onnx.load(conversion.save(tmp_path / "m.onnx")).graph
    assert [node.op_type for node in graph.node] == ["Gather", "Mul", "Transpose", "MatMul"]
    assert sorted(int(np.prod(tensor.dims)) for tensor in graph.initializer) == [8, 400]
    assert all(conversion.mapping(node.layer).node.origin == node.origin for node in conversion.target.graph.nodes)
    assert_file_matches(tmp_path / "m.onnx", model, ids)
