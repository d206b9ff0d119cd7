"""Progress of long steps: a bar by default, or a listener that may also cancel."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from typing import Any, TextIO, TypeVar

from convkit.system.errors import Cancelled

Listener = Callable[[str, int, int], None]
_T = TypeVar("_T")
_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)
_bars: list[Any] = []
_QUIET_SECONDS, _POLL_SECONDS = 1.0, 0.1


@contextmanager
def watch(listener: Listener) -> Iterator[None]:
    """Send progress to `listener(label, done, total)` and draw no bars.

    `total` is 0 when it is not known. The listener stops the work by raising `Cancelled`.
    """
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


@contextmanager
def without_bars() -> Iterator[None]:
    """For work that is slow only the first time. A listener still hears of it."""
    with watch(_listener.get() or (lambda label, done, total: None)):
        yield


def wait(happens_within: Callable[[float], bool], label: str) -> None:
    """Wait for something, such as a lock, that is given some seconds at a time. The listener can cancel the wait."""
    if not happens_within(_POLL_SECONDS):
        with stage(label) as advance:
            while not happens_within(_POLL_SECONDS):
                advance()


@contextmanager
def meanwhile(head_start: Callable[[], object], label: str) -> Iterator[None]:
    """Do some work in another thread during the block, which then waits for it.

    Its result and its errors are dropped, so it must be work that is done again where it is needed and missing.
    If the block raises, it is cancelled at its next report of progress.
    """
    is_wanted, finished = True, threading.Event()

    def listener(label: str, done: int, total: int) -> None:
        if not is_wanted:
            raise Cancelled

    def work() -> None:
        try:
            with suppress(Exception), watch(listener):
                head_start()
        finally:
            finished.set()

    thread = threading.Thread(target=work, name="convkit-head-start")
    thread.start()
    try:
        yield
        wait(finished.wait, label)
    finally:
        is_wanted = False
        thread.join()


@contextmanager
def stage(label: str, total: int = 0) -> Iterator[Callable[[], None]]:
    """A piece of work; call the yielded function after each of its `total` parts."""
    given, done = _listener.get(), 0
    with nullcontext(given) if given else _on_the_bar(label, total) as listener:

        def advance() -> None:
            nonlocal done
            done += 1
            listener(label, done, total)

        listener(label, 0, total)
        yield advance


@contextmanager
def _on_the_bar(label: str, total: int) -> Iterator[Listener]:
    """There is one bar, and inner stages are named at its end: a notebook cannot take a second line back."""
    if (stream := _bar_stream()) is None:
        yield lambda label, done, total: None
    elif _bars:
        bar = _bars[0]

        def name_it(label: str, done: int, total: int) -> None:
            bar.set_postfix_str(f"{label} {done}/{total}" if total else label, refresh=False)
            bar.update(0)

        yield name_it
        bar.set_postfix_str("", refresh=False)
    else:
        from tqdm import tqdm

        # A text bar: a widget would leave a dead placeholder in the saved notebook.
        with tqdm(desc=label, total=total or None, delay=_QUIET_SECONDS, leave=False, file=stream, miniters=0) as bar:
            _bars.append(bar)
            try:
                yield lambda label, done, total: bar.update(done - bar.n) and None
            finally:
                _bars.remove(bar)


def _bar_stream() -> TextIO | None:
    """Where a bar shows in a notebook or on a terminal; None if it would end up in a log."""
    if type(sys.stdout).__module__.startswith("ipykernel"):
        return sys.stdout  # on stderr, a finished bar leaves a red strip that looks like an error
    return sys.stderr if getattr(sys.stderr, "isatty", bool)() else None


def track(items: Sequence[_T], label: str) -> Iterator[_T]:
    """Iterate over `items` as one stage."""
    with stage(label, len(items)) as advance:
        for item in items:
            yield item
            advance()
