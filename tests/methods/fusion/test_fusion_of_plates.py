import json

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin import InputError, load_study
from eigentwin.jobs.stages.cases import check
from eigentwin.methods.fusion.domain import parse_real_readings
from eigentwin.methods.fusion.scores import score_fields
from eigentwin.methods.fusion.synthetic import generate_cases
from eigentwin.platform.method import Services
from eigentwin.platform.model import Model


def predict_one(model, readings, **request):
    return model.predict(model.study.instrument.unpack(readings), **request)["results"][0]


def drop_strains(gauges, readings):
    """Return `readings` as a report that lists only each rosette's von Mises stress."""
    stresses = gauges.align(readings)
    stresses[gauges.strains] = np.nan
    return stresses


def test_the_ensemble_beats_every_baseline_on_test_plates(plate_model, plate_solves):
    fusion = plate_model.method
    cases = generate_cases(fusion.domain, plate_solves.take(slice(40, None)), [0] * 8, [], 0)
    scores = {
        variant.preset: score_fields(fusion.build_fuser(variant), fusion.predictor, *cases)
        for variant in fusion.states
    }
    for baseline in fusion.settings.compare:
        assert scores["default"]["field_error"] < scores[baseline]["field_error"] / 2
        assert scores["default"]["hot_spot_error"] < scores[baseline]["hot_spot_error"] / 2
    assert scores["default"]["field_error"] < 0.06
    assert scores["default"]["coverage_90"] > 0.9


def test_the_report_passes_the_default_gates_and_starts_with_the_real_readings(plate_model, plate_solves):
    fusion = plate_model.method
    settings = fusion.settings.model_copy(update={"compare": ["additive"]})
    method = type(fusion)(settings, fusion.domain, fusion.states, fusion.fit_seconds)
    evaluation = method.evaluate(plate_solves.take(slice(40, None)), Services())
    assert all(gate.passes(evaluation.metrics[name]) for name, gate in settings.gates().items())
    assert evaluation.metrics["test_cases"] == 60
    assert evaluation.sections[0].title == "Real readings"


@pytest.mark.parametrize(
    ("factor", "reason"),
    [(np.nan, "no reading"), (0, "dead"), (-1, "implausible"), (1.3, "implausible"), (1e6, "out of range")],
)
def test_a_faulty_gauge_is_named_and_left_out(plate_model, plate_readings, factor, reason):
    fault_free = predict_one(plate_model, plate_readings)
    plate_readings[plate_model.study.instrument.labels.index("C2_0")] *= factor
    result = predict_one(plate_model, plate_readings)
    assert not fault_free["left_out"]
    assert result["fits_model"]
    assert [(item["reading"], item["reason"].split(":")[0]) for item in result["left_out"]] == [
        ("C2_0", reason)
    ]
    expected = fault_free["hot_spot"]["von_mises_pa"]
    assert result["hot_spot"]["von_mises_pa"] == pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize("stresses_only", [False, True])
def test_two_swapped_gauges_are_named_and_left_out(plate_model, plate_readings, stresses_only):
    gauges = plate_model.study.instrument
    readings = drop_strains(gauges, plate_readings) if stresses_only else plate_readings
    first = gauges.site_of == 0
    second = gauges.site_of == 1
    readings[first], readings[second] = readings[second], readings[first]
    result = predict_one(plate_model, readings)
    assert [gauge["name"] for gauge in result["gauges"] if not gauge["used"]] == ["A1", "A2"]
    assert "swapped with A2" in result["left_out"][0]["reason"]


def test_readings_that_the_model_cannot_explain_are_rejected(plate_model, plate_readings):
    gauges = plate_model.study.instrument
    rng = np.random.default_rng(0)
    permuted_grids, permuted_gauges, wrong_load = np.tile(plate_readings, (3, 1))
    permuted_grids[gauges.strains] = rng.permutation(plate_readings[gauges.strains])
    permuted_gauges[gauges.strains] = rng.permutation(plate_readings[gauges.strains].reshape(-1, 3)).ravel()
    wrong_load[-1] *= 10
    wrong_sign = np.where(np.arange(97) // 24 == 3, plate_readings, -plate_readings)
    for readings in (permuted_grids, permuted_gauges, wrong_load, 2 * plate_readings, wrong_sign):
        assert not predict_one(plate_model, readings)["fits_model"]
    with pytest.raises(InputError, match="out of range"):
        predict_one(plate_model, 1e6 * plate_readings)


def test_a_rejected_measurement_has_no_estimates_or_files_unless_forced(
    plate_model, plate_readings, tmp_path
):
    readings = np.array([plate_readings, -plate_readings])
    measured = plate_model.study.instrument.unpack(readings)
    accepted, rejected = plate_model.predict(measured, export=tmp_path / "f.vtu")["results"]
    assert plate_model.method.find_rejected(readings, 0).tolist() == [False, True]
    assert rejected["hot_spot"]["von_mises_pa"] is None
    assert rejected["field"]["upper_pa"] is None
    assert [path.name for path in tmp_path.iterdir()] == ["f-1.vtu"]
    assert "--force" in plate_model.method.describe(rejected, figures=True)[0].text
    forced = predict_one(plate_model, -plate_readings, force=True)
    assert not forced["fits_model"]
    assert forced["hot_spot"]["von_mises_pa"] == pytest.approx(accepted["hot_spot"]["von_mises_pa"], rel=0.02)


def test_load_steps_are_predicted_independently(plate_model, plate_readings, tmp_path):
    steps = plate_model.study.instrument.unpack(np.outer([0, 0.5, 1], plate_readings))
    results = plate_model.predict({"strain": steps["strain"]}, export=(tmp_path / "f.vtu",))["results"]
    json.dumps(results, allow_nan=False)
    unloaded, half, full = (result["hot_spot"]["von_mises_pa"] for result in results)
    assert unloaded < 0.01 * full
    assert half == pytest.approx(full / 2, rel=0.03)
    assert all(result["fits_model"] and not result["left_out"] for result in results)
    assert plate_model.predict({"strain": steps["strain"][2]})["results"][0]["field"] == results[2]["field"]
    exported = meshio.read(tmp_path / "f-3.vtu")
    assert_allclose(exported.points, results[2]["field"]["points_m"], atol=1e-9)
    assert_array_equal(exported.point_data["upper_pa"], results[2]["field"]["upper_pa"])


def test_a_stored_model_predicts_the_same_and_draws_its_map(plate_model, plate_readings, tmp_path):
    plate_model.save(tmp_path)
    loaded = Model.load(tmp_path)
    assert predict_one(loaded, plate_readings) == predict_one(plate_model, plate_readings)
    for variant in plate_model.method.states:
        fusers = (model.method.build_fuser(variant) for model in (plate_model, loaded))
        assert_array_equal(*(fuser.estimate_field(plate_readings, slice(0, 50)).stress for fuser in fusers))
    predict_one(loaded, plate_readings, export=(tmp_path / "map.png",))
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(InputError, match=r"exported as \.vtu"):
        predict_one(loaded, plate_readings, export=(tmp_path / "map.inp",))


def test_a_baseline_predicts_without_intervals(plate_model, plate_readings):
    fusion = plate_model.method
    settings = fusion.settings.model_copy(update={"preset": "cokriging"})
    method = type(fusion)(settings, fusion.domain, fusion.states, {})
    result = predict_one(Model(plate_model.study, method), plate_readings)
    assert result["field"]["upper_pa"] is None
    assert result["hot_spot"]["upper_pa"] is None
    assert "no interval" in method.describe(result, figures=True)[0].text


def test_the_study_carries_the_papers_table(plate_study, reference_data):
    gauges = plate_study.instrument
    table = gauges.read(reference_data / "plate" / "plate_measured_mises_18kN.csv")["mises_pa"][0]
    assert_array_equal(
        table, parse_real_readings(plate_study.settings.method.measured, gauges)[gauges.stresses]
    )


def test_the_papers_readings_are_accepted_with_a_model_error_above_the_noise(plate_model):
    readings = parse_real_readings(plate_model.method.settings.measured, plate_model.study.instrument)
    result = predict_one(plate_model, readings)
    error = result["model_error"]["stress"]
    assert result["fits_model"]
    assert not result["left_out"]
    assert error["noise"] < error["low"] < error["median"] < error["high"]
    assert result["leave_one_out"]["coverage_90"] > 0.85


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"measurement.gauges.A": None}, "set method.measured to null"),
        ({"method.compare": [], "tuning.trials": 2}, "Set it to 0"),
        ({"measurement": {"kind": "vector", "noise": 1, "responses": ["load_n"]}}, "needs strain gauges"),
        ({"design.samples": 10**7}, "rows or fewer"),
    ],
)
def test_studies_that_cannot_be_fused_are_rejected(small_plate_overrides, overrides, message):
    with pytest.raises(InputError, match=message):
        check(load_study("plate", small_plate_overrides | overrides))


@pytest.mark.slow
def test_the_plate_runs_from_solves_to_a_prediction(small_plate_overrides, tmp_path, run_cli, ray_session):
    overrides = {"design.samples": 32, "tuning.trials": 2, "method.compare": ["paper", "gauges"]}
    options = [
        f"--set={key}={json.dumps(value)}" for key, value in (small_plate_overrides | overrides).items()
    ]
    run = run_cli(tmp_path, "run", "plate", "--json", *options, RAY_ADDRESS=ray_session).json_output
    assert run["promoted"]
    assert "network.depth" in run["tuned"]
    exports = ("--export", "field.vtu", "--export", "map.png")
    (result,) = run_cli(tmp_path, "predict", "plate", run["example"], "--json", *exports).json_output[
        "results"
    ]
    exported = meshio.read(tmp_path / "field.vtu")
    assert_array_equal(exported.point_data["von_mises_pa"], result["field"]["von_mises_pa"])
    assert result["hot_spot"]["lower_pa"] < result["hot_spot"]["upper_pa"]
