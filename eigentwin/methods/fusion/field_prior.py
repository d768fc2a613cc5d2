"""The Gaussian prior of a stress field: the ensemble's principal components and the model-error fields.

    stress = scale · [mean · (1 + multiplicative) + Σ weight_k · mode_k + additive + scatter]

The modes are computed after each member is divided by its own load level. They tie the stress under a gauge
to the stress where none can be placed, such as the tip of a stiffener. A single field has no modes.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from eigentwin.mechanics.neighbourhoods import build_plane_smoothing
from eigentwin.methods.fusion import discrepancy
from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.options import TYPICAL_MODEL_ERROR, FusionOptions
from eigentwin.platform.fields import mises

MULTIPLICATIVE_RATIO = 0.5
"""The expected size of all multiplicative fields together, relative to `model_error`."""
ADDITIVE_RATIOS = (0.8, 0.5, 1.0)
"""The expected sizes of the long, the short and the bending field, relative to `model_error`."""
SCATTER_RATIO = 0.2
"""The expected size of the scatter, relative to `model_error`."""
UNOBSERVABLE_RATIO = 0.3
"""The size of the error that no gauge can reveal, relative to `model_error`."""
MIN_MULTIPLICATIVE_STD = 0.02
"""The least expected size of each multiplicative field, as a fraction of the stress."""
MIN_SCATTER_STD = 0.01
"""The least expected scatter at one point, as a fraction of the ensemble's typical stress there."""
ENSEMBLE_ERROR_RATIO = 0.12
"""The error of the ensemble that no gauge can reveal, relative to its standard deviation at a point."""
MESH_ERROR_RATIO = 0.25
"""The discretisation error, relative to the stress's departure from its trend over about four cells."""
TREND_NEIGHBOURS = 20
"""The points that give that trend where the mesh has no lines."""

_STORED_KEYS = {
    "modes": "modes",
    "load_modes": "loads",
    "scale_range": "scales",
    "multiplicative_basis": "shapes",
    "multiplicative_index": "owner",
    "multiplicative_residual": "rest",
    "additive_basis": "added_shapes",
    "additive_index": "added_owner",
    "additive_residual": "added_rest",
    "additive_directions": "directions",
    "expected_std": "expected",
    "model_error": "model_error",
    "mean_square_stress": "size",
    "fixed_variance": "unseen",
    "unobservable_variance": "unobservable_variance",
}
"""The key in a stored model of each attribute of `FieldPrior`."""


@dataclass(frozen=True)
class FieldPrior:
    """The arrays of the prior, at unit load level.

    Attributes:
        modes: (1 + rank, components, locations), the mean first.
        load_modes: (1 + rank, loads), the same for the load readings.
        scale_range: (2,), the least and the greatest load level among the members.
        multiplicative_*, additive_*: the arrays of each `discrepancy.Expansion`. The last multiplicative
            field is the error of the gauge layout.
        additive_directions: (directions, components). Each additive term acts along all of them.
        expected_std: the expected size of each multiplicative field, each additive one, and the scatter.
        model_error: (), the size that `expected_std` was derived from.
        mean_square_stress: (locations,), by which the scatter's variance is scaled.
        fixed_variance: (locations,), the variance that no reading changes.
        unobservable_variance: (locations,), a further variance that grows with the inferred model error.
            None if `model_error` is fixed, as in every model of format 1.
    """

    modes: np.ndarray
    load_modes: np.ndarray
    scale_range: np.ndarray
    multiplicative_basis: np.ndarray
    multiplicative_index: np.ndarray
    multiplicative_residual: np.ndarray
    additive_basis: np.ndarray
    additive_index: np.ndarray
    additive_residual: np.ndarray
    additive_directions: np.ndarray
    expected_std: np.ndarray
    model_error: np.ndarray
    mean_square_stress: np.ndarray
    fixed_variance: np.ndarray
    unobservable_variance: np.ndarray | None = None

    @classmethod
    def from_state(cls, state: Mapping[str, np.ndarray]) -> FieldPrior:
        return cls(**{name: state[key] for name, key in _STORED_KEYS.items() if key in state})

    def to_state(self) -> dict[str, np.ndarray]:
        arrays = {key: getattr(self, name) for name, key in _STORED_KEYS.items()}
        return {key: array for key, array in arrays.items() if array is not None}

    @property
    def infers_model_error(self) -> bool:
        return self.unobservable_variance is not None

    @property
    def is_single_field(self) -> bool:
        """Whether all members are one field at different loads."""
        return len(self.modes) == 1


def fit_field_prior(
    domain: Domain, stresses: np.ndarray, loads: np.ndarray, options: FusionOptions
) -> FieldPrior:
    """Fit the prior to `stresses` (members, points, components) and `loads` (members, loads)."""
    fields, scales = normalise_members(domain, stresses)
    loads = loads[scales != 0] / scales[scales != 0, None]
    scales = scales[scales != 0]
    mean = fields.mean(axis=0)
    fields -= mean
    dof = max(len(fields) - 1, 1)
    flat = fields.reshape(len(fields), -1)
    eigenvalues, eigenvectors = np.linalg.eigh((flat @ flat.T).astype(float))
    leading = np.flatnonzero(eigenvalues > 1e-10 * len(fields) * float(np.vdot(mean, mean)))[::-1]
    projection = eigenvectors[:, leading[: options.rank]].T / np.sqrt(dof)
    modes = (projection.astype(np.float32) @ flat).reshape(len(projection), *mean.shape)
    ensemble_variance = sum((mises(member) ** 2 for member in fields), np.zeros(len(mean), np.float32)) / dof
    mode_variance = (mises(modes) ** 2).sum(axis=0)
    mean_square = mises(mean) ** 2 + ensemble_variance

    model_error = TYPICAL_MODEL_ERROR if options.model_error == "auto" else options.model_error
    fixed_variance = MESH_ERROR_RATIO**2 * _compute_roughness(domain, mean)
    fixed_variance += (ensemble_variance - mode_variance).clip(
        0
    ) + ENSEMBLE_ERROR_RATIO**2 * ensemble_variance
    unobservable_variance = (UNOBSERVABLE_RATIO * model_error) ** 2 * mean_square
    if options.model_error != "auto":
        fixed_variance += unobservable_variance

    multiplicative = discrepancy.expand_multiplicative_fields(domain, with_bending=model_error > 0)
    field_count = len(multiplicative.residual_variance)
    multiplicative_std = max(MIN_MULTIPLICATIVE_STD, MULTIPLICATIVE_RATIO * model_error / field_count**0.5)
    layout_basis = discrepancy.compute_layout_sensitivity(domain, mises(mean))
    layout_basis *= options.layout_error / multiplicative_std
    additive = discrepancy.Expansion(*(array[:0] for array in multiplicative))
    if model_error > 0:
        additive = discrepancy.expand_additive_fields(domain)
        mean_square = (
            mean_square + mean_square.mean()
        ) / 2  # an additive error also acts where stress is low
    return FieldPrior(
        modes=np.ascontiguousarray(np.concatenate([mean[None], modes]).swapaxes(1, 2)),
        load_modes=np.concatenate([loads.mean(axis=0)[None], projection @ (loads - loads.mean(axis=0))]),
        scale_range=np.array([scales.min(), scales.max()]),
        multiplicative_basis=np.concatenate([multiplicative.basis, layout_basis]),
        multiplicative_index=np.r_[multiplicative.field_index, [field_count] * len(layout_basis)],
        multiplicative_residual=np.pad(multiplicative.residual_variance, ((0, 1), (0, 0))),
        additive_basis=additive.basis * np.sqrt(mean_square),
        additive_index=additive.field_index,
        additive_residual=additive.residual_variance * mean_square,
        additive_directions=discrepancy.compute_stress_directions(domain.mesh.points, mean),
        expected_std=np.r_[
            [multiplicative_std] * (field_count + 1),
            model_error * np.array(ADDITIVE_RATIOS)[: len(additive.residual_variance)],
            max(MIN_SCATTER_STD, SCATTER_RATIO * model_error),
        ],
        model_error=np.array(model_error),
        mean_square_stress=mean_square,
        fixed_variance=fixed_variance,
        unobservable_variance=unobservable_variance if options.model_error == "auto" else None,
    )


def normalise_members(domain: Domain, stresses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the loaded members (loaded, locations, components) at unit load, and all levels (members,).

    The level is the projection on the nominal field at the gauges. A member that is loaded in another
    direction has almost none, and takes half its relative norm instead.
    """
    fields = domain.append_gauges(stresses.astype(np.float32, copy=False))
    at_gauges = fields[:, domain.gauge_slice].reshape(len(fields), -1).astype(float)
    nominal = domain.append_gauges(domain.nominal_stress)[domain.gauge_slice].ravel().astype(float)
    projections = at_gauges @ nominal / (nominal @ nominal)
    relative_norms = np.linalg.norm(at_gauges, axis=1) / np.linalg.norm(nominal)
    scales = np.copysign(np.maximum(abs(projections), relative_norms / 2), projections)
    if not scales.all():
        fields = fields[scales != 0]
    fields /= scales[scales != 0, None, None]
    return fields, scales


def _compute_roughness(domain: Domain, stress: np.ndarray) -> np.ndarray:
    """Return the local mean square (locations,) of the part of `stress` that the mesh barely resolves."""
    mesh = domain.mesh
    stress = stress[domain.mesh_slice]
    if len(mesh.line):
        edges = mesh.points[mesh.quads[:, 1]] - mesh.points[mesh.quads[:, 0]]
        smoothing = domain.build_averaging_matrix(4 * float(np.median(np.linalg.norm(edges, axis=1))))
        squares = smoothing @ mises(stress - smoothing @ stress) ** 2
    else:
        squares = mises(stress - build_plane_smoothing(mesh.points, TREND_NEIGHBOURS) @ stress) ** 2
    return domain.append_gauges(squares[:, None])[:, 0].clip(0).astype(np.float32)
