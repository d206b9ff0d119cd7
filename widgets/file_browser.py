"""Pick a file or folder on the server. Uploading is no option: the socket drops large messages."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import ipywidgets as w

from convkit import menu
from convkit.widgets.panel import field, row

_MAX_ENTRIES = 500


class FileBrowser(w.VBox):
    """A path to type, and the folder around it to click through. A folder can be the model too."""

    def __init__(self) -> None:
        self.path = w.Text(placeholder="a model file or folder on the server")
        self.entries = w.Select(rows=6)
        self.listing = field("", self.entries)
        super().__init__([row(field("Path", self.path)), row(self.listing)])
        self._folder: Path | None = None
        self.path.observe(self._list, "value")
        self.entries.observe(self._pick, "value")
        self._list()

    def _pick(self, change: Any) -> None:
        if change.new is not None:
            self.path.value = change.new

    def _list(self, change: Any = None) -> None:
        typed = Path(os.path.abspath(os.path.expanduser(self.path.value.strip())))
        folder = typed if os.path.isdir(typed) else typed.parent
        if folder == self._folder or not os.path.isdir(folder):
            return
        self._folder, title = folder, f"Folders and models in {folder.name or folder}"
        try:
            visible = sorted((p for p in folder.iterdir() if p.name[0] != "."), key=lambda p: p.name.lower())
        except OSError as error:
            visible, title = [], f"Cannot list {folder}: {error.strerror}"
        options = [(f"{path.name}/", str(path)) for path in visible if os.path.isdir(path)]
        options += [(path.name, str(path)) for path in visible if menu.is_model_file(path) and os.path.isfile(path)]
        if len(options) > _MAX_ENTRIES:
            title += f" (the first {_MAX_ENTRIES}; type the path of any other)"
        self.entries.unobserve(self._pick, "value")
        self.entries.options, self.entries.value = [("../", str(folder.parent)), *options[:_MAX_ENTRIES]], None
        self.entries.observe(self._pick, "value")
        self.listing.children[0].value = title
