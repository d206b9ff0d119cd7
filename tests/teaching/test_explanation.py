"""`explain`."""

import pytest
import torch

import convkit as ck
from convkit.teaching.lookup import find
from convkit.teaching.ops import every_op, every_route, ops_of


@pytest.mark.parametrize(
    ("spelling", "op"),
    [
        ("conv2d", "aten.conv2d.default"),
        ("Conv2D", "aten.conv2d.default"),
        (torch.nn.Conv2d, "aten.conv2d.default"),
        (torch.nn.MaxPool2d(2), "aten.max_pool2d.default"),
        (torch.nn.BatchNorm2d, "aten.batch_norm.default"),
        (torch.nn.functional.gelu, "aten.gelu.default"),
        (torch.add, "aten.add.Tensor"),
        (torch.ops.aten.softmax.int, "aten.softmax.int"),
        ("aten::layer_norm", "aten.layer_norm.default"),
        ("paddle.conv2d", "paddle.conv2d"),
        ("onnx.conv", "onnx.Conv"),
        ("SplitToSequence", "onnx.SplitToSequence"),
        ("torch.nn.Linear", "aten.linear.default"),
    ],
)
def test_the_spelling_is_forgiven(spelling, op):
    assert find(spelling).name == op


def test_a_near_name_is_suggested():
    with pytest.raises(ck.ConvkitError, match=r"Did you mean aten\.softmax\.int"):
        ck.explain("sofmax")


def test_every_op_of_every_route_is_found_by_its_name_and_has_a_meaning():
    assert [op.name for op in every_op() if find(op.name, op.route.name) != op or not op.rules[0].doc] == []


def test_the_nodes_are_shown_at_each_opset_where_they_change():
    explanation = ck.explain("gelu")
    assert [(each.first, each.last) for each in explanation.translations] == [(11, 19), (20, 28)]
    assert "Erf(" in explanation.translations[0].nodes and "Gelu(" in explanation.translations[1].nodes
    assert {"Erf", "Gelu"} <= {spec.op for spec in explanation.specs} and "paddle.gelu" in explanation.elsewhere
    assert "def gelu" in explanation._repr_html_()


@pytest.mark.parametrize("route", every_route(), ids=lambda route: route.name)
def test_a_spread_of_each_routes_ops_is_explained_with_its_translation(route):
    ops = ops_of(route)
    for op in ops[:: len(ops) // 6]:
        explanation = ck.explain(op.name, route.name)
        assert explanation.meaning and op.name in explanation._repr_html_()
        assert explanation.translations
        assert "Cannot be shown" not in repr(explanation), op.name


def test_every_op_of_every_route_has_an_example():
    assert [op.name for op in every_op() if not op.examples] == []


def test_source_code_is_explained_with_its_lines_before_and_after():
    explanation = ck.explain("torch.optim.lr_scheduler.StepLR")
    assert "torch.optim.lr_scheduler.StepLR(optimizer, 3)" in explanation.example
    assert "compat.StepLR(optimizer, 3)" in explanation.translations[0].nodes
