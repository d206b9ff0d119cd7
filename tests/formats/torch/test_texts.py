"""A dynamic size may be printed, or be a part of a name."""

import logging
import re
from collections import ChainMap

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
    logging.getLogger(__name__).warning(message.upper().strip())
    return x * 2


def check_head(name, found):
    found.append(name in HEADS)


def checks(x):
    check_head(f"head{x.size(1)}", found := [])
    return x * found[0]


def by_resolution(x):
    features = {}
    for _ in range(2):
        features[f"res{x.size(1)}"] = x
        features.update({f"res{x.size(0)}": -x})
        x = x + 1
    return features[f"res{x.size(1)}"] + features.get("res8", x) * len(features)


def reads_its_keys(x):
    features = {}
    features[f"res{x.size(1)}"] = x
    return x * any(key == "res4" for key in features)


class Tables(nn.Module):
    def forward(self, x):
        if not hasattr(self, rows := f"rows{x.size(0)}"):
            setattr(self, rows, torch.arange(x.size(0))[:, None])
        if not hasattr(self, steps := f"steps{x.size(1)}"):
            self.register_buffer(steps, torch.arange(x.size(1)), persistent=False)
        return x * getattr(self, rows) + getattr(self, steps)


MODELS = {
    "key": lambda x: x * GAINS[key] if (key := str(x.size(1))) in GAINS else x,
    "padded": lambda x: x * GAINS[key] if (key := f"{x.size(1):02d}") in GAINS else x,
    "handed on": lambda x: head("head" + str(x.size(1)))(x),
    "attribute": lambda x: getattr(HEADS, f"head{x.size(1)}", HEADS.other)(x),
    "percent": lambda x: x * 2 if "%d" % x.size(1) == "4" else x,  # noqa: UP031
    "two sizes": lambda x: x * 2 if "{}x{}".format(*x.shape) in ("2x4", "1x14") else x,
    "keys": lambda x: x * (f"head{x.size(1)}" in HEADS.keys()) + (x.size(1) in {8: 0}.keys()),  # noqa: SIM118
    "template": lambda x, template="head%s": x * (template % x.size(1) in HEADS),
    "each size": lambda x: x * {("2", "4"): 2}.get(tuple(map(str, x.shape)), len(x)),
    "a function that only sounds like a check": checks,
    "cache": cached,
    "a dict of its own": by_resolution,
    "cache in attributes": Tables(),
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
        lambda x: x * "head4".endswith(str(x.size(1))),
        lambda x: x * (str(x.size(1)) in "4,8"),
        lambda x: x * bool(re.match(r"\d\d", str(x.size(1)))),
        lambda x: x * ("headN".replace("N", str(x.size(1))) in HEADS),
        lambda x: x * ChainMap({"4": 2}).get(str(x.size(1)), 1),
        eval("lambda x: x * (str(x.size(1)) == '4')"),
    ],
)
def test_code_that_needs_the_digits_fixes_the_axis(function):
    with pytest.raises(ck.CaptureError, match="should be dynamic"):
        load(function, INPUTS[0], dynamic_shapes=AXES)


def test_a_key_with_a_size_in_it_is_not_compared_as_if_it_had_none():
    with pytest.raises(ck.CaptureError, match="key that is known only as the model runs"):
        load(reads_its_keys, INPUTS[0], dynamic_shapes=AXES)


def test_an_output_with_a_size_in_its_name_is_refused_at_its_line():
    def function(x):
        levels = {}
        levels[f"p{x.size(1)}"] = x
        return levels

    with pytest.raises(ck.CaptureError, match="key that is known only as the model runs") as caught:
        load(function, INPUTS[0], dynamic_shapes=AXES)
    assert caught.value.origin.text.startswith("levels[")
