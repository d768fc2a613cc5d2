"""Akima's spline (Journal of the ACM 17, 1970) through equidistant nodes, vectorised over many curves."""

import numpy as np

from eigentwin.mechanics.arrays import Array

_COLLINEAR_TOLERANCE = 1e-9  # as in SciPy: below this relative change of slope, adjacent secants are averaged


class Akima:
    """Splines with `nodes` nodes from 0 to 1, evaluated at `points`. Equal to SciPy's Akima1DInterpolator.

    >>> Akima(5, np.array([0.125]))(np.arange(5.0))
    array([0.5])
    """

    def __init__(self, nodes: int, points: Array) -> None:
        interval = np.minimum((points * (nodes - 1)).astype(int), nodes - 2)
        t = points * (nodes - 1) - interval
        column = np.arange(len(points))
        # The cubic Hermite basis: rows for the nodal values, then rows for the nodal derivatives.
        self._basis = np.zeros((2 * nodes, len(points)))
        self._basis[interval, column] = (1 + 2 * t) * (1 - t) ** 2
        self._basis[interval + 1, column] = t**2 * (3 - 2 * t)
        self._basis[nodes + interval, column] = t * (1 - t) ** 2
        self._basis[nodes + interval + 1, column] = t**2 * (t - 1)

    def __call__(self, values: Array) -> Array:
        """Interpolate nodal `values` (..., nodes) to (..., points)."""
        return np.concatenate([values, _estimate_derivatives(values)], axis=-1) @ self._basis


def _estimate_derivatives(values: Array) -> Array:
    """Return Akima's nodal derivatives (..., nodes), with two secants extrapolated beyond each end."""
    secants = np.diff(values)
    for _ in range(2):
        left = 2 * secants[..., :1] - secants[..., 1:2]
        right = 2 * secants[..., -1:] - secants[..., -2:-1]
        secants = np.concatenate([left, secants, right], axis=-1)
    changes = abs(np.diff(secants))
    total = changes[..., :-2] + changes[..., 2:]
    defined = total > _COLLINEAR_TOLERANCE * total.max(axis=-1, keepdims=True)
    weight = np.divide(changes[..., :-2], total, out=np.full_like(total, 0.5), where=defined)
    return secants[..., 1:-2] + weight * (secants[..., 2:-1] - secants[..., 1:-2])
