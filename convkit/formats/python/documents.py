"""A `.py` file or a notebook as one module, and the way back to bytes."""

from __future__ import annotations

import ast
import copy
import json
import re
import tokenize
from bisect import bisect_right
from functools import cached_property
from pathlib import Path
from typing import Any

import libcst as cst

from convkit.formats.python.depth import check_length, measure
from convkit.formats.python.printing import LINE_END, Lines
from convkit.formats.python.scopes import Scopes
from convkit.ir.origin import Origin
from convkit.system.errors import ConvkitError, first_line
from convkit.system.limits import NOTEBOOK_MAGICS, PYTHON_DEPTH
from convkit.system.quiet import without_warnings

_CELL = re.compile(r"^__convkit_cell_(\d+)__(?:\r\n|\r|\n|$)", re.MULTILINE)
_MAGIC = re.compile(r"__convkit_magic_(\d+)__(?:; ?)?")
_SHELL = "cd|ls|ll|pwd|cat|mkdir|rmdir|rm|cp|mv|less|more|man|pip|conda|mamba|micromamba|uv"
_AUTOMAGICS = (
    f"{_SHELL}|env|set_env|run|load|(?:re|un)?load_ext|autoreload|aimport|matplotlib|pylab|config|time|timeit|prun|who"
    "|whos|reset|xdel|store|history|hist|save|alias|pushd|popd|pdb|debug|precision|pinfo|pycat|sx|system|tensorboard"
)
_MAGIC_LINE = re.compile(rf"(\s*+(?:[\w., ]++=\s*)?)([%!].*)|(\s*)(\?.*|[\w.]+\?\??\s*|(?:{_AUTOMAGICS})(?: .*)?)")
_SHELL_CELL = re.compile(rf"\s*(?:{_SHELL})(?: +(?![=+*]|[-/]=|[-/] |\(|\[)\S.*)?\s*")
"""A cell such as `ls -l`, which is also Python."""
_PROMPT = re.compile(r"^(?:>>>|\.\.\.|In \[\d+\]:| *\.\.\.:)(?: |$)", re.MULTILINE)
_TIMED = re.compile(r"%?(?:time|timeit|prun)(?: +-[nrp] ?\d+| +-[oqc])* +")
_PYTHON_CELL_MAGICS = ("%%time", "%%capture", "%%prun")


class Document:
    """A Python file. `name` is its path within the project, and `text` is what is parsed."""

    def __init__(self, path: Path, name: str, data: bytes) -> None:
        self.path, self.name, self.data = path, name, data
        self.notes: list[str] = []
        self.text = self._decode()
        self.lines = LINE_END.split(self.text)
        self.module = self._parse()

    def _decode(self) -> str:
        try:
            self.encoding, _ = tokenize.detect_encoding(iter(self.data.splitlines(keepends=True)).__next__)
            text = self.data.decode(self.encoding)
        except (SyntaxError, ValueError, LookupError) as error:
            raise ConvkitError(
                f"{self.path} is not text in its encoding: {first_line(error)}. Save it as UTF-8, or add a coding line."
            ) from error
        if "\0" in text:
            raise ConvkitError(f"{self.path} holds null bytes, so it is not Python source. Save it as UTF-8.")
        return text

    def _parse(self) -> cst.Module:
        check_length(self.text, self.path)
        self.depth, offset = measure(self.text)
        if self.depth > PYTHON_DEPTH.most:
            PYTHON_DEPTH.check(
                self.depth, f"{self._place(len(LINE_END.findall(self.text, 0, offset)) + 1)},", "Split it up."
            )
        # Python's parser goes first: its messages are better, and it refuses nesting that would overflow libcst's.
        error = _syntax_error(self.text)
        if error is None or not re.search("nested|too many levels", error.msg):
            try:
                return cst.parse_module(self.text)  # it also knows syntax that is newer than this interpreter
            except (cst.ParserSyntaxError, cst.CSTValidationError, ValueError) as refusal:
                error = error or SyntaxError(first_line(refusal), ("", getattr(refusal, "raw_line", 1), 0, ""))
        raise ConvkitError(f"{self._place(error.lineno or 1)}: syntax error: {error.msg}.")

    def _place(self, line: int) -> str:
        origin = self.origin(line)
        return ", ".join(filter(None, (str(self.path), origin.module, f"line {origin.line}")))

    @cached_property
    def scopes(self) -> Scopes:
        return Scopes(self.module)

    @cached_property
    def positions(self) -> Lines:
        return Lines(self.module)

    def origin(self, line: int) -> Origin:
        """Where a line of `text` is in the user's file."""
        return Origin(str(self.path), line, "", "".join(self.lines[line - 1 : line]).strip())

    def line_of(self, origin: Origin) -> int:
        """The reverse of `origin`."""
        return origin.line

    def readable(self, text: str) -> str:
        """`text` or its translation as a person would read it, line for line."""
        return text

    def runnable(self, text: str) -> str:
        """`text` or its translation as a module that Python can import, line for line."""
        return text

    def encode(self, text: str) -> bytes:
        """The file with its code replaced by `text`."""
        return self.data if text == self.text else text.encode(self.encoding, "backslashreplace")


class Notebook(Document):
    """The code cells end to end. A placeholder name stands for each magic and each cell's start."""

    def _decode(self) -> str:
        self.magics: list[str] = []
        self.cells: dict[int, str] = {}
        try:
            self.json = json.loads(self.data)
            sources = {
                index: "".join(cell["source"])
                for index, cell in enumerate(self.json["cells"])
                if cell["cell_type"] == "code"
            }
            "".join(sources.values()).encode()
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else first_line(error)
            raise ConvkitError(f"{self.path} is not a Jupyter notebook of format 4: {cause}.") from error
        check_length("\n".join(sources.values()), self.path)
        for index, source in sources.items():
            if not source.lstrip().startswith("%%") or source.lstrip().startswith(_PYTHON_CELL_MAGICS):
                self.cells[index] = self._masked(_as_ipython_reads(source))
            elif "torch" in source:
                magic = source.split()[0]
                self.notes.append(
                    f"{self.name}, cell {index + 1}: a {magic} cell mentions torch, and is left as it is."
                )
        text = "".join(f"__convkit_cell_{index}__\n{source}\n" for index, source in self.cells.items())
        self.starts = [number for number, line in enumerate(LINE_END.split(text), 1) if _CELL.match(line)]
        return text

    def _masked(self, source: str) -> str:
        """Only lines that Python rejects are magics: `%` may also continue an expression."""
        lines, earlier = source.split("\n"), len(self.magics)
        if _SHELL_CELL.fullmatch(source):
            self.magics.append(source)
            return f"__convkit_magic_{earlier}__"
        while (error := _syntax_error("\n".join(lines))) and error.lineno and error.lineno <= len(lines):
            at = error.lineno - 1
            if not (match := _MAGIC_LINE.fullmatch(lines[at])):
                break
            before, magic = (group for group in match.groups() if group is not None)
            while magic.endswith("\\") and at + 1 < len(lines):
                magic += "\n" + lines.pop(at + 1)
            timed, rest = _TIMED.match(magic), ""
            if timed and not before.strip() and not _syntax_error(magic[timed.end() :]):
                magic, rest = timed.group(), "; " + magic[timed.end() :]
            lines[at] = f"{before}__convkit_magic_{len(self.magics)}__{rest}"
            self.magics.append(magic)
            NOTEBOOK_MAGICS.check(len(self.magics) - earlier, self.path)  # each costs a parse of its cell
        return "\n".join(lines)

    def _unmasked(self, text: str) -> str:
        return _MAGIC.sub(lambda match: self.magics[int(match[1])], text)

    def origin(self, line: int) -> Origin:
        """The line counts from the top of its cell, and `module` names the cell."""
        if not self.starts:
            return Origin(str(self.path), line)
        at = max(0, bisect_right(self.starts, line) - 1)
        text = self._unmasked(super().origin(line).text)
        return Origin(str(self.path), line - self.starts[at], f"cell {list(self.cells)[at] + 1}", text)

    def line_of(self, origin: Origin) -> int:
        return self.starts[list(self.cells).index(int(origin.module.split()[1]) - 1)] + origin.line

    def readable(self, text: str) -> str:
        text = _CELL.sub(lambda match: f"# %% cell {int(match[1]) + 1}\n", text)
        return _MAGIC.sub(lambda match: self.magics[int(match[1])].replace("\\\n", " "), text)

    def runnable(self, text: str) -> str:
        return _MAGIC.sub(lambda match: "None; " if ";" in match[0] else "None", _CELL.sub("\n", text))

    def encode(self, text: str) -> bytes:
        if text == self.text:
            return self.data
        notebook: Any = copy.deepcopy(self.json)
        parts = _CELL.split(text)
        for index, source in zip(map(int, parts[1::2]), parts[2::2], strict=True):
            if (source := source.removesuffix("\n")) != self.cells[index]:
                cell, source = notebook["cells"][index], self._unmasked(source)
                cell["source"] = source if isinstance(cell["source"], str) else source.splitlines(keepends=True)
                cell.update(outputs=[], execution_count=None)  # they came from code that is no longer there
        indent = re.match(rb"\W*?\{\r?\n([ \t]+)", self.data)
        written = json.dumps(notebook, indent=indent[1].decode() if indent else 1, ensure_ascii=False) + "\n"
        return written.replace("\n", "\r\n" if b"\r\n" in self.data else "\n").encode("utf-8", "backslashreplace")


def _as_ipython_reads(cell: str) -> str:
    """Without the indent of its first line, and without the prompts of a pasted session."""
    indent = re.match(r"(?:[ \t]*(?:#.*)?\r?\n)*([ \t]*)", cell)
    cell = re.sub(f"(?m)^{indent[1]}", "", cell) if indent and indent[1] else cell
    return _PROMPT.sub("", cell) if cell.lstrip().startswith((">>> ", "In [")) else cell


def _syntax_error(text: str) -> SyntaxError | None:
    try:
        with without_warnings():
            ast.parse(text)
    except SyntaxError as error:
        return error
    except (RecursionError, MemoryError):
        return SyntaxError("expressions are nested too deeply")
    except ValueError as error:
        return SyntaxError(str(error))
    return None
