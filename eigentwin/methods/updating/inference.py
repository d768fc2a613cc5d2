"""The interface to the posterior and the goodness-of-fit test of a batch of measurements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np

from eigentwin.methods.updating.faults import Diagnosis
from eigentwin.methods.updating.goodness_of_fit import RegressionFitTest


@dataclass(frozen=True)
class PosteriorDraws:
    """Standardised targets `t` (rows, draws, targets) and the model error's `levels` (rows, draws, kinds)."""

    t: np.ndarray
    levels: np.ndarray


class Inference(ABC):
    """Of measurements that share one pattern of missing readings."""

    @abstractmethod
    def diagnose(self, rng: np.random.Generator) -> list[Diagnosis]:
        """Test the goodness of fit of each measurement."""

    @abstractmethod
    def sample(self, draw_count: int, rng: np.random.Generator) -> PosteriorDraws:
        """Draw from each measurement's posterior."""


@dataclass(frozen=True)
class AmortisedInference(Inference):
    """From the flow alone, for a model without a likelihood."""

    fit_test: RegressionFitTest
    readings: np.ndarray

    def diagnose(self, rng: np.random.Generator) -> list[Diagnosis]:
        return self.fit_test.diagnose(self.readings, rng)

    def sample(self, draw_count: int, rng: np.random.Generator) -> PosteriorDraws:
        t = self.fit_test.posterior.sample(self.readings, draw_count, rng)
        return PosteriorDraws(t, np.zeros((*t.shape[:2], 0), dtype=int))
