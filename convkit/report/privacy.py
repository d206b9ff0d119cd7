"""What a report leaves out, since it is sent to others: where files lie, and the text around a statement."""

from __future__ import annotations

import html
import io
import os
import re
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from markupsafe import escape

from convkit.ir.origin import Origin

_PATH = re.compile(r"""(?<![\w./\\)\]-])(?:/|[A-Za-z]:[\\/])[^\s'"<>,;:()]+""")
_FRAME = re.compile(r'(^ *File ".*", line \d+.*)(\n {4}.*)+', re.MULTILINE)
_RULE_LINE = re.compile(r"(fix the rule at .*?:\d+): .*")
_TEXT = re.compile(r"(?<=>)[^<]+")


class Redactor:
    """Cuts paths down to their last part, and drops comments and the lines of rules."""

    def __init__(self, origins: Iterable[Origin], files: Iterable[Path]) -> None:
        origins = set(origins)
        paths = {origin.file: origin.location.rpartition(":")[0] or origin.location for origin in origins}
        paths = {str(file): file.name for file in files} | {k: v for k, v in paths.items() if os.path.isabs(k)}
        # The pattern for any path stops at a space, so the folders that are known come first.
        folders = {f"{up}{os.sep}": "" for path in paths for up in Path(path).parents if " " in str(up)}
        swaps = {origin.text: _statement(origin.text) for origin in origins if "#" in origin.text} | folders | paths
        self.swaps = sorted(swaps.items(), key=lambda swap: -len(swap[0]))

    def text(self, text: str) -> str:
        if "#" in text or os.sep in text:
            for old, new in self.swaps:
                text = text.replace(old, new)
        return _PATH.sub(_last_part, _RULE_LINE.sub(r"\1", _FRAME.sub(r"\1", text)))

    def data(self, data: Any) -> Any:
        if isinstance(data, dict):
            return {key: self.data(item) for key, item in data.items()}
        if isinstance(data, list):
            return [self.data(item) for item in data]
        return self.text(data) if isinstance(data, str) else data

    def page(self, markup: str) -> str:
        def redacted(match: re.Match[str]) -> str:
            text = html.unescape(match[0])
            return match[0] if (cut := self.text(text)) == text else str(escape(cut))

        return _TEXT.sub(redacted, markup)


def _last_part(match: re.Match[str]) -> str:
    """Exporters name nodes as in `/encoder/layer.0/Add`, so only what starts in a real folder counts as a path."""
    root, top, *rest = (*Path(match[0]).parts, "")
    return Path(match[0]).name if rest[1:] and os.path.isdir(os.path.join(root, top)) else match[0]


def _statement(line: str) -> str:
    with suppress(tokenize.TokenError, SyntaxError):  # the line may be part of a longer statement
        for token in tokenize.generate_tokens(io.StringIO(line).readline):
            if token.type == tokenize.COMMENT:
                return line[: token.start[1]].rstrip()
    return line
