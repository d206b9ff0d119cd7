"""Short ways to convert a function, and to check a file without convkit's own verification."""

import re

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from torch.utils._pytree import tree_leaves

import convkit as ck


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.eval()

    def forward(self, *x):
        return self.function(*x)


def load(function, *inputs, **options):
    return ck.load(Function(function), inputs, **options)


def assert_converts(function, *inputs, opset=18, **options):
    conversion = ck.map(load(function, *inputs, **options), opset=opset)
    parity = ck.verify(conversion)
    assert parity.ok, parity
    conversion.target.outline.check()
    return conversion


def assert_file_matches(path, module, *args, rtol=1e-3, atol=1e-4, **kwargs):
    onnx.checker.check_model(str(path), full_check=True)
    session = onnxruntime.InferenceSession(str(path))
    tensors = [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, torch.Tensor)]
    feeds = {value.name: tensor.numpy().copy() for value, tensor in zip(session.get_inputs(), tensors, strict=True)}
    with torch.no_grad():
        expected = [leaf for leaf in tree_leaves(module(*args, **kwargs)) if leaf is not None]
    for ours, theirs in zip(tree_leaves(session.run(None, feeds)), expected, strict=True):
        np.testing.assert_allclose(ours, np.asarray(theirs), rtol=rtol, atol=atol, strict=True)


def assert_file_stops(path, words, *tensors):
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    session = onnxruntime.InferenceSession(str(path), options)
    with pytest.raises(Exception, match=f"Name:'assumption: .*{re.escape(words)}"):
        session.run(None, {value.name: x.numpy() for value, x in zip(session.get_inputs(), tensors, strict=True)})
