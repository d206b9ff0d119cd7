"""Checks as nodes of a captured graph: the graph, and a file made of it, stop where an assumption is broken."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from convkit.formats.torch.reader import Reader, rewired, unmarked
from convkit.ir.assumption import PREFIX, Assumption
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.origin import Origin
from convkit.ir.wiring import Wiring
from convkit.system.errors import AssumptionError

_LIBRARY = torch.library.Library("convkit", "FRAGMENT")
_LIBRARY.define("assume(Tensor flag, bool expected, str text) -> Tensor")
_LIBRARY.define("after(Tensor x, Tensor gate) -> Tensor")
ASSUME, AFTER = torch.ops.convkit.assume.default, torch.ops.convkit.after.default


def assume(flag: Any, expected: bool, text: str) -> torch.Tensor:
    """What a check does in torch. `flag` is a tensor or a number."""
    if bool(flag) != expected:
        raise AssumptionError(f"{PREFIX}: {text}")
    return torch.ones(1, dtype=torch.int64)


_LIBRARY.impl("assume", assume, "CompositeExplicitAutograd")
_LIBRARY.impl("after", lambda x, gate: x.clone(), "CompositeExplicitAutograd")
torch.library.register_fake("convkit::assume", lambda flag, *_: flag.new_empty(1, dtype=torch.int64), lib=_LIBRARY)
torch.library.register_fake("convkit::after", lambda x, gate: torch.empty_like(x), lib=_LIBRARY)


def with_check(
    graph: Graph, reader: Reader, expected: bool, assumption: Assumption, results: int, late: bool = False
) -> Graph:
    """`graph`, stopping unless its last output is as `expected`. All but the first `results` outputs are flags.

    Every tensor that is still needed passes through the check, so that no later op can fail first, with no
    name. So does the smallest result, in case that they need none of those tensors.
    """
    wiring = Wiring(graph.nodes)
    flag = unmarked(graph.outputs[-1], wiring)
    before, later = _split(graph, wiring, graph.outputs[results:], late)
    origin = replace(assumption.origin, module=wiring.maker[flag].origin.module if flag in wiring.maker else "")
    gate = Value(reader.names.fresh("assume"), np.dtype(np.int64), (1,))
    before.append(reader.call(ASSUME, (flag, expected, str(assumption)), [gate], origin))
    reader.assumptions[gate.name] = replace(assumption, origin=origin, node=gate.name)
    ready = {*graph.inputs, *(value for node in before for value in node.outputs)}
    needed = dict.fromkeys(value for node in later for value in node.inputs if value in ready and _passes(value))
    gated = [_after(reader, value, gate, origin) for value in needed]
    swaps = {node.args[0]: node.outputs[0] for node in gated}
    nodes, outputs = [*before, *gated, *(rewired(node, swaps) for node in later)], list(graph.outputs)
    index = min(range(results), key=lambda index: _cost(outputs[index]))
    nodes.append(_after(reader, outputs[index], gate, origin))
    outputs[index] = nodes[-1].outputs[0]
    return replace(graph, nodes=nodes, outputs=outputs)


def _split(graph: Graph, wiring: Wiring, flags: list[Value], late: bool) -> tuple[list[Node], list[Node]]:
    """The nodes up to the last of the flags, and the rest. A `late` flag moves before the op that needed it."""
    end = max((wiring.position[wiring.maker[flag]] + 1 for flag in flags if flag in wiring.maker), default=0)
    before, later = graph.nodes[:end], graph.nodes[end:]
    if late:
        cone = set(wiring.before(flags, lambda _: False)[0])
        ops = [i for i, node in enumerate(before) if any(value.kind != "number" for value in node.outputs)]
        moved = [node for node in before[ops[-1] :] if node not in cone] if ops else []
        before, later = [node for node in before if node not in moved], moved + later
    return before, later


def _passes(value: Value) -> bool:
    return value.kind in ("tensor", "complex") and value.dims is not None


def _cost(value: Value) -> tuple[bool, bool, int, int]:
    sizes = value.dims or ()
    fixed = [size for size in sizes if isinstance(size, int)]
    return value.kind == "sequence", 0 in fixed, len(sizes) - len(fixed), math.prod(fixed)


def _after(reader: Reader, value: Value, gate: Value, origin: Origin) -> Node:
    return reader.call(AFTER, (value, gate), [reader.twin(value, "after")], origin)
