"""Updating with values that are known at the measurement, and predicted readings."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin import InputError, load_study
from eigentwin.platform.method import Services
from eigentwin.platform.model import Model

SOURCE = """
import numpy as np
def simulate(p, rng):
    y = p["k"] * np.array([1, 2]) + 3 * p["length_m"]
    return {"y": y, "force": 10 + p["k"], "span": 2 * p["length_m"]}
"""
DEVIATION = (1 + 5 / 0.01) ** -0.5
"""Of k, which is standard normal, once the length is known."""


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("given")
    (directory / "model.py").write_text(SOURCE)

    def make(**method):
        fast_overrides = {"model_error": 0, "network": {"couplings": 0}, "training": {"epochs": 2}}
        document = {
            "simulator": {"kind": "python", "function": "model.py:simulate", "units": {"force": "N"}},
            "parameters": {"k": {"normal": [0, 1]}, "length_m": {"uniform": [1, 2]}},
            "design": {"samples": 100},
            "measurement": {"kind": "vector", "noise": {"y": 0.1}},
            "method": {"kind": "updating", "given": ["length_m"]} | fast_overrides | method,
        }
        (directory / "study.yaml").write_text(json.dumps(document))
        return load_study(directory / "study.yaml")

    return make


@pytest.fixture(scope="module")
def fitted(study, fit_in_process, tmp_path_factory):
    model, test = fit_in_process(study())
    model.save(directory := tmp_path_factory.mktemp("model"))
    return Model.load(directory), test


@pytest.mark.parametrize("refine", [False, True])
def test_the_posterior_is_conditioned_on_the_given_value(fitted, refine):
    (result,) = fitted[0].predict({"y": [4.1, 4.6]}, given={"length_m": 1.2}, refine=refine)["results"]
    assert result["fits_model"]
    assert list(result["parameters"]) == ["k"]
    assert result["parameters"]["k"]["mean"] == pytest.approx(0.499, abs=0.2 * DEVIATION)
    assert result["parameters"]["k"]["std"] == pytest.approx(DEVIATION, rel=0.12)


def test_a_simulated_measurement_and_its_file_hold_the_given_value(fitted, tmp_path):
    model = fitted[0]
    study = fitted[0].study
    measured = study.measure(study.solve([-3, 1.25]))
    assert measured["length_m"] == [1.25]
    study.instrument.record(measured, tmp_path / "test.csv")
    assert_allclose(model.readings(tmp_path / "test.csv"), model.readings(measured))
    metrics = model.method.evaluate(fitted[1], Services()).metrics
    assert metrics["resimulated_error_rms"] < 0.1 * metrics["not_updated_error_rms"]


def test_a_file_gives_each_measurement_its_value_in_any_unit(fitted, tmp_path):
    (path := tmp_path / "tests.csv").write_text("y_1,y_2,Length [mm]\n4,5,1200\n4,5,1700\n")
    assert_allclose(fitted[0].readings(path), [[4, 5, 1.2], [4, 5, 1.7]])
    with pytest.raises(InputError, match="Leave out --given"):
        fitted[0].read(path, given={"length_m": 1.5})


@pytest.mark.parametrize(
    ("text", "given", "message"),
    [
        ("y_1,y_2\n4,5", {}, "--given length_m=VALUE"),
        ("y_1,y_2,length_m\n4,5,1.2\n4,5,", {}, "measurement 2 has no length_m"),
        ("y_1,y_2,length_m\n4,5,1200", {}, "outside the trained range of 1 to 2"),
        ("y_1,y_2\n4,5", {"lenght_m": 1}, "not given 'lenght_m'.*length_m"),
    ],
)
def test_a_given_value_that_is_absent_or_out_of_range_is_refused(fitted, tmp_path, text, given, message):
    (path := tmp_path / "test.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        fitted[0].predict(path, given=given)


def test_each_structure_in_a_modal_table_has_its_own_value(tmp_path):
    instrument = load_study("frame", {"method.given": ["stiffness_3"]}).instrument
    rows = [f"{value},{mode}" for value in (0.8, 1.1) for mode in ("1,3,0.4,0.7,1", "2,7,-0.7,-0.5,1")]
    header = "stiffness_3,mode,frequency_hz,floor_1,floor_2,floor_3"
    (path := tmp_path / "modes.csv").write_text("\n".join([header, *rows]))
    assert_allclose(instrument.read(path)["stiffness_3"], [0.8, 1.1])


def test_a_reading_that_was_not_measured_is_predicted_with_its_noise(fitted):
    model = fitted[0]
    (result,) = model.predict({"y": [4.1, np.nan], "length_m": 1.2}, resimulate=True)["results"]
    predicted = result["readings"]["y_2"]
    assert predicted["measured"] is None
    assert predicted["mean"] == pytest.approx(3.6 + 2 * 0.5 / 1.01, abs=0.05)
    assert predicted["std"] == pytest.approx(np.sqrt(4 / 101 + 0.01), rel=0.15)
    assert model.method.describe(result)[-1].tables[0].rows[0][0] == "y_2"


def test_derived_quantities_can_be_given_and_inferred_with_their_unit(study, fit_in_process, tmp_path):
    fit_in_process(study(given=["span"], targets=["force"]))[0].save(tmp_path)
    (result,) = Model.load(tmp_path).predict({"y": [4.1, 4.6], "span": 2.4})["results"]
    force = result["parameters"]["force"]
    assert (force["unit"], force["mean"]) == ("N", pytest.approx(10.5, abs=DEVIATION))


@pytest.mark.parametrize(
    ("method", "message"),
    [({"given": ["lenght_m"]}, "no free parameter"), ({"targets": ["k", "length_m"]}, "Choose one")],
)
def test_a_study_that_cannot_be_given_a_value_is_refused(study, method, message):
    with pytest.raises(InputError, match=message):
        (made := study(**method)).settings.method.check(made)
