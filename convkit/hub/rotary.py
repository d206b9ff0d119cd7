"""Rotary positions whose frequencies change with the length of the text."""

from __future__ import annotations

import inspect
from typing import Any

_SHORT, _GROWN = "original_max_position_embeddings", "max_seq_len_cached"


def restart_length(model: Any) -> int | None:
    """The length past which `generate` drops its cache and reads the whole text again, as Phi-3's does."""
    prepare = inspect.unwrap(type(model).prepare_inputs_for_generation)
    kind = (getattr(model.config, "rope_parameters", None) or {}).get("rope_type", "default")
    restarts = kind != "default" and _SHORT in prepare.__code__.co_names
    return getattr(model.config, _SHORT, None) if restarts else None


def forget_long_texts(model: Any) -> list[str]:
    """Dynamic scaling keeps the frequencies of the longest text so far. Returns a note if a live model had any."""
    notes = []
    for part in (part for part in model.modules() if hasattr(part, "original_max_seq_len")):
        for key in [key for key in vars(part) if key.endswith(_GROWN)]:
            if getattr(part, key) > part.original_max_seq_len:
                layers = key.removesuffix(_GROWN)
                setattr(part, key, part.original_max_seq_len)
                setattr(part, f"{layers}inv_freq", getattr(part, f"{layers}original_inv_freq").clone())
                notes = ["An earlier long text has rescaled the model's rotary positions. It was converted as loaded."]
    return notes
