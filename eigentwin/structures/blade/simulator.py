"""The blade simulator: from parameters, through splines, sections and a beam, to modes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.interpolate import make_interp_spline

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.sections.matrices import get_inertia_terms, is_positive_definite
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.protocols import DefectKind, Profile, Responses, Simulator
from eigentwin.structures.blade.mesh import compute_node_spans
from eigentwin.structures.blade.modes import ModalTests
from eigentwin.structures.blade.parameters import BladeParameters, SpanwiseFields
from eigentwin.structures.blade.sections import (
    MASS_PROFILE,
    STIFFNESS_PROFILES,
    BladeSections,
    compute_profiles,
    find_invalid_rows,
    scale_sections,
)
from eigentwin.structures.blade.sensors import SensorMount, attach_sensor

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_CHUNK_ROWS = 64
"""The section matrices of this many rows fit in the processor's cache."""
_SPLINE_SPANS = np.linspace(0, 1, 41)
_MIN_STIFFNESS_FACTOR = 0.1
_MAX_MASS_FACTOR = 3.0


class BladeSimulator(Simulator):
    """Solves rows of the parameters `names`. All other parameters keep their nominal values."""

    units = {  # noqa: RUF012
        "clamped_hz": "Hz",
        "free_hz": "Hz",
        "clamped_shapes": "m, rad",
        "free_shapes": "m, rad",
        "mass_kg": "kg",
        "centre_of_gravity_m": "m",
    }

    def __init__(self, parameters: BladeParameters, names: Sequence[str]) -> None:
        if unknown_names := [name for name in names if name not in parameters.priors]:
            name = unknown_names[0]
            raise InputError(
                f"parameters.{name}: this blade has no such parameter. {suggest(name, parameters.priors)}"
            )
        self.parameters = parameters
        self.shape = parameters.layup.shape
        self._columns = [parameters.columns[name] for name in names]
        self.nominal = parameters.nominal[self._columns]
        self.sections = BladeSections(parameters)

    @cached_property
    def tests(self) -> ModalTests:
        compliance, inertia = self.sections.solve(
            self.sections.evaluate_fields(self.parameters.nominal[None])
        )
        is_valid = is_positive_definite(compliance)[0] & (inertia[0, :, 0] > 0)
        if not is_valid.all():
            raise self.parameters.layup.structure["layers"].make_error(
                f"the section at span {self.sections.span[~is_valid][0]:.3f} has no positive stiffness. "
                "Check that the layers fit inside it, and that thicknesses are in metres."
            )
        nominal_sections = (compliance[0], inertia[0])
        return ModalTests(self.shape, compute_node_spans(), nominal_sections, self.parameters.sling_spans)

    def _expand_parameters(self, x: Array) -> Array:
        """Convert (rows, names) to (rows, every parameter)."""
        expanded = np.tile(self.parameters.nominal, (len(x), 1))
        expanded[:, self._columns] = x
        return expanded

    def _iterate_chunks(self, x: Array) -> Iterator[tuple[slice, SpanwiseFields]]:
        for start in range(0, max(len(x), 1), _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            yield rows, self.sections.evaluate_fields(self._expand_parameters(x[rows]))

    def solve(self, x: np.ndarray, seeds: np.ndarray | None = None) -> Responses:
        return self.solve_with_defects(x, {})

    def get_defect_kinds(self) -> list[DefectKind]:
        """Return a loss of the whole section's stiffness, a loss of each stiffness alone, and added mass.

        Damage usually affects several stiffnesses, so their prior probabilities are 60, 20 and 20 %.
        """
        return [
            DefectKind(STIFFNESS_PROFILES, _MIN_STIFFNESS_FACTOR, weight=9),
            *(DefectKind((name,), _MIN_STIFFNESS_FACTOR) for name in STIFFNESS_PROFILES),
            DefectKind((MASS_PROFILE,), _MAX_MASS_FACTOR, weight=3),
        ]

    def solve_with_defects(self, x: np.ndarray, factors: Mapping[str, np.ndarray]) -> Responses:
        """Solve `x` (rows, names) with each named profile multiplied by its `factors` (rows, elements)."""
        tests = self.tests
        chunks = []
        with np.errstate(all="ignore"):  # an invalid row gets a failure status instead
            for rows, fields in self._iterate_chunks(x):
                sections = self.sections.solve(fields)
                if factors:
                    scale_sections(*sections, {name: values[rows] for name, values in factors.items()})
                failures = find_invalid_rows(fields, *sections)
                chunks.append(tests.solve(sections, fields.root_flexibilities, fields.test_masses, failures))
        arrays = {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        return Responses(arrays, np.concatenate([chunk.status for chunk in chunks]))

    def solve_matrices(self, span: Array, stiffness: Array, mass: Array) -> Responses:
        """Return one row of responses from (stations, 6, 6) matrices in BeamDyn's order.

        The matrices are interpolated linearly along `span`. The root is rigid, there are no test masses, and
        the modes are paired with this blade's nominal ones.
        """
        midpoints = self.sections.span
        if not ((np.diff(span) > 0).all() and span[0] <= midpoints[0] and midpoints[-1] <= span[-1]):
            raise InputError(
                "the matrices' stations must increase from the root, 0, to the tip, 1; "
                f"got {span[0]:g} to {span[-1]:g}."
            )
        element_stiffness = np.array([make_interp_spline(span, stiffness, k=1)(midpoints)])
        element_mass = np.array([make_interp_spline(span, mass, k=1)(midpoints)])
        if not is_positive_definite(element_stiffness).all():
            raise InputError("a stiffness matrix is not positive definite. Give all six diagonal terms.")
        compliance = np.linalg.inv(element_stiffness)
        sections = ((compliance + compliance.mT) / 2, np.ascontiguousarray(get_inertia_terms(element_mass)))
        test_masses = np.zeros((1, 1 + len(self.parameters.sling_spans)))
        return self.tests.solve(sections, np.zeros((1, 3)), test_masses, {})

    def summary(self, nominal: Responses) -> dict[str, Any]:
        return {
            name: nominal[name][0].tolist()
            for name in ("mass_kg", "clamped_hz", "free_hz")
            if name in nominal
        }

    def _attach_sensor(self, position: Mapping[str, float], direction: str | Sequence[float]) -> SensorMount:
        return attach_sensor(self.shape, self.tests.beam, self.tests.node_spans, position, direction)

    def locate(self, position: Mapping[str, float], direction: str | Sequence[float]) -> np.ndarray:
        return self._attach_sensor(position, direction).compute_weights()

    def place(self, position: Mapping[str, float], direction: str | Sequence[float]) -> np.ndarray:
        """Return a sensor's coordinates and direction (9,), by which a test file's channels are matched."""
        return self._attach_sensor(position, direction).compute_pose()

    def profiles(self, x: np.ndarray) -> dict[str, Profile]:
        chunks = []
        for _, fields in self._iterate_chunks(x):
            values_by_name = compute_profiles(*self.sections.solve(fields))
            chunks.append({name: values.copy() for name, values in values_by_name.items()})
        span = self.sections.span
        return {name: Profile(span, np.concatenate([chunk[name] for chunk in chunks])) for name in chunks[0]}

    def splines(self, x: np.ndarray) -> dict[str, Profile]:
        curves = self.parameters.evaluate_splines(self._expand_parameters(x), _SPLINE_SPANS)
        names = self.parameters.spline_names
        return {name: Profile(_SPLINE_SPANS, curves[:, index]) for index, name in enumerate(names)}

    def figures(self) -> dict[str, Figure]:
        from eigentwin.structures.blade.figures import plot_blade

        return plot_blade(self.parameters.layup, self.sections.walls, self.solve(self.nominal[None]))

    def export(self, x: np.ndarray, path: Path) -> None:
        self.export_with_defects(x, {}, path)

    def export_with_defects(self, x: np.ndarray, factors: Mapping[str, np.ndarray], path: Path) -> None:
        """Export `x` (names,) with each named profile multiplied by its `factors` (elements,)."""
        from eigentwin.structures.blade.export import export_blade

        row_factors = {name: values[None] for name, values in factors.items()}
        export_blade(self.parameters, self._expand_parameters(np.asarray(x)[None]), row_factors, Path(path))
