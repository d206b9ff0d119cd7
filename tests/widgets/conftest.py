"""Real JupyterLab, started by `convkit lab`, in real Chromium."""

import json
import os
import socket
import subprocess
import sys
import time
import urllib.parse
import urllib.request
import uuid

import nbformat
import pytest

PATIENCE = 180_000  # milliseconds; the first conversion imports torch
SETTINGS = {
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false"},
}


class Lab:
    def __init__(self, page, folder, address, token):
        self.page, self.folder, self.address, self.token = page, folder, address, token
        self.requests, self.errors = [], []
        page.context.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda websocket: self.requests.append(websocket.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def run(self, *cells):
        """Open a new notebook of these cells, and run them all."""
        name = f"{uuid.uuid4().hex[:8]}.ipynb"
        notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
        notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
        nbformat.write(notebook, self.folder / name)
        self.page.goto(f"{self.address}/lab/workspaces/{name[:8]}/tree/{name}?token={self.token}")
        self.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("() => window.jupyterapp.shell.collapseLeft()")
        self.command("notebook:run-all-cells")

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args); }", [name, arguments])

    def control(self, label):
        """The input under a label."""
        return self.page.locator(f".ck-field:visible:has(> .ck-label:text-is({json.dumps(label)}))").locator(
            "input, select"
        )

    def outside_requests(self):
        addresses = (urllib.parse.urlsplit(url) for url in self.requests)
        return [
            a.geturl() for a in addresses if a.scheme not in ("blob", "data", "about") and a.hostname != "127.0.0.1"
        ]


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    home = tmp_path_factory.mktemp("lab")
    for plugin, values in SETTINGS.items():
        file = home / "config/lab/user-settings" / f"{plugin}.jupyterlab-settings"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(json.dumps(values))
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    folder, token, address = home / "work", uuid.uuid4().hex, f"http://127.0.0.1:{port}"
    folder.mkdir()
    command = [sys.executable, "-m", "convkit", "lab", str(folder), "--no-browser", "--ip=127.0.0.1", f"--port={port}"]
    command += [f"--IdentityProvider.token={token}", "--LabApp.expose_app_in_browser=True"]
    places = {"JUPYTER_CONFIG_DIR": str(home / "config"), "JUPYTER_RUNTIME_DIR": str(home / "runtime")}
    with (home / "log").open("w") as log:
        process = subprocess.Popen(command, env=os.environ | places, stdout=log, stderr=log)
    try:
        for _ in range(240):
            assert process.poll() is None, (home / "log").read_text()
            try:
                urllib.request.urlopen(f"{address}/api/status?token={token}").close()
                break
            except OSError:
                time.sleep(0.5)
        yield folder, address, token
    finally:
        process.terminate()
        process.wait(60)


@pytest.fixture
def lab(server, chromium):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=chromium, args=flags)
        page = browser.new_page(viewport={"width": 1280, "height": 1700})
        page.set_default_timeout(PATIENCE)
        yield Lab(page, *server)
        page.evaluate("() => window.jupyterapp?.serviceManager.sessions.shutdownAll()")
        browser.close()
