"""The lowest modes of a beam that is a small perturbation of a nominal one.

Chebyshev-filtered subspace iteration (Rutishauser, Numerische Mathematik 16, 1970) on the operator K⁻¹M,
whose eigenvalues are 1/ω², started from the nominal modes. For a free-free beam, the rigid-body modes are
projected out (inertia relief). `benchmarks/blade_solver.py` compares it with SciPy's `eigsh`.
"""

import numpy as np
import scipy.linalg
from scipy.optimize import linear_sum_assignment

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.beams import Beam, compute_deflection, multiply_mass
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.blocks import (
    combine_columns,
    compute_column_dots,
    compute_gram,
    orthonormalise,
)
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes

TOLERANCE = 1e-7  # on a mode's relative residual, which is about the error of its shape: single precision
CANDIDATE_COUNT = 14  # Ritz vectors that may be paired; the last two of the block converge too slowly
MIN_MAC = 0.1  # below this modal assurance criterion, a pair of modes is unrelated
_FILTER_DEGREES = (7, 3, 3, 5, 5, 7, 7, 7, 7, 7, 7)  # odd, so that the last step orthonormalises


class ModeError(ArithmeticError):
    """The eigenproblem of one beam could not be solved."""


class ModeTracker:
    """Tracks the first `count` elastic modes of a nominal beam, clamped at its first node or `free`."""

    def __init__(self, beam: Beam, flexibility: Array, mass: Array, count: int, free: bool) -> None:
        self._beam = beam
        self._count = count
        self._free = free
        self._nominal_modes = _solve_dense_modes(beam, flexibility, mass, free)

    def solve(self, flexibility: Array, mass: Array) -> tuple[Array, Array]:
        """Return the frequencies (count,) in Hz and the mass-normalised shapes (count, DOFs).

        Mode k is the one that the mass-weighted MAC pairs with nominal mode k, and has that mode's sign.
        """
        system = (flexibility, self._beam.arms, mass, self._beam.rigid, self._free)
        block = self._nominal_modes
        for degree in _FILTER_DEGREES:
            try:
                eigenvalues, block, residuals, cosines = _iterate_subspace(
                    system, block, self._nominal_modes, degree
                )
            except np.linalg.LinAlgError:
                raise ModeError("the stiffness or the mass is not positive definite") from None
            mac = cosines[: self._count, :CANDIDATE_COUNT] ** 2
            nominal, paired = linear_sum_assignment(mac, maximize=True)
            if residuals[paired].max() < TOLERANCE:
                # The messages hold no values, because failed rows are counted by their message.
                if mac[nominal, paired].min() < MIN_MAC:
                    raise ModeError("a nominal mode resembles none of this beam's")
                shapes = block.T[paired] * np.sign(cosines[nominal, paired])[:, None]
                return 1 / (2 * np.pi * np.sqrt(eigenvalues[paired])), shapes
        raise ModeError("the modes did not converge")


def _solve_dense_modes(beam: Beam, flexibility: Array, mass: Array, free: bool) -> Array:
    """Return the lowest elastic modes (DOFs, 16), each with its largest translation positive."""
    stiffness, dense_mass = beam.assemble_dense_matrices(flexibility, mass)
    clamped_flexibility = np.linalg.inv(stiffness[6:, 6:])
    basis = np.eye(len(mass))[:, 6:]
    if free:
        rigid_modes = beam.rigid[:, :6]
        momenta = rigid_modes.T @ dense_mass
        basis -= rigid_modes @ np.linalg.solve(momenta @ rigid_modes, momenta[:, 6:])
    factor = basis @ np.linalg.cholesky((clamped_flexibility + clamped_flexibility.T) / 2)
    size = factor.shape[1]
    _, eigenvectors = scipy.linalg.eigh(
        factor.T @ dense_mass @ factor, subset_by_index=(size - WIDTH, size - 1)
    )
    modes = np.ascontiguousarray(factor @ eigenvectors[:, ::-1])
    translations = modes.reshape(-1, 6, WIDTH)[:, :3].reshape(-1, WIDTH)
    modes *= np.sign(translations[abs(translations).argmax(axis=0), range(WIDTH)])
    return modes


@kernel(inline="always")
def _compute_chebyshev_root(index: int, degree: int, bound: float) -> float:
    """Return root `index` of the Chebyshev polynomial of `degree` on the interval [0, bound]."""
    return bound * np.sin(np.pi * (index + 0.5) / (2 * degree)) ** 2


@kernel(error_model="numpy", fastmath={"contract"})
def _iterate_subspace(
    system: tuple, start: Array, nominal: Array, degree: int
) -> tuple[Array, Array, Array, Array]:
    """Filter the block `start` with a polynomial of `degree`, then apply the Rayleigh-Ritz procedure.

    Returns:
        The eigenvalues 1/ω² (16,) in descending order, the Ritz vectors (DOFs, 16), their relative residuals
        (16,), and the mass-weighted cosines (16, 16) between the columns of `nominal` and those vectors.
    """
    flexibility, arms, mass, rigid, free = system
    block = start.copy()
    weighted = np.empty_like(start)  # M block
    image = np.empty_like(start)  # K⁻¹ M block
    rigid_modes = rigid.copy()
    momenta = np.empty_like(rigid)
    if free:
        multiply_mass(mass, rigid_modes, momenta)
        orthonormalise(rigid_modes, momenta, 6)
        combine_columns(rigid_modes, -compute_gram(momenta, block, 6), block, 6, True)
    for step in range(degree + 1):
        multiply_mass(mass, block, weighted)
        if step % 2 == 1:  # often enough that the columns stay linearly independent
            orthonormalise(block, weighted)
        compute_deflection(flexibility, arms, weighted, image)
        if free:
            combine_columns(rigid_modes, -compute_gram(momenta, image, 6), image, 6, True)
        if step < degree:
            if step % 2 == 1 or step == 0:  # the filter damps eigenvalues below the last Rayleigh quotient
                bound = (
                    0.9 * compute_column_dots(image, weighted)[-1] / compute_column_dots(block, weighted)[-1]
                )
            _apply_shift(block, image, _compute_chebyshev_root(step, degree, bound))
    negated, eigenvectors = np.linalg.eigh(-compute_gram(weighted, image))
    eigenvalues = -negated
    eigenvectors = np.ascontiguousarray(eigenvectors)
    products = compute_gram(nominal, weighted) @ eigenvectors
    combine_columns(image, eigenvectors / eigenvalues, image)
    combine_columns(block, eigenvectors, block)
    _apply_shift(image, block, 1.0)  # `image` now holds the residual vectors
    multiply_mass(mass, image, weighted)
    residuals = np.sqrt(np.abs(compute_column_dots(image, weighted)))
    multiply_mass(mass, nominal, weighted)
    cosines = products / np.sqrt(compute_column_dots(nominal, weighted)).reshape(-1, 1)
    return eigenvalues, block, residuals, cosines


@kernel()
def _apply_shift(block: Array, image: Array, shift: float) -> None:
    """Overwrite `block` with `image` − `shift` × `block`."""
    block_rows = as_lanes(block)
    image_rows = as_lanes(image)
    for row in range(len(block)):
        block_rows[row] = image_rows[row] - shift * block_rows[row]
