"""Run the user's model for reference."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.turns import turn
from convkit.system.errors import RunError, first_line


@contextmanager
def reference_run(name: str, *, draws: bool) -> Iterator[None]:
    """`draws` says whether the model may draw random numbers."""
    with turn():
        # The fast path zeroes padded positions, which the layers' definition does not.
        fast_path = torch.backends.mha.get_fastpath_enabled()
        torch.backends.mha.set_fastpath_enabled(False)
        try:
            with torch.no_grad(), own_generator() if draws else nullcontext():
                yield
        except Exception as error:
            raise RunError(f"{name} fails in torch on these inputs: {first_line(error)}") from error
        finally:
            torch.backends.mha.set_fastpath_enabled(fast_path)
