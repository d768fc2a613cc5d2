import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from eigentwin.mechanics.shells import Outcome, Shell, Stepping, Until, follow_path, solve_nonlinear
from eigentwin.platform.errors import InputError
from eigentwin.testing.shells.problems import (
    RY,
    X,
    Z,
    build_isotropic_wall,
    build_nodal_array,
    build_rectangle,
    trace_hinged_roof,
)
from eigentwin.testing.shells.structures import build_column


def build_cantilever():
    mesh = build_rectangle(10, 1, 16, 1)
    shell = Shell(
        mesh, build_isotropic_wall(1.2e6, 0, 0.1).section(), build_nodal_array(mesh, (mesh.at(x=0), range(6)))
    )
    return shell, mesh.line_load(mesh.at(x=10), [0, 0, 4]), mesh.at(x=10)[0]


def test_hinged_roof_follows_the_published_curve(reference_data):
    load, deflection = np.loadtxt(
        reference_data / "shell/sze_hinged_roof_12p7.csv", delimiter=",", skiprows=1
    ).T
    deflections, loads, _ = trace_hinged_roof(8, 12.7, Stepping())
    assert_allclose(CubicSpline(deflections, loads)(deflection), 3000 * load, rtol=0.02)


def test_cantilever_matches_the_published_curve_within_the_stated_rotations(reference_data):
    load_fraction, shortening, deflection = np.loadtxt(
        reference_data / "shell/sze_cantilever_shear.csv", delimiter=",", skiprows=1
    )[1]
    shell, loads, tip = build_cantilever()
    displacements = solve_nonlinear(shell, load_fraction * loads).displacements[tip]
    assert -displacements[RY] == pytest.approx(0.2, abs=0.005)
    assert displacements[Z] == pytest.approx(deflection, rel=0.02)
    assert -displacements[X] == pytest.approx(
        shortening, rel=0.05
    )  # it goes with the square of the deflection


def test_a_path_stops_where_the_kinematics_end():
    shell, loads, tip = build_cantilever()
    path = follow_path(shell, loads, 1.0)
    assert path.outcome is Outcome.OUT_OF_RANGE
    assert 0.25 < -path.displacements[-1, tip, RY] <= 0.35
    with pytest.raises(InputError, match="held, tied or missing"):
        follow_path(shell, loads, Until(0, Z, 1.0))


def test_thin_roof_snaps_back_on_the_same_path_at_any_step_length():
    coarse, fine = (trace_hinged_roof(8, 6.35, Stepping(steps)) for steps in (4, 60))
    for deflections, loads, path in (coarse, fine):
        assert path.outcome is Outcome.REACHED and deflections[-1] == pytest.approx(30)
        assert (np.diff(deflections) < 0).any() and loads.min() < 0
    assert coarse[1].min() == pytest.approx(fine[1].min(), rel=5e-4)
    assert coarse[1][-1] == pytest.approx(fine[1][-1], rel=1e-6)


def test_a_bowed_column_with_a_rigid_end_follows_southwell_to_the_euler_load():
    structure, loads, pin = build_column(4.56, 30, 4)
    perfect = structure.build_shell()
    euler = perfect.buckling(perfect.solve(loads))
    bowed = structure.build_shell(structure.mesh.moved(structure.mesh.nodes + 1e-3 * euler.shapes[0, :, :3]))
    middle = structure.mesh.at(x=2.28, y=0, z=0)[0]
    path = follow_path(bowed, loads, Until(middle, 1, 0.08))
    sway = path.displacements[:, middle, 1]
    assert_allclose(path.factors, euler.factors * sway / (sway + 1e-3), rtol=0.005)
    state = path.state(-1)
    assert state.reactions[:, X].sum() == pytest.approx(-state.loads[pin, X])


@pytest.mark.parametrize("amplitude", [1e-5, 5e-4])
def test_peak_of_an_imperfect_column_does_not_depend_on_the_steps(amplitude):
    structure, loads, pin = build_column(2.28, 40, 4, amplitude, amplitude)
    shell = structure.build_shell()
    coarse, fine = (follow_path(shell, loads, Until(pin, X, 5e-3), Stepping(steps)) for steps in (5, 40))
    assert coarse.outcome is fine.outcome is Outcome.REACHED
    assert coarse.factors.max() == pytest.approx(fine.factors.max(), rel=5e-4)
    assert coarse.factors[-1] == pytest.approx(fine.factors[-1], rel=1e-5)
    assert fine.factors[-1] < 0.85 * fine.factors.max()
