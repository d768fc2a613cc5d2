"""Models are fitted in this process, and then compared, registered and judged as the commands do it."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import xlsxwriter
from scipy import stats

from eigentwin import InputError, load_model, load_study
from eigentwin.formats.tables.reader import write_table
from eigentwin.jobs.comparison.losses import IncomparableError, compute_crps_gain_std
from eigentwin.jobs.comparison.models import Candidate, compare_models, is_same_structure
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.promotion import decide_retrain_promotion, decide_run_promotion
from eigentwin.jobs.retraining.drift import check_drift
from eigentwin.jobs.stages.cases import build_training_problem, compute_problem_key
from eigentwin.jobs.stages.evaluate import EvaluationResult
from eigentwin.jobs.stages.labelled import (
    FIRST_GROUP,
    compute_labelled_key,
    is_held_out,
    list_labelled_files,
    read_labelled,
)
from eigentwin.jobs.stages.provenance import TrainingProvenance, hash_rows
from eigentwin.jobs.stages.register import register
from eigentwin.jobs.stages.report import PipelineResult, Report
from eigentwin.jobs.stages.train import Fit
from eigentwin.learning.paired import compute_paired_interval
from eigentwin.platform.forecasts import Draws
from eigentwin.platform.keys import hash_values
from eigentwin.platform.method import Cases, Gate, Request, Services
from eigentwin.platform.model import Model
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.storage.shard import build_shard_schema, write_shard
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.serving.predictor import Predictor
from eigentwin.tracking.champion import find_champion, promote
from eigentwin.tracking.registry import list_all_versions
from eigentwin.tracking.store import Store

POINTS = np.linspace(-1, 1, 6)
COLUMNS = [f"y_{i}" for i in range(1, 7)]
LINE = {
    "simulator": {"kind": "python", "function": "line.py:simulate", "options": {"bias": 0}},
    "parameters": {"offset": {"uniform": [8, 12]}, "slope": {"uniform": [-1, 1]}},
    "design": {"samples": 300},
    "measurement": {"kind": "vector", "noise": 0.01, "complete": True},
    "method": {"kind": "updating", "emulate": False, "model_error": 0, "training": {"epochs": 1}},
}
BLURRED = {"measurement.noise": 0.1}
UNTRAINED = {"method.preset": "paper"}


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    """Gives the `job`, `problem` and `candidate` of a study with some overrides, each fitted once."""
    directory = tmp_path_factory.mktemp("retraining")
    cache = {}
    (directory / "line.py").write_text(
        "import numpy as np\n"
        "def simulate(p, rng, bias):\n"
        "    return {'y': bias + p['offset'] + p['slope'] * np.linspace(-1, 1, 6)}\n"
    )
    (directory / "line.yaml").write_text(json.dumps(LINE))

    def fit(overrides=None, study=directory / "line.yaml"):
        job = Job(study := load_study(study, overrides), Workspace(directory))
        if (compute_key := compute_problem_key(study)) not in cache:
            dataset = Dataset(study, job.workspace.storage)
            for gap in dataset.find_missing_rows():
                rows = study.settings.design.rows(study.space, gap.start, gap.stop)
                write_shard(dataset.directory, build_shard_schema(study), gap, rows, study.solve(*rows))
            inputs = prepare_inputs(job)
            problem, source = build_training_problem(job, inputs, final=True)
            model = Model(study, study.settings.method.fit(problem, Services()))
            model.save(stored := directory / compute_key)
            candidate = Candidate(
                Model.load(stored), TrainingProvenance.from_dataset(job.study, inputs.dataset)
            )
            cache[compute_key] = {
                "dataset": inputs.dataset,
                "problem": problem,
                "candidate": candidate,
                "fit": Fit(stored, compute_key, source, [], 0),
            }
        return SimpleNamespace(job=job, **cache[compute_key])

    fit.line = directory / "line.yaml"
    return fit


def compare_fits(champion, challenger):
    return compare_models(challenger.job, challenger.dataset, champion.candidate, challenger.candidate)


def test_the_sharper_model_wins_by_the_logarithm_of_its_lead(fitted):
    interval, cases = compare_fits(fitted(BLURRED), fitted())
    assert (cases, interval.groups) == ("test rows", 45)
    # The blurred model is ten times too wide for these readings: 1/2 ln 10, less what its small errors earn.
    assert interval.low < np.log(10) / 2 - (1 - np.sqrt(1.01 / 2)) < interval.high
    assert compare_fits(fitted(), fitted(BLURRED))[0].low > 0  # the study now says that the sensors are poor
    assert compare_fits(fitted(), fitted(UNTRAINED))[0].high < 0
    same = compare_fits(fitted(), fitted())[0]
    assert (same.low, same.high) == (0, 0)


@pytest.mark.parametrize(
    ("change", "better"),
    [
        ({"simulator.options.bias": 0.1}, True),
        ({"parameters.offset": {"uniform": [6, 14]}}, True),
        ({"design.seed": 1}, False),
    ],
)
def test_the_cases_come_from_the_study_as_it_is_now(fitted, change, better):
    interval, _ = compare_fits(fitted(), fitted(change))
    assert interval.low > 0 if better else abs(interval.gain) < 0.1


def test_a_test_row_of_one_design_that_the_other_learnt_from_is_left_out(fitted):
    coarse, fine = (fitted({"design": {"kind": "factorial", "levels": levels}}) for levels in (9, 17))
    study = fine.job.study
    x = study.settings.design.rows(study.space, 0, study.rows)[0]
    training_cases = {
        tuple(row.round(9))
        for candidate in (coarse, fine)
        for row in (*candidate.problem.train.x, *candidate.problem.validation.x)
    }
    unseen = sum(tuple(row.round(9)) not in training_cases for row in x)
    assert unseen < study.rows - len(fine.problem.train) - len(fine.problem.validation)
    assert compare_fits(coarse, fine)[0].groups == unseen


def test_other_inputs_or_outputs_are_not_compared(fitted):
    with pytest.raises(IncomparableError, match=r"different inputs \(measurement\.complete"):
        compare_fits(fitted(), fitted({"measurement.complete": False}))
    with pytest.raises(IncomparableError, match="only one of the two has slope"):
        compare_fits(fitted(), fitted({"method.targets": ["offset"]}))
    with pytest.raises(IncomparableError, match=r"different inputs \(the unit of y"):
        compare_fits(fitted(), fitted({"simulator.units": {"y": "mm"}}))
    with pytest.raises(IncomparableError, match=r"different outputs \(the unit of offset"):
        compare_fits(fitted(), fitted({"parameters.offset": {"uniform": [8, 12], "unit": "mm"}}))


@pytest.mark.parametrize(
    ("old", "new", "count", "low", "high"),
    [
        (1.28, 0.8, 5, 0, 0.005),  # these tie
        (1.28, 0.8, 20, 0.02, 0.05),
        (1.28, 0.8, 300, 0.02, 0.05),
        (2.59, 0.5, 5, 0.06, 0.1),  # and so do these
        (2, 1, 20, 0.6, 0.7),
        (10, 1, 5, 0.85, 0.95),
    ],
)
def test_a_narrower_posterior_wins_as_often_as_the_manual_says(old, new, count, low, high):
    rng = np.random.default_rng(0)
    y, normal = (stats.norm.ppf((np.arange(n) + 0.5) / n) for n in (4000, 256))
    draws = rng.permuted(np.tile(normal, (len(y), 1)), axis=1)
    losses = np.array([Draws(width * draws).loss(y) for width in (old, new)])
    gain_std = compute_crps_gain_std(*({"x": Draws(width * draws[:100])} for width in (old, new)))
    samples = rng.integers(len(y), size=(1000, count))
    wins = [
        compute_paired_interval(*losses[:, rows], np.arange(count), 0.95, gain_std[rows % 100]).low > 0
        for rows in samples
    ]
    assert low <= np.mean(wins) <= high


def test_rows_are_known_by_their_values():
    rows = np.random.default_rng(0).normal(size=(1000, 3)) * [1e-60, 1, 1e60]
    assert len(set(hash_rows(np.r_[rows, rows[:, ::-1], -rows]))) == 3000
    assert np.array_equal(hash_rows(rows), hash_rows(np.nextafter(rows, np.inf)))
    assert hash_rows(np.array([[0.0]])) == hash_rows(np.array([[-0.0]]))


@pytest.mark.slow
def test_fusions_are_compared_on_their_fields(fitted):
    size_overrides = {"simulator.element_size_m": 0.025, "simulator.crosswise": {"count": 4, "majors": []}}
    size_overrides |= {"design.samples": 40, "method.compare": [], "tuning.trials": 0, "retraining.cases": 5}
    interval, cases = compare_fits(
        fitted(size_overrides | {"method.preset": "gauges"}, "plate"), fitted(size_overrides, "plate")
    )
    assert (cases, interval.groups) == ("test rows", 5)
    assert interval.low > 0


def write_spectra(path, rows, order=slice(None), separation=0.5):
    """Pairs of nearly equal spectra, each pair a group, of two classes that overlap."""
    rng = np.random.default_rng(0)
    values = (rng.normal(size=(200, 20)) + separation * (np.arange(200) % 2)[:, None]).repeat(2, axis=0)
    values = np.exp(0.2 * values + 1e-3 * rng.normal(size=values.shape))
    table = [[("healthy", "cracked")[i // 2 % 2], f"g{i // 2}", *values[i].tolist()] for i in range(rows)]
    write_table(path, ["label", "group", *map(str, range(10, 30))], table[order])
    return {"simulator.file": str(path), "method": {"preset": "logistic", "compare": []}}


@pytest.mark.slow
def test_a_table_is_compared_in_folds_of_refits(fitted, tmp_path, ray_session):
    few, many = (fitted(write_spectra(tmp_path / f"{rows}.csv", rows), "spectra") for rows in (40, 400))
    interval, cases = compare_fits(few, many)
    assert (interval.groups, "folds" in cases, interval.low > 0) == (200, True, True)
    # With nothing to learn, a model that had seen the cases or their twins would beat a coin's 0.5.
    noise = [write_spectra(tmp_path / f"{step}.csv", 60, slice(None, None, step), 0) for step in (1, -1)]
    interval, _ = compare_fits(*(fitted(table, "spectra") for table in noise))
    assert min(interval.champion, interval.challenger) > 0.45
    assert interval.low < 0


@pytest.mark.slow
def test_a_classifier_that_learnt_every_row_is_compared_on_fresh_draws(
    fitted, make_python_study, ray_session
):
    source = """
        def simulate(p, rng):
            return {"u": p["a"], "v": p["b"], "state": "cracked" if p["a"] + p["b"] > 1 else "healthy"}
    """
    blocks = {"method": {"kind": "classification", "preset": "logistic"}, "retraining": {"cases": 200}}
    study = make_python_study(source, simulator={"classes": {"state": ["healthy", "cracked"]}}, **blocks)
    blind = fitted({"method.readings": ["u"]}, study)
    interval, cases = compare_fits(blind, fitted(study=study))
    assert (cases, interval.groups, interval.low > 0) == ("fresh draws from the prior", 200, True)


@pytest.mark.slow
def test_a_changed_simulator_is_noticed_where_every_draw_of_the_prior_was_learnt(fitted, ray_session):
    size_overrides = {"simulator": {"rings": 8, "sectors": 32, "modes": 11, "spins_percent": [51, 60, 100]}}
    size_overrides |= {"measurement": {"max_hz": 300, "step_hz": 1}, "method.members": ["discriminant"]}
    thicker = fitted(size_overrides | {"simulator.thickness_m": 0.0044}, "rotor")
    interval, cases = compare_fits(fitted(size_overrides, "rotor"), thicker)
    assert (interval.groups, "folds" in cases, interval.low > 0) == (30, True, True)


def write_specimens(path, count, compute_bias=0.1):
    """Real lines that read `bias` too high, under the ids s0, s1 and so on."""
    draws = np.random.default_rng(1).random((count, 8))
    offset = 8.2 + 3.6 * draws[:, :1]
    slope = 2 * draws[:, 1:2] - 1
    rows = np.c_[offset, slope, compute_bias + offset + slope * POINTS + 0.03 * (draws[:, 2:] - 0.5)].tolist()
    write_table(path, ["Specimen", "offset", "slope", *COLUMNS], [[f"s{i}", *r] for i, r in enumerate(rows)])
    return {"retraining.measurements": str(path)}


def test_labelled_measurements_pull_a_biased_model_as_far_as_their_weight(fitted, tmp_path):
    table = write_specimens(tmp_path / "tests.csv", 40)
    held = sum(is_held_out(f"s{i}", 0.3) for i in range(40))
    light, heavy = (fitted(table | {"retraining.weight": weight}) for weight in (1, 30))
    training_cases = Cases.join([heavy.problem.train, heavy.problem.validation])
    assert np.bincount(
        training_cases.groups[training_cases.groups >= FIRST_GROUP] - FIRST_GROUP
    ).tolist() == [30] * (40 - held)
    assert not np.isin(heavy.problem.train.groups, heavy.problem.validation.groups).any()
    assert not any(is_held_out(one, 0.3) for one in heavy.candidate.provenance.specimens)
    scored = read_labelled(heavy.job.study, held_out=True)
    assert not np.isin(hash_rows(scored.readings), hash_rows(training_cases.clean)).any()

    def compute_bias(fit):
        return (
            fit.candidate.model.sample({"y": scored.readings}, 200, check=False)[..., 0].mean(1)
            - scored.truths["offset"]
        ).mean()

    assert compute_bias(fitted()) == pytest.approx(0.1, abs=0.01)
    assert compute_bias(heavy) + 0.01 < compute_bias(light) < compute_bias(fitted())
    interval, cases = compare_fits(fitted(), heavy)
    assert (cases, interval.groups, interval.low > 0) == ("held-out specimens", held, True)
    # A wider share holds out specimens that the champion has learnt from. They are no evidence.
    assert compare_fits(heavy, fitted(table | {"retraining.weight": 0}))[0].groups == held
    with pytest.raises(IncomparableError, match="the study no longer has"):
        compare_fits(heavy, fitted())
    with pytest.raises(IncomparableError, match="5 held-out specimens"):
        compare_fits(fitted(), fitted(write_specimens(tmp_path / "few.csv", 4) | {"retraining.weight": 0}))


def test_the_studys_file_format_applies_to_the_measurements_and_not_to_a_list_of_files(fitted, tmp_path):
    readings = ";".join(["9,125"] * 6)
    (tmp_path / "inline.csv").write_text(f"specimen;offset;slope;{';'.join(COLUMNS)}\ns;9,125;0;{readings}")
    (tmp_path / "test.csv").write_text(f"{';'.join(COLUMNS)}\n{readings}")
    (tmp_path / "list.csv").write_text("specimen,file,offset,slope\ns,test.csv,9.125,0")
    for name in ("inline.csv", "list.csv"):
        overrides = {
            "measurement.file_format": {"separator": "semicolon", "decimal": "comma"},
            "retraining": {"measurements": str(tmp_path / name), "held_out": 1e-9},
        }
        labelled = read_labelled(load_study(fitted.line, overrides))
        assert labelled.readings.tolist() == [[9.125] * 6]
        assert labelled.truths["offset"].tolist() == [9.125]


def test_a_specimen_renews_the_fit_or_the_evidence_never_both(fitted, tmp_path):
    def compute_keys(count):
        study = load_study(fitted.line, write_specimens(tmp_path / "tests.csv", count))
        return compute_problem_key(study), compute_labelled_key(study, held_out=True)

    for count in range(1, 8):
        held = is_held_out(f"s{count}", 0.3)
        assert np.equal(compute_keys(count), compute_keys(count + 1)).tolist() == [held, not held]


def test_an_edited_file_or_label_is_new_and_another_order_is_not(fitted, tmp_path):
    def measure(reading):
        with xlsxwriter.Workbook(tmp_path / "lab.xlsx") as book:
            for name, value in (("a", 9), ("b", reading)):
                (sheet := book.add_worksheet(name)).write_row(0, 0, COLUMNS)
                sheet.write_row(1, 0, [value] * 6)

    def compute_key(rows, reading=10):
        (tmp_path / "tests.csv").write_text("\n".join(["specimen,file,offset,slope", *rows]))
        retraining = {"measurements": str(tmp_path / "tests.csv"), "held_out": 1e-9}
        study = load_study(fitted.line, {"retraining": retraining})
        assert read_labelled(study).readings[:, 0].tolist() == [9, reading]
        assert {path.name for path in list_labelled_files(study)} == {"tests.csv", "lab.xlsx"}
        return compute_problem_key(study)

    rows = ["s,lab.xlsx#a,9,0", "t,lab.xlsx#b,10,0"]
    measure(10)
    assert (first := compute_key(rows)) == compute_key(rows[::-1])
    assert first != compute_key([rows[0], "t,lab.xlsx#b,10,0.1"])
    measure(10.5)
    assert first != compute_key(rows, 10.5)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("specimen,file,offset\ns,a.csv,9", "lacks slope"),
        ("file,offset,slope\na.csv,9,0", "lacks specimen"),
        ("specimen,file,offset,slope\n,a.csv,9,0", "line 2, column specimen: it is empty"),
        ("specimen,file,offset,slope\nMean,a.csv,9,0", "'Mean' is no specimen"),
        ("specimen,file,offset,slope\ns,b.csv,9,0", "line 2, column file: there is no file 'b.csv'"),
        ("specimen,file,offset,slope\ns,a.csv,9000,0", "column offset: 9000 is outside the prior, 8 to 12"),
        ("specimen,file,offset,slope\ns,a.csv,9,", "column slope: it is empty"),
        ("specimen,file,offset,slope\ns,a.csv,9,0\nt,a.csv,9,0", "line 3: t has the very readings of s"),
        ("specimen,file,offset,slope\ns,a.csv,9,0\nS,gap.csv,9,0", "S and s differ only in case"),
        ("specimen,file,offset,slope\ns,gap.csv,9,0", "line 2: the measurement lacks y_2"),
    ],
)
def test_a_bad_table_of_measurements_is_rejected_with_its_location(fitted, tmp_path, rows, message):
    write_table(tmp_path / "a.csv", COLUMNS, [[9] * 6])
    write_table(tmp_path / "gap.csv", COLUMNS, [[9, np.nan, 9, 9, 9, 9]])
    (tmp_path / "tests.csv").write_text(rows)
    with pytest.raises(InputError, match=message):
        read_labelled(load_study(fitted.line, {"retraining.measurements": str(tmp_path / "tests.csv")}))


def decide(decide_promotion, fit, name, passed=True):
    """Register a fit under a name, and decide on it as `run` or `retrain` does."""
    job = replace(fit.job, study=fit.job.study.replace(name=name))
    scores = EvaluationResult(fit.fit.directory, {"r2": 0.9}, {"r2": Gate(min=0.5 if passed else 0.99)})
    report = Report(job.workspace.create_directory("reports", hash_values(passed)))
    outcome = PipelineResult(fit.dataset, None, fit.fit, scores)
    return decide_promotion(job, register(job, outcome, report), outcome)


def test_only_a_better_model_that_passes_is_promoted_and_a_rollback_stands(fitted):
    blurred = fitted(BLURRED)
    sharp = fitted()
    store = Store(sharp.job.workspace)

    def retrain(fit, passed=True):
        result = decide(decide_retrain_promotion, fit, "line", passed)
        return result["new"], result["promoted"], find_champion(store, "line").number

    assert retrain(blurred) == (True, True, 1)
    assert retrain(blurred) == (False, False, 1)
    assert retrain(sharp, passed=False) == (True, False, 1)
    assert retrain(sharp, passed=False) == (False, False, 1)
    assert retrain(sharp) == (True, True, 2)
    with store.open_client() as client:
        version = client.get_model_version("line", "2")
        run = client.get_run(version.run_id)
    assert (run.info.run_name, run.info.status) == ("line version 2", "FINISHED")
    assert "Changed since line/1: measurement. It is better than line/1 on 45" in run.data.tags["reason"]
    assert run.data.metrics["comparison.low"] > 0
    assert version.description.count(" UTC: ") == 2

    assert retrain(blurred) == (False, False, 2)
    assert not decide(decide_run_promotion, blurred, "line")[0]
    assert retrain(fitted(UNTRAINED)) == (True, False, 2)

    assert promote(store, "line/1", comment="A loose sensor.")["held"]
    assert retrain(sharp) == (False, False, 1)
    assert not decide(decide_run_promotion, sharp, "line")[0]
    later = fitted({"design.seed": 1})
    assert retrain(later) == (True, False, 1)
    assert "better than line/1" in (reason := list_all_versions(store, "line")[-1].tags["reason"])
    assert "held by hand" in reason
    assert not promote(store, "line", hold=False)["held"]
    assert retrain(later) == (True, True, 4)

    assert retrain(fitted({"measurement.complete": False})) == (True, False, 4)
    assert promote(store, "line/5")["previous"] == 4
    assert not load_model("line", store.workspace.root).study.settings.measurement.complete
    with pytest.raises(InputError, match="name a version"):
        promote(store, "line")


def test_run_replaces_the_champion_unless_the_new_model_is_shown_to_be_worse(fitted):
    store = Store(fitted().job.workspace)

    def run(overrides):
        promoted, reason = decide(decide_run_promotion, fitted(overrides), "replaced")
        return promoted, find_champion(store, "replaced").number, reason

    assert run({})[:2] == (True, 1)
    promoted, champion, reason = run(UNTRAINED)
    assert (promoted, champion) == (False, 1)
    assert "It is worse than replaced/1 on 45 test rows" in reason
    assert run(UNTRAINED)[:2] == (False, 1)
    assert run({"measurement.complete": False})[:2] == (True, 3)


def test_run_replaces_the_champion_of_another_structure_without_comparing(fitted):
    decide(decide_run_promotion, fitted(), "rebuilt")
    promoted, reason = decide(decide_run_promotion, fitted({"simulator.options.bias": 0.1}), "rebuilt")
    assert promoted
    assert "the simulated structure has changed" in reason


def test_an_upgrade_of_the_solver_code_is_no_other_structure(fitted):
    current = fitted().candidate
    outdated = current._replace(provenance=replace(current.provenance, part_keys={"simulator": "old code"}))
    assert is_same_structure(outdated, current)
    assert not is_same_structure(outdated, fitted({"simulator.options.bias": 0.1}).candidate)


def test_two_machines_that_register_one_fit_at_once_make_one_version(fitted, tmp_path, monkeypatch):
    fit = fitted()
    store = Store(fit.job.workspace)
    with store.open_client():
        monkeypatch.setenv("MLFLOW_TRACKING_URI", store.uri)

    def decide_on_machine(machine):
        job = replace(fit.job, workspace=Workspace(tmp_path / machine, str(store.workspace.root)))
        return decide(
            lambda job, version, outcome: version.number, SimpleNamespace(**vars(fit) | {"job": job}), "twice"
        )

    with ThreadPoolExecutor(2) as machines:
        assert list(machines.map(decide_on_machine, "ab")) == [1, 1]
    # Another command's journal is listed, and gone when it is read.
    (journal := store.workspace.root / "mlflow.db-gone").symlink_to(tmp_path / "gone")
    assert len(list_all_versions(store, "twice")) == 1
    journal.unlink()


def test_logged_predictions_are_watched_for_drift(fitted):
    fit = fitted()
    decide(decide_run_promotion, fit, "watched")
    predictor = Predictor.load("watched", fit.job.workspace)
    study = fit.job.study
    champion = find_champion(Store(fit.job.workspace), "watched")
    assert check_drift(fit.job, champion) is None
    y = study.measure(study.solve(study.sample(12, seed=5)))["y"]
    ids = [f"s{i}" for i in range(12)]

    def predict(readings):
        return predictor.predict(
            *predictor.model.read({"y": readings}, specimen=ids), Request(draws=100), log=True
        )

    prediction = predict(y)
    (path,) = fit.job.workspace.root.glob("predictions/watched/*")
    entry = json.loads(path.read_text())
    assert (entry["version"], entry["specimens"], entry["results"]) == (1, ids, prediction["results"])
    report = check_drift(fit.job, champion)
    assert (report["drifted"], report["specimens"]) == (False, 12)
    predict(y + 0.1 * (POINTS == 1))  # the same specimens, later
    report = check_drift(fit.job, champion)
    assert (report["drifted"], report["specimens"], next(iter(report["shifts"]))) == (True, 12, "y_6")
    assert find_champion(Store(fit.job.workspace), "watched").tags["drift"] == report["text"]
    with pytest.raises(InputError, match="2 values for 12 measurements"):
        predictor.model.read({"y": y}, specimen=ids[:2])
