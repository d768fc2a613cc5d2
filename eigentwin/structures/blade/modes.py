"""The two modal tests of a blade, clamped at its root and suspended freely, from its section matrices."""

from collections.abc import Sequence

import numpy as np

from eigentwin.formats.windio.shape import OuterShape
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.beams import Beam, compute_deflection, multiply_mass
from eigentwin.mechanics.subspace import ModeError, ModeTracker
from eigentwin.platform.protocols import OK, Responses
from eigentwin.structures.blade.mesh import compute_midpoints, distribute_point_mass

MODE_COUNT = 10
TESTS = ("clamped", "free")
_STODOLA_ITERATIONS = 4


class ModalTests:
    """The beam with nodes at `node_spans`, whose modes are paired with those of `nominal_sections`.

    `nominal_sections` holds a compliance (elements, 6, 6) and an inertia (elements, 6).
    """

    def __init__(
        self,
        shape: OuterShape,
        node_spans: Array,
        nominal_sections: tuple[Array, Array],
        sling_spans: Sequence[float] = (),
    ) -> None:
        self.node_spans = node_spans
        beam = Beam(shape.compute_axis(node_spans), -shape.compute_twist(compute_midpoints(node_spans)))
        self.beam = beam
        compliance, inertia = nominal_sections
        flexibility = beam.compute_flexibility(compliance, np.zeros((6, 6)))
        mass = beam.assemble_mass(inertia)
        self._trackers = [ModeTracker(beam, flexibility, mass, MODE_COUNT, test == "free") for test in TESTS]
        self._equivalent_root_flexibility = _compute_equivalent_root_flexibility(beam, flexibility, mass)
        self._sensor_distribution = 1 / beam.lengths.sum()
        self._sling_distributions = np.reshape(
            [distribute_point_mass(node_spans, span) / beam.lengths for span in sling_spans],
            (-1, len(beam.lengths)),
        )
        heights = compute_midpoints(beam.points[:, 2]) - beam.points[0, 2]
        self._first_moment_weights = beam.lengths[:, None] * np.column_stack([heights, beam.frames[:, 2, :2]])

    def solve(
        self,
        sections: tuple[Array, Array],
        root_flexibilities: Array,
        test_masses: Array,
        failures: dict[int, str],
    ) -> Responses:
        """Solve both tests and the weighing.

        Args:
            sections: The compliance (rows, elements, 6, 6) and the inertia (rows, elements, 6).
            root_flexibilities: (rows, 3), about x, y and z, as fractions of the nominal blade's flexibility.
            test_masses: (rows, 1 + slings), in kg. The sensors' mass is in both tests, the slings' mass in
                the free test, and neither in the weighing.
            failures: The status of each row to skip, by row index.
        """
        compliance, inertia = sections
        row_count = len(inertia)
        beam = self.beam
        frequencies = np.full((len(TESTS), row_count, MODE_COUNT), np.nan)
        shapes = np.full(
            (len(TESTS), row_count, MODE_COUNT, len(self.node_spans), 6), np.nan, dtype=np.float32
        )
        blade_mass = (inertia[..., 0] * beam.lengths).sum(axis=1)
        first_moment = (inertia[..., :3] * self._first_moment_weights).sum(axis=2).sum(axis=1)
        supports = np.zeros((row_count, 6, 6))
        supports[:, [3, 4, 5], [3, 4, 5]] = root_flexibilities * self._equivalent_root_flexibility
        status = [failures.get(row, OK) for row in range(row_count)]
        for row in set(range(row_count)) - failures.keys():
            flexibility = beam.compute_flexibility(compliance[row], supports[row])
            loaded_inertia = inertia[row].copy()
            added_masses = (
                test_masses[row, 0] * self._sensor_distribution,
                test_masses[row, 1:] @ self._sling_distributions,
            )
            for test, tracker in enumerate(self._trackers):
                loaded_inertia[:, 0] += added_masses[test]
                try:
                    frequencies[test, row], vectors = tracker.solve(
                        flexibility, beam.assemble_mass(loaded_inertia)
                    )
                except ModeError as error:
                    status[row] = f"{TESTS[test]} test: {error}"
                    break
                shapes[test, row] = np.sqrt(blade_mass[row]) * vectors.reshape(MODE_COUNT, -1, 6)
                flexibility[0] = 0  # the free test has no root spring
        arrays = {f"{name}_hz": frequencies[test] for test, name in enumerate(TESTS)}
        arrays |= {f"{name}_shapes": shapes[test] for test, name in enumerate(TESTS)}
        arrays |= {"mass_kg": blade_mass, "centre_of_gravity_m": first_moment / blade_mass}
        return Responses(arrays, status)


def _compute_equivalent_root_flexibility(beam: Beam, flexibility: Array, mass: Array) -> Array:
    """Return the root spring (3,), in rad/(N m) about x, y and z, that stores as much energy as the blade.

    The loads are the inertia loads of the lowest edgewise, flapwise and torsional mode, each restricted to
    that motion and found by Stodola's iteration.
    """
    motion_mask = np.zeros(beam.rigid.shape)
    for column, dof in enumerate((1, 0, 5)):
        motion_mask[dof::6, column] = 1
    loads = np.zeros_like(motion_mask)
    deflection = motion_mask.copy()
    for _ in range(_STODOLA_ITERATIONS):
        multiply_mass(mass, deflection * motion_mask, loads)
        loads *= motion_mask
        compute_deflection(flexibility, beam.arms, loads, deflection)
    nodal_loads = loads.reshape(-1, 6, loads.shape[1])
    lever_arms = (beam.points - beam.points[0])[..., None]
    root_moments = (nodal_loads[:, 3:] + np.cross(lever_arms, nodal_loads[:, :3], axis=1)).sum(axis=0)
    return (loads * deflection).sum(axis=0)[:3] / root_moments.diagonal() ** 2
