"""The installed Netron, packed to travel over the widget's own connection.

Netron's server would need a second port, and its page calls outside hosts and expires. So its
modules are loaded into a sandboxed frame whose policy allows no network, under a host of ours.
"""

from __future__ import annotations

import gzip
import json
import re
from functools import cache
from importlib import resources

from convkit.widgets.panel import asset

_MODULES = (
    "base",
    "browser",
    "view",
    "grapher",
    "dagre",
    "zip",
    "tar",
    "json",
    "text",
    "protobuf",
    "flatbuffers",
    "xml",
)
_ONNX = ("onnx.js", "onnx-proto.js", "onnx-metadata.json")
_POLICY = (
    "default-src 'none'; script-src 'unsafe-inline' blob:; worker-src blob:; "
    "style-src 'unsafe-inline'; img-src data: blob:"
)


@cache
def bundle() -> bytes:
    """Gzipped JSON: the frame's page, and Netron's files by name."""
    folder = resources.files("netron")

    def read(name: str) -> str:
        return folder.joinpath(name).read_text(encoding="utf-8")

    head = (
        f'<head><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        f"<style>{read('grapher.css')}</style><script>{asset('netron_frame.js')}</script>"
    )
    page = re.sub(r'<link [^>]*>|<script [^>]*></script>|<meta http-equiv="Content-Sec[^>]*>', "", read("index.html"))
    page = page.replace("<head>", head, 1).replace("</head>", f"<style>{asset('netron_frame.css')}</style></head>", 1)
    files = {name: read(name) for name in (*(f"{module}.js" for module in _MODULES), *_ONNX)}
    # Netron writes shapes in CJK brackets, which most fonts lack.
    files["view.js"] = files["view.js"].replace(r"\u3008", " [").replace(r"\u3009", "]")
    # It waits three frames before it measures text. Here no font has to load, and a selection should show at once.
    files["view.js"] = files["view.js"].replace(" window.requestAnimationFrame(", " queueMicrotask(")
    return gzip.compress(json.dumps({"page": page, "files": files}).encode(), compresslevel=6)
