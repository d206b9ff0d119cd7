"""Every rule's own examples, built and run by Paddle in both of its formats."""

import json
from pathlib import Path

import pytest

import convkit as ck
from convkit.formats.paddle.single import forms, single_op
from convkit.routes.paddle_onnx import ROUTE
from tests.teaching.calls import assert_calls

RULES = ROUTE.rules()
CALLS = [
    (f"{rule.name}-{index}", example.op or rule.ops[0], example)
    for rule in RULES
    for index, example in enumerate(rule.examples)
]
# onnxruntime has no kernels for the versions that these ops got in opset 22.
NEWEST = dict.fromkeys(["paddle.gaussian", "paddle.uniform", "paddle.multinomial", "paddle.roi_align"], 21)
NEWEST |= {op: 25 for op in RULES.ops if "dequantize" in op}
SIZE_DEPENDENT = [
    "matrix_nms",
    "generate_proposals",
    "distribute",
    "conv-",
    "pool-",
    "max_pool",
    "interpolate",
    "unfold",
    "flatten",
    "roll",
    "flip",
    "split",
    "pad3d",
    "set_value",
    "triangle",
    "shape-",
    "group_norm",
    "layer_norm",
    "embedding",
    "repeat_interleave",
    "argsort",
    "full_like",
    "index_put",
    "loop",
    "multiclass",
    "prior_box",
    "expand",
]


def check(source, opsets):
    feeds = source.examples[0]
    reference = source.run(feeds)
    for opset in opsets:
        conversion = ck.map(source, opset=opset)
        if conversion.gaps:
            needed = max(gap.needs_opset or 0 for gap in conversion.gaps)
            assert needed > opset, ck.inspect(conversion)
            conversion = ck.map(source, opset=needed)
        parity = ck.verify(conversion, feeds, reference=reference)
        assert parity.ok, parity
        conversion.target.outline.check()


def test_every_rule_teaches_and_has_an_example():
    assert [rule for rule in RULES if not rule.doc or not rule.examples] == []


@pytest.mark.parametrize(("op", "example"), [pytest.param(*call, id=name) for name, *call in CALLS])
def test_example_matches_paddle_or_names_the_opset_it_needs(op, example):
    source = ROUTE.example_source(op, example)
    assert_calls(source, op)
    check(source, [7, 13, NEWEST.get(op, ROUTE.opsets[-1])])
    for dialect in list(forms(op, example))[1:]:
        check(single_op(op, example, dialect=dialect), [11])


@pytest.mark.parametrize(
    ("op", "example"), [pytest.param(*call, id=name) for name, *call in CALLS if name.startswith(tuple(SIZE_DEPENDENT))]
)
def test_example_matches_paddle_with_dynamic_sizes(op, example):
    check(single_op(op, example, dynamic=True), [18])


# The list gives some PIR ops by their legacy names, and these by names of its own.
STRUCTURE = {"builtin_combine", "builtin_slice", "builtin_split"}
# Of these, fill_zeros_like is checked on a stored model, and dequantize_linear in the legacy format.
LACKING = {"legacy": {"data_norm", "fill_zeros_like", "sel"}, "pir": {"dequantize_linear", "fft_r2c"}}


@pytest.mark.parametrize("dialect", ["legacy", "pir"])
def test_the_listed_ops_have_examples_in_their_format(dialect):
    listed = json.loads((Path(__file__).parents[2] / "data" / "paddle" / "ops.json").read_text())[dialect]
    tested = set()
    for _, op, example in CALLS:
        name, form = op.removeprefix("paddle."), forms(op, example).get(dialect, False)
        if dialect == "legacy" and form:
            tested.add(name if name != form.op else form.legacy_ops[0])
        elif form is not False:
            tested |= {name, f"{name}_", *(form.legacy_ops if form else ())}
    assert set(listed) - tested - STRUCTURE == LACKING[dialect]
