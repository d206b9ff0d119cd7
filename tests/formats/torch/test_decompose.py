"""Ops with no rule go through torch's decomposition, one node at a time."""

from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

import convkit as ck
from tests.torch_cases import assert_converts, load

LIBRARY = torch.library.Library("decomposing", "DEF")
LIBRARY.define("twice(Tensor x) -> Tensor")
LIBRARY.impl("twice", lambda x: torch.cat([x, x]).reshape(2, x.shape[0], -1).tanh(), "CompositeImplicitAutograd")
LIBRARY.define("unrolled(Tensor x) -> Tensor")
LIBRARY.impl("unrolled", lambda x: sum(x[i] for i in range(x.shape[0])), "CompositeImplicitAutograd")


def test_a_decomposed_node_keeps_its_line_and_its_dynamic_sizes():
    def model(x):
        return torch.ops.decomposing.twice(x)

    conversion = assert_converts(model, torch.randn(3, 4), other_inputs=[torch.randn(5, 4)])
    (mapping,) = conversion.mappings
    assert mapping.status == "decomposed"
    assert {node.origin.line for node in mapping.nodes} == {model.__code__.co_firstlineno + 1}


@pytest.mark.parametrize(
    "function",
    [
        lambda x: F.softsign(x),
        lambda x: F.tanhshrink(x),
        lambda x: x.unflatten(1, (2, 2)).movedim(0, 2),
        lambda x: torch.addcmul(x, x, x, value=2),
        lambda x: x.chunk(2, 1),
        lambda x: F.glu(x),
        lambda x: torch.outer(x[0], x[:, 0]),
    ],
)
def test_torch_ops_beyond_the_core_convert(function):
    assert_converts(function, torch.randn(3, 4), other_inputs=[torch.randn(5, 4)])


def test_a_decomposition_that_would_bake_a_size_in_is_refused():
    source = load(torch.ops.decomposing.twice, torch.randn(3, 4), other_inputs=[torch.randn(5, 4)])
    (node,) = source.graph.nodes
    call = replace(node.native, function=torch.ops.decomposing.unrolled.default)
    with pytest.raises(ck.Unsupported, match="only for the example's sizes"):
        source.decompose(type(node)("unrolled", "decomposing.unrolled.default", node.args, native=call))
    assert ck.verify(ck.map(source)).ok
