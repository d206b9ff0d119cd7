"""The HTML form of each result. Panels and the report page are made of these parts too."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch

from markupsafe import Markup

from convkit.comparison.difference import Check
from convkit.comparison.parity import Layer, Output, Parity
from convkit.ir.graph import Graph, Node, Value
from convkit.ir.origin import Origin
from convkit.mapping.binding import describe
from convkit.mapping.conversion import Conversion
from convkit.mapping.draft import Gap, Mapping, group_gaps
from convkit.mapping.inspection import Inspection
from convkit.mapping.source import Source
from convkit.report.markup import badge, banner, code, details, join, muted, styled, table, tag, ticked

_FINDINGS_SHOWN = 6
_LAYERS_SHOWN = 10
_NODES_SHOWN = 40


def render(result: object) -> str:
    """What `_repr_html_` returns."""
    return styled(body(result))


@singledispatch
def body(result: object) -> Markup:
    """A result as an HTML fragment."""
    return tag("pre", repr(result))


@body.register
def _(source: Source) -> Markup:
    graph = source.graph
    rows = [("input", code(value.name), code(value.type)) for value in graph.inputs]
    rows += [("output", code(n), code(value.type)) for n, value in zip(graph.output_names, graph.outputs, strict=False)]
    title = tag("p", tag("b", source.name), muted(f" · {source.format} · {len(graph.nodes)} ops"))
    return join([title, table(["", "name", "type"], rows) if rows else "", notes(source.notes)])


@body.register
def _(conversion: Conversion) -> Markup:
    return join([status(conversion), gap_table(conversion.gaps), notes(conversion.notes)])


@body.register
def _(inspection: Inspection) -> Markup:
    return join([body(inspection.conversion), op_table(inspection)])


@body.register
def _(gap: Gap) -> Markup:
    heading = banner("bad", code(gap.op), f": {gap.reason}")
    return join([heading, tag("p", code(gap.signature)), source_context(gap.origin), _next_step(gap)])


@body.register
def _(parity: Parity) -> Markup:
    shown = parity.culprits[:_LAYERS_SHOWN]
    more = muted(f"and {len(parity.culprits) - len(shown)} more culprits") if parity.culprits != shown else ""
    return join([verdict(parity), output_table(parity), layer_table(shown), more])


@body.register
def _(layer: Layer) -> Markup:
    return join([layer_table([layer]), source_context(layer.origin)])


@body.register
def _(output: Output) -> Markup:
    return table(["output", "case", "error"], [(code(output.name), c.case, check(c)) for c in output.checks])


def status(conversion: Conversion) -> Markup:
    total, missing = len(conversion.mappings), sum(bool(mapping.gaps) for mapping in conversion.mappings)
    if missing:
        return banner("bad", tag("b", conversion.title), f": {missing} of {total} ops are unmapped.")
    return banner("good", tag("b", conversion.title), f": all {total} ops are mapped.")


def notes(texts: Sequence[str]) -> Markup:
    return join(banner("warn", text) for text in texts)


def verdict(parity: Parity) -> Markup:
    """The verdict and the findings."""
    findings = [banner("bad" if finding.fails else "warn", finding.message) for finding in parity.findings]
    rest = findings[_FINDINGS_SHOWN:]
    heading = banner("good" if parity.ok else "bad", tag("b", parity.verdict), " ", muted(parity.title))
    return join([heading, *findings[:_FINDINGS_SHOWN], details(f"{len(rest)} more findings", *rest) if rest else ""])


def check(result: Check) -> Markup:
    measured = result.difference.kind == "values"
    return join([badge(result.status), f"{result.max_abs:.2g}" if measured else muted(result.difference.detail)], " ")


def output_table(parity: Parity) -> Markup:
    rows = (
        (run.case, muted(run.shapes), code(output.name), check(result))
        for output in parity.outputs
        for run, result in zip(parity.runs, output.checks, strict=True)
    )
    return table(["case", "sizes", "output", "max error"], rows)


def layer_table(layers: Sequence[Layer]) -> Markup:
    rows = [
        (code(x.op), x.origin.location, muted(x.origin.module), check(x.isolated), check(x.accumulated)) for x in layers
    ]
    return table(["op", "line", "module", "isolated error", "accumulated error"], rows) if rows else Markup()


def op_table(inspection: Inspection) -> Markup:
    rows = (
        (code(use.op), use.count, badge(use.status), code(use.rule and use.rule.name), muted(short_ops(use.becomes)))
        for use in inspection.ops.values()
    )
    return table(["op", "count", "status", "rule", "becomes"], rows)


def short_ops(ops: Sequence[str]) -> str:
    return ", ".join(op.partition(".")[2] or op for op in ops)


def gap_table(gaps: Sequence[Gap]) -> Markup:
    rows = []
    for gap, *others in group_gaps(gaps):
        place = join([gap.origin.location, muted(gap.origin.module), code(gap.origin.text)], "<br>")
        what = join([code(gap.op), muted(gap.signature)], "<br>")
        step = (
            details("a rule to start from", tag("pre", gap.hint)) if "\n" in gap.hint else tag("div", muted(gap.hint))
        )
        rows.append((what, f"×{len(others) + 1}", place, join([gap.reason, step])))
    return table(["unmapped op", "count", "where", "why, and what to do"], rows) if rows else Markup()


def source_context(origin: Origin) -> Markup:
    """The user's line among its neighbours."""
    lines = origin.context(2)
    if not lines:
        return tag("p", muted(str(origin) or "This format records no source line."))
    margin = min((len(text) - len(text.lstrip()) for _, text in lines if text), default=0)
    shown = [tag("mark" if n == origin.line else "span", muted(f"{n:>4}  "), text[margin:]) for n, text in lines]
    return join([tag("p", tag("b", origin.location), " ", muted(origin.module)), tag("pre", join(shown, "\n"))])


def node_lines(nodes: Sequence[Node]) -> str:
    """Nodes as short statements, such as `t1 = Mul(x, t0)`."""
    names: dict[Value, str] = {}

    def spell(arg: object) -> str:
        if not isinstance(arg, Value):
            return "_" if arg is None else describe(arg)
        if arg not in names and arg.const is not None and arg.const.size <= 6 and arg.dtype.kind in "biuf":
            return str(arg.const.tolist() if arg.dtype.kind != "f" or arg.const.ndim else f"{arg.const:.6g}")
        return names.get(arg, arg.type if arg.name.endswith("const") or "/const_" in arg.name else arg.name)

    def statements(nodes: Sequence[Node]) -> list[str]:
        lines = []
        for node in nodes[:_NODES_SHOWN]:
            bodies = {name: arg for name, arg in node.kwargs.items() if isinstance(arg, Graph)}
            named = (f"{name}={spell(arg)}" for name, arg in node.kwargs.items() if name not in bodies)
            arguments = ", ".join([*map(spell, node.args), *named])
            results = fresh(node.outputs)
            lines.append(f"{results}{' = ' if results else ''}{short_ops([node.op])}({arguments})")
            for name, body in bodies.items():
                lines += [f"  {name}({fresh(body.inputs)}):", *(f"    {line}" for line in statements(body.nodes))]
                lines.append(f"    return {', '.join(map(spell, body.outputs))}")
        return lines + [f"… and {len(nodes) - _NODES_SHOWN} more"] * (len(nodes) > _NODES_SHOWN)

    def fresh(values: Sequence[Value]) -> str:
        names.update((value, f"t{number}") for number, value in enumerate(values, len(names)))
        return ", ".join(names[value] for value in values)

    return "\n".join(statements(nodes))


def mapping_details(mapping: Mapping, layer: Layer | None) -> Markup:
    """One source node: its line, its rule, the nodes that it became, and its errors."""
    node, rule = mapping.node, mapping.rule
    heading = [tag("b", code(node.op)), badge(mapping.status), muted(", ".join(v.type for v in node.outputs))]
    if layer is not None:
        heading += [muted("· isolated error"), check(layer.isolated), muted("· accumulated"), check(layer.accumulated)]
    columns = [tag("div", tag("h4", "Source"), source_context(node.origin))]
    if rule is not None:
        meaning = tag("p", tag("b", rule.name), " ", ticked(rule.doc.partition("\n\n")[0]))
        columns.append(tag("div", tag("h4", "Rule"), meaning, details("code", tag("pre", rule.source or rule.doc))))
    elif mapping.status == "decomposed":
        columns.append(tag("div", tag("h4", "Rule"), tag("p", "None of its own: it was rewritten as simpler ops.")))
    for gap in mapping.gaps:
        reason = banner("bad", f"{gap.op}: {gap.reason}" if gap.op != node.op else gap.reason)
        columns.append(tag("div", tag("h4", "Why it is unmapped"), reason, _next_step(gap)))
    if not mapping.gaps:
        is_code = not any(made.args or made.outputs for made in mapping.nodes)  # there, a node is only a name
        became = "\n".join(made.op for made in mapping.nodes) if is_code else node_lines(mapping.nodes)
        columns.append(tag("div", tag("h4", "Became"), tag("pre", became or "no node")))
    return join([tag("p", join(heading, " ")), tag("div", *columns, css="ck-columns")])


def _next_step(gap: Gap) -> Markup:
    trace = details("traceback", tag("pre", gap.traceback)) if gap.traceback else ""
    return join([tag("pre" if "\n" in gap.hint else "p", gap.hint), trace])
