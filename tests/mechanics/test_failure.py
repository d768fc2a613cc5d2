import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.mechanics.failure import PlyDamage, Strength, compute_cuntze_efforts
from eigentwin.mechanics.laminates import Laminate, Material

GLASS = Material(45.6e9, 16.2e9, 5.83e9, 0.28, 5.83e9, 5.79e9, 2000.0)
STRENGTH = Strength(1280e6, 800e6, 40e6, 145e6, 73e6)
STACK = Laminate.stack(GLASS, 5e-4, np.radians([0, 45, -30, 90]))


@pytest.mark.parametrize(
    ("strain", "transverse", "shear", "effort"),
    [(-0.003437, -43.165, 56.44, 0.4605), (-0.01, 6.286, 0, 1.0386)],
)
def test_efforts_match_worked_examples(strain, transverse, shear, effort):
    carbon = Strength(2410.0, 1300.0, 86.0, 200.0, 152.0)
    assert compute_cuntze_efforts(135_000 * strain, transverse, float(shear), carbon)[0] == pytest.approx(
        effort, abs=2e-4
    )


@pytest.mark.parametrize(
    "stresses", [(1280e6, 0, 0), (-800e6, 0, 0), (0, 40e6, 0), (0, -145e6, 0), (0, 0, 73e6), (0, 0, -73e6)]
)
def test_each_strength_alone_is_an_effort_of_one(stresses):
    assert compute_cuntze_efforts(*map(float, stresses), STRENGTH)[0] == pytest.approx(1)


def test_a_cracked_ply_carries_a_stress_near_its_strength():
    ply = Laminate.stack(GLASS, 1e-3)
    damage = PlyDamage(ply, STRENGTH, 0.1)
    strains = np.zeros((3, 6))
    strains[:, 1] = [0.002, 0.005, 0.01]
    stress = (
        damage.compute_section(damage.update_state(damage.create_intact_state(3), strains)).abd[:, 1, 1]
        * strains[:, 1]
        / 1e-3
    )
    assert stress[0] == pytest.approx(ply.section().abd[1, 1] * 2)
    assert_allclose(stress[1:], 40e6, rtol=0.03)


@given(st.integers(0, 1000))
def test_damage_follows_lamination_theory_and_is_irreversible(seed):
    rng = np.random.default_rng(seed)
    damage = PlyDamage(STACK, STRENGTH, 0.1)
    strains = rng.standard_normal((2, 5, 6)) * np.repeat([0.006, 8.0], 3)
    retention = damage.update_state(damage.create_intact_state(5), strains[0])
    stresses = STACK.ply_stresses(strains[0]).mean(2)
    fibre_strains = STACK.compute_ply_strains(strains[0]).mean(2)[..., 0]
    efforts = np.vectorize(lambda *s: compute_cuntze_efforts(*s, STRENGTH)[0])(
        GLASS.e1 * fibre_strains, *np.moveaxis(stresses, 2, 0)[1:]
    )
    assert_allclose(retention[..., 0], (1 / efforts).clip(0.1, 1))
    assert (damage.update_state(retention, strains[1]) <= retention).all()

    matrix, fibre = np.moveaxis(retention, 2, 0)
    factors = np.stack([fibre, matrix, matrix, fibre, matrix, matrix, np.ones_like(fibre)], axis=2)
    expected = Laminate(STACK.constants * factors, STACK.thicknesses, STACK.angles).section()
    assert_allclose(damage.compute_section(retention).abd, expected.abd, rtol=1e-9, atol=1e-6)
    assert_allclose(damage.compute_section(retention).shear, expected.shear, rtol=1e-9, atol=1e-6)
