from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin import InputError
from eigentwin.instruments.gauges.rosettes import GRIDS, compute_principal_stresses, compute_rosette_stress
from eigentwin.instruments.gauges.settings import GaugesSettings
from eigentwin.mechanics.shells import grid, join
from eigentwin.platform.fields import FieldMesh, mises
from eigentwin.platform.protocols import OK, Responses

E = 69.8e9
NU = 0.33
GAUGES = {
    "R": {"face": "top", "position": {"x": 0.33, "y": ["25%", 0.31]}},
    "D": {"kind": "delta", "face": "top", "position": {"x": 0.7, "y": 0.1}, "direction_deg": 20},
    "S": {"kind": "single", "face": "bottom", "position": {"x": 0.5, "y": 0.2}, "direction_deg": 90},
}


def compute_stress(points):
    """Linear in position, and of opposite sign on the two faces."""
    x, y, z = points.T
    return 1e6 * np.sign(z)[:, None] * np.c_[20 + 30 * x, -10 + 50 * y, 5 + 4 * x - 8 * y]


def build(**changes):
    nodes, quads, _ = join(
        [grid(np.linspace(0, 1, 6) ** 1.3, np.linspace(0, 0.4, 4), z) for z in (-0.001, 0.001)]
    )
    nodes[:, 0] += 0.1 * nodes[:, 0] * (1 - nodes[:, 0]) * nodes[:, 1]
    mesh = FieldMesh(
        nodes, quads, (nodes[:, 2] > 0).astype(int), np.arange(len(nodes)), ("bottom", "top"), E, NU
    )
    nominal = Responses({"stress_pa": compute_stress(nodes)[None], "load_n": np.array([2000.0])}, [OK])
    settings = GaugesSettings(**{"gauges": GAUGES, "noise": "2%", "loads": {"load_n": "1%"}} | changes)
    gauges = settings.build(SimpleNamespace(field_mesh=lambda: mesh), nominal)
    return gauges, gauges.sense(nominal)[0]


def write_readings(tmp_path, header, *rows):
    path = tmp_path / "gauges.csv"
    path.write_text("\n".join(",".join(map(str, row)) for row in (header, *rows)), encoding="utf-8")
    return path


@pytest.mark.parametrize("kind", ["rectangular", "delta"])
@given(st.floats(-200, 200), st.floats(1, 200), st.floats(-1.5, 1.5))
def test_a_rosette_recovers_principal_stresses_from_mohrs_circle(kind, smaller, gap, angle):
    first = 1e6 * (smaller + gap)
    second = 1e6 * smaller
    grids = np.radians(GRIDS[kind])
    e1 = (first - NU * second) / E
    e2 = (second - NU * first) / E
    stress = compute_rosette_stress((e1 + e2) / 2 + (e1 - e2) / 2 * np.cos(2 * (grids - angle)), grids, E, NU)
    assert_allclose(compute_principal_stresses(stress), [first, second, angle], atol=1e-5)
    assert mises(stress) == pytest.approx(np.sqrt(first**2 - first * second + second**2))


def test_uniaxial_stress_comes_out_as_such_unlike_in_the_papers_equation():
    stress = compute_rosette_stress([1e-3, 0.335e-3, -0.33e-3], np.radians([0, 45, 90]), E, NU)
    assert_allclose(compute_principal_stresses(stress), [69.8e6, 0, 0], atol=1e-3)


def test_gauges_read_their_own_place_face_and_direction():
    gauges, clean = build()
    assert_allclose(
        gauges.positions, [[0.33, 0.1, 1e-3], [0.33, 0.31, 1e-3], [0.7, 0.1, 1e-3], [0.5, 0.2, -1e-3]]
    )
    stress = compute_stress(gauges.positions)
    assert_allclose(gauges.reduce(clean), stress[:3])
    assert_allclose(clean[gauges.stresses], mises(stress[:3]))
    assert clean[gauges.labels.index("S")] == pytest.approx((stress[3, 1] - NU * stress[3, 0]) / E)


def test_the_jacobian_is_the_derivative_of_the_readings():
    gauges, _ = build()
    state = np.r_[compute_stress(gauges.positions).ravel(), 2000]
    step = 10 * np.eye(13)
    slopes = (gauges.expected(state + step) - gauges.expected(state - step)).T / 20
    assert_allclose(gauges.compute_jacobian(state), slopes, rtol=1e-6, atol=1e-18)


def test_a_written_measurement_reads_back(tmp_path):
    gauges, clean = build()
    noisy = gauges.disturb(clean[None], np.random.default_rng(0))
    noisy[0, :3] = np.nan  # the first rosette is known by its stress alone
    gauges.write(noisy[0], tmp_path / "a.csv")
    assert_allclose(gauges.pack(gauges.read(tmp_path / "a.csv")), noisy)


@pytest.mark.parametrize(
    ("unit", "factor"), [(" [µε]", 1e6), (" (um/m)", 1e6), ("_strain", 1), (" mm/m", 1e3)]
)
def test_units_come_from_the_header(tmp_path, unit, factor):
    gauges, clean = build()
    header = ["Load (kN)", "load_step", *(label + unit for label in gauges.labels[:10])]
    assert_allclose(
        gauges.pack(gauges.read(write_readings(tmp_path, header, [2, 1, *clean[:10] * factor])))[0], clean
    )


@pytest.mark.parametrize(
    ("zero", "first"), [("marked", ["zero", 15]), ("marked", [1, 0]), ("first_row", [1, 15])]
)
def test_the_unloaded_row_is_subtracted(tmp_path, zero, first):
    gauges, clean = build(zero=zero, unit="microstrain")
    offsets = 100.0 * np.arange(1, 11)
    rows = [*first, *offsets], [2, 2000 + first[1], *(offsets + 1e6 * clean[:10])]
    readings = gauges.pack(
        gauges.read(write_readings(tmp_path, ["step", "load_n", *gauges.labels[:10]], *rows))
    )
    assert_allclose(readings, [0 * clean, clean], atol=1e-15)


def test_faults_are_named():
    gauges, clean = build()
    clean[[0, 4, 9]] = np.nan, 0, 9.9e31
    actual = {
        gauges.labels[i]: why.split(":")[0] for i, why in gauges.find_faults(gauges.align(clean)).items()
    }
    assert actual == {"R1_0": "no reading", "R2_45": "dead", "S": "out of range"}
    assert not gauges.find_faults(np.zeros(len(clean)))


def test_bad_files_are_rejected(tmp_path):
    gauges, clean = build()
    named = [f"{label}_ue" for label in gauges.labels[:10]]
    values = list(1e6 * clean[:10])
    cases = {
        "unit is missing": (gauges.labels[:10], values),
        "load_stone: its unit": ([*named, "load_stone"], [*values, 4]),
        "lacks S_microstrain": (named[:9], values[:9]),
        "R1_0 twice": ([*named, "R1_0_strain"], [*values, 0]),
        "plain strains": (named, clean[:10]),
        "zero reading": ([*named, "load_n"], [*values, 0]),
        "line 2, column": (named, ["open", *values[1:]]),
    }
    for message, (header, row) in cases.items():
        with pytest.raises(InputError, match=message):
            gauges.read(write_readings(tmp_path, header, row))
    assert np.isnan(
        gauges.read(write_readings(tmp_path, named[:9], values[:9]), partial=True)["strain"][0, 9]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"face": "tpo"}, "Did you mean 'top'"),
        ({"position": {"x": 330, "y": 0.1}}, "off the face"),
        ({"position": {"x": 0.3}}, "y varies"),
    ],
)
def test_a_gauge_must_lie_on_its_face(change, message):
    with pytest.raises(InputError, match=message):
        build(gauges={"R": GAUGES["R"] | change})
