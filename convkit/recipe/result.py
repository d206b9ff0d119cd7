"""A whole request as one immutable value, what came of it, and the Python that gives the same."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from convkit import api
from convkit.comparison.by_outputs import Compared, Opaque
from convkit.comparison.parity import Parity
from convkit.mapping.conversion import Conversion, Correspondence
from convkit.mapping.draft import UnmappedError
from convkit.mapping.rules import Rule
from convkit.mapping.source import Source
from convkit.recipe.script import Script, Seen, in_force, surroundings
from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike, as_path
from convkit.system.writer import check_ending

__all__ = ["Correspondence", "Recipe", "Result", "Step"]

Keywords = Mapping[str, Any]
Step = tuple[str, Keywords]
_TOLERANCE = ("rtol", "atol")
_ABOUT_THE_MODEL = ("inputs", "extra_inputs", "entry", "reference", "layers", *_TOLERANCE)
"""The options of `verify` that hold for any target."""


@dataclass(frozen=True, eq=False)
class Recipe:
    """What is asked: a model, with the keywords of each step. A keyword at its default is left out."""

    model: Any
    load: Keywords = field(default_factory=dict)
    map: Keywords = field(default_factory=dict)
    rules: tuple[Rule, ...] = ()
    tuning: tuple[Step, ...] = ()
    """Such as `("quantize", {"mode": "int8"})`, in order."""
    verify: Keywords = field(default_factory=dict)
    against: Any = ""
    """A file, a source or a conversion to compare the model with, in place of converting it."""
    typed: Mapping[str, str] = field(default_factory=dict)
    """What the user typed to get some of these values, by keyword."""

    @classmethod
    def of(cls, source: Source) -> Recipe:
        """The recipe that loads `source`, and maps it with the defaults."""
        request = source.request
        if request is None:
            return cls(source)
        given = {each.name: (getattr(request, each.name), each.default) for each in fields(request)}
        keywords = {name: value for name, (value, default) in given.items() if not _same(value, default)}
        return cls(request.what, {name: value for name, value in keywords.items() if name not in ("what", "path")})

    def changed(self, step: str, **keywords: Any) -> Recipe:
        """With these keywords of `load`, `map` or `verify` set. None takes one out."""
        merged = {name: value for name, value in {**getattr(self, step), **keywords}.items() if value is not None}
        changes: dict[str, Any] = {step: merged}
        return replace(self, **changes)

    def with_rules(self, added: Iterable[Rule] = (), removed: Iterable[Rule] = ()) -> Recipe:
        gone = set(removed)
        return replace(self, rules=in_force([*(rule for rule in self.rules if rule not in gone), *added]))

    def for_target(self, to: str | None) -> Recipe:
        """For another target, without the tuning and the options that belonged to this one."""
        kept = {name: value for name, value in self.verify.items() if name in _ABOUT_THE_MODEL}
        return replace(self, map={"to": to} if to else {}, tuning=(), verify=kept)

    def differences(self, earlier: Recipe) -> list[str]:
        """What is not as in `earlier`, by name."""
        names = [name for name in ("model", "rules", "tuning", "against") if not self._shares(earlier, name)]
        for step in ("load", "map", "verify"):
            ours, theirs = getattr(self, step), getattr(earlier, step)
            names += [name for name in {**theirs, **ours} if not _same(ours.get(name), theirs.get(name))]
        return list(dict.fromkeys(names))

    def loads_like(self, other: Recipe) -> bool:
        return self._shares(other, "model", "load")

    def _shares(self, other: Recipe, *parts: str) -> bool:
        return all(_same(getattr(self, part), getattr(other, part)) for part in parts)

    def make(self, earlier: Result | None = None, mapped: Callable[[Result], None] = lambda result: None) -> Result:
        """Do the steps, but for those that `earlier` has done alike. `mapped` gets a new conversion, unverified."""
        if self.against and api.is_opaque(self.model):
            return self._compared(self.model, **self.load)
        if earlier is None or earlier.source is None or not self.loads_like(earlier.recipe):
            earlier = Result(self, api.load(self.model, **self.load))
        source = earlier.source
        assert source is not None
        if self.against:
            return self._compared(source)
        seen = surroundings(self.rules)
        result = Result(self, source, self._conversion(source, earlier, seen), seen=seen)
        if result.conversion is not earlier.conversion:
            mapped(result)
        return result.verified()

    def _compared(self, reference: Any, **keywords: Any) -> Result:
        parity = api.compare(reference, self.against, **keywords | dict(self.verify))
        return Result(self, parity.conversion.source, parity.conversion, parity)

    def _conversion(self, source: Source, earlier: Result, seen: Seen) -> Conversion:
        alike = self._shares(earlier.recipe, "map", "rules", "against") and _same(seen, earlier.seen)
        chain = earlier.chain if alike else []
        conversion = chain[0] if chain else api.map(source, rules=self.rules, **self.map)
        for done, (step, keywords) in enumerate(self.tuning, 1):
            if done < len(chain) and _same(self.tuning[:done], earlier.recipe.tuning[:done]):
                conversion = chain[done]
            elif not conversion.gaps:
                from convkit.tuning import optimize, quantize

                tune: Any = {"optimize": optimize.optimize, "quantize": quantize.quantize}[step]
                conversion = tune(conversion, **keywords)
        return conversion


@dataclass(frozen=True, eq=False)
class Result:
    """A recipe with what came of it. One that is kept only as a recipe has no source."""

    recipe: Recipe
    source: Source | None = None
    conversion: Correspondence | None = None
    """A conversion, or what a comparison found in the other model."""
    parity: Parity | None = None
    measured: Recipe | None = None
    """The recipe that was run, if its measurements were then judged under another tolerance."""
    seen: Seen = field(default_factory=dict)
    """The variables that the rules read, as they were when the rules ran."""

    @classmethod
    def of(cls, conversion: Correspondence, parity: Parity | None = None) -> Result:
        """A result that was made by hand, with the recipe that it remembers."""
        source, recipe = conversion.source, Recipe.of(conversion.source)
        if isinstance(conversion, Compared):
            recipe = Recipe(source.model.given) if isinstance(source, Opaque) else recipe
            recipe = replace(recipe, against=str(conversion.path) if conversion.path else conversion.file.given)
        elif isinstance(conversion, Conversion):
            options = {name: value for name, value in conversion.options.keywords().items() if name != "rules"}
            recipe = replace(recipe, map=options, rules=in_force(conversion.overrides), tuning=conversion.steps)
        if parity is not None:
            recipe = replace(recipe, verify=parity.options.keywords())
        return cls(recipe, source, conversion, parity, seen=surroundings(recipe.rules))

    @property
    def converted(self) -> Conversion | None:
        """The conversion, if this is one of ours."""
        return self.conversion if isinstance(self.conversion, Conversion) else None

    @property
    def texts(self) -> Mapping[str, Any]:
        """The files of a target that is source code, by name. Any other target is a graph."""
        return getattr(self.converted.target, "files", {}) if self.converted else {}

    @property
    def chain(self) -> list[Conversion]:
        """The plain conversion, then what each step of tuning made of it."""
        chain: list[Any] = [self.converted] if self.converted else []
        while chain and hasattr(chain[0], "base"):
            chain.insert(0, chain[0].base)
        return chain

    @property
    def needs_entry(self) -> bool:
        """Whether it cannot be verified until a model is named for the code to build."""
        return self.converted is not None and self.converted.route.needs_entry and "entry" not in self.recipe.verify

    @property
    def _checking(self) -> Keywords | None:
        """The keywords for `verify`; None if there is nothing to run."""
        conversion, keywords = self.converted, (self.measured or self.recipe).verify
        if self.recipe.against:
            return keywords
        if conversion is None or self.needs_entry or (conversion.gaps and not conversion.route.needs_entry):
            return None
        return {**keywords, "partial": True} if conversion.gaps else keywords

    @property
    def can_verify(self) -> bool:
        return self._checking is not None

    def verified(self) -> Result:
        """With its parity, if it can have one."""
        if self.recipe.against:
            return self.recipe.make(self)
        if self.converted and (keywords := self._checking) is not None:
            with suppress(UnmappedError):  # source code may run one of its gaps, which are on record already
                parity = api.verify(self.converted, **keywords)
                getattr(parity, "ranking", None)  # it is measured here, where that can be watched and cancelled
                return replace(self, parity=parity)
        return replace(self)

    def with_tolerance(self, rtol: float | None, atol: float | None) -> Result:
        """The same measurements, judged again."""
        recipe = self.recipe.changed("verify", rtol=rtol, atol=atol)
        if self.parity is None:
            return replace(self, recipe=recipe)
        parity = self.parity.with_tolerance(rtol=rtol, atol=atol)
        return replace(self, recipe=recipe, parity=parity, measured=self.measured or self.recipe)

    def check_name(self, path: PathLike) -> None:
        """Refuse a name whose ending is that of another format."""
        if self.converted is None:
            raise ConvkitError("There is nothing to save: convert a model first.")
        if ending := self.converted.route.target_suffix:
            check_ending(as_path(path), f"an {self.converted.target.label} model", ending)

    def save(self, path: PathLike) -> Path:
        """Write the conversion; source code with its gaps marked."""
        self.check_name(path)
        assert self.converted is not None
        layout = self.recipe.load.get("layout")
        return self.converted.save(path, partial=self.converted.target.saves_partial, layout=layout)

    def code(self, variables: Mapping[str, Any] | None = None) -> str:
        """Python that gives `source`, `conversion` and `parity` again. It calls a live model by its variable."""
        recipe, script = self.recipe, Script(variables, self.seen)

        def spell(name: str, value: Any) -> str:
            if not (recipe.typed.get(name) and script.lacks(value)):
                return script.value(value, name)
            typed = script.expression(recipe.typed[name])
            return f"[{typed}]" if name == "other_inputs" else typed

        def call(step: str, *first: str, **keywords: Any) -> str:
            spelled = (f"{name}={spell(name, value)}" for name, value in keywords.items())
            return f"{step}({', '.join([*first, *spelled])})"

        loading = Recipe.of(recipe.model) if isinstance(recipe.model, Source) else recipe
        if script.lacks([loading.model, loading.load]) and self.source is not None and not script.lacks(self.source):
            loading = Recipe(self.source)
        lines = [f"source = {call('ck.load', script.value(loading.model, 'model'), **loading.load)}"]
        if recipe.against:
            asked = dict((self.measured or recipe).verify)
            if api.is_opaque(recipe.model):
                lines, asked = [f"source = {script.value(recipe.model, 'model')}"], {**recipe.load, **asked}
            checking = call("ck.compare", "source", script.value(recipe.against, "candidate"), **asked)
        else:
            checking = call("ck.verify", "conversion", **self._checking or {}) if self.parity is not None else ""
            rules = [f"rules=[{', '.join(map(script.rule, recipe.rules))}]"] if recipe.rules else []
            lines.append(f"conversion = {call('ck.map', 'source', *rules, **recipe.map)}")
            for step, keywords in recipe.tuning if self.conversion is not None and not self.conversion.gaps else ():
                lines.append(f"conversion = {call(f'ck.{step}', 'conversion', **keywords)}")
        if checking and self.measured:
            checking += call(".with_tolerance", **{name: recipe.verify.get(name) for name in _TOLERANCE})
        return script.text(*lines, *([f"parity = {checking}"] if checking else []))


def _same(one: Any, other: Any) -> bool:
    """Plain data by value, and tensors, models and rules by identity."""
    if isinstance(one, Mapping) and isinstance(other, Mapping):
        return one.keys() == other.keys() and all(_same(one[key], other[key]) for key in one)
    if isinstance(one, (tuple, list)) and isinstance(other, (tuple, list)):
        return len(one) == len(other) and all(map(_same, one, other))
    plain = (str, int, float, Path)
    return one is other or (isinstance(one, plain) and isinstance(other, plain) and one == other)
