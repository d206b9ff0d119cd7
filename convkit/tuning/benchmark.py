"""`ck.benchmark`: the latency and size of a model in its own framework and of each of its conversions."""

from __future__ import annotations

import itertools
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from convkit.comparison.agreement import Agreement, score
from convkit.comparison.cases import resized, sizes_of
from convkit.ir.graph import Names, Tensors
from convkit.mapping.conversion import Conversion
from convkit.mapping.source import GraphSource
from convkit.report import markup
from convkit.runtimes.onnxruntime import OrtSession
from convkit.system.errors import ConvkitError, RunError
from convkit.system.progress import track
from convkit.tuning.text import aligned, short
from convkit.tuning.timing import Timing
from convkit.tuning.tuned import onnx_target, weight_bytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_BATCHES, _LENGTHS = (1, 4), (16, 64, 128)


@dataclass(frozen=True, repr=False)
class Benchmark:
    """What `benchmark` returns."""

    title: str
    timings: list[Timing]
    sizes: dict[str, int]
    """Bytes by variant: the source's weights, and each conversion's saved files."""
    notes: list[str]
    agreements: dict[str, Agreement]
    """Of each conversion with the source."""

    def plot(self) -> Figure:
        """Latency over length for each batch size, and the sizes."""
        from convkit.tuning.charts import benchmark_figure

        return benchmark_figure(self.timings, self.sizes)

    def _table(self) -> tuple[list[str], list[list[str]]]:
        shapes = list(dict.fromkeys((t.batch, t.length) for t in self.timings))
        times = {(t.variant, t.batch, t.length): f"{short(t.milliseconds)} ms" for t in self.timings}
        heads = ["×".join(str(size) for size in shape if size) or "example" for shape in shapes]
        rows = [
            [v, f"{short(size / 1e6)} MB", *(times[v, *shape] for shape in shapes), str(self.agreements.get(v, ""))]
            for v, size in self.sizes.items()
        ]
        return ["variant", "size", *heads, "agreement"], rows

    def __repr__(self) -> str:
        heads, rows = self._table()
        return "\n".join([self.title, *aligned([heads, *rows]), *self.notes])

    def _repr_html_(self) -> str:
        return markup.styled(markup.tag("p", self.title), markup.table(*self._table()), markup.notes(self.notes))


def benchmark(
    *conversions: Conversion | Iterable[Conversion] | Mapping[str, Conversion],
    batches: int | Sequence[int] | None = None,
    lengths: int | Sequence[int] | None = None,
    providers: Sequence[Any] | None = None,
    repeats: int = 5,
    inputs: Any = None,
) -> Benchmark:
    """Time conversions of one model, and the model itself, at each batch size and length.

    Give the conversions one by one, as a list, or as a dict by name. The variants take turns on
    the same number of threads, so that a busy machine slows them alike. Their agreement with the model
    is measured on `inputs`, or else on its example.
    """
    variants = _variants(conversions)
    source = next(iter(variants.values())).source
    assert isinstance(source, GraphSource)
    if not isinstance(repeats, Integral) or repeats < 1:
        raise ConvkitError(f"repeats must be a whole number of 1 or more, not {repeats!r}.")
    shapes = _shapes(source, batches, lengths)
    example = source.cases(inputs)[0].feeds
    threads = sys.modules["torch"].get_num_threads() if source.format == "torch" else 0
    timings, notes = [], []
    sizes = {source.format: weight_bytes(source.graph)}
    with tempfile.TemporaryDirectory(prefix="convkit-") as folder:
        sessions = {}
        for index, name in enumerate(track(list(variants), "Loading variants")):
            Path(folder, str(index)).mkdir()
            path = onnx_target(variants[name], "benchmark").write(Path(folder, str(index)))
            sizes[name] = sum(file.stat().st_size for file in path.parent.iterdir())
            sessions[name] = OrtSession(path, providers=providers, threads=threads)
        agreements = _agreements(source, sessions, example)
        for shape in track(list(shapes), "Timing"):
            feeds = shapes[shape]
            prepared = getattr(source, "prepared", None)
            runs = {name: partial(session.run, feeds) for name, session in sessions.items()}
            try:
                with prepared(feeds) if prepared else nullcontext(partial(source.run, feeds)) as original:
                    times = _take_turns({source.format: original} | runs, repeats)
            except RunError as error:
                notes.append(f"Batch {shape[0]}, length {shape[1]} was left out: {error}")
                continue
            timings += [Timing(name, *shape, statistics.median(ms), min(ms), max(ms)) for name, ms in times.items()]
        sessions.clear()
    if not timings:
        raise ConvkitError(f"{source.name} ran at none of the sizes. {notes[0]}")
    return Benchmark(
        f"{source.name}: median latency of {repeats} runs, by batch×length", timings, sizes, notes, agreements
    )


def _agreements(source: GraphSource, sessions: Mapping[str, OrtSession], feeds: Tensors) -> dict[str, Agreement]:
    reference, found = source.run(feeds), {}
    for variant, session in sessions.items():
        rows = zip(source.graph.output_names, reference, session.run(feeds), strict=True)
        found[variant] = Agreement.of([{name: score(name, theirs, ours, feeds) for name, theirs, ours in rows}])
    return found


def _variants(given: Sequence[Any]) -> dict[str, Conversion]:
    names, variants = Names(), dict[str, Conversion]()
    for item in given:
        items = list(item) if isinstance(item, (list, tuple)) else [item]
        for name, each in item.items() if isinstance(item, Mapping) else ((None, each) for each in items):
            onnx_target(each, "benchmark")
            if not variants:
                names.fresh(each.source.format)
            variants[names.fresh(str(name or getattr(each, "variant", "onnx")))] = each
    if not variants:
        raise ConvkitError("benchmark needs a conversion, as in ck.benchmark(conversion, ck.quantize(conversion)).")
    if len({repr(conversion.source.graph.inputs) for conversion in variants.values()}) > 1:
        raise ConvkitError("benchmark compares variants of one model, but these conversions take different inputs.")
    return variants


def _shapes(source: GraphSource, batches: Any, lengths: Any) -> dict[tuple[Any, Any], Tensors]:
    """Inputs by batch size and length. The length is the first input's only other dynamic axis."""
    inputs, example = source.graph.inputs, source.cases()[0].feeds
    first, *rest = (inputs[0].dims if inputs else None) or (None,)
    later = [dim for dim in rest if isinstance(dim, str)]
    axes = (first if isinstance(first, str) else None, later[-1] if len(later) == 1 or "sequence" in later else None)
    usual = (_BATCHES, _LENGTHS if axes[1] != "samples" else (16_000, 64_000))
    choices: list[Sequence[Any]] = []
    for what, axis, wanted, default in zip(("batch", "length"), axes, (batches, lengths), usual, strict=True):
        listed = list(wanted) if isinstance(wanted, Iterable) else [wanted]
        if wanted is not None and not (listed and all(isinstance(size, Integral) and int(size) > 0 for size in listed)):
            raise ConvkitError(f"A {what} must be a whole number of 1 or more; got {wanted!r}.")
        if wanted is not None and axis is None:
            raise ConvkitError(f"{source.name} has no dynamic {what} axis to vary. Its inputs are {inputs}.")
        choices.append([None] if axis is None else default if wanted is None else listed)
    shapes = {}
    for shape in itertools.product(*choices):
        sizes = sizes_of(inputs, example) | {axis: size for axis, size in zip(axes, shape, strict=True) if axis}
        settled = source.symbols.settle(sizes) if hasattr(source, "symbols") else None
        shapes[shape] = resized(inputs, example, settled or sizes)
    return shapes


def _take_turns(runs: Mapping[str, Callable[[], Any]], repeats: int) -> dict[str, list[float]]:
    """Milliseconds by variant. The first round warms up, and is not counted."""
    times: dict[str, list[float]] = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, run in runs.items():
            start = time.perf_counter()
            run()
            times[name].append((time.perf_counter() - start) * 1e3)
    return {name: measured[1:] for name, measured in times.items()}
