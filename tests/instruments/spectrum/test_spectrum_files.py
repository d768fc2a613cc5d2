"""One mass on a spring, whose accelerance is known in closed form."""

import re

import numpy as np
import pytest
import pyuff
from numpy.testing import assert_allclose

import eigentwin
from eigentwin.formats.tables.reader import write_table
from eigentwin.instruments.spectrum.settings import SpectrumSettings
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import Responses

LINES = np.arange(257) / 4
OMEGA = 2 * np.pi * LINES
G = 9.80665
MODES = Responses(
    {"modes_hz": np.array([[20.0, 1e4]]), "modes_shapes": np.array([[[0.5, 0.25], [0, 0]]])}, ["ok"]
)


class Mass:
    axes = {}  # noqa: RUF012


def compute_accelerance(hz, natural=20.0):
    return -0.25 * hz**2 / (natural**2 - hz**2 + 2j * 0.05 * natural * hz)


def build_instrument(sensors=None, **changes):
    block = {
        "noise": 0.04,
        "drive": {"index": 0},
        "max_hz": 50,
        "step_hz": 0.25,
        "damping": 0.05,
        "floor": 1e-15,
    }
    return SpectrumSettings(**block | changes, sensors=sensors or {"tip": {"index": 0}}).build(Mass(), MODES)


def write_universal(path, *functions):
    """Each function is its type, its abscissa, its values, its unit and its node."""
    sets = [
        {
            "type": 58,
            "func_type": 0 if kind == 12 else kind,
            "x": x,
            "data": values,
            "ordinate_axis_units_lab": unit,
        }
        | {"rsp_node": node, "rsp_dir": 3, "ref_node": 1, "ref_dir": 3, "abscissa_spacing": 1, "binary": 0}
        | {"abscissa_spec_data_type": 17 if kind == 1 else 18, "orddenom_spec_data_type": 0}
        for kind, x, values, unit, node in functions
    ]
    path.unlink(missing_ok=True)
    pyuff.UFF(str(path)).write_sets(sets, mode="add")
    path.write_bytes(
        re.sub(rb"(?m)^    0(?=.{74}3$)", b"   12", path.read_bytes())
    )  # pyuff writes no type 12
    return path


def compute_error(spectrum, path):
    return (spectrum.pack(spectrum.read(path)) - spectrum.sense(MODES))[0]


def simulate_records(seconds, natural=20.0, seed=0):
    """Times, a white force of 1 N²/Hz, and the acceleration, at 128 samples a second."""
    force = np.sqrt(64) * np.random.default_rng(seed).standard_normal(128 * seconds)
    response = np.fft.irfft(
        np.fft.rfft(force) * compute_accelerance(np.fft.rfftfreq(len(force), 1 / 128), natural)
    )
    return np.arange(len(force)) / 128, force, response


H = compute_accelerance(LINES)
RECEPTANCE = 0.25 / (2 * np.pi) ** 2 / (400 - LINES**2 + 2j * LINES)


@pytest.mark.parametrize(
    ("kind", "values", "unit", "level"),
    [
        (4, H / G, "g/N", True),
        (4, 1e3 * RECEPTANCE * 4.4482216, "mm/lbf", True),
        (4, 1j * OMEGA * RECEPTANCE, "(m/s)/N", True),
        (9, abs(H / G) ** 2, "g^2/Hz", True),
        (9, abs(RECEPTANCE) ** 2, "m^2/Hz", True),
        (2, 7 * abs(H) ** 2, "(m/s^2)^2", False),
        (12, 7 * OMEGA * abs(RECEPTANCE), "mm/s", False),
        (12, 7 * H, "V", False),
    ],
)
def test_every_kind_of_spectrum_gives_the_same_readings(tmp_path, kind, values, unit, level):
    spectrum = build_instrument(known_level=level)
    other_values = (6, LINES, 0 * LINES + 1, "1", 1)
    write_table(
        table := tmp_path / "a.csv",
        ["f [kHz]", "coherence", f"H [{unit}]"],
        np.c_[LINES / 1e3, other_values[2], abs(values)].tolist(),
    )
    for path in (write_universal(tmp_path / "a.uff", other_values, (kind, LINES, values, unit, 1)), table):
        assert abs(compute_error(spectrum, path)).max() < 1e-4
        if not level:
            with pytest.raises(InputError, match="known_level: false"):
                build_instrument().read(path)


def test_welch_gives_the_density_and_with_the_force_the_response(tmp_path):
    time, force, response = simulate_records(300)
    write_table(
        path := tmp_path / "a.csv", ["Time [ms]", "tip [g]"], np.c_[1e3 * time, response / G].tolist()
    )
    actual = compute_error(build_instrument(), path)[20:]
    assert abs(actual.mean()) < 0.01
    assert actual.std() == pytest.approx(0.434 / np.sqrt(149), rel=0.25)
    both = write_universal(
        tmp_path / "a.uff", (1, time, force / 500, "kN", 1), (1, time, 2 * response, "m/s^2", 1)
    )
    assert abs(compute_error(build_instrument(), both)[20:]).max() < 0.03


def test_functions_go_to_the_sensors_of_their_nodes(tmp_path):
    spectrum = build_instrument({"at": {"index": [0, 1]}})
    path = write_universal(tmp_path / "a.uff", (4, LINES, H / 2, "1/kg", 2), (4, LINES, H, "1/kg", 1))
    assert abs(compute_error(spectrum, path).reshape(2, -1)).max() < 1e-4
    with pytest.raises(InputError, match=r"2 responses .* like 'a.uff#1'"):
        build_instrument().read(path)
    assert abs(compute_error(build_instrument(), tmp_path / "a.uff#2")).max() < 1e-4


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ((6, LINES, abs(H), "1"), "it is a coherence"),
        ((3, LINES, H, "g^2"), "it is a cross spectrum"),
        ((2, LINES, abs(H), "g"), "may be linear or squared"),
        ((9, LINES, abs(H), "Pa^2/Hz"), r"it is in Pa\^2/Hz"),
        ((9, LINES, abs(H), "N^2/Hz"), "it is a force"),
        ((1, *simulate_records(8)[::2], "g"), "it lasts 8 s.* need 60 s"),
    ],
)
def test_what_is_no_such_spectrum_is_rejected(tmp_path, function, message):
    with pytest.raises(InputError, match=f"a.uff, function 1: .*{message}"):
        build_instrument(known_level=False).read(write_universal(tmp_path / "a.uff", (*function, 1)))


def test_a_record_with_a_gap_and_a_magnitude_without_a_unit_are_rejected(tmp_path):
    rows = np.delete(np.transpose(simulate_records(70)[::2]), 500, axis=0).tolist()
    write_table(path := tmp_path / "a.csv", ["time_s", "tip_g"], rows)
    with pytest.raises(InputError, match="not evenly spaced"):
        build_instrument().read(path)
    write_table(path, ["frequency_hz", "Magnitude"], np.c_[LINES, abs(H)].tolist())
    with pytest.raises(InputError, match="a power or its root"):
        build_instrument().read(path)
    write_table(path, ["frequency_hz", "Velocity [dB]"], np.c_[LINES, abs(H)].tolist())
    with pytest.raises(InputError, match="no acceleration"):
        build_instrument().read(path)


def test_a_table_of_files_is_a_source_and_its_model_converts_what_it_is_given(tmp_path):
    for row in range(16):
        write_universal(
            tmp_path / f"{row}.uff", (4, LINES, compute_accelerance(LINES, 20 - row % 2) / G, "g/N", 1)
        )
    write_table(tmp_path / "all.csv", ["file", "label"], [[f"{row}.uff", "ab"[row % 2]] for row in range(16)])
    study = eigentwin.load_study(
        "spectra", {"simulator": {"kind": "table", "file": str(tmp_path / "all.csv"), "group": "none"}}
    )
    assert_allclose(study.nominal["spectrum"][0], 20 * np.log10(abs(H[1:])), atol=1e-4)
    assert len(study.inputs) == 17
    path = write_universal(tmp_path / "new.uff", (4, LINES, 1e3 * RECEPTANCE, "mm/N", 1))
    assert_allclose(study.instrument.read(path)["spectrum"][0], study.nominal["spectrum"], atol=1e-4)
    with pytest.raises(InputError, match=r"a power spectral density. Give a frequency response"):
        study.instrument.read(write_universal(path, (9, LINES, abs(H), "g^2/Hz", 1)))
    with pytest.raises(InputError, match="does not know what its own spectra hold"):
        eigentwin.load_study("spectra").instrument.read(path)
