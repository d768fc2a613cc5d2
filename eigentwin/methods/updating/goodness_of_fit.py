"""The goodness-of-fit test of a model without a likelihood, by regression of the readings on the targets.

Each fault hypothesis's readings are compared with their prediction from all other readings. Each family of
hypotheses has a threshold, set on simulated tests.
"""

from functools import lru_cache
from math import comb

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack
from scipy.special import eval_legendre, ndtri

from eigentwin.learning.threads import limit_to_one_thread
from eigentwin.methods.updating.faults import (
    EDGE_FALSE_ALARM_RATE,
    FALSE_ALARM_RATE,
    MAX_REPORTED_FAULTS,
    MIN_EDGE_SCORE,
    TOGETHER,
    WHOLE,
    Cause,
    Diagnosis,
    Fault,
    compute_normal_score,
    estimate_threshold,
    format_prior_fault,
)
from eigentwin.methods.updating.linear import LinearModel, ReadingNoise, Regression
from eigentwin.methods.updating.posterior import Posterior, iter_observed_patterns
from eigentwin.methods.updating.transforms import compute_observed_covariance
from eigentwin.platform.hooks import get_fault_hypotheses
from eigentwin.platform.instrument import Instrument
from eigentwin.platform.parameters import EDGE
from eigentwin.platform.storage import spill

_READING_WEIGHT = 3
"""Single readings are the most numerous hypotheses, so their false-alarm rate has this weight."""
_NONLINEAR_INFLATION = 5
"""With an active subspace, the variance of the nonlinear residual is multiplied by this where priors are
tested. Its heavy tails would otherwise set the threshold."""
_MAX_TERMS = 400
_DRAWS = 32
_MIN_EXPECTED_ALARMS = 10
_MIN_PEERS = 10


class RegressionFitTest:
    """With few targets, `model` is a polynomial with these `powers` (terms, targets), else it is linear.

    With an active subspace, `noise` (readings,) is the noise in its variance. Otherwise it is empty.
    """

    def __init__(
        self,
        posterior: Posterior,
        instrument: Instrument,
        model: LinearModel,
        powers: np.ndarray,
        noise: np.ndarray,
    ) -> None:
        self.posterior = posterior
        self.model = model
        self.powers = powers
        self.noise = noise
        self.hypotheses = get_fault_hypotheses(instrument)
        space = posterior.space
        named = [(s.name, s.family) for s in self.hypotheses]
        named += [(format_prior_fault(name), "prior") for name in space.names]
        named += [(TOGETHER, "together")] * bool(noise.size) + [(WHOLE, "whole")]
        self.names, families = zip(*named, strict=True)
        kinds, self.family = np.unique(families, return_inverse=True)
        weights = np.where(kinds == "reading", _READING_WEIGHT, 1)
        self.rates = FALSE_ALARM_RATE * weights / weights.sum()
        self.thresholds = -ndtri(self.rates / np.bincount(self.family))
        self.edge_threshold = MIN_EDGE_SCORE
        self._prior_columns = slice(len(self.hypotheses), len(self.hypotheses) + len(space.names))
        self._scorer = lru_cache(maxsize=2)(
            lambda observed_mask: _Scorer(self, np.frombuffer(observed_mask, dtype=bool))
        )

    @classmethod
    def fit(
        cls,
        posterior: Posterior,
        instrument: Instrument,
        t: np.ndarray,
        clean: np.ndarray,
        noise: ReadingNoise,
    ) -> "RegressionFitTest":
        count = t.shape[1]
        terms = min(_MAX_TERMS, len(t) // 10)
        degree = max(d for d in range(1, 9) if d == 1 or comb(count + d, d) <= terms)
        powers = np.eye(count, dtype=int)
        if degree == 1:
            noise_variance = (
                noise.variance / posterior.model.scale**2
                if posterior.basis.active_subspace.size
                else np.empty(0)
            )
            return cls(posterior, instrument, posterior.model, powers, noise_variance)
        for _ in range(degree - 1):
            powers = np.unique(
                np.vstack([powers, *(powers + step for step in np.eye(count, dtype=int))]), axis=0
            )
        powers = np.vstack([np.eye(count, dtype=int), powers[powers.sum(axis=1) > 1]])
        model = Regression(
            spill.apply_in_chunks(lambda rows: _compute_polynomials(rows, powers), t), clean, noise
        ).fit()
        return cls(posterior, instrument, model.inflate_covariance(1e-8, 1), powers, np.empty(0))

    def calibrate(self, scores: np.ndarray, solves: int) -> None:
        """Raise the thresholds, which start at their normal values, to the `scores` of null samples."""
        family_maxima = np.array(
            [scores[:, self.family == family].max(axis=1) for family in range(len(self.rates))]
        )

        def compute_thresholds(boost: float) -> np.ndarray:
            each = zip(family_maxima, boost * self.rates, strict=True)
            return np.maximum(self.thresholds, [_compute_threshold(*family, solves) for family in each])

        # One odd test alarms several families, so their rates may add up to more, if enough solves show it.
        boosts = np.linspace(1, 3, 21 if solves * self.rates.min() >= _MIN_EXPECTED_ALARMS else 1)
        allowed = (
            b
            for b in boosts
            if (compute_thresholds(b) < family_maxima.T).any(axis=1).mean() <= FALSE_ALARM_RATE
        )
        self.thresholds = compute_thresholds(max(allowed, default=1))
        edge_scores = scores[:, self._prior_columns].max(axis=1)
        self.edge_threshold = max(
            MIN_EDGE_SCORE, estimate_threshold(edge_scores, EDGE_FALSE_ALARM_RATE, False)
        )

    def score(self, readings: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return the scores (rows, names), which are zero for a hypothesis without observed readings."""
        scores = np.empty((len(readings), len(self.names)))
        with limit_to_one_thread():
            for observed_mask, indices in iter_observed_patterns(readings):
                scorer = self._scorer(observed_mask.tobytes())
                for rows in np.array_split(indices, 1 + len(indices) // 250):
                    residual = self.model.centre(readings[rows])[:, observed_mask]
                    if len(self.powers) > self.powers.shape[1]:
                        draws = self.posterior.sample(readings[rows], _DRAWS, rng)
                        residual = scorer.remove_curvature(residual, draws)
                    scores[rows] = scorer.score(residual)
        return scores

    def diagnose(self, readings: np.ndarray, rng: np.random.Generator) -> list[Diagnosis]:
        """Test each row. Without a likelihood, a faulty sensor cannot be told from a wrong model."""
        thresholds = self.thresholds[self.family]
        diagnoses = []
        causes: list[Cause] = ["unknown"] * len(self.hypotheses)
        causes += ["prior"] * (len(self.names) - len(causes) - 1)
        causes.append("model")
        # A reading that explains as much as a prior does is the likelier of the two.
        weights = np.where(np.arange(len(causes)) < len(self.hypotheses), 1, 0.9)
        for scores in self.score(readings, rng):
            raised = np.flatnonzero(scores > thresholds)
            ranked = sorted(
                raised, key=lambda i: (self.names[i] in (TOGETHER, WHOLE), -(weights * scores)[i])
            )
            faults = [Fault(self.names[i], float(scores[i]), float(thresholds[i]), causes[i]) for i in ranked]
            beyond_bound = np.flatnonzero(scores[self._prior_columns] > self.edge_threshold)
            diagnoses.append(
                Diagnosis(faults[:MAX_REPORTED_FAULTS], [self.posterior.space.names[i] for i in beyond_bound])
            )
        return diagnoses


class _Scorer:
    """The test for one pattern of observed readings."""

    def __init__(self, fit_test: RegressionFitTest, observed_mask: np.ndarray) -> None:
        self.fit_test = fit_test
        space = fit_test.posterior.space
        self.slope, self.curved = np.split(fit_test.model.slope[:, observed_mask], [len(space.names)])
        covariance = compute_observed_covariance(fit_test.model, fit_test.posterior.basis, observed_mask)
        self.noise = cho_factor(covariance, lower=True)
        inverse = np.tril(lapack.dpotri(self.noise[0], lower=1)[0])
        weighted = cho_solve(self.noise, self.slope.T)
        posterior = np.linalg.inv(np.eye(len(self.slope)) + self.slope @ weighted)
        self.gain = weighted @ posterior
        self.variance = np.diag(posterior)
        self.precision = inverse + np.tril(inverse, -1).T - self.gain @ weighted.T
        if fit_test.noise.size:
            self._inflate_nonlinearity(covariance, fit_test.noise[observed_mask])
        position = np.cumsum(observed_mask) - 1
        by_size: dict[int, list[tuple[int, np.ndarray]]] = {}
        for index, hypothesis in enumerate(fit_test.hypotheses):
            if len(columns := position[hypothesis.columns[observed_mask[hypothesis.columns]]]):
                by_size.setdefault(len(columns), []).append((index, columns))
        self.groups = []
        for members in by_size.values():
            indices, columns = map(np.array, zip(*members, strict=True))
            blocks = self.precision[columns[:, :, None], columns[:, None, :]]
            self.groups.append((indices, columns, np.linalg.pinv(blocks, hermitian=True)))
        self.sizes = np.zeros(len(fit_test.hypotheses), dtype=int)
        owner = np.full(len(self.precision), -1)
        for indices, columns, _ in sorted(self.groups, key=lambda group: group[1].shape[1]):
            self.sizes[indices] = columns.shape[1]
            if columns.shape[1] > _MIN_PEERS:
                owner[columns] = indices[:, None]
        single_readings = [(i, owner[c[0]]) for i, c in by_size.get(1, []) if owner[c[0]] >= 0]
        self.single_readings, self.owner = np.array(single_readings, dtype=int).reshape(-1, 2).T
        """Each single reading that is part of a large suspect, such as a mode shape, and the largest such."""

    def _inflate_nonlinearity(self, covariance: np.ndarray, noise: np.ndarray) -> None:
        """Downweight the nonlinear residual in the estimates, and allow any scale its largest value."""
        space = self.fit_test.posterior.space
        slope = self.slope * space.compute_conditional_std(np.full(len(self.slope), EDGE))[:, None]
        inflated = cho_factor(
            _NONLINEAR_INFLATION * covariance - (_NONLINEAR_INFLATION - 1) * np.diag(noise),
            check_finite=False,
        )
        weighted = cho_solve(inflated, slope.T)
        posterior = np.linalg.inv(np.eye(len(slope)) + slope @ weighted)
        self.gain = weighted @ posterior
        self.variance = np.diag(posterior)
        gain = self.gain[:, space.bounded]
        scatter = gain.T @ covariance @ gain + (self.slope @ gain).T @ (self.slope @ gain)
        # The bounded estimates' sum of squares is nearly `unit` times a chi-square (Satterthwaite, 1946).
        self.unit = (np.sum(scatter**2) + 1e-300) / (np.trace(scatter) + 1e-100)
        self.dof = max(1.0, np.trace(scatter) / self.unit)

    def remove_curvature(self, residual: np.ndarray, draws: np.ndarray) -> np.ndarray:
        """The readings less the polynomial's curved part, at the posterior draw that fits them best."""
        curved = _compute_polynomials(draws, self.fit_test.powers[len(self.slope) :]) @ self.curved
        misfit = (residual[:, None] - curved - draws @ self.slope).reshape(-1, residual.shape[1])
        size = np.vecdot(misfit, cho_solve(self.noise, misfit.T).T).reshape(draws.shape[:2])
        return residual - curved[np.arange(len(draws)), size.argmin(axis=1)]

    def score(self, residual: np.ndarray) -> np.ndarray:
        weighted_residual = residual @ self.precision
        scores = np.zeros((len(residual), len(self.fit_test.names)))
        misfit = np.zeros((len(residual), len(self.sizes)))
        for indices, columns, inverse in self.groups:
            block = weighted_residual[:, columns].swapaxes(0, 1)
            misfit[:, indices] = np.vecdot(block @ inverse, block).T
        # Close modes that mix spoil a whole shape, so a reading is judged against the rest of its shape.
        rest = (misfit[:, self.owner] - misfit[:, self.single_readings]) / (self.sizes[self.owner] - 1)
        misfit[:, self.single_readings] /= np.maximum(rest, 1)
        for indices, columns, _ in self.groups:
            scores[:, indices] = compute_normal_score(misfit[:, indices], columns.shape[1])
        # What the readings say of each parameter, without the parameter's own prior.
        data_fraction = np.maximum(1 - self.variance, 1e-9)
        estimate = residual @ self.gain * self.fit_test.posterior.space.bounded
        beyond = (np.abs(estimate) / data_fraction - EDGE) / np.sqrt(self.variance / data_fraction)
        scores[:, len(self.sizes) : len(self.sizes) + len(data_fraction)] = np.maximum(beyond, 0)
        if self.fit_test.noise.size:
            scores[:, -2] = compute_normal_score(np.vecdot(estimate, estimate) / self.unit, self.dof)
        scores[:, -1] = compute_normal_score(np.vecdot(weighted_residual, residual), residual.shape[1])
        return scores


def _compute_threshold(scores: np.ndarray, rate: float, solves: int) -> float:
    """Return the threshold for this false-alarm `rate`, extrapolated if `solves` are too few to show it."""
    return max(estimate_threshold(scores, rate, False), estimate_threshold(scores, rate, solves * rate < 1))


def _compute_polynomials(t: np.ndarray, powers: np.ndarray) -> np.ndarray:
    """Products of Legendre polynomials of unit variance on ±EDGE, (..., terms). Degree one is `t`."""
    degrees = np.arange(powers.max() + 1)
    each = eval_legendre(degrees, t[..., None] / EDGE) * np.sqrt(2 * degrees + 1)
    terms = np.ones((*t.shape[:-1], len(powers)))
    for target, power in enumerate(powers.T):
        terms *= each[..., target, power]
    return terms
