"""Accuracy and speed of the shell solver.

    python benchmarks/shell_solver.py [accuracy] [speed] [factorisation] [eigensolver]

`speed` needs CalculiX's `ccx`. Times are CPU seconds on one core, each the minimum of three runs, after the
kernels are compiled.
"""

import sys
import time
from unittest.mock import patch

import numpy as np
from scipy import linalg, sparse
from threadpoolctl import threadpool_limits

from eigentwin import load_study
from eigentwin.mechanics.linalg.lanczos import solve_lowest_eigenpairs
from eigentwin.mechanics.linalg.multifrontal import Factor
from eigentwin.mechanics.shells import Mesh, Spin, Until, follow_path
from eigentwin.testing.shells.problems import PROBLEMS, X
from eigentwin.testing.shells.structures import DISC_SPEED, build_column, build_disc, build_stiffened_plate

RUN_COUNT = 3


def measure_cpu_time(function):
    """Return the function's result and its minimum CPU time in seconds."""
    durations = []
    for _ in range(RUN_COUNT):
        start = time.process_time()
        result = function()
        durations.append(time.process_time() - start)
    return result, min(durations)


def report_accuracy():
    print("problem | density | largest error, % | at twice the density")
    for name, (solve, density) in PROBLEMS.items():
        errors = [max(100 * (solve(factor * density) - 1), key=abs) for factor in (1, 2)]
        print(f"{name} | {density} | {errors[0]:+.2f} | {errors[1]:+.2f}")


def compare_with_calculix(name, model, solve, solve_in_calculix):
    """`solve` maps a shell to a result. `solve_in_calculix` returns the reference and its CPU seconds."""
    mesh = model.mesh
    result, solve_s = measure_cpu_time(lambda: solve(model.build_shell()))
    _, total_s = measure_cpu_time(
        lambda: solve(model.build_shell(Mesh(mesh.nodes, mesh.quads, ties=mesh.ties)))
    )
    reference, calculix_s = min((solve_in_calculix() for _ in range(RUN_COUNT)), key=lambda run: run[-1])
    print(
        f"{name} | {len(mesh.nodes)} | {calculix_s:.2f} | {solve_s:.3f} ({calculix_s / solve_s:.0f}x) | "
        f"{total_s:.3f} ({calculix_s / total_s:.0f}x) | {100 * np.max(abs(result / reference - 1)):.1f}",
        flush=True,
    )


def compare_plate():
    model, loads = build_stiffened_plate(3)

    def solve(shell):
        state = shell.solve(loads)
        _ = state.resultants  # CalculiX computes stresses too
        return abs(state.displacements[:, :3]).max()

    def solve_in_calculix():
        displacements, seconds = model.solve_static(loads)
        return abs(displacements).max(), seconds

    compare_with_calculix("plate, largest displacement", model, solve, solve_in_calculix)


def compare_disc():
    model = build_disc(20, 72)
    compare_with_calculix(
        "spinning disc, 30 frequencies",
        model,
        lambda shell: shell.modes(30, shell.spinning(Spin(DISC_SPEED))).frequencies_hz,
        lambda: model.solve_frequencies(30, DISC_SPEED),
    )


def compare_column():
    model, loads, pin = build_column(2.28, 60, 4, 5e-4, 5e-4)
    until = Until(pin, X, 6.35e-3)

    def solve(shell):
        return loads[pin, X] * follow_path(shell, loads, until).factors.max()

    def solve_in_calculix():
        _, forces, seconds = model.solve_path(until, 31)
        return forces.max(), seconds

    compare_with_calculix("column path, peak load", model, solve, solve_in_calculix)


def report_speed():
    print(
        "problem | nodes | CalculiX, s | on a prepared mesh, s | mesh preparation included, s | difference, %"
    )
    compare_plate()
    compare_disc()
    compare_column()


def compare_factorisations(name, shell):
    free = np.flatnonzero(shell.free)
    matrix = shell.stiffness.tocsr()[free][:, free]
    order = sparse.csgraph.reverse_cuthill_mckee(matrix, symmetric_mode=True)
    lower = sparse.tril(matrix[order][:, order]).tocoo()
    band = np.zeros(((lower.row - lower.col).max() + 1, len(free)), order="F")
    band[lower.row - lower.col, lower.col] = lower.data
    csc_matrix = matrix.tocsc()
    solvers = (
        lambda: Factor(shell.mesh.fronts, shell.stiffness, shell.free),
        lambda: linalg.cholesky_banded(band, lower=True, check_finite=False),
        lambda: sparse.linalg.splu(
            csc_matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        ),
    )
    durations_ms = [f"{1e3 * measure_cpu_time(solver)[1]:.1f}" for solver in solvers]
    print(name, len(free), *durations_ms, sep=" | ", flush=True)


def report_factorisation():
    print("matrix | unknowns | multifrontal, ms | banded LAPACK, ms | SuperLU, ms")
    compare_factorisations("plate", build_stiffened_plate(3)[0].build_shell())
    compare_factorisations("disc", build_disc(20, 72).build_shell())
    compare_factorisations("column", build_column(2.28, 60, 4)[0].build_shell())


def solve_with_eigsh(fronts, pencil, free, count, shift=0.0):
    """Replace `solve_lowest_eigenpairs` by ARPACK, with the same factorisation, operator and tolerance.

    It makes one Sturm sequence check, but never searches again for a missed eigenvalue, which favours it.
    """
    stiffness, mass = pencil
    factor = Factor(fronts, stiffness, free, (shift, mass))
    operator = sparse.linalg.LinearOperator(
        mass.shape, lambda vector: factor.solve_lower(mass @ factor.solve_upper(vector)), dtype=float
    )
    start = np.random.default_rng(0).random(free.size) - 0.5
    reciprocals, vectors = sparse.linalg.eigsh(operator, count, which="LA", v0=start, tol=1e-9)
    reciprocals = reciprocals[::-1]
    Factor(fronts, stiffness, free, (shift + 0.9999 / reciprocals[-1], mass))
    shapes = np.array([factor.solve_upper(vector) for vector in vectors.T[::-1]]) / np.sqrt(
        reciprocals[:, None]
    )
    return shift + 1 / reciprocals, shapes.reshape(count, *free.shape)


def compare_eigensolvers(label, name, overrides, response):
    """Alternate both solvers on one row of a study, which is the work that `eigentwin simulate` repeats."""
    solvers = (solve_lowest_eigenpairs, solve_with_eigsh)
    durations = np.empty((RUN_COUNT, len(solvers)))
    results = {}
    for run, index in np.ndindex(durations.shape):
        study = load_study(name, overrides)  # a new simulator, so that no modes are cached
        _ = study.simulator
        with patch("eigentwin.mechanics.shells.shell.solve_lowest_eigenpairs", solvers[index]):
            start = time.process_time()
            results[index] = study.solve(study.sample(1))[response]
            durations[run, index] = time.process_time() - start
    lanczos_s, eigsh_s = durations.min(axis=0)
    difference = abs(results[1] / results[0] - 1).max()
    print(
        f"{label} | {lanczos_s:.3f} | {eigsh_s:.3f} ({eigsh_s / lanczos_s:.2f}x) | {difference:.0e}",
        flush=True,
    )


def report_eigensolver():
    print("row | block Lanczos, s | eigsh, s | relative difference")
    compare_eigensolvers("intact rotor", "rotor-scatter", {"parameters.loaded": {"fixed": 0}}, "modes_hz")
    compare_eigensolvers("damaged rotor", "rotor-scatter", {"parameters.loaded": {"fixed": 1}}, "modes_hz")
    compare_eigensolvers("column", "column", {}, "local_load_n")


if __name__ == "__main__":
    reports = {
        "accuracy": report_accuracy,
        "speed": report_speed,
        "factorisation": report_factorisation,
        "eigensolver": report_eigensolver,
    }
    with threadpool_limits(1):
        for name in sys.argv[1:] or reports:
            reports[name]()
