import gc
import logging
import os
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import torch
from torch import nn

import convkit as ck
from convkit.formats.torch.randomness import own_generator


def process_state():
    return {
        "stderr": sys.stderr,
        "logging": (logging.root.manager.disable, [list(h.filters) for h in logging.root.handlers]),
        "gc": (gc.isenabled(), gc.get_threshold()),
        "filters": list(warnings.filters),
        "environment": dict(os.environ),
        "fast path": torch.backends.mha.get_fastpath_enabled(),
        "exporting": (torch.compiler.is_exporting(), torch.compiler.is_compiling()),
        "methods": (nn.Module.__call__, nn.Module.__getattr__, max),
        "generator": torch.get_rng_state().tolist(),
    }


@contextmanager
def capture_in_progress():
    """A capture in another thread, which stands in the middle of the model's forward."""
    inside, resume = threading.Event(), threading.Event()

    class Waits(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.Linear(3, 3)

        def forward(self, x):
            y = self.layer(x)
            inside.set()
            assert resume.wait(60)
            return y.relu()

    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(ck.load, Waits().eval(), torch.ones(2, 3))
        assert inside.wait(60)
        try:
            yield
        finally:
            resume.set()
        source = future.result()
    assert [(node.op, node.origin.module) for node in source.graph.nodes] == [
        ("aten.linear.default", "layer"),
        ("aten.relu.default", ""),
    ]


def test_overlapping_conversions_match_and_leave_the_process_as_it_was():
    def convert(model):
        return ck.verify(ck.map(ck.load(model, torch.ones(2, 4)))).ok

    models = [nn.Sequential(*(nn.Linear(4, 4) for _ in range(depth))).eval() for depth in (1, 4, 9, 2)]
    convert(models[0])
    before = process_state()
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(convert, models))
    assert process_state() == before


def test_another_thread_prints_logs_and_warns_during_a_capture(capsys, caplog):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        with capture_in_progress():
            print("to stderr", file=sys.stderr)
            logging.getLogger("mine").warning("logged")
            warnings.warn("warned", stacklevel=1)
            assert gc.isenabled()
    assert capsys.readouterr().err == "to stderr\n"
    assert caplog.messages == ["logged"]
    assert [str(each.message) for each in heard] == ["warned"]


def test_another_thread_builds_and_trains_a_model_during_a_capture():
    def train():
        torch.manual_seed(3)
        layers = nn.ModuleList([nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.GRU(4, 2)])
        x = torch.randn(5, 3)
        for layer in layers:
            x = layer(x)
        x[0].sum().backward()
        return layers[0].weight.grad

    expected = train()
    with capture_in_progress():
        torch.testing.assert_close(train(), expected)


def test_a_waiting_capture_can_be_cancelled():
    def cancel(label, done, total):
        if label.startswith("Waiting") and done:
            raise ck.Cancelled

    with capture_in_progress(), ck.watch(cancel), pytest.raises(ck.Cancelled):
        ck.load(nn.ReLU().eval(), torch.ones(2))


def test_a_failed_capture_prints_nothing_and_changes_nothing(capfd):
    class Fails(nn.Module):
        def forward(self, x):
            while (x + torch.rand(2)).sum() < 9:
                x = torch.stack([x, x])
            return x

    ck.load(nn.ReLU().eval(), torch.ones(2))
    before = process_state()
    with pytest.raises(ck.CaptureError):
        ck.load(Fails().eval(), torch.ones(2))
    assert process_state() == before
    assert capfd.readouterr().err == ""


def test_a_model_that_draws_unused_numbers_leaves_the_generator_alone():
    class LayerDrop(nn.Module):
        def forward(self, x):
            torch.rand([])
            return torch.cond(x.sum() > 0, torch.sin, torch.cos, (x,))

    before = torch.get_rng_state()
    assert ck.verify(ck.map(ck.load(LayerDrop().eval(), torch.ones(2)))).ok
    assert torch.equal(torch.get_rng_state(), before)


def test_our_generator_draws_what_the_seeded_one_would_and_rewinds_nobody():
    def draw():
        x = nn.Linear(3, 3).weight.detach()
        like = [torch.rand_like(x), torch.randn_like(x), torch.randint_like(x, 9), nn.functional.dropout(x)]
        return [x, torch.randn(3), torch.randint(9, (3,)), torch.randperm(5), torch.multinomial(x.abs(), 1), *like]

    torch.manual_seed(0)
    expected = draw()
    torch.manual_seed(1)
    stream = [torch.rand(1), torch.rand(1)]
    torch.manual_seed(1)
    with own_generator(), ThreadPoolExecutor(1) as pool:
        meanwhile = pool.submit(torch.rand, 1).result()
        torch.testing.assert_close(draw(), expected)
    assert [meanwhile, torch.rand(1)] == stream
