"""The regions of parameter space where solves failed, as a stored model holds them.

A model has learnt from no structure in such a region, so its predictions near one are biased.
`learning.failure_regions` fits the map.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

MIN_POSTERIOR_FRACTION = 0.05
"""With this fraction of its draws near a region, a posterior's 90 % interval reaches the region."""
SIMILAR_ROWS = 5
MIN_SIMILAR_ROWS_NEAR = 2
"""Of the `SIMILAR_ROWS` solved rows whose readings are closest to a measurement. One may be chance."""


@dataclass(frozen=True)
class FailureRegions:
    """Rows of the design in the coordinates that predict failure, each marked if it is in or near a region.

    Attributes:
        parameter_indices: The parameters that failure depends on, (parameters,).
        quantiles: Their evenly spaced quantiles in the design, (levels, parameters).
        projection: The matrix from their ranks to the coordinates, (parameters, coordinates).
        points: The coordinates of solved and failed rows, (rows, coordinates).
        near_mask: Whether each of `points` is in or near a region, (rows,).
    """

    parameter_indices: np.ndarray
    quantiles: np.ndarray
    projection: np.ndarray
    points: np.ndarray
    near_mask: np.ndarray

    def find_near(self, values: np.ndarray) -> np.ndarray:
        """Return a mask (rows,) of the `values` (rows, `parameter_indices`) that are in or near a region."""
        from scipy.spatial import KDTree

        coordinates = compute_ranks(values, self.quantiles) @ self.projection
        return self.near_mask[KDTree(self.points).query(coordinates)[1]]


@dataclass(frozen=True)
class ReferenceReadings:
    """Readings of solved rows, which locate a measurement where a method gives no posterior.

    Attributes:
        columns: The indices of the stored readings, (columns,).
        scales: Their standard deviations over the rows, noise included, (columns,).
        values: The readings, divided by `scales`, (rows, columns).
        near_mask: Whether each row is near a region, (rows,).
    """

    columns: np.ndarray
    scales: np.ndarray
    values: np.ndarray
    near_mask: np.ndarray

    def is_near(self, readings: np.ndarray) -> bool:
        """Return whether the rows most similar to one measurement (readings,) are near a region."""
        distances = np.nansum((self.values - readings[self.columns] / self.scales) ** 2, axis=1)
        return bool(self.near_mask[np.argsort(distances)[:SIMILAR_ROWS]].sum() >= MIN_SIMILAR_ROWS_NEAR)


@dataclass(frozen=True)
class FailureMap:
    """Both fields are None if no solve failed, or if failures do not depend on the parameters."""

    regions: FailureRegions | None = None
    reference: ReferenceReadings | None = None

    def is_near(self, readings: np.ndarray, draws: Mapping[int, np.ndarray]) -> bool:
        """Return whether the prediction for one measurement (readings,) is in or near a failure region.

        `draws` maps a parameter's index to its posterior draws, for those that the method infers.
        """
        if self.regions is None or self.reference is None:
            return False
        indices = self.regions.parameter_indices.tolist()
        if not draws.keys() >= set(indices):
            return self.reference.is_near(readings)
        values = np.column_stack([draws[index] for index in indices])
        values = values[np.isfinite(values).all(axis=1)]
        return not len(values) or bool(self.regions.find_near(values).mean() >= MIN_POSTERIOR_FRACTION)

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the arrays under their stored names."""
        if self.regions is None or self.reference is None:
            return {}
        return {
            "parameter_indices": self.regions.parameter_indices,
            "quantiles": self.regions.quantiles,
            "projection": self.regions.projection,
            "points": self.regions.points,
            "points_near": self.regions.near_mask,
            "reading_columns": self.reference.columns,
            "reading_scales": self.reference.scales,
            "readings": self.reference.values,
            "readings_near": self.reference.near_mask,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> FailureMap:
        if not arrays:
            return cls()
        region_keys = ("parameter_indices", "quantiles", "projection", "points", "points_near")
        reference_keys = ("reading_columns", "reading_scales", "readings", "readings_near")
        return cls(
            FailureRegions(*(arrays[key] for key in region_keys)),
            ReferenceReadings(*(arrays[key] for key in reference_keys)),
        )


def compute_ranks(values: np.ndarray, quantiles: np.ndarray) -> np.ndarray:
    """Map each column of `values` (rows, columns) to [0, 1] by its `quantiles` (levels, columns)."""
    levels = np.linspace(0, 1, len(quantiles))
    return np.column_stack(
        [np.interp(column, knots, levels) for column, knots in zip(values.T, quantiles.T, strict=True)]
    )
