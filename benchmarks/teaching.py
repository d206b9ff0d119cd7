"""Explain every op and open it in the playground; then time the checker, and count the mutants that it rejects.

    python benchmarks/teaching.py [--route torch_onnx] [--only REGEX]
    python benchmarks/teaching.py --checker

For a change, the example is built, mapped, run in every framework and drawn again. Each op that cannot
be explained, that does not run as itself, or whose first example does not match somewhere, is listed.
"""

import argparse
import re
import statistics
import sys
import time
import warnings
from pathlib import Path

import convkit as ck
from convkit.teaching import check, solution
from convkit.teaching.checker import Search
from convkit.teaching.exercises import EXERCISES
from convkit.teaching.ops import every_route, ops_of
from convkit.widgets import OpPlayground


def seconds(action, *args):
    start = time.perf_counter()
    action(*args)
    return time.perf_counter() - start


def survey(route, only):
    playground, ops = OpPlayground(None), [op for op in ops_of(route) if re.search(only, op.name)]
    explained, aliased, spelled, times = 0, 0, 0, []
    for op in ops:
        explanation = ck.explain(op.name, route.name)
        if explanation.meaning and explanation.translations and "Cannot be shown" not in repr(explanation):
            explained += 1
        else:
            print(f"not explained: {op.name} {explanation.translations}", flush=True)
        playground.show(op.name, route.name)
        trial = playground.trial
        assert trial.op == op.name or op.caveat, op.name
        if trial.results:
            times.append(seconds(playground._start))
            aliased += trial.op != op.name
            spelled += len(playground.columns) == 5
        if not trial.ok and not trial.is_random and not getattr(trial.source, "obstacle", ""):
            print(f"{op.name}: {trial.problem or [each.check for each in trial.results]}"[:300], flush=True)
        if differing := {column.title: column.difference for column in playground.columns if column.difference}:
            print(f"{op.name} differs: {differing}", flush=True)
    print(f"{route.name}: {explained} of {len(ops)} ops explained, {len(times)} run, {aliased} of them as an alias")
    print(f"  {spelled} open in five columns; a change takes {statistics.median(times):.2f} s at the median")


def checker():
    sys.path.insert(0, str(Path(__file__).parents[1]))
    from tests.teaching.mutants import mutants

    check("silu", solution("silu").rule)  # torch starts
    times = [seconds(check, name, solution(name).rule) for name in EXERCISES]
    made, survivors, wrong = 0, [], []
    for name, exercise in EXERCISES.items():
        for change, rule in mutants(repr(solution(name))):
            made += 1
            if Search(exercise, rule).first_failure() is None:
                survivors.append(f"{name}: {change}")
            elif made % 10 == 0:
                wrong.append(seconds(check, name, rule))
    for kind, taken in (("right", times), ("wrong", wrong)):
        print(f"a {kind} answer takes {statistics.median(taken):.1f} s at the median, {max(taken):.1f} s at most")
    print(f"{made - len(survivors)} of {made} mutants are rejected; these pass: {survivors}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--route")
    parser.add_argument("--only", default="")
    parser.add_argument("--checker", action="store_true")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.checker:
        checker()
        return
    for route in every_route():
        if options.route in (None, route.name):
            survey(route, options.only)


if __name__ == "__main__":
    main()
