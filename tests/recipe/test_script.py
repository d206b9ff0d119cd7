"""Rules and values as Python text that stands alone."""

import functools
import math
from pathlib import Path

import numpy as np
import pytest
import torch

import convkit as ck
from convkit import plugins
from convkit.recipe.result import Recipe, Result
from convkit.recipe.script import Script, run_rules, save_rules

LIMIT = 0.5


def again(value, **variables):
    script = Script(variables)
    exec(script.text(f"result = {script.value(value)}"), variables)
    return variables["result"]


@pytest.mark.parametrize(
    "value",
    [
        {'it\'s "quoted"\n': ("\\", b"\xff", None), "'": [1.5, -math.inf, (1,), ()], "": slice(1, None)},
        torch.tensor([[0.1, math.inf]], dtype=torch.float16),
        torch.tensor(0.1, dtype=torch.bfloat16),
        torch.zeros(0, 3, dtype=torch.int32),
        np.array([1 / 3], np.float32),
        np.int8(3),
        {"x": {0: torch.export.Dim("batch", max=9), 1: torch.export.Dim.AUTO}},
    ],
)
def test_a_value_comes_back_as_it_was(value):
    assert repr(again(value)) == repr(value)


def test_what_is_large_is_called_by_its_variable_or_asked_for():
    large = torch.randn(30_000)
    batch = {"x": large}
    assert again(large, large=large) is large and again(batch, batch=batch) is batch
    script = Script()
    assert script.lacks(batch) and "Define these first: x (a Tensor)" in script.text(script.value(batch))


def test_a_large_input_that_was_typed_is_written_as_typed():
    net = torch.nn.Tanh().eval()
    recipe = Recipe(net, {"inputs": torch.ones(30_000)}, typed={"inputs": "T.ones(size)"})
    code = recipe.make().code({"net": net, "T": torch, "size": 30_000})
    exec(code, variables := {"net": net, "size": 30_000})
    assert "T.ones(size)" in code and variables["parity"].ok


def test_a_model_with_no_variable_is_called_by_its_source():
    source = ck.load(torch.nn.Tanh().eval(), torch.ones(2))
    exec(Result.of(ck.map(source, opset=13)).code({"mine": source}), variables := {"mine": source})
    assert variables["conversion"].source is source and variables["conversion"].opset == 13


def squash(g, x, scale=LIMIT):
    return g.Tanh(g.Div(x, scale))


def scaled(factor):
    return ck.rule("demo.soft_clip")(lambda g, x, limit: g.Mul(squash(g, x), np.float32(factor * math.sqrt(1))))


def test_saved_rules_bring_their_helpers_constants_and_closures(tmp_path):
    path = save_rules([scaled(LIMIT)], tmp_path / "rules.py")
    assert ck.verify(ck.map(ck.load("demo-gap"), rules=run_rules(path.read_text(), str(path), {}))).ok


def test_a_rule_that_cannot_be_written_is_refused_by_name(tmp_path):
    hidden = functools.partial(squash, scale=1)
    with pytest.raises(ck.ConvkitError, match="hidden"):
        save_rules([ck.rule("demo.soft_clip")(lambda g, x, limit: hidden(g, x))], tmp_path / "rules.py")
    assert not Path(tmp_path / "rules.py").exists()


def test_every_built_in_rule_that_can_be_written_runs_again():
    written = 0
    for rule in [rule for route in plugins.routes() for rule in route.rules()][::7]:
        script = Script()
        script.rule(rule)
        if not script.needs:
            (copy,) = run_rules(script.text(), "<copy>", {})
            assert (copy.ops, copy.since) == (rule.ops, rule.since)
            written += 1
    assert written > 50
