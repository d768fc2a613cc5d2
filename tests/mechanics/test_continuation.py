import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.mechanics.continuation import Outcome, Problem, Stepping, trace
from eigentwin.platform.errors import InputError


class DenseTangent:
    def __init__(self, matrix):
        self.matrix = np.array(matrix)
        self.negative = int((np.linalg.eigvalsh(matrix) < 0).sum())

    def solve(self, vector):
        return np.linalg.solve(self.matrix, vector)


def build_spring_loaded_truss(spring):
    """A shallow two-bar truss, with force u (u − 1) (u − 2), loaded through a spring."""

    def linearise(point, increment):
        apex, load_point, load = point
        spring_force = spring * (load_point - apex)
        residual = np.array([spring_force - apex * (apex - 1) * (apex - 2), load - spring_force])
        slope = 3 * apex**2 - 6 * apex + 2
        return residual, np.array([0.0, 1.0]), DenseTangent([[slope + spring, -spring], [-spring, spring]])

    return linearise


def build_imperfect_bar(imperfection):
    """Shortening u, and a sway v that buckles at a load of 1 and then carries more."""

    def linearise(point, increment):
        u, v, load = point
        total_sway = v + imperfection
        force = u - (total_sway**2 - imperfection**2) / 2
        residual = np.array([load - force, force * total_sway - v - v**3])
        return (
            residual,
            np.array([1.0, 0.0]),
            DenseTangent([[1, -total_sway], [-total_sway, total_sway**2 - force + 1 + 3 * v**2]]),
        )

    return linearise


@given(st.floats(0.1, 0.8), st.integers(5, 40))
def test_both_limit_points_and_the_snap_back_are_followed(spring, steps):
    problem = Problem(build_spring_loaded_truss(spring), np.ones(2), 1, 2.5 + 1.875 / spring)
    points, unstable, outcome = trace(problem, Stepping(steps))
    apex, load_point, load = points.T
    assert outcome is Outcome.REACHED
    assert_allclose(points[-1], [2.5, problem.end, 1.875], rtol=1e-6)
    assert_allclose(load, apex * (apex - 1) * (apex - 2), atol=1e-6)
    assert_allclose([load[apex < 1].max(), -load.min()], 2 / 27**0.5, rtol=4e-4)
    assert (np.diff(apex) > 0).all() and (np.diff(load_point) < 0).any()
    assert (unstable == (abs(apex - 1) < 3**-0.5)).all()


@pytest.mark.parametrize("imperfection", [1e-1, 1e-3, 1e-5])
def test_a_long_step_does_not_jump_off_a_slightly_imperfect_path(imperfection):
    points, unstable, outcome = trace(
        Problem(build_imperfect_bar(imperfection), np.ones(2), -1, 2.0), Stepping(1)
    )
    assert outcome is Outcome.REACHED and not unstable.any()
    assert points[-1, 1] == pytest.approx(np.roots([1, 0, -1, -2 * imperfection]).real.max())


def test_a_perfect_path_locates_its_bifurcation_and_is_marked_unstable():
    points, unstable, outcome = trace(Problem(build_imperfect_bar(0.0), np.ones(2), -1, 2.1), Stepping(4))
    assert outcome is Outcome.REACHED
    assert points[unstable.argmax(), -1] == pytest.approx(1, abs=2e-3) and unstable[-1] == 1


def test_a_path_that_ends_early_reports_its_outcome():
    linearise = build_spring_loaded_truss(1.0)
    assert trace(Problem(linearise, np.ones(2), 0, 3.0), Stepping(5, 5))[2] is Outcome.TOO_MANY_STEPS
    points, _, outcome = trace(Problem(linearise, np.ones(2), 0, 3.0, lambda p: p[0] < 1), Stepping())
    assert outcome is Outcome.OUT_OF_RANGE and points[-1, 0] < 1

    def linearise_with_nan(point, increment):
        residual, load, tangent = linearise(point, increment)
        return residual * (np.nan if point[0] > 0.2 else 1), load, tangent

    assert trace(Problem(linearise_with_nan, np.ones(2), 0, 3.0), Stepping())[2] is Outcome.DIVERGED
    with pytest.raises(InputError, match="signs"):
        trace(Problem(linearise, np.ones(2), 0, -3.0), Stepping())
