"""Loading: live models, inputs in every form, fresh heads and saving to a folder."""

import json
import wave

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import convkit as ck
from convkit.hub import catalogue
from convkit.hub.inputs import Interface
from convkit.hub.processing import Processors
from convkit.hub.repository import Repository
from convkit.hub.tasks import Task
from tests.hub.tiny import assert_matches, shallow, tiny, tokens

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", "down"]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    path = tmp_path_factory.mktemp("models") / "my bért"
    shallow().save_pretrained(path)
    transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)}).save_pretrained(path)
    return path


def types(source):
    return {value.name: value.dims for value in source.graph.inputs}


def test_a_live_model_stays_as_it_was_and_one_example_row_gives_dynamic_axes(tmp_path):
    model = tiny("gpt2", "AutoModelForCausalLM").train()
    before = model.config.to_dict()
    source = ck.load(model, torch.tensor([[3, 4, 5]]))
    assert model.config.to_dict() == before and model.config.use_cache and model.training
    assert types(source) == {"input_ids": ("batch", "sequence")}
    assert source.graph.output_names == ["logits"]
    assert_matches(ck.map(source).save(tmp_path / "m.onnx"), model.eval(), {"input_ids": tokens(3, 9)["input_ids"]})


def test_an_input_that_convkit_adds_gets_the_batch_that_the_user_declared():
    given = {name: tokens(2, 7)[name] for name in ("input_ids", "attention_mask")}
    source = ck.load(
        tiny("bart", encoder_layers=1, decoder_layers=1), given, dynamic_shapes={name: {0: "rows"} for name in given}
    )
    assert {value.name: value.dims[0] for value in source.graph.inputs}["decoder_input_ids"] == "rows"


def test_a_cache_that_a_users_module_returns_becomes_outputs():
    class Wrapper(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner = tiny("gpt2")

        def forward(self, ids):
            return self.inner(ids)

    source = ck.load(Wrapper().eval(), torch.tensor([[3, 4, 5]]))
    assert source.graph.output_names == ["last_hidden_state", "cache_0_key", "cache_0_value"]


def test_a_catalogue_name_sets_inputs_and_opset_and_more_inputs_can_be_named(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = "microsoft/layoutlm-base-uncased"
    model = tiny("layoutlm")
    model.save_pretrained(name)
    monkeypatch.setattr(catalogue, "entries", lambda: [catalogue.Entry(name, "LayoutLM", ["input_ids"], 16, True)])
    conversion = ck.map(ck.load(name, ["bbox", "attention_mask"]))
    assert conversion.opset == 16
    assert list(types(conversion.source)) == ["input_ids", "attention_mask", "bbox"]
    feeds = tokens(3, 5) | {"bbox": torch.randint(64, (3, 5, 4)).sort().values}
    del feeds["token_type_ids"]
    assert_matches(conversion.save("m.onnx"), model, feeds)
    assert (tmp_path / "m.onnx.data").stat().st_size == 99 * 16 * 4


def test_sentences_go_through_the_tokenizer_which_is_saved_beside_the_model(folder, tmp_path, capfd):
    with pytest.warns(ck.ConvkitWarning, match=r"freshly initialised.*classifier\.bias, classifier\.weight\."):
        source = ck.load(folder, ["the cat sat down", "the cat"], task="sentiment-analysis")
    assert capfd.readouterr() == ("", "")
    assert source.examples[0]["input_ids"].tolist() == [[2, 5, 6, 7, 8, 3], [2, 5, 6, 3, 0, 0]]
    assert source.feeds([("the cat", "sat")])["token_type_ids"].tolist() == [[0, 0, 0, 0, 1, 1]]
    conversion = ck.map(source)
    assert ck.verify(conversion, "cat sat").ok
    assert conversion.save(tmp_path / "out") == tmp_path / "out" / "model.onnx"
    assert transformers.AutoTokenizer.from_pretrained(tmp_path / "out")("cat")["input_ids"] == [2, 6, 3]
    assert transformers.AutoConfig.from_pretrained(tmp_path / "out").architectures == ["BertForSequenceClassification"]
    conversion.save(folder)
    assert json.loads((folder / "config.json").read_text())["architectures"] == ["BertModel"]


def test_a_live_model_can_get_another_head():
    model = tiny("distilbert", "AutoModelForMaskedLM")
    source = ck.load(model, task="feature-extraction", dynamic_shapes={})
    feeds = source.examples[0]
    with torch.no_grad():
        expected = model.distilbert(**{name: torch.from_numpy(data) for name, data in feeds.items()})[0]
    np.testing.assert_allclose(source.run(feeds)[0], expected, atol=1e-6)


def processors(family, processor, folder):
    model = tiny(family)
    processor.save_pretrained(folder)
    model.config.save_pretrained(folder)
    return Processors(family, Interface(model), lambda: Repository.open(str(folder)))


def test_images_may_be_objects_arrays_or_files(tmp_path):
    processor = transformers.ViTImageProcessorPil(size={"height": 16, "width": 16})
    pixels = np.random.default_rng(0).integers(256, size=(20, 30, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    encode = processors("vit", processor, tmp_path).encode
    for image in (pixels, Image.fromarray(pixels), tmp_path / "a.png", [str(tmp_path / "a.png")]):
        torch.testing.assert_close(encode(image), dict(processor(pixels, return_tensors="pt")))
    with pytest.raises(ck.ConvkitError, match="is not a file"):
        encode("a sentence")


def test_audio_may_be_samples_or_a_wav_file_at_any_rate(tmp_path):
    def tone(rate):
        return np.sin(2 * np.pi * 440 * np.arange(rate // 10) / rate).astype(np.float32) / 2

    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 44100, 0, "NONE", ""))
        file.writeframes((tone(44100) * 2**15).astype("<i2").repeat(2).tobytes())
    encode = processors("wav2vec2", transformers.Wav2Vec2FeatureExtractor(do_normalize=False), tmp_path).encode
    for clip in (tone(16000), tmp_path / "a.wav", {"array": tone(8000), "sampling_rate": 8000}):
        np.testing.assert_allclose(encode(clip)["input_values"][0], tone(16000), atol=1e-3)


@pytest.mark.parametrize(
    ("family", "task", "expected"),
    [
        ("gpt2", "AutoModelWithLMHead", "GPT2LMHeadModel"),
        ("t5", "AutoModelWithLMHead", "T5ForConditionalGeneration"),
        ("t5", "translation_en_to_de", "T5ForConditionalGeneration"),
        ("xlnet", "AutoModelForCausalLM", "XLNetLMHeadModel"),
        ("xlm", "text-generation", "XLMWithLMHeadModel"),
        ("bert", transformers.AutoModelForTokenClassification, "BertForTokenClassification"),
        ("wav2vec2", "automatic-speech-recognition", "Wav2Vec2ForCTC"),
    ],
)
def test_a_task_names_a_class(family, task, expected):
    assert Task.parse(task).model_class(transformers.AutoConfig.for_model(family), "m").__name__ == expected


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"task": "fill-masks"}, "Did you mean 'fill-mask'"),
        ({"task": "image-classification"}, "has no AutoModelForImageClassification head. Its tasks are: .*fill-mask"),
        ({"task": "feature-extraction-with-past"}, "generates with one"),
        ({"inputs": {"input_id": torch.ones(1, 3).long()}}, "has no input 'input_id'"),
        ({"inputs": torch.ones(1, 3)}, "does not run on the example inputs"),
        ({"inputs": {"input_ids": torch.ones(1, 3).long(), "cache": transformers.DynamicCache()}}, "with-past"),
        ({"inputs": "a sentence"}, "has no tokenizer"),
    ],
)
def test_a_bad_request_is_explained(options, message, tmp_path):
    shallow().save_pretrained(tmp_path)
    with pytest.raises(ck.ConvkitError, match=message):
        ck.load(tmp_path, **options)
