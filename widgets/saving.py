"""A name and a button that write a file, and that ask before they do harm."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from typing import Any

import ipywidgets as w

import convkit as ck
from convkit.widgets.panel import Panel, button, field, reveal
from convkit.widgets.state import State

Plan = tuple[Callable[[], object], list[str]]
"""What would write the file, and the reasons to ask first."""


def safe_name(name: str) -> str:
    """A model's or a node's name as that of a file."""
    return re.sub(r"[^\w.-]", "_", name)


class Saver:
    """`plan` takes the name, and raises if it cannot be saved at all.

    The answer to a doubt is a button of its own, so that a double click cannot give it. It holds
    only for the name and the result that were asked about.
    """

    def __init__(self, panel: Panel, place: str, title: str, label: str, plan: Callable[[str], Plan]) -> None:
        self.state: State = panel.state
        self.place, self._title, self._plan = place, title, plan
        self.out = w.Text()
        self.field = field(title, self.out)
        self.button = button(label, self.save)
        self.confirm_button = button("Save anyway", self.confirm, button_style="warning").add_class("ck-confirm")
        self._doubts: list[str] = []
        self._suggested = self._used = ""
        self.out.observe(self._withdraw, "value")
        self.state.observe(self._withdraw, ["entry", "stale", "failure", "selected"])
        panel.follow(self._refresh, "outcome", "place")

    def suggest(self, name: str) -> None:
        """Fill in a name, unless the user has typed one that they have not used yet."""
        if not self.out.value or (name != self._suggested and self.out.value in (self._suggested, self._used)):
            self.out.value = name
        self._suggested = name

    def save(self) -> None:
        self._attempt([])

    def confirm(self) -> None:
        if self._doubts:
            self._attempt(self._doubts)

    def _attempt(self, accepted: list[str]) -> None:
        path = self.out.value.strip()
        with self.state.lock:
            if self.state.busy:
                if self.state.place != self.place:  # else this is the second half of a double click
                    self.state.say(self.place, "warn", "Nothing was saved: other work is running.")
                return
            try:
                write, doubts = self._plan(path)
                if not path:
                    raise ck.ConvkitError(f"Enter a name under “{self._title}”.")
            except ck.ConvkitError as error:
                self.state.say(self.place, "bad", str(error))
                return
            if os.path.lexists(os.path.expanduser(path)):
                doubts = [f"{path} exists and would be replaced.", *doubts]
            if doubts and doubts != accepted:
                self._doubts = doubts
                self.state.say(self.place, "warn", " ".join(doubts))
            else:
                self._used = self.out.value
                self.state.run("Saving", lambda: f"Saved {write()}", self.place, may_abandon=False)

    def _withdraw(self, change: Any) -> None:
        """A question or a "Saved" is about one name and one result."""
        if self.state.place == self.place and (change.name != "selected" or self._doubts):
            self.state.say(self.place, "", "")

    def _refresh(self) -> None:
        if (self.state.place, self.state.outcome) != (self.place, ("warn", " ".join(self._doubts))):
            self._doubts = []
        reveal(self.confirm_button, bool(self._doubts))
