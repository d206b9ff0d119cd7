"""The user's module computes what it did before, and is the reference as they call it."""

import collections
import contextlib
import copy
import dataclasses
import functools
import threading
import types

import numpy as np
import pytest
import torch
from torch import nn

import convkit as ck
from convkit.formats.torch import memory, snapshot
from tests.torch_cases import Function, assert_file_matches

X = torch.linspace(-1, 1, 8).reshape(2, 4)
TABLES, SEEN, NAMES, LAST = {}, [], {}, None


@pytest.fixture
def large(monkeypatch):
    """Every weight counts as too large to copy."""
    monkeypatch.setattr(snapshot, "COPY_LIMIT", 0)
    monkeypatch.setattr(memory, "SMALL", 0)


def assert_right(model, tmp_path, *inputs, **options):
    ck.convert(model, tmp_path / "m.onnx", inputs or X, **options)
    assert_file_matches(tmp_path / "m.onnx", model, *(inputs or [X]))


@dataclasses.dataclass(slots=True)
class Slotted:
    table: dict = dataclasses.field(default_factory=dict)


class Locked:
    def __init__(self):
        self.lock, self.table = threading.Lock(), {}


class Cached(nn.Module):
    for_all = {}  # noqa: RUF012

    def __init__(self, holder, find, fails):
        super().__init__()
        self.holder, self.find, self.fails = holder, find, fails

    def forward(self, x):
        table = self.find(self)
        if "waves" not in table:
            table["waves"] = torch.arange(4).sin()
        return torch.from_numpy(np.tanh(x.numpy())) if self.fails else x + table["waves"]


def closure():
    table = {}
    return lambda _: table


def default_argument():
    return lambda _, table={}: table


PLACES = {
    "defaultdict": lambda: (collections.defaultdict(list), lambda m: m.holder),
    "deque": lambda: (collections.deque([{}], maxlen=2), lambda m: m.holder[0]),
    "tuple": lambda: (({},), lambda m: m.holder[0]),
    "namespace": lambda: (types.SimpleNamespace(), lambda m: vars(m.holder)),
    "slots": lambda: (Slotted(), lambda m: m.holder.table),
    "with a lock": lambda: (Locked(), lambda m: m.holder.table),
    "closure": lambda: (None, closure()),
    "default argument": lambda: (None, default_argument()),
    "class": lambda: (None, lambda m: m.for_all),
    "global": lambda: (None, lambda _: TABLES),
}


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("place", PLACES)
def test_a_cache_is_left_empty(place, fails):
    model = Cached(*PLACES[place](), fails).eval()
    with pytest.raises(ck.CaptureError) if fails else contextlib.nullcontext():
        assert ck.verify(ck.map(ck.load(model, X))).ok
    assert model.find(model) == {}


@functools.lru_cache(maxsize=8)
def noise(size, *, scale):
    return torch.randn(size) * scale


@functools.cache
def ramp(size):
    return torch.arange(size).sqrt()


def test_a_cached_function_gives_what_it_holds_and_gains_nothing(tmp_path):
    noise(4, scale=2)
    model = Function(lambda x: x + noise(4, scale=2) + ramp(4))
    ck.convert(model, tmp_path / "m.onnx", X)
    assert (noise.cache_info().currsize, ramp.cache_info().currsize) == (1, 0)
    assert_file_matches(tmp_path / "m.onnx", model, X)


def test_hooks_collect_nothing(tmp_path):
    model, near = nn.Sequential(nn.Linear(4, 4), nn.Tanh()).eval(), []
    NAMES[model[0]] = "first"

    def collect(layer, args, y):
        global LAST
        LAST = y
        SEEN.append((NAMES[layer], y))
        near.append(y)

    model[0].register_forward_hook(collect)
    with nn.modules.module.register_module_forward_hook(lambda layer, args, y: near.append(y)):
        ck.convert(model, tmp_path / "m.onnx", X)
    assert (near, SEEN, LAST) == ([], [], None)


def test_a_hook_that_removes_itself_stays():
    model, calls = nn.Linear(4, 4).eval(), []
    model.handle = model.register_forward_hook(lambda layer, *_: (calls.append(1), layer.handle.remove())[1])
    ck.verify(ck.map(ck.load(model, X)))
    model(X)
    assert calls == [1]


class Indirect(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (nn.BatchNorm1d(4) for _ in range(4))
        self.steps = (self.a, lambda x: self.b(x), self.through_c, functools.partial(self.d))

    def through_c(self, x):
        return self.c(x)

    def forward(self, x):
        return functools.reduce(lambda y, step: step(y), self.steps, x)


def test_layers_in_tuples_closures_and_methods_are_the_copys(tmp_path):
    model = Indirect()
    before = copy.deepcopy(model.state_dict())
    ck.convert(model, tmp_path / "m.onnx", X)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert_file_matches(tmp_path / "m.onnx", model.eval(), X)


class Merging(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.update, self.merged = nn.Parameter(torch.randn(4, 4)), False

    def train(self, mode=True):
        if mode == self.merged:
            self.weight.data += self.update.data * (-1 if mode else 1)
            self.merged = not mode
        return super().train(mode)

    def forward(self, x):
        return super().forward(x) + (0 if self.merged else x @ self.update.T)


def test_eval_merges_into_a_copy_of_shared_weights(large, tmp_path):
    model = Merging()
    before = model.weight.detach().clone()
    ck.convert(model, tmp_path / "m.onnx", X)
    assert torch.equal(model.weight, before) and not model.merged
    assert_file_matches(tmp_path / "m.onnx", model, X)


def test_a_shared_weight_that_forward_writes_to_is_put_back(large):
    model = nn.Embedding(5, 4, max_norm=0.1).eval()
    before = model.weight.detach().clone()
    ck.load(model, torch.tensor([1, 2])).run({"input": np.array([1, 2])})
    assert torch.equal(model.weight, before)


@pytest.mark.parametrize("exported", [False, True])
@pytest.mark.parametrize("to", ["onnx", "mnn"])
def test_shared_weights_that_change_are_noticed(large, exported, to, tmp_path):
    model = nn.Linear(4, 4096).eval()
    conversion = ck.map(ck.load(torch.export.export(model, (X,)) if exported else model, X), to)
    model.weight.data[7, 1] += 1e-3
    for step in (ck.verify, lambda conversion: conversion.save(tmp_path / f"m.{to}")):
        with pytest.raises(ck.ConvkitError, match=r"weight of .* has changed since it was loaded"):
            step(conversion)
    assert not list(tmp_path.iterdir())


def test_a_global_tensor_that_changes_is_noticed(monkeypatch):
    monkeypatch.setitem(TABLES, "shift", torch.ones(4))
    conversion = ck.map(ck.load(Function(lambda x: x + TABLES["shift"]), X))
    TABLES["shift"] += 1
    with pytest.raises(ck.ConvkitError, match="has changed since"):
        ck.verify(conversion)


class Normalised(nn.DataParallel):
    def forward(self, x):
        return super().forward(x).softmax(-1)


@pytest.mark.parametrize("wrap", [functools.partial(torch.compile, backend="eager"), nn.DataParallel, Normalised])
def test_a_wrappers_hooks_and_code_are_converted(wrap, tmp_path):
    model = wrap(nn.Sequential(nn.Linear(4, 4), nn.Tanh())).eval()
    model.register_forward_pre_hook(lambda layer, args: (args[0] * 3,))
    model.register_forward_hook(lambda layer, args, y: y.exp())
    assert_right(model, tmp_path)


def test_a_compiled_forward_uses_the_copys_weights(tmp_path):
    model = nn.Linear(4, 4).eval()
    loaded = copy.deepcopy(model)
    model.forward = torch.compile(model.forward, backend="eager")
    conversion = ck.map(ck.load(model, X))
    model.weight.data.zero_()
    assert ck.verify(conversion).ok
    assert_file_matches(conversion.save(tmp_path / "m.onnx"), loaded, X)


class Tagged(nn.Linear):
    def forward(self, x):
        weight = self.weight.softmax(0) if self.weight.requires_grad else self.weight
        return x @ weight * getattr(self.weight, "scale", 1)


@pytest.mark.parametrize("learns", [False, True])
def test_a_weights_attributes_are_kept(learns, tmp_path):
    model = Tagged(4, 4).eval().requires_grad_(learns)
    model.weight.scale = 0.1
    assert_right(model, tmp_path)


class Encoder(nn.Module):
    def __init__(self, **options):
        super().__init__()
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.encoder = nn.TransformerEncoder(layer, 2, **options)

    def forward(self, x, padding):
        return self.encoder(x, src_key_padding_mask=padding)


@pytest.mark.parametrize("options", [{}, {"norm": nn.LayerNorm(8)}, {"enable_nested_tensor": False}])
def test_a_padded_encoder_gives_what_torchs_fast_path_gives(large, options, tmp_path):
    model, path = Encoder(**options).eval(), tmp_path / "m.onnx"
    right = torch.arange(5) >= torch.tensor([[4], [2], [3]])
    axes = {0: "batch", 1: "length"}
    ck.convert(model, path, (torch.randn(3, 5, 8), right), dynamic_shapes=(axes, axes))
    for padding in (right[:2, :4], right.flip(1), right & False):
        assert_file_matches(path, model, torch.randn(*padding.shape, 8), padding)


def test_the_users_setting_of_the_fast_path_holds(tmp_path):
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        assert_right(Encoder().eval(), tmp_path, torch.randn(2, 5, 8), torch.arange(5) >= torch.tensor([[5], [2]]))
    finally:
        torch.backends.mha.set_fastpath_enabled(True)
