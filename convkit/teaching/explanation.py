"""`explain`: an op's meaning and its translation, made from the rule itself so that it cannot drift."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass
from typing import Any

from convkit import api
from convkit.mapping.examples import Example
from convkit.mapping.rules import Rule
from convkit.report.markup import badge, code, details, join, muted, styled, table, tag, ticked
from convkit.system.errors import ConvkitError, first_line
from convkit.system.progress import without_bars
from convkit.teaching.arguments import spell_call
from convkit.teaching.concepts import Concept
from convkit.teaching.listing import listing, original
from convkit.teaching.lookup import find
from convkit.teaching.ops import Op, model_of
from convkit.teaching.side_by_side import spellings
from convkit.teaching.traps import Trap, traps_of

_SPECS_SHOWN = 12


@dataclass(frozen=True)
class Translation:
    """What an example becomes over a run of opsets."""

    first: int | None
    last: int | None
    nodes: str

    @property
    def opsets(self) -> str:
        if self.first is None:
            return "becomes"
        return f"opset {self.first}" if self.first == self.last else f"opsets {self.first} to {self.last}"


@dataclass(frozen=True)
class Spec:
    """ONNX's own description of one of its ops."""

    op: str
    since: int
    signature: str
    text: str


@dataclass(frozen=True, repr=False)
class Explanation:
    """What `explain` returns."""

    op: str
    route: str
    rules: list[Rule]
    example: str
    translations: list[Translation]
    specs: list[Spec]
    elsewhere: dict[str, str]
    """What the other routes' rules say about their op for the same idea."""
    concept: Concept | None = None
    caveat: str = ""
    """Set where the example calls an alias of the op."""

    @property
    def spellings(self) -> dict[str, str]:
        """One call of the concept, as each framework writes it."""
        return spellings(self.concept) if self.concept else {}

    @property
    def traps(self) -> list[Trap]:
        return traps_of(self.concept) if self.concept else []

    @property
    def meaning(self) -> str:
        return self.rules[0].doc

    def __repr__(self) -> str:
        idea = f"{self.concept.title}: {self.concept.summary}" if self.concept else ""
        spelled = "\n".join(f"{framework:7}{call}" for framework, call in self.spellings.items())
        parts = [f"{self.op} ({self.route})", idea, spelled, self.meaning, self.caveat, self.example]
        parts += [f"{each.opsets}:\n{textwrap.indent(each.nodes, '  ')}" for each in self.translations]
        return "\n\n".join(filter(None, parts))

    def _repr_html_(self) -> str:
        parts: list[object] = [tag("p", tag("b", code(self.op)), muted(f" · {self.route}"))]
        if self.concept:
            parts.append(tag("p", tag("b", f"{self.concept.title}. "), self.concept.summary))
        if spelled := self.spellings:
            parts.append(table(["framework", "one call"], ((name, code(call)) for name, call in spelled.items())))
        parts += [tag("p", badge("trap", "warn"), " ", ticked(trap.lesson)) for trap in self.traps]
        parts += [_prose(self.meaning), self.caveat and tag("p", muted(self.caveat))]
        if self.elsewhere:
            rows = ((code(op), _prose(doc)) for op, doc in self.elsewhere.items())
            parts.append(table(["in other frameworks", "what differs there"], rows))
        columns = [tag("div", tag("h4", each.opsets), tag("pre", each.nodes)) for each in self.translations]
        if "\n" in self.example or self.example.startswith("return "):  # lines of source code
            columns.insert(0, tag("div", tag("h4", "PyTorch"), tag("pre", self.example)))
        elif self.example:
            parts.append(tag("p", muted("For "), code(self.example)))
        parts.append(tag("div", *columns, css="ck-columns ck-even"))
        for rule in self.rules:
            since = f", from opset {rule.since}" if rule.since else ""
            parts.append(details(f"The rule {rule.name}{since}", tag("pre", textwrap.dedent(rule.source) or rule.doc)))
        for spec in self.specs:
            parts.append(
                details(f"ONNX's {spec.op}, version {spec.since}", tag("pre", f"{spec.signature}\n\n{spec.text}"))
            )
        return styled(*parts)


def explain(op: Any, route: str | None = None) -> Explanation:
    """What an op means, how the frameworks differ, its rule, and the nodes that it becomes.

    `op` is a name in any spelling, such as `"conv2d"`, an everyday name, such as `"max pooling"`,
    or the class or function itself. `route` asks for that route's op of the same idea.
    """
    found = find(op, route)
    translations: list[Translation] = []
    example, onnx_ops = "", {found.name: None}
    if examples := found.examples:
        example = spell_call(examples[0].op, examples[0], values=False)
        try:
            translations, onnx_ops, code_before = _translate(found, examples[0])
            example = code_before or example
        except ConvkitError as error:  # as when the framework that builds the example is not installed
            translations = [Translation(None, None, f"Cannot be shown: {first_line(error)}")]
    specs = [_spec(name, opset) for name, opset in onnx_ops.items() if name.startswith("onnx.")]
    elsewhere = {other.name: other.rules[0].doc for other in found.relatives}
    shown = list(filter(None, specs))[:_SPECS_SHOWN]
    return Explanation(
        found.name, found.route.name, found.rules, example, translations, shown, elsewhere, found.concept, found.caveat
    )


@without_bars()
def _translate(op: Op, example: Example) -> tuple[list[Translation], dict[str, Any], str]:
    """What an example becomes, the ops that occur with an opset for each, and its lines if it is code."""
    route, source = op.route, model_of(op.route, example.op, example)
    translations: list[Translation] = []
    seen: dict[str, int | None] = {op.name: None}
    opsets: list[int | None] = [*route.opsets] or [None]
    for opset in opsets:
        conversion = api.map(source, route.target_format, opset=opset)
        nodes = [node for mapping in conversion.mappings for node in mapping.nodes]
        text = f"refused: {conversion.gaps[0].reason}" if conversion.gaps else listing(conversion)
        if translations and translations[-1].nodes == text:
            translations[-1] = Translation(translations[-1].first, opset, text)
        else:
            translations.append(Translation(opset, opset, text))
        seen |= {node.op: opset for node in nodes if node.op not in seen or opset == route.default_opset}
    return translations, seen, original(conversion)


def _spec(op: str, opset: int | None) -> Spec | None:
    from convkit.formats.onnx import spec

    name = op.removeprefix(spec.PREFIX)
    schema = spec.schema(name, opset) if opset else next(reversed(spec.versions(name)), None)
    if schema is None:
        return None
    attributes = [f"{key}={schema.defaults[key]!r}" if key in schema.defaults else key for key in schema.attributes]
    parameters = ", ".join([*schema.inputs, *["*"] * bool(attributes), *sorted(attributes)])
    return Spec(name, schema.since, f"{name}({parameters})", textwrap.dedent(schema.native.doc or "").strip())


def _prose(text: str) -> object:
    return join(tag("p", ticked(paragraph)) for paragraph in text.split("\n\n"))
