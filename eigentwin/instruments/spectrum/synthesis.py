"""Power spectra by modal superposition, and spectra moved to another frequency grid."""

import numpy as np

TAPER = 0.05
"""Modes fade out over this fraction of the highest one's frequency, so that no repeated pair is cut in
two.
"""


def compute_accelerance_power(
    lines_hz: np.ndarray, modes_hz: np.ndarray, damping: np.ndarray, residues: np.ndarray
) -> np.ndarray:
    """Return (sensors, lines): |Σ residue f² / (f_k² − f² + 2i ζ f_k f)|² (Ewins, Modal Testing, chapter 2).

    modes_hz, damping: (modes,). residues: (sensors, modes), the mass-normalised shape at each sensor times
    that at the drive.
    """
    fade = np.clip((1 - modes_hz / modes_hz.max()) / TAPER, 0, 1)
    weights = (residues * fade).astype(np.float32)
    ratio = np.outer(modes_hz.astype(np.float32), (1 / lines_hz).astype(np.float32))
    real = ratio * ratio
    imaginary = ratio * (2 * damping[:, None]).astype(np.float32)
    real -= 1
    size = np.square(real, out=ratio)  # in place, since fresh arrays of this size cost more than their sums
    size += imaginary**2
    real /= size
    imaginary /= size
    return (weights @ real) ** 2 + (weights @ imaginary) ** 2


def resample_spectra(values: np.ndarray, given_hz: np.ndarray, lines_hz: np.ndarray) -> np.ndarray:
    """Interpolate log spectra (..., given) to `lines_hz` by monotone cubics, constant beyond the range.

    Lines in between are not averaged, because that would lower sharp peaks.
    """
    if len(given_hz) == len(lines_hz) and np.allclose(given_hz, lines_hz, rtol=1e-9, atol=0):
        return values
    from scipy.interpolate import PchipInterpolator

    return PchipInterpolator(given_hz, values, axis=-1)(lines_hz.clip(given_hz[0], given_hz[-1]))
