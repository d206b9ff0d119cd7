"""A Hub on this machine, with one tiny model, that fails as it is told to."""

import contextlib
import hashlib
import http.server
import threading
import time
from types import SimpleNamespace

import huggingface_hub
from huggingface_hub import constants

from tests.hub.tiny import tiny

MODEL = "someone/tiny"
STALL = "stall"


@contextlib.contextmanager
def serving(folder, monkeypatch, **saving):
    """`hub.faults` maps a file's name to a status with an error code, or to `STALL`, which sends half of it."""
    tiny("bert", vocab_size=40_000).save_pretrained(folder / "hub", **saving)
    hub = SimpleNamespace(faults={}, stalled=threading.Event(), closing=threading.Event(), sent=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            path = folder / "hub" / self.path.rpartition("/")[2]
            fault = hub.faults.get(path.name, None if path.is_file() else (404, "EntryNotFound"))
            status, code = fault if isinstance(fault, tuple) else (200, "")
            data = path.read_bytes() if status == 200 else b""
            self.send_response_only(status)
            headers = {"X-Repo-Commit": "0" * 40, "ETag": hashlib.sha1(data).hexdigest(), "X-Error-Code": code}
            for name, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(name, value)
            self.end_headers()
            return path.name, data, fault

        def do_GET(self):
            name, data, fault = self.do_HEAD()
            hub.sent.append(name)
            self.wfile.write(data[: len(data) // 2] if fault == STALL else data)
            if fault == STALL:
                hub.stalled.set()
                hub.closing.wait(60)

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(huggingface_hub.hf_api.api, "endpoint", address)
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.file_download, "time", SimpleNamespace(**vars(time) | {"sleep": bool}))
        try:
            yield hub
        finally:
            hub.closing.set()
            server.shutdown()
