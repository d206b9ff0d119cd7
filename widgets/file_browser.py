"""Pick a file or folder on the server. Uploading is no option: the socket drops large messages."""

from __future__ import annotations

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ipywidgets as w

from convkit import menu
from convkit.widgets.panel import field, offer

_MAX_ENTRIES = 500


class FileBrowser(w.HBox):
    """A path to type, and the folder around it to choose from. A folder can be the model too."""

    def __init__(self, title: str = "Path", wanted: Callable[[Path], bool] = menu.is_model_file) -> None:
        self.path = w.Text(placeholder="a path on the server")
        self.entries = w.Dropdown()
        self._wanted = wanted
        super().__init__([field(title, self.path), field("Browse", self.entries, "120px")])
        self.add_class("ck-files")
        self.path.observe(self.refresh, "value")
        self.entries.observe(self._pick, "value")
        self.refresh()

    def _pick(self, change: Any) -> None:
        if change.new:
            self.path.value = change.new
            self.refresh()

    def refresh(self, change: Any = None) -> None:
        """List the folder as it is now."""
        typed = Path(os.path.abspath(os.path.expanduser(self.path.value.strip())))
        folder = typed if os.path.isdir(typed) else typed.parent
        title = f"in {folder.name or folder}"
        try:
            visible = sorted((p for p in folder.iterdir() if p.name[0] != "."), key=lambda p: p.name.lower())
        except (OSError, ValueError) as error:
            visible, title = [], f"{folder.name}: {getattr(error, 'strerror', error)}"
        options = [(f"{path.name}/", str(path)) for path in visible if os.path.isdir(path)]
        options += [(path.name, str(path)) for path in visible if self._wanted(path) and os.path.isfile(path)]
        if len(options) > _MAX_ENTRIES:
            options[_MAX_ENTRIES:] = [("type the path of any other", "")]
        offer(self.entries, [(title, ""), ("../", str(folder.parent)), *options], "")
