"""Summaries of posterior draws: intervals, peaks, and whether the measurement informs a result."""

from collections.abc import Collection
from itertools import pairwise
from typing import Any

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.special import ndtr, ndtri

from eigentwin.methods.updating.fitted_model import FittedUpdating
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.methods.updating.quantiles import compute_quantiles
from eigentwin.methods.updating.targets import QUANTILES
from eigentwin.platform.parameters import EDGE

INFORMED_STD_RATIO = 0.8
"""A result is informed when its posterior standard deviation is below this fraction of its prior's."""
_VERSION_1_INFORMED_STD_RATIO = 0.9
_INFORMED_DISTANCE = 0.5
"""Or when its histogram over the prior's quintiles is this far from flat, summed over the quintiles."""
_UNBOUNDED_EDGE_RATE = 0.01
_PEAK_BINS = 64
_PEAK_BANDWIDTH = 1.5
_MAX_VALLEY_RATIO = 0.25
"""Two peaks are separate if the density between them falls below this fraction of the lower one."""
_MIN_PEAK_PROBABILITY = 0.05
_MIN_PEAK_DRAWS = 20
_DOMINANT_PEAK_PROBABILITY = 0.75
"""The median is reported only if one peak has this probability, so that it lies well inside that peak."""
_LEVELS = (0.05, 0.5, 0.95)


def summarise_draws(draws: np.ndarray, prior: np.ndarray, version: int) -> dict[str, Any]:
    """Summarise each column of `draws`. `prior` is as in `FittedUpdating.prior_summaries`."""
    low, median, high = compute_quantiles(draws, _LEVELS)
    std = draws.std(axis=0)
    ratio = INFORMED_STD_RATIO if version > 1 else _VERSION_1_INFORMED_STD_RATIO
    columns = {"mean": draws.mean(axis=0), "std": std, "median": median, "low": low, "high": high}
    columns |= {"prior_low": prior[0], "prior_high": prior[1], "informed": std < ratio * prior[2]}
    return {name: values.tolist() for name, values in columns.items()}


def summarise_targets(
    method: FittedUpdating, t: np.ndarray, beyond_bound: Collection[str]
) -> dict[str, dict[str, Any]]:
    """Summarise the standardised draws `t` (draws, targets), by target name."""
    space = method.space
    version = method.metadata.version
    values = space.restore(t)
    summary = summarise_draws(values, method.prior_summaries[0], version)
    conditional = t / space.compute_conditional_std(t)
    # Each draw's quantile in its prior, given the draw's scale parameter, is uniform if nothing was learnt.
    quantiles = np.where(space.bounded, (t / EDGE + 1) / 2, ndtr(conditional))
    for name, prior_quantiles in method.targets.quantiles.items():
        index = space.names.index(name)
        quantiles[:, index] = np.searchsorted(prior_quantiles, values[:, index]) / QUANTILES
    quintiles = np.minimum((5 * quantiles).astype(int), 4)
    distance = sum(np.abs(np.mean(quintiles == quintile, axis=0) - 0.2) for quintile in range(5))
    if version == 1:
        is_informed = (distance > 0.3 + 2 / np.sqrt(len(t))) | (
            quantiles.std(axis=0) * np.sqrt(12) < _VERSION_1_INFORMED_STD_RATIO
        )
        is_at_edge = _find_version_1_edges(t, space.bounded, summary)
    else:
        is_narrower = conditional.std(axis=0) * (1 + 1 / np.sqrt(len(t))) < INFORMED_STD_RATIO
        is_informed = is_narrower | (distance > _INFORMED_DISTANCE + 2 / np.sqrt(len(t)))
        limit = -ndtri(_UNBOUNDED_EDGE_RATE / 2 / max(1, np.sum(~space.bounded)))
        is_in_tail = np.abs(compute_quantiles(conditional, [0.5])[0]) > limit
        is_at_edge = np.where(space.bounded, np.isin(space.names, list(beyond_bound)), is_in_tail)
    parameters = {}
    for index, name in enumerate(space.names):
        parameter = {key: column[index] for key, column in summary.items()}
        peaks = find_peaks(t[:, index], values[:, index]) if is_informed[index] else []
        if peaks and version > 1:
            parameter["mean"] = None
            if max(peak["probability"] for peak in peaks) < _DOMINANT_PEAK_PROBABILITY:
                parameter["median"] = None
        flags = {"informed": bool(is_informed[index]), "at_edge": bool(is_at_edge[index])}
        parameters[name] = parameter | flags | {"unit": space.priors[name].unit, "peaks": peaks}
    return parameters


def _find_version_1_edges(t: np.ndarray, bounded: np.ndarray, summary: dict[str, Any]) -> np.ndarray:
    """Mark the narrow posteriors that have a tenth of their mass in the outermost twentieth of the prior."""
    outermost = np.maximum((t > 0.9 * EDGE).mean(axis=0), (t < -0.9 * EDGE).mean(axis=0))
    is_near = (t.std(axis=0) < 0.5) & (EDGE - np.abs(t.mean(axis=0)) < 3 * t.std(axis=0))
    is_outside = np.less(summary["high"], summary["prior_low"]) | np.greater(
        summary["low"], summary["prior_high"]
    )
    return np.where(bounded, (outermost > 0.1) & is_near, is_outside)


def find_peaks(t: np.ndarray, values: np.ndarray) -> list[dict[str, float]]:
    """Return the `probability`, `median`, `low` and `high` of each peak, or nothing if there is only one.

    The draws `t` are split at the deepest valley of their smoothed histogram, and each side is split again.
    `values` are the same draws in the parameter's unit.
    """
    min_count = max(_MIN_PEAK_DRAWS, _MIN_PEAK_PROBABILITY * len(t))

    def find_valleys(draws: np.ndarray) -> list[float]:
        low, high = compute_quantiles(draws, [0.01, 0.99])
        if len(draws) < 2 * min_count or high <= low:
            return []
        counts, edges = np.histogram(draws, _PEAK_BINS, (low, high))
        # Repeated draws carry no more information than one, so they widen the kernel as few draws do.
        bandwidth = _PEAK_BANDWIDTH * max(1, 400 / len(np.unique(draws))) ** 0.5
        density = gaussian_filter1d(counts.astype(float), bandwidth)
        lower_peak = np.minimum(np.maximum.accumulate(density), np.maximum.accumulate(density[::-1])[::-1])
        below = counts.cumsum()
        is_eligible = np.minimum(below, counts.sum() - below) >= min_count
        ratio = np.where(is_eligible, density / np.maximum(lower_peak, 1e-300), 1)
        if ratio.min() > _MAX_VALLEY_RATIO:
            return []
        valley = edges[ratio.argmin() + 1]
        return [*find_valleys(draws[draws < valley]), valley, *find_valleys(draws[draws >= valley])]

    if not (valleys := find_valleys(t)):
        return []
    parts = [values[(start <= t) & (t < stop)] for start, stop in pairwise([-np.inf, *valleys, np.inf])]
    return [{"probability": len(part) / len(t)} | _summarise_interval(part) for part in parts]


def summarise_model_error(
    error_model: ErrorModel, readings: np.ndarray, levels: np.ndarray
) -> dict[str, dict[str, float]]:
    """Return each measured kind's model error beside its stated `noise`, as fractions of the readings."""
    noise_std, reference = (values[0] for values in error_model.compute_scales(readings[None]))
    sizes = error_model.get_sizes(levels)
    summary = {}
    for kind, name in enumerate(error_model.kind_names):
        columns = (error_model.kinds == kind) & ~np.isnan(readings)
        if name and columns.any():
            noise = float(np.median(noise_std[columns] / reference[columns]))
            summary[name] = _summarise_interval(sizes[:, kind]) | {"noise": noise}
    return summary


def _summarise_interval(values: np.ndarray) -> dict[str, float]:
    return dict(zip(("low", "median", "high"), np.quantile(values, _LEVELS).tolist(), strict=True))
