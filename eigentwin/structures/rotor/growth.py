"""Damage that a sequence of loads leaves in a shell, and the modes of the damaged states."""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.linalg import eigh

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.failure import PlyDamage
from eigentwin.mechanics.linalg.products import as_blocks, project
from eigentwin.mechanics.shells import Modes, Shell
from eigentwin.platform.errors import EigentwinError

TOLERANCE = 1e-4
"""Of the last change of any ply's retained stiffness, and of the last step over the displacements."""
MAX_ITERATIONS = 150
ANDERSON_DEPTH = 6
RANK_TOLERANCE = 1e-10


def solve_damage(
    intact: Shell, plies: PlyDamage, retention: Array, loads: Array, start: Array
) -> tuple[Array, Array]:
    """Return the plies' retained stiffness in equilibrium with `loads`, and the displacements (nodes, 6).

    `retention` is the retained stiffness before the loads, and `start` the first guess of the displacements.
    Each iteration reuses the intact factorisation, with Anderson's acceleration (Walker and Ni, 2011).
    """
    displacements = start
    undeformed = np.zeros_like(start)
    previous = retention
    steps: list[Array] = []
    iterates: list[Array] = []
    for _ in range(MAX_ITERATIONS):
        strains = intact.linear_strains(displacements)
        current = plies.update_state(retention, strains)
        # Cracks that have saturated stop changing long before the forces balance.
        balanced = steps and np.linalg.norm(steps[-1]) <= TOLERANCE * np.linalg.norm(displacements)
        if balanced and np.abs(current - previous).max() < TOLERANCE:
            return current, displacements
        previous = current
        shell = Shell(intact.mesh, plies.compute_section(current), intact.held)
        residual = loads - shell.compute_internal_force(undeformed, shell.compute_stresses(strains))
        step = intact.factor.solve(residual.ravel())
        steps = [*steps[-ANDERSON_DEPTH:], step]
        iterates = [*iterates[-ANDERSON_DEPTH:], displacements.ravel() + step]
        differences = np.diff(steps, axis=0)
        weights = np.linalg.lstsq(differences @ differences.T, differences @ step, rcond=1e-12)[0]
        displacements = (iterates[-1] - weights @ np.diff(iterates, axis=0)).reshape(start.shape)
    raise EigentwinError("the damage did not converge. Lower the loads, or raise ply.residual")


def solve_modes_at_rest(
    build_shell: Callable[[Array], Shell], states: Sequence[Array], count: int
) -> list[Modes]:
    """Return the modes of a shell in states of growing damage, which leaves its mass as it is.

    The first and the last are solved. Those between are Rayleigh-Ritz solutions on the shapes of both.
    """
    first = build_shell(states[0])
    end_modes = [first.modes(count), *(build_shell(last).modes(count) for last in states[1:][-1:])]
    if len(states) <= 2:
        return end_modes
    shapes = np.concatenate([modes.shapes for modes in end_modes]).reshape(2 * count, -1)
    blocks = as_blocks(shapes)
    eigenvalues, vectors = eigh(project(first.mass, blocks))
    basis = vectors[:, eigenvalues > RANK_TOLERANCE] / np.sqrt(eigenvalues[eigenvalues > RANK_TOLERANCE])
    intermediate_modes = []
    for shell in map(build_shell, states[1:-1]):
        eigenvalues, vectors = eigh(
            basis.T @ project(shell.stiffness, blocks) @ basis, subset_by_index=(0, count - 1)
        )
        coefficients = (basis @ vectors)[: len(shapes)]
        intermediate_modes.append(
            Modes(np.sqrt(eigenvalues) / (2 * np.pi), (coefficients.T @ shapes).reshape(count, -1, 6))
        )
    return [end_modes[0], *intermediate_modes, end_modes[1]]
