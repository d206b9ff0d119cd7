"""Real weights by name alone, against transformers at shapes other than the example's."""

import numpy as np
import pytest
import torch
import transformers

import convkit as ck
from tests.hub.tiny import run, tokens

pytestmark = pytest.mark.hub
TEXT = {"input_ids": ("batch", "sequence"), "attention_mask": ("batch", "sequence")}


@pytest.mark.parametrize(
    ("name", "head", "inputs", "shape"),
    [
        ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "SequenceClassification", TEXT, None),
        ("bert-base-cased", "MaskedLM", TEXT | {"token_type_ids": ("batch", "sequence")}, None),
        ("google/vit-base-patch16-224", "ImageClassification", {"pixel_values": ("batch", 3, 224, 224)}, (224, 224)),
        ("microsoft/resnet-50", "ImageClassification", {"pixel_values": ("batch", 3, "height", "width")}, (96, 130)),
    ],
)
def test_a_model_converts_by_name_at_opsets_16_and_18(name, head, inputs, shape, tmp_path):
    source = ck.load(name)
    assert {value.name: value.dims for value in source.graph.inputs} == inputs
    made = {"pixel_values": torch.randn(1, 3, *shape)} if shape else tokens(3, 7)
    feeds = {key: made[key] for key in inputs}
    with torch.no_grad():
        expected = getattr(transformers, f"AutoModelFor{head}").from_pretrained(name)(**feeds).logits
    for opset in (16, 18):
        path = ck.map(source, opset=opset).save(tmp_path / "model.onnx")
        np.testing.assert_allclose(run(path, feeds)["logits"], expected, rtol=1e-3, atol=5e-4)
    path.unlink()
