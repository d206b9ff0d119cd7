"""Explain every op, open it in the playground, and time a change there.

    python benchmarks/teaching.py [--route torch_onnx] [--only REGEX]

For a change, the example is built, mapped, run on both sides and drawn
again. Each op that cannot be explained, or whose first example does not match, is listed.
"""

import argparse
import re
import statistics
import time

import convkit as ck
from convkit.teaching import ops as known
from convkit.widgets import OpPlayground


def change(playground):
    """The seconds that the playground takes to start an example anew, as it does when an argument moves."""
    start = time.perf_counter()
    playground._start()
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--route")
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    playground = OpPlayground(None)
    for route in (each for each in known.every_route() if options.route in (None, each.name)):
        ops = [op for op in known.ops_of(route) if re.search(options.only, op.name)]
        explained, times = 0, {}
        for op in ops:
            explanation = ck.explain(op.name, route.name)
            if explanation.meaning and explanation.translations and "Cannot be shown" not in repr(explanation):
                explained += 1
            else:
                print(f"not explained: {op.name} {explanation.translations}", flush=True)
                continue
            playground.show(op.name, route.name)
            trial = playground.trial
            if trial.results:
                times[op.name] = change(playground)
            if not trial.ok and not trial.is_random and not getattr(trial.source, "obstacle", ""):
                print(f"{op.name}: {trial.problem or [each.check for each in trial.results]}"[:300], flush=True)
        slow = {name: round(seconds, 2) for name, seconds in times.items() if seconds > 0.5}
        print(f"{route.name}: {explained} of {len(ops)} ops explained, {len(times)} run in the playground")
        print(f"  a change takes {statistics.median(times.values()):.3f} s at the median; over 0.5 s: {slow}")


if __name__ == "__main__":
    main()
