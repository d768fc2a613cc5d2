"""Columns and notes that resemble a clock, a phase, a frequency or a unit, beside those that are one."""

import re
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

import eigentwin
from eigentwin import InputError
from eigentwin.cli.contents import build_sections, describe_file
from eigentwin.cli.read_options import parse_file_format
from eigentwin.formats.tables.reader import read_table
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import load_readings
from eigentwin.platform.reading import ReadOptions

CASES = Path(__file__).with_name("cases")
GAUGES = "G1 [ue],G2 [ue]"
FRAME_HZ = [3.041, 7.388, 10.806]
FRAME_SHAPES = np.array([[0.339, 0.662, 0.91], [-0.749, -0.551, 0.91], [0.91, -0.849, 0.349]])
HZ, AMPLITUDE = np.loadtxt(CASES / "spectrum-unit/reference.csv", delimiter=",", skiprows=1).T
LOG_PSD = [-3.437, -3.403, -2.981]


@pytest.fixture(scope="module")
def instruments():
    return {
        "gauges": eigentwin.load_study(CASES / "log-clock/log.yaml").instrument,
        "frame": eigentwin.load_study("frame").instrument,
        "rotor": eigentwin.load_study(CASES / "spectrum-unit/one-sensor.yaml").instrument,
        "column": eigentwin.load_study("column").instrument,
    }


@pytest.fixture
def read_text(instruments, tmp_path):
    def read(name, text, at=(), zero=None, given=None, **file_format):
        (path := tmp_path / "test.csv").write_bytes(text.encode())
        options = ReadOptions(at=at, zero=zero, given=given or {}, file_format=FileFormat.parse(file_format))
        return load_readings(instruments[name], path, options)

    return read


def format_log(header, row_format):
    rows = [
        row_format.format(t=row / 2, index=row, n=row + 1, other=1.5 * row) + f"{3 + 10 * row},{6 * row - 2}"
        for row in range(13)
    ]
    return "\n".join([header.replace("GAUGES", GAUGES), *rows])


def format_modes(header, row_format, cell_format="{value}"):
    rows = [
        row_format.format(mode=mode + 1, hz=hz, other=1.4 * hz)
        + "".join(
            "," + cell_format.format(value=value, size=abs(value), phase=180 * (value < 0)) for value in shape
        )
        for mode, (hz, shape) in enumerate(zip(FRAME_HZ, FRAME_SHAPES, strict=True))
    ]
    return "\n".join([header, *rows])


def format_spectrum(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("Time [s],Step time [s],GAUGES", "{t},{other},"),
        ("Time [s],Integration time [ms],GAUGES", "{t},20,"),
        ("Messzeit [s],Hold time [s],GAUGES", "{t},5,"),
        ("Messzeit [s],T,GAUGES", "{t},{other},"),
        ("Date,Messzeit [s],GAUGES", "20260312,{t},"),
    ],
)
def test_the_clock_is_found_among_similar_columns(read_text, header, row_format):
    assert_allclose(1e6 * read_text("gauges", format_log(header, row_format), ["4"], "1")[0], [[60, 36]])


@pytest.mark.parametrize(
    ("header", "row_format", "key"),
    [("Messzeit [s],Restzeit [s],GAUGES", "{t},{other},", "Messzeit [s]"), (",GAUGES", "{t},", "#1")],
)
def test_an_ambiguous_clock_is_rejected_until_stated(read_text, header, row_format, key):
    text = format_log(header, row_format)
    with pytest.raises(InputError, match=re.escape(f"--column '{key}=time")):
        read_text("gauges", text, ["4"], "1")
    assert_allclose(1e6 * read_text("gauges", text, ["4"], "1", columns={key: "time [s]"})[0], [[60, 36]])


@pytest.mark.parametrize(
    ("header", "row_format", "at", "message"),
    [
        ("Fs = 2 Hz\nGAUGES", "", ["4"], "may be a time or a row"),
        ("Time step: 0.5 s\nGAUGES", "", ["4"], "may be a time or a row"),
        ("No.,GAUGES\n[Range],5000,5000", "{n},", ["peak"], "line 2"),
        ("No.,GAUGES\n-,350,350", "{n},", ["peak"], "line 2"),
        ("Label,GAUGES\nRange,5000,5000", ",", ["peak"], "line 2"),
        ("Step,Time [s],GAUGES", "1,{t},", [], "it is a log"),
    ],
)
def test_a_log_is_not_read_as_plain_rows(read_text, header, row_format, at, message):
    with pytest.raises(InputError, match=message):
        read_text("gauges", format_log(header, row_format), at, "first_row" if at else None)


def test_a_load_is_no_clock(read_text):
    text = format_log("Load rate: 2 kN/s\nLoad,GAUGES", "{other},")
    assert_allclose(1e6 * read_text("gauges", text, ["9"], "3")[0], [[60, 36]])


@pytest.mark.parametrize("cells", [("Label", "10kN", "20kN", "unload"), ("Date", *["2026-03-12"] * 3)])
def test_load_steps_may_have_labels_or_one_date(read_text, cells):
    text = "{},G1 [ue],G2 [ue]\n{},60,36\n{},50,30\n{},40,20".format(*cells)
    assert_allclose(1e6 * read_text("gauges", text)[0], [[60, 36], [50, 30], [40, 20]])


def test_labview_files_may_end_lines_in_carriage_returns(read_text):
    text = (CASES / "log-blocks/segments.lvm").read_text().replace("\n", "\r")
    assert_allclose(1e6 * read_text("gauges", text, ["4"], "1")[0], [[60, 36]])


@pytest.mark.parametrize("name", ["Ph{}", "Phase", ""])
def test_a_column_after_each_magnitude_is_rejected_until_stated(instruments, read_text, name):
    header = "mode,frequency_hz" + "".join(f",floor_{floor},{name.format(floor)}" for floor in (1, 2, 3))
    text = format_modes(header, "{mode},{hz}", "{size},{phase}")
    with pytest.raises(InputError, match=r"--column '(#4|Ph1)=floor_1 phase \[deg\]'"):
        read_text("frame", text)
    columns = {f"#{2 * floor + 2}": f"floor_{floor} phase [deg]" for floor in (1, 2, 3)}
    shapes = instruments["frame"].unpack(read_text("frame", text, columns=columns)[0][0])["sway_shapes"]
    assert_allclose(shapes / shapes[:, 2:], FRAME_SHAPES / FRAME_SHAPES[:, 2:], atol=1e-9)


@pytest.mark.parametrize(
    ("name", "cell"), [("FE frequency [Hz]", "{other}"), ("Sampling frequency [Hz]", "25")]
)
def test_a_computed_or_constant_frequency_is_no_second_measurement(instruments, read_text, name, cell):
    text = format_modes(f"mode,frequency_hz,{name},floor_1,floor_2,floor_3", "{mode},{hz}," + cell)
    assert_allclose(instruments["frame"].unpack(read_text("frame", text)[0][0])["sway_hz"], FRAME_HZ)


@pytest.mark.parametrize(
    ("header", "columns"),
    [
        ("Ch1 (dB re 1 mm/s)", [20 * np.log10(AMPLITUDE / (2 * np.pi * HZ))]),
        ("Acc [mg]", [1e3 * AMPLITUDE]),
        ("Power spectral density", [AMPLITUDE**2]),
        ("rim (EU^2/Hz)", [AMPLITUDE**2]),
        ("Realteil [g/N],Imaginärteil [g/N]", [AMPLITUDE * np.cos(HZ), AMPLITUDE * np.sin(HZ)]),
        ("rim [g/N],rim imag [g/N]", [AMPLITUDE * np.cos(HZ), AMPLITUDE * np.sin(HZ)]),
    ],
)
def test_spellings_of_one_spectrum(read_text, header, columns):
    readings = read_text("rotor", format_spectrum(f"Frequency (Hz),{header}", HZ, *columns))[0]
    assert_allclose(readings[0, :3], LOG_PSD, atol=1e-3)


@pytest.mark.parametrize(
    ("header", "columns", "stated"),
    [
        ("Y unit: g\nFrequency (Hz),Ch1", [HZ, AMPLITUDE], {"Ch1": "[g]"}),
        ("Function: Linear spectrum\nFrequency (Hz),Ch1", [HZ, AMPLITUDE], {"Ch1": "[g]"}),
        ("Frequency (Hz),PSD [g]", [HZ, AMPLITUDE**2], {"PSD": "rim [g²/Hz]"}),
        ("Frequency (Hz),Measured (Hz),Ch1 [g]", [1.1 * HZ, HZ, AMPLITUDE], {"Measured": "frequency"}),
        (
            "Frequency (Hz),rim [g/N],Quad [g/N]",
            [HZ, AMPLITUDE * np.cos(HZ), AMPLITUDE * np.sin(HZ)],
            {"Quad": "rim imag"},
        ),
    ],
)
def test_an_ambiguous_spectrum_is_rejected_until_stated(read_text, header, columns, stated):
    text = format_spectrum(header, *columns)
    with pytest.raises(InputError, match="--column"):
        read_text("rotor", text)
    assert_allclose(read_text("rotor", text, columns=stated)[0][0, :3], LOG_PSD, atol=1e-3)


def test_a_prefix_keeps_its_case_in_a_label(tmp_path):
    (path := tmp_path / "test.csv").write_text("Force [mN],Stress [MPa],Torque [Nm],Gap [Mm]\n1,1,1,1\n")
    table = read_table(path)
    assert_allclose(table.read_labelled(["force_MN", "stress_mPa", "torque_nm"]), [[1e-9, 1e9, 1]])
    with pytest.raises(InputError, match="'Mm' is not known"):
        table.read_labelled(["gap_m"])


def test_a_profile_keeps_its_identifiers_and_rejects_a_conflicting_load(read_text):
    rows = [f"{x},{0.05 * np.cos(x * np.pi / 114)},2.28,50,1.0" for x in range(0, 1141, 20)]
    header = "position_mm,flange_mm,length_m,load_kn,midspan_mm"
    text = "\n".join(["Specimen: 007", "Date: 2026-03-12", header, *rows])
    identifiers = read_text("column", text, given={"load_n": 5e4})[1]
    assert identifiers.get_result_keys(0) == {"specimen": "007", "time": "2026-03-12"}
    with pytest.raises(InputError, match="load_n = 50000, and --given has 52000"):
        read_text("column", text, given={"load_n": 52e3})


def get_read_messages(path, file_format=None):
    """Return the error that `read` raises for `path`, or the ambiguities that it lists."""
    try:
        description = describe_file(path, file_format or FileFormat())
    except InputError as error:
        return [str(error)]
    assert len(build_sections(description)) == 1 + len(description["ambiguities"])
    return description["ambiguities"]


@pytest.fixture
def read_with_remedy(read_text, tmp_path):
    def read(name, text, unit="", **options):
        """Expect `read` and the instrument to give one --column option, and return the readings with it."""
        with pytest.raises(InputError, match="--column") as error:
            read_text(name, text, **options)
        remedy = re.search(r"--column '([^']+)'", str(error.value))[1]
        assert any(remedy in message for message in get_read_messages(tmp_path / "test.csv"))
        file_format = parse_file_format([remedy.replace("UNIT", unit)], *[None] * 6)
        assert get_read_messages(tmp_path / "test.csv", file_format) == []
        return read_text(name, text, columns=file_format.columns, **options)[0]

    return read


@pytest.mark.parametrize("name", ["Messzeit [m]", "Time [m]", "Tid [-]", "Zeit [mm]", "Dauer [d]"])
def test_a_clock_in_a_misleading_unit_is_rejected_until_stated(read_with_remedy, name):
    readings = read_with_remedy("gauges", format_log(f"{name},GAUGES", "{t},"), at=["4"], zero="1")
    assert_allclose(1e6 * readings, [[60, 36]])


@pytest.mark.parametrize(
    ("header", "row_format"),
    [
        ("Scan,GAUGES", "{index},"),
        ("Stroke [m],GAUGES", "{other},"),
        ("T [°C],GAUGES", "{other},"),
        ("Channels\n1,120,2.1\n2,120,2.1\n\nNo.,GAUGES", "{n},"),
        ("Channel no,Ohm,k\n101,120,2.1\n102,120,2.1\nNo.,GAUGES", "{n},"),
    ],
)
def test_counters_and_channel_lists_are_unambiguous(read_text, tmp_path, header, row_format):
    assert_allclose(1e6 * read_text("gauges", format_log(header, row_format), ["9"], "3")[0], [[60, 36]])
    assert get_read_messages(tmp_path / "test.csv") == []


@pytest.mark.parametrize("header", ["Sample,Ch1,Ch2", "Ch1,Ch2,Ch3"])
def test_a_numbered_block_of_readings_is_no_channel_list(read_text, header):
    with pytest.raises(InputError, match="a block of numbers precedes"):
        read_text("gauges", format_log(f"{header}\n1,3,4\n2,5,6\nNo.,GAUGES", "{n},"), ["9"], "3")


@pytest.mark.parametrize("labels", [("Run", 1, 2, "repeat"), ("Name", 1, 2, "3a"), ("ID", 1, 2, "A3")])
def test_step_labels_may_mix_numbers_and_words(read_text, tmp_path, labels):
    text = "{},G1 [ue],G2 [ue]\n{},60,36\n{},50,30\n{},40,20".format(*labels)
    assert_allclose(1e6 * read_text("gauges", text)[0], [[60, 36], [50, 30], [40, 20]])
    assert get_read_messages(tmp_path / "test.csv") == []


@pytest.mark.parametrize(
    ("rows", "line"),
    [("Bereich,5000,5000\nSTEPS", 2), ("STEPS\nYhteensä,150,86", 5), ("STEPS\nMax,60,36", 5)],
)
def test_a_label_column_holds_no_settings_or_summaries(read_text, tmp_path, rows, line):
    text = f"Run,{GAUGES}\n" + rows.replace("STEPS", "1,60,36\n2,50,30\n3,40,20")
    with pytest.raises(InputError, match=f"--skip-lines {line},") as error:
        read_text("gauges", text)
    assert get_read_messages(tmp_path / "test.csv") == [str(error.value)]
    assert_allclose(1e6 * read_text("gauges", text, skip_lines=[line])[0], [[60, 36], [50, 30], [40, 20]])


def test_a_word_among_row_numbers_is_rejected_until_stated(read_with_remedy):
    readings = read_with_remedy("gauges", f"No.,{GAUGES}\n1,60,36\n2,50,30\nrepeat,40,20")
    assert_allclose(1e6 * readings, [[60, 36], [50, 30], [40, 20]])


def test_an_unknown_strain_unit_is_rejected_until_stated(read_with_remedy):
    readings = read_with_remedy("gauges", "G1 [1e-6],G2 [ue]\n60,36", "microstrain")
    assert_allclose(1e6 * readings, [[60, 36]])


MOBILITY_DB = 20 * np.log10(AMPLITUDE / (2 * np.pi * HZ))


@pytest.mark.parametrize(
    ("header", "columns", "unit"),
    [
        *((name, [AMPLITUDE], "g") for name in ("A1", "|rim|", "accel", "Ch1 [EU]")),
        *((f"{name} (dB)", [MOBILITY_DB], "(m/s)/N") for name in ("H", "H1", "rim FRF", "Magnitude")),
        *(
            (f"{name} [g/N],", [AMPLITUDE * np.cos(HZ), AMPLITUDE * np.sin(HZ)], "")
            for name in ("rim", "Re", "H real")
        ),
    ],
)
def test_the_remedy_for_an_ambiguous_spectrum_works(read_with_remedy, header, columns, unit):
    readings = read_with_remedy("rotor", format_spectrum(f"Frequency (Hz),{header}", HZ, *columns), unit)
    assert_allclose(readings[0, :3], LOG_PSD, atol=1e-3)


def test_a_psd_without_a_unit_takes_its_sensor_as_its_role(read_text):
    text = format_spectrum("Frequency (Hz),accel", HZ, AMPLITUDE**2)
    with pytest.raises(InputError, match="use 'accel=rim'"):
        read_text("rotor", text)
    assert_allclose(read_text("rotor", text, columns={"accel": "rim"})[0][0, :3], LOG_PSD, atol=1e-3)


@pytest.mark.parametrize("name", ["|rim|", "rim magnitude", "Accelerance H1", "Ch1", "PSD level"])
def test_the_level_of_an_acceleration_needs_no_reference(read_text, name):
    text = format_spectrum(f"Frequency (Hz),{name} (dB)", HZ, 20 * np.log10(AMPLITUDE))
    assert_allclose(read_text("rotor", text)[0][0, :3], LOG_PSD, atol=1e-3)


def test_read_lists_a_second_column_of_one_sensor(read_text, tmp_path):
    header = "mode,frequency_hz" + "".join(f",floor_{floor},floor_{floor} j" for floor in (1, 2, 3))
    text = format_modes(header, "{mode},{hz}", "{value},{value:.1f}")
    with pytest.raises(InputError, match="'floor_1 j=floor_1 imag'") as error:
        read_text("frame", text)
    assert get_read_messages(tmp_path / "test.csv") == [str(error.value)]


@pytest.mark.parametrize("label", ["Total", ""])
def test_a_computed_total_is_no_load_step(read_text, label):
    text = f"step,{GAUGES}\nA,60,36\nB,50,30\nC,40,20\n{label},150,86"
    with pytest.raises(InputError, match="line 5: the row is the sum"):
        read_text("gauges", text)
    assert len(read_text("gauges", text.replace("150", "140"))[0]) == 4


def test_sign_columns_are_rejected_even_if_one_is_constant(read_text):
    header = "mode,frequency_hz" + "".join(f",floor_{floor},s{floor}" for floor in (1, 2, 3))
    text = format_modes(header, "{mode},{hz}", "{size},{value:+}")
    with pytest.raises(InputError, match="column s1: it may hold the phase, the sign"):
        read_text("frame", re.sub(r",([+-])[\d.]+", r",\1", text))


@pytest.mark.parametrize(
    ("header", "make_cells"),
    [
        ("value,Quad", lambda value: (0.1 * value, value)),
        ("Re,j", lambda value: (0.1 * value, value)),
        ("Mag,Phs (rad)", lambda value: (abs(value), np.pi * (value < 0))),
    ],
)
def test_the_remedy_for_a_second_part_of_a_shape_works(instruments, read_with_remedy, header, make_cells):
    rows = [
        ",".join(map(str, [mode + 1, FRAME_HZ[mode], f"floor_{floor + 1}", *make_cells(value)]))
        for (mode, floor), value in np.ndenumerate(FRAME_SHAPES)
    ]
    readings = read_with_remedy("frame", "\n".join([f"mode,frequency_hz,sensor,{header}", *rows]))
    shapes = instruments["frame"].unpack(readings[0])["sway_shapes"]
    assert_allclose(shapes / shapes[:, 2:], FRAME_SHAPES / FRAME_SHAPES[:, 2:], atol=1e-9)
