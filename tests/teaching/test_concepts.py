"""A concept's spellings are one call: they agree when run, and each can be read back."""

import numpy as np
import pytest

from convkit.teaching import CONCEPTS
from convkit.teaching.arguments import spell
from convkit.teaching.concepts import plain
from convkit.teaching.frameworks import in_paddle, in_torch
from convkit.teaching.ops import call_on, counterpart, every_op, every_route, rules_of
from convkit.teaching.side_by_side import Call, call_in, spelled_columns
from convkit.teaching.trial import Trial

SPELLED = {name: concept for name, concept in CONCEPTS.items() if concept.spellings}
OTHER_VALUES = {
    "axis": 0,
    "axes": [0],
    "stride": [2, 1],
    "padding": [0, 1],
    "dilation": [1, 2],
    "kernel": [1, 2],
    "diagonal": 1,
    "approximate": "tanh",
    "eps": 1e-3,
    "slope": 2.0,
    "alpha": 0.5,
    "k": 1,
    "widths": [0, 2, 1, 0],
    "fill": 7.0,
}


def moved(concept):
    """Its call with every flag turned over, and the other arguments away from where a slip would not show."""
    arguments = dict(concept.arguments)
    for name, value in concept.arguments.items():
        if isinstance(value, bool) and name != "ceil_mode":  # that one is a trap
            arguments[name] = not value
        elif type(value) is type(OTHER_VALUES.get(name)) and np.shape(value) == np.shape(OTHER_VALUES.get(name)):
            arguments[name] = OTHER_VALUES.get(name, value)
    return concept.arguments if concept.name in ("squeeze", "slicing", "gather") else arguments


def routes_of(concept):
    return [route for route in every_route() if concept.on(route.name) and concept.on(route.name).op in rules_of(route)]


def test_at_least_60_concepts_are_spelled_on_all_four_routes():
    assert sum(len(routes_of(concept)) == 4 for concept in CONCEPTS.values()) >= 60


def test_no_everyday_name_means_two_things_and_each_concept_has_an_op():
    words = [plain(word) for each in CONCEPTS.values() for word in {plain(each.name), *map(plain, each.words)}]
    assert len(words) == len(set(words))
    assert [name for name, each in CONCEPTS.items() if not any(counterpart(each, r) for r in every_route())] == []


@pytest.mark.parametrize("name", SPELLED)
def test_every_spelling_gives_torchs_result_and_reads_back_as_the_same_call(name):
    concept = SPELLED[name]
    call = Call(concept, moved(concept))
    expected = in_torch(call.written("torch"))
    results = {"Paddle": in_paddle(call.written("paddle"))}
    for route in routes_of(concept):
        example = call_on(route, concept, call.arguments)
        trial = Trial.run(route, example.op, example)
        assert trial.ok, (route.name, trial.problem)
        results[route.name] = [result.reference for result in trial.results]
        back = call_in(trial, concept)
        assert back.concept is concept and spell([*back.arguments.values()]) == spell([*call.arguments.values()])
    for side, outputs in results.items():
        assert len(outputs) >= len(expected), side
        for ours, theirs in zip(outputs, expected, strict=False):
            np.testing.assert_allclose(ours, theirs, 1e-4, 1e-5, err_msg=side, strict=True)


@pytest.mark.parametrize("name", ["sum", "gelu", "silu", "clamp", "splitting", "linear resize"])
def test_all_five_columns_run_even_where_an_opset_lacks_the_op(name):
    columns = spelled_columns(Call(SPELLED[name], SPELLED[name].arguments), (11, 21))
    assert [column.title for column in columns] == ["torch", "Paddle", "ONNX 11", "ONNX 21", "MNN"]
    assert all(column.outputs and column.code and not column.difference for column in columns)
    assert ("converted from torch" in columns[2].note) == (name in ("gelu", "silu", "linear resize"))


def test_an_attribute_that_became_an_input_is_spelled_as_each_opset_has_it():
    old, new = spelled_columns(Call(SPELLED["sum"], SPELLED["sum"].arguments), (11, 13))[2:4]
    assert (old.code, new.code) == ("ReduceSum(x, axes=[1], keepdims=0)", "ReduceSum(x, [1], keepdims=0)")


def test_a_call_that_takes_another_overload_is_converted_too():
    concept = SPELLED["convolution"]
    first, _, *converted = spelled_columns(Call(concept, concept.arguments | {"padding": "same", "stride": 1}))
    assert first.outputs and all(column.outputs and not column.difference for column in converted)


@pytest.mark.parametrize("name", ["aten.fft_ifft.default", "paddle.select_input"])
def test_each_tensor_of_an_example_reaches_its_own_input(name):
    op = next(op for op in every_op() if op.name == name)
    trial = Trial.run(op.route, name, op.examples[0])
    assert trial.results and trial.ok
