"""A model of several graphs is one graph whose parts share nothing but weights."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

IS_LATER = "use_cache_branch"
"""The input that tells a later call from the first, under Optimum's name."""


@dataclass(frozen=True)
class Part:
    """Some of a graph's inputs and outputs, which are saved and run as a model of their own."""

    name: str
    """Such as `encoder`. The names of its layers start with it."""
    file: str
    """The name of its file, without the ending."""
    inputs: Mapping[str, str]
    """For each name in the graph, the name in the file. So too `outputs`."""
    outputs: Mapping[str, str]
    kept: Mapping[str, str] = field(default_factory=dict)
    """Outputs that only a first call computes, each with the input that brings it back to later calls."""
