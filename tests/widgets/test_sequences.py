"""Random sequences of what a user does, against a plain record of what they asked for.

After each step the Workbench must show, and save, what its own `code()` gives when that is run afresh.
"""

import random
import threading
from dataclasses import dataclass, replace
from pathlib import Path

import pytest
import torch

import convkit as ck
from convkit.widgets import Workbench, state
from tests.panels import RIGHT, RULE, WRONG, apply, click, convert, run_afresh, text

STEPS = 30
RULES = {"right": RIGHT, "wrong": WRONG, "broken": RULE.format("g.Tanh(nothing)")}
PAGES = {"demo-gap": "Demo", "net": "Notebook", "small.onnx": "File"}


@dataclass(frozen=True)
class Asked:
    model: str
    opset: int = 0
    rule: str = ""
    tuning: tuple[str, ...] = ()
    atol: str = ""
    tried: int = 0

    @property
    def has_gaps(self):
        return self.model == "demo-gap" and self.rule not in ("right", "wrong")

    @property
    def can_tune(self):
        return not self.has_gaps and self.model != "small.onnx"


class User:
    """Each step drives the controls, and notes what should now be on show."""

    def __init__(self, seed, variables):
        self.random, self.variables, self.bench = random.Random(seed), variables, Workbench()
        self.history, self.shown, self.rule, self.failed, self.afresh = {}, None, "", False, {}

    def note(self, asked):
        self.history[len(self.history) + 1] = asked
        self.shown, self.rule, self.failed = asked, asked.rule, False

    def convert(self):
        model = self.random.choice([*PAGES, *[self.shown.model] * 3] if self.shown else [*PAGES])
        opset = 0 if model == "small.onnx" else self.random.choice([0, 13, 17])
        if self.shown:
            self.bench.picker.reset()
        if self.shown and self.shown.model == model:
            convert(self.bench, opset=opset)
            return self.note(replace(self.shown, opset=opset))
        inputs = {"inputs": "x"} if model == "net" else {}
        convert(self.bench, PAGES[model], model, opset=opset, target="", **inputs)
        self.note(Asked(model, opset, self.rule))

    def fail(self):
        if self.shown and self.random.random() < 0.5:
            self.bench.picker.reset()
            convert(self.bench, target="paddle")
        else:
            convert(self.bench, "File", self.random.choice(["absent.onnx", "damaged.onnx"]))
            self.shown = None
        self.failed = True

    def cancel(self):
        if self.shown:
            started = self.variables["started"] = threading.Event()
            self.bench.editor.code.value = "started.set()\nwhile True:\n    pass"
            self.bench.editor.apply()
            assert started.wait(60)
            click(self.bench.picker.verdict.progress.cancel_button, self.bench.state)

    def apply(self):
        if self.shown:
            rule = self.random.choice([*RULES, "right"])
            apply(self.bench, RULES[rule])
            self.note(replace(self.shown, rule=rule))

    def remove(self):
        if self.shown and self.shown.rule:
            click(self.bench.editor.listing.children[1].children[2], self.bench.state)
            self.note(replace(self.shown, rule=""))

    def tune(self):
        if self.shown and self.shown.can_tune:
            tune, mode = self.bench.tuning, self.random.choice(["optimize", "int8", "fp16"])
            if mode == "optimize":
                click(tune.optimize_button, self.bench.state)
                steps = ("optimize",)
            else:
                tune.mode.value = mode
                click(tune.quantize_button, self.bench.state)
                steps = (*(step for step in self.shown.tuning if step == "optimize"), mode)
            self.note(replace(self.shown, tuning=steps, atol=self.bench.history.atol.value))

    def judge(self):
        if self.shown:
            atol = self.random.choice([each for each in ("", "5", "1e-12") if each != self.shown.atol])
            self.bench.history.atol.value = atol
            self.note(replace(self.shown, atol=atol))

    def try_it(self):
        if self.shown and not self.shown.has_gaps:
            self.bench.open_tab("Try it")
            self.bench.try_it.expression.value = f"x * {self.random.randint(2, 30)}"
            click(self.bench.try_it.try_button, self.bench.state)
            self.note(replace(self.shown, tried=self.shown.tried + 1))

    def go_back(self):
        if numbers := [number for number in self.history if number != self.bench.history.results.value]:
            self.bench.history.results.value = number = self.random.choice(numbers)
            self.shown, self.rule, self.failed = self.history[number], self.history[number].rule, False

    def check(self):
        bench, asked = self.bench, self.shown
        assert len(bench.state.history) == len(self.history)
        saved = self.save()
        if asked is None:
            assert (bench.conversion, bench.parity, bench.ops.table.rows, saved) == (None, None, [], None)
            return
        code = bench.code()
        assert (f"opset={asked.opset}" in code, "opset=" in code) == (bool(asked.opset),) * 2
        assert (RULES[asked.rule] in code) if asked.rule else "rules=" not in code
        variant = "" if asked.has_gaps else " ".join(asked.tuning).replace("optimize", "optimized")
        assert getattr(bench.conversion, "variant", "") == variant and bench.history.atol.value == asked.atol
        assert bool(bench.conversion.gaps) == asked.has_gaps == (bench.parity is None)

        if code not in self.afresh:
            self.afresh[code] = run_afresh(code, **self.variables)
        conversion, parity = self.afresh[code]["conversion"], self.afresh[code].get("parity")
        assert conversion.title == bench.conversion.title and figures(parity) == figures(bench.parity)
        rows = {node["name"] for row in bench.ops.table.rows for node in row["nodes"]}
        assert rows == {mapping.node.name for mapping in conversion.mappings}
        if parity is not None:
            assert parity.tolerance.atol == (float(asked.atol) if asked.atol else None)
            assert sum(run.case.startswith("extra") for run in parity.runs) == asked.tried
            assert bench.history.plot.figure["names"] == [layer.name for layer in parity.layers]
            assert (parity.verdict in text(bench.picker.verdict)) != self.failed
        if self.failed or asked.has_gaps:
            assert saved is None
        else:
            assert saved == conversion.save(f"afresh{conversion.route.target_suffix}").read_bytes()

    def save(self):
        """What Save writes, with any question answered."""
        picker = self.bench.picker
        path = Path("saved.mnn" if self.shown and self.shown.model == "small.onnx" else "saved.onnx")
        path.unlink(missing_ok=True)
        picker.out.value = str(path)
        for press in (picker.save, picker.confirm_button.click):
            press()
            self.bench.wait()
        return path.read_bytes() if path.exists() else None


def figures(parity):
    return parity is not None and (parity.verdict, [repr((x.name, x.isolated, x.accumulated)) for x in parity.layers])


@pytest.mark.parametrize("seed", range(4))
def test_what_is_shown_and_saved_is_what_the_code_gives(seed, notebook, monkeypatch):
    monkeypatch.setattr(state, "KEPT_WHOLE", 4)  # so that going back sometimes converts again
    notebook |= {"net": torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.GELU()).eval(), "x": torch.randn(2, 16)}
    ck.map(ck.load(notebook["net"], notebook["x"])).save("small.onnx")
    Path("damaged.onnx").write_bytes(b"\xff" * 40)
    user = User(seed, notebook)
    steps = ["convert", "convert", "fail", "cancel", "apply", "apply", "remove", "tune", "tune", "judge", "try_it"]
    for step in ["convert", *user.random.choices([*steps, "go_back", "go_back"], k=STEPS)]:
        getattr(user, step)()
        user.bench.wait()
        print(step, user.shown, user.bench.state.outcome)
        user.check()
