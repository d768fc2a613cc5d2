"""Means of piecewise linear functions over intervals whose ends need not be nodes."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import block_diag, csr_array


def compute_interval_weights(nodes: np.ndarray, start: ArrayLike, end: ArrayLike) -> np.ndarray:
    """Return the weights (..., nodes) that map nodal values to their mean over each interval [start, end].

    They are also the consistent nodal loads of a unit force distributed uniformly over the interval.
    """
    lower = np.clip(np.asarray(start)[..., None], nodes[:-1], nodes[1:])
    upper = np.clip(np.asarray(end)[..., None], nodes[:-1], nodes[1:])
    overlap_fraction = (upper - lower) / (upper - lower).sum(axis=-1, keepdims=True)
    local_midpoint = ((lower + upper) / 2 - nodes[:-1]) / np.diff(nodes)
    weights = np.zeros((*overlap_fraction.shape[:-1], len(nodes)))
    weights[..., :-1] = overlap_fraction * (1 - local_midpoint)
    weights[..., 1:] += overlap_fraction * local_midpoint
    return weights


def build_line_averaging(points: np.ndarray, line: np.ndarray, length: float) -> csr_array:
    """Return the matrix (points, points) that averages a field over `length` along each line of points.

    Near the end of a line, the interval keeps its length and moves inwards. A shorter line is averaged whole.
    The mean converges with the mesh even where the stress at a corner is singular (Neuber's line method).

    Args:
        points: (points, 3), in order along each line.
        line: (points,), the index of each point's line.
    """
    order = np.argsort(line, kind="stable")
    blocks = []
    for members in np.split(order, np.flatnonzero(np.diff(line[order])) + 1):
        arc_length = np.r_[0, np.linalg.norm(np.diff(points[members], axis=0), axis=1).cumsum()]
        start = np.clip(arc_length - length / 2, 0, max(arc_length[-1] - length, 0))
        weights = (
            compute_interval_weights(arc_length, start, start + length)
            if arc_length[-1]
            else np.eye(len(members))
        )
        blocks.append(csr_array(weights))
    inverse_order = np.argsort(order)
    return block_diag(blocks, format="csr")[inverse_order][:, inverse_order]
