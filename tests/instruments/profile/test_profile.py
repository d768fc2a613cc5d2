import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from eigentwin import load_study
from eigentwin.instruments.profile.waves import (
    compute_wave_rms,
    extract_leading_component,
    make_cosine_profile,
)
from eigentwin.platform.errors import InputError


@pytest.fixture(scope="module")
def study():
    return load_study("column", overrides={"measurement.shortening": True})


@pytest.fixture(scope="module")
def solved(study):
    """The corners of the priors, and the nominal column last."""
    corners = [
        [1.14, -0.002, 5e-4, 0.95, 0.95, 0.4],
        [3.42, 0.002, -5e-4, 0.95, 1, 0.4],
        [2.2, 1e-5, 1e-5, 1.05, 1.05, 0.2],
    ]
    return study.solve([*corners, study.space.nominal])


@pytest.fixture(scope="module")
def read(study, tmp_path_factory):
    """The features of the nominal column, read at these positions in mm. Keywords change its values."""
    nominal = {name: v[0] for name, v in study.nominal.items()}
    path = tmp_path_factory.mktemp("profile") / "p.csv"
    curve = CubicSpline(np.linspace(0, 1140, 150), 1e3 * nominal["flange_m"])

    def features(position, flange=lambda position, values: values, **changes):
        single = {"length_mm": 2280, "load_n": nominal["load_n"]}
        single |= {f"{name}_mm": 1e3 * nominal[f"{name}_m"] for name in ("midspan", "shortening")} | changes
        values = flange(position, curve(1140 - abs(position - 1140)))
        rows = [
            ";".join(map(str, [*point, *single.values()])) for point in zip(position, values, strict=True)
        ]
        path.write_text("\n".join(["Test 7", ";".join(["Position (mm)", "Flange (mm)", *single]), *rows]))
        return study.instrument.pack(study.instrument.read(path))[0]

    return features


def test_the_leading_component_is_the_largest_of_the_first_ten():
    phase = 2 * np.pi * np.arange(150) / 150
    expected = 2 * np.sin(3 * phase + 0.4)
    assert_allclose(
        extract_leading_component((9 + np.cos(phase) + expected + 5 * np.sin(11 * phase))[None])[0],
        expected,
        atol=1e-12,
    )


@given(st.floats(0, 1), st.integers(1, 10), st.floats(-1, 1))
def test_a_waves_size_is_its_root_mean_square_whatever_the_offset(size, half_waves, offset):
    wave = make_cosine_profile(np.array([size]), half_waves, 150)
    assert_allclose([compute_wave_rms(wave + offset, 10)[0], np.sqrt(np.mean(wave**2))], size, atol=1e-12)


def test_the_implied_bow_is_the_true_one(study, solved):
    assert study.instrument.sense(solved)[-1, 2] == pytest.approx(2.28e-3, rel=0.02)


def test_training_noise_is_that_of_a_measurement(study, solved):
    instrument = study.instrument
    rows = solved.take(np.full(4000, 2))
    measured = instrument.pack(study.measure(rows))[:, 2:]
    trained = instrument.disturb(instrument.sense(rows), np.random.default_rng(0))[:, 2:]
    varying = measured.std(axis=0) > 1e-12 * abs(measured.mean(axis=0))
    assert_allclose(trained.std(axis=0)[varying], measured.std(axis=0)[varying], rtol=0.06)
    assert (abs(trained.mean(axis=0) - measured.mean(axis=0)) <= 0.1 * measured.std(axis=0))[varying].all()


@pytest.mark.parametrize("features", ["imperfections", "fourier"])
def test_files_and_stored_instruments_give_the_same_readings(study, solved, features, tmp_path):
    settings = study.settings.measurement.model_copy(update={"features": features})
    instrument = settings.restore(study.instrument.state())
    path = tmp_path / "profile.csv"
    measured = instrument.measure(solved, np.random.default_rng(0))
    readings = instrument.accept(measured)
    assert readings.shape == (4, len(instrument.labels))
    for write in (lambda: instrument.record(measured, path), lambda: instrument.write(readings[-1], path)):
        write()
        assert_allclose(instrument.pack(instrument.read(path))[0], readings[-1], rtol=1e-9, atol=1e-15)


@given(st.floats(1, 75), st.sampled_from([1140, 2280]), st.booleans(), st.integers(0, 100))
def test_any_spacing_gives_the_same_features(study, read, step, end, from_far_end, seed):
    position = np.linspace(0, end, int(end / step) + 2)
    position[1:-1] += np.random.default_rng(seed).uniform(-0.1, 0.1, len(position) - 2) * step
    actual = read(2280 - position if from_far_end else position)
    assert_allclose(actual, study.instrument.sense(study.nominal)[0], rtol=0.015)


def test_the_wavier_half_counts(study, read):
    actual = read(np.arange(0, 2281, 20), lambda position, values: np.where(position < 1000, 0, values))
    assert actual[3] == pytest.approx(study.instrument.sense(study.nominal)[0, 3], rel=0.01)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"length_mm": 4000}, "length is 4000 mm, outside"),
        ({"length_mm": 2.28}, "length is 2.28 mm, outside"),
        ({"load_n": 90e3}, "load is 90 kN, outside"),
        ({"load_n": -49e3}, "load is -49 kN"),
        ({"midspan_mm": -2.6}, "mid-span deflection"),
        ({"shortening_mm": 0.1}, "shortening"),
        ({"midspan_mm": ""}, "midspan column is empty"),
        ({"load_kn": 49}, "has load twice"),
        ({"flange": lambda position, values: 3 * values}, "waviness"),
        ({"flange": lambda position, values: values + 0.3 * np.sin(position / 15)}, "roughness"),
        ({"position": np.arange(0, 1141, 190)}, "at most 9. mm apart"),
        ({"position": np.arange(0, 900, 20)}, "from 880 to 1140 mm"),
        ({"position": np.arange(0, 2500, 20)}, "not on a column"),
    ],
)
def test_a_column_outside_the_trained_range_is_rejected(read, change, message):
    with pytest.raises(InputError, match=message):
        read(**{"position": np.arange(0, 1141, 20)} | change)


def test_arrays_outside_the_trained_range_are_rejected_too(study, solved):
    measured = study.measure(solved)
    measured["length_m"][1] = 3.5
    with pytest.raises(InputError, match="Measurement 2: the length"):
        study.instrument.accept(measured)


def test_the_length_and_the_load_may_be_given_beside_the_file(study, tmp_path):
    measured = study.measure(study.nominal)
    path = tmp_path / "profile.csv"
    study.instrument.record(measured, path)
    rows = [line.split(",") for line in path.read_text().splitlines()]
    path.write_text("\n".join(",".join(row[:2] + row[4:]) for row in rows))
    with pytest.raises(InputError, match="lacks length_mm"):
        study.instrument.read(path)
    given = {name: measured[name][0] for name in study.instrument.given}
    actual = study.instrument.read_given(path, False, given)
    assert_allclose(study.instrument.pack(actual), study.instrument.pack(measured))


def test_the_service_load_is_right_where_the_buckling_loads_cross(study):
    lengths = np.array([2.21, 2.23, 2.26])
    exact = [study.simulator.compute_service_load(length) for length in lengths.tolist()]
    assert_allclose(study.instrument.envelope.interpolate_loads(lengths)[0], exact, rtol=0.006)


def test_a_bow_to_a_side_that_was_not_trained_is_rejected():
    one_sided = {"length_m": {"fixed": 2.28}, "bow_ratio": {"uniform": [0, 0.002]}}
    study = load_study("column", {f"parameters.{name}": prior for name, prior in one_sided.items()})
    measured = study.measure(study.nominal)
    study.instrument.pack(measured)
    with pytest.raises(InputError, match="mid-span deflection"):
        study.instrument.pack(measured | {"midspan_m": -measured["midspan_m"]})
