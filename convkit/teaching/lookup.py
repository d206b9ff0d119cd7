"""Find an op from whatever a learner calls it."""

from __future__ import annotations

import difflib
import re
from dataclasses import dataclass
from functools import cache
from typing import Any

from convkit import plugins
from convkit.mapping.examples import Example
from convkit.mapping.route import Route
from convkit.mapping.rules import Rule
from convkit.system.errors import ConvkitError

_PREFERRED = ("torch_onnx", "paddle_onnx", "onnx_mnn", "torch_paddle")
_NAMESPACES = {"aten": "torch_onnx", "torch": "torch_onnx", "paddle": "paddle_onnx", "onnx": "onnx_mnn"}
_OVERLOADS = ("default", "Tensor", "int", "dim")


@dataclass(frozen=True)
class Op:
    """An op that a route has a rule for."""

    route: Route
    name: str

    @property
    def rules(self) -> list[Rule]:
        """Its rules, oldest first."""
        return _rules(self.route).versions(self.name)

    @property
    def examples(self) -> list[tuple[str, Example]]:
        """Each example with the op that it calls: this op's own first, then those of the rule's other ops."""
        found = {repr(e): (e.op or rule.ops[0], e) for rule in self.rules for e in rule.examples}
        return sorted(found.values(), key=lambda pair: pair[0] != self.name)

    @property
    def relatives(self) -> list[Op]:
        """The op of the same name on each other route."""
        same = [op for op in every_op() if stem(op.name) == stem(self.name) and op.route is not self.route]
        return list({op.route: op for op in reversed(same)}.values())[::-1]


@cache
def _rules(route: Route) -> Any:
    return route.rules()


def every_route() -> list[Route]:
    return sorted(plugins.routes(), key=lambda route: (*_PREFERRED, route.name).index(route.name))


def ops_of(route: Route) -> list[Op]:
    """The route's ops, with the plainest overload of each first."""

    def rank(name: str) -> tuple[str, bool, int, int]:
        overload = name.rpartition(".")[2]
        return stem(name), "._" in name, (*_OVERLOADS, overload).index(overload), len(name)

    return [Op(route, name) for name in sorted(_rules(route).ops, key=rank)]


@cache
def every_op() -> list[Op]:
    return [op for route in every_route() for op in ops_of(route)]


def stem(name: str) -> str:
    """`maxpool2d` for `aten.max_pool2d.default`, `torch.nn.MaxPool2d` and `max_pool2d`."""
    parts = name.split(".")
    return re.sub(r"[^a-z0-9]", "", parts[1 if parts[0] == "aten" and len(parts) > 1 else -1].lower())


def find(what: Any, route: str | None = None) -> Op:
    """The op for a name in any spelling, a class, a function or a layer."""
    names = [each.name for each in every_route()]
    if route is not None and route not in names:
        raise ConvkitError(f"There is no route {route!r}. The routes are {', '.join(names)}.")
    text = _spelling(what)
    hinted = route or _NAMESPACES.get(text.partition(".")[0])
    for each in sorted(every_route(), key=lambda each: each.name != hinted):
        if route in (None, each.name) and text in _rules(each) and (isinstance(what, str) or each.name == hinted):
            return Op(each, text)
    ops = sorted((op for op in every_op() if route in (None, op.route.name)), key=lambda op: op.route.name != hinted)
    wanted = stem(text)
    for only_hinted in (True, False):
        for spelling in (wanted, re.sub(r"[123]d$", "", wanted)):  # BatchNorm2d is batch_norm
            for op in ops:
                if stem(op.name) == spelling and (op.route.name == hinted or not only_hinted):
                    return op
    by_stem = {stem(op.name): op.name for op in reversed(ops)}
    near = difflib.get_close_matches(wanted, by_stem, 4) or [name for name in by_stem if wanted and wanted in name][:4]
    advice = f" Did you mean {', '.join(by_stem[name] for name in near)}?" if near else ""
    raise ConvkitError(f"No rule is called {text!r}.{advice}")


def _spelling(what: Any) -> str:
    if isinstance(what, Rule):
        return what.ops[0]
    if isinstance(what, str) or type(what).__name__.startswith("OpOverload"):
        return str(what).strip().removeprefix("torch.ops.").replace("::", ".")
    if isinstance(getattr(what, "op", None), str):  # a gap, a layer or a node
        return str(what.op)
    named = what if hasattr(what, "__name__") else type(what)
    package = (getattr(named, "__module__", None) or "torch").partition(".")[0]
    return f"{package}.{named.__name__}"


def route_of(op: str) -> Route:
    """The route that maps `op`, or else other ops of its namespace."""
    routes, space = every_route(), op.partition(".")[0] + "."
    near = (each for each in routes if any(name.startswith(space) for name in _rules(each).ops))
    return next((each for each in routes if op in _rules(each)), None) or next(near, routes[0])
