"""The manual's op tables, made from the rules: `python -m convkit.teaching.tables docs/ops`."""

from __future__ import annotations

import sys
from pathlib import Path

from convkit.mapping.route import Route
from convkit.teaching.ops import every_route


def op_table(route: Route) -> str:
    """A Markdown page with a row for each rule."""
    rules = route.rules()
    lines = [
        f"# Ops of the `{route.name}` route",
        "",
        f"{len(rules.ops)} ops have a rule. `ck.explain(op)` shows any of them in full.",
        "`make docs` writes this page from the rules.",
        "",
        "| ops | meaning |",
        "|---|---|",
    ]
    for rule in rules:
        meaning = " ".join(rule.doc.split("\n\n")[0].split()).replace("|", r"\|")
        since = f" (from opset {rule.since})" if rule.since else ""
        lines.append(f"| {', '.join(f'`{op}`' for op in rule.ops)}{since} | {meaning} |")
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    folder.mkdir(parents=True, exist_ok=True)
    for each in every_route():
        (folder / f"{each.name}.md").write_text(op_table(each), encoding="utf-8")
