"""The one observable state that panels share: a history of immutable results, one of which is on show."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import traitlets as t

import convkit as ck
from convkit.menu import notes_unannounced
from convkit.recipe.result import Correspondence, Recipe, Result
from convkit.widgets.jobs import Job
from convkit.widgets.wording import describe, explain, verdict_of

MODEL, RULES = "model", "rules"
"""The places of messages that stand beside Convert, and beside the rule editor."""
KEPT_WHOLE, KEPT_MODELS = 12, 3
"""Older results keep only their recipe, so that their weights can be freed."""
_PROGRESS_INTERVAL = 0.1  # seconds


@dataclass(frozen=True, eq=False)
class Entry:
    """A result in the history."""

    number: int
    title: str
    verdict: str
    result: Result
    printed: str = ""
    """What the editor's rules printed while it was made."""


@dataclass(frozen=True)
class Failure:
    """A Convert that gave no result. While it stands, there is nothing to save."""

    message: str
    cancelled: bool = False
    origin: ck.Origin | None = None
    parts: tuple[tuple[str, bool | None], ...] = ()
    """Of a failed capture: each submodule, and whether it captures alone."""


class State(t.HasTraits):
    """What is on show, what is selected, and what is being worked on."""

    entry = t.Instance(Entry, allow_none=True)
    """The result on show. `source`, `conversion` and `parity` are its parts."""
    source: t.Instance[ck.Source | None] = t.Instance("convkit.Source", allow_none=True)
    conversion: t.Instance[Correspondence | None] = t.Instance("convkit.recipe.result.Correspondence", allow_none=True)
    parity = t.Instance(ck.Parity, allow_none=True)
    history: t.Any = t.Any(())
    """Every `Entry`, the oldest first."""
    overlay = t.Int()
    """The number of the result that the plot lays under the one on show; 0 for none."""
    selected = t.Unicode()
    """The name of a source node."""
    stale = t.Tuple()
    """The picker's fields that differ from the result on show."""
    failure = t.Instance(Failure, allow_none=True)
    busy = t.Bool()
    progress = t.Tuple(("", 0, 0))
    """A label, and how many of how many parts are done."""
    outcome = t.Tuple(("", ""))
    """How the last piece of work ended: `good`, `warn` or `bad`, and a message."""
    place = t.Unicode(MODEL)
    """The panel that asked for that work, and shows its outcome."""
    printed = t.Unicode()
    rules: t.Any = t.Any(())
    """The rules in force: those of the result on show, which also go to the next model."""

    def __init__(self) -> None:
        super().__init__()
        self.lock = threading.RLock()
        """Held while the state changes or a panel reads it, as both happen on several threads."""
        self._worker = ThreadPoolExecutor(1, "convkit")
        self._last: Future[None] | None = None
        self._jobs: set[Job] = set()
        self._numbers = itertools.count(1)
        self._recent: list[int] = []
        self._reported = 0.0

    @classmethod
    def of(cls, subject: Any) -> State:
        """`subject` if it is a state; else a new one that shows it. A source or a name is mapped."""
        if isinstance(subject, State):
            return subject
        state = cls()
        if isinstance(subject, ck.Parity):
            state.show(subject.conversion, subject)
        elif isinstance(subject, (ck.Conversion, ck.Inspection)):
            state.show(subject if isinstance(subject, ck.Conversion) else subject.conversion)
        elif subject is not None:
            state.show(ck.map(ck.load(subject)))
        return state

    @property
    def result(self) -> Result | None:
        return self.entry.result if self.entry else None

    @property
    def layer(self) -> ck.Layer | None:
        """The selected node's errors; those of the fused layer, if it became part of one."""
        mapping = self.conversion.mapping(self.selected) if self.conversion else None
        names = (self.selected, mapping and mapping.node.name)
        layers = self.parity.layers if self.parity is not None else []
        return next((layer for layer in layers if layer.name in names), None)

    @property
    def wrong_nodes(self) -> list[str]:
        """The names of the gaps, and then of the culprits; of quantized layers, the most damaging first."""
        names = [gap.name for gap in self.conversion.gaps] if self.conversion else []
        culprits = self.parity.culprits if self.parity is not None else []
        ranked = [layer for layer in getattr(self.parity, "ranking", ()) if layer.isolated.failed] if culprits else []
        return list(dict.fromkeys([*names, *(layer.name for layer in (*ranked, *culprits))]))

    def show(self, conversion: Correspondence | None, parity: ck.Parity | None = None) -> None:
        """Put a result that was made by hand on show."""
        if conversion is None:
            self._put(None)
        else:
            self.add(Result.of(conversion, parity))

    def add(self, result: Result, in_place_of: Entry | None = None) -> Entry:
        """Put a result on show, and into the history."""
        with self.lock:
            if job := Job.current():
                job.check()
            number = in_place_of.number if in_place_of else next(self._numbers)
            title = in_place_of.title if in_place_of else describe(result, self.result)
            printed = (job and job.printed) or (in_place_of.printed if in_place_of else "")
            entry = Entry(number, title, verdict_of(result), result, printed)
            self._put(entry, sorted([*(e for e in self.history if e.number != number), entry], key=lambda e: e.number))
            return entry

    def _put(self, entry: Entry | None, history: Iterable[Entry] | None = None) -> None:
        """The selection moves to the first gap or culprit, unless it is on one."""
        result = entry.result if entry else None
        conversion, parity = (result.conversion, result.parity) if result else (None, None)
        with self.lock, self.hold_trait_notifications():
            same = result and self.result and not {"model", "to"} & {*result.recipe.differences(self.result.recipe)}
            kept = self.selected if same else ""
            if entry is not None:
                self.rules, self.failure, self.printed = entry.result.recipe.rules, None, entry.printed
                self._recent = [entry.number, *(number for number in self._recent if number != entry.number)]
            self.entry = entry
            self.source = conversion.source if conversion else None
            self.conversion, self.parity = conversion, parity
            names = self.wrong_nodes
            self.selected = kept if kept in names or not names else names[0]
            self.history = self._lightened(self.history if history is None else history)

    def _lightened(self, history: Iterable[Entry]) -> tuple[Entry, ...]:
        entries = {entry.number: entry for entry in history}
        sources: list[ck.Source] = []
        for age, number in enumerate(self._recent):
            if (source := (entry := entries[number]).result.source) is not None:
                sources += [source] if source not in sources else []
                if age >= KEPT_WHOLE or sources.index(source) >= KEPT_MODELS:
                    entries[number] = replace(entry, result=Result(entry.result.recipe))
        return tuple(entries.values())

    def convert(self, model: Any, ask: Callable[[], Recipe], *, reload: bool, loaded: Result | None = None) -> None:
        """Load, map and verify `model`, by the recipe that `ask` gives. Another model's result leaves the screen."""

        def work() -> None:
            with self.lock:
                if self.result is not None and "model" in Recipe(model).differences(self.result.recipe):
                    self._put(None)
            recipe, earlier = ask(), [self.result, *(entry.result for entry in reversed(self.history))]
            alike = (each for each in earlier if each and each.source and recipe.loads_like(each.recipe))
            self.make(recipe, loaded if reload else next(alike, None))

        def failed(error: BaseException) -> None:
            cancelled = isinstance(error, ck.Cancelled)
            if cancelled or not self.history or self.history[-1].number <= newest:  # else only verifying failed
                origin, parts = (error.origin, error.parts) if isinstance(error, ck.CaptureError) else (None, {})
                self.failure = Failure(explain(error), cancelled, origin, tuple(parts.items()))

        newest = self.history[-1].number if self.history else 0
        self.run("Converting", work, failed=failed)

    def change(self, label: str, edit: Callable[[Recipe], Recipe], place: str = MODEL) -> None:
        """Make a new request from the one on show. Steps that it leaves alone are not done again."""

        def work() -> None:
            if (result := self.result) is None:
                raise ck.ConvkitError("Convert a model first.")
            self.make(edit(result.recipe), result)

        self.run(label, work, place)

    def make(self, recipe: Recipe, earlier: Result | None, entry: Entry | None = None) -> None:
        """Within a piece of work: show the conversion as soon as it is mapped, and then with its parity."""

        def show(result: Result) -> None:
            nonlocal entry
            entry = self.add(result, entry)

        codes = (getattr(rule.function, "__code__", None) for rule in recipe.rules)
        with (Job.current() or Job()).interruptible(*(code.co_filename for code in codes if code)):
            show(recipe.make(earlier, show))

    def apply(self, rules: Iterable[ck.Rule], without: Iterable[ck.Rule] = ()) -> None:
        """Map the source again with these rules added, and those taken out. Nothing is captured again."""
        added, removed = Recipe(None).with_rules(rules).rules, tuple(without)
        self.run("Applying the rules", lambda: self.use_rules(added, removed), RULES)

    def use_rules(self, added: Iterable[ck.Rule], removed: Iterable[ck.Rule]) -> str | None:
        """Within a piece of work, what `apply` does."""
        if (result := self.result) is None:
            self.rules = Recipe(None, rules=self.rules).with_rules(added, removed).rules
            return "The rules apply once you convert a model."
        if result.recipe.against:
            raise ck.ConvkitError("Rules do not apply to a file that another converter wrote.")
        self.make(result.recipe.with_rules(added, removed), result)
        return None

    def verify(self) -> None:
        """Verify the conversion on show."""

        def work() -> None:
            if (entry := self.entry) is not None and entry.result.parity is None:
                self.add(entry.result.verified(), entry)

        self.run("Verifying", work)

    def judge(self, rtol: float | None, atol: float | None) -> None:
        """The measurements on show under another tolerance, as a new result."""
        self._soon("Judging", lambda: self.result and self.add(self.result.with_tolerance(rtol, atol)))

    def go_back(self, number: int) -> None:
        """Show a result of the history. One that kept only its recipe is made again."""
        entry = next((each for each in self.history if each.number == number), None)
        if entry is None:
            raise ck.ConvkitError(f"The history has no result {number}.")
        if entry.result.source is None:
            self.run("Converting again", lambda: self.make(entry.result.recipe, self.result, entry))
        else:
            self._soon("Going back", lambda: self.add(entry.result, entry))

    def _soon(self, label: str, work: Callable[[], object]) -> None:
        """Quick work: at once, unless it must wait its turn."""
        with self.lock:
            if self.busy:
                self.run(label, lambda: work() and None)
            else:
                self.say(MODEL, "", "")
                work()

    def say(self, place: str, tone: str, text: str) -> None:
        with self.lock, self.hold_trait_notifications():
            self.place, self.outcome = place, (tone, text)

    def run(
        self,
        label: str,
        work: Callable[[], Any],
        place: str = MODEL,
        *,
        failed: Callable[[BaseException], None] = lambda error: None,
        may_abandon: bool = True,
        aside: bool = False,
    ) -> None:
        """Do `work` in the background, with progress. What it returns or raises becomes the outcome.

        Work that a panel does `aside`, unasked, leaves the last outcome alone unless it fails.
        """
        job = Job(may_abandon=may_abandon)

        def report(label: str, done: int, total: int) -> None:
            job.check()
            if label != self.progress[0] or time.monotonic() - self._reported > _PROGRESS_INTERVAL:
                self.progress, self._reported = (label, done, total), time.monotonic()

        def watched() -> Any:
            with ck.watch(report), notes_unannounced():
                report(label, 0, 0)
                return work()

        def supervise() -> None:
            try:
                if message := job.run(watched):
                    self.say(place, "good", message)
            except BaseException as error:
                with self.lock:
                    failed(error)
                    self.printed = job.printed or self.printed
                    self.say(place, "warn" if isinstance(error, ck.Cancelled) else "bad", explain(error))
            finally:
                self._finish(job)

        with self.lock:
            if not self.busy:
                self.progress = (label, 0, 0)
            if not aside:
                self.say(place, "", "")
            self._jobs.add(job)
            self.busy = True
            self._last = self._worker.submit(supervise)

    def later(self, work: Callable[[], None]) -> None:
        """Queue `work` behind whatever is running, with no progress shown."""

        def quietly() -> None:
            with ck.watch(lambda label, done, total: None), notes_unannounced():
                work()

        with self.lock:
            self._last = self._worker.submit(quietly)

    def _finish(self, job: Job) -> None:
        with self.lock:
            self._jobs.remove(job)
            self.busy = bool(self._jobs)

    def cancel(self) -> None:
        """Stop the work that runs, and any that waits."""
        with self.lock:
            for job in self._jobs:
                job.cancelled.set()

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background is idle."""
        waited = None
        while (last := self._last) is not waited and last is not None:
            last.result(timeout)
            waited = last
