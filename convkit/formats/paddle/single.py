"""A model that is one call of an op, built by Paddle in either format, for examples and the playground."""

from __future__ import annotations

from typing import Any

import numpy as np

from convkit.formats.paddle import lod
from convkit.formats.paddle.model import parse_model
from convkit.formats.paddle.reference import call_paddle
from convkit.formats.paddle.signatures import PREFIX, Signature, legacy_signature, signature
from convkit.formats.paddle.source import PaddleSource
from convkit.ir.graph import Value, leaves
from convkit.mapping.examples import Example, Sample
from convkit.system.errors import ConvkitError

SCRIPTED = {"if", "while", "select_input", "create_array", "array_write", "array_read", "array_length"}
SCRIPTED |= {"array_to_tensor", "array_pop", "slice_array_dense"}
"""Ops that cannot stand alone. Their examples are the inputs of a small program around them."""
_AROUND_SEQUENCES = ("sequence_pad", "sequence_unpad")
"""Paddle 3 no longer runs these. They stand at the two ends of any model on sequences."""


def forms(op: str, example: Example) -> dict[str, Signature | None]:
    """The formats, `pir` and `legacy`, that can hold the example, each with its spelling of the op."""
    name = op.removeprefix(PREFIX)
    main = signature(name)
    if (main or legacy_signature(name)) is None and name not in SCRIPTED:
        raise ConvkitError(f"convkit does not know the arguments of {op}.")
    old = legacy_signature(main.legacy_ops[0]) if main and main.legacy_ops else None if main else legacy_signature(name)
    scripted = old.op if old else name
    if scripted in SCRIPTED:
        lacking = {"array_pop": "legacy", "slice_array_dense": "legacy", "if": "legacy"}.get(scripted)
        return {kind: None for kind in ("pir", "legacy") if kind != lacking}
    form = main or old
    assert form is not None
    attributes = {attribute.name: attribute for attribute in form.attributes}
    if unknown := example.kwargs.keys() - attributes.keys():
        raise ConvkitError(f"{op} has no attribute {', '.join(sorted(unknown))}. It has: {', '.join(attributes)}.")
    computed = [attributes[key] for key, given in example.kwargs.items() if _has_tensor(given)]
    found: dict[str, Signature | None] = {}
    # In PIR, Paddle 3.3 runs dequantize_linear with the kernel of quantize_linear, so it is no reference there.
    if main and main.in_pir and name != "dequantize_linear" and all(each.operand for each in computed):
        if not any(attributes[key].legacy_only for key in example.kwargs):
            found["pir"] = main
    if old and all(each.slots for each in computed):
        found["legacy"] = old
    if not found:
        raise ConvkitError(f"Paddle takes no tensor for {', '.join(each.name for each in computed)} of {op}.")
    return found


def single_op(op: str, example: Example, *, dialect: str | None = None, dynamic: bool = False) -> PaddleSource:
    """Samples become inputs, and nested lists constants. `dynamic` hides the sizes of the first input."""
    possible = forms(op, example)
    dialect = dialect or next(iter(possible))
    random = np.random.default_rng(0)
    feeds: dict[str, Any] = {}
    inputs: list[Value] = []

    def enter(item: Any) -> Any:
        if isinstance(item, (list, tuple)):
            return [enter(each) for each in item]
        if not isinstance(item, Sample):
            return item
        name = f"x{len(inputs)}"
        data = feeds[name] = item.draw(random)
        inputs.append(Value(name, data.dtype, (None,) * data.ndim if dynamic and not inputs else data.shape))
        return inputs[-1]

    args, kwargs = enter(example.args), {name: enter(given) for name, given in example.kwargs.items()}
    name = op.removeprefix(PREFIX)
    if name not in SCRIPTED and signature(name) is None and (old := legacy_signature(name)) and old.op in SCRIPTED:
        name = old.op
    if name in lod.READS or name in _AROUND_SEQUENCES:
        return _on_sequences(op, name, inputs, args, kwargs, feeds)
    program = call_paddle("authoring:build", dialect, name, possible[dialect], inputs, args, kwargs)
    model = parse_model(program, dialect == "legacy")
    model.graph.inputs.sort(key=lambda value: list(feeds).index(value.name))  # Paddle lists them as they are read
    return PaddleSource(op, model, {value.name: feeds[value.name] for value in model.graph.inputs})


def _on_sequences(
    op: str, name: str, inputs: list[Value], args: list[Any], kwargs: dict[str, Any], feeds: dict[str, Any]
) -> PaddleSource:
    """The operand that has offsets is drawn as [batch, time, ...]. Each row is one step shorter than the last."""
    if name in _AROUND_SEQUENCES:
        name, args, kwargs = "sequence_softmax", args[:1], {}
    rows = args[lod.READS[name]]
    batch, steps = feeds[rows.name].shape[:2]
    rows.dims = (None, *feeds[rows.name].shape[2:])
    feeds[rows.name + lod.SUFFIX] = np.maximum(steps - np.arange(batch), 1)
    model = parse_model(call_paddle("authoring:build", "legacy", name, signature(name), inputs, args, kwargs), True)
    return PaddleSource(op, model, {value.name: feeds[value.name] for value in model.graph.inputs})


def _has_tensor(given: Any) -> bool:
    return any(isinstance(leaf, Sample) for leaf in leaves(given))
