"""Measuring and judging."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convkit.comparison.difference import Check, Tolerance, measure


def judged(reference, actual, **tolerance):
    return Check(measure(reference, actual), Tolerance(**tolerance))


def floats(*values):
    return np.array(values, np.float32)


@settings(max_examples=150)
@given(st.integers(0, 999), st.integers(1, 300) | st.integers(2000, 9000), st.floats(-7, 0), st.floats(-7, 0))
def test_the_kept_statistics_judge_any_tolerance_as_the_tensors_would(seed, size, log_rtol, log_atol):
    random = np.random.default_rng(seed)
    reference = random.standard_normal(size) * 10 ** random.uniform(-3, 3, size) * (random.random(size) > 0.1)
    actual = reference + random.standard_normal(size) * (1e-5 + 1e-4 * np.abs(reference))
    rtol, atol = 10**log_rtol, 10**log_atol
    expected = (np.abs(actual - reference) / (atol + rtol * np.abs(reference))).max()
    assert judged(reference, actual, rtol=rtol, atol=atol).ratio == pytest.approx(expected)


@pytest.mark.parametrize("size", [3, 50, 5000])
def test_a_relative_tolerance_alone_passes_zeros_that_are_equal(size):
    reference = np.linspace(0, 1, size)
    actual = reference + 1e-6 * np.sqrt(reference)  # every element is on the hull
    assert judged(reference, actual, rtol=1e-3, atol=0).ratio == pytest.approx(1e-3 * (size - 1) ** 0.5)


@pytest.mark.parametrize(
    ("reference", "actual", "status"),
    [
        (floats(1, np.nan, -np.inf), floats(1, np.nan, -np.inf), "ok"),
        (floats(1, np.nan), floats(2, np.nan), "mismatch"),
        (floats(1, 2), floats(1, np.nan), "nan"),
        (floats(np.nan), floats(0), "nan"),
        (floats(np.inf), floats(-np.inf), "inf"),
        (floats(3e38), floats(-3e38), "mismatch"),
        (floats(1, 1), floats(1), "shape"),
        (floats(1), np.ones(1), "dtype"),
        (np.array([2**60]), np.array([2**60 + 1]), "mismatch"),
        (np.array([True]), np.array([False]), "mismatch"),
        ([floats(1), floats(2, 3)], [floats(1, 2), floats(3)], "shape"),
        (floats(), floats(), "ok"),
        (floats(1), None, "not compared"),
    ],
)
def test_each_kind_of_difference_has_its_own_name(reference, actual, status):
    check = judged(reference, actual)
    assert (check.status, check.ok) == (status, status == "ok")


def test_the_tolerance_follows_the_dtype():
    pairs = {dtype: (np.ones(1, dtype), np.full(1, 1.004, dtype)) for dtype in (np.float16, np.float32)}
    assert judged(*pairs[np.float16]).ok and not judged(*pairs[np.float32]).ok


def test_an_attention_mask_does_not_loosen_the_tolerance_of_the_rest():
    reference = floats(0.5, -3e38, -3e38, -1e4, -1e4)
    assert not judged(reference, reference + floats(0.01, 0, 0, 0, 0)).ok
