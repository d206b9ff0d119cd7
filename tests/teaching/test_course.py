"""The exercises, their solutions, and the pictures."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import convkit as ck
from convkit.teaching import check, diagrams, pictures, solution
from convkit.teaching.course import EXERCISES
from convkit.teaching.drawing import ORANGE, grid


@pytest.mark.parametrize("name", EXERCISES)
def test_the_solution_passes_and_doing_nothing_does_not(name):
    assert check(name, solution(name).rule).ok
    assert not check(name, ck.rule(*solution(name).rule.ops)(lambda g, x, *rest, **named: x)).ok


def test_the_checker_shows_the_input_that_fails():
    grade = check("leaky_relu", ck.rule("aten.leaky_relu.default")(lambda g, x, slope: g.Max(x, g.Mul(x, slope))))
    assert (grade.passed, grade.total) == (2, 3) and "(float32[2, 3], 2.0) fails" in repr(grade)
    assert "difference" in grade._repr_html_()


def test_a_rule_for_another_op_is_not_let_off_by_the_built_in_one():
    with pytest.raises(ck.ConvkitError, match=r"aten\.silu\.default"):
        check("silu", solution("gelu").rule)


def lit(drawing):
    """The labels of the cells that are lit as inputs."""
    return re.findall(rf'fill="{ORANGE}" fill-opacity=".35"[^>]*/><text[^>]*>([^<]*)', drawing.body)


@pytest.mark.parametrize("name", pictures.__all__)
def test_each_picture_is_valid_svg(name):
    assert len(ElementTree.fromstring(getattr(pictures, name)()._repr_svg_()).findall(".//{*}text")) > 10


@pytest.mark.parametrize(
    "options",
    [{"stride": 2, "padding": 1, "at": (0, 0, 1)}, {"dilation": 2, "channels": 4, "groups": 2, "at": (3, 0, 0)}],
)
def test_the_lit_receptive_field_times_the_filter_is_the_lit_output(options):
    picture = pictures.convolution(**options)
    field, weights = np.array(lit(picture), float).reshape(2, -1)
    (output,) = re.findall(r'fill="#2b87c8" fill-opacity=".35"[^>]*/><text[^>]*>([^<]*)', picture.body)
    assert field @ weights == float(output)


def test_pad_orders_are_spelled_as_each_framework_does():
    body = diagrams.pad_order(top=1, bottom=2, left=3, right=4).body
    assert re.findall(r"\[\d, \d, \d, \d\]", body) == ["[3, 4, 1, 2]", "[1, 2, 3, 4]", "[1, 3, 2, 4]"]


def test_impossible_arguments_explain_themselves_and_titles_stay_text():
    with pytest.raises(ck.ConvkitError, match="no convolution"):
        pictures.convolution(size=2, kernel=5)
    assert "<b>" not in grid([1], "<b>").body
