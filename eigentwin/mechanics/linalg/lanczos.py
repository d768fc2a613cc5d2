"""The lowest eigenpairs of K x = λ M x, by shift-invert block Lanczos iteration with a Sturm sequence check.

With K − σ M = L Lᵀ, the iteration finds the largest eigenvalues 1 / (λ − σ) of L⁻¹ M L⁻ᵀ, so M may be
singular or indefinite. A block of 16 vectors is solved with L in under three times the time of one vector.
The iteration uses full reorthogonalisation and Wu and Simon's thick restart (SIAM J. Matrix Anal. Appl. 22,
2000). One search can miss copies of a repeated eigenvalue, so the inertia of K − λ M counts the eigenvalues
below λ, and deflated searches continue until all have converged.

`python benchmarks/shell_solver.py eigensolver` compares it with SciPy's `eigsh`.
"""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import bsr_array

from eigentwin.mechanics.arrays import Array, Mask
from eigentwin.mechanics.linalg.blocks import combine_columns, compute_gram
from eigentwin.mechanics.linalg.elimination import Fronts
from eigentwin.mechanics.linalg.lanes import WIDTH
from eigentwin.mechanics.linalg.multifrontal import Factor
from eigentwin.mechanics.linalg.products import multiply
from eigentwin.platform.errors import EigentwinError, InputError

TOLERANCE = 1e-9  # on each residual, relative to its eigenvalue
MAX_STEPS = 500  # per search
MAX_SEARCHES = 8
SPARE_BLOCKS = 8  # the basis restarts at twice the requested blocks plus this many
DIGITS_PER_STEP = 1.7  # about the fastest convergence, so that checks are infrequent but never late
CLUSTER_TOLERANCE = 1e-4  # eigenvalues this close below the last one, relatively, count as its copies
ZERO_TOLERANCE = 1e-11  # relative to the largest 1 / (λ − σ): a smaller one is an infinite λ
ROUNDING_ERROR = 1e-14


class IndefiniteError(EigentwinError):
    """K − σ M is not positive definite."""


def solve_lowest_eigenpairs(
    fronts: Fronts, pencil: tuple[bsr_array, bsr_array], free: Mask, count: int, shift: float = 0.0
) -> tuple[Array, Array]:
    """Return the `count` lowest eigenvalues above `shift` and their M-normalised vectors (count, nodes, 6).

    Fewer are returned if fewer exist.

    Args:
        pencil: the matrices (K, M).
        free: (nodes, 6), the unknown DOFs.
    """
    if not 0 < count < free.sum():
        raise InputError(
            f"{count} modes were requested of {free.sum()} unknowns. Ask for 1 to {free.sum() - 1}."
        )
    stiffness, mass = pencil
    factor = Factor(fronts, stiffness, free, (shift, mass))
    if factor.negative:
        raise IndefiniteError(f"{factor.negative} eigenvalues lie below the shift {shift:g}. Lower it.")
    converged_blocks: list[Array] = []

    def apply_deflated_operator(block: Array) -> Array:
        image = factor.solve_lower(multiply(mass, factor.solve_upper(block)))
        _project_out(converged_blocks, image)
        return image

    rng = np.random.default_rng(0)
    reciprocals = np.empty(0)  # 1 / (λ − σ) of each converged column, and 0 for padding
    missing_count = count
    zero_threshold = 0.0
    for _ in range(MAX_SEARCHES):
        start = rng.random((free.size, WIDTH)) - 0.5
        _project_out(converged_blocks, start)
        values, blocks, zero_threshold = _run_lanczos(
            apply_deflated_operator, start, missing_count, zero_threshold
        )
        if not zero_threshold:  # M is zero
            return np.empty(0), np.empty((0, *free.shape))
        converged_blocks += blocks
        reciprocals = np.r_[reciprocals, values, np.zeros(-len(values) % WIDTH)]
        lowest = np.argsort(-reciprocals)[: min(count, np.count_nonzero(reciprocals))]
        limit = (
            (1 - CLUSTER_TOLERANCE) / reciprocals[lowest[-1]] if len(lowest) == count else 1 / zero_threshold
        )
        sturm_count = Factor(fronts, stiffness, free, (shift + limit, mass)).negative
        missing_count = min(sturm_count - int((reciprocals * limit > 1).sum()), count)
        if missing_count <= 0:
            shapes = np.array([factor.solve_upper(block).T for block in converged_blocks]).reshape(
                -1, *free.shape
            )
            return shift + 1 / reciprocals[lowest], shapes[lowest] / np.sqrt(reciprocals[lowest, None, None])
        if not len(values):
            break
    raise EigentwinError(
        f"The search for {count} eigenvalues did not converge. Ask for fewer modes, or give a shift."
    )


def _run_lanczos(
    apply_operator: Callable[[Array], Array], start: Array, count: int, zero_threshold: float
) -> tuple[Array, list[Array], float]:
    """Search for the `count` largest eigenvalues of a symmetric operator, from the block `start`.

    Returns:
        The converged eigenvalues above `zero_threshold`, their vectors as blocks, and `zero_threshold` raised
        to `ZERO_TOLERANCE` times the largest Ritz value.
    """
    requested_blocks = -(-count // WIDTH)
    max_blocks = 2 * requested_blocks + SPARE_BLOCKS
    basis = np.empty((max_blocks + 1, *start.shape))
    projection = np.zeros((WIDTH * max_blocks, WIDTH * max_blocks))
    _extend_basis(start, basis[:0], basis[0])
    block_count = 1
    first_coupled = 0  # the recurrence couples a block to its predecessor, or to all blocks after a restart
    next_check = 3 * requested_blocks + 2
    for step in range(1, MAX_STEPS + 1):
        size = WIDTH * block_count
        image = apply_operator(basis[block_count - 1])
        coefficients = _project_out(basis[first_coupled:block_count], image)
        projection[size - WIDTH : size, WIDTH * first_coupled : size] = coefficients.T
        next_block = basis[block_count]
        _extend_basis(image, basis[:block_count], next_block)
        first_coupled = block_count - 1
        if step >= next_check or block_count == max_blocks or step == MAX_STEPS:
            values, vectors = eigh(projection[:size, :size], check_finite=False, driver="evd")
            values = values[::-1]
            vectors = vectors[:, ::-1]
            scale = abs(values).max()
            zero_threshold = max(zero_threshold, ZERO_TOLERANCE * scale)
            residuals = np.linalg.norm(compute_gram(next_block, image) @ vectors[-WIDTH:, :count], axis=0)
            error_ratios = residuals / np.maximum(
                TOLERANCE * abs(values[:count]), ROUNDING_ERROR * scale or 1.0
            )
            if error_ratios.max() <= 1 or step == MAX_STEPS:
                break
            next_check = step + np.log10(error_ratios.max()) / DIGITS_PER_STEP
            if block_count == max_blocks:  # thick restart
                block_count = requested_blocks + 2
                first_coupled = 0
                ritz_blocks = _compute_ritz_blocks(basis[:max_blocks], vectors[:, : WIDTH * block_count])
                basis[: block_count + 1] = [*ritz_blocks, next_block]
                projection[:] = 0.0
                np.fill_diagonal(projection[: WIDTH * block_count], values[: WIDTH * block_count])
        block_count += 1
    converged = np.flatnonzero((error_ratios <= 1) & (values[:count] > zero_threshold))
    return values[converged], _compute_ritz_blocks(basis[:block_count], vectors[:, converged]), zero_threshold


def _project_out(basis: Array | list[Array], block: Array) -> Array:
    """Orthogonalise `block` in place against `basis`, and return the coefficients (16 × blocks, 16)."""
    coefficients = np.empty((len(basis), WIDTH, WIDTH))
    for index, basis_block in enumerate(basis):
        coefficients[index] = compute_gram(basis_block, block)
        combine_columns(basis_block, -coefficients[index], block, WIDTH, True)
    return coefficients.reshape(-1, WIDTH)


def _extend_basis(block: Array, basis: Array, out: Array) -> None:
    """Write to `out` the columns of `block`, orthonormalised against `basis`. Dependent columns become zero.

    Stathopoulos and Wu's SVQB (SIAM J. Sci. Comput. 23, 2002), repeated until no column loses much norm.
    """
    squared_norms, directions = np.linalg.eigh(compute_gram(block, block))
    floor = max(ROUNDING_ERROR * squared_norms[-1], 1e-300)
    combine_columns(block, directions / np.sqrt(squared_norms.clip(floor)), out, WIDTH, False)
    for _ in range(4):
        _project_out(basis, out)
        squared_norms, directions = np.linalg.eigh(compute_gram(out, out))
        independent = squared_norms > max(ROUNDING_ERROR * squared_norms[-1], ROUNDING_ERROR**2)
        coefficients = directions * independent / np.sqrt(squared_norms.clip(ROUNDING_ERROR**2))
        combine_columns(out, coefficients, out, WIDTH, False)
        if (squared_norms[independent] > 0.1).all():
            break


def _compute_ritz_blocks(basis: Array, coefficients: Array) -> list[Array]:
    """Return V @ coefficients as blocks, where V is `basis`. The last block is padded with zeros."""
    coefficients = np.pad(coefficients, ((0, 0), (0, -coefficients.shape[1] % WIDTH)))
    ritz_blocks = []
    for start in range(0, coefficients.shape[1], WIDTH):
        ritz_block = np.zeros_like(basis[0])
        tiles = np.split(coefficients[:, start : start + WIDTH], len(basis))
        for basis_block, tile in zip(basis, tiles, strict=True):
            combine_columns(basis_block, np.ascontiguousarray(tile), ritz_block, WIDTH, True)
        ritz_blocks.append(ritz_block)
    return ritz_blocks
