"""A tiny model of each family in the catalogue, and of some outside it."""

import copy

import numpy as np
import onnxruntime
import torch
import transformers

_BERT = {"vocab_size": 99, "hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
_BERT |= {"intermediate_size": 24, "max_position_embeddings": 40}
_XLM = {"vocab_size": 99, "emb_dim": 16, "n_layers": 1, "n_heads": 2, "max_position_embeddings": 40}
_GPT = {"vocab_size": 99, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
_TOKENS = {"bos_token_id": 1, "eos_token_id": 2}
FAMILIES = {
    "bert": _BERT,
    "xlnet": {"vocab_size": 99, "d_model": 16, "n_layer": 1, "n_head": 2, "d_head": 8, "d_inner": 24},
    "xlm": _XLM,
    "roberta": _BERT,
    "distilbert": {"vocab_size": 99, "dim": 16, "n_layers": 1, "n_heads": 2, "hidden_dim": 24},
    "ctrl": _GPT | {"dff": 24},
    "camembert": _BERT,
    "albert": _BERT | {"embedding_size": 8},
    "xlm-roberta": _BERT,
    "flaubert": _XLM,
    "layoutlm": _BERT | {"max_2d_position_embeddings": 64},
    "squeezebert": _BERT | {"embedding_size": 16},
    "lxmert": {"vocab_size": 99, "hidden_size": 16, "num_attention_heads": 2, "intermediate_size": 24}
    | {"l_layers": 1, "x_layers": 1, "r_layers": 1, "visual_feat_dim": 10, "num_qa_labels": 7},
    "vit": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    | {"image_size": 16, "patch_size": 4, "encoder_stride": 4},
    "swin": {"image_size": 16, "patch_size": 2, "embed_dim": 8, "depths": [2, 1], "num_heads": [2, 2]}
    | {"window_size": 4, "encoder_stride": 4},
}
OTHERS = {
    "gpt2": _GPT | _TOKENS,
    "llama": _BERT | _TOKENS | {"num_key_value_heads": 1},
    "t5": {"vocab_size": 99, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
    "whisper": {"vocab_size": 99, "d_model": 16, "num_mel_bins": 8, "max_source_positions": 10}
    | {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 1), ("attention_heads", 2))}
    | {"encoder_ffn_dim": 24, "decoder_ffn_dim": 24, "pad_token_id": 0, "decoder_start_token_id": 1, **_TOKENS},
    "wav2vec2": {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 24}
    | {"conv_dim": [8, 8], "conv_stride": [10, 8], "conv_kernel": [10, 8], "num_conv_pos_embedding_groups": 2}
    | {"num_conv_pos_embeddings": 4},
    "resnet": {"embedding_size": 8, "hidden_sizes": [8, 16], "depths": [1, 1]},
}
_HALVES = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in (("layers", 2), ("attention_heads", 2))}
_READER = {"vocab_size": 99, "d_model": 16, "decoder_ffn_dim": 24, "max_position_embeddings": 40}
GENERATING = {
    "phi3": _BERT | {"num_hidden_layers": 2, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": None},
    "qwen3": OTHERS["llama"],
    "bart": _READER | _HALVES | {"encoder_ffn_dim": 24},
    "vision-encoder-decoder": {
        "encoder": FAMILIES["vit"] | {"model_type": "vit", "hidden_size": 8},
        "decoder": _READER | {"model_type": "trocr", "decoder_layers": 2, "decoder_attention_heads": 2},
        "decoder_start_token_id": 2,
        "pad_token_id": 1,
    },
    "llava": {
        "vision_config": FAMILIES["vit"] | {"model_type": "clip_vision_model", "num_hidden_layers": 2, "patch_size": 8},
        "text_config": OTHERS["llama"] | {"model_type": "llama", "pad_token_id": 0},
        "image_token_index": 5,
        "image_seq_length": 4,
    },
}


def tiny(family, head="AutoModel", **changes):
    """Biases and norms are random too: at their initial 0 and 1, a lost one would not show."""
    config = transformers.AutoConfig.for_model(
        family, **copy.deepcopy((FAMILIES | OTHERS | GENERATING)[family]) | changes
    )
    torch.manual_seed(0)
    model = (getattr(transformers, head).from_config if isinstance(head, str) else head)(config).eval()
    with torch.no_grad():
        for weight in model.parameters():
            weight += 0.15 * torch.randn_like(weight)
    return model


def shallow(head="AutoModel", **changes):
    """A BERT with no layers, whose capture is quick: for tests of what stands before or after them."""
    return tiny("bert", head, num_hidden_layers=0, **changes)


def tokens(batch, length):
    """A batch whose last row is padded."""
    mask = torch.ones(batch, length, dtype=torch.int64)
    mask[-1, length // 2 :] = 0
    types = (torch.arange(length) > 2).long().repeat(batch, 1)
    return {"input_ids": torch.randint(6, 99, (batch, length)) * mask, "attention_mask": mask, "token_type_ids": types}


def opened(path):
    """On one thread: a second one spins between nodes, on the core that another test needs."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    return onnxruntime.InferenceSession(path, options)


def run(path, feeds):
    session = opened(path)
    results = session.run(None, {name: np.asarray(data) for name, data in feeds.items()})
    return {output.name: result for output, result in zip(session.get_outputs(), results, strict=True)}


def assert_matches(path, model, feeds, atol=1e-4):
    """The saved file against the model itself, with nothing of convkit in between."""
    with torch.no_grad():
        expected = {name: data for name, data in model(**feeds).items() if isinstance(data, torch.Tensor)}
    got = run(path, feeds)
    assert expected
    for name, data in expected.items():
        np.testing.assert_allclose(got[name], data, rtol=1e-3, atol=atol, err_msg=name)


def greedy(path, ids, count):
    """Generate as a user of Optimum's names would: the prompt with an empty past, then a token at a time."""
    session = opened(path)
    past = {
        value.name: np.zeros((1, value.shape[1], 0, value.shape[3]), np.float32)
        for value in session.get_inputs()
        if value.name.startswith("past_key_values.")
    }
    new = ids
    for _ in range(count):
        positions = np.arange(ids.shape[1])[None, -new.shape[1] :]
        feeds = {"input_ids": new, "attention_mask": np.ones_like(ids), "position_ids": positions}
        logits, *present = session.run(None, feeds | past)
        past, new = dict(zip(past, present, strict=True)), logits[:, -1:].argmax(-1)
        ids = np.concatenate([ids, new], 1)
    return ids
