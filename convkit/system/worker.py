"""A child process for libraries that can abort, so that the user's kernel survives them.

>>> import math
>>> worker("example").call(math.gcd, 12, 18)
6
"""

from __future__ import annotations

import atexit
import ctypes
import importlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

from convkit.system.errors import ConvkitError, RunError, first_line

_GREETING = b"convkit worker 1\n"
_TAIL_BYTES, _TAIL_LINES = 2000, 8
_PR_SET_PDEATHSIG = 1
_START = "import sys; sys.path[:] = sys.argv[1:]; from convkit.system.worker import serve; serve()"


class Worker:
    """Calls functions, one at a time, in a child that starts on first use and again after a failure.

    Module state in the child lasts between calls, but only as a cache: any call may meet a new child.
    """

    def __init__(self, name: str, env: Mapping[str, str] | None = None) -> None:
        """`name` opens error messages, as in "MNN crashed". `env` adds to the child's environment."""
        self.name, self.env = name, dict(env or {})
        self._child: _Child | None = None
        self._lock = threading.RLock()

    def call(
        self,
        function: str | Callable[..., Any],
        /,
        *args: Any,
        timeout: float | None = None,
        cwd: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """The result of a module-level function, given itself or as `"package.module:name"`.

        The name spares the parent from importing the module. A `ConvkitError` arrives as it was
        raised. Any other exception, a crash, and `timeout` seconds without an answer raise `RunError`.
        The child works in the folder `cwd`, or else in the parent's.
        """
        target = function if isinstance(function, str) else f"{function.__module__}:{function.__qualname__}"
        request = _pack((cwd or os.getcwd(), target, args, kwargs))
        with self._lock:
            try:
                if self.pid is None:
                    self.close()
                    self._child = _Child(self.name, self.env)
                assert self._child is not None
                reply = self._child.ask(request, timeout)
            except BaseException:  # an interrupt too: the child would answer the wrong question next
                self.close()
                raise
        result, error, trace = _unpack(reply)
        if error is None:
            return result
        error.__cause__ = RuntimeError(f"in the {self.name} worker:\n{trace}")
        raise error

    @property
    def pid(self) -> int | None:
        """The child's process id, while one is alive."""
        child = self._child
        return child.process.pid if child is not None and child.process.poll() is None else None

    def output(self) -> str:
        """The tail of what the child printed during the last call."""
        with self._lock:
            return "" if self._child is None else self._child.tail()

    def close(self) -> None:
        """End the child. The next call starts another."""
        child, self._child = self._child, None
        if child is not None:
            child.kill()


_workers: dict[str, Worker] = {}


def worker(name: str, env: Mapping[str, str] | None = None) -> Worker:
    """The one worker of this name. `env` counts only the first time."""
    return _workers.setdefault(name, Worker(name, env))


@atexit.register
def _close_all() -> None:
    for each in list(_workers.values()):
        each.close()


def _disown_all() -> None:
    for each in _workers.values():
        each._child, each._lock = None, threading.RLock()


if hasattr(os, "register_at_fork"):  # a fork must not talk to, or end, its parent's children
    os.register_at_fork(after_in_child=_disown_all)


class _Child:
    """One process, and the thread that listens to it."""

    process: subprocess.Popen[bytes]

    def __init__(self, name: str, env: Mapping[str, str]) -> None:
        self.name = name
        self.log = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 - closed by kill
        self.replies: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.abandoned = False
        threading.Thread(target=self.listen, args=(env,), name=f"convkit {name}", daemon=True).start()
        try:
            error = self.replies.get()
        except BaseException:
            self.abandoned = True
            if hasattr(self, "process"):
                self.kill()
            raise
        if error is not None:
            self.log.close()
            raise RunError(f"Cannot start a process for {name}: {error}") from error

    def listen(self, env: Mapping[str, str]) -> None:
        # Linux ties the child's life to the thread that started it, so this thread must be the one.
        home = str(Path(__file__).parents[2])
        path = [os.path.abspath(entry) for entry in sys.path if isinstance(entry, str)]
        first = next((entry for entry in path if os.path.isdir(os.path.join(entry, "convkit"))), None)
        try:
            self.process = subprocess.Popen(
                [sys.executable, "-u", "-c", _START, *([] if first == home else [home]), *path],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.log,
                env={**os.environ, **env},
                start_new_session=True,  # Ctrl-C is for the parent, which decides what to end
            )
        except (OSError, ValueError) as error:
            self.replies.put(error)
            return
        self.replies.put(None)
        if self.abandoned:
            self.kill()
        assert self.process.stdout is not None
        with self.process.stdout as pipe, suppress(EOFError, OSError):
            if any(line.endswith(_GREETING) for line in pipe):  # start-up hooks may print first
                while True:
                    self.replies.put(_receive(pipe))
        self.replies.put(None)
        self.process.wait()

    def ask(self, request: list[Any], timeout: float | None) -> list[Any]:
        assert self.process.stdin is not None
        self.log.seek(0)  # the child writes at this same position
        self.log.truncate()
        with suppress(OSError):  # a dead child is reported below
            _send(self.process.stdin, request)
        try:
            reply = self.replies.get(timeout=timeout)
        except queue.Empty:
            raise self.failure(f"gave no answer in {timeout:g} s") from None
        if reply is None:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(5)
            raise self.failure(f"crashed ({_ending(self.process.returncode)})")
        return reply

    def failure(self, what: str) -> RunError:
        tail = self.tail()
        return RunError(f"{self.name} {what}" + (f". Its last output:\n{tail}" if tail else "."))

    def tail(self) -> str:
        with suppress(ValueError):  # another thread has closed the worker
            self.log.seek(max(0, self.log.seek(0, os.SEEK_END) - _TAIL_BYTES))
            return "\n".join(self.log.read().decode(errors="replace").strip().splitlines()[-_TAIL_LINES:])
        return ""

    def kill(self) -> None:
        if hasattr(os, "killpg") and self.process.poll() is None:
            with suppress(OSError):
                os.killpg(self.process.pid, signal.SIGKILL)
        self.process.kill()
        self.process.wait()
        assert self.process.stdin is not None
        with suppress(OSError):
            self.process.stdin.close()
        self.log.close()


def _ending(code: int | None) -> str:
    names = {-number.value: number.name for number in signal.Signals}
    return "it closed its pipe" if code is None else names.get(code, f"exit code {code}")


def _pack(message: Any) -> list[Any]:
    """A pickle, then the memory of its arrays, which is not copied."""
    buffers: list[pickle.PickleBuffer] = []
    head = pickle.dumps(message, 5, buffer_callback=buffers.append)
    return [head, *(buffer.raw() for buffer in buffers)]


def _unpack(parts: list[Any]) -> Any:
    return pickle.loads(parts[0], buffers=parts[1:])


def _send(pipe: IO[bytes], parts: list[Any]) -> None:
    pipe.write(len(parts).to_bytes(8))
    for part in parts:
        pipe.write(len(part).to_bytes(8))
        pipe.write(part)
    pipe.flush()


def _receive(pipe: Any) -> list[Any]:
    def read(size: int) -> bytearray:
        data = bytearray(size)
        if pipe.readinto(data) != size:
            raise EOFError
        return data

    return [read(int.from_bytes(read(8))) for _ in range(int.from_bytes(read(8)))]


def serve() -> None:
    """The child's main loop."""
    if sys.platform == "linux":  # works even while a library holds the interpreter's lock
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    if sys.platform != "win32":
        import resource

        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # a crash must leave no core file in the user's folder
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(_receive(incoming))
        finally:
            os._exit(0)  # the parent is gone

    threading.Thread(target=listen, daemon=True).start()
    outgoing.write(_GREETING)
    while True:
        _send(outgoing, _answer(requests.get()))


def _answer(request: list[Any]) -> list[Any]:
    try:
        folder, target, args, kwargs = _unpack(request)
        os.chdir(folder)
        module, _, name = target.partition(":")
        return _pack((getattr(importlib.import_module(module), name)(*args, **kwargs), None, ""))
    except Exception as error:
        trace = traceback.format_exc()
        if isinstance(error, ConvkitError):
            with suppress(Exception):
                return _pack((None, error, trace))
        return _pack((None, RunError(f"{type(error).__name__}: {first_line(error, 600)}"), trace))
