"""Run notebooks with no network. As a script, it stores their static outputs in them (`make docs`)."""

import contextlib
import os
import sys
import tempfile
from pathlib import Path

import nbformat
from jupyter_client import KernelManager
from nbclient import NotebookClient

NO_NETWORK = """
import sys
def _loopback_only(event, args):
    host = args[0] if event == "socket.getaddrinfo" else args[1][0] if event == "socket.connect" else None
    if isinstance(host, str) and len(host) > 1 and host not in ("127.0.0.1", "localhost", "::1"):
        raise OSError(f"no network here, not even for {host}")
if not hasattr(sys, "loopback_only"):
    sys.loopback_only = _loopback_only
    sys.addaudithook(_loopback_only)
"""
WIDGET = "application/vnd.jupyter.widget-view+json"


@contextlib.contextmanager
def kernel(*, cached=False):
    """One kernel serves every notebook, because importing torch takes longer than most of them do.

    With `cached`, it may read the models that are in the Hub's cache on this machine.
    """
    with tempfile.TemporaryDirectory() as home:
        path = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
        manager = KernelManager()
        settings = {"HF_HUB_OFFLINE": "1", "PATH": path, "TQDM_DISABLE": "1"} | ({} if cached else {"HF_HOME": home})
        manager.start_kernel(cwd=home, env=os.environ | settings)
        try:
            yield manager
        finally:
            manager.shutdown_kernel(now=True)


def run(notebook, manager, folder):
    """Execute `notebook` in an empty namespace, in `folder`."""
    start = f"%reset -f\n{NO_NETWORK}\n__import__('os').chdir({str(folder)!r})\ndel sys"
    notebook.cells.insert(0, nbformat.v4.new_code_cell(start))
    client = NotebookClient(notebook, km=manager, timeout=500, store_widget_state=False, record_timing=False)
    try:
        client.execute()
    finally:
        client.kc.stop_channels()
        del notebook.cells[0]
    return notebook


def make_static(notebook):
    """Drop what means nothing without a kernel, or differs from run to run: widgets, warnings, counters."""
    notebook.metadata = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    for count, cell in enumerate((cell for cell in notebook.cells if cell.cell_type == "code"), 1):
        cell.execution_count = count
        cell.outputs = [
            out for out in cell.outputs if WIDGET not in out.get("data", {}) and out.get("name") != "stderr"
        ]
        for output in cell.outputs:
            if "execution_count" in output:
                output.execution_count = count
    return notebook


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, kernel(cached=True) as shared:
        for file in map(Path, sys.argv[1:]):
            nbformat.write(make_static(run(nbformat.read(file, 4), shared, tempfile.mkdtemp(dir=scratch))), file)
            print(file)
