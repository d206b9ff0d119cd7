"""Rules that live in a package of their own, with their tests."""

import importlib
import sys

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.cli import main
from tests.onnx_cases import mlp
from tests.torch_cases import assert_file_matches, load

RULE = 'import convkit as ck\n@ck.rule("demo::soft_clip")\ndef clip(g, x, limit):\n    return {}\n'


@torch.library.custom_op("packaged::centred", mutates_args=())
def centred(x: torch.Tensor, gain: float) -> torch.Tensor:
    return (x - x.mean(0)) * gain


centred.register_fake(lambda x, gain: torch.empty_like(x))


@pytest.fixture(scope="module")
def gap():
    return ck.load("demo-gap")


@pytest.fixture
def package(tmp_path, monkeypatch):
    (tmp_path / "my_rules").mkdir()
    (tmp_path / "my_rules" / "__init__.py").touch()
    (tmp_path / "my_rules" / "clips.py").write_text(RULE.format("g.Mul(g.Tanh(g.Div(x, limit)), limit)"))
    (tmp_path / "my_rules" / "test_clips.py").write_text("raise SystemExit")
    monkeypatch.chdir(tmp_path)
    yield "my_rules"
    for name in ("my_rules", "my_rules.clips"):
        sys.modules.pop(name, None)


def test_rules_come_from_a_package_or_a_module(gap, package, monkeypatch):
    monkeypatch.syspath_prepend(".")
    module = importlib.import_module(package)
    assert ck.verify(ck.map(gap, rules=module)).ok and not ck.map(gap, rules=[module.clips]).gaps
    with pytest.raises(ck.ConvkitError, match="defines no rule"):
        ck.map(gap, rules=np.random.mtrand)


@pytest.mark.parametrize("given", ["my_rules", "my_rules.clips", "./my_rules/", "my_rules/clips.py"])
def test_the_command_line_takes_each_way_to_name_them(package, given):
    assert main(["inspect", "demo-gap", "--rules", given]) == 0


@pytest.mark.parametrize("op", ["demo.softclip.default", "soft_clip", "other::soft_clip", "demo.soft_clip.Tensor"])
def test_a_gap_names_the_rule_that_nearly_matches(gap, op):
    def almost(g, x, limit):
        return x

    assert "your rule almost is for" in ck.map(gap, rules=ck.rule(op)(almost)).gaps[0].reason


def test_a_rule_for_something_else_is_not_named(gap):
    assert "your rule" not in ck.map(gap, rules=ck.rule("demo::hard_swish")(lambda g, x: x)).gaps[0].reason


def test_a_rule_emits_a_node_of_another_domain(tmp_path):
    source = load(lambda x: torch.nn.functional.gelu(x) + 1, torch.randn(2, 3), dynamic_shapes={0: "batch"})
    conversion = ck.map(source, rules=ck.rule("aten::gelu")(lambda g, x: g.op("com.microsoft::Gelu", x)))
    assert ck.verify(conversion).ok
    assert_file_matches(conversion.save(tmp_path / "m.onnx"), source.module, torch.randn(5, 3))
    own = ck.rule("aten::gelu")(lambda g, x: g.op("Act", x, domain="my.npu", kind="gelu", domain_version=3))
    written = onnx.load((conversion := ck.map(source, rules=own)).save(tmp_path / "m.onnx"))
    assert (written.graph.node[0].domain, written.opset_import[1].version) == ("my.npu", 3)
    assert "cannot run aten.gelu" in repr(ck.verify(conversion))
    assert ck.map(source, rules=own, profile=ck.Profile(ops=["Add", "my.npu::Act"])).gaps == []


def right(g: ck.OnnxBuilder, x: ck.Value, gain: float) -> ck.Value:
    return g.Mul(g.Sub(x, g.reduce("ReduceMean", x, [0], keepdims=True)), gain)


def test_a_right_rule_is_checked_in_every_form():
    check = ck.check_rule(ck.rule(centred)(right), ck.Example((torch.randn(3, 4), 2.0)), (np.ones(2, np.float32), 1.0))
    assert check.ok and {trial.status for trial in check.trials} == {"ok"}
    assert {trial.form for trial in check.trials} == {"as given", "with dynamic sizes", "in float16", "in float64"}
    assert {trial.opset for trial in check.trials} == set(range(11, 29))


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda g, x, gain: g.Mul(g.Sub(x, g.Div(g.reduce("ReduceSum", x, [0]), 3.0)), gain), "with dynamic sizes"),
        (lambda g, x, gain: g.Mul(right(g, x, 1.0), g.constant(gain)), "in float16"),
        (lambda g, x, gain: g.Mul(right(g, x, gain), g.Mul(g.Softmax(g.Mul(x, 0.0), axis=0), 3.0)), "at opset 11"),
    ],
)
def test_a_rule_that_is_right_only_on_its_example_fails(function, words):
    with pytest.raises(ck.MismatchError, match=words):
        ck.check_rule(ck.rule("packaged::centred")(function), (torch.randn(3, 4), 2.0))


def test_a_rule_that_is_never_used_or_always_declines_fails():
    def declining(g, x, gain):
        raise ck.Unsupported("not today")

    with pytest.raises(ck.MismatchError, match="not today"):
        ck.check_rule(ck.rule(centred)(declining), (torch.randn(3, 4), 2.0))
    with pytest.raises(ck.MismatchError, match="is not used"):
        ck.check_rule(ck.rule(centred)(right), ck.Example(torch.randn(3), op="aten.relu.default"))
    with pytest.raises(ck.ConvkitError, match=r"is no call of packaged\.centred"):
        ck.check_rule(ck.rule(centred)(right), torch.randn(3))


def test_a_rule_for_an_onnx_op_is_checked_and_used():
    rule = ck.rule("onnx::Relu")(lambda g, x: g.Max(x, 0))
    assert ck.check_rule(rule, torch.randn(2, 3), to="onnx").ok
    assert ck.inspect(ck.map(ck.load(mlp()), "onnx", rules=rule)).ops["onnx.Relu"].becomes == ("onnx.Max",)
