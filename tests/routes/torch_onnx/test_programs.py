"""A slice of the random programs in `benchmarks/programs.py`, with those that were once wrong."""

import pytest

from benchmarks.program_generator import generate
from benchmarks.programs import RIGHT, RUNTIMES, WRONG, examine


@pytest.mark.parametrize("seed", [*range(10), 31, 207, 332, 511])
def test_a_random_program_is_right_on_inputs_that_verify_did_not_see(seed):
    found = examine(generate(seed))
    assert found["onnxruntime"][0] == RIGHT, found
    assert all(found[name][0] != WRONG for name in RUNTIMES), found


def test_einsum_of_integers_with_floats_wraps_round_as_in_torch():
    assert examine(generate(291))["onnxruntime"][0] == "stopped at an assumption"  # its squeeze, and nothing else
