import numpy as np
import pytest
from numba import njit
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin.mechanics.linalg.lanes import as_lanes, load, store


def evaluate_formula(a, b):
    total = 0.0
    for k in range(1, 3):
        total += (k - a) * -b / (2.5 + a) - 1 / b
    return total


def test_lanes_compute_like_arrays_and_a_nan_stays_in_its_lane():
    compiled = njit(evaluate_formula)

    @njit
    def apply(block):
        rows = as_lanes(block)
        rows[2] = compiled(rows[0], rows[1])

    block = np.random.default_rng(0).uniform(1, 2, (3, 16))
    block[0, 5] = np.nan
    apply(block)
    assert_allclose(block[2], evaluate_formula(block[0], block[1]), rtol=1e-14)


@njit
def copy_values(source, target, count):
    store(target, 3, load(source, 1), count)


@pytest.mark.parametrize("count", [0, 6, 16, 40])
def test_a_store_changes_only_its_count_of_numbers(count):
    source = np.arange(17.0)
    target = np.full(30, -1.0)
    expected = target.copy()
    stored_count = min(count, 16)
    expected[3 : 3 + stored_count] = source[1 : 1 + stored_count]
    copy_values(source, target, count)
    assert_array_equal(target, expected)
