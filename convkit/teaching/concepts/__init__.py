"""Which ops are the same idea, what people call it, and how each framework spells one call of it."""

from __future__ import annotations

import re
from functools import cache

from convkit.teaching.concepts import elementwise, layers, tensors
from convkit.teaching.concepts.concept import Concept

CONCEPTS = {each.name: each for each in (*layers.CONCEPTS, *tensors.CONCEPTS, *elementwise.CONCEPTS)}


@cache
def plain(words: str) -> str:
    """Without case, spaces or punctuation."""
    return re.sub(r"[^a-z0-9]", "", words.lower())


BY_WORD = {plain(word): each for each in CONCEPTS.values() for word in (each.name, *each.words)}


@cache
def concepts_of(name: str) -> list[Concept]:
    """The ideas that an op or a function can stand for, those that are spelled with it first."""
    spelled = [each for each in CONCEPTS.values() if name in each.spelled]
    return spelled + [each for each in CONCEPTS.values() if name not in each.spelled and each.holds(name)]
