"""An example of every name on this route. They feed the tests, `explain` and the playground."""

from __future__ import annotations

from functools import cache

from convkit.mapping.examples import Example, call
from convkit.translate.examples import frames, functions, layers, training
from convkit.translate.examples.samples import ROWS

_SHARING = ("torch", "torch.Tensor", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.nn")
"""The namespaces in which a row's bare name counts."""


@cache
def _rows() -> dict[str, tuple[Example, ...]]:
    rows = (*functions.ROWS_BY_NAME.items(), *layers.ROWS_BY_NAME.items(), *training.ROWS_BY_NAME.items())
    return {name: row if isinstance(row, tuple) else (row,) for names, row in rows for name in names.split()}


def examples_of(op: str) -> tuple[Example, ...]:
    """The row of the op's full name, else of its bare name. A frame that needs no row works on one matrix."""
    space, _, name = op.rpartition(".")
    names = (op, name, name.removesuffix("_")) if space in _SHARING else (op, f"{space.rpartition('.')[2]}.{name}")
    if op not in frames.BY_OP or "{arguments}" in frames.BY_OP[op] or "{more}" in frames.BY_OP[op]:
        return next((_rows()[each] for each in names if each in _rows()), ())
    return (call(inputs=[ROWS]),) if "x0" in frames.BY_OP[op] else (call(),)
