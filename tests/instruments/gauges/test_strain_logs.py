from datetime import datetime, timedelta

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin import InputError
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.formats.tables.logs import read_log
from eigentwin.instruments.gauges.placement import locate_gauges
from eigentwin.instruments.gauges.settings import GaugesSettings

BRIDGE = "PonkaConcreteBridge_R36_07_25_2019_11_12_43 (SHEET{}).csv"


def build_gauges(*names, **keys):
    """Single gauges G1, G2 and so on, which read the channels with these names."""
    sheet = FieldSettings(modulus_pa=2e11, poisson=0.3, unit="Pa", length_unit="m", components=["xx"])
    field = sheet.convert([(0, 0), (1, 0), (0, 1), (1, 1)], np.ones(4))
    channels = {f"G{i}": name for i, name in enumerate(names, 1)} | keys.pop("channels", {})
    row = {"kind": "single", "position": {"x": [0.5] * len(names), "y": 0.5}}
    settings = GaugesSettings(gauges={"G": row}, noise=1, channels=channels, **keys)
    return settings.restore(
        locate_gauges(settings, field.mesh, {"stress_pa": field.stress[None], "load_n": np.ones(1)})
    )


def read_microstrain(instrument, path, at, zero):
    return 1e6 * instrument.read_file(path, False, at, zero, {})[0]["strain"]


@pytest.fixture
def log(tmp_path):
    """Unloaded for 10 s, then a ramp to 3 kN at 20 s that is held, with a peak at 25 s. `c` is stuck."""
    load = np.interp(np.arange(31), [10, 20, 24, 25, 26], [0, 3, 3, 3.3, 3])
    values = np.c_[np.arange(31), 40 + 100 * load, (-700 - 50 * load) / 1e3, np.full(31, 17.1), 0.2 + load]
    values[22, 1] = -9999
    values[28, 1] = 99999
    values[15, 2] = 5
    rows = [";".join(f"{value:.4f}".replace(".", ",") for value in row) for row in values]
    path = tmp_path / "log.csv"
    path.write_text("\r\n".join(["Prüfstand 3", "", "Zeit;a;b;c;F", "s;µm/m;mm/m;µm/m;kN", *rows]), "cp1252")
    return path


def test_a_load_in_kilonewtons_is_not_taken_for_one_of_no_known_unit(log):
    loaded = build_gauges("a", loads={"load_n": 1})
    settings = loaded.settings.model_copy(update={"loads": {"load": 1}, "channels": {"G1": "a", "load": "F"}})
    with pytest.raises(InputError, match="column F: the name load carries no unit"):
        read_microstrain(settings.restore(loaded.state()), log, ["20"], "0")


def test_moments_are_picked_and_zeroed(log):
    instrument = build_gauges(
        "a", "b", "c", no_reading=[-9999], loads={"load_n": 1}, channels={"load_n": "F"}
    )
    actual, moments = instrument.read_file(log, False, ["13.2", "20:24", "27..30", "peak", "22"], "0:9", {})
    assert moments == ["13 s", "the mean from 20 to 24 s", "the mean from 27 to 30 s", "25 s", "22 s"]
    expected = np.outer([0.9, 3, 3, 3.3, 3], [100, -50, 0])
    expected[4, 0] = np.nan
    assert_allclose(1e6 * actual["strain"], expected, atol=1e-9)
    assert_allclose(actual["load_n"], [900, 3000, 3000, 3300, 3000])
    assert list(instrument.find_faults(instrument.pack(actual)[1]).values()) == [
        "dead: it reads exactly zero under load"
    ]
    overflowed = instrument.pack(instrument.read_file(log, False, ["28"], "0", {})[0])[0]
    assert instrument.find_faults(overflowed)[0] == "out of range"
    assert_allclose(read_microstrain(instrument, log, ["20"], "none"), [[340, -850, 17.1]])
    assert len(read_microstrain(instrument, log, ["all"], "first_row")) == 31


def test_the_study_may_pick_for_every_log(log):
    assert_allclose(1e6 * build_gauges("a", at="20:21", zero=0).read(log)["strain"], [[300]])
    assert_allclose(read_microstrain(build_gauges("a", at="20:21", zero=0), log, [], "20"), [[0]], atol=1e-9)


@pytest.mark.parametrize(
    ("channel", "at", "zero", "message"),
    [
        ("a", [], None, "31 rows, from 0 to 30 s. Pick the loaded moment with --at .* with --zero"),
        ("a", ["20"], None, "Pick the unloaded one"),
        ("a", ["45"], "0", "runs from 0 to 30 s"),
        ("a", ["20.2:20.4"], "0", "no sample lies"),
        ("a", ["late"], "0", "no moment"),
        ("F", ["20"], "0", "'kN' does not convert"),
        ("d", ["20"], "0", "lacks d"),
    ],
)
def test_what_a_log_lacks_is_asked_for(log, channel, at, zero, message):
    with pytest.raises(InputError, match=message):
        read_microstrain(build_gauges("b", channel), log, at, zero)


def test_each_channel_follows_its_own_clock(tmp_path):
    rows = [f"{i},{10 * i},{i / 2},{i / 2}" for i in range(9)]
    (tmp_path / "a.csv").write_text("\n".join(["Time 1 [s],a [ue],Time 2 [s],b [ue]", *rows]))
    assert_allclose(
        read_microstrain(build_gauges("a", "b"), tmp_path / "a.csv", ["3", "8"], "none"),
        [[30, 3], [80, np.nan]],
    )


@pytest.mark.parametrize(
    ("header", "form"),
    [
        ("Timestamp", "%Y-%m-%dT%H:%M:%S.%f+02:00"),
        ("Zeitstempel", "%d.%m.%Y %H:%M:%S,000"),
        ("Date Time", "%m/%d/%y %I:%M:%S %p"),
        ("Date;Time", "%d/%m/%Y;%H:%M:%S"),
        ("Time", "%H:%M:%S"),
    ],
)
def test_a_log_of_dates_is_picked_by_its_stamps(tmp_path, header, form):
    stamps = [(datetime(2024, 5, 31, 23, 59, 40) + timedelta(0, 10 * i)).strftime(form) for i in range(6)]
    path = tmp_path / "a.csv"
    values = [2, 4, 30, 50, 20, 10]
    path.write_text("\n".join([f"{header};a_ue", *map("{};{}".format, stamps, values)]))
    stamps = [stamp.replace(";", " ") for stamp in stamps]
    at = [stamps[4], f"{stamps[1]}..{stamps[3]}", "peak", "0:00:02"]
    actual, moments = build_gauges("a").read_file(path, False, at, "23:59:40", {})
    assert_allclose(1e6 * actual["strain"][:, 0], [18, 26, 48, 28])
    assert moments == [stamps[4], f"the mean from {stamps[1]} to {stamps[3]}", stamps[3], stamps[2]]
    for moment, message in (("4", "no moment"), ("10:14", "runs from")):
        with pytest.raises(InputError, match=message):
            read_microstrain(build_gauges("a"), path, [moment], "none")


def test_a_time_of_day_that_comes_twice_or_falls_in_a_pause_is_rejected(tmp_path):
    (tmp_path / "a.csv").write_text(
        "Date,a_ue\n" + "".join(f"2024-05-0{d} 12:00,{d}\n" for d in (1, 2, 3, 4, 9))
    )
    for moment, message in (("12:00", "no moment"), ("2024-05-06 12:00", "no sample near")):
        with pytest.raises(InputError, match=message):
            read_microstrain(build_gauges("a"), tmp_path / "a.csv", [moment], "none")


def test_a_clock_that_is_coarser_than_the_samples_loses_none(tmp_path):
    values = 100 - abs(np.arange(40) - 24)
    (tmp_path / "a.csv").write_text(
        "t [s],a_ue\n" + "".join(f"{i // 10},{v}\n" for i, v in enumerate(values))
    )
    assert_allclose(
        read_microstrain(build_gauges("a"), tmp_path / "a.csv", ["peak", "all"], "none")[:, 0], [100, *values]
    )


def test_the_studys_moments_pick_rows_where_there_is_no_clock(tmp_path):
    (tmp_path / "a.csv").write_text("Scan,a_ue\n1,500\n2,600\n3,550\n")
    assert_allclose(1e6 * build_gauges("a", at="peak", zero=1).read(tmp_path / "a.csv")["strain"], [[100]])


def test_a_catman_log_reads_with_its_published_values(reference_data):
    path = reference_data / "measured" / "strain" / "MD_2025_05_06_12_05_10.txt"
    table = read_log(path)
    strain, force, unused = table.read_numbers(
        [table.index(name) for name in ("DMS_1", "F gesamt", "NMA_5")]
    ).T
    assert len(strain) == 10398 and np.isnan(unused).all()
    assert_allclose([strain.min(), strain.max(), force.max()], [-68.39, 1.61, 213.39], atol=0.005)
    instrument = build_gauges("DMS_1", loads={"load_n": 1}, channels={"load_n": "F gesamt"})
    actual = instrument.read_file(path, False, ["peak"], "none", {})[0]
    assert 1e6 * actual["strain"].item() == pytest.approx(-68.39, abs=0.005)
    assert actual["load_n"].item() == pytest.approx(1e3 * force[strain.argmin()])


@pytest.mark.parametrize("sheet", [1, 2])
def test_a_bridge_log_takes_its_units_from_the_file_beside_it(reference_data, sheet):
    path = reference_data / "measured" / "strain" / BRIDGE.format(sheet)
    table = read_log(path)
    names = [name for name, unit in zip(table.names, table.units, strict=True) if unit == "ue"]
    strains = read_microstrain(build_gauges(*names), path, ["all"], "none")
    assert strains.shape == (754, 29) and names[strains.max(axis=0).argmax()] == "B7031_18A"
    assert strains.max() == pytest.approx(23.514, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "channel", "message"),
    [
        ("delta_rosette_log.csv", "Gauge0", "'mV' does not convert"),
        ("short.lvm", "Excitation (Trigger)", "'Newtons' does not convert"),
        ("with_empty_fields.lvm", "Dev0/Ai0", "unit is missing"),
    ],
)
def test_logs_without_strains_say_so(reference_data, name, channel, message):
    with pytest.raises(InputError, match=message):
        build_gauges(channel).read(reference_data / "measured" / "strain" / name)
