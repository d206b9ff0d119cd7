"""Every family of the catalogue with each of its heads, against transformers at a padded shape."""

import warnings

import numpy as np
import onnx
import pytest
import torch
import transformers

import convkit as ck
from convkit.hub import catalogue
from tests.hub.tiny import FAMILIES, assert_matches, greedy, tiny, tokens

BASE, LM, CAUSAL = "AutoModel", "AutoModelWithLMHead", "AutoModelForCausalLM"
LABEL, SPAN = "AutoModelForSequenceClassification", "AutoModelForQuestionAnswering"
ENCODER = {BASE: "Model", LM: "ForMaskedLM", LABEL: "ForSequenceClassification", SPAN: "ForQuestionAnswering"}
XL = ENCODER | {LM: "WithLMHeadModel", SPAN: "ForQuestionAnsweringSimple"}
VISION = {BASE: "Model", "image-classification": "ForImageClassification"}
HEADS = {
    "bert": ENCODER | {CAUSAL: "LMHeadModel"},
    **dict.fromkeys(("roberta", "camembert", "xlm-roberta"), ENCODER | {CAUSAL: "ForCausalLM"}),
    **dict.fromkeys(("distilbert", "albert", "layoutlm", "squeezebert"), ENCODER),
    **dict.fromkeys(("xlm", "flaubert"), XL),
    "xlnet": XL | {LM: "LMHeadModel"},
    "ctrl": {BASE: "Model", LM: "LMHeadModel", LABEL: "ForSequenceClassification"},
    "lxmert": {BASE: "Model", SPAN: "ForQuestionAnswering"},
    **dict.fromkeys(("vit", "swin"), VISION),
}


def other_shape(family, names):
    feeds = tokens(3, 7) | {"visual_feats": torch.randn(3, 4, 10), "visual_pos": torch.rand(3, 4, 4)}
    feeds |= {"pixel_values": torch.randn(3, 3, 16, 16), "decoder_input_ids": torch.randint(99, (3, 4))}
    feeds |= {"input_features": torch.randn(3, 8, 20), "input_values": torch.randn(3, 900)}
    if family == "resnet":
        feeds["pixel_values"] = torch.randn(1, 3, 37, 50)
    return {name: feeds[name] for name in names}


def test_the_catalogue_has_37_models_in_the_16_families_that_are_tested():
    families = {entry.family.lower() for entry in catalogue.entries()}
    assert len(catalogue.entries()) == 37
    assert families == {*FAMILIES, "transformer-xl"} == {*HEADS, "transformer-xl"}
    assert catalogue.find("FacebookAI/roberta-base").family == "RoBERTa"
    assert catalogue.find("somebody/roberta-base") is None


@pytest.mark.parametrize(("family", "task"), [(family, task) for family in HEADS for task in HEADS[family]])
def test_a_head_converts_at_opset_16(family, task, tmp_path):
    head = getattr(transformers, transformers.CONFIG_MAPPING[family].__name__.replace("Config", HEADS[family][task]))
    model = tiny(family, head, **({"is_decoder": True} if task == CAUSAL else {}))
    model.save_pretrained(tmp_path)
    with warnings.catch_warnings(action="error", category=ck.ConvkitWarning):
        source = ck.load(tmp_path, task=task)
    path = ck.map(source, opset=16).save(tmp_path / "model.onnx")
    assert type(source.module) is head
    assert [(each.domain, each.version) for each in onnx.load(path).opset_import] == [("", 16)]
    model.config.pad_token_id = 0 if family == "ctrl" else getattr(model.config, "pad_token_id", None)
    assert_matches(path, model, other_shape(family, [value.name for value in source.graph.inputs]))


@pytest.mark.parametrize(
    ("family", "auto", "names"),
    [
        ("t5", "AutoModelForSeq2SeqLM", ["input_ids", "attention_mask", "decoder_input_ids"]),
        ("whisper", "AutoModelForSpeechSeq2Seq", ["input_features", "decoder_input_ids"]),
        ("wav2vec2", "AutoModelForCTC", ["input_values"]),
        ("resnet", "AutoModelForImageClassification", ["pixel_values"]),
    ],
)
def test_a_model_outside_the_catalogue_needs_only_its_config(family, auto, names, tmp_path):
    model = tiny(family, auto)
    assert ck.convert(model, tmp_path / "model.onnx").ok
    saved = onnx.load(tmp_path / "model.onnx").graph
    assert [value.name for value in saved.input] == names
    assert saved.output[0].name == "logits"
    assert_matches(tmp_path / "model.onnx", model, other_shape(family, names))


def test_a_greedy_loop_over_the_exposed_cache_gives_the_tokens_of_generate(tmp_path):
    model = tiny("llama", "AutoModelForCausalLM", num_hidden_layers=2, eos_token_id=None)
    parity = ck.convert(model, tmp_path / "model.onnx", task="text-generation-with-past")
    assert {"empty past", "one token"} < {run.case for run in parity.runs}
    present = [f"present.{layer}.{part}" for layer in (0, 1) for part in ("key", "value")]
    assert [output.name for output in parity.outputs] == ["logits", *present]
    prompt = torch.tensor([[5, 17, 40]])
    expected = model.generate(prompt, max_new_tokens=12, do_sample=False, pad_token_id=0)
    np.testing.assert_array_equal(greedy(tmp_path / "model.onnx", prompt.numpy(), 12), expected)
