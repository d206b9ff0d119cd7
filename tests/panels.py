"""Drive the panels from Python, as a user would with the mouse."""

import html
import re

import convkit as ck
from convkit.widgets import Workbench

RULE = '@ck.rule("demo.soft_clip.default")\ndef clip(g, x, limit):\n    return {}\n'
RIGHT, WRONG = RULE.format("g.Mul(g.Tanh(g.Div(x, limit)), limit)"), RULE.format("g.Tanh(x)")


@ck.rule("demo.soft_clip.default")
def right(g, x, limit):
    return g.Mul(g.Tanh(g.Div(x, limit)), limit)


@ck.rule("demo.soft_clip.default")
def wrong(g, x, limit):
    return g.Tanh(x)


def opened(subject=None):
    bench = Workbench(subject)
    bench.wait()
    return bench


def click(button, state):
    assert not button.disabled and button.layout.display != "none"
    button.click()
    state.wait()


def convert(bench, page=None, name=None, **fields):
    """Fill in the picker, and press Convert."""
    picker = bench.picker
    if page:
        picker.kind.value = page
        names = {"Demo": picker.demo, "Hugging Face": picker.hub_id, "Notebook": picker.variable}
        names.get(page, picker.files.path).value = name
    for control, value in fields.items():
        getattr(picker, control).value = value
    click(picker.convert_button, bench.state)


def apply(bench, code):
    bench.editor.code.value = code
    click(bench.editor.apply_button, bench.state)


def text(widget):
    """What the user reads in a widget and its parts."""
    if getattr(widget.layout, "display", None) == "none":
        return ""
    if hasattr(widget, "children"):
        return " ".join(filter(None, map(text, widget.children)))
    is_html = type(widget).__name__ == "HTML"
    return html.unescape(re.sub(r"<[^>]+>", "", widget.value)) if is_html else ""


def run_afresh(code, **variables):
    exec(code, variables)
    return variables
