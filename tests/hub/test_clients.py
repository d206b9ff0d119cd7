"""What is saved for transformers.js, in transformers.js."""

import shutil

import numpy as np
import pytest
import torch

import convkit as ck
from tests.hub import clients
from tests.hub.tiny import tiny

pytestmark = pytest.mark.skipif(
    not ((clients.HERE / "node_modules").exists() and shutil.which("node") and shutil.which("espeak-ng")),
    reason="needs espeak-ng, Node, and: npm install --ignore-scripts --no-package-lock --prefix tests/hub/clients",
)


@pytest.mark.hub
@pytest.mark.parametrize(("name", "task"), clients.MODELS.items())
def test_a_real_model_answers_as_in_transformers(name, task, tmp_path):
    ck.map(ck.load(name, layout="transformers.js")).save(tmp_path / "out", layout="transformers.js")
    given = clients.question(task, tmp_path)
    (got,) = clients.ask([{"task": task, "folder": str(tmp_path / "out"), "given": given}], tmp_path)
    shutil.rmtree(tmp_path / "out")
    if task == "feature-extraction":
        np.testing.assert_allclose(got, clients.expected(name, task, given), atol=1e-5)
    else:
        assert got == clients.expected(name, task, given)


def test_llava_generates_from_an_image_with_its_weights_apart(tmp_path):
    model = tiny("llava", "AutoModelForImageTextToText")
    ck.map(ck.load(model, layout="transformers.js"), external_data=True).save(tmp_path, layout="transformers.js")
    ids = torch.tensor([[1, 20, 5, 5, 5, 5, 30, 31]])
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), "pixel_values": torch.randn(1, 3, 16, 16)}
    given = {
        name: {"type": data.numpy().dtype.name, "data": data.flatten().tolist(), "dims": list(data.shape)}
        for name, data in inputs.items()
    }
    job = {"task": "tokens", "kind": "LlavaForConditionalGeneration", "folder": str(tmp_path), "given": given}
    assert clients.ask([job], tmp_path) == [model.generate(**inputs, max_new_tokens=6).tolist()]
