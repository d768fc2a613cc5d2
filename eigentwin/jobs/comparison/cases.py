"""Finding cases that neither of two models has learnt from.

`seen_keys` are the sorted `TrainingProvenance.row_keys` of both.
"""

from dataclasses import replace

import numpy as np

from eigentwin.jobs.comparison.losses import IncomparableError
from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.cases import read_cases
from eigentwin.jobs.stages.labelled import LabelledMeasurements, read_labelled
from eigentwin.jobs.stages.provenance import hash_cases, hash_parameters, hash_rows
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.learning.paired import MIN_GROUPS
from eigentwin.platform.designs import Design, Split, Stream
from eigentwin.platform.method import MIN_TEST_CASES, Cases
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.study.definition import Study

FRESH_SEED = 2**32 - 8


def exclude_groups(groups: np.ndarray, excluded_mask: np.ndarray) -> np.ndarray:
    """Return a mask of the cases whose group has no case in `excluded_mask`."""
    return ~np.isin(groups, groups[excluded_mask])


def select_specimens(
    study: Study, training_keys: np.ndarray, training_specimens: list[str]
) -> LabelledMeasurements:
    """Return the held-out labelled measurements that are new to both models."""
    count = 0
    if labelled := read_labelled(study, held_out=True):
        is_in_training = np.isin(hash_rows(labelled.readings), training_keys) | np.isin(
            labelled.specimens, training_specimens
        )
        rows = exclude_groups(labelled.specimens, is_in_training)
        count = len(set(labelled.specimens[rows]))
        if count >= MIN_GROUPS:
            return labelled.take(rows)
    raise IncomparableError(
        f"it takes {MIN_GROUPS} held-out specimens that neither has seen, and there are {count}"
    )


def select_test_rows(job: Job, dataset: Dataset, training_keys: np.ndarray) -> Cases | None:
    """Return the test rows that are new to both models, or None if there are too few."""
    if job.study.settings.method.cross_validates:
        return None
    (test,), _ = read_cases(job, dataset, Split.TEST)
    return _select_unseen(job.study, test, training_keys)


def solve_fresh_rows(job: Job, training_keys: np.ndarray) -> Cases | None:
    """Return new prior draws, stored like any data set. A prior of listed values may have none left."""
    study = job.study
    count = study.settings.retraining.cases
    if not _can_solve_draws(study):
        return None
    random_study = study.replace(design=Design(kind="random", samples=count, seed=FRESH_SEED))
    keys = hash_parameters(random_study, random_study.settings.design.rows(random_study.space, 0, count)[0])
    if len(np.setdiff1d(keys, training_keys)) < min(MIN_TEST_CASES, count):
        return None
    batches = simulate(replace(job, study=random_study)).dataset.iter_batches()
    parts = [
        random_study.build_cases(x, responses, rows) for rows, x, responses in batches if responses.ok.any()
    ]
    return _select_unseen(study, Cases.join(parts), training_keys) if parts else None


def measure_cases(study: Study, cases: Cases) -> LabelledMeasurements:
    """Return solved cases as noisy measurements with known truths. A group stands for a specimen."""
    truths = study.get_parameter_values(cases.x) | cases.quantities
    for name, label in study.settings.simulator.labels().items():
        if name in truths:
            truths[name] = np.array([*label.classes, ""])[truths[name].astype(int)]
    readings = study.instrument.disturb(cases.clean, np.random.default_rng([FRESH_SEED, Stream.NOISE]))
    return LabelledMeasurements(cases.groups, readings, truths)


def _can_solve_draws(study: Study) -> bool:
    return study.settings.simulator.simulated and study.settings.simulator.solvable


def _select_unseen(study: Study, cases: Cases, training_keys: np.ndarray) -> Cases | None:
    cases = cases.take(exclude_groups(cases.groups, np.isin(hash_cases(study, cases), training_keys)))
    groups = np.unique(cases.groups)
    max_groups = study.settings.retraining.cases
    # Test rows that suffice for the gates spare a slow solver hundreds of further solves.
    min_groups = min(MIN_TEST_CASES, max_groups) if _can_solve_draws(study) else MIN_GROUPS
    if len(groups) < min_groups:
        return None
    return cases.take(np.isin(cases.groups, np.random.default_rng(0).permutation(groups)[:max_groups]))
