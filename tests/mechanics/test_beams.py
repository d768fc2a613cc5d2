"""The beam and its modes against closed forms and a dense solve."""

import numpy as np
import pytest
import scipy.linalg
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.mechanics.beams import Beam, compute_deflection, multiply_mass
from eigentwin.mechanics.subspace import ModeError, ModeTracker

RIGID = np.zeros((6, 6))
CLAMPED_ROOTS = np.array([1.87510407, 4.69409113, 7.85475744, 10.99554073])
FREE_ROOTS = np.array([4.73004074, 7.85320462, 10.99560784, 14.13716549])


def build_uniform_beam(elements, stiffness, inertia, points=None):
    if points is None:
        points = np.outer(np.linspace(0, 1, elements + 1), [0, 0, 1])
    beam = Beam(points, np.zeros(elements))
    compliance = np.tile(np.diag(1 / np.array(stiffness)), (elements, 1, 1))
    return (
        beam,
        beam.compute_flexibility(compliance, RIGID),
        beam.assemble_mass(np.tile(inertia, (elements, 1))),
    )


def solve_angular_frequencies(system, count, free=False):
    return 2 * np.pi * ModeTracker(*system, count, free).solve(*system[1:])[0]


def compute_tip_flexibility(beam, flexibility):
    loads, motion = np.zeros((2, *beam.rigid.shape))
    loads[-6:, :6] = np.eye(6)
    compute_deflection(flexibility, beam.arms, loads, motion)
    return motion[-6:, :6]


def build_slender_beam(elements, edge=1.0):
    return build_uniform_beam(elements, [1e9, 1e9, 1e9, edge, 1, 1], [1, 0, 0, 1e-9, 1e-9, 0])


def test_a_timoshenko_cantilever_is_exact_under_tip_loads():
    beam, flexibility, _ = build_uniform_beam(3, [10, 20, 30, 4, 5, 6], [1, 0, 0, 1, 1, 0])
    expected = np.diag([1 / 15 + 1 / 10, 1 / 12 + 1 / 20, 1 / 30, 1 / 4, 1 / 5, 1 / 6])
    expected[0, 4] = expected[4, 0] = 1 / 10
    expected[1, 3] = expected[3, 1] = -1 / 8
    assert_allclose(compute_tip_flexibility(beam, flexibility), expected, atol=1e-14)


def test_a_quarter_circle_bends_and_twists_as_castigliano_gives():
    angle = np.linspace(0, np.pi / 2, 101)
    points = np.column_stack([1 - np.cos(angle), 0 * angle, np.sin(angle)])
    beam, flexibility, _ = build_uniform_beam(100, [1e12, 1e12, 1e12, 2, 3, 5], [1, 0, 0, 1, 1, 0], points)
    assert compute_tip_flexibility(beam, flexibility)[1, 1] == pytest.approx(
        np.pi / 8 + (3 * np.pi / 4 - 2) / 5, rel=1e-4
    )


@pytest.mark.parametrize(("free", "roots"), [(False, CLAMPED_ROOTS), (True, FREE_ROOTS)])
def test_a_slender_round_beam_has_each_euler_bernoulli_frequency_twice(free, roots):
    assert_allclose(
        solve_angular_frequencies(build_slender_beam(50), 8, free), np.repeat(roots**2, 2), rtol=2e-5
    )


def test_bending_frequencies_converge_at_fourth_order():
    errors = [
        solve_angular_frequencies(build_slender_beam(elements, edge=1e4), 3)[2] / CLAMPED_ROOTS[2] ** 2 - 1
        for elements in (10, 20)
    ]
    assert np.log2(errors[0] / errors[1]) == pytest.approx(4, abs=0.3)


def test_torsion_and_axial_frequencies():
    system = build_uniform_beam(50, [1e4, 1e4, 4, 1e4, 1e4, 1], [1, 0, 0, 0.5, 0.5, 0])
    assert_allclose(solve_angular_frequencies(system, 3), np.pi / 2 * np.array([1, 2, 3]), rtol=5e-4)


def test_shear_and_rotary_inertia_against_timoshenkos_equations():
    shear = 30.0
    bending = 1.0
    rotary = 0.01

    def compute_determinant(omega):  # of the free end's forces, over the state (w, θ, V, M)
        state_matrix = [
            [0, 1, 1 / shear, 0],
            [0, 0, 0, 1 / bending],
            [-(omega**2), 0, 0, 0],
            [0, -rotary * omega**2, -1, 0],
        ]
        return np.linalg.det(scipy.linalg.expm(np.array(state_matrix))[2:, 2:])

    frequencies = solve_angular_frequencies(
        build_uniform_beam(50, [shear, 1e5, 1e5, 1e3, bending, 1e3], [1, 0, 0, rotary, rotary, 0]), 3
    )
    assert_allclose(
        frequencies,
        [scipy.optimize.brentq(compute_determinant, 0.9 * w, 1.1 * w) for w in frequencies],
        rtol=1e-3,
    )


def draw_random_system(beam, rng, std):
    scale = np.sqrt([1e-4, 1e-4, 1e-5, 0.4, 1, 2]) * np.exp(std * rng.normal(size=(20, 6)))
    factor = scale[..., None] * (np.eye(6) + std * rng.normal(size=(20, 6, 6)))
    inertia = np.exp(std * rng.normal(size=(20, 1))) * [1, 0.005, 0.01, 1e-3, 2e-3, 1e-4]
    return beam.compute_flexibility(factor @ factor.mT, RIGID), beam.assemble_mass(inertia)


SPAN = np.linspace(0, 1, 21)
CURVED = Beam(np.column_stack([0.1 * SPAN**2, 0.03 * SPAN**3, SPAN]), 0.3 * SPAN[1:])


@given(st.integers(0, 10**6), st.booleans())
def test_tracked_modes_are_those_of_a_dense_solve(seed, free):
    rng = np.random.default_rng(seed)
    tracker = ModeTracker(CURVED, *draw_random_system(CURVED, rng, 0.0), 10, free)
    system = draw_random_system(CURVED, rng, 0.1)
    frequencies_hz, shapes = tracker.solve(*system)
    first_dof = 0 if free else 6
    stiffness, mass = (matrix[first_dof:, first_dof:] for matrix in CURVED.assemble_dense_matrices(*system))
    values, vectors = scipy.linalg.eigh(stiffness, mass)
    cosines = shapes[:, first_dof:] @ mass @ vectors
    match = abs(cosines).argmax(axis=1)
    assert len(set(match)) == 10
    assert_allclose(2 * np.pi * frequencies_hz, np.sqrt(values[match]), rtol=1e-7)
    assert_allclose(abs(cosines), np.eye(len(values))[match], atol=1e-6)


def test_modes_keep_their_order_and_signs_when_frequencies_cross():
    nominal = build_slender_beam(30, edge=1.1)
    tracker = ModeTracker(*nominal, 4, False)
    _, before = tracker.solve(*nominal[1:])
    frequencies_hz, after = tracker.solve(*build_slender_beam(30, edge=0.81)[1:])
    assert frequencies_hz[1] / frequencies_hz[0] == pytest.approx(0.9)
    assert_allclose(after, before, atol=1e-4)


def test_a_negative_mass_is_an_error_not_a_number():
    beam, flexibility, mass = build_slender_beam(10)
    with pytest.raises(ModeError, match="positive definite"):
        ModeTracker(beam, flexibility, mass, 4, False).solve(flexibility, -mass)


def test_banded_mass_equals_the_dense_one_and_rigid_modes_are_unstrained():
    rng = np.random.default_rng(1)
    flexibility, bands = draw_random_system(CURVED, rng, 0.1)
    stiffness, mass = CURVED.assemble_dense_matrices(flexibility, bands)
    block, out = rng.normal(size=(2, *CURVED.rigid.shape))
    multiply_mass(bands, block, out)
    assert_allclose(out, mass @ block, atol=1e-14)
    assert abs(stiffness @ CURVED.rigid).max() < 1e-12 * stiffness.max()
