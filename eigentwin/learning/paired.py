"""Whether one model is better than another, from their losses on the same cases."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from eigentwin.platform.forecasts import Classes

MIN_GROUPS = 5


@dataclass(frozen=True)
class PairedInterval:
    """Mean losses. The `gain` is the champion's less the challenger's, between `low` and `high`."""

    champion: float
    challenger: float
    gain: float
    low: float
    high: float
    groups: int


def compute_paired_interval(
    champion: np.ndarray,
    challenger: np.ndarray,
    groups: np.ndarray,
    confidence: float,
    lower_std: np.ndarray | None = None,
    upper_std: np.ndarray | None = None,
) -> PairedInterval:
    """Return Student's interval over the groups' mean gains. Each group counts once, whatever its size.

    Args:
        champion: The champion's losses, (cases,).
        challenger: The challenger's losses, (cases,).
        groups: Each case's group, (cases,). There are at least two.
        confidence: The interval's two-sided level.
        lower_std: The least standard deviation of each case's gain that the lower bound assumes, (cases,).
            The cases of a group are taken as fully correlated.
        upper_std: The same for the upper bound.
    """
    group_index = np.unique(groups, return_inverse=True)[1]

    def average_groups(values: np.ndarray) -> np.ndarray:
        return np.bincount(group_index, values) / np.bincount(group_index)

    old = average_groups(champion)
    new = average_groups(challenger)
    gain = float(np.mean(old - new))

    def compute_margin(min_std: np.ndarray | None) -> float:
        min_variance = 0.0 if min_std is None else np.mean(average_groups(min_std) ** 2)
        variance = max(np.var(old - new, ddof=1), min_variance)
        return float(stdtrit(len(old) - 1, (1 + confidence) / 2) * np.sqrt(variance / len(old)))

    low = gain - compute_margin(lower_std)
    high = gain + compute_margin(upper_std)
    return PairedInterval(float(old.mean()), float(new.mean()), gain, low, high, len(old))


def compute_brier_gain_std(first: Classes, second: Classes) -> np.ndarray:
    """Return the standard deviation (rows,) of the gain in Brier score if the truth lay midway, at a tie.

    An overconfident model gains a little on most cases and loses much on a few. A sample that lacks those
    few shows no scatter, so the variance is taken under the tie, as in Wilson's interval (JASA 22, 1927).
    """
    names = np.union1d(first.names, second.names)
    p = first.probabilities @ (np.array(first.names)[:, None] == names)
    q = second.probabilities @ (np.array(second.names)[:, None] == names)
    midpoint = (p + q) / 2
    gains = 2 * (p - q)
    return np.sqrt(np.vecdot(midpoint, (gains - np.vecdot(midpoint, gains)[:, None]) ** 2))
