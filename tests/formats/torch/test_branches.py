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


def test_a_wrong_rule_on_the_side_that_no_input_takes_is_found(tmp_path):
    source = load(lambda x: x.sin() if x.sum() > 0 else x.cosh(), INPUTS[0])
    parity = ck.verify(ck.map(source, rules=ck.rule("aten.cosh.default")(lambda g, x: g.Sinh(x))))
    (culprit,) = parity.culprits
    assert culprit.op == "aten.cosh.default" and "x.cosh()" in culprit.origin.text
    assert any("the other was compared on the branch's own inputs" in each for each in parity.warnings)
    assert (culprit.save_reproducer(tmp_path / "layer") / "run.py").exists()
    expected, actual = culprit.tensors(isolated=True)
    torch.testing.assert_close(torch.tensor(expected), INPUTS[0].cosh())
    torch.testing.assert_close(torch.tensor(actual), INPUTS[0].sinh())


class Guarded(torch.nn.Module):
    def __init__(self, index):
        super().__init__()
        self.linear, self.limit = torch.nn.Linear(3, 3), 0.4 + index / 20

    def forward(self, x):
        y = self.linear(x)
        if y.abs().max() > self.limit and y.sum() > 0:
            y = y / y.abs().max()
        return x + y.sin() if x.mean() > 0 else x - y


def test_branches_in_a_row_cost_a_trace_each_and_not_one_for_each_path(tmp_path):
    torch.manual_seed(0)
    model, captures = torch.nn.Sequential(*map(Guarded, range(6))).eval(), []
    with ck.watch(lambda label, done, total: captures.append(label) if not done else None):
        source = ck.load(model, torch.randn(3))
    assert captures.count("Capturing") < 40 and not source.assumptions
    ck.map(source).save(tmp_path / "m.onnx")
    for _ in range(40):
        assert_file_matches(tmp_path / "m.onnx", model, torch.randn(3) * 2)


def through_a_flag(x):
    large = False
    if x.sum() > 0:
        large = True
    if x.max() > 3:
        return x * 5 if large else x - 5
    return x


def through_a_swap(x):
    a, b = x + 1, x * 3
    if x.sum() > 0:
        a, b = b, a
    return b.sin() if x.max() > 3 else x


def through_a_value_that_is_computed_again(x):
    y = x.sin() if x.sum() > 0 else x.cos()
    return x.sin() + y if x.max() > 3 else y


@pytest.mark.parametrize("example", [0, 2])
@pytest.mark.parametrize("function", [through_a_flag, through_a_swap, through_a_value_that_is_computed_again])
def test_branches_that_depend_on_each_other_are_right_on_every_path(function, example, tmp_path):
    ck.map(load(function, INPUTS[example], dynamic_shapes=[{0: "length"}])).save(tmp_path / "m.onnx")
    for x in [*INPUTS, torch.tensor([9.0, -1])]:
        assert_file_matches(tmp_path / "m.onnx", Function(function), x)
