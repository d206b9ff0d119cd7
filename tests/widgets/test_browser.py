"""The Workbench in JupyterLab, and its main flow in Notebook 7."""

import re

import onnx
import pytest
from playwright.sync_api import expect

from tests.panels import RIGHT, RULE, WRONG

pytestmark = pytest.mark.browser
START = "from convkit.widgets import Workbench; bench = Workbench({})\nbench"
WAITING = """import os, time
from convkit.system.progress import stage
with stage("Waiting"), stage("for you") as advance:
    while not os.path.exists("seen"):
        time.sleep(0.2)
        advance()
"finished"
"""
SWITCHES = """import gc, logging, sys, torch
def switches():
    torchs = torch.backends.mha.get_fastpath_enabled(), torch.compiler.is_exporting(), torch.compiler.is_compiling()
    return [id(sys.stderr), logging.root.manager.disable, gc.isenabled(), *torchs]
before = switches()
"""
DEEP = """import torch, convkit as ck
nn = torch.nn
net = nn.Sequential(*(nn.Sequential(*(nn.Tanh() if i % 2 else nn.ReLU() for i in range(36))) for _ in range(6)))
wrong = ck.rule("aten.sigmoid")(lambda g, x: g.Tanh(x))
net[1][2] = nn.Sigmoid()
parity = ck.verify(ck.map(ck.load(net.eval(), torch.randn(2, 3)), rules=wrong))
"""
LOOP = """import torch, convkit as ck
def smooth(x):
    return torch.stack([row.sigmoid().relu() for row in x])
wrong = ck.rule("aten.sigmoid")(lambda g, x: g.Tanh(x))
parity = ck.verify(ck.map(ck.load(smooth, torch.randn(5, 3), dynamic_shapes=[{0: "n"}]), rules=wrong))
"""
UNCAPTURABLE = """import torch
class Guilty(torch.nn.Module):
    def forward(self, x):
        return torch.from_numpy(x.numpy() * 2)
net, x = torch.nn.Sequential(torch.nn.Tanh(), Guilty()).eval(), torch.ones(2)
"""


def start(lab, subject, verdict, before=""):
    lab.run(*filter(None, [before, START.format(subject)]))
    expect(lab.verdict).to_contain_text(verdict)


def editor(lab):
    return lab.page.get_by_label("Rule editor")


def apply(lab, code, verdict):
    lab.tab("Rules")
    editor(lab).fill(code)
    lab.press("Apply")
    expect(lab.verdict).to_contain_text(verdict)


def save(lab, name, said, clicks=1):
    lab.control("Save as").fill(name)
    lab.button("Save").click(click_count=clicks)
    expect(lab.verdict).to_contain_text(said)


def main_flow(lab, name):
    page = lab.page
    start(lab, "", "No result yet")
    lab.press("File")
    lab.control("Path").fill("nothing.pt2")
    lab.press("Convert")
    expect(lab.verdict).to_contain_text("nothing.pt2 does not exist")

    lab.press("Demo")
    lab.control("Opset").select_option("16")
    lab.press("Convert")
    expect(lab.verdict).to_contain_text("Match: 1 output")
    expect(page.locator(".ck-op", has_text="aten.linear.default")).to_contain_text("9")
    expect(lab.graph("Target").locator(".graph-node.mark-good", has_text="Softmax")).to_have_count(2)
    page.locator(".ck-op", has_text="aten.linear.default").click()
    expect(page.locator(".ck-node-view")).to_contain_text("demos.py")
    for part in (".ck-steps", ".ck-table", ".ck-graphs", ".ck-plot[role=slider] svg", ".ck-node-view"):
        expect(page.locator(part)).to_be_in_viewport(ratio=0.99)
    lab.tab("Parity")
    expect(page.locator(".ck-figure svg")).to_have_count(3)

    save(lab, name, f"Saved {name}")
    onnx.checker.check_model(lab.folder / name, full_check=True)
    assert onnx.load(lab.folder / name).opset_import[0].version == 16 and len(lab.requests) > 20


def test_pick_convert_see_and_save_on_one_screen(lab):
    main_flow(lab, "lab.onnx")
    lab.page.set_viewport_size({"width": 900, "height": 768})
    expect(lab.page.locator(".ck-plot[role=slider] text").first).to_have_css("font-size", "11px")
    assert lab.page.locator(".ck-workbench").evaluate("box => box.scrollWidth <= box.clientWidth")


def test_the_main_flow_in_notebook_7(other_lab):
    other_lab.open(app="notebooks")
    main_flow(other_lab, "notebook.onnx")


def test_a_cell_that_runs_while_convert_works_does_no_harm(other_lab):
    lab = other_lab
    lab.open("01_quickstart.ipynb")
    lab.python(f"exec({SWITCHES!r})")
    for _ in range(2):
        lab.command("notebook:run-cell-and-select-next")
    lab.press("Convert")
    expect(lab.button("Cancel")).to_be_visible()
    lab.page.evaluate("() => { window.jupyterapp.shell.currentWidget.content.activeCellIndex = 3; }")
    lab.command("notebook:run-cell")
    assert lab.python("len(source.graph.nodes)") > 40
    expect(lab.verdict).to_contain_text("Match")
    assert lab.python("switches()") == lab.python("before")
    expect(lab.page.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)


def test_save_writes_the_result_on_show_and_nothing_else(lab):
    mine = lab.folder / "mine.onnx"
    mine.write_text("mine")
    start(lab, '"demo-cnn"', "Match")
    for width in (900, 1366):
        lab.page.set_viewport_size({"width": width, "height": 768})
        save(lab, "out.mnn", "End it in .onnx")
        lab.control("Save as").fill("mine.onnx")
        lab.button("Save").dblclick(delay=150)
        expect(lab.verdict).to_contain_text("would be replaced")
    lab.control("Opset").select_option("14")
    expect(lab.verdict).to_contain_text("Out of date")
    expect(lab.button("Save anyway")).to_be_hidden()
    save(lab, "mine.onnx", "Nothing was saved")

    lab.press("File")
    lab.control("Path").fill("mine.onnx")
    lab.press("Convert")
    expect(lab.verdict).to_contain_text("nothing to save")
    expect(lab.button("Save")).to_be_disabled()
    assert mine.read_text() == "mine" and not (lab.folder / "out.mnn").exists()

    lab.press("Back to result 1")
    expect(lab.verdict).to_contain_text("Match")
    save(lab, "mine.onnx", "would be replaced")
    lab.press("Save anyway")
    expect(lab.verdict).to_contain_text("Saved mine.onnx")
    onnx.checker.check_model(mine)


def test_a_rule_is_written_and_the_result_saved_by_keyboard_alone(lab):
    page, keys = lab.page, lab.page.keyboard

    def tab_to(locator, key="Tab"):
        for _ in range(60):
            if locator.evaluate("element => element === document.activeElement"):
                return
            keys.press(key)
        raise AssertionError(f"{key} does not reach {locator}")

    start(lab, '"demo-gap"', "unmapped")
    lab.button("Demo").focus()
    tab_to(lab.button("Write a rule"))
    keys.press("Enter")
    expect(editor(lab)).to_have_value(re.compile("def soft_clip"))
    tab_to(editor(lab))
    keys.press("Control+a")
    keys.type('@ck.rule("demo.soft_clip")\ndef clip(g, x, limit):\nprint("dd", limit)\nreturn g.Tanh(y)\n')
    expect(editor(lab)).to_have_value(re.compile(r":\n    print.*\n    return.*\n$"))
    expect(page.locator(".ck-rules .ck-keyword")).to_have_text(["def", "return"])
    keys.press("Control+Enter")
    expect(page.locator(".ck-report")).to_contain_text(re.compile("NameError.*g.Tanh.*dd 0.5", re.S))
    expect(page.locator(".ck-wrong")).to_have_text("4")
    for _ in range(len("Tanh(y)\n")):
        keys.press("Backspace")
    keys.type("Mul(g.Tanh(g.Div(x, limit)), limit)")
    keys.press("Control+Enter")
    expect(lab.verdict).to_contain_text("Match")

    keys.press("Escape")
    tab_to(page.locator(".ck-plot[role=slider]"))
    for key, name in (
        ("Home", "linear"),
        ("ArrowRight", "soft_clip"),
        ("ArrowRight", "linear_1"),
        ("ArrowLeft", "soft_clip"),
    ):
        keys.press(key)
        expect(page.locator(".ck-node[aria-selected=true]")).to_have_attribute("data-name", name)
    expect(page.locator(".ck-plot[role=slider]")).to_be_focused()
    tab_to(page.get_by_label("Rule editor"), "Shift+Tab")
    keys.press("Escape")
    tab_to(page.locator(".ck-workbench").get_by_role("tab", name="Rules"), "Shift+Tab")
    for key in ("ArrowRight", "Enter"):
        keys.press(key)
    expect(lab.button("Try")).to_be_visible()
    tab_to(lab.button("Save"), "Shift+Tab")
    keys.press("Enter")
    expect(lab.verdict).to_contain_text("Saved demo-gap.onnx")


def test_cancel_stops_a_rule_and_rules_outlive_the_cell(lab):
    start(lab, '"demo-gap"', "unmapped")
    lab.tab("Rules")
    editor(lab).fill(RULE.replace("return {}", "while True: pass"))
    lab.press("Apply")
    lab.press("Cancel")
    expect(lab.page.locator(".ck-rules")).to_contain_text("Cancelled")
    apply(lab, RIGHT, "Match")
    expect(lab.page.locator(".ck-rules")).to_contain_text("The notebook does not store these rules")
    lab.command("notebook:run-all-cells")
    expect(lab.verdict).to_contain_text("unmapped")
    lab.tab("Rules")
    lab.press("Restore my last rules")
    expect(editor(lab)).to_have_value(re.compile("g.Tanh"))
    lab.press("Apply")
    expect(lab.verdict).to_contain_text("Match")
    lab.press("Remove")
    expect(lab.verdict).to_contain_text("unmapped")


def test_the_history_and_what_can_be_taken_away(lab):
    page = lab.page
    start(lab, '"demo-gap"', "unmapped")
    apply(lab, WRONG, "Mismatch")
    apply(lab, RIGHT, "Match")
    lab.control("Lay over").select_option(index=1)
    expect(page.locator(".ck-plot polyline.ck-overlay")).to_have_count(1)
    lab.control("Result").select_option(index=1)
    expect(lab.verdict).to_contain_text("Mismatch")
    lab.tab("Export")
    expect(page.get_by_label("Python for this result")).to_have_value(re.compile(r"g.Tanh\(x\).*rules=\[clip\]", re.S))
    for button, file in (("report", "report.html"), ("rules", "rules.py"), ("reproducer", "repro_soft_clip")):
        lab.press(f"Save {button}")
        expect(page.locator(".ck-export")).to_contain_text(f"Saved {file}")
        assert (lab.folder / file).exists()
    lab.control("atol").fill("5")
    lab.control("atol").press("Enter")
    expect(lab.control("Result").locator("option:checked")).to_contain_text("4. Match: atol 5")


def test_the_selection_is_linked(lab):
    page = lab.page
    start(lab, '"demo-gap"', "unmapped")
    source, target, details = lab.graph("Source"), lab.graph("Target"), page.locator(".ck-node-view")
    expect(target.locator(".graph-node.mark-bad")).to_contain_text("soft_clip")
    expect(details).to_contain_text("hidden = soft_clip(self.first(features), 0.5)")
    apply(lab, RIGHT, "Match")
    lab.tab("Graph")

    def assert_selected(name, drawn, became):
        expect(page.locator(".ck-node[aria-selected=true]")).to_have_attribute("data-name", name)
        expect(page.locator(".ck-cursor")).to_have_attribute("data-name", name)
        expect(source.locator(".graph-node.select")).to_have_count(1)
        expect(target.locator(".graph-node.select")).to_have_count(drawn)
        expect(details).to_contain_text(became)

    page.locator(".ck-op", has_text="aten.linear").click()
    assert_selected("linear", 1, "Gemm(features")
    source.locator(".graph-node .node-item-type", has_text="soft_clip").click()
    assert_selected("soft_clip", 3, "Tanh(t0)")
    plot = page.locator(".ck-plot[role=slider]")
    plot.click(position={"x": plot.bounding_box()["width"] * 0.9, "y": 30})
    assert_selected("linear_1", 1, "Gemm(soft_clip")
    page.get_by_label("Search ops").fill("soft")
    expect(page.locator(".ck-op")).to_have_count(1)
    expect(page.locator(".ck-hidden")).to_be_visible()
    lab.press("Show it")
    assert_selected("linear_1", 1, "Gemm(soft_clip")


def test_a_large_model_opens_as_modules_coloured_by_their_worst_error(lab):
    start(lab, "parity", "Mismatch", DEEP)
    lab.press("Fold")
    for side in ("Source", "Target"):
        expect(lab.graph(side).locator(".graph-node")).to_have_count(6)
        expect(lab.graph(side).locator(".graph-node.module.mark-bad")).to_have_count(1)
    lab.graph("Source").locator(".module.mark-bad .node-item-type").click()
    expect(lab.graph("Source").locator(".graph-node.mark-bad")).to_contain_text("sigmoid")
    expect(lab.graph("Target").locator(".graph-node")).to_have_count(5 + 36)


def test_two_files_are_compared_and_a_failed_capture_shows_its_modules(lab):
    page = lab.page
    start(lab, "", "No result yet", UNCAPTURABLE)
    lab.press("Notebook")
    lab.control("Example inputs").fill("(x,)")
    lab.press("Convert")
    expect(page.locator(".ck-failure")).to_contain_text("return torch.from_numpy(x.numpy() * 2)")
    expect(page.locator(".ck-tree li")).to_have_text([re.compile("0 .*captures"), re.compile("1 .*does not capture")])

    lab.python("[str(__import__('convkit').convert('demo-cnn', f'{n}.onnx', opset=n)) for n in (13, 18)]")
    lab.press("Compare")
    lab.control("Browse").first.select_option(label="13.onnx")
    lab.control("Browse").last.select_option(label="18.onnx")
    expect(lab.control("Compare with")).to_have_value(re.compile("18.onnx"))
    lab.press("Compare models")
    expect(lab.verdict).to_contain_text("Match")
    expect(lab.graph("Target").locator(".graph-node.mark-good", has_text="Conv").first).to_be_attached()


def test_a_sentence_is_tried_on_both_sides_and_joins_the_cases(lab):
    start(lab, '"demo"', "Match")
    cases = lab.python("len(bench.parity.runs)")
    lab.press("Try it")
    lab.control("Sentence").fill("A <b>fine</b> film")
    lab.control("Sentence").press("Enter")
    expect(lab.page.locator(".ck-both table")).to_have_text(
        [re.compile("Source.*class"), re.compile("Converted.*class")]
    )
    expect(lab.verdict).to_contain_text(f"on {cases + 1} cases")


def test_moving_a_playground_control_changes_the_numbers(lab):
    page = lab.page
    lab.run('from convkit.widgets import OpPlayground\nOpPlayground("softmax")')
    first = page.locator('[data-cell="0:0"]').first
    before = first.text_content()
    box = page.locator(".ck-arguments input[type=number]").first
    box.fill("0")
    box.press("Enter")
    expect(first).not_to_have_text(before)
    grids = page.get_by_label("The arrow keys choose an element")
    drawn = grids.inner_html()
    grids.press("ArrowLeft")
    page.wait_for_function("([grids, drawn]) => grids.innerHTML !== drawn", arg=[grids.element_handle(), drawn])
    expect(page.locator(".ck-playground")).to_contain_text("✓ ok")
    first.click()
    expect(page.locator('.ck-grids rect[fill="#e69f00"]').first).to_be_visible()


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


def test_a_progress_bar_leaves_nothing_that_looks_like_an_error(lab):
    lab.run(WAITING)
    output = lab.page.locator(".jp-OutputArea")
    expect(output).to_contain_text(re.compile("Waiting.*for you"))
    (lab.folder / "seen").touch()
    expect(output).to_contain_text("finished")
    expect(output).not_to_contain_text("Waiting")
    expect(output.locator('[data-mime-type="application/vnd.jupyter.stderr"]')).to_have_count(0)


def test_a_click_on_the_plot_of_variants_picks_one(lab):
    start(lab, '"demo"', "Match: 1 output")
    lab.tab("Tune")
    for mode in ("int8", "int4"):
        lab.control("Precision").select_option(mode)
        lab.press("Quantize")
        expect(lab.verdict).to_contain_text(re.compile(f"Match: same label.*{mode}"))
    lab.control("Lengths").fill("16")
    lab.press("Benchmark")
    expect(lab.page.locator(".ck-point")).to_have_count(6)
    lab.page.locator(".ck-point[data-name=int8] circle").last.click()
    expect(lab.control("Variant on show")).to_have_value("int8")
    lab.page.locator(".ck-point[data-name=onnx]").first.press("Enter")
    expect(lab.verdict).to_contain_text("Match: 1 output")
    assert not lab.errors


def test_the_body_of_a_loop_opens_with_its_own_verdicts(lab):
    start(lab, "parity", "Mismatch", LOOP)
    for side, culprit in (("Source", "sigmoid"), ("Target", "Tanh")):
        lab.graph(side).locator(".node-item-type", has_text="+").click()
        expect(lab.graph(side).locator(".node-block .graph-node.mark-bad.select")).to_contain_text(culprit)
    lab.graph("Target").locator(".node-block .mark-good > .node-item-type", has_text="Relu").click()
    expect(lab.graph("Source").locator(".graph-node.select")).to_contain_text("relu")
    expect(lab.page.locator(".ck-node-view")).to_contain_text("aten.relu.default")
