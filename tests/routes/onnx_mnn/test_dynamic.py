"""The rules' examples again with free axes, which takes the paths that compute sizes at run time."""

from contextlib import closing

import numpy as np
import onnx
import pytest
from onnx import parser

import convkit as ck
from convkit.comparison.difference import Check, Tolerance, measure
from convkit.routes.onnx_mnn import ROUTE

# A transform's last axis says whether it is complex. Col2Im's constants fix all but its batch.
FREE_AXES = {"dft": -1, "stft": -1, "columns_to_image": 1}
CALLS = [
    pytest.param(rule, example, id=f"{rule.name}-{index}")
    for rule in ROUTE.rules()
    for index, example in enumerate(rule.examples)
    if rule.name not in ("function", "constant", "if_", "sequence_empty")
    and "batch_dims" not in example.kwargs  # its indices would need the new batch size too
]


@pytest.mark.parametrize(("rule", "example"), CALLS)
def test_example_matches_at_other_sizes_in_one_loaded_module(rule, example):
    fixed = ROUTE.example_source(example.op or rule.ops[0], example)
    model = onnx.ModelProto()
    model.CopyFrom(fixed.outline.model)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(d, n) for n, d in fixed.outline.weights.items())
    for value in model.graph.input:
        dims = list(value.type.tensor_type.shape.dim)
        is_data = len(dims) > 1 and value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT
        for dim in dims[: FREE_AXES.get(rule.name)] if is_data else ():
            if dim.dim_value > 1:
                dim.dim_param = f"was{dim.dim_value}"
    source = ck.load(model, fixed.cases()[0].feeds)
    conversion = ck.map(source)
    assert not conversion.gaps, ck.inspect(conversion)
    with closing(conversion.target.with_fixed_draws().runner()) as runner:
        for case in (case for case in source.cases() if not case.probe):
            for ours, theirs in zip(runner.run(case.feeds), source.run(case.feeds), strict=True):
                assert (check := Check(measure(theirs, ours), Tolerance())).ok, (case.name, check)


@pytest.mark.parametrize(
    ("left", "right"), [("N,2", "2"), ("1,2", "N,2"), ("N,1", "1,M"), ("N,2", "M,2"), ("3,2", "M,2"), ("N,M", "N,1")]
)
def test_a_product_that_broadcasts_in_some_runs_is_right_in_all(left, right):
    text = f"g (float[{left},4,5] a, float[{right},5,6] b) => (float[?,?,4,6] y) {{ y = MatMul(a, b) }}"
    model, random = parser.parse_model(f'<ir_version: 9, opset_import: ["": 18]> {text}'), np.random.default_rng(0)

    def drawn(batch, n, m, *matrix):
        return random.standard_normal([*map(int, batch.replace("N", n).replace("M", m).split(",")), *matrix], "float32")

    runs = [{"a": drawn(left, *nm, 4, 5), "b": drawn(right, *nm, 5, 6)} for nm in ("11", "33", "13", "33", "31")]
    with closing(ck.map(ck.load(model, runs[0])).target.runner()) as runner:
        for feeds in runs:
            np.testing.assert_allclose(runner.run(feeds)[0], feeds["a"] @ feeds["b"], atol=1e-5)
