"""Record what transformers' `generate` does, and take a converted model through the same steps."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from transformers import LogitsProcessorList

from convkit.comparison.generation import Step, Transcript
from convkit.formats.torch.reference import reference_run
from convkit.formats.torch.snapshot import sandbox
from convkit.formats.torch.tensors import to_numpy, to_torch
from convkit.hub.models.with_past import PAST
from convkit.hub.processing import Processors
from convkit.hub.repository import quiet
from convkit.ir.graph import Array, Tensors, Value
from convkit.system.errors import ConvkitError, RunError

Replay = Callable[[Step, Array, Array], Iterator[tuple[Tensors, Array]]]
"""Takes the converted model through a prompt, and then through each column of new tokens but the last."""
_MADE_UP_TOKENS, _NEW_TOKENS = 8, 20


def transcribe(model: Any, processors: Processors, prompt: Tensors, replay: Replay, *, made_up: bool) -> Transcript:
    """Generate greedily. A prompt that we made up goes on past the end of its text, so that the cache is used."""
    text = processors.interface.text
    limits = (getattr(text, key, None) for key in ("max_position_embeddings", "max_target_positions"))
    taken = 4 if model.config.is_encoder_decoder else prompt["input_ids"].shape[1]  # Whisper's prompt has 4 tokens
    count = min([_MADE_UP_TOKENS if made_up else _NEW_TOKENS, *(n - taken for n in limits if n and n > 0)])
    if count < 1:
        raise RunError("the prompt takes all of the model's positions.")
    settings = {"max_new_tokens": count, "do_sample": False, "num_beams": 1, "num_return_sequences": 1}
    settings |= {"use_cache": True, "min_length": 0} | ({"min_new_tokens": count} if made_up else {})
    own = model.generation_config
    if model.config.is_encoder_decoder and own.decoder_start_token_id is None and own.bos_token_id is None:
        settings["decoder_start_token_id"] = start_token(model)
    seen: list[tuple[Array, Array, Array]] = []
    latest: list[Array] = []

    def keep(module: Any, args: Any, output: Any) -> None:
        latest[:] = [to_numpy(output.logits[:, -1].float()).copy()]

    def note(ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        if not seen or ids.shape == (len(seen[0][0]), seen[0][0].shape[1] + len(seen)):  # Whisper may start again
            seen.append((to_numpy(ids).copy(), latest[0], to_numpy(scores.float()).copy()))
        return scores

    with quiet(), sandbox(model, real=True), reference_run("generate", draws=False), model.register_forward_hook(keep):
        given = {name: to_torch(data, copy=True) for name, data in prompt.items()}
        model.generate(**given, **settings, logits_processor=LogitsProcessorList([note]))
    if not seen:
        raise RunError("the model's own generate does not choose its tokens in the usual way.")
    start, fed = np.split(seen[-1][0], [seen[0][0].shape[1]], 1)
    logits, scores = (np.stack([step[which] for step in seen], 1) for which in (1, 2))
    tokens = np.concatenate([fed, scores[:, -1:].argmax(-1)], 1)

    def decode(ids: Sequence[int]) -> str:
        with suppress(ConvkitError), quiet():
            return str(processors.tokenizer.decode(ids, skip_special_tokens=True))
        return " ".join(map(str, ids))

    return Transcript(tokens, logits, scores, lambda step: replay(step, start, tokens), decode)


def start_token(model: Any) -> int:
    """The first token of an encoder-decoder's answer."""
    configs = (model.generation_config, model.config)
    found = (getattr(c, f"{kind}_token_id", None) for kind in ("decoder_start", "bos", "pad") for c in configs)
    return next((token for token in found if isinstance(token, int)), 0)


def no_past(inputs: Sequence[Value], batch: int) -> Tensors:
    """The cache of a first step."""
    past: list[Any] = [value for value in inputs if value.name.startswith(PAST)]
    return {value.name: np.zeros((batch, value.shape[1], 0, value.shape[3]), value.dtype) for value in past}


def decoder_steps(
    run: Callable[[Tensors], Tensors], first: Tensors, tokens: Array, feed: Callable[[Array], Tensors]
) -> Iterator[tuple[Tensors, Array]]:
    """`feed` gives the inputs that hold one new token for each row. The cache, mask and positions are kept here."""
    feeds = first
    for index in range(tokens.shape[1]):
        if index:
            feeds = feeds | feed(tokens[:, index - 1 : index])
        results = run(feeds)
        yield feeds, results["logits"][:, -1]
        past = {name.replace("present", PAST): data for name, data in results.items() if name.startswith("present")}
        feeds = feeds | {name: data for name, data in past.items() if not (index and ".encoder." in name)}
        if "position_ids" in feeds:
            feeds["position_ids"] = feeds["position_ids"][:, -1:] + 1
        if "attention_mask" in feeds:
            feeds["attention_mask"] = np.pad(feeds["attention_mask"], ((0, 0), (0, 1)), constant_values=1)


def padded_on_the_left(ids: Array, mask: Array, pad: int, *, made_up: bool) -> Tensors:
    """Each row's padding before its tokens. A made-up batch that has none gets some in its first row."""
    if made_up and mask.all() and len(ids) > 1:
        ids, mask = ids.copy(), mask.copy()
        ids[0, : ids.shape[1] // 3], mask[0, : ids.shape[1] // 3] = pad, 0
    order = np.argsort(mask != 0, axis=1, kind="stable")
    return {"input_ids": np.take_along_axis(ids, order, 1), "attention_mask": np.take_along_axis(mask, order, 1)}


def pad_token(config: Any) -> int:
    pad = getattr(config, "pad_token_id", None)
    return pad if isinstance(pad, int) and 0 <= pad < config.vocab_size else 0


def positions(mask: Array) -> Array:
    """Each token's place in its own text; 0 for padding."""
    return np.where(mask != 0, mask.cumsum(1) - 1, 0).astype(np.int64)
