"""How soon the Workbench answers on bert-base, in JupyterLab and Chromium.

python -m benchmarks.workbench [model id]
"""

import statistics
import sys
import tempfile
from pathlib import Path

from playwright.sync_api import expect

from tests.conftest import chromium_path
from tests.jupyter import SCREEN, Lab, browsing, serving

ROUNDS, SELECTIONS = 3, 30
START = """import time, convkit as ck
from convkit.widgets import Workbench
def load_and_map():
    began = time.perf_counter()
    ck.map(ck.load({!r}))
    return time.perf_counter() - began
bench = Workbench()
bench"""
UNTIL = """const until = async (done) => {
    const began = performance.now();
    do await new Promise(requestAnimationFrame); while (!done() && performance.now() - began < 120000);
    return (performance.now() - began) / 1000;
};
const find = (selector) => document.querySelector(selector);"""
TABLE = "(button) => {" + UNTIL + "button.click(); return until(() => find('.ck-op')); }"
SELECT = (
    "async (share) => {"
    + UNTIL
    + """
    const [plot, before] = [find('.ck-plot[role=slider]'), find('.ck-node-view').innerHTML];
    const frames = [...document.querySelectorAll('.ck-graph iframe')];
    const box = plot.getBoundingClientRect();
    plot.dispatchEvent(new MouseEvent('click', { clientX: box.left + 40 + share * (box.width - 50) }));
    const { name } = find('.ck-cursor').dataset;
    return until(() => find('.ck-node[aria-selected=true]')?.dataset.name === name
        && find('.ck-node-view').innerHTML !== before
        && frames.every(({ dataset }) => dataset.nodes && dataset.selected === name));
}"""
)


def main(model: str = "google-bert/bert-base-cased") -> int:
    with tempfile.TemporaryDirectory() as home, serving(Path(home)) as server, browsing(chromium_path()) as browser:
        lab, plain, table = Lab(browser.new_page(viewport=SCREEN), *server), [], []
        for _ in range(ROUNDS + 1):  # the first one imports and downloads
            lab.run(START.format(model))
            expect(lab.verdict).to_contain_text("No result yet")
            plain.append(lab.python("load_and_map()"))
            lab.press("Hugging Face")
            lab.control("Model id").fill(model)
            lab.control("Model id").blur()
            table.append(lab.button("Convert").evaluate(TABLE))
            expect(lab.verdict).to_contain_text("Match")
        expect(lab.page.locator(".ck-graph iframe[data-nodes]")).to_have_count(2)
        # Steps of the golden ratio land in another module each time, so both graphs are drawn anew.
        times = [lab.page.evaluate(SELECT, (0.1 + turn * 0.618) % 1) for turn in range(SELECTIONS)]
    loading, showing, selecting = (statistics.median(each) for each in (plain[1:], table[1:], times))
    print(f"Load and map: {loading:.2f} s. Convert to the table: {showing:.2f} s, {showing / loading:.2f}× (bar 1.2×).")
    print(f"A selection reaches every panel: median {selecting:.3f} s, slowest {max(times):.3f} s (bar 0.2 s).")
    return int(showing > 1.2 * loading or selecting > 0.2)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
