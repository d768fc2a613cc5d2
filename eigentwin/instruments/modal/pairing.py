"""Pairing modes with reference modes, by shape and frequency, as an assignment problem.

Frequencies have shape (..., modes) and shapes (..., modes, sensors). NaN marks what was not measured.
"""

from typing import NamedTuple

import numpy as np
from scipy.optimize import linear_sum_assignment

FREQUENCY_SCALE = 0.3
"""A difference in log frequency that costs as much as an orthogonal shape."""
MARGIN = 0.1
"""Two pairings whose costs are closer than this cannot be told apart."""
_MIXTURE_SENSORS = 10
"""With fewer sensors, some two modes can be mixed into almost any shape."""
_FORBIDDEN = 1e6


class ModeArrays(NamedTuple):
    """hz: (..., modes). shapes: (..., modes, sensors)."""

    hz: np.ndarray
    shapes: np.ndarray

    @property
    def present(self) -> np.ndarray:
        return ~(np.isnan(self.hz) & np.isnan(self.shapes).all(axis=-1))

    def reorder(self, order: np.ndarray) -> "ModeArrays":
        rows = np.arange(len(order))[:, None]
        return ModeArrays(self.hz[rows, order], self.shapes[rows, order])


def compute_mac(shapes: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return the modal assurance criterion over the measured sensors, (..., modes, reference modes)."""
    transposed = reference.swapaxes(-1, -2)
    if (missing_mask := np.isnan(shapes)).any():
        shapes = np.where(missing_mask, 0, shapes)
        norms = ~missing_mask @ transposed**2
    else:
        norms = (transposed**2).sum(axis=-2, keepdims=True)
    norms = norms * np.einsum("...s,...s->...", shapes, shapes)[..., None]
    return (shapes @ transposed) ** 2 / np.maximum(norms, 1e-300)


def compute_pairing_costs(modes: ModeArrays, reference: ModeArrays) -> np.ndarray:
    """Return (..., modes, reference modes). A mode that was not measured costs the same everywhere."""
    gap = np.log(np.abs(modes.hz[..., :, None] / reference.hz[..., None, :]) + 1e-300) / FREQUENCY_SCALE
    # A mistyped frequency must not tear a mode from its shape's partner, so far gaps grow slowly.
    frequency_cost = np.minimum(gap**2, 1 + np.log(np.maximum(np.abs(gap), 1)))
    return np.nan_to_num(1 - compute_mac(modes.shapes, reference.shapes)) + np.nan_to_num(frequency_cost)


def assign(cost: np.ndarray) -> np.ndarray:
    """Return the least-cost reference mode of each mode, (rows, modes), for costs (rows, modes, modes)."""
    partner = cost.argmin(axis=-1)
    for row in np.flatnonzero((np.sort(partner) != np.arange(cost.shape[-1])).any(axis=-1)):
        partner[row] = linear_sum_assignment(cost[row])[1]
    return partner


def scale_to_reference(shapes: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Return shapes with the length and the sign of their reference shapes, over the measured sensors."""
    values = shapes
    if (missing_mask := np.isnan(shapes)).any():
        values = np.where(missing_mask, 0, shapes)
        reference = np.where(missing_mask, 0, reference)
    ratio = np.vecdot(reference, reference) / np.maximum(np.vecdot(values, values), 1e-300)
    return shapes * np.copysign(np.sqrt(ratio), np.vecdot(values, reference))[..., None]


def find_ambiguous_pairing(modes: ModeArrays, reference: ModeArrays) -> tuple[int, int, int] | None:
    """Return a mode of one test and two reference modes that it fits about as well, if there is one.

    Two neighbours that were both measured may mix freely: they do so in simulated tests too, which are
    paired by the same rule. A test that is unlike the reference as a whole is left to the model's check.
    """
    cost = compute_pairing_costs(modes, reference)
    similarity = compute_mac(modes.shapes, reference.shapes)
    rows, partner = linear_sum_assignment(cost)
    shaped = ~np.isnan(modes.shapes[rows]).all(axis=1)
    if shaped.sum() > 2 and np.median(similarity[rows, partner][shaped]) < 0.9:
        return None
    for mode, first in zip(rows, partner, strict=True):
        constrained = cost.copy()
        constrained[mode, first] = _FORBIDDEN
        alternative_rows, alternative = linear_sum_assignment(constrained)
        gap = constrained[alternative_rows, alternative].sum() - cost[rows, partner].sum()
        if gap < MARGIN and set(alternative) != set(partner):
            return int(mode), int(first), int((set(alternative) - set(partner)).pop())
        close_modes = np.flatnonzero(np.abs(np.log(reference.hz / reference.hz[first])) < FREQUENCY_SCALE / 2)
        sensors = np.sum(~np.isnan(modes.shapes[mode]))
        if (
            sensors >= _MIXTURE_SENSORS
            and _compute_explained_fraction(modes.shapes[mode], reference.shapes[close_modes]) < 0.7
        ):
            for second in np.flatnonzero(np.abs(similarity[mode] - similarity[mode, first]) < 2 * MARGIN):
                if _compute_explained_fraction(modes.shapes[mode], reference.shapes[[first, second]]) > 0.97:
                    return int(mode), int(first), int(second)
    return None


def _compute_explained_fraction(shape: np.ndarray, basis: np.ndarray) -> float:
    """Return the fraction of a shape's energy, over the measured sensors, that a mixture of other
    shapes holds.
    """
    observed_mask = ~np.isnan(shape)
    fitted = basis[:, observed_mask].T @ np.linalg.lstsq(basis[:, observed_mask].T, shape[observed_mask])[0]
    return float(fitted @ fitted / (shape[observed_mask] @ shape[observed_mask]))


def compute_visibility(sensor_shapes: np.ndarray, full_shapes: np.ndarray) -> np.ndarray:
    """Return each mode's largest sensor reading over its largest value, from arrays (..., modes, values)."""
    return np.abs(sensor_shapes).max(axis=-1) / np.maximum(np.abs(full_shapes).max(axis=-1), 1e-30)
