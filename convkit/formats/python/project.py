"""A file, a notebook or a folder of them, with the files that go along."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from convkit.formats.python.documents import Document, Notebook
from convkit.system.errors import ConvkitError
from convkit.system.files import check_model_file
from convkit.system.folders import files_under
from convkit.system.limits import read_whole

SUFFIXES = (".py", ".ipynb")


@dataclass(eq=False)
class Project:
    """`path` is what the user named. `others` are the files to copy, by their path under `root`."""

    path: Path
    root: Path
    documents: list[Document]
    others: list[str] = field(default_factory=list)
    unread: dict[str, str] = field(default_factory=dict)
    """Those of `others` that are code and could not be read as such, each with the reason."""

    def without(self, document: Document, reason: str) -> Project:
        """The project in which a file is only copied."""
        rest = [each for each in self.documents if each is not document]
        return Project(self.path, self.root, rest, [*self.others, document.name], self.unread | {document.name: reason})

    @cached_property
    def _modules(self) -> dict[tuple[str, ...], Document]:
        modules = {}
        for document in self.documents:
            if not isinstance(document, Notebook):
                parts = PurePosixPath(document.name).with_suffix("").parts
                modules[parts[:-1] if parts[-1] == "__init__" else parts] = document
        return modules

    @cached_property
    def is_package(self) -> bool:
        """Whether the folder is itself imported: it has an `__init__.py`, or its files import each other relatively."""
        top = [document for document in self.documents if "/" not in document.name]
        relative = (re.search(r"^\s*from +\.", document.text, re.MULTILINE) for document in top)
        return self.path.is_dir() and (any(document.name == "__init__.py" for document in top) or any(relative))

    def find(self, module: str, importer: Document) -> Document | None:
        """The file that `import module` in `importer` means, if it is one of the project's."""
        folder = PurePosixPath(importer.name).parent.parts
        level = len(module) - len(module.lstrip("."))
        parts = tuple(filter(None, module.split(".")))
        if level:
            return self._modules.get(folder[: len(folder) - level + 1] + parts)
        candidates = [folder[:depth] + parts for depth in range(len(folder), -1, -1)]
        candidates += [parts[1:]] if parts[0] == self.root.name else []
        return next((self._modules[key] for key in candidates if key in self._modules), None)


def read_project(path: Path) -> Project:
    """Parse a file, or every Python file and notebook under a folder. One that cannot be read stops only itself."""
    path = Path(os.path.abspath(path))
    if not path.is_dir():
        check_model_file(path)
        return Project(path, path.parent, [_read(path, path.name)])
    project, failures = Project(path, path, []), []
    for name in sorted(files_under(path)):
        try:
            if name.lower().endswith(SUFFIXES) and (path / name).is_file():
                project.documents.append(_read(path / name, name))
                continue
        except ConvkitError as error:
            failures.append(error)
            project.unread[name] = str(error).replace(str(path / name), name)
        project.others.append(name)
    if failures and not project.documents:
        raise failures[0]
    return project


def _read(path: Path, name: str) -> Document:
    return (Notebook if path.suffix.lower() == ".ipynb" else Document)(path, name, read_whole(path))
