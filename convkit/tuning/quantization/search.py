"""What each layer's rounding does to the outputs, and the cheapest plan that reaches an agreement."""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Collection, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from convkit.comparison.agreement import Agreement, answers, score
from convkit.formats.onnx.target import OnnxTarget
from convkit.ir.graph import Graph, Node, Tensors, Value
from convkit.ir.passes import prune, substitute
from convkit.mapping.draft import Draft
from convkit.mapping.source import Case
from convkit.mapping.target import Runner
from convkit.system.errors import ConvkitError, RunError
from convkit.system.progress import stage, track
from convkit.tuning.quantization.mixing import EXACT, Mixer, Plan
from convkit.tuning.quantization.watching import Piece, computed, graph_of, in_order, some_rows

_ROWS, _CASES = 4, 4  # damage takes a run for each layer, so it is measured on this little


class Switchboard:
    """One session that holds each changed layer twice, so that any of them can be rounded alone."""

    def __init__(self, base: OnnxTarget, exact: Draft, rounded: Draft, layers: Collection[str]) -> None:
        source = base.source
        owned = [[*part.outputs] for part in base.parts] or [source.output_names]
        self._answers = [name for names in owned for name in answers(names)]  # here no part reads another's result
        self._source, self._switches, mappings = source, dict[str, Value](), []
        for plain, changed in zip(exact.mappings, rounded.mappings, strict=True):
            name, made = plain.node.name, {value for node in computed(plain.nodes) for value in node.outputs}
            outputs = tuple(exact.bound[v] for v in plain.node.outputs if exact.bound.get(v) in made)
            if name in layers and outputs:
                self._switches[name] = flag = Value(f"{name}/switch", np.dtype(bool), ())
                sides = {"then_branch": _branch(changed.nodes, outputs), "else_branch": _branch(plain.nodes, outputs)}
                plain = replace(plain, nodes=(Node(flag.name, "onnx.If", (flag,), sides, outputs),))
            mappings.append(plain)
        graph = graph_of(source, Draft(mappings, exact.bound))
        self._piece = Piece(replace(graph, inputs=[*graph.inputs, *self._switches.values()]), base.opset)

    def damage(self, groups: Sequence[Collection[str]], cases: Sequence[Tensors]) -> list[float]:
        """For each group of layers, the relative error of the answer when only these are rounded."""
        cases = [some_rows(self._source, feeds, slice(_ROWS)) for feeds in cases]
        references = [self._run((), feeds) for feeds in cases]

        def error(group: Collection[str]) -> float:
            runs = [(feeds, wanted, self._run(group, feeds)) for feeds, wanted in zip(cases, references, strict=True)]
            found = [0.0]
            for name in self._answers:
                scores = [score(name, wanted[name], got[name], feeds) for feeds, wanted, got in runs]
                scale = math.hypot(*(each.scale for each in scores))
                found.append(math.hypot(*(each.error for each in scores)) / (scale or 1))
            return max(found)

        return [error(group) for group in track(groups, "Measuring damage")]

    def _run(self, rounded: Collection[str], feeds: Tensors) -> Tensors:
        flags = [np.array(name in rounded) for name in self._switches]
        results = self._piece.run([*in_order(self._source, feeds), *flags])
        return dict(zip(self._source.output_names, results, strict=True))


def _branch(nodes: Sequence[Node], outputs: Sequence[Value]) -> Graph:
    """The nodes with values of their own."""
    graph = prune(Graph([], computed(nodes), list(outputs)))
    twins = {value: value.like(value.name) for node in graph.nodes for value in node.outputs}
    graph = substitute(graph, twins)
    return replace(graph, nodes=[replace(n, outputs=tuple(twins[v] for v in n.outputs)) for n in graph.nodes])


@dataclass(frozen=True)
class Search:
    """What a search for `min_agreement` found."""

    fitted: Agreement
    """On the examples that chose the ranges and the mix."""
    held_out: Agreement
    """On the other examples."""
    changes: int
    """How many steps towards float32 it took from the default."""


def search(
    mixer: Mixer,
    build: Callable[[Plan], OnnxTarget],
    base: OnnxTarget,
    halves: tuple[Sequence[Case], Sequence[Case]],
    wanted: float,
    prefer: str,
) -> tuple[Plan, Search]:
    """Take the fewest of the changes that mend most for their cost. The second half only accepts or rejects."""
    names = base.source.output_names

    def outputs(target: OnnxTarget, cases: Sequence[Case]) -> list[Tensors]:
        with closing(target.runner()) as runner:
            results = (dict(zip(names, runner.run(_chained(runner, case.feeds)), strict=True)) for case in cases)
            return [{name: each[name] for name in answers(names)} for each in results]

    references = [outputs(base, half) for half in halves]
    moves: list[tuple[Any, str]] = []

    def plan_at(count: int) -> Plan:
        return mixer.plan | dict(moves[:count])

    @cache
    def agreement(count: int, half: int) -> Agreement:
        with stage(f"Trying {count} changes"):
            rows = zip(halves[half], references[half], outputs(build(plan_at(count)), halves[half]), strict=True)
            return Agreement.of({n: score(n, theirs[n], ours[n], c.feeds) for n in theirs} for c, theirs, ours in rows)

    def reaches(count: int, half: int) -> bool:
        return agreement(count, half).value >= wanted

    count = 0
    if not (reaches(0, 0) and reaches(0, 1)):
        moves += _moves(mixer, base, halves[0], prefer)[:-1]  # the last would leave nothing quantized
        low, count = (-1, 0) if reaches(0, 0) else (0, len(moves))
        while count - low > 1:
            middle = (low + count) // 2
            low, count = (low, middle) if reaches(middle, 0) else (middle, count)
        while not (reaches(count, 0) and reaches(count, 1)):
            if count == len(moves):
                best = min(agreement(count, 0), agreement(count, 1), key=lambda each: each.value)
                raise ConvkitError(
                    f"No mix reaches min_agreement={wanted:g}. With all but the least harmful layer in float32, "
                    f"the agreement is still {best.value:.6g} ({best.terms}). Ask for less, or keep the float model."
                )
            count = min(len(moves), count + max(1, len(moves) // 16, count // 3))
    return plan_at(count), Search(agreement(count, 0), agreement(count, 1), count)


def _chained(runner: Runner, feeds: Tensors) -> Tensors:
    """A decoder reads what its own encoder makes, as it does in use."""
    if not runner.target.parts or "encoder_hidden_states" not in feeds:
        return feeds
    states = runner.run_part("encoder", feeds)["last_hidden_state"]
    return feeds | {"encoder_hidden_states": states} if states.shape == feeds["encoder_hidden_states"].shape else feeds


def _moves(mixer: Mixer, base: OnnxTarget, cases: Sequence[Case], prefer: str) -> list[tuple[Any, str]]:
    """Every step up a ladder, in the order of the damage that it takes away for its bytes or its time."""
    units = [unit for unit, scheme in mixer.plan.items() if scheme != EXACT]
    draft, schemes = mixer.draft(mixer.plan)
    board = Switchboard(base, mixer.exact, draft, schemes)
    try:
        damage = board.damage([mixer.layers(unit) for unit in units], [case.feeds for case in cases[:_CASES]])
    except RunError as error:
        raise ConvkitError(f"Cannot measure what each layer's rounding does: {error}") from error
    queues = []
    for unit, harm in zip(units, damage, strict=True):
        ladder = mixer.ladder(unit)
        ladder = ladder[[rung.scheme for rung in ladder].index(mixer.plan[unit]) :]
        queue, worth = [], math.inf
        for lower, upper in itertools.pairwise(ladder):
            cost = upper.size - lower.size if prefer == "size" else upper.time - lower.time
            least = 0.02 * (lower.size if prefer == "size" else lower.time)
            worth = min(worth, harm**2 * (lower.noise - upper.noise) / ladder[0].noise / max(cost, least, 1))
            queue.append((worth, unit, upper.scheme))
        queues.append(queue)
    return [(unit, scheme) for _, unit, scheme in heapq.merge(*queues, key=lambda move: -move[0])]
