"""A name finds that op, in that framework, and an op's examples call that very op."""

import inspect
import operator
import re

import pytest
import torch

import convkit as ck
from convkit.teaching.arguments import values_of
from convkit.teaching.lookup import find
from convkit.teaching.ops import every_op, every_route, ops_of, route_named
from convkit.teaching.own_examples import OWN_EXAMPLES, STAND_INS
from convkit.teaching.trial import Trial
from tests.teaching.calls import assert_calls


def named(path):
    return operator.attrgetter(path.partition(".")[2])(pytest.importorskip(path.partition(".")[0]))


@pytest.mark.parametrize(
    ("path", "op"),
    [
        ("torch.norm", "torch.norm"),
        ("torch.equal", "torch.equal"),
        ("torch.nn.Unfold", "torch.nn.Unfold"),
        ("torch.nn.functional.unfold", "torch.nn.functional.unfold"),
        ("torch.Tensor.unfold", "aten.unfold.default"),
        ("torch.nn.RNN", "torch.nn.RNN"),
        ("torch.Tensor.size", "torch.Tensor.size"),
        ("torch.nn.Conv2d", "aten.conv2d.default"),
        ("torch.nn.BatchNorm2d", "aten.batch_norm.default"),
        ("torch.dot", "aten.dot.default"),
        ("torch.linalg.inv", "aten.linalg_inv.default"),
        ("torch.cond", "higher_order.cond"),
        ("torch.optim.Adam", "torch.optim.Adam"),
        ("paddle.nn.Linear", "paddle.linear_v2"),
        ("paddle.nn.AvgPool2D", "paddle.pool2d"),
        ("paddle.nn.MaxPool3D", "paddle.pool3d"),
        ("paddle.nn.Conv2D", "paddle.conv2d"),
        ("paddle.nn.Conv2DTranspose", "paddle.conv2d_transpose"),
        ("paddle.nn.BatchNorm2D", "paddle.batch_norm"),
        ("paddle.nn.LSTM", "paddle.rnn"),
        ("paddle.nn.functional.gelu", "paddle.gelu"),
        ("paddle.linalg.norm", "paddle.p_norm"),
        ("paddle.gather", "paddle.gather"),
    ],
)
def test_a_callable_and_its_dotted_name_find_that_op(path, op):
    assert find(path).name == find(named(path)).name == op


def test_every_callable_of_torch_finds_what_its_name_finds():
    differing = []
    for op in ops_of(route_named("torch_paddle")):
        try:
            function = named(op.name) if op.name.startswith("torch.") else None
        except AttributeError:
            continue
        if hasattr(function, "__name__") and find(function) != find(op.name):
            differing.append((op.name, find(op.name).name, find(function).name))
    assert differing == []


@pytest.mark.filterwarnings("ignore")
def test_a_function_of_torch_is_answered_with_an_aten_op_only_if_it_calls_that_op():
    route, wrong = route_named("torch_paddle"), []
    for op in ops_of(route):
        if (answer := find(op.name).name).startswith("aten."):
            example, namespace = op.examples[0], {}
            exec(route.example_source(op.name, example).project.documents[0].text, namespace)
            with torch.autograd.profiler.profile() as profile:
                namespace["Example"]().eval()(*map(torch.tensor, values_of(example)))
            if answer.split(".")[1] not in {event.name[6:].removesuffix("_") for event in profile.function_events}:
                wrong.append((op.name, answer))
    assert wrong == [("torch.Tensor.contiguous", "aten.contiguous.default")]  # it has nothing to do on its example


@pytest.mark.parametrize(
    ("words", "op"),
    [
        ("attention", "aten.scaled_dot_product_attention.default"),
        ("max pooling", "aten.max_pool2d.default"),
        ("Dense", "aten.linear.default"),
        ("fully connected", "aten.linear.default"),
        ("deconvolution", "aten.conv_transpose2d.input"),
        ("conv", "aten.conv2d.default"),
        ("convolution", "aten.conv2d.default"),
        ("upsample", "aten.upsample_nearest2d.vec"),
        ("batchnorm", "aten.batch_norm.default"),
        ("F.relu", "aten.relu.default"),
    ],
)
def test_an_everyday_name_finds_its_concept(words, op):
    found = find(words)
    assert found.name == op and found.concept and found.concept.summary in repr(ck.explain(words))


def test_another_route_answers_with_the_same_idea_not_the_same_spelling():
    assert find("aten.gather.default", "onnx_mnn").name == "onnx.GatherElements"
    assert find(torch.nn.Unfold, "torch_onnx").name == "aten.im2col.default"
    assert set(ck.explain("gather").elsewhere) == {"paddle.take_along_axis", "onnx.GatherElements", "torch.gather"}
    assert "pooling_type='avg'" in ck.explain("average pooling", "paddle_onnx").example
    assert "pooling_type='avg'" in ck.explain("paddle.nn.AvgPool2D").example


class Linear(torch.nn.Module):
    """Somebody's own, which is not torch's."""


@pytest.mark.parametrize(
    "what",
    [
        "torchvision.nms.default",
        "acme.swish.default",
        "acme.relu",
        "aten.relu.nonesuch",
        "onnx.linear",
        "",
        Linear,
        abs,
    ],
)
def test_what_has_no_rule_says_so(what):
    with pytest.raises(ck.ConvkitError, match="No rule"):
        ck.explain(what)


def test_every_ops_examples_name_that_op_or_say_which_alias_runs():
    for op in every_op():
        assert {example.op for example in op.examples} == {STAND_INS.get(op.name, [op.name])[0]}, op.name
    assert (OWN_EXAMPLES.keys() | STAND_INS.keys()) <= {op.name for op in every_op()}
    assert re.search("runs in the place of paddle.sync_batch_norm", repr(ck.explain("paddle.sync_batch_norm")))


@pytest.mark.filterwarnings("ignore:torch.cholesky")
@pytest.mark.parametrize("route", every_route(), ids=lambda route: route.name)
def test_an_op_that_its_rule_has_no_example_of_runs_as_itself(route):
    """Each route's own tests do the same for the rules' examples."""
    for op in ops_of(route):
        if not any(op.name == (example.op or rule.ops[0]) for rule in op.rules for example in rule.examples):
            example = op.examples[0]
            trial = Trial.for_learners(route, example.op, example, route.default_opset, [])
            assert trial.ok and trial.results, (op.name, trial.problem)
            assert_calls(trial.source, example.op)


def test_a_callable_of_paddle_and_its_dotted_name_agree():
    import paddle

    def found(what):
        try:
            return find(what).name
        except ck.ConvkitError:
            return None

    spaces = {"paddle": paddle, "paddle.nn": paddle.nn, "paddle.nn.functional": paddle.nn.functional}
    named = {f"{path}.{name}": getattr(space, name) for path, space in spaces.items() for name in space.__all__}
    callables = {name: each for name, each in named.items() if inspect.isfunction(each) or inspect.isclass(each)}
    assert [name for name, each in callables.items() if found(name) != found(each)] == []
    with pytest.raises(ck.ConvkitError, match="route='paddle_onnx'"):
        find("paddle.unfold")
    assert find("paddle.unfold", "paddle_onnx").name == "paddle.unfold"
