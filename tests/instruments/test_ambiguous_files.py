"""Files whose headers, rows or blocks invite a wrong guess. Each is read correctly, or rejected by name."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigentwin
from eigentwin import InputError
from eigentwin.cli.contents import describe_file
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import load_readings
from eigentwin.platform.reading import ReadOptions

CASES = Path(__file__).with_name("cases")
FRAME_HZ = [3.041, 7.388, 10.806]
FRAME_SHAPES = np.array([[0.339, 0.662, 0.91], [-0.749, -0.551, 0.91], [0.91, -0.849, 0.349]])
LOG_ROWS = [(row / 2, 3 + 10 * row, 6 * row - 2) for row in range(13)]


@pytest.fixture(scope="module")
def gauges():
    return eigentwin.load_study(CASES / "log-clock/log.yaml").instrument


@pytest.fixture(scope="module")
def frame():
    return eigentwin.load_study("frame").instrument


@pytest.fixture(scope="module")
def rotor():
    return eigentwin.load_study(CASES / "spectrum-unit/one-sensor.yaml").instrument


@pytest.fixture
def write_file(tmp_path):
    def write(text, name="test.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def read_file(instrument, path, at=(), zero=None, given=None, **file_format):
    options = ReadOptions(at=at, zero=zero, given=given or {}, file_format=FileFormat.parse(file_format))
    return load_readings(instrument, CASES / path, options)


def read_microstrain(gauges, path, at="4", zero="1", **file_format):
    return 1e6 * read_file(gauges, path, [at], zero, **file_format)[0][0]


def format_log(header, row_format="{},{},{}"):
    return "\n".join([header, *(row_format.format(*row) for row in LOG_ROWS)])


def assert_frame_modes(frame, path, **file_format):
    modes = frame.unpack(read_file(frame, path, **file_format)[0][0])
    assert_allclose(modes["sway_hz"], FRAME_HZ)
    assert_allclose(
        modes["sway_shapes"] / modes["sway_shapes"][:, 2:], FRAME_SHAPES / FRAME_SHAPES[:, 2:], atol=1e-9
    )


@pytest.mark.parametrize(
    ("path", "at", "zero"),
    [
        ("log-clock/messzeit.csv", "4", "1"),
        ("log-clock/no-x-column.lvm", "4", "1"),
        ("log-clock/unit-in-cell.csv", "4", "1000 ms"),
        ("log-clock/minutes-seconds.csv", "00:04.0", "00:01.0"),
        ("log-blocks/segments.lvm", "4", "1"),
        ("log-blocks/segments-short-first.lvm", "4", "1"),
        ("log-taken-for-modes/same-filter.asc", "4", "1"),
        ("log-taken-for-modes/two-filters.asc", "4", "1"),
        ("dat-taken-for-tecplot/zone.dat", "10:00:08", "10:00:02"),
    ],
)
def test_the_instrument_and_read_agree_on_a_log(gauges, path, at, zero):
    assert_allclose(read_microstrain(gauges, path, at, zero), [60, 36])
    description = describe_file(CASES / path)
    assert (description["kind"], description["rows"]) == ("table", 13)
    assert [column["largest"] for column in description["columns"] if column["name"] == "G1"] == [123]
    assert description["clock"]["columns"]


@pytest.mark.parametrize(
    ("path", "message", "skip_lines"),
    [
        ("log-notes-as-readings/settings-rows.csv", "line 2: the row 'Range'", ["2-4"]),
        ("log-notes-as-readings/resistance-row.csv", "line 2, .* no time", [2]),
        ("log-blocks/two-blocks.txt", "line 12: a second block", ["11-12"]),
    ],
)
def test_rows_that_are_no_readings_are_rejected_until_skipped(gauges, path, message, skip_lines):
    with pytest.raises(InputError, match=f"{message}.*--skip-lines"):
        read_microstrain(gauges, path, "peak", "first_row")
    with pytest.raises(InputError, match=message):
        describe_file(CASES / path)
    assert_allclose(read_microstrain(gauges, path, "peak", "first_row", skip_lines=skip_lines), [120, 72])


def test_an_earlier_block_with_other_columns_is_rejected(gauges, write_file):
    path = write_file("Time [s],G1 [ue]\n-2,1\n-1,2\n\n" + format_log("Time [s],G1 [ue],G2 [ue]"))
    with pytest.raises(InputError, match="lines 1-3: a block of numbers precedes"):
        read_microstrain(gauges, path)


def test_a_possible_clock_is_rejected_until_its_role_is_stated(gauges, write_file):
    path = write_file(format_log("Tid,G1 [ue],G2 [ue]"))
    for at, zero in ((["4"], "1"), ((), None)):
        with pytest.raises(InputError, match=r"column Tid: .*--column 'Tid=time \[s\]'"):
            read_file(gauges, path, at, zero)
    assert_allclose(read_microstrain(gauges, path, columns={"Tid": "time [s]"}), [60, 36])
    assert_allclose(read_microstrain(gauges, path, columns={"#1": "ignore"}), [30, 18])
    with pytest.raises(InputError, match=r"no column 'Tidd' to state. Did you mean 'Tid'"):
        read_microstrain(gauges, path, columns={"Tidd": "time"})


def test_rows_are_not_taken_for_times(gauges, write_file):
    with pytest.raises(InputError, match="column Laufzeit: its values increase"):
        read_microstrain(gauges, write_file(format_log("Laufzeit,G1 [ue],G2 [ue]", "{} Sek,{},{}")))
    path = write_file(format_log("Sampling Freq.(Hz),2\nG1 [ue],G2 [ue]", "{1},{2}"))
    with pytest.raises(InputError, match="may be a time or a row"):
        read_microstrain(gauges, path)
    assert_allclose(read_microstrain(gauges, path, "#9", "#3"), [60, 36])


def test_dated_specimens_are_no_log_and_share_no_zero(gauges, write_file):
    path = write_file("specimen,date,G1 [ue],G2 [ue]\nA,2026-03-12,60,36\nB,2026-03-11,50,30\n")
    readings, identifiers = read_file(gauges, path)
    assert_allclose(1e6 * readings, [[60, 36], [50, 30]])
    assert identifiers.get_result_keys(1) == {"specimen": "B", "time": "2026-03-11"}
    assert describe_file(path)["rows"] == 2
    with pytest.raises(InputError, match="2 specimens"):
        read_file(gauges, path, zero="first_row")


def test_a_second_shape_column_is_rejected_until_one_is_stated(frame, write_file):
    rows = [
        f"{mode + 1},{FRAME_HZ[mode]},{node + 1},{value + 0.05},{value}"
        for (mode, node), value in np.ndenumerate(FRAME_SHAPES)
    ]
    path = write_file("\n".join(["mode,frequency_hz,node,Shape,Measured shape", *rows]))
    with pytest.raises(InputError, match="may both hold the measured shape"):
        read_file(frame, path)
    assert_frame_modes(frame, path, columns={"Measured shape": "shape"})


def test_a_time_of_day_is_no_window_of_a_numeric_clock(gauges):
    with pytest.raises(InputError, match="no moment"):
        read_microstrain(gauges, "log-clock/messzeit.csv", "00:04.0")


def test_every_part_of_a_format_can_be_stated(gauges, write_file):
    rows = [
        f"{time:.3f}~{1000 * first:,}~{second}".translate(str.maketrans(".,", ",."))
        for time, first, second in LOG_ROWS
    ]
    path = write_file("\n".join(["Время~Датчик 1~Датчик 2", *rows]), encoding="cp1251")
    columns = {"Время": "time [s]", "Датчик 1": {"role": "G1", "unit": "nm/m"}, "Датчик 2": "G2 [ue]"}
    stated = {"columns": columns, "separator": "~", "decimal": "comma", "encoding": "cp1251"}
    assert_allclose(read_microstrain(gauges, path, **stated), [60, 36])
    assert describe_file(path, FileFormat.parse(stated))["columns"][1]["largest"] == 123_000
    study = eigentwin.load_study(CASES / "log-clock/log.yaml", {"measurement.file_format": stated})
    assert_allclose(read_microstrain(study.instrument, path), [60, 36])
    study.instrument.write(np.array([1e-4, 2.5e-6]), example := path.with_name("example.csv"))
    assert_allclose(study.instrument.read(example)["strain"], [[1e-4, 2.5e-6]])


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        ({"decimal": ";"}, "file_format.decimal: expected point or comma; got ';'"),
        ({"encoding": "rot13"}, "file_format.encoding"),
        ({"skip_lines": ["5-2"]}, "increasing ranges"),
        ({"columns": {"a": "b [c"}}, "expected ROLE"),
    ],
)
def test_an_invalid_format_names_its_key(stated, message):
    with pytest.raises(InputError, match=message):
        FileFormat.parse(stated)


def test_time_zones_are_honoured(gauges, write_file):
    stamps = ["01:30+02:00", "02:00+02:00", "02:30+02:00", "02:00+01:00", "02:30+01:00", "03:00+01:00"]
    rows = [f"B7,2026-10-25T{stamp},{10 * row},{row}" for row, stamp in enumerate(stamps)]
    path = write_file("\n".join(["specimen,Zeitpunkt,G1 [ue],G2 [ue]", *rows]))
    for moment in ("2026-10-25T02:30+01:00", "2026-10-25 01:30Z", "25 Oct 2026 03:30 UTC+2"):
        readings, identifiers = read_file(gauges, path, [moment], "01:30")
        assert_allclose(1e6 * readings[0], [40, 4])
    time = "2026-10-25T02:30+01:00"
    assert identifiers.get_result_keys(0) == {"specimen": "B7", "time": time, "moment": time}
    with pytest.raises(InputError, match="not a unique one"):
        read_microstrain(gauges, path, "02:30", "none")


def test_an_iso_moment_needs_the_order_of_day_and_month(gauges, write_file):
    path = write_file("Date,G1 [ue],G2 [ue]\n03/04/2026 10:00,1,2\n03/04/2026 10:01,3,4\n")
    with pytest.raises(InputError, match="no moment"):
        read_microstrain(gauges, path, "2026-04-03 10:01", "none")
    assert_allclose(
        read_microstrain(gauges, path, "2026-04-03 10:01", "none", date_order="day-first"), [3, 4]
    )


@pytest.mark.parametrize("name", ["reference", "g-rms", "root-hz", "mm-s-rms"])
def test_a_spectrum_is_converted_by_its_unit(rotor, name):
    assert_allclose(
        read_file(rotor, f"spectrum-unit/{name}.csv")[0][0, :3], [-3.437, -3.403, -2.981], atol=1e-3
    )


@pytest.mark.parametrize(
    ("name", "header", "unit"), [("mag", "Mag", "[g]"), ("compliance-db", "Compliance (dB)", "[dB re m/N]")]
)
def test_a_spectrum_of_unclear_quantity_is_rejected_until_stated(rotor, name, header, unit):
    path = f"spectrum-unit/{name}.csv"
    with pytest.raises(InputError, match=re.escape(f"--column '{header}=")):
        read_file(rotor, path)
    assert_allclose(
        read_file(rotor, path, columns={header: unit})[0][0, :3], [-3.437, -3.403, -2.981], atol=1e-3
    )


@pytest.mark.parametrize("header", ["Betrag", "rim (EU)", "Ch1 (Gs pk/Hz)", "Nachgiebigkeit [dB]"])
def test_an_unknown_spectrum_header_is_never_taken_for_a_psd(rotor, write_file, header):
    text = (CASES / "spectrum-unit/reference.csv").read_text().replace("Acc (g)", header)
    with pytest.raises(InputError, match=re.escape(f"column {header}:")):
        read_file(rotor, write_file(text))


def test_a_phase_is_applied_or_named(frame):
    assert_frame_modes(frame, "phase-dropped/wide.csv")
    description = describe_file(CASES / "phase-dropped/wide.csv")
    assert_allclose(np.abs(description["modes"][1]["first_values"] @ FRAME_SHAPES[1]), 1.6927, atol=1e-3)
    for read in (lambda path: read_file(frame, path), describe_file):
        with pytest.raises(InputError, match=r"column Phs \(deg\): it may hold the phase"):
            read(CASES / "phase-dropped/long.csv")
    assert_frame_modes(frame, "phase-dropped/long.csv", columns={"Phs": "phase"})


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("long", "Mag,Phs (deg)", "value,Winkel"),
        ("long", "Mag,Phs (deg)", "Real,Q"),
        ("wide", " deg", " arg"),
        ("wide", " mag", ""),
    ],
)
def test_an_unknown_column_beside_unsigned_shapes_is_rejected(frame, write_file, name, old, new):
    text = (CASES / f"phase-dropped/{name}.csv").read_text().replace(old, new)
    with pytest.raises(InputError, match="it may hold the phase"):
        read_file(frame, write_file(text))


@pytest.mark.parametrize("header", ["Measured frequency (Hz)", "f_test [Hz]", "Gemessen"])
def test_a_second_frequency_column_is_rejected_until_one_is_stated(frame, write_file, header):
    text = (CASES / "modal-extra-columns/two-frequencies.csv").read_text()
    path = write_file(text.replace("Measured frequency (Hz)", header))
    for read in (lambda path: read_file(frame, path), describe_file):
        with pytest.raises(InputError, match="may both hold the measured frequencies"):
            read(path)
    assert_frame_modes(frame, path, columns={header: "frequency [Hz]"})


@pytest.mark.parametrize("label", ["Total", "Yhteensä"])
def test_a_total_row_is_no_specimen(frame, write_file, label):
    path = write_file((CASES / "modal-extra-columns/total-row.csv").read_text().replace("Total", label))
    with pytest.raises(InputError, match="line 8"):
        read_file(frame, path)
    assert read_file(frame, path, skip_lines=[8])[1].specimens == ["North tower", "South tower"]


def test_quality_columns_are_no_sensors(frame):
    assert_frame_modes(frame, "modal-extra-columns/quality-columns.csv")
    description = describe_file(CASES / "modal-extra-columns/quality-columns.csv")
    assert (len(description["modes"]), description["shape_points"]) == (3, 3)


def test_one_specimen_at_two_dates_is_two_measurements(frame, write_file):
    rows = [
        f"T1,{date},{mode + 1},{FRAME_HZ[mode]},{','.join(map(str, FRAME_SHAPES[mode]))}"
        for date in ("2026-03-01", "2026-04-01")
        for mode in range(3)
    ]
    path = write_file("\n".join(["Specimen ID,Date,mode,frequency_hz,floor_1,floor_2,floor_3", *rows]))
    identifiers = read_file(frame, path)[1]
    assert (identifiers.specimens, identifiers.times) == (["T1", "T1"], ["2026-03-01", "2026-04-01"])


def test_notes_above_the_header_identify_a_measurement(frame, rotor, write_file):
    notes = "Specimen: 007\nDate,12.03.2026\nTime,10:15\n"
    for instrument, name in ((frame, "phase-dropped/wide.csv"), (rotor, "spectrum-unit/reference.csv")):
        identifiers = read_file(instrument, write_file(notes + (CASES / name).read_text()))[1]
        assert identifiers.get_result_keys(0) == {"specimen": "007", "time": "12.03.2026 10:15"}


@pytest.mark.parametrize(("name", "unit", "largest"), [("comsol-mpa", "MPa", 90), ("comsol", "N/m^2", 9e7)])
def test_a_comsol_export(name, unit, largest):
    field = describe_file(CASES / f"fe-table/{name}.txt")["field"]
    assert (field["points"], field["length_unit"]) == (16, "mm")
    assert field["fields"]["solid.mises"] == {"unit": unit, "largest": {"mises": largest}}


def test_a_comsol_export_of_several_times_keeps_their_units(write_file):
    names = ["solid.mises (MPa) @ t=1", "solid.mises (N/m^2) @ t=2, F=5"]
    rows = [f"{x} {y} 0 {90 - x} {x}e6" for x in (0, 20) for y in (-5, 5)]
    path = write_file("\n".join([f"% x    y    z    {' '.join(names)}", *rows]), "comsol.txt")
    assert describe_file(path)["field"]["fields"] == {
        names[0]: {"unit": "MPa", "largest": {"mises": 90}},
        names[1]: {"unit": "N/m^2", "largest": {"mises": 2e7}},
    }


def test_an_ansys_listing_of_several_pages_lacks_coordinates(write_file):
    page = "\n    NODE     UX  UY\n  1  0.1E-03-0.2E-03\n  2  0.1E-03 0.2E-03\n"
    path = write_file(f" PRINT U    NODAL SOLUTION PER NODE\n{page}{page}\n MAXIMUM VALUES\n", "prnsol.lis")
    with pytest.raises(InputError, match="lacks the points' coordinates"):
        describe_file(path)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("listing.txt", "coordinates"),
        ("two-node-blocks.inp", "NODE' comes 2 times"),
        ("model.op2", "Nastran"),
    ],
)
def test_fe_files_that_cannot_be_read_say_why(name, message):
    with pytest.raises(InputError, match=message):
        describe_file(CASES / "fe-table" / name)


def test_calculix_results():
    mesh = describe_file(CASES / "frd/no-results.frd")
    assert (mesh["points"], mesh["fields"]) == (12, {})
    for name in ("reference", "decimal-commas", "no-counts"):
        stress = describe_file(CASES / f"frd/{name}.frd")["fields"]["STRESS"]
        assert stress["largest"]["mises"] == pytest.approx(61.243, abs=1e-3)


def test_listed_records_have_their_units_after_a_dash():
    with pytest.raises(InputError, match="4 spectra are too few"):
        eigentwin.load_study(CASES / "record-header/study.yaml")


def test_a_table_of_spectra_requires_a_group(write_file):
    rows = [f"{'ab'[row % 2]}{',1' * 8}" for row in range(16)]
    simulator = {"kind": "table", "file": str(write_file("\n".join(["label,1,2,3,4,5,6,7,8", *rows])))}
    with pytest.raises(InputError, match="set `group: none`"):
        eigentwin.load_study("spectra", {"simulator": simulator})
    study = eigentwin.load_study("spectra", {"simulator": simulator | {"group": "none"}})
    assert study.settings.simulator.groups({"record": np.arange(16)}) is None


def test_turned_axes_must_be_stated():
    path = CASES / "universal/turned-2414.unv"
    with pytest.raises(InputError, match=r"--axes local\|global"):
        describe_file(path)
    for axes in ("local", "global"):
        assert [
            mode["frequency_hz"] for mode in describe_file(path, FileFormat(axes=axes))["modes"]
        ] == FRAME_HZ


def test_a_name_past_its_columns_shifts_no_node():
    (function,) = describe_file(CASES / "universal/long-name.uff")["functions"]
    assert (function["response"], function["reference"], function["time"]) == (
        "y_12",
        "",
        "01-Jan-26 10:00:00",
    )


def test_the_catman_log_is_a_table(reference_data):
    description = describe_file(reference_data / "measured/strain/MD_2025_05_06_12_05_10.txt")
    assert (description["kind"], description["rows"], description["time"]) == (
        "table",
        10398,
        "06.05.2025 12:05",
    )
