"""What an example became, as text."""

from __future__ import annotations

import re
import textwrap

from convkit.mapping.conversion import Conversion
from convkit.mapping.source import GraphSource
from convkit.report.code import node_lines

_SCAFFOLD = re.compile(r"import |class Example\(|    def |        super\(\)\.__init__\(\)$|$")


def listing(conversion: Conversion) -> str:
    """The target's nodes as statements; for source code, the translated lines."""
    if not isinstance(conversion.source, GraphSource):
        return _lines(conversion, "after")
    return node_lines([node for mapping in conversion.mappings for node in mapping.nodes]) or "no node"


def original(conversion: Conversion) -> str:
    """The lines of an example that is source code, else nothing."""
    return "" if isinstance(conversion.source, GraphSource) else _lines(conversion, "before")


def _lines(conversion: Conversion, side: str) -> str:
    """Without the module that is built round every example."""
    (file,) = conversion.target.files.values()  # type: ignore[attr-defined]
    return textwrap.dedent("\n".join(line for line in getattr(file, side).split("\n") if not _SCAFFOLD.match(line)))
