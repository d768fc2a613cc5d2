"""The locations at which a stress field is fused: the points of a mesh, followed by the gauges."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.sparse import csr_array, eye_array

from eigentwin.formats.fields.surfaces import compute_area_vectors
from eigentwin.instruments.gauges.instrument import Gauges
from eigentwin.mechanics.averages import build_line_averaging
from eigentwin.mechanics.neighbourhoods import build_ball_averaging
from eigentwin.methods.fusion.options import RealMeasurement
from eigentwin.platform.errors import InputError
from eigentwin.platform.fields import FieldMesh, mises

if TYPE_CHECKING:
    from eigentwin.platform.study.definition import Study

MIN_CROSS_VALIDATION_GAUGES = 3
"""With fewer gauges, the prediction of one from the others is only a scaling of the simulation."""


@dataclass(frozen=True)
class Domain:
    """A mesh with its gauges and its nominal solve.

    A *location* is a point of the mesh or a gauge, in that order.

    Attributes:
        nominal_stress: (points, components), in Pa.
        nominal_readings: (readings,), the noise-free readings of `nominal_stress`.
    """

    mesh: FieldMesh
    gauges: Gauges
    nominal_stress: np.ndarray
    nominal_readings: np.ndarray

    @classmethod
    def from_study(cls, study: Study) -> Domain:
        gauges = get_gauges(study)
        mesh = study.simulator.field_mesh()
        return cls(mesh, gauges, study.nominal["stress_pa"][0], gauges.sense(study.nominal)[0])

    @property
    def mesh_slice(self) -> slice:
        return slice(0, len(self.mesh.points))

    @property
    def gauge_slice(self) -> slice:
        return slice(len(self.mesh.points), len(self.positions))

    @cached_property
    def positions(self) -> np.ndarray:
        """(locations, 3), in m."""
        return np.concatenate([self.mesh.points, self.gauges.positions])

    @cached_property
    def unit_positions(self) -> np.ndarray:
        """(locations, axes): the coordinates that vary, each scaled to the range 0 to 1."""
        extent = np.ptp(self.positions, axis=0)
        is_varying = extent > 1e-9 * extent.max()
        return (self.positions - self.positions.min(axis=0))[:, is_varying] / extent[is_varying]

    @cached_property
    def nominal_mises(self) -> np.ndarray:
        """(locations,): the nominal von Mises stress, in Pa."""
        return mises(self.append_gauges(self.nominal_stress)).astype(float)

    @property
    def gauge_faces(self) -> np.ndarray:
        """(gauges,): the index of the face that each gauge lies on."""
        return self.mesh.face[self.gauges.nearest]

    @cached_property
    def normals(self) -> np.ndarray:
        """(points, 3): the surface normals, scaled to the tributary area, and zero off the surface."""
        mesh = self.mesh
        area_vectors = compute_area_vectors(mesh.points[mesh.quads])
        area_vectors[mesh.outward :] = abs(area_vectors[mesh.outward :])  # a shell has no outward side
        normals = np.zeros(mesh.points.shape)
        np.add.at(normals, mesh.quads, area_vectors[:, None] / 4)
        return normals

    def build_averaging_matrix(self, length: float | None) -> csr_array:
        """Return the matrix (points, points) that averages over `length`, or the identity for None."""
        mesh = self.mesh
        if length is None:
            return eye_array(len(mesh.points), format="csr")
        if len(mesh.line):
            return build_line_averaging(mesh.points, mesh.line, length)
        return build_ball_averaging(mesh.points, self.normals, length)

    def append_gauges(self, values: np.ndarray) -> np.ndarray:
        """Extend `values` (..., points, components) to (..., locations, components) by interpolation."""
        return np.concatenate(
            [values, self.gauges.interpolate_at_gauges(values)], axis=-2, dtype=values.dtype
        )

    def sample_points(self, count: int, seed: int, candidates: np.ndarray | None = None) -> np.ndarray:
        """Return the indices of `count` distinct mesh points, each nearest to a point of a Latin hypercube.

        The hypercube spans the ranks of the coordinates, since a thin structure leaves most of its bounding
        box empty. `candidates` restricts the choice; all are returned if there are no more than `count`.
        """
        from scipy.spatial import KDTree
        from scipy.stats import qmc

        if candidates is None:
            candidates = np.arange(len(self.mesh.points))
        if count >= len(candidates):
            return candidates
        rng = np.random.default_rng(seed)
        coordinates = self.unit_positions[candidates]
        jittered = coordinates + 1e-9 * rng.random(coordinates.shape)
        ranks = jittered.argsort(axis=0).argsort(axis=0) / len(coordinates)
        targets = qmc.LatinHypercube(coordinates.shape[1], rng=rng).random(count)
        is_available = np.ones(len(coordinates), bool)
        while len(targets):
            available = np.flatnonzero(is_available)
            nearest, matched = np.unique(KDTree(ranks[available]).query(targets)[1], return_index=True)
            is_available[available[nearest]] = False
            targets = np.delete(targets, matched, axis=0)
        return candidates[~is_available]


def get_gauges(study: Study) -> Gauges:
    if not isinstance(study.instrument, Gauges):
        raise InputError(
            f"measurement.kind: fusion needs strain gauges; got {study.settings.measurement.kind}. "
            "Set it to gauges."
        )
    return study.instrument


def parse_real_readings(measured: RealMeasurement, gauges: Gauges) -> np.ndarray:
    """Return the readings (readings,) of the study's `method.measured` block, with NaN where it has none."""
    try:
        readings = gauges.align(
            gauges.columns.parse_named_values(measured.readings, "method.measured.readings")
        )
    except InputError as error:
        raise InputError(f"{error} For other gauges, set method.measured to null.") from None
    gauge_count = len(gauges.read_sites(readings))
    if gauge_count < MIN_CROSS_VALIDATION_GAUGES:
        raise InputError(
            f"method.measured.readings: cross-validation needs {MIN_CROSS_VALIDATION_GAUGES} gauges; got "
            f"{gauge_count}. Give more."
        )
    return readings
