"""Skips for what a machine may lack. In CI nothing may be lacking, so there a skip fails."""

import functools
import gc
import os
import shutil
import sys
from importlib.util import find_spec

import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=15, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(100_000, 10, 10)  # at the usual 700, a capture spends an eighth of its time in the collector
collect_ignore = [] if find_spec("torchvision") else ["vision"]  # `make test-next` has it


def chromium_path():
    names = (os.environ.get("CHROMIUM", ""), "chromium", "chromium-browser", "google-chrome")
    return next(filter(None, (shutil.which(name) for name in names if name)), None)


@functools.cache
def hub_is_reachable():
    import huggingface_hub

    try:
        url = huggingface_hub.hf_hub_url("bert-base-cased", "config.json")
        huggingface_hub.get_hf_file_metadata(url, timeout=30)
    except Exception:
        return False
    return True


def pytest_collection_modifyitems(items):
    """The files with the longest tests start first, so that neither worker ends long after the other."""
    slow = {item.path for item in items if item.get_closest_marker("browser") or item.get_closest_marker("hub")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("hub") and not hub_is_reachable():
        pytest.skip("the Hugging Face Hub cannot be reached")
    if item.get_closest_marker("browser") and not chromium_path():
        pytest.skip("Chromium is not installed; put it on PATH or set CHROMIUM")


def _fail_skip_in_ci(report):
    if os.environ.get("CI") and report.skipped and not hasattr(report, "wasxfail"):
        report.outcome, report.longrepr = "failed", f"CI may skip nothing: {report.longrepr}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return _fail_skip_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _fail_skip_in_ci((yield))


@pytest.fixture(autouse=True)
def seeded():
    if torch := sys.modules.get("torch"):
        torch.manual_seed(0)


@pytest.fixture(scope="session")
def chromium():
    return chromium_path()


@pytest.fixture(scope="session")
def demo():
    import convkit as ck

    return ck.load("demo")
