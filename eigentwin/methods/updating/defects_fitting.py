"""Fit a `DefectDetector`: solve the defects' signatures, model the undamaged readings, set the thresholds."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from scipy.linalg import eigh

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.defects import DefectDetector, linearise_readings
from eigentwin.methods.updating.defects_likelihood import DefectLikelihood
from eigentwin.methods.updating.defects_table import DefectHypotheses, DefectTable, ReadingModel
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.platform.method import Cases, Progress, discard_progress
from eigentwin.platform.protocols import DefectKind, SupportsLocalDefects
from eigentwin.platform.study.definition import Study

FALSE_ALARM_RATE = 0.012
WINDOW_WIDTHS = (1, 2, 3, 5)
"""In stations. A longer defect is explained by several of these, and by the smooth parameters."""
SIZE_KNOTS = np.array([0.12, 0.3, 0.6, 1.0])
MAX_RANK = 320
MAX_LEVELS = 5
_MAX_STRUCTURE_COUNTS = (14, 6, 3, 3)
"""For each size, a signature is the mean over this many structures. Detection depends on the small sizes."""
_FULL_TRAINING_ROWS = 24_000
"""A smaller study averages over proportionally fewer structures."""
_ROWS_PER_LEVEL = 4000
"""Each level needs this many training rows for its covariance."""
_MAX_TRAINING_ROWS = 30_000
_NOISE_ROW_RANGE = (4000, 12_000)
_CALIBRATION_ROWS = 3000
_MAX_NOISE_COPIES = 4
_TYPICAL_VARIANCE_QUANTILE = 0.9
_MAX_SIGNATURE_LENGTH = 30
"""In noise standard deviations. Longer signatures are shortened, so that they do not dominate the basis."""
_SIGNATURE_WEIGHT = 10
"""Each signature is one among thousands, so their directions need more weight than the undamaged rows'."""
_CHUNK_ROWS = 1000

Transform = Callable[[np.ndarray], np.ndarray]
"""From readings (rows, readings) to standardised readings of the same shape."""


def fit_defect_detector(
    study: Study,
    train: Cases,
    validation: Cases,
    error_model: ErrorModel,
    progress: Progress = discard_progress,
) -> DefectDetector | None:
    """Return None unless the simulator supports local defects and every reading has noise."""
    if not (study.settings.simulator.has_profiles and isinstance(study.simulator, SupportsLocalDefects)):
        return None
    instrument = study.instrument
    train = train.take(slice(_MAX_TRAINING_ROWS))
    noise_std = np.sqrt(np.mean(instrument.deviation(train.clean[:_CHUNK_ROWS]) ** 2, axis=0))
    if not noise_std.all():
        return None

    def standardise(readings: np.ndarray) -> np.ndarray:
        return readings / noise_std

    def standardise_linearised(readings: np.ndarray) -> np.ndarray:
        return linearise_readings(instrument, readings) / noise_std

    transforms = (standardise_linearised, standardise)
    rng = np.random.default_rng(0)
    nominal_profiles = study.simulator.profiles(study.space.expand(study.space.nominal[None]))
    positions = next(iter(nominal_profiles.values())).position
    names = list(nominal_profiles)
    hypotheses = create_hypotheses(study.simulator.get_defect_kinds(), names, len(positions))

    with (
        limit_to_one_thread(),
        progress("Fitting the search for local defects", len(SIZE_KNOTS) + 2) as advance,
    ):
        signatures = _solve_signatures(study, hypotheses, names, train, transforms, advance)
        basis = _fit_basis([transform(train.clean[:_ROWS_PER_LEVEL]) for transform in transforms], signatures)
        log_profiles = _compute_log_profiles(study, train.x)
        copy_count = int(np.clip(_CALIBRATION_ROWS // len(validation), 1, _MAX_NOISE_COPIES))
        null_readings = instrument.disturb(
            np.tile(validation.clean[:_CALIBRATION_ROWS], (copy_count, 1)), rng
        )
        level_groups = (_split_levels(study, train.x), [np.arange(len(train))])
        models = []
        for transform, model_signatures, levels in zip(transforms, signatures, level_groups, strict=True):
            mean, coordinates, noise_covariance = _project_readings(study, train.clean, transform, basis, rng)
            covariances = [coordinates[rows].T @ coordinates[rows] / len(rows) for rows in levels]
            model = ReadingModel(
                mean,
                np.array(covariances) + noise_covariance - np.eye(basis.shape[1]),
                np.tensordot(log_profiles, coordinates, (0, 0)) / len(train),
                (model_signatures @ basis).reshape(-1, len(SIZE_KNOTS), basis.shape[1]),
            )
            models.append(_calibrate(hypotheses, model, basis, transform(null_readings)))
            advance(1)
    nominal_values = np.array([profile.values[0] for profile in nominal_profiles.values()])
    return DefectDetector(
        DefectTable(noise_std, basis, positions, nominal_values, hypotheses, *models), study, error_model
    )


def create_hypotheses(
    kinds: list[DefectKind], profile_names: list[str], station_count: int
) -> DefectHypotheses:
    """Return every kind on every window. All windows are equally likely."""
    windows = np.array(
        [(start, start + width) for width in WINDOW_WIDTHS for start in range(station_count - width + 1)]
    )
    log_factors = np.array(
        [np.log(kind.extreme_factor) * np.isin(profile_names, kind.profiles) for kind in kinds]
    )
    weights = np.repeat([kind.weight for kind in kinds], len(windows))
    return DefectHypotheses(
        np.tile(windows, (len(kinds), 1)),
        log_factors.repeat(len(windows), axis=0),
        weights / weights.sum(),
        SIZE_KNOTS,
    )


def _solve_signatures(
    study: Study,
    hypotheses: DefectHypotheses,
    profile_names: list[str],
    train: Cases,
    transforms: tuple[Transform, ...],
    advance: Callable[[int], None],
) -> np.ndarray:
    """Return the signatures (transforms, hypotheses × knots, readings), averaged over training structures.

    A defect that cannot be solved on any of them takes the signature of the next smaller one.
    """
    simulator = study.simulator
    assert isinstance(simulator, SupportsLocalDefects)
    indices = np.arange(len(hypotheses.windows))
    shape = (len(transforms), len(indices), train.clean.shape[1])
    signatures = [np.zeros(shape, np.float32)]
    for size, max_structure_count in zip(SIZE_KNOTS, _MAX_STRUCTURE_COUNTS, strict=True):
        log_factors = hypotheses.compute_log_factors(indices, np.full(len(indices), size))
        factors = dict(zip(profile_names, np.exp(log_factors).swapaxes(0, 1), strict=True))
        totals = np.zeros(shape, np.float32)
        counts = np.zeros((len(indices), 1), np.float32)
        structure_count = math.ceil(max_structure_count * min(len(train) / _FULL_TRAINING_ROWS, 1))
        for row in range(structure_count):
            x = np.tile(train.x[row], (len(indices), 1))
            responses = simulator.solve_with_defects(study.space.expand(x), factors)
            readings = study.build_cases(x, responses).clean
            counts[responses.ok] += 1
            for total, transform in zip(totals, transforms, strict=True):
                total[responses.ok] += transform(readings) - transform(train.clean[row : row + 1])
        signatures.append(np.where(counts > 0, totals / np.maximum(counts, 1), signatures[-1]))
        advance(1)
    return np.stack(signatures[1:], axis=2).reshape(len(transforms), -1, shape[2])


def _fit_basis(samples: list[np.ndarray], signatures: np.ndarray) -> np.ndarray:
    """Return the leading principal directions (readings, rank) of undamaged readings and of signatures."""
    second_moment = sum(np.cov(sample, rowvar=False) for sample in samples)
    for rows in signatures:
        rows = rows / np.maximum(np.linalg.norm(rows, axis=1, keepdims=True) / _MAX_SIGNATURE_LENGTH, 1)
        second_moment = second_moment + _SIGNATURE_WEIGHT * rows.T @ rows / len(rows)
    reading_count = samples[0].shape[1]
    indices = (max(reading_count - MAX_RANK, 0), reading_count - 1)
    return eigh(second_moment, subset_by_index=indices)[1].astype(np.float32)


def _split_chunks(rows: np.ndarray) -> list[np.ndarray]:
    return np.array_split(rows, 1 + len(rows) // _CHUNK_ROWS)


def _compute_log_profiles(study: Study, x: np.ndarray) -> np.ndarray:
    """Return the centred log profiles (rows, profiles, stations)."""
    profiles = study.simulator.profiles(study.space.expand(x))
    log_profiles = np.log(np.stack([profile.values for profile in profiles.values()], axis=1))
    return log_profiles - log_profiles.mean(axis=0)


def _split_levels(study: Study, x: np.ndarray) -> list[np.ndarray]:
    """Return equal groups of row indices, by the increasing value of the prior's scale parameter."""
    scale_column = study.space.scaled_by.max()
    level_count = int(np.clip(len(x) // _ROWS_PER_LEVEL, 1, MAX_LEVELS)) if scale_column >= 0 else 1
    return np.array_split(np.argsort(x[:, scale_column]), level_count)


def _project_readings(
    study: Study, clean: np.ndarray, transform: Transform, basis: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the mean (readings,), centred coordinates (rows, rank) and noise covariance (rank, rank)."""
    total = np.zeros(clean.shape[1])
    chunks = []
    for chunk in _split_chunks(clean):
        standardised = transform(chunk)
        total += standardised.sum(axis=0)
        chunks.append(standardised @ basis)
    coordinates = np.concatenate(chunks)
    noise_chunks = [
        transform(study.instrument.disturb(clean[rows], rng)) @ basis - coordinates[rows]
        for rows in _split_chunks(np.arange(np.clip(len(clean), *_NOISE_ROW_RANGE)) % len(clean))
    ]
    noise = np.concatenate(noise_chunks)
    return total / len(clean), coordinates - coordinates.mean(axis=0), noise.T @ noise / len(noise)


def _calibrate(
    hypotheses: DefectHypotheses, model: ReadingModel, basis: np.ndarray, null_readings: np.ndarray
) -> ReadingModel:
    """Set the variances and the threshold on the standardised readings of held-out undamaged structures."""
    reading_count = len(basis)
    likelihood = DefectLikelihood(
        hypotheses, model, basis, np.arange(reading_count), np.empty((0, reading_count))
    )
    projections = likelihood.project(null_readings)
    variances = likelihood.estimate_score_variances(projections[:_CHUNK_ROWS])
    likelihood.model = replace(
        model,
        base_variance=max(1.0, float(np.median(variances))),
        variance_limit=float(np.quantile(variances, _TYPICAL_VARIANCE_QUANTILE)),
    )
    log_bayes_factors = [
        max((defect.log_bayes_factor for defect in result.defects), default=0.0)
        for result in likelihood.search(projections)
    ]
    threshold = np.quantile(log_bayes_factors, 1 - FALSE_ALARM_RATE, method="higher")
    return replace(likelihood.model, log_threshold=float(threshold))
