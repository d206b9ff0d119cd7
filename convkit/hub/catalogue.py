"""The models that are known by name, with the inputs and opset that each is converted with."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources

_OWNERS = {"google-bert", "facebookai", "distilbert", "albert", "xlnet", "transfo-xl", "salesforce", "almanach"}
"""The Hub moved the oldest models under these owners, and serves them by both names."""


@dataclass(frozen=True)
class Entry:
    """One model of the catalogue."""

    id: str
    family: str
    """The architecture's display name, such as `RoBERTa`."""
    inputs: list[str]
    opset: int
    external_data: bool


@cache
def entries() -> list[Entry]:
    """The whole catalogue."""
    data = json.loads(resources.files(__package__).joinpath("catalogue.json").read_text(encoding="utf-8"))
    return [Entry(**model) for model in data["models"]]


def find(model_id: str) -> Entry | None:
    """The entry for a Hub id."""
    owner, _, name = model_id.lower().partition("/")
    wanted = name if name and owner in _OWNERS else model_id.lower()
    return next((entry for entry in entries() if entry.id == wanted), None)
