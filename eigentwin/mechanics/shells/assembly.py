"""Element loops: strains, internal force, and assembly of the stiffness and mass matrices in 6 × 6 blocks.

Rigid ties are eliminated here. A corner at the offset (arm) r from its master moves by
u + θ × r + ½ θ × (θ × r). The last term enters only the linear part of the strain. That keeps the strain
quadratic, leaves a rotating rigid edge unstrained, and gives a loaded arm its geometric stiffness.
"""

from typing import NamedTuple

import numpy as np

from eigentwin.mechanics.arrays import Array, Index, Mask
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.blocks import multiply_tile
from eigentwin.mechanics.linalg.lanes import WIDTH, load, store
from eigentwin.mechanics.shells.element import MEMBRANE_ROWS, STRAIN_COUNT, ElementGeometry

_LANE_OFFSETS = (0, 24 - WIDTH)  # two overlapping SIMD vectors cover an element's 24 DOFs


class Connectivity(NamedTuple):
    """The map from element corners to unknowns. The leading axis of each array indexes elements.

    Attributes:
        masters: (4,), the node whose DOFs move each corner: its tie's master, or else its own node.
        arms: (4, 3), the offset of each corner from that node.
        is_tied: whether any arm is nonzero.
        block_index: (4, 4), the sparse matrix block that couples each pair of corners.
    """

    masters: Index
    arms: Array
    is_tied: Mask
    block_index: Index


@kernel()
def compute_arm_stiffness(force: Array, arm: Array) -> Array:
    """Return the Hessian (3, 3) of force · ½ θ × (θ × arm) with respect to θ."""
    stiffness = np.empty((3, 3))
    dot = force[0] * arm[0] + force[1] * arm[1] + force[2] * arm[2]
    for i in range(3):
        for j in range(3):
            stiffness[i, j] = (force[i] * arm[j] + arm[i] * force[j]) / 2 - (i == j) * dot
    return stiffness


@kernel(inline="always")
def _compute_cross_component(left: Array, right: Array, axis: int) -> float:
    return left[(axis + 1) % 3] * right[(axis + 2) % 3] - left[(axis + 2) % 3] * right[(axis + 1) % 3]


@kernel(inline="always")
def _gather_displacements(connectivity: Connectivity, element: int, state: Array, local: Array) -> None:
    """Fill `local` (24,) with the corners' displacements, to first order in their masters' rotations."""
    for i in range(4):
        for dof in range(6):
            local[6 * i + dof] = state[np.uintp(connectivity.masters[element, i]), dof]
    if connectivity.is_tied[element]:
        for i in range(4):
            for axis in range(3):
                local[6 * i + axis] += _compute_cross_component(
                    local[6 * i + 3 :], connectivity.arms[element, i], axis
                )


@kernel()
def _transfer_to_masters(arms: Array, forces: Array) -> None:
    """Add to each row of corner `forces` (rows, 24) its moments about the masters."""
    for row in forces:
        for i in range(4):
            for axis in range(3):
                row[6 * i + 3 + axis] += _compute_cross_component(arms[i], row[6 * i :], axis)


@kernel()
def _transform_to_masters(arms: Array, matrix: Array) -> None:
    """Transform a symmetric `matrix` (24, 24) in place, from the corners' DOFs to their masters'."""
    _transfer_to_masters(arms, matrix)
    _transfer_to_masters(arms, matrix.T)


@kernel(inline="always")
def _scatter_matrix(connectivity: Connectivity, element: int, matrix: Array, blocks: Array) -> None:
    for i in range(4):
        for j in range(4):
            block = np.uintp(connectivity.block_index[element, i, j])
            for m in range(6):
                for n in range(6):
                    blocks[block, m, n] += matrix[6 * i + m, 6 * j + n]


@kernel(fastmath={"contract", "reassoc"})
def compute_linear_strains(geometry: ElementGeometry, connectivity: Connectivity, state: Array) -> Array:
    """Return the part of the generalised strains (elements, 18) that is linear in `state` (nodes, 6)."""
    strains = np.empty((len(connectivity.is_tied), STRAIN_COUNT))
    local = np.empty(24)
    for element in range(len(strains)):
        _gather_displacements(connectivity, element, state, local)
        for row in range(STRAIN_COUNT):
            total = 0.0
            for dof in range(24):
                total += geometry.linear[element, row, dof] * local[dof]
            strains[element, row] = total
    return strains


@kernel(inline="always")
def _add_membrane_derivative(quadratic: Array, element: int, local: Array, derivative: Array) -> None:
    """Add the derivative of the quadratic membrane strains to `derivative` (18, 24)."""
    for mode in range(5):
        row = np.uintp(MEMBRANE_ROWS[mode])
        for i in range(4):
            x = y = z = 0.0
            for j in range(4):
                weight = quadratic[element, mode, i, j]
                x += weight * local[6 * j]
                y += weight * local[6 * j + 1]
                z += weight * local[6 * j + 2]
            derivative[row, 6 * i] += x
            derivative[row, 6 * i + 1] += y
            derivative[row, 6 * i + 2] += z


@kernel()
def _add_arm_derivative(linear: Array, arms: Array, local: Array, derivative: Array) -> None:
    """Add the derivative of the strains due to the arms' second-order motion to `derivative` (18, 24)."""
    for i in range(4):
        for row in range(STRAIN_COUNT):
            hessian = compute_arm_stiffness(linear[row, 6 * i :], arms[i])
            for m in range(3):
                for n in range(3):
                    derivative[row, 6 * i + 3 + m] += hessian[m, n] * local[6 * i + 3 + n]


@kernel(fastmath={"contract", "reassoc"})
def compute_quadratic_strains(geometry: ElementGeometry, connectivity: Connectivity, state: Array) -> Array:
    """Return the part of the generalised strains (elements, 18) that is quadratic in `state` (nodes, 6)."""
    strains = np.zeros((len(connectivity.is_tied), STRAIN_COUNT))
    local = np.empty(24)
    derivative = np.empty((STRAIN_COUNT, 24))
    dot_products = np.empty(16)
    quadratic = geometry.quadratic.reshape(-1, 5, 16)
    for element in range(len(strains)):
        _gather_displacements(connectivity, element, state, local)
        for i in range(4):
            for j in range(4):
                total = 0.0
                for axis in range(3):
                    total += local[6 * i + axis] * local[6 * j + axis]
                dot_products[4 * i + j] = total
        for mode in range(5):
            total = 0.0
            for pair in range(16):
                total += quadratic[element, mode, pair] * dot_products[pair]
            strains[element, MEMBRANE_ROWS[mode]] = total / 2
        if connectivity.is_tied[element]:
            derivative[:] = 0.0
            _add_arm_derivative(geometry.linear[element], connectivity.arms[element], local, derivative)
            for row in range(STRAIN_COUNT):
                for dof in range(24):
                    strains[element, row] += derivative[row, dof] * local[dof] / 2
    return strains


@kernel(inline="always")
def _fill_strain_derivative(
    geometry: ElementGeometry,
    connectivity: Connectivity,
    element: int,
    state: Array,
    local: Array,
    derivative: Array,
) -> None:
    """Fill `derivative` (18, 24) with B, the Jacobian of the strains with respect to the masters' DOFs."""
    _gather_displacements(connectivity, element, state, local)
    flat_linear = geometry.linear.ravel()
    flat_derivative = derivative.ravel()
    for offset in range(0, 24 * STRAIN_COUNT, WIDTH):
        store(flat_derivative, offset, load(flat_linear, 24 * STRAIN_COUNT * element + offset), WIDTH)
    _add_membrane_derivative(geometry.quadratic, element, local, derivative)
    if connectivity.is_tied[element]:
        _transfer_to_masters(connectivity.arms[element], derivative)
        _add_arm_derivative(geometry.linear[element], connectivity.arms[element], local, derivative)


@kernel(fastmath={"contract"})
def assemble_internal_force(
    geometry: ElementGeometry, connectivity: Connectivity, state: Array, stresses: Array
) -> Array:
    """Return the nodal forces Σ Bᵀ s (nodes, 6) of generalised `stresses` s (elements, 18) at `state`."""
    forces = np.zeros_like(state)
    local = np.empty(24)
    derivative = np.empty((STRAIN_COUNT, 24))
    element_force = np.empty(24)
    flat_derivative = derivative.ravel()
    for element in range(len(stresses)):
        _fill_strain_derivative(geometry, connectivity, element, state, local, derivative)
        for offset in _LANE_OFFSETS:
            total = 0.0
            for row in range(STRAIN_COUNT):
                total += stresses[element, row] * load(flat_derivative, 24 * row + offset)
            store(element_force, offset, total, WIDTH)
        for i in range(4):
            for dof in range(6):
                forces[np.uintp(connectivity.masters[element, i]), dof] += element_force[6 * i + dof]
    return forces


@kernel(forceinline=True)
def _multiply_transposed(left: Array, right: Array, out: Array) -> None:
    """Write leftᵀ right to `out` (n, 24), for `left` (18, n) and `right` (18, 24)."""
    flat_left = left.ravel()
    flat_right = right.ravel()
    flat_out = out.ravel()
    for offset in _LANE_OFFSETS:
        for row in range(0, len(out), 6):
            tile = multiply_tile(flat_left, (row, 1, len(out)), flat_right, (offset, 24), STRAIN_COUNT)
            for i in range(6):
                store(flat_out, 24 * (row + i) + offset, tile[i], WIDTH)


@kernel(fastmath={"contract"})
def add_material_stiffness(
    geometry: ElementGeometry, connectivity: Connectivity, state: Array, moduli: Array, blocks: Array
) -> None:
    """Add Σ Bᵀ H B at `state` to the matrix `blocks`, where H is `moduli` (elements, 18, 18)."""
    local = np.empty(24)
    matrix = np.empty((24, 24))
    derivative = np.empty((STRAIN_COUNT, 24))
    stress_derivative = np.empty((STRAIN_COUNT, 24))
    for element in range(len(moduli)):
        _fill_strain_derivative(geometry, connectivity, element, state, local, derivative)
        _multiply_transposed(moduli[element], derivative, stress_derivative)
        _multiply_transposed(derivative, stress_derivative, matrix)
        _scatter_matrix(connectivity, element, matrix, blocks)


@kernel(fastmath={"contract"})
def add_geometric_stiffness(
    geometry: ElementGeometry, connectivity: Connectivity, stresses: Array, blocks: Array
) -> None:
    """Add the initial-stress stiffness of generalised `stresses` (elements, 18) to the matrix `blocks`."""
    matrix = np.empty((24, 24))
    force = np.empty(3)
    for element in range(len(stresses)):
        is_tied = connectivity.is_tied[element]
        if is_tied:
            matrix[:] = 0.0
        for i in range(4):
            for j in range(4):
                coefficient = 0.0
                for mode in range(5):
                    coefficient += (
                        stresses[element, MEMBRANE_ROWS[mode]] * geometry.quadratic[element, mode, i, j]
                    )
                for axis in range(3):
                    if is_tied:
                        matrix[6 * i + axis, 6 * j + axis] = coefficient
                    else:
                        blocks[connectivity.block_index[element, i, j], axis, axis] += coefficient
        if is_tied:
            _transform_to_masters(connectivity.arms[element], matrix)
            for i in range(4):
                force[:] = 0.0
                for row in range(STRAIN_COUNT):
                    for axis in range(3):
                        force[axis] += stresses[element, row] * geometry.linear[element, row, 6 * i + axis]
                arm_stiffness = compute_arm_stiffness(force, connectivity.arms[element, i])
                for m in range(3):
                    for n in range(3):
                        matrix[6 * i + 3 + m, 6 * i + 3 + n] += arm_stiffness[m, n]
            _scatter_matrix(connectivity, element, matrix, blocks)


@kernel(fastmath={"contract"})
def add_mass(
    geometry: ElementGeometry, connectivity: Connectivity, areal_inertia: Array, blocks: Array
) -> None:
    """Add the mass matrix of `areal_inertia` (elements, 6, 6) to the matrix `blocks`.

    It is the mean of the consistent and the lumped mass, whose leading errors have opposite signs.
    """
    matrix = np.empty((24, 24))
    for element in range(len(areal_inertia)):
        for i in range(4):
            lumped = geometry.shape_products[element, i].sum()
            for j in range(4):
                weight = (geometry.shape_products[element, i, j] + (i == j) * lumped) / 2
                for m in range(6):
                    for n in range(6):
                        matrix[6 * i + m, 6 * j + n] = weight * areal_inertia[element, m, n]
        if connectivity.is_tied[element]:
            _transform_to_masters(connectivity.arms[element], matrix)
        _scatter_matrix(connectivity, element, matrix, blocks)
