"""What sensors on a blade read."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin.platform.errors import InputError


def test_sensors_read_a_rigid_rotation(blade_20m):
    simulator = blade_20m.simulator
    rotation = np.array([0.3, -0.2, 1.0])
    motion = np.hstack([np.cross(rotation, simulator.tests.beam.points), np.tile(rotation, (51, 1))])

    def read(position, direction):
        return (simulator.locate(position, direction) * motion).sum()

    # At span 0.1 the axis is straight, the chord 1.6 m, its leading edge 0.688 m ahead and the twist 14°.
    chordwise = np.array([np.sin(np.radians(14)), np.cos(np.radians(14)), 0])
    for chord, y in ((0, -0.688), (1, 0.912)):
        expected = np.cross(rotation, y * chordwise + [0, 0, 2])
        assert_allclose([read({"span": 0.1, "chord": chord}, axis) for axis in "xyz"], expected)
        assert read({"span": 0.1, "chord": chord}, "edge") == pytest.approx(expected @ chordwise)
        assert read({"span": 0.1, "chord": chord}, "flap") == pytest.approx(np.cross(expected, chordwise)[2])
    assert read({"span": 0.1}, [0, 5, 0]) == pytest.approx(-0.6)
    assert_array_equal(np.argwhere(simulator.locate({"node": 50}, "ry")), [[50, 4]])


@pytest.mark.parametrize(
    ("position", "direction"),
    [
        ({"span": 58.0}, "flap"),
        ({"span": 0.5, "chord": 2}, "flap"),
        ({"node": 51}, "x"),
        ({"spam": 0.5}, "x"),
        ({}, "x"),
        ({"span": 0.5}, "flat"),
        ({"span": 0.5}, [0, 0, 0]),
    ],
)
def test_a_sensor_off_the_blade_is_rejected(blade_20m, position, direction):
    with pytest.raises(InputError):
        blade_20m.simulator.locate(position, direction)
