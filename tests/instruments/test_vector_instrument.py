from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.instruments.given import WithGiven
from eigentwin.instruments.vector import VectorSettings
from eigentwin.platform.errors import InputError
from eigentwin.platform.instrument import load_readings
from eigentwin.platform.protocols import Responses
from eigentwin.platform.reading import ReadOptions

NOMINAL = Responses({"hz": np.array([[10.0, 20.0]]), "mass_kg": np.array([5.0])}, ["ok"])
VECTOR = VectorSettings(noise={"hz": "1%", "mass_kg": 0.5}).build(
    SimpleNamespace(units={"hz": "Hz"}), NOMINAL
)


def read(tmp_path, text, **options):
    (path := tmp_path / "test.csv").write_bytes(text.encode())
    return VECTOR.pack(VECTOR.read(path, **options))


def test_noise_is_relative_or_absolute():
    measured = VECTOR.measure(NOMINAL.take(np.zeros(20_000, dtype=int)), np.random.default_rng(0))
    np.testing.assert_allclose(measured["hz"].std(axis=0), [0.1, 0.2], rtol=0.03)
    assert measured["mass_kg"].std() == pytest.approx(0.5, rel=0.03)


@pytest.mark.parametrize(
    "text",
    [
        "hz_1,hz_2,mass_kg\n10.5,20.25,5\n",
        "\ufeffMass (kg);HZ 2;Hz 1;\r\n\r\n5;20,25;10,5;\r\n;;;\r\n",
        'Test of 3 May, rig "B"\n\nnote\thz[0]\thz[1]\tmass_kg\nfirst try\t1.05E+01\t20.25\t5\n',
        'hz_1,hz_2,mass_kg\r"10,5","20,25",5\r',
        "hz_1   hz_2   mass_kg\n10.5   20.25  5\n",
        "hz_1, hz_2, mass_kg\n# checked\n 10.5 , 20.25 , 5\n",
    ],
)
def test_files_read_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text).tolist() == [[10.5, 20.25, 5]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("hz_1,mass_kg\n10,5\n", "lacks hz_2.*--partial"),
        ("hz_1,hz_2,mass_kg\n10,20,5\n10,2O,5\n", "line 3, column hz_2: '2O' is not a number"),
        ("hz_1;hz_2;mass_kg\n10,5;20,25;1.250\n", "column mass_kg: '1.250' may hold"),
        ("hz_1\thz_2\tmass_kg\n10\t20\t1,250\n", "'1,250' may hold"),
        ("hz_1,hz_2,mass_kg\n10,5,20,25,5\n", "line 2: 5 cells under a header of 3"),
        ("hz_1,hz_2,mass_kg\n10,20\n", "line 2: 2 cells"),
        ("hz_1,hz_2,hz_2,mass_kg\n10,20,21,5\n", "has hz_2 twice"),
        ("hz_1,hz_2,mass_kg\n10,1e999,5\n", "not a number"),
        ("hz_1,hz_2,mass_kg\n#DIV/0!,20,5\n10,20,5\n", "line 2, column hz_1"),
        ("hz_1,hz_2,mass_kg\n", "no rows"),
        ("10,20,5\n", "no header"),
        ("", "no header"),
    ],
)
def test_a_ambiguous_file_is_rejected_with_its_place(tmp_path, text, message):
    with pytest.raises(InputError, match=f"test.csv.*{message}"):
        read(tmp_path, text)


def test_lost_readings_are_empty_cells_or_declared(tmp_path):
    np.testing.assert_array_equal(read(tmp_path, "hz_1,hz_2,mass_kg\n10,,5\n"), [[10, np.nan, 5]])
    np.testing.assert_array_equal(read(tmp_path, "hz_1,mass_kg\n10,5\n", partial=True), [[10, np.nan, 5]])


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=3, max_size=3))
def test_what_is_written_reads_back_exactly(tmp_path_factory, values):
    VECTOR.write(np.array(values), path := tmp_path_factory.mktemp("vector") / "written.csv")
    assert VECTOR.pack(VECTOR.read(path)).tolist() == [values]


def test_a_column_is_converted_to_the_unit_in_its_responses_name(tmp_path):
    instrument = VectorSettings(noise=0.1).restore({"mass_kg": np.array([0]), "sag": np.array([1])})
    (path := tmp_path / "test.csv").write_text("Mass [g],sag\n1500,2\n")
    assert instrument.pack(instrument.read(path)).tolist() == [[1.5, 2]]
    path.write_text("mass_kg,sag [mm]\n1.5,2\n")
    with pytest.raises(InputError, match="gives sag no unit"):
        instrument.read(path)


def test_an_arrays_columns_and_stated_units_convert_too(tmp_path):
    nominal = Responses({"modes_hz": np.ones((1, 2)), "sag": np.ones(1)}, ["ok"])
    built = VectorSettings(noise=0.1).build(SimpleNamespace(units={"sag": "m"}), nominal)
    instrument = built.settings.restore(built.state())
    (path := tmp_path / "test.csv").write_text("modes_hz_1,Modes 2,sag\nHz,kHz,mm\n5,2,3\n")
    assert instrument.pack(instrument.read(path)).tolist() == [[5, 2000, 0.003]]


def build_stress_instrument():
    return VectorSettings(noise=1.0).restore({"stress_mpa": np.array([0])})


@pytest.mark.parametrize(
    ("header", "expected"), [("stress [mPa]", 2e-9), ("stress_mPa", 2e-9), ("Stress (MPA)", 2)]
)
def test_millipascals_are_not_megapascals(tmp_path, header, expected):
    (path := tmp_path / "test.csv").write_text(f"{header}\n2\n")
    assert build_stress_instrument().read(path)["stress_mpa"].item() == pytest.approx(expected)


def test_rows_keep_their_specimens_and_times(tmp_path):
    (path := tmp_path / "test.csv").write_text("id,tested,stress_mpa\n007,2026-03-12,1\nB2,2026-03-11,2\n")
    identifiers = load_readings(build_stress_instrument(), path, ReadOptions())[1]
    assert identifiers.get_result_keys(0) == {"specimen": "007", "time": "2026-03-12"}
    assert identifiers.get_result_keys(1) == {"specimen": "B2", "time": "2026-03-11"}


def test_a_given_value_may_not_contradict_the_file(tmp_path):
    instrument = WithGiven(build_stress_instrument(), ["length_m"])
    (path := tmp_path / "test.csv").write_text("stress_mpa,Length [mm]\n1,300\n2,\n")
    assert instrument.read_given(path, False, {"length_m": 0.3})["length_m"].tolist() == [0.3, 0.3]
    with pytest.raises(InputError, match=r"the file has length_m = 0.3, and --given has 0.4"):
        instrument.read_given(path, False, {"length_m": 0.4})
