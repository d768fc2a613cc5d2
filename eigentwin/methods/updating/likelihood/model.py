"""The likelihood of a fitted model, and the inference that it gives for a batch of measurements."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np

from eigentwin.methods.updating.faults import Diagnosis
from eigentwin.methods.updating.inference import Inference, PosteriorDraws
from eigentwin.methods.updating.likelihood import annealing, laplace
from eigentwin.methods.updating.likelihood.error_model import ErrorModel
from eigentwin.methods.updating.likelihood.goodness_of_fit import LikelihoodFitTest
from eigentwin.methods.updating.likelihood.importance import sample_importance
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.search import PosteriorModes, find_modes, linearise_starts
from eigentwin.methods.updating.likelihood.surrogate import Surrogate
from eigentwin.methods.updating.posterior import Posterior
from eigentwin.methods.updating.targets import Targets
from eigentwin.platform.hooks import get_fault_hypotheses
from eigentwin.platform.parameters import EDGE

Sampler = Literal["surrogate", "flow"]

_MAX_IMPORTANCE_STATE_SIZE, _MAX_IMPORTANCE_READINGS = 20, 64
"""Beyond these, importance weights degenerate or cost too much, and the linearised posterior is used."""
_MIN_EFFECTIVE_FRACTION = 0.04
_MAX_MAGNITUDE_RATIO = 1000
"""A reading is clipped to this multiple of its value at three prior standard deviations, so that its
variance does not overflow. It is still rejected."""
_LIBRARY_ROWS = 2048
_SMALL_STARTS = 12
_SMALL_ITERATIONS = 8
_LARGE_STARTS = 3
_LARGE_ITERATIONS = 8
_FINAL_ITERATIONS = 4
_LINEAR_ITERATIONS = 5
_MAX_MODEL_ERROR_DRAWS = 256
"""Draws from the flow share this many draws of the model error, as each costs a pass over the readings."""
_MAX_DRAWS_PER_PASS = 2000
_MIN_BATCH_ROWS = 4
_BATCH_VALUES = 400_000
"""Rows are batched until their arrays leave the processor's cache."""


@dataclass
class Likelihood:
    """`sampler` says whether the draws come from this likelihood, or from the flow given readings from
    which draws of the model error have been subtracted (Ward et al., 2022).
    """

    targets: Targets
    posterior: Posterior
    surrogate: Surrogate
    error_model: ErrorModel
    sampler: Sampler

    def __post_init__(self) -> None:
        study = self.targets.study
        max_prior_std = study.space.compute_conditional_std(np.full(len(study.parameters), EDGE))
        self.fit_test = LikelihoodFitTest(
            get_fault_hypotheses(study.instrument), study.parameters, max_prior_std
        )
        self.bounded = study.space.bounded & ~np.isin(study.parameters, study.instrument.given)

    @property
    def state_size(self) -> int:
        return len(self.bounded) + self.surrogate.error_factor.shape[1]

    @property
    def flops(self) -> float:
        """The order of the work of one Gauss-Newton iteration."""
        return float(len(self.surrogate.scale) * self.state_size**2)

    def get_batch_size(self, draw_count: int) -> int:
        reading_count = len(self.surrogate.scale)
        return max(
            _MIN_BATCH_ROWS if draw_count <= _MAX_DRAWS_PER_PASS else 1,
            _BATCH_VALUES // (reading_count * max(30 * self.state_size, 10 * draw_count)),
        )

    @cached_property
    def start_library(self) -> tuple[np.ndarray, np.ndarray]:
        """Standardised prior draws (rows, parameters), and their normalised readings."""
        study = self.targets.study
        t = study.space.standardise(study.sample(_LIBRARY_ROWS))
        return t, self.surrogate.predict(t)

    def infer(self, readings: np.ndarray, rng: np.random.Generator) -> "LikelihoodInference":
        """Find the modes for `readings` (rows, readings), which share one pattern of missing values."""
        instrument = self.targets.study.instrument
        extremes = self.surrogate.restore(np.outer([-3, 3], np.ones(readings.shape[1])))
        limit = _MAX_MAGNITUDE_RATIO * np.abs(extremes).max(axis=0)
        readings = np.clip(readings, -limit, limit)
        observations = Observations.from_readings(
            self.surrogate, self.error_model, instrument, self.bounded, readings
        )
        if self.surrogate.kind == "linear":
            starts = np.zeros((len(readings), 1, len(self.bounded)))
            modes = find_modes(observations, linearise_starts(observations, starts), _LINEAR_ITERATIONS)
        elif self.surrogate.spectrum:
            starts = self._select_starts(observations, readings, annealing.START_COUNT, rng)
            modes = annealing.anneal_modes(observations, starts, rng)
        elif _is_small(observations):
            starts = self._select_starts(observations, readings, _SMALL_STARTS, rng)
            modes = find_modes(observations, linearise_starts(observations, starts), _SMALL_ITERATIONS)
        else:
            starts = self._select_starts(observations, readings, _LARGE_STARTS, rng)
            modes = find_modes(observations, linearise_starts(observations, starts), _LARGE_ITERATIONS)
            # With little redundancy the annealed levels fall slowly, so the search ends at their median.
            levels = laplace.estimate_levels(observations, modes)
            modes = find_modes(observations, modes.model, _FINAL_ITERATIONS, levels)
        return LikelihoodInference(self, readings, observations, modes)

    def _select_starts(
        self, observations: Observations, readings: np.ndarray, count: int, rng: np.random.Generator
    ) -> np.ndarray:
        """Return the library's nearest rows, half of them overwritten by draws from the flow."""
        t, values = self.start_library
        values = values[:, observations.columns]
        distance = np.vecdot(values, values) - 2 * observations.values @ values.T
        starts = t[np.argsort(distance, axis=1)[:, :count]]
        if not self.posterior.is_paper:
            draws = self.posterior.sample(readings, -(-count // 2), rng)[..., self.targets.parameter_targets]
            library_draws = starts[:, count // 2 :]
            is_usable = np.isfinite(draws) & (np.abs(draws) < 5)
            columns = self.targets.parameter_columns
            library_draws[..., columns] = np.where(is_usable, draws, library_draws[..., columns])
        return starts


def _is_small(observations: Observations) -> bool:
    return (
        len(observations.bounded) <= _MAX_IMPORTANCE_STATE_SIZE
        and len(observations.columns) <= _MAX_IMPORTANCE_READINGS
    )


class LikelihoodInference(Inference):
    def __init__(
        self, likelihood: Likelihood, readings: np.ndarray, observations: Observations, modes: PosteriorModes
    ) -> None:
        self.likelihood = likelihood
        self.readings = readings
        self.observations = observations
        self.modes = modes
        self.best = modes.select_best()

    def diagnose(self, rng: np.random.Generator) -> list[Diagnosis]:
        return self.likelihood.fit_test.diagnose(self.observations, self.best)

    def sample(self, draw_count: int, rng: np.random.Generator) -> PosteriorDraws:
        counts = np.diff([*range(0, draw_count, _MAX_DRAWS_PER_PASS), draw_count]).tolist()
        t, levels = zip(*(self._sample_pass(count, rng) for count in counts), strict=True)
        return PosteriorDraws(np.concatenate(t, axis=1), np.concatenate(levels, axis=1))

    def _sample_pass(self, draw_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        likelihood = self.likelihood
        row_count = len(self.readings)
        if likelihood.sampler == "surrogate":
            t, levels = self._sample_posterior(draw_count, rng)
            return t[..., likelihood.targets.parameter_columns], levels
        if likelihood.error_model.is_zero:
            levels = np.zeros((row_count, draw_count, len(likelihood.error_model.sizes)), dtype=int)
            return likelihood.posterior.sample(self.readings, draw_count, rng), levels
        draws_each = -(-draw_count // min(_MAX_MODEL_ERROR_DRAWS, max(32, draw_count // 4)))
        errors, levels = self._sample_posterior(-(-draw_count // draws_each), rng)
        surrogate = likelihood.surrogate
        values = np.full((*errors.shape[:2], len(surrogate.scale)), np.nan)
        values[..., self.observations.columns] = self.observations.values[:, None] - errors
        corrected = surrogate.restore(values.reshape(-1, values.shape[2]))
        aligned = likelihood.targets.study.instrument.align(corrected)
        # Pairing can move a mode to the index of a missing one.
        keeps_pattern = (np.isnan(aligned) == np.isnan(corrected)).all(axis=1)
        corrected[keeps_pattern] = aligned[keeps_pattern]
        t = likelihood.posterior.sample(corrected, draws_each, rng).reshape(
            row_count, -1, len(likelihood.targets.space.names)
        )
        selected = rng.permutation(t.shape[1])[:draw_count]
        return t[:, selected], levels[:, selected // draws_each]

    def _sample_posterior(self, draw_count: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return draws of the parameters (for the flow, of the model errors), and their levels."""
        observations = self.observations
        if not _is_small(observations):
            return self._sample_linearised(np.arange(len(observations)), draw_count, rng)
        weighted = sample_importance(observations, self.modes, draw_count, rng)
        draws = weighted.resample(draw_count, rng)
        levels = observations.error_model.sample_levels(draws.level_likelihood, rng)
        values = draws.state[..., : observations.parameter_count]
        if self.likelihood.sampler == "flow":
            base_variance = observations.base_variance[:, None]
            fraction = np.maximum(
                1 - base_variance / observations.sample_variance(draws.residual, levels, rng), 0
            )
            values = fraction * draws.residual + np.sqrt(fraction * base_variance) * rng.standard_normal(
                fraction.shape
            )
        degenerate_rows = np.flatnonzero(weighted.effective_fraction < _MIN_EFFECTIVE_FRACTION)
        if len(degenerate_rows):
            values[degenerate_rows], levels[degenerate_rows] = self._sample_linearised(
                degenerate_rows, draw_count, rng
            )
        return values, levels

    def _sample_linearised(
        self, rows: np.ndarray, draw_count: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        observations = self.observations
        modes = self.modes
        if len(rows) < len(observations):
            observations = observations.take(rows)
            modes = modes.take(rows, np.arange(modes.log_density.shape[1]))
        best = modes.select_best()
        level_likelihood = laplace.compute_level_likelihood(observations, best)
        if self.likelihood.sampler == "flow":
            return laplace.sample_model_errors(observations, best, level_likelihood, draw_count, rng)
        if observations.surrogate.spectrum and not observations.error_model.is_zero:
            observations = annealing.add_linearisation_error(observations, modes, level_likelihood, rng)
        return laplace.sample_parameters(observations, modes, level_likelihood, draw_count, rng)
