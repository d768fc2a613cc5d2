import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import Akima1DInterpolator

from eigentwin.mechanics.splines import Akima

POINTS = np.linspace(0, 1, 37)


@given(st.lists(st.integers(-8, 8), min_size=4, max_size=9))
def test_equals_scipy_with_flat_and_straight_stretches(values):
    values = np.array(values, dtype=float)
    expected = Akima1DInterpolator(np.arange(len(values)), values)(POINTS * (len(values) - 1))
    assert_allclose(Akima(len(values), POINTS)(values), expected, atol=1e-12)


def test_equals_scipy_for_many_curves():
    values = np.random.default_rng(0).uniform(0.9, 1.1, (20, 7, 5))
    expected = Akima1DInterpolator(np.linspace(0, 1, 5), values, axis=-1)(POINTS)
    assert_allclose(Akima(5, POINTS)(values), expected, atol=1e-13)
