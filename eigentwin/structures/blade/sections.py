"""A blade's section matrices at chosen stations, for rows of parameters."""

from collections.abc import Mapping

import numpy as np

from eigentwin.formats.windio.layup import Layup
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.sections.matrices import (
    compute_stiffnesses,
    get_inertia_terms,
    is_positive_definite,
    perturb_sections,
)
from eigentwin.mechanics.sections.mesh import build_section_mesh
from eigentwin.mechanics.sections.solver import solve_sections
from eigentwin.structures.blade.mesh import compute_midpoints, compute_node_spans, distribute_point_mass
from eigentwin.structures.blade.model_error import ERROR_FIELDS
from eigentwin.structures.blade.parameters import BladeParameters, SpanwiseFields
from eigentwin.structures.blade.walls import build_walls

MASS_PROFILE = "mass_kg_per_m"
STIFFNESS_PROFILES = ("flap_stiffness_nm2", "edge_stiffness_nm2", "torsion_stiffness_nm2")
PROFILES = (MASS_PROFILE, *STIFFNESS_PROFILES)
"""In the order of the first four ERROR_FIELDS."""


class BladeSections:
    """The sections at the span fractions `span`, by default at the midpoint of each element."""

    def __init__(self, parameters: BladeParameters, span: Array | None = None) -> None:
        self._parameters = parameters
        layup = parameters.layup if span is None else Layup(parameters.layup.turbine, span)
        self.span = layup.span
        self.walls = build_walls(layup, parameters.divisions)
        self.mesh = build_section_mesh(self.walls)
        self._chord = layup.shape.compute_chord(self.span)
        node_spans = compute_node_spans()
        joint_span, joint_mass = layup.read_joint()
        element_masses = joint_mass * distribute_point_mass(node_spans, joint_span)
        self._joint_mass_per_length = np.interp(
            self.span, compute_midpoints(node_spans), element_masses / layup.shape.compute_lengths(node_spans)
        )

    def evaluate_fields(self, x: Array) -> SpanwiseFields:
        """Evaluate `x` (rows, every parameter) at these stations."""
        return self._parameters.evaluate_fields(x, self.span, self._chord)

    def solve(self, fields: SpanwiseFields) -> tuple[Array, Array]:
        """Return the compliance (rows, stations, 6, 6) and inertia (rows, stations, 6), with model error."""
        compliance, inertia = solve_sections(self.mesh, fields.materials, fields.shifts)
        inertia[..., 0] += self._joint_mass_per_length
        if self._parameters.discrepancies:
            perturb_sections(compliance, inertia, fields.errors)
        return compliance, inertia


def scale_sections(compliance: Array, inertia: Array, factors: Mapping[str, Array]) -> None:
    """Multiply the named PROFILES by `factors` (rows, stations), in place.

    The axial and shear stiffnesses take the largest of the three stiffness factors, so they are reduced only
    where the whole section is.
    """
    log_factors = np.zeros((len(inertia), len(ERROR_FIELDS), inertia.shape[1]))
    for name, values in factors.items():
        log_factors[:, PROFILES.index(name)] = np.log(values)
    stiffness_logs = log_factors[:, 1 : len(PROFILES)]
    common_log = stiffness_logs.max(axis=1)
    compliance *= np.exp(-common_log)[..., None, None]
    stiffness_logs -= common_log[:, None]
    perturb_sections(compliance, inertia, log_factors)


def compute_profiles(compliance: Array, inertia: Array) -> dict[str, Array]:
    """Return the PROFILES (...) of `compliance` (..., 6, 6) and `inertia` (..., 6)."""
    return dict(zip(PROFILES, (inertia[..., 0], *compute_stiffnesses(compliance)), strict=True))


def compute_matrix_profiles(stiffness: Array, mass: Array) -> dict[str, Array]:
    """Return the PROFILES (...) of matrices (..., 6, 6) in BeamDyn's order."""
    return compute_profiles(np.linalg.inv(stiffness).astype(float), get_inertia_terms(mass))


def find_invalid_rows(fields: SpanwiseFields, compliance: Array, inertia: Array) -> dict[int, str]:
    """Return the first reason why each unphysical row is invalid, by row index."""
    e11, e22, nu12 = (fields.materials[:, :, column] for column in (1, 2, 4))
    rig_values = np.hstack([fields.root_flexibilities, fields.test_masses])
    valid_masks = {
        "a material's density or modulus is not a positive number": fields.materials[:, :, :4] > 0,
        "a material's Poisson's ratio is impossible for its moduli": nu12 * nu12 * e22 < e11,
        "a root flexibility or a test mass is negative": rig_values >= 0,
        "a section's mass is not a positive number": inertia[..., [0, 3, 4]] > 0,
        "a section's stiffness is not positive definite": is_positive_definite(compliance),
    }
    reasons: dict[int, str] = {}
    for reason, mask in valid_masks.items():
        for row in np.flatnonzero(~mask.all(axis=tuple(range(1, mask.ndim)))):
            reasons.setdefault(int(row), reason)
    return reasons
