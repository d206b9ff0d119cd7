"""The one way in which results reach the disk: written aside, then moved into place.

A failure or an interrupt leaves the old result or the new one. So does a kill, if one rename
decides between them; a kill between several renames leaves each file whole, and the next save
into that folder makes the remaining moves. That save also clears whatever a dead one left.
"""

from __future__ import annotations

import hashlib
import os
import shutil
import signal
import threading
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from convkit.system.errors import ConvkitError

_PREFIX = ".convkit-save-"
_STOPS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGINT") if hasattr(signal, name)]
_ENDINGS = {
    *(".onnx", ".ort", ".mnn", ".tflite", ".pb", ".gguf", ".mlmodel", ".engine", ".pdmodel", ".pdiparams", ".pdparams"),
    *(".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".h5", ".pkl", ".npy", ".npz"),
    *(".py", ".ipynb", ".json", ".html", ".htm", ".pdf", ".zip"),
}
_Move = tuple[Path, Path]


@dataclass(frozen=True)
class Staging:
    """Files put under `new` go to the same places under `folder`."""

    folder: Path
    new: Path
    scratch: Path
    obsolete: list[str] = field(default_factory=list)
    """Files of `folder` to remove afterwards."""

    @property
    def interim(self) -> Path:
        """Like `new`, but moved first: for a stand-in that stays usable while the other files change."""
        return self.scratch / "interim"

    def claim(self, names: Collection[str], earlier: Mapping[str, str]) -> dict[str, str]:
        """The digests of these new files, which may replace only what `earlier` has the digest of.

        Unedited files of `earlier` that have no successor become obsolete.
        """
        digests = {name: digest(self.new / name) for name in names}
        for name, new in digests.items():
            if os.path.lexists(self.folder / name) and digest(self.folder / name) not in (new, earlier.get(name, new)):
                why = "it was edited after convkit wrote it" if name in earlier else "convkit has no record of it"
                raise ConvkitError(f"Cannot replace {self.folder / name}: {why}. Move it, or name another folder.")
        left = (name for name in earlier if name == Path(name).name and name not in digests)
        self.obsolete.extend(name for name in left if digest(self.folder / name) == earlier[name] != "")
        return digests


def digest(path: Path) -> str:
    """The SHA-256 of a file; empty if there is none."""
    if not path.is_file():
        return ""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def check_ending(path: Path, what: str, *endings: str) -> None:
    """Refuse a name that promises another format than `what`, whose own `endings` are given."""
    if path.suffix.lower() in _ENDINGS.difference(endings) and not path.is_dir():
        advice = f"End it in {' or '.join(endings)}" if endings else "Name a folder"
        raise ConvkitError(f"Cannot save {what} as {path}: {path.suffix} means another format. {advice}.")


@contextmanager
def staged(path: Path, sources: Collection[Path] = ()) -> Iterator[Path]:
    """`writing`, for one file. If `path` is a link, the file behind it is replaced."""
    path = Path(os.path.realpath(path))
    with writing(path.parent, path.name, sources) as staging:
        yield staging.new / path.name


def write_text(path: Path, text: str, sources: Collection[Path] = ()) -> Path:
    """Replace a text file."""
    with staged(path, sources) as scratch:
        scratch.write_text(text, encoding="utf-8", errors="backslashreplace")
    return path


@contextmanager
def writing(folder: Path, main: str = "", sources: Collection[Path] = ()) -> Iterator[Staging]:
    """Write files into `folder` together, the one called `main` last, and never over one of `sources`."""
    shown = folder / main
    try:
        folder = Path(os.path.realpath(folder))
        # What does not exist yet arrives whole, by one rename.
        base = next(each for each in (folder, *folder.parents) if each.exists())
        if not base.is_dir():
            raise ConvkitError(f"Cannot write {shown}: {base} is a file, not a folder.")
        name = f"{_PREFIX}{hashlib.sha256(os.fsencode(folder / main)).hexdigest()[:12]}.lock"
        for lock in (*filter(os.path.exists, (above / name for above in base.parents)), *base.glob(f"{_PREFIX}*.lock")):
            with suppress(OSError), _turn(lock, wait=False):
                pass
        with ExitStack() as held, _turn(base / name, wait=True) as scratch:
            scratch.mkdir(0o700)
            staging = Staging(folder, scratch / "new" / folder.relative_to(base), scratch)
            staging.new.mkdir(parents=True)
            staging.interim.mkdir()
            yield staging
            (scratch / "main").write_bytes(os.fsencode((folder / main).relative_to(base)))
            moves = _plan(scratch)
            _prepare(moves, sources)
            held.enter_context(_signals_held())
            _commit(moves, scratch)
            for stale in staging.obsolete:
                with suppress(OSError):
                    (folder / stale).unlink()
    except OSError as error:
        raise ConvkitError(f"Cannot write {shown}: {error.strerror or error}.") from error


@contextmanager
def _turn(lock: Path, wait: bool) -> Iterator[Path]:
    """Own the scratch folder that goes with `lock`, once what a dead owner left in it is settled."""
    from filelock import FileLock

    scratch = lock.with_suffix("")
    with FileLock(lock, timeout=-1 if wait else 0):
        try:
            _resume(scratch)
            shutil.rmtree(scratch, ignore_errors=True)
            yield scratch
        finally:
            if not os.path.exists(scratch / "committed"):
                shutil.rmtree(scratch, ignore_errors=True)
                if not os.path.exists(scratch):
                    with suppress(OSError):  # Windows removes it on release
                        lock.unlink()


def _resume(scratch: Path) -> None:
    mark = scratch / "committed"
    if not os.path.exists(mark) or (hasattr(os, "getuid") and scratch.lstat().st_uid != os.getuid()):
        return
    moves, then = _plan(scratch), mark.stat().st_mtime_ns
    edited_since = any(final.exists() and final.stat().st_mtime_ns > then for _, final in moves)
    for new, final in () if edited_since else moves:
        os.replace(new, final)
    mark.unlink()


def _plan(scratch: Path) -> list[_Move]:
    def moves(new: Path, final: Path) -> Iterator[_Move]:
        for entry in sorted(new.iterdir()):
            if entry.is_dir() and not entry.is_symlink() and (final / entry.name).is_dir():
                yield from moves(entry, final / entry.name)
            else:
                yield entry, final / entry.name

    base = scratch.parent
    main = base / os.fsdecode((scratch / "main").read_bytes())
    return [*moves(scratch / "interim", base), *sorted(moves(scratch / "new", base), key=lambda move: move[1] == main)]


def _prepare(moves: list[_Move], sources: Collection[Path]) -> None:
    """Check what each move would replace, and get its successor onto the disk first."""
    protected = {(found.st_dev, found.st_ino) for found in map(os.stat, filter(os.path.exists, sources))}
    for new, final in moves:
        if not final.exists() or (new.is_symlink() and final.is_symlink()):
            continue
        if (final.stat().st_dev, final.stat().st_ino) in protected:
            raise ConvkitError(f"Cannot write {final}: that is the source. Choose another name.")
        if not final.is_file() or (new.is_dir() and not new.is_symlink()):
            kind = "a folder" if final.is_dir() else "a file, not a folder" if final.is_file() else "no ordinary file"
            raise ConvkitError(f"Cannot write {final}: it is {kind}.")
        if not new.is_symlink():
            new.chmod(0o600)
            with new.open("r+b") as file:
                os.fsync(file.fileno())
            shutil.copymode(final, new)


def _commit(moves: list[_Move], scratch: Path) -> None:
    """Make all the moves or none. No file is absent in between."""
    mark = scratch / "committed"
    mark.touch()
    try:
        for index, (new, final) in enumerate(moves):
            if os.path.lexists(final) and index < len(moves) - 1:
                _twin(final, scratch / f"old{index}")
            os.replace(new, final)
    except BaseException:
        for index, (new, final) in reversed(list(enumerate(moves))) if os.path.lexists(moves[-1][0]) else ():
            if os.path.lexists(new):
                continue
            if os.path.lexists(old := scratch / f"old{index}"):
                _twin(final, new)  # if going back fails too, the next save goes forward
                os.replace(old, final)
            else:
                os.replace(final, new)
        mark.unlink()
        raise
    mark.unlink()


def _twin(file: Path, name: Path) -> None:
    try:
        os.link(file, name, follow_symlinks=False)
    except (OSError, NotImplementedError):  # FAT and many network drives have no hard links
        shutil.copy2(file, name, follow_symlinks=False)


@contextmanager
def _signals_held() -> Iterator[None]:
    """Put off a request to stop. Python lets only the main thread do so."""
    with ExitStack() as raising, ExitStack() as restoring:
        for number in _STOPS if threading.current_thread() is threading.main_thread() else ():
            if (handler := signal.getsignal(number)) is not None:
                restoring.callback(signal.signal, number, handler)
                signal.signal(number, lambda caught, _: raising.callback(signal.raise_signal, caught))
        yield
