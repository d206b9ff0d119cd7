"""The pictures."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import convkit as ck
from convkit.teaching import diagrams, pictures
from convkit.teaching.drawing import ORANGE, grid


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
