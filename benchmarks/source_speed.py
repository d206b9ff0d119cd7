"""Time the translation of one file, beside PaConvert's in the same run.

    python benchmarks/source_speed.py FILE.py [--peer PACONVERT_CHECKOUT --peer-python PYTHON]

Each tool runs in a fresh process, in turn; the figure is the least CPU time of the rounds, start-up included.
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

OURS = "import sys, convkit as ck; ck.map(ck.load(sys.argv[1])).save(sys.argv[2], partial=True)"
PEER = (
    "import sys; sys.path.insert(0, sys.argv[3]); from paconvert.converter import Converter; "
    "Converter(log_dir='disable').run(sys.argv[1], sys.argv[2] + '/out.py')"
)


def cpu_seconds(python, code, file, *more):
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        subprocess.run([python, "-c", code, file, folder, *more], check=True, capture_output=True)
        after = os.times()
    return after.children_user + after.children_system - before.children_user - before.children_system


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--peer", type=Path)
    parser.add_argument("--peer-python", default=sys.executable, help="one that has PaConvert's dependencies")
    parser.add_argument("--rounds", type=int, default=3)
    options = parser.parse_args()
    ours, theirs = [], []
    for _ in range(options.rounds):
        ours.append(cpu_seconds(sys.executable, OURS, options.file))
        if options.peer:
            theirs.append(cpu_seconds(options.peer_python, PEER, options.file, options.peer))
    print(f"{len(options.file.read_bytes().splitlines())} lines: convkit {min(ours):.2f} s")
    if theirs:
        print(f"PaConvert {min(theirs):.2f} s; ratio {min(ours) / min(theirs):.2f}")


if __name__ == "__main__":
    main()
