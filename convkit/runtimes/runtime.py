"""What a runtime must offer. Another package can add one, through the entry point `convkit.runtimes`."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from convkit.ir.graph import Tensors


@dataclass(frozen=True)
class RunOptions:
    """How a model is opened."""

    optimize: bool = True
    """Off, the runtime must compute the graph as it stands, where it can be made to."""
    providers: Sequence[Any] | None = None
    winograd: bool = True
    threads: int = 0
    """0 leaves the number to the runtime."""


class Session(ABC):
    """A model that is ready to run."""

    @abstractmethod
    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        """These outputs of the model, as NumPy arrays. Raises `RunError`."""

    def close(self) -> None:  # noqa: B027 - most sessions hold only memory
        """Release what the session holds outside this process."""


class Runtime(ABC):
    """Runs the files of one format."""

    name: str
    """As in `verify(runtime=name)`."""
    format: str
    options: tuple[str, ...] = ()
    """Which of `providers` and `winograd` it honours. `verify` refuses the others."""
    has_plain_mode = True
    """Whether `RunOptions.optimize` changes anything."""
    is_thread_safe = False
    """Whether one thread may open a model while another runs a second one. `verify` is faster if so."""

    @abstractmethod
    def open(self, path: Path, options: RunOptions) -> Session:
        """Load a model, whose file stays until the session is closed. Raises `RunError`."""
