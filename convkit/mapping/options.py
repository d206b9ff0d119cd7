"""The options of a step, as one frozen value that its result keeps."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

from convkit.mapping.profile import Profile
from convkit.mapping.rules import Rule, RuleSet, collected
from convkit.system.errors import ConvkitError


@dataclass(frozen=True, eq=False)
class Options:
    """Keywords that were checked where they came in."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name for field in fields(cls)]

    @classmethod
    def of(cls, step: str, **keywords: Any) -> Self:
        if unknown := [name for name in keywords if name not in cls.names()]:
            raise ConvkitError(f"{step} takes no option {', '.join(unknown)}. It takes {', '.join(cls.names())}.")
        return cls(**keywords)

    def keywords(self) -> dict[str, Any]:
        """The keywords that ask for these options again. Those at their default are left out."""
        given = ((field.name, getattr(self, field.name), field.default) for field in fields(self))
        return {name: value for name, value, default in given if type(value) is not type(default) or value != default}

    def require_only(self, honoured: Collection[str], doing: str) -> None:
        """Refuse an option that would have no effect."""
        if idle := [name for name in self.keywords() if name not in honoured]:
            raise ConvkitError(f"{doing} takes no option {', '.join(idle)}. It takes {', '.join(honoured)}.")


@dataclass(frozen=True, eq=False)
class MapOptions(Options):
    """The keywords of `map`. A route names those after `rules` that it honours."""

    to: str | None = None
    opset: int | None = None
    rules: tuple[Rule, ...] = ()
    checks: bool = True
    """Whether the file stops where an assumption of the source is broken."""
    profile: Profile | str | None = None
    float16: bool = False
    external_data: bool | None = None
    style: str = "exact"
    """Of translated code: `"native"` writes Paddle's own layers."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "rules", collected(self.rules))

    @cached_property
    def overrides(self) -> RuleSet:
        """The user's rules that are in force."""
        return RuleSet.of(self.rules)
