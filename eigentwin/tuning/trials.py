"""The space of a hyperparameter search, and its finished trials. This module imports no Ray."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from eigentwin.platform.errors import EigentwinError, InputError, suggest
from eigentwin.platform.method import MethodSettings, Range
from eigentwin.platform.settings import flatten
from eigentwin.platform.study.definition import StudySettings
from eigentwin.platform.study.loader import validate

if TYPE_CHECKING:
    from eigentwin.platform.storage.directory import StorageDirectory

_STORED_KEYS = {
    "number": "number",
    "values": "values",
    "state": "state",
    "loss": "loss",
    "validation_losses": "curve",
    "seconds": "seconds",
    "reason": "reason",
    "is_baseline": "first",
}
"""The key in a trial's file of each field of `Trial`."""
_FINISHED_FILE = "finished.json"


@dataclass(frozen=True)
class Trial:
    """A trial that has ended. One that was `stopped` early has its best validation loss as `loss`."""

    number: int
    values: dict[str, Any]
    state: Literal["finished", "stopped", "failed"]
    loss: float | None
    validation_losses: list[float]
    seconds: float
    reason: str = ""
    is_baseline: bool = False
    """Whether `values` are the study's settings."""


class TrialStore:
    """One file for each trial that has ended. A search resumes from these alone."""

    def __init__(self, directory: StorageDirectory) -> None:
        self.directory = directory
        self.key = directory.path.rpartition("/")[2]

    def read_trials(self) -> list[Trial]:
        records = [self._read(name) for name in self._list_files() if name.startswith("trial-")]
        return [Trial(**{field: record[key] for field, key in _STORED_KEYS.items()}) for record in records]

    def add(self, trial: Trial) -> None:
        record = {key: getattr(trial, field) for field, key in _STORED_KEYS.items()}
        self._write(f"trial-{trial.number:05}.json", record)

    def mark_finished(self, trial_count: int) -> None:
        """Record that a search of `trial_count` trials ran to its end."""
        self._write(_FINISHED_FILE, max(trial_count, self.read_finished_count()))

    def read_finished_count(self) -> int:
        """Return the trial count of the largest search that ran to its end, or 0."""
        return int(self._read(_FINISHED_FILE)) if _FINISHED_FILE in self._list_files() else 0

    def _list_files(self) -> list[str]:
        try:
            return self.directory.list_names()
        except OSError as error:
            raise EigentwinError(
                f"{self.directory.uri}: cannot be read ({error}). Check the address and the credentials."
            ) from None

    def _read(self, name: str) -> Any:
        return json.loads(self.directory.read(name) or b"")

    def _write(self, name: str, value: object) -> None:
        self.directory.create()
        self.directory.write(name, json.dumps(value).encode())


def select_best_trial(trials: list[Trial]) -> Trial:
    """Return the trial with the lowest objective among those that ran to their end."""
    finished = [trial for trial in trials if trial.state == "finished"]
    if not finished:
        reason = next((trial.reason for trial in trials if trial.reason), "")
        raise EigentwinError(f"None of {len(trials)} trials finished. {reason} Change tuning.space.")
    return min(finished, key=lambda trial: (trial.loss, trial.number))


def search_space(settings: StudySettings) -> dict[str, Range]:
    """Return the method's ranges, overridden by the study's, which are validated against the method."""
    method_keys = flatten(settings.method.dump())
    if unknown_keys := sorted(settings.tuning.space.keys() - method_keys.keys()):
        key = unknown_keys[0]
        raise InputError(f"tuning.space.{key}: the method has no such setting. {suggest(key, method_keys)}")
    ranges = settings.method.search_space() | settings.tuning.space
    space = {key: value_range for key, value_range in ranges.items() if value_range is not None}
    for key in sorted(space.keys() & settings.tuning.space.keys()):
        _validate_range(settings.method, key, space[key])
    return space


def _validate_range(method: MethodSettings, key: str, value_range: Range) -> None:
    """A continuous range is also tested at an irrational point, which an integer setting rejects."""
    bounds = value_range.uniform or value_range.loguniform
    continuous_values = [*bounds, bounds[0] + (bounds[1] - bounds[0]) / math.pi] if bounds else []
    for value in value_range.choice or value_range.integers or continuous_values:
        try:
            apply_values(method, {key: value})
        except InputError as error:
            raise InputError(f"tuning.space.{key}: {value!r} cannot be used ({error})") from None


def get_baseline_values(settings: StudySettings) -> dict[str, Any]:
    """Return the study's value of each searched setting, clipped to the range if the study gives one."""
    current = flatten(settings.method.dump())
    values = {key: current.get(key) for key in search_space(settings)}
    for key, value_range in settings.tuning.space.items():
        if value_range is None:
            continue
        if bounds := value_range.uniform or value_range.loguniform or value_range.integers:
            number = current[key] if isinstance(current[key], int | float) else bounds[0]
            values[key] = min(max(number, bounds[0]), bounds[1])
        elif value_range.choice and current[key] not in value_range.choice:
            values[key] = value_range.choice[0]
    return values


def apply_values(method: MethodSettings, values: Mapping[str, Any]) -> MethodSettings:
    """Return the method's settings with `values` at their dotted keys."""
    document = method.dump()
    for key, value in values.items():
        *block_names, name = key.split(".")
        block = document
        for block_name in block_names:
            block = block[block_name]
        block[name] = value
    return validate(type(method), document, ("method",))
