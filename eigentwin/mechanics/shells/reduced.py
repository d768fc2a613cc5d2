"""A reduced-order model of a shell, for many imperfections of one structure.

The strains are quadratic in the displacements, so on a reduced basis the strain energy is a quartic
polynomial whose coefficients are computed once. An imperfection x₀ in the span of the basis is a stress-free
displacement: the strains are e(x₀ + q) − e(x₀). In homogeneous coordinates y = (1, x₀ + q), e is a quadratic
form, and one product of a matrix with the monomials yᵢ yⱼ gives both the tangent and the internal force.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.mechanics.continuation import Outcome, Problem, Stepping, trace
from eigentwin.mechanics.shells.paths import Until, compute_arc_length_weights
from eigentwin.mechanics.shells.shell import Shell

MIN_ENERGY = 1e-13  # relative to the snapshots' total; a mode with less is rounding error


class ReducedPath(NamedTuple):
    """Like `Path`, with the reduced `coordinates` (points, fields) in place of displacements."""

    factors: Array
    coordinates: Array
    unstable: Index
    outcome: Outcome


def compute_pod_basis(shell: Shell, required: Array, snapshots: Array, count: int) -> Array:
    """Return up to `count` fields (fields, nodes, 6): `required`, then the POD modes of `snapshots`.

    The proper orthogonal decomposition (POD) uses the energy norm, which retains the small, stiff membrane
    fields without which a basis locks. Each snapshot is normalised, and `required` is projected out of it.
    """
    required = (required * shell.free).reshape(len(required), -1)
    snapshots = (snapshots * shell.free).reshape(len(snapshots), -1)
    forces = (shell.stiffness @ required.T).T
    norms = np.sqrt(np.vecdot(snapshots, (shell.stiffness @ snapshots.T).T))
    projections = np.linalg.solve(forces @ required.T, forces @ snapshots.T).T @ required
    residuals = (snapshots - projections) / norms[:, None]
    energies, coefficients = np.linalg.eigh(residuals @ (shell.stiffness @ residuals.T))
    leading = np.flatnonzero(energies > MIN_ENERGY * len(residuals))[::-1][: count - len(required)]
    return np.vstack([required, coefficients[:, leading].T @ residuals]).reshape(-1, *shell.free.shape)


class _DenseTangent:
    """The Bunch-Kaufman factorisation L D Lᵀ, in which each 2 × 2 block of D has one negative eigenvalue."""

    def __init__(self, matrix: Array) -> None:
        self.factor, self.pivots, _ = lapack.dsytrf(matrix)

    @property
    def negative(self) -> int:
        is_scalar_pivot = self.pivots > 0
        return int((self.factor.diagonal()[is_scalar_pivot] < 0).sum() + (~is_scalar_pivot).sum() // 2)

    def solve(self, vector: Array) -> Array:
        return lapack.dsytrs(self.factor, self.pivots, vector)[0]


class ReducedShell:
    """The Galerkin projection of a shell without springs onto `fields` (fields, nodes, 6).

    `loads` (nodes, 6) must not act on followers of a tie. `basis` spans `fields`, and is orthonormal in the
    full model's arc-length norm.
    """

    def __init__(self, shell: Shell, loads: Array, fields: Array) -> None:
        self.shell = shell
        self.loads = loads
        self._weights = compute_arc_length_weights(shell)
        flat_fields = (fields * shell.free).reshape(len(fields), -1)
        triangle = np.linalg.qr((flat_fields * self._weights).T).R
        self.basis = np.linalg.solve(triangle.T, flat_fields).reshape(fields.shape)

        # The monomials yᵢ yⱼ with i ≤ j are numbered by `pair_index`.
        size = len(fields) + 1
        first, second = np.triu_indices(size)
        pair_index = np.empty((size, size), int)
        pair_index[first, second] = pair_index[second, first] = np.arange(len(first))
        self._pairs = (first, second)
        self._pair_index = pair_index
        products = self._compute_energy_products()
        permuted = products[pair_index[first[:, None], first], pair_index[second[:, None], second]]
        permuted += products[pair_index[first[:, None], second], pair_index[second[:, None], first]]
        multiplicity = np.where(first == second, 1, 2)
        self._stress_coefficients = 2 * products * multiplicity
        self._hessian_coefficients = 2 * (products + permuted) * multiplicity

    def _compute_energy_products(self) -> Array:
        """Return eᵢⱼᵀ H eₖₗ (pairs, pairs), where the strains are Σ eᵢⱼ yᵢ yⱼ over all i and j."""
        shell = self.shell
        basis = self.basis
        squares = [shell.quadratic_strains(field) for field in basis]
        linear_terms = [shell.linear_strains(field) / 2 for field in basis]
        bilinear_terms = [  # by the polarisation identity
            (shell.quadratic_strains(basis[i] + basis[j]) - squares[i] - squares[j]) / 2
            for i, j in zip(*np.triu_indices(len(basis)), strict=True)
        ]
        strains = np.array([np.zeros_like(squares[0]), *linear_terms, *bilinear_terms])
        stresses = (shell.moduli @ strains.transpose(1, 2, 0)).reshape(-1, len(strains))
        linear, bilinear = np.split(strains.reshape(len(strains), -1), [len(basis) + 1])
        nonzero = bilinear.any(axis=0)  # most strains have no quadratic part
        return np.vstack([linear @ stresses, bilinear[:, nonzero] @ stresses[nonzero]])

    def project_field(self, field: Array) -> Array:
        """Return the reduced coordinates (fields,) of a displacement `field` (nodes, 6)."""
        return self.basis.reshape(len(self.basis), -1) @ (self._weights**2 * field.ravel())

    def _evaluate_matrix(self, coefficients: Array, y: Array) -> Array:
        """Return the matrix (fields, fields + 1) that is quadratic in `y` with these `coefficients`."""
        first, second = self._pairs
        return (coefficients @ (y[first] * y[second]))[self._pair_index[1:]]

    def follow_path(self, imperfection: Array, until: Until | float, stepping: Stepping) -> ReducedPath:
        """Trace the path like `paths.follow_path`, with an `imperfection` (nodes, 6) that the basis spans."""
        initial = np.r_[1.0, self.project_field(imperfection)]
        initial_stress_matrix = self._evaluate_matrix(self._stress_coefficients, initial)
        if isinstance(until, Until):
            # The controlled displacement must be an unknown, so the basis is rotated to make it the first.
            controlled = self.basis[:, until.node, until.freedom]
            rotation = np.linalg.qr(controlled[:, None], mode="complete")[0]
            index = 0
            end = until.displacement / (controlled @ rotation[:, 0])
        else:
            rotation = np.eye(len(self.basis))
            index = -1
            end = until
        load = np.tensordot(self.basis, self.loads) @ rotation

        def linearise(point: Array, increment: Array) -> tuple[Array, Array, _DenseTangent]:
            y = initial.copy()
            y[1:] += rotation @ point[:-1]
            hessian = self._evaluate_matrix(self._hessian_coefficients, y)
            force = (hessian / 3 - initial_stress_matrix) @ y  # by Euler's theorem on homogeneous functions
            tangent = rotation.T @ (hessian - initial_stress_matrix)[:, 1:] @ rotation
            return point[-1] * load - force @ rotation, load, _DenseTangent(tangent)

        points, unstable, outcome = trace(Problem(linearise, np.ones(len(load)), index, end), stepping)
        return ReducedPath(points[:, -1], points[:, :-1] @ rotation.T, unstable, outcome)

    def estimate_error(self, imperfection: Array, path: ReducedPath, point: int) -> float:
        """Return rᵀ K⁻¹ r over the work of the loads, for the full model's residual r at index `point`."""
        shell = self.shell
        initial = imperfection * shell.free
        displacements = np.tensordot(path.coordinates[point], self.basis, 1)
        loads = path.factors[point] * self.loads
        quadratic = shell.quadratic_strains(initial + displacements) - shell.quadratic_strains(initial)
        stresses = shell.compute_stresses(shell.linear_strains(displacements) + quadratic)
        residual = (loads - shell.compute_internal_force(initial + displacements, stresses)).ravel()
        return float(residual @ shell.factor.solve(residual) / np.vdot(loads, displacements))
