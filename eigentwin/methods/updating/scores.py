"""The accuracy and the calibration of a posterior, on cases whose parameters are known."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

LEVELS = np.linspace(0, 1, 21)
AMBIGUOUS = 0.75
"""The paper's threshold on the correlation of two parameters' errors."""
SELECTED = 0.5
"""The paper's threshold on a parameter's standardised error and posterior deviation."""


@dataclass(frozen=True)
class Scores:
    """Per case and target, (cases, targets), in standard coordinates.

    `rank` is the posterior probability below the truth, uniform when the posterior is calibrated. `joint`,
    (cases,), is the probability nearer than the truth to a reference point: the TARP test of Lemos et al.
    (2023).
    """

    truth: np.ndarray
    mean: np.ndarray
    std: np.ndarray
    rank: np.ndarray
    joint: np.ndarray
    crps: np.ndarray

    @classmethod
    def from_samples(
        cls, truth: np.ndarray, batches: Iterable[tuple[np.ndarray, np.ndarray]], rng: np.random.Generator
    ) -> "Scores":
        """From row numbers with their draws (rows, draws + 1, targets).

        The reference point is the extra draw, moved at random. It depends on the measurement, as it must
        for the test to see an estimator that ignores the measurement in part.
        """
        mean, std, rank, crps = np.empty((4, *truth.shape))
        scores = cls(truth, mean, std, rank, np.empty(len(truth)), crps)
        for rows, batch in batches:
            draws = batch[:, 1:]
            true_values = truth[rows, None]
            scores.mean[rows], scores.std[rows] = draws.mean(axis=1), draws.std(axis=1)
            # The metric comes from other draws than it ranks, or those would seem nearer than the truth.
            scale_draws, ranked = np.split(draws, [draws.shape[1] // 4], axis=1)
            std = np.maximum(scale_draws.std(axis=1, keepdims=True), 1e-12)
            reference = batch[:, :1] + std * rng.standard_normal(true_values.shape)
            distance = [
                np.linalg.norm((points - reference) / std, axis=2) for points in (ranked, true_values)
            ]
            pair_distance = np.abs(draws - np.roll(draws, 1, axis=1)).mean(axis=1)
            scores.crps[rows] = np.abs(draws - true_values).mean(axis=1) - pair_distance / 2
            scores.rank[rows] = _compute_rank(draws < true_values, rng)
            scores.joint[rows] = _compute_rank(distance[0] < distance[1], rng)
        return scores

    def take(self, rows: slice) -> "Scores":
        return Scores(*(values[rows] for values in vars(self).values()))

    @property
    def error(self) -> np.ndarray:
        return self.mean - self.truth

    @property
    def rmse(self) -> np.ndarray:
        return np.sqrt(np.mean(self.error**2, axis=0))

    @property
    def r2(self) -> np.ndarray:
        return 1 - self.rmse**2 / self.truth.var(axis=0)

    @property
    def slope(self) -> np.ndarray:
        """Of the posterior mean against the truth."""
        centred = self.truth - self.truth.mean(axis=0)
        return (centred * self.mean).mean(axis=0) / centred.var(axis=0)

    def compute_skill(self, prior_draws: np.ndarray) -> tuple[float, float]:
        """Return the best target's CRPS skill over `prior_draws` (draws, targets), and a lower bound of it.

        The skill is 0 for the prior and 1 for the truth. Unlike R², it credits a symmetric bimodal posterior.
        The bound is one-sided at 97.5 %, with a Bonferroni correction for the choice of the target.
        """
        case_count, target_count = self.truth.shape
        prior_crps = np.array([np.abs(prior_draws - truth).mean(axis=0) for truth in self.truth])
        prior_crps -= np.abs(prior_draws - np.roll(prior_draws, 1, axis=0)).mean(axis=0) / 2
        ratio = self.crps.mean(axis=0) / prior_crps.mean(axis=0)
        std = (self.crps - ratio * prior_crps).std(axis=0, ddof=1) / prior_crps.mean(axis=0)
        margin = -stdtrit(case_count - 1, 0.025 / target_count) * std / np.sqrt(case_count)
        return float(1 - ratio.min()), float(1 - (ratio + margin).min())

    def is_covered(self, level: float = 0.9) -> np.ndarray:
        """Whether the central interval holds the truth, (cases, targets)."""
        return np.abs(self.rank - 0.5) < level / 2

    @property
    def joint_coverage(self) -> np.ndarray:
        """The fraction of cases that TARP finds covered, at each of LEVELS."""
        return (self.joint[:, None] < LEVELS).mean(axis=0)

    def find_ambiguous_pairs(self) -> list[tuple[int, int, float, float]]:
        """Return the targets i and j of each pair with correlated errors, the correlation, and the slope."""
        covariance = np.atleast_2d(np.cov(self.error.T))
        std = np.sqrt(np.diag(covariance))
        correlation = covariance / np.outer(std, std)
        # Errors that are tiny may be correlated too, but they leave nothing in doubt.
        is_ambiguous = (np.abs(correlation) > AMBIGUOUS) & (np.maximum.outer(std, std) > 0.2)
        pairs = []
        for i, j in np.argwhere(np.triu(is_ambiguous, 1)).tolist():
            axis = np.linalg.eigh(covariance[np.ix_([i, j], [i, j])])[1][:, 1]
            pairs.append((i, j, float(correlation[i, j]), float(axis[1] / axis[0])))
        return sorted(pairs, key=lambda pair: -abs(pair[2]))

    def select_targets(self) -> np.ndarray:
        """The paper's selection without Sobol' indices: well recovered, or half of an opposed pair."""
        is_selected = (self.rmse < SELECTED) & (self.std.mean(axis=0) < SELECTED)
        for i, j, correlation, _ in self.find_ambiguous_pairs():
            is_selected[[i, j]] |= correlation < 0
        return is_selected


def _compute_rank(below: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return randomised ranks, which are uniform for any number of calibrated draws along axis 1."""
    count = below.sum(axis=1)
    return (count + rng.random(count.shape)) / (below.shape[1] + 1)
