"""Sequences of several lengths, padded or packed."""

import collections
from typing import Any

import numpy as np
import paddle

from convkit.translate.runtime.methods import to
from convkit.translate.runtime.shapes import transpose
from convkit.translate.runtime.spatial import pad

SERVES = ("torch.nn.utils.rnn",)


class PackedSequence(
    collections.namedtuple("Packed", "data batch_sizes sorted_indices unsorted_indices", defaults=[None, None])
):
    """Sequences of several lengths, longest first, one time step after another."""

    def to(self, *args: Any, **kwargs: Any) -> Any:
        return self._replace(data=to(self.data, *args, **kwargs))


def pad_sequence(
    sequences: Any, batch_first: bool = False, padding_value: Any = 0.0, padding_side: str = "right"
) -> Any:
    """Stack sequences of several lengths, filled up to the longest. Time comes first unless told."""
    sequences = list(sequences)
    longest, rows = max(len(x) for x in sequences), []
    for x in sequences:
        widths = [0, longest - len(x)] if padding_side == "right" else [longest - len(x), 0]
        rows.append(pad(x, [0, 0] * (x.ndim - 1) + widths, value=padding_value))
    return paddle.stack(rows, 0 if batch_first else 1)


def pack_padded_sequence(input: Any, lengths: Any, batch_first: bool = False, enforce_sorted: bool = True) -> Any:
    """Drop the padding of a batch of sequences. Paddle has no packed sequences; the recurrent layers here take them."""
    lengths, input = np.array([int(n) for n in lengths]), transpose(input, 0, 1) if batch_first else input
    order = np.argsort(-lengths, kind="stable")
    if lengths.min() < 1 or (enforce_sorted and (np.diff(lengths) > 0).any()):
        raise RuntimeError("lengths must be positive, and in decreasing order unless enforce_sorted=False")
    sizes = [int((lengths > step).sum()) for step in range(lengths.max())]
    input = paddle.index_select(input, paddle.to_tensor(order), 1)
    orders = (None, None) if enforce_sorted else (paddle.to_tensor(order), paddle.to_tensor(np.argsort(order)))
    data = paddle.concat([input[step, :size] for step, size in enumerate(sizes)])
    return PackedSequence(data, paddle.to_tensor(sizes), *orders)


def pack_sequence(sequences: Any, enforce_sorted: bool = True) -> Any:
    """Pack a list of sequences, the longest first unless `enforce_sorted` is off."""
    return pack_padded_sequence(pad_sequence(sequences), [len(x) for x in sequences], enforce_sorted=enforce_sorted)


def pad_packed_sequence(
    sequence: Any, batch_first: bool = False, padding_value: Any = 0.0, total_length: Any = None
) -> Any:
    """The padded batch of a packed one, and each sequence's length."""
    sizes = sequence.batch_sizes.tolist()
    padded = pad_sequence(paddle.split(sequence.data, sizes), True, padding_value)
    padded = pad(
        padded, [0, 0] * (padded.ndim - 1) + [0, (total_length or len(sizes)) - len(sizes)], value=padding_value
    )
    lengths = paddle.to_tensor([sum(size > row for size in sizes) for row in range(sizes[0])])
    if sequence.unsorted_indices is not None:
        padded, lengths = paddle.index_select(padded, sequence.unsorted_indices, 1), lengths[sequence.unsorted_indices]
    return transpose(padded, 0, 1) if batch_first else padded, lengths


def unpad_sequence(padded_sequences: Any, lengths: Any, batch_first: bool = False) -> Any:
    """Each sequence without its padding."""
    rows = padded_sequences if batch_first else transpose(padded_sequences, 0, 1)
    return [row[: int(length)] for row, length in zip(rows, lengths, strict=True)]
