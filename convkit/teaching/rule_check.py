"""Test a rule as the built-in ones are tested: against the real framework, over opsets, dtypes and dynamic sizes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from markupsafe import Markup

from convkit import api
from convkit.comparison.parity import MismatchError
from convkit.ir.graph import is_float, leaves
from convkit.mapping.draft import Gap
from convkit.mapping.examples import Example, Sample, literal
from convkit.mapping.route import ExampleRoute
from convkit.mapping.rules import Rule
from convkit.mapping.source import Source
from convkit.report.markup import Displayed, badge, banner, join, muted, table
from convkit.system.errors import ConvkitError, first_line
from convkit.system.progress import track
from convkit.system.quiet import without_warnings
from convkit.teaching.ops import route_of

_FAULTS = (": raised ", ": wrong dtype", ": wrong shape", ": it returned", "is not valid ONNX", "that this op lacks")
"""In a gap's reason, these mean that the rule is broken, and not that it declines."""


@dataclass(frozen=True)
class Trial:
    """One example in one form, at one opset. `status` is `ok`, `refused` or `wrong`."""

    example: int
    form: str
    opset: int | None
    status: str
    detail: str = ""

    def __str__(self) -> str:
        at = f" at opset {self.opset}" if self.opset else ""
        return f"example {self.example}, {self.form}{at}: {self.detail}"


@dataclass(frozen=True, repr=False)
class RuleCheck(Displayed):
    """What `check_rule` returns."""

    rule: Rule
    trials: list[Trial]

    @property
    def failures(self) -> list[Trial]:
        """The wrong trials, and a refusal for each example that maps at no opset."""
        mapped = {trial.example for trial in self.trials if trial.status != "refused"}
        never = {trial.example: trial for trial in reversed(self.trials) if trial.example not in mapped}
        return [*(trial for trial in self.trials if trial.status == "wrong"), *never.values()]

    @property
    def ok(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.ok

    def _summary(self) -> str:
        counts = (
            (sum(trial.status == status for trial in self.trials), status) for status in ("ok", "refused", "wrong")
        )
        return f"{self.rule.name}: {', '.join(f'{count} {status}' for count, status in counts if count)}"

    def _notable(self) -> list[Trial]:
        """One of each kind."""
        others = self.failures or [trial for trial in self.trials if trial.status == "refused"]
        return list({(t.example, t.form, t.detail[:40]): t for t in reversed(others)}.values())[::-1]

    def html(self) -> Markup:
        rows = [(t.example, t.form, t.opset, badge(t.status), muted(t.detail)) for t in self._notable()]
        heads = ["example", "form", "opset", "status", ""]
        return join([banner("good" if self.ok else "bad", self._summary()), table(heads, rows) if rows else ""])

    def __repr__(self) -> str:
        return "\n  ".join([self._summary(), *map(str, self._notable()[:8])])


class RuleError(MismatchError, AssertionError):
    """A rule failed its check; `check` holds every trial."""

    def __init__(self, message: str, check: RuleCheck | None = None) -> None:
        super().__init__(message)
        self.check = check


def check_rule(rule: Rule, *examples: Any, to: str | None = None) -> RuleCheck:
    """Map each call with `rule` and verify it. Raises if a result is wrong, or if the rule breaks; it may decline.

    An example is an `Example`, a tuple of arguments or one tensor. Without any, the rule's own are used.
    """
    if not isinstance(rule, Rule):
        raise ConvkitError(f"{rule!r} is not a rule. Decorate it with @ck.rule(op).")
    if not (examples := examples or rule.examples):
        raise ConvkitError(f"{rule.name} has no examples. Pass a call, as in ck.Example((torch.randn(2, 3), 1.5)).")
    trials: list[Trial] = []
    for number, given in enumerate(track(examples, "Checking"), 1):
        example = given if isinstance(given, Example) else Example(given)
        example = replace(example, args=_sampled(example.args), kwargs=_sampled(example.kwargs))
        op = example.op or rule.ops[0]
        if not isinstance(route := route_of(op), ExampleRoute):
            raise ConvkitError(f"The route {route.name} cannot run a single op.")
        with without_warnings():
            for form, source in _forms(route, op, example, number):
                trials += (Trial(number, form, *outcome) for outcome in _outcomes(rule, source, to, form == "as given"))
    if not (check := RuleCheck(rule, trials)).ok:
        raise RuleError(repr(check), check)
    return check


def _sampled(tree: Any, dtypes: Mapping[str, str] | None = None) -> Any:
    """With each tensor as a `Sample`, and these dtypes swapped."""
    if isinstance(tree, Mapping):
        return {name: _sampled(item, dtypes) for name, item in tree.items()}
    if isinstance(tree, (list, tuple)):
        return (tuple if isinstance(tree, tuple) else list)(_sampled(item, dtypes) for item in tree)
    if isinstance(tree, Sample):
        return replace(tree, dtype=(dtypes or {}).get(tree.dtype, tree.dtype))
    if dtypes is None and (isinstance(tree, np.ndarray) or hasattr(tree, "detach")):
        name = str(tree.dtype).rpartition(".")[2]
        return replace(literal(np.array(tree.tolist()).reshape(tuple(tree.shape)), name), shape=tuple(tree.shape))
    return tree


def _forms(route: ExampleRoute, op: str, example: Example, number: int) -> Iterator[tuple[str, Source]]:
    """The call as given, with dynamic sizes, and in each other dtype that the framework takes."""
    try:
        yield "as given", route.example_source(op, example)
    except Exception as error:  # a framework raises what it likes
        raise ConvkitError(f"Example {number} is no call of {op}: {first_line(error)}") from error
    held = {x.dtype for x in leaves([example.args, *example.kwargs.values()]) if isinstance(x, Sample)}
    floats = {name for name in held if is_float(np.dtype(name))}
    swaps = [dict.fromkeys(floats, other) for other in ("float32", "float16", "float64") if floats - {other}]
    swaps += [{"int64": "int32"}] if "int64" in held else []
    for swap in (None, *swaps):
        other = replace(example, args=_sampled(example.args, swap or {}), kwargs=_sampled(example.kwargs, swap or {}))
        try:
            source = route.example_source(op, other) if swap else route.dynamic_example_source(op, other)
            if source is None or not source.accepts(source.cases()[0].feeds):  # type: ignore[attr-defined]
                continue
        except Exception:
            continue
        yield f"in {next(iter(swap.values()))}" if swap else "with dynamic sizes", source


def _outcomes(rule: Rule, source: Source, to: str | None, every: bool) -> Iterator[tuple[int | None, str, str]]:
    first = api.map(source, to, rules=[rule])
    known = [opset for opset in first.route.opsets if opset >= (rule.since or 0)]
    opsets = known if every else [each for each in known if each in (known[0], 13, first.opset, known[-1])]
    for conversion in [first.remap(opset=opset) for opset in opsets] or [first]:
        if conversion.gaps:
            yield (
                conversion.opset,
                "wrong" if any(map(_is_fault, conversion.gaps)) else "refused",
                conversion.gaps[0].reason,
            )
        elif all(mapping.status != "custom" for mapping in conversion.mappings):
            ops = ", ".join(dict.fromkeys(mapping.node.op for mapping in conversion.mappings))
            yield conversion.opset, "refused", f"the rule is not used, as the call becomes {ops or 'no op'}"
        else:
            parity = api.verify(conversion)
            why = next((finding.message.partition("\n")[0] for finding in parity.findings if finding.fails), "")
            yield conversion.opset, "ok" if parity.ok else "wrong", why


def _is_fault(gap: Gap) -> bool:
    return any(words in gap.reason for words in _FAULTS)
