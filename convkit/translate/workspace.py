"""Where verification runs the user's code: in a copy of the project, so that no relative write reaches the real one."""

from __future__ import annotations

import ast
import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import numpy as np

from convkit.comparison.options import VerifyOptions
from convkit.formats.python.documents import Document, Notebook
from convkit.mapping.conversion import Conversion, map_along
from convkit.system.errors import ConvkitError
from convkit.system.files import as_path, check_model_file
from convkit.system.mirror import Mirror
from convkit.system.worker import worker
from convkit.translate.names import Names
from convkit.translate.probe import ENTRY, Job
from convkit.translate.source import PythonSource
from convkit.translate.target import PaddleCode

DEFAULT_TIMEOUT = 600
"""Seconds for each side: a crash in a library may hang rather than end its process."""
_T = TypeVar("_T")


def module_name(stem: str) -> str:
    """What the file at `stem`, a path without its ending, is imported as."""
    return stem.removesuffix("/__init__").replace("/", ".")


def runnable_name(document: Document) -> str:
    """Python imports only files that end in `.py`, with no other dot."""
    path = PurePosixPath(document.name)
    suffix = "_notebook.py" if isinstance(document, Notebook) else ".py"
    return str(path.with_name(path.stem.replace(".", "_") + suffix))


class Workspace:
    """Runs the model that the `entry` of some options builds. Each run starts from the project's files as they are."""

    def __init__(self, conversion: Conversion, how: VerifyOptions, **work: Any) -> None:
        """`work` is what the job does beside one call of the model."""
        source = conversion.source
        assert isinstance(source, PythonSource)
        self.conversion, self.project, self.timeout = conversion, source.project, how.timeout or DEFAULT_TIMEOUT
        self.entry, expression = _entry(source, how.entry or source.entry)
        weights = None if how.weights is None else as_path(how.weights).resolve()
        if weights:
            check_model_file(weights)
        args, kwargs = _arguments(source, source.inputs if how.inputs is None else how.inputs)
        self.job = Job(expression, args, kwargs, weights, **work)
        self._needed: set[str] = set()

    def translated(self) -> dict[str, str]:
        """The Paddle code by file. It includes the entry, if that uses torch itself, as in `Net(act=nn.GELU)`."""
        conversion, document, expression = self.conversion, self.entry, self.job.expression
        names, scopes = Names(self.project, document), document.scopes
        used = {node.id for node in ast.walk(ast.parse(expression)) if isinstance(node, ast.Name)}
        imported = (names.imported(binding.imported) for name in used for binding in scopes.final(scopes.top, name))
        if any(name.startswith("torch") for name in imported):
            text = f"{document.runnable(document.text)}\n{ENTRY} = lambda: ({expression})\n"
            extended = Document(document.path, document.name, text.encode(getattr(document, "encoding", "utf-8")))
            documents = [extended if each is document else each for each in self.project.documents]
            source = PythonSource(replace(self.project, documents=documents))
            conversion = map_along(conversion.way, source, conversion.options)
            if len(conversion.gaps) > len(self.conversion.gaps):
                conversion.require_complete()
        target = conversion.target
        assert isinstance(target, PaddleCode)
        return target.texts | {target.helper_name: target.helper}

    def call(self, side: str, function: Callable[..., _T], *args: Any, texts: Mapping[str, str]) -> _T:
        """`function(job, *args)` in the worker called `side`. `texts` replace the project's files, or add to them."""
        while True:
            with tempfile.TemporaryDirectory(prefix="convkit-", ignore_cleanup_errors=True) as scratch:
                mirror = Mirror(self.project.root, Path(scratch), self.project.root.name.replace(".", "_") or "project")
                job = self._lay_out(mirror, texts)
                try:
                    return worker(side).call(
                        _run, mirror, self._needed, function, job, *args, timeout=self.timeout, cwd=scratch
                    )
                except _FilesNeeded as failure:
                    self._needed.update(failure.args)

    def _lay_out(self, mirror: Mirror, texts: Mapping[str, str]) -> Job:
        documents, root = {each.name: each for each in self.project.documents}, mirror.root
        files = {name: text.encode() for name, text in texts.items() if name not in documents}
        for name, document in documents.items():
            text = document.runnable(texts.get(name, document.text))
            files[runnable_name(document)] = text.encode(getattr(document, "encoding", "utf-8"))
        for name, data in files.items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(data)
        stem = runnable_name(self.entry).removesuffix(".py")
        folders = [root, (root / stem).parent]
        if self.project.is_package:
            mirror.leave_unlisted(root.parent)  # or the project's neighbours would hide installed packages
            folders, stem = [*folders, root.parent], f"{root.name}/{stem}"
        return replace(self.job, folders=[str(each) for each in folders], module=module_name(stem))


def _entry(source: PythonSource, entry: Any) -> tuple[Document, str]:
    documents = source.project.documents
    example = f'entry="{PurePosixPath(documents[0].name).stem if len(documents) == 1 else "model"}:Net(10)"'
    if not isinstance(entry, str) or not entry.strip():
        raise ConvkitError(f"To verify {source.name}, name the model to build, as in {example}. That runs its code.")
    module, colon, expression = entry.partition(":")
    if not colon or "(" in module:
        module, expression = "", entry
    names = {d: (d.name, name := str(PurePosixPath(d.name).with_suffix("")), module_name(name)) for d in documents}
    found = [document for document in documents if module.strip() in names[document] or not module]
    unread = (why for name, why in source.project.unread.items() if module_name(name.rpartition(".")[0]) == module)
    if not found and (reason := next(unread, "")):
        raise ConvkitError(f"The entry {entry!r} names a file that was not translated. {reason}")
    if len(found) != 1:
        listed = ", ".join(spellings[2] for spellings in list(names.values())[:10])
        raise ConvkitError(f"The entry {entry!r} names no file of {source.name}, which has {listed}. Write {example}.")
    try:
        ast.parse(expression.strip(), mode="eval")
    except (SyntaxError, ValueError) as error:
        raise ConvkitError(
            f"The entry {entry!r} for {source.name} is no Python expression. Write {example}."
        ) from error
    return found[0], expression.strip()


def _arguments(source: PythonSource, inputs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """One array or tensor, a tuple of arguments, or a dict of keywords."""

    def plain(value: Any) -> Any:
        if hasattr(value, "detach"):
            return value.detach().cpu().numpy()
        if isinstance(value, Mapping):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list) and value and not any(hasattr(item, "shape") for item in value):
            array = np.array(value)
            return array.astype("float32") if array.dtype == np.float64 else array
        if isinstance(value, (tuple, list)):
            return (tuple if isinstance(value, tuple) else list)(map(plain, value))
        return value

    if inputs is None:
        raise ConvkitError(
            f"To verify {source.name}, pass inputs: an array, a tuple of arguments or a dict of keywords."
        )
    try:
        given = plain(inputs)
    except (ValueError, TypeError) as error:
        raise ConvkitError(f"The inputs for {source.name} are not arrays: {error}") from error
    if isinstance(given, dict):
        return (), given
    return tuple(given) if isinstance(given, (tuple, list)) else (given,), {}


class _FilesNeeded(ConvkitError):
    """The code failed while it held the names of files that were not copied yet."""


def _run(mirror: Mirror, needed: set[str], function: Callable[..., _T], *args: Any) -> _T:
    with mirror.filling():
        for name in needed:
            mirror.fetch(name)
        try:
            return function(*args)
        except Exception as error:
            # A library that opens files in C, as h5py does, gives the mirror no notice.
            if missed := {name for name in _strings(error) if name not in needed and mirror.lacks(name)}:
                raise _FilesNeeded(*missed) from error
            raise


def _strings(error: BaseException) -> Iterator[str]:
    """The strings and paths that the code had at hand where it failed."""
    for frame, _ in traceback.walk_tb((error.__cause__ or error).__traceback__):
        for value in (*frame.f_locals.values(), *frame.f_code.co_consts):
            if isinstance(value, (str, Path)):
                yield os.fspath(value)
