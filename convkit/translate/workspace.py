"""Where verification runs the user's code: in a copy of the project, so that no relative write reaches the real one."""

from __future__ import annotations

import os
import tempfile
import traceback
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

from convkit.formats.python.documents import Document, Notebook
from convkit.formats.python.project import Project
from convkit.system.errors import ConvkitError
from convkit.system.mirror import Mirror
from convkit.system.worker import worker
from convkit.translate.probe import Job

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
    """Runs jobs whose model is built in the file `entry`. Each starts from the project's files as they are."""

    def __init__(self, project: Project, entry: Document) -> None:
        self.project, self.entry = project, entry
        self._needed: set[str] = set()

    def call(
        self,
        side: str,
        function: Callable[..., _T],
        job: Job,
        *args: Any,
        texts: Mapping[str, str],
        timeout: float | None = None,
    ) -> _T:
        """`function(job, *args)` in the worker called `side`, with the job's folders and module filled in.

        `texts` replace the project's files of those names, or add to them.
        """
        while True:
            with tempfile.TemporaryDirectory(prefix="convkit-", ignore_cleanup_errors=True) as scratch:
                mirror = Mirror(self.project.root, Path(scratch), self.project.root.name.replace(".", "_") or "project")
                placed = self._lay_out(mirror, texts, job)
                try:
                    return worker(side).call(
                        _run, mirror, self._needed, function, placed, *args, timeout=timeout, cwd=scratch
                    )
                except _FilesNeeded as failure:
                    self._needed.update(failure.args)

    def _lay_out(self, mirror: Mirror, texts: Mapping[str, str], job: Job) -> Job:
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
        return replace(job, folders=[str(each) for each in folders], module=module_name(stem))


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
