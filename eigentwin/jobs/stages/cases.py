"""From a study's data set to the rows that a method learns from, or is scored on."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.labelled import append_labelled, compute_labelled_key, read_labelled
from eigentwin.platform.designs import Split, assign_splits
from eigentwin.platform.errors import InputError
from eigentwin.platform.keys import hash_file, hash_module_code, hash_values
from eigentwin.platform.method import Cases, Problem
from eigentwin.platform.storage.dataset import Dataset, compute_dataset_key
from eigentwin.platform.storage.spill import SpillBuffer
from eigentwin.platform.study.definition import Study

CHECKED_ROWS = 1000
"""`check` counts the splits of this many rows. Each split has enough of any larger design."""
FAILURE_SAMPLE_ROWS = 50_000


@dataclass(frozen=True)
class TrainingInputs:
    """The solved data set, and the parameters that the sensitivity stage selected, if it ran."""

    dataset: Dataset
    selected: list[str] | None = None


@dataclass(frozen=True)
class Source:
    """Where the rows came from. `rows` counts the solved ones by split, and `failures` the rest by reason."""

    uri: str
    key: str
    rows: dict[str, int]
    failures: dict[str, int]


def compute_problem_key(study: Study) -> str:
    """Return a key of all that a method is given, and of the method. It needs no solve."""
    settings = study.settings
    return hash_values(
        compute_dataset_key(study),
        {name: prior.dump() for name, prior in study.space.priors.items()},
        hash_module_code(type(settings.simulator).__module__),  # what it derives is no part of the solves
        settings.measurement.dump(hash_file),
        hash_module_code(type(settings.measurement).__module__),
        settings.method.dump(hash_file),
        settings.method.code(),
        settings.method.needs_sensitivity() and settings.sensitivity.dump(),
        compute_labelled_key(study),
    )


def check(study: Study) -> None:
    """Raise InputError for whatever can be rejected before the first solve."""
    rows = np.arange(min(study.rows, CHECKED_ROWS))
    if _has_too_few_rows(study, _count_splits(rows)):
        raise InputError(f"design: {study.rows} rows are too few to learn from and score. Ask for more.")
    if study.rows == len(rows):
        groups = study.assign_groups(study.settings.design.rows(study.space, 0, study.rows)[0], rows)
        _check_groups(study, _count_splits(groups))
    study.settings.method.check(study)
    _ = study.instrument
    read_labelled(study)


def _count_splits(groups: np.ndarray) -> np.ndarray:
    return np.bincount(assign_splits(groups), minlength=len(Split))


def _has_too_few_rows(study: Study, counts: np.ndarray) -> bool:
    return bool(not counts[Split.TRAIN] or counts.min() < study.settings.method.least_held_out)


def _check_groups(study: Study, counts: np.ndarray) -> None:
    if _has_too_few_rows(study, counts):
        raise InputError(
            "simulator: the rows form too few groups to learn from and score. Give at least five."
        )


def build_training_problem(job: Job, inputs: TrainingInputs, final: bool = False) -> tuple[Problem, Source]:
    """Return the train and validation rows of `inputs`, with the study's labelled measurements.

    The `final` fit of a method that is scored in folds learns from the test rows too.
    """
    from eigentwin.actors.nodes import check_storage

    study = job.study
    check(study)
    check_storage(job.workspace)
    splits = (
        list(Split) if final and study.settings.method.cross_validates else [Split.TRAIN, Split.VALIDATION]
    )
    (train, validation, *test), source = read_cases(job, inputs.dataset, *splits)
    train = append_labelled(study, Cases.join([train, *test]) if test else train)
    validation = append_labelled(study, validation, Split.VALIDATION)
    return Problem(study, train, validation, inputs.selected), source


def read_cases(job: Job, dataset: Dataset, *splits: Split) -> tuple[list[Cases], Source]:
    """Return the solved rows of each of `splits`. Only their readings are retained, on disk past a size."""
    study = job.study
    buffers = {split: _CaseBuffer() for split in splits}
    counts = np.zeros(len(Split), dtype=int)
    with job.progress("Reading the solves", dataset.rows) as advance:
        for rows, x, responses in dataset.iter_batches():
            row_splits = assign_splits(study.assign_groups(x, rows))
            if not counts.any() and responses.ok.any():
                first = np.flatnonzero(responses.ok)[:1]
                empty = study.build_cases(x[first], responses.take(first), rows[first]).take(slice(0))
                for buffer in buffers.values():  # a split may stay empty, and still needs its shapes
                    buffer.append(empty)
            counts += np.bincount(row_splits[responses.ok], minlength=len(Split))
            for split in splits:
                mask = (row_splits == split) & responses.ok
                if mask.any():
                    buffers[split].append(study.build_cases(x[mask], responses.take(mask), rows[mask]))
            advance(len(rows))
    failures = dict(dataset.count_failures())
    if failures and _has_too_few_rows(study, counts):
        raise InputError(
            f"simulator: only {counts.sum()} of {dataset.rows} rows were solved. The commonest failure: "
            f"{max(failures, key=failures.__getitem__)}. Fix the simulator, or narrow the priors."
        )
    _check_groups(study, counts)
    rows_by_split = {split.name.lower(): int(counts[split]) for split in Split}
    source = Source(str(dataset.uri), dataset.key, rows_by_split, failures)
    return [buffers[split].to_cases() for split in splits], source


def sample_failures(dataset: Dataset) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters (rows, parameters) of an even sample of rows, and a mask of the failed ones."""
    rng = np.random.default_rng(0)
    parameters = []
    failed = []
    for rows, x, responses in dataset.iter_batches([]):
        mask = rng.random(len(rows)) < FAILURE_SAMPLE_ROWS / dataset.rows
        parameters.append(x[mask])
        failed.append(~responses.ok[mask])
    return np.concatenate(parameters), np.concatenate(failed)


class _CaseBuffer:
    """Cases that arrive a shard at a time."""

    def __init__(self) -> None:
        self.x = SpillBuffer()
        self.clean = SpillBuffer()
        self.groups = SpillBuffer()
        self.quantities: defaultdict[str, SpillBuffer] = defaultdict(SpillBuffer)

    def append(self, cases: Cases) -> None:
        self.x.add(cases.x)
        self.clean.add(cases.clean)
        self.groups.add(cases.groups)
        for name, values in cases.quantities.items():
            self.quantities[name].add(values)

    def to_cases(self) -> Cases:
        quantities = {name: buffer.to_array() for name, buffer in self.quantities.items()}
        return Cases(self.x.to_array(), self.clean.to_array(), quantities, self.groups.to_array())
