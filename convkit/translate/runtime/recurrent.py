"""Recurrent layers."""

import math
from typing import Any

import paddle
import paddle.nn.functional as F

from convkit.translate.runtime.base import new_parameter, refuse
from convkit.translate.runtime.functional import dropout, linear
from convkit.translate.runtime.initializers import init_uniform_
from convkit.translate.runtime.packing import PackedSequence
from convkit.translate.runtime.shapes import transpose

SERVES = ("torch.nn",)


def _step(mode: Any, fed: Any, state: Any, weight: Any, bias: Any) -> Any:
    """The next state, as a list, given the input's share of the gates."""
    carried = linear(state[0], weight, bias)
    if mode == "LSTM":
        admit, keep, fresh, show = paddle.chunk(fed + carried, 4, -1)
        cell = F.sigmoid(keep) * state[1] + F.sigmoid(admit) * paddle.tanh(fresh)
        return [F.sigmoid(show) * paddle.tanh(cell), cell]
    if mode == "GRU":
        fed, carried = paddle.chunk(fed, 3, -1), paddle.chunk(carried, 3, -1)
        reset, update = F.sigmoid(fed[0] + carried[0]), F.sigmoid(fed[1] + carried[1])
        return [(1 - update) * paddle.tanh(fed[2] + reset * carried[2]) + update * state[0]]
    return [(F.relu if mode == "RNN_RELU" else paddle.tanh)(fed + carried)]


def _swept(mode: Any, fed: Any, sizes: Any, state: Any, held: Any, backwards: bool) -> Any:
    """Each step's output, and the last state. With `sizes` the rows are packed, and a sequence that ends stays."""
    steps, outputs, order = paddle.unbind(fed) if sizes is None else paddle.split(fed, sizes), [], 1 - 2 * backwards
    for step in steps[::order]:
        live = None if sizes is None or len(step) == len(state[0]) else len(step)
        new = _step(mode, step, [part[:live] for part in state] if live else state, *held[:2])
        new[0] = new[0] if held[2] is None else linear(new[0], held[2])
        outputs.append(new[0])
        state = [paddle.concat([a, b[live:]]) for a, b in zip(new, state, strict=True)] if live else new
    return (paddle.stack if sizes is None else paddle.concat)(outputs[::order]), state


class _Recurrent(paddle.nn.Layer):
    def _add_weights(self, suffix: Any, input_size: int, state_size: Any, **where: Any) -> None:
        rows = self.hidden_size * {"LSTM": 4, "GRU": 3}.get(self.mode, 1)
        shapes: dict[str, Any] = {"weight_ih": (rows, input_size), "weight_hh": (rows, state_size)}
        shapes |= {"bias_ih": (rows,), "bias_hh": (rows,)} if self.bias else {}
        shapes |= {"weight_hr": (state_size, self.hidden_size)} if state_size != self.hidden_size else {}
        for name, shape in shapes.items():
            self.add_parameter(name + suffix, new_parameter(*shape, **where))

    def _held(self, suffix: Any) -> Any:
        names = ("weight_ih", "weight_hh", "bias_ih", "bias_hh", "weight_hr")
        return [getattr(self, name + suffix, None) for name in names]

    def reset_parameters(self) -> None:
        for weight in self.parameters():
            init_uniform_(weight, -1 / math.sqrt(self.hidden_size), 1 / math.sqrt(self.hidden_size))


class RNNBase(_Recurrent):
    """What `LSTM`, `GRU` and `RNN` are instances of. It is not built directly."""

    def __init__(self, mode: Any = None, *args: Any, **kwargs: Any) -> None:
        refuse(mode=mode)
        super().__init__()


class _RNNBase(RNNBase):
    """Carry a state along a sequence.

    Time comes first unless `batch_first`; in Paddle the batch does. The weights have torch's names.
    """

    mode = "RNN_TANH"

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: Any = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.num_layers, self.bias = input_size, hidden_size, num_layers, bias
        self.batch_first, self.dropout, self.bidirectional = batch_first, dropout, bidirectional
        self.proj_size, self._directions = proj_size, ["", "_reverse"][: 1 + bool(bidirectional)]
        for layer in range(num_layers):
            width = (proj_size or hidden_size) * len(self._directions) if layer else input_size
            for direction in self._directions:
                self._add_weights(f"_l{layer}{direction}", width, proj_size or hidden_size, device=device, dtype=dtype)
        self.reset_parameters()

    @property
    def _all_weights(self) -> Any:
        """The weights' names, for each layer and direction."""
        suffixes = [f"_l{layer}{direction}" for layer in range(self.num_layers) for direction in self._directions]
        return [[name for name in self._parameters if name.endswith(suffix)] for suffix in suffixes]

    @property
    def _flat_weights_names(self) -> Any:
        return [name for names in self._all_weights for name in names]

    @property
    def _flat_weights(self) -> Any:
        return [getattr(self, name) for name in self._flat_weights_names]

    @property
    def all_weights(self) -> Any:
        return [[getattr(self, name) for name in names] for names in self._all_weights]

    def flatten_parameters(self) -> None:
        """There is nothing to flatten."""

    def _sweep(self, suffix: Any, data: Any, sizes: Any, state: Any) -> Any:
        """One layer in one direction."""
        weight_ih, weight_hh, bias_ih, bias_hh, projection = self._held(suffix)
        held = weight_hh, bias_hh, projection
        return _swept(self.mode, linear(data, weight_ih, bias_ih), sizes, state, held, suffix.endswith("reverse"))

    def forward(self, input: Any, hx: Any = None) -> Any:
        start = None if hx is None else list(hx) if self.mode == "LSTM" else [hx]
        packed = isinstance(input, PackedSequence)
        if packed:
            data, sizes = input.data, input.batch_sizes.tolist()
            if start and input.sorted_indices is not None:
                start = [paddle.index_select(part, input.sorted_indices, 1) for part in start]
        else:
            steps = input.unsqueeze(1) if input.ndim == 2 else transpose(input, 0, 1) if self.batch_first else input
            start = [part.unsqueeze(1) for part in start] if start and input.ndim == 2 else start
            data, sizes = steps, None
        if start is None:
            widths = [self.proj_size or self.hidden_size, self.hidden_size][: 1 + (self.mode == "LSTM")]
            lead = [self.num_layers * len(self._directions), sizes[0] if packed else data.shape[1]]
            start = [paddle.zeros([*lead, n], data.dtype) for n in widths]
        ends: list[Any] = []
        for layer in range(self.num_layers):
            data, outputs = dropout(data, self.dropout, self.training and layer > 0), []
            for direction in self._directions:
                output, end = self._sweep(f"_l{layer}{direction}", data, sizes, [part[len(ends)] for part in start])
                outputs.append(output)
                ends.append(end)
            data = paddle.concat(outputs, -1)
        final = [paddle.stack([end[part] for end in ends]) for part in range(len(start))]
        if packed:
            output = input._replace(data=data)
            if input.unsorted_indices is not None:
                final = [paddle.index_select(part, input.unsorted_indices, 1) for part in final]
        elif input.ndim == 2:
            output, final = data.squeeze(1), [part.squeeze(1) for part in final]
        else:
            output = transpose(data, 0, 1).clone() if self.batch_first else data
        return output, tuple(final) if self.mode == "LSTM" else final[0]


class RNN(_RNNBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: str = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: Any = 0.0,
        bidirectional: bool = False,
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(
            input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional, 0, device, dtype
        )
        self.nonlinearity, self.mode = nonlinearity, {"tanh": "RNN_TANH", "relu": "RNN_RELU"}[nonlinearity]


class RNNCellBase(_Recurrent):
    """One step of a recurrent layer. Returns the new state alone; Paddle's cells return the output and the state."""

    mode = "RNN_TANH"

    def __init__(
        self, input_size: int, hidden_size: int, bias: bool = True, device: Any = None, dtype: Any = None
    ) -> None:
        super().__init__()
        self.input_size, self.hidden_size, self.bias = input_size, hidden_size, bias
        self._add_weights("", input_size, hidden_size, device=device, dtype=dtype)
        self.reset_parameters()

    def forward(self, input: Any, hx: Any = None) -> Any:
        weight_ih, weight_hh, bias_ih, bias_hh, _ = self._held("")
        blank = paddle.zeros([*input.shape[:-1], self.hidden_size], input.dtype)
        state = [blank, blank] if hx is None else list(hx) if self.mode == "LSTM" else [hx]
        state = _step(self.mode, linear(input, weight_ih, bias_ih), state, weight_hh, bias_hh)
        return tuple(state) if self.mode == "LSTM" else state[0]


class RNNCell(RNNCellBase):
    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        bias: bool = True,
        nonlinearity: str = "tanh",
        device: Any = None,
        dtype: Any = None,
    ) -> None:
        super().__init__(input_size, hidden_size, bias, device, dtype)
        self.nonlinearity, self.mode = nonlinearity, {"tanh": "RNN_TANH", "relu": "RNN_RELU"}[nonlinearity]
