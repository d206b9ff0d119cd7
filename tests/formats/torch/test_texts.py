"""A dynamic size may be printed, or be a part of a name."""

import logging

import pytest
import torch
from torch import nn

import convkit as ck
from tests.torch_cases import Function, assert_file_matches, load

torch.manual_seed(0)
INPUTS = [torch.randn(sizes) for sizes in ((3, 5), (2, 4), (2, 8), (1, 14), (24, 1))]
AXES = [{0: "batch", 1: "length"}]
GAINS = nn.ParameterDict({"4": nn.Parameter(torch.tensor(4.0)), "08": nn.Parameter(torch.tensor(8.0))})
HEADS = nn.ModuleDict({"head4": nn.Tanh(), "head5": nn.ReLU(), "other": nn.Sigmoid()})


def head(name):
    return HEADS[name if name in HEADS else "other"]


def cached(x, tables={}):  # noqa: B006
    key = f"{x.size(1)}_{x.dtype}"
    if key not in tables:
        tables[key] = torch.arange(x.size(1))
    return x + tables[key]


def prints(x):
    print(f"{x.shape}: {len(x):3d} rows, mean {x.mean():.2f}", "%d of %.1f" % (x.size(1), x.sum()))  # noqa: UP031
    message = f"got {x.size(1)}"
    logging.getLogger(__name__).warning(message + " steps")
    return x * 2


MODELS = {
    "key": lambda x: x * GAINS[key] if (key := str(x.size(1))) in GAINS else x,
    "padded": lambda x: x * GAINS[key] if (key := f"{x.size(1):02d}") in GAINS else x,
    "handed on": lambda x: head("head" + str(x.size(1)))(x),
    "attribute": lambda x: getattr(HEADS, f"head{x.size(1)}", HEADS.other)(x),
    "percent": lambda x: x * 2 if "%d" % x.size(1) == "4" else x,  # noqa: UP031
    "two sizes": lambda x: x * 2 if "{}x{}".format(*x.shape) in ("2x4", "1x14") else x,
    "cache": cached,
    "print": prints,
}


@pytest.mark.parametrize("name", MODELS)
def test_the_file_is_right_at_other_sizes(name, tmp_path):
    ck.map(load(MODELS[name], INPUTS[0], dynamic_shapes=AXES)).save(tmp_path / "m.onnx")
    for x in INPUTS:
        assert_file_matches(tmp_path / "m.onnx", Function(MODELS[name]), x)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x * len(str(x.size(1))),
        lambda x: x * f"{x.size(1)}".endswith("4"),
        lambda x: x * (f"{x.size(0)}{x.size(1)}" == "241"),
        eval("lambda x: x * (str(x.size(1)) == '4')"),
    ],
)
def test_code_that_needs_the_digits_fixes_the_axis(function):
    with pytest.raises(ck.CaptureError, match="should be dynamic"):
        load(function, INPUTS[0], dynamic_shapes=AXES)
