"""Our Transformer-XL against what transformers 4.37.2 computed."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch

import convkit as ck
from convkit.hub.models import transfo_xl
from tests.hub.tiny import run

FOLDER = Path(__file__).parents[1] / "data" / "transfo-xl"
RECORDED = dict(np.load(FOLDER / "io.npz"))
FEEDS = {"input_ids": RECORDED["in.input_ids"], "mems": RECORDED["in.mems"]}
SETTINGS = json.loads((FOLDER / "config.json").read_text())


@pytest.mark.parametrize(
    ("task", "name", "key"),
    [("AutoModel", "last_hidden_state", "out.0"), ("AutoModelWithLMHead", "logits", "log_probs")],
)
def test_the_saved_model_gives_the_recorded_outputs(task, name, key, tmp_path):
    assert ck.convert(FOLDER, tmp_path / "out", task=task, opset=16).ok
    got = run(tmp_path / "out" / "model.onnx", FEEDS)
    assert list(got) == [name, "new_mems"]
    np.testing.assert_allclose(got[name], RECORDED[key], atol=1e-5)
    np.testing.assert_allclose(got["new_mems"], RECORDED["out.1"], atol=1e-5)
    short = run(tmp_path / "out" / "model.onnx", {"input_ids": FEEDS["input_ids"][:, :2], "mems": FEEDS["mems"][:, :0]})
    assert short["new_mems"].shape == (2, 2, 2, 16)
    assert json.loads((tmp_path / "out" / "config.json").read_text())["model_type"] == "transfo-xl"


def test_the_classifier_is_fresh_and_converts():
    with pytest.warns(ck.ConvkitWarning, match="score.weight"):
        source = ck.load(FOLDER, task="text-classification")
    assert ck.verify(ck.map(source, opset=16)).ok


@pytest.mark.parametrize("changes", [{"div_val": 1}, {"div_val": 1, "d_embed": 8}, {"pre_lnorm": True, "cutoffs": []}])
def test_two_segments_joined_by_memory_equal_one(changes):
    model, _ = transfo_xl.build(SETTINGS | changes | {"mem_len": 20}, {})
    ids, empty = torch.randint(60, (2, 9)), torch.zeros(2, 0, 2, 16)
    with torch.no_grad():
        whole = model(ids, empty)["logits"]
        second = model(ids[:, 4:], model(ids[:, :4], empty)["new_mems"])["logits"]
    torch.testing.assert_close(second, whole[:, 4:])
    torch.testing.assert_close(whole.exp().sum(-1), torch.ones(2, 9))


def test_a_head_that_it_lacks_is_refused():
    with pytest.raises(ck.ConvkitError, match="no AutoModelForQuestionAnswering head"):
        ck.load(FOLDER, task="question-answering")
