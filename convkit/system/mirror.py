"""A copy of a folder that is made as it is used, for code that may read it and must not change it.

Links would let writes through, and a full copy of a data set takes too long. So only small files
are copied at the start. Any other appears as an empty placeholder once Python looks for it, and gets
its contents once Python opens it. Folders above the root are mirrored too, which keeps `../` inside.
This hooks into the interpreter, so it is for child processes only. It is no sandbox: absolute paths
lead where they always did.
"""

from __future__ import annotations

import builtins
import io
import os
import shutil
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from itertools import islice
from pathlib import Path
from typing import Any

_FIRST_ENTRIES, _FIRST_BYTES = 1000, 32 << 20
_READ_IN_PLACE_BYTES = 64 << 20
_lock = threading.RLock()
_active: Mirror | None = None


class Mirror:
    """`root` lies under `scratch` as `real` lies in the file system, but is called `name`."""

    def __init__(self, real: Path, scratch: Path, name: str) -> None:
        self.real, self.scratch = real, scratch.resolve()
        self.root = self.scratch.joinpath(*real.parent.parts[1:], name)
        self._known: set[Path] = set()
        self._listed: set[Path] = set()
        self._removed: set[Path] = set()
        self._placeholders: dict[int, Path] = {}  # by inode, which a rename keeps
        self._busy = False

    def leave_unlisted(self, folder: Path) -> None:
        """Show only what `folder` holds already to code that lists it."""
        self._listed.add(folder)

    @contextmanager
    def filling(self) -> Iterator[None]:
        """Serve this process's use of the mirror, and afterwards forget the modules imported from it."""
        global _active
        _install()
        self._copy_first()
        _active, known = self, sys.modules.copy()
        try:
            yield
        finally:
            _active = None
            for name, module in [item for item in sys.modules.copy().items() if known.get(item[0]) is not item[1]]:
                if str(getattr(module, "__dict__", {}).get("__file__")).startswith(str(self.scratch)):
                    del sys.modules[name]

    def fetch(self, name: str) -> None:
        """Copy the file at `name`, a path from the root, or make the folder that it would be in."""
        self.serve(self._copy, self.root / name)

    def lacks(self, name: str) -> bool:
        """Whether code that Python does not see into would miss the file at `name`, or its folder."""

        def check(path: Path) -> bool:
            had_folder = path.parent.is_dir()
            return self._original(path) is not None or path.parent.is_dir() != had_folder

        return bool(self.serve(check, self.root / name))

    def serve(self, action: Callable[[Path], Any], given: Any) -> Any:
        """`action` on a path inside the mirror. The code's own call reports whatever is wrong with the path."""
        if not isinstance(given, (str, bytes, os.PathLike)):
            return None
        with _lock:
            if self._busy:
                return None
            self._busy = True
            try:
                path = os.path.abspath(os.fsdecode(given))
                return action(Path(path)) if path.startswith(f"{self.scratch}{os.sep}") else None
            except (OSError, ValueError):
                return None
            finally:
                self._busy = False

    def _counterpart(self, path: Path) -> Path:
        if path.is_relative_to(self.root):
            return self.real / path.relative_to(self.root)
        return self.real.anchor / path.relative_to(self.scratch)

    def _reach(self, path: Path) -> None:
        """Make `path` exist if the real one does, unless the code has since removed it."""
        if path in self._known or path == self.scratch or not self._removed.isdisjoint(path.parents):
            return
        self._reach(path.parent)
        self._known.add(path)
        real = self._counterpart(path)
        if os.path.lexists(path) or real == self.scratch:
            return
        if real.is_dir():
            path.mkdir()
        elif real.is_file():
            path.touch()
            os.utime(path, ns=(0, 0))  # any write, from C too, changes this
            self._placeholders[path.stat().st_ino] = real

    def _original(self, path: Path) -> Path | None:
        """The real file, if `path` is a placeholder for it."""
        self._reach(path)
        found = path.stat() if path.is_file() else None
        return self._placeholders.get(found.st_ino) if found and not found.st_mtime_ns else None

    def _large_original(self, path: Path) -> Path | None:
        real = self._original(path)
        return real if real and real.stat().st_size > _READ_IN_PLACE_BYTES else None

    def _copy(self, path: Path) -> None:
        if real := self._original(path):
            try:
                shutil.copy2(real, path)
            except OSError:
                path.unlink()  # half a file would be read as if it were whole
                raise
            self._placeholders.pop(path.stat().st_ino)

    def _list(self, folder: Path) -> None:
        self._reach(folder)
        if folder not in self._listed:
            self._listed.add(folder)
            for name in os.listdir(self._counterpart(folder)):
                self._reach(folder / name)

    def _remove(self, path: Path) -> None:
        self._reach(path)
        self._removed.add(path)

    def _move(self, path: Path) -> None:
        self._reach(path)
        if path.is_dir():
            self._list(path)
            for child in list(path.iterdir()):
                self._move(child)

    def _copy_first(self) -> None:
        """Copy the small files near the root, for libraries that open them in C."""
        folders, entries, room = deque([self.root]), _FIRST_ENTRIES, _FIRST_BYTES
        while folders and entries:
            folder = folders.popleft()
            with suppress(OSError), os.scandir(self._counterpart(folder)) as found:
                for entry in islice(found, entries):
                    entries -= 1
                    self._reach(folder / entry.name)
                    if entry.is_dir() and not entry.name.startswith("."):
                        folders.append(folder / entry.name)
                    elif entry.is_file() and entry.stat().st_size <= room:
                        room -= entry.stat().st_size
                        self._copy(folder / entry.name)


# By audit event, what each of its first arguments needs.
_EVENTS: dict[str, tuple[Callable[[Mirror, Path], None] | None, ...]] = {
    **dict.fromkeys(("open", "os.truncate", "os.utime", "sqlite3.connect", "ctypes.dlopen"), (Mirror._copy,)),
    **dict.fromkeys(("os.listdir", "os.scandir", "os.rmdir"), (Mirror._list,)),
    **dict.fromkeys(("os.chdir", "os.mkdir", "os.remove", "os.chmod"), (Mirror._reach,)),
    **dict.fromkeys(("os.link", "os.symlink"), (Mirror._copy, Mirror._reach)),
    "os.rename": (Mirror._move, Mirror._move),
    "shutil.rmtree": (Mirror._remove,),
    "import": (None, Mirror._copy),
}


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if event not in _EVENTS or (mirror := _active) is None:
        return
    truncates = event == "open" and args[2] & os.O_TRUNC
    for action, path in zip((Mirror._reach,) if truncates else _EVENTS[event], args, strict=False):
        if action is not None:
            here = path is None and action is Mirror._list
            mirror.serve(action.__get__(mirror), "." if here else path)


def _looking(function: Callable[..., Any]) -> Callable[..., Any]:
    """These raise no audit event. They are told about the real file, whose size is right."""

    @wraps(function)
    def look(path: Any, *args: Any, **kwargs: Any) -> Any:
        mirror = _active if kwargs.get("dir_fd") is None else None
        return function((mirror and mirror.serve(mirror._original, path)) or path, *args, **kwargs)

    for supporting in (os.supports_fd, os.supports_dir_fd, os.supports_follow_symlinks):
        if function in supporting:
            supporting.add(look)
    return look


@cache
def _install() -> None:
    plain_open = builtins.open

    @wraps(plain_open)
    def open_large_in_place(file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        mirror = _active if set(mode) <= set("rbt") else None
        return plain_open((mirror and mirror.serve(mirror._large_original, file)) or file, mode, *args, **kwargs)

    sys.addaudithook(_audit)
    builtins.open = io.open = open_large_in_place
    os.stat, os.lstat, os.access = _looking(os.stat), _looking(os.lstat), _looking(os.access)
