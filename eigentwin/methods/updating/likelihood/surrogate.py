"""A differentiable surrogate from standardised parameters to readings, with its error covariance."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.polynomial import legendre

from eigentwin.learning.gaussian_process import GaussianProcess
from eigentwin.methods.updating.kriging import MultiOutputKriging
from eigentwin.methods.updating.likelihood.spectrum import SpectrumModel
from eigentwin.methods.updating.linear import apply_log, invert_log
from eigentwin.platform.mappings import add_prefix, select_prefixed
from eigentwin.platform.parameters import EDGE

_KRIGING_KEYS = ("kriging.inputs", "kriging.length_scales", "kriging.coefficients", "kriging.weights")
_SQUASH_SCALE = 2.0
"""An unbounded coordinate enters the polynomials as t / hypot(t, this), so that they stay bounded."""


def compute_trend_features(t: np.ndarray, bounded: np.ndarray, degree: int) -> np.ndarray:
    """Return (rows, 1 + parameters * degree): 1, then each coordinate and its Legendre polynomials."""
    features = t[..., None]
    if degree > 1:
        polynomials = legendre.legvander(_map_to_unit_interval(t, bounded)[0], degree)
        features = np.concatenate([features, polynomials[..., 2:]], axis=-1)
    return np.column_stack([np.ones(len(t)), features.reshape(len(t), -1)])


def _map_to_unit_interval(t: np.ndarray, bounded: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the coordinates on ±1, and their derivatives."""
    length = np.hypot(t, _SQUASH_SCALE)
    return np.where(bounded, t / EDGE, t / length), np.where(bounded, 1 / EDGE, _SQUASH_SCALE**2 / length**3)


@dataclass(frozen=True)
class Perceptron:
    """A multilayer perceptron with SiLU activations. Each layer is (1 + inputs, outputs), the bias first."""

    layers: list[np.ndarray]

    def compute_hidden(self, t: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        """Return the last hidden layer's activations, and each hidden layer's activation derivatives."""
        activations = t.astype(np.float32)
        derivatives = []
        for layer in self.layers[:-1]:
            inputs = activations @ layer[1:] + layer[0]
            sigmoid = 0.5 + 0.5 * np.tanh(inputs / 2)
            activations = inputs * sigmoid
            derivatives.append(sigmoid + activations * (1 - sigmoid))
        return activations, derivatives

    def __call__(self, t: np.ndarray) -> np.ndarray:
        return self.compute_hidden(t)[0] @ self.layers[-1][1:] + self.layers[-1][0]

    def linearise(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the outputs (rows, outputs) and their gradients (rows, inputs, outputs)."""
        hidden, derivatives = self.compute_hidden(t)
        gradient = self.layers[0][1:]
        for layer, derivative in zip(self.layers[1:], derivatives, strict=True):
            gradient = (gradient * derivative[:, None]).reshape(t.size, -1) @ layer[1:]
            gradient = gradient.reshape(*t.shape, -1)
        return hidden @ self.layers[-1][1:] + self.layers[-1][0], gradient


@dataclass(frozen=True)
class Surrogate:
    """normalise(clean readings) = trend(t) + correction(t) + error, for all of a study's free parameters `t`.

    The error is normal, with covariance `error_factor @ error_factor.T + diag(error_variance)`.

    Attributes:
        bounded: (parameters,) mask of the coordinates that lie within ±EDGE.
        log_columns: Indices of the readings that are modelled by their logarithm.
        offset, scale: (readings,) normalisation, applied after the logarithm.
        trend: Coefficients of `compute_trend_features`, (features, readings).
        spectrum: Adds its normalised frequencies to their columns, where the other terms are its residual.
    """

    bounded: np.ndarray
    log_columns: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    trend: np.ndarray
    correction: MultiOutputKriging | Perceptron | None
    error_factor: np.ndarray
    error_variance: np.ndarray
    spectrum: SpectrumModel | None = None

    @property
    def degree(self) -> int:
        return (len(self.trend) - 1) // len(self.bounded)

    @property
    def kind(self) -> str:
        if self.spectrum:
            return "eigenvalues"
        if self.correction is None:
            return "linear" if self.degree == 1 else "polynomial"
        return "kriging" if isinstance(self.correction, MultiOutputKriging) else "network"

    def inflate_error(self, factor: float) -> "Surrogate":
        """Return this surrogate with its error's standard deviation multiplied by `factor`."""
        return replace(
            self, error_factor=factor * self.error_factor, error_variance=factor**2 * self.error_variance
        )

    def normalise(self, readings: np.ndarray) -> np.ndarray:
        return (apply_log(readings, self.log_columns) - self.offset) / self.scale

    def restore(self, values: np.ndarray) -> np.ndarray:
        """Invert `normalise` for (rows, readings)."""
        return invert_log(values * self.scale + self.offset, self.log_columns)

    def compute_derivative(self, readings: np.ndarray) -> np.ndarray:
        """Return the derivative of `normalise` at (rows, readings)."""
        derivative = np.tile(1 / self.scale, (len(readings), 1))
        derivative[:, self.log_columns] /= readings[:, self.log_columns]
        return derivative

    def predict(self, t: np.ndarray) -> np.ndarray:
        """Return the normalised readings (rows, readings) at `t` (rows, parameters)."""
        values = compute_trend_features(t, self.bounded, self.degree) @ self.trend
        if self.spectrum:
            columns = self.spectrum.columns
            values[:, columns] += self._normalise_frequencies(self.spectrum.predict(t), columns)[0]
        return values if self.correction is None else values + self.correction(t)

    def _normalise_frequencies(
        self, log_frequencies: np.ndarray, columns: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalised readings (rows, modes), and their derivatives by `log_frequencies`."""
        is_log = np.isin(columns, self.log_columns)
        frequencies = np.exp(log_frequencies)
        values = np.where(is_log, log_frequencies, frequencies) - self.offset[columns]
        return values / self.scale[columns], np.where(is_log, 1, frequencies) / self.scale[columns]

    def linearise(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the normalised readings and their Jacobian (rows, readings, parameters).

        Beyond a bound, the surrogate continues linearly.
        """
        inside = np.where(self.bounded, np.clip(t, -EDGE, EDGE), t)
        values = compute_trend_features(inside, self.bounded, self.degree) @ self.trend
        coefficients = self.trend[1:].reshape(len(self.bounded), self.degree, -1)
        gradient = np.broadcast_to(coefficients[:, 0], (*t.shape, len(self.scale)))
        if self.degree > 1:
            unit, unit_derivative = _map_to_unit_interval(inside, self.bounded)
            derivatives = legendre.legder(np.eye(self.degree + 1)[:, 2:])
            slopes = legendre.legvander(unit, self.degree - 1) @ derivatives * unit_derivative[..., None]
            gradient = gradient + (slopes.swapaxes(0, 1) @ coefficients[:, 1:]).swapaxes(0, 1)
        if self.correction is not None:
            correction, correction_gradient = self.correction.linearise(inside)
            values += correction
            gradient = gradient + correction_gradient
        if self.spectrum:
            columns = self.spectrum.columns
            log_frequencies, log_gradient = self.spectrum.linearise(inside)
            frequency_values, derivative = self._normalise_frequencies(log_frequencies, columns)
            values[:, columns] += frequency_values
            gradient = gradient.copy()
            gradient[..., columns] += log_gradient * derivative[:, None]
        return values + ((t - inside)[:, None] @ gradient)[:, 0], gradient.swapaxes(1, 2)

    def to_arrays(self) -> dict[str, np.ndarray]:
        arrays = {
            "bounded": self.bounded,
            "log_columns": self.log_columns,
            "offset": self.offset,
            "scale": self.scale,
            "trend": self.trend,
            "error_factor": self.error_factor,
            "error_variance": self.error_variance,
        }
        if isinstance(self.correction, MultiOutputKriging):
            process = self.correction.process
            values = (process.inputs, process.length_scales, process.coefficients, process.weights)
            arrays |= dict(zip(_KRIGING_KEYS, values, strict=True))
        elif self.correction is not None:
            arrays |= {f"layer.{index}": layer for index, layer in enumerate(self.correction.layers)}
        if self.spectrum:
            arrays |= add_prefix("spectrum.", self.spectrum.to_arrays())
        return arrays

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "Surrogate":
        correction: MultiOutputKriging | Perceptron | None = None
        if "kriging.inputs" in arrays:
            correction = MultiOutputKriging(
                GaussianProcess(*(arrays[key] for key in _KRIGING_KEYS)), np.empty(0)
            )
        elif layer_count := sum(key.startswith("layer.") for key in arrays):
            correction = Perceptron([arrays[f"layer.{index}"] for index in range(layer_count)])
        spectrum_arrays = select_prefixed("spectrum.", arrays)
        return cls(
            arrays["bounded"],
            arrays["log_columns"],
            arrays["offset"],
            arrays["scale"],
            arrays["trend"],
            correction,
            arrays["error_factor"],
            arrays["error_variance"],
            SpectrumModel.from_arrays(spectrum_arrays) if spectrum_arrays else None,
        )
