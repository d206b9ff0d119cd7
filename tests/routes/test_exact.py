"""Saved files give the source's answer on values and sizes that the example did not have, or stop at a named check."""

import math

import pytest
import torch
import torch.nn.functional as F

import convkit as ck
from benchmarks.programs import Limits, in_mnn, in_onnxruntime
from tests.torch_cases import load

BOTH = pytest.mark.parametrize("suffix", [".onnx", ".mnn"])


def saved(function, example, path, opset=None, **options):
    """A judge of the file, which gives the first difference from torch."""
    source = load(function, example, **options)
    ck.map(source, to=path.suffix[1:], opset=opset).save(path)
    judge = (in_onnxruntime if path.suffix == ".onnx" else in_mnn)(path, source.graph.output_names)

    def difference(x, expected=None):
        results = function(x.clone()) if expected is None else expected
        results = results if isinstance(results, tuple) else [results]
        return judge({source.graph.inputs[0].name: x.numpy()}, [result.numpy() for result in results], Limits())

    return difference


@BOTH
@pytest.mark.parametrize(
    ("function", "text"),
    [
        (lambda x: torch.linalg.inv(x), "invertible"),
        (lambda x: torch.linalg.solve(x, x[0]), "invertible"),
        (lambda x: torch.linalg.lu_factor(x)[0], "invertible"),
        (lambda x: torch.linalg.cholesky(x), "positive definite"),
    ],
)
def test_a_file_stops_where_torch_raises_for_a_singular_matrix(function, text, suffix, tmp_path):
    good, singular = torch.tensor([[4.0, 1], [1, 3]]), torch.tensor([[1.0, 2], [2, 4]])
    difference = saved(function, good, tmp_path / f"model{suffix}")
    with pytest.raises(RuntimeError):
        function(singular)
    with pytest.raises(Exception, match=f"assumption: the matrix is {text} at test_exact.py:"):
        difference(singular, good)
    assert difference(good * 2) == ""


def test_the_forms_that_return_their_errors_do_not_stop(tmp_path):
    difference = saved(lambda x: torch.linalg.inv_ex(x).info, torch.eye(2), tmp_path / "model.onnx")
    assert difference(torch.ones(2, 2)) == ""


PLACES = torch.tensor([0, 2, 0, 0])
WHOLE = {
    "sums": lambda n: (n.sum(), n.sum(0, keepdim=True), n.sum(1, dtype=torch.int32), n.cumsum(1), (n.T @ n).trace()),
    "products": lambda n: (
        n.prod(1),
        n @ n.T,
        n**3,
        n.abs(),
        -n,
        n.sign(),
        n * n,
        torch.linalg.vecdot(n / 1e30, n / 1e30),
    ),
    "einsum": lambda n: (torch.einsum("ij->j", n), torch.einsum("ij,kl->ki", n, n), torch.einsum("ii", n.T @ n)),
    "scatters": lambda n: (
        n.index_add(1, PLACES, n),
        n.scatter_add(1, n % 4, n),
        n.scatter_reduce(1, n % 4, n, "amax"),
    ),
    "order": lambda n: (*n.sort(stable=True), n.argmax(1), n.amin(1), n.clamp(-9, 2**24 + 1), n // 7, n % -7, n >> 3),
}


@pytest.mark.parametrize("name", WHOLE)
@pytest.mark.parametrize(("suffix", "dtype"), [(".onnx", torch.int64), (".onnx", torch.int32), (".mnn", torch.int32)])
def test_integer_arithmetic_is_exact(name, suffix, dtype, tmp_path):
    def function(n):  # what torch widens is wrapped again, as it is in MNN
        return tuple(result.to(dtype) for result in WHOLE[name](n.to(dtype) if name != "scatters" else n.long()))

    top, generator = torch.iinfo(dtype).max, torch.Generator().manual_seed(0)
    difference = saved(function, torch.ones(3, 4, dtype=dtype), tmp_path / f"model{suffix}", dynamic_shapes={0: "n"})
    for rows in (5, 1, 0):
        assert difference(torch.randint(-top, top, (rows, 4), generator=generator, dtype=dtype)) == ""


@BOTH
@pytest.mark.parametrize("opset", [11, 18])
def test_empty_tensors_are_reduced_and_reshaped(suffix, opset, tmp_path):
    def function(x):
        rows, columns = x.shape
        return (
            *(x.sum(0), x.prod(1), x.logsumexp(0), x.mean(1).isnan(), (x > 0).any(0), x @ x.T, x.softmax(0)),
            *(x.reshape(columns, rows), x.reshape(columns, 1, 1, rows), x[None].flatten(1), F.pad(x, (1, 1), value=3)),
            *(x.long() % rows, x.long() // columns, x[..., None].expand(-1, -1, columns).flatten(1)),
        )

    difference = saved(function, torch.randn(3, 4), tmp_path / f"model{suffix}", opset, dynamic_shapes={0: "a", 1: "b"})
    for shape in ((0, 5), (2, 0), (0, 0), (2, 5)):
        assert difference(torch.randn(shape)) == ""


@pytest.mark.parametrize("activation", [torch.relu, lambda x: x, torch.neg])
def test_a_max_pool_keeps_nan_and_infinities_after_a_convolution(activation, tmp_path):
    def function(x):
        return F.max_pool2d(activation(F.conv2d(x, torch.ones(32, 1, 1, 1))), 3, 2, 1)

    x = torch.randn(1, 1, 9, 9)
    difference = saved(function, x, tmp_path / "model.onnx")
    x[..., :2, :2], x[..., 0, 5], x[..., 5, 5], x[..., 7, 1:3] = -math.inf, math.nan, math.nan, math.inf
    assert difference(x) == ""


def test_a_max_pool_in_mnn_gives_very_low_numbers(tmp_path):
    x = torch.randn(1, 2, 4, 4)
    difference = saved(lambda x: F.max_pool2d(x, 2), x, tmp_path / "model.mnn")
    for low in (-1e9, -3e38, -math.inf):
        assert difference(x.index_fill(2, torch.tensor([0, 1]), low)) == ""


def test_a_long_sort_in_mnn_is_stable(tmp_path):
    def function(x):
        return x.sort(stable=True).indices

    difference = saved(function, torch.randn(9), tmp_path / "model.mnn", dynamic_shapes={0: "n"})
    assert difference(torch.randint(40_000, (70_000,)).float()) == ""


def test_mnn_keeps_a_lone_element_after_a_larger_input(tmp_path):
    def function(x):
        return x[:, None].permute(2, 1, 0), torch.stack([x, x]), (x @ x.T).sum()

    difference = saved(function, torch.randn(3, 4), tmp_path / "model.mnn", dynamic_shapes={0: "a", 1: "b"})
    for shape in ((3, 4), (1, 1)):
        assert difference(torch.randn(shape)) == ""
