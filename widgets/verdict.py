"""The verdict, what it is about, and the next step."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from convkit.recipe.result import Result
from convkit.report.markup import banner, join, muted, tag
from convkit.widgets.panel import Panel, Progress, button, html, reveal
from convkit.widgets.state import MODEL, State
from convkit.widgets.wording import count, in_panel_terms, title_of


@dataclass(frozen=True)
class Standing:
    """Where things stand, and a button that takes the next step."""

    tone: str
    headline: str
    advice: str = ""
    step: str = ""
    action: Callable[[], object] = lambda: None


class Verdict(Panel):
    """Also shows the progress, and the outcome of work that was asked for at `places`."""

    def __init__(self, subject: Any = None, *places: str) -> None:
        super().__init__(subject, "", "ck-verdict")
        self.steps: dict[str, Callable[[], object]] = {}
        self.text, self.progress = html(), Progress(self.state)
        self.next_button = button("", lambda: self._action())
        self._places = (MODEL, *places)
        self._action: Callable[[], object] = lambda: None
        self.fill(self.text, self.next_button, self.progress)
        self.follow(self.refresh, "entry", "failure", "stale", "busy", "outcome", "place")

    def offer(self, steps: Mapping[str, Callable[[], object]]) -> None:
        """Let the next-step button do these things too, by their labels."""
        self.steps |= steps
        self.refresh()

    def refresh(self) -> None:
        state = self.state
        standing = self._standing()
        tone, said = state.outcome if state.place in self._places and not state.failure else ("", "")
        about = muted(_about(state.result)) if state.result and not state.failure else ""
        second = tag("b", said, css=f"ck-said ck-{tone}") if said else in_panel_terms(standing.advice)
        lines = [tag("b", standing.headline), tag("div", join([about, second], " · "))]
        self.text.value = str(Markup('<div role="status" tabindex="0">{}</div>').format(banner(standing.tone, *lines)))
        self.next_button.description, self._action = standing.step, standing.action
        reveal(
            self.next_button,
            bool(standing.step) and not state.busy and not (said and tone == "warn" and state.place != MODEL),
        )

    def _standing(self) -> Standing:
        state, result = self.state, self.state.result
        if state.busy and (result is None or state.failure):
            return Standing("plain", "Working…")
        if failure := state.failure:
            headline = failure.message.partition("\n")[0]
            tone, advice = "warn" if failure.cancelled else "bad", "There is nothing to save."
            if not state.history:
                return Standing(tone, headline, advice)
            number = (state.entry or state.history[-1]).number
            return Standing(tone, headline, advice, f"Back to result {number}", lambda: state.go_back(number))
        if result is None:
            return Standing("plain", "No result yet.", "Pick a model, and press Convert.")
        if state.stale:
            advice = f"Changed since: {', '.join(state.stale)}. Press Convert for a result of these settings."
            return self._offering(Standing("warn", "Out of date.", advice), "Reset")
        return self._of(result, state)

    def _of(self, result: Result, state: State) -> Standing:
        conversion, parity = result.conversion, result.parity
        assert conversion is not None
        if conversion.gaps:
            gap, missing = conversion.gaps[0], sum(bool(mapping.gaps) for mapping in conversion.mappings)
            headline = f"{missing} of {count(len(conversion.mappings), 'op')} unmapped."
            advice = f"{gap.op}{f' at {gap.origin.location}' if gap.origin.location else ''}: {gap.reason}."
            if opset := max(each.needs_opset or 0 for each in conversion.gaps):

                def raise_opset() -> None:
                    state.change("Converting", lambda recipe: recipe.changed("map", opset=opset))

                return Standing("bad", headline, advice, f"Use opset {opset}", raise_opset)
            return self._offering(Standing("bad", headline, advice), "Write a rule")
        if parity is None:
            headline = f"All {count(len(conversion.mappings), 'op')} mapped."
            if result.needs_entry:
                return Standing("warn", headline, "To verify it too, fill in “Model to build”, and convert again.")
            if state.busy:
                return Standing("plain", headline, "Verifying…")
            return Standing("warn", headline, "It is not verified yet.", "Verify", state.verify)
        finding = parity.beyond_verdict[0].message.partition("\n")[0] if parity.beyond_verdict else ""
        if parity.ok and result.texts:
            return Standing("good", parity.verdict, finding or "Next: save it.")
        if parity.ok:
            advice = "" if result.recipe.against else "Next: save it, or try it on an input of your own."
            return self._offering(Standing("good", parity.verdict, finding or advice), "Try it")
        standing = Standing("bad", parity.verdict, finding)
        if getattr(parity, "ranking", None):
            return self._offering(standing, "Open Tune")
        return self._offering(standing, "Edit its rule") if parity.culprits and not result.recipe.against else standing

    def _offering(self, standing: Standing, step: str) -> Standing:
        if step not in self.steps:
            return standing
        return Standing(standing.tone, standing.headline, standing.advice, step, self.steps[step])


def _about(result: Result) -> str:
    """The title, with what was asked that no control shows."""
    own = "inputs" in result.recipe.verify and "entry" not in result.recipe.verify
    return f"{title_of(result)}, on your inputs" if own else title_of(result)
