"""A Python loop whose rounds are not fixed becomes Loop, and is right on other inputs than the example."""

import itertools

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.nn.utils.rnn import pad_sequence

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, assert_file_stops, load

torch.manual_seed(0)
CELL, LSTM, HEAD = nn.GRUCell(3, 3), nn.LSTMCell(3, 4), nn.Linear(3, 3)
INPUTS = [torch.randn(*sizes, 3) for sizes in ((2, 5), (3, 9), (1, 1), (4, 2), (2, 13))]
AXES = [{0: "batch", 1: "length"}]
MODELS = {}


def model(function):
    MODELS[function.__name__] = function
    return function


@model
def a_branch_ends_a_while(x):
    done, calm = False, 0
    while not done:
        x = x / 2
        if x.abs().max() < 0.3:
            calm += 1
        done = calm == 2
    return x


@model
def a_triangle_of_pairs(x):
    first = [x[:, 0]]
    first.extend(x[:, i] * x[:, j] for i in range(len(x[0])) for j in range(i))
    return torch.stack(first)


@model
def lists_of_tensors_as_numbers(x):
    corners = torch.as_tensor([x[0, 0, 0], x.argmax(), 2]), torch.LongTensor([x.argmin()])
    return *corners, torch.tensor([row[0, :1].double() for row in x])


@model
def recurrent_cell(x):
    h, outputs = x.new_zeros(x.size(0), 3), []
    for t in range(x.size(1)):
        h = CELL(x[:, t], h)
        outputs.append(h)
    return torch.stack(outputs, 1) + x, h


@model
def state_that_starts_as_none(x):
    state, outputs = None, ()
    for step in x.unbind(1):
        state = LSTM(step, state)
        outputs += (state,)
    hs, cs = zip(*outputs)  # noqa: B905
    return torch.stack(hs, 1), torch.cat(cs, -1)


@model
def states_in_a_list(x):
    hidden = [x.new_zeros(len(x), 3) for _ in range(2)]
    for step in x.transpose(0, 1):
        for layer in range(2):
            step = hidden[layer] = CELL(step, hidden[layer])
    return step, hidden[0]


@model
def writes_by_index(x):
    out, total = torch.zeros_like(x), torch.zeros(3)
    for t in range(x.shape[1]):
        total += x[:, t].mean(0)
        out[:, t] = x[:, t] * total
    return out, total


@model
def reads_what_it_wrote(x):
    x = x.clone()
    first = x[0]
    for t in range(1, x.shape[1]):
        x[:, t] += 0.5 * x[:, t - 1] + first[t - 1]
    return x


@model
def backwards(x):
    h, outputs = torch.zeros_like(x[:, 0]), []
    for t in reversed(range(x.size(1))):
        h = 0.9 * h + x[:, t]
        outputs.insert(0, h)
    return torch.stack(outputs, 1), torch.stack(outputs[::-1])


@model
def reads_the_last_item(x):
    states = [x[:, 0]]
    for t in range(1, x.size(1)):
        states.append((states[-1] + x[:, t] + states[0]).tanh())
    return torch.stack(states, 1)


@model
def chunks(x):
    return torch.cat([x[:, start : start + 4].softmax(1) for start in range(0, x.size(1), 4)], 1)


@model
def pieces(x):
    return torch.cat([piece - piece.mean(1, keepdim=True) for piece in x.split(2, 1)], 1)


@model
def slices_of_one(x):
    ys = [x[:, t : t + 1].squeeze(1) * x[:, : t + 1].mean(1) for t in range(x.size(1))]
    return torch.stack(ys, 1)


@model
def python_numbers(x):
    total, count, weight = 0, 0, 1.0
    for index, row in enumerate(x):
        total = total + row * weight * (index + 1)
        count += 1
        weight *= 0.5
    return total / count


@model
def nested(x):
    rows = []
    for b in range(len(x)):
        best = x[b, 0]
        for t in range(1, x.size(1)):
            best = torch.maximum(best * 0.9, x[b, t])
        rows.append(best)
    return torch.stack(rows)


@model
def two_in_step(x):
    return sum(a * b for a, b in zip(x, x.flip(0), strict=True))


@model
def branch_in_a_round(x):
    h = x[:, 0]
    for t in range(x.size(1)):
        if t == 0:
            continue
        if x[:, t].sum() > 0:
            h = h + x[:, t]
        elif t % 2:
            h = h.sin()
    return h


@model
def some_rounds_append(x):
    kept = [x[0, 0]]
    for row in x.flatten(0, 1):
        if row.sum() > 0:
            kept.append(row * 2)
    return torch.stack(kept) / len(kept)


@model
def the_best_row(x):
    best, score = None, float("-inf")
    for row in x.flatten(0, 1):
        if row.sum() > score:
            best, score = row, row.sum()
    return best


@model
def selected_and_padded(x):
    return pad_sequence([row[row[:, 0] > -0.5] for row in x], batch_first=True)


@model
def while_on_a_value(x):
    while x.abs().sum() < 500:
        x = x * 2 + 1
    return x


@model
def until_it_converges(x):
    a, rounds, error = x.abs() + 1, 0, float("inf")
    y = a
    while error > 1e-3 and rounds < 50:
        new = (y + a / y) / 2
        error, y = (new - y).abs().max().item(), new
        rounds += 1
    return y, torch.tensor(rounds)


@model
def while_on_a_size(x):
    while x.size(1) > 1:
        x = F.avg_pool1d(x.mT, 2).mT
    return x


@model
def greedy_decoding(x):
    tokens = x[:, 0].argmax(-1, keepdim=True)
    for _ in range(12):
        scores = HEAD(F.one_hot(tokens, 3).float().cumsum(1).sin().mean(1) + x.mean(1))
        tokens = torch.cat([tokens, scores.argmax(-1, keepdim=True)], 1)
        if tokens.sum() > 6:
            break
    return tokens


@model
def returns_from_the_loop(x):
    for count in itertools.count(1):  # noqa: B007
        x = x * 1.5
        if x.abs().max() > 40:
            break
    while True:
        y = x / count
        if y.abs().max() < 1:
            return y
        x = x / 2


@model
def loop_with_else(x):
    for row in x.flatten(0, 1):
        if row.max() > 2:
            break
    else:
        return x.sum((0, 1))
    return row


@model
def suppression(x):
    points = x.flatten(0, 1)
    order, keep = points[:, 0].argsort(), []
    while order.numel() > 0:
        first = order[0]
        keep.append(first.item())
        order = order[1:][(points[order[1:]] - points[first]).norm(dim=1) > 1.5]
    return torch.tensor(keep)


@model
def as_often_as_a_value_says(x):
    for _ in range(int((x > 1).sum())):
        x = x.roll(1, -1) * 0.9
    return x


@model
def lengths_as_a_list(x):
    lengths = (x[..., 0] > 0).sum(1).clamp(min=1).tolist()
    return torch.stack([x[i, :n].mean(0) for i, n in enumerate(lengths)]) * max(lengths)


@model
def loop_in_a_branch(x):
    if x.mean() > 0:
        for t in range(x.size(1)):
            x = x + x[:, t, None].cos()
    return x if x.max() > 2 else -x


@model
def returns_the_list(x):
    return [row.cumsum(0) for row in x]


class Attributes(nn.Module):
    def forward(self, x):
        self.h, self.seen = torch.zeros(x.size(0), 3), []
        for t in range(x.size(1)):
            self.step(x[:, t])
        return self.h, torch.stack(self.seen)

    def step(self, x):
        self.h = self.h * 0.5 + x
        self.seen.append(self.h.sum(1))


MODELS["attributes"] = Attributes().eval()


@model
def filters_and_chains(x):
    rising = filter(lambda step: step.sum() > 0, itertools.islice(x.unbind(1), 0, None, 2))
    return torch.stack(list(itertools.chain([x[:, 0]], rising))), sum(itertools.filterfalse(None, range(len(x))))


def smoother(decay):
    def smooth(x):
        h = x[:, 0]
        for t in range(x.size(1)):
            h = h * decay + x[:, t]
        return h

    return smooth


@model
def functions_that_each_call_makes(x):
    return smoother(0.5)(x) - smoother(0.2)(x)


@model
def fills_placeholders(x):
    forwards, backwards = [None] * x.size(1), [0 for _ in range(x.size(1))]
    for t in range(x.size(1)):
        forwards[t], backwards[-1 - t] = x[:, : t + 1], (x[:, t], t)
    return torch.cat(forwards, 1), torch.stack([step * t for step, t in backwards])


@model
def overwrites_items(x):
    steps, counts = list(x.unbind(1)), [0] * x.size(1)
    for t in range(1, len(steps)):
        if steps[t].sum() > 0:
            steps[t] = steps[t] - steps[t - 1]
            counts[t // 2] += 1
    steps[-1] = steps[0] * 2
    return torch.stack(steps), torch.tensor(counts)


@model
def sorts_by_a_pair(x):
    return x[:, sorted(range(x.size(1)), key=lambda t: ((x[0, t, 0] > 0).item(), x[0, t, 1].item()), reverse=True)]


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_at_other_sizes_and_values(name, tmp_path):
    module = Function(MODELS[name])
    parity = ck.convert(module, tmp_path / "m.onnx", INPUTS[0], dynamic_shapes=AXES)
    assert "onnx.Loop" in {node.op for node in parity.conversion.graph.walk()}
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", module, x)


def test_a_plain_recurrence_is_one_loop_that_needs_no_sequence_and_no_check():
    conversion = ck.map(load(recurrent_cell, INPUTS[0], dynamic_shapes=AXES), opset=11)
    ops = [node.op for node in conversion.graph.walk()]
    assert ops.count("onnx.Loop") == 1 and not {"onnx.If", "onnx.SequenceInsert"} & {*ops}
    assert not conversion.source.assumptions and ck.verify(conversion).ok


def test_a_loop_of_fixed_length_is_unrolled():
    source = load(recurrent_cell, INPUTS[0], dynamic_shapes=[{0: "batch"}])
    assert not any(node.subgraphs for node in source.graph.nodes)


def test_a_loop_may_have_no_rounds(tmp_path):
    ck.convert(Function(writes_by_index), tmp_path / "m.onnx", INPUTS[0], dynamic_shapes=AXES)
    assert_file_matches(tmp_path / "m.onnx", Function(writes_by_index), torch.zeros(2, 0, 3))


def test_a_round_that_raises_is_a_check(tmp_path):
    def bounded(x):
        for row in x:
            if row.abs().max() > 50:
                raise ValueError("too large")
            x = x + row
        return x

    ck.convert(Function(bounded), tmp_path / "m.onnx", INPUTS[0], dynamic_shapes=AXES)
    assert_file_stops(tmp_path / "m.onnx", "test_loops.py", INPUTS[0] * torch.tensor([1, 1000.0])[:, None, None])


def test_a_placeholder_that_is_read_is_a_check(tmp_path):
    def pairs(x):
        out = [None] * x.size(1)
        for t in range(x.size(1) // 2):
            out[2 * t], out[2 * t + 1] = x[:, t], -x[:, t]
        return torch.stack(out)

    ck.map(load(pairs, INPUTS[0][:, :4], dynamic_shapes=AXES)).save(tmp_path / "m.onnx")
    assert_file_matches(tmp_path / "m.onnx", pairs, INPUTS[3])
    assert_file_stops(tmp_path / "m.onnx", "only items that it has assigned", INPUTS[1])


def test_each_round_draws_anew():
    def diffusion(x):
        for _ in range(len(x)):
            x = 0.9 * x + torch.randn_like(x)
        return x

    assert ck.verify(ck.map(load(diffusion, INPUTS[0], dynamic_shapes=AXES))).ok


def test_the_models_own_code_is_left_as_it_was():
    code = recurrent_cell.__code__
    load(recurrent_cell, INPUTS[0], dynamic_shapes=AXES)
    assert recurrent_cell.__code__ is code


def a_layer_for_each_step(x):
    layers = [HEAD] * 20
    for t in range(x.size(1)):
        x = layers[t](x)
    return x


def rank_grows(x):
    for _ in range(len(x)):
        x = x[None]
    return x


def hidden_iterator(x):
    weights, total = itertools.count(1), x[0]
    for row in x:
        total = total + row * next(weights)
    return total


@pytest.mark.parametrize(
    ("function", "statement", "cause"),
    [
        (a_layer_for_each_step, "x = layers[t](x)", "rounds is not fixed"),
        (rank_grows, "for _ in range(len(x)):", "rank . in one round"),
        (hidden_iterator, "for row in x:", "iterator"),
    ],
)
def test_a_loop_that_no_graph_can_follow_is_refused_at_its_cause(function, statement, cause):
    with pytest.raises(ck.CaptureError, match=cause) as error:
        load(function, INPUTS[0], dynamic_shapes=AXES)
    assert error.value.origin.text == statement


def test_a_wrong_rule_inside_a_loop_is_the_culprit_even_if_the_file_then_never_ends():
    source = load(while_on_a_value, INPUTS[0])
    (culprit,) = ck.verify(ck.map(source, rules=ck.rule("aten.mul.Tensor")(lambda g, x, y: g.Neg(x)))).culprits
    assert (culprit.op, culprit.origin.text) == ("aten.mul.Tensor", "x = x * 2 + 1")
