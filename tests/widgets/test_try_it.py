"""A sentence, an image or a sound: both sides' predictions, and one more case."""

import wave

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

import convkit as ck
from tests.hub.tiny import tiny
from tests.panels import RIGHT, WRONG, apply, click, convert, opened, run_afresh, text

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "sat", *(f"w{index}" for index in range(91))]


def tokenizer():
    return transformers.BertTokenizer({word: index for index, word in enumerate(WORDS)})


def trying(model, processor):
    for part in (model, processor):
        part.save_pretrained("model")
    bench = opened("model")
    bench.open_tab("Try it")
    return bench, bench.try_it


def assert_both_say(bench, label, chance):
    shown = text(bench.try_it)
    assert shown.count(f"{label}{chance:.6g}"[:-2]) == 2 and "the outputs agree" in shown, (shown, label, chance)


def test_a_sentence_gives_labels_and_joins_the_cases_until_it_is_forgotten(notebook):
    model = tiny("bert", "AutoModelForSequenceClassification", id2label={0: "<sad>", 1: "glad"})
    bench, panel = trying(model, tokenizer())
    cases = len(bench.parity.runs)
    panel.text.value = "the cat sat"
    click(panel.try_button, bench.state)
    assert_both_say(bench, "<sad>", model(**tokenizer()("the cat sat", return_tensors="pt")).logits.softmax(-1)[0, 0])
    convert(bench, opset=14)
    assert len(bench.parity.runs) == cases + 1 and "the cat sat" in bench.code()
    assert run_afresh(bench.code())["parity"].verdict == bench.parity.verdict
    click(panel.forget_button, bench.state)
    assert len(bench.parity.runs) == cases and "glad" not in text(panel)


def test_a_mask_gives_the_likeliest_words(notebook):
    model = tiny("bert", "AutoModelForMaskedLM")
    bench, panel = trying(model, tokenizer())
    panel.text.value = "the [MASK] sat"
    click(panel.try_button, bench.state)
    chance, word = model(**tokenizer()(panel.text.value, return_tensors="pt")).logits[0, 2].softmax(-1).max(0)
    assert_both_say(bench, WORDS[word], chance)


def test_an_image_is_picked_and_one_that_is_none_is_refused_there(notebook, tmp_path):
    model, processor = tiny("vit", "AutoModelForImageClassification"), transformers.ViTImageProcessor(size=16)
    image = Image.fromarray(np.random.default_rng(0).integers(0, 255, (20, 30, 3), np.uint8))
    image.save("cat.png")
    (tmp_path / "text.png").write_text("no image")
    bench, panel = trying(model, processor)
    panel.image.entries.label = "text.png"
    click(panel.try_button, bench.state)
    assert "text.png" in text(panel) and "text.png" not in text(bench.picker.verdict) and len(bench.state.history) == 1
    panel.image.entries.label = "cat.png"
    click(panel.try_button, bench.state)
    assert_both_say(bench, "LABEL_1", model(**processor(image, return_tensors="pt")).logits.softmax(-1)[0, 1])


def test_a_sound_is_picked(notebook):
    model, extractor = tiny("wav2vec2", "AutoModelForAudioClassification"), transformers.Wav2Vec2FeatureExtractor()
    samples = (np.sin(np.arange(4000) / 9) * 2**14).astype("<i2")
    with wave.open("tone.wav", "wb") as file:
        file.setparams((1, 2, 16_000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    bench, panel = trying(model, extractor)
    panel.audio.entries.label = "tone.wav"
    click(panel.try_button, bench.state)
    inputs = extractor(samples / 2**15, sampling_rate=16_000, return_tensors="pt")
    assert_both_say(bench, "LABEL_0", model(**inputs).logits.softmax(-1)[0, 0])


@pytest.mark.parametrize("name", ["demo", "demo-cnn"])
def test_the_demos_can_be_tried_with_no_processor(notebook, name):
    Image.new("RGB", (9, 9), "red").save("red.png")
    bench = opened(ck.verify(ck.map(ck.load(name))))
    bench.open_tab("Try it")
    bench.try_it.text.value, bench.try_it.image.path.value = "Héllo", "red.png"
    click(bench.try_it.try_button, bench.state)
    assert "the outputs agree" in text(bench.try_it) and "class 0" in text(bench.try_it)
    assert run_afresh(bench.code())["parity"].verdict == bench.parity.verdict


def test_any_other_model_takes_an_expression_and_the_predictions_follow_the_rules(bench, notebook):
    notebook["x"] = torch.ones(3, 16)
    apply(bench, RIGHT)
    bench.open_tab("Try it")
    bench.try_it.expression.value = "x * 4"
    click(bench.try_it.try_button, bench.state)
    assert "the outputs agree" in text(bench.try_it)
    apply(bench, WRONG)
    assert "the outputs differ" in text(bench.try_it)
