"""Fit the likelihood: the surrogate and the error model, the choice of sampler, and the test's thresholds."""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import ndtri

from eigentwin.methods.updating.likelihood.error_model import FREQUENCY, ErrorModel
from eigentwin.methods.updating.likelihood.model import Likelihood
from eigentwin.methods.updating.likelihood.surrogate_fitting import (
    can_relinearise,
    fit_surrogate,
    sample_correlated,
)
from eigentwin.methods.updating.options import UpdatingOptions
from eigentwin.methods.updating.posterior import Posterior
from eigentwin.methods.updating.targets import Targets
from eigentwin.platform.forecasts import Draws
from eigentwin.platform.method import Cases, Problem, Services

_MAX_ROWS, _MAX_VALUES = 30_000, 20_000_000
"""The surrogate learns from at most this many rows, and rows times readings."""
_MAX_VALIDATION_ROWS = 2000
_ERROR_MODEL_ROWS = 1000
_COMPARISON_CASES = 100
_EXACT_COMPARISON_CASES = 50
_COMPARISON_DRAWS = 100
_MAX_INFLATIONS = 2
_MIN_COVERAGE = 0.87
"""The surrogate's 90 % intervals must not be shown to cover less than this."""
_CALIBRATION_CASES = 300
_MIN_CALIBRATION_CASES = 30
_CALIBRATION_FLOPS = 4e10


def fit_likelihood(
    settings: UpdatingOptions, problem: Problem, targets: Targets, posterior: Posterior, services: Services
) -> tuple[Likelihood, float | None]:
    """Return the likelihood, and its gain over the flow if it can serve as the sampler.

    The gain is the mean difference of the scaled CRPS on the validation rows: about half the logarithm of
    the ratio of the errors.
    """
    study = problem.study
    instrument = problem.study.instrument
    rng = np.random.default_rng([settings.training.seed, 1])
    row_count = min(_MAX_ROWS, _MAX_VALUES // len(instrument.labels))
    train_cases = _select_simulated(problem, problem.train, row_count)
    validation = _select_simulated(problem, problem.validation, _MAX_VALIDATION_ROWS)
    error_model = ErrorModel.fit(
        instrument, train_cases.clean[:_ERROR_MODEL_ROWS].astype(float), settings.model_error
    )
    frequency_columns = np.flatnonzero(np.array(error_model.kind_names)[error_model.kinds] == FREQUENCY)
    with services.progress("Fitting the surrogate", 1) as advance:
        solve_correlated = partial(_solve_correlated, settings, problem, services, rng)
        surrogate, held_out = fit_surrogate(
            study.space,
            train_cases,
            validation,
            instrument.deviation,
            solve_correlated,
            settings.training,
            frequency_columns,
        )
        advance(1)
    likelihood = Likelihood(targets, posterior, surrogate, error_model, "flow")
    gain = None
    with services.progress("Calibrating the likelihood", 1) as advance:
        # Only the flow learns from the labelled measurements that retraining appends.
        has_measurements = (problem.train.groups >= study.rows).any()
        if _can_sample(targets) and not posterior.is_paper and not has_measurements:
            likelihood, gain = _select_sampler(likelihood, held_out, rng)
        if likelihood.sampler == "flow" or surrogate.error_factor.size:
            _calibrate_fit_test(likelihood, held_out, rng)
        advance(1)
    return likelihood, gain


def _select_simulated(problem: Problem, cases: Cases, max_count: int) -> Cases:
    """Return evenly spaced cases, without the labelled measurements that retraining appends."""
    cases = cases.take(slice(None, None, 1 + (len(cases) - 1) // max_count))
    return cases.take(cases.groups < problem.study.rows) if len(cases.groups) else cases


def _solve_correlated(
    settings: UpdatingOptions, problem: Problem, services: Services, rng: np.random.Generator
) -> Cases | None:
    study = problem.study
    if not (row_count := settings.count_correlated_solves(study)):
        return None
    x = sample_correlated(study.space, row_count, rng)
    cases = study.build_cases(x, (services.solve or study.solve)(x), study.rows + np.arange(row_count))
    return cases if len(problem.train.groups) else replace(cases, groups=problem.train.groups)


def _can_sample(targets: Targets) -> bool:
    """Whether the problem is small, its targets are parameters, and their priors uniform or normal."""
    space = targets.study.space
    given = targets.study.instrument.given
    is_listed = any(space.names[column] not in given for column in space.listed)
    is_small = can_relinearise(len(space.names), len(targets.study.instrument.labels))
    return is_small and not (targets.quantiles or is_listed or (space.scaled_by >= 0).any())


def _select_sampler(
    likelihood: Likelihood, held_out: Cases, rng: np.random.Generator
) -> tuple[Likelihood, float]:
    """Recalibrate the surrogate's error, and sample from it unless the flow is shown to be better.

    Both samplers are scored without model error. An inexact surrogate's error is inflated until its
    intervals cover the held-out truths, because that error is neither normal nor the same everywhere.
    """
    is_exact = not likelihood.surrogate.error_factor.size
    cases = held_out.take(slice(_EXACT_COMPARISON_CASES if is_exact else _COMPARISON_CASES))
    readings = likelihood.targets.study.instrument.disturb(cases.clean, rng)
    truth = likelihood.targets.standardise_cases(cases)
    candidate = replace(
        likelihood, error_model=likelihood.error_model.remove_model_error(), sampler="surrogate"
    )
    batches = np.array_split(readings, -(-len(readings) // candidate.get_batch_size(_COMPARISON_DRAWS)))

    def sample_draws() -> tuple[np.ndarray, np.ndarray]:
        draws = np.concatenate(
            [candidate.infer(batch, rng).sample(_COMPARISON_DRAWS, rng).t for batch in batches]
        )
        low, high = np.quantile(draws, [0.05, 0.95], axis=1, method="weibull")
        return draws, np.mean((low <= truth) & (truth <= high), axis=1)

    def compute_loss(t: np.ndarray) -> np.ndarray:
        return np.mean([Draws(t[..., index]).loss(truth[:, index]) for index in range(t.shape[2])], axis=0)

    def compute_standard_error(values: np.ndarray) -> float:
        return float(values.std() / np.sqrt(len(values)))

    draws, coverage = sample_draws()
    for _ in range(0 if is_exact else _MAX_INFLATIONS):
        if coverage.mean() >= 0.9:
            break
        lower_bound = max(coverage.mean() - compute_standard_error(coverage), 0.5)
        # The noise is not inflated, so the intervals widen by about the square root of the factor.
        factor = (ndtri(0.95) / ndtri((1 + lower_bound) / 2)) ** 2
        candidate = replace(candidate, surrogate=candidate.surrogate.inflate_error(factor))
        draws, coverage = sample_draws()
    gains = compute_loss(likelihood.posterior.sample(readings, _COMPARISON_DRAWS, rng)) - compute_loss(draws)
    is_worse = gains.mean() + 2 * compute_standard_error(gains) < 0
    if is_worse or coverage.mean() + 2 * compute_standard_error(coverage) < _MIN_COVERAGE:
        return likelihood, float(gains.mean())
    return replace(candidate, error_model=likelihood.error_model), float(gains.mean())


def _calibrate_fit_test(likelihood: Likelihood, held_out: Cases, rng: np.random.Generator) -> None:
    case_count = int(
        np.clip(_CALIBRATION_FLOPS / likelihood.flops, _MIN_CALIBRATION_CASES, _CALIBRATION_CASES)
    )
    clean = held_out.clean[np.arange(min(case_count, 4 * len(held_out))) % len(held_out)]
    readings = likelihood.targets.study.instrument.disturb(clean, rng)
    scores = []
    for batch in np.array_split(readings, -(-len(readings) // likelihood.get_batch_size(0))):
        inference = likelihood.infer(batch, rng)
        scores.append(likelihood.fit_test.compute_family_scores(inference.observations, inference.best))
    likelihood.fit_test.calibrate(np.concatenate(scores), min(case_count, len(held_out)))
