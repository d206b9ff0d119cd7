"""Every model type that transformers' AutoModel lists, from a config that is shrunk by rule.

    python -m benchmarks.model_types [--only REGEX] [--log run.jsonl] [--retry]

A type counts if its small model is built, has at most 30 million weights, and runs in torch on text, images or
audio. It is then judged as in `architectures.py`, with a dynamic batch and length. A file that differs from torch is
"wrong" if `verify` passes it. Each miss is printed with its cause.
"""

import argparse
import inspect
import logging
import random
import re
import tempfile
import warnings
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import onnxruntime
import torch
import transformers
from transformers.models.auto.modeling_auto import MODEL_MAPPING_NAMES

import convkit as ck
from benchmarks import architectures
from benchmarks.isolation import UNFIT, Log, apart, brief, preparing

_MOST_WEIGHTS = 30e6
_SIZES = {key: size for size, keys in architectures.TINY.items() for key in keys.split()} | {"image_size": 64}
_SIZES |= dict.fromkeys(("n_routed_experts", "moe_num_experts", "linear_num_key_heads", "linear_num_value_heads"), 4)
_SIZES |= dict.fromkeys(("kv_lora_rank", "q_lora_rank", "mamba_d_state", "state_size", "projection_dim"), 16)
_SIZES |= dict.fromkeys(("qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim", "linear_key_head_dim"), 8)
_SIZES |= dict.fromkeys(("n_group", "topk_group", "first_k_dense_replace", "depth"), 1) | {"linear_value_head_dim": 8}
_PER_LAYER = re.compile(r"(\w+_)?layers?_(block_)?types?|no_rope_layers")
_KINDS = ("text", "seq2seq", "image", "text and image", "audio", "features", "features and text")


def shrunk(defaults, spared):
    options = {}
    for key, value in defaults.items():
        if isinstance(value, dict) and "model_type" in value:
            kept = {name: each for name, each in value.items() if not _PER_LAYER.fullmatch(name)}
            options[key] = kept | shrunk(value, spared)
        elif type(value) is int and key in _SIZES and key not in spared:
            options[key] = min(value, _SIZES[key])
        elif type(value) is int and key.endswith("token_id") and value > 98:
            options[key] = 1 if key.startswith("pad") else 2
        elif key == "use_cache":
            options[key] = False
    return options


def small_models(name):
    """Those of ever milder rules."""
    defaults = transformers.AutoConfig.for_model(name).to_dict()
    for spared in ((), ("num_key_value_heads",), ("head_dim", "num_attention_heads", "hidden_size", "image_size")):
        options = shrunk(defaults, spared) | (architectures.WAVES if "conv_stride" in defaults else {})
        if spared and "num_key_value_heads" in options | defaults:
            options["num_key_value_heads"] = options.get("num_attention_heads", defaults.get("num_attention_heads"))
        try:
            config = transformers.AutoConfig.for_model(name, **options | architectures.SPECIAL.get(name, {}))
            with torch.device("meta"):
                weights = transformers.AutoModel.from_config(config).num_parameters()
            torch.manual_seed(0)
            if weights <= _MOST_WEIGHTS:
                model = transformers.AutoModel.from_config(config).float().eval()
                for weight in (each for each in model.parameters() if each.ndim > 1 and not each.any()):
                    weight.normal_(std=0.02)  # a router of zeros would tie all its experts
                yield model
        except Exception:
            continue


def inputs(config, kind, batch, length, padding=""):
    found = {}
    if kind in ("text", "seq2seq", "text and image", "audio"):
        found = architectures.inputs("", kind if kind in ("seq2seq", "audio") else "encoder", batch, length, padding)
    if "image" in kind:
        vision = getattr(config, "vision_config", None) or config
        size = getattr(vision, "image_size", None) or 64
        sides = [size, size] if isinstance(size, int) else list(size)
        found["pixel_values"] = torch.randn(batch, getattr(vision, "num_channels", 3), *sides)
    if "features" in kind:
        widths = (getattr(config, key, None) for key in ("input_feat_per_channel", "feature_projection_input_dim"))
        found["input_features"] = torch.randn(
            batch, 8 * length, next(filter(None, widths), getattr(config, "num_mel_bins", 80))
        )
        found |= {"decoder_input_ids": torch.randint(3, 99, (batch, length - 3))} if "text" in kind else {}
    return found


def prepared(name):
    """A model, with inputs that it takes and its results."""
    if family := next((key for key, names in architectures.FAMILIES.items() if name in names.split()), None):
        model = architectures.build(name, family)
        cases = architectures.cases(name, family, architectures.inputs(name, family, 2, 7))
        return (
            model,
            [(case, architectures.tensors(model(**case))) for case in cases],
            architectures.axes(family, cases[0]),
        )
    for model in small_models(name):
        taken = inspect.signature(model.forward).parameters
        for kind in _KINDS[bool(getattr(model.config, "is_encoder_decoder", False)) :]:
            try:
                sizes = ((2, 7, ""), (3, 12, "right"), (1, 9, ""))
                cases = [{k: x for k, x in inputs(model.config, kind, *each).items() if k in taken} for each in sizes]
                trials = [(case, architectures.tensors(model(**case))) for case in cases]
                again = architectures.tensors(model(**cases[0]))
            except Exception:
                continue
            if again and all(torch.equal(a, b) for a, b in zip(again, trials[0][1], strict=True)):
                lengths = {
                    key: {1: "target" if "decoder" in key else "length"} for key in cases[0] if "pixel" not in key
                }
                return model, trials, {key: {0: "batch"} | lengths.get(key, {}) for key in cases[0]}
    return None


def judge(name):
    with torch.no_grad(), preparing():
        try:
            model, trials, axes = prepared(name)
        except Exception:
            return UNFIT, ""
    try:
        conversion = ck.map(ck.load(model, trials[0][0], dynamic_shapes=axes), opset=18)
    except ck.ConvkitError as error:
        return "not captured", brief(error)
    if conversion.gaps:
        return "gap", "; ".join(dict.fromkeys(f"{gap.op}: {gap.reason}" for gap in conversion.gaps))[:400]
    with tempfile.TemporaryDirectory() as folder:
        for case, expected in trials:
            try:
                session = onnxruntime.InferenceSession(conversion.save(Path(folder, "model.onnx")))
                results = session.run(None, {each.name: case[each.name].numpy() for each in session.get_inputs()})
            except Exception as error:
                return "stops at an assumption" if "assumption" in str(error) else "does not run", brief(error)
            try:
                for ours, theirs in zip(results, expected, strict=True):
                    atol = (
                        1e-4 * max(1, float(theirs.abs().nan_to_num(0, 0, 0).max()))
                        if theirs.numel() and theirs.is_floating_point()
                        else 0
                    )
                    np.testing.assert_allclose(ours, theirs.numpy(), rtol=1e-3, atol=atol, strict=True)
            except (AssertionError, ValueError) as error:
                return "wrong" if ck.verify(conversion).ok else "a Mismatch in verify", brief(error)
    return "right", ""


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", default="", help="a regular expression for model types")
    parser.add_argument("--seconds", type=float, default=60, help="after which a model counts as a miss")
    parser.add_argument("--log", type=Path, help="a file of results to resume from and add to")
    parser.add_argument("--retry", action="store_true", help="run again what the log says was a miss")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    onnxruntime.set_default_logger_severity(4)
    torch.set_num_threads(1)
    judge("bert")  # so that no child has to import torch's exporter
    log, names = Log(options.log), sorted(filter(re.compile(options.only).search, MODEL_MAPPING_NAMES))
    random.Random(0).shuffle(names)  # so that a part of a run is a fair sample of it
    for name in names:
        if name not in log.rows or (options.retry and log.rows[name][0] not in ("right", UNFIT)):
            log.add(name, *apart(partial(judge, name), options.seconds))
        if log.rows[name][0] not in ("right", UNFIT):
            print(name, *log.rows[name], sep=": ", flush=True)
    counts = Counter(log.rows[name][0] for name in names)
    counted = counts.total() - counts[UNFIT]
    print(f"{counts['right']} of {counted} right ({counts['right'] / counted:.1%}); {dict(counts)}")


if __name__ == "__main__":
    main()
