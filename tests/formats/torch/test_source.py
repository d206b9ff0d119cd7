"""Modules as sources: their inputs, their dynamic axes, and that they stay as they were."""

import collections
import copy
import dataclasses

import numpy as np
import onnx
import pytest
import torch
from torch import nn
from torch.export import Dim

import convkit as ck
from tests.torch_cases import assert_file_matches, load


def names(values):
    return [value.name for value in values]


def dims(value):
    return [dim.dim_param or dim.dim_value for dim in value.type.tensor_type.shape.dim]


class Nested(nn.Module):
    def forward(self, pair, options, unused, *, mask=None, double=False):
        total = (pair[0] + pair[1]) * options["scale"] * (2 if double else 1)
        return {"total": total, "parts": (total * mask, None, pair[0]), "again": total}


def nested_inputs(n):
    args = ((torch.randn(n, 3), torch.randn(n, 3)), {"scale": torch.randn(3)}, torch.zeros(1))
    return args, {"mask": torch.rand(n, 1), "double": True}


def test_nested_keyword_and_unused_inputs_are_flattened_in_order(tmp_path):
    model, path = Nested().eval(), tmp_path / "m.onnx"
    parity = ck.convert(model, path, nested_inputs(2), other_inputs=[nested_inputs(4)])
    graph = onnx.load(path).graph
    assert names(graph.input) == ["pair_0", "pair_1", "options_scale", "unused", "mask"]
    assert names(graph.output) == ["total", "parts_0", "parts_2", "again"]
    args, kwargs = nested_inputs(6)
    assert_file_matches(path, model, *args, **kwargs)
    assert ck.verify(parity.conversion, nested_inputs(5)).ok
    with pytest.raises(ck.ConvkitError, match="'double' is no tensor"):
        ck.verify(parity.conversion, (args, kwargs | {"double": False}))


def test_dataclasses_and_named_tuples_give_their_field_names():
    Pair = collections.namedtuple("Pair", "low high")

    @dataclasses.dataclass
    class Result:
        width: torch.Tensor

    source = load(lambda pair: Result(pair.high - pair.low), Pair(torch.randn(2), torch.randn(2)))
    assert names(source.graph.inputs) == ["x_0_low", "x_0_high"]
    assert source.graph.output_names == ["width"]


@pytest.mark.parametrize("inputs", [np.ones((2, 4), np.float32), [[1.0, 2, 3, 4]] * 2, {"input": torch.ones(2, 4)}])
def test_arrays_lists_and_dicts_serve_as_inputs(inputs):
    conversion = ck.map(ck.load(nn.Linear(4, 2).eval(), inputs))
    assert ck.verify(conversion, inputs).ok


@pytest.mark.parametrize(
    "options",
    [
        {"dynamic_shapes": {"input": {0: "batch"}}},
        {"dynamic_shapes": ({0: Dim("batch")},)},
        {"dynamic_shapes": {"input": [Dim.AUTO, Dim.AUTO]}},
        {"dynamic_shapes": {"input": {0: Dim.DYNAMIC}}},
        {"other_inputs": [(torch.randn(3, 4),)]},
    ],
)
def test_a_batch_of_one_stays_dynamic(options, tmp_path):
    model = nn.Linear(4, 2).eval()
    ck.convert(model, tmp_path / "m.onnx", torch.randn(1, 4), **options)
    assert dims(onnx.load(tmp_path / "m.onnx").graph.input[0]) == ["batch", 4]
    assert_file_matches(tmp_path / "m.onnx", model, torch.randn(7, 4))


def test_a_batch_of_one_that_nothing_made_dynamic_is_mentioned():
    assert "batch is fixed at 1" in ck.load(nn.Linear(4, 2).eval(), torch.randn(1, 4)).notes[0]


def test_an_axis_that_follows_from_another_gets_matching_sizes():
    half = Dim("half", max=50)
    source = load(
        lambda a, b: a.repeat(2) + b, torch.randn(3), torch.randn(6), dynamic_shapes=[{0: half}, {0: 2 * half}]
    )
    parity = ck.verify(ck.map(source))
    assert parity.ok and "second size" in [run.case for run in parity.runs]


def test_the_users_module_is_left_as_it_was():
    model = nn.Sequential(nn.Linear(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.5))
    model[0].eval()
    before, x = copy.deepcopy(model.state_dict()), torch.randn(3, 4)
    random_state = torch.get_rng_state()
    with pytest.warns(ck.ConvkitWarning, match="training mode"):
        source = ck.load(model, x)
    assert ck.verify(ck.map(source)).ok
    assert [part.training for part in model.modules()] == [True, False, True, True]
    assert all(torch.equal(before[name], tensor) for name, tensor in model.state_dict().items())
    assert all(weight.requires_grad for weight in model.parameters())
    assert torch.equal(random_state, torch.get_rng_state())


def test_training_after_loading_does_not_change_the_source(tmp_path):
    model = nn.Linear(4, 2).eval()
    source, loaded = ck.load(model, torch.randn(3, 4)), copy.deepcopy(model)
    model.weight.data.zero_()
    assert_file_matches(ck.map(source).save(tmp_path / "m.onnx"), loaded, torch.randn(3, 4))


def test_an_op_in_a_helper_is_blamed_on_the_helpers_line():
    def helper(x):
        return torch.tanh(x)

    class Inner(nn.Module):
        def forward(self, x):
            return helper(x)

    (node,) = ck.load(nn.Sequential(collections.OrderedDict(model=Inner())).eval(), torch.randn(2)).graph.nodes
    assert (node.origin.file, node.origin.line) == (__file__, helper.__code__.co_firstlineno + 1)
    assert (node.origin.module, node.origin.text) == ("model", "return torch.tanh(x)")


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_float_types_convert(dtype):
    model = nn.Sequential(nn.Linear(4, 8), nn.LayerNorm(8), nn.Tanh()).to(dtype).eval()
    parity = ck.verify(ck.map(ck.load(model, torch.randn(2, 3, 4, dtype=dtype))))
    assert parity.ok, parity


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"ids": [[1]], "attention_mask": [[1]]}, "unknown input 'ids', missing input 'input_ids'"),
        ((torch.ones(1, 2), torch.ones(1, 2)), "'input_ids' has the wrong dtype"),
        (([1, 2], [1, 1]), "wrong rank"),
        (([[1, 2]], [[1, 1, 1]]), "Axis 'sequence' is 3"),
    ],
)
def test_wrong_inputs_are_named(demo, inputs, cause):
    with pytest.raises(ck.ConvkitError, match=cause):
        ck.verify(ck.map(demo), inputs)
