"""A taut string along x that moves in y and z, and the blade."""

import numpy as np
import pytest
import pyuff
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

import eigentwin
from eigentwin.formats.tables.reader import write_table
from eigentwin.instruments.modal.settings import ModalSettings
from eigentwin.platform.errors import InputError
from eigentwin.platform.nodes import Nodes
from eigentwin.platform.protocols import Responses, Simulator

POINTS = np.outer(np.arange(1, 7) / 7, [1, 0, 0])
HZ = np.array([10.0, 21, 33])
SHAPES = (
    np.sin(np.pi * np.outer([1, 2, 3], POINTS[:, 0]))[..., None]
    * np.array([[0, 1, 2], [0, -3, 1], [0, 1, 1]])[:, None]
)


class Structure(Simulator):
    def __init__(self, hz=HZ, shapes=SHAPES, nodes=None):
        self.responses = Responses({"modes_hz": hz[None], "modes_shapes": shapes[None]}, ["ok"])
        self._nodes = nodes

    def solve(self, x, seeds):
        return self.responses

    def nodes(self):
        return self._nodes

    def build_modal_instrument(self, **block):
        built = ModalSettings(noise=0.01, **block).build(self, self.responses)
        stored = ModalSettings.model_validate(built.settings.dump())
        return stored.restore(built.state())

    def check(self, modal, path, atol=1e-4, **options):
        assert_allclose(modal.pack(modal.read(path, **options)), modal.sense(self.responses), atol=atol)


STRING = Structure(nodes=Nodes(tuple("ABCDEF"), POINTS, ("x", "y", "z")))
SENSORS = {
    "up": {"position": {"x": POINTS[:, 0].tolist()}, "direction": "z"},
    "skew": {"node": "B", "direction": (0, 3, 4)},
}


def write_universal(
    path, shapes=SHAPES, points=POINTS, per_metre=1000.0, frames=None, nodes=range(60, 0, -10), hz=HZ
):
    nodes, zeros, sets = np.array(nodes), np.zeros(len(nodes), int), []
    if per_metre:
        sets.append(pyuff.prepare_164(9, "own", 1, per_metre, 1.0, 1.0, 273.15))
    if frames is not None:
        matrices = [np.r_[frame, np.zeros((1, 3))] for frame in frames]
        names = {
            "CS_sys_labels": nodes,
            "CS_types": zeros,
            "CS_colors": zeros,
            "CS_names": ["a"] * len(nodes),
        }
        sets.append({"type": 2420, "CS_matrices": matrices, **names})
        shapes = np.einsum("nij,mnj->mni", frames, shapes)
    if points is not None:
        coordinates = dict(zip("xyz", points.T * (per_metre or 1), strict=True))
        moving = zeros if frames is None else nodes
        sets.append(
            {
                "type": 15,
                "node_nums": nodes,
                "def_cs": zeros,
                "disp_cs": moving,
                "color": zeros,
                **coordinates,
            }
        )
    for number, (frequency, shape) in enumerate(zip(hz, shapes, strict=True), 1):
        form = {"model_type": 1, "data_ch": 2, "spec_data_type": 8, "n_data_per_node": 3, "load_case": 1}
        form |= {"analysis_type": 2, "data_type": 2, "freq": frequency}
        if np.iscomplexobj(shape):
            form |= {"analysis_type": 3, "data_type": 5, "eig": 2 * np.pi * frequency * (-0.28 + 0.96j)}
        values = dict(zip(("r1", "r2", "r3"), shape.T, strict=True))
        sets.append({"type": 55, "mode_n": number, "node_nums": nodes, **form, **values})
    path.unlink(missing_ok=True)
    pyuff.UFF(str(path)).write_sets(sets, mode="add")
    return path


def test_points_match_by_position_in_any_unit_and_any_axes(tmp_path):
    modal = STRING.build_modal_instrument(sensors=SENSORS, file_format={"axes": "local"})
    frames = Rotation.random(6, rng=1).as_matrix()
    for options in (
        {},
        {"per_metre": 1 / 0.0254, "frames": frames},
        {"per_metre": None},
        {"points": POINTS + 1e-3},
    ):
        STRING.check(modal, write_universal(tmp_path / "test.uff", **options))
    STRING.check(
        modal, write_universal(tmp_path / "test.uff", SHAPES * np.exp(1j * np.c_[[0.3, 1.6, -2]][..., None]))
    )


def test_a_point_too_far_off_is_rejected_with_its_distance(tmp_path):
    moved = POINTS.copy()
    moved[2, 1] = 0.02
    path = write_universal(tmp_path / "test.uff", points=moved)
    with pytest.raises(
        InputError, match=r"up_3: the nearest point, 40, is 20 mm from .* 3.57 mm are allowed"
    ):
        STRING.build_modal_instrument(sensors=SENSORS).read(path)
    shapes = STRING.build_modal_instrument(sensors=SENSORS).read(path, partial=True)["modes_shapes"][0]
    assert np.isnan(shapes).all(axis=0).nonzero()[0].tolist() == [2]
    STRING.check(STRING.build_modal_instrument(sensors=SENSORS, tolerance_m=0.03), path)
    with pytest.raises(InputError, match="have no unit, are metres"):
        STRING.build_modal_instrument(sensors=SENSORS).read(
            write_universal(path, points=1e3 * POINTS, per_metre=None), partial=True
        )


def test_a_direction_that_was_not_measured_is_not_read_as_zero(tmp_path):
    with pytest.raises(InputError, match=r"skew: what point 50 measured is 36.9° off"):
        STRING.build_modal_instrument(sensors=SENSORS).read(
            write_universal(tmp_path / "test.uff", SHAPES * [0, 0, 1])
        )


def test_a_travelling_wave_is_no_real_mode(tmp_path):
    shapes = SHAPES + 0j
    shapes[1] += 0.5j * SHAPES[2]
    with pytest.raises(InputError, match="mode at 21 Hz is too complex"):
        STRING.build_modal_instrument(sensors=SENSORS).read(write_universal(tmp_path / "test.uff", shapes))


def test_without_positions_nodes_match_by_name_or_number(tmp_path):
    path = write_universal(
        tmp_path / "test.uff", SHAPES[:, ::-1] * [0, 0, 1], points=None, nodes=range(6, 0, -1)
    )
    floors = Structure(
        shapes=SHAPES[..., 2], nodes=Nodes(tuple(f"floor_{i}" for i in range(1, 7)), np.nan * POINTS, ("z",))
    )
    basic = Structure(shapes=SHAPES[..., 2])
    assert floors.build_modal_instrument().sensors[0] == "floor_1"
    for structure in (floors, basic):
        structure.check(modal := structure.build_modal_instrument(), path)
        modal.write(modal.sense(structure.responses)[0], tmp_path / "own.csv")
        structure.check(modal, tmp_path / "own.csv")
    with pytest.raises(InputError, match="point_1: y_1, z_1 are at its point"):
        basic.build_modal_instrument().read(write_universal(path, points=None, nodes=range(1, 7)))
    with pytest.raises(InputError, match="up_1: no point has its name"):
        STRING.build_modal_instrument(sensors=SENSORS).read(path)


def test_a_frame_takes_one_axis_of_numbered_floors_but_no_further_point(tmp_path):
    study = eigentwin.load_study("frame", {"measurement.sensors": {"top": {"index": [1, 2]}}})
    modal = study.instrument
    shapes = np.reshape(study.nominal["sway_shapes"], (3, 3, 1)) * [0, 1, 0]
    path = write_universal(
        tmp_path / "test.uff", shapes, POINTS[:3], nodes=[1, 2, 3], hz=study.nominal["sway_hz"][0]
    )
    assert_allclose(modal.read(path)["sway_shapes"][0], modal.nominal["sway"].shapes, rtol=1e-4)
    grounded = np.concatenate([0.01 * shapes[:, :1], shapes], axis=1)
    with pytest.raises(InputError, match="top_1: no point has its name"):
        modal.read(write_universal(path, grounded, POINTS[:4], nodes=[1, 2, 3, 4]))


def test_sensors_come_from_a_test_and_outlive_its_file(tmp_path):
    frames = Rotation.from_rotvec(np.outer(np.arange(6), [np.pi / 5, 0, 0])).as_matrix()
    first = write_universal(tmp_path / "first.uff", frames=frames)
    modal = STRING.build_modal_instrument(sensors=str(first), file_format={"axes": "local"})
    with pytest.raises(InputError, match="y_10: the nearest point, 10, is 500 mm"):
        modal.read(write_universal(first, points=POINTS + np.array([0, 0.5, 0]), frames=frames))
    first.unlink()
    assert modal.sensors[:2] == ["y_10", "z_10"]
    STRING.check(modal, write_universal(tmp_path / "renumbered.uff", nodes=range(1, 7)))
    local = np.einsum("nij,mnj->mni", frames, SHAPES)
    STRING.check(modal, write_universal(tmp_path / "bare.uff", local, points=None))
    with pytest.raises(ValueError, match="no unit of length"):
        STRING.build_modal_instrument(sensors=str(write_universal(first, per_metre=None)))
    assert (
        len(
            STRING.build_modal_instrument(sensors={"file": str(first), "unit": "m", "direction": "z"}).sensors
        )
        == 6
    )


def test_long_tables(tmp_path):
    modal = STRING.build_modal_instrument(sensors=SENSORS)
    path = tmp_path / "long.csv"
    cells = [(mode, node) for mode in range(3) for node in range(6)]
    rows = [
        [m + 1, "" if n else HZ[m] / 1e3, n, 1e3 * POINTS[n, 0], *SHAPES[m, n].tolist()] for m, n in cells
    ]
    write_table(path, ["Mode", "Frequency [kHz]", "Node", "x [mm]", "ux", "uy", "uz"], rows)
    STRING.check(modal, path)
    rows = [
        [HZ[m], "ABCDEF"[n], axis, abs(value), 180 * (value < 0) + 30]
        for m, n in cells
        for axis, value in (("Y", SHAPES[m, n, 1]), ("Z-", -SHAPES[m, n, 2]))
    ]
    write_table(path, header := ["frequency_hz", "point", "direction", "amplitude", "phase_deg"], rows)
    STRING.check(modal, path)
    write_table(path, header, [*rows, rows[3]])
    with pytest.raises(InputError, match="line 38: z_B is in this mode twice"):
        modal.read(path)
    read = modal.unpack(modal.sense(STRING.responses)[0])["modes_shapes"]
    write_table(
        path,
        ["frequency_hz", "sensor", "value"],
        [[HZ[m], s, read[m, i]] for i, s in enumerate(modal.sensors) for m in range(3)],
    )
    STRING.check(modal, path)


def test_columns_in_different_units_are_brought_together(tmp_path):
    basic = Structure(shapes=SHAPES[..., 2])
    header = ["f (rad/s)", "point_1 [mm]", *(f"point_{i} [m]" for i in range(2, 7))]
    write_table(
        path := tmp_path / "wide.csv",
        header,
        np.c_[2 * np.pi * HZ, SHAPES[..., 2] * [1e3, 1, 1, 1, 1, 1]].tolist(),
    )
    basic.check(basic.build_modal_instrument(), path)


def test_the_blade_reads_its_tests_from_a_universal_file(tmp_path):
    study = eigentwin.load_study("blade")
    modal = study.instrument
    path = tmp_path / "modal_test.uff"
    readings = modal.disturb(modal.sense(study.nominal), np.random.default_rng(0))
    modal.write(readings[0], path)
    assert_allclose(modal.pack(modal.read(path)), readings, rtol=1e-5, atol=2e-5)
    path.write_text(path.read_text().replace("clamped", "test A ").replace("free", "B   "))
    assert_allclose(modal.pack(modal.read(path)), readings, rtol=1e-5, atol=2e-5)
    rebuilt = study.settings.measurement.model_validate({"noise": 0.01, "sensors": str(path)})
    clean = rebuilt.build(study.simulator, study.nominal).nominal["free"].shapes
    assert_allclose(clean, modal.nominal["free"].shapes, atol=2e-3)


def test_the_glider_wing_is_fifteen_tests_at_the_points_of_its_table(reference_data):
    directory = reference_data / "measured/updating/glider_wing"
    rows = np.loadtxt(directory / "modes.csv", delimiter=",", skiprows=1, usecols=[3, *range(5, 41)])
    coordinates = np.loadtxt(directory / "sensors.csv", delimiter=",", skiprows=1)[:, 1:]
    wing = Structure(
        rows[:5, 0], rows[:5, :0:-1], Nodes(tuple(f"n{i}" for i in range(36)), coordinates[::-1], ("z",))
    )
    modal = wing.build_modal_instrument(
        sensors={"file": str(directory / "sensors.csv"), "direction": "z", "unit": "m"}
    )
    measured = modal.read(directory / "modes.csv")
    assert_allclose(np.sort(measured["modes_hz"]), np.sort(rows[:, 0].reshape(15, 10)[:, :5]))
    assert_allclose(measured["modes_shapes"][0], modal.nominal["modes"].shapes)


FLOORS = Structure(np.array([1.5, 4.25]), np.array([[0.5, 0.8, 1.0], [1.0, 0.4, -0.9]]))
ROWS = "A,0.5,1\nB,0.8,0.4\nC,1,-0.9\n"
NAMED = {name: {"index": index} for index, name in enumerate("ABC")}


@pytest.mark.parametrize(
    "text",
    [
        f"sensor,Mode 1,Mode 2\nfrequency_hz,1.5,4.25\nDamping [%],1,2\n{ROWS}",
        f"Test of 3 May\nMode,1,2\nFrequency (Hz),1.5,4.25\nKind,sway,bow\n{ROWS}",
        f"Frequency [Hz],1.5,4.25\n{ROWS}",
        f"Frequency [Hz],1.5,4.25\nPoint,Mode 1,Mode 2\n{ROWS}",
        f",Mode 1,Mode 2\n{ROWS}f/kHz,0.0015,0.00425\n",
        f"Floor,Mode 1 (1.5 Hz),Mode 2 (4.25 Hz)\n{ROWS}",
        f"sensor,1.5 Hz,4.25 Hz\n{ROWS}".replace(",", ";").replace(".", ","),
        "mode,frequency_hz,A,-B,C\n1,1.5,0.5,-0.8,1\n2,4.25,1,-0.4,-0.9\n",
        "f_hz,A mag,A phase [deg],B,B phase [deg],Re C,Im C\n1.5,.5,90,.8,90,0,1\n4.25,1,0,.4,0,-.9,0\n",
        "mode,f [Hz],node,Magnitude,Angle (deg)\n1,1.5,A,.5,0\n1,,B,.8,0\n1,,C,1,0\n"
        "2,4.25,A,1,0\n2,,B,.4,0\n2,,C,.9,180\n",
        "mode,f [Hz],node,Real part,Imaginary part\n1,1.5,A,0,.5\n1,,B,0,.8\n1,,C,0,1\n"
        "2,4.25,A,0,1\n2,,B,0,.4\n2,,C,0,-.9\n",
    ],
)
def test_every_layout_gives_the_same_signed_shapes(tmp_path, text):
    (path := tmp_path / "modes.csv").write_text(text)
    FLOORS.check(FLOORS.build_modal_instrument(sensors=NAMED), path)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"sensor,Mode 1,Mode 2\nFrequency,1.5,4.25\n{ROWS}", "no unit is given"),
        (f"sensor,Mode 1,Mode 2\n{ROWS}", "needs frequency_hz"),
        ("sensor,Mode 1,Mode 2,Mode 3\nf [Hz],,4,9\nA,1,2,3\n", "column 2: it has no frequency"),
        ("sensor,1.5 Hz,,4.25 Hz,\nA,1,0,1,180\n", "column 3: it has no frequency of its own"),
        ("sensor,1.5 Hz,1.5 Hz,4.25 Hz,4.25 Hz\nA,1,0,1,180\n", "column 3: it has no frequency of its own"),
        (f"sensor,1.5 Hz,4.25 Hz\n{ROWS.replace('0.4', '0.4x')}", "line 3, .*'0.4x' is not a number"),
    ],
)
def test_ambiguous_columns_of_modes_are_rejected(tmp_path, text, message):
    (path := tmp_path / "modes.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        FLOORS.build_modal_instrument(sensors=NAMED).read(path)


@pytest.mark.parametrize("form", ["{}Z", "Wing:{}:+Z", "-{}Z", "{} Z-"])
def test_columns_of_modes_with_positions_and_directions_in_the_names(tmp_path, form):
    names = [form.format(1), *(f"{node}Z" for node in range(2, 7))]
    values = SHAPES[..., 2].T * np.array([[-1 if "-" in name else 1] for name in names])
    rows = [[f" {name}", 1e3 * x, *row] for name, x, row in zip(names, POINTS[:, 0], values, strict=True)]
    write_table(path := tmp_path / "m.csv", ["DOF", "x [mm]", "1", "2", "3"], [["f [Hz]", "", *HZ], *rows])
    STRING.check(STRING.build_modal_instrument(sensors={"up": SENSORS["up"]}), path)


def test_a_mode_that_no_sensor_observes_is_left_out():
    shapes = np.array([[0.5, 1.0, 0.2], [1e-9, -1e-9, 1.0], [1.0, -0.6, 0.1]])
    modal = Structure(HZ, shapes).build_modal_instrument(sensors={"A": {"index": 0}, "B": {"index": 1}})
    reordered = Structure(HZ, shapes[[1, 0, 2]])
    assert modal.nominal["modes"].hz.tolist() == [10, 33]
    assert modal.unpack(modal.sense(reordered.responses))["modes_hz"].tolist() == [[21, 33]]
