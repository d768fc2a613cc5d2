"""An aluminium cantilever with a sensor at its tip, on a bolted joint that is not quite rigid."""

import numpy as np

LENGTH, WIDTH, DEPTH = 0.8, 0.04, 0.01  # m
DENSITY = 2700.0  # kg/m³
ELEMENTS = 12
MODES = 5

# Euler-Bernoulli elements. Each node has a deflection and a rotation.
h = LENGTH / ELEMENTS
lever = np.outer([1, h, 1, h], [1, h, 1, h])
bending = lever * [[12, 6, -12, 6], [6, 4, -6, 2], [-12, -6, 12, -6], [6, 2, -6, 4]] / h**3
inertia = lever * [[156, 22, 54, -13], [22, 4, 13, -3], [54, 13, 156, -22], [-13, -3, -22, 4]] * h / 420

# Work at the top of the file is done once per actor, not once per solve.
BENDING, MASS = np.zeros((2, 2 * ELEMENTS + 2, 2 * ELEMENTS + 2))
for start in range(0, 2 * ELEMENTS, 2):
    BENDING[start : start + 4, start : start + 4] += bending * WIDTH * DEPTH**3 / 12
    MASS[start : start + 4, start : start + 4] += inertia * DENSITY * WIDTH * DEPTH


def simulate(parameters: dict[str, float], rng: np.random.Generator) -> dict[str, np.ndarray]:
    """One solve, from the study's parameters to named numbers or arrays.

    Take any randomness from `rng`. Where a solve fails, raise an exception: that row is kept, with the
    reason, and the run goes on.
    """
    stiffness = parameters["modulus"] * BENDING
    mass = MASS.copy()
    stiffness[1, 1] += parameters["spring"]
    mass[-2, -2] += parameters["tip_mass"]
    # The root turns against the spring, but does not move.
    root = np.linalg.cholesky(mass[1:, 1:])
    squares = np.linalg.eigvalsh(np.linalg.solve(root, np.linalg.solve(root, stiffness[1:, 1:]).T))
    return {"frequencies_hz": np.sqrt(squares[:MODES]) / (2 * np.pi)}
