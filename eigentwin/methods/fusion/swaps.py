"""The likelihood ratio of the hypothesis that the channels of two gauges are exchanged.

Two moderate residuals inflate the inferred model error enough to hide each other from a test of single
readings. An exchange predicts both their signs and their sizes, so it can be told from a model error.
"""

from typing import NamedTuple

import numpy as np

from eigentwin.instruments.gauges.instrument import Gauges


class Swap(NamedTuple):
    """The positions of two gauges' readings among the observed ones, and the `gain` in chi-square."""

    first: np.ndarray
    second: np.ndarray
    gain: float


def get_grid_numbers(gauges: Gauges) -> np.ndarray:
    """Return each reading's grid number (readings,) in its gauge; 3 for a von Mises stress, 4 for a load."""
    sites = gauges.site_of[gauges.strains]
    numbers = np.full(len(gauges.labels), 4)
    numbers[gauges.strains] = np.arange(len(sites)) - np.searchsorted(sites, sites)
    numbers[gauges.stresses] = 3
    return numbers


def group_exchangeable_gauges(gauges: Gauges, observed: np.ndarray) -> list[np.ndarray]:
    """Return positions (gauges, readings) in `observed`, for each set of gauges with the same grids."""
    sites = gauges.site_of[observed]
    grid_numbers = get_grid_numbers(gauges)[observed]
    groups: dict[bytes, list[np.ndarray]] = {}
    for site in np.unique(sites[sites >= 0]):
        positions = np.flatnonzero(sites == site)
        groups.setdefault(grid_numbers[positions].tobytes(), []).append(positions)
    return [np.array(group) for group in groups.values() if len(group) > 1]


def find_best_swap(
    groups: list[np.ndarray],
    values: np.ndarray,
    noise_std: np.ndarray,
    residual: np.ndarray,
    precision: np.ndarray,
) -> Swap | None:
    """Return the exchange that lowers the chi-square of `residual` most, or None without `groups`.

    `values` and `residual` (observed,) are in units of `noise_std`, and `precision` is (observed, observed).
    """
    dual = precision @ residual
    swaps = []
    for group in groups:
        first, second = (group[rows] for rows in np.triu_indices(len(group), 1))
        positions = np.hstack([first, second])
        changes = (values * noise_std)[np.hstack([second, first])] / noise_std[positions] - values[positions]
        blocks = precision[positions[:, :, None], positions[:, None, :]]
        gains = -2 * np.vecdot(changes, dual[positions]) - np.einsum("pi,pij,pj->p", changes, blocks, changes)
        best = gains.argmax()
        swaps.append(Swap(first[best], second[best], float(gains[best])))
    return max(swaps, key=lambda swap: swap.gain, default=None)
