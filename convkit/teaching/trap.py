"""A trap, and a gallery of them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from convkit.report.markup import code, styled, table, tag, ticked
from convkit.teaching.concepts import Concept
from convkit.teaching.figures import columns_html
from convkit.teaching.side_by_side import OPSETS, Call, Column, spelled_columns


@dataclass(frozen=True, repr=False)
class Trap:
    """`concept` is spelled as someone would who trusts the name. Shown in a notebook, a trap runs."""

    name: str
    lesson: str
    concept: Concept
    opsets: tuple[int, int] = OPSETS

    @property
    def call(self) -> Call:
        return Call(self.concept, self.concept.arguments)

    def run(self) -> list[Column]:
        """The call in every framework."""
        return spelled_columns(self.call, self.opsets)

    def __repr__(self) -> str:
        return f"{self.name}: {self.lesson}"

    def _repr_html_(self) -> str:
        lesson = tag("p", tag("b", f"{self.name}. "), ticked(self.lesson))
        return styled(lesson, columns_html(self.run(), self.concept.arguments))


class Gallery(Mapping[str, Trap]):
    """The traps by name. It shows as a table."""

    def __init__(self, *traps: Trap) -> None:
        self._traps = {trap.name: trap for trap in traps}

    def __getitem__(self, name: str) -> Trap:
        return self._traps[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._traps)

    def __len__(self) -> int:
        return len(self._traps)

    def __repr__(self) -> str:
        return "\n".join(map(repr, self.values()))

    def _repr_html_(self) -> str:
        return styled(
            table(["trap", "what differs"], ((code(trap.name), ticked(trap.lesson)) for trap in self.values()))
        )
