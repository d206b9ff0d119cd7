"""The translated project, and how it is written."""

from __future__ import annotations

import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from convkit.formats.python.documents import Notebook
from convkit.ir.graph import Graph
from convkit.ir.origin import Origin
from convkit.mapping.target import Runner, Target
from convkit.system.errors import ConvkitError
from convkit.translate import library
from convkit.translate.catalogue import members, namespace_name, namespaces
from convkit.translate.source import PythonSource
from convkit.translate.translation import Translation


@dataclass(frozen=True, repr=False)
class TranslatedFile:
    """A file's code before and after. For a notebook, that is its code cells end to end."""

    name: str
    before: str
    after: str

    def __repr__(self) -> str:
        return f"<TranslatedFile {self.name}>"


class PaddleCode(Target):
    """`files` holds each file's code by its name, and `helper` the source of the helper module."""

    format = "paddle"
    label = "Paddle"
    runtime = "Paddle"

    def __init__(self, source: PythonSource, translations: list[Translation]) -> None:
        self.project, self.translations = source.project, translations
        self.helper_name = f"{source.helper_module}.py"
        self.graph = Graph([], [node for t in translations for mapping in t.mappings for node in mapping.nodes], [])
        self.texts = {d.name: d.text for d in self.project.documents} | {t.document.name: t.text for t in translations}
        self.files = {
            d.name: TranslatedFile(d.name, d.readable(d.text), d.readable(self.texts[d.name]))
            for d in self.project.documents
        }

    @property
    def helper(self) -> str:
        """Empty if the code needs none."""
        return self._helper_with("")

    def place(self, origin: Origin) -> tuple[str, int] | None:
        """The file, and the line of its `before`, that an origin means."""
        document = next((each for each in self.project.documents if str(each.path) == origin.file), None)
        return (document.name, document.line_of(origin)) if document else None

    def _helper_with(self, earlier: str) -> str:
        names, tables = library.contents(earlier)
        spaces = {space for space in namespaces() if namespace_name(space) in tables}
        for translation in self.translations:
            names |= translation.uses.helpers
            spaces |= translation.uses.namespaces
        if not names and not spaces:
            return ""
        return library.helper_module(names, {namespace_name(space): members(space) for space in spaces})

    def _helper_folders(self) -> set[PurePosixPath]:
        """The root, and each folder whose files may be run from there, which puts only it on the path."""
        folders = {PurePosixPath()}
        for translation in self.translations:
            document, uses = translation.document, translation.uses
            folder = PurePosixPath(document.name).parent
            script = isinstance(document, Notebook) or "__main__" in document.text
            if (uses.helpers or uses.namespaces) and (script or str(folder / "__init__.py") not in self.files):
                folders.add(folder)
            elif uses.helpers or uses.namespaces:  # a package is imported from the folder above it
                folders.add(next((up for up in folder.parents if str(up / "__init__.py") not in self.files), folder))
        return folders

    def save(self, path: Path) -> Path:
        """Write into the folder `path`. A single file may also be given a new name of the same ending."""
        project = self.project
        renamed = not project.path.is_dir() and path.suffix.lower() == project.path.suffix.lower() and not path.is_dir()
        folder = path.parent if renamed else path
        contents: dict[str, bytes | Path] = {name: project.root / name for name in project.others}
        for document in project.documents:
            contents[path.name if renamed else document.name] = document.encode(self.texts[document.name])
        for place in self._helper_folders() if self.helper else ():
            name = str(place / self.helper_name)
            contents[name] = self._helper_with(_earlier_helper(folder / name)).encode()
        self._protect_source(folder, contents)
        try:
            _write_all(folder, contents, project.root)
        except OSError as error:
            raise ConvkitError(f"Cannot write {path}: {error.strerror or error}.") from error
        return path

    def save_partial(self, path: Path) -> Path:
        """As `save`: each gap is already marked by a comment above its statement."""
        return self.save(path)

    def _protect_source(self, folder: Path, contents: dict[str, Any]) -> None:
        if folder.exists() and not folder.is_dir():
            raise ConvkitError(f"Cannot write into {folder}: it is a file, and translated code goes into a folder.")
        project = self.project
        if project.path.is_dir() and folder.resolve().is_relative_to(project.path.resolve()):
            raise ConvkitError(f"Cannot write into {folder}: it is within the source, {project.path}. Name another.")
        names = (*self.files, *project.others)
        sources = {_real(project.root / name) for name in names} | {d.path.resolve() for d in project.documents}
        for name in contents:
            if _real(folder / name) in sources:
                raise ConvkitError(f"Cannot write {folder / name}: that is the source. Name another folder.")
            if (folder / name).is_dir() and not (folder / name).is_symlink():
                raise ConvkitError(f"Cannot write {folder / name}: it is a folder.")

    def runner(self, **options: Any) -> Runner:
        raise ConvkitError("Translated code is run by ck.verify, given an entry.")


def _real(path: Path) -> Path:
    """The directory entry that writing to `path` would replace."""
    return path.parent.resolve() / path.name


def _earlier_helper(path: Path) -> str:
    """A helper module that is there already: other translated files may still need what it holds."""
    if not path.is_file():
        return ""
    text = path.read_text(encoding="utf-8", errors="replace")
    if not text.startswith(library.HEADER):
        raise ConvkitError(f"Cannot write {path}: a file that this version of convkit did not write is in the way.")
    return text


def _write_all(folder: Path, contents: dict[str, bytes | Path], root: Path) -> None:
    """Write everything aside first, then swap it in; a failure puts the earlier files back."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".convkit-", dir=folder) as scratch:
        moves = []
        for index, (name, content) in enumerate(contents.items()):
            new = Path(scratch, f"new{index}")
            if isinstance(content, bytes):
                new.write_bytes(content)
                if (root / name).is_file():
                    new.chmod(new.stat().st_mode | (root / name).stat().st_mode & 0o111)
            elif content.is_symlink():
                inside = content.resolve().is_relative_to(root.resolve()) and not content.readlink().is_absolute()
                new.symlink_to(content.readlink() if inside else content.resolve())
            elif content.is_file():
                shutil.copy2(content, new)
            else:
                continue  # a socket or a pipe
            moves.append((new, folder / name, Path(scratch, f"old{index}")))
        done = []
        try:
            for new, final, old in moves:
                final.parent.mkdir(parents=True, exist_ok=True)
                if os.path.lexists(final):
                    os.replace(final, old)
                done.append((final, old))
                os.replace(new, final)
        except BaseException:
            for final, old in done:
                final.unlink(missing_ok=True)
                if os.path.lexists(old):
                    os.replace(old, final)
            raise
