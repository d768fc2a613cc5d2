"""Fit a surrogate: the cheapest of a polynomial, kriging and a network that is as accurate as the noise."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy.linalg import cho_factor, cho_solve, eigh
from torch import Tensor, nn

from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training, train
from eigentwin.methods.updating.kriging import MultiOutputKriging, fit_length_scales
from eigentwin.methods.updating.likelihood.spectrum import SpectrumModel, fit_spectrum
from eigentwin.methods.updating.likelihood.surrogate import Perceptron, Surrogate, compute_trend_features
from eigentwin.methods.updating.linear import apply_log
from eigentwin.platform.method import Cases
from eigentwin.platform.parameters import ParameterSpace

_MAX_NONLINEAR_PARAMETERS, _MAX_NONLINEAR_JACOBIAN_SIZE = 64, 30_000
"""With more parameters, or readings times parameters, relinearising would take over 0.2 s."""
VARIANCE_FLOOR = 1e-11
"""The least error variance of a normalised reading, which keeps precision matrices factorisable."""
NEGLIGIBLE_VARIANCE = 0.04
"""An error below this fraction of the noise variance widens an interval by under 2 %."""
_TREND_DEGREES = (1, 3, 8)
_ROWS_PER_TERM = 8
_KRIGING_ROW_COUNTS = (250, 500, 1000)
_MAX_KRIGING_PARAMETERS = 20
_MIN_NETWORK_ROWS = 1500
_NETWORK_WIDTH = 192
_NETWORK_HIDDEN_LAYERS = 3
_STEPS_PER_FLOW_EPOCH = 100
_MAX_NETWORK_STEPS = 20_000
_MAX_RESIDUAL_ROWS = 4000
_MAX_ERROR_RANK = 80
_MAX_LOG_NOISE = 0.2
"""With more relative noise, a reading can be negative, and its logarithm is far from normal."""
_FORCED_LOG_NOISE = 0.02
"""With more relative noise, a variance computed from the measured value would bias the fit."""
_MIN_CORRELATED_PARAMETERS = 6
"""With fewer, independent draws reach the corners of the prior."""
_MIN_SPECTRUM_PARAMETERS = 6
"""With fewer, kriging resolves the avoided crossings."""
_MAX_SPECTRUM_PARAMETERS, _MAX_SPECTRUM_READINGS = 40, 128
"""With more, annealing the search for the posterior's modes would take over 0.2 s."""

_Candidate = tuple[Surrogate, np.ndarray]
"""A surrogate without its error covariance, and any leave-one-out residuals of the first rows."""


def can_relinearise(parameter_count: int, reading_count: int) -> bool:
    """Whether the problem is small enough for a surrogate that is not linear."""
    return (
        parameter_count <= _MAX_NONLINEAR_PARAMETERS
        and parameter_count * reading_count <= _MAX_NONLINEAR_JACOBIAN_SIZE
    )


def sample_correlated(space: ParameterSpace, row_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw rows (rows, parameters) whose prior quantiles are equal, or taper along the parameters' order.

    Real structures vary in this way, and independent draws of many parameters never do.
    """
    first, last = rng.uniform(-0.05, 1.05, (2, row_count, 1))
    last = np.where(rng.random((row_count, 1)) < 0.5, first, last)
    quantiles = first + (last - first) * np.linspace(0, 1, len(space.names))
    quantiles += rng.random((row_count, 1)) ** 2 * rng.uniform(-0.5, 0.5, quantiles.shape)
    reflected = 1 - np.abs(1 - np.abs(quantiles))
    return space.from_unit(np.where(space.bounded, reflected, np.clip(reflected, 0.005, 0.995)))


def fit_surrogate(
    space: ParameterSpace,
    train_cases: Cases,
    validation: Cases,
    noise_std: Callable[[np.ndarray], np.ndarray],
    solve_correlated: Callable[[], Cases | None],
    schedule: TrainingSettings,
    frequency_columns: np.ndarray,
) -> tuple[Surrogate, Cases]:
    """Return the surrogate with the least validation error, or the first whose error is negligible.

    The cases are the validation rows, then training rows at their leave-one-out distance from the surrogate.

    Args:
        noise_std: Maps clean readings (rows, readings) to their noise's standard deviation.
        solve_correlated: Solves rows from `sample_correlated`, or returns None if that is too costly.
        schedule: The flow's. Its epochs and seed set the network's.
        frequency_columns: Indices of the readings that are frequencies.
    """
    fitter = _Fitter(space, train_cases, validation, noise_std)
    best = fitter.select_best(fitter.fit_trends())
    is_sufficient = not fitter.is_nonlinear or fitter.is_accurate(best[0])
    if not is_sufficient and _can_use_spectrum(fitter, best[0], frequency_columns):
        spectrum = fit_spectrum(space, train_cases.x, train_cases.clean, frequency_columns)
        if spectrum:
            spectrum_fitter = _Fitter(space, train_cases, validation, noise_std, spectrum)
            candidate = spectrum_fitter.select_best(spectrum_fitter.fit_trends())
            is_sufficient = bool(spectrum_fitter.is_below_noise(candidate[0]).all())
            best = candidate if is_sufficient else best
    if not is_sufficient:
        correlated = solve_correlated() if len(space.names) >= _MIN_CORRELATED_PARAMETERS else None
        if correlated:
            held_out = np.arange(len(correlated)) % 10 == 0
            train_cases = Cases.join([train_cases, correlated.take(~held_out)])
            train_cases = train_cases.take(np.random.default_rng(schedule.seed).permutation(len(train_cases)))
            validation = Cases.join([validation, correlated.take(held_out)])
            fitter = _Fitter(space, train_cases, validation, noise_std)
            best = fitter.select_best(fitter.fit_trends())
        best = fitter.select_best(fitter.fit_corrections(best, schedule))
    surrogate, loo_residuals = best
    residuals = np.vstack([fitter.compute_residuals(surrogate), loo_residuals])[:_MAX_RESIDUAL_ROWS]
    factor, variance = fit_error_covariance(residuals, fitter.noise_variance)
    x = np.vstack([validation.x, train_cases.x])[: len(residuals)]
    held_out_cases = Cases(x, surrogate.restore(surrogate.predict(space.standardise(x)) + residuals))
    return replace(surrogate, error_factor=factor, error_variance=variance), held_out_cases


def _can_use_spectrum(fitter: "_Fitter", trend: Surrogate, frequency_columns: np.ndarray) -> bool:
    """Whether `trend` predicts all readings but the frequencies, and the problem's size suits a spectrum.

    With no more readings than parameters, the posterior is a wide manifold and has no modes to find.
    """
    is_below_noise = fitter.is_below_noise(trend)
    return (
        _MIN_SPECTRUM_PARAMETERS <= len(trend.bounded) <= _MAX_SPECTRUM_PARAMETERS
        and len(trend.bounded) < len(trend.scale) <= _MAX_SPECTRUM_READINGS
        and bool(np.delete(is_below_noise, frequency_columns).all())
        and not is_below_noise.all()
    )


def fit_error_covariance(residuals: np.ndarray, noise_variance: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return a factor (readings, rank) and a diagonal (readings,) for `residuals` (rows, readings).

    The factor holds the principal directions that matter beside the noise. The diagonal is what the
    directions of four fifths of the rows leave of the other fifth, as new residuals leave their span.
    """
    row_count, reading_count = residuals.shape
    scale = np.sqrt(noise_variance + 0.01 * np.mean(residuals**2, axis=0) + VARIANCE_FLOOR)
    whitened = residuals / scale
    max_rank = min(_MAX_ERROR_RANK, row_count // 4, reading_count)

    def find_directions(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        if len(rows) < reading_count:
            _, singular_values, directions = np.linalg.svd(rows, full_matrices=False)
            return singular_values[:max_rank] ** 2 / len(rows), directions[:max_rank].T
        indices = (reading_count - max_rank, reading_count - 1)
        variances, directions = eigh(rows.T @ rows / len(rows), subset_by_index=indices)
        return variances[::-1], directions[:, ::-1]

    variances, directions = find_directions(whitened)
    rank = int((variances > 4 * NEGLIGIBLE_VARIANCE).sum())
    remainder = whitened
    if rank:
        held_out = np.arange(row_count) % 5 == 0
        basis = find_directions(whitened[~held_out])[1][:, :rank]
        remainder = whitened[held_out] - whitened[held_out] @ basis @ basis.T
    inflation = row_count / (row_count - rank - 1)  # the mean of the inverse Wishart distribution
    factor = directions[:, :rank] * np.sqrt(inflation * variances[:rank]) * scale[:, None]
    return factor, np.mean(remainder**2, axis=0) * scale**2 + VARIANCE_FLOOR


@dataclass(frozen=True)
class _LeastSquares:
    """Ridge regression, its penalty chosen by generalised cross-validation."""

    coefficients: np.ndarray
    loo_residuals: np.ndarray

    @classmethod
    def fit(cls, features: np.ndarray, targets: np.ndarray) -> "_LeastSquares":
        row_count, term_count = features.shape
        gram = features.T @ features
        cross = features.T @ targets
        rows = slice(_MAX_RESIDUAL_ROWS)

        def solve_ridge(penalty: float) -> _LeastSquares:
            factor = cho_factor(gram + penalty * row_count * np.eye(term_count))
            coefficients = cho_solve(factor, cross)
            leverage = np.vecdot(features[rows], cho_solve(factor, features[rows].T).T)
            return cls(
                coefficients, (targets[rows] - features[rows] @ coefficients) / (1 - leverage)[:, None]
            )

        penalties = [1e-10] if row_count >= 3 * term_count else np.logspace(-6, 1, 8)
        fits = map(solve_ridge, penalties)
        return min(fits, key=lambda fit: np.log(np.mean(fit.loo_residuals**2, axis=0) + VARIANCE_FLOOR).sum())


class _Network(nn.Module):
    def __init__(self, input_count: int, output_count: int) -> None:
        super().__init__()
        sizes = [input_count, *[_NETWORK_WIDTH] * _NETWORK_HIDDEN_LAYERS]
        self.hidden = nn.ModuleList(nn.Linear(size, _NETWORK_WIDTH) for size in sizes[:-1])
        self.output = nn.Linear(_NETWORK_WIDTH, output_count)

    def forward(self, t: Tensor, targets: Tensor) -> Tensor:
        """Return each row's Huber loss. Rows whose modes are paired differently are outliers."""
        for layer in self.hidden:
            t = nn.functional.silu(layer(t))
        return nn.functional.huber_loss(self.output(t), targets, reduction="none", delta=0.5).mean(dim=1)


class _Fitter:
    def __init__(
        self,
        space: ParameterSpace,
        train_cases: Cases,
        validation: Cases,
        noise_std: Callable[[np.ndarray], np.ndarray],
        spectrum: SpectrumModel | None = None,
    ) -> None:
        clean = train_cases.clean.astype(float)
        self.bounded = space.bounded
        self.t = space.standardise(train_cases.x)
        self.validation_t = space.standardise(validation.x)
        self.is_nonlinear = can_relinearise(self.t.shape[1], clean.shape[1])
        self.is_grouped = len(np.unique(train_cases.groups)) < len(train_cases.groups)
        """Rows of one group predict each other, so their leave-one-out residuals are too small."""
        max_degree = len(clean) / _ROWS_PER_TERM / self.t.shape[1] if self.is_nonlinear else 1
        self.degrees = sorted({int(np.clip(max_degree, 1, degree)) for degree in _TREND_DEGREES})
        sample = clean[:_MAX_RESIDUAL_ROWS]
        std = noise_std(sample)
        log_columns = self._select_log_columns(clean, std)
        values = apply_log(clean, log_columns)
        std[:, log_columns] /= sample[:, log_columns]
        offset = values.mean(axis=0)
        noise_variance = np.mean(std**2, axis=0)
        scale = np.maximum(np.sqrt(values.var(axis=0) + noise_variance), 1e-6 * np.abs(offset))
        scale[scale == 0] = 1
        trend = np.zeros((1 + self.t.shape[1], len(scale)))
        self.template = Surrogate(
            space.bounded, log_columns, offset, scale, trend, None, trend, scale, spectrum
        )
        self.values = (values - offset) / scale
        """The normalised training readings, less what `spectrum` predicts."""
        if spectrum:
            self.values -= self.template.predict(self.t)
        self.validation_values = self.template.normalise(validation.clean.astype(float))
        self.noise_variance = noise_variance / scale**2

    def _select_log_columns(self, clean: np.ndarray, std: np.ndarray) -> np.ndarray:
        """Select the positive readings whose logarithm the trend fits better, or whose noise is relative."""
        columns = np.flatnonzero(clean.min(axis=0) > 0)
        sample = clean[: len(std), columns]
        relative_noise = std[:, columns] / sample
        features = compute_trend_features(self.t[: len(std)], self.bounded, self.degrees[-1])
        both = np.hstack([sample, np.log(sample)])
        raw_error, log_error = np.hsplit(
            _LeastSquares.fit(features, both - both.mean(axis=0)).loo_residuals, 2
        )
        fits_better = np.mean(log_error**2, axis=0) < np.mean((raw_error / sample) ** 2, axis=0)
        is_relative = np.ptp(relative_noise, axis=0) < 1e-6
        largest = relative_noise.max(axis=0)
        is_allowed = largest < np.where(is_relative, _MAX_LOG_NOISE, _FORCED_LOG_NOISE)
        return columns[is_allowed & (fits_better | (largest >= _FORCED_LOG_NOISE))]

    def compute_residuals(self, surrogate: Surrogate) -> np.ndarray:
        return self.validation_values - surrogate.predict(self.validation_t)

    def is_accurate(self, surrogate: Surrogate) -> bool:
        error_variance = np.mean(self.compute_residuals(surrogate) ** 2, axis=0)
        tolerance = np.where(self.noise_variance > 0, NEGLIGIBLE_VARIANCE * self.noise_variance, 1e-6)
        return bool((error_variance <= tolerance + VARIANCE_FLOOR).all())

    def is_below_noise(self, surrogate: Surrogate) -> np.ndarray:
        """Return the mask (readings,) of those whose validation error is at most their noise."""
        return np.mean(self.compute_residuals(surrogate) ** 2, axis=0) <= self.noise_variance + VARIANCE_FLOOR

    def select_best(self, candidates: Iterator[_Candidate]) -> _Candidate:
        scored = []
        for surrogate, loo_residuals in candidates:
            candidate = surrogate, loo_residuals[: 0 if self.is_grouped else None]
            if self.is_accurate(surrogate):
                return candidate
            variance = np.mean(self.compute_residuals(surrogate) ** 2, axis=0) + self.noise_variance
            scored.append((np.log(variance + VARIANCE_FLOOR).sum(), candidate))
        return min(scored, key=lambda pair: pair[0])[1]

    def fit_trends(self) -> Iterator[_Candidate]:
        for degree in self.degrees:
            fit = _LeastSquares.fit(compute_trend_features(self.t, self.bounded, degree), self.values)
            yield replace(self.template, trend=fit.coefficients), fit.loo_residuals

    def fit_corrections(self, trend: _Candidate, schedule: TrainingSettings) -> Iterator[_Candidate]:
        yield trend
        row_count, parameter_count = self.t.shape
        has_network = row_count >= _MIN_NETWORK_ROWS
        too_many_parameters = has_network and parameter_count > _MAX_KRIGING_PARAMETERS
        if not self.is_grouped and not too_many_parameters and row_count >= 4 * parameter_count:
            length_scales = fit_length_scales(self.t, self.values)
            for count in sorted({min(count, row_count) for count in _KRIGING_ROW_COUNTS}):
                kriging = MultiOutputKriging.fit(self.t[:count], self.values[:count], length_scales)
                yield replace(self.template, correction=kriging), kriging.loo_residuals
        if has_network:
            yield self._fit_network(trend[0], schedule), self.values[:0]

    def _fit_network(self, trend: Surrogate, schedule: TrainingSettings) -> Surrogate:
        """Train on the trend's residuals, then refit the trend and the last layer by least squares."""
        residuals = self.values - trend.predict(self.t)
        scale = np.sqrt(residuals.var(axis=0) + self.noise_variance + VARIANCE_FLOOR)
        train_arrays, validation_arrays = (
            (t.astype(np.float32), (targets / scale).astype(np.float32))
            for t, targets in ((self.t, residuals), (self.validation_t, self.compute_residuals(trend)))
        )
        step_count = min(_STEPS_PER_FLOW_EPOCH * schedule.epochs, _MAX_NETWORK_STEPS)
        epochs = max(1, step_count * 128 // len(self.t))
        network_schedule = TrainingSettings(
            epochs=epochs,
            batch=128,
            learning_rate=0.008,
            weight_decay=0.1,
            averaging=0,
            patience=epochs,
            seed=schedule.seed,
        )
        build = partial(_Network, self.t.shape[1], len(scale))
        weights = train(Training(build, train_arrays, validation_arrays, network_schedule)).weights
        layers = [
            np.vstack([weights[f"hidden.{index}.bias"].numpy(), weights[f"hidden.{index}.weight"].numpy().T])
            for index in range(_NETWORK_HIDDEN_LAYERS)
        ]
        hidden = Perceptron([*layers, np.empty(0)]).compute_hidden(self.t)[0]
        features = np.hstack([compute_trend_features(self.t, self.bounded, trend.degree), hidden])
        coefficients = _LeastSquares.fit(features, self.values).coefficients
        last_layer = np.vstack([np.zeros(len(scale)), coefficients[len(trend.trend) :]]).astype(np.float32)
        return replace(
            trend, trend=coefficients[: len(trend.trend)], correction=Perceptron([*layers, last_layer])
        )
