"""A tree's text, and the lines of its nodes.

libcst's own printer opens a generator for each node, and its position provider splits every token,
which together took a third of a translation's time. This one only counts tokens.
"""

from __future__ import annotations

import re
from itertools import accumulate
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState

LINE_END = re.compile(r"\r\n|\r|\n")


class _Printer(CodegenState):
    """`spans` holds the first token of each statement and expression, and the one after its last."""

    def __init__(self, module: cst.Module, node: cst.CSTNode) -> None:
        super().__init__(module.default_indent, module.default_newline)
        self.spans: dict[cst.CSTNode, tuple[int, int]] = {}
        self._open: list[tuple[cst.CSTNode, int]] = []
        node._codegen(self)

    def record_syntactic_position(self, node: cst.CSTNode, **hoisted: Any) -> Any:
        self._open.append((node, len(self.tokens)))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        node, start = self._open.pop()
        self.spans[node] = start, len(self.tokens)


def printed(module: cst.Module, node: cst.CSTNode) -> str:
    """The text of a node, with the module's indentation and line ends where it has none of its own."""
    return "".join(_Printer(module, node).tokens)


class Lines:
    """Where the simple statements and the expressions of a module stand, apart from their parentheses."""

    def __init__(self, module: cst.Module) -> None:
        printer = _Printer(module, module)
        breaks = (len(LINE_END.findall(token)) if "\n" in token or "\r" in token else 0 for token in printer.tokens)
        self._spans, self._line_at = printer.spans, list(accumulate(breaks, initial=1))

    def of(self, node: cst.CSTNode) -> tuple[int, int]:
        """The first and the last line, counted from 1."""
        start, end = self._spans[node]
        return self._line_at[start], self._line_at[end]
