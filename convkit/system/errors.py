"""The errors and warnings that convkit raises on purpose."""

from __future__ import annotations

import importlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from types import ModuleType


class ConvkitError(Exception):
    """Base of every error that convkit raises on purpose."""


class ConvkitWarning(UserWarning):
    """Something that does not stop a conversion but changes what it means."""


class Unsupported(ConvkitError):
    """Raised by a rule that cannot honour its arguments; the node becomes a gap."""

    def __init__(self, reason: str, *, hint: str = "", needs_opset: int | None = None) -> None:
        super().__init__(reason)
        self.reason = reason
        self.hint = hint
        self.needs_opset = needs_opset


class RunError(ConvkitError):
    """A runtime refused a model or failed while running it."""


class AssumptionError(RunError):
    """A captured graph stopped at one of its checks, because the inputs break what the capture took for granted."""


class Cancelled(ConvkitError):
    """Raised by a progress listener to stop the step that is running."""


def listed(names: Sequence[str], shown: int = 3) -> str:
    """The first few, for a message."""
    return ", ".join(names[:shown]) + (f" and {len(names) - shown} more" if len(names) > shown else "")


def first_line(error: BaseException, limit: int = 300) -> str:
    """The part of somebody else's exception that fits in one of our messages."""
    line = next((line.strip() for line in str(error).splitlines() if line.strip()), "")
    return (line[: limit - 1] + "…" if len(line) > limit else line) or type(error).__name__


@contextmanager
def explained(doing: str) -> Iterator[None]:
    """Give any failure that nothing inside foresaw as a `ConvkitError`, with the original as its cause."""
    try:
        yield
    except (ConvkitError, Warning):
        raise
    except Exception as error:
        raise ConvkitError(f"Cannot {doing}: {type(error).__name__}: {first_line(error)}") from error


def install_advice(package: str, extra: str) -> str:
    """How to get an optional dependency."""
    return f'{package} is not installed. In a checkout of convkit, run: pip install ".[{extra}]"'


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ConvkitError(install_advice(module, extra)) from error
