"""LoD tensors: the rows of several sequences end to end, with the offsets of the sequences beside them.

ONNX has no such thing. So a model that needs them takes each such input as [batch, time, ...], with its lengths as
a second input, and gives each such output padded with zeros. Between those two ends the rows stay as Paddle has them.
"""

from __future__ import annotations

import numpy as np

from convkit.ir.graph import Array, Tensors
from convkit.system.errors import RunError

SUFFIX = "_lengths"
"""After the name of a padded input, the name of its lengths."""

READS = {
    **dict.fromkeys(("gru", "lstm", "crf_decoding", "sequence_pool", "sequence_softmax", "sequence_conv"), 0),
    **{"sequence_pad": 0, "lod_reset": 1, "sequence_expand": 1},
}
"""The ops that need offsets, each with the operand that has them. Their rules get them as `lengths`."""

Offsets = dict[str, list[int]]


def packed(feeds: Tensors, names: tuple[str, ...]) -> tuple[Tensors, Offsets]:
    """The inputs as Paddle takes them, with the offsets of those called `names`."""
    feeds, offsets = dict(feeds), {}
    for name in names:
        lengths, padded = feeds.pop(name + SUFFIX), feeds[name]
        if len(lengths) != len(padded) or not ((lengths >= 0) & (lengths <= padded.shape[1])).all():
            raise RunError(f"{name}{SUFFIX} must hold a length from 0 to {padded.shape[1]} for each row of {name}.")
        feeds[name], offsets[name] = padded[_mask(lengths, padded.shape[1])], [0, *np.cumsum(lengths).tolist()]
    return feeds, offsets


def padded(rows: Array, lengths: Array, steps: int) -> Array:
    """The reverse of `packed`, for one tensor."""
    result = np.zeros((len(lengths), steps, *rows.shape[1:]), rows.dtype)
    result[_mask(lengths, steps)] = rows
    return result


def _mask(lengths: Array, steps: int) -> Array:
    return np.arange(steps) < lengths[:, None]
