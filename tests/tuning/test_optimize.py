from collections import Counter

import onnx
import pytest
import torch
from torch import nn
from torch.nn.functional import silu

import convkit as ck
from tests.hub.tiny import assert_matches, run, tiny, tokens


def contrib_ops(path):
    return Counter(node.op_type for node in onnx.load(path).graph.node if node.domain == "com.microsoft")


def test_bert_fuses_in_every_layer_and_still_matches(bert, tmp_path):
    model, conversion = bert
    before = list(conversion.target.graph.nodes)
    optimized = ck.optimize(conversion)
    path = optimized.save(tmp_path / "m.onnx")
    expected = {"Attention": 2, "EmbedLayerNormalization": 1, "SkipLayerNormalization": 4, "BiasGelu": 3}
    assert optimized.fused == contrib_ops(path) == expected
    assert "2 Attention" in repr(optimized) and "2 Attention" in optimized._repr_html_()
    assert conversion.target.graph.nodes == before
    feeds = tokens(3, 9)
    feeds["attention_mask"][0] = 0
    assert_matches(path, model, feeds)
    parity = ck.verify(optimized)
    assert parity.ok and not parity.warnings
    assert all(layer.isolated.ok for layer in parity.layers)


def test_a_fused_layer_answers_for_its_parts(bert):
    optimized = ck.optimize(bert[1])
    query = next(node for node in optimized.source.graph.nodes if node.origin.module.endswith("0.attention.self.query"))
    assert optimized.mapping(query.name).node.op == "fused.Attention"
    assert all(optimized.mapping(node.layer) for node in optimized.target.graph.nodes)
    assert "com.microsoft.Attention" in ck.inspect(optimized).ops["fused.Attention"].becomes


@pytest.mark.parametrize(
    ("family", "attention", "expected"),
    [
        (
            "roberta",
            "eager",
            {"Attention": 1, "EmbedLayerNormalization": 1, "SkipLayerNormalization": 2, "BiasGelu": 1},
        ),
        ("vit", "sdpa", {"Attention": 1, "SkipLayerNormalization": 2, "BiasGelu": 1}),
        ("swin", "sdpa", {"Attention": 3, "SkipLayerNormalization": 5, "BiasGelu": 3}),
    ],
)
def test_other_families_fuse(family, attention, expected):
    model = tiny(family)
    model.set_attn_implementation(attention)
    optimized = ck.optimize(ck.map(ck.load(model)))
    assert optimized.fused == expected
    assert ck.verify(optimized).ok


class Attend(nn.Module):
    def __init__(self, causal=False, leak=False):
        super().__init__()
        self.parts = nn.ModuleList(nn.Linear(8, 8, bias=index > 0) for index in range(3))
        self.causal, self.leak = causal, leak

    def forward(self, x, mask=None):
        q, k, v = (part(x).unflatten(2, (2, 4)).transpose(1, 2) for part in self.parts)
        y = nn.functional.scaled_dot_product_attention(q, k, v, mask, is_causal=self.causal).transpose(1, 2).flatten(2)
        return (y, k) if self.leak else y


BLIND_HEAD = torch.tensor([[[[0.0, 1, -torch.inf, 0, 2]], [[-torch.inf] * 5]]])


@pytest.mark.parametrize(
    ("module", "mask", "count"),
    [
        (Attend(causal=True), None, 1),
        (Attend(), torch.ones(5, 5).tril(-1).bool(), 1),
        (Attend(), BLIND_HEAD, 1),
        (Attend(leak=True), None, 0),
    ],
)
def test_masks_keep_their_meaning_and_a_value_that_is_read_elsewhere_prevents_fusion(module, mask, count):
    optimized = ck.optimize(ck.map(ck.load(module.eval(), (torch.randn(3, 5, 8), mask))))
    assert optimized.fused["Attention"] == count
    assert ck.verify(optimized).ok


@pytest.mark.parametrize("mask", [None, torch.ones(5, 5).tril(-1).bool(), BLIND_HEAD], ids=["causal", "bool", "float"])
def test_a_mask_hides_a_key_however_large_its_score(mask, tmp_path):
    module, x = Attend(causal=mask is None).eval(), torch.randn(3, 5, 8)
    for part in module.parts[:2]:
        part.weight.data *= 1000
    optimized = ck.optimize(ck.map(ck.load(module, (x, mask), dynamic_shapes={})))
    assert optimized.fused["Attention"] == 1
    (got,) = run(optimized.save(tmp_path / "m.onnx"), {"x": x} | ({} if mask is None else {"mask": mask})).values()
    torch.testing.assert_close(torch.from_numpy(got), module(x, mask))


class Gated(nn.Module):
    def __init__(self, combine, width=6):
        super().__init__()
        self.gate, self.up, self.combine = nn.Linear(4, width), nn.Linear(4, 6, bias=False), combine

    def forward(self, x):
        return self.combine(self.gate, self.up, x)


@pytest.mark.parametrize(
    ("module", "count"),
    [
        (Gated(lambda gate, up, x: silu(gate(x)) * up(x)), 1),
        (Gated(lambda gate, up, x: up(x) * silu(gate(x), inplace=True)), 1),
        (Gated(lambda gate, up, x: silu(gate(x)).mul_(up(x))), 1),
        (Gated(lambda gate, up, x: silu(gate(x)) * up(x + 1)), 0),
        (Gated(lambda gate, up, x: silu(gate(x)) * up(x), width=1), 0),
        (Gated(lambda gate, up, x: silu(y := gate(x)) * up(x) + y), 0),
        (Gated(lambda gate, up, x: silu(gate(x)) * 2), 0),
        (Gated(lambda gate, up, x: silu(y := gate(x)) * y), 0),
    ],
)
def test_a_gate_and_what_it_lets_through_are_one_product(module, count, tmp_path):
    optimized, x = ck.optimize(ck.map(ck.load(module.eval(), torch.randn(3, 4)))), torch.randn(3, 4)
    assert optimized.fused["SwiGLU"] == count
    (found,) = run(optimized.save(tmp_path / "m.onnx"), {"x": x}).values()
    torch.testing.assert_close(torch.from_numpy(found), module(x))


def test_a_fused_norm_leaves_out_its_statistics_and_the_file_loads_again(tmp_path):
    path = ck.optimize(ck.map(ck.load(tiny("vit")))).save(tmp_path / "m.onnx")
    norms = [node for node in onnx.load(path).graph.node if node.op_type == "SkipLayerNormalization"]
    assert [list(map(bool, node.output)) for node in norms] == [[True, False, False, True], [True]]
    assert ck.verify(ck.map(ck.load(path), "onnx")).ok


def test_a_users_rule_is_not_fused_away(bert):
    @ck.rule("aten.gelu.default")
    def wrong(g, x):
        return g.Relu(x)

    optimized = ck.optimize(ck.map(bert[1].source, rules=wrong))
    assert not optimized.fused["BiasGelu"]
    assert {layer.op for layer in ck.verify(optimized).culprits} == {"aten.gelu.default"}


def test_what_cannot_be_optimized_is_refused(bert):
    with pytest.raises(ck.ConvkitError, match=r"ck\.map"):
        ck.optimize(bert[1].source)
    with pytest.raises(ck.ConvkitError, match="Optimize first"):
        ck.optimize(ck.quantize(bert[1], "fp16"))
