"""What a capture takes for granted."""

from __future__ import annotations

from dataclasses import dataclass

from convkit.ir.origin import Origin

PREFIX = "assumption"
"""How the name starts of the node at which a saved file stops when an assumption is broken."""


@dataclass(frozen=True)
class Assumption:
    """A condition under which the graph does what the model does, and the line that causes it."""

    condition: str
    """In the user's terms, such as `length != 1`."""
    origin: Origin
    node: str = ""
    """The name of the source node that checks it."""

    def __str__(self) -> str:
        return f"{self.condition} at {self.origin.location}" if self.origin.file else self.condition
