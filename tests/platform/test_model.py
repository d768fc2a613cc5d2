"""What `Model` adds to every method's results."""

import numpy as np
import pytest

from eigentwin import InputError, load_model, load_study
from eigentwin.learning.failure_regions import fit_failure_map
from eigentwin.platform.model import NEAR_FAILURES_CAVEAT, Model
from eigentwin.reports.prediction import describe_results

FAILING_SOURCE = """
    def simulate(p, rng):
        if p["a"] > 0.8:
            raise ValueError("no convergence")
        return {"u": p["a"], "v": p["b"], "state": "cracked" if p["b"] > 0.5 else "healthy"}
"""


@pytest.fixture(scope="module")
def frame(fit_in_process):
    overrides = {"design.samples": 400, "method.emulate": False, "method.training.epochs": 1}
    model, _ = fit_in_process(load_study("frame", overrides))
    return model


@pytest.fixture
def measured(frame):
    return frame.study.measure(frame.study.solve(frame.study.space.nominal))


def test_a_measurement_that_does_not_fit_gets_numbers_only_by_force(frame, measured):
    both = {name: np.concatenate([values, values]) for name, values in measured.items()}
    both["sway_hz"][1] *= 30
    accepted, withheld = frame.predict(both)["results"]
    assert accepted["parameters"]
    assert (withheld["fits_model"], withheld["parameters"]) == (False, None)
    assert frame.predict(both, force=True)["results"][1]["parameters"]
    draws = frame.sample(both, 10)
    unchecked = frame.sample(both, 10, check=False)
    assert np.isnan(draws[1]).all()
    assert np.isfinite(unchecked).all()
    np.testing.assert_array_equal(draws[0], unchecked[0])
    assert accepted["caveats"] == withheld["caveats"] == [frame.study.settings.simulator.caveat]


def test_an_unfamiliar_measurement_gets_labels_and_an_alarm_only_by_force(make_python_study, fit_in_process):
    simulator = {"classes": {"state": ["healthy", "cracked"]}}
    method = {"kind": "classification", "preset": "logistic"}
    model, _ = fit_in_process(make_python_study(FAILING_SOURCE, simulator=simulator, method=method))
    measured = {"u": np.array([0.4, 5.0]), "v": np.array([0.9, 0.9])}
    accepted, withheld = model.predict(measured)["results"]
    assert accepted["labels"] == {"state": "cracked"}
    assert (withheld["familiar"], withheld["labels"], withheld["probabilities"]) == (False, None, None)
    assert withheld["alarm"] is None
    assert not describe_results(model, [withheld])[0].tables
    assert model.predict(measured, force=True)["results"][1]["labels"] == {"state": "cracked"}


def test_identifiers_reach_the_result_and_its_description(frame, measured):
    results = frame.predict(measured | {"specimen": ["B-007"]}, time="2026-03-04")["results"]
    assert (results[0]["specimen"], results[0]["time"]) == ("B-007", "2026-03-04")
    assert "specimen B-007, time 2026-03-04" in describe_results(frame, results)[0].title
    with pytest.raises(InputError, match="measurement 1 has 'B-007', and 'B-008' is given"):
        frame.predict(measured | {"specimen": "B-007"}, specimen="B-008")


def test_an_export_is_repeatable_and_never_replaces_the_studys_table(frame, measured, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    frame.save(tmp_path / "model")
    loaded = load_model(tmp_path / "model")
    for seed in (0, 1):
        loaded.predict(measured, seed=seed, export=tmp_path / "updated.csv")
    table = frame.study.settings.simulator.file.read_bytes()
    (tmp_path / "storeys.csv").write_bytes(table)
    with pytest.raises(InputError, match="an input of the study"):
        loaded.predict(measured, export=tmp_path / "storeys.csv")
    assert (tmp_path / "storeys.csv").read_bytes() == table


def test_the_numbered_exports_of_several_measurements_are_protected(frame, measured, tmp_path):
    (tmp_path / "field-02.vtu").write_text("mine")
    many = {name: values.repeat(10, axis=0) for name, values in measured.items()}
    with pytest.raises(InputError, match=r"field-02\.vtu: it exists already"):
        frame.predict(many, export=tmp_path / "field.vtu")


@pytest.mark.parametrize(
    "method",
    [
        {"kind": "updating", "emulate": False, "training": {"epochs": 1}},
        {"kind": "classification", "preset": "logistic"},
    ],
    ids=lambda method: method["kind"],
)
def test_a_prediction_near_failed_solves_says_so(make_python_study, fit_in_process, tmp_path, method):
    simulator = {"classes": {"state": ["healthy", "cracked"]}}
    study = make_python_study(FAILING_SOURCE, simulator=simulator, method=method, design={"samples": 400})
    model, _ = fit_in_process(study)
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    responses = study.solve(x, seeds)
    failure_map = fit_failure_map(x, ~responses.ok, study.build_cases(x, responses), study.instrument)
    Model(study, model.method, failure_map).save(tmp_path / "model")
    measured = {"u": np.array([0.2, 0.65, 0.795, 0.9]), "v": np.full(4, 0.3)}
    results = load_model(tmp_path / "model").predict(measured)["results"]
    assert [result["near_failed_solves"] for result in results] == [False, False, True, True]
    assert [result["caveats"] for result in results[1:3]] == [[], [NEAR_FAILURES_CAVEAT]]
    assert describe_results(model, results[2:3])[0].text == NEAR_FAILURES_CAVEAT
    assert model.predict(measured)["results"][2]["near_failed_solves"] is None
