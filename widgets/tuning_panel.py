"""Fuse, quantize and time the conversion on show."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import anywidget
import ipywidgets as w
import traitlets as t

import convkit as ck
from convkit import menu
from convkit.recipe.result import Recipe, Result, Step
from convkit.report import figures, markup
from convkit.widgets.panel import Panel, asset, button, evaluate, field, html, offer, reveal, row
from convkit.widgets.state import Entry

_CPU = "CPUExecutionProvider"
_PLACE = "tune"


class VariantPlot(anywidget.AnyWidget):
    """Agreement against size and latency. `figure` holds a point for each variant, and a click selects one."""

    _esm = asset("elements.js") + asset("variant_plot.js")
    figure = t.Dict().tag(sync=True)
    selected = t.Unicode().tag(sync=True)


class TuningPanel(Panel):
    """A variant is the latest result of its kind in the history, so its settings stay with it."""

    def __init__(self, state: Any = None) -> None:
        super().__init__(state, "Optimize, quantize, benchmark", "ck-tuning")
        self.variants: dict[str, ck.Conversion] = {}
        self.result: Any = None
        """The last benchmark, for as long as the variants are those that it timed."""
        self._results: dict[str, Result] = {}
        self._timed: tuple[dict[str, ck.Conversion], list[str]] = {}, []
        self._shown: Recipe | None = None
        self.variant, self.provider = w.Dropdown(), w.Dropdown(options=[_CPU])
        self.mode = w.Dropdown(options=["int8", "int4", "fp16"])
        self.calibration, self.min_agreement = w.Text(placeholder="a list of examples"), w.Text(placeholder="0.99")
        self.plot = VariantPlot()
        self.exclude = w.Text(placeholder="layers, modules or patterns, such as *.output.dense")
        self.batches, self.lengths = w.Text(placeholder="1, 4"), w.Text(placeholder="16, 64, 128")
        self.optimize_button = button("Optimize", self.optimize)
        self.quantize_button = button("Quantize", self.quantize)
        self.worst_button = button("Exclude the worst", self.exclude_worst)
        self.benchmark_button = button("Benchmark", self.benchmark)
        self.summary, self.chart = html(), html().add_class("ck-figure")
        precision, kept = field("Precision", self.mode, "80px"), field("Keep in float32", self.exclude)
        examples, least = field("Calibration", self.calibration), field("Least agreement", self.min_agreement, "110px")
        self._controls = [
            row(field("Variant on show", self.variant), field("Provider", self.provider), self.optimize_button),
            row(precision, examples, least, self.quantize_button),
            row(kept, self.worst_button),
            row(field("Batch sizes", self.batches), field("Lengths", self.lengths), self.benchmark_button),
        ]
        self.fill(*self._controls, *self.activity(), self.message(_PLACE), self.plot, self.chart, self.summary)
        self.on_edit(lambda: self._choose(self.variant.value), self.variant)
        self.on_edit(lambda: self._choose(self.plot.selected), self.plot, trait="selected")
        self.on_edit(self._use_provider, self.provider)
        self.follow(self._refresh, "entry", "busy")

    def optimize(self) -> None:
        """Fuse the plain conversion, and verify the result."""
        self._make("Optimizing", lambda: [("optimize", {})])

    def quantize(self) -> None:
        """Quantize the float32 variant behind the one on show, and verify the result."""
        steps = self.state.result.recipe.tuning if self.state.result else ()
        before, typed = dict(steps).get("quantize", {}), self.calibration.value.strip()
        is_kept, least = typed == _given(before), self.min_agreement.value.strip()
        chosen = {"mode": self.mode.value, "exclude": _items(self.exclude) or None}

        def make() -> list[Step]:
            examples = before.get("calibration") if is_kept else evaluate(typed, "Calibration")
            examples = list(examples) if isinstance(examples, (list, Iterator)) and not is_kept else examples
            asked = {**before, **chosen, "calibration": examples, "min_agreement": _share(least)}
            keywords = {n: x for n, x in asked.items() if x is not None and (least or n != "prefer")}
            return [*(step for step in steps if step[0] != "quantize"), ("quantize", keywords)]

        self._make("Quantizing", make, "" if is_kept else typed)

    def exclude_worst(self) -> None:
        """Add the most damaging layer to those kept in float32, and quantize again."""
        for layer in getattr(self.state.parity, "ranking", [])[:1]:
            self._show_settings()
            self.exclude.value = ", ".join([*_items(self.exclude), layer.name])
            self.quantize()

    def benchmark(self) -> None:
        """Time the source and every variant."""
        variants, providers = dict(self.variants), self._providers()
        inputs = self.state.result.recipe.verify.get("inputs") if self.state.result else None

        def work() -> None:
            batches, lengths = _numbers("Batch sizes", self.batches), _numbers("Lengths", self.lengths)
            result = ck.benchmark(variants, batches=batches, lengths=lengths, providers=providers, inputs=inputs)
            chart = result._repr_html_() + figures.svg(result.plot())
            self.result, self._timed, self.chart.value = result, (variants, providers), chart

        self.state.run("Benchmarking", work, _PLACE)

    def _make(self, label: str, make: Callable[[], list[Step]], calibration: str = "") -> None:
        """A variant keeps its own tolerance. A new one starts with that of the variant which it is made from."""
        known = {_kind(result.recipe.tuning): result.recipe for result in self._results.values()}

        def edit(recipe: Recipe) -> Recipe:
            steps = make()
            own = next(
                (known[kind] for end in range(len(steps), -1, -1) if (kind := _kind(steps[:end])) in known), None
            )
            bounds = {name: own and own.verify.get(name) for name in ("rtol", "atol")}
            typed = {**recipe.typed, "calibration": calibration}
            return replace(recipe, tuning=tuple(steps), typed=typed).changed("verify", **bounds)

        self.state.change(label, edit, _PLACE)

    def _providers(self) -> list[str]:
        return list(dict.fromkeys([self.provider.value or _CPU, _CPU]))

    def _use_provider(self) -> None:
        providers = None if self.provider.value == _CPU else self._providers()
        self.state.change("Verifying", lambda recipe: recipe.changed("verify", providers=providers), _PLACE)

    def _choose(self, name: str) -> None:
        if (result := self._results.get(name)) is None:
            return
        if entry := next((entry for entry in self.state.history if entry.result is result), None):
            self.state.go_back(entry.number)
        else:
            self.state.change("Verifying", lambda recipe: result.recipe, _PLACE)

    def _refresh(self) -> None:
        state, result = self.state, self.state.result
        conversion = result.converted if result else None
        usable = menu.can_tune(conversion)
        self._results = _variants(result, state.history) if result and usable else {}
        self.variants = {name: each.converted for name, each in self._results.items() if each.converted}
        offer(self.variant, [(name, name) for name in self.variants], conversion and _name(conversion))
        reveal(self._controls, usable)
        ranked = bool(getattr(state.parity, "ranking", None))
        for control in (self.variant, self.provider, self.optimize_button, self.quantize_button, self.benchmark_button):
            control.disabled = state.busy
        self.worst_button.disabled = state.busy or not ranked
        if result and usable and not state.busy:
            provider = next(iter(result.recipe.verify.get("providers") or [_CPU]))
            offer(self.provider, [(name, name) for name in menu.providers()], provider)
        if (result and result.recipe) is not self._shown:
            self._show_settings()
        timed, providers = self._timed
        if providers != self._providers() or any(self.variants.get(name) is not each for name, each in timed.items()):
            self.result, self._timed, self.chart.value = None, ({}, []), ""
        self._draw()
        shown = [conversion if result and result.recipe.tuning else None, state.parity if ranked else None]
        advice = markup.empty("Convert a model to ONNX, with no unmapped op, to fuse, quantize and time it here.")
        summary = markup.join(each.html() for each in shown if each is not None)
        self.summary.value = str(summary if usable else advice)

    def _draw(self) -> None:
        """A variant is plotted once it was verified or timed. Its latency is that at the largest size timed."""
        timed, points, terms = self.result, [], "agreement"
        latest = {timing.variant: timing for timing in timed.timings} if timed else {}
        for name, result in self._results.items():
            measured = timed.agreements.get(name) if timed else None
            if found := result.parity.task_agreement if result.parity is not None else measured:
                size, terms = menu.megabytes(self.variants[name]), found.terms or terms
                point = {"name": name, "agreement": found.value, "text": str(found), "size": size}
                points.append(point | {"latency": latest[name].milliseconds if name in latest else None})
        sizes = next(("×".join(str(n) for n in (each.batch, each.length) if n) for each in latest.values()), "")
        self.plot.figure = {"points": points, "terms": terms, "timed": f" at {sizes}" if sizes else ""}
        self.plot.selected = self.variant.value or ""
        reveal(self.plot, len(self.variants) > 1 and bool(points))

    def _show_settings(self) -> None:
        self._shown = self.state.result.recipe if self.state.result else None
        settings = dict(self._shown.tuning).get("quantize", {}) if self._shown else {}
        self.mode.value, self.exclude.value = settings.get("mode", "int8"), ", ".join(settings.get("exclude", ()))
        self.min_agreement.value = str(settings.get("min_agreement", ""))
        typed = self._shown.typed.get("calibration") if self._shown and "calibration" in settings else ""
        self.calibration.value = typed or _given(settings)


def _variants(shown: Result, history: tuple[Entry, ...]) -> dict[str, Result]:
    """The latest result of each kind that was tuned from the same plain conversion as `shown`."""
    found = {}
    for done, conversion in enumerate(shown.chain):  # a conversion that was tuned in a cell brings its own
        recipe = replace(shown.recipe, tuning=shown.recipe.tuning[:done]).changed("verify", rtol=None, atol=None)
        found[_name(conversion)] = Result(recipe, shown.source, conversion)
    for result in (*(entry.result for entry in history), shown):
        if result.converted and result.chain[0] is shown.chain[0]:
            found[_name(result.converted)] = result
    return found


def _name(conversion: ck.Conversion) -> str:
    return getattr(conversion, "variant", conversion.target.format)


def _kind(steps: Any) -> tuple[str, ...]:
    return tuple(keywords.get("mode", "int8") if step == "quantize" else step for step, keywords in steps)


def _given(settings: Mapping[str, Any]) -> str:
    """What stands in the field for examples that a cell gave."""
    return "(as given in a cell)" if "calibration" in settings else ""


def _share(text: str) -> float | None:
    try:
        return (float(text[:-1]) / 100 if text.endswith("%") else float(text)) if text else None
    except ValueError:
        raise ck.ConvkitError(f"“Least agreement” takes a number, such as 0.99; not {text}.") from None


def _items(control: w.Text) -> list[str]:
    return str(control.value).replace(",", " ").split()


def _numbers(title: str, control: w.Text) -> list[int] | None:
    if not all(item.isdecimal() for item in _items(control)):
        raise ck.ConvkitError(f"“{title}” takes whole numbers, such as {control.placeholder}; not {control.value}.")
    return [int(item) for item in _items(control)] or None
