"""The errors of a method at gauges that it was not given, and on fields that are known in full."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from eigentwin.methods.fusion import discrepancy
from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.fuser import Fuser
from eigentwin.methods.fusion.options import MIN_ROSETTES
from eigentwin.methods.fusion.prediction import FieldPredictor

LEAVE_ONE_OUT = "one gauge"
HOT_SPOT_DRAWS = 1000
MIRROR_TOLERANCE = 0.002
"""Gauges are mirror images within this fraction of the structure's largest extent."""


def build_cross_validation_schemes(domain: Domain, readings: np.ndarray) -> dict[str, list[np.ndarray]]:
    """Return the gauge indices of each fold, by scheme: single rosettes, rows, and sets of mirror images."""
    gauges = domain.gauges
    points = domain.mesh.points
    rosettes = gauges.rosettes[readings[gauges.stresses] > 0]
    rows = np.array([gauges.sites[index].row for index in rosettes])
    same_fold = {LEAVE_ONE_OUT: np.eye(len(rosettes), dtype=bool), "a row": rows[:, None] == rows}
    centred = gauges.positions[rosettes] - discrepancy.compute_centre(points)
    mirror_axes = discrepancy.find_mirror_axes(points)
    for axes in [[axis] for axis in mirror_axes] + ([mirror_axes] if len(mirror_axes) > 1 else []):
        reflected = np.where(np.isin(np.arange(3), axes), abs(centred), centred)
        name = f"a gauge and its mirror image in {' and '.join('xyz'[axis] for axis in axes)}"
        same_fold[name] = cdist(reflected, reflected) < MIRROR_TOLERANCE * np.ptp(points, axis=0).max()
    schemes = {}
    for name, matrix in same_fold.items():
        folds = [rosettes[mask] for mask in np.unique(matrix, axis=0)]
        if name == LEAVE_ONE_OUT or 1 < max(map(len, folds)) <= len(rosettes) - MIN_ROSETTES:
            schemes[name] = folds
    return schemes


def predict_out_of_fold(fuser: Fuser, readings: np.ndarray, folds: Sequence[np.ndarray]) -> np.ndarray:
    """Return each gauge's von Mises stress (gauges,) as predicted without its fold, or NaN if it has none."""
    gauges = fuser.gauges
    training_readings = np.array(
        [np.where(np.isin(gauges.site_of, fold), np.nan, readings) for fold in folds]
    )
    stresses = fuser.estimate_stresses(training_readings, fuser.domain.gauge_slice)
    predicted = np.full(len(gauges.sites), np.nan)
    for fold, stress in zip(folds, stresses, strict=True):
        predicted[fold] = stress[fold]
    return predicted


def compute_accuracy(fuser: Fuser, readings: np.ndarray, folds: Sequence[np.ndarray]) -> float:
    """Return one minus the mean relative error of the left-out rosettes (Xu et al., 2023, Eq. 11)."""
    predicted = predict_out_of_fold(fuser, readings, folds)[fuser.gauges.rosettes]
    return float(1 - np.nanmean(abs(predicted / readings[fuser.gauges.stresses] - 1)))


def score_fields(
    fuser: Fuser,
    predictor: FieldPredictor,
    readings: np.ndarray,
    truths: np.ndarray,
    true_hot_spots: np.ndarray | None = None,
) -> dict[str, float]:
    """Return the mean errors and coverages over the cases of `readings` (cases, readings).

    A field's error is the norm of its difference from `truths` (cases, points), relative to their norm.
    `skill` is the fraction by which the summed norm of that difference is below the nominal field's.
    `true_hot_spots` (cases,) defaults to the highest averaged value of `truths`.
    """
    domain = fuser.domain
    if true_hot_spots is None:
        true_hot_spots = (predictor.averaging @ truths.T).max(axis=0)
    scores: dict[str, np.ndarray] = {}
    if isinstance(fuser, ConditionedEnsemble):
        stresses, hot_spots, scores = _score_intervals(fuser, predictor, readings, truths, true_hot_spots)
    else:
        stresses = fuser.estimate_stresses(readings, domain.mesh_slice)
        hot_spots = (predictor.averaging @ stresses.T).max(axis=0)
    errors = np.linalg.norm(stresses - truths, axis=1)
    nominal_errors = np.linalg.norm(domain.nominal_mises[domain.mesh_slice] - truths, axis=1)
    scores = {
        "field_error": errors / np.linalg.norm(truths, axis=1),
        "hot_spot_error": abs(hot_spots / true_hot_spots - 1),
        **scores,
        "skill": 1 - errors.sum() / max(nominal_errors.sum(), 1e-300),
    }
    is_gauged = np.isin(domain.mesh.face, domain.gauge_faces)
    if not is_gauged.all():
        face_errors = np.linalg.norm((stresses - truths)[:, is_gauged], axis=1)
        scores["gauged_face_error"] = face_errors / np.linalg.norm(truths[:, is_gauged], axis=1)
    return {name: float(np.mean(values)) for name, values in scores.items()}


def _score_intervals(
    ensemble: ConditionedEnsemble,
    predictor: FieldPredictor,
    readings: np.ndarray,
    truths: np.ndarray,
    true_hot_spots: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, dict[str, np.ndarray]]:
    """Return the fields (cases, points), the hot spots (cases,), and each case's interval scores."""
    normals = predictor.sample_normals(HOT_SPOT_DRAWS, 0)
    stresses = np.empty(truths.shape, np.float32)
    hot_spots = np.empty(len(truths))
    scores = {
        name: np.empty(len(truths)) for name in ("coverage_90", "hot_spot_coverage_90", "interval_width")
    }
    for index, truth in enumerate(truths):
        posterior = ensemble.condition(readings[index])
        field = ensemble.compute_field(posterior, ensemble.domain.mesh_slice)
        lower, upper = field.compute_interval()
        spot = predictor.estimate_hot_spot(field, posterior, normals)
        stresses[index] = field.stress
        hot_spots[index] = spot["von_mises_pa"]
        scores["coverage_90"][index] = np.mean((lower <= truth) & (truth <= upper))
        scores["hot_spot_coverage_90"][index] = spot["lower_pa"] <= true_hot_spots[index] <= spot["upper_pa"]
        scores["interval_width"][index] = np.linalg.norm(upper - field.stress) / np.linalg.norm(field.stress)
    return stresses, hot_spots, scores
