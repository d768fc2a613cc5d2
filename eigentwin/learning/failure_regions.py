"""Whether failed solves depend on the parameters, and in which regions they cluster."""

from itertools import combinations
from typing import NamedTuple

import numpy as np

from eigentwin.platform.failure_map import FailureMap, FailureRegions, ReferenceReadings, compute_ranks
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.method import Cases

BIN_COUNT = 5
PERMUTATIONS = 499
SIGNIFICANCE = 0.01
MAX_PAIRED_PARAMETERS = 10
"""Up to this many parameters, pairs are tested too: a diagonal band shows in neither parameter alone."""
MAX_TESTED_FAILURES = 400

MAX_ROWS_PER_CLASS = 2000
"""The most solved rows, and the most failed ones, that a map stores."""
MAX_READING_COLUMNS = 512
QUANTILE_LEVELS = 65
CANDIDATE_PARAMETERS = 8
MAX_COORDINATES = 4
"""Nearest neighbours among a few thousand rows resolve no more dimensions."""
MIN_IMPROVEMENT = 0.05
"""The relative fall of the Brier score for which a further coordinate is taken."""
MIN_NEIGHBOURS = 10
NEIGHBOURHOOD_FRACTION = 0.1
"""Of the rows, with one coordinate: 5 % of the prior to either side. With n it is divided by n²."""
CLUSTER_SIGNIFICANCE = 0.001
"""The probability with which scattered failures alone mark a row as near a region."""


class Dependence(NamedTuple):
    """`ranking` lists the parameters' indices, the one that says most about failure first."""

    ranking: list[int]
    p_value: float

    @property
    def significant(self) -> bool:
        return self.p_value <= SIGNIFICANCE


def assign_bins(x: np.ndarray) -> np.ndarray:
    """Return the quantile bin, from 0 to `BIN_COUNT` - 1, of each value of `x` (rows, parameters)."""
    edges = np.quantile(x, np.linspace(0, 1, BIN_COUNT + 1), axis=0)
    return (x[:, None] > edges[1:-1]).sum(axis=1)


def measure_dependence(bins: np.ndarray, failed: np.ndarray) -> Dependence:
    """Test whether `failed` (rows,) depends on `bins` (rows, parameters). Both outcomes must occur.

    This is a permutation test of the largest standardised Pearson statistic over the parameters and their
    pairs, which allows for testing many (Westfall and Young's max-T).
    """
    rng = np.random.default_rng(0)
    parameter_count = bins.shape[1]
    subsets: list[tuple[int, ...]] = [(index,) for index in range(parameter_count)]
    if parameter_count <= MAX_PAIRED_PARAMETERS:
        subsets += combinations(range(parameter_count), 2)
    cells = np.column_stack([bins[:, subset[0]] * BIN_COUNT + bins[:, subset[-1]] for subset in subsets])
    cells += BIN_COUNT**2 * np.arange(len(subsets))
    minority_mask = failed if failed.mean() <= 0.5 else ~failed
    minority_rows = rng.permutation(np.flatnonzero(minority_mask))[:MAX_TESTED_FAILURES]

    def count_cells(rows: np.ndarray | slice) -> np.ndarray:
        counts = np.bincount(cells[rows].ravel(), minlength=BIN_COUNT**2 * len(subsets))
        return counts.reshape(len(subsets), -1)

    expected = count_cells(slice(None)) * len(minority_rows) / len(cells)
    dof = np.maximum((expected > 0).sum(axis=1) - 1, 1)

    def compute_statistics(rows: np.ndarray) -> np.ndarray:
        pearson = ((count_cells(rows) - expected) ** 2 / np.maximum(expected, 1e-300)).sum(axis=1)
        return (pearson - dof) / np.sqrt(2 * dof)

    observed = compute_statistics(minority_rows)
    null_maxima = np.array(
        [
            compute_statistics(rng.choice(len(cells), len(minority_rows), replace=False)).max()
            for _ in range(PERMUTATIONS)
        ]
    )
    ranked_subsets = (sorted(subsets[i], key=lambda index: -observed[index]) for i in np.argsort(-observed))
    ranking = list(dict.fromkeys(index for subset in ranked_subsets for index in subset))
    return Dependence(ranking, (1 + int(np.sum(null_maxima >= observed.max()))) / (1 + PERMUTATIONS))


def fit_failure_map(x: np.ndarray, failed: np.ndarray, solved: Cases, instrument: Instrument) -> FailureMap:
    """Return the map of the design's rows `x` (rows, parameters), of which `failed` (rows,) marks some.

    `solved` provides the reference readings.
    """
    if failed.all() or not failed.any():
        return FailureMap()
    dependence = measure_dependence(assign_bins(x), failed)
    if not dependence.significant:
        return FailureMap()
    regions = _fit_regions(x, failed, dependence.ranking[:CANDIDATE_PARAMETERS])
    return FailureMap(regions, _build_reference(regions, solved, instrument))


def _fit_regions(x: np.ndarray, failed: np.ndarray, candidates: list[int]) -> FailureRegions:
    """Mark the rows whose nearest neighbours hold more failures than the background rate explains."""
    from scipy.stats import binom

    rng = np.random.default_rng(0)
    quantiles = np.quantile(x, np.linspace(0, 1, QUANTILE_LEVELS), axis=0)
    class_rows = [rng.permutation(np.flatnonzero(mask))[:MAX_ROWS_PER_CLASS] for mask in (failed, ~failed)]
    rows = rng.permutation(np.concatenate(class_rows))
    ranks = compute_ranks(x[rows], quantiles)
    failed = failed[rows]
    projection = _select_coordinates(ranks, failed, candidates)
    points = ranks @ projection
    neighbour_count = int(NEIGHBOURHOOD_FRACTION * len(rows) / projection.shape[1] ** 2)
    neighbours = _find_neighbours(points, max(neighbour_count, MIN_NEIGHBOURS))
    failure_counts = failed[neighbours].sum(axis=1)
    background_rate = max(np.median(failure_counts[~failed]) / neighbours.shape[1], 1 / len(rows))
    p_values = binom.sf(failure_counts - 1, neighbours.shape[1], background_rate)
    near_mask = (p_values <= CLUSTER_SIGNIFICANCE) | (failure_counts > neighbours.shape[1] / 2)
    indices = np.flatnonzero(projection.any(axis=1))
    return FailureRegions(indices, quantiles[:, indices], projection[indices], points, near_mask)


def _select_coordinates(ranks: np.ndarray, failed: np.ndarray, candidates: list[int]) -> np.ndarray:
    """Return the projection (parameters, coordinates) that predicts `failed` best, by forward selection.

    The candidates are single parameters and the linear discriminant, which catches a sum of many.
    """
    directions = list(np.eye(ranks.shape[1])[candidates])
    difference = ranks[failed].mean(axis=0) - ranks[~failed].mean(axis=0)
    standard_error = ranks.std(axis=0) * np.sqrt(1 / failed.sum() + 1 / (~failed).sum())
    discriminant = np.where(np.abs(difference) > 3 * standard_error, difference, 0)
    if np.count_nonzero(discriminant) > 1:
        directions.append(discriminant / np.linalg.norm(discriminant))
    score, selected = _add_coordinates(ranks, failed, [], directions)
    if len(candidates) > 1:  # a diagonal band shows in no single coordinate
        pair_score, pair_selected = _add_coordinates(ranks, failed, directions[:2], directions[2:])
        if pair_score < (1 - MIN_IMPROVEMENT) * score:
            selected = pair_selected
    return np.transpose(selected)


def _add_coordinates(
    ranks: np.ndarray, failed: np.ndarray, initial: list[np.ndarray], directions: list[np.ndarray]
) -> tuple[float, list[np.ndarray]]:
    """Add `directions` to `initial` while the Brier score falls, and return it with the selection."""
    selected = list(initial)
    remaining = list(directions)
    best_score = _score_coordinates(ranks @ np.transpose(selected), failed) if selected else np.inf
    while remaining and len(selected) < MAX_COORDINATES:
        scores = [_score_coordinates(ranks @ np.transpose([*selected, d]), failed) for d in remaining]
        if min(scores) >= (1 - MIN_IMPROVEMENT) * best_score:
            break
        best_score = min(scores)
        selected.append(remaining.pop(int(np.argmin(scores))))
    return best_score, selected


def _score_coordinates(points: np.ndarray, failed: np.ndarray) -> float:
    """Return the leave-one-out Brier score of predicting `failed` from the nearest neighbours."""
    neighbours = _find_neighbours(points, MIN_NEIGHBOURS + 1)
    is_other_point = neighbours != np.arange(len(points))[:, None]
    return float(np.mean((failed[neighbours].mean(axis=1, where=is_other_point) - failed) ** 2))


def _find_neighbours(points: np.ndarray, count: int) -> np.ndarray:
    from scipy.spatial import KDTree

    return np.asarray(KDTree(points).query(points, min(count, len(points)))[1])


def _build_reference(regions: FailureRegions, solved: Cases, instrument: Instrument) -> ReferenceReadings:
    simulated_rows = np.flatnonzero(np.isfinite(solved.x).all(axis=1))  # labelled measurements have NaN
    rows = np.sort(np.random.default_rng(0).permutation(simulated_rows)[:MAX_ROWS_PER_CLASS])
    clean = instrument.align(solved.clean[rows])
    columns = np.unique(np.linspace(0, clean.shape[1] - 1, MAX_READING_COLUMNS).round().astype(int))
    noise_variance = np.mean(instrument.deviation(clean)[:, columns].astype(float) ** 2, axis=0)
    values = clean[:, columns].astype(float)
    scales = np.sqrt(values.var(axis=0) + noise_variance)
    scales[scales == 0] = np.inf  # a constant reading locates nothing
    near_mask = regions.find_near(solved.x[rows][:, regions.parameter_indices])
    return ReferenceReadings(columns, scales, (values / scales).astype(np.float32), near_mask)
