"""The converted model is the one that the checkpoint describes, or it is refused."""

import json

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

import convkit as ck
from convkit.hub.tasks import Task
from tests.hub.test_checkpoint import edit_config
from tests.hub.tiny import run, shallow, tiny, tokens

QUERY = "bert.encoder.layer.0.attention.self.query"


@pytest.fixture
def folder(tmp_path):
    tiny("bert", "AutoModelForSequenceClassification").save_pretrained(tmp_path / "model")
    return tmp_path / "model"


def add_weights(folder, *names):
    path = folder / "model.safetensors"
    save_file(load_file(path) | {name: torch.ones(2) for name in names}, path, {"format": "pt"})


def saved(source, tmp_path):
    conversion = ck.map(source)
    assert ck.verify(conversion).ok
    return conversion.save(tmp_path / "m.onnx")


@pytest.mark.parametrize("task", [None, "feature-extraction"])
@pytest.mark.parametrize("name", [f"{QUERY}.weight_scale", f"{QUERY}.lora_A.weight", "bert.adapter.weight"])
def test_a_weight_of_the_body_is_never_dropped(folder, name, task):
    add_weights(folder, name)
    with pytest.raises(ck.ConvkitError, match=f"no place for its weights .*{name.removeprefix('bert.')}"):
        ck.load(folder, task=task)


def test_a_config_with_fewer_layers_than_its_checkpoint_is_refused(tmp_path):
    tiny("bert", num_hidden_layers=2).save_pretrained(tmp_path)
    edit_config(tmp_path, num_hidden_layers=1)
    with pytest.raises(ck.ConvkitError, match=r"encoder\.layer\.1\..* another model"):
        ck.load(tmp_path)


def test_scales_of_an_unknown_quantizer_are_named_as_such(folder):
    add_weights(folder, f"{QUERY}.weight_scale")
    edit_config(folder, quantization_config={"quant_method": "nonesuch"})
    with pytest.raises(ck.ConvkitError, match="quantized in a way"):
        ck.load(folder)


def test_somebodys_own_head_is_left_out_only_when_a_task_says_so(folder):
    add_weights(folder, "projection.weight")
    with pytest.raises(ck.ConvkitError, match=r"projection\.weight.*pass a task"):
        ck.load(folder)
    edit_config(folder, architectures=["MyClassifier"])
    with pytest.raises(ck.ConvkitError, match="saved from the class MyClassifier"):
        ck.load(folder)
    assert ck.load(folder, task="feature-extraction", dynamic_shapes={}).graph.output_names[0] == "last_hidden_state"


def test_the_heads_of_pretraining_and_old_constants_may_be_left_over(tmp_path):
    tiny("bert", "AutoModelForPreTraining").save_pretrained(tmp_path)
    add_weights(tmp_path, "bert.embeddings.position_ids", "bert.encoder.layer.0.attention.self.masked_bias")
    edit_config(tmp_path, architectures=["BertForMaskedLM"])
    assert ck.load(tmp_path, dynamic_shapes={}).graph.output_names == ["logits"]


def test_a_live_model_does_not_lose_added_weights_to_another_head():
    model = tiny("bert", "AutoModelForMaskedLM")
    model.get_submodule(QUERY).gain = torch.nn.Parameter(torch.ones(1))
    with pytest.raises(ck.ConvkitError, match=r"query\.gain"):
        ck.load(model, task="feature-extraction")


def test_trusted_code_takes_the_place_of_transformers_own(tmp_path, monkeypatch):
    monkeypatch.setattr("transformers.dynamic_module_utils.HF_MODULES_CACHE", str(tmp_path / "modules"))
    monkeypatch.syspath_prepend(tmp_path / "modules")
    model, folder, feeds = shallow(), tmp_path / "doubled", tokens(2, 5)
    model.save_pretrained(folder)
    (folder / "own.py").write_text(
        "import transformers\nclass BertModel(transformers.BertModel):\n"
        "    def forward(self, input_ids, attention_mask, token_type_ids):\n"
        "        return {'twice': 2 * super().forward(input_ids, attention_mask, token_type_ids)[0]}\n"
    )
    edit_config(folder, auto_map={"AutoModel": "own.BertModel"})
    got = run(saved(ck.load(folder, trust=True), tmp_path), feeds)
    np.testing.assert_allclose(got["twice"], 2 * model(**feeds)[0].detach(), atol=1e-4)


@pytest.mark.parametrize(("classes", "expected"), [(1000, "AutoModelForImageClassification"), (0, "TimmWrapperModel")])
def test_a_timm_checkpoint_keeps_its_classifier(classes, expected):
    config = transformers.TimmWrapperConfig(architecture="resnet18", num_labels=classes)
    assert Task().model_class(config, "m").__name__ == expected


@pytest.mark.parametrize("family", ["gpt2", "llama", "ctrl"])
def test_a_classifier_with_no_pad_token_reads_the_last_token_of_each_row(family, tmp_path):
    model = tiny(family, "AutoModelForSequenceClassification", pad_token_id=None)
    feeds = {name: data for name, data in tokens(3, 8).items() if name != "token_type_ids"}
    got = run(saved(ck.load(model), tmp_path), feeds)["logits"]
    alone = [model(ids[mask == 1][None]).logits[0].detach() for ids, mask in zip(*feeds.values(), strict=True)]
    np.testing.assert_allclose(got, np.stack(alone), atol=1e-4)


def embedder(folder, *stages):
    model = shallow()
    model.save_pretrained(folder)
    listing = [{"path": "", "type": "sentence_transformers.models.Transformer"}]
    for kind, settings, weights in stages:
        listing.append({"path": f"{len(listing)}_{kind}", "type": f"sentence_transformers.models.{kind}"})
        (place := folder / listing[-1]["path"]).mkdir()
        if settings is not None:
            (place / "config.json").write_text(json.dumps(settings))
        if weights:
            save_file(weights, place / "model.safetensors")
    (folder / "modules.json").write_text(json.dumps(listing))
    return model


def rising(x):
    weights = torch.arange(1.0, len(x) + 1)
    return weights @ x / weights.sum()


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True}, lambda x: x.mean(0)),
        ({"pooling_mode_max_tokens": True, "pooling_mode_cls_token": True}, lambda x: torch.cat([x[0], x.amax(0)])),
        ({"pooling_mode": ["lasttoken", "cls"]}, lambda x: torch.cat([x[-1], x[0]])),
        ({"pooling_mode": "mean_sqrt_len_tokens"}, lambda x: x.sum(0) / len(x) ** 0.5),
        ({"pooling_mode": "weightedmean"}, rising),
    ],
)
def test_an_embedding_pools_the_tokens_that_the_mask_keeps(tmp_path, settings, pool):
    model, feeds = embedder(tmp_path, ("Pooling", settings, None)), tokens(3, 8)
    feeds["attention_mask"][0, :3] = 0
    got = run(saved(ck.load(tmp_path), tmp_path), feeds)
    rows = zip(model(**feeds)[0].detach(), feeds["attention_mask"], strict=True)
    assert list(got) == ["last_hidden_state", "pooler_output", "sentence_embedding"]
    np.testing.assert_allclose(got["sentence_embedding"], np.stack([pool(x[m == 1]) for x, m in rows]), atol=1e-4)


def test_an_embedding_goes_through_the_layers_after_the_pooling(tmp_path):
    weight, gain = torch.randn(4, 16), torch.rand(4)
    dense = {"in_features": 16, "out_features": 4, "bias": False, "activation_function": "torch.nn.modules.Tanh"}
    model = embedder(
        tmp_path,
        ("Pooling", {"pooling_mode": "cls"}, None),
        ("Dense", dense, {"linear.weight": weight}),
        ("LayerNorm", {"dimension": 4}, {"norm.weight": gain, "norm.bias": -gain}),
        ("Normalize", None, None),
    )
    (tmp_path / "config_sentence_transformers.json").write_text('{"truncate_dim": 3}')
    feeds = tokens(3, 8)
    x = torch.layer_norm((model(**feeds)[0][:, 0].detach() @ weight.T).tanh(), [4], gain, -gain)
    got = run(saved(ck.load(tmp_path, task="sentence-similarity"), tmp_path), feeds)["sentence_embedding"]
    np.testing.assert_allclose(got, (x / x.norm(dim=1, keepdim=True))[:, :3], atol=1e-4)


@pytest.mark.parametrize(
    ("stages", "message"),
    [
        ([("Pooling", {}, None), ("LSTM", {}, None)], "Transformer, Pooling, LSTM"),
        ([("Pooling", {"include_prompt": False}, None)], "skips the prompt"),
        ([("Pooling", {}, None), ("Dense", {"use_residual": True}, None)], "use_residual=True"),
        ([("Pooling", None, None)], "lacks 1_Pooling/config.json"),
    ],
)
def test_an_embedding_that_cannot_be_made_is_refused(tmp_path, stages, message):
    embedder(tmp_path, *stages)
    with pytest.raises(ck.ConvkitError, match=message):
        ck.load(tmp_path)
    assert ck.load(tmp_path, task="AutoModel").graph.output_names == ["last_hidden_state", "pooler_output"]


def test_an_image_is_the_size_that_the_processor_makes(tmp_path):
    config = transformers.Dinov2Config(
        hidden_size=16, num_hidden_layers=1, num_attention_heads=2, image_size=28, patch_size=4
    )
    transformers.AutoModel.from_config(config).save_pretrained(tmp_path)
    transformers.BitImageProcessorPil(crop_size={"height": 12, "width": 16}).save_pretrained(tmp_path)
    assert ck.load(tmp_path, dynamic_shapes={}).graph.inputs[0].dims == (2, 3, 12, 16)
