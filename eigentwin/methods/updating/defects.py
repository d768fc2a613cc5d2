"""Detect local defects in a measurement, and remove them before the smooth parameters are inferred."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise
from pathlib import Path
from typing import Protocol, Self, runtime_checkable

import numpy as np

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.defects_analysis import DefectAnalysis
from eigentwin.methods.updating.defects_frequency_error import FrequencyErrorFilters, FrequencyErrorPrior
from eigentwin.methods.updating.defects_likelihood import DefectLikelihood, SearchResult, average_signature
from eigentwin.methods.updating.defects_table import DefectTable
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.platform.hooks import get_arbitrary_directions, get_fault_hypotheses, get_unordered_groups
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.study.definition import Study

FILE_NAME = "defects.safetensors"
_MAX_SENSOR_FAULTS = 3
_RESCALING_STD = 0.1
"""With missing readings, alignment rescales the remaining ones by about this fraction."""
_CROSSING_DISTANCE = 3.0
"""Two unordered readings may exchange order if their means are closer than this many standard deviations."""
_FREQUENCY_STEP = 1e-4
"""The relative step of the finite differences by each frequency."""
_SENSOR_FAULT_FAMILIES = ("sensor", "reading", "value")
"""The faults that compete with a defect. A change in a whole mode shape is left to the defect."""


@runtime_checkable
class LinearisesReadings(Protocol):
    """An optional instrument hook: an invertible transform of complete readings (rows, readings).

    It makes them more nearly linear in the structure's properties, and is the identity near the nominal ones.
    """

    def linearise(self, readings: np.ndarray, /) -> np.ndarray:
        """Return the transformed readings."""

    def invert_linearisation(self, readings: np.ndarray, /) -> np.ndarray:
        """Return aligned readings, with NaN in a row that has no inverse."""


def linearise_readings(instrument: Instrument, readings: np.ndarray) -> np.ndarray:
    return instrument.linearise(readings) if isinstance(instrument, LinearisesReadings) else readings


class DefectDetector:
    """Searches measurements of `study` for the defects in `table`, without calling the solver.

    The frequency error that `error_model` allows competes with the defects.
    """

    def __init__(self, table: DefectTable, study: Study, error_model: ErrorModel) -> None:
        self.table = table
        self.study = study
        self._error_prior = FrequencyErrorPrior.from_error_model(error_model, table.incomplete_model.mean)
        self._get_likelihood = lru_cache(maxsize=4)(self._create_likelihood)

    def save(self, directory: Path) -> None:
        self.table.save(directory / FILE_NAME)

    @classmethod
    def load(cls, directory: Path, study: Study, error_model: ErrorModel) -> Self | None:
        """Return None for a model that was stored without a detector."""
        path = directory / FILE_NAME
        return cls(DefectTable.load(path), study, error_model) if path.exists() else None

    def analyse(self, readings: np.ndarray) -> DefectAnalysis:
        """Search one aligned measurement (readings,), in which NaN marks a missing reading.

        Readings whose fault explains the measurement better than the detected defects are ignored.
        """
        usable_mask = ~np.isnan(readings)
        with limit_to_one_thread():
            likelihood, (result,) = self._search_rows(readings[None], usable_mask)
            for _ in range(_MAX_SENSOR_FAULTS):
                faulty_columns = self._find_competing_fault(readings, usable_mask, result)
                if faulty_columns is None:
                    break
                usable_mask[faulty_columns] = False
                likelihood, (result,) = self._search_rows(readings[None], usable_mask)
            corrected_readings = self._subtract_defects(readings, usable_mask, result)
        return DefectAnalysis(self.table, likelihood, result, corrected_readings)

    def remove_defects(self, readings: np.ndarray) -> np.ndarray:
        """Return what `readings` (rows, readings) would be without their detected defects."""
        needs_analysis = np.isnan(readings).any(axis=1)
        complete_rows = np.flatnonzero(~needs_analysis)
        with limit_to_one_thread():
            if len(complete_rows):
                usable_mask = np.ones(readings.shape[1], dtype=bool)
                _, results = self._search_rows(readings[complete_rows], usable_mask)
                needs_analysis[complete_rows] = [bool(result.defects) for result in results]
            corrected = readings.copy()
            for row in np.flatnonzero(needs_analysis):
                corrected[row] = self.analyse(readings[row]).corrected_readings
        return corrected

    def _create_likelihood(self, mask_bytes: bytes, use_complete_model: bool) -> DefectLikelihood:
        table = self.table
        usable_mask = np.frombuffer(mask_bytes, dtype=bool)
        directions = np.empty((0, len(usable_mask)))
        if not usable_mask.all():
            directions = _RESCALING_STD * get_arbitrary_directions(self.study.instrument) / table.noise_std
        model = table.complete_model if use_complete_model else table.incomplete_model
        return DefectLikelihood(
            table.hypotheses, model, table.basis, self._select_columns(usable_mask), directions
        )

    def _select_columns(self, usable_mask: np.ndarray) -> np.ndarray:
        """Return the usable readings, without any that the test may have listed in the wrong order."""
        table = self.table
        model = table.incomplete_model
        selected_mask = usable_mask.copy()
        for group in get_unordered_groups(self.study.instrument, usable_mask):
            for pair in map(list, pairwise(group)):
                weights = table.noise_std[pair] * [-1, 1]
                direction = weights @ table.basis[pair]
                gap_std = np.sqrt(direction @ model.covariances[-1] @ direction + weights @ weights)
                if abs(weights @ model.mean[pair]) < _CROSSING_DISTANCE * gap_std:
                    selected_mask[pair] = False
        return np.flatnonzero(selected_mask)

    def _search_rows(
        self, readings: np.ndarray, usable_mask: np.ndarray
    ) -> tuple[DefectLikelihood, Iterator[SearchResult]]:
        """Search `readings` (rows, readings), which share `usable_mask` (readings,)."""
        is_complete = bool(usable_mask.all())
        likelihood = self._get_likelihood(usable_mask.tobytes(), is_complete)
        projections = likelihood.project(self._standardise(readings, is_complete))
        return likelihood, likelihood.search(
            projections, self._iterate_error_filters(likelihood, readings, is_complete)
        )

    def _standardise(self, readings: np.ndarray, is_complete: bool) -> np.ndarray:
        """Return `readings` (rows, readings) over their noise, linearised if they are complete."""
        if is_complete:
            readings = linearise_readings(self.study.instrument, readings)
        return readings / self.table.noise_std

    def _iterate_error_filters(
        self, likelihood: DefectLikelihood, readings: np.ndarray, is_complete: bool
    ) -> Iterator[FrequencyErrorFilters]:
        """Yield the filters of each row of `readings` (rows, readings), or none if no error is allowed.

        The linearisation spreads a frequency's error over the shapes that mix with its mode, so the
        derivatives differ between measurements.
        """
        prior = self._error_prior
        if prior is None:
            return
        factors = np.ones((1 + len(prior.columns), readings.shape[1]))
        factors[1 + np.arange(len(prior.columns)), prior.columns] += _FREQUENCY_STEP
        for row in readings:
            standardised = self._standardise(factors * row, is_complete)
            derivatives = (standardised[1:] - standardised[0]) / _FREQUENCY_STEP
            yield likelihood.create_error_filters(prior, derivatives, standardised[0])

    def _compute_precision(self, likelihood: DefectLikelihood, error_size: float) -> np.ndarray:
        """Return Σ⁻¹ (columns, columns) of readings as measured, with a frequency error of `error_size`."""
        precision = likelihood.precision
        if self._error_prior is None or not error_size:
            return precision
        indices = np.flatnonzero(np.isin(likelihood.columns, self._error_prior.columns))
        error_std = error_size * likelihood.model.mean[likelihood.columns[indices]]
        system = np.diag(error_std**-2) + precision[np.ix_(indices, indices)]
        return precision - precision[:, indices] @ np.linalg.solve(system, precision[indices])

    def _find_competing_fault(
        self, readings: np.ndarray, usable_mask: np.ndarray, result: SearchResult
    ) -> np.ndarray | None:
        """Return the columns of a sensor fault that has more evidence than the weakest detected defect.

        A fault's evidence is the likelihood ratio of an inflated variance on its readings, given all others.
        The stronger defects are subtracted first. The covariance includes the inferred frequency error.
        """
        if not result.defects:
            return None
        table = self.table
        likelihood = self._get_likelihood(usable_mask.tobytes(), False)
        weakest, *stronger = sorted(result.defects, key=lambda defect: defect.log_bayes_factor)
        standardised = readings / table.noise_std
        for defect in stronger:
            standardised -= table.basis @ average_signature(
                table.hypotheses, likelihood.model, defect.posterior
            )
        precision = self._compute_precision(likelihood, result.remainder.error_size)
        gradient = precision @ likelihood.compute_residual(standardised)
        indices = np.full(len(readings), -1)
        indices[likelihood.columns] = np.arange(len(likelihood.columns))
        faults = get_fault_hypotheses(self.study.instrument)
        best_evidence = weakest.log_bayes_factor + np.log(len(faults))
        best_columns = None
        for fault in faults:
            group = indices[fault.columns]
            group = group[group >= 0]
            if fault.family not in _SENSOR_FAULT_FAMILIES or not 0 < len(group) < len(gradient):
                continue
            if len(group) == 1:
                chi_square = gradient[group[0]] ** 2 / precision[group[0], group[0]]
            else:
                block = precision[np.ix_(group, group)]
                chi_square = gradient[group] @ np.linalg.solve(block, gradient[group])
            ratio = max(chi_square / result.variance / len(group), 1)
            evidence = len(group) * (ratio - 1 - np.log(ratio)) / 2
            if evidence > best_evidence:
                best_evidence = evidence
                best_columns = fault.columns
        return best_columns

    def _subtract_defects(
        self, readings: np.ndarray, usable_mask: np.ndarray, result: SearchResult
    ) -> np.ndarray:
        """Subtract the defects' signatures: from the linearised readings if possible, which is more exact."""
        if not result.defects:
            return readings
        table = self.table
        instrument = self.study.instrument
        if usable_mask.all() and isinstance(instrument, LinearisesReadings):
            change = table.noise_std * (table.basis @ sum(defect.signature for defect in result.defects))
            linearised = instrument.linearise(readings[None])[0]
            restored, corrected = instrument.invert_linearisation(np.array([linearised, linearised - change]))
            is_invertible = (abs(restored - readings) < table.noise_std).all()
            if is_invertible and np.isfinite(corrected).all():
                return corrected
        signature = sum(
            average_signature(table.hypotheses, table.incomplete_model, defect.posterior)
            for defect in result.defects
        )
        return instrument.align((readings - table.noise_std * (table.basis @ signature))[None])[0]
