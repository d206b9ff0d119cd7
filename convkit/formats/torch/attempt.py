"""From a module and its examples to a capture, or to the error that says why there is none."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from torch import nn

from convkit.formats.torch import failures
from convkit.formats.torch.axes import declared_axes, widened
from convkit.formats.torch.calling import Arguments
from convkit.formats.torch.capture import Capture, capture
from convkit.formats.torch.turns import turn
from convkit.system.errors import Cancelled, ConvkitError


@turn()
def capture_module(module: nn.Module, calls: Sequence[Arguments], dynamic_shapes: Any) -> Capture:
    """Capture `module` with the axes dynamic that `dynamic_shapes` names, or on which the `calls` differ."""
    axes = declared_axes(calls[0], calls[1:], dynamic_shapes)
    # torch fixes an axis whose example is 1, so capture on an example that has none.
    example = min(calls, key=lambda call: sum(call.tensors()[owner].shape[index] < 2 for owner, index in axes))
    tensors = widened(example.tensors(), axes)
    try:
        captured = capture(module, example.with_tensors(list(tensors.values())), axes)
    except (Cancelled, ConvkitError):
        raise
    except Exception as error:
        raise failures.explain(error, module, example) from error
    for (owner, index), origin in captured.fixed_by.items():
        size = tensors[owner].shape[index]
        if axes[owner, index].required or size != example.tensors()[owner].shape[index]:
            raise failures.fixed_axis(module, (owner, index), axes[owner, index], size, origin)
        captured.notes.append(f"Axis {index} of {owner!r} is fixed by the model's code, at {origin.location}.")
    if not axes and any(tensor.shape[:1] == (1,) for tensor in tensors.values()):
        captured.notes.append(
            "The batch is fixed at 1, as in the example. dynamic_shapes or other_inputs makes it dynamic."
        )
    return captured
