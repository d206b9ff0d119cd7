"""The built-in rules of this route. The modules in `rules/` add to them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

from convkit.formats.paddle.signatures import PREFIX, other_names
from convkit.mapping.examples import Example
from convkit.mapping.rules import Rule, RuleSet

RULES = RuleSet()


def rule(*ops: str, examples: Iterable[Example]) -> Callable[[Callable[..., Any]], Rule]:
    """Register a rule under its ops' names in PIR, and under the legacy names that users may look up."""
    names = [PREFIX + name for name in (*ops, *(other for op in ops for other in other_names(op)))]
    return RULES.rule(*names, examples=[replace(each, op=each.op and PREFIX + each.op) for each in examples])
