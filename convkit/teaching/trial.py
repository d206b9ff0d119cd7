"""Run one call of one op on both sides of a route."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np

from convkit import api
from convkit.comparison.difference import Check
from convkit.comparison.pairing import Pair
from convkit.ir.graph import REQUIRED, Array, Node, Parameter, is_float, leaves
from convkit.mapping.binding import signature
from convkit.mapping.conversion import Conversion
from convkit.mapping.examples import Example, Sample
from convkit.mapping.route import ExampleRoute, Route
from convkit.mapping.rules import Rule
from convkit.mapping.source import GraphSource, Source
from convkit.system.errors import Cancelled, ConvkitError, first_line
from convkit.system.progress import without_bars
from convkit.teaching.arguments import feeds_of, samples, values_of, with_small_numbers, without_values
from convkit.teaching.listing import listing
from convkit.teaching.ops import model_of

_PLACE = re.compile(r", at example\.py:.*")
_FILE = re.compile(r"^fix the rule at .*?:(?=\d+: )")
_INFLUENCE_LIMIT = 400  # input elements; each costs a run of the source


@dataclass(frozen=True)
class Result:
    """One output on both sides."""

    reference: Any
    converted: Any
    check: Check

    @classmethod
    def of(cls, reference: Any, converted: Any) -> Result:
        return cls(reference, converted, Pair(reference, converted).check())

    @property
    def wrong(self) -> Any:
        """Which of the converted elements fail the check. All do, if the shapes differ."""
        if self.check.ok or isinstance(self.converted, list) or np.shape(self.reference) != np.shape(self.converted):
            return self.check.failed
        rtol, atol = self.check.tolerance.resolve(self.check.difference)
        if self.check.difference.kind == "values" and not self.check.difference.precision:
            return np.asarray(self.converted != self.reference)
        ours, theirs = np.asarray(self.converted).astype(complex), np.asarray(self.reference).astype(complex)
        return ~np.isclose(ours, theirs, rtol, atol, equal_nan=True)


@dataclass
class Trial:
    """What came of an example. If `problem` is set, the fields after the failing step are empty."""

    route: Route
    op: str
    example: Example
    source: Source | None = None
    conversion: Conversion | None = None
    results: list[Result] = field(default_factory=list)
    problem: str = ""
    is_random: bool = False
    """The source gives other numbers each time, so only shapes and dtypes can agree."""
    is_alone = True
    """Whether the op is a model of its own, which can be run on other inputs."""

    @classmethod
    @without_bars()
    def run(
        cls,
        route: Route,
        op: str,
        example: Example,
        opset: int | None = None,
        rules: Iterable[Rule] = (),
        source: Source | None = None,
        *,
        to: str | None = None,
    ) -> Trial:
        """`source` is a model for a call that differs at most in its tensors' values. It spares building one.

        `to` is a format beyond the route's own target.
        """
        trial = cls(route, op, example)
        try:
            trial.source = source or model_of(route, op, example)
            if isinstance(trial.source, GraphSource):
                trial.source.run(trial.feeds)  # a capture checks less than a run does
        except Cancelled:
            raise
        except Exception as error:  # a framework may raise anything at arguments that it dislikes
            trial.problem = rejection(route.framework, error) if isinstance(route, ExampleRoute) else str(error)
            return trial
        try:
            trial._convert(to or route.target_format, opset if route.opsets else None, rules)
        except Cancelled:
            raise
        except (Exception, SystemExit) as error:  # a learner's rule can break any later step
            cause = _PLACE.sub("", str(error)) if isinstance(error, ConvkitError) else repr(error)
            refusal = cause.removeprefix("The torch code fails: ")
            trial.problem = (
                f"This call cannot be run: {cause}" if refusal == cause else f"torch rejects these arguments. {refusal}"
            )
        return trial

    @classmethod
    def for_learners(cls, route: Route, op: str, example: Example, opset: int | None, rules: Sequence[Rule]) -> Trial:
        """An example at an opset that can hold it, on small integers unless they spoil it, as a 0 that divides does."""
        trial = cls.run(route, op, with_small_numbers(example), opset, rules)
        if needed := max((gap.needs_opset or 0 for gap in trial.conversion.gaps), default=0) if trial.conversion else 0:
            trial = trial.again(trial.example, opset := needed, rules)
        is_finite = all(result.check.difference.finite for result in trial.results)
        if (trial.ok and is_finite) or repr(trial.example) == repr(example):
            return trial
        return trial.again(example, opset, rules)

    def again(self, example: Example, opset: int | None, rules: Sequence[Rule]) -> Trial:
        """Another call of the op. The model is kept if only its inputs' values change."""
        is_same = self.is_fed and without_values(example) == without_values(self.example)
        return self.run(self.route, self.op, example, opset, rules, self.source if is_same else None)

    def _convert(self, to: str, opset: int | None, rules: Iterable[Rule]) -> None:
        assert self.source is not None
        self.conversion = conversion = api.map(self.source, to, opset=opset, rules=rules)
        if conversion.gaps:
            gap = conversion.gaps[0]
            advice = "" if "@ck.rule" in gap.hint else f"; {_FILE.sub('see line ', gap.hint)}"
            self.problem = f"This call has no {conversion.target.label} mapping: {gap.reason}{advice}"
            return
        parity = api.verify(conversion, self.feeds if self.is_fed else None, layers=False)
        self.is_random = getattr(parity, "is_random", False)
        for output in parity.outputs:
            if output.error.status == "error":
                raise ConvkitError(output.error.difference.detail)
            self.results.append(Result(*output.tensors(), output.error))

    @property
    def ok(self) -> bool:
        return not self.problem and all(result.check.ok for result in self.results)

    @property
    def is_fed(self) -> bool:
        """Whether the example's tensors are the inputs of a graph, so that others can take their place."""
        graph = self.source.graph if isinstance(self.source, GraphSource) else None
        return graph is not None and 0 < len(graph.inputs) == len(samples(self.example))

    @property
    def size(self) -> int:
        """How many elements the arguments hold."""
        arguments = leaves((self.example.args, tuple(self.example.kwargs.values())))
        return sum(math.prod(leaf.shape) for leaf in arguments if isinstance(leaf, (Sample, np.ndarray)))

    @property
    def can_light(self) -> bool:
        """Whether `influence` can be measured."""
        return self.is_alone and isinstance(self.source, GraphSource) and self.size <= _INFLUENCE_LIMIT

    @cached_property
    def feeds(self) -> dict[str, Any]:
        if self.source is not None and self.is_fed:
            return feeds_of(self.source, self.example)
        if isinstance(self.source, GraphSource):
            return self.source.cases()[0].feeds
        return {f"x{index}": data for index, data in enumerate(values_of(self.example))}

    @property
    def node(self) -> Node | None:
        """The source node of the op itself, among any that prepare its arguments."""
        nodes = self.source.graph.nodes if self.source else []
        return next((node for node in reversed(nodes) if self.op in (node.op, *node.aliases)), None)

    @property
    def parameters(self) -> list[Parameter]:
        found = signature(self.node) if self.node else []
        return [replace(parameter, name="input") if parameter.name == "self" else parameter for parameter in found]

    @property
    def defaults(self) -> dict[str, Any]:
        """The arguments that may be left out, with what they then are."""
        return {parameter.name: parameter.default for parameter in self.parameters if parameter.default is not REQUIRED}

    @property
    def arguments(self) -> dict[str, Any]:
        """What the call gives, positional arguments first, by the op's own names for them where those are known."""
        names = [parameter.name for parameter in self.parameters if not parameter.keyword_only]
        names += [f"x{index}" for index in range(len(names), len(self.example.args))]
        return dict(zip(names, self.example.args, strict=False)) | self.example.kwargs

    @property
    def inputs(self) -> dict[str, Any]:
        """The tensor arguments, by name."""
        titles = []
        for name, argument in self.arguments.items():
            samples = [leaf for leaf in leaves(argument) if isinstance(leaf, Sample)]
            titles += [name] if len(samples) == 1 else [f"{name}[{index}]" for index in range(len(samples))]
        feeds = self.feeds if self.source else {}
        return dict(zip(titles, feeds.values(), strict=True)) if len(titles) == len(feeds) else feeds

    @property
    def emitted(self) -> str:
        """What the call became, or nothing if it has a gap."""
        return listing(self.conversion) if self.conversion and not self.conversion.gaps else ""

    def influence(self, output: int, position: int) -> list[Array | None]:
        """For each float input, which elements the source reads for one output element.

        It is measured, by changing each element in turn. Inputs that are too large give None.
        """
        source, feeds = self.source, self.feeds
        floats = {name: data for name, data in feeds.items() if isinstance(data, np.ndarray) and is_float(data.dtype)}
        if not isinstance(source, GraphSource) or sum(data.size for data in floats.values()) > _INFLUENCE_LIMIT:
            return [None] * len(feeds)
        # An element that meets a weight of 0 is read all the same.
        nonzero = {name: _without_zeros(data) for name, data in floats.items()}
        stored = replace(self.example, args=tuple(map(_without_zeros, self.example.args)))
        if without_values(stored) != without_values(self.example):
            with suppress(ConvkitError):
                source = cast(GraphSource, model_of(self.route, self.op, stored))

        def reads(name: str) -> Array | None:
            others = feeds | nonzero
            with suppress(ConvkitError, IndexError, ValueError):
                return _reads(feeds[name], lambda data: np.ravel(source.run(others | {name: data})[output])[position])
            return None

        return [reads(name) if name in floats else None for name in feeds]


def rejection(framework: str, error: Exception) -> str:
    """What a framework has against a call."""
    cause = str(error).splitlines()[-1].strip() if isinstance(error, ConvkitError) else first_line(error)
    return f"{framework} rejects these arguments. {cause}"


def _without_zeros(argument: Any) -> Any:
    is_floats = isinstance(argument, np.ndarray) and is_float(argument.dtype)
    return np.where(argument == 0, argument.dtype.type(1e-2), argument) if is_floats else argument


def _reads(data: Array, value: Any) -> Array:
    """Halve the elements for as long as raising or lowering a part of them changes the value."""
    mask, before = np.zeros(data.size, bool), value(data)
    waiting = [np.arange(data.size)]
    shifts = np.random.default_rng(0).uniform(5, 9, data.size) * np.abs(data[np.isfinite(data)]).max(initial=2) / 2
    while waiting:
        part = waiting.pop()
        for sign in (1, -1):
            changed = data.flatten()
            changed[part] += (sign * shifts[part]).astype(data.dtype)
            if part.size and not np.array_equal(value(changed.reshape(data.shape)), before, equal_nan=True):
                waiting += np.array_split(part, 2) if part.size > 1 else []
                mask[part] = part.size == 1
                break
    return mask.reshape(data.shape)
