"""The models that are known by name, with the inputs and opset that each is converted with."""

from __future__ import annotations

import json
from dataclasses import dataclass
from functools import cache
from importlib import resources


@dataclass(frozen=True)
class Entry:
    """One model of the catalogue."""

    id: str
    inputs: list[str]
    opset: int
    external_data: bool
    fusion_family: str


@cache
def entries() -> list[Entry]:
    """The whole catalogue."""
    data = json.loads(resources.files(__package__).joinpath("catalogue.json").read_text(encoding="utf-8"))
    return [Entry(**model) for model in data["models"]]


def find(model_id: str) -> Entry | None:
    """The entry for a Hub id."""
    return next((entry for entry in entries() if entry.id == model_id), None)
