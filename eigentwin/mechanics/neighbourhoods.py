"""Interpolation, smoothing and averaging of fields on scattered points."""

import numpy as np
from scipy.sparse import csr_array
from scipy.spatial import KDTree

from eigentwin.platform.errors import InputError

MAX_PAIRS = 50_000_000  # nonzeros of an averaging matrix, to bound its memory
_CHUNK_POINTS = 20_000  # bounds the temporary arrays of the plane fits
_PROBE_POINTS = 1000  # the subsample that estimates the number of pairs
_OPPOSITE_COSINE = -0.5  # normals more than 120° apart belong to opposite faces of a wall


def compute_plane_weights(offsets: np.ndarray, importance: np.ndarray, cutoff: float) -> np.ndarray:
    """Return the weights (..., neighbours) that evaluate a weighted least-squares plane at a target point.

    Args:
        offsets: (..., neighbours, 3), the neighbours' positions relative to the target.
        importance: (..., neighbours), the least-squares weights.
        cutoff: the plane has zero gradient along a direction in which the variance of `offsets` is below
            `cutoff` times the largest.
    """
    normalised = importance / importance.sum(axis=-1, keepdims=True)
    centroid = normalised[..., None, :] @ offsets
    weighted = (offsets - centroid) * normalised[..., None]
    precision = np.linalg.pinv(weighted.swapaxes(-1, -2) @ (offsets - centroid), cutoff, hermitian=True)
    return normalised - (weighted @ precision @ centroid.swapaxes(-1, -2))[..., 0]


def build_plane_smoothing(points: np.ndarray, count: int) -> csr_array:
    """Return the matrix (points, points) that smooths a field by a plane fit to `count` nearest points."""
    count = min(count, len(points))
    neighbours = KDTree(points).query(points, count)[1]
    weights = [
        compute_plane_weights(points[neighbours[chunk]] - points[chunk, None], np.ones(count), 1e-8)
        for chunk in np.array_split(np.arange(len(points)), 1 + len(points) // _CHUNK_POINTS)
    ]
    indptr = count * np.arange(len(points) + 1)
    return csr_array((np.concatenate(weights).ravel(), neighbours.ravel(), indptr), shape=(len(points),) * 2)


def build_ball_averaging(points: np.ndarray, normals: np.ndarray, diameter: float) -> csr_array:
    """Return the matrix (points, points) that averages a field over a ball of `diameter` about each point.

    Surface points are averaged only with surface points, and never with the opposite face of a wall.

    Args:
        normals: (points, 3), scaled by each point's tributary area, and zero for interior points.
    """
    tree = KDTree(points)
    probes = points[:: 1 + len(points) // _PROBE_POINTS]
    pair_count = tree.query_ball_point(probes, diameter / 2, return_length=True).mean() * len(points)
    if pair_count > MAX_PAIRS:
        raise InputError(
            f"method.hot_spot_length_m: {diameter:g} m spans about {pair_count:,.0f} pairs of points, and "
            f"the limit is {MAX_PAIRS:,}. Shorten it."
        )
    areas = np.linalg.norm(normals, axis=1)
    pairs = tree.query_pairs(diameter / 2, output_type="ndarray")
    first, second = pairs.T
    alignment = np.einsum("pm,pm->p", normals[first], normals[second])
    same_face = alignment >= _OPPOSITE_COSINE * areas[first] * areas[second]
    first, second = pairs[same_face & ((areas[first] > 0) == (areas[second] > 0))].T
    diagonal = np.arange(len(points))
    rows = np.r_[diagonal, first, second]
    columns = np.r_[diagonal, second, first]
    weights = np.where(areas > 0, areas, 1)[columns]
    return csr_array((weights / np.bincount(rows, weights)[rows], (rows, columns)))
