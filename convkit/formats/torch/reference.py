"""Run the user's model for reference."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from convkit.system.errors import RunError, first_line


@contextmanager
def reference_run(name: str) -> Iterator[None]:
    # The fast path zeroes padded positions, which the layers' definition does not.
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            yield
    except Exception as error:
        raise RunError(f"{name} fails in torch on these inputs: {first_line(error)}") from error
    finally:
        torch.backends.mha.set_fastpath_enabled(fast_path)
