"""The waves in a flange profile, (rows, points), that runs evenly from a column's end to mid-span."""

import numpy as np
from scipy.fft import dct

COMPONENTS = 10


def extract_leading_component(profile: np.ndarray) -> np.ndarray:
    """Return the largest of the first ten Fourier components, as a profile (Tzimas and Barbero 2024)."""
    lines = np.fft.rfft(profile)
    leading = 1 + np.abs(lines[:, 1 : COMPONENTS + 1]).argmax(axis=1)
    return np.fft.irfft(lines * (np.arange(lines.shape[1]) == leading[:, None]), profile.shape[1])


def compute_cosine_amplitudes(profile: np.ndarray) -> np.ndarray:
    """Return (rows, points): the amplitude, over √2, of each number of half waves.

    They share the mean square.
    """
    return dct(profile, norm="ortho") / np.sqrt(profile.shape[1])


def compute_wave_rms(profile: np.ndarray, band: int) -> np.ndarray:
    """Return (rows,): the root mean square of the components with 1 to `band` half waves.

    An offset adds nothing.
    """
    return np.linalg.norm(compute_cosine_amplitudes(profile)[:, 1 : band + 1], axis=1)


def make_cosine_profile(size: np.ndarray, half_waves: int, points: int) -> np.ndarray:
    """Return profiles of one component, with these root mean squares."""
    return np.sqrt(2) * np.outer(size, np.cos(np.pi * half_waves * (np.arange(points) + 0.5) / points))
