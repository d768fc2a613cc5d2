"""What a model has learnt from. It is stored with each version, so that later data can be told from it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from eigentwin.jobs.stages.labelled import compute_labelled_key, read_labelled
from eigentwin.platform.designs import Split, Stream, assign_splits
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_file, hash_values
from eigentwin.platform.method import Cases
from eigentwin.platform.model import save_arrays
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.study.definition import Study

REFERENCE_ROWS = (150, 1000)
"""The fewest and most rows of the drift reference. Between them, `REFERENCE_VALUES` bounds its size."""
REFERENCE_VALUES = 4_000_000
MIN_SPECIMENS = 60
"""With this many labelled specimens learnt, they are the reference for drift, and not simulated rows."""
_CHUNK_ROWS = 20_000
_ARRAYS_FILE = "experience.safetensors"
_JSON_FILE = "experience.json"


@dataclass(frozen=True)
class TrainingProvenance:
    """A model's training data, in brief.

    Attributes:
        row_keys: The key of every row and measurement that was learnt from.
        specimens: The ids of the labelled specimens among them.
        reference: Independent measurements (rows, readings) like the training data, to test for drift.
        part_keys: A key of each part of the study, by what users call it.
    """

    row_keys: np.ndarray
    specimens: list[str]
    reference: np.ndarray
    part_keys: dict[str, str]

    @classmethod
    def from_dataset(cls, study: Study, dataset: Dataset) -> "TrainingProvenance":
        keys = _hash_training_rows(study)
        specimens = []
        reference = None
        if labelled := read_labelled(study):
            names, first_rows = np.unique(labelled.specimens, return_index=True)
            keys = np.concatenate([keys, hash_rows(labelled.readings)])
            specimens = names.tolist()
            if len(specimens) >= MIN_SPECIMENS:
                reference = labelled.readings[first_rows]
        if reference is None:
            reference = _sample_reference(study, dataset)
        return cls(np.unique(keys), specimens, reference.astype(np.float32), _hash_study_parts(study))

    def save(self, directory: Path) -> None:
        save_arrays({"keys": self.row_keys, "reference": self.reference}, directory / _ARRAYS_FILE)
        text = json.dumps({"specimens": self.specimens, "parts": self.part_keys})
        (directory / _JSON_FILE).write_text(text, encoding="utf-8")

    @classmethod
    def load(cls, directory: Path) -> "TrainingProvenance":
        path = directory / _JSON_FILE
        if not path.is_file():
            raise EigentwinError(f"{path}: it is gone. Promote another version by hand.")
        arrays = load_file(directory / _ARRAYS_FILE)
        document = json.loads(path.read_text("utf-8"))
        return cls(arrays["keys"], document["specimens"], arrays["reference"], document["parts"])


def hash_rows(values: np.ndarray) -> np.ndarray:
    """Return a 64-bit key of each row of (rows, columns). Rows that agree in single precision share it."""
    # Doubles with their last 29 bits rounded away: a cast to single precision would lose the range too.
    bits = (np.ascontiguousarray(values + 0.0, dtype=float).view(np.uint64) + 2**28) >> 29
    factors = np.random.PCG64(0).random_raw(values.shape[1]) | np.uint64(1)
    return (bits * factors).sum(axis=1, dtype=np.uint64)


def hash_parameters(study: Study, x: np.ndarray) -> np.ndarray:
    """Return keys (rows,) that agree where the parameters do, or those by which rows are grouped."""
    named = study.get_parameter_values(x)
    grouping = [name for name in study.settings.simulator.group_by if name in study.parameters]
    return hash_rows(np.column_stack([named[name] for name in sorted(grouping or named)]))


def hash_cases(study: Study, cases: Cases) -> np.ndarray:
    """Return keys (cases,). A table's rows are identified by their content, wherever they stand in it."""
    return hash_parameters(study, cases.x) if study.settings.simulator.simulated else hash_rows(cases.clean)


def _hash_study_parts(study: Study) -> dict[str, str]:
    settings = study.settings
    parts: Mapping[str, object] = {
        "simulator": [
            settings.simulator.code(),
            settings.simulator.identity(),
            [hash_file(path) for path in study.inputs],
        ],
        "parameters": {name: prior.dump() for name, prior in study.space.priors.items()},
        "design": settings.design.dump(),
        "measurement": settings.measurement.dump(hash_file),
        "method": settings.method.dump(hash_file),
        "labelled measurements": compute_labelled_key(study),
    }
    return {name: hash_values(part) for name, part in parts.items()}


def _hash_training_rows(study: Study) -> np.ndarray:
    """Return the keys of the train and validation rows, and of the test rows if the final fit takes them."""
    settings = study.settings
    keys = []
    for start in range(0, study.rows, _CHUNK_ROWS):
        stop = min(start + _CHUNK_ROWS, study.rows)
        x, seeds = settings.design.rows(study.space, start, stop)
        splits = assign_splits(study.assign_groups(x, np.arange(start, stop)))
        mask = (splits != Split.TEST) | settings.method.cross_validates
        if settings.simulator.simulated:
            keys.append(hash_parameters(study, x[mask]))
        else:  # a table, whose `solve` only looks rows up
            keys.append(hash_cases(study, study.build_cases(x[mask], study.solve(x[mask], seeds[mask]))))
    return np.concatenate(keys)


def _sample_reference(study: Study, dataset: Dataset) -> np.ndarray:
    """Return some rows, each measured once in one of its states. Of a table, one row of each group."""
    settings = study.settings
    rng = np.random.default_rng([0, Stream.NOISE, 1])
    state_count = settings.simulator.states() or 1
    count = min(study.rows, int(np.clip(REFERENCE_VALUES / len(study.instrument.labels), *REFERENCE_ROWS)))
    # Any other design's first rows are a fair sample, and spare reading the rest.
    sampled_rows = rng.choice(
        study.rows if settings.design.kind == "factorial" else count, count, replace=False
    )
    readings = []
    groups = []
    for rows, x, responses in dataset.iter_batches():
        mask = np.isin(rows, sampled_rows) & responses.ok
        if mask.any():
            cases = study.build_cases(x[mask], responses.take(mask), rows[mask])
            states = rng.integers(state_count, size=mask.sum())
            cases = cases.take(np.arange(mask.sum()) * state_count + states)
            readings.append(study.instrument.disturb(cases.clean, rng))
            groups.append(rows[mask] if settings.simulator.simulated else cases.groups)
        if rows[-1] >= sampled_rows.max():
            break
    if not readings:
        return np.empty((0, len(study.instrument.labels)))
    order = rng.permutation(sum(map(len, readings)))
    first_of_groups = np.unique(np.concatenate(groups)[order], return_index=True)[1]
    return np.concatenate(readings)[order[first_of_groups]]
