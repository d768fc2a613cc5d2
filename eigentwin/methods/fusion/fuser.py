"""The interface of every fusion method."""

from __future__ import annotations

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from eigentwin.methods.fusion.domain import Domain

INTERVAL_LEVEL = 0.9


def compute_interval_factor(dof: float) -> float:
    """Return the half-width of the central `INTERVAL_LEVEL` interval of the standard t distribution."""
    return float(stdtrit(dof, (1 + INTERVAL_LEVEL) / 2))


@dataclass(frozen=True)
class FieldEstimate:
    """Von Mises stress (locations,) in Pa, with the scale `std` and the `dof` of its t-distributed error."""

    stress: np.ndarray
    std: np.ndarray | None = None
    dof: float = np.inf

    def select(self, locations: slice) -> FieldEstimate:
        std = None if self.std is None else self.std[locations]
        return FieldEstimate(self.stress[locations], std, self.dof)

    def compute_interval(self) -> tuple[np.ndarray | None, np.ndarray | None]:
        """Return the lower and upper bounds at each location, or None for a method without intervals."""
        if self.std is None:
            return None, None
        half_width = compute_interval_factor(self.dof) * self.std
        return (self.stress - half_width).clip(0), self.stress + half_width


class Fuser(ABC):
    """A fitted fusion method. `state` holds its arrays, whose keys are part of the stored format."""

    def __init__(self, domain: Domain, state: dict[str, np.ndarray]) -> None:
        self.domain = domain
        self.gauges = domain.gauges
        self.state = state

    @abstractmethod
    def estimate_field(self, readings: np.ndarray, locations: slice) -> FieldEstimate:
        """Return the field at `locations` for one measurement (readings,), with NaN for unused readings."""

    def estimate_stresses(self, readings: np.ndarray, locations: slice) -> np.ndarray:
        """Return the von Mises stress (cases, locations) for independent measurements (cases, readings)."""
        return np.array([self.estimate_field(row, locations).stress for row in readings])
