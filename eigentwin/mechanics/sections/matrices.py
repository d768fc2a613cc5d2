"""Properties of a beam section's 6 × 6 matrices, and perturbations that keep them positive definite.

Loads are ordered (Vx, Vy, N, Mx, My, T). The inertia terms are the integrals of density times
(1, x, y, x², y², xy).
"""

import numpy as np

from eigentwin.mechanics.arrays import Array, Mask
from eigentwin.mechanics.kernels import kernel

_SHEAR_X, _SHEAR_Y, _AXIAL, _MOMENT_X, _MOMENT_Y, _TORQUE = range(6)


def build_mass_matrix(inertia: Array) -> Array:
    """Return the section mass matrices (..., 6, 6) of the `inertia` terms (..., 6)."""
    mass, x, y, xx, yy, xy = np.moveaxis(inertia, -1, 0)
    zero = np.zeros_like(mass)
    rows = [
        [mass, zero, zero, zero, zero, -y],
        [zero, mass, zero, zero, zero, x],
        [zero, zero, mass, y, -x, zero],
        [zero, zero, y, yy, -xy, zero],
        [zero, zero, -x, -xy, xx, zero],
        [-y, x, zero, zero, zero, xx + yy],
    ]
    return np.moveaxis(np.array(rows), (0, 1), (-2, -1))


def get_inertia_terms(mass: Array) -> Array:
    """Return the inertia terms (..., 6) of section `mass` matrices (..., 6, 6)."""
    return mass[..., [0, 1, 2, 4, 3, 3], [0, 5, 3, 4, 3, 4]] * [1, 1, 1, 1, 1, -1]


def compute_stiffnesses(compliance: Array) -> tuple[Array, Array, Array]:
    """Return EI about y and about x through the tension centre, and GJ about the shear centre, (...) each."""
    about_x = compliance[..., _MOMENT_X, _MOMENT_X]
    about_y = compliance[..., _MOMENT_Y, _MOMENT_Y]
    determinant = about_x * about_y - compliance[..., _MOMENT_X, _MOMENT_Y] ** 2
    return about_x / determinant, about_y / determinant, 1 / compliance[..., _TORQUE, _TORQUE]


@kernel(error_model="numpy")
def is_positive_definite(matrices: Array) -> Mask:
    """Return (rows, sections): whether all L D Lᵀ pivots of each 6 × 6 matrix are positive and finite."""
    is_definite = np.ones(matrices.shape[:2], dtype=np.bool_)
    factors = np.empty((6, 6))  # L below the diagonal, and D Lᵀ on and above it
    for row, section in np.ndindex(is_definite.shape):
        for i in range(6):
            for j in range(i + 1):
                value = matrices[row, section, i, j]
                for k in range(j):
                    value -= factors[i, k] * factors[k, j]
                factors[j, i] = value
                if j < i:
                    factors[i, j] = value / factors[j, j]
            is_definite[row, section] &= 0 < factors[i, i] < np.inf
    return is_definite


@kernel(error_model="numpy")
def perturb_sections(compliance: Array, inertia: Array, fields: Array) -> None:
    """Perturb `compliance` (rows, sections, 6, 6) and `inertia` (rows, sections, 6) in place.

    The compliance changes by congruence transformations only, so it stays positive definite.

    Args:
        fields: (rows, 9, sections). Fields 0 to 5 are the logarithms of factors on the mass, EI about y, EI
            about x, GJ, both shear stiffnesses, and the squared radius of gyration. Fields 6 and 7 shift the
            mass centre and the shear centre along y, in metres. Field 8 rotates the bending axes, in radians.
    """
    for row in range(len(fields)):
        for section in range(fields.shape[2]):
            values = fields[row, :, section]
            _perturb_compliance(compliance[row, section], values)
            _perturb_inertia(inertia[row, section], values[0], values[5], values[6])


@kernel(inline="always")
def _add_congruent(matrix: Array, target: int, source: int, factor: float) -> None:
    """Add `factor` times row and column `source` to row and column `target`."""
    for i in range(6):
        matrix[target, i] += factor * matrix[source, i]
    for i in range(6):
        matrix[i, target] += factor * matrix[i, source]


@kernel(inline="always")
def _rotate_bending_axes(compliance: Array, angle: float) -> None:
    """Apply the rotation as three shear transformations."""
    shear = -np.tan(angle / 2)
    shears = (
        (_MOMENT_X, _MOMENT_Y, shear),
        (_MOMENT_Y, _MOMENT_X, np.sin(angle)),
        (_MOMENT_X, _MOMENT_Y, shear),
    )
    for target, source, factor in shears:
        _add_congruent(compliance, target, source, factor)


@kernel(inline="always")
def _perturb_compliance(matrix: Array, values: Array) -> None:
    determinant = matrix[3, 3] * matrix[4, 4] - matrix[3, 4] ** 2
    # The offsets that refer the axial force to the tension centre, and the shear forces to the shear centre.
    offsets = (
        (_AXIAL, _MOMENT_X, (matrix[3, 4] * matrix[4, 2] - matrix[4, 4] * matrix[3, 2]) / determinant),
        (_AXIAL, _MOMENT_Y, (matrix[3, 4] * matrix[3, 2] - matrix[3, 3] * matrix[4, 2]) / determinant),
        (_SHEAR_X, _TORQUE, -matrix[0, 5] / matrix[5, 5]),
        (_SHEAR_Y, _TORQUE, -matrix[1, 5] / matrix[5, 5]),
    )
    for force, moment, offset in offsets:
        _add_congruent(matrix, force, moment, offset)
    log_factors = (
        (_MOMENT_Y, values[1]),
        (_MOMENT_X, values[2]),
        (_TORQUE, values[3]),
        (_SHEAR_X, values[4]),
        (_SHEAR_Y, values[4]),
    )
    for load, log_factor in log_factors:
        scale = np.exp(-log_factor / 2)
        for i in range(6):
            matrix[load, i] *= scale
            matrix[i, load] *= scale
    _rotate_bending_axes(matrix, values[8])
    for force, moment, offset in offsets:
        _add_congruent(matrix, force, moment, -offset)
    _add_congruent(matrix, _SHEAR_X, _TORQUE, values[7])


@kernel(inline="always")
def _perturb_inertia(terms: Array, log_mass_factor: float, log_gyration_factor: float, shift: float) -> None:
    """Scale the mass and the central second moments, and shift the mass centre (parallel axis theorem)."""
    x = terms[1] / terms[0]
    y = terms[2] / terms[0]
    shifted_y = y + shift
    gyration_scale = np.exp(log_gyration_factor) / terms[0]
    mass = terms[0] * np.exp(log_mass_factor)
    terms[3] = mass * (gyration_scale * (terms[3] - terms[1] * x) + x * x)
    terms[4] = mass * (gyration_scale * (terms[4] - terms[2] * y) + shifted_y * shifted_y)
    terms[5] = mass * (gyration_scale * (terms[5] - terms[1] * y) + x * shifted_y)
    terms[0] = mass
    terms[1] = mass * x
    terms[2] = mass * shifted_y
