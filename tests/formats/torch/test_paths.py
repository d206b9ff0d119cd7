"""What passes between branches and rounds besides tensors in variables: views, closures, flags and keys."""

import collections
import functools
import itertools
import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, assert_file_stops, load

torch.manual_seed(0)
EXPERTS = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
EXAMPLE = torch.randn(2, 6, 4)
SPREADS = [(3, 9, 1, 0), (1, 1, 1, 0.5), (4, 2, 8, -3), (2, 13, 8, 3), (2, 6, 9, 4), (2, 6, 9, -4), (2, 4, 1, 2)]
INPUTS = [EXAMPLE] + [torch.randn(batch, length, 4) * scale + mean for batch, length, scale, mean in SPREADS]
AXES = [{0: "batch", 1: "length"}]
MODELS = {}


def model(function):
    MODELS[function.__name__] = function
    return function


def saved(function, folder):
    return ck.map(load(function, EXAMPLE, dynamic_shapes=AXES)).save(folder / "m.onnx")


def scaler(k):
    return lambda v: v * k


def windows(x, k):
    for i in range(0, x.size(1), k):
        yield x[:, i : i + k]


@functools.lru_cache
def grid(n):
    return torch.linspace(0, 1, n)[:, None]


@model
def writes_to_a_slice_in_a_branch(x):
    out = x.clone()
    for t in range(x.size(1) - 1):
        if x[:, t].abs().max() > 9:
            out[:, t : t + 2] = 0
    return out


@model
def overlap_add(x):
    n = x.size(1)
    out = x.new_zeros(x.size(0), 2 * n + 2)
    for i in range(n):
        out[:, 2 * i : 2 * i + 4] += x[:, i]
    return out


@model
def each_side_adds_to_another_tensor(x):
    total = torch.zeros(4)
    other = torch.zeros(4)
    for row in x.flatten(0, 1):
        if row.sum() > 0:
            total += row
        elif row.min() < -9:
            other -= row
    return (total, other)


@model
def a_number_halfway_through_a_statement(x):
    lo, big = (0.0 if x.mean() > 0 else -1.0, bool(x.abs().max() > 14))
    return x.clamp(min=lo) if big else x


@model
def flags_in_a_comprehension(x):
    flags = [bool(c) for c in (x.mean() > 1, x.max() > 9, x.min() < -9)]
    return x * 2 if all(flags) else x


@model
def flags_through_map(x):
    return x * 2 if sum(map(bool, (x.mean() > 1, x.max() > 9, x.min() < -9))) >= 3 else x


@model
def one_of_two_lambdas(x):
    act = (lambda v: v.sin()) if x.mean() > 0 else lambda v: v.cos()
    if x.abs().max() > 14:
        return act(x)
    return x


@model
def one_of_two_closures(x):
    act = scaler(2) if x.mean() > 0 else scaler(3)
    if x.abs().max() > 14:
        return act(x)
    return x


@model
def view_or_copy(x):
    y = x * 2
    z = y[:] if x.mean() > 0 else y.clone()
    if x.abs().max() > 14:
        z += 1
    return y


@model
def a_list_that_may_stay_empty(x):
    kept, last = ([], -1)
    for k in x[0].argmax(-1).tolist():
        if k != last and k != 0:
            kept.append(k)
        last = k
    return torch.tensor(kept, dtype=torch.long)


@model
def a_generator(x):
    return torch.stack([w.mean(1) for w in windows(x, 2)], 1)


@model
def a_loop_over_chunks(x):
    s = 0
    for c in x.chunk(3, 1):
        s = s + c.mean(1)
    return s


@model
def a_memoised_grid(x):
    return x + grid(x.size(1))


@model
def a_table_of_sizes(x):
    return x * {2: 3.0, 9: 4.0}.get(x.size(1), 1.0)


@model
def a_set_of_sizes(x):
    return x * 2 if x.size(1) in {2, 9} else x


@model
def dict_of_lists(x):
    d = collections.defaultdict(list)
    for t in range(x.size(1)):
        d["a"].append(x[:, t] * 2)
        d["b"].append(x[:, t].sum())
    return (torch.stack(d["a"]), torch.stack(d["b"]))


@model
def functools_reduce(x):
    return functools.reduce(torch.maximum, x.unbind(1))


@model
def first_that_fits(x):
    return x + next((t for t in range(x.size(1)) if x[:, t].max() > 9), -1)


@model
def padded_to_a_power_of_two(x):
    n = x.size(1)
    m = 2 ** math.ceil(math.log2(n))
    return F.pad(x, (0, 0, 0, m - n))


@model
def bit_length(x):
    n = x.size(1)
    return F.pad(x, (0, 0, 0, (1 << (n - 1).bit_length()) - n))


@model
def a_table_of_numbers(x):
    return x * [1.0, 2.0, 3.0, 4.0][x.sum((0, 1)).argmax().item()]


@model
def a_size_is_an_int(x):
    return x * 2 if isinstance(x.size(1), int) else x


@model
def best_from_minus_infinity(x):
    best, arg = (float("-inf"), -1)
    for i, r in enumerate(x):
        v = r.sum().item()
        if v > best:
            best, arg = (v, i)
    return x[arg]


@model
def accumulate(x):
    return torch.stack(list(itertools.accumulate(x.unbind(1), lambda a, b: a * 0.5 + b)), 1)


@model
def product(x):
    out = torch.zeros(x.shape[:2])
    for i, j in itertools.product(range(x.size(0)), range(x.size(1))):
        out[i, j] = x[i, j].sum() * (i + j)
    return out


@model
def in_a_tensor(x):
    ks = x.argmax(-1)[0]
    out = x[0, 0] * 0
    for k in range(4):
        if k in ks:
            out = out + k
    return out


@model
def an_infinite_item(x):
    v = (x.abs().max() * 1e38).item()
    return x if v == float("inf") else x * 2


@model
def an_item_that_is_nan(x):
    v = x.mean().sqrt().item()
    return x if v != v else x * v


@model
def sorted_rows(x):
    return torch.stack(sorted(x, key=lambda r: r.sum().item(), reverse=True))


@model
def counts_in_a_list(x):
    c = [0] * 4
    for k in x.argmax(-1).flatten().tolist():
        c[k] += 1
    return torch.tensor(c)


@model
def two_scans_over_chunks_of_which_the_example_has_one(x):
    for _ in range(2):
        padded = F.pad(x, (0, 0, 0, (8 - x.size(1) % 8) % 8))
        chunks = padded.reshape(len(x), -1, 8, 4)
        state, out = torch.eye(4).expand(len(x), 4, 4), torch.zeros_like(chunks)
        for i in range(padded.size(1) // 8):
            out[:, i] = chunks[:, i] @ state
            state = (state + chunks[:, i].transpose(1, 2) @ out[:, i] / 99).tanh()
        x = out.flatten(1, 2)[:, : x.size(1)]
    return x


@model
def a_table_at_its_own_size(x):
    table = EXAMPLE[:1]
    if x.size(1) == table.size(1):
        return x + table
    return x + F.interpolate(table.transpose(1, 2), x.size(1), mode="linear").transpose(1, 2)


@model
def a_table_at_another_size(x):
    return x + INPUTS[1][0] if x.size(1) == 9 else x


GAINS = {9: 3.0}


@model
def a_cache_that_starts_with_an_entry(x):
    if x.size(1) not in GAINS:
        GAINS[x.size(1)] = 1.0
    return x * GAINS[x.size(1)]


@model
def an_expert_for_each_row(x):
    return torch.stack([EXPERTS[row.sum(0).argmax()](row) for row in x])


@model
def a_variable_that_is_none_again(x):
    held, total = None, x[:, 0]
    for step in x.unbind(1):
        held, total = (step, total) if held is None else (None, total + held * step)
    return total


@model
def slots_of_none(x):
    out = [None] * x.size(1)
    for t in range(x.size(1)):
        out[t] = x[:, t] * t
    return torch.stack(out)


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_on_every_path(name, tmp_path):
    path = saved(MODELS[name], tmp_path)
    for x in INPUTS:
        assert_file_matches(path, Function(MODELS[name]), x)


def test_a_cache_by_size_that_earlier_calls_have_filled_is_left_as_it_was(tmp_path):
    masks = {}

    def masked(x):
        key = (x.size(0), x.size(1), x.device)
        if key not in masks:
            masks[key] = torch.ones(x.size(0), x.size(1)).tril()[..., None]
        return x * masks[key]

    masked(EXAMPLE)
    path = saved(masked, tmp_path)
    assert list(masks) == [(2, 6, EXAMPLE.device)]
    for x in INPUTS:
        assert_file_matches(path, Function(masked), x)


@pytest.mark.parametrize("norm_first", [False, True])
def test_scripted_attention_layers_convert_with_their_masks(norm_first, tmp_path):
    layer = torch.jit.script(nn.TransformerEncoderLayer(4, 2, 8, batch_first=True, norm_first=norm_first).eval())
    attention = torch.jit.script(nn.MultiheadAttention(4, 2, batch_first=True).eval())

    class Both(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer, self.attention = layer, attention

        def forward(self, x):
            later = torch.ones(x.size(1), x.size(1)).triu(1).bool()
            x = self.layer(x, src_key_padding_mask=x[..., 0] > x[:, :1, 0])
            return self.attention(x, x, x, attn_mask=later)

    module = Both().eval()
    path = saved(module, tmp_path)
    for x in INPUTS[:3]:
        assert_file_matches(path, module, x)


def test_an_index_past_the_end_of_a_list_stops_the_file(tmp_path):
    path = saved(lambda x: list(x.unbind(1))[-3] * list(range(len(x)))[1], tmp_path)
    for sizes in ((2, 2, 4), (1, 5, 4)):
        assert_file_stops(path, "finds the item", torch.ones(sizes))


def counts_in_an_array(x):
    n = np.zeros(1)
    h = x[:, 0]
    for t in range(x.size(1)):
        if x[:, t].abs().max() > 14:
            n += 1
        h = h + float(n[0])
    return h


def counts_in_a_long_list(x):
    n = [0] * 5000
    h = x[:, 0]
    for t in range(x.size(1)):
        if x[:, t].abs().max() > 14:
            n[3] += 1
        h = h + n[3]
    return h


def writes_under_two_names(x):
    h = x[:, 0] * 1
    first = h
    for t in range(x.size(1)):
        if x[:, t].abs().max() > 14:
            h += 1
        else:
            h = h * 1
    return (h, first)


def keeps_what_is_written_to_later(x):
    total = x[:, 0] * 1
    best = total * 0
    for t in range(x.size(1)):
        total += x[:, t]
        if x[:, t].abs().max() > 14:
            best = total
    return best


def deque_window(x):
    q = collections.deque(maxlen=3)
    out = []
    for t in range(x.size(1)):
        q.append(x[:, t])
        out.append(sum(q))
    return torch.stack(out)


def generator_that_leaves_its_state(x):
    state = {"h": x[:, 0]}

    def stream():
        for t in range(x.size(1)):
            state["h"] = state["h"] + x[:, t]
            yield x[:, t]

    for step in stream():
        if step.max() > 12:
            break
    return state["h"]


def generator_that_reads_its_readers_state(x):
    scale, total = 1, x[:, 0]
    for step in (x[:, t] * scale for t in range(x.size(1))):
        total = total + step
        if step.max() > 12:
            scale = 2
    return total


def one_iterator_for_two_loops(x):
    steps = iter(x.unbind(1))
    first = sum(steps)
    return first + sum(steps) if x.max() > 12 else first


def a_size_as_a_new_key(x):
    seen = {x[0, 0].numel(): 1}
    seen[x.size(1)] = 5
    return x * seen.get(9, 1)


def test_a_cache_that_starts_with_other_tensors_than_the_code_computes_is_refused():
    tables = {23: torch.full((23, 1), 7.0)}

    def shifted(x):
        return x + tables.setdefault(x.size(1), torch.ones(x.size(1), 1))

    with pytest.raises(ck.CaptureError, match=r"(?s)tables.setdefault.*a cache that starts with other tensors"):
        load(shifted, EXAMPLE, dynamic_shapes=AXES)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (generator_that_leaves_its_state, "generator .* changes something"),
        (generator_that_reads_its_readers_state, "the generator of its items may read"),
        (one_iterator_for_two_loops, "more than one loop"),
        (a_size_as_a_new_key, "gets a key"),
        (counts_in_an_array, "changes the array `n`"),
        (counts_in_a_long_list, "changes the long list `n`"),
        (writes_under_two_names, "`h` in place, while `first`"),
        (keeps_what_is_written_to_later, "`total` in place, while `best`"),
        (deque_window, "the deque `q` grows"),
    ],
)
def test_state_that_a_graph_cannot_carry_is_refused_even_on_a_path_that_no_input_takes(function, cause):
    with pytest.raises(ck.CaptureError, match=cause):
        load(function, EXAMPLE, dynamic_shapes=AXES)


def test_a_recursion_on_a_size_ends_in_a_check(tmp_path):
    def folded(x, n):
        return x if n <= 1 else folded(x * 2, n // 2)

    path = saved(lambda x: folded(x, x.size(1)), tmp_path)
    assert_file_matches(path, Function(lambda x: folded(x, x.size(1))), torch.ones(1, 7, 4))
    assert_file_stops(path, "test_paths.py", torch.ones(1, 64, 4))
