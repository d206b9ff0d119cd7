"""Source code and its translation side by side, linked to the selected node."""

from __future__ import annotations

import difflib
import re
from itertools import zip_longest
from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

from convkit.widgets.panel import Panel, asset, reveal

_WORD = re.compile(r"\w+|\s+|.")
_ALIGNED = 400  # pairs of lines in a changed block, up to which like lines are matched with each other


class _Lines(anywidget.AnyWidget):
    _esm = asset("elements.js") + asset("diff_view.js")
    rows: t.List[dict[str, Any]] = t.List().tag(sync=True)
    selected = t.Unicode().tag(sync=True)


class DiffView(Panel):
    """One file at a time. Selecting a node shows its line, and clicking a line selects its nodes in turn."""

    def __init__(self, state: Any = None) -> None:
        super().__init__(state, "Code", "ck-diff-view")
        self.file, self.lines = w.Dropdown(layout={"width": "auto"}), _Lines()
        self._places: dict[str, tuple[str, int]] = {}
        self.file.observe(lambda change: self._draw(), "value")
        self.follow(self._refresh, "conversion", "parity")
        self.follow(self._reveal_selected, "selected")
        t.link((self.state, "selected"), (self.lines, "selected"))
        self.fill(self.file, self.lines)

    @property
    def _files(self) -> dict[str, Any]:
        return dict(self.state.result.texts) if self.state.result else {}

    def _refresh(self) -> None:
        conversion, parity, files = self.state.conversion, self.state.parity, self._files
        nodes = [mapping.node for mapping in conversion.mappings] if conversion and files else []
        self._places = {node.name: (node.native.file, node.native.line) for node in nodes}
        target: Any = getattr(conversion, "target", None)
        for layer in parity.layers if parity is not None and files else ():
            if place := target.place(layer.origin):
                self._places[layer.name] = place
        shown = self.file.value
        self.file.options = sorted(files, key=lambda name: files[name].before == files[name].after)
        self.file.value = shown if shown in files else next(iter(self.file.options), None)
        reveal(self.file, len(files) > 1)
        self._reveal_selected()
        self._draw()

    def _reveal_selected(self) -> None:
        name, _ = self._places.get(self.state.selected, ("", 0))
        if name in self.file.options:
            self.file.value = name

    def _draw(self) -> None:
        conversion, file = self.state.conversion, self._files.get(self.file.value)
        if conversion is None or file is None:
            self.lines.rows = []
            return
        at: dict[int, list[str]] = {}
        for name, (place, line) in self._places.items():
            if place == file.name:
                at.setdefault(line, []).append(name)
        gaps = {gap.name for gap in conversion.gaps}
        rows = _rows(*(re.split(r"\r\n|\r|\n", text.rstrip("\r\n")) for text in (file.before, file.after)))
        for row in rows:
            row["nodes"] = at.get(row["left"], [])
            row["gap"] = not gaps.isdisjoint(row["nodes"])
        self.lines.rows = rows


def _rows(before: list[str], after: list[str]) -> list[dict[str, Any]]:
    """Pairs of lines, each with its number, or 0 on the side that has no such line."""
    rows = []
    for _, i, i_end, j, j_end in difflib.SequenceMatcher(None, before, after).get_opcodes():
        for left, right in _paired(before, after, range(i, i_end), range(j, j_end)):
            old, new = (lines[n] if n >= 0 else "" for lines, n in ((before, left), (after, right)))
            pieces = _pieces(old, new) if old != new else ([old], [new])
            numbers = {"left": left + 1, "right": right + 1}
            rows.append({**numbers, "before": pieces[0], "after": pieces[1], "changed": old != new})
    return rows


def _paired(before: list[str], after: list[str], left: range, right: range) -> list[tuple[int, int]]:
    """Within a changed block, each line beside the one that is most like it, in order."""
    if len(left) == len(right) or not 0 < len(left) * len(right) <= _ALIGNED:
        return list(zip_longest(left, right, fillvalue=-1))
    _, i, j = max((difflib.SequenceMatcher(None, before[i], after[j]).ratio(), i, j) for i in left for j in right)
    above = _paired(before, after, range(left.start, i), range(right.start, j))
    return [*above, (i, j), *_paired(before, after, range(i + 1, left.stop), range(j + 1, right.stop))]


def _pieces(old: str, new: str) -> tuple[list[str], list[str]]:
    """Each line cut into stretches that are by turns kept and changed."""
    words = _WORD.findall(old), _WORD.findall(new)
    pieces: tuple[list[str], list[str]] = [], []
    for tag, *ends in difflib.SequenceMatcher(None, *words, autojunk=False).get_opcodes():
        for side in (0, 1):
            text = "".join(words[side][ends[2 * side] : ends[2 * side + 1]])
            pieces[side].extend([text, ""] if tag == "equal" else ["", text])
    return pieces
