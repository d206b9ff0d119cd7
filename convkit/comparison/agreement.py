"""How far two sides agree in the terms of their task: labels, tokens, embeddings, or plain values."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from convkit.comparison.difference import flatten
from convkit.ir.graph import Array, Tensors, is_float

LABEL, TOKEN, COSINE, ERROR, EQUAL = "same label", "same token", "cosine", "1 − relative error", "equal elements"
_EMBEDDING = re.compile(r".*(embed|hidden_state|pooler_output).*")
_CACHE = re.compile(r"present.*|past_key_values.*")
_INNER = re.compile(r".*(hidden_state|token_embeddings|attentions).*")
_VOCABULARY = 256  # with fewer classes than this, a position gets a label and not a token
_MASKED = 9e3  # beyond this lie the fills of masks, which say nothing of the scale
_NEAR_TIE = 0.25  # of the logits' spread


@dataclass(frozen=True)
class Score:
    """One output on one case."""

    terms: str
    agreement: float
    count: int
    """How many labels, tokens, embeddings or rows that is the mean of."""
    error: float = math.inf
    """The root mean square of the difference. Logits are centred first, as a shift changes no probability."""
    scale: float = 1.0
    """The same of the reference."""
    flipped: float = 0.0
    """The share of decisions that changed although they were no near tie."""
    elements: int = 1

    @property
    def relative(self) -> float:
        return self.error / self.scale if self.scale else math.inf if self.error else 0.0


@dataclass(frozen=True)
class Agreement:
    """The output that agrees least, over all cases."""

    value: float
    terms: str = ""
    output: str = ""
    count: int = 0

    @classmethod
    def of(cls, cases: Iterable[Mapping[str, Score]]) -> Agreement:
        """A cache or a hidden state counts only where the model gives nothing else."""
        by_output: dict[str, list[Score]] = {}
        for scores in cases:
            for name, each in scores.items():
                by_output.setdefault(name, []).append(each)
        found = []
        for name, several in by_output.items():
            if count := sum(each.count for each in several):
                mean = sum(each.agreement * each.count for each in several) / count
                found.append(cls(mean, max(several, key=lambda each: each.error < math.inf).terms, name, count))
        deciding = answers([each.output for each in found])
        return min((each for each in found if each.output in deciding), key=lambda each: each.value, default=cls(0.0))

    def __str__(self) -> str:
        if self.terms in (LABEL, TOKEN):
            return f"{self.terms} on {round(self.value * self.count):,} of {self.count:,}"
        figure = f"{math.floor(self.value * 1e4) / 1e4:.4f}"
        return f"agreement {figure} ({ERROR})" if self.terms == ERROR else f"{self.terms} {figure}".strip()


def answers(outputs: list[str]) -> list[str]:
    """The outputs that are the model's answer."""
    given = [name for name in outputs if not _CACHE.fullmatch(name)] or outputs
    final = [name for name in given if not _INNER.fullmatch(name)]
    return given if final in ([], ["pooler_output"]) else final


def score(name: str, reference: Any, actual: Any, feeds: Tensors) -> Score:
    """An output's name and shape tell its terms. Positions that `feeds` mask are left out."""
    if reference is None or actual is None:
        return Score(ERROR, 0.0, 0)
    if isinstance(reference, list) and isinstance(actual, list):
        reference, actual = flatten(reference), flatten(actual)
    if isinstance(actual, (Exception, list)) or isinstance(reference, list):
        return Score(ERROR, 0.0, max(1, _rows(reference)))
    reference, actual = np.asarray(reference), np.asarray(actual)
    if reference.shape != actual.shape:
        return Score(ERROR, 0.0, max(1, _rows(reference)))
    if not reference.size:
        return Score(ERROR, 1.0, 0, 0.0)
    if not is_float(reference.dtype) and reference.dtype.kind != "c":
        differing = float(np.mean(reference != actual))
        return Score(EQUAL, 1 - differing, reference.size, differing, elements=reference.size)
    if reference.dtype.kind == "c":
        reference, actual = (np.stack([side.real, side.imag], -1) for side in (reference, actual))
    terms = _terms(name, reference)
    wide = np.float64 if reference.dtype.itemsize > 4 else np.float32
    ours, theirs = (_as_rows(side.astype(wide, copy=False), terms, feeds) for side in (actual, reference))
    with np.errstate(all="ignore"):
        return _scored(terms, theirs, ours) if theirs.size else Score(terms, 1.0, 0, 0.0)


def _rows(data: Any) -> int:
    return len(data) if isinstance(data, list) or np.ndim(data) else 1


def _terms(name: str, reference: Array) -> str:
    classes = reference.shape[1 if reference.ndim == 4 else -1] if 2 <= reference.ndim <= 4 else 0
    if "logits" in name.lower() and classes > 1:
        return TOKEN if reference.ndim == 3 and classes >= _VOCABULARY else LABEL
    if _EMBEDDING.fullmatch(name.lower()) and reference.ndim > 1:
        return COSINE
    if reference.ndim == 2 and classes > 1 and reference.min() >= 0 and np.allclose(reference.sum(1), 1, atol=1e-2):
        return LABEL  # probabilities
    return ERROR


def _as_rows(data: Array, terms: str, feeds: Tensors) -> Array:
    """A row for each label, token or embedding."""
    if terms == LABEL and data.ndim == 4:
        return np.moveaxis(data, 1, -1).reshape(-1, data.shape[1])
    if terms == ERROR or data.ndim != 3:
        return data.reshape(_rows(data), -1)
    kept = unmasked(data.shape[:2], feeds)
    return data.reshape(-1, data.shape[-1]) if kept is None else data[kept]


def unmasked(shape: tuple[int, ...], feeds: Tensors) -> Array | None:
    """Which of a batch's positions are no padding; None if all are, or if `feeds` do not say."""
    mask = feeds.get("decoder_attention_mask" if "decoder_input_ids" in feeds else "attention_mask")
    if not isinstance(mask, np.ndarray) or mask.ndim != 2 or mask.all() or not np.isin(mask, (0, 1)).all():
        return None
    if any(map(_CACHE.fullmatch, feeds)):
        mask = mask[:, -shape[1] :]
    return mask != 0 if mask.shape == shape else None


def _scored(terms: str, reference: Array, actual: Array) -> Score:
    count, decides = len(reference), terms in (LABEL, TOKEN)
    theirs, ours = reference, actual
    if not (reference.max() < _MASKED and reference.min() > -_MASKED):
        idle = ((reference == actual) & (np.abs(reference) > _MASKED)) | (np.isnan(reference) & np.isnan(actual))
        if decides:
            idle |= (reference < -_MASKED) & (actual < -_MASKED)
        else:  # a fill is an extreme; other large values that are equal do count
            finite = reference[np.isfinite(reference)]
            idle &= ~((reference > finite.min(initial=0)) & (reference < finite.max(initial=0)))
        theirs, ours = (np.where(idle, 0, side) for side in (reference, actual))
    difference = ours - theirs
    scale = root_mean_square(theirs)
    if decides:
        difference -= difference.mean(1, keepdims=True)
        scale = max(root_mean_square(theirs - theirs.mean(1, keepdims=True)), min(scale, 1.0))
    error, flipped = root_mean_square(difference), 0.0
    if not math.isfinite(error):
        return Score(terms, 0.0, count)
    if decides:
        rows, chosen, wanted = np.arange(count), actual.argmax(1), reference.argmax(1)
        agreement = float(np.mean(chosen == wanted))
        flipped = float(np.mean(reference[rows, wanted] - reference[rows, chosen] > _NEAR_TIE * scale))
    elif terms == COSINE:
        dot, one, other = (
            np.einsum("ij,ij->i", a, b, dtype=np.float64) for a, b in ((theirs, ours), (theirs, theirs), (ours, ours))
        )
        cosines = np.where(one * other > 0, dot / np.sqrt(one * other), one == other)
        agreement = float(np.clip(cosines, 0, 1).mean())
    else:
        agreement = max(0.0, 1 - error / scale) if scale else float(not error)
    return Score(terms, agreement, count, error, scale, flipped, reference.size)


def root_mean_square(data: Array) -> float:
    flat = data.reshape(-1)
    with np.errstate(all="ignore"):
        total = float(flat @ flat)
        if not 1e-30 < total < math.inf:  # float32's squares vanish and overflow early
            total = float(np.einsum("i,i", flat, flat, dtype=np.float64))
    return math.sqrt(total / max(flat.size, 1))
