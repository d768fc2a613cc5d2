"""The screening of one measurement: the readings to exclude, and whether the rest fit the model."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri

from eigentwin.instruments.gauges.instrument import LOADED, Gauges
from eigentwin.methods.fusion.baselines import ScaledSimulation
from eigentwin.methods.fusion.conditioning import ErrorSize, StatePosterior
from eigentwin.methods.fusion.domain import MIN_CROSS_VALIDATION_GAUGES
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.fuser import INTERVAL_LEVEL, compute_interval_factor
from eigentwin.methods.fusion.options import MIN_ROSETTES, TYPICAL_MODEL_ERROR
from eigentwin.methods.fusion.swaps import get_grid_numbers
from eigentwin.platform.errors import InputError

MAX_OUTLIER_FRACTION = 0.1
"""With a larger fraction of outliers, the model is more likely at fault than the gauges."""
MAX_SIZE_RATIO = 5.0
"""The largest accepted ratio of a group's inferred standard deviation to the expected one."""
MAX_LOO_ERROR = 0.4
"""Readings that neither the simulation nor the other gauges predict to this fraction do not fit the model."""
MIN_PATTERN_GAUGES = 8
"""With fewer gauges, a model error can erase the simulated pattern by chance."""
MAX_UNEXPLAINED_PATTERN = 0.8
"""The largest accepted ratio of the leave-one-out error to the readings' variation between gauges."""
LOAD_MARGIN = 0.1
"""The fraction by which the load may exceed the simulated range."""


@dataclass(frozen=True)
class GaugeDiagnosis:
    """The outcome of screening one measurement.

    Attributes:
        readings: (readings,), with NaN for the excluded ones.
        exclusions: the reason for each excluded reading, by its index.
        leave_one_out: the result key of that name.
        warnings: each reason why the measurement does not fit the model.
    """

    readings: np.ndarray
    exclusions: dict[int, str]
    posterior: StatePosterior
    leave_one_out: dict[str, float] | None
    warnings: list[str]


def diagnose(
    ensemble: ConditionedEnsemble, readings: np.ndarray, step_number: int, needs_rosettes: bool
) -> GaugeDiagnosis:
    """Screen one measurement (readings,), and condition `ensemble` on what remains.

    Raises:
        InputError: if too few gauges remain, or with `needs_rosettes` too few complete rosettes.
    """
    gauges = ensemble.gauges
    exclusions = gauges.find_faults(readings)
    usable = gauges.mask_dependent_readings(readings)
    usable[list(exclusions)] = np.nan
    _validate_gauge_count(gauges, usable, exclusions, step_number, needs_rosettes)
    posterior = ensemble.condition(usable)
    compared = gauges.select_informative_readings(usable)
    for index, predicted in posterior.outliers.items():
        measured_text = gauges.columns.convert_to_file_unit(index, compared[index])
        predicted_text = gauges.columns.convert_to_file_unit(index, predicted)
        exclusions[index] = f"implausible: it reads {measured_text}, and the others imply {predicted_text}"
        if index in posterior.swapped:
            exclusions[index] += f". It appears swapped with {gauges.sites[posterior.swapped[index]].name}"
        if np.isnan(usable[index]):  # a von Mises stress that was derived from the rosette's strains
            usable[gauges.site_of == gauges.site_of[index]] = np.nan
    usable[list(exclusions)] = np.nan
    _validate_gauge_count(gauges, usable, exclusions, step_number, needs_rosettes)
    leave_one_out = _score_leave_one_out(ensemble, posterior, compared)
    warnings = _check_load(ensemble, posterior) + _check_fit(ensemble, posterior, compared)
    return GaugeDiagnosis(gauges.align(usable), exclusions, posterior, leave_one_out, warnings)


def summarise_model_error(size: ErrorSize) -> dict[str, float]:
    """Return the noise, and the quantiles of the model error (scaled inverse chi-square in variance)."""
    tail = (1 - INTERVAL_LEVEL) / 2
    quantiles = size.model_error * np.sqrt(size.dof / chdtri(size.dof, [0.5, tail, 1 - tail]))
    return dict(zip(("median", "low", "high"), quantiles.tolist(), strict=True)) | {"noise": size.noise}


def _validate_gauge_count(
    gauges: Gauges, usable: np.ndarray, exclusions: dict[int, str], step_number: int, needs_rosettes: bool
) -> None:
    if needs_rosettes:
        count = np.isfinite(gauges.align(usable)[gauges.stresses]).sum()
        required_count = MIN_ROSETTES
    else:
        count = len(gauges.read_sites(usable))
        required_count = min(2, len(gauges.sites))
    if count < required_count:
        example = max(exclusions, key=lambda index: exclusions[index] != "no reading", default=None)
        cause = "" if example is None else f" ({gauges.labels[example]}: {exclusions[example]})"
        raise InputError(
            f"Load step {step_number}: {count} gauges can be used, and fusion needs {required_count}{cause}. "
            "Check the readings and their unit."
        )


def _compute_rms_strain(gauges: Gauges, readings: np.ndarray) -> float:
    return float(np.sqrt(np.nanmean(gauges.as_strains(readings) ** 2)))


def _score_leave_one_out(
    ensemble: ConditionedEnsemble, posterior: StatePosterior, readings: np.ndarray
) -> dict[str, float] | None:
    """Return the errors of predicting each gauge from the others, and from the simulation alone."""
    gauges = ensemble.gauges
    rms_strain = _compute_rms_strain(gauges, readings)
    if len(gauges.read_sites(readings)) < MIN_CROSS_VALIDATION_GAUGES or not rms_strain:
        return None
    load_factor = ScaledSimulation(ensemble.domain, {}).estimate_load_factor(readings)
    simulated = load_factor * ensemble.domain.nominal_readings
    residuals = readings - posterior.loo_mean
    is_covered = abs(residuals) <= compute_interval_factor(posterior.dof) * posterior.loo_std
    return {
        "error": _compute_rms_strain(gauges, residuals) / rms_strain,
        "simulation_error": _compute_rms_strain(gauges, readings - simulated) / rms_strain,
        "coverage_90": float(is_covered[~np.isnan(gauges.as_strains(readings))].mean()),
    }


def _check_load(ensemble: ConditionedEnsemble, posterior: StatePosterior) -> list[str]:
    lowest, highest = ensemble.field_prior.scale_range
    load_ratio = posterior.scale / (highest if posterior.scale > 0 else lowest)
    warnings = []
    if load_ratio > 1 + LOAD_MARGIN:
        warnings.append(
            f"The load is {load_ratio:.2f} times the largest that was simulated. Check the units, or give "
            "the load's parameter a wider range."
        )
    if load_ratio < -LOAD_MARGIN:
        explained = posterior.compute_covariance_reduction()[:, 0]
        if posterior.prior_std[0] ** 2 - explained @ explained < 0.5**2:  # else the sign is not determined
            warnings.append("The load acts against the simulated one. Check the readings' sign.")
    if any(ensemble.gauges.site_of[index] < 0 for index in posterior.outliers):
        warnings.append("The gauges contradict the load. Check both, and their units.")
    return warnings


def _check_fit(ensemble: ConditionedEnsemble, posterior: StatePosterior, readings: np.ndarray) -> list[str]:
    gauges = ensemble.gauges
    reading_count = np.isfinite(readings).sum()
    warnings = []
    if len(posterior.outliers) > max(min(3, reading_count // 6), MAX_OUTLIER_FRACTION * reading_count):
        warnings.append(
            f"{len(posterior.outliers)} of {reading_count} readings are implausible. Check the order of the "
            "columns, the zeroing, and the structure for damage."
        )
    inliers = readings.copy()
    inliers[list(posterior.outliers)] = np.nan
    is_loaded = _compute_rms_strain(gauges, inliers) > LOADED * 1e-6 * gauges.settings.floor_microstrain
    scores = _score_leave_one_out(ensemble, posterior, inliers) if is_loaded else None
    prior = ensemble.field_prior
    expected_variance = ensemble.state_prior.variances.expected.clip(prior.model_error**2)
    is_too_large = (posterior.variances.variance > MAX_SIZE_RATIO**2 * expected_variance).any()
    if is_too_large or (scores and min(scores["error"], scores["simulation_error"]) > MAX_LOO_ERROR):
        warnings.append(
            "The readings are unlike every simulated case. Check the gauges' positions and the model."
        )
    elif scores and prior.infers_model_error and _is_pattern_lost(ensemble, posterior, inliers, scores):
        warnings.append(
            "Neither the simulation nor the other gauges predict which gauges read high (leave-one-out error "
            f"{100 * scores['error']:.0f} %). Check the order of the columns and the gauges' positions."
        )
    return warnings


def _is_pattern_lost(
    ensemble: ConditionedEnsemble, posterior: StatePosterior, readings: np.ndarray, scores: dict[str, float]
) -> bool:
    """Return whether a clear simulated pattern is replaced by a rough one, as by permuted columns."""
    gauges = ensemble.gauges
    if len(gauges.read_sites(readings)) < MIN_PATTERN_GAUGES:
        return False
    simulated = np.where(np.isnan(readings), np.nan, ensemble.domain.nominal_readings)
    variation = _compute_variation(gauges, readings)
    return (
        _compute_variation(gauges, simulated) > variation / 2
        and scores["simulation_error"] > variation
        and scores["error"] > MAX_UNEXPLAINED_PATTERN * variation
        and scores["error"] > max(TYPICAL_MODEL_ERROR, 2 * posterior.error_size.noise)
    )


def _compute_variation(gauges: Gauges, readings: np.ndarray) -> float:
    """Return the relative root mean square departure from each grid number's mean over the gauges."""
    grid_numbers = get_grid_numbers(gauges)
    centred = readings.copy()
    for number in np.unique(grid_numbers[~np.isnan(readings)]):
        centred[grid_numbers == number] -= np.nanmean(readings[grid_numbers == number])
    return _compute_rms_strain(gauges, centred) / max(_compute_rms_strain(gauges, readings), 1e-300)
