"""A report to send: one HTML file with no script and no outside resource, or JSON."""

from __future__ import annotations

import json
from abc import abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from markupsafe import Markup

from convkit.ir.origin import Origin
from convkit.report.markup import Displayed, join, stylesheet
from convkit.report.privacy import Redactor
from convkit.system.files import PathLike, as_path
from convkit.system.writer import check_ending, write_text

VERSION = 1
_PAGE = Markup("""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><style>body{{max-width:1100px;margin:24px auto;padding:0 16px}}{style}</style></head>
<body class="ck"><h1>{title}</h1>{body}</body></html>
""")


class Reported(Displayed):
    """A result that can be written as a report."""

    @abstractmethod
    def report_data(self) -> dict[str, Any]:
        """The JSON report's fields, before anything is left out."""

    @abstractmethod
    def report_page(self) -> tuple[str, Sequence[object]]:
        """The title and the sections of the HTML report, before anything is left out."""

    @abstractmethod
    def provenance(self) -> tuple[Sequence[Origin], Sequence[Path]]:
        """The lines that the result speaks of, and the files that it was read from."""

    def to_dict(self) -> dict[str, Any]:
        """The JSON report, as plain data."""
        return {"version": VERSION, **Redactor(*self.provenance()).data(self.report_data())}

    def save_report(self, path: PathLike) -> Path:
        """Write one self-contained HTML page, or JSON if `path` ends in `.json`."""
        path, (origins, files) = as_path(path), self.provenance()
        check_ending(path, "a report", ".html", ".htm", ".json")
        if path.suffix.lower() == ".json":
            return write_text(path, json.dumps(self.to_dict(), indent=2) + "\n", files)
        title, sections = self.report_page()
        page = _PAGE.format(title=title, style=Markup(stylesheet()), body=join(sections))
        return write_text(path, Redactor(origins, files).page(page), files)
