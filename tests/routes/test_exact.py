"""Saved files give the source's answer on values and sizes that the example did not have, or stop at a named check."""

import pytest
import torch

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
