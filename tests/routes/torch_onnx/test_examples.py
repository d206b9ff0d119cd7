"""Every rule's own examples, against torch."""

import json
from pathlib import Path

import pytest

import convkit as ck
from convkit.routes.torch_onnx import ROUTE
from tests.teaching.calls import assert_calls

RULES = ROUTE.rules()
CALLS = [
    pytest.param(rule, example, id=f"{rule.name}-{index}")
    for rule in RULES
    for index, example in enumerate(rule.examples)
]


def test_every_rule_teaches_and_has_an_example():
    assert [rule for rule in RULES if not rule.doc or not rule.examples] == []


def test_every_op_of_the_common_families_has_a_rule():
    ops = json.loads((Path(__file__).parents[2] / "data" / "aten-ops.json").read_text())
    # Assertions give no value and are dropped on reading; an in-place op uses its twin's rule.
    wanted = {op if op in RULES else op.replace("_.", ".") for op in ops if "._assert" not in op}
    assert wanted - set(RULES.ops) == set()


@pytest.mark.parametrize(("rule", "example"), CALLS)
def test_example_matches_torch_or_names_the_opset_it_needs(rule, example):
    source = ROUTE.example_source(example.op or rule.ops[0], example)
    assert_calls(source, example.op or rule.ops[0])
    newest = ROUTE.opsets[-1]
    if rule.name == "roi_align" or rule.name.startswith("rand"):  # onnxruntime has no later kernel for these
        assert "pass opset=21" in ck.map(source, opset=newest).gaps[0].hint
        newest = 21
    for opset in sorted({11, 18, rule.since or 18, newest}):
        conversion = ck.map(source, opset=opset)
        if conversion.gaps:
            needed = max(gap.needs_opset or 0 for gap in conversion.gaps)
            assert needed > opset, ck.inspect(conversion)
            conversion = ck.map(source, opset=needed)
        parity = ck.verify(conversion, layers=False)
        assert parity.ok, parity
        conversion.target.outline.check()
