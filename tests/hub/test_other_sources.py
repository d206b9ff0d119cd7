"""PEFT, diffusers, ids that hold only ONNX files, other names, bfloat16 and free image sizes."""

import json
import shutil
import sys

import diffusers
import numpy as np
import onnx
import peft
import pytest
import torch
import transformers
from PIL import Image
from safetensors.torch import load_file, save_file

import convkit as ck
from tests.hub import mock
from tests.hub.tiny import FAMILIES, assert_matches, greedy, run, tiny, tokens


def text(batch=3, length=7):
    return {name: data for name, data in tokens(batch, length).items() if name != "token_type_ids"}


def adapted(model, config):
    tuned = peft.get_peft_model(model, config).eval()
    with torch.no_grad():
        for weight in (weight for weight in tuned.parameters() if weight.requires_grad):
            weight += 0.3 * torch.randn_like(weight)
    return tuned


@pytest.fixture
def adapter(tmp_path):
    """On a base that has no classifier, and whose config says two labels."""
    tiny("bert").save_pretrained(tmp_path / "base")
    base = transformers.AutoModelForSequenceClassification.from_pretrained(tmp_path / "base", num_labels=5)
    tuned = adapted(base, peft.LoraConfig(task_type="SEQ_CLS", r=2, use_dora=True))
    tuned.save_pretrained(tmp_path / "adapter")
    return tuned, tmp_path / "adapter"


def test_an_adapters_folder_gives_the_tuned_model_with_its_own_head(adapter, tmp_path):
    tuned, folder = adapter
    source = ck.load(folder)
    assert not source.notes and not any("lora" in node.origin.module for node in source.graph.nodes)
    assert_matches(ck.map(source).save(tmp_path / "out"), tuned, tokens(3, 7))
    assert len(json.loads((tmp_path / "out/config.json").read_text())["id2label"]) == 5


def test_an_adapter_on_the_hub_or_beside_its_base_is_applied(tmp_path, monkeypatch):
    with mock.serving(tmp_path, monkeypatch, layers=1):
        tuned = adapted(transformers.AutoModel.from_pretrained(mock.MODEL), peft.LoraConfig(r=2))
        tuned.save_pretrained(tmp_path / "tuned")
        shutil.copytree(tmp_path / "hub", tmp_path / "both")
        tuned.save_pretrained(tmp_path / "both")
        for place in ({"what": mock.MODEL, "revision": "tuned"}, {"what": tmp_path / "both"}):
            source = ck.load(**place, inputs=tokens(3, 7), dynamic_shapes={})
            assert_matches(ck.map(source).save(tmp_path / "hub/m.onnx"), tuned, tokens(3, 7))


def test_an_adapter_that_does_not_fit_is_refused(adapter, tmp_path, monkeypatch):
    file = adapter[1] / "adapter_model.safetensors"
    save_file(load_file(file) | {"base_model.model.bert.extra.lora_A.weight": torch.ones(1)}, file)
    with pytest.raises(ck.ConvkitError, match=r"extra\.lora_A"):
        ck.load(adapter[1])
    monkeypatch.setitem(sys.modules, "peft", None)
    with pytest.raises(ck.ConvkitError, match=r'pip install "\.\[peft\]"'):
        ck.load(adapter[1])


@pytest.mark.filterwarnings("ignore:.*(tie_word|fan_in_fan_out)")
def test_a_live_adapter_generates_with_its_cache_and_stays_as_it_was(tmp_path, monkeypatch):
    monkeypatch.setattr("convkit.formats.torch.snapshot.COPY_LIMIT", 0)  # as for a large model
    config = peft.LoraConfig(task_type="CAUSAL_LM", r=2, target_modules=["c_attn", "lm_head"])  # the latter is tied
    tuned, ids = adapted(tiny("gpt2", "AutoModelForCausalLM"), config), torch.tensor([[7, 8, 9]])
    before = {name: weight.clone() for name, weight in tuned.state_dict().items()}
    path = ck.map(ck.load(tuned, task="text-generation-with-past")).save(tmp_path / "m.onnx")
    expected = tuned.generate(input_ids=ids, max_new_tokens=8, do_sample=False, eos_token_id=None)
    np.testing.assert_array_equal(greedy(path, ids.numpy(), 8), expected)
    assert all(torch.equal(weight, before[name]) for name, weight in tuned.state_dict().items())


def test_a_tuned_prompt_is_kept_or_refused(tmp_path):
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    tuned = adapted(tiny("gpt2", "AutoModelForCausalLM"), config)
    assert_matches(ck.map(ck.load(tuned)).save(tmp_path / "m.onnx"), tuned, text())
    with pytest.raises(ck.ConvkitError, match="changes the prompt"):
        ck.load(tuned, task="text-generation-with-past")


SMALL = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}


@torch.no_grad()
def test_a_unet_converts_from_its_pipelines_folder_at_any_size(tmp_path):
    blocks = {"down_block_types": ("DownBlock2D",) * 2, "up_block_types": ("UpBlock2D",) * 2}
    unet = diffusers.UNet2DConditionModel(**SMALL, **blocks, cross_attention_dim=6, attention_head_dim=2).eval()
    unet.save_pretrained(tmp_path / "pipeline/unet")
    (tmp_path / "pipeline/model_index.json").write_text('{"unet": ["diffusers", "UNet2DConditionModel"]}')
    with pytest.raises(ck.ConvkitError, match="subfolder: unet"):
        ck.load(tmp_path / "pipeline")
    path = ck.map(ck.load(tmp_path / "pipeline", subfolder="unet")).save(tmp_path / "out")
    feeds = {"timestep": torch.tensor([7.0])}
    for size in ((6, 10), (7, 4)):
        feeds |= {"sample": torch.randn(1, 4, *size), "encoder_hidden_states": torch.randn(1, 3, 6)}
        np.testing.assert_allclose(run(path, feeds)["sample_out"], unet(**feeds).sample, atol=1e-4)
    assert json.loads((tmp_path / "out/config.json").read_text())["cross_attention_dim"] == 6


@torch.no_grad()
def test_an_autoencoder_converts_by_halves_and_must_be_whole(tmp_path):
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2).eval()
    vae.save_pretrained(tmp_path / "vae")
    path, latent = (
        ck.map(ck.load(tmp_path / "vae", task="vae-decoder")).save(tmp_path / "m.onnx"),
        torch.randn(1, 4, 5, 3),
    )
    np.testing.assert_allclose(run(path, {"latent_sample": latent})["sample"], vae.decode(latent).sample, atol=1e-4)
    file = tmp_path / "vae/diffusion_pytorch_model.safetensors"
    save_file({name: data for name, data in load_file(file).items() if name != "quant_conv.bias"}, file)
    with pytest.raises(ck.ConvkitError, match=r"quant_conv\.bias"):
        ck.load(tmp_path / "vae")


def test_a_half_takes_a_bare_tensor_and_a_checkpoint_that_has_only_a_variant(tmp_path):
    vae = diffusers.AutoencoderKL(block_out_channels=(8,), norm_num_groups=2).eval().half()
    vae.save_pretrained(tmp_path / "vae", variant="fp16")
    path = ck.map(ck.load(tmp_path / "vae", torch.randn(2, 4, 4, 6), task="vae-decoder")).save(tmp_path / "m.onnx")
    latent = torch.randn(1, 4, 5, 3)
    expected = vae.float().decode(latent).sample.detach()
    np.testing.assert_allclose(run(path, {"latent_sample": latent})["sample"], expected, atol=1e-4)


def test_an_id_that_holds_only_onnx_files_is_an_onnx_source(tmp_path, monkeypatch):
    conversion = ck.map(ck.load(torch.nn.Linear(40, 40).eval(), torch.ones(2, 40)), external_data=True)
    for name in ("usual/onnx/model.onnx", "usual/onnx/model_quantized.onnx", "bare/a/one.onnx", "bare/b/two.onnx"):
        conversion.save(tmp_path / name)
    with mock.serving(tmp_path, monkeypatch) as hub:
        shutil.copy(tmp_path / "hub/config.json", tmp_path / "usual")
        for place in ({"revision": "usual"}, *({"revision": "bare", "subfolder": x} for x in ("a", "b/two.onnx"))):
            source = ck.load(mock.MODEL, **place)
            assert (source.format, source.name) == ("onnx", mock.MODEL)
            assert source.run({"input": np.ones((2, 40), np.float32)})[0].shape == (2, 40)
        assert ck.load(mock.MODEL, revision="usual", input_names=["x"]).graph.inputs[0].name == "x"
        assert not any("quantized" in name for name in hub.sent)
        with pytest.raises(ck.ConvkitError, match=r"several.*a/one\.onnx, b/two\.onnx"):
            ck.load(mock.MODEL, revision="bare")


class Two(torch.nn.Module):
    def forward(self, a, b):
        return a - 2 * b, a.sin()


@pytest.mark.parametrize("exported", [False, True])
def test_inputs_and_outputs_take_the_given_names_even_each_others(exported, tmp_path):
    example = torch.randn(2, 3), torch.randn(2, 3)
    model = torch.export.export(Two(), example) if exported else Two().eval()
    options = {} if exported else {"dynamic_shapes": {"b": {0: "n"}, "sub": {0: "n"}}}
    assert ck.convert(model, tmp_path / "m.onnx", example, input_names=["b", "sub"], output_names=["y"], **options).ok
    b, sub = np.float32(np.random.default_rng(0).normal(size=(2, 2 if exported else 5, 3)))
    got = run(tmp_path / "m.onnx", {"b": b, "sub": sub})
    assert list(got) == ["y", "output_1"]
    np.testing.assert_allclose(got["y"], b - 2 * sub, atol=1e-6)


def test_a_renamed_language_model_is_still_padded_and_generates():
    source = ck.load(tiny("gpt2", "AutoModelForCausalLM"), task="text-generation-with-past", input_names=["x", "keep"])
    parity = ck.verify(ck.map(source), layers=False)
    assert parity.ok and parity.generations and "padded mask" in [each.case for each in parity.runs]


BRANCHING = """
<ir_version: 8, opset_import: ["": 17]>
g (float[n] a, float[n] b, bool flag) => (float[n] y, float[n] b, float[n] y) <float[1] w = {2}> {
    inner = Mul(b, w)
    y = If(flag) <then_branch = t () => (float[n] own) {own = Sub(a, inner)},
                  else_branch = e () => (float[n] other) {other = Add(a, inner)}>
}
"""


@pytest.mark.parametrize("names", [["b", "a", "y", "flag", "p", "q"], ["own", "w", "flag", "inner", "a", "other"]])
def test_an_onnx_model_takes_any_names_even_those_of_its_inner_values(names, tmp_path):
    model, (a, b) = onnx.parser.parse_model(BRANCHING), np.float32([[1, 2, 3], [5, 7, 11]])
    feeds = dict(zip(names, (a, b, np.array(True)), strict=False))
    options = {"input_names": names[:3], "output_names": names[3:]}
    assert ck.convert(model, tmp_path / "m.onnx", feeds, opset=18, **options).ok
    np.testing.assert_equal(
        run(tmp_path / "m.onnx", feeds), dict(zip(names[3:], (a - 2 * b, b, a - 2 * b), strict=True))
    )
    assert model == onnx.parser.parse_model(BRANCHING)


def test_a_conversion_that_is_loaded_again_takes_names_and_keeps_its_cases(demo):
    conversion = ck.map(demo)
    source = ck.load(conversion, input_names=["x", "keep"], output_names=["y"])
    assert [value.name for value in (*source.graph.inputs, *source.outputs)] == ["x", "keep", "y"]
    assert [case.name for case in source.cases()] == [case.name for case in demo.cases()]
    assert ck.verify(ck.map(source, "onnx"), layers=False).ok


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"input_names": ["x", "y", "z"]}, "3 names, for 2"),
        ({"output_names": ["a"]}, "Two"),
        ({"input_names": [1]}, "list"),
    ],
)
def test_names_that_cannot_be_given_are_refused(names, message):
    with pytest.raises(ck.ConvkitError, match=message):
        ck.load(Two().eval(), (torch.ones(2), torch.ones(2)), **names)


def test_a_live_bfloat16_model_gives_a_float32_file(tmp_path):
    model, pixels = tiny("vit").bfloat16(), torch.randn(2, 3, 16, 16).bfloat16()
    assert ck.convert(model, tmp_path / "out", {"pixel_values": pixels}).ok
    assert model.dtype == torch.bfloat16
    assert json.loads((tmp_path / "out/config.json").read_text())["dtype"] == "float32"
    assert_matches(tmp_path / "out/model.onnx", model.float(), {"pixel_values": pixels.float()})


def test_detr_takes_any_size_and_its_processors_mask(tmp_path):
    halves = {f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("attention_heads", "ffn_dim")}
    backbone = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], out_features=["stage1"])
    config = transformers.DetrConfig(backbone_config=backbone, d_model=8, encoder_layers=1, decoder_layers=1, **halves)
    model = transformers.DetrForObjectDetection(config).eval()
    model.save_pretrained(tmp_path / "detr")
    settings = {"image_processor_type": "DetrImageProcessor", "size": {"shortest_edge": 40, "longest_edge": 70}}
    (tmp_path / "detr/preprocessor_config.json").write_text(json.dumps(settings))
    conversion = ck.map(ck.load(tmp_path / "detr"))
    assert {"padded images", "through the processor"} <= {case.name for case in conversion.source.cases()}
    path = conversion.save(tmp_path / "out")
    images = [Image.effect_noise(size, 50).convert("RGB") for size in ((30, 50), (64, 48))]
    feeds = transformers.AutoImageProcessor.from_pretrained(tmp_path / "out")(images, return_tensors="pt")
    assert not feeds["pixel_mask"].all()
    assert_matches(path, model, dict(feeds))


def test_sides_are_free_only_where_the_model_allows_it(tmp_path):
    model = transformers.Dinov2Model(transformers.Dinov2Config(**FAMILIES["vit"])).eval()
    path = ck.map(ck.load(model)).save(tmp_path / "m.onnx")
    for size in ((16, 16), (24, 13)):
        assert_matches(path, model, {"pixel_values": torch.randn(1, 3, *size)})
    assert ck.load(tiny("vit")).graph.inputs[0].dims == ("batch", 3, 16, 16)
