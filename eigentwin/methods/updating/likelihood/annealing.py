"""Find the many modes of a posterior given exact frequencies, by annealing a population of starts.

Avoided crossings give the misfit of sorted frequencies many local minima. A model error on the frequencies
smooths them, so the search lowers it in stages. Between stages the starts are resampled and perturbed.
"""

from dataclasses import replace

import numpy as np

from eigentwin.methods.updating.likelihood.error_model import FREQUENCY
from eigentwin.methods.updating.likelihood.gaussian import Linearisation
from eigentwin.methods.updating.likelihood.importance import resample_indices
from eigentwin.methods.updating.likelihood.laplace import estimate_levels, sample_parameters
from eigentwin.methods.updating.likelihood.observations import Observations
from eigentwin.methods.updating.likelihood.search import PosteriorModes, find_modes, linearise_starts
from eigentwin.platform.parameters import EDGE

START_COUNT = 16
_FREQUENCY_SIZES = np.geomspace(0.02, 0.005, 6)
"""The frequencies' model error in each stage. The first is the size of an avoided crossing's effect."""
_OTHER_SIZE_RATIO = 0.15
"""The other readings keep this fraction of it, whose heavy tails absorb an outlier."""
_STAGE_ITERATIONS, _ROUND_ITERATIONS, _FINAL_ITERATIONS = 2, 3, 2
_ROUND_COUNT = 3
"""Searches at the inferred model error, whose modes are pooled."""
_SELECTION_EXPONENT = 0.05
"""Starts are resampled by this power of their density. A larger one loses all but one mode."""
_PERTURBATION_STDS = 1.5
_DENSITY_EXPONENT = 0.25
"""Flattens the modes' weights. The search misses minor modes, so the best would get too much of the mass."""
_PILOT_DRAWS = 32


def anneal_modes(observations: Observations, starts: np.ndarray, rng: np.random.Generator) -> PosteriorModes:
    """Return modes by decreasing density, from `starts` (rows, starts, parameters)."""
    error_model = observations.error_model
    is_frequency = np.array(error_model.kind_names) == FREQUENCY
    model = linearise_starts(observations, starts)
    for size in _FREQUENCY_SIZES:
        other_sizes = np.minimum(_OTHER_SIZE_RATIO * size, error_model.sizes[:, -1])
        sizes = np.maximum(np.where(is_frequency, size, other_sizes), error_model.sizes[:, 0])
        modes = find_modes(_fix_sizes(observations, sizes), model, _STAGE_ITERATIONS)
        model = _perturb_modes(observations, modes, rng)

    levels = estimate_levels(observations, modes)
    fixed = _fix_sizes(observations, error_model.get_sizes(levels[:, 0]))
    rounds = [find_modes(fixed, model, _ROUND_ITERATIONS)]
    for _ in range(_ROUND_COUNT - 1):
        rounds.append(find_modes(fixed, _perturb_modes(observations, rounds[-1], rng), _ROUND_ITERATIONS))
    modes = PosteriorModes.concatenate(rounds)

    levels = estimate_levels(observations, modes)
    fixed = _fix_sizes(observations, error_model.get_sizes(levels[:, 0]))
    modes = find_modes(fixed, modes.model, _FINAL_ITERATIONS)
    modes = replace(modes, levels=modes.levels + levels, log_density=_DENSITY_EXPONENT * modes.log_density)
    return modes.take(np.arange(len(starts)), np.argsort(-modes.log_density, axis=1))


def add_linearisation_error(
    observations: Observations, modes: PosteriorModes, level_likelihood: np.ndarray, rng: np.random.Generator
) -> Observations:
    """Add to each reading's variance the mean square error of the best mode's linearisation over pilot draws.

    A model error widens the posterior over several avoided crossings, where the Jacobian at a mode
    overstates what the frequencies determine. The term follows posterior linearisation (García-Fernández
    et al., 2015).
    """
    draws = sample_parameters(observations, modes, level_likelihood, _PILOT_DRAWS, rng)[0]
    model = modes.select_best().model
    state = np.repeat(model.state, _PILOT_DRAWS, axis=1)
    state[..., : observations.parameter_count] = draws
    errors = observations.compute_residual(state) - model.extrapolate_residual(state)
    return replace(observations, base_variance=observations.base_variance + np.mean(errors**2, axis=1))


def _fix_sizes(observations: Observations, sizes: np.ndarray) -> Observations:
    """Return observations whose model error has one level, of `sizes` (kinds,) or (rows, kinds)."""
    ones = np.ones((sizes.shape[-1], 1))
    return replace(
        observations,
        error_model=replace(observations.error_model, sizes=ones, size_prior=ones),
        reference=observations.reference * sizes[..., observations.kinds],
    )


def _perturb_modes(
    observations: Observations, modes: PosteriorModes, rng: np.random.Generator
) -> Linearisation:
    """Resample the modes and linearise at a draw around each. The best is retained unchanged."""
    log_density = modes.log_density
    weights = np.exp(_SELECTION_EXPONENT * (log_density - log_density.max(axis=1, keepdims=True)))
    indices = resample_indices(weights / weights.sum(axis=1, keepdims=True), weights.shape[1], rng)
    indices[:, 0] = log_density.argmax(axis=1)
    selected = modes.take(np.arange(len(indices)), indices)
    model = selected.model
    normal = rng.standard_normal(model.state.shape)
    state = (
        model.state + _PERTURBATION_STDS * (normal[..., None, :] @ selected.gaussian.inverse_root)[..., 0, :]
    )
    state = np.where(observations.bounded, np.clip(state, -EDGE, EDGE), state)
    state[:, 0] = model.state[:, 0]
    return Linearisation(state, *observations.linearise(state), model.site_precision, model.site_shift)
