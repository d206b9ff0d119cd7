"""Keep a library's warnings and logs from the user, in one thread alone.

`warnings.catch_warnings` and `logging.disable` silence every thread, and two that overlap restore each other's state.
"""

from __future__ import annotations

import logging
import threading
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

from convkit.system.errors import ConvkitWarning


@contextmanager
def without_warnings(category: type[Warning] = Warning) -> Iterator[None]:
    """Drop this thread's warnings of `category`. Ours pass unless they are named."""
    thread = threading.get_ident()

    class InThread(type):
        def __subclasscheck__(cls, other: type) -> bool:
            spared = category is Warning and issubclass(other, ConvkitWarning)
            return threading.get_ident() == thread and issubclass(other, category) and not spared

    filters: list[object] = warnings.filters  # type: ignore[assignment]
    entry = ("ignore", None, InThread("Dropped", (Warning,), {}), None, 0)
    filters.insert(0, entry)
    try:
        yield
    finally:
        thread = 0  # another thread may hold a copy of the list
        with suppress(ValueError):
            filters.remove(entry)


@contextmanager
def without_logs(*packages: str) -> Iterator[None]:
    """Drop what this thread logs through the loggers of these packages; "root" is the root logger."""
    thread = threading.get_ident()

    def passes(record: logging.LogRecord) -> bool:
        return threading.get_ident() != thread or record.name.partition(".")[0] not in packages

    known = logging.root.manager.loggerDict.copy()
    loggers = [logging.root, *(logger for name, logger in known.items() if name.startswith(packages))]
    handlers = {logging.lastResort, *(handler for logger in loggers for handler in getattr(logger, "handlers", ()))}
    with ExitStack() as stack:
        for handler in filter(None, handlers):
            handler.addFilter(passes)
            stack.callback(handler.removeFilter, passes)
        yield
