import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq

from eigentwin.mechanics.laminates import Laminate, Material, Section
from eigentwin.mechanics.shells import Mesh, Shell, Spin, Tie, nodal_recovery, solve_nonlinear
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.testing.shells.problems import (
    PROBLEMS,
    RX,
    RY,
    X,
    Y,
    Z,
    build_annulus,
    build_isotropic_wall,
    build_nodal_array,
    build_rectangle,
    build_simple_supports,
    solve_twisted_beam,
)
from eigentwin.testing.shells.structures import build_column

STRIP = build_isotropic_wall(1.2e7, 0, 0.01, 100)  # bending stiffness 1 and mass 1, per width and per area


def build_cantilever(rows=20):
    mesh = build_rectangle(1, 0.1, rows, 2)
    return Shell(mesh, STRIP.section(), build_nodal_array(mesh, (mesh.at(x=0), range(6))))


def build_cantilever_with_arm(arm):
    """The cantilever with its tip tied to a master on the tip, and to one more node `arm` beyond."""
    base_mesh = build_cantilever().mesh
    master = len(base_mesh.nodes)
    far = len(base_mesh.nodes) + 1
    nodes = np.r_[base_mesh.nodes, [[1, 0.05, 0], [1 + arm, 0.05, 0]]]
    return nodes, base_mesh.quads, base_mesh.at(x=1), master, far


@pytest.mark.parametrize("name", PROBLEMS)
def test_published_results_within_two_percent(name):
    case, density = PROBLEMS[name]
    assert_allclose(case(density), 1, atol=0.02)


def test_a_very_thin_twisted_beam_does_not_lock():
    """Against beam theory: without shear, the two compliances follow from the turning section."""
    x = np.linspace(0, 12, 2001)
    stiff = 12 / (29e6 * 0.0032 * 1.1**3)
    weak = 12 / (29e6 * 1.1 * 0.0032**3)
    rotated = np.sin(np.pi * x / 24) ** 2
    exact = [np.trapezoid((12 - x) ** 2 * (stiff * s + weak * (1 - s)), x) for s in (rotated, 1 - rotated)]
    assert_allclose(solve_twisted_beam(4, 0.0032, exact), 1, atol=0.02)


def test_a_free_plate_has_six_rigid_modes_and_orthonormal_shapes():
    shell = Shell(build_rectangle(1, 0.7, 8, 6), STRIP.section())
    modes = shell.modes(9)
    assert (modes.frequencies_hz[:6] < 1e-4 * modes.frequencies_hz[6]).all()
    shapes = modes.shapes.reshape(9, -1)
    assert_allclose(shapes @ shell.mass @ shapes.T, np.eye(9), atol=1e-6)


def test_plate_buckles_at_the_classical_loads_and_prestress_lowers_its_frequency():
    mesh = build_rectangle(1, 1, 24, 24)
    held = build_simple_supports(mesh, [], []) + build_nodal_array(
        mesh, (mesh.at(x=0), X), (mesh.at(x=0, y=0), Y)
    )
    shell = Shell(mesh, build_isotropic_wall(1.2e10, 0, 1e-3, 1e3).section(), held)
    loads = mesh.line_load(mesh.at(x=1), [-(np.pi**2), 0, 0])
    buckling = shell.buckling(shell.solve(loads), 2)
    assert_allclose(buckling.factors, [4, 6.25], rtol=0.015)
    assert buckling.shapes[0, mesh.at(x=0.5, y=0.5), Z] == pytest.approx(1)
    assert_allclose(shell.buckling(shell.solve(loads), 2, shift=3.5).factors, buckling.factors)
    for state in (shell.solve(3 * loads), solve_nonlinear(shell, 3 * loads)):
        assert_allclose(shell.modes(1, state).frequencies_hz, np.pi / 2, rtol=0.01)
    with pytest.raises(EigentwinError, match="unstable"):
        shell.modes(1, shell.solve(5 * loads))
    with pytest.raises(EigentwinError, match=r"buckles at 80\.\d%"):
        solve_nonlinear(shell, 5 * loads)
    with pytest.raises(InputError, match="sign"):
        shell.buckling(shell.solve(-loads))


@pytest.mark.parametrize("load_on_master", [True, False])
def test_a_rigid_arm_lowers_the_buckling_load_whichever_node_is_master(load_on_master):
    nodes, quads, tip, near, far = build_cantilever_with_arm(0.5)
    mesh = Mesh(nodes, quads, ties=[Tie(far if load_on_master else near, np.r_[tip, near, far])])
    shell = Shell(mesh, STRIP.section(), build_nodal_array(mesh, (mesh.at(x=0), range(6))))
    root = brentq(lambda k: 0.5 * k * np.tan(k) - 1, 0, 1.5)
    assert_allclose(
        shell.buckling(shell.solve(build_nodal_array(mesh, (far, X, -0.1)))).factors, root**2, rtol=2e-3
    )
    state = shell.solve(build_nodal_array(mesh, (far, Z, 0.1)))
    assert state.displacements[far, Z] == pytest.approx((1.5**3 - 0.5**3) / 3, rel=1e-3)
    assert_allclose(state.reactions.sum(axis=0)[[Z, RY]], [-0.1, 0.15])


def test_springs_add_their_compliance_and_carry_the_reaction():
    mesh = build_cantilever().mesh
    root = mesh.at(x=0)
    mesh = Mesh(mesh.nodes, mesh.quads, ties=[Tie(root[1], root)])
    springs = build_nodal_array(mesh, (root[1], Z, 0.5), (root[1], RY, 0.25))
    shell = Shell(
        mesh, STRIP.section(), build_nodal_array(mesh, (root[1], range(6))) * (springs == 0), springs
    )
    state = shell.solve(mesh.line_load(mesh.at(x=1), [0, 0, 0.1]))
    assert_allclose(state.displacements[mesh.at(x=1), Z], 1 / 3 + 0.2 + 0.4, rtol=1e-3)
    assert_allclose(state.reactions[root[1]], [0, 0, -0.1, 0, 0.1, 0], atol=1e-8)


def test_stress_at_nodes_reaches_the_peak_at_a_clamped_edge():
    shell = build_cantilever()
    state = shell.solve(shell.body_load([0, 0, -2.0]))
    nodes, recover = nodal_recovery(shell.mesh)
    stresses = STRIP.surface_stresses(recover @ state.strains)
    exact = 6e4 * (1 - shell.mesh.nodes[nodes, 0]) ** 2
    assert_allclose(stresses[..., 0], np.c_[-exact, exact], atol=0.005 * 6e4)


def test_recovery_is_exact_for_linear_fields_and_stays_inside_its_panel():
    mesh = build_rectangle(3, 2, 6, 5)
    mesh = mesh.moved(mesh.nodes + np.random.default_rng(0).uniform(-0.1, 0.1, mesh.nodes.shape) * [1, 1, 0])
    panel = np.arange(30) < 15
    nodes, recover = nodal_recovery(mesh, panel)
    assert_allclose(recover @ np.where(panel, mesh.centres @ [2, -3, 0], 99), mesh.nodes[nodes] @ [2, -3, 0])
    with pytest.raises(InputError, match="each panel"):
        nodal_recovery(build_column(2.28, 4, 2)[0].mesh)


def test_ply_stresses_of_a_spinning_disc_match_the_closed_form_in_polar_axes():
    base_mesh, held = build_annulus(np.linspace(0.2, 1, 21), 72)
    mesh = Mesh(base_mesh.nodes, base_mesh.quads, directions=base_mesh.centres)
    nu = 0.3
    laminate = Laminate.stack(Material.isotropic(1e3, nu, 1), 0.01, np.radians([0, 90]))
    stresses = laminate.ply_stresses(Shell(mesh, laminate.section(), held).spinning(Spin(1.0)).strains)
    r = np.linalg.norm(mesh.centres, axis=1)
    # The stresses are a ± b / r² less a term in r²; the rim is free, and the bore cannot stretch.
    a, b = np.linalg.solve([[1, 1], [1 - nu, -(1 + nu) / 0.04]], [(3 + nu) / 8, (1 - nu**2) / 8 * 0.04])
    polar = np.c_[a + b / r**2 - (3 + nu) / 8 * r**2, a - b / r**2 - (1 + 3 * nu) / 8 * r**2]
    assert_allclose(stresses[:, 0, 0, :2], polar, atol=0.004)
    assert_allclose(stresses[:, 1, 1, :2], polar[:, ::-1], atol=0.004)


def test_spin_softens_motion_in_the_plane_of_rotation():
    """A blade that bends equally both ways has lead-lag ω² = flap ω² − Ω², and flap 7.3604 at Ω = 6."""
    shell = build_cantilever(40)
    flap, lag = (shell.modes(2, shell.spinning(Spin(6.0, axis))) for axis in ((0, 0, 1), (0, 1, 0)))
    assert 2 * np.pi * flap.frequencies_hz[0] == pytest.approx(7.3604, rel=2e-3)
    assert 2 * np.pi * lag.frequencies_hz[0] == pytest.approx(np.sqrt(7.3604**2 - 36), rel=4e-3)


def build_pultruded_section(a, d, shear):
    def build_matrix(xx, xy, yy, ss):
        return np.array([[xx, xy, 0], [xy, yy, 0], [0, 0, ss]])

    return Section.from_matrices(
        1e3 * build_matrix(*a), np.zeros((3, 3)), 1e-3 * build_matrix(*d), 1e3 * np.diag(shear)
    )


@pytest.mark.parametrize(("length", "published"), [(2.28, [163_892, 169_752]), (3.42, [74_040])])
def test_wide_flange_column_from_given_matrices_buckles_at_the_published_loads(length, published):
    """Tzimas and Barbero, Buildings 14(4):1128, 2024; the longer column against a finite-strip solution."""
    flange = build_pultruded_section(
        (163370, 31996, 87165, 25649), (489226, 116521, 308006, 91080), (15788, 15338)
    )
    web = build_pultruded_section(
        (158176, 32038, 88103, 26132), (767573, 152832, 420500, 124985), (16378, 15955)
    )
    structure, loads, _ = build_column(length, 90, 8)
    shell = Shell(structure.mesh, Section.assign([flange, web], structure.wall_index), structure.held)
    assert_allclose(1e5 * shell.buckling(shell.solve(loads), len(published)).factors, published, rtol=0.02)


SQUARE = [[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]]
QUAD = [[0, 1, 2, 3]]


def build_square(held=None, springs=None, ties=(), density=1.0):
    mesh = Mesh(SQUARE, QUAD, ties=ties)
    return Shell(
        mesh,
        build_isotropic_wall(1, 0, 0.1, density).section(),
        held and build_nodal_array(mesh, held),
        springs,
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Mesh(SQUARE, [[0, 1, 2]]), "four node numbers"),
        (lambda: Mesh(SQUARE, [[0, 1, 2, 4]]), "missing node"),
        (lambda: Mesh(SQUARE, [[0, 2, 1, 3]]), "crossed"),
        (lambda: Mesh([*SQUARE[:3], [0.9, 0.1, 0]], QUAD), "concave"),
        (lambda: Mesh([*SQUARE[:3], [0, 1, 2]], QUAD), "warped"),
        (lambda: Mesh([*SQUARE[:3], [0, np.nan, 0]], QUAD), "Node 3"),
        (lambda: Mesh([*SQUARE, [5, 5, 5]], QUAD), "Node 4 is joined to no element"),
        (lambda: Mesh(SQUARE, QUAD, directions=[0, 0, 1]), "normal to it"),
        (lambda: Mesh(np.zeros((300_000, 3)), QUAD), "Coarsen"),
        (lambda: Mesh(SQUARE, QUAD).at(x=0.5), "No node"),
        (lambda: build_square(ties=[Tie(0, [1]), Tie(1, [2])]), "both a master and a follower"),
        (lambda: build_square(ties=[Tie(0, [1]), Tie(2, [1])]), "two ties"),
        (lambda: build_square((1, X), ties=[Tie(0, [1])]), "Support its master"),
        (lambda: build_square(springs=-np.ones((4, 6))), "negative spring"),
        (lambda: build_square(([0, 1], [X, Y, Z, RY])).solve(), "1 rigid-body"),
        (lambda: build_square(([0, 1], [X, Y, Z, RX])).solve(np.ones(6)), "six for each"),
        (lambda: build_square((0, range(6))).solve(imposed=np.ones((4, 6))), "Node 1 .* not held"),
        (lambda: build_square(springs=np.full((4, 6), 1e-25)).solve(np.ones((4, 6))), "ill-conditioned"),
        (lambda: build_cantilever().modes(1, build_square((0, range(6))).solve()), "does not fit this mesh"),
        (lambda: build_square(density=0).modes(1), "density"),
        (lambda: build_square().modes(24), "Ask for 1 to 23"),
        (lambda: build_square((0, range(6))).modes(17), "only 15 modes"),
    ],
)
def test_bad_models_are_rejected_with_a_remedy(build, message):
    with pytest.raises(InputError, match=message):
        build()
