"""Cut a long PIR program into stages that Paddle runs one after another.

The time that Paddle takes to prepare a program grows almost with the cube of its length.
"""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from convkit.formats.paddle.pir import input_op

LONG = 1000
"""A graph of more nodes than this runs in stages."""
_STAGE = 300  # ops
_STATISTICS_ONLY = ("1.batch_norm_", "1.rnn_")


@dataclass(frozen=True)
class Stage:
    """A program of its own. Its inputs and outputs are named after values of the whole."""

    program: bytes
    parameters: set[str]
    inputs: list[str]
    outputs: list[str]


def in_stages(data: bytes) -> tuple[list[Stage], list[str]] | None:
    """The stages, and the names of the program's outputs; None if an op changes a value in place."""
    document = json.loads(data)
    block = document["program"]["regions"][0]["blocks"][0]
    everything = block["ops"]
    if any(_in_place(op) for top in everything for op in _walk(top)):
        return None
    parameters = {op["O"]["%"]: op for op in everything if op["#"] == "p"}
    types = {result["%"]: result.get("TT") for op in everything if op["#"] != "p" for result in op["O"]}
    names = {op["O"][0]["%"]: _setting(op, "name") for op in everything if op["#"] == "1.data"}
    names = {identity: f"convkit_value_{identity}" for identity in types} | names
    fetches = sorted((op for op in everything if op["#"] == "1.fetch"), key=lambda op: _setting(op, "col"))
    wanted = [op["I"][0]["%"] for op in fetches]
    if not parameters.keys().isdisjoint(wanted):
        return None
    ops = [op for op in everything if op["#"] not in ("p", "1.data", "1.fetch")]
    last_read = {identity: index for index, op in enumerate(ops) for identity in _reads(op)}
    last_read |= dict.fromkeys(wanted, len(ops))
    stages = []
    for start, end in _spans(ops, last_read):
        read = dict.fromkeys(identity for op in ops[start:end] for identity in _reads(op))
        made = dict.fromkeys(result["%"] for op in ops[start:end] for result in op["O"])
        stored = [parameters[identity] for identity in read if identity in parameters]
        inputs = [identity for identity in read if identity in types and identity not in made]
        outputs = [identity for identity in made if last_read.get(identity, 0) >= end]
        feeding = [input_op(identity, names[identity], types[identity]) for identity in inputs]
        fetching = [_fetch(identity, column, types[identity]) for column, identity in enumerate(outputs)]
        block["ops"] = stored + feeding + ops[start:end] + fetching
        sides = ([names[identity] for identity in side] for side in (inputs, outputs))
        if outputs:
            stages.append(Stage(json.dumps(document).encode(), {op["A"][3] for op in stored}, *sides))
    return stages, [names[identity] for identity in wanted]


def _spans(ops: list[Any], last_read: dict[int, int]) -> Iterator[tuple[int, int]]:
    """Only tensors can pass from stage to stage, so no cut falls where a list or an array is still needed."""
    start = held = 0
    for index, op in enumerate(ops):
        for result in op["O"]:
            if not (result.get("TT") or {}).get("#", "").endswith("t_dtensor"):
                held = max(held, last_read.get(result["%"], 0))
        if index + 1 == len(ops) or (index + 1 - start >= _STAGE and index >= held):
            yield start, index + 1
            start = index + 1


def _walk(op: Any) -> Iterator[Any]:
    yield op
    for block in (block for region in op.get("regions", ()) for block in region["blocks"]):
        for inner in block["ops"]:
            yield from _walk(inner)


def _reads(op: Any) -> list[int]:
    return [operand["%"] for each in _walk(op) for operand in each.get("I", ()) if operand["%"]]


def _in_place(op: Any) -> bool:
    return op["#"] == "1.array_pop" or (op["#"].endswith("_") and op["#"] not in _STATISTICS_ONLY)


def _setting(op: Any, name: str) -> Any:
    return next(item["AT"]["D"] for item in op["A"] if item["N"] == name)


def _op(kind: str, operands: list[int], result: dict[str, Any], **settings: tuple[str, Any]) -> dict[str, Any]:
    listed = [{"N": name, "AT": {"#": tag, "D": value}} for name, (tag, value) in settings.items()]
    return {"#": kind, "A": listed, "I": [{"%": each} for each in operands], "O": [result], "OA": []}


def _fetch(identity: int, column: int, kind: Any) -> dict[str, Any]:
    result = {"%": (1 << 29) + column, "TT": kind}
    return _op("1.fetch", [identity], result, name=("0.a_str", f"convkit_stage_{column}"), col=("0.a_i32", column))
