import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin.formats.tables.reader import write_table
from eigentwin.instruments.spectrum.settings import SpectrumSettings
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import Responses

MASS = np.diag([2.0, 1.0, 1.5])
STIFFNESS = 1e5 * np.array([[3.0, -1, 0], [-1, 2, -1], [0, -1, 9000]])


class Chain:
    axes = {}  # noqa: RUF012


def make_modes():
    from scipy.linalg import eigh

    squares, shapes = eigh(STIFFNESS, MASS)
    return Responses(
        {"modes_hz": np.sqrt(squares)[None] / (2 * np.pi), "modes_shapes": shapes.T[None]}, ["ok"]
    )


def build_instrument(**changes):
    block = {"noise": 0.04, "drive": {"index": 0}, "sensors": {"at": {"index": [0, 1]}}, "max_hz": 150}
    return SpectrumSettings(**block | {"damping": 0.02} | changes).build(Chain(), make_modes())


def test_spectra_match_the_direct_solution():
    spectrum = build_instrument()
    actual = make_modes()
    shapes = MASS @ actual["modes_shapes"][0].T
    omega = 2 * np.pi * spectrum.lines_hz[:, None, None]
    damping = shapes * (2 * 0.02 * 2 * np.pi * actual["modes_hz"]) @ shapes.T
    exact = omega**2 * np.linalg.inv(STIFFNESS + 1j * omega * damping - omega**2 * MASS)
    assert spectrum.lines_hz[[0, -1]].tolist() == [0.2, 150]
    assert_allclose(spectrum.compute_power(actual)[0], abs(exact[:, :2, 0].T) ** 2, rtol=2e-3)


def test_a_written_measurement_reads_back_whatever_its_unit(tmp_path):
    spectrum = build_instrument(known_level=False)
    measured = spectrum.measure(make_modes(), np.random.default_rng(0))
    assert (spectrum.pack(measured) - spectrum.sense(make_modes())).std() == pytest.approx(0.04, rel=0.1)
    spectrum.write(spectrum.pack(measured)[0] + 2 * np.log10(9.81), tmp_path / "one.csv")
    restored = spectrum.settings.restore(spectrum.state())
    assert_allclose(restored.read(tmp_path / "one.csv")["spectrum"], measured["spectrum"], atol=1e-5)


@pytest.mark.parametrize("step", [0.0625, 0.3125, 0.5])
def test_another_grid_is_resampled(tmp_path, step):
    spectrum = build_instrument()
    other = build_instrument(step_hz=step, max_hz=160)
    levels = 10 * other.sense(make_modes()).reshape(2, -1)
    rows = np.c_[levels[1], other.lines_hz, levels[0]][::-1].tolist()
    write_table(tmp_path / "other.csv", ["At 2 (dB)", "Frequency [Hz]", "at_1_db"], rows)
    assert_allclose(
        spectrum.pack(spectrum.read(tmp_path / "other.csv")), spectrum.sense(make_modes()), atol=0.03
    )


@pytest.mark.parametrize(
    ("header", "lines", "value", "message"),
    [
        ("hz,at_1,at_2", np.arange(0, 100, 0.5), "1", "covers 0 to 99.5 Hz"),
        ("hz,at_1,at_2", np.arange(0, 160, 2.0), "1", "at most 0.6 Hz"),
        ("hz,at_1,other", np.arange(0, 160, 0.5), "1", "lacks at_2"),
        ("hz,at_1,at_2", np.arange(0, 160, 0.5), "-40", "name the column at_2_db"),
        ("hz,at_1,at_2", np.arange(0, 160, 0.5), "", "column at_2: no value at 0 Hz"),
        ("hz,at_1,at_2", np.r_[3, np.arange(0, 160, 0.5)], "1", "3 Hz is there twice"),
        ("time,at_1,at_2", np.arange(0, 160, 0.5), "1", "found no frequencies"),
    ],
)
def test_unusable_files_are_rejected(tmp_path, header, lines, value, message):
    (tmp_path / "bad.csv").write_text("\n".join([header, *(f"{hz},1,{value}" for hz in lines)]))
    with pytest.raises(InputError, match=message):
        build_instrument().read(tmp_path / "bad.csv")
