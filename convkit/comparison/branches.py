"""Which sides of a model's branches a comparison has reached."""

from __future__ import annotations

from convkit.comparison.rounding import kind_of
from convkit.ir.graph import Graph
from convkit.ir.origin import Origin
from convkit.mapping.source import Inside

_NAMED = 6
_WORDS = {
    (True, True): "The inputs reached both sides of {}.",
    (True, False): "The inputs reached one side of {}, and the other was compared on the branch's own inputs.",
    (False, False): "No input came to {}, so both sides were compared on the values that another branch had.",
    (True, None): "Only one side of {} was reached. Pass other_inputs that take the other.",
    (False, None): "Only one side of {} was reached. Pass other_inputs that take the other.",
    (None, None): "No side of {} was reached. Pass other_inputs that come there.",
}


class Branches:
    """By line, since one statement may run in many layers."""

    def __init__(self, graph: Graph) -> None:
        self._places = dict.fromkeys(_place(node.origin) for node in graph.walk() if kind_of(node) == "cond")
        self._sides: dict[tuple[str, bool], bool] = {}

    def add(self, inside: Inside) -> None:
        for (origin, side), by_condition in inside.sides.items():
            self._sides[_place(origin), side] = by_condition or self._sides.get((_place(origin), side), False)

    def notes(self) -> list[str]:
        """None if no layer was compared."""
        groups: dict[str, list[str]] = {}
        for place in self._places if self._sides else ():
            one, other = sorted(
                (self._sides.get((place, side)) for side in (True, False)), key=[True, False, None].index
            )
            groups.setdefault(_WORDS[one, other], []).append(place)
        return [text.format(_listed(places)) for text, places in groups.items()]


def _place(origin: Origin) -> str:
    return origin.location or origin.module or "the model"


def _listed(places: list[str]) -> str:
    more = f" and {len(places) - _NAMED} more" if len(places) > _NAMED else ""
    return f"the branch{'es' if len(places) > 1 else ''} at {', '.join(places[:_NAMED])}{more}"
