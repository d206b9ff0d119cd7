"""Work on a thread of its own, which can be given up at any time."""

from __future__ import annotations

import builtins
import ctypes
import io
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

import convkit as ck

_POLL, _GRACE = 0.05, 10  # seconds, and how many of them cancelled work gets to stop by itself
_MOST_PRINTED = 20_000  # characters
_current: ContextVar[Job | None] = ContextVar("job", default=None)


class Interrupted(BaseException):
    """Raised inside a rule that is cancelled. Like KeyboardInterrupt, it passes `except Exception`."""


class Job:
    """Cancelled work stops at its next step. A user's rule has no steps, so it is interrupted.

    Work that does neither, such as a stalled download, is left behind, and `check` keeps it from showing anything.
    """

    def __init__(self, *, may_abandon: bool = True) -> None:
        self.cancelled = threading.Event()
        self.printed = ""
        self._may_abandon = may_abandon
        self._users_files: set[str] = set()

    @staticmethod
    def current() -> Job | None:
        """The job that the calling thread works for."""
        return _current.get()

    def check(self) -> None:
        if self.cancelled.is_set():
            raise ck.Cancelled("Cancelled.")

    @contextmanager
    def interruptible(self, *files: str) -> Iterator[None]:
        """Meanwhile, code of these files is the user's, and may be interrupted."""
        self._users_files = set(files)
        try:
            yield
        finally:
            self._users_files = set()

    def run(self, work: Callable[[], Any]) -> Any:
        """What `work` returns or raises."""
        returned: list[Any] = []
        raised: list[BaseException] = []

        def guarded() -> None:
            with suppress(Interrupted):
                try:
                    _current.set(self)
                    self.check()
                    returned.append(work())
                except BaseException as error:  # a model's own code may raise anything
                    raised.append(error)

        thread = threading.Thread(target=guarded, name="convkit", daemon=True)
        thread.start()
        waited = 0
        while thread.is_alive() and waited < _GRACE:
            thread.join(_POLL)
            if self.cancelled.is_set() and self._may_abandon:
                self._interrupt(thread)
                waited += 1
        if returned:
            return returned.pop()
        self.check()
        raise raised.pop()

    def _interrupt(self, thread: threading.Thread) -> None:
        frame = sys._current_frames().get(thread.ident or 0)
        for each, _ in traceback.walk_stack(frame) if frame else ():
            if each.f_code.co_filename.startswith("<frozen importlib"):
                return  # a module would stay half imported
            if each.f_code.co_filename in self._users_files:
                ctypes.pythonapi.PyThreadState_SetAsyncExc(
                    ctypes.c_ulong(thread.ident or 0), ctypes.py_object(Interrupted)
                )
                return


def print_to_job(*values: Any, file: Any = None, **options: Any) -> None:
    """`print` for the editor's rules. Swapping `sys.stdout` would take the output of other cells too."""
    job = Job.current()
    if job is None or file not in (None, sys.stdout, sys.stderr):
        builtins.print(*values, file=file, **options)
    elif len(job.printed) < _MOST_PRINTED:
        builtins.print(*values, file=(text := io.StringIO()), **options)
        job.printed = (job.printed + text.getvalue())[:_MOST_PRINTED]
