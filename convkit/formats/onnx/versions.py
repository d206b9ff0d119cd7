"""Turn a node written in the newest spelling of its op into the spelling of an older opset."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import AttributeProto

from convkit.formats.onnx.spec import Schema, versions
from convkit.ir.graph import Value, leaves
from convkit.system.errors import Unsupported

# The attribute that an input replaced, where the name changed too.
_OLD_NAMES = {("Pad", "constant_value"): "value", ("TopK", "K"): "k"}
# Attribute values that came later than their attribute.
_VALUE_SINCE = {
    ("ScatterND", "reduction", "max"): 18,
    ("ScatterND", "reduction", "min"): 18,
    ("ScatterElements", "reduction", "max"): 18,
    ("ScatterElements", "reduction", "min"): 18,
    ("Pad", "mode", "wrap"): 19,
    ("Resize", "mode", "cubic"): 11,
    ("Resize", "coordinate_transformation_mode", "half_pixel_symmetric"): 19,
}
# Attributes that may be left out when all their entries are this.
_NEUTRAL = {"dilations": 1, "steps": 1}


def needs(what: str, opset: int) -> Unsupported:
    """The refusal for something that a later opset has."""
    return Unsupported(f"{what} needs opset {opset}", needs_opset=opset)


def respell(schema: Schema, opset: int, args: list[Any], kwargs: dict[str, Any]) -> tuple[list[Any], dict[str, Any]]:
    """The node's inputs and attributes at this version, whichever way the rule passed them."""
    op, history = schema.op, versions(schema.op)
    named = {name: value for name, value in kwargs.items() if value is not None}
    inputs = list(args)
    while inputs and inputs[-1] is None:
        inputs.pop()
    newest = history[-1].inputs
    if len(schema.inputs) < len(inputs) <= len(newest):
        extra = zip(newest[len(schema.inputs) :], inputs[len(schema.inputs) :], strict=False)
        named |= {name: value for name, value in extra if value is not None}
        del inputs[len(schema.inputs) :]
    attributes = {}
    for name, value in named.items():
        new = next((new for (owner, new), old in _OLD_NAMES.items() if (owner, old) == (op, name)), name)
        old = _OLD_NAMES.get((op, name), name)
        if old in schema.attributes:
            attributes[old] = _as_attribute(schema, opset, old, value)
        elif new in schema.inputs:
            index = schema.inputs.index(new)
            inputs += [None] * (index + 1 - len(inputs))
            inputs[index] = [value] if new in ("axes", "K") and isinstance(value, int) else value
        elif not _is_neutral(history, name, value):
            since = next(
                (v.since for v in history if v.since > opset and (name in v.attributes or name in v.inputs)), None
            )
            if since is None:
                raise Unsupported(f"{op} has no attribute or input '{name}' at opset {opset}")
            raise needs(f"{op} with {name}", since)
    if op == "Resize" and 11 <= opset < 13:  # roi and scales were required, though they could be empty
        inputs += [None] * (3 - len(inputs))
        inputs[1:3] = [np.zeros(0, np.float32) if value is None else value for value in inputs[1:3]]
    if opset < 11:
        _count_axes_from_the_front(op, inputs, attributes)
    return inputs, attributes


def _as_attribute(schema: Schema, opset: int, name: str, value: Any) -> Any:
    kind = schema.attributes[name]
    if isinstance(value, str) and opset < (since := _VALUE_SINCE.get((schema.op, name, value), 0)):
        raise needs(f"{schema.op} with {name}={value}", since)
    if any(isinstance(leaf, Value) for leaf in leaves(value)):
        items = [leaf.const if isinstance(leaf, Value) else leaf for leaf in leaves(value)]
        if any(item is None for item in items):
            later = (v.since for v in versions(schema.op) if v.since > opset and name not in v.attributes)
            if (since := next(later, 0)) == 0:
                raise Unsupported(f"{schema.op} needs a fixed {name}, and this one is computed at run time")
            raise needs(f"{schema.op} with {name} computed at run time", since)
        value = np.concatenate([np.ravel(np.asarray(item)) for item in items])
    if kind in (AttributeProto.INTS, AttributeProto.FLOATS):
        return np.ravel(value).tolist()
    if kind in (AttributeProto.INT, AttributeProto.FLOAT) and isinstance(value, (np.ndarray, list, tuple)):
        return np.asarray(value).item()
    return value


def _is_neutral(history: tuple[Schema, ...], name: str, value: Any) -> bool:
    """Whether leaving the argument out changes nothing, because it asks for the old behaviour."""
    if isinstance(value, Value):
        value = value.const
    if name in _NEUTRAL and value is not None:
        return all(not isinstance(item, Value) and np.all(item == _NEUTRAL[name]) for item in leaves(value))
    if history[-1].op == "Resize" or not isinstance(value, (int, float, str)):
        return name in ("antialias", "exclude_outside") and not value
    return any(name in version.defaults and version.defaults[name] == value for version in history)


def _count_axes_from_the_front(op: str, inputs: list[Any], attributes: dict[str, Any]) -> None:
    for name in ("axis", "axes"):
        if name in attributes and np.any(np.less(attributes[name], 0)) and isinstance(inputs[0], Value):
            axes = np.asarray(attributes[name])
            rank = inputs[0].rank + (axes.size if op == "Unsqueeze" else 0)
            attributes[name] = np.where(axes < 0, axes + rank, axes).tolist()
