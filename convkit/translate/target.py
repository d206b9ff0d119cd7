"""The translated project, and how it is written."""

from __future__ import annotations

import re
import shutil
import warnings
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from convkit.formats.python.documents import Notebook
from convkit.ir.graph import Graph
from convkit.ir.origin import Origin
from convkit.mapping.target import Target
from convkit.system.errors import ConvkitError, ConvkitWarning
from convkit.system.writer import Staging, check_ending, writing
from convkit.translate import library
from convkit.translate.catalogue import members, namespace_name, namespaces
from convkit.translate.source import PythonSource
from convkit.translate.translation import Translation

_OUT = re.compile(r"""[(,]\s*(#.*\s*)*out\s*=[^=]|["']out["']""")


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
    saves_partial = True  # each gap is marked by a comment above its statement

    def __init__(self, source: PythonSource, translations: list[Translation]) -> None:
        self.project, self.translations = source.project, translations
        self.helper_name = f"{source.helper_module}.py"
        self.mappings = [mapping for translation in translations for mapping in translation.mappings]
        self.graph = Graph([], [node for mapping in self.mappings for node in mapping.nodes], [])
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
        is_unsure = "deliver" in names  # as in a module from the time when all helpers took `out=`
        if (spaces or "op" in library.needed(names)) and (is_unsure or any(map(_OUT.search, self.texts.values()))):
            names.add(library.OUT)
        return library.helper_module(names, {namespace_name(space): members(space) for space in spaces})

    def _helper_folders(self) -> set[PurePosixPath]:
        """The root, and each folder whose files may be run from there, which puts only it on the path."""
        folders = {PurePosixPath()}
        for document in (each.document for each in self.translations if each.uses.helpers or each.uses.namespaces):
            folder = PurePosixPath(document.name).parent
            is_script = isinstance(document, Notebook) or "__main__" in document.text
            # A package is imported from the folder above it.
            outside = (up for up in (folder, *folder.parents) if str(up / "__init__.py") not in self.files)
            folders.add(folder if is_script else next(outside, folder))
        return folders

    def save(self, path: Path, sources: Collection[Path] = ()) -> Path:
        """Write into the folder `path`. A single file may also be given a new name of the same ending."""
        project = self.project
        endings = () if project.path.is_dir() else (project.path.suffix.lower(),)
        check_ending(path, "translated code", *endings)
        renamed = path.suffix.lower() in endings and not path.is_dir()
        folder = path.parent if renamed else path
        if not endings and folder.resolve().is_relative_to(project.path.resolve()):
            raise ConvkitError(f"Cannot write into {folder}: it is within the source, {project.path}. Name another.")
        if renamed and path.name == self.helper_name:
            raise ConvkitError(f"Cannot write {path}: the helpers go by that name.")
        for name, reason in project.unread.items():
            if b"torch" in (project.root / name).read_bytes():
                warnings.warn(f"{name} uses torch, and is copied as it is. {reason}", ConvkitWarning, stacklevel=3)
        with writing(folder, sources=sources) as staging:
            for name in project.others:
                _copy(project.root / name, _made_room(staging.new / name), project.root)
            for document in project.documents:
                new = _made_room(staging.new / (path.name if renamed else document.name))
                new.write_bytes(document.encode(self.texts[document.name]))
                if document.path.is_file():
                    new.chmod(new.stat().st_mode | document.path.stat().st_mode & 0o111)
            for place in self._helper_folders() if self.helper else ():
                name = str(place / self.helper_name)
                (staging.new / name).write_bytes(self._helper_with(_earlier_helper(staging, name)).encode())
        return path


def _made_room(path: Path) -> Path:
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _copy(file: Path, new: Path, root: Path) -> None:
    if file.is_symlink():
        inside = file.resolve().is_relative_to(root.resolve()) and not file.readlink().is_absolute()
        new.symlink_to(file.readlink() if inside else file.resolve())
    elif file.is_file():  # not a socket or a pipe
        shutil.copy2(file, new)


def _earlier_helper(staging: Staging, name: str) -> str:
    """A helper module that is there already: other translated files may still need what it holds."""
    path = staging.folder / name
    if not path.is_file():
        return ""
    text = path.read_text(encoding="utf-8", errors="replace")
    calls = [f"compat.{helper}(".encode() for helper in library.retired(text)]
    for file in (*path.parent.rglob("*.py"), *path.parent.rglob("*.ipynb")) if calls else ():
        stays = not (staging.new / file.relative_to(staging.folder)).exists()
        if stays and file.is_file() and any(call in file.read_bytes() for call in calls):
            raise ConvkitError(f"Cannot replace {path}: {file.name} needs an earlier release's. Name another folder.")
    if library.is_unsealed(text):
        shutil.copy2(path, staging.new / f"{name}.orig")
        staging.claim([f"{name}.orig"], {})
        warnings.warn(f"{path} may have been edited, so it is kept as {path.name}.orig.", ConvkitWarning, stacklevel=4)
    elif not library.is_unedited(text):
        raise ConvkitError(
            f"Cannot replace {path}: it was edited, or convkit did not write it. Move it, or name another folder."
        )
    return text
