"""Packed sequences, by way of padded ones and their lengths, which is how ONNX's recurrent ops take them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils import rnn

from convkit.formats.torch import compat

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_LIBRARY.define(
    "padded_rnn(Tensor x, Tensor lengths, Tensor[] states, Tensor[] weights, str kind, bool has_biases, int layers, "
    "bool bidirectional) -> Tensor[]"
)
_LENGTHS, _PADDED = "convkit_lengths", "convkit_padded"


@torch.library.impl(_LIBRARY, "padded_rnn", "CompositeExplicitAutograd")
def _run(
    x: Tensor, lengths: Tensor, states: Sequence[Tensor], weights: Any, kind: str, biases: bool, layers: int, both: bool
) -> list[Tensor]:
    packed = rnn.pack_padded_sequence(x, lengths, enforce_sorted=False)
    start = [state[:, packed.sorted_indices] for state in states]
    arguments = start if kind == "lstm" else start[0], weights, biases, layers, 0.0, False, both
    y, *last = compat.function(kind)(packed.data, packed.batch_sizes, *arguments)
    y, _ = rnn.pad_packed_sequence(rnn.PackedSequence(y, *packed[1:]), total_length=len(x))
    return [y.contiguous(), *(state[:, packed.unsorted_indices] for state in last)]


@torch.library.register_fake("convkit::padded_rnn", lib=_LIBRARY)
def _shapes(x: Tensor, lengths: Tensor, states: Sequence[Tensor], *rest: Any) -> list[Tensor]:
    y = x.new_empty(*x.shape[:2], states[0].shape[-1] * (1 + rest[-1]))
    return [y, *(x.new_empty(state.shape) for state in states)]


def _inside(lengths: Tensor, steps: Any) -> Tensor:
    """Which places of a padded batch, time first, hold an item."""
    return torch.arange(steps)[:, None] < lengths


def _packed(padded: Tensor, lengths: Tensor) -> Tensor:
    data = padded[_inside(lengths, padded.shape[0])]
    vars(data)[_PADDED] = padded, compat.version(data)
    return data


def _unpacked(data: Tensor, batch_sizes: Tensor) -> tuple[Tensor, Tensor]:
    """The padded batch, with anything in its padding, and the lengths."""
    lengths = vars(batch_sizes).get(_LENGTHS)
    if lengths is None:
        lengths = (torch.arange(batch_sizes[0].item())[:, None] < batch_sizes).sum(1)
    padded, version = vars(data).get(_PADDED, (None, None))
    if version != compat.version(data):
        inside = _inside(lengths, batch_sizes.shape[0])
        places = (inside.flatten().cumsum(0) - 1).clamp(min=0)
        padded = data[places].unflatten(0, inside.shape)
    return padded, lengths


def _pack(x: Tensor, lengths: Tensor, batch_first: bool) -> tuple[Tensor, Tensor]:
    x = x.transpose(0, 1) if batch_first else x
    longest: Any = lengths.max().item()
    compat.promise(longest > 0)
    compat.promise(lengths.shape[0] == x.shape[1])
    batch_sizes = _inside(lengths, longest).sum(1)
    vars(batch_sizes)[_LENGTHS] = lengths
    return _packed(x.narrow(0, 0, longest), lengths), batch_sizes


def _pad(data: Tensor, batch_sizes: Tensor, batch_first: bool, value: float, total: Any) -> tuple[Tensor, Tensor]:
    padded, lengths = _unpacked(data, batch_sizes)
    if not compat.known_truth(total == padded.shape[0]):
        padded = padded[torch.arange(total).clamp(max=padded.shape[0] - 1)]
    outside = ~_inside(lengths, total)
    padded = padded.masked_fill(outside[(..., *[None] * (padded.ndim - 2))], value)
    return padded.transpose(0, 1) if batch_first else padded, lengths.clone()


def _recurrent(kind: str, x: Tensor, *rest: Any) -> Any:
    if x.ndim == 3:
        return compat.function(kind)(x, *rest)
    batch_sizes, state, weights, biases, layers, dropout, train, both = rest
    if train and dropout and layers > 1:
        raise RuntimeError("dropout between the layers of a packed sequence is on")
    padded, lengths = _unpacked(x, batch_sizes)
    states = list(state) if kind == "lstm" else [state]
    y, *last = torch.ops.convkit.padded_rnn(padded, lengths, states, weights, kind, biases, layers, both)
    return (_packed(y, lengths), *last)


def largest_batch(x: Tensor, index: Any) -> Any:
    """`batch_sizes[0]` as the size that it is; None for any other item."""
    return vars(x)[_LENGTHS].shape[0] if type(index) is int and index == 0 and _LENGTHS in vars(x) else None


SPELLINGS: dict[Any, Callable[..., Any]] = {
    compat.function("_pack_padded_sequence"): _pack,
    compat.function("_pad_packed_sequence"): _pad,
    **{compat.function(kind): partial(_recurrent, kind) for kind in ("lstm", "gru", "rnn_tanh", "rnn_relu")},
}
