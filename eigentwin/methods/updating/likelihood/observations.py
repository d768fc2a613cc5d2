"""Measurements that share one pattern of missing readings, and their likelihood under the surrogate.

The state of the likelihood is the standardised parameters followed by latent variables with a standard
normal prior: the surrogate's principal errors, and each direction that the instrument leaves arbitrary.
"""

from dataclasses import dataclass, replace

import numpy as np

from eigentwin.methods.updating.likelihood.error_model import (
    SHAPE,
    ErrorModel,
    compute_log_density,
    compute_tail_posterior,
)
from eigentwin.methods.updating.likelihood.surrogate import Surrogate
from eigentwin.platform.hooks import (
    get_arbitrary_directions,
    get_unordered_groups,
)
from eigentwin.platform.instrument import Instrument

_ARBITRARY_STD = 0.5
"""The prior standard deviation of a mode's scale factor or a spectrum's level, wide enough to be flat."""
_MAX_NORMALISED_READING = 1e10
"""Readings further out are clipped, so that their squares fit single precision. They are still rejected."""


@dataclass(frozen=True)
class Observations:
    """Normalised readings. Arrays are (rows, observed readings) unless stated.

    Attributes:
        columns: (observed readings,) indices of the observed readings.
        bounded: (state,) mask of the coordinates with a uniform prior on ±EDGE.
        sorted_groups: Indices into `columns` of readings that are known only in ascending order.
        base_variance: Of the noise and the uncorrelated part of the surrogate's error.
        reference: The model error's standard deviation per unit of size.
        latent_directions: (rows, observed readings, latent variables).
    """

    surrogate: Surrogate
    error_model: ErrorModel
    columns: np.ndarray
    bounded: np.ndarray
    sorted_groups: list[np.ndarray]
    values: np.ndarray
    base_variance: np.ndarray
    reference: np.ndarray
    latent_directions: np.ndarray

    @classmethod
    def from_readings(
        cls,
        surrogate: Surrogate,
        error_model: ErrorModel,
        instrument: Instrument,
        bounded: np.ndarray,
        readings: np.ndarray,
    ) -> "Observations":
        """`bounded` (parameters,) excludes given parameters, which may lie slightly outside their bounds."""
        observed_mask = ~np.isnan(readings[0])
        columns = np.flatnonzero(observed_mask)
        groups = get_unordered_groups(instrument, observed_mask)
        readings = readings.astype(float)
        for group in groups:
            readings[:, group] = np.sort(readings[:, group], axis=1)
        is_shape = np.array(error_model.kind_names)[error_model.kinds] == SHAPE
        # A missing sensor may be the one with the largest motion, which sets the noise of the whole shape.
        filled = np.where(observed_mask | ~is_shape, readings, surrogate.offset)
        noise_std, reference = error_model.compute_scales(filled)
        derivative = surrogate.compute_derivative(np.fmax(np.abs(readings), error_model.min_magnitudes))
        # A mode is scaled along its own shape. If shapes vary little, the noise-free nominal one is better.
        directions = [
            direction
            if surrogate.kind == "linear" or not is_shape[direction != 0].any()
            else _select_shape(error_model, direction, readings)
            for direction in get_arbitrary_directions(instrument)
            if direction[columns].any()
        ]
        latent = np.empty((len(readings), len(columns), surrogate.error_factor.shape[1] + len(directions)))
        latent[..., len(directions) :] = surrogate.error_factor[columns]
        for index, direction in enumerate(directions):
            latent[..., index] = (_ARBITRARY_STD * direction * derivative)[:, columns]
        values = np.clip(surrogate.normalise(readings), -_MAX_NORMALISED_READING, _MAX_NORMALISED_READING)
        return cls(
            surrogate,
            error_model,
            columns,
            np.pad(bounded, (0, latent.shape[2])),
            [np.searchsorted(columns, group) for group in groups],
            values[:, columns],
            ((noise_std * derivative) ** 2 + surrogate.error_variance)[:, columns],
            (reference * derivative)[:, columns],
            latent,
        )

    def __len__(self) -> int:
        return len(self.values)

    @property
    def parameter_count(self) -> int:
        return len(self.surrogate.bounded)

    @property
    def arbitrary_count(self) -> int:
        return self.latent_directions.shape[2] - self.surrogate.error_factor.shape[1]

    @property
    def kinds(self) -> np.ndarray:
        return self.error_model.kinds[self.columns]

    def take(self, rows: np.ndarray) -> "Observations":
        return replace(
            self,
            values=self.values[rows],
            base_variance=self.base_variance[rows],
            reference=self.reference[rows],
            latent_directions=self.latent_directions[rows],
        )

    def select_readings(self, indices: np.ndarray) -> "Observations":
        """Keep some readings, for the methods that compute variances."""
        return replace(
            self,
            columns=self.columns[indices],
            values=self.values[:, indices],
            base_variance=self.base_variance[:, indices],
            reference=self.reference[:, indices],
            latent_directions=self.latent_directions[:, indices],
        )

    def compute_residual(self, state: np.ndarray) -> np.ndarray:
        """Return the readings less their prediction, (rows, draws, readings), for (rows, draws, state)."""
        t, latent = np.split(state, [self.parameter_count], axis=2)
        predicted = self._sort_groups(self.surrogate.predict(t.reshape(-1, t.shape[2])))[0]
        return self.values[:, None] - predicted.reshape(*t.shape[:2], -1) - latent @ self.latent_directions.mT

    def linearise(self, state: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the residual (rows, points, readings) and the Jacobian (..., readings, state)."""
        t, latent = np.split(state, [self.parameter_count], axis=2)
        predicted, gradient = self.surrogate.linearise(t.reshape(-1, t.shape[2]))
        predicted, source_columns = self._sort_groups(predicted)
        if self.sorted_groups:
            gradient = gradient[np.arange(len(gradient))[:, None], source_columns]
        elif len(self.columns) < gradient.shape[1]:
            gradient = gradient[:, self.columns]
        jacobian = np.empty((*t.shape[:2], len(self.columns), state.shape[2]))
        jacobian[..., : t.shape[2]] = gradient.reshape(*t.shape[:2], -1, t.shape[2])
        jacobian[..., t.shape[2] :] = self.latent_directions[:, None]
        predicted = predicted.reshape(*t.shape[:2], -1) + latent @ self.latent_directions.mT
        return self.values[:, None] - predicted, jacobian

    def _sort_groups(self, predicted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the observed columns of `predicted`, sorted like the readings, and their source columns."""
        if not self.sorted_groups:
            return predicted[:, self.columns], self.columns
        source_columns = np.tile(self.columns, (len(predicted), 1))
        readings = self.surrogate.restore(predicted)
        for group in self.sorted_groups:
            columns = self.columns[group]
            source_columns[:, group] = columns[np.argsort(readings[:, columns], axis=1)]
        readings[:, self.columns] = np.take_along_axis(readings, source_columns, axis=1)
        return self.surrogate.normalise(readings)[:, self.columns], source_columns

    def compute_level_likelihood(self, residual: np.ndarray) -> np.ndarray:
        """Return the log likelihood (rows, draws, kinds, levels) of residuals (rows, draws, readings)."""
        sizes = self.error_model.sizes
        indicator = self.kinds[:, None] == np.arange(len(sizes))
        if self.error_model.is_zero:
            variance = self.base_variance[:, None]
            return (-0.5 * (residual**2 / variance + np.log(variance)) @ indicator)[..., None]
        # Draws lie along the last axis, which is the longest.
        error_variance = (sizes[self.kinds].T * self.reference[:, None])[..., None] ** 2
        residual = np.ascontiguousarray(residual.mT)[:, None]
        density = compute_log_density(residual, self.base_variance[:, None, :, None], error_variance)
        return (indicator.T.astype(np.float32) @ density).transpose(0, 3, 2, 1).astype(float)

    def compute_error_variance(self, levels: np.ndarray) -> np.ndarray:
        """Return (size * reference)², (rows, draws, readings), at `levels` (rows, draws, kinds)."""
        return (self.error_model.get_sizes(levels)[..., self.kinds] * self.reference[:, None]) ** 2

    def compute_robust_variance(self, residual: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return the variance that iteratively reweighted least squares gives each residual."""
        error_variance = self.compute_error_variance(levels)
        variances, posterior = compute_tail_posterior(residual, self.base_variance[:, None], error_variance)
        return 1 / (posterior / variances).sum(axis=0)

    def sample_variance(
        self, residual: np.ndarray, levels: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw each reading's mixture component given its residual, and return its total variance."""
        error_variance = self.compute_error_variance(levels)
        variances, posterior = compute_tail_posterior(residual, self.base_variance[:, None], error_variance)
        components = (rng.random(posterior.shape[1:]) > posterior.cumsum(axis=0)[:-1]).sum(axis=0)
        return np.take_along_axis(variances, components[None], axis=0)[0]


def _select_shape(error_model: ErrorModel, direction: np.ndarray, readings: np.ndarray) -> np.ndarray:
    """Return the readings of the mode shape on which `direction` lies, and zero elsewhere."""
    return np.where(error_model.groups == error_model.groups[np.abs(direction).argmax()], readings, 0)
