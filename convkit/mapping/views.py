"""Gaps and mappings as HTML."""

from __future__ import annotations

from collections.abc import Sequence

from markupsafe import Markup

from convkit.mapping.draft import Gap, Mapping, group_gaps
from convkit.report.code import node_lines, source_context
from convkit.report.markup import badge, banner, code, details, join, muted, table, tag, ticked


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


def mapping_details(mapping: Mapping, errors: object = None, *, with_code: bool = True) -> Markup:
    """One source node: its line, its rule and what it became. `with_code` adds the rule's code and nearby lines."""
    node, rule = mapping.node, mapping.rule
    heading = [tag("b", code(node.op)), badge(mapping.status), muted(", ".join(v.type for v in node.outputs)), errors]
    columns = [tag("div", tag("h4", "Source"), source_context(node.origin, 2 if with_code else 0))]
    if rule is not None:
        meaning = tag("p", tag("b", rule.name), " ", ticked(rule.doc.partition("\n\n")[0]))
        listing = details("code", tag("pre", rule.source or rule.doc))
        columns.append(tag("div", tag("h4", "Rule"), *((meaning, listing) if with_code else (tag("p", rule.name),))))
    elif mapping.status == "decomposed":
        columns.append(tag("div", tag("h4", "Rule"), tag("p", "None of its own: it was rewritten as simpler ops.")))
    for gap in mapping.gaps:
        reason = banner("bad", f"{gap.op}: {gap.reason}" if gap.op != node.op else gap.reason)
        columns.append(tag("div", tag("h4", "Why it is unmapped"), reason, gap.next_step()))
    if not mapping.gaps:
        is_code = not any(made.args or made.outputs for made in mapping.nodes)  # there, a node is only a name
        became = "\n".join(made.op for made in mapping.nodes) if is_code else node_lines(mapping.nodes)
        columns.append(tag("div", tag("h4", "Became"), tag("pre", became or "no node")))
    return join([tag("p", join(heading, " ")), tag("div", *columns, css="ck-columns")])
