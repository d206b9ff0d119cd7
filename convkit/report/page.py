"""A report to send: one HTML file with no script and no outside resource, or JSON."""

from __future__ import annotations

import json
from pathlib import Path

from markupsafe import Markup

from convkit.comparison.parity import Parity
from convkit.mapping.conversion import Conversion
from convkit.mapping.inspection import Inspection
from convkit.report import data, html
from convkit.report.markup import details, join, stylesheet, tag
from convkit.system.errors import ConvkitError
from convkit.system.files import PathLike, as_path
from convkit.system.writer import check_ending, write_text

_CULPRITS_IN_FULL = 10
_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><style>body{{max-width:1100px;margin:24px auto;padding:0 16px}}{style}</style></head>
<body class="ck"><h1>{title}</h1>{body}</body></html>
""")


def save(path: PathLike, conversion: Conversion | None, parity: Parity | None = None) -> Path:
    """Write the report in the format that the file's ending asks for."""
    path, sources = as_path(path), conversion.source.files if conversion else ()
    check_ending(path, "a report", ".html", ".htm", ".json")
    if path.suffix.lower() == ".json":
        return write_text(path, json.dumps(data.as_dict(conversion, parity), indent=2) + "\n", sources)
    sections: list[object] = []
    if parity is not None:
        sections += _parity_sections(parity)
    if conversion is not None:
        sections += [tag("h2", "Ops"), html.body(Inspection(conversion)), tag("h2", "Source")]
        sections.append(html.body(conversion.source))
    title = parity.title if parity is not None else conversion.title if conversion else ""
    return write_text(path, _PAGE.format(title=title, style=Markup(stylesheet()), body=join(sections)), sources)


def _parity_sections(parity: Parity) -> list[object]:
    from convkit.report.figures import svg

    sections: list[object] = [html.verdict(parity), html.output_table(parity)]
    try:
        sections.append(Markup(svg(parity.plot())))
    except ConvkitError as error:
        sections.append(html.notes([f"No plot: {error}"]))
    if parity.culprits:
        sections.append(tag("h2", "Culprits"))
    for layer in parity.culprits[:_CULPRITS_IN_FULL]:
        mapping = parity.conversion.mapping(layer.name) if parity.conversion else None
        sections.append(html.mapping_details(mapping, layer) if mapping else html.body(layer))
    if parity.layers:
        sections += [tag("h2", "Layers"), details(f"All {len(parity.layers)} layers", html.layer_table(parity.layers))]
    return sections
