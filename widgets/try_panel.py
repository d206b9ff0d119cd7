"""Both sides' predictions for an input of the user's."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import Any

import ipywidgets as w
from markupsafe import Markup

import convkit as ck
from convkit.recipe import predictions
from convkit.recipe.result import Recipe
from convkit.report import markup
from convkit.widgets.file_browser import FileBrowser
from convkit.widgets.panel import Panel, button, evaluate, field, html, offer, reveal, row
from convkit.widgets.wording import explain

_PLACE, _EXPRESSION = "try", "Inputs, as a Python expression"
_IMAGES = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp", ".tif", ".tiff")


class TryPanel(Panel):
    """An input that is tried joins the cases, of this result and of those that are made from it."""

    def __init__(self, subject: Any = None) -> None:
        super().__init__(subject, "Try it", "ck-try")
        self.text, self.context, self.expression = w.Text(), w.Text(), w.Text(placeholder="such as (x,)")
        self.image = FileBrowser("Image", lambda path: path.suffix.lower() in _IMAGES)
        self.audio = FileBrowser("Sound", lambda path: path.suffix.lower() == ".wav")
        self.try_button, self.forget_button = (
            button("Try", self.run, button_style="primary"),
            button("Forget", self.forget),
        )
        self.tried, self.predictions = w.Dropdown(), html()
        self._fields = {
            "text": (self.text, field("Sentence", self.text)),
            "context": (self.context, field("Context", self.context)),
            "image": (self.image.path, self.image),
            "audio": (self.audio.path, self.audio),
            "": (self.expression, field(_EXPRESSION, self.expression)),
        }
        self._kinds: list[str] = []
        self._wanted: object = None
        self._asking = row(*(box for _, box in self._fields.values()), self.try_button)
        self._choosing = row(field("Among the cases", self.tried), self.forget_button)
        self.fill(self._asking, *self.activity(), self.message(_PLACE), self._choosing, self.predictions)
        for control in (self.text, self.context, self.expression, self.image.path, self.audio.path):
            control.on_msg(self._receive)
        self.on_edit(self._predict, self.tried)
        self.follow(self.wake, "entry")
        self.follow(lambda: setattr(self.try_button, "disabled", self.state.busy), "busy")

    def _receive(self, widget: w.Text, content: dict[str, Any], buffers: Any) -> None:
        if content.get("event") == "submit" and not self.state.busy:
            self.run()

    def run(self) -> None:
        """Verify again, with what the fields hold as one more case."""
        typed = {kind: self._fields[kind][0].value.strip() for kind in self._kinds}

        def edit(recipe: Recipe) -> Recipe:
            assert self.state.source is not None
            if not typed or not all(typed.values()):
                raise ck.ConvkitError("Fill in an input to try.")
            inputs = (
                evaluate(typed[""], _EXPRESSION) if "" in typed else predictions.as_inputs(self.state.source, typed)
            )
            label = " · ".join(Path(text).name if kind in ("image", "audio") else text for kind, text in typed.items())
            return _with_tried(recipe, [*_tried(recipe), (label, inputs)])

        self.state.change("Trying it", edit, _PLACE)

    def forget(self) -> None:
        """Verify again without the chosen input."""
        gone = self.tried.value
        self.state.change(
            "Verifying", lambda r: _with_tried(r, [x for i, x in enumerate(_tried(r)) if i != gone]), _PLACE
        )

    def wake(self) -> None:
        if not self.awake:
            return
        result = self.state.result
        usable = result is not None and result.source is not None and result.can_verify and not result.texts
        self._kinds = (predictions.raw_kinds(result.source) or [""]) if usable and result and result.source else []
        for kind, (_, box) in self._fields.items():
            reveal(box, kind in self._kinds)
        self.image.refresh()
        self.audio.refresh()
        labels = [label for label, _ in _tried(result.recipe)] if result else []
        offer(self.tried, [(label, index) for index, label in enumerate(labels)], len(labels) - 1)
        reveal(self._asking, usable)
        reveal(self._choosing, bool(labels))
        self._predict()

    def _predict(self) -> None:
        result, index = self.state.result, self.tried.value
        self._wanted = wanted = object()
        parity = result.parity if result else None
        if parity is None or index is None:
            ready = "Give an input to see what the source and the converted model make of it."
            advice = ready if self._kinds else "Convert a model, with no unmapped op, to try it here."
            if index is not None:
                advice = "The predictions show once this result is verified."
            elif result and result.texts:
                advice = "To try source code on an input, enter it under “Example inputs”, and convert again."
            self.predictions.value = str(markup.empty(advice))
            return
        self.predictions.value = str(markup.empty("Running both sides…"))

        def compute() -> None:
            try:
                content = _side_by_side(*predictions.both_sides(parity, index))
            except Exception as error:  # a model's own code may raise anything
                content = markup.banner("bad", explain(error))
            with self.state.lock:
                if wanted is self._wanted:
                    self.predictions.value = str(content)

        self.state.later(compute)


def _tried(recipe: Recipe) -> list[tuple[str, Any]]:
    """The inputs that were added to the cases, each with what to call it."""
    return [
        (recipe.typed.get(f"Tried {i}", f"input {i + 1}"), x)
        for i, x in enumerate(recipe.verify.get("extra_inputs", ()))
    ]


def _with_tried(recipe: Recipe, tried: list[tuple[str, Any]]) -> Recipe:
    labels = {f"Tried {index}": label for index, (label, _) in enumerate(tried)}
    return replace(
        recipe.changed("verify", extra_inputs=[x for _, x in tried] or None), typed={**recipe.typed, **labels}
    )


def _side_by_side(ok: bool, *readings: predictions.Reading) -> Markup:
    tables = (
        markup.table([title, ""], [(said, "" if value is None else f"{value:.6g}") for said, value in reading])
        for title, reading in zip(("Source", "Converted"), readings, strict=True)
    )
    said = "On this input the outputs agree." if ok else "On this input the outputs differ by more than the tolerance."
    return markup.join([markup.banner("good" if ok else "bad", said), markup.tag("div", *tables, css="ck-both")])
