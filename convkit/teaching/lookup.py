"""Find an op from whatever a learner calls it. A name that says its framework is never answered from another."""

from __future__ import annotations

import difflib
import importlib.util
import inspect
import re
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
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
_NOT_THEIR_NAMESAKES = {
    "torch.nn.ReLU6",
    "torch.nn.NLLLoss",
    "torch.nn.functional.nll_loss",
    "torch.unique",
    "torch.Tensor.unique",
}
_NOT_THEIR_NAMESAKES |= {"torch.nn.Unfold", "torch.nn.functional.unfold", "torch.Tensor.index"}
_CAPTURED_AS = {"torch.cond": "higher_order.cond", "torch.while_loop": "higher_order.while_loop"}
_PADDLE_SPACES = ("paddle.nn.functional", "paddle.nn", "paddle.linalg", "paddle", "paddle.Tensor")
_NOT_PADDLES_OP = {"paddle.Tensor.unfold", "paddle.Tensor.norm", "paddle.Tensor.mul", "paddle.linalg.norm"}
_NOT_PADDLES_OP |= {"paddle.nn.LSTM", "paddle.nn.GRU"}  # their namesakes are the old ops on LoD tensors
_SPACES = (*_ATEN_PREFIXES, *_PADDLE_SPACES)


def find(what: Any, route: str | None = None) -> Op:
    """The op for a name in any spelling, an everyday name, a class, a function or a layer.

    With a `route`, an op of another route stands for this route's op of the same concept.
    """
    wanted = None if route is None else route_named(route)
    if wanted and isinstance(what, str) and what in rules_of(wanted):
        return Op(wanted, what)
    with without_warnings():  # some names are deprecated
        names = _names_of(what)
    name = what.strip() if isinstance(what, str) else names[0]
    if exact := next((each for each in names if wanted and each in rules_of(wanted)), None):
        assert wanted is not None
        return Op(wanted, exact)
    found = [
        op for each in names for op in (_by_path(each) if "." in each and " " not in each else _by_word(each, wanted))
    ]
    if own := next((op for op in found if wanted in (None, op.route)), None):
        return own
    if wanted and found:
        concept = next((op.concept for op in found if op.concept), None)
        if op := (concept and counterpart(concept, wanted)) or namesake(found[0], wanted):
            return op
        raise ConvkitError(f"No rule of the route {route} stands for {name!r}. It has one on {found[0].route.name}.")
    if twin := next((op for op in _starting("paddle.") if op.name == name), None):
        raise ConvkitError(
            f"No rule stands for Paddle's function {name}. For the op of that name, pass route={twin.route.name!r}."
        )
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
    meant = list(filter(None, (counterpart(concept, route) for route in routes if concept)))
    if concept and plain(concept.name) == key:
        yield from (op for op in meant if op.name.startswith("aten."))
    yield from _plainest([op for op in named if op.name.startswith("aten.")])
    yield from (op for op in named if op.name == f"onnx.{word}")
    yield from meant
    yield from named
    if (without_rank := re.sub(r"[123]d$", "", key)) != key:
        yield from (op for op in _by_word(without_rank, wanted) if "norm" in without_rank)


def _by_path(name: str) -> Iterator[Op]:
    """For torch's Python: the ATen op that it calls, and then the name itself."""
    name = _CAPTURED_AS.get(name, name)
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


@cache
def _starting(prefix: str) -> list[Op]:
    return [op for op in every_op() if op.name.startswith(prefix)]


def _plainest(overloads: list[Op], asked: str = "") -> list[Op]:
    """The overload that a concept is spelled with comes first."""
    meant = next(iter(concepts_of(asked)), None)
    ordered = sorted(overloads, key=lambda op: not any(op.name in each.spelled for each in concepts_of(op.name)))
    return [replace(op, meant=meant) if meant and meant.holds(op.name) else op for op in ordered]


def _names_of(what: Any) -> list[str]:
    """One function can have several dotted names, and each of them must find what the function does."""
    if isinstance(what, Rule):
        return [what.ops[0]]
    if type(what).__name__.startswith(("OpOverload", "TorchBindOpOverload")):
        return [str(what)]
    if isinstance(what, str):
        name = what.strip().removeprefix("torch.ops.").replace("::", ".")
        first, dot, rest = name.partition(".")
        name = f"{_SHORT[first]}.{rest}" if dot and first in _SHORT else name
        if name.startswith("torch."):
            importlib.import_module("torch")
            if inspect.isroutine(function := _resolve(name)) or inspect.isclass(function):
                return [*_paths_of(function), name]
        elif name.startswith("paddle.") and importlib.util.find_spec("paddle"):
            importlib.import_module("paddle")
            if inspect.isroutine(function := _resolve(name)) or inspect.isclass(function):
                return _names_of(function)
        return [name]
    if isinstance(getattr(what, "op", None), str):  # a gap, a layer or a node
        return [str(what.op)]
    function = what if hasattr(what, "__name__") else type(what)
    module = getattr(function, "__module__", None) or "builtins"
    return _paths_of(function) or [f"{module}.{function.__name__}".removeprefix("_")]


def _paths_of(function: Any) -> list[str]:
    """The dotted names under which a function or a class is public. Its own `__module__` is often a private one."""
    name = function.__name__
    for space in ("torch.Tensor", "paddle.Tensor"):
        if isinstance(kind := _resolve(space), type) and isinstance(getattr(function, "__self__", None), kind):
            return [f"{space}.{name}"]
    spelled = [f"{space}.{each}" for space in _SPACES for each in (name, name.strip("_"))]
    known = _torch_names().get(id(function), [])
    if str(getattr(function, "__module__", "")).startswith("torchvision"):
        known = [op.name for op in _starting("torchvision.")]
    paths = [path for path in dict.fromkeys([*spelled, *known]) if _resolve(path) is function]
    return [path for path in paths if path.count(".") > 1] if _NOT_PADDLES_OP & set(paths) else paths


@cache
def _torch_names() -> dict[int, list[str]]:
    """The names that have a rule, by the identity of what they stand for."""
    importlib.import_module("torch")
    names: dict[int, list[str]] = {}
    for op in _starting("torch."):
        names.setdefault(id(_resolve(op.name)), []).append(op.name)
    return names


def _resolve(path: str) -> Any:
    """What a dotted name stands for, among the modules that are imported."""
    package, *parts = path.split(".")
    found = sys.modules.get(package)
    for part in parts:
        found = getattr(found, part, None)
    return found
