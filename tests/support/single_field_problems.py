"""Fusion problems whose true structures differ physically from the one field that the method is given."""

from dataclasses import dataclass

import numpy as np
from solid_bar import CORNERS, STEEL

from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.instruments.gauges.placement import locate_gauges
from eigentwin.instruments.gauges.settings import GaugesSettings
from eigentwin.methods.fusion.baselines import ScaledSimulation
from eigentwin.methods.fusion.domain import Domain
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.methods.fusion.options import FusionOptions
from eigentwin.methods.fusion.prediction import FieldPredictor
from eigentwin.methods.fusion.scores import score_fields
from eigentwin.platform.fields import FieldMesh, mises


@dataclass(frozen=True)
class SingleFieldProblem:
    """`nominal` is (points, components), and `truths` is (cases, points, components)."""

    mesh: FieldMesh
    nominal: np.ndarray
    measurement: GaugesSettings
    truths: np.ndarray

    def score(self, **options):
        """Return the mean scores of fusion, with its `rejected` fraction, and those of the field alone."""
        responses = {"stress_pa": self.nominal[None]}
        gauges = self.measurement.restore(locate_gauges(self.measurement, self.mesh, responses))
        domain = Domain(self.mesh, gauges, self.nominal, gauges.sense(responses)[0])
        settings = FusionOptions(**options)
        members = np.array([self.nominal, 2 * self.nominal])
        ensemble = ConditionedEnsemble.fit(domain, members, np.zeros((2, 0)), settings)
        predictor = FieldPredictor(ensemble, settings.hot_spot_length_m)
        readings = gauges.disturb(gauges.sense({"stress_pa": self.truths}), np.random.default_rng(0))
        fused = score_fields(ensemble, predictor, readings, mises(self.truths))
        fused["rejected"] = np.mean([bool(step.warnings) for step in predictor.diagnose_steps(readings)])
        return fused, score_fields(ScaledSimulation(domain, {}), predictor, readings, mises(self.truths))


def compute_kirsch_stress(points, along=100.0, across=0.0, shear=0.0, radius=10.0):
    """Return σxx, σyy and τxy (points, 3) around a hole in a wide sheet (Kirsch, 1898)."""
    z = points @ [1, 1j]
    mean = (along + across) / 4
    far_field = (across - along) / 2 + 1j * shear
    near_field = np.conj(far_field) * radius**2 / z**2
    trace = 4 * (mean + near_field).real
    deviator = -2 * np.conj(z) * near_field / z + far_field + (2 * mean + 3 * near_field) * radius**2 / z**2
    return np.c_[trace / 2 - deviator.real, trace / 2 + deviator.real, deviator.imag]


def _build_sheet_problem(gauge_positions, nominal_radius, count, seed):
    radius, angle = np.meshgrid(np.geomspace(10, 60, 20), np.linspace(0, 2 * np.pi, 60, endpoint=False))
    points = np.c_[(radius * np.cos(angle)).ravel(), (radius * np.sin(angle)).ravel()]
    settings = FieldSettings(components=["xx", "yy", "xy"], **STEEL)
    nominal = settings.convert(points, compute_kirsch_stress(points, radius=nominal_radius))
    loads = np.random.default_rng(seed).normal([100, 0, 0], [10, 10, 5], (count, 3))
    truths = np.array([settings.convert(points, compute_kirsch_stress(points, *row)).stress for row in loads])
    gauges = {"R": {"position": {"x": gauge_positions.real.tolist(), "y": gauge_positions.imag.tolist()}}}
    return SingleFieldProblem(nominal.mesh, nominal.stress, GaugesSettings(gauges=gauges, noise="1%"), truths)


def build_hole_problem(count, seed):
    """Bare points around a hole, with 8 rosettes off its rim. The true sheets also carry other loads."""
    positions = np.array([0.016, 0.035] * 4) * np.exp(2j * np.pi * np.arange(8) / 8 + 0.3j)
    return _build_sheet_problem(positions, 10.0, count, seed)


def build_missing_hole_problem(count, seed):
    """A uniform sheet with 24 rosettes. The true sheets have a hole, so the model errs by a third."""
    turns = (np.arange(24) + np.repeat([0, 0.5, 0], 8)) / 8
    return _build_sheet_problem(
        np.repeat([0.011, 0.018, 0.04], 8) * np.exp(2j * np.pi * turns), 0.0, count, seed
    )


def build_vessel_problem(count, seed):
    """A pressurised cylinder of 200 x 6 mm with 12 rosettes outside.

    The true ones are out of round, which bends the wall, and their bore is eccentric.
    """
    rng = np.random.default_rng(seed)
    shape = (3, 36, 13)
    depth, angle, z = (np.indices(shape).reshape(3, -1).T * [1, np.pi / 18, 25] - [1, 0, 0]).T
    node_index = np.arange(len(z)).reshape(shape)
    corners = [np.roll(node_index, -corner // 2, range(3))[:-1, :, :-1].ravel() for corner in CORNERS]
    cos = np.cos(angle)
    sin = np.sin(angle)
    points = np.c_[(100 + 3 * depth) * cos, (100 + 3 * depth) * sin, z]
    settings = FieldSettings(components=["xx", "yy", "zz", "xy", "yz", "zx"], **STEEL)

    def build_field(eccentricity, ovality):
        membrane = 100 * (1 + eccentricity)
        bending = 100 * ovality * depth
        hoop = membrane + bending
        axial = membrane / 2 + 0.3 * bending
        stress = np.c_[hoop * sin**2, hoop * cos**2, axial, -hoop * sin * cos, 0 * z, 0 * z]
        return settings.convert(points, stress, {"hexahedron": np.stack(corners, 1)})

    def sample_wave(wave_number, std):
        return rng.normal(0, std) * np.cos(wave_number * angle + rng.uniform(0, 2 * np.pi))

    envelope = np.sin(np.pi * z / 300)
    truths = [
        build_field(sample_wave(1, 0.05), (sample_wave(2, 0.3) + sample_wave(3, 0.15)) * envelope).stress
        for _ in range(count)
    ]
    nominal = build_field(0.0, 0.0)
    ring = 0.103 * np.exp(2j * np.pi * np.arange(12) / 12)
    position = {"x": ring.real.tolist(), "y": ring.imag.tolist(), "z": [0.1, 0.2] * 6}
    measurement = GaugesSettings(gauges={"R": {"position": position, "direction": "z"}}, noise="1%")
    return SingleFieldProblem(nominal.mesh, nominal.stress, measurement, np.array(truths))
