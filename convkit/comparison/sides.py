"""Any two models as a pairing: a source or a conversion as the second side, and the pairing that suits the two."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from convkit.comparison import verification
from convkit.comparison.by_likeness import ByLikeness, differ_in_quantization
from convkit.comparison.by_name import ByName, are_twins
from convkit.comparison.by_outputs import ByOutputs, Comparison
from convkit.comparison.by_value import ByValue
from convkit.comparison.cases import as_feeds
from convkit.comparison.foreign import Candidate, Foreign, Known, Layered
from convkit.comparison.options import VerifyOptions
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.mapping.conversion import Conversion
from convkit.mapping.source import GraphSource
from convkit.mapping.target import GraphTarget
from convkit.runtimes.runtime import RunOptions, Runtime, Session
from convkit.system.errors import ConvkitError


def compare(source: GraphSource, candidate: Candidate, options: VerifyOptions, runtime: Runtime) -> Comparison:
    """The parity of two models, of which neither was made from the other."""
    foreign = Foreign(
        candidate, source.graph, runtime, RunOptions(providers=options.providers, winograd=options.winograd)
    )
    kind = ByOutputs
    if isinstance(candidate, Layered) and source.graph.nodes:
        if differ_in_quantization(source.graph, candidate.graph, of_one_format=source.format == candidate.format):
            pairing = ByLikeness(source, foreign, options, runtime)
            return verification.compare(pairing, options, pairing.result)
        kind = ByName if are_twins(source, foreign) else ByValue
    return verification.compare(kind(source, foreign, options, runtime), options, Comparison)


def borrow_example(source: Any, other: Candidate) -> None:
    """Let an ONNX file start from the other side's example, which may be a real one, if it takes that."""
    lender = getattr(other.given, "source", None) or getattr(other, "source", None)
    if isinstance(lender, GraphSource):
        with suppress(ConvkitError):
            example, inputs = lender.cases()[0].feeds, source.graph.inputs
            feeds = as_feeds(inputs, example if example.keys() == {v.name for v in inputs} else tuple(example.values()))
            source.example = feeds if source.accepts(feeds) else None


@dataclass(frozen=True)
class _Call(Session):
    """Something that gives all the outputs of a graph, as a session."""

    function: Callable[[Tensors], list[Any]]
    names: list[str]
    release: Callable[[], None] = lambda: None

    def run(self, feeds: Tensors, outputs: Sequence[str]) -> list[Any]:
        results = dict(zip(self.names, self.function(feeds), strict=True))
        return [results[name] for name in outputs]

    def close(self) -> None:
        self.release()


class Converted(Candidate):
    """A conversion whose file shows no layers."""

    def __init__(self, conversion: Conversion) -> None:
        assert isinstance(conversion.target, GraphTarget)
        target, graph = conversion.target, conversion.source.graph
        super().__init__(
            conversion, conversion.title, Graph(graph.inputs, [], graph.outputs, graph.output_names), conversion.files
        )
        self.target, self.format, self.runtime, self.precision = target, target.format, target.runtime, target.precision

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        runner = self.target.runner(runtime, options)
        return _Call(lambda feeds: runner.run(feeds, optimize=options.optimize), self.graph.output_names, runner.close)

    def require_unchanged(self) -> None:
        self.given.require_complete()


class _Framework(Runtime):
    """What runs a source. It opens the source itself, which needs no file."""

    def __init__(self, format: str) -> None:
        self.name = self.format = format

    def open(self, path: Any, options: RunOptions) -> Session:
        return _Call(path.run, path.graph.output_names)


class Running(Candidate):
    """A source in its own framework."""

    def __init__(self, source: GraphSource, given: Any) -> None:
        super().__init__(given, source.name, source.graph, source.files)
        self.source, self.format, self.runtime = source, source.format, _Framework(source.format)

    def open(self, runtime: Runtime, options: RunOptions) -> Session:
        return runtime.open(self.source, options)  # type: ignore[arg-type]

    def require_unchanged(self) -> None:
        self.source.require_unchanged()


class Resuming(Running, Layered):
    """A source that can go on from inner values."""

    def compute(
        self, nodes: Sequence[Node], outputs: Sequence[Value], given: Known, runtime: Runtime, options: RunOptions
    ) -> list[Any]:
        made: Tensors = {}
        for node in nodes:
            read = {
                v.name: given[v] if v in given else made[v.name] for v in node.inputs if v in given or v.name in made
            }
            made |= self.source.trace(read, {value.name for value in node.outputs})
        return [made.get(value.name) for value in outputs]
