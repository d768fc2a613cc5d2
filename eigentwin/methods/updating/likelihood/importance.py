"""Exact draws for a small problem, by adaptive importance sampling from a mixture of linearised posteriors.

The first mixture sits on the modes. Each later one is linearised at draws from the one before, as in
population Monte Carlo (Cappé et al., 2004), so it follows curved ridges and heavy tails.
"""

from dataclasses import dataclass, replace

import numpy as np

from eigentwin.methods.updating.likelihood.gaussian import Gaussian, Linearisation
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.search import PosteriorModes, linearise_starts
from eigentwin.platform.parameters import EDGE

_COMPONENT_COUNT = 32
_PRIOR_COMPONENTS = 2
"""The prior is proposed as often as this many components, which bounds the weights of a diffuse posterior."""
_PILOT_DRAWS_PER_COMPONENT = 8
_MIN_DRAWS_PER_COMPONENT = 10
_OVERSAMPLING = 3
_INFLATION = 1.15
_LOCAL_PRECISION = 4.0
"""Half of the later components are confined to a patch, with this multiple of the draws' precision."""
_MAX_TWO_ROUND_STATE_SIZE = 5


@dataclass(frozen=True)
class WeightedDraws:
    """States (rows, draws, state) with their normalised `weights`, residuals and level likelihoods."""

    state: np.ndarray
    weights: np.ndarray
    residual: np.ndarray
    level_likelihood: np.ndarray

    @property
    def effective_fraction(self) -> np.ndarray:
        """(rows,) the effective sample size over the number of draws."""
        return 1 / np.sum(self.weights**2, axis=1) / self.weights.shape[1]

    def resample(self, draw_count: int, rng: np.random.Generator) -> "WeightedDraws":
        indices = np.arange(len(self.state))[:, None], resample_indices(self.weights, draw_count, rng)
        weights = np.full(indices[1].shape, 1 / draw_count)
        return WeightedDraws(
            self.state[indices], weights, self.residual[indices], self.level_likelihood[indices]
        )


def resample_indices(weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return indices (rows, count) by systematic resampling of `weights` (rows, items), in random order."""
    ticks = (rng.random((len(weights), 1)) + np.arange(count)) / count
    indices = [
        np.searchsorted(row.cumsum()[:-1], row_ticks) for row, row_ticks in zip(weights, ticks, strict=True)
    ]
    return rng.permuted(np.array(indices), axis=1)


def sample_importance(
    observations: Observations, modes: PosteriorModes, draw_count: int, rng: np.random.Generator
) -> WeightedDraws:
    """Return weighted draws, enough to resample `draw_count` from."""
    row_count, start_count, state_size = modes.model.state.shape
    error_model = observations.error_model
    starts = np.tile(np.arange(_COMPONENT_COUNT) % start_count, (row_count, 1))
    initial = modes.take(np.arange(row_count), starts)
    prior_levels = error_model.sample_prior_levels(starts.size, rng).reshape(initial.levels.shape)
    levels = np.where(np.arange(_COMPONENT_COUNT)[:, None] < start_count, initial.levels, prior_levels)
    variance = observations.compute_robust_variance(initial.residual, levels)
    mixture = _solve_with_sites(initial.model, variance, observations.bounded)
    for _ in range(1 if state_size <= _MAX_TWO_ROUND_STATE_SIZE else 2):
        pilot = _sample_mixture(observations, mixture, _PILOT_DRAWS_PER_COMPONENT, rng)
        mixture = _adapt_mixture(observations, pilot, rng)
    count = max(_MIN_DRAWS_PER_COMPONENT, _OVERSAMPLING * draw_count // _COMPONENT_COUNT)
    return _sample_mixture(observations, mixture, count, rng)


def _solve_with_sites(model: Linearisation, variance: np.ndarray, bounded: np.ndarray) -> Gaussian:
    return Gaussian.solve(Gaussian.solve(model, variance).update_sites(model, bounded), variance)


def _adapt_mixture(observations: Observations, pilot: WeightedDraws, rng: np.random.Generator) -> Gaussian:
    """Linearise at resampled draws. Their weights are flattened, so that a minor mode keeps a component."""
    flattened = np.sqrt(pilot.weights)
    weights = (pilot.weights + flattened / flattened.sum(axis=1, keepdims=True)) / 2
    centres = replace(pilot, weights=weights).resample(_COMPONENT_COUNT, rng)
    levels = observations.error_model.sample_levels(centres.level_likelihood, rng)
    variance = observations.sample_variance(centres.residual, levels, rng)
    state = centres.state
    model = linearise_starts(observations, state)
    model = Gaussian.solve(model, variance).update_sites(model, observations.bounded)
    is_local = (np.arange(_COMPONENT_COUNT) % 2)[:, None] * (
        np.arange(state.shape[2]) < observations.parameter_count
    )
    local_precision = is_local * _LOCAL_PRECISION / (state.var(axis=1, keepdims=True) + 0.05)
    model = replace(
        model,
        site_precision=model.site_precision + local_precision,
        site_shift=model.site_shift + local_precision * state,
    )
    return Gaussian.solve(model, variance)


def _sample_mixture(
    observations: Observations, mixture: Gaussian, count: int, rng: np.random.Generator
) -> WeightedDraws:
    """Draw `count` states from each component, and weight them against the whole mixture."""
    row_count, component_count, state_size = mixture.mean.shape
    bounded = observations.bounded
    normal = rng.standard_normal((row_count, component_count, count, state_size))
    state = (mixture.mean[:, :, None] + _INFLATION * normal @ mixture.inverse_root).reshape(
        row_count, -1, state_size
    )
    shape = (row_count, _PRIOR_COMPONENTS * count, state_size)
    prior_state = np.where(bounded, rng.uniform(-EDGE, EDGE, shape), rng.standard_normal(shape))
    state = np.concatenate([state, prior_state], axis=1)

    is_inside = (np.abs(state[..., bounded]) <= EDGE).all(axis=2)
    log_prior = -0.5 * (state[..., ~bounded] ** 2).sum(axis=2) + bounded.sum() * np.log(
        np.sqrt(np.pi / 2) / EDGE
    )
    offsets = mixture.root.mT @ (state.mT[:, None] - mixture.mean[..., None])
    log_components = np.einsum("rcsd,rcsd->rcd", offsets, offsets) * (-0.5 / _INFLATION**2)
    log_components += mixture.half_log_determinant[..., None] - state_size * np.log(_INFLATION)
    peak = log_components.max(axis=1)
    relative = np.exp(np.maximum(log_components - peak[:, None], -50), dtype=np.float32)
    log_proposal = np.logaddexp(peak + np.log(relative.sum(axis=1)), np.log(_PRIOR_COMPONENTS) + log_prior)

    state[..., bounded] = np.clip(state[..., bounded], -EDGE, EDGE)
    residual = observations.compute_residual(state)
    level_likelihood = observations.compute_level_likelihood(residual)
    log_likelihood = observations.error_model.marginalise_levels(level_likelihood)[0]
    log_weights = np.where(is_inside, log_likelihood + log_prior - log_proposal, -np.inf)
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return WeightedDraws(state, weights / weights.sum(axis=1, keepdims=True), residual, level_likelihood)
