"""An invertible change of variables under which the readings of close modes are nearly linear.

When two natural frequencies approach each other, a small change in the structure rotates their mode shapes
into each other by a large angle (mode veering). The operator that has these modes, written in the nominal
modes' coordinates, still changes linearly. With measured shapes Φ = Q Φ₀ + R, where R is orthogonal to the
nominal shapes Φ₀, that operator is A = Q⁻¹ diag(log f) Q. The linearised modes are those that first-order
perturbation theory gives for A: log f_i = A_ii and Q_ij = A_ij / (log f₀_i - log f₀_j). Near the nominal
modes the transform is the identity, so the noise keeps its size.
"""

import numpy as np

from eigentwin.instruments.modal.pairing import ModeArrays

MAX_CONDITION_NUMBER = 20
"""With nominal shapes that are less independent at the sensors, the noise dominates Q."""
_MAX_AMPLIFICATION = 5
"""The limit on the columns of Q⁻¹, which grow as a mode is replaced by one beyond the measured range."""
_MIN_LOG_GAP = 0.01
"""A floor on the distance between nominal log frequencies, for repeated modes."""


class ModeLinearisation:
    """The transform of one test's complete modes: frequencies (rows, modes) and their shapes."""

    def __init__(self, nominal: ModeArrays) -> None:
        self._norms = np.linalg.norm(nominal.shapes, axis=1, keepdims=True).clip(min=1e-300)
        self._basis = nominal.shapes / self._norms
        self._projection = np.linalg.pinv(self._basis)
        mode_count, sensor_count = self._basis.shape
        self.is_stable = sensor_count > mode_count and np.linalg.cond(self._basis) < MAX_CONDITION_NUMBER
        self._identity = np.eye(mode_count)
        gaps = np.log(nominal.hz[:, None] / nominal.hz)
        self._gaps = np.copysign(np.maximum(abs(gaps), _MIN_LOG_GAP), gaps)

    def _decompose(self, shapes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return Q (rows, modes, modes) and R (rows, modes, sensors), for nominal shapes of unit length."""
        normalised = shapes / self._norms
        mixing = normalised @ self._projection
        return mixing, normalised - mixing @ self._basis

    def apply(self, modes: ModeArrays) -> ModeArrays:
        """Return the linearised modes.

        A row is returned unchanged if its Q is nearly singular, or if a frequency is not positive, as a
        simulated heavy-tailed error can make it.
        """
        is_positive = modes.hz > 0
        mixing, remainder = self._decompose(modes.shapes)
        # The ridge keeps two identical measured shapes from making the inverse singular.
        inverse = np.linalg.solve(mixing.mT @ mixing + 1e-9 * self._identity, mixing.mT)
        operator = inverse @ (np.log(np.where(is_positive, modes.hz, 1))[..., None] * mixing)
        linear_mixing = np.where(self._identity, 1, operator / self._gaps)
        shapes = linear_mixing @ self._basis + inverse @ remainder
        log_frequencies = np.diagonal(operator, axis1=1, axis2=2)
        is_regular = np.linalg.norm(inverse, axis=1).max(axis=1) < _MAX_AMPLIFICATION
        is_regular &= np.linalg.norm(inverse @ mixing - self._identity, axis=(1, 2)) < 0.5
        is_regular &= is_positive.all(axis=1)
        frequencies = modes.hz.copy()
        frequencies[is_regular] = np.exp(log_frequencies[is_regular])
        return ModeArrays(
            frequencies, np.where(is_regular[:, None, None], shapes * self._norms, modes.shapes)
        )

    def invert(self, modes: ModeArrays) -> ModeArrays:
        """Return the modes in arbitrary order and scale. A row whose operator has no real modes is NaN."""
        linear_mixing, remainder = self._decompose(modes.shapes)
        log_frequencies = np.log(modes.hz.clip(min=1e-300))
        operator = np.where(self._identity, log_frequencies[..., None], linear_mixing * self._gaps)
        eigenvalues, eigenvectors = np.linalg.eig(operator.mT)
        frequencies = np.exp(eigenvalues.real)
        shapes = eigenvectors.mT.real @ (self._basis + remainder)
        is_complex = eigenvalues.imag.any(axis=1)
        frequencies[is_complex] = np.nan
        shapes[is_complex] = np.nan
        return ModeArrays(frequencies, shapes)
