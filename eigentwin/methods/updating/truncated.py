"""Normal distributions cut to the prior's interval ±EDGE, as maps to and from a standard normal."""

import numpy as np
from scipy.special import ndtr, ndtri

from eigentwin.platform.parameters import EDGE

LIMIT = 8.0
"""Double precision resolves a standard normal's upper tail this far."""


class TruncatedNormal:
    """Mirrored so that the mean is never negative: the interval then lies in the accurate lower tail."""

    def __init__(self, mean: np.ndarray, std: np.ndarray) -> None:
        self.sign = np.copysign(1, mean)
        self.std = std
        self.mean = np.minimum(np.abs(mean), EDGE + 30 * std)
        self.below = ndtr((-EDGE - self.mean) / std)
        self.mass = ndtr((EDGE - self.mean) / std) - self.below

    def to_normal(self, t: np.ndarray) -> np.ndarray:
        probability = (ndtr((self.sign * t - self.mean) / self.std) - self.below) / self.mass
        return self.sign * np.clip(ndtri(np.clip(probability, 0, 1)), -LIMIT, LIMIT)

    def from_normal(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The values, and their log density less the normal's constant."""
        probability = np.minimum(self.below + self.mass * ndtr(self.sign * z), 1 - 1e-16)
        standard = ndtri(np.maximum(probability, 1e-300))
        t = self.sign * np.minimum(np.maximum(self.mean + self.std * standard, -EDGE), EDGE)
        return t, -0.5 * standard**2 - np.log(self.std * self.mass)
