"""A branch on a tensor's value becomes If."""

import pytest
import torch

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, assert_file_stops, load

INPUTS = [torch.tensor(values) for values in ([1.0, 2, 3], [-9.0, 4], [-1.0, -2, -3, -4], [0.0], [50.0, -60, 7])]


def early_returns(x):
    if x.sum() > 0:
        return x.sin()
    if x.max().item() > 3:
        return x * 2
    return x.cos()


def both_conditions(x):
    return x + 1 if x.min() < 0 and (x.max() > 5 or x.mean() < -2.4) else x - 1


def nothing_selected(x):
    chosen = x[x > 0]
    if chosen.numel() == 0:
        return x.sum()
    return chosen.max()


def guard_in_every_layer(x):
    for _ in range(4):
        x = x * 2
        if x.abs().max() > 20:
            x = x / 7
    return x


def guarded_logarithm(x):
    return x.log() if (x > 0).all() else x


@pytest.mark.parametrize("example", [0, 2])
@pytest.mark.parametrize(
    "function", [early_returns, both_conditions, nothing_selected, guard_in_every_layer, guarded_logarithm]
)
def test_the_file_is_right_on_every_path(function, example, tmp_path):
    ck.convert(Function(function), tmp_path / "m.onnx", INPUTS[example], dynamic_shapes=[{0: "length"}])
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", Function(function), x)


def test_a_branch_that_raises_is_a_check(tmp_path):
    def positive(x):
        if (x < 0).any():
            raise ValueError("negative")
        return x.sqrt()

    ck.convert(Function(positive), tmp_path / "m.onnx", INPUTS[0])
    assert_file_stops(tmp_path / "m.onnx", "test_branches.py", -INPUTS[0])


def test_a_wrong_rule_on_the_side_that_no_input_takes_is_found():
    source = load(lambda x: x.sin() if x.sum() > 0 else x.cosh(), INPUTS[0])
    parity = ck.verify(ck.map(source, rules=ck.rule("aten.cosh.default")(lambda g, x: g.Sinh(x))))
    assert [layer.op for layer in parity.culprits] == ["higher_order.cond"]
