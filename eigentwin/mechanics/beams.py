"""A chain of straight, fully coupled Timoshenko beam elements in flexibility form.

A chain is statically determinate, so its deflection needs no factorisation: sum the loads from the tip, then
the deformations from the root. Each element's flexibility is exact for a uniform section. The mass matrix is
consistent with linked interpolation (linear rotations, quadratic deflections). Each node has six degrees of
freedom (DOFs): three translations and three rotations, in global axes. A block of vectors is (DOFs, 16).
"""

import numpy as np
from scipy.spatial.transform import Rotation

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.blocks import multiply_tile
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes
from eigentwin.mechanics.sections.matrices import build_mass_matrix


def build_cross_matrix(vector: Array) -> Array:
    """Return the skew-symmetric matrices (..., 3, 3) for which build_cross_matrix(a) @ b is a × b."""
    return np.cross(np.eye(3), vector[..., None, :])


def build_rigid_link(arm: Array) -> Array:
    """Return the maps (..., 6, 6) from a node's motion to that of a point offset by `arm` (..., 3).

    The transpose transfers a load on the point to the node.
    """
    link = np.tile(np.eye(6), (*arm.shape[:-1], 1, 1))
    link[..., :3, 3:] = -build_cross_matrix(arm)
    return link


class Beam:
    """The geometry of a beam, with the element integrals that do not depend on its sections.

    Args:
        points: (nodes, 3), from the root to the tip.
        roll: (elements,), each section's rotation about its element, in radians. At zero roll, a section's
            axes are the global axes under the smallest rotation that takes z to the element.

    Attributes:
        arms: (elements, 3), the vector from each element's first node to its second.
        frames: (elements, 3, 3), whose columns are the section axes.
        rigid: (DOFs, 16), the six rigid-body modes, padded with zero columns.
    """

    def __init__(self, points: Array, roll: Array) -> None:
        self.points = points
        self.arms = np.diff(points, axis=0)
        self.lengths = np.linalg.norm(self.arms, axis=1)
        self.frames = compute_section_frames(self.arms, roll)
        self.rigid = np.zeros((6 * len(points), WIDTH))
        self.rigid[:, :6] = build_rigid_link(points - points.mean(axis=0)).reshape(-1, 6)
        to_section_axes = np.zeros((len(roll), 6, 6))
        to_section_axes[:, :3, :3] = to_section_axes[:, 3:, 3:] = self.frames.mT
        self._load_transfers = self._compute_load_transfers(to_section_axes)
        self._unit_masses = self._integrate_unit_masses(to_section_axes)

    def _compute_load_transfers(self, to_section_axes: Array) -> Array:
        """Return (elements, 2, 6, 6): end loads to section loads at two Gauss points, times √weight."""
        gauss_points = 0.5 + np.array([-0.5, 0.5]) / np.sqrt(3)
        transfers = to_section_axes[:, None] @ build_rigid_link(gauss_points[:, None] * self.arms[:, None]).mT
        return np.sqrt(self.lengths / 2)[:, None, None, None] * transfers

    def _integrate_unit_masses(self, to_section_axes: Array) -> Array:
        """Return (elements, 6, 12, 12): the element mass matrix per unit of each of the six inertia terms."""
        unit_inertias = build_mass_matrix(np.eye(6))
        masses = np.zeros((len(self.arms), 6, 12, 12))
        for abscissa, weight in zip(*np.polynomial.legendre.leggauss(3), strict=True):
            motion = (to_section_axes @ self.evaluate_shape_functions((1 + abscissa) / 2))[:, None]
            masses += (weight * self.lengths / 2)[:, None, None, None] * motion.mT @ unit_inertias @ motion
        return masses

    def evaluate_shape_functions(self, fraction: float) -> Array:
        """Return the shape functions (elements, 6, 12) at `fraction` of each element's length."""
        shape_functions = np.tile(np.kron([1 - fraction, fraction], np.eye(6)), (len(self.arms), 1, 1))
        linked_term = fraction * (1 - fraction) / 2 * build_cross_matrix(self.arms)
        shape_functions[:, :3, 3:6] = -linked_term
        shape_functions[:, :3, 9:] = linked_term
        return shape_functions

    def compute_flexibility(self, compliance: Array, root: Array) -> Array:
        """Return (nodes, 6, 6): the support's flexibility, then each element's as a cantilever.

        Args:
            compliance: (elements, 6, 6), of the sections.
            root: (6, 6), the flexibility of the support.
        """
        return _integrate_flexibility(self._load_transfers, compliance, root)

    def assemble_mass(self, inertia: Array) -> Array:
        """Return the banded mass matrix (DOFs, 18) of the sections' `inertia` terms (elements, 6).

        Each row holds the columns of the previous node, of its own node and of the next node.
        """
        return _assemble_mass(self._unit_masses, inertia)

    def assemble_dense_matrices(self, flexibility: Array, mass: Array) -> tuple[Array, Array]:
        """Return the dense stiffness and mass matrices (DOFs, DOFs) of the unsupported beam."""
        dof_count = len(mass)
        stiffness = np.zeros((dof_count, dof_count))
        for element, link in enumerate(build_rigid_link(self.arms)):
            deformation = np.hstack([-link, np.eye(6)])
            dofs = slice(6 * element, 6 * element + 12)
            stiffness[dofs, dofs] += deformation.T @ np.linalg.solve(flexibility[element + 1], deformation)
        padded_mass = np.zeros((dof_count, dof_count + 12))
        for row in range(0, dof_count, 6):
            padded_mass[row : row + 6, row : row + 18] = mass[row : row + 6]
        return stiffness, padded_mass[:, 6:-6]


def compute_section_frames(tangents: Array, roll: Array) -> Array:
    """Return (n, 3, 3), whose columns are the section axes, for `tangents` (n, 3) and `roll` (n,)."""
    bisector = tangents / np.linalg.norm(tangents, axis=1, keepdims=True) + [0, 0, 1]
    tilt = Rotation.from_quat(np.column_stack([-bisector[:, 1], bisector[:, 0], 0 * roll, bisector[:, 2]]))
    return (tilt * Rotation.from_rotvec(np.outer(roll, [0, 0, 1]))).as_matrix()


@kernel(fastmath={"contract"})
def _integrate_flexibility(load_transfers: Array, compliance: Array, root: Array) -> Array:
    """Sum Tᵀ C T over each element's Gauss points (the unit-load theorem)."""
    flexibility = np.zeros((len(load_transfers) + 1, 6, 6))
    flexibility[0] = root
    strains = np.empty((6, 6))
    for element in range(len(load_transfers)):
        for point in range(2):
            for i in range(6):
                for j in range(6):
                    total = 0.0
                    for k in range(6):
                        total += compliance[element, i, k] * load_transfers[element, point, k, j]
                    strains[i, j] = total
            for i in range(6):
                for j in range(6):
                    total = 0.0
                    for k in range(6):
                        total += load_transfers[element, point, k, i] * strains[k, j]
                    flexibility[element + 1, i, j] += total
    return flexibility


@kernel(fastmath={"contract"})
def _assemble_mass(unit_masses: Array, inertia: Array) -> Array:
    bands = np.zeros((6 * len(unit_masses) + 6, 18))
    for element in range(len(unit_masses)):
        for i in range(12):
            for j in range(12):
                total = 0.0
                for k in range(6):
                    total += inertia[element, k] * unit_masses[element, k, i, j]
                bands[6 * element + i, j + (6 if i < 6 else 0)] += total
    return bands


@kernel()
def multiply_mass(mass: Array, block: Array, out: Array) -> None:
    """Write M `block` into `out`, both (DOFs, 16), for the banded `mass` matrix M."""
    flat_block = block.ravel()
    flat_bands = mass.ravel()
    out_rows = as_lanes(out)
    for row in range(0, len(mass), 6):
        start = 6 if row == 0 else 0
        stop = 12 if row + 6 == len(mass) else 18
        band_layout = (18 * row + start, 18, 1)
        block_layout = (WIDTH * (row - 6 + start), WIDTH)
        tile = multiply_tile(flat_bands, band_layout, flat_block, block_layout, stop - start)
        for i in range(6):
            out_rows[row + i] = tile[i]


@kernel()
def compute_deflection(flexibility: Array, arms: Array, loads: Array, out: Array) -> None:
    """Write K⁻¹ `loads` into `out`, both (DOFs, 16), for the beam supported at its first node."""
    nodal_loads = as_lanes(loads)
    result = as_lanes(out)
    tip = len(arms)
    # From the tip inwards: the resultant, at each node, of the loads on it and beyond it.
    for i in range(6 * tip, 6 * tip + 6):
        result[i] = nodal_loads[i]
    for node in range(tip - 1, -1, -1):
        row = 6 * node
        outer = row + 6
        for i in range(3):
            j = (i + 1) % 3
            k = (i + 2) % 3
            result[row + i] = nodal_loads[row + i] + result[outer + i]
            moment = nodal_loads[row + 3 + i] + result[outer + 3 + i]
            result[row + 3 + i] = (
                moment + arms[node, j] * result[outer + k] - arms[node, k] * result[outer + j]
            )
    # From the root outwards: each element's deformation, plus the rigid-body motion of its inner node.
    for node in range(tip + 1):
        row = 6 * node
        inner = row - 6
        resultant = (
            result[row],
            result[row + 1],
            result[row + 2],
            result[row + 3],
            result[row + 4],
            result[row + 5],
        )
        for i in range(6):
            motion = 0.0
            for j in range(6):
                motion += flexibility[node, i, j] * resultant[j]
            if node > 0:
                motion += result[inner + i]
                if i < 3:
                    j = (i + 1) % 3
                    k = (i + 2) % 3
                    motion += (
                        arms[node - 1, k] * result[inner + 3 + j] - arms[node - 1, j] * result[inner + 3 + k]
                    )
            result[row + i] = motion
