"""Load and map damaged Paddle files. Each must map, show gaps, or be refused with a `ConvkitError`.

python benchmarks/paddle_fuzz.py [--count 10000] [--kinds pir legacy parameters]
"""

import argparse
import runpy
import sys
import tempfile
import time
import traceback
from collections import Counter
from pathlib import Path

MUTATIONS = runpy.run_path(str(Path(__file__).parents[1] / "tests" / "data" / "paddle" / "mutations.py"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--count", type=int, default=10_000, help="files of each kind")
    parser.add_argument("--kinds", nargs="*", default=list(MUTATIONS["KINDS"]), choices=list(MUTATIONS["KINDS"]))
    options = parser.parse_args()
    failed = 0
    with tempfile.TemporaryDirectory() as folder:
        for kind in options.kinds:
            files, outcomes, slowest = MUTATIONS["seeds"](kind), Counter(), 0.0
            for seed in range(options.count):
                start = time.process_time()
                try:
                    outcomes[MUTATIONS["trial"](kind, seed, files, Path(folder))] += 1
                except Exception:
                    outcomes["FAILED"] += 1
                    print(f"{kind} seed {seed}: {traceback.format_exc(limit=-2)}", flush=True)
                slowest = max(slowest, time.process_time() - start)
            failed += outcomes["FAILED"]
            print(f"{kind}: {dict(outcomes)}; the slowest took {slowest:.2f} s of CPU", flush=True)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
