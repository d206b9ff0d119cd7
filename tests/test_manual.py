"""The notebooks and the code in the docs run with no network, and the generated tables are current."""

import re
from pathlib import Path

import nbformat
import pytest

from convkit.teaching.ops import every_route
from convkit.teaching.tables import op_table
from tests.notebook_runner import WIDGET, kernel, run

ROOT = Path(__file__).parents[1]
NOTEBOOKS = sorted(path for path in (ROOT / "notebooks").rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def blocks(page):
    return re.findall(r"(?<!<!-- not run -->\n)^```python\n(.*?)^```", page.read_text(encoding="utf-8"), re.S | re.M)


def name(path):
    return path.name


@pytest.fixture(scope="module")
def shared():
    with kernel() as manager:
        yield manager


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_notebook_runs_from_top_to_bottom(path, shared, tmp_path):
    notebook = run(nbformat.read(path, 4), shared, tmp_path)
    assert any(cell.get("outputs") for cell in notebook.cells)


@pytest.mark.parametrize("path", NOTEBOOKS, ids=name)
def test_notebook_reads_without_a_kernel(path):
    text, notebook = path.read_text(encoding="utf-8"), nbformat.read(path, 4)
    assert any(cell.get("outputs") for cell in notebook.cells), "run: make docs"
    assert WIDGET not in text and "widgets" not in notebook.metadata
    assert not re.search(r"[\s\"'(>]/(home|Users|root|work|tmp|var)/|site-packages", text)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=name)
def test_code_in_the_docs_runs(page, shared, tmp_path):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(block) for block in blocks(page)])
    assert all(cell.execution_count for cell in run(notebook, shared, tmp_path).cells)


@pytest.mark.parametrize("route", every_route(), ids=name)
def test_op_table_is_current(route):
    assert (ROOT / "docs" / "ops" / f"{route.name}.md").read_text(encoding="utf-8") == op_table(route), "run: make docs"


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", page.read_text(encoding="utf-8"), flags=re.S)
    links = re.findall(r"\]\((?!https?:|#)([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
