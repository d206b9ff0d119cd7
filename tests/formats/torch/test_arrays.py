"""NumPy arrays whose size is dynamic."""

import numpy as np
import pytest
import torch

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, load

torch.manual_seed(0)
INPUTS = [torch.randn(sizes) for sizes in ((3, 5), (2, 8), (1, 1), (7, 2))]
AXES = [{0: "batch", 1: "length"}]


def sinusoids(length):
    angles = np.arange(length)[:, np.newaxis] / np.power(100, np.arange(4) // 2 / np.float32(2))
    angles[:, 0::2], angles[:, 1::2] = np.sin(angles[:, 0::2]), np.cos(angles[:, 1::2])
    angles *= 2
    return angles


def every_function(x):
    rows, n = x.shape
    ramp, line = np.arange(n, dtype=np.float32), np.linspace(-1, 1, rows, endpoint=False)
    xs, ys = np.meshgrid(ramp, line)
    arrays = [
        *(xs / n, np.arange(1, n + 1) / n, np.arange(n) // 2 % 3, np.ones(2) * ys.T[..., None], ramp.cumsum()),
        *(np.zeros(x.shape, int), np.full((n, 2), 3), np.eye(n, rows), np.tile([1, 2], (n, 2))),
        *(np.repeat([1.0, 2.0], n), ramp.repeat(2), np.clip(ramp, 1, 3), np.concatenate([ramp, line])),
        *(np.expand_dims(ramp, 0), np.flip(xs, 1), np.hstack([xs, ys]), np.vstack([xs, ys]), np.stack([xs, ys], -1)),
        *(np.ones_like(ramp), np.zeros_like(line), np.outer(ramp, line), np.tril(xs), np.triu(ys, k=1)),
        *(np.where(xs > 1, xs, 0), xs.astype("uint8"), xs.flatten(), ys.ravel().copy(), xs.reshape(n, rows)),
        *(xs.swapaxes(0, 1), np.transpose(ys), np.sqrt(np.arange(n)), np.maximum(ramp, 1.5), ramp[::-1].copy()),
    ]
    return [torch.from_numpy(array.copy()) for array in arrays]


def cut_to_indices(x):
    """Each is off by one somewhere unless it is rounded as NumPy rounds it."""
    n = x.size(1)
    arrays = [
        *(np.linspace(0, 7 * n - 1, 23).astype(int), np.linspace(0, 30, 3 * n + 1, dtype=int)),
        *(np.arange(0.1, n, 0.3).astype(int), np.arange(0, n, n / 7), np.log10(np.arange(1, 200 * n)).astype(int)),
    ]
    return [torch.from_numpy(array) for array in arrays]


def weighs(x):
    weights = np.exp(-np.arange(x.size(1)))
    table = np.einsum("i,j->ij", np.array([1 / (i + 1) for i in range(len(x))]), weights / weights.sum())
    return x * (torch.from_numpy(table) if isinstance(table, np.ndarray) else 0) + np.max(weights)


def sorts_in_numpy(x):
    order = x.sum(1).argsort().numpy()[::-1].copy()
    return x[order], x[order.tolist()] * order[0], x[(x[:, 0] > 0).numpy()], torch.from_numpy(order)


def writes_to_shared_memory(x):
    ones, array = torch.ones(2) * 1, np.ones(2, np.float32)
    shared = [ones, torch.from_numpy(array), torch.as_tensor(array)]
    before = x.sum() * sum(shared)
    ones.numpy()[0], array[1] = 7, 3
    return before, x.sum() * sum(shared)


MODELS = {
    "indices from the input": sorts_in_numpy,
    "shared memory": writes_to_shared_memory,
    "sizes with a dtype": lambda x: x.sum() * torch.from_numpy(np.array([len(x), 3], dtype=np.float32)),
    "indices": cut_to_indices,
    "reductions": weighs,
    "sizes": lambda x: x.sum() * torch.tensor(np.array([len(x), x.size(1)]) / 2),
    "table": lambda x: x[..., None] + torch.from_numpy(sinusoids(x.size(1))).float(),
    "index": lambda x: x[np.arange(len(x)), x.argmax(1)],
    "tensor": lambda x: torch.tensor(1 - np.eye(len(x)), dtype=x.dtype) @ x + torch.FloatTensor(np.ones(x.shape)),
    "loop": lambda x: sum(x[:, i] * int(i) for i in np.arange(x.size(1))),
    "every function": every_function,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_at_other_sizes(name, tmp_path):
    ck.map(load(MODELS[name], INPUTS[0], dynamic_shapes=AXES)).save(tmp_path / "m.onnx")
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", Function(MODELS[name]), x)


def test_another_function_is_refused_by_its_name():
    with pytest.raises(ck.CaptureError, match=r"(?s)np.sort.*NumPy's `sort` gets an array of a dynamic size"):
        load(lambda x: x + torch.from_numpy(np.sort(np.arange(x.size(1)))), INPUTS[0], dynamic_shapes=AXES)


def test_a_write_to_a_reversed_array_is_refused():
    def function(x):
        ramp = np.arange(x.size(1))
        ramp[::-1][:2] = 0
        return x * torch.from_numpy(ramp)

    with pytest.raises(ck.CaptureError, match="reversed"):
        load(function, INPUTS[0], dynamic_shapes=AXES)


def test_a_write_to_a_tensor_that_numpy_holds_is_refused():
    def function(x):
        ones = torch.ones(5) * 1
        array = ones.numpy()
        ones += 1
        return x * torch.from_numpy(array)

    with pytest.raises(ck.CaptureError, match=r"(?s)ones \+= 1.*shares its memory"):
        load(function, INPUTS[0])


def test_a_matrix_of_weights_is_inverted_on_the_side_that_the_example_does_not_take(tmp_path):
    def function(x):
        return x @ torch.from_numpy(np.linalg.inv((torch.eye(5) * 2).numpy())) if x.sum() > 0 else x

    ck.map(load(function, -INPUTS[0].abs())).save(tmp_path / "m.onnx")
    assert_file_matches(tmp_path / "m.onnx", Function(function), INPUTS[0].abs())


def test_an_array_that_is_read_after_a_write_to_its_tensor_is_refused():
    def totals(x):
        array = np.zeros(1, np.float32)
        torch.from_numpy(array).add_(x.sum())
        return x + torch.tensor(array)

    with pytest.raises(ck.CaptureError, match=r"(?s)from_numpy.*an array"):
        load(totals, INPUTS[0])
