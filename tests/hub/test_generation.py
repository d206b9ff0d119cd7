"""Generation as a conversion of several parts: its files, its check, and the steps that take it."""

import copy
import functools
import json

import numpy as np
import onnx
import pytest
import torch

import convkit as ck
from convkit.formats.torch.composed import Renamed
from convkit.widgets import Workbench
from tests.hub.tiny import assert_matches, greedy, opened, run, tiny, tokens

FAMILIES = {
    "t5": ("AutoModelForSeq2SeqLM", "text2text-generation", {"num_layers": 2, "decoder_start_token_id": 0}),
    "bart": ("AutoModelForSeq2SeqLM", "text2text-generation", {}),
    "whisper": ("AutoModelForSpeechSeq2Seq", "automatic-speech-recognition", {"begin_suppress_tokens": None}),
    "vision-encoder-decoder": ("AutoModelForImageTextToText", "image-to-text", {}),
    "llava": ("AutoModelForImageTextToText", "image-text-to-text", {}),
    "llama": ("AutoModelForCausalLM", "text-generation", {"num_attention_heads": 4, "num_key_value_heads": 2}),
}


@functools.cache
def converted(family):
    head, task, changes = FAMILIES[family]
    model = tiny(family, head, **changes)
    return model, ck.map(ck.load(model, task=f"{task}-with-past"))


def decode(folder, inputs, ids):
    """The logits for `ids`, a token at a time, as a client of Optimum's files gets them."""
    encoder, decoder = (opened(folder / f"{x}.onnx") for x in ("encoder_model", "decoder_model_merged"))
    inputs = {name: data.numpy() for name, data in inputs.items()}
    feeds = {"encoder_hidden_states": encoder.run(None, inputs)[0]}
    feeds |= {"encoder_attention_mask": inputs["attention_mask"]} if "attention_mask" in inputs else {}
    past = [value for value in decoder.get_inputs() if value.name.startswith("past")]
    feeds |= {value.name: np.zeros((len(ids), value.shape[1], 0, 8), np.float32) for value in past}
    rows = []
    for step, column in enumerate(ids.numpy().T):
        logits, *present = decoder.run(None, feeds | {"input_ids": column[:, None], "use_cache_branch": [step > 0]})
        feeds |= {v.name: data for v, data in zip(past, present, strict=True) if not step or ".decoder." in v.name}
        feeds["encoder_hidden_states"] = feeds["encoder_hidden_states"] * np.nan  # later steps must not compute with it
        rows.append(logits)
    return np.concatenate(rows, 1)


def prompt(family):
    if family in ("t5", "bart"):
        return {"input_ids": torch.randint(6, 99, (3, 9)), "attention_mask": (torch.arange(27).view(3, 9) > 2).long()}
    return (
        {"input_features": torch.randn(3, 8, 20)}
        if family == "whisper"
        else {"pixel_values": torch.randn(3, 3, 16, 16)}
    )


@pytest.mark.parametrize("family", ["t5", "bart", "whisper", "vision-encoder-decoder"])
def test_the_files_decode_a_token_at_a_time_as_the_model_does_at_once(family, tmp_path):
    (model, conversion), inputs, ids = converted(family), prompt(family), torch.randint(6, 99, (3, 5))
    assert conversion.parts == ["encoder", "decoder"] and conversion.save(tmp_path) == tmp_path
    onnx.checker.check_model(tmp_path / "decoder_model_merged.onnx", full_check=True)
    with torch.no_grad():
        expected = model(**inputs, decoder_input_ids=ids).logits
    np.testing.assert_allclose(decode(tmp_path, inputs, ids), expected, atol=1e-4)


@pytest.mark.parametrize("family", ["t5", "llava"])
def test_verify_generates(family):
    parity = ck.verify(converted(family)[1], layers=family == "t5")
    assert parity.ok and "Generation gives the same 16 tokens" in parity.verdict and not parity.warnings


def test_given_prompts_generate_what_transformers_does_from_each_alone():
    (model, conversion), ids = converted("llama"), torch.randint(6, 99, (2, 6))
    mask = torch.tensor([[1, 1, 1, 0, 0, 0], [1] * 6])
    (generation,) = ck.verify(conversion, {"input_ids": ids, "attention_mask": mask}, layers=False).generations
    alone = [model.generate(row[None], max_new_tokens=20)[0, len(row) :].tolist() for row in (ids[0, :3], ids[1])]
    assert generation.tokens == generation.source_tokens == alone


def test_the_first_wrong_token_and_layer_are_named():
    @ck.rule("aten.silu.default")
    def silu(g, x):
        return g.Neg(x)

    parity = ck.verify(converted("llama")[1].remap(rules=[silu]))
    finding = parity.findings[0]
    assert finding.kind == "generation" and finding.layer == parity.culprits[0].name
    assert "where generate gives" in finding.message and "aten.silu.default" in finding.message
    assert parity.generations[0].tokens != parity.generations[0].source_tokens
    assert parity.with_tolerance(atol=1e3).ok


def test_what_generate_does_between_steps_is_a_mismatch(monkeypatch):
    model, conversion = converted("llama")
    usual = type(model).prepare_inputs_for_generation

    @functools.wraps(usual)
    def spread(self, *args, **kwargs):
        inputs = usual(self, *args, **kwargs)
        return inputs | {"position_ids": inputs["position_ids"] * (2 if inputs["input_ids"].shape[1] == 1 else 1)}

    monkeypatch.setattr(type(model), "prepare_inputs_for_generation", spread)
    parity = ck.verify(conversion, layers=False)
    assert all(output.ok for output in parity.outputs) and not parity.ok
    assert "first differ at new token 2" in parity.findings[0].message


def test_a_cache_that_longer_rotary_positions_spoil_stops_the_file(tmp_path):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": [1.0] * 4, "long_factor": [2.0, 3.0, 4.0, 5.0]}
    model = tiny("phi3", "AutoModelForCausalLM", rope_parameters=rope, original_max_position_embeddings=24)
    ids, longer = torch.randint(6, 99, (1, 21)), torch.randint(6, 99, (2, 30))
    conversion = ck.map(ck.load(model, other_inputs=[longer], task="text-generation-with-past"))
    path, expected = conversion.save(tmp_path / "m.onnx"), model.generate(ids, max_new_tokens=12).numpy()
    with pytest.raises(Exception, match=r"assumption: .*past_sequence.*24"):
        greedy(path, ids.numpy(), 5)
    np.testing.assert_array_equal(greedy(path, greedy(path, ids.numpy(), 4), 8), expected)
    parity = ck.verify(conversion, {"input_ids": ids}, layers=False)
    assert parity.ok and parity.generations[0].tokens[0][:12] == expected[0, 21:].tolist()


def test_dynamic_rotary_positions_forget_the_texts_that_a_live_model_saw(tmp_path):
    rope = {"rope_type": "dynamic", "rope_theta": 1e4, "factor": 8.0}
    model = tiny("llama", "AutoModelForCausalLM", rope_parameters=rope, max_position_embeddings=16, eos_token_id=None)
    model.model.layers[0].self_attn.q_proj.weight.data *= 20  # so that positions matter
    ids = torch.randint(6, 99, (1, 14))
    expected = model.generate(ids, max_new_tokens=30)
    source = ck.load(model, task="text-generation-with-past")
    assert "earlier long text" in source.notes[0] and model.model.rotary_emb.max_seq_len_cached > 16
    np.testing.assert_array_equal(greedy(ck.map(source).save(tmp_path / "m.onnx"), ids.numpy(), 30), expected)


def test_the_parts_take_the_given_names(tmp_path):
    model, inputs = tiny("t5", "AutoModelForSeq2SeqLM", decoder_start_token_id=0), prompt("t5")
    names = {"input_names": ["text", "keep", "answer"], "output_names": ["states", "scores", "k", "v", "cross_k"]}
    conversion = ck.map(ck.load(model, task="text2text-generation-with-past", **names))
    assert "Generation gives the same" in ck.verify(conversion, layers=False).verdict
    conversion.save(tmp_path)
    got = run(tmp_path / "encoder_model.onnx", {"text": inputs["input_ids"], "keep": inputs["attention_mask"]})
    np.testing.assert_allclose(got["states"], model.get_encoder()(**inputs)[0].detach(), atol=1e-4)
    decoder = onnx.load(tmp_path / "decoder_model_merged.onnx").graph
    assert decoder.input[0].name == "answer" and [x.name for x in decoder.output[:4]] == names["output_names"][1:]
    with pytest.raises(ck.ConvkitError, match="would be called 'use_cache_branch'"):
        Renamed(converted("t5")[1].source, ["use_cache_branch"], [])


def test_a_weight_that_two_parts_read_is_stored_once(tmp_path):
    model, conversion = converted("t5")
    conversion.save(tmp_path)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert stored.count(model.shared.weight.detach().numpy().tobytes()) == 1


@pytest.mark.parametrize("mode", ["int8", "fp16"])
def test_a_tuned_conversion_keeps_its_parts_and_its_cache(mode, tmp_path):
    (model, conversion), inputs, ids = converted("bart"), prompt("bart"), torch.randint(6, 99, (3, 4))
    ck.quantize(ck.optimize(conversion), mode).save(tmp_path, layout="optimum")
    with torch.no_grad():
        expected = model(**inputs, decoder_input_ids=ids).logits
    np.testing.assert_allclose(decode(tmp_path, inputs, ids), expected, atol=0.1)


@pytest.mark.parametrize(
    ("family", "expected"),
    [
        ("llama", {"DecoderAttention": 1, "SkipSimplifiedLayerNormalization": 2, "SwiGLU": 1}),
        ("t5", {"Attention": 2, "MultiHeadAttention": 4, "SkipSimplifiedLayerNormalization": 10}),
    ],
)
def test_a_fused_decoder_generates_the_same(family, expected):
    optimized = ck.optimize(converted(family)[1])
    assert optimized.fused == expected
    parity = ck.verify(optimized)
    assert parity.ok and "Generation gives the same" in parity.verdict


@pytest.mark.parametrize(
    ("family", "changes", "expected"),
    [
        ("llama", {"num_key_value_heads": 2, "attention_bias": True}, {"DecoderAttention": 1}),
        ("llama", {"num_key_value_heads": 6, "attention_bias": True}, {"DecoderAttention": 1}),
        ("qwen3", {"num_key_value_heads": 2}, {"GroupedAttention": 1, "RotaryEmbedding": 2}),
    ],
)
def test_fused_attention_takes_several_tokens_after_a_padded_past(family, changes, expected, tmp_path):
    model = tiny(family, "AutoModelForCausalLM", num_attention_heads=6, head_dim=4, hidden_size=12, **changes)
    optimized = ck.optimize(ck.map(ck.load(model, layout="optimum")))
    assert optimized.fused == expected | {"SkipSimplifiedLayerNormalization": 2, "SwiGLU": 1}
    path, ids = optimized.save(tmp_path, layout="optimum"), torch.randint(6, 99, (3, 7))
    mask = (torch.arange(7) >= torch.tensor([[0], [2], [5]])).long()
    whole = {"input_ids": ids, "position_ids": (mask.cumsum(1) - 1).clamp(0)}
    logits = model(**whole, attention_mask=mask).logits.detach()
    past = [np.zeros((3, changes["num_key_value_heads"], 0, 2), np.float32)] * 2  # of the size that Optimum guesses
    for start, end in ((0, 3), (3, 6), (6, 7)):
        feeds = {name: data[:, start:end] for name, data in whole.items()} | {"attention_mask": mask[:, :end]}
        got, *past = run(path, feeds | {"past_key_values.0.key": past[0], "past_key_values.0.value": past[1]}).values()
        np.testing.assert_allclose(got, logits[:, start:end], atol=1e-4)


def test_optimum_may_guess_the_size_of_an_empty_cache_wrongly(tmp_path):
    model = tiny("t5", "AutoModelForSeq2SeqLM", d_kv=6, decoder_start_token_id=0)
    model.save_pretrained(tmp_path / "checkpoint")
    conversion = ck.map(ck.load(tmp_path / "checkpoint", layout="optimum"))
    inputs, ids = prompt("t5"), torch.randint(6, 99, (3, 3))
    with torch.no_grad():
        expected = model(**inputs, decoder_input_ids=ids).logits
    for each, name in ((conversion, "checkpoint"), (conversion, "apart"), (ck.optimize(conversion), "fused")):
        each.save(tmp_path / name, layout="optimum")
        np.testing.assert_allclose(decode(tmp_path / name, inputs, ids), expected, atol=1e-4)


def test_layouts_follow_each_other_in_one_folder_and_spare_the_users_files(tmp_path):
    conversion = converted("llama")[1]
    conversion.save(tmp_path, layout="optimum")
    conversion.save(tmp_path, layout="transformers.js")
    assert ck.quantize(conversion).save(tmp_path, layout="transformers.js") == tmp_path / "onnx/model_quantized.onnx"
    assert json.loads((tmp_path / "config.json").read_text())["transformers.js_config"] == {"dtype": "q8"}
    assert conversion.save(tmp_path).exists() and (tmp_path / "onnx/model.onnx").exists()
    conversion.remap(opset=17).save(tmp_path, layout="transformers.js")
    (tmp_path / "onnx/model.onnx").write_text("mine")
    with pytest.raises(ck.ConvkitError, match="edited"):
        conversion.save(tmp_path, layout="transformers.js")


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*.onnx*")}


def test_each_layout_and_variant_of_one_model_stays_loadable_in_one_folder(tmp_path):
    def for_browsers():
        return json.loads((tmp_path / "config.json").read_text())["transformers.js_config"]

    inline = converted("llama")[1]
    apart = inline.remap(external_data=True)
    apart.save(tmp_path, layout="optimum")
    apart.save(tmp_path, layout="transformers.js")
    ck.quantize(inline).save(tmp_path, layout="transformers.js")
    for name in ("model.onnx", "onnx/model.onnx", "onnx/model_quantized.onnx"):
        opened(tmp_path / name)
    inline.save(tmp_path)
    assert for_browsers() == {"dtype": "q8", "use_external_data_format": {"model.onnx": 1}}
    inline.save(tmp_path, layout="transformers.js")
    assert for_browsers() == {"dtype": "fp32"}
    assert listing(tmp_path) == {"model.onnx", "onnx/model.onnx", "onnx/model_quantized.onnx"}


def test_no_file_of_an_earlier_model_stays_beside_the_new_config_unless_it_was_edited(tmp_path):
    model, conversion = converted("llama")
    conversion.save(tmp_path, layout="optimum")
    ck.quantize(conversion).save(tmp_path, layout="transformers.js")
    ck.quantize(conversion, "fp16").save(tmp_path, layout="transformers.js").write_text("mine")
    trained = copy.deepcopy(model)
    trained.lm_head.weight.data *= 2
    ck.map(ck.load(trained, layout="transformers.js")).save(tmp_path, layout="transformers.js")
    assert listing(tmp_path) == {"onnx/model.onnx", "onnx/model_fp16.onnx"}


@pytest.mark.parametrize("apart", [False, True])
def test_a_model_that_was_saved_with_no_layout_goes_too_unless_it_is_the_users(apart, tmp_path):
    earlier, conversion = converted("llama")[1].remap(external_data=apart), converted("t5")[1]
    earlier.save(tmp_path)
    conversion.save(tmp_path, layout="transformers.js")
    assert listing(tmp_path) == {"onnx/encoder_model.onnx", "onnx/decoder_model_merged.onnx"}
    earlier.save(tmp_path).write_text("mine")
    before = {path: path.read_bytes() for path in tmp_path.glob("*.*")}
    for later, layout in ((conversion, "transformers.js"), (conversion, "optimum"), (earlier, "optimum")):
        with pytest.raises(ck.ConvkitError, match=r"model\.onnx.*was edited"):
            later.save(tmp_path, layout=layout)
    assert {path: path.read_bytes() for path in tmp_path.glob("*.*")} == before


def test_a_client_gets_the_mask_that_it_pads_with(tmp_path):
    model, feeds = tiny("bert"), tokens(2, 8)
    with pytest.raises(ck.ConvkitError, match="takes no attention_mask"):
        ck.map(ck.load(model, feeds["input_ids"], dynamic_shapes={})).save(tmp_path, layout="optimum")
    ck.map(ck.load(model, feeds["input_ids"], layout="optimum")).save(tmp_path, layout="optimum")
    assert_matches(tmp_path / "model.onnx", model, feeds)


def test_a_cache_of_one_length_is_for_no_client(tmp_path):
    source = ck.load(converted("llama")[0], layout="optimum", dynamic_shapes={})
    with pytest.raises(ck.ConvkitError, match="can grow"):
        ck.map(source).save(tmp_path, layout="optimum")


@pytest.mark.parametrize(
    ("family", "name"), [("llama", "inputs_embeds"), ("llama", "labels"), ("t5", "decoder_attention_mask")]
)
def test_an_input_that_a_step_would_leave_out_is_refused(family, name):
    ids = torch.randint(6, 99, (2, 4))
    with pytest.raises(ck.ConvkitError, match=f"takes no {name}"):
        ck.load(converted(family)[0], {"input_ids": ids, name: ids}, layout="optimum")


def test_a_saved_language_model_is_an_onnx_source_that_needs_no_inputs(tmp_path):
    converted("llama")[1].save(tmp_path / "js", layout="transformers.js")
    parity = ck.convert(tmp_path / "js", tmp_path / "old.onnx", opset=17, layers=False)
    assert parity.ok and {"second size", "past_sequence_length of 0"} <= {each.case for each in parity.runs}


def test_what_cannot_be_saved_is_refused(tmp_path):
    model, conversion = converted("t5")
    plain = ck.map(ck.load(torch.nn.ReLU().eval(), torch.ones(2)))
    for work, message in (
        (lambda: conversion.save(tmp_path / "t5.onnx"), "Name a folder"),
        (lambda: conversion.save(tmp_path, layout="js"), "no layout 'js'"),
        (lambda: ck.map(conversion.source, "mnn"), "several parts"),
        (lambda: plain.save(tmp_path, layout="optimum"), "ReLU is not one"),
        (lambda: ck.map(ck.load(model, dynamic_shapes={})).save(tmp_path, layout="optimum"), "with a KV cache"),
    ):
        with pytest.raises(ck.ConvkitError, match=message):
            work()
    assert not list(tmp_path.iterdir())


def test_the_workbench_verifies_and_saves_every_part(tmp_path):
    bench = Workbench(converted("whisper")[1])
    bench.wait()
    assert bench.parity.ok and not bench.picker.saver.out.value.endswith(".onnx")
    assert "Generation gives the same" in bench.parity.verdict
    bench.picker.saver.out.value = str(tmp_path / "out")
    bench.picker.saver.save()
    bench.wait()
    assert {path.name for path in (tmp_path / "out").glob("*.onnx")} == {
        "encoder_model.onnx",
        "decoder_model_merged.onnx",
    }
