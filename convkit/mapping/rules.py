"""Rules: plain functions that turn one source op into target nodes."""

from __future__ import annotations

import importlib
import inspect
import pkgutil
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from types import ModuleType
from typing import Any

from convkit.mapping.examples import Example
from convkit.system.errors import ConvkitError, first_line


@dataclass(frozen=True, eq=False, repr=False)
class Rule:
    """A function of a builder and an op's own arguments, with the ops that it maps."""

    function: Callable[..., Any]
    ops: tuple[str, ...]
    since: int | None = None
    examples: tuple[Example, ...] = ()

    @property
    def name(self) -> str:
        return getattr(self.function, "__name__", "rule")

    @property
    def doc(self) -> str:
        return inspect.getdoc(self.function) or ""

    @property
    def source(self) -> str:
        """The rule's code, or nothing where Python has not kept it."""
        try:
            return inspect.getsource(self.function)
        except (OSError, TypeError):
            return ""

    @cached_property
    def parameters(self) -> tuple[inspect.Parameter, ...]:
        """The function's parameters after the builder."""
        found = tuple(inspect.signature(self.function).parameters.values())
        return found if found and found[0].kind is found[0].VAR_POSITIONAL else found[1:]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        since = f" since opset {self.since}" if self.since else ""
        return f"<Rule {self.name} for {', '.join(self.ops)}{since}>"


def rule(*ops: Any, since: int | None = None, examples: Iterable[Example] = ()) -> Callable[[Callable[..., Any]], Rule]:
    """Make a function the rule for `ops`, from opset `since` on. Pass the result to `map`.

    An op is a name such as `"aten.silu.default"` or `"mylib::norm"`, or torch's own object for it. A name
    without its overload, `"aten.silu"`, stands for all the overloads.
    """
    if not ops or any(inspect.isfunction(op) for op in ops):
        raise ConvkitError('A rule needs the name of its op, as in @ck.rule("aten.silu.default").')

    def decorate(function: Callable[..., Any]) -> Rule:
        names = tuple(map(op_name, ops))
        if isinstance(function, Rule):  # stacked decorators add up
            names, function = names + function.ops, function.function
        return Rule(function, names, since, tuple(examples))

    return decorate


def op_name(op: Any) -> str:
    """`mylib.norm` for `mylib::norm`, and for what `torch.library.custom_op` returns."""
    name = re.sub(r"^<CustomOpDef\((.*)\)>$", r"\1", str(op).strip()).replace("::", ".").removeprefix("torch.ops.")
    return re.sub(r"^(ai\.onnx)?\.(?=[A-Z])", "onnx.", name)


def collected(given: Any) -> tuple[Rule, ...]:
    """The rules in a rule, a module, a package with all its modules, or a list of these."""
    if isinstance(given, ModuleType):
        if not (found := dict.fromkeys(rule for module in _modules(given) for rule in rules_among(vars(module)))):
            raise ConvkitError(f"{given.__name__} defines no rule. Decorate a function with @ck.rule(op).")
        return tuple(found)
    if isinstance(given, Iterable) and not isinstance(given, str):
        return tuple(rule for item in given for rule in collected(item))
    if not isinstance(given, Rule):
        advice = "Import the module, and pass that." if isinstance(given, str) else "Decorate it with @ck.rule(op)."
        raise ConvkitError(f"{given!r} is not a rule. {advice}")
    return (given,)


def rules_among(names: Mapping[str, Any]) -> list[Rule]:
    """Those that a module names, or holds in a list."""
    groups = (item if isinstance(item, (list, tuple, RuleSet)) else [item] for item in list(names.values()))
    return list(dict.fromkeys(item for group in groups for item in group if isinstance(item, Rule)))


def _modules(module: ModuleType) -> Iterator[ModuleType]:
    """A package's own names come last, so that they win. Its tests and private modules are not imported."""
    for inner in pkgutil.iter_modules(getattr(module, "__path__", [])):
        if not re.match(r"_|test|conftest$|setup$", inner.name):
            try:
                found = importlib.import_module(f"{module.__name__}.{inner.name}")
            except Exception as error:
                cause = f"{type(error).__name__}: {first_line(error)}"
                raise ConvkitError(f"Cannot load rules from {module.__name__}.{inner.name}: {cause}") from error
            yield from _modules(found)
    yield module


class RuleSet:
    """Rules by op. An op may have several that differ in `since`."""

    def __init__(self) -> None:
        self._by_op: dict[str, dict[int, Rule]] = {}

    @classmethod
    def of(cls, rules: Rule | Iterable[Rule]) -> RuleSet:
        """A user's rules. Of two for one op, the later wins, as when a cell is run again."""
        found = cls()
        for item in collected(rules):
            for op in item.ops:
                found._by_op.setdefault(op, {})[item.since or 0] = item
        return found

    def rule(
        self, *ops: str, since: int | None = None, examples: Iterable[Example] = ()
    ) -> Callable[[Callable[..., Any]], Rule]:
        """Like `rule`, and adds the result to this set. Registering an op twice raises."""

        def decorate(function: Callable[..., Any]) -> Rule:
            made = rule(*ops, since=since, examples=examples)(function)
            for op in ops:
                if self._by_op.setdefault(op, {}).setdefault(since or 0, made) is not made:
                    raise ValueError(f"{op} has two rules for the same opsets")
            return made

        return decorate

    def filled_from(self, package: str) -> RuleSet:
        """This set, after importing every module of the package that registers rules in it."""
        for module in pkgutil.walk_packages(importlib.import_module(package).__path__, f"{package}."):
            importlib.import_module(module.name)
        return self

    def find(self, op: str, opset: int | None) -> Rule | None:
        """The newest rule for `op` that fits `opset`."""
        versions = self._by_op.get(op, {})
        fitting = [since for since in versions if opset is None or since <= opset]
        return versions[max(fitting)] if fitting else None

    def versions(self, op: str) -> list[Rule]:
        """The rules for `op`, oldest first."""
        return [found for _, found in sorted(self._by_op.get(op, {}).items())]

    @property
    def ops(self) -> list[str]:
        return sorted(self._by_op)

    def __contains__(self, op: str) -> bool:
        return op in self._by_op

    def __iter__(self) -> Iterator[Rule]:
        return iter(dict.fromkeys(found for op in self.ops for found in self.versions(op)))
