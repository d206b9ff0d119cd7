"""Transformers architectures from tiny configs, converted at opset 16 and run on shapes they have not seen.

    python benchmarks/architectures.py [--only REGEX] [--log run.jsonl] [--retry]

Each model is captured with dynamic axes on an unpadded example. The written file then runs in
onnxruntime on that example and on a larger batch of another length: padded on the right, and for
decoders on the left too. Every output is compared with torch here, padded positions included.
"""

from __future__ import annotations

import argparse
import json
import logging
import re
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import torch
import transformers
from torch.utils import _pytree as pytree

import convkit as ck

Inputs = dict[str, torch.Tensor]

FAMILIES = {
    "encoder": """albert bert camembert convbert data2vec-text deberta deberta-v2 distilbert electra ernie esm ibert
        layoutlm megatron-bert mobilebert modernbert mpnet nystromformer rembert roberta roberta-prelayernorm roformer
        splinter squeezebert xlm xlm-roberta xlm-roberta-xl""",
    "decoder": """biogpt bloom codegen cohere ctrl falcon gemma gemma2 gemma3_text glm gpt2 gpt_bigcode gpt_neo
        gpt_neox gptj granite llama mistral mixtral mpt nemotron olmo olmo2 openai-gpt opt persimmon phi phi3 qwen2
        qwen2_moe qwen3 smollm3 stablelm starcoder2 xglm""",
    "seq2seq": "bart blenderbot blenderbot-small m2m_100 marian mbart mt5 mvp pegasus plbart t5 umt5",
    "vision": """beit bit convnext convnextv2 cvt deit dinov2 focalnet levit mobilenet_v1 mobilenet_v2
        mobilevit poolformer pvt regnet resnet segformer swin swinv2 vit yolos""",
    "audio": "data2vec-audio hubert sew unispeech wav2vec2 wav2vec2-conformer wavlm",
    "spectrogram": "audio-spectrogram-transformer whisper",
}
TINY = {
    32: "hidden_size d_model n_embd dim emb_dim embedding_size word_embed_proj_dim input_embedding_size",
    48: """intermediate_size ffn_dim d_ff dff hidden_dim encoder_ffn_dim decoder_ffn_dim moe_intermediate_size
        shared_expert_intermediate_size""",
    2: """num_hidden_layers n_layer n_layers num_layers encoder_layers decoder_layers num_decoder_layers
        num_key_value_heads num_experts_per_tok""",
    4: """num_attention_heads n_head n_heads num_heads encoder_attention_heads decoder_attention_heads rotary_dim
        num_experts num_local_experts sliding_window""",
    8: "head_dim d_kv",
    99: "vocab_size",
}
_STAGES = {"hidden_sizes": [8, 16, 24, 32], "depths": [1, 1, 1, 1]}
WAVES = {"conv_dim": (16, 16), "conv_stride": (5, 2), "conv_kernel": (10, 3), "num_conv_pos_embedding_groups": 2}
_SWIN = {"embed_dim": 8, "depths": [2, 2], "num_heads": [2, 4], "window_size": 4}
SPECIAL: dict[str, dict[str, Any]] = {
    "bit": {**_STAGES, "num_groups": 2},
    "convnext": _STAGES,
    "convnextv2": _STAGES,
    "cvt": {"embed_dim": [8, 16, 32], "num_heads": [1, 2, 4], "depth": [1, 2, 3]},
    "esm": {"vocab_size": 99, "pad_token_id": 1, "mask_token_id": 2, "position_embedding_type": "rotary"},
    "focalnet": {**_STAGES, "embed_dim": 8, "hidden_sizes": [16, 32, 64, 64]},
    "gpt_neo": {"attention_types": [[["global", "local"], 1]], "window_size": 4},
    "levit": {"hidden_sizes": [16, 32, 48], "num_attention_heads": [1, 2, 3], "depths": [1, 1, 1]},
    "mobilenet_v1": {"depth_multiplier": 0.25},
    "mobilenet_v2": {"depth_multiplier": 0.25},
    "mobilevit": {"hidden_sizes": [16, 16, 16], "neck_hidden_sizes": [8, 8, 16, 16, 16, 16, 32]},
    "nemotron": {"num_key_value_heads": 2},
    "poolformer": _STAGES,
    "pvt": {**_STAGES, "num_attention_heads": [1, 2, 3, 4]},
    "regnet": {**_STAGES, "groups_width": 8},
    "resnet": _STAGES,
    "segformer": {**_STAGES, "num_attention_heads": [1, 2, 3, 4]},
    "swin": _SWIN,
    "swinv2": _SWIN,
    "whisper": {"max_source_positions": 20, "num_mel_bins": 16, "begin_suppress_tokens": None},
    "audio-spectrogram-transformer": {"max_length": 40, "num_mel_bins": 16},
    "yolos": {"image_size": [64, 64]},
}


def build(name: str, family: str) -> Any:
    """The base model, with random weights that are large enough for a wrong op to show."""
    defaults = transformers.AutoConfig.for_model(name).to_dict()
    tiny = {key: size for size, keys in TINY.items() for key in keys.split()} | {"image_size": 64}
    options: dict[str, Any] = {key: size for key, size in tiny.items() if isinstance(defaults.get(key), int)}
    options |= {
        key: 1 for key, value in defaults.items() if key.endswith("token_id") and isinstance(value, int) and value > 98
    }
    options |= {"use_cache": False} if "use_cache" in defaults else {}
    options |= (WAVES if family == "audio" else {}) | SPECIAL.get(name, {})
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(name, **options))
    with torch.no_grad():
        for weight in model.parameters():
            if weight.ndim > 1 and family != "vision":
                weight.normal_(std=min(0.2, weight[0].numel() ** -0.5))
            elif weight.ndim == 1:
                weight.add_(torch.randn_like(weight) * 0.1)
    return model.eval()


def inputs(name: str, family: str, batch: int, length: int, padding: str = "") -> Inputs:
    """Random inputs. With `padding`, each row after the first is shorter by two more positions."""
    if family == "vision":
        return {"pixel_values": torch.randn(batch, 3, 64, 64)}
    targets = {"decoder_input_ids": torch.randint(3, 99, (batch, length - 3))}
    if family == "spectrogram":
        whisper = {"input_features": torch.randn(batch, 16, 40), **targets}
        return whisper if name == "whisper" else {"input_values": torch.randn(batch, 40, 16)}
    unit = 40 if family == "audio" else 1
    mask = torch.arange(length * unit) < (length - 2 * bool(padding) * torch.arange(batch)[:, None]) * unit
    mask = (mask.flip(1) if padding == "left" else mask).long()
    if family == "audio":
        return {"input_values": torch.randn(mask.shape) * mask, "attention_mask": mask}
    text = {"input_ids": torch.randint(3, 99, mask.shape).where(mask == 1, 1), "attention_mask": mask}
    return text | targets if family == "seq2seq" else text


def axes(family: str, example: Inputs) -> dict[str, dict[int, str]]:
    fixed_length = ("pixel_values", "input_features", *(["input_values"] if family == "spectrogram" else []))
    return {
        key: {0: "batch"} | ({} if key in fixed_length else {1: "target" if "decoder" in key else "length"})
        for key in example
    }


def cases(name: str, family: str, example: Inputs) -> list[Inputs]:
    found = [example, inputs(name, family, 3, 12, "right"), inputs(name, family, 1, 9)]
    return found + ([inputs(name, family, 3, 12, "left")] if family == "decoder" else [])


def tensors(outputs: Any) -> list[torch.Tensor]:
    return [torch.as_tensor(leaf) for leaf in pytree.tree_leaves(outputs) if isinstance(leaf, (torch.Tensor, int))]


def judge(name: str, family: str, opset: int = 16) -> tuple[str, str]:
    """A verdict, and what went wrong."""
    model, example = build(name, family), inputs(name, family, 2, 7)
    try:
        conversion = ck.map(ck.load(model, example, dynamic_shapes=axes(family, example)), opset=opset)
    except ck.ConvkitError as error:
        return "not captured", " ".join(str(error).split())[:500]
    if conversion.gaps:
        return "gap", "; ".join(dict.fromkeys(f"{gap.op}: {gap.reason}" for gap in conversion.gaps))
    with tempfile.TemporaryDirectory() as folder, torch.no_grad():
        path = conversion.save(Path(folder, "model.onnx"))
        for number, case in enumerate(cases(name, family, example)):
            expected = tensors(model(**case))
            try:
                results = onnxruntime.InferenceSession(str(path)).run(None, {key: x.numpy() for key, x in case.items()})
            except Exception as error:
                return "does not run", f"case {number}: {str(error)[:400]}"
            try:
                for ours, theirs in zip(results, expected, strict=True):
                    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-3, atol=1e-4, strict=True)
            except (AssertionError, ValueError) as error:
                return "wrong", f"case {number}: {' '.join(str(error).split())[:400]}"
    return "right", ""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for model types")
    parser.add_argument("--opset", type=int, default=16)
    parser.add_argument("--log", type=Path, help="a file of results to resume from and add to")
    parser.add_argument("--retry", action="store_true", help="run again what the log says was not right")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    lines = options.log.read_text().splitlines() if options.log and options.log.exists() else []
    known = {row["name"]: row for row in map(json.loads, lines)}
    for family, names in FAMILIES.items():
        for name in filter(re.compile(options.only).search, names.split()):
            if name in known and not (options.retry and known[name]["verdict"] != "right"):
                continue
            verdict, detail = judge(name, family, options.opset)
            known[name] = {"name": name, "family": family, "verdict": verdict, "detail": detail}
            if options.log:
                with options.log.open("a") as file:
                    print(json.dumps(known[name]), file=file)
            if verdict != "right":
                print(f"{name}: {verdict}: {detail}", flush=True)
    for family in FAMILIES:
        print(family, dict(Counter(row["verdict"] for row in known.values() if row["family"] == family)))
    print(f"{sum(row['verdict'] == 'right' for row in known.values())} of {len(known)} right")


if __name__ == "__main__":
    main()
