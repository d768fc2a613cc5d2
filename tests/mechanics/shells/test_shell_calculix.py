import shutil

import pytest
from numpy.testing import assert_allclose

from eigentwin.mechanics.shells import Spin, Until, follow_path
from eigentwin.testing.shells.problems import X
from eigentwin.testing.shells.structures import DISC_SPEED, build_column, build_disc, build_stiffened_plate

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed"),
]


def test_stiffened_plate_deflects_and_buckles_as_in_calculix():
    structure, loads = build_stiffened_plate(4)
    shell = structure.build_shell()
    state = shell.solve(loads)
    expected, _ = structure.solve_static(loads)
    errors = abs(state.displacements[:, :3] - expected).max(axis=0)
    amplitudes = abs(expected).max(axis=0)
    assert (errors < 0.03 * amplitudes[[0, 0, 2]]).all()  # sideways movement is a tenth of the shortening
    assert_allclose(
        shell.buckling(shell.solve(loads / 3)).factors, structure.solve_buckling(loads / 3, 1)[0], rtol=0.03
    )


@pytest.mark.parametrize("speed", [0.0, DISC_SPEED])
def test_disc_has_the_frequencies_of_calculix(speed):
    structure = build_disc(20, 72)
    shell = structure.build_shell()
    modes = shell.modes(30, shell.spinning(Spin(speed)))
    assert_allclose(modes.frequencies_hz, structure.solve_frequencies(30, speed)[0], rtol=0.01)


def test_column_buckles_and_peaks_as_in_calculix():
    structure, loads, pin = build_column(2.28, 60, 8)
    shell = structure.build_shell()
    assert_allclose(
        shell.buckling(shell.solve(loads), 3).factors, structure.solve_buckling(loads, 3)[0], rtol=0.02
    )
    structure = build_column(2.28, 60, 8, 5e-4, 5e-4)[0]
    until = Until(pin, X, 3.5e-3)
    actual_loads = loads[pin, X] * follow_path(structure.build_shell(), loads, until).factors
    _, expected_loads, _ = structure.solve_path(until, 25)
    assert_allclose(
        [actual_loads.max(), actual_loads[-1]], [expected_loads.max(), expected_loads[-1]], rtol=0.03
    )
