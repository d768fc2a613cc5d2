"""A supported shell: its matrices, and linear static, modal and buckling analysis."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import bsr_array

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.laminates import Section
from eigentwin.mechanics.linalg.lanczos import IndefiniteError, solve_lowest_eigenpairs
from eigentwin.mechanics.linalg.multifrontal import Factor
from eigentwin.mechanics.shells.assembly import (
    add_geometric_stiffness,
    add_mass,
    add_material_stiffness,
    assemble_internal_force,
    compute_linear_strains,
    compute_quadratic_strains,
)
from eigentwin.mechanics.shells.element import (
    compute_areal_inertia,
    compute_corner_resultants,
    compute_moduli,
)
from eigentwin.mechanics.shells.mesh import Mesh
from eigentwin.platform.errors import EigentwinError, InputError

RIGID_BODY_SHIFT = 1e-8  # of a typical element's squared frequency: enough to factorise a free structure
MAX_SOLVE_ERROR = 1e-3  # the relative correction that iterative refinement may make to a static solution


@dataclass(frozen=True)
class Spin:
    """A steady rotation at `speed` rad/s about `axis` through `origin`."""

    speed: float
    axis: tuple[float, float, float] = (0.0, 0.0, 1.0)
    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)

    @property
    def gradient(self) -> Array:
        """The gradient (3, 3) of the centrifugal acceleration with respect to position."""
        axis = np.asarray(self.axis) / np.linalg.norm(self.axis)
        return self.speed**2 * (np.eye(3) - np.outer(axis, axis))


@dataclass(frozen=True)
class Modes:
    """Ascending natural frequencies (modes,) and mass-normalised mode shapes (modes, nodes, 6)."""

    frequencies_hz: Array
    shapes: Array


@dataclass(frozen=True)
class Buckling:
    """Ascending load factors (modes,) and mode shapes (modes, nodes, 6) whose largest translation is 1."""

    factors: Array
    shapes: Array


@dataclass(frozen=True)
class Equilibrium:
    """A static solution. `displacements` and `loads` are (nodes, 6), in global axes."""

    shell: "Shell"
    displacements: Array
    loads: Array
    nonlinear: bool = False
    spin: Spin | None = None

    @cached_property
    def generalised_strains(self) -> Array:
        """The strains e (elements, 18) that `element` defines."""
        linear = self.shell.linear_strains(self.displacements)
        return linear + self.shell.quadratic_strains(self.displacements) if self.nonlinear else linear

    @cached_property
    def generalised_stresses(self) -> Array:
        """H e, (elements, 18)."""
        return self.shell.compute_stresses(self.generalised_strains)

    @property
    def strains(self) -> Array:
        """The centroid strains (elements, 8) in material axes: εxx, εyy, γxy, κxx, κyy, κxy, γxz, γyz.

        They are the input of `Laminate.ply_stresses` and `Laminate.surface_stresses`.
        """
        return self.generalised_strains[:, :8]

    @property
    def resultants(self) -> Array:
        """The forces, moments and shear forces per length (elements, 8) that are conjugate to `strains`."""
        return self.generalised_stresses[:, :8] / self.shell.mesh.areas[:, None]

    @property
    def corner_strains(self) -> Array:
        """The `strains` (4, elements, 8) at each element's corners, such as on the edge of a stiffener."""
        mesh = self.shell.mesh
        resultants = compute_corner_resultants(mesh.elements.mapping, self.generalised_stresses)
        wall_stiffness = self.shell.moduli[:, :8, :8] / mesh.areas[:, None, None]
        return np.moveaxis(np.linalg.solve(wall_stiffness, resultants.swapaxes(1, 2)), 2, 0)

    @property
    def reactions(self) -> Array:
        """The forces and moments (nodes, 6) that supports and springs exert on the structure."""
        mesh = self.shell.mesh
        state = self.displacements if self.nonlinear else np.zeros(self.displacements.shape)
        forces = assemble_internal_force(mesh.elements, mesh.connectivity, state, self.generalised_stresses)
        return (forces - self.shell.compute_external_force(self.loads, state)) * self.shell.restrained


class Shell:
    """A mesh with sections and boundary conditions. It is cheap to construct for each set of parameters.

    In the methods, an array `state` holds the displacements (nodes, 6).

    Args:
        section: one for all elements, or one per element.
        held: (nodes, 6), true where a degree of freedom (DOF) is fixed.
        springs: (nodes, 6), the stiffness of grounded springs.

    Attributes:
        free: (nodes, 6), the unknown DOFs, which are neither held nor tied.
        restrained: (nodes, 6), the DOFs that are held or have a spring.
        moduli: (elements, 18, 18), the matrices H of the strain energy ½ Σ eᵀ H e.
    """

    def __init__(
        self, mesh: Mesh, section: Section, held: ArrayLike | None = None, springs: ArrayLike | None = None
    ) -> None:
        self.mesh = mesh
        self.section = section
        self.held = self.validate_nodal_array("held", held).astype(bool)
        self.springs = self.validate_nodal_array("springs", springs)
        if (self.springs < 0).any():
            raise InputError(
                f"Node {self.springs.argmin() // 6} has a negative spring, {self.springs.min():g}. "
                "Give zero or more."
            )
        self.restrained = self.held | (self.springs > 0)
        supported_followers = mesh.followers[self.restrained[mesh.followers].any(axis=1)]
        if len(supported_followers):
            raise InputError(
                f"Node {supported_followers[0]} follows a tie and is also supported. Support its master."
            )
        self.free = ~self.held
        self.free[mesh.followers] = False
        if section.abd.shape not in ((6, 6), (len(mesh.quads), 6, 6)):
            raise InputError(
                f"Give one section, or one for each of the {len(mesh.quads)} elements; got an ABD array of "
                f"shape {section.abd.shape}."
            )
        abd = self._broadcast_to_elements(section.abd, (6, 6))
        shear = self._broadcast_to_elements(section.shear, (2, 2))
        self.moduli = compute_moduli(mesh.elements.mapping, abd, shear)

    def _broadcast_to_elements(self, array: Array, shape: tuple[int, ...]) -> Array:
        return np.array(np.broadcast_to(array, (len(self.mesh.quads), *shape)), float, order="C")

    def validate_nodal_array(self, name: str, values: ArrayLike | None) -> Array:
        """Return a copy of the argument `name` as a finite array (nodes, 6), or zeros for None."""
        shape = (len(self.mesh.nodes), 6)
        array = np.zeros(shape) if values is None else np.array(values, dtype=float, order="C")
        if array.shape != shape:
            raise InputError(
                f"{name} must hold six for each of the {shape[0]} nodes; got shape {array.shape}."
            )
        if not np.isfinite(array).all():
            node, dof = np.argwhere(~np.isfinite(array))[0]
            raise InputError(f"{name} must be finite; got {array[node, dof]} at node {node}.")
        return array

    def _validate_state(self, state: Array) -> Array:
        return _require_shape(state, self.free.shape)

    def _validate_stresses(self, stresses: Array) -> Array:
        return _require_shape(stresses, self.moduli.shape[:2])

    def linear_strains(self, state: Array) -> Array:
        """Return the part of the generalised strains (elements, 18) that is linear in `state`."""
        return compute_linear_strains(self.mesh.elements, self.mesh.connectivity, self._validate_state(state))

    def quadratic_strains(self, state: Array) -> Array:
        """Return the part of the generalised strains (elements, 18) that is quadratic in `state`."""
        return compute_quadratic_strains(
            self.mesh.elements, self.mesh.connectivity, self._validate_state(state)
        )

    def compute_stresses(self, strains: Array) -> Array:
        """Return the generalised stresses H e (elements, 18) of generalised `strains` e."""
        return (self.moduli @ strains[..., None])[..., 0]

    def compute_internal_force(self, state: Array, stresses: Array | None = None) -> Array:
        """Return the internal force (nodes, 6), springs included. `stresses` default to those of `state`."""
        if stresses is None:
            stresses = self.compute_stresses(self.linear_strains(state) + self.quadratic_strains(state))
        state = self._validate_state(state)
        stresses = self._validate_stresses(stresses)
        element_forces = assemble_internal_force(self.mesh.elements, self.mesh.connectivity, state, stresses)
        return element_forces + self.springs * state

    def compute_external_force(self, loads: Array, state: Array) -> Array:
        """Return dead `loads` (nodes, 6), transferred to the masters through the rotated arms of `state`."""
        forces = self.mesh.to_masters(loads)
        for master, stiffness in self.mesh.compute_load_stiffness(loads):
            forces[master, 3:] += stiffness @ state[master, 3:]
        return forces

    def _assemble_material_stiffness(self, state: Array) -> bsr_array:
        mesh = self.mesh
        matrix = mesh.allocate_matrix()
        add_material_stiffness(
            mesh.elements, mesh.connectivity, self._validate_state(state), self.moduli, matrix.data
        )
        node, dof = np.nonzero(self.springs)
        matrix.data[mesh.diagonal_blocks[node], dof, dof] += self.springs[node, dof]
        return matrix

    def _add_geometric_stiffness(self, matrix: bsr_array, stresses: Array, loads: Array) -> bsr_array:
        mesh = self.mesh
        add_geometric_stiffness(
            mesh.elements, mesh.connectivity, self._validate_stresses(stresses), matrix.data
        )
        for master, stiffness in mesh.compute_load_stiffness(loads):
            matrix.data[mesh.diagonal_blocks[master], 3:, 3:] -= stiffness
        return matrix

    @cached_property
    def stiffness(self) -> bsr_array:
        """The linear stiffness matrix, springs included, on all DOFs. Only the `free` ones are unknown."""
        return self._assemble_material_stiffness(np.zeros(self.free.shape))

    def assemble_geometric_stiffness(self, state: Equilibrium) -> bsr_array:
        """Return the initial-stress stiffness matrix of a static solution."""
        return self._add_geometric_stiffness(
            self.mesh.allocate_matrix(), state.generalised_stresses, state.loads
        )

    def assemble_tangent(self, state: Array, stresses: Array, loads: Array) -> bsr_array:
        """Return the Jacobian of the internal less the external force, at `state` with these `stresses`."""
        return self._add_geometric_stiffness(self._assemble_material_stiffness(state), stresses, loads)

    def _compute_areal_inertia(self, weight: Array) -> Array:
        inertia = self._broadcast_to_elements(self.section.inertia, (3,))
        return compute_areal_inertia(self.mesh.elements.axes, inertia, weight)

    def _add_mass(self, matrix: bsr_array, weight: Array) -> bsr_array:
        add_mass(self.mesh.elements, self.mesh.connectivity, self._compute_areal_inertia(weight), matrix.data)
        return matrix

    @cached_property
    def mass(self) -> bsr_array:
        """The mass matrix, on all DOFs."""
        return self._add_mass(self.mesh.allocate_matrix(), np.eye(3))

    def body_load(self, acceleration: ArrayLike) -> Array:
        """Return the nodal loads (nodes, 6) of a force per mass, (3,) or (nodes, 3), such as gravity."""
        mesh = self.mesh
        integrals = mesh.elements.shape_products @ np.broadcast_to(acceleration, mesh.nodes.shape)[mesh.quads]
        loads = np.zeros(self.free.shape)
        np.add.at(loads, mesh.quads, integrals @ self._compute_areal_inertia(np.eye(3))[:, :3])
        return loads

    @cached_property
    def factor(self) -> Factor:
        """The factorised linear stiffness matrix, which all load cases share."""
        rigid_mode_count = self.mesh.count_rigid_modes(self.restrained)
        if rigid_mode_count:
            raise InputError(
                f"The supports leave {rigid_mode_count} rigid-body modes. Hold more degrees of freedom."
            )
        return Factor(self.mesh.fronts, self.stiffness, self.free)

    def solve(self, loads: ArrayLike | None = None, imposed: ArrayLike | None = None) -> Equilibrium:
        """Solve linear statics for `loads` (nodes, 6) and `imposed` displacements (nodes, 6) of held DOFs."""
        loads = self.validate_nodal_array("loads", loads)
        state = self.validate_nodal_array("imposed", imposed)
        unsupported = (state != 0) & ~self.held
        if unsupported.any():
            node, dof = np.argwhere(unsupported)[0]
            raise InputError(
                f"Node {node} has the displacement {state[node, dof]:g} imposed on DOF {dof}, which is not "
                "held. Hold it."
            )
        forces = self.mesh.to_masters(loads).ravel()
        for _ in range(2):  # one step of iterative refinement measures, and removes, the rounding error
            correction = self.factor.solve(forces - self.stiffness @ state.ravel()).reshape(state.shape)
            state += correction
        if self.factor.negative or not np.linalg.norm(correction) <= MAX_SOLVE_ERROR * np.linalg.norm(state):
            raise InputError(
                "The stiffness is too ill-conditioned to solve. Check for springs or walls that are far "
                "softer or stiffer than the rest, and replace them with ties or supports."
            )
        return Equilibrium(self, self.mesh.to_followers(state), loads)

    def spinning(self, spin: Spin, loads: ArrayLike | None = None) -> Equilibrium:
        """Solve linear statics for the centrifugal force of `spin`, plus any `loads` (nodes, 6)."""
        centrifugal = self.body_load((self.mesh.nodes - spin.origin) @ spin.gradient)
        return replace(self.solve(centrifugal + self.validate_nodal_array("loads", loads)), spin=spin)

    def _assemble_prestressed_stiffness(self, prestress: Equilibrium) -> bsr_array:
        if prestress.nonlinear:
            stiffness = self._assemble_material_stiffness(prestress.displacements)
        else:
            stiffness = self.stiffness.copy()
        self._add_geometric_stiffness(stiffness, prestress.generalised_stresses, prestress.loads)
        if prestress.spin is not None:
            self._add_mass(stiffness, -prestress.spin.gradient)
        return stiffness

    def modes(self, count: int, prestress: Equilibrium | None = None) -> Modes:
        """Return the `count` lowest natural modes, about `prestress` if given. Rigid-body modes come first.

        A spinning state gives frequencies in the rotating frame, with spin softening and no Coriolis force.
        """
        mass_trace = _sum_translational_diagonal(self.mass)
        if mass_trace <= 0:
            raise InputError("The structure has no mass. Give its material a density.")
        stiffness = self.stiffness if prestress is None else self._assemble_prestressed_stiffness(prestress)
        shift = 0.0
        if self.mesh.count_rigid_modes(self.restrained):
            shift = -RIGID_BODY_SHIFT * _sum_translational_diagonal(stiffness) / mass_trace
        try:
            eigenvalues, shapes = solve_lowest_eigenpairs(
                self.mesh.fronts, (stiffness, self.mass), self.free, count, shift
            )
        except IndefiniteError as error:
            raise EigentwinError(
                "The structure is unstable, so it has no modes. Lower the prestress."
            ) from error
        if len(eigenvalues) < count:
            raise InputError(
                f"This mesh has only {len(eigenvalues)} modes, not {count}. Ask for fewer, or refine it."
            )
        return Modes(np.sqrt(eigenvalues.clip(0)) / (2 * np.pi), self.mesh.to_followers(shapes))

    def buckling(self, state: Equilibrium, count: int = 1, shift: float = 0.0) -> Buckling:
        """Return the `count` lowest positive buckling factors on the loads of the linear solution `state`.

        A `shift` slightly below the lowest factor speeds up convergence when factors are closely spaced.
        """
        if state.nonlinear:
            raise InputError(
                "Linear buckling needs a linear state; got a nonlinear one. Give one from `solve`."
            )
        softening = -self.assemble_geometric_stiffness(state)
        if state.spin is not None:
            self._add_mass(softening, state.spin.gradient)
        factors, shapes = solve_lowest_eigenpairs(
            self.mesh.fronts, (self.stiffness, softening), self.free, count, shift
        )
        if len(factors) < count:
            raise InputError(
                f"These loads give {len(factors)} buckling modes, not {count}. Check their sign."
            )
        shapes = self.mesh.to_followers(shapes)
        translations = shapes[..., :3].reshape(count, -1)
        signs = np.sign(translations[np.arange(count), abs(translations).argmax(axis=1)])
        amplitudes = np.linalg.norm(shapes[..., :3], axis=2).max(axis=1)
        return Buckling(factors, shapes * (signs / amplitudes)[:, None, None])


def _require_shape(array: Array, shape: tuple[int, ...]) -> Array:
    """Return `array` as a kernel argument. Kernels do not check bounds, so its shape is checked here."""
    if array.shape != shape:
        raise InputError(
            f"An array of shape {array.shape} does not fit this mesh. Give one of shape {shape}."
        )
    return np.ascontiguousarray(array, dtype=float)


def _sum_translational_diagonal(matrix: bsr_array) -> float:
    return matrix.diagonal().reshape(-1, 6)[:, :3].sum()
