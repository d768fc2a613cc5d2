"""Responses between the rows of a full factorial grid: a spline through them, and the spline's own error.

No row of a grid says how well the values between its levels are known. So each inner level is left out in
turn and predicted from the others, across twice the spacing. A solve scatters by those misses, which
overstate the error of the whole spline.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

MIN_LEVELS = 4
"""With three, the middle of an S-shaped response lies on the line between its ends, and looks exact."""
MAX_RELATIVE_ERROR = 0.25
"""Past this fraction of its spread, a response is too rough for the grid."""


def find_levels(x: np.ndarray) -> list[np.ndarray] | None:
    """Return each parameter's values, if rows (rows, parameters) hold every combination of them."""
    levels = [np.unique(values) for values in x.T]
    return levels if math.prod(map(len, levels)) == len(np.unique(x, axis=0)) else None


class Grid:
    """A tensor-product cubic spline through a full factorial grid, with its leave-one-out error."""

    def __init__(self, x: np.ndarray, arrays: Mapping[str, np.ndarray]) -> None:
        """x: (rows, parameters), every combination once. arrays: (rows, ...) for each response."""
        from scipy.interpolate import NdBSpline

        levels = [np.unique(values) for values in x.T]
        order = np.lexsort(x.T[::-1])
        self._logarithmic = np.array(
            [v[0] > 0 and _measure_unevenness(np.log(v)) < _measure_unevenness(v) for v in levels]
        )
        self._levels = [np.unique(values) for values in self._scale_parameters(x).T]
        self._layout = {name: values.shape[1:] for name, values in arrays.items()}
        parts = [_align_shapes(v) if name.endswith("_shapes") else v for name, v in arrays.items()]
        flat = np.hstack([values.reshape(len(x), -1) for values in parts])
        self._values = coefficients = flat[order].reshape(*map(len, levels), -1)
        knots = []
        for axis, axis_levels in enumerate(self._levels):
            spline = _fit_spline(axis_levels, coefficients, axis)
            knots.append(spline.t)
            coefficients = np.moveaxis(spline.c, 0, axis)
        self._spline = NdBSpline(tuple(knots), coefficients, 3)
        self._loo_residuals = [self._compute_loo_residuals(axis) for axis in range(len(levels))]

    def __call__(self, x: np.ndarray, seeds: np.ndarray) -> dict[str, np.ndarray]:
        """Return the responses, with an error that vanishes on the levels and is largest midway between
        them.
        """
        scaled = self._scale_parameters(x)
        positions = np.column_stack(
            [
                np.interp(p, levels, np.arange(len(levels)))
                for p, levels in zip(scaled.T, self._levels, strict=True)
            ]
        )
        generators = [np.random.default_rng(seed) for seed in seeds.tolist()]
        sides = np.reshape([rng.random(x.shape[1]) for rng in generators], x.shape)
        normal_draws = np.reshape([rng.standard_normal(x.shape[1]) for rng in generators], x.shape)
        corners = np.floor(positions + sides).astype(int)
        values = self._spline(scaled)
        for axis, residuals in enumerate(self._loo_residuals):
            size = normal_draws[:, axis] * np.sin(np.pi * (positions[:, axis] % 1))
            values += size[:, None] * residuals[tuple(corners.T)]
        return self._unpack_responses(values)

    def compute_relative_errors(self) -> dict[str, np.ndarray]:
        """Return, per response, (parameters,): the largest RMS leave-one-out error over the response's
        std.
        """
        values = self._values.reshape(-1, self._values.shape[-1])
        stds = self._unpack_responses(values.std(axis=0)[None])
        rms_errors = self._unpack_responses(
            np.sqrt([(m**2).reshape(values.shape).mean(axis=0) for m in self._loo_residuals])
        )
        largest = self._unpack_responses(np.abs(values).max(axis=0)[None])
        fractions = {}
        for name, size in rms_errors.items():  # a value that hardly moves has only its rounding to miss
            floor = 0.01 * largest[name].max() if name.endswith("_shapes") else 1e-3 * largest[name]
            fraction = size / np.maximum(stds[name], floor + 1e-300)
            fractions[name] = fraction.reshape(len(size), -1).max(axis=1)
        return fractions

    def _compute_loo_residuals(self, axis: int) -> np.ndarray:
        """Return how far each value lies from a spline without its level.

        The ends take their neighbours' misses.
        """
        levels = self._levels[axis]
        residuals = []
        for level in range(1, len(levels) - 1):
            spline = _fit_spline(np.delete(levels, level), np.delete(self._values, level, axis), axis)
            residuals.append(self._values.take(level, axis) - spline(levels[level]))
        return np.stack([residuals[0], *residuals, residuals[-1]], axis)

    def _scale_parameters(self, x: np.ndarray) -> np.ndarray:
        return np.asarray(np.log(x, out=np.array(x, dtype=float), where=self._logarithmic))

    def _unpack_responses(self, flat: np.ndarray) -> dict[str, np.ndarray]:
        parts = np.split(flat, np.cumsum([math.prod(shape) for shape in self._layout.values()])[:-1], axis=1)
        return {
            n: p.reshape(len(p), *shape) for (n, shape), p in zip(self._layout.items(), parts, strict=True)
        }


def _fit_spline(levels: np.ndarray, values: np.ndarray, axis: int) -> Any:
    from scipy.interpolate import make_interp_spline

    return make_interp_spline(levels, values, min(3, len(levels) - 1), axis=axis)


def _measure_unevenness(levels: np.ndarray) -> float:
    return float(np.ptp(np.diff(levels)) / np.ptp(levels))


def _align_shapes(shapes: np.ndarray) -> np.ndarray:
    """Return (rows, modes, ...) of one length and sign, since a solver picks those again in each solve."""
    flat = shapes.reshape(*shapes.shape[:2], -1)
    flat = flat / np.maximum(np.linalg.norm(flat, axis=2, keepdims=True), 1e-300)
    typical = np.linalg.svd(flat.swapaxes(0, 1), full_matrices=False)[2][:, 0]
    return np.asarray(flat * np.copysign(1, np.vecdot(flat, typical))[..., None]).reshape(shapes.shape)
