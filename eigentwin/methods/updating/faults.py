"""What a goodness-of-fit test reports, and the statistics that both tests share."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

FALSE_ALARM_RATE = 0.012
EDGE_FALSE_ALARM_RATE = 0.04
"""The fraction of sound tests in which any bounded parameter is marked `at_edge`."""
MIN_EDGE_SCORE = 1.0
"""A parameter is not marked unless the data put it this many standard deviations beyond its bound."""
WHOLE = "the measurement as a whole"
TOGETHER = "the parameters together lie outside their priors"
MAX_REPORTED_FAULTS = 5
_TAIL_FRACTION = 0.1

Cause = Literal["measurement", "prior", "model", "unknown"]


@dataclass(frozen=True)
class Fault:
    """`score` is the normal deviate with the test statistic's tail probability. It exceeds `threshold`."""

    name: str
    score: float
    threshold: float
    cause: Cause


@dataclass(frozen=True)
class Diagnosis:
    """The test of one measurement.

    Attributes:
        faults: The best explanation first. Empty if the measurement fits.
        beyond_bound: The names of the parameters that the data put beyond a bound of their prior.
        chi_square: The best fit's `value`, `dof` and `p_value` under the stated noise, if it is known.
    """

    faults: list[Fault]
    beyond_bound: list[str] = field(default_factory=list)
    chi_square: dict[str, float] | None = None


def format_prior_fault(parameter_name: str) -> str:
    return f"{parameter_name} lies outside its prior"


def estimate_threshold(scores: np.ndarray, rate: float, is_extrapolated: bool) -> float:
    """Return the value that `scores` exceed at this `rate`, optionally from an exponential tail fit."""
    if not is_extrapolated:
        return float(np.quantile(scores, 1 - rate, method="higher"))
    start = np.quantile(scores, 1 - _TAIL_FRACTION)
    mean_excess = np.maximum(scores - start, 0).mean() / _TAIL_FRACTION
    return float(start + mean_excess * np.log(_TAIL_FRACTION / rate))


def compute_normal_score(chi_square: np.ndarray, dof: float | np.ndarray) -> np.ndarray:
    """Return the normal deviate with the tail probability of a chi-square value (Barndorff-Nielsen's r*).

    Unlike the distribution function, it does not underflow far in the tail.
    """
    ratio = np.maximum(chi_square / dof, 1.001)
    root = np.sqrt(dof * (ratio - 1 - np.log(ratio)))
    return root + np.log((ratio - 1) * np.sqrt(dof / 2) / root) / root
