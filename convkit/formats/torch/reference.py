"""Run the user's model for reference, as they would: without gradients, and under their settings of torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch

from convkit.formats.torch.distributions import Draw
from convkit.formats.torch.randomness import own_generator
from convkit.formats.torch.turns import turn
from convkit.system.errors import Cancelled, RunError, first_line
from convkit.system.quiet import without_warnings


@contextmanager
def reference_run(name: str, *, draws: bool, draw: Draw | None = None) -> Iterator[None]:
    """`draws` says whether the model may draw random numbers, and `draw` gives those of its graph."""
    try:
        with turn(), without_warnings(), torch.no_grad(), own_generator(draw=draw) if draws else nullcontext():
            yield
    except Cancelled:
        raise
    except Exception as error:
        raise RunError(f"{name} fails in torch on these inputs: {first_line(error)}") from error
