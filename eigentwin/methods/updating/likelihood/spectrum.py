"""A reduced-order model of sorted frequencies: the eigenvalues of a matrix that is fitted to the data set.

If each parameter scales one spring or one mass, the frequencies to the power ±2 are the eigenvalues of
sqrt(W) G sqrt(W), where W is the diagonal matrix of the parameters to the power ±1 and G is constant. Avoided
crossings make each eigenvalue a rough function of the parameters, which a regression cannot follow. Their sum
is linear in W, and the sum of their squares is quadratic with coefficients G_ij², which initialises the fit.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from eigentwin.platform.parameters import ParameterSpace

_MAX_TRACE_ERROR = 0.02
"""The fraction of the trace's standard deviation that a linear fit may leave, as for unmeasured modes."""
_MIN_ROWS_PER_ENTRY, _MAX_ROWS_PER_ENTRY = 1.5, 4
"""Rows for each independent entry of G in the regression that initialises it."""
_EQUATIONS_PER_ENTRY = 6
_MAX_ITERATIONS, _MAX_DAMPING_TRIALS = 12, 8
_INITIAL_DAMPING, _DAMPING_FACTOR = 1e-3, 5
_TOLERANCE = 2e-5
"""The root mean square error of the log frequencies at which the fit stops, far below any test's noise."""
_MIN_RELATIVE_EIGENVALUE = 1e-14
"""Smaller eigenvalues are rounding errors, and may be negative."""


@dataclass(frozen=True)
class SpectrumModel:
    """Frequencies as a function of the standardised parameters `t`.

    Attributes:
        columns: (modes,) indices of the frequencies among the readings, by increasing eigenvalue.
        offset, scale: (parameters,) a parameter, or its logarithm if `is_logarithmic`, is offset + scale * t.
        min_values: (parameters,) positive lower limits, for a normal prior's tail.
        exponents: (2,) the power of a parameter that is its weight in W, and the power of a frequency that is
            its eigenvalue.
        matrix: (parameters, parameters) G. The modes are its largest eigenvalues.
    """

    columns: np.ndarray
    offset: np.ndarray
    scale: np.ndarray
    is_logarithmic: np.ndarray
    min_values: np.ndarray
    exponents: np.ndarray
    matrix: np.ndarray

    def predict(self, t: np.ndarray) -> np.ndarray:
        """Return the log frequencies (rows, modes) at `t` (rows, parameters)."""
        eigenvalues = np.linalg.eigvalsh(self._assemble_matrices(self.compute_weights(t)[0]))
        return np.log(self._select_eigenvalues(eigenvalues)) / self.exponents[1]

    def linearise(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log frequencies and their gradients (rows, parameters, modes).

        The derivative of a log eigenvalue by a log weight is the square of that entry of its eigenvector.
        """
        weights, log_derivative = self.compute_weights(t)
        eigenvalues, eigenvectors = self._solve_modes(weights)
        gradient = eigenvectors**2 * log_derivative[..., None]
        return np.log(eigenvalues) / self.exponents[1], gradient / self.exponents[1]

    def compute_matrix_jacobian(self, t: np.ndarray) -> np.ndarray:
        """Return the derivatives (rows * modes, entries) of the log frequencies by G's upper triangle."""
        weights = self.compute_weights(t)[0]
        eigenvalues, eigenvectors = self._solve_modes(weights)
        vectors = np.sqrt(weights[..., None] / eigenvalues[:, None]) * eigenvectors
        return _multiply_pairs(vectors.mT.reshape(-1, t.shape[1])) / self.exponents[1]

    def compute_weights(self, t: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the diagonal of W (rows, parameters), and the derivative of its logarithm by `t`."""
        x = self.offset + self.scale * t
        x[:, self.is_logarithmic] = np.exp(x[:, self.is_logarithmic])
        x = np.maximum(x, self.min_values)
        log_derivative = self.scale / np.where(self.is_logarithmic, 1, x) * (x > self.min_values)
        return x ** self.exponents[0], self.exponents[0] * log_derivative

    def _assemble_matrices(self, weights: np.ndarray) -> np.ndarray:
        roots = np.sqrt(weights)
        return roots[:, :, None] * self.matrix * roots[:, None]

    def _solve_modes(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        eigenvalues, eigenvectors = np.linalg.eigh(self._assemble_matrices(weights))
        return self._select_eigenvalues(eigenvalues), eigenvectors[..., -len(self.columns) :]

    def _select_eigenvalues(self, eigenvalues: np.ndarray) -> np.ndarray:
        lower_limit = _MIN_RELATIVE_EIGENVALUE * eigenvalues[:, -1:]
        return np.maximum(eigenvalues[:, -len(self.columns) :], lower_limit)

    def to_arrays(self) -> dict[str, np.ndarray]:
        return {
            "columns": self.columns,
            "offset": self.offset,
            "scale": self.scale,
            "is_logarithmic": self.is_logarithmic,
            "min_values": self.min_values,
            "exponents": self.exponents,
            "matrix": self.matrix,
        }

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray]) -> "SpectrumModel":
        return cls(
            arrays["columns"],
            arrays["offset"],
            arrays["scale"],
            arrays["is_logarithmic"],
            arrays["min_values"],
            arrays["exponents"],
            arrays["matrix"],
        )


def fit_spectrum(
    space: ParameterSpace, x: np.ndarray, clean: np.ndarray, columns: np.ndarray
) -> SpectrumModel | None:
    """Fit the frequencies in `columns` of `clean` (rows, readings) at parameters `x` (rows, parameters).

    Returns None if the data cannot have this form. The caller must validate any other result.
    """
    parameter_count = x.shape[1]
    entry_count = parameter_count * (parameter_count + 1) // 2
    if not 0 < len(columns) <= parameter_count or len(x) < _MIN_ROWS_PER_ENTRY * entry_count:
        return None
    columns = columns[np.argsort(clean[:, columns].mean(axis=0))]
    frequencies = clean[:, columns].astype(float)
    if x.min() <= 0 or frequencies.min() <= 0 or (np.diff(frequencies, axis=1) < 0).any():
        return None
    trace_errors = {
        exponents: _compute_trace_error(x ** exponents[0], frequencies ** exponents[1])
        for exponents in product((-1.0, 1.0), (-2.0, 2.0))
    }
    exponents = min(trace_errors, key=trace_errors.__getitem__)
    if not trace_errors[exponents] <= _MAX_TRACE_ERROR:
        return None
    rows = slice(_MAX_ROWS_PER_ENTRY * entry_count)
    matrix = _initialise_matrix(x[rows] ** exponents[0], frequencies[rows] ** exponents[1])
    t = space.standardise(x)
    coordinates = np.where(space.logarithmic, np.log(x), x)
    scale = coordinates.std(axis=0) / t.std(axis=0)
    model = SpectrumModel(
        np.ascontiguousarray(columns if exponents[1] > 0 else columns[::-1]),
        coordinates.mean(axis=0) - scale * t.mean(axis=0),
        scale,
        space.logarithmic,
        x.min(axis=0) / 2,
        np.array(exponents),
        matrix,
    )
    rows = slice(max(_EQUATIONS_PER_ENTRY * entry_count // len(columns), 4 * parameter_count))
    return _refine_matrix(model, t[rows], np.log(clean[rows, model.columns].astype(float)))


def _compute_trace_error(weights: np.ndarray, eigenvalues: np.ndarray) -> float:
    """Return the fraction of the trace's standard deviation that is not linear in `weights`."""
    trace = eigenvalues.sum(axis=1)
    features = weights / weights.mean(axis=0)
    residual = trace - features @ np.linalg.lstsq(features, trace)[0]
    return float(residual.std() / trace.std()) if np.ptp(trace) else np.inf


def _multiply_pairs(vectors: np.ndarray) -> np.ndarray:
    """Return the coefficients (rows, entries) of a symmetric matrix's upper triangle in v' M v."""
    first, second = np.triu_indices(vectors.shape[1])
    return vectors[:, first] * vectors[:, second] * np.where(first == second, 1, 2)


def _build_symmetric(upper_triangle: np.ndarray, size: int) -> np.ndarray:
    matrix = np.zeros((size, size))
    matrix[np.triu_indices(size)] = upper_triangle
    return matrix + np.triu(matrix, 1).T


def _initialise_matrix(weights: np.ndarray, eigenvalues: np.ndarray) -> np.ndarray:
    """Regress the sum of the squared eigenvalues on the products of weights, and take the positive roots."""
    mean_weights = weights.mean(axis=0)
    features = _multiply_pairs(weights / mean_weights)
    gram = features.T @ features
    gram += 1e-14 * np.trace(gram) / len(gram) * np.eye(len(gram))
    squares = np.linalg.solve(gram, features.T @ (eigenvalues**2).sum(axis=1))
    matrix = _build_symmetric(np.sqrt(np.maximum(squares, 0)), len(mean_weights))
    return matrix / np.sqrt(np.outer(mean_weights, mean_weights))


def _refine_matrix(model: SpectrumModel, t: np.ndarray, log_frequencies: np.ndarray) -> SpectrumModel:
    """Minimise the squared error of the log frequencies over G, by Levenberg-Marquardt iterations."""
    mean_roots = np.sqrt(np.mean(model.compute_weights(t)[0], axis=0))
    entry_scale = 1 / np.outer(mean_roots, mean_roots)[np.triu_indices(t.shape[1])]
    residual = (log_frequencies - model.predict(t)).ravel()
    damping = _INITIAL_DAMPING
    for _ in range(_MAX_ITERATIONS):
        if np.mean(residual**2) < _TOLERANCE**2:
            break
        jacobian = model.compute_matrix_jacobian(t) * entry_scale
        hessian = jacobian.T @ jacobian
        identity = np.trace(hessian) / len(hessian) * np.eye(len(hessian))
        for _ in range(_MAX_DAMPING_TRIALS):
            step = entry_scale * np.linalg.solve(hessian + damping * identity, residual @ jacobian)
            trial = replace(model, matrix=model.matrix + _build_symmetric(step, t.shape[1]))
            trial_residual = (log_frequencies - trial.predict(t)).ravel()
            if trial_residual @ trial_residual < residual @ residual:
                break
            damping *= _DAMPING_FACTOR
        else:
            break
        model = trial
        residual = trial_residual
        damping /= _DAMPING_FACTOR
    return model
