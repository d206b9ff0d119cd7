"""JupyterLab as `convkit lab` starts it."""

import pytest

pytestmark = pytest.mark.browser


def test_nobody_is_asked_about_news(lab):
    lab.page.goto(f"{lab.address}/lab?token={lab.token}")
    lab.page.wait_for_function("() => window.jupyterapp?.hasPlugin('@jupyterlab/apputils-extension:notification')")
    assert not lab.page.evaluate("() => window.jupyterapp.hasPlugin('@jupyterlab/apputils-extension:announcements')")
