"""The one observable state that panels share, and the thread on which long work runs."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import traitlets as t

import convkit as ck
from convkit import menu

_PROGRESS_INTERVAL = 0.1  # seconds


class State(t.HasTraits):
    """What is on show, what is selected, and what is being worked on."""

    source: t.Instance[ck.Source | None] = t.Instance("convkit.Source", allow_none=True)
    conversion = t.Instance(ck.Conversion, allow_none=True)
    parity = t.Instance(ck.Parity, allow_none=True)
    selected = t.Unicode()
    """The name of a source node."""
    busy = t.Bool()
    progress = t.Tuple(("", 0, 0))
    """A label, and how many of how many parts are done."""
    outcome = t.Tuple(("", ""))
    """How the last piece of work ended: `good`, `warn` or `bad`, and a message."""

    def __init__(self) -> None:
        super().__init__()
        self.rules: list[ck.Rule] = []
        self.map_options: dict[str, Any] = {}
        self.verify_options: dict[str, Any] = {}
        self._worker = ThreadPoolExecutor(1, "convkit")
        self._last: Future[None] | None = None
        self._cancelled = threading.Event()
        self._reported = 0.0

    @classmethod
    def of(cls, subject: Any) -> State:
        """`subject` if it is a state; else a new one that shows it. A source or a name is mapped."""
        if isinstance(subject, State):
            return subject
        state = cls()
        if isinstance(subject, ck.Inspection):
            subject = subject.conversion
        if isinstance(subject, ck.Parity):
            state.show(subject.conversion, subject)
            state.verify_options = subject.options.keywords()
        elif subject is not None:
            state.show(subject if isinstance(subject, ck.Conversion) else ck.map(ck.load(subject)))
        if state.conversion is not None:
            state.rules = list(state.conversion.overrides)
            state.map_options = {"to": state.conversion.target.format, "opset": state.conversion.opset}
        return state

    def show(self, conversion: ck.Conversion | None, parity: ck.Parity | None = None) -> None:
        """Put a result on show. The selection moves to its first gap or culprit, if it has one."""
        names = [gap.name for gap in conversion.gaps] if conversion else []
        names += [layer.name for layer in parity.culprits] if parity is not None else []
        kept = self.selected if conversion and conversion.source is self.source else ""
        with self.hold_trait_notifications():
            self.source = conversion.source if conversion else None
            self.conversion, self.parity = conversion, parity
            self.selected = kept if kept in names or not names else names[0]

    @property
    def layer(self) -> ck.Layer | None:
        """The selected node's errors."""
        layers = self.parity.layers if self.parity is not None else []
        return next((layer for layer in layers if layer.name == self.selected), None)

    def convert(self, load: Callable[[], ck.Source]) -> None:
        """Map the source that `load` gives, and verify it if it has no gaps."""

        def work() -> str | None:
            self.show(ck.map(load(), rules=self.rules, **self.map_options))
            return self._verify()

        self.run("Converting", work)

    def apply(self, rules: Iterable[ck.Rule]) -> None:
        """Map the source again with these rules added. Nothing is captured again."""
        self.rules = [*self.rules, *rules]
        if (source := self.source) is not None:
            self.convert(lambda: source)

    def verify(self) -> None:
        """Verify the conversion on show."""
        self.run("Verifying", self._verify)

    def _verify(self) -> str | None:
        conversion = self.conversion
        if conversion is None or (conversion.gaps and "entry" not in self.verify_options):
            return None
        if conversion.source.format == "python" and "entry" not in self.verify_options:
            return "Translated. To verify it too, name a model and its inputs under File, and convert again."
        options = self.verify_options | ({"partial": True} if conversion.gaps else {})
        with suppress(ck.UnmappedError):  # source code may run one of its gaps, which the op table already shows
            self.show(conversion, ck.verify(conversion, **options))
        return None

    def run(self, label: str, work: Callable[[], str | None]) -> None:
        """Do `work` in the background, with progress. What it returns or raises becomes the outcome."""
        self._cancelled.clear()
        self.busy, self.progress, self.outcome = True, (label, 0, 0), ("", "")

        def guarded() -> None:
            self.busy, self.progress = True, (label, 0, 0)
            try:
                with ck.watch(self._report), menu.notes_unannounced():
                    self._report(label, 0, 0)
                    message = work()
                self.outcome = ("good", message) if message else ("", "")
            except ck.Cancelled:
                self.outcome = ("warn", "Cancelled.")
            except ck.ConvkitError as error:
                self.outcome = ("bad", str(error))
            except (Exception, SystemExit) as error:  # a model's own code may raise anything
                self.outcome = ("bad", f"{type(error).__name__}: {error}")
            finally:
                self.busy = False

        self.later(guarded)

    def later(self, work: Callable[[], None]) -> None:
        """Queue `work` behind whatever is running, with no progress shown."""
        self._last = self._worker.submit(work)

    def cancel(self) -> None:
        """Stop the running work at its next step."""
        self._cancelled.set()

    def wait(self, timeout: float | None = None) -> None:
        """Block until the background is idle."""
        waited = None
        while (last := self._last) is not waited and last is not None:
            last.result(timeout)
            waited = last

    def _report(self, label: str, done: int, total: int) -> None:
        if self._cancelled.is_set():
            raise ck.Cancelled("Cancelled.")
        if label != self.progress[0] or time.monotonic() - self._reported > _PROGRESS_INTERVAL:
            self.progress, self._reported = (label, done, total), time.monotonic()
