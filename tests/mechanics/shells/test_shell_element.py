import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from eigentwin.mechanics.laminates import Laminate, Material
from eigentwin.mechanics.shells import Mesh, Shell, Tie, grid, join
from eigentwin.testing.shells.problems import (
    RZ,
    X,
    Y,
    Z,
    build_isotropic_wall,
    build_nodal_array,
    build_rectangle,
    build_simple_supports,
)

GLASS = Material(45.6, 16.2, 5.83, 0.28, 5.83, 5.79, 2.0)
UNSYMMETRIC = Laminate.stack(GLASS, 0.02, np.radians([10, 55, -70]), offset=0.01)
seeds = st.integers(0, 10_000)


def build_angle_section(rng, ties=False):
    """A warped and distorted angle section, optionally with one end tied to a distant master."""
    side = np.linspace(0, 2, 3)
    nodes, quads, _ = join([grid(side, side, 0), grid(side, 0, side)])
    end = np.flatnonzero(nodes[:, 0] == 0)
    nodes += rng.uniform(-0.08, 0.08, nodes.shape)
    if ties:
        return Mesh(np.r_[nodes, [[-1, 0.3, 0.4]]], quads, ties=[Tie(len(nodes), end)])
    return Mesh(nodes, quads)


def build_rigid_modes(nodes):
    motions = np.tile(np.eye(6)[:, None], (1, len(nodes), 1))
    motions[..., :3] += np.cross(motions[..., 3:], nodes)
    return motions.reshape(6, -1)


@given(seeds)
def test_patch_of_distorted_elements_in_any_plane_holds_constant_strain_and_curvature(seed):
    rng = np.random.default_rng(seed)
    flat = np.array([[0, 0], [24, 0], [24, 12], [0, 12], [4, 2], [18, 3], [16, 8], [8, 8]]) / 10
    quads = [[0, 1, 5, 4], [1, 2, 6, 5], [2, 3, 7, 6], [3, 0, 4, 7], [4, 5, 6, 7]]
    axes = Rotation.random(rng=rng).as_matrix()
    mesh = Mesh(flat @ axes[:2], quads, directions=axes[0])
    exx, eyy, exy, kxx, kyy, kxy = strains = rng.standard_normal(6)
    x, y = flat.T
    translations = [
        exx * x + exy * y / 2,
        eyy * y + exy * x / 2,
        -(kxx * x * x + kyy * y * y + kxy * x * y) / 2,
    ]
    rotations = [-kyy * y - kxy * x / 2, kxx * x + kxy * y / 2, 0 * x]
    exact = np.c_[np.transpose(translations) @ axes, np.transpose(rotations) @ axes]
    held = build_nodal_array(mesh, (range(4), range(6)))
    state = Shell(mesh, UNSYMMETRIC.section(), held).solve(imposed=exact * held)
    assert_allclose(state.displacements, exact, atol=1e-8)
    assert_allclose(state.corner_strains, np.broadcast_to(np.r_[strains, 0, 0], (4, 5, 8)), atol=1e-8)


@given(seeds)
def test_one_warped_element_has_six_rigid_motions_and_no_other_free_one(seed):
    square = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]])
    nodes = square + np.random.default_rng(seed).uniform(-0.08, 0.08, (4, 3))
    stiffness = Shell(Mesh(nodes, [[0, 1, 2, 3]]), UNSYMMETRIC.section()).stiffness.toarray()
    assert_allclose(stiffness, stiffness.T, atol=1e-13)
    assert_allclose(build_rigid_modes(nodes) @ stiffness, 0, atol=1e-13)
    assert np.linalg.eigvalsh(stiffness)[6] > 1e-8


@given(seeds)
def test_stiffness_depends_neither_on_the_first_corner_nor_on_the_material_axes(seed):
    mesh = build_angle_section(np.random.default_rng(seed))
    x = mesh.elements.axes[:, 0]
    y = mesh.elements.axes[:, 1]
    other = Mesh(mesh.nodes, np.roll(mesh.quads, 1, axis=1), np.cos(0.4) * x + np.sin(0.4) * y)
    rotated = Laminate.stack(GLASS, 0.02, UNSYMMETRIC.angles - 0.4, offset=0.01)
    expected = Shell(mesh, UNSYMMETRIC.section()).stiffness.data
    assert_allclose(Shell(other, rotated.section()).stiffness.data, expected, atol=1e-12)


@given(seeds, st.booleans())
def test_force_and_tangent_are_the_derivatives_of_a_quartic_energy(seed, ties):
    rng = np.random.default_rng(seed)
    mesh = build_angle_section(rng, ties)
    shell = Shell(mesh, UNSYMMETRIC.section())
    state, direction, loads = 0.1 * rng.standard_normal((3, len(mesh.nodes), 6))

    def compute_strains(at):
        return shell.linear_strains(at) + shell.quadratic_strains(at)

    def differentiate(function):  # exact up to the fourth degree, even with steps this long
        values = [function(state + k * direction) for k in (-2, -1, 1, 2)]
        return (values[0] - 8 * values[1] + 8 * values[2] - values[3]) / 12

    energy = differentiate(
        lambda at: np.vdot(compute_strains(at), shell.compute_stresses(compute_strains(at))) / 2
    )
    assert np.vdot(shell.compute_internal_force(state), direction) == pytest.approx(energy, abs=1e-12)
    tangent = shell.assemble_tangent(state, shell.compute_stresses(compute_strains(state)), loads)
    expected = differentiate(
        lambda at: shell.compute_internal_force(at) - shell.compute_external_force(loads, at)
    )
    assert_allclose(tangent @ direction.ravel(), expected.ravel(), atol=1e-12)


@given(seeds)
def test_a_finite_rigid_rotation_does_not_stretch_the_surface(seed):
    rng = np.random.default_rng(seed)
    mesh = build_angle_section(rng)
    shell = Shell(mesh, UNSYMMETRIC.section())
    state = np.c_[Rotation.random(rng=rng).apply(mesh.nodes) - mesh.nodes, 0 * mesh.nodes]
    assert_allclose((shell.linear_strains(state) + shell.quadratic_strains(state))[:, :3], 0, atol=1e-13)


def test_mass_of_an_offset_wall_matches_the_solid_it_stands_for():
    mesh = build_rectangle(2, 1, 24, 12)
    motions = build_rigid_modes(mesh.nodes)
    rigid = motions @ Shell(mesh, build_isotropic_wall(1, 0, 0.3, 5).section()).mass @ motions.T
    raised = Shell(mesh, Laminate.stack(Material.isotropic(1, 0, 5), 0.3, offset=0.4).section())
    motions = build_rigid_modes(mesh.nodes - [0, 0, 0.4])
    assert_allclose(motions @ raised.mass @ motions.T, rigid, atol=1e-12)
    assert_allclose(
        rigid.diagonal(), 3 * np.array([1, 1, 1, 1 / 3 + 0.0075, 4 / 3 + 0.0075, 5 / 3]), rtol=2e-3
    )


@pytest.mark.parametrize("thickness", [0.1, 1e-4])
def test_thick_and_thin_plates_converge_at_second_order_on_distorted_meshes(thickness):
    section = build_isotropic_wall(1, 0.3, thickness).section()
    errors = []
    exact = 1 / (4 * np.pi**4 * section.abd[3, 3]) + 1 / (2 * np.pi**2 * section.shear[0, 0])
    for n in (8, 16, 32):
        mesh = build_rectangle(1, 1, n, n)
        mesh = mesh.moved(
            mesh.nodes + 0.05 * np.sin(2 * np.pi * mesh.nodes[:, :2]).prod(1)[:, None] * [1, 1, 0]
        )
        held = build_simple_supports(mesh, [X], [Y])
        state = Shell(mesh, section, held).solve(mesh.pressure(-np.sin(np.pi * mesh.centres[:, :2]).prod(1)))
        shape = np.sin(np.pi * mesh.nodes[:, :2]).prod(1)
        errors.append(np.linalg.norm(state.displacements[:, Z] / exact - shape) / np.linalg.norm(shape))
    assert_allclose(-np.diff(np.log2(errors)), 2, atol=0.15)
    assert errors[-1] < 3e-3


def test_one_long_element_across_a_beam_is_exact_in_plane_bending():
    mesh = build_rectangle(10, 1, 2, 1)
    laminate = build_isotropic_wall(1200, 0.3, 0.01)
    held = build_nodal_array(mesh, (mesh.at(x=0), [X, Z, 3, 4]), (mesh.at(x=0, y=0), Y))
    couple = build_nodal_array(mesh, (mesh.at(x=10, y=0), X, 1.0), (mesh.at(x=10, y=1), X, -1.0))
    state = Shell(mesh, laminate.section(), held).solve(couple)
    assert_allclose(state.displacements[mesh.at(x=10)][:, [Y, RZ]], [[50, 10]] * 2, rtol=1e-3)
    assert_allclose(abs(laminate.surface_stresses(state.corner_strains)[..., 0]), 600, rtol=1e-3)
