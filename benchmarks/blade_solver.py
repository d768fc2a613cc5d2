"""The blade solver's accuracy, and its speed on one core beside SciPy's eigsh and OpenSeesPy.

python benchmarks/blade_solver.py        (needs the `benchmark` extra)
"""

import time
from importlib.resources import files

import numpy as np
import openseespy.opensees as ops
import scipy.linalg
import scipy.sparse
from scipy.sparse.linalg import eigsh
from threadpoolctl import threadpool_limits

from eigentwin.formats.windio.elastic_properties import read_elastic_properties
from eigentwin.formats.windio.loader import load_turbine
from eigentwin.mechanics.sections.matrices import compute_stiffnesses
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.structures.blade.mesh import compute_midpoints, compute_node_spans
from eigentwin.structures.blade.modes import ModalTests
from eigentwin.structures.blade.sections import BladeSections, compute_matrix_profiles, compute_profiles
from eigentwin.structures.blade.settings import BladeSettings, get_packaged_turbine

BLADES = {
    "IEA 15 MW": BladeSettings(),
    "IEA 22 MW": BladeSettings(file=get_packaged_turbine("IEA-22-280-RWT.yaml")),
    "20 m": BladeSettings(
        file=str(files("eigentwin.structures.blade") / "blade-20m.windio.yaml"),
        division_shift_m=0.015,
        discrepancies=False,
    ),
}
RIGID = np.zeros((6, 6))
SHIFT = 1.0  # rad²/s², which makes the free beam's stiffness invertible


def measure_milliseconds(work, count):
    """CPU time for each of `count` items, the median of five runs."""
    times = []
    for _ in range(5):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return 1e3 * np.median(times) / count


def compute_max_frequency_error(actual, expected):
    return max(
        abs(np.sort(actual[name]) / np.sort(expected[name]) - 1).max() for name in ("clamped_hz", "free_hz")
    )


def solve_bare_beam(simulator, nodes, compliance, inertia):
    tests = ModalTests(simulator.shape, nodes, (compliance[0], inertia[0]))
    return tests.solve((compliance, inertia), np.zeros((1, 3)), np.zeros((1, 1)), {})


def compare_stated_sections(settings, simulator):
    span, stiffness, mass = read_elastic_properties(load_turbine(settings.file))
    actual = simulator.solve(simulator.nominal[None])
    expected = simulator.solve_matrices(span, stiffness, mass)
    print(f"  mass {actual['mass_kg'][0]:.0f} kg, {actual['mass_kg'][0] / expected['mass_kg'][0] - 1:+.2%}")
    sections = BladeSections(simulator.parameters, span)
    profiles = compute_profiles(*sections.solve(sections.evaluate_fields(simulator.nominal[None])))
    for name, values in compute_matrix_profiles(stiffness, mass).items():
        print(f"  {name}: median error {np.median(abs(profiles[name] / values - 1)):.1%}")
    for name in ("clamped_hz", "free_hz"):
        errors = abs(actual[name] / expected[name] - 1)[0]
        print(f"  {name}: first two within {errors[:2].max():.1%}, all ten within {errors.max():.1%}")


def compare_finer_mesh(simulator):
    nodes = compute_node_spans(200)
    sections = BladeSections(simulator.parameters, compute_midpoints(nodes))
    fine = solve_bare_beam(
        simulator, nodes, *sections.solve(sections.evaluate_fields(simulator.nominal[None]))
    )
    error = compute_max_frequency_error(simulator.solve(simulator.nominal[None]), fine)
    print(f"  frequencies within {error:.2%} of 200 elements")


def compare_dense(simulator, x, systems):
    responses = simulator.solve(x)
    frequency = 0.0
    shape = 0.0
    for row, system in enumerate(systems):
        for test, fixed_dofs in (("clamped", 6), ("free", 0)):
            stiffness, mass = (matrix[fixed_dofs:, fixed_dofs:] for matrix in system)
            values, vectors = scipy.linalg.eigh(mass, stiffness + SHIFT * mass)
            shapes = responses[f"{test}_shapes"][row].reshape(10, -1)[:, fixed_dofs:]
            cosines = abs(shapes @ mass @ (vectors / np.sqrt(values * responses["mass_kg"][row])))
            match = cosines.argmax(axis=1)
            hz = np.sqrt(1 / values[match] - SHIFT) / (2 * np.pi)
            frequency = max(frequency, abs(responses[f"{test}_hz"][row] / hz - 1).max())
            shape = max(shape, np.linalg.norm(cosines - np.eye(len(values))[match], axis=1).max())
    print(f"  dense solve of {len(x)} rows: frequencies within {frequency:.0e}, shapes within {shape:.0e}")


def solve_eigsh(problems):
    for stiffness, mass, count in problems:
        eigsh(stiffness, count, mass, sigma=-SHIFT)


def solve_opensees(beam, diagonal, inertia):
    """Its Timoshenko element takes no coupling, so the sections are given about their own centres."""
    frequencies = {}
    for name, rigid in (("clamped_hz", 0), ("free_hz", 6)):
        ops.wipe()
        ops.model("basic", "-ndm", 3, "-ndf", 6)
        for node, point in enumerate(beam.points):
            ops.node(node, *point)
        for e, (shear_x, shear_y, axial, edge, flap, torsion) in enumerate(diagonal):
            ops.geomTransf("Linear", e, *beam.frames[e, :, 1])  # its local y and z are the section's x and y
            g = torsion / (
                edge + flap
            )  # with E = 1, this makes J the polar moment, as its mass matrix assumes
            section = (1.0, g, axial, edge + flap, edge, flap, shear_x / g, shear_y / g)
            ops.element("ElasticTimoshenkoBeam", e, e, e + 1, *section, e, "-mass", inertia[e, 0], "-cMass")
        if rigid:  # soft springs, since its eigensolver takes no shift
            ops.node(1000, *beam.points[0])
            ops.uniaxialMaterial("Elastic", 1, 1e-6 * diagonal[-1, 4])
            ops.element("zeroLength", 1000, 1000, 0, "-mat", *[1] * 6, "-dir", *range(1, 7))
        ops.fix(1000 if rigid else 0, *[1] * 6)
        frequencies[name] = np.sqrt(ops.eigen(10 + rigid)[rigid:]) / (2 * np.pi)
    return frequencies


def compare_opensees(simulator, compliance, inertia):
    beam = simulator.tests.beam
    flap, edge, torsion = compute_stiffnesses(compliance)
    diagonal = np.column_stack([1 / compliance[:, [0, 1, 2], [0, 1, 2]], edge, flap, torsion])
    terms = np.zeros_like(inertia)  # it takes the radii of gyration from the stiffnesses
    terms[:, [0, 3, 4]] = inertia[:, :1] * diagonal[:, [2, 4, 3]] / diagonal[:, 2:3]
    actual = solve_bare_beam(
        simulator, simulator.tests.node_spans, np.eye(6) / diagonal[None, ..., None], terms[None]
    )
    expected = solve_opensees(beam, diagonal, terms)
    gap = max(abs(actual[name][0] / expected[name] - 1).max() for name in expected)
    print(f"  OpenSeesPy, uncoupled sections: all 20 frequencies within {gap:.2%}")
    return measure_milliseconds(lambda: [solve_opensees(beam, diagonal, terms) for _ in range(10)], 10)


def report(name, settings):
    space = ParameterSpace(settings.priors())
    simulator = settings.build(space.names)
    print(f"{name}, {len(space.names)} parameters")
    if "elastic_properties" in simulator.parameters.layup.structure:
        compare_stated_sections(settings, simulator)
    compare_finer_mesh(simulator)
    x = space.from_unit(np.random.default_rng(0).random((1000, len(space.names))))
    bare = np.where([name.startswith(("root", "sensor", "sling")) for name in space.names], 0, x[:20])
    compliance, inertia = simulator.sections.solve(simulator.sections.evaluate_fields(bare))
    beam = simulator.tests.beam
    systems = [
        beam.assemble_dense_matrices(beam.compute_flexibility(c, RIGID), beam.assemble_mass(i))
        for c, i in zip(compliance, inertia, strict=True)
    ]
    compare_dense(simulator, bare, systems)
    problems = [
        (*(scipy.sparse.csc_array(matrix[fixed_dofs:, fixed_dofs:]) for matrix in system), count)
        for system in systems
        for fixed_dofs, count in ((6, 10), (0, 16))
    ]
    actual = measure_milliseconds(lambda: simulator.solve(x), len(x))
    times = {
        "eigentwin, whole evaluation, 1,000 rows at once": actual,
        "eigentwin, whole evaluation, one row at a time": measure_milliseconds(
            lambda: [simulator.solve(row[None]) for row in x[:100]], 100
        ),
        "eigentwin, profiles only": measure_milliseconds(lambda: simulator.profiles(x), len(x)),
        "eigsh, the two eigenproblems only": measure_milliseconds(
            lambda: solve_eigsh(problems), len(systems)
        ),
        "OpenSeesPy, beam only": compare_opensees(simulator, compliance[0], inertia[0]),
    }
    for what, value in times.items():
        print(f"  {what:<50}{value:7.2f} ms{value / actual:6.1f}x")
    print(f"  failed rows: {(~simulator.solve(x).ok).sum()} of {len(x)}")


if __name__ == "__main__":
    with threadpool_limits(1):
        for name, settings in BLADES.items():
            report(name, settings)
