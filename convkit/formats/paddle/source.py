"""A Paddle model as a source."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from convkit.comparison.cases import SECOND_SIZE, as_feeds, resized, sizes_of
from convkit.formats.paddle.made_up import FIRST, SECOND, InputMaker
from convkit.formats.paddle.model import Model
from convkit.formats.paddle.reference import Reference, paddle_is_installed
from convkit.formats.paddle.stored import split_arrays, stored_case
from convkit.ir.graph import Tensors, is_float
from convkit.mapping.source import Case, GraphSource
from convkit.system.errors import ConvkitError, RunError

_TRIAL_SECONDS = 120  # made-up inputs may keep a loop running for ever


class PaddleSource(GraphSource):
    """An inference model in either format. Only `cases`, `run` and `trace` need Paddle."""

    format = "paddle"
    default_target = "onnx"
    resumes = False

    def __init__(self, name: str, model: Model, inputs: Any = None, other_inputs: Sequence[Any] = ()) -> None:
        super().__init__(name, model.graph)
        self.model, self._reference = model, Reference(model)
        self.examples = [self.feeds(given) for given in (inputs, *other_inputs) if given is not None]
        self.stored_outputs = split_arrays(self.graph, inputs)[1]
        """The outputs for the first example, if they came with it."""
        self.eager: list[tuple[Tensors, list[Any]]] = []
        """What a live layer gave before it was exported. These outrank the export's own outputs."""

    def feeds(self, given: Any) -> Tensors:
        """The user's inputs, checked, as arrays by name."""
        feeds = as_feeds(self.graph.inputs, split_arrays(self.graph, given)[0])
        return {name: np.array(data) for name, data in feeds.items()}

    def cases(self, inputs: Any = None) -> list[Case]:
        return self._own_cases if inputs is None else [Case("given inputs", self.feeds(inputs))]

    def stored_case(self, inputs: Any, reference: Any) -> Case | None:
        """Without Paddle, outputs that came with the inputs serve too."""
        if inputs is None and self.examples:
            inputs, outputs = self.examples[0], self.stored_outputs
        else:
            inputs, outputs = split_arrays(self.graph, inputs)
        if reference is None and not paddle_is_installed():
            reference = outputs
        return None if reference is None else stored_case(self, reference, inputs)

    @cached_property
    def _own_cases(self) -> list[Case]:
        maker = InputMaker(self.graph)
        cases = [Case(f"example {index + 1}" if index else "example", f) for index, f in enumerate(self.examples)]
        if not cases:
            first, refusal = self._accepted(maker.candidates(FIRST))
            if first is None:
                raise ConvkitError(
                    f"{self.name} ran on none of the inputs that convkit made up for {self.graph.inputs}. "
                    f"Pass your own, as in ck.verify(conversion, inputs). {refusal}"
                )
            cases = [Case("made-up inputs", first)]
        inputs, start = self.graph.inputs, cases[0].feeds
        sizes = sizes_of(inputs, start)
        candidates = self._grown(start) if self.examples else maker.candidates(SECOND)
        second, _ = self._accepted(feeds for feeds in candidates if sizes_of(inputs, feeds) != sizes)
        return cases if second is None else [*cases, Case(SECOND_SIZE, second, generated=True)]

    def _grown(self, example: Tensors) -> Iterable[Tensors]:
        """The example at other sizes. Axes of equal size stay equal, because the model may need that."""
        inputs = self.graph.inputs
        sizes = sizes_of(inputs, example)
        batches = {value.shape[0] for value in inputs if value.rank}
        for batch, add, times in ((1, 3, 1), (1, 32, 1), (1, 1, 1), (0, 32, 1), (1, 0, 2), (1, 0, 1)):
            wish = {axis: size + batch if axis in batches else size * times + add for axis, size in sizes.items()}
            yield resized(inputs, example, wish)

    def _accepted(self, candidates: Iterable[Tensors]) -> tuple[Tensors | None, str]:
        """The first inputs that give finite outputs, else the first that run; and the first refusal."""
        fallback, refusal = None, ""
        for feeds in candidates:
            try:
                outputs = self._reference.run(feeds, timeout=_TRIAL_SECONDS)
            except RunError as error:
                refusal = refusal or str(error)
                if "gave no answer" in str(error):
                    break
                continue
            if not any(is_float(data.dtype) and np.isnan(data).any() for data in outputs):
                return feeds, refusal
            fallback = fallback or feeds
        return fallback, refusal

    def run(self, feeds: Tensors) -> list[Any]:
        for known, outputs in self.eager:
            if all(np.array_equal(data, feeds[name]) for name, data in known.items()):
                return outputs
        return self._reference.run(feeds)

    def element_counts(self, feeds: Tensors) -> dict[str, int]:
        """Paddle declares -1 for all that follows from a dynamic size, so the sizes are measured."""
        made = [value for node in self.graph.nodes for value in node.outputs]
        unread = {value.name: 0 for value in made if value.name not in self.model.probes}
        names = [value.name for value in made if value.name not in unread and None in (value.dims or ())]
        try:
            found = self._reference.run(feeds, names, counts=True) if names else []
        except RunError:
            return unread
        return unread | {name: int(count.item()) for name, count in zip(names, found, strict=True)}

    def trace(self, known: Tensors, names: Collection[str]) -> Tensors:
        """Paddle's predictor takes a program's own inputs alone, so each run starts from those."""
        feeds = {value.name: known[value.name] for value in self.graph.inputs}
        wanted = sorted(name for name in names if name in self.model.probes and name not in known)
        given = {name: data for name, data in known.items() if name in names}
        return given | (dict(zip(wanted, self._reference.run(feeds, wanted), strict=True)) if wanted else {})
