"""Cuntze's failure mode concept in plane stress, and stiffness degradation of damaged plies.

Cuntze and Freund, Composites Science and Technology 64:343, 2004.
"""

from typing import NamedTuple

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.laminates import (
    SHEAR_FACTOR,
    Laminate,
    Section,
    rotate_shear_stiffness,
    rotate_stiffness,
)
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes, gather_rows


class Strength(NamedTuple):
    """A ply's strengths in Pa, the friction coefficient μ, and the mode interaction exponent m."""

    fibre_tension: float
    fibre_compression: float
    matrix_tension: float
    matrix_compression: float
    shear: float
    friction: float = 0.15
    exponent: float = 3.1


@kernel(error_model="numpy")
def compute_cuntze_efforts(
    fibre_stress: float,
    transverse_stress: float,
    shear_stress: float,
    strength: Strength,
    cutoff: float = 0.0,
) -> tuple[float, float]:
    """Return the total effort and the fibre effort of the stresses (ε1 E1, σ2, τ21). Failure starts at 1.

    A total effort whose upper bound is below `cutoff` is returned as 0, which avoids evaluating the powers.
    """
    fibre = max(fibre_stress / strength.fibre_tension, -fibre_stress / strength.fibre_compression)
    transverse = max(
        transverse_stress / strength.matrix_tension, -transverse_stress / strength.matrix_compression
    )
    # Without the cap, tension beyond the ply's strength would make the shear resistance negative.
    shear_resistance = strength.shear - strength.friction * min(transverse_stress, strength.matrix_tension)
    shear = abs(shear_stress) / shear_resistance
    m = strength.exponent
    if m >= 2 and fibre**2 + transverse**2 + shear**2 < cutoff**2:
        return 0.0, fibre
    return (fibre**m + transverse**m + shear**m) ** (1 / m), fibre


class PlyDamage:
    """Stiffness degradation of the plies of one laminate, element by element.

    The damage state is `retention`, (elements, plies, 2): the remaining fraction of the matrix moduli, and of
    the fibre modulus. It is the reciprocal of the highest effort that the ply's strain history would cause in
    intact material, and at least `residual`. A cracked ply thus carries a stress near its strength, as at
    crack saturation. There is no softening, so damage does not localise and results converge with the mesh.
    """

    def __init__(self, laminate: Laminate, strength: Strength, residual: float) -> None:
        self.strength = strength
        self.residual = residual
        self.inertia = laminate.section().inertia
        heights = laminate.interfaces
        angles = laminate.angles
        self._plies = np.c_[
            laminate.constants[:, :6], np.cos(angles), np.sin(angles), heights[:-1], heights[1:]
        ]

    def create_intact_state(self, element_count: int) -> Array:
        """Return the `retention` of undamaged elements."""
        return np.ones((element_count, len(self._plies), 2))

    def update_state(self, retention: Array, strains: Array) -> Array:
        """Return `retention` after `strains` (elements, 6 or more), evaluated at each ply's mid-plane."""
        if strains.shape[1] < 6:
            raise ValueError(f"strains must have at least 6 columns; got shape {strains.shape}.")
        self._check_shape(retention, len(strains))
        strains = np.ascontiguousarray(strains)
        return _update_retention(self._plies, retention, strains, self.strength, self.residual)

    def compute_section(self, retention: Array) -> Section:
        """Return the degraded section of each element."""
        self._check_shape(retention, len(retention))
        abd, shear = _integrate_stiffness(self._plies, np.ascontiguousarray(retention))
        return Section(abd, shear, self.inertia)

    def _check_shape(self, retention: Array, element_count: int) -> None:
        expected = (element_count, len(self._plies), 2)
        if retention.shape != expected:
            raise ValueError(f"retention must have shape {expected}; got {retention.shape}.")


@kernel(inline="always")
def _rotate_strain(xx: float, yy: float, xy: float, cos: float, sin: float) -> tuple[float, float, float]:
    """Return the strains (ε1, ε2, γ12) of a ply whose fibres lie along (cos, sin)."""
    fibre = cos * cos * xx + sin * sin * yy + cos * sin * xy
    return fibre, xx + yy - fibre, 2 * cos * sin * (yy - xx) + (cos * cos - sin * sin) * xy


@kernel(error_model="numpy")
def _update_retention(
    plies: Array, retention: Array, strains: Array, strength: Strength, residual: float
) -> Array:
    updated = retention.copy()
    for ply in range(len(plies)):
        e1, e2, g12, nu12, _, _, cos, sin, bottom, top = plies[ply]
        z = (bottom + top) / 2
        q22 = e2 / (1 - nu12 * nu12 * e2 / e1)
        for element in range(len(retention)):
            xx = strains[element, 0] + z * strains[element, 3]
            yy = strains[element, 1] + z * strains[element, 4]
            xy = strains[element, 2] + z * strains[element, 5]
            fibre, transverse, shear = _rotate_strain(xx, yy, xy, cos, sin)
            efforts = compute_cuntze_efforts(
                e1 * fibre,
                q22 * (transverse + nu12 * fibre),
                g12 * shear,
                strength,
                1 / retention[element, ply, 0],
            )
            for constituent, effort in enumerate(efforts):
                previous = retention[element, ply, constituent]
                if effort * previous > 1:
                    updated[element, ply, constituent] = min(previous, max(1 / effort, residual))
    return updated


@kernel(error_model="numpy")
def _integrate_stiffness(plies: Array, retention: Array) -> tuple[Array, Array]:
    """Return the ABD (elements, 6, 6) and shear (elements, 2, 2) matrices, one element per lane."""
    element_count = len(retention)
    abd = np.empty((element_count, 6, 6))
    shear = np.empty((element_count, 2, 2))
    retention_block = np.empty((2 * len(plies), WIDTH))
    term_block = np.empty((21, WIDTH))  # six terms each of A, B and D, then three of transverse shear
    fractions = as_lanes(retention_block)
    terms = as_lanes(term_block)
    term_index = np.array(((0, 1, 2), (1, 3, 4), (2, 4, 5)))
    for start in range(0, element_count, WIDTH):
        gather_rows(retention.reshape(element_count, -1), start, retention_block)
        term_block[:] = 0.0
        for ply in range(len(plies)):
            e1, e2, g12, nu12, g13, g23, cos, sin, bottom, top = plies[ply]
            matrix = fractions[2 * ply]
            fibre = fractions[2 * ply + 1]
            stiffness = rotate_stiffness(fibre * e1, matrix * e2, matrix * g12, fibre * nu12, cos, sin)
            for power in range(1, 4):
                moment = (top**power - bottom**power) / power
                for i in range(6):
                    terms[6 * (power - 1) + i] += moment * stiffness[i]
            for i, modulus in enumerate(rotate_shear_stiffness(g13, g23, cos, sin)):
                terms[18 + i] += SHEAR_FACTOR * (top - bottom) * modulus * matrix
        for lane in range(min(WIDTH, element_count - start)):
            for i in range(6):
                for j in range(6):
                    abd[start + lane, i, j] = term_block[
                        6 * (i // 3 + j // 3) + term_index[i % 3, j % 3], lane
                    ]
            for i in range(2):
                for j in range(2):
                    shear[start + lane, i, j] = term_block[18 + i + j, lane]
    return abd, shear
