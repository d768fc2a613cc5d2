"""Labelled measurements, their augmentation and their folds."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from eigentwin.learning.folds import assign_stratified_folds
from eigentwin.platform.errors import InputError
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.method import Cases
from eigentwin.platform.protocols import Label
from eigentwin.platform.storage import spill

Arrays = dict[str, np.ndarray]
AUGMENTATION_NOISE = np.linspace(0.006, 0.06, 10)
"""The noise's standard deviation in each of the paper's copies, as a fraction of the spectrum's maximum."""
_CHUNK_ROWS = 256


@dataclass(frozen=True)
class Samples:
    """`readings` (cases, readings) include noise. `classes` (cases, labels) is -1 where no class applies."""

    readings: np.ndarray
    classes: np.ndarray
    groups: np.ndarray
    labels: dict[str, Label]

    @classmethod
    def measure(cls, cases: Cases, instrument: Instrument, labels: dict[str, Label], seed: int) -> Samples:
        """Simulate one noisy measurement of each case."""
        rng = np.random.default_rng(seed)
        readings = spill.allocate_zeros(cases.clean.shape, np.float32)
        for start in range(0, len(cases), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            readings[rows] = instrument.disturb(cases.clean[rows], rng)
        classes = np.stack([cases.quantities[name] for name in labels], axis=1).astype(int)
        for (name, label), column in zip(labels.items(), classes.T, strict=True):
            if column.min() < -1 or column.max() >= len(label.classes):
                raise InputError(
                    f"simulator: the label {name} has values from {column.min()} to {column.max()}. It must "
                    f"number its classes from 0 to {len(label.classes) - 1}, or be -1."
                )
            if len(np.unique(column[column >= 0])) < 2:
                raise InputError(
                    f"method.labels: the data has under two classes of {name}. "
                    "Widen the priors, or leave it out."
                )
        return cls(readings, classes, cases.groups, labels)

    def __len__(self) -> int:
        return len(self.readings)

    def take(self, rows: np.ndarray) -> Samples:
        return Samples(self.readings[rows], self.classes[rows], self.groups[rows], self.labels)

    def drop_groups(self) -> Samples:
        """Return the samples with each case in a separate group."""
        return replace(self, groups=np.arange(len(self)))

    def augment(self, rng: np.random.Generator) -> Samples:
        """Return these cases followed by the paper's ten noisy copies, which stay in their groups."""
        maxima = np.abs(self.readings.max(axis=1, keepdims=True))
        copy_count = 1 + len(AUGMENTATION_NOISE)
        augmented = self.take(np.tile(np.arange(len(self)), copy_count))
        for copy, fraction in zip(
            np.split(augmented.readings, copy_count)[1:], AUGMENTATION_NOISE, strict=True
        ):
            copy += np.float32(fraction) * maxima * rng.standard_normal(copy.shape, np.float32)
        return augmented

    def assign_folds(self, fold_count: int, seed: int) -> np.ndarray:
        """Return each case's fold. Groups stay whole, and the folds are stratified by every label."""
        group_count = len(np.unique(self.groups))
        if group_count < fold_count:
            raise InputError(
                f"method.folds: {group_count} groups are too few for {fold_count} folds. "
                "Give more groups, or fewer folds."
            )
        return assign_stratified_folds(self.groups, self.classes, fold_count, np.random.default_rng(seed))
