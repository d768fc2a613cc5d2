"""From the strains of a rosette to principal and von Mises stress, on a free isotropic surface.

For a rectangular rosette this equals

    σ1,2 = E / (1 − ν²) [(1 + ν) (ε0 + ε90) / 2 ± (1 − ν) / √2 · √((ε0 − ε45)² + (ε45 − ε90)²)]

Xu et al. (2023, Eq. 9) print 1 + ν before the root, which turns a uniaxial 69.8 MPa into 104.2 and −34.4.
"""

import numpy as np
from numpy.typing import ArrayLike

GRIDS = {"rectangular": (0, 45, 90), "delta": (0, 60, 120), "single": (0,)}
"""The angle of each grid from the gauge's own direction, in degrees."""


def build_strain_operator(angles: ArrayLike, modulus: float, poisson: float) -> np.ndarray:
    """Return (..., 3): turns (σxx, σyy, τxy) into the strain along each angle, in radians from x
    towards y.
    """
    c = np.cos(angles)
    s = np.sin(angles)
    return (
        np.stack([c * c - poisson * s * s, s * s - poisson * c * c, 2 * (1 + poisson) * c * s], -1) / modulus
    )


def compute_rosette_stress(
    strains: ArrayLike, angles: ArrayLike, modulus: float, poisson: float
) -> np.ndarray:
    """Return (..., 3): σxx, σyy and τxy from the strains (..., 3) of three grids at `angles`, in radians.

    >>> stress = compute_rosette_stress([1e-3, 0.335e-3, -0.33e-3], np.radians([0, 45, 90]), 69.8e9, 0.33)
    >>> round(float(principal(stress)[0]) / 1e6, 1)
    69.8
    """
    return np.einsum(
        "...ij,...j->...i",
        np.linalg.inv(build_strain_operator(angles, modulus, poisson)),
        np.asarray(strains),
    )


def compute_principal_stresses(stress: np.ndarray) -> np.ndarray:
    """Return (..., 3): the larger and the smaller principal stress, and the larger one's angle from x
    in radians.
    """
    xx, yy, xy = np.moveaxis(stress, -1, 0)
    centre = (xx + yy) / 2
    radius = np.hypot((xx - yy) / 2, xy)
    return np.stack([centre + radius, centre - radius, np.arctan2(2 * xy, xx - yy) / 2], axis=-1)
