"""A seeded slice of the fuzzer for source code, `.pt2` archives and checkpoints."""

import runpy
from pathlib import Path

import pytest

fuzz = runpy.run_path(str(Path(__file__).parents[1] / "benchmarks" / "fuzz_sources.py"))["fuzz"]


@pytest.mark.parametrize("kind", ["py", "ipynb", "pt2", "checkpoint"])
def test_a_damaged_file_is_used_or_refused(kind):
    assert set(fuzz(kind, 200)) == {"used", "refused"}
