"""Geometrically nonlinear equilibrium paths of a shell, for small strains and moderate rotations."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.mechanics.continuation import Outcome, Problem, Stepping, trace
from eigentwin.mechanics.linalg.multifrontal import Factor
from eigentwin.mechanics.shells.shell import Equilibrium, Shell
from eigentwin.platform.errors import EigentwinError, InputError

MAX_ROTATION = 0.35  # in radians; here the bending stiffness is about 6 % too low
DEFAULT_STEPPING = Stepping()


@dataclass(frozen=True)
class Until:
    """The end of a path: degree of freedom `freedom` (0 to 5) of `node` reaches the signed `displacement`."""

    node: int
    freedom: int
    displacement: float


@dataclass(frozen=True)
class Path:
    """Converged equilibrium points, starting with the unloaded state. Check `outcome` before using them.

    Attributes:
        factors: (points,), the load factors on `loads`.
        displacements: (points, nodes, 6).
        unstable: (points,), the number of unstable modes under load control.
    """

    shell: Shell
    loads: Array
    factors: Array
    displacements: Array
    unstable: Index
    outcome: Outcome

    def state(self, point: int) -> Equilibrium:
        """Return the solution at index `point`."""
        loads = self.factors[point] * self.loads
        return Equilibrium(self.shell, self.displacements[point], loads, nonlinear=True)


def compute_arc_length_weights(shell: Shell) -> Array:
    """Return the weights (DOFs,) that scale a rotation to the translation that it causes over one element."""
    return np.tile(np.repeat([1.0, np.sqrt(shell.mesh.areas.mean())], 3), len(shell.free))


def follow_path(
    shell: Shell,
    loads: ArrayLike,
    until: Until | float,
    stepping: Stepping = DEFAULT_STEPPING,
    max_rotation: float = MAX_ROTATION,
) -> Path:
    """Trace the equilibrium path under proportional dead `loads` (nodes, 6), by arc-length continuation.

    The iteration matrix uses stresses linearised over the last increment (Magisano, Leonetti and Garcea's
    mixed integration points). The solution is unchanged, and thin walls converge with much longer steps.

    Args:
        until: the final displacement, or the final load factor.
        max_rotation: the path stops if a node rotates by more, in radians. The bending stiffness is
            underestimated by about half the square of the largest rotation.
    """
    loads = shell.validate_nodal_array("loads", loads)
    shape = shell.free.shape
    index, end = _get_end_condition(shell, until)

    def linearise(point: Array, increment: Array) -> tuple[Array, Array, Factor]:
        state = point[:-1].reshape(shape)
        load_factor = point[-1]
        external_force = shell.compute_external_force(loads, state).ravel()
        if not point.any():
            return np.zeros(state.size), external_force, shell.factor
        strains = shell.linear_strains(state) + shell.quadratic_strains(state)
        residual = (
            load_factor * external_force
            - shell.compute_internal_force(state, shell.compute_stresses(strains)).ravel()
        )
        linearised_stresses = shell.compute_stresses(
            strains - shell.quadratic_strains(increment[:-1].reshape(shape))
        )
        tangent = shell.assemble_tangent(state, linearised_stresses, load_factor * loads)
        return residual, external_force, Factor(shell.mesh.fronts, tangent, shell.free)

    def is_in_range(point: Array) -> bool:
        rotations = point[:-1].reshape(shape)[:, 3:]
        return bool(np.linalg.norm(rotations, axis=1).max() <= max_rotation)

    problem = Problem(linearise, compute_arc_length_weights(shell), index, end, is_in_range)
    points, unstable, outcome = trace(problem, stepping)
    displacements = shell.mesh.to_followers(points[:, :-1].reshape(-1, *shape), second_order=True)
    return Path(shell, loads, points[:, -1], displacements, unstable, outcome)


def _get_end_condition(shell: Shell, until: Until | float) -> tuple[int, float]:
    """Return the index, in the flat state (u, λ), of the entry that ends the path, and its final value."""
    if not isinstance(until, Until):
        return -1, until
    node = until.node
    dof = until.freedom
    if not (0 <= node < len(shell.free) and 0 <= dof < 6 and shell.free[node, dof]):
        raise InputError(f"DOF {dof} of node {node} is held, tied or missing. End the path on a free one.")
    return 6 * node + dof, until.displacement


def solve_nonlinear(shell: Shell, loads: ArrayLike) -> Equilibrium:
    """Return the stable equilibrium that `shell` reaches as `loads` (nodes, 6) increase from zero."""
    if not (shell.mesh.to_masters(shell.validate_nodal_array("loads", loads)) * shell.free).any():
        return shell.solve(loads)
    path = follow_path(shell, loads, 1.0, Stepping(steps=1))
    if path.unstable.any():
        first_unstable = np.flatnonzero(path.unstable)[0]
        critical_factor = path.factors[: first_unstable + 1].max()
        raise EigentwinError(
            f"The structure buckles at {critical_factor:.1%} of the load. Lower it, or follow the path."
        )
    if path.outcome is not Outcome.REACHED:
        raise EigentwinError(path.outcome.value)
    return path.state(-1)
