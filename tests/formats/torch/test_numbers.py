"""A number that the code takes into Python stays dynamic."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, load

torch.manual_seed(0)
INPUTS = [torch.randn(sizes) for sizes in ((3, 8), (2, 16), (1, 5), (7, 33))]
AXES = [{0: "batch", 1: "length"}]


def writes_at_a_found_place(x):
    y, place = x.clone(), int(x[0].argmax())
    y[:, place] = 0
    y[:, :place] *= 2
    return y


def pads_to_a_multiple(x):
    missing = int(math.ceil(x.size(1) / 6) * 6 - x.size(1))
    return F.pad(x, (0, missing)).view(len(x), -1, 6)


def pair(size):
    return (size, size) if type(size) is int else (1, 1)


MODELS = {
    "len": lambda x: x.view(len(x), -1).sum(0) / len(x),
    "int": lambda x: x[:, : int(x.size(1) * 0.6)],
    "float": lambda x: x / float(x.shape[1]) + float(x.max()),
    "sqrt": lambda x: x / math.sqrt(x.size(1)) + np.sqrt(x.size(0)),
    "log": lambda x: x[:, : int(math.log2(x.size(1)))] * math.log(x.size(0) + 1),
    "round": lambda x: x[:, : round(x.size(1) / 2)] + divmod(x.size(1), 3)[1],
    "min and max": lambda x: x.topk(min(6, x.size(1), max(2, len(x) * 3))).values * max(0.5, 1 / len(x)),
    "item": lambda x: x[:, : (x[0] > 0).sum().item()] * x.mean().item(),
    "int of a tensor": lambda x: x.new_ones(int((x > 0).sum()), 2),
    "tensor as a size": lambda x: x[0].expand((x > 0).sum(), -1),
    "product": lambda x: x.reshape(int(np.prod(x.shape))),
    "range as an index": lambda x: x[range(len(x)), x.argmax(1)],
    "list of a range": lambda x: x * torch.tensor(list(range(x.size(1))), dtype=x.dtype),
    "repeated list": lambda x: torch.cat([x[:1]] * x.size(0)) + torch.stack([x[:, 0]] * x.size(1), 1),
    "typed tensor": lambda x: x.sum() * torch.FloatTensor([len(x), x.size(1)]),
    "tolist": lambda x: x * sum(x[0, :3].tolist()),
    "linspace": lambda x: x + torch.linspace(-1, 1, x.size(1)),
    "attention's scale": lambda x: F.scaled_dot_product_attention(*[x[None]] * 3, scale=len(x) ** -0.5),
    "chunks": lambda x: torch.cat([part.softmax(1) for part in x.chunk(int(np.ceil(x.size(1) / 6)), 1)], 1),
    "shape as a tensor": lambda x: x[:, : torch.onnx.operators.shape_as_tensor(x)[1] // 2 + 1],
    "old spellings": lambda x: x[(x > 0).byte()].sum() + torch.arange(0, len(x), out=x.data.new(len(x)).long()),
    "digits": lambda x: x * round(x.size(1) / 7, 2) + round(len(x) * 0.335, 2),
    "type": lambda x: x * pair(x.size(1))[1] + (type(len(x) / 2) in (int, float)),
    "NumPy's scalars": lambda x: x[:, : np.ceil(np.log(x.size(1))).astype("int").item()],
    "powers of 2": lambda x: (x[0, 0] * 0 + 2.0 ** torch.arange(-30, 30)).log2().ceil(),
    "a spectrum's length": lambda x: torch.fft.irfft(torch.fft.rfft(x, 2 ** math.ceil(math.log2(x.size(1))))),
    "beside torch.cond": lambda x: torch.cond(x.sum() > 0, lambda x: x % 2, lambda x: x.sin(), (x,)) / len(x),
    "write": writes_at_a_found_place,
    "pad": pads_to_a_multiple,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_at_other_sizes_and_values(name, tmp_path):
    module = Function(MODELS[name])
    assert not ck.convert(module, tmp_path / "m.onnx", INPUTS[0], dynamic_shapes=AXES).conversion.source.assumptions
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", module, x)


def test_a_file_that_was_edited_since_it_was_imported_is_not_taken_for_the_model(tmp_path):
    path, names = tmp_path / "edited.py", {}
    exec(compile("def model(x):\n    return x * len(x)\n", str(path), "exec"), names)
    path.write_text("def model(x):\n    return x + len(x)\n")
    with pytest.raises(ck.CaptureError, match="source"):
        load(names["model"], INPUTS[0], dynamic_shapes=AXES)


def test_a_rounded_size_that_python_needs_fixes_its_axis():
    with pytest.raises(ck.CaptureError, match=r"length.*fixed at 8"):
        load(lambda x: x * math.factorial(math.ceil(x.size(1) * 0.3)), INPUTS[0], dynamic_shapes=AXES)


def test_a_repeated_tensor_is_one_tensor(tmp_path):
    def adds_to_all(x):
        sums = [torch.zeros(())] * len(x)
        sums[0] += x.sum()
        return torch.stack(sums)

    ck.map(load(adds_to_all, INPUTS[0], dynamic_shapes=AXES)).save(tmp_path / "m.onnx")
    assert_file_matches(tmp_path / "m.onnx", Function(adds_to_all), INPUTS[3])
