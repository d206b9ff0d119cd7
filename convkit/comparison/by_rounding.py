"""A source against a quantized conversion, whose values count as right while their error as a whole is small."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from convkit.comparison.agreement import COSINE, LABEL, TOKEN, Score, answers, score
from convkit.comparison.by_generation import ByGeneration
from convkit.comparison.by_provenance import ByProvenance
from convkit.comparison.cases import resized
from convkit.comparison.damage import RankedParity
from convkit.comparison.difference import Difference
from convkit.comparison.pairing import Differences, LayerPair, Pair, Pairs
from convkit.ir.graph import Tensors
from convkit.mapping.draft import Mapping
from convkit.mapping.loss import Loss
from convkit.mapping.source import Case
from convkit.system.errors import RunError

_FEW = 32  # elements; so few can all lie near 0 by chance, and then say nothing of the output's scale
_ROOM, _MOST_ROOM = {LABEL: 2, TOKEN: 2, COSINE: 1.5}, 0.45
"""Logits are read for their order and embeddings for their direction, so they may be off by this much more."""
_ON_THE_WAY = 2  # and so may a cache, or a hidden state that is not the answer
_IN_A_STEP = 1.5  # of generation, where the errors of the cache add up
_UNROUNDED = 0.005  # folding a norm into a weight explains less than this
OWN_ERROR = 0.5  # no rounding explains a layer that is off by this much on the reference's inputs


class ByRounding(ByProvenance):
    """The default atol of each value is set so that its ratio to the tolerance is its share of the allowed error."""

    _scales: dict[str, float]
    _first: Case
    _wrong: frozenset[str] = frozenset()
    steps: tuple[Score, ...] = ()
    """Of generating, where it takes several parts. Only then does one part's error reach the next."""

    @property
    def loss(self) -> Loss:
        assert self.target.loss is not None
        return self.target.loss

    def cases(self) -> list[Case]:
        self._scales = {}
        cases, request = super().cases(), self.source.request
        if self.options.inputs is None and self.loss.calibration and request and request.inputs is None:
            self.notes.append("Checked on calibration examples, as random ones lie outside their ranges. Pass inputs.")
            inputs, first = self.source.graph.inputs, self.loss.calibration[0].feeds
            sized = [case for case in cases if case.generated and self.sizes(case) != self.sizes(cases[0])]
            varied = [replace(case, feeds=resized(inputs, first, self.sizes(case))) for case in sized]
            cases = [*self.loss.calibration, *varied, *(case for case in cases if case.name.startswith("extra"))]
        self._first = cases[0]
        return cases

    def parity(self, *measured: Any) -> RankedParity:
        damage = cache(self.damage)
        return RankedParity(
            *measured,
            quantized=self.target.lossy,
            loss=self.loss,
            measure_damage=damage,
            steps=self.steps,
            wrong=self._wrong,
        )

    def damage(self, layers: tuple[str, ...]) -> dict[str, float]:
        """What each of these layers does to the answer on the first case. Empty if one of them cannot run."""
        self.source.require_unchanged()
        try:
            return self.loss.damage(layers, self._first.feeds)
        except RunError:
            return {}

    def outputs(self, case: Case) -> Pairs:
        pairs = super().outputs(case)
        for layer, peak in self.loss.overflows(case.feeds).items():
            node = self._mapping(layer).node
            failure = RunError(
                f"{node.op} at {str(node.origin) or layer} holds {peak:.3g}, and float16 ends at 65,504. "
                f"A CPU hides that. Quantize with such inputs as calibration, or pass exclude=[{layer!r}]."
            )
            return {name: pair._replace(actual=failure) for name, pair in pairs.items()}
        return self._judged(case, pairs)

    def unoptimized(self, case: Case) -> Pairs:
        return {} if self.loss.overflows(case.feeds) else self._judged(case, super().unoptimized(case))

    def reconsider(self, case: Case, outputs: Differences, accumulated: Differences) -> Differences:
        return outputs

    def layers(self, case: Case, only: str = "") -> Iterator[LayerPair]:
        for each in super().layers(case, only):
            yield each if each.isolated else self._loosened(case, each, self.loss.allowed)

    def _alone(
        self, case: Case, layers: Sequence[Mapping], reference: Tensors, ending: str = ""
    ) -> Iterator[LayerPair]:
        """A layer that is wrong before it is rounded is judged as it was then."""
        names = {layer.node.name for layer in layers} if case.name == self._first_case else set()
        unrounded = [layer for layer in self.loss.unrounded if layer.node.name in names]
        wrong = {
            each.value: each
            for each in (super()._alone(case, unrounded, reference, ending) if unrounded else ())
            if score("", *each.pair[:2], {}).relative > _UNROUNDED and each.pair.check().status == "mismatch"
        }
        self._wrong |= {each.layer for each in wrong.values()}
        for each in super()._alone(case, layers, reference, ending):
            is_rounded = each.layer in self.target.lossy and not self.loss.is_float
            yield wrong.get(each.value, self._loosened(case, each, OWN_ERROR) if is_rounded else each)

    def _loosened(self, case: Case, each: LayerPair, allowed: float) -> LayerPair:
        look = partial(self.second_look, case, "", each.pair, allowed)
        return each._replace(pair=each.pair._replace(second_look=look))

    def second_look(self, case: Case, name: str, pair: Pair, allowed: float, difference: Difference) -> Difference:
        found = score(name, pair.reference, pair.actual, case.feeds)
        if found.elements < _FEW:
            found = replace(found, scale=max(found.scale, self._scales.get(name, 0.0)))
        return within(difference, found, allowed)

    def _judged(self, case: Case, pairs: Pairs) -> Pairs:
        for name, pair in pairs.items():
            if name not in self._scales:
                self._scales[name] = score(name, pair.reference, pair.reference, case.feeds).scale
        final, judged = answers(list(pairs)), {}
        for name, pair in pairs.items():
            allowed = self.loss.allowed * (1 if name in final else _ON_THE_WAY)
            judged[name] = pair._replace(second_look=partial(self.second_look, case, name, pair, allowed))
        return judged


class ByRoundedGeneration(ByRounding, ByGeneration):
    """Each step of generation is held to the allowed error too."""

    def measure_step(self, pair: Pair) -> Difference:
        found = replace(score("logits", pair.reference, pair.actual, {}), flipped=0.0)  # one token is no share
        self.steps += (found,) if self.target.parts else ()
        return pair._replace(second_look=partial(within, found=found, allowed=_IN_A_STEP * self.loss.allowed)).measure()


def within(difference: Difference, found: Score, allowed: float) -> Difference:
    """A difference that passes by default if its relative error, and its share of changed decisions, are `allowed`.

    Both vary by chance where there are few elements or decisions, so these get more room.
    """
    most = max(allowed, min(_ROOM.get(found.terms, 1) * allowed, _MOST_ROOM)) * (1 + 1 / math.sqrt(found.elements))
    share = max(found.relative / most, found.flipped / (allowed + 0.5 / math.sqrt(found.count or 1)))
    if found.terms in (LABEL, TOKEN) and found.count:  # near ties excuse only so many
        share = max(share, (1 - found.agreement) / (min(2 * allowed, 0.5) + 1 / math.sqrt(found.count)))
    if not difference.precision:
        excused = round(found.error * found.elements) if share <= 1 else 0
        return replace(difference, frontier=(), excused=excused) if excused else difference
    return difference.with_noise(difference.max_abs / max(share, 1e-3))
