"""The Workbench in JupyterLab."""

import onnx
import pytest
from playwright.sync_api import expect

pytestmark = pytest.mark.browser
START = "from convkit.widgets import Workbench\nWorkbench({})"

WAITING = """import os, time
from convkit.system.progress import stage
with stage("Waiting") as advance:
    while not os.path.exists("seen"):
        time.sleep(0.2)
        advance()
"finished"
"""


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_pick_convert_see_and_save_with_no_outside_request(lab):
    page = lab.page
    lab.run(START.format(""))
    expect(page.get_by_text("Convert a model to list its ops here.")).to_be_visible()
    press(page, "File")
    lab.control("Path").fill("nothing.pt2")
    expect(lab.control("Path")).to_have_value("nothing.pt2")
    press(page, "Convert")
    expect(page.locator(".ck-activity")).to_contain_text("nothing.pt2 does not exist")

    press(page, "Demo")
    lab.control("Opset").select_option("16")
    press(page, "Convert")
    expect(page.locator(".ck-parity")).to_contain_text("Match: 1 output")
    expect(page.locator(".ck-op", has_text="aten.linear.default")).to_contain_text("9")
    expect(page.frame_locator(".ck-graph iframe").locator(".graph-node.mark-good", has_text="Softmax")).to_have_count(2)
    expect(page.locator(".ck-plot svg")).to_be_visible()
    expect(page.locator(".ck-figure svg")).to_be_visible()
    page.get_by_label("Search ops").fill("gelu")
    expect(page.locator(".ck-op")).to_have_count(1)
    page.get_by_label("Filter by status").select_option("unmapped")
    expect(page.get_by_text("No op matches")).to_be_visible()

    press(page, "Save")
    expect(page.locator(".ck-activity")).to_contain_text("Saved demo.onnx")
    onnx.checker.check_model(lab.folder / "demo.onnx", full_check=True)
    assert onnx.load(lab.folder / "demo.onnx").opset_import[0].version == 16
    assert len(lab.requests) > 20 and lab.outside_requests() == [] and lab.errors == []


def test_the_rule_editor_fixes_a_gap_and_the_selection_is_linked(lab):
    page = lab.page
    lab.run(START.format('"demo-gap"'))
    netron, details = page.frame_locator(".ck-graph iframe"), page.locator(".ck-node-view")
    expect(netron.locator(".graph-node.mark-bad")).to_contain_text("soft_clip")
    expect(details).to_contain_text("hidden = soft_clip(self.first(features), 0.5)")

    page.get_by_role("tab", name="Rules").click()
    editor = page.locator(".ck-code textarea")
    skeleton = editor.input_value()
    editor.fill(skeleton.replace("raise NotImplementedError", "return g.Mul(g.Tanh(g.Div(x, limit)), limit)"))
    press(page, "Apply")
    expect(page.locator(".ck-op", has_text="soft_clip")).to_contain_text("custom")
    page.get_by_role("tab", name="Parity").click()
    expect(page.locator(".ck-parity")).to_contain_text("Match: 1 output and 3 layers")

    def assert_selected(name, drawn, became):
        expect(page.locator(".ck-node[aria-selected=true]")).to_have_attribute("data-name", name)
        expect(page.locator(".ck-cursor")).to_have_attribute("data-name", name)
        expect(netron.locator(".graph-node.select")).to_have_count(drawn)
        expect(details).to_contain_text(became)

    page.locator(".ck-op", has_text="aten.linear").click()
    assert_selected("linear", 1, "Gemm(features")
    netron.locator(".graph-node .node-item-type", has_text="Tanh").click()
    assert_selected("soft_clip", 3, "Tanh(t0)")
    plot = page.locator(".ck-plot")
    plot.click(position={"x": plot.bounding_box()["width"] * 0.9, "y": 100})
    assert_selected("linear_1", 1, "Gemm(soft_clip")
    assert lab.outside_requests() == [] and lab.errors == []


def test_moving_a_playground_control_changes_the_numbers(lab):
    page = lab.page
    lab.run('from convkit.widgets import OpPlayground\nOpPlayground("softmax")')
    first = page.locator('[data-cell="0:0"]').first
    before = first.text_content()
    page.locator(".ck-arguments .noUi-handle").first.press("ArrowLeft")
    expect(first).not_to_have_text(before)
    expect(page.locator(".ck-playground")).to_contain_text("✓ ok")
    first.click()
    expect(page.locator('.ck-grids rect[fill="#e69f00"]').first).to_be_visible()
    assert lab.errors == []


def test_clicking_a_line_of_the_diff_selects_its_op_and_back(lab):
    page = lab.page
    (lab.folder / "net.py").write_text("import torch\n\na = torch.tanh(x)  # <b>bold</b>\nb = torch.made_up(a)\n")
    lab.run(START.format('"net.py"'))
    selected = page.locator(".ck-diff-selected")
    expect(selected).to_contain_text("torch.made_up(a)")
    page.locator(".ck-diff-row", has_text="paddle.tanh(x)  # <b>bold</b>").click()
    expect(page.locator(".ck-node[aria-selected=true]")).to_have_attribute("data-name", "net.py:3")
    page.locator(".ck-op", has_text="torch.made_up").click()
    expect(selected).to_contain_text("torch.made_up(a)")
    assert lab.errors == []


def test_a_progress_bar_leaves_nothing_that_looks_like_an_error(lab):
    lab.run(WAITING)
    output = lab.page.locator(".jp-OutputArea")
    expect(output).to_contain_text("Waiting")
    (lab.folder / "seen").touch()
    expect(output).to_contain_text("finished")
    expect(output).not_to_contain_text("Waiting")
    expect(output.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)
