"""The ops that routes have rules for, each with calls of that very op."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cache

from convkit import plugins
from convkit.mapping.examples import Example
from convkit.mapping.route import ExampleRoute, Route
from convkit.mapping.rules import Rule, RuleSet
from convkit.mapping.source import Source
from convkit.system.errors import ConvkitError
from convkit.teaching.concepts import Concept, concepts_of, plain
from convkit.teaching.frameworks import at_opset, with_stored_weights
from convkit.teaching.own_examples import OWN_EXAMPLES, STAND_INS
from convkit.teaching.spelling import Arguments

_PREFERRED = ("torch_onnx", "paddle_onnx", "onnx_mnn", "torch_paddle")
_OVERLOADS = ("default", "Tensor", "int", "dim")


@dataclass(frozen=True)
class Op:
    """An op of a route. `meant` tells which idea is meant, where one op serves several."""

    route: Route
    name: str
    meant: Concept | None = field(default=None, compare=False)

    @property
    def rules(self) -> list[Rule]:
        """Its rules, oldest first."""
        return rules_of(self.route).versions(self.name)

    @property
    def concepts(self) -> list[Concept]:
        return list(dict.fromkeys([*filter(None, [self.meant]), *concepts_of(self.name)]))

    @property
    def concept(self) -> Concept | None:
        return next(iter(self.concepts), None)

    @property
    def examples(self) -> list[Example]:
        """Calls of this op. Where a rule's examples all call another of its ops, the first lends its arguments."""
        if self.name in STAND_INS:
            return Op(self.route, STAND_INS[self.name][0]).examples
        listed = [example.of(example.op or rule.ops[0]) for rule in self.rules for example in rule.examples]
        spelled = (call_on(self.route, each, each.arguments) for each in self.concepts if each.arguments)
        own = [OWN_EXAMPLES[self.name].of(self.name)] if self.name in OWN_EXAMPLES else []
        found = [example for example in (*spelled, *own, *listed) if example and example.op == self.name]
        return list({repr(example): example for example in found}.values()) or [e.of(self.name) for e in listed[:1]]

    @property
    def caveat(self) -> str:
        """What to say where the examples call an alias."""
        if self.name not in STAND_INS:
            return ""
        alias, reason = STAND_INS[self.name]
        return f"{alias} runs in the place of {self.name}: {reason}."

    @property
    def relatives(self) -> list[Op]:
        """The op of the same idea on each other route."""
        others = (
            counterpart(self.concept, route) for route in every_route() if self.concept and route is not self.route
        )
        return [op for op in others if op and op.name != self.name]


def call_on(route: Route, concept: Concept, arguments: Arguments) -> Example | None:
    """A concept's call as an example for `route`."""
    if (spelling := concept.on(route.name)) is None:
        return None
    example = spelling.write(arguments)
    if spelling is not concept.spellings.get("onnx"):
        return example
    if isinstance(versioned := at_opset(example), str):
        raise ConvkitError(f"{versioned}.")
    return with_stored_weights(versioned)


def counterpart(concept: Concept, route: Route) -> Op | None:
    """The route's op for an idea."""
    spelling, rules = concept.on(route.name), rules_of(route)
    if spelling and spelling.op in rules:
        return Op(route, spelling.op, concept)
    return next((Op(route, op.name, concept) for op in ops_of(route) if concept.holds(op.name)), None)


def model_of(route: Route, op: str, example: Example) -> Source:
    """A model that is this one call."""
    if not isinstance(route, ExampleRoute):
        raise ConvkitError(f"The route {route.name} cannot run a single op.")
    return route.example_source(op, example)


@cache
def rules_of(route: Route) -> RuleSet:
    return route.rules()


def every_route() -> list[Route]:
    """The routes that have ops to teach: one within a format has none of its own."""
    routes = (route for route in plugins.routes() if route.name != "onnx_onnx")
    return sorted(routes, key=lambda route: (*_PREFERRED, route.name).index(route.name))


def route_named(name: str) -> Route:
    routes = {route.name: route for route in every_route()}
    if not isinstance(name, str) or name not in routes:
        raise ConvkitError(f"There is no route {name!r}. The routes are {', '.join(routes)}.")
    return routes[name]


def route_of(op: str) -> Route:
    """The route that maps `op`, or else other ops of its namespace."""
    routes, space = every_route(), op.partition(".")[0] + "."
    near = (each for each in routes if any(name.startswith(space) for name in rules_of(each).ops))
    return next((each for each in routes if op in rules_of(each)), None) or next(near, routes[0])


@cache
def ops_of(route: Route) -> list[Op]:
    """The route's ops, with the plainest overload of each first."""

    def rank(name: str) -> tuple[str, bool, int, int]:
        overload = name.rpartition(".")[2]
        return stem(name), "._" in name, (*_OVERLOADS, overload).index(overload), len(name)

    return [Op(route, name) for name in sorted(rules_of(route).ops, key=rank)]


def every_op() -> list[Op]:
    return [op for route in every_route() for op in ops_of(route)]


@cache
def stem(name: str) -> str:
    """`maxpool2d` for `aten.max_pool2d.default`, `torch.nn.MaxPool2d` and `max_pool2d`."""
    parts = name.split(".")
    has_overload = len(parts) > 1 and (parts[0] == "aten" or parts[-1] == "default")
    return plain(parts[1 if has_overload else -1])
