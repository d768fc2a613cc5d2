"""Thin-walled sections against closed forms."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin.mechanics.sections.matrices import (
    build_mass_matrix,
    compute_stiffnesses,
    get_inertia_terms,
    is_positive_definite,
    perturb_sections,
)
from eigentwin.mechanics.sections.mesh import Division, ThinWalledSection, WallPly, build_section_mesh
from eigentwin.mechanics.sections.solver import solve_sections

RHO = 2700.0
E = 70e9
G = 70e9 / 2.6
MATERIALS = np.array([[RHO, E, E, G, 0.3], [1600, 142e9, 9.8e9, 6e9, 0.42]])
METAL = 0
CARBON = 1
UNDIVIDED = [Division(0.0), Division(1.0)]


def solve_section(wall, shift=0.0):
    shifts = np.array([[[shift], [0.0]]])
    compliance, inertia = solve_sections(
        build_section_mesh([wall], 1e-5), MATERIALS[None, ..., None].copy(), shifts
    )
    return compliance[0, 0], inertia[0, 0]


def build_circle(radius):
    angle = np.linspace(0, 2 * np.pi, 2001)
    return radius * np.column_stack([np.sin(angle), np.cos(angle)])


def build_box_outline(height, width):
    """Clockwise from the middle of the wall at +y. The height is along x."""
    return np.array([[0, 1], [1, 1], [1, -1], [-1, -1], [-1, 1], [0, 1]]) * [height / 2, width / 2]


def build_box_section(height, width, stacks):
    """stacks: of the walls at +x, -y, -x and +y."""
    arcs = np.cumsum([0, height / 2, width, height, width, height / 2]) / (2 * height + 2 * width)
    return ThinWalledSection(
        build_box_outline(height, width), [Division(arc) for arc in arcs], [stacks[3], *stacks]
    )


def compute_off_axis_compliance(angle):
    """The axial, coupling and shear compliance of the carbon ply, turned by `angle`."""
    _, e1, e2, g12, nu12 = MATERIALS[CARBON]
    c = np.cos(angle)
    s = np.sin(angle)
    s11 = 1 / e1
    s22 = 1 / e2
    s12 = -nu12 / e1
    s66 = 1 / g12
    return (
        s11 * c**4 + (2 * s12 + s66) * (s * c) ** 2 + s22 * s**4,
        (2 * s11 - 2 * s12 - s66) * s * c**3 - (2 * s22 - 2 * s12 - s66) * s**3 * c,
        2 * (2 * s11 + 2 * s22 - 4 * s12 - s66) * (s * c) ** 2 + s66 * (s**4 + c**4),
    )


@pytest.mark.parametrize(("thickness", "tolerance"), [(0.002, 1e-4), (0.1, 2e-3)])
def test_tube(thickness, tolerance):
    compliance, inertia = solve_section(
        ThinWalledSection(build_circle(1.0), UNDIVIDED, [[WallPly(METAL, thickness)]])
    )
    area = np.pi * (1 - (1 - thickness) ** 2)
    second_moment = np.pi / 4 * (1 - (1 - thickness) ** 4)
    expected = [
        G * area / 2,
        G * area / 2,
        E * area,
        E * second_moment,
        E * second_moment,
        2 * G * second_moment,
    ]
    assert_allclose(1 / compliance.diagonal()[2:], expected[2:], rtol=tolerance)
    assert_allclose(1 / compliance.diagonal()[:2], expected[:2], rtol=5 * tolerance)
    assert_allclose(inertia[[0, 3, 4]], RHO * np.array([area, second_moment, second_moment]), rtol=tolerance)


def test_box():
    h = 0.4
    w = 1.0
    t = 0.002
    compliance, inertia = solve_section(
        ThinWalledSection(build_box_outline(h, w), UNDIVIDED, [[WallPly(METAL, t)]])
    )
    hi = h - 2 * t
    wi = w - 2 * t
    hm = h - t
    wm = w - t
    bredt = 4 * (hm * wm) ** 2 * G * t / (2 * hm + 2 * wm)
    expected = E * (w * h**3 - wi * hi**3) / 12, E * (h * w**3 - hi * wi**3) / 12, bredt
    assert_allclose(compute_stiffnesses(compliance), expected, rtol=1e-4)
    assert inertia[0] == pytest.approx(RHO * (h * w - hi * wi), rel=1e-12)
    m = wm / hm  # Cowper's shear coefficient (1966), without Poisson's effect
    factor = 10 * (1 + 3 * m) ** 2 / (12 + 72 * m + 150 * m**2 + 90 * m**3 + 30 * m**3 * (1 + m))
    assert 1 / compliance[0, 0] == pytest.approx(factor * G * 2 * t * (hm + wm), rel=2e-3)


def test_shear_centre_of_a_box_with_unequal_webs():
    h = 0.4
    w = 1.0
    t = 2e-5
    front = 6e-5
    rear = 1e-5
    compliance, _ = solve_section(build_box_section(h, w, [[WallPly(METAL, k)] for k in (t, front, t, rear)]))
    # Flows for a unit force, times I, as functions of the unknown flow q at the middle of the rear web.
    second_moment = (front + rear) * h**3 / 12 + w * t * h**2 / 2
    corner = rear * h**2 / 8
    flange = t * w * h / 2
    means = np.array([-corner / 3, -corner - flange / 2, -corner - flange - front * h**2 / 12])
    shear_compliance = np.array([h / rear, 2 * w / t, h / front])
    unit_torques = np.array([h * w / 2, h * w, h * w / 2])
    flows = (means - shear_compliance @ means / shear_compliance.sum()) / second_moment
    assert compliance[0, 5] / compliance[5, 5] == pytest.approx(unit_torques @ flows, rel=1e-3)
    assert unit_torques @ flows < 0  # towards the thick web


def test_two_cells_against_bredt_and_batho():
    h = 0.4
    w = 1.0
    t = 1e-4
    web = 2e-4
    rear = 0.7
    joint_arc = (h / 2 + rear) / (2 * h + 2 * w)
    divisions = [Division(arc) for arc in (0, joint_arc, 1 - joint_arc, 1)]
    wall = ThinWalledSection(
        build_box_outline(h, w), divisions, [[WallPly(METAL, t)]] * 3, [(1, 2, [WallPly(METAL, web)])]
    )
    compliance, inertia = solve_section(wall)
    areas = h * np.array([rear, w - rear])
    shear_compliance = np.diag((h + 2 * areas / h) / t) + h / web * np.array([[1, -1], [-1, 1]])
    assert 1 / compliance[5, 5] == pytest.approx(
        4 * G * areas @ np.linalg.solve(shear_compliance, areas), rel=1e-3
    )
    assert inertia[0] == pytest.approx(RHO * ((2 * h + 2 * w - 4 * t) * t + (h - 2 * t) * web))


def test_two_coincident_webs_are_one_of_twice_the_thickness():
    divisions = [Division(arc) for arc in (0, 0.3, 0.7, 1)]
    shell = [[WallPly(METAL, 1e-3)]] * 3
    two, _ = solve_section(
        ThinWalledSection(build_box_outline(0.4, 1), divisions, shell, [(1, 2, [WallPly(METAL, 1e-3)])] * 2)
    )
    one, _ = solve_section(
        ThinWalledSection(build_box_outline(0.4, 1), divisions, shell, [(1, 2, [WallPly(METAL, 2e-3)])])
    )
    assert_allclose(two, one, rtol=1e-4, atol=1e-18)


def test_bend_twist_coupling_of_a_box_with_mirrored_flanges():
    h = 0.2
    w = 1.0
    t = 1e-5
    angle = np.radians(20)
    stacks = [
        [WallPly(CARBON, t, angle)],
        [WallPly(METAL, t)],
        [WallPly(CARBON, t, -angle)],
        [WallPly(METAL, t)],
    ]
    compliance, _ = solve_section(build_box_section(h, w, stacks))
    s11, s16, s66 = compute_off_axis_compliance(angle)
    bending = w * t * h**2 / 2 / s11 + E * t * h**3 / 6
    moment = -s16 / s11 / 2  # about y, that a unit torque's shear flow causes at zero curvature
    twist = (2 * w * (s66 - s16**2 / s11) + 2 * h / G) / t / (2 * h * w) ** 2
    expected = np.array([[1, moment], [moment, moment**2]]) / bending + [[0, 0], [0, twist]]
    assert_allclose(abs(compliance[4:, 4:]), abs(expected), rtol=1e-3)
    # Stretched, a flange with fibres turned along the wall shears back against it: a twist about +z.
    assert compliance[4, 5] * s16 > 0


def test_extension_twist_coupling_of_a_wound_tube():
    t = 1e-4
    angle = np.radians(30)
    compliance, _ = solve_section(
        ThinWalledSection(build_circle(1.0), UNDIVIDED, [[WallPly(CARBON, t, angle)]])
    )
    s11, s16, s66 = compute_off_axis_compliance(angle)
    expected = np.array([[s11, -s16], [-s16, s66]]) / (2 * np.pi * t)  # the wall runs clockwise
    assert_allclose(compliance[np.ix_([2, 5], [2, 5])], expected, rtol=1e-3)
    assert abs(compliance[0, 3]) == pytest.approx(abs(s16) / (np.pi * t), rel=1e-3)
    assert compliance[0, 3] == pytest.approx(compliance[1, 4], rel=1e-3)


def test_angle_plies_constrain_each_other_in_a_laminate():
    t = 1e-4
    _, e1, e2, _, nu12 = MATERIALS[CARBON]
    plies = [WallPly(CARBON, t / 2, np.pi / 4), WallPly(CARBON, t / 2, -np.pi / 4)]
    compliance, _ = solve_section(ThinWalledSection(build_circle(1.0), UNDIVIDED, [plies]))
    shear = (e1 + e2 - 2 * nu12 * e2) / (1 - nu12**2 * e2 / e1) / 4
    assert 1 / compliance[5, 5] == pytest.approx(2 * np.pi * t * shear, rel=1e-3)


def build_capped_tube(start, end, shift_index=-1):
    skin = [WallPly(METAL, 0.002)]
    divisions = [
        Division(0.0),
        Division(start, shift_index),
        Division(end, shift_index),
        Division(0.75),
        Division(1.0),
    ]
    stacks = [skin, [*skin, WallPly(CARBON, 0.01, 0.3)], skin, skin]
    return ThinWalledSection(build_circle(1.0), divisions, stacks, [(1, 3, skin)])


def test_a_shifted_division_matches_a_new_mesh():
    shift = 0.002
    before = solve_section(build_capped_tube(0.2, 0.3, 0))
    shifted = solve_section(build_capped_tube(0.2, 0.3, 0), shift)
    remeshed = solve_section(build_capped_tube(*np.array([0.2, 0.3]) + shift / (2 * np.pi)))
    for old, new, expected in zip(before, shifted, remeshed, strict=True):
        assert np.linalg.norm(new - expected) < 0.05 * np.linalg.norm(expected - old)


@given(st.floats(-3, 3), st.floats(-3, 3), st.floats(0, 6.28))
def test_translating_and_rotating_a_section_transforms_its_matrices(x, y, angle):
    wall = build_capped_tube(0.2, 0.3)
    rotation = np.array([[np.cos(angle), -np.sin(angle), 0], [np.sin(angle), np.cos(angle), 0], [0, 0, 1]])
    moved = ThinWalledSection(
        wall.outline @ rotation[:2, :2].T + [x, y], wall.divisions, wall.stacks, wall.webs
    )
    loads = np.block([[rotation, np.zeros((3, 3))], [np.cross(np.eye(3), [x, y, 0]) @ rotation, rotation]])
    compliance, inertia = solve_section(wall)
    moved_compliance, moved_inertia = solve_section(moved)
    assert_allclose(loads.T @ moved_compliance @ loads, compliance, atol=1e-4 * compliance.max())
    assert_allclose(build_mass_matrix(moved_inertia), loads @ build_mass_matrix(inertia) @ loads.T, atol=0.01)


def perturb_tube(fields):
    compliance, inertia = solve_section(build_capped_tube(0.1, 0.3))
    new = compliance[None, None].copy(), inertia[None, None].copy()
    perturb_sections(*new, np.array(fields, dtype=float)[None, :, None])
    return (compliance, inertia), (new[0][0, 0], new[1][0, 0])


def test_each_perturbation_changes_its_own_quantity():
    (old, old_inertia), (new, inertia) = perturb_tube([0.1, 0.2, -0.3, 0.4, 0.5, 0.6, 0.07, 0.08, 0])

    def compute_log_properties(c, i):
        gyration = (i[3] + i[4]) / i[0] - (i[1] ** 2 + i[2] ** 2) / i[0] ** 2
        return np.log([i[0], *compute_stiffnesses(c), 1 / (c[0, 0] - c[0, 5] ** 2 / c[5, 5]), gyration])

    assert_allclose(
        compute_log_properties(new, inertia) - compute_log_properties(old, old_inertia),
        [0.1, 0.2, -0.3, 0.4, 0.5, 0.6],
    )
    assert inertia[2] / inertia[0] - old_inertia[2] / old_inertia[0] == pytest.approx(0.07)
    assert new[0, 5] / new[5, 5] - old[0, 5] / old[5, 5] == pytest.approx(0.08)
    assert_allclose(*(np.linalg.solve(c[3:5, 3:5], c[3:5, 2]) for c in (old, new)))  # the tension centre
    (old, _), (new, _) = perturb_tube([0] * 8 + [0.2])
    rotation = np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])
    assert_allclose(new[3:5, 3:5], rotation @ old[3:5, 3:5] @ rotation.T)


@given(st.lists(st.floats(-2, 2), min_size=9, max_size=9))
def test_perturbed_matrices_stay_positive_definite(fields):
    _, (compliance, inertia) = perturb_tube(fields)
    assert np.linalg.eigvalsh(compliance).min() > 0
    assert np.linalg.eigvalsh(build_mass_matrix(inertia)).min() > 0
    assert_allclose(get_inertia_terms(build_mass_matrix(inertia)), inertia)


def test_positive_definite_agrees_with_the_eigenvalues():
    noise = np.random.default_rng(0).normal(size=(10, 20, 6, 6))
    matrices = noise + noise.mT + 5 * np.eye(6)
    expected = np.linalg.eigvalsh(matrices).min(axis=-1) > 0
    assert 0.1 < expected.mean() < 0.9
    assert (is_positive_definite(matrices) == expected).all()
