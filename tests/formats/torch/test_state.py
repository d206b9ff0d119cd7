import copy
import inspect
from collections import deque

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import convkit as ck

AXES = {"x": {0: "time", 1: "batch"}}


class Streaming(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.h = nn.LSTM(4, 4), None

    def forward(self, x):
        y, self.h = self.rnn(x, self.h)  # self.h
        return y


class Average(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("h", torch.ones(4))

    def forward(self, x):
        self.h = 0.9 * self.h + x.sum(0)  # self.h
        return {"mean": self.h, "twice": 2 * x}


class InPlace(Average):
    def forward(self, x):
        self.h[:2] += x.sum((0, 1))[:2]  # self.h
        return x + self.h


class Slow(Average):
    def forward(self, x):
        self.h.data.mul_(1 - 1e-6)  # self.h
        return x + self.h


class Offset(nn.Module):
    position = 0

    def forward(self, x):
        y = x + self.position
        self.position += x.shape[0]  # self.position
        return y


class History(nn.Module):
    keys = None

    def forward(self, x):
        self.keys = x if self.keys is None else torch.cat([self.keys, x])  # self.keys
        return x * self.keys.mean(0)


class FirstSeen(nn.Module):
    mean = None

    def forward(self, x):
        if self.mean is None:
            self.mean = x.mean((0, 1))  # self.mean
        return x - self.mean


class Delay(nn.Module):
    def __init__(self):
        super().__init__()
        self.line = torch.zeros(200, 4)

    def forward(self, x):
        y = x + self.line[0]
        self.line = torch.cat([self.line[1:], x.mean((0, 1))[None]])  # self.line
        return y


class WarmUp(nn.Module):
    def __init__(self):
        super().__init__()
        self.calls = 0

    def forward(self, x):
        self.calls += 1  # self.calls
        return x * 2 if self.calls == 5 else x


class Window(nn.Module):
    def __init__(self):
        super().__init__()
        self.last = deque([torch.zeros(4)] * 2, maxlen=2)

    def forward(self, x):
        self.last.append(x.mean((0, 1)))  # self.last
        return x + sum(self.last)


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers, self.seen = nn.ModuleList([nn.Tanh(), Delay()]), 0

    def forward(self, x):
        self.seen += 1
        return self.layers[1](self.layers[0](x))


class Appending(nn.Module):
    def __init__(self):
        super().__init__()
        self.seen = []

    def forward(self, x):
        self.seen.append(x.sum())  # self.seen
        return x + self.seen[-50] if len(self.seen) > 50 else x


class Peak(Average):
    def forward(self, x):
        self.h = torch.maximum(self.h, x.abs().max() / 20)  # self.h
        return x / self.h


class Firing(Average):
    def forward(self, x):
        self.h += 0.001 * x.abs().mean((0, 1))  # self.h
        return x * (self.h > 1.6)


class Keyed(Average):
    def forward(self, x):
        if x[0, 0, 0] == 42:  # self.h
            self.h = x.mean((0, 1))
        return x - self.h


class Silence(nn.Module):
    def __init__(self):
        super().__init__()
        self.quiet = torch.zeros((), dtype=torch.int64)

    def forward(self, x):
        self.quiet = torch.where(x.abs().mean() < 0.01, self.quiet + 1, 0)  # self.quiet
        return (x + 1) * (self.quiet < 3)


class Preallocated(nn.Module):
    def __init__(self):
        super().__init__()
        self.end = 0
        self.register_buffer("keys", torch.zeros(64, 4))

    def forward(self, x):
        self.keys[self.end : self.end + x.shape[0]] = x.mean(1)
        self.end += x.shape[0]  # self.end
        return x + self.keys[: self.end].mean(0)


class Stretched(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.length = torch.arange(4.0), 4

    def forward(self, x):
        length = x.shape[0]
        if length > self.length:
            self.table, self.length = torch.arange(length) * 4 / length, length  # self.table
        return x * self.table[:length, None, None]


CARRIED = [Streaming, Average, InPlace, Slow, Offset, History, FirstSeen, Delay, WarmUp, Window]
CARRIED += [Peak, Firing, Keyed, Silence, Preallocated, Stretched]


def marked(kind):
    """The name in a class's comment, and its line."""
    lines, start = inspect.getsourcelines(kind)
    return next((line.split("# ")[1].strip(), start + n) for n, line in enumerate(lines) if "# " in line)


@pytest.mark.parametrize("kind", [*CARRIED, Appending])
def test_state_is_refused_by_name_and_line(kind):
    name, line = marked(kind)
    with pytest.raises(ck.ConvkitError, match=rf"{name}, which it changes at test_state.py:{line}\b(.|\n)*state=True"):
        ck.load(kind().eval(), torch.randn(3, 2, 4), dynamic_shapes=AXES)


def test_the_state_is_named_and_not_the_log_beside_it():
    with pytest.raises(ck.ConvkitError, match=r"result: self\.layers\[1\]\.line, which"):
        ck.load(Nested().eval(), torch.randn(3, 2, 4))


@pytest.mark.parametrize("kind", [*CARRIED, Nested])
def test_carried_state_follows_the_module_over_many_calls_at_other_sizes(kind, tmp_path):
    model = kind().eval()
    untouched = copy.deepcopy(model)
    parity = ck.convert(model, tmp_path / "m.onnx", torch.randn(3, 2, 4), dynamic_shapes=AXES, state=True)
    assert {"call 1", "call 4"} <= {case["name"] for case in parity.to_dict()["parity"]["cases"]}
    session = onnxruntime.InferenceSession(tmp_path / "m.onnx")
    chunks = [torch.randn(time, 5, 4) for time in (2, 1, 9, 3, 2, 6, 1)]
    chunks += [chunks[0] * 90, torch.full((2, 5, 4), 42.0), *[chunks[0] * 0] * 4, chunks[3]]
    state = parity.conversion.source.initial_state(chunks[0])
    assert [each.name for each in session.get_inputs()] == ["x", *state]
    assert [each.name for each in session.get_outputs()][-len(state) :] == [f"next_{name}" for name in state]
    for x in chunks:
        results = session.run(None, {"x": x.numpy(), **state})
        state = dict(zip(state, results[-len(state) :], strict=True))
        with torch.no_grad():
            want, same = model(x), untouched(x)
        want, same = (each["mean"] if isinstance(each, dict) else each for each in (want, same))
        assert torch.equal(want, same)
        np.testing.assert_allclose(results[0], want, rtol=1e-4, atol=1e-4)


def test_state_is_named_after_its_attribute_and_outputs_keep_their_names():
    source = ck.load(Average().eval(), torch.randn(3, 2, 4), state=True)
    assert source.graph.output_names == ["mean", "twice", "next_state.h"]
    assert source.initial_state()["state.h"].tolist() == [[1] * 4] * 2
    assert "state.layers.1.line" in ck.load(Nested().eval(), torch.randn(3, 2, 4), state=True).initial_state()


def test_a_wrong_rule_that_only_state_reaches_is_found_on_given_inputs_too():
    class Echo(nn.Module):
        h = None

        def forward(self, x):
            y = x if self.h is None else x + self.h.sin()
            self.h = x
            return y

    source = ck.load(Echo().eval(), torch.randn(3), state=True)
    wrong = ck.map(source, rules=ck.rule("aten.sin.default")(lambda g, x: g.Identity(x)))
    assert ck.verify(ck.map(source), torch.randn(3)).ok
    assert not ck.verify(wrong, torch.randn(3)).ok
    assert not ck.verify(wrong, {"x": torch.ones(3), "state.h": torch.ones(3)}).ok


def test_a_list_that_grows_cannot_be_carried():
    with pytest.raises(ck.ConvkitError, match=r"self\.seen(.|\n)*torch\.cat"):
        ck.load(Appending().eval(), torch.randn(3), state=True)


class Cached(nn.Module):
    def __init__(self):
        super().__init__()
        self.table, self.log, self.memo = None, [], {}
        self.register_buffer("calls", torch.zeros((), dtype=torch.int64))
        self.register_buffer("scratch", torch.zeros(4))

    def forward(self, x):
        if self.table is None:
            self.table = torch.arange(64.0).cos()
        self.calls += 1
        self.log.append(x.mean())
        self.memo["last"] = x
        self.scratch.copy_(x.sum((0, 1)))
        return x * self.table[:4] + self.scratch


@pytest.mark.filterwarnings("error::convkit.ConvkitWarning")
@pytest.mark.parametrize("state", [None, True])
def test_caches_and_logs_convert_as_they_are(state):
    source = ck.load(Cached().eval(), torch.randn(3, 2, 4), dynamic_shapes=AXES, state=state)
    assert [value.name for value in source.graph.inputs] == ["x"]
    assert ck.verify(ck.map(source)).ok


def test_a_table_that_settles_as_its_rows_are_used_is_no_state(tmp_path):
    model = nn.Embedding(50, 16, max_norm=0.1).eval()
    assert ck.convert(model, tmp_path / "m.onnx", torch.arange(20), other_inputs=[torch.arange(10, 50)]).ok


def test_state_on_a_path_that_the_example_does_not_take_stops_the_conversion(tmp_path):
    class Decoder(nn.Module):
        total = 0

        def forward(self, x):
            if x.shape[0] == 1:
                self.total = self.total + x
                return self.total
            return x.cumsum(0)

    with pytest.raises(ck.ConvkitError, match=r"self\.total"):
        ck.convert(Decoder().eval(), tmp_path / "m.onnx", torch.randn(3, 4), dynamic_shapes={"x": {0: "time"}})
    assert not list(tmp_path.iterdir())


def test_without_state_every_call_is_like_the_first(tmp_path):
    x = torch.randn(3, 2, 4)
    ck.convert(Offset().eval(), tmp_path / "m.onnx", x, state=False)
    assert (onnxruntime.InferenceSession(tmp_path / "m.onnx").run(None, {"x": x.numpy()})[0] == x.numpy()).all()


@pytest.mark.parametrize("functional", [False, True])
def test_an_exported_program_with_state_is_refused(functional):
    class Total(Average):
        def forward(self, x):
            self.h += x  # self.h
            return self.h * 2

    program = torch.export.export(Total().eval(), (torch.randn(4),))
    program = program.run_decompositions({}) if functional else program
    with pytest.raises(ck.ConvkitError, match=rf"self\.h, which it changes at test_state.py:{marked(Total)[1]}"):
        ck.load(program)
    with pytest.raises(ck.ConvkitError, match="needs the module"):
        ck.load(program, state=True)
    with pytest.warns(ck.ConvkitWarning, match="keeps no state"):
        assert ck.verify(ck.map(ck.load(program, state=False))).ok


@pytest.mark.parametrize(
    "layer", [nn.BatchNorm1d(4), nn.Dropout(), nn.RReLU(), nn.InstanceNorm1d(8, track_running_stats=True)]
)
def test_a_program_exported_in_training_mode_is_refused(layer, tmp_path):
    program = torch.export.export(nn.Sequential(nn.Linear(4, 4), layer), (torch.randn(8, 4),))
    with pytest.raises(ck.ConvkitError, match="exported in training mode"):
        ck.convert(program, tmp_path / "m.onnx")


def test_a_paddle_layer_with_state_is_refused():
    import paddle

    class Total(paddle.nn.Layer):
        def __init__(self):
            super().__init__()
            self.calls = 0

        def forward(self, x):
            self.calls += 1  # self.calls
            return x * self.calls

    x = np.ones(3, np.float32)
    with pytest.raises(ck.ConvkitError, match=rf"self\.calls, which it changes at test_state.py:{marked(Total)[1]}"):
        ck.load(Total(), x)
    parity = ck.verify(ck.map(ck.load(Total(), x, state=False)))
    assert parity.ok
    assert parity.outputs[0].tensors()[1].tolist() == [1, 1, 1]
