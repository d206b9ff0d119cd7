import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from convkit.system import limits
from tests.greedy_files import CASES

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="module")
def endings(tmp_path_factory):
    command = [sys.executable, "-m", "tests.greedy_files", str(tmp_path_factory.mktemp("greedy"))]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=900)
    return dict(map(json.loads, done.stdout.splitlines())), f"status {done.returncode}: {done.stderr[-2000:]}"


@pytest.mark.parametrize("name", CASES)
def test_a_small_file_that_asks_for_much_stays_within_the_caps(name, endings):
    found, death = endings
    assert name in found, death
    assert CASES[name][1] in found[name]
    assert re.match("LimitError|UnmappedError|ConvkitError|a small file", found[name])


def test_the_manual_lists_every_limit_as_it_is():
    listed = re.findall(r"^\|[^|]*\| ([\d,]+) ([^|]+) \|", (ROOT / "docs/limits.md").read_text(encoding="utf-8"), re.M)
    defined = [(f"{limit.most:,}", limit.what) for limit in vars(limits).values() if isinstance(limit, limits.Limit)]
    assert sorted(listed) == sorted(defined)
