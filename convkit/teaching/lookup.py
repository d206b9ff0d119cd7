"""Find an op from whatever a learner calls it. A name that says its framework is never answered from another."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from convkit.mapping.route import Route
from convkit.mapping.rules import Rule
from convkit.system.errors import ConvkitError
from convkit.system.quiet import without_warnings
from convkit.teaching.concepts import BY_WORD, concepts_of, plain
from convkit.teaching.ops import Op, counterpart, every_op, every_route, ops_of, route_named, rules_of, stem

_SHORT = {"F": "torch.nn.functional", "nn": "torch.nn", "Tensor": "torch.Tensor"}
_ATEN_PREFIXES = dict.fromkeys(["torch", "torch.Tensor", "torch.nn", "torch.nn.functional"], "")
_ATEN_PREFIXES |= {f"torch.{space}": space for space in ("linalg", "special", "fft")}
"""Where torch's functions and layers bear the name of their ATen op, with what that name starts with."""
_NOT_THEIR_NAMESAKES = {"torch.nn.Unfold", "torch.nn.functional.unfold", "torch.cond", "torch.Tensor.index"}
_PADDLE_SPACES = ("paddle.nn.functional", "paddle.nn", "paddle.linalg", "paddle", "paddle.Tensor")
_NOT_PADDLES_OP = {"paddle.Tensor.unfold", "paddle.Tensor.norm", "paddle.Tensor.mul", "paddle.linalg.norm"}
_SPACES = (*_ATEN_PREFIXES, *_PADDLE_SPACES)


def find(what: Any, route: str | None = None) -> Op:
    """The op for a name in any spelling, an everyday name, a class, a function or a layer.

    With a `route`, an op of another route stands for this route's op of the same concept.
    """
    wanted = None if route is None else route_named(route)
    name = _name_of(what)
    if wanted and name in rules_of(wanted):
        return Op(wanted, name)
    found = list(_by_path(name) if "." in name and " " not in name else _by_word(name, wanted))
    if own := next((op for op in found if wanted in (None, op.route)), None):
        return own
    if wanted and found:
        concept = next((op.concept for op in found if op.concept), None)
        if op := (concept and counterpart(concept, wanted)) or namesake(found[0], wanted):
            return op
        raise ConvkitError(f"No rule of the route {route} stands for {name!r}. It has one on {found[0].route.name}.")
    ops = {stem(op.name): op.name for op in reversed(ops_of(wanted) if wanted else every_op())}
    ops |= {word: repr(concept.name) for word, concept in BY_WORD.items() if word not in ops}
    key = stem(name)
    near = difflib.get_close_matches(key, ops, 4) or [each for each in ops if key and key in each][:4]
    advice = f" Did you mean {', '.join(dict.fromkeys(ops[each] for each in near))}?" if near else ""
    raise ConvkitError(f"No rule is called {name!r}.{advice}")


def namesake(op: Op, route: Route) -> Op | None:
    """Within torch a name can be trusted: this is the function of an ATen op, or the ATen op of a function."""
    if op.name.startswith("aten."):
        return next((each for each in ops_of(route) if _aten_stem(each.name) == stem(op.name)), None)
    return next((each for each in _by_path(op.name) if each.route is route), None)


def _by_word(word: str, wanted: Route | None) -> Iterator[Op]:
    """ATen's op of this name, then ONNX's if it is spelled as ONNX does, the concept, and any other op."""
    key, routes = plain(word), [wanted] if wanted else []
    routes += [route for route in every_route() if route is not wanted]
    concept = BY_WORD.get(key)
    named = [op for route in routes for op in ops_of(route) if stem(op.name) == key]
    yield from _plainest([op for op in named if op.name.startswith("aten.")])
    yield from (op for op in named if op.name == f"onnx.{word}")
    yield from filter(None, (counterpart(concept, route) for route in routes if concept))
    yield from named
    if (without_rank := re.sub(r"[123]d$", "", key)) != key:
        yield from (op for op in _by_word(without_rank, wanted) if "norm" in without_rank)


def _by_path(name: str) -> Iterator[Op]:
    """For torch's Python: the ATen op that it calls, and then the name itself."""
    if key := _aten_stem(name):
        yield from _plainest([op for op in _starting("aten.") if stem(op.name) == key], name)
    ops = _starting(name.partition(".")[0].lower() + ".")
    yield from (op for op in ops if op.name == name)
    if name.startswith("paddle."):
        yield from _paddle_ops(name)
    yield from _plainest([op for op in ops if op.name.startswith("aten.") and op.name.rpartition(".")[0] == name])
    loose = plain(name)
    yield from _plainest(
        [op for op in ops if loose in (plain(op.name), op.name.startswith("aten.") and f"aten{stem(op.name)}")]
    )


def _aten_stem(name: str) -> str:
    """The stem of the ATen op that a function or a layer of torch would be named after."""
    space, _, last = name.rpartition(".")
    if space not in _ATEN_PREFIXES or name in _NOT_THEIR_NAMESAKES or last.startswith("_"):
        return ""
    return re.sub(r"(?<=norm)[123]d$", "", plain(_ATEN_PREFIXES[space] + last))  # BatchNorm2d is batch_norm


def _paddle_ops(name: str) -> Iterator[Op]:
    """The op behind a function or a layer of Paddle's Python."""
    ops = _starting("paddle.")
    space, _, last = name.rpartition(".")
    if space in _PADDLE_SPACES and name not in _NOT_PADDLES_OP:
        yield from (op for op in ops if stem(op.name) == plain(last))
    for concept in concepts_of(name):
        if ops and (op := counterpart(concept, ops[0].route)):
            in_3d = op.name.replace("2d", "3d") if name.lower().endswith(("3d", "3dtranspose")) else ""
            yield next((replace(each, meant=concept) for each in ops if each.name == in_3d), op)


def _starting(prefix: str) -> list[Op]:
    return [op for op in every_op() if op.name.startswith(prefix)]


def _plainest(overloads: list[Op], asked: str = "") -> list[Op]:
    """The overload that a concept is spelled with comes first."""
    meant = next(iter(concepts_of(asked)), None)
    ordered = sorted(overloads, key=lambda op: not any(op.name in each.spelled for each in concepts_of(op.name)))
    return [replace(op, meant=meant) if meant and meant.holds(op.name) else op for op in ordered]


def _name_of(what: Any) -> str:
    if isinstance(what, Rule):
        return what.ops[0]
    if isinstance(what, str) or type(what).__name__.startswith(("OpOverload", "TorchBindOpOverload")):
        name = str(what).strip().removeprefix("torch.ops.").replace("::", ".")
        first, dot, rest = name.partition(".")
        return f"{_SHORT[first]}.{rest}" if dot and first in _SHORT else name
    if isinstance(getattr(what, "op", None), str):  # a gap, a layer or a node
        return str(what.op)
    return _path_of(what if hasattr(what, "__name__") else type(what))


def _path_of(function: Any) -> str:
    """The dotted name under which a function or a class is public. Its own `__module__` is often a private one."""
    name, owner = function.__name__, getattr(function, "__self__", None)
    for space in ("torch.Tensor", "paddle.Tensor"):
        if isinstance(kind := _resolve(space), type) and isinstance(owner, kind):
            return f"{space}.{name}"
    candidates = [f"{space}.{name}" for space in _SPACES]
    candidates += sorted((op.name for op in every_op()), key=lambda path: not path.endswith(f".{name}"))
    with without_warnings():
        found = next((path for path in candidates if _resolve(path) is function), None)
    return found or f"{getattr(function, '__module__', None) or 'builtins'}.{name}".removeprefix("_")


def _resolve(path: str) -> Any:
    """What a dotted name stands for, among the modules that are imported."""
    package, *parts = path.split(".")
    found = sys.modules.get(package)
    for part in parts:
        found = getattr(found, part, None)
    return found
