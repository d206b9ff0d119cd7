"""Rules that read a notebook's variables."""

import pytest
import torch

import convkit as ck
from convkit.recipe.script import run_rules, save_rules
from convkit.widgets import Workbench

SCALED = """
K, SETTINGS = 1.0, {"shift": [0.0]}

def gate(g, x):
    return g.Sigmoid(g.Add(g.Mul(x, K), SETTINGS["shift"][0]))

@ck.rule("aten.silu.default")
def silu(g, x):
    return g.Mul(x, gate(g, x))
"""


def bench_with(text, **variables):
    model, x = torch.nn.SiLU().eval(), torch.linspace(-3, 3, 12)
    (rule,) = run_rules(text, f"<cell {hash(text)}>", {"ck": ck, **variables})
    bench = Workbench(ck.verify(ck.map(ck.load(model, x))))
    bench.apply(rule)
    bench.wait()
    return bench, rule, model


def afresh(bench, model):
    names = {"model": model}
    exec(bench.code(), names)
    return names["parity"].ok


@pytest.mark.parametrize("change", ["K = 1.702", "SETTINGS['shift'][0] = 1.0", "gate = lambda g, x: x"])
def test_a_result_keeps_what_its_rules_read_and_apply_reads_it_again(change, tmp_path):
    bench, rule, model = bench_with(SCALED)
    exec(change, rule.function.__globals__)
    assert bench.parity.ok and afresh(bench, model)
    bench.apply(rule)
    bench.wait()
    assert not bench.parity.ok
    bench.state.go_back(2)
    assert bench.parity.ok and afresh(bench, model)
    assert "K = 1.0" in save_rules([rule], tmp_path / "rules.py", seen=bench.state.result.seen).read_text()


@pytest.mark.parametrize(
    "body",
    [
        "return g.Mul(x, *map(lambda big: g.Sigmoid(big), [x]))",
        "return g.Mul(x, *[g.Sigmoid(big) for big in [x]])",
        "def gate(t):\n        big = t\n        return g.Sigmoid(big)\n    return g.Mul(x, gate(x))",
    ],
)
def test_a_rules_inner_names_are_not_the_notebooks(body, tmp_path):
    text = f'@ck.rule("aten.silu.default")\ndef silu(g, x):\n    {body}\n'
    bench, rule, model = bench_with(text, big=torch.nn.Linear(2, 2), t=torch.nn.Linear(2, 2))
    assert afresh(bench, model)
    assert "Linear" not in save_rules([rule], tmp_path / "rules.py").read_text()
