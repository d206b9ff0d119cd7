"""Real JupyterLab, started by `convkit lab`, in real Chromium."""

import contextlib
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

PATIENCE = 180_000  # milliseconds; the first conversion imports torch
SCREEN = {"width": 1366, "height": 768}
SETTINGS = {
    "@jupyterlab/notebook-extension/tracker": {"windowingMode": "none"},
    "@jupyterlab/apputils-extension/notification": {"fetchNews": "false"},
    "@jupyterlab/docmanager-extension/plugin": {"autosave": False},
}
FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


class Lab:
    """One page with one notebook, whose cells each test replaces."""

    def __init__(self, page, folder, address, token):
        self.page, self.folder, self.address, self.token = page, folder, address, token
        self.requests, self.errors, self._is_open = [], [], False
        page.set_default_timeout(PATIENCE)
        page.context.on("request", lambda request: self.requests.append(request.url))
        page.on("websocket", lambda websocket: self.requests.append(websocket.url))
        page.on("pageerror", lambda error: self.errors.append(str(error)))

    def open(self, name=None, app="lab/tree"):
        """Open a notebook of the folder, or a new one, with a kernel of its own."""
        if name is None:
            name, notebook = f"{uuid.uuid4().hex[:8]}.ipynb", nbformat.v4.new_notebook()
            notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
            nbformat.write(notebook, self.folder / name)
        place = app.replace("lab/", f"lab/workspaces/{uuid.uuid4().hex[:8]}/")
        self.page.goto(f"{self.address}/{place}/{name}?token={self.token}")
        self.page.wait_for_function(
            "() => window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel?.status === 'idle'"
        )
        self.page.evaluate("() => window.jupyterapp.shell.collapseLeft()")
        self.errors.clear()  # Notebook 7 throws one of its own as it starts
        self._is_open = True

    def run(self, *cells):
        """Make these the notebook's cells, and run them among no variables."""
        if not self._is_open:
            self.open()
        self.page.evaluate(
            """async (sources) => {
                const { model, sessionContext } = window.jupyterapp.shell.currentWidget;
                await sessionContext.session.kernel.requestExecute({ code: '%reset -f' }).done;
                const before = model.sharedModel.cells.length;
                const cells = sources.map((source) => ({ cell_type: 'code', source, metadata: { trusted: true } }));
                model.sharedModel.insertCells(before, cells);
                model.sharedModel.deleteCellRange(0, before);
                for (const key of Object.keys(localStorage)) if (key.startsWith('convkit')) delete localStorage[key];
            }""",
            cells,
        )
        self.command("notebook:run-all-cells")

    def python(self, expression):
        """What an expression gives in the notebook, through JSON."""
        reply = self.page.evaluate(
            """async (value) => {
                const { kernel } = window.jupyterapp.shell.currentWidget.sessionContext.session;
                const reply = await kernel.requestExecute({ code: '', user_expressions: { value } }).done;
                return reply.content.user_expressions.value;
            }""",
            f"__import__('json').dumps({expression}).encode().hex()",
        )
        assert reply["status"] == "ok", reply
        return json.loads(bytes.fromhex(reply["data"]["text/plain"].strip("'")))

    def command(self, name, **arguments):
        self.page.evaluate("([name, args]) => { window.jupyterapp.commands.execute(name, args); }", [name, arguments])

    def control(self, label):
        """The input under a label."""
        return self.page.locator(f".ck-field:visible:has(> .ck-label:text-is({json.dumps(label)}))").locator(
            "input, select"
        )

    def button(self, name):
        return self.page.locator(".jp-OutputArea").get_by_role("button", name=name, exact=True)

    def press(self, name):
        self.button(name).click()

    def tab(self, name):
        self.page.locator(".ck-workbench").get_by_role("tab", name=name).click()

    def graph(self, side):
        return self.page.frame_locator(f"iframe[title='{side} graph']")

    @property
    def verdict(self):
        return self.page.locator(".ck-verdict")

    def outside_requests(self):
        addresses = (urllib.parse.urlsplit(url) for url in self.requests)
        return [
            a.geturl() for a in addresses if a.scheme not in ("blob", "data", "about") and a.hostname != "127.0.0.1"
        ]


@contextlib.contextmanager
def serving(home):
    """The folder, address and token of a server, which has Notebook 7 too."""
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
    command += ["--JupyterNotebookApp.expose_app_in_browser=True"]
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


@contextlib.contextmanager
def browsing(chromium):
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=PATIENCE)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=FLAGS)
