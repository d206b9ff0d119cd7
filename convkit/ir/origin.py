"""Where in the user's code a node came from."""

from __future__ import annotations

import linecache
import os
from dataclasses import dataclass


@dataclass(frozen=True)
class Origin:
    """A file, a 1-based line with its text, and the path of the module that ran it.

    Formats that record no source line leave `file` empty and `line` 0.
    """

    file: str = ""
    line: int = 0
    module: str = ""
    text: str = ""

    @classmethod
    def at(cls, file: str, line: int, module: str = "") -> Origin:
        """An origin whose text is read now, so that later edits do not change it."""
        return cls(file, line, module, linecache.getline(file, line).strip())

    @property
    def location(self) -> str:
        """`model.py:41`, or `cell:3` for a notebook cell."""
        if not self.file:
            return ""
        in_cell = "ipykernel_" in self.file or self.file.startswith("<ipython-input")
        name = "cell" if in_cell else os.path.basename(self.file)
        return f"{name}:{self.line}" if self.line else name

    def context(self, around: int = 3) -> list[tuple[int, str]]:
        """The numbered lines around this one, or this one alone if the file has changed."""
        lines = linecache.getlines(self.file) if self.line else []
        if self.line > len(lines) or not lines or lines[self.line - 1].strip() != self.text:
            return [(self.line, self.text)] if self.text else []
        first, last = max(1, self.line - around), min(len(lines), self.line + around)
        return [(number, lines[number - 1].rstrip()) for number in range(first, last + 1)]

    def __str__(self) -> str:
        return "  ".join(part for part in (self.location, self.module) if part)
