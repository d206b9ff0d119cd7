"""Every rule's own examples, in MNN against onnxruntime."""

import pytest

import convkit as ck
from convkit.routes.onnx_mnn import ROUTE
from tests.teaching.calls import assert_calls

RULES = ROUTE.rules()
CALLS = [
    pytest.param(rule, example, id=f"{rule.name}-{index}")
    for rule in RULES
    for index, example in enumerate(rule.examples)
]


def test_every_rule_teaches_and_has_an_example():
    assert [rule for rule in RULES if not rule.doc or not rule.examples] == []


@pytest.mark.parametrize(("rule", "example"), CALLS)
def test_example_matches_onnxruntime(rule, example):
    parity = ck.verify(ck.map(ROUTE.example_source(example.op or rule.ops[0], example)))
    assert parity.ok, parity
    assert_calls(parity.conversion.source, example.op or rule.ops[0])
