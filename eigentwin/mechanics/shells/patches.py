"""Nodes and quadrilaterals from structured grids of points."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.platform.errors import InputError

COINCIDENCE_TOLERANCE = 1e-8  # relative to the model's size: well above rounding, and far below any element


def grid(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Array:
    """Return a flat patch (rows, columns, 3) from two coordinate vectors and one constant coordinate.

    Its normal is the cross product of the first varying axis and the second.
    """
    return np.stack(np.meshgrid(x, y, z, indexing="ij"), axis=-1).squeeze().astype(float)


def build_quadrilaterals(node_indices: Index) -> Index:
    """Return the connectivity (elements, 4), in row-major order, of a grid of nodes (rows, columns)."""
    corners = (node_indices[:-1, :-1], node_indices[1:, :-1], node_indices[1:, 1:], node_indices[:-1, 1:])
    return np.stack(corners, axis=-1).reshape(-1, 4)


def join(patches: Sequence[Array]) -> tuple[Array, Index, Index]:
    """Merge the coincident points of `patches`, which are (rows, columns, 3) each.

    Returns:
        The nodes (nodes, 3), the connectivity (elements, 4) and each element's patch index (elements,).
        Elements are ordered by patch, then by row. A normal is the cross product of the directions of
        increasing row index and increasing column index.
    """
    patch_quads = []
    point_count = 0
    for index, patch in enumerate(patches):
        if patch.ndim != 3 or patch.shape[2] != 3 or min(patch.shape) < 2:
            raise InputError(
                f"Patch {index} must be a grid of at least 2 × 2 × 3 numbers; got shape {patch.shape}."
            )
        if not np.isfinite(patch).all():
            raise InputError(
                f"Patch {index} must have finite coordinates; got {patch[~np.isfinite(patch)][0]}."
            )
        point_indices = point_count + np.arange(patch.size // 3).reshape(patch.shape[:2])
        patch_quads.append(build_quadrilaterals(point_indices))
        point_count += point_indices.size
    points = np.concatenate([patch.reshape(-1, 3) for patch in patches])
    tolerance = COINCIDENCE_TOLERANCE * np.ptp(points, axis=0).max()
    pairs = KDTree(points).query_pairs(tolerance, output_type="ndarray")
    coincidence = coo_array((np.ones(len(pairs)), pairs.T), shape=(point_count, point_count))
    _, node_index = connected_components(coincidence)
    nodes = points[np.unique(node_index, return_index=True)[1]]
    patch_index = np.repeat(np.arange(len(patches)), [len(quads) for quads in patch_quads])
    return nodes, node_index[np.concatenate(patch_quads)].astype(np.int64), patch_index
