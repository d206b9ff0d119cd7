"""Transformer-XL for inference, which transformers dropped in version 5.

Modules and weights are named as in the published checkpoints. The memory is one tensor,
`[layers, memory, batch, width]`; that of a fresh text is zeros, `mem_len` long.
"""

from __future__ import annotations

import json
from itertools import pairwise
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

MODEL_TYPE = "transfo-xl"
_DEFAULTS = {
    **{"vocab_size": 267735, "cutoffs": [20000, 40000, 200000], "div_val": 4, "d_embed": 1024, "d_model": 1024},
    **{"n_layer": 18, "n_head": 16, "d_head": 64, "d_inner": 4096, "pre_lnorm": False, "layer_norm_epsilon": 1e-5},
    **{"mem_len": 1600, "clamp_len": 1000, "same_length": True, "untie_r": True, "attn_type": 0},
    **{"tie_word_embeddings": True, "pad_token_id": None, "is_encoder_decoder": False, "architectures": None},
}


class Config(SimpleNamespace):
    """The fields of `config.json`."""

    @property
    def clusters(self) -> list[tuple[int, int]]:
        """The ranges of ids, from the most frequent words to the rarest."""
        return list(pairwise([0, *self.cutoffs, self.vocab_size]))

    @property
    def tables(self) -> list[tuple[int, int, int]]:
        """Each embedding table's range of ids, and its width."""
        if self.div_val == 1:
            return [(0, self.vocab_size, self.d_embed)]
        return [(low, high, self.d_embed // self.div_val**i) for i, (low, high) in enumerate(self.clusters)]

    @property
    def projected(self) -> bool:
        return bool(self.div_val != 1 or self.d_embed != self.d_model)

    def save_pretrained(self, folder: Path) -> None:
        (folder / "config.json").write_text(json.dumps(vars(self), indent=2, sort_keys=True), encoding="utf-8")


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class AdaptiveEmbedding(nn.Module):
    """Rarer words have narrower embeddings, each projected up to the model's width."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.emb_layers = nn.ModuleList(nn.Embedding(high - low, width) for low, high, width in config.tables)
        self.emb_projs = nn.ParameterList(_weight(config.d_model, w) for *_, w in config.tables if config.projected)

    def forward(self, ids: Tensor) -> Tensor:
        # Every table sees every id, and the right row is picked afterwards, so that no shape depends on the text.
        result = None
        for index, (low, high, _) in enumerate(self.config.tables):
            rows = self.emb_layers[index]((ids - low).clamp(0, high - low - 1))
            if self.config.projected:
                rows = functional.linear(rows, self.emb_projs[index])
            result = rows if result is None else torch.where((ids >= low)[..., None], rows, result)
        return result * self.config.d_model**0.5


class RelativeAttention(nn.Module):
    """Attention over the memory and the text, scored by content and by distance."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        inner = config.n_head * config.d_head
        self.qkv_net = nn.Linear(config.d_model, 3 * inner, bias=False)
        self.r_net = nn.Linear(config.d_model, inner, bias=False)
        self.o_net = nn.Linear(inner, config.d_model, bias=False)
        self.layer_norm = nn.LayerNorm(config.d_model, config.layer_norm_epsilon)
        self.r_w_bias, self.r_r_bias = _weight(config.n_head, config.d_head), _weight(config.n_head, config.d_head)

    def forward(self, x: Tensor, context: Tensor, waves: Tensor, distance: Tensor, hidden: Tensor) -> Tensor:
        config = self.config
        heads = (config.n_head, config.d_head)
        mixed = self.qkv_net(self.layer_norm(context) if config.pre_lnorm else context)
        query, key, value = (part.unflatten(-1, heads).transpose(1, 2) for part in mixed.chunk(3, -1))
        query = query[:, :, context.shape[1] - x.shape[1] :]
        by_content = (query + self.r_w_bias[:, None]) @ key.transpose(2, 3)
        by_distance = (query + self.r_r_bias[:, None]) @ self.r_net(waves).unflatten(-1, heads).permute(1, 2, 0)
        scores = (by_content + by_distance.gather(3, distance.expand_as(by_content))) * config.d_head**-0.5
        weights = scores.masked_fill(hidden, torch.finfo(scores.dtype).min).softmax(-1)
        x = x + self.o_net((weights @ value).transpose(1, 2).flatten(2))
        return x if config.pre_lnorm else self.layer_norm(x)


class FeedForward(nn.Module):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.norm_first = config.pre_lnorm
        widen, narrow = nn.Linear(config.d_model, config.d_inner), nn.Linear(config.d_inner, config.d_model)
        self.CoreNet = nn.Sequential(widen, nn.ReLU(), nn.Identity(), narrow)  # a dropout stood third
        self.layer_norm = nn.LayerNorm(config.d_model, config.layer_norm_epsilon)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.CoreNet(self.layer_norm(x)) if self.norm_first else self.layer_norm(x + self.CoreNet(x))


class TransfoXLModel(nn.Module):
    """Gives the last hidden state and the new memory."""

    main_input_name = "input_ids"

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.word_emb = AdaptiveEmbedding(config)
        self.layers = nn.ModuleList(
            nn.ModuleDict({"dec_attn": RelativeAttention(config), "pos_ff": FeedForward(config)})
            for _ in range(config.n_layer)
        )
        self.frequencies = nn.Buffer(
            1 / 10000 ** (torch.arange(0.0, config.d_model, 2.0, device="cpu") / config.d_model), persistent=False
        )

    def forward(self, input_ids: Tensor, mems: Tensor | None = None) -> dict[str, Tensor]:
        config = self.config
        x = self.word_emb(input_ids)
        if mems is None:
            mems = x.new_zeros(config.n_layer, config.mem_len, x.shape[0], config.d_model)
        past, total = mems.shape[1], mems.shape[1] + x.shape[1]
        steps = torch.arange(total)
        distance = steps[past:, None] - steps
        hidden = distance < 0
        if config.same_length:  # every token looks equally far back
            hidden = hidden | (distance >= config.mem_len)
        angles = (steps.clamp(max=config.clamp_len) if config.clamp_len > 0 else steps)[:, None] * self.frequencies
        waves = torch.cat([angles.sin(), angles.cos()], -1)
        contexts = []
        layer: Any
        for index, layer in enumerate(self.layers):
            contexts.append(torch.cat([mems[index].transpose(0, 1), x], 1))
            x = layer.pos_ff(layer.dec_attn(x, contexts[-1], waves, distance.clamp(min=0), hidden))
        kept = torch.arange(torch.sym_max(total - config.mem_len, 0), total)
        return {"last_hidden_state": x, "new_mems": torch.stack(contexts).index_select(2, kept).transpose(1, 2)}


class AdaptiveLogSoftmax(nn.Module):
    """A softmax over the frequent words and one entry for each rarer cluster, then one inside each cluster."""

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        widths = [config.d_embed // config.div_val**i for i in range(len(config.clusters))]
        self.out_layers = nn.ModuleList(nn.Linear(width, high - low) for low, high, width in config.tables)
        self.out_projs = nn.ParameterList(_weight(config.d_model, width) for width in widths if config.projected)
        if config.cutoffs:
            self.cluster_weight = _weight(len(config.cutoffs), config.d_embed)
            self.cluster_bias = _weight(len(config.cutoffs))

    def forward(self, x: Tensor) -> Tensor:
        config = self.config
        inputs = [x @ projection for projection in self.out_projs] or [x] * len(config.clusters)
        if config.div_val == 1:
            table: Any = self.out_layers[0]
            ranges = zip(inputs, config.clusters, strict=True)
            head, *tails = (functional.linear(h, table.weight[a:b], table.bias[a:b]) for h, (a, b) in ranges)
        else:
            head, *tails = (layer(h) for layer, h in zip(self.out_layers, inputs, strict=True))
        if not tails:
            return head.log_softmax(-1)
        frequent = config.cutoffs[0]
        head = torch.cat([head, functional.linear(inputs[0], self.cluster_weight, self.cluster_bias)], -1)
        head = head.log_softmax(-1)
        tails = [head[..., frequent + i, None] + tail.log_softmax(-1) for i, tail in enumerate(tails)]
        return torch.cat([head[..., :frequent], *tails], -1)


class _Headed(nn.Module):
    main_input_name = "input_ids"

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.config = config
        self.transformer = TransfoXLModel(config)

    @property
    def base_model(self) -> nn.Module:
        return self.transformer


class TransfoXLLMHeadModel(_Headed):
    """Its `logits` are log-probabilities already."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.crit = AdaptiveLogSoftmax(config)

    def forward(self, input_ids: Tensor, mems: Tensor | None = None) -> dict[str, Tensor]:
        hidden, new_mems = self.transformer(input_ids, mems).values()
        return {"logits": self.crit(hidden), "new_mems": new_mems}


class TransfoXLForSequenceClassification(_Headed):
    """Scores the token before the first padding."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        labels = len(getattr(config, "id2label", ())) or getattr(config, "num_labels", 2)
        self.score = nn.Linear(config.d_embed, labels, bias=False)

    def forward(self, input_ids: Tensor, mems: Tensor | None = None) -> dict[str, Tensor]:
        hidden, new_mems = self.transformer(input_ids, mems).values()
        padding = -1 if self.config.pad_token_id is None else self.config.pad_token_id
        last = ((input_ids == padding).int().argmax(-1) - 1) % input_ids.shape[1]
        return {"logits": self.score(hidden[torch.arange(hidden.shape[0]), last]), "new_mems": new_mems}


_HEADS: dict[str, Any] = {
    "AutoModel": TransfoXLModel,
    "AutoModelWithLMHead": TransfoXLLMHeadModel,
    "AutoModelForCausalLM": TransfoXLLMHeadModel,
    "AutoModelForSequenceClassification": TransfoXLForSequenceClassification,
}


def skeleton(settings: dict[str, Any], head: str = "") -> Any:
    """The model that a config describes, without weights."""
    config = Config(**_DEFAULTS | settings)
    config.vocab_size = settings.get("n_token", config.vocab_size)
    if config.attn_type != 0:
        raise ValueError(f"its attn_type is {config.attn_type}, and only 0, relative attention, was ever released.")
    if head and head not in _HEADS:
        raise ValueError(f"Transformer-XL has no {head} head. Its tasks are: {', '.join(_HEADS)}.")
    declared = (kind for kind in _HEADS.values() if kind.__name__ in (config.architectures or ()))
    with torch.device("meta"):
        return (_HEADS[head] if head else next(declared, TransfoXLModel))(config)


def build(settings: dict[str, Any], state: dict[str, Tensor], head: str = "") -> tuple[nn.Module, list[str]]:
    """The model that a config and a checkpoint describe, and the weights that the checkpoint lacks."""
    model = skeleton(settings, head)
    stored = {name.removeprefix("transformer."): data.float() for name, data in state.items()}
    weights, fresh = {}, []
    for name, empty in model.state_dict().items():
        key = name.removeprefix("transformer.")
        data = stored.get(_tied_to(key, model.config), stored.get(key))
        if data is None:
            data = torch.randn(empty.shape) * 0.02
            fresh.append(name)
        if data.shape != empty.shape:
            raise ValueError(f"{name} is {list(data.shape)}, but its config says {list(empty.shape)}.")
        weights[name] = data
    model.load_state_dict(weights, assign=True)
    return model.eval(), fresh


def _tied_to(key: str, config: Config) -> str:
    """The weight that `key` shares, which may be the only one of the two in a checkpoint."""
    match key.split("."):
        case ["crit", "out_layers", index, "weight"] if config.tie_word_embeddings:
            return f"word_emb.emb_layers.{index}.weight"
        case ["crit", "out_projs", index]:
            tied = getattr(config, "tie_projs", None) or [False] + [True] * len(config.cutoffs)
            if int(index) < len(tied) and tied[int(index)]:
                return f"word_emb.emb_projs.{index if config.div_val != 1 else 0}"
        case [*_, "r_w_bias" | "r_r_bias" as bias] if not config.untie_r:
            return bias
    return key
