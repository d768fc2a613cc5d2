"""The conformance check of methods."""

import math
import pickletools
import tempfile
import zipfile
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.platform.designs import Split, assign_splits
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Cases, Method, Problem, Request, Services
from eigentwin.platform.model import Model
from eigentwin.platform.study.definition import Study
from eigentwin.reports.parts import draw
from eigentwin.testing.requirements import check_block, dump_json, require, solve_first_rows

_REQUEST = Request(draws=200, seed=1)
_OUTLIER_SIZE = 50
"""The readings of the outlier, in standard deviations of the training rows about their mean."""


def check_method(study: Study) -> None:
    """Solve the study's whole design, then fit, predict, evaluate, store, load and run one tuning trial.

    This checks the protocol, and not the accuracy: a few epochs on a few rows will do.
    """
    check_block(study, "method")
    settings = study.settings.method
    settings.check(study)
    x, _, responses = solve_first_rows(study, study.rows)
    rows = np.arange(len(x))
    masks = [assign_splits(study.assign_groups(x, rows)) == split for split in Split]
    train, validation, test = (study.build_cases(x[mask], responses.take(mask), rows[mask]) for mask in masks)
    problem = Problem(study, train, validation)
    original = train.clean.copy()
    method = settings.fit(problem, Services())
    require(
        np.array_equal(original, train.clean, equal_nan=True), "`fit` must not change the rows it is given"
    )
    readings = study.instrument.disturb(test.clean[:2], np.random.default_rng(0))
    results_json = _check_predictions(method, readings)
    _check_withholding(method, readings[:1])
    with suppress(InputError):  # a method may reject the outlier as bad input
        _check_withholding(method, _make_outlier(study, train))
    _check_storing(Model(study, method), readings, results_json)
    _check_scores(study, method, Cases.join([train, validation, test]) if settings.cross_validates else test)
    _check_search(problem)


def _predict_json(method: Method, readings: np.ndarray, request: Request = _REQUEST) -> str:
    return dump_json(method.predict(readings.copy(), request, Services()), "`predict`'s results")


def _check_predictions(method: Method, readings: np.ndarray) -> str:
    results = method.predict(readings.copy(), _REQUEST, Services())
    require(
        len(results) == len(readings) and all(isinstance(result, dict) for result in results),
        "`predict` must give a dict for each measurement",
    )
    results_json = dump_json(results, "`predict`'s results")
    require(
        _predict_json(method, readings) == results_json,
        "`predict` must take its randomness from the request's seed",
    )
    _check_description(method, results[0])
    if type(method).sample is not Method.sample:
        draws = method.sample(readings, 5, np.random.default_rng(0))
        require(
            draws.ndim == 3 and draws.shape[:2] == (len(readings), 5),
            "`sample` must give (rows, draws, targets)",
        )
    return results_json


def _check_description(method: Method, result: dict[str, Any]) -> None:
    sections = method.describe(result, figures=True)
    require(sections, "`describe` must give a section")
    for section in sections:
        draw(section)


def _make_outlier(study: Study, train: Cases) -> np.ndarray:
    """Return readings (1, readings) far from every training row, with valid given values."""
    instrument = study.instrument
    offsets = (
        _OUTLIER_SIZE
        * train.clean.std(axis=0)
        * np.random.default_rng(0).standard_normal((1, len(instrument.labels)))
    )
    offsets[:, np.isin(instrument.labels, instrument.given)] = 0
    return instrument.align(train.clean[:1] + offsets)


def _check_withholding(method: Method, readings: np.ndarray) -> None:
    """Check that `force` changes the result of one measurement exactly if `find_rejected` marks it."""
    rejected = np.asarray(method.find_rejected(readings.copy(), _REQUEST.seed))
    require(rejected.shape == (1,) and rejected.dtype == bool, "`find_rejected` must give a mask (rows,)")
    (result,) = method.predict(readings.copy(), _REQUEST, Services())
    (forced,) = method.predict(readings.copy(), replace(_REQUEST, force=True), Services())
    if not rejected[0]:
        diagnosed = result.get("fits_model") is False or result.get("familiar") is False
        require(not diagnosed, "`find_rejected` must mark a measurement that does not fit or is unfamiliar")
        require(
            dump_json(result, "`predict`'s results") == dump_json(forced, "`predict`'s results"),
            "`force` must change only the results of measurements that `find_rejected` marks",
        )
        return
    require(
        _count_numbers(result) < _count_numbers(forced),
        "`predict` must withhold the estimates of a rejected measurement, and give them with `force`",
    )
    _check_description(method, result)
    _check_description(method, forced)


def _count_numbers(value: Any) -> int:
    if isinstance(value, dict | list):
        return sum(map(_count_numbers, value.values() if isinstance(value, dict) else value))
    return int(isinstance(value, Real))


def _check_storing(model: Model, readings: np.ndarray, results_json: str) -> None:
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        model.save(directory)
        for path in directory.rglob("*"):
            if path.is_file() and not path.is_relative_to(directory / "inputs"):
                require(not _is_pickle(path), f"`save` must write no pickle, and {path.name} holds one")
        loaded = Model.load(directory)
        require(
            _predict_json(loaded.method, readings) == results_json,
            "a loaded model must predict as the saved one did",
        )
        require(
            "simulator" not in vars(loaded.study) or loaded.study.settings.simulator.has_profiles,
            "`load` and `predict` must not build the simulator, which may be absent. Save what they need",
        )


def _is_pickle(path: Path) -> bool:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            return any(name.endswith(".pkl") for name in archive.namelist())  # as torch.save writes
    content = path.read_bytes()
    try:
        return next(pickletools.genops(content))[0].name == "PROTO" and content.endswith(b".")
    except ValueError:
        return False


def _check_scores(study: Study, method: Method, test: Cases) -> None:
    settings = study.settings.method
    evaluation = method.evaluate(test, Services())
    patterns = settings.scores(study)
    for name, value in evaluation.metrics.items():
        require(isinstance(value, Real), f"the metric '{name}' must be a number")
        is_listed = any(name == pattern or fnmatchcase(name, pattern) for pattern in patterns)
        require(is_listed, f"`scores` must list the metric '{name}', or a gate on it is rejected")
    for name in settings.gates():
        require(name in evaluation.metrics, f"`evaluate` must give '{name}', which the method's gates name")
    require(evaluation.sections, "`evaluate` must give a section, the verdict first")
    for section in evaluation.sections:
        draw(section)


def _check_search(problem: Problem) -> None:
    settings = problem.study.settings.method
    for key in (space := settings.search_space()):
        block = settings.dump()
        for part in key.split("."):
            require(isinstance(block, dict) and part in block, f"`search_space` names no setting in '{key}'")
            block = block[part]
    if space:
        loss = settings.objective(problem)(settings, Services())
        require(math.isfinite(loss), "`objective` must give a finite loss for the study's own settings")
