import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.mechanics.laminates import (
    Laminate,
    Material,
    Section,
    build_strain_rotation,
    rotate_stiffness,
)
from eigentwin.platform.errors import InputError
from eigentwin.platform.fields import mises

GLASS = Material(45.6e9, 16.2e9, 5.83e9, 0.28, 5.83e9, 5.79e9, 2000.0)
angles = st.floats(-np.pi, np.pi)


@given(angles)
def test_rotated_stiffness_is_the_inverse_of_the_rotated_compliance(angle):
    e1, e2, g12, nu12 = GLASS.constants[:4]
    compliance = np.array([[1 / e1, -nu12 / e1, 0], [-nu12 / e1, 1 / e2, 0], [0, 0, 1 / g12]])
    rotation = build_strain_rotation(angle)
    expected = (rotation.T @ np.linalg.inv(compliance) @ rotation)[np.triu_indices(3)]
    assert_allclose(rotate_stiffness(e1, e2, g12, nu12, np.cos(angle), np.sin(angle)), expected, atol=1.0)


@given(st.lists(angles, min_size=1, max_size=5))
def test_isotropic_plies_make_the_textbook_plate_at_any_angles(layup):
    section = Laminate.stack(Material.isotropic(70.0, 0.3, 2.0), 0.5 / len(layup), layup).section()
    plane = 70 / 0.91 * np.array([[1, 0.3, 0], [0.3, 1, 0], [0, 0, 0.35]])
    assert_allclose(section.abd, np.kron(np.diag([0.5, 0.5**3 / 12]), plane), atol=1e-12)
    assert_allclose(section.shear, 5 / 6 * 70 / 2.6 * 0.5 * np.eye(2), atol=1e-12)
    assert_allclose(section.inertia, [1, 0, 0.25 / 12], atol=1e-12)


@given(st.lists(angles, min_size=1, max_size=5), st.floats(-2e-3, 2e-3))
def test_ply_stresses_add_up_to_the_forces_and_moments(layup, offset):
    laminate = Laminate.stack(GLASS, 1e-3, layup, offset)
    strains = np.array([1e-3, -2e-3, 5e-4, 0.3, 0.1, -0.2])
    stresses = laminate.ply_stresses(strains) @ build_strain_rotation(laminate.angles)
    bottom = stresses[:, 0]
    top = stresses[:, 1]
    low = laminate.interfaces[:-1, None]
    high = laminate.interfaces[1:, None]
    forces = ((bottom + top) / 2 * 1e-3).sum(axis=0)
    moments = ((bottom * (2 * low + high) + top * (low + 2 * high)) / 6 * 1e-3).sum(axis=0)
    assert_allclose(np.r_[forces, moments], laminate.section().abd @ strains, rtol=1e-9, atol=1e-7)
    assert_allclose(laminate.surface_stresses(strains), [bottom[0], top[-1]], atol=1e-3)


def test_each_element_may_have_different_plies():
    intact = Laminate.stack(GLASS, 1e-3, np.radians([0, 45, 90]))
    constants = np.tile(intact.constants, (2, 1, 1))
    constants[1, 2, 1:3] *= 0.1
    both = Laminate(constants, intact.thicknesses, intact.angles).section()
    cracked = Laminate(constants[1], intact.thicknesses, intact.angles).section()
    expected = Section.assign([intact.section(), cracked], [0, 1])
    assert_allclose(both.abd, expected.abd)
    assert_allclose(both.shear, expected.shear)
    assert_allclose(both.inertia, expected.inertia)


def test_von_mises_of_tension_and_of_shear():
    assert_allclose(mises(np.array([[5.0, 0, 0], [0, 0, 1.0]])), [5, np.sqrt(3)])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Laminate.stack(GLASS, -1e-3), "positive thickness"),
        (lambda: Laminate.stack(GLASS, np.nan), "finite"),
        (lambda: Laminate.stack(Material(1, 1, 1, 1.1, 1, 1), 1.0), "nu12"),
        (lambda: Material.isotropic(1.0, 0.7), "Poisson"),
        (lambda: Section.from_matrices(np.eye(3), 2 * np.eye(3), np.eye(3), np.eye(2)), "positive definite"),
        (lambda: Section.from_matrices(np.eye(3), 0, np.eye(3), np.eye(2)), "3 × 3"),
    ],
)
def test_impossible_walls_are_rejected(build, message):
    with pytest.raises(InputError, match=message):
        build()
