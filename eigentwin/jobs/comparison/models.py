"""Whether two models can be compared, and the paired interval of their losses."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigentwin.jobs.comparison.cases import (
    exclude_groups,
    measure_cases,
    select_specimens,
    select_test_rows,
    solve_fresh_rows,
)
from eigentwin.jobs.comparison.losses import (
    IncomparableError,
    ModelLosses,
    compute_forecasts,
    compute_losses,
    stack_losses,
)
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import build_training_problem, read_cases
from eigentwin.jobs.stages.labelled import LabelledMeasurements
from eigentwin.jobs.stages.provenance import TrainingProvenance, hash_cases
from eigentwin.learning.folds import assign_folds
from eigentwin.learning.paired import MIN_GROUPS, PairedInterval, compute_paired_interval
from eigentwin.platform.designs import Split
from eigentwin.platform.errors import InputError
from eigentwin.platform.forecasts import Forecast, Quantiles
from eigentwin.platform.keys import hash_file
from eigentwin.platform.method import Cases, Problem, Services
from eigentwin.platform.model import Model
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.study.definition import Study

FOLD_COUNT = 5
_LAYOUT_NEUTRAL_KEYS = ("noise", "floor_microstrain", "file_format")
"""The keys of `measurement` that leave a model's readings as they are."""


class Candidate(NamedTuple):
    model: Model
    provenance: TrainingProvenance

    @classmethod
    def load(cls, directory: Path) -> "Candidate":
        return cls(Model.load(directory), TrainingProvenance.load(directory))


def is_same_structure(old: Candidate, new: Candidate) -> bool:
    """Return whether both simulators have the same settings, input files and fixed parameters.

    A table is data about a structure, so other rows do not make another structure.
    """
    old_study = old.model.study
    new_study = new.model.study
    if _get_fixed_values(old_study) != _get_fixed_values(new_study):
        return False
    if not (old_study.settings.simulator.solvable or new_study.settings.simulator.solvable):
        return True
    if old.provenance.part_keys["simulator"] == new.provenance.part_keys["simulator"]:
        return True
    # That key covers the solver's code, which every upgrade of eigentwin may change.
    try:
        return _identify_simulator(old.model) == _identify_simulator(new.model)
    except (FileNotFoundError, InputError):  # an input that stored models hold no copy of
        return False


def _get_fixed_values(study: Study) -> dict[str, object]:
    return {name: prior.fixed for name, prior in study.space.priors.items() if prior.fixed is not None}


def _identify_simulator(model: Model) -> tuple[object, list[str]]:
    return model.study.settings.simulator.identity(), sorted(map(hash_file, model.list_inputs()))


def compare_models(
    job: Job, dataset: Dataset, champion: Candidate, challenger: Candidate
) -> tuple[PairedInterval, str]:
    """Return the paired interval of the challenger's gain, and the source of the cases in words.

    `job` and `dataset` are the challenger's. Raises IncomparableError if no fair comparison can be made.
    """
    study = job.study
    if change := _describe_input_change(champion.model.study, study):
        raise IncomparableError(f"it takes different inputs ({change})")
    training_keys = np.union1d(champion.provenance.row_keys, challenger.provenance.row_keys)
    if study.settings.retraining.measurements:
        source = "held-out specimens"
        cases = select_specimens(study, training_keys, champion.provenance.specimens)
    elif champion.provenance.specimens:  # simulated cases would count what it learnt from them against it
        raise IncomparableError(
            "the champion has learnt from labelled measurements that the study no longer has"
        )
    elif solved := select_test_rows(job, dataset, training_keys):
        source = "test rows"
        cases = measure_cases(study, solved)
    elif solved := solve_fresh_rows(job, training_keys):
        source = "fresh draws from the prior"
        cases = measure_cases(study, solved)
    else:
        source = f"groups, in {FOLD_COUNT} folds of refitted models"
        return _compare_in_folds(job, dataset, champion.model, challenger.model), source
    with job.progress("Comparing with the champion", 1):
        _check_outputs(champion.model, challenger.model, cases)
        losses = stack_losses(
            compute_losses(champion.model, cases), compute_losses(challenger.model, cases), cases
        )
    return _compute_interval(study, losses, cases.specimens), source


def _describe_input_change(old: Study, new: Study) -> str:
    """Return what differs in the measurements that two studies' models take, or an empty string."""
    before = old.settings.measurement.dump(hash_file)
    after = new.settings.measurement.dump(hash_file)
    for key in before | after:
        if before.get(key) != after.get(key) and key not in _LAYOUT_NEUTRAL_KEYS:
            return f"measurement.{key} has changed"
    same_layout = (old.instrument.layout, old.instrument.labels) == (
        new.instrument.layout,
        new.instrument.labels,
    )
    same_lines = np.array_equal(old.instrument.lines_hz, new.instrument.lines_hz)  # type: ignore[arg-type]
    if not (same_layout and same_lines):
        return "the readings have changed"
    return _describe_unit_change(old, new, old.instrument.layout)


def _describe_unit_change(old: Study, new: Study, names: Iterable[str]) -> str:
    """In another unit, the champion would lose by far, and the model's users would not be told."""
    before = _get_units(old)
    after = _get_units(new)
    changed = [name for name in names if before.get(name) != after.get(name)]
    return f"the unit of {changed[0]} has changed" if changed else ""


def _get_units(study: Study) -> dict[str, str]:
    parameter_units = {name: prior.unit for name, prior in study.space.priors.items()}
    return getattr(study.settings.simulator, "units", {}) | parameter_units


def _check_outputs(champion: Model, challenger: Model, cases: LabelledMeasurements) -> None:
    old = compute_forecasts(champion, cases.readings[:1], 0)
    new = compute_forecasts(challenger, cases.readings[:1], 0)
    if not new:
        raise IncomparableError("its method gives no forecast to score")
    if names := sorted(old.keys() ^ new.keys()):
        raise IncomparableError(
            f"it gives different outputs (only one of the two has {', '.join(names[:5])})"
        )
    if change := _describe_unit_change(champion.study, challenger.study, old):
        raise IncomparableError(f"it gives different outputs ({change})")
    if names := [name for name in old if not _is_same_kind(old[name], new[name])]:
        raise IncomparableError(
            f"it gives different outputs ({names[0]} is on other points, or of another kind)"
        )


def _is_same_kind(old: Forecast, new: Forecast) -> bool:
    if isinstance(old, Quantiles) and isinstance(new, Quantiles):
        return old.points.shape == new.points.shape and np.allclose(old.points, new.points)
    return type(old) is type(new)


def _compute_interval(study: Study, losses: np.ndarray, groups: np.ndarray) -> PairedInterval:
    """`losses` (4, cases) are those of `stack_losses`."""
    old, new, lower_std, upper_std = losses
    for name, values in (("champion", old), ("challenger", new)):
        if not np.isfinite(values).all():
            raise IncomparableError(f"some of the {name}'s predictions are not finite")
    return compute_paired_interval(
        old, new, groups, study.settings.retraining.confidence, lower_std, upper_std
    )


@dataclass(frozen=True)
class _FoldRefit:
    """Fits one model without a fold and all that shares a group with it, and scores it on that fold."""

    problems: tuple[Problem, Problem]
    cases: LabelledMeasurements
    case_keys: np.ndarray
    folds: np.ndarray

    def __call__(self, task: tuple[int, int]) -> ModelLosses | str:
        """Return the losses for (problem index, fold), or why there are none."""
        problem_index, fold = task
        problem = self.problems[problem_index]
        study = problem.study
        test_mask = self.folds == fold
        train, validation = (
            split.take(
                exclude_groups(split.groups, np.isin(hash_cases(study, split), self.case_keys[test_mask]))
            )
            for split in (problem.train, problem.validation)
        )
        if not len(train) or not (len(validation) or study.settings.method.cross_validates):
            return "without a fold, one of the two has too few rows left to be fitted"
        try:
            method = study.settings.method.fit(
                replace(problem, train=train, validation=validation), Services()
            )
            return compute_losses(Model(study, method), self.cases.take(test_mask))
        except InputError as error:
            return f"without a fold, one of the two cannot be fitted ({error})"
        except IncomparableError as error:
            return str(error)


def _compare_in_folds(job: Job, dataset: Dataset, champion: Model, challenger: Model) -> PairedInterval:
    """Compare refits of both studies, for when the stored models have learnt from every case."""
    from eigentwin.actors.tasks import map_on_ray

    study = job.study
    if study.model_inputs != study.inputs:
        raise IncomparableError("too few rows are new to both, and the champion holds no copy of its table")
    solved = Cases.join(read_cases(job, dataset, *Split)[0])
    cases = measure_cases(study, solved)
    _check_outputs(champion, challenger, cases)
    group_count = len(np.unique(solved.groups))
    if group_count < MIN_GROUPS:
        raise IncomparableError(f"it takes {MIN_GROUPS} groups of rows, and there are {group_count}")
    folds = assign_folds(solved.groups, FOLD_COUNT, np.random.default_rng(0))
    champion_job = replace(job, study=champion.study.replace(resources=study.settings.resources))
    refit = _FoldRefit(
        (_load_problem(champion_job), _load_problem(job)), cases, hash_cases(study, solved), folds
    )
    tasks = list(product(range(2), range(FOLD_COUNT)))
    results = {}
    with job.progress("Comparing with the champion", len(tasks)) as advance:
        for task, result in zip(tasks, map_on_ray(refit, tasks), strict=True):
            if isinstance(result, str):
                raise IncomparableError(result)
            results[task] = result
            advance(1)
    losses = np.empty((4, len(folds)))
    for fold in range(FOLD_COUNT):
        test_mask = folds == fold
        losses[:, test_mask] = stack_losses(results[0, fold], results[1, fold], cases.take(test_mask))
    return _compute_interval(study, losses, solved.groups)


def _load_problem(job: Job) -> Problem:
    return build_training_problem(job, prepare_inputs(job), final=True)[0]
