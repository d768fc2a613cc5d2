"""The error of the model itself, as scatter in its frequencies."""

import numpy as np

from eigentwin.mechanics.arrays import Array

LOW_FREQUENCY_FRACTION = 0.3
"""The model error's standard deviation at 0 Hz, as a fraction of that at the highest mode."""


def perturb_frequencies(hz: Array, shapes: Array, std: float, rng: np.random.Generator) -> Array:
    """Return frequencies (states, modes) as a slightly wrong model of the same round disc would give them.

    shapes: (states, modes, stations, angles). Each number of nodal diameters gets its own relative error,
    which grows with frequency. A pair of modes fractions its error, so this splits none.
    """
    energy = (np.abs(np.fft.rfft(shapes)) ** 2).sum(axis=2)
    energy += 1e-12 * energy.max() + 1e-30  # an in-plane mode's shape here is only rounding noise
    draws = rng.standard_normal((len(hz), energy.shape[2], 2))
    low, high = np.moveaxis(energy / energy.sum(axis=2, keepdims=True) @ draws, 2, 0)
    return hz * np.exp(std * (LOW_FREQUENCY_FRACTION * low + hz / hz.max(axis=1, keepdims=True) * high))
