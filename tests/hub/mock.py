"""A Hub on this machine, with one tiny model, that fails as it is told to."""

import contextlib
import hashlib
import http.server
import json
import re
import threading
import time
from types import SimpleNamespace

import huggingface_hub
from huggingface_hub import constants

from tests.hub.tiny import tiny

MODEL = "someone/tiny"
STALL = "stall"


def _listing(root, kind, commit):
    paths = [path for path in root.rglob("*") if path.is_file()]
    files = [{"type": "file", "path": str(p.relative_to(root)), "size": p.stat().st_size, "oid": ""} for p in paths]
    about = {"id": MODEL, "sha": commit, "siblings": [{"rfilename": file["path"]} for file in files]}
    return json.dumps(files if kind == "tree" else about).encode()


@contextlib.contextmanager
def serving(folder, monkeypatch, layers=0, **saving):
    """`hub.faults` maps a file's name to a status with an error code, or to `STALL`, which sends half of it.

    The main branch is `folder / hub.main`, at first "hub", and any other folder beside it is a revision.
    """
    tiny("bert", vocab_size=40_000, num_hidden_layers=layers).save_pretrained(folder / "hub", **saving)
    hub = SimpleNamespace(main="hub", faults={}, stalled=threading.Event(), closing=threading.Event(), sent=[])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            _, kind, revision, name = re.match(r"/(api/models/)?\w+/\w+/?(\w*)/?(\w*)/?([^?]*)", self.path).groups()
            commits = {hashlib.sha1(place.name.encode()).hexdigest(): place for place in folder.iterdir()}
            root = commits.get(revision, folder / (revision if revision not in ("", "main") else hub.main))
            path, commit = root / name, hashlib.sha1(root.name.encode()).hexdigest()
            missing = (404, "EntryNotFound" if root.is_dir() else "RevisionNotFound")
            fault = hub.faults.get(name, None if (path.is_file if kind == "resolve" else path.is_dir)() else missing)
            status, code = fault if isinstance(fault, tuple) else (200, "")
            data = b"" if status != 200 else path.read_bytes() if kind == "resolve" else _listing(root, kind, commit)
            self.send_response_only(status)
            headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha1(data).hexdigest(), "X-Error-Code": code}
            for key, value in (headers | {"Content-Length": len(data)}).items():
                self.send_header(key, value)
            self.end_headers()
            return name, data, fault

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
        monkeypatch.setattr("transformers.utils.hub._hf_api", huggingface_hub.HfApi(address))
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(huggingface_hub.file_download, "time", SimpleNamespace(**vars(time) | {"sleep": bool}))
        try:
            yield hub
        finally:
            hub.closing.set()
            server.shutdown()
