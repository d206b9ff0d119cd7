"""Greedy generation through the converted files, beside the source's own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import numpy as np
from markupsafe import Markup

from convkit.comparison.difference import Check, Difference, Tolerance, measure
from convkit.ir.graph import Array, Tensors
from convkit.report.markup import Displayed, table
from convkit.system.errors import RunError

Step: TypeAlias = Callable[[str, Tensors], Tensors]
"""Runs one part of the converted model, and gives its outputs by name. A model of one part has the part `""`."""


@dataclass(frozen=True)
class Transcript:
    """What the source's own loop did. The arrays have a row for each prompt, and a column for each new token."""

    tokens: Array
    logits: Array
    scores: Array
    """The logits once the model's settings have banned or forced tokens."""
    replay: Callable[[Step], Iterator[tuple[Tensors, Array]]]
    """Feeds the same tokens to a converted model, with its own cache. Yields each step's inputs and last logits."""
    decode: Callable[[Sequence[int]], str]


@dataclass(frozen=True, eq=False, repr=False)
class Generation(Displayed):
    """Both sides' new tokens, a row for each prompt. Ours end with the first that is not the source's."""

    case: str
    source_tokens: list[list[int]]
    tokens: list[list[int]]
    source_texts: list[str]
    texts: list[str]
    differences: list[Difference] = field(default_factory=list)
    """Of the logits at each step."""

    @property
    def first_other_token(self) -> tuple[int, int] | None:
        """The step and the row at which the converted model first chooses otherwise."""
        rows = enumerate(zip(self.tokens, self.source_tokens, strict=True))
        return min(((len(ours) - 1, row) for row, (ours, its) in rows if ours != its[: len(ours)]), default=None)

    def first_failure(self, tolerance: Tolerance) -> int | None:
        """The first step whose logits are outside the tolerance."""
        return next((step for step, each in enumerate(self.differences) if Check(each, tolerance).failed), None)

    def case_at(self, step: int) -> str:
        """The name of the case that holds a step's inputs."""
        return f"{self.case}, new token {step + 1}"

    def html(self) -> Markup:
        return table(["source generates", "converted model generates"], zip(self.source_texts, self.texts, strict=True))

    def __repr__(self) -> str:
        return f"<Generation of {self.texts!r}>"


def generate(
    case: str, transcript: Transcript, step: Step, compare: Callable[[Array, Array], Difference]
) -> tuple[Generation, list[Tensors]]:
    """The generation, and the inputs of each step.

    Up to the first token that differs, following the source is what generating freely would do.
    """
    fed, differences, chosen = [], [], []
    try:
        for index, (feeds, logits) in enumerate(transcript.replay(step)):
            theirs = transcript.logits[:, index]
            difference = compare(theirs, logits.astype(theirs.dtype))
            differences.append(difference.with_noise(difference.unit_atol))
            fed.append(feeds)
            with np.errstate(invalid="ignore"):
                moved = np.where(logits == theirs, 0, logits - theirs) if logits.shape == theirs.shape else 0
                chosen.append((transcript.scores[:, index] + moved).argmax(-1))
    except RunError as error:
        differences.append(measure(None, error))
    source_tokens, tokens = [], []
    for row, followed in enumerate(transcript.tokens):
        padding = np.flatnonzero(transcript.scores[row].argmax(-1) != followed)  # after the end of this row's text
        its = followed[: padding[0] if len(padding) else None].tolist()
        ours = [int(each[row]) for each in chosen][: len(its)]
        source_tokens.append(its)
        tokens.append(ours[: next((i + 1 for i, token in enumerate(ours) if token != its[i]), None)])
    texts = ([transcript.decode(row) for row in side] for side in (source_tokens, tokens))
    return Generation(case, source_tokens, tokens, next(texts), next(texts), differences), fed
