"""An example of every name on this route. They feed the tests, `explain` and the playground."""

from __future__ import annotations

from convkit.mapping.examples import Example, Sample, call
from convkit.translate.examples.frames import BY_OP
from convkit.translate.examples.rows import BY_NAME, ROWS

_SHARING = ("torch", "torch.Tensor", "torch.nn.functional", "torch.linalg", "torch.fft", "torch.nn")
"""The namespaces in which a row's bare name counts."""
_FUNCTIONS = {name.replace("_", "").removesuffix("loss"): row for name, row in BY_NAME.items() if name.islower()}


def examples_of(op: str) -> tuple[Example, ...]:
    """The row of the op's full name, else of its bare name. A frame that needs no row works on one matrix."""
    space, _, name = op.rpartition(".")
    if op in BY_OP and "{arguments}" not in BY_OP[op] and "{more}" not in BY_OP[op]:
        return (call(inputs=[ROWS]),) if "x0" in BY_OP[op] else (call(),)
    names = (op, name, name.removesuffix("_")) if space in _SHARING else (op, f"{space.rpartition('.')[2]}.{name}")
    row = next((BY_NAME[each] for each in names if each in BY_NAME), ())
    if not row and space == "torch.nn" and (function := _FUNCTIONS.get(name.lower().removesuffix("loss"))):
        tensors = [each for each in function.args if isinstance(each, Sample)]  # the layer is built with the rest
        row = call(*function.args[len(tensors) :], **function.kwargs, inputs=tensors)
    return row if isinstance(row, tuple) else (row,)
