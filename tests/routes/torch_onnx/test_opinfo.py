"""A seeded slice of the two benchmarks: PyTorch's operator samples, and transformers architectures."""

import random

import pytest
import torch

from benchmarks import architectures, opinfo

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.mark.parametrize(("dtype", "count"), [("float32", 40), ("int64", 15), ("bool", 15), ("float16", 15)])
def test_operator_samples_are_right_or_refused(dtype, count):
    dtype = getattr(torch, dtype)
    chosen = random.Random(0).sample(sorted(opinfo.entries(dtype).items()), count)
    drawn = {name: opinfo.draw(entry, dtype, 2, seed=0) for name, entry in chosen}
    outcomes = {name: opinfo.outcome_of(samples, opinfo.with_convkit, 18) for name, samples in drawn.items() if samples}
    assert {name: o for name, o in outcomes.items() if o.verdict in ("wrong", "does not run")} == {}
    assert sum(outcome.verdict == "right" for outcome in outcomes.values()) >= 0.8 * len(outcomes), outcomes


def test_the_benchmark_catches_a_wrong_file():
    def with_sine(model, inputs, path, opset):
        sines = [opinfo.Sample(torch.sin, sample.leaves, sample.structure) for sample in model.samples]
        opinfo.with_convkit(opinfo.Calls(sines).eval(), inputs, path, opset)

    samples = opinfo.draw(opinfo.entries(torch.float32)["cos"], torch.float32, None, seed=0)
    assert opinfo.outcome_of(samples, with_sine, 18).verdict == "wrong"


def test_a_mixture_of_experts_matches_on_left_padding():
    assert architectures.judge("mixtral", "decoder") == ("right", "")
