"""A model that generates is also checked on the steps that generating takes."""

from __future__ import annotations

from typing import Any

from convkit.comparison.by_provenance import ByProvenance
from convkit.comparison.difference import Difference, coarsest
from convkit.comparison.generation import Generation, generate
from convkit.comparison.pairing import Pair
from convkit.mapping.source import Case
from convkit.system.errors import RunError
from convkit.system.progress import stage


class ByGeneration(ByProvenance):
    """For a source that has a `transcript`. The first step that goes wrong joins the cases, to find its layer."""

    generations: tuple[Generation, ...] = ()

    def measure_step(self, pair: Pair) -> Difference:
        """The difference of one step's logits."""
        return pair.measure()

    def cases(self) -> list[Case]:
        cases, options = super().cases(), self.options
        source: Any = self.source
        prompts = {f"generation from extra {n}": each for n, each in enumerate(options.extra_inputs, 1)}
        precision = coarsest(*(self.precision.get(value, "") for value in source.graph.outputs))
        for name, inputs in ({"generation": options.inputs} | prompts).items():
            with stage("Generating"):
                try:
                    transcript = source.transcript(inputs)
                except RunError as error:
                    self.notes.append(f"Generation was not compared: {error}")
                    continue
                if transcript is None:
                    continue
                generation, fed = generate(
                    name,
                    transcript,
                    self.runner.run_part,
                    lambda theirs, ours: self.measure_step(Pair(theirs, ours, precision)),
                )
            self.generations += (generation,)
            step = generation.first_failure(options.tolerance)
            if step is not None and step < len(fed) and not self.target.lossy:
                feeds = {value.name: fed[step][value.name] for value in source.graph.inputs}
                cases.append(Case(generation.case_at(step), feeds, generated=True))
        return cases
