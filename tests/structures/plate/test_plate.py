import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin import InputError, load_study
from eigentwin.mechanics.averages import build_line_averaging, compute_interval_weights
from eigentwin.platform.fields import mises
from eigentwin.structures.plate.settings import PlateSettings

RIGID = {
    f"{name}_{end}": v for name, v in (("grip_width", 0.1), ("fixity", 1e9)) for end in ("bottom", "top")
}


def solve_plate(settings, **overrides):
    values = {name: prior.nominal_value for name, prior in settings.priors().items()} | overrides
    simulator = settings.build(list(values))
    return simulator, values, simulator.solve(np.array([list(values.values())]), np.zeros(1))


def build_strip(**overrides):
    """Return a plate that acts as a beam: 100 mm wide, with three equal blades and no Poisson effect."""
    blades = {
        "lengthwise": {"count": 3, "majors": [], "minor_height_m": 0.01},
        "crosswise": {"count": 0, "majors": []},
    }
    blocks = {"thickness_m": 0.1}
    return PlateSettings(
        **{"width_m": 0.1, "poisson": 0, "load_n": 1000, "blocks": blocks, **blades} | overrides
    )


AREA = 100 * 1.5 + 3 * 20
CENTROID = (60 * 5 - 150 * 0.75) / AREA
INERTIA = 100 * 1.5**3 / 3 + 3 * 2 * 10**3 / 3 - AREA * CENTROID**2
EULER = 4 * np.pi**2 * 69_800 * INERTIA / 500**2


def test_a_narrow_plate_buckles_at_eulers_load():
    simulator, values, _ = solve_plate(build_strip(), **RIGID)
    assert 0.95 < simulator.compute_buckling_load(values) / EULER < 1  # shear and the blades' roots soften it


@pytest.mark.parametrize("load_ratio", [0.05, 0.4])
def test_a_bow_grows_and_bends_as_in_a_beam_column(load_ratio):
    load = load_ratio * EULER
    simulator, _, responses = solve_plate(build_strip(), **RIGID, load=load, bow=1e-3)
    mesh = simulator.field_mesh()
    stress = responses["stress_pa"][0, :, 0] / 1e6
    x, _, z = 1e3 * mesh.points.T
    middle = abs(x - 250) < 5
    slope, at_centroid = np.polyfit(z[middle] - CENTROID, stress[middle], 1)
    assert at_centroid == pytest.approx(-load / AREA, rel=0.02)
    assert slope == pytest.approx(load * 0.5 / (1 - load_ratio) / INERTIA, rel=0.05)


def test_stresses_carry_the_load_and_its_offset():
    offsets = {"grip_offset_bottom": 0.013, "grip_offset_top": 0.013}
    simulator, _, responses = solve_plate(PlateSettings(element_size_m=0.0125), **offsets, load=2000)
    mesh = simulator.field_mesh()
    stress = responses["stress_pa"][0, :, 0]
    x, y, z = mesh.points.T
    force = np.zeros(2)
    for face, thickness in ((0, 0.0015), (1, 0.0015), (2, 0.002), (3, 0.002)):
        section = np.flatnonzero((mesh.face == face) & np.isclose(x, 0.2625))
        for wall in (
            [section] if face < 2 else [section[y[section] == blade_y] for blade_y in np.unique(y[section])]
        ):
            along = (y if face < 2 else z)[wall]
            force += thickness / 2 * np.trapezoid(stress[wall] * [y[wall] ** 0, y[wall] - 0.2], along)
    assert_allclose([force[0], force[1] / force[0]], [-2000, 0.013], rtol=0.02)


def test_the_hot_spot_converges():
    hot_spots = []
    for size in (0.0125, 0.00625):
        simulator, _, responses = solve_plate(PlateSettings(element_size_m=size))
        mesh = simulator.field_mesh()
        hot_spots.append(
            (build_line_averaging(mesh.points, mesh.line, 0.02) @ mises(responses["stress_pa"][0])).max()
        )
    assert hot_spots[0] == pytest.approx(hot_spots[1], rel=0.04)


def test_a_load_past_buckling_or_a_grip_off_the_block_is_a_failed_row():
    assert not solve_plate(build_strip(element_size_m=0.0125), load=2 * EULER)[2].ok[0]
    assert "off its block" in solve_plate(build_strip(), grip_offset_top=0.05)[2].status[0]


@given(st.floats(0, 0.8), st.floats(0.01, 0.2))
def test_span_weights_average_a_line_exactly(start, length):
    nodes = np.linspace(0, 1, 9) ** 2
    weights = compute_interval_weights(nodes, start, start + length)
    assert_allclose([weights.sum(), weights @ nodes], [1, start + length / 2])


def test_line_averages_keep_their_length_at_an_end_and_stay_on_their_line():
    x = np.repeat(np.linspace(0, 1, 11), 2)
    line = np.arange(22) % 2
    averaged = build_line_averaging(np.c_[x, line, 0 * x], line, 0.3) @ (x + 5 * line)
    assert_allclose(averaged, x.clip(0.15, 0.85) + 5 * line)


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("simulator.length_m", 50, "Raise element_size_m"),
        ("simulator.skin_thickness_m", 1.5, "in metres"),
        ("simulator.lengthwise.count", 7, "no stiffener"),
        ("simulator.blocks.height_m", 0.05, "as high as its block"),
        ("parameters.load.uniform", [-1, 1], "must be positive"),
    ],
)
def test_impossible_plates_are_rejected(key, value, message):
    with pytest.raises(InputError, match=message):
        load_study("plate", {key: value})
