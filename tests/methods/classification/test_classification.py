"""The method as a whole, on the `spectra` study's table."""

from dataclasses import replace

import numpy as np
import pytest

from eigentwin import load_study
from eigentwin.jobs.stages.cases import check
from eigentwin.methods.classification.classifier import Classifier
from eigentwin.methods.classification.classifier_settings import ClassifierSettings
from eigentwin.methods.classification.features import FeatureExtractor
from eigentwin.methods.classification.folds import CrossValidation
from eigentwin.methods.classification.samples import Samples
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import Problem, Services
from eigentwin.platform.model import Model
from eigentwin.platform.protocols import Label

QUICK = {"method.training.epochs": 5}


def solve_cases(study):
    x = study.settings.design.rows(study.space, 0, study.rows)[0]
    return study.build_cases(x, study.solve(x))


def fit_model(study, cases=None):
    cases = cases or solve_cases(study)
    problem = Problem(study, cases.take(slice(9, None)), cases.take(slice(9)))
    return Model(study, study.settings.method.fit(problem, Services()))


def rewrite_table(tmp_path, change):
    """The example table, with each line's cells changed."""
    lines = load_study("spectra").settings.simulator.file.read_text().splitlines()
    rows = [change(number, line.split(",")) for number, line in enumerate(lines)]
    (tmp_path / "table.csv").write_text("\n".join(",".join(row) for row in rows if row))
    return {"simulator.file": str(tmp_path / "table.csv")}


@pytest.fixture(scope="module")
def study():
    return load_study("spectra", QUICK)


@pytest.fixture(scope="module")
def model(study):
    return fit_model(study)


def test_a_stored_model_answers_files_in_both_layouts(study, model, tmp_path):
    model.save(tmp_path / "model")
    loaded = Model.load(tmp_path / "model")
    cases = solve_cases(study)
    results = loaded.predict(study.settings.simulator.file)["results"]
    assert results == model.predict(study.settings.simulator.file)["results"]
    assert [result["labels"]["label"] for result in results] == ["healthy", "crack", "loose"] * 20
    assert [result["alarm"]["raised"] for result in results] == [False, True, True] * 20
    assert all(result["familiar"] for result in results)
    study.instrument.write(cases.clean[1], tmp_path / "one.csv")
    (result,) = loaded.predict(tmp_path / "one.csv")["results"]
    assert result["probabilities"]["label"] == pytest.approx(results[1]["probabilities"]["label"], abs=1e-4)
    assert sum(result["probabilities"]["label"].values()) == pytest.approx(1)


def test_a_strange_spectrum_is_called_so(study, model):
    spectrum = solve_cases(study).clean[0]
    strange = np.stack([spectrum[::-1], np.zeros(120), spectrum + 30, np.roll(spectrum, 20)])[:, None]
    results = model.predict({"spectrum": strange})["results"]
    assert not any(result["familiar"] for result in results)
    assert "unlike any" in model.method.describe(results[0])[0].text
    with pytest.raises(InputError, match="lacks magnitude at 2 Hz"):
        model.predict({"spectrum": np.r_[np.nan, spectrum[1:]][None]})


def test_a_soft_structure_is_not_taken_for_a_familiar_damaged_one():
    """Damage lowers three pairs of modes and splits them a little. A softer material only lowers them."""
    rng, weights = np.random.default_rng(0), np.array([[1, 1], [1, 0.2], [0.2, 1], [1, -0.4], [0.5, 0.6]])
    state = {"lines_hz": np.arange(1, 2501) * 0.2, "floor": np.array([1e-6]), "weights": weights}
    instrument = load_study("rotor").settings.measurement.restore(state)

    def measure(drop, split):
        hz = np.repeat([100, 220, 400], 2) * (1 - drop[:, None] + split[:, None] * [1, -1, 1, -1, 1, -1])
        modes = {"modes_hz": np.c_[hz, 2 * hz[:, -2:]], "modes_shapes": np.tile(np.eye(2), (len(hz), 4, 1))}
        return instrument.disturb(instrument.sense(modes), rng).astype(np.float32)

    drop, labels = np.r_[np.zeros(30), rng.uniform(0.01, 0.03, 90)], {"state": Label(("new", "worn"), "new")}
    samples = Samples(measure(drop, drop / 50), (drop[:, None] > 0).astype(int), np.arange(120), labels)
    classifier = Classifier(ClassifierSettings(members=["discriminant"]), labels, instrument).fit(
        samples, 0.01
    )
    drop = rng.uniform(0.015, 0.03, 20)
    worn, soft = (classifier.predict(measure(drop, split)) for split in (drop / 50, 0 * drop))
    assert worn.alarms.all() and (worn.novelty > 1).mean() <= 0.1
    assert (soft.novelty > 1).all()


def test_spectra_without_resonances_are_answered_when_labels_apply_to_different_rows():
    state = {"lines_hz": np.arange(1, 501) * 0.2, "floor": np.array([1e-6]), "weights": np.ones((5, 2))}
    instrument = load_study("rotor").settings.measurement.restore(state)
    kind = np.arange(60) % 3
    readings = np.outer(kind, np.ones(len(instrument.labels))).astype(np.float32)
    labels = {"state": Label(("new", "worn"), "new"), "wear": Label(("light", "heavy"))}
    samples = Samples(readings, np.c_[kind > 0, kind - 1], np.arange(60), labels)
    probabilities = (
        Classifier(ClassifierSettings(members=["kernel"]), labels, instrument)
        .fit(samples, 0.01)
        .predict(readings)
    )
    assert (probabilities.probabilities[1].argmax(axis=1) == kind - 1)[kind > 0].all()


def test_scores_cover_folds_and_rivals(study, model):
    evaluation = model.method.evaluate(solve_cases(study), Services())
    assert min(evaluation.metrics["accuracy_label"], evaluation.metrics["logistic.accuracy_label"]) > 0.9
    assert list(evaluation.runs) == ["default", "logistic"]
    assert list(evaluation.runs["default"]["runs"]) == [f"fold {n}" for n in range(1, 6)]


@pytest.mark.parametrize(
    "preset",
    [
        *({"members": ["dense"], "reduction": kind} for kind in ("none", "pca", "kpca")),
        *({"members": ["logistic"], "reduction": kind} for kind in ("pca-lda", "svd-lda", "every-30th")),
        {"members": ["cnn"], "reduction": "none", "network": {"filters": [8, 8], "kernel": 3, "pooling": 2}},
        {"members": ["kernel", "cnn"], "network": {"filters": [4], "pooling_mode": "mean"}},
        {"members": ["kernel"], "augment": True, "reduction": "peaks"},
    ],
    ids=str,
)
def test_every_recipe_learns_and_never_looks_at_its_own_fold(study, preset):
    preset = ClassifierSettings(
        **preset, holdouts=2, training={"epochs": 12, "batch": 8, "learning_rate": 0.01}
    )
    samples = Samples.measure(solve_cases(study), study.instrument, study.settings.simulator.labels(), 0)
    folds = CrossValidation(samples, samples.assign_folds(5, 0), study.instrument)
    (probabilities,) = folds.predict_fold((preset, 0)).probabilities
    test_rows = np.flatnonzero(folds.folds == 0)
    assert (probabilities.argmax(axis=1) == samples.classes[test_rows, 0]).mean() > 0.7
    corrupted = replace(samples, readings=samples.readings.copy(), classes=samples.classes.copy())
    corrupted.readings[test_rows[1:]], corrupted.classes[test_rows] = 50.0, 0
    assert replace(folds, samples=corrupted).predict_fold((preset, 0)).probabilities[0][0] == pytest.approx(
        probabilities[0], abs=1e-5
    )


def test_twins_flatter_ungrouped_folds_only(study):
    rng = np.random.default_rng(0)
    groups = np.arange(200) // 5
    readings = (rng.standard_normal((40, 120))[groups] + 0.1 * rng.standard_normal((200, 120))).astype("f4")
    samples = Samples(readings, (groups % 3)[:, None], groups, study.settings.simulator.labels())
    presets = {"": ClassifierSettings(members=["discriminant"], reduction="standard")}

    def compute_accuracy(samples):
        probabilities = CrossValidation(samples, samples.assign_folds(5, 0), study.instrument).predict(
            presets, Services()
        )[""]
        return (probabilities.probabilities[0].argmax(axis=1) == groups % 3).mean()

    assert compute_accuracy(samples) < 0.5 < 0.95 < compute_accuracy(samples.drop_groups())


def test_linear_magnitudes_are_taken_logarithmically(tmp_path, study):
    linear = rewrite_table(
        tmp_path, lambda n, c: c[:2] + [f"{10 ** (float(v) / 20):.6g}" for v in c[2:]] if n else c
    )
    assert solve_cases(load_study("spectra", linear)).clean == pytest.approx(
        solve_cases(study).clean / 20, abs=0.01
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda n, c: c if n else ["group", "lable", *c[2:]], "no column 'label'. Did you mean 'lable'"),
        (lambda n, c: [c[0], "", *c[2:]] if n == 4 else c, "line 5, column label: empty"),
        (lambda n, c: [*c[:5], "", *c[6:]] if n == 4 else c, "line 5, column 6: no value"),
        (lambda n, c: [c[0], "healthy", *c[2:]] if n else c, "1 different values"),
        (lambda n, c: [c[0], "Crack", *c[2:]] if n == 5 else c, "'Crack' looks like 'crack'"),
        (lambda n, c: [c[0], "Total", *c[2:]] if n == 5 else c, "'Total' looks like a summary"),
        (lambda n, c: c if n else [*c[:9], "n/a", *c[10:]], "column 10: 'n/a' stands among"),
        (lambda n, c: c if n < 10 else None, "9 spectra are too few"),
        (lambda n, c: [str(n % 3), *c[1:]] if n else c, "too few groups"),
        (lambda n, c: c if n else None, "Give a header line"),
    ],
)
def test_unusable_tables_are_refused(tmp_path, change, message):
    with pytest.raises(InputError, match=message):
        check(load_study("spectra", rewrite_table(tmp_path, change)))


def test_measured_beams_are_classified(reference_data):
    directory = reference_data / "measured/damage/beam_masses"
    study = load_study(
        "spectra", {"simulator.file": str(directory / "spectra.csv"), "simulator.group": "layout"}
    )
    model = fit_model(study)
    metrics = model.method.evaluate(solve_cases(study), Services()).metrics
    assert metrics["accuracy_label"] >= max(0.95, metrics["logistic.accuracy_label"])
    for name, label in (("P-1.txt", "healthy"), ("P-1-3.txt", "loss_8.87")):
        assert model.predict(directory / name)["results"][0]["labels"] == {"label": label}


@pytest.mark.slow
def test_a_table_is_tuned_registered_and_tracked_fold_by_fold(tmp_path, run_cli, ray_session):
    from eigentwin.platform.storage.workspace import Workspace
    from eigentwin.tracking.store import Store

    run_cli(tmp_path, "new", "spectra", ".")
    changes = ("--set", "method.training.epochs=3", "--set", "tuning.trials=2")
    summary = run_cli(
        tmp_path, "run", "spectra.yaml", *changes, "--json", RAY_ADDRESS=ray_session
    ).json_output
    assert summary["promoted"]
    assert "training.learning_rate" in summary["tuned"]
    (result,) = run_cli(tmp_path, "predict", "spectra", summary["example"], "--json").json_output["results"]
    assert result["labels"]["label"] in result["probabilities"]["label"]
    with Store(Workspace(tmp_path / "eigentwin-workspace")).open_client() as client:
        experiment = client.get_run(summary["run_id"]).info.experiment_id

        def list_children(parent):
            runs = client.search_runs([experiment], f"tags.mlflow.parentRunId = '{parent}'")
            return {run.info.run_name: run for run in runs}

        variants = list_children(summary["run_id"])
        assert variants.keys() == {"default", "logistic"}
        folds = list_children(variants["default"].info.run_id).values()
    scores = [fold.data.metrics["accuracy_label"] for fold in folds]
    assert len(scores) == 5
    assert np.mean(scores) == pytest.approx(summary["metrics"]["accuracy_label"])


def test_an_impossible_architecture_fails_one_trial_and_not_the_search(study):
    cases = solve_cases(study)
    objective = study.settings.method.objective(
        Problem(study, cases.take(slice(9, None)), cases.take(slice(9)))
    )
    assert 0 < objective(study.settings.method, Services()) < np.log(3) / 2
    with pytest.raises(EigentwinError, match="120 lines are too few") as failure:
        objective(load_study("spectra", {"method.preset": "paper-cnn"}).settings.method, Services())
    assert not isinstance(failure.value, InputError)


def test_the_lines_of_a_single_sensor_ignore_its_gain_and_the_peaks_do_not(study):
    readings = solve_cases(study).clean.astype(np.float32)
    extractor = FeatureExtractor(study.settings.method, study.instrument)
    state, views = extractor.fit(readings)
    amplified = extractor.transform(state, readings + 6)
    np.testing.assert_allclose(amplified["lines"], views["lines"], atol=1e-2)
    assert np.abs(amplified["peaks"] - views["peaks"]).max() > 1
