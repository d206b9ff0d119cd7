"""Whole models that Paddle saved, in both formats."""

from pathlib import Path

import numpy as np
import onnx
import pytest

import convkit as ck
from convkit.formats.paddle import stages

MODELS = Path(__file__).parents[2] / "data" / "paddle" / "models"
NAMES = sorted(folder.name for folder in MODELS.iterdir())


def stored(name):
    arrays = dict(np.load(MODELS / name / "io.npz"))
    if name == "scalars_pir":  # the model's code adds 2**53 + 1, which its file holds as the double 2**53
        arrays["out.2"] -= 1
    return arrays


@pytest.mark.parametrize("name", NAMES)
def test_model_gives_its_stored_outputs_from_its_lowest_opset_on(name):
    source = ck.load(MODELS / name)
    lowest = ck.inspect(ck.map(source)).min_opset
    if name.startswith(("conv", "dw")):
        assert lowest == 7
    assert lowest <= 11
    for opset in sorted({lowest, 11, 18}):
        conversion = ck.map(source, opset=opset)
        parity = ck.verify(conversion, reference=stored(name))
        assert parity.ok, parity
        conversion.target.outline.check()


@pytest.mark.parametrize("name", NAMES)
def test_every_layer_matches_paddle_on_made_up_inputs(name):
    parity = ck.verify(ck.map(ck.load(MODELS / name)))
    assert parity.ok, parity
    assert len(parity.layers) == len(parity.conversion.mappings)
    assert all(layer.isolated.ok and layer.accumulated.ok for layer in parity.layers)
    dynamic = any(isinstance(dim, str) for value in parity.conversion.source.graph.inputs for dim in value.dims)
    assert len(parity.runs) == 1 + dynamic


def test_inspect_names_the_op_that_sets_the_lowest_opset():
    inspection = ck.inspect(ck.map(ck.load(MODELS / "emb_pad_inf_pir"), opset=7))
    assert (inspection.min_opset, inspection.min_opset_op) == (9, "paddle.embedding")
    assert inspection.unmapped[0].hint == "pass opset=9"


def test_padding_idx_leaves_the_table_as_it_is_and_stores_it_once(tmp_path):
    source = ck.load(MODELS / "emb_pad_inf_legacy")
    (table,) = source.model.weights.values()
    model = onnx.load(ck.map(source).save(tmp_path / "model.onnx"))
    (saved,) = (onnx.numpy_helper.to_array(each) for each in model.graph.initializer if len(each.dims) == 2)
    np.testing.assert_array_equal(saved, table)


@pytest.mark.parametrize("dialect", ["pir", "legacy"])
def test_a_wrong_rule_is_the_only_culprit(dialect):
    @ck.rule("paddle.softmax")
    def wrong(g, x, *, axis):
        return g.Sigmoid(x)

    parity = ck.verify(ck.map(ck.load(MODELS / f"transformer_{dialect}"), rules=wrong))
    assert not parity.ok and {layer.op for layer in parity.culprits} == {"paddle.softmax"}


def test_a_rule_may_use_the_legacy_name_of_its_op():
    @ck.rule("paddle.elementwise_add")
    def add(g, x, y):
        return g.Sum(x, y)

    conversion = ck.map(ck.load(MODELS / "transformer_legacy"), rules=add)
    assert ck.inspect(conversion).ops["paddle.add"].status == "custom"


def test_a_legacy_op_knows_the_line_that_made_it():
    origins = [node.origin for node in ck.load(MODELS / "scalars_legacy").graph.nodes if node.origin.file]
    assert origins and all(origin.line > 0 and "site-packages" not in origin.file for origin in origins)


def test_sizes_are_measured_where_paddle_declares_none():
    for dialect in ("pir", "legacy"):
        source = ck.load(MODELS / f"conv_same_dyn_{dialect}")
        counts = source.element_counts({"x": np.zeros((2, 4, 10, 13), np.float32)})
        assert set(counts.values()) == {2 * 6 * 5 * 7}


@pytest.mark.parametrize("name", ["transformer_pir", "lstm_seqlen_pir", "while3_pir", "if_true_pir"])
def test_a_program_that_runs_in_stages_gives_the_same_values(name, monkeypatch):
    source = ck.load(MODELS / name, MODELS / name / "io.npz")
    feeds, names = source.examples[0], set(source.model.probes)
    whole = source.run(feeds), source.trace(feeds, names)
    monkeypatch.setattr(stages, "LONG", 0)
    monkeypatch.setattr(stages, "_STAGE", 2 + len(names) // 4)
    assert len(stages.in_stages(source.model.probing(sorted(names), False))[0]) > 1
    np.testing.assert_equal((source.run(feeds), source.trace(feeds, names)), whole)
