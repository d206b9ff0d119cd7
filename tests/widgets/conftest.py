"""The browser tests of a file share a server, a browser and a kernel, since each takes long to start."""

from types import SimpleNamespace

import pytest

import convkit as ck
from convkit.widgets import panel
from tests.jupyter import SCREEN, Lab, browsing, serving
from tests.panels import opened


@pytest.fixture(scope="module")
def shared_lab(tmp_path_factory, chromium):
    with serving(tmp_path_factory.mktemp("lab")) as server, browsing(chromium) as browser:
        yield Lab(browser.new_page(viewport=SCREEN), *server)


@pytest.fixture
def lab(shared_lab):
    shared_lab.errors.clear()
    shared_lab.page.set_viewport_size(SCREEN)
    yield shared_lab
    assert shared_lab.outside_requests() == [] and shared_lab.errors == []


@pytest.fixture
def other_lab(shared_lab):
    """A page of its own, with no notebook open."""
    page = shared_lab.page.context.browser.new_page(viewport=SCREEN)
    yield (lab := Lab(page, shared_lab.folder, shared_lab.address, shared_lab.token))
    page.evaluate("() => window.jupyterapp?.shell.currentWidget?.sessionContext?.shutdown()")
    page.close()
    assert lab.outside_requests() == [] and lab.errors == []


@pytest.fixture
def notebook(monkeypatch, tmp_path):
    """The variables of a notebook, which runs in an empty folder."""
    shell = SimpleNamespace(user_ns={})
    monkeypatch.setattr(panel, "get_ipython", lambda: shell)
    monkeypatch.chdir(tmp_path)
    return shell.user_ns


@pytest.fixture(scope="session")
def gap():
    return ck.load("demo-gap")


@pytest.fixture
def bench(gap, notebook):
    """A Workbench on a model with one unmapped op."""
    return opened(gap)
