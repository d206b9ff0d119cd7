"""Read a drawing back, as someone who looks at it would."""

import ast
import re
from xml.etree import ElementTree


def grids(drawing):
    """For each grid's title, its cells in view: the place, then the label, whether it is lit, and its click key."""
    found, title = {}, ""
    for element in ElementTree.fromstring(drawing.svg()).iter():
        if element.tag.endswith("text") and element.get("font-weight"):
            title = re.sub(r"(, with its padding dashed)?( \(in part\))?$", "", element.text)
        elif (tip := element.find("{*}title")) is not None:
            place = tuple(ast.literal_eval(tip.text.partition(" = ")[0]))
            is_lit = element.find("{*}rect").get("fill-opacity") == ".35"
            found.setdefault(title, {})[place] = element.find("{*}text").text, is_lit, element.get("data-cell")
    return found


def lit(cells):
    return {place: label for place, (label, is_lit, _) in cells.items() if is_lit}


def assert_shows(cells, array):
    assert cells
    for place, (label, _, _) in cells.items():
        assert abs(float(label) - float(array[place])) <= 0.006 * max(1, abs(float(array[place]))), place


def words(drawing):
    return " ".join(each.text or "" for each in ElementTree.fromstring(drawing.svg()).findall(".//{*}text"))


def worked_sum(drawing):
    """What the sum under a window comes to when it is done, and what the picture says."""
    left, right = re.search(r" of \d+\. (.*?) = (\S+)", words(drawing)).groups()
    if "more" in left:
        return float(right), float(right)
    return eval(left.replace("·", "*").replace("bias ", "").replace("max(", "max(-99, ")), float(right)


def places(drawing):
    """The numbers under the outputs of a resize."""
    return [float(label) for label in re.findall(r'y="64" text-anchor="middle">([^<]*)', drawing.body)]
