"""Random ops map to ONNX's, and a comparison gives both sides the same numbers."""

import numpy as np
import onnxruntime
import pytest
import torch
import torch.nn.functional as F
from torch import distributions

import convkit as ck
from tests.torch_cases import Function, assert_converts, load

X = torch.tensor([[0.1, 0.2, 0.7], [0.5, 0.3, 0.2]])
ROWS = [{0: "batch"}]
DRAWS = {
    "rand_like": lambda x: x + torch.rand_like(x),
    "randn": lambda x: x * torch.randn(x.shape) - torch.randn(x.shape),
    "randint": lambda x: torch.randint(2, 7, x.shape),
    "wide randint": lambda x: torch.randint_like(x, 10**6),
    "random_": lambda x: torch.empty_like(x).random_(3, 9),
    "randperm": lambda x: torch.randperm(x.shape[0])[:, None] / x.shape[0],
    "uniform_": lambda x: torch.empty_like(x).uniform_(-3, 1),
    "normal_": lambda x: x.new_empty(x.shape).normal_(2, 3),
    "normal": lambda x: torch.normal(x, x + 1),
    "bernoulli": torch.bernoulli,
    "bernoulli_": lambda x: torch.empty_like(x).bernoulli_(0.8),
    "exponential_": lambda x: torch.empty_like(x).exponential_(2),
    "geometric_": lambda x: torch.empty_like(x).geometric_(0.3),
    "cauchy_": lambda x: torch.empty_like(x).cauchy_(1, 2).atan(),
    "log_normal_": lambda x: torch.empty_like(x).log_normal_(0, 0.5),
    "multinomial": lambda x: torch.multinomial(x, 2),
    "with replacement": lambda x: torch.multinomial(x, 4, True),
    "dropout": lambda x: F.dropout(x, 0.3),
    "dropout1d": lambda x: F.dropout1d(x[..., None], 0.3)[..., 0],
    "gumbel_softmax": F.gumbel_softmax,
    "Categorical": lambda x: distributions.Categorical(x, validate_args=False).sample()[:, None],
    "Gamma": lambda x: distributions.Gamma(3 * x, 2.0, validate_args=False).sample(),
    "Beta": lambda x: distributions.Beta(x, 2 * x, validate_args=False).sample(),
}


@pytest.mark.parametrize("name", DRAWS)
def test_the_file_draws_from_the_distribution_that_torch_draws_from(name, tmp_path):
    conversion = assert_converts(DRAWS[name], X, dynamic_shapes=ROWS)
    onnxruntime.set_seed(0)
    torch.manual_seed(0)
    session, many = onnxruntime.InferenceSession(conversion.save(tmp_path / "m.onnx")), X[:1].repeat(20_000, 1)
    (ours,), (again,) = (session.run(None, {"x_0": many.numpy()}) for _ in range(2))
    theirs = DRAWS[name](many).numpy()
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape) and not np.array_equal(ours, again)
    for edge in np.quantile(theirs, np.linspace(0.05, 0.95, 7), axis=0, method="nearest"):
        below = [(side <= edge + 1e-5).mean(0) for side in (ours, theirs)]
        np.testing.assert_allclose(*below, atol=0.02)


def test_a_wrong_distribution_is_the_culprit():
    source = load(lambda x: x + torch.randn_like(x), X)
    wrong = ck.rule("aten.randn_like.default")(lambda g, x, **_: g.RandomNormalLike(x, scale=2.0))
    assert [layer.op for layer in ck.verify(ck.map(source, rules=wrong)).culprits] == ["aten.randn_like.default"]


def test_a_draw_that_no_output_needs_takes_none_of_the_others_numbers():
    def model(x):
        torch.randn_like(x)
        return x + torch.randn_like(x)

    assert_converts(model, X, opset=11)


def test_draws_on_the_sides_of_a_branch_are_compared():
    def model(x):
        noise = torch.rand_like(x) if x.sum() > 1 else -torch.randn_like(x)
        return noise * torch.rand_like(x)

    assert_converts(model, X, other_inputs=[X[:1] / 2])


def test_an_exported_program_that_draws_is_compared():
    program = torch.export.export(Function(lambda x: x + torch.randn_like(x)), (X,))
    assert ck.verify(ck.map(ck.load(program))).ok


def seeds_torch(x):
    torch.manual_seed(3)
    return x + torch.rand_like(x)


@pytest.mark.parametrize(
    "model", [seeds_torch, lambda x: x + torch.rand(3, generator=torch.Generator().manual_seed(3))]
)
def test_numbers_from_a_seed_are_a_gap(model):
    (gap,) = ck.map(load(model, X)).gaps
    assert "seeds" in gap.reason


def test_weights_on_which_torch_raises_are_no_case():
    def model(x):
        return torch.multinomial(x.mean(0).softmax(0).expand(20, 3), 1)  # NaN, for an empty batch

    assert ck.verify(ck.map(ck.load(model, X, dynamic_shapes=ROWS))).ok


@pytest.mark.parametrize(("method", "mean"), [("uniform_", 3.5), ("normal_", 3)])
def test_both_parts_of_a_complex_draw_are_moved(method, mean, tmp_path):
    def draw(x):
        return torch.view_as_real(getattr(torch.complex(x, x), method)(3, 4))

    x = torch.zeros(10_000)
    session = onnxruntime.InferenceSession(ck.map(ck.load(draw, x)).save(tmp_path / "m.onnx"))
    for drawn in (draw(x).numpy(), *session.run(None, {"x": x.numpy()})):
        assert drawn.mean(0) == pytest.approx([mean, mean], abs=0.2)
