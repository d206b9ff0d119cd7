"""Work with torch takes turns, because a capture changes switches that the whole process shares."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from convkit.formats.torch.compat import tracer_in_this_thread
from convkit.formats.torch.recurrent import without_unrolling
from convkit.system.progress import stage
from convkit.system.quiet import without_logs, without_warnings

_LOCK = threading.RLock()
_POLL_SECONDS = 0.1


@contextmanager
def turn() -> Iterator[None]:
    """Wait until no other thread of convkit's works with torch. The progress listener can cancel the wait."""
    if not _LOCK.acquire(blocking=False):
        with stage("Waiting for another conversion") as advance:
            while not _LOCK.acquire(timeout=_POLL_SECONDS):
                advance()
    try:
        yield
    finally:
        _LOCK.release()


@contextmanager
def quiet_turn() -> Iterator[None]:
    """A turn without the logs and warnings that torch gives about its own workings."""
    with turn(), without_warnings(), without_logs("torch", "transformers"):
        yield


@contextmanager
def tracing() -> Iterator[None]:
    """A turn to trace in. All that convkit switches for that is switched here, and back."""
    with quiet_turn(), torch.no_grad(), tracer_in_this_thread(), without_unrolling():
        yield
