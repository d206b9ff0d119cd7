"""Fuse, quantize and time the conversion on show."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import ipywidgets as w
from markupsafe import Markup

import convkit as ck
from convkit.report import figures, markup
from convkit.widgets.panel import Activity, Panel, button, field, html, reveal, row
from convkit.widgets.state import State

_CPU = "CPUExecutionProvider"
_PLAIN = "onnx"


class TuningPanel(Panel):
    """Each result is a variant of the conversion. The one that is chosen is what the other panels show and save."""

    def __init__(self, state: Any = None) -> None:
        super().__init__(state, "Optimize, quantize, benchmark", "ck-tuning")
        self.variants: dict[str, ck.Conversion] = {}
        self.result: Any = None
        """The last benchmark."""
        self._parities: dict[str, ck.Parity] = {}
        self._syncing = False
        self.variant, self.provider = w.Dropdown(), w.Dropdown(options=[_CPU])
        self.mode = w.Dropdown(options=["int8", "fp16"])
        self.exclude = w.Text(placeholder="layers, modules or patterns, such as *.output.dense")
        self.batches, self.lengths = w.Text(placeholder="1, 4"), w.Text(placeholder="16, 64, 128")
        self.optimize_button = button("Optimize", self.optimize)
        self.quantize_button = button("Quantize", self.quantize)
        self.worst_button = button("Exclude the worst", self.exclude_worst)
        self.benchmark_button = button("Benchmark", self.benchmark)
        self.summary, self.chart = html(), html().add_class("ck-figure")
        self._controls = [
            row(field("Variant on show", self.variant), field("Provider", self.provider), self.optimize_button),
            row(
                field("Precision", self.mode, "110px"),
                field("Keep in float32", self.exclude),
                self.quantize_button,
                self.worst_button,
            ),
            row(field("Batch sizes", self.batches), field("Lengths", self.lengths), self.benchmark_button),
        ]
        # In a Workbench, the picker shows the progress.
        activity = [] if isinstance(state, State) else [Activity(self.state)]
        self.fill(*self._controls, *activity, self.summary, self.chart)
        self.variant.observe(self._choose, "value")
        self.provider.observe(lambda change: self._pass_provider(), "value")
        self.follow(self._refresh, "conversion", "parity", "busy")

    def optimize(self) -> None:
        """Fuse the plain conversion, and verify the result."""
        self._make("Optimizing", lambda: ck.optimize(self.variants[_PLAIN]))

    def quantize(self) -> None:
        """Quantize the float32 variant behind the one on show, and verify the result."""
        conversion, mode, exclude = self.state.conversion, self.mode.value, _items(self.exclude)
        if conversion is not None:
            self._make("Quantizing", lambda: ck.quantize(conversion, mode, exclude))

    def exclude_worst(self) -> None:
        """Add the most damaging layer to those kept in float32, and quantize again."""
        for layer in getattr(self.state.parity, "ranking", [])[:1]:
            self.exclude.value = ", ".join([*_items(self.exclude), layer.name])
            self.mode.value = self.variant.value.split()[-1]
            self.quantize()

    def benchmark(self) -> None:
        """Time the source and every variant."""

        def work() -> None:
            batches, lengths = _numbers(self.batches), _numbers(self.lengths)
            self.result = ck.benchmark(
                dict(self.variants), batches=batches, lengths=lengths, providers=self._providers()
            )
            self.chart.value = figures.svg(self.result.plot()) + self.result._repr_html_()

        self.state.run("Benchmarking", work)

    def _make(self, label: str, make: Callable[[], ck.Conversion]) -> None:
        def work() -> None:
            conversion = make()
            self.state.show(conversion)
            self.state.show(conversion, ck.verify(conversion, **self.state.verify_options))

        self.state.run(label, work)

    def _providers(self) -> list[str]:
        return list(dict.fromkeys([self.provider.value, _CPU]))

    def _pass_provider(self) -> None:
        """Only onnxruntime takes providers, so other targets must not be given any."""
        self.state.verify_options.pop("providers", None)
        if self.variants and self.provider.value != _CPU:
            self.state.verify_options["providers"] = self._providers()

    def _choose(self, change: Any) -> None:
        if not self._syncing and change.new in self.variants:
            self.state.show(self.variants[change.new], self._parities.get(change.new))

    def _refresh(self) -> None:
        conversion, parity = self.state.conversion, self.state.parity
        usable = conversion is not None and conversion.target.format == "onnx" and not conversion.gaps
        self._remember(conversion if usable else None)
        self._pass_provider()
        reveal(self._controls, usable)
        ranked = bool(getattr(parity, "ranking", None))
        for control in (self.variant, self.optimize_button, self.quantize_button, self.benchmark_button):
            control.disabled = self.state.busy
        self.worst_button.disabled = self.state.busy or not ranked
        if conversion is None or not usable:
            advice = "Convert a model to ONNX, with no unmapped op, to fuse, quantize and time it here."
            self.summary.value = str(markup.empty(advice))
            return
        shown: list[Any] = [conversion] * (self.variant.value != _PLAIN) + [parity] * ranked
        self.summary.value = str(markup.join(Markup(each._repr_html_()) for each in shown))

    def _remember(self, conversion: ck.Conversion | None) -> None:
        """Keep the variants of the conversion on show, and let go of those of any other."""
        chain = [conversion] if conversion else []
        while chain and hasattr(chain[0], "base"):
            chain.insert(0, chain[0].base)
        if not chain or self.variants.get(_PLAIN) is not chain[0]:
            self.variants, self._parities, self.result, self.chart.value = {}, {}, None, ""
        name = None
        for each in chain:
            name = getattr(each, "variant", _PLAIN)
            if self.variants.get(name) is not each:
                self.variants[name] = each
                self._parities.pop(name, None)
        if name and self.state.parity is not None and self.state.parity.conversion is conversion:
            self._parities[name] = self.state.parity
        self._syncing = True
        self.variant.options = list(self.variants)
        self.variant.value = name
        self._syncing = False
        if chain and len(self.provider.options) == 1:
            import onnxruntime  # here, so that an empty panel opens at once

            # Azure's provider calls a remote service, and runs no model itself.
            offered = [name for name in onnxruntime.get_available_providers() if not name.startswith("Azure")]
            self.provider.options = list(dict.fromkeys([_CPU, *offered]))


def _items(control: w.Text) -> list[str]:
    return str(control.value).replace(",", " ").split()


def _numbers(control: w.Text) -> list[int] | None:
    if not all(item.isdecimal() for item in _items(control)):
        raise ck.ConvkitError(f"Sizes are whole numbers, such as {control.placeholder}; got {control.value}.")
    return [int(item) for item in _items(control)] or None
