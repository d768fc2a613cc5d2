"""Simulated plates outside the ensemble: a mesh twice as fine, and one unmodelled effect each."""

from dataclasses import dataclass

import numpy as np
from scipy.spatial import KDTree

from eigentwin.instruments.gauges.placement import locate_gauges
from eigentwin.mechanics.averages import build_line_averaging
from eigentwin.mechanics.laminates import Laminate, Section
from eigentwin.mechanics.shells import Shell, solve_nonlinear
from eigentwin.platform.fields import mises
from eigentwin.structures.plate.geometry import SKIN

EFFECTS = ("thin patch", "other blocks", "side pressure", "thinner blades", "ripples", "misplaced gauges")


@dataclass(frozen=True)
class Truth:
    """`readings` have the study's noise, and `mises` is at the points of the study's mesh."""

    effect: str
    readings: np.ndarray
    mises: np.ndarray
    hot_spot: float


def simulate_truth(study, number, seed):
    """Solve one plate with parameters from the prior, under the nominal load."""
    rng = np.random.default_rng([seed, number])
    effect = EFFECTS[number % len(EFFECTS)]
    sign = rng.choice([-1, 1])
    plate = study.settings.simulator
    values = dict(zip(study.parameters, study.sample(number + 1, seed)[number], strict=True))
    values["load"] = plate.load_n
    changes = {"element_size_m": plate.element_size_m / 2}
    if effect == "other blocks":
        changes["blocks"] = plate.blocks.model_copy(update={"thickness_m": 0.012, "offset_m": sign * 0.002})
    if effect == "thinner blades":
        for name in ("lengthwise", "crosswise"):
            changes[name] = getattr(plate, name).model_copy(update={"thickness_m": 0.0018})
    simulator = plate.model_copy(update=changes).build(list(values))
    shell, loads = simulator.model(values)
    walls = simulator.layout.build_walls(values["skin_factor"])
    if effect == "thin patch":
        shell, walls[SKIN] = add_thin_patch(simulator, shell, walls[SKIN], rng)
    if effect == "side pressure":
        loads = loads + shell.mesh.pressure(sign * 500.0 * (simulator.layout.wall_of == SKIN))
    if effect == "ripples":
        shell = add_ripples(plate, shell, sign * 1e-4, rng)
    stress = simulator.surfaces.compute_stresses(solve_nonlinear(shell, loads), walls)

    fine_mesh = simulator.field_mesh()
    measurement = (
        stretch_layout(study, sign * 0.05) if effect == "misplaced gauges" else study.settings.measurement
    )
    responses = {"stress_pa": stress[None], "load_n": np.array([plate.load_n])}
    gauges = measurement.restore(locate_gauges(measurement, fine_mesh, responses))
    readings = gauges.disturb(gauges.sense(responses), rng)[0]
    averaging = build_line_averaging(
        fine_mesh.points, fine_mesh.line, study.settings.method.hot_spot_length_m
    )
    nearest = find_nearest_points(fine_mesh, study.simulator.field_mesh())
    return Truth(effect, readings, mises(stress)[nearest], (averaging @ mises(stress)).max())


def find_nearest_points(source, target):
    """Return, for each point of the mesh `target`, the nearest point of `source` on the same face."""
    return KDTree(np.c_[source.points, source.face]).query(np.c_[target.points, target.face])[1]


def add_thin_patch(simulator, shell, skin, rng):
    """Return the shell and the skin's laminate with a patch 120 mm across, up to a fifth thinner."""
    centre = rng.uniform([0.05, 0.05], [0.45, 0.35])

    def build_laminate(points):
        loss = 0.2 * np.exp(-((points[:, :2] - centre) ** 2).sum(axis=1) / 0.06**2)
        thickness = skin.thicknesses * (1 - loss[:, None])
        return Laminate(skin.constants, thickness, skin.angles, -thickness[:, 0] / 2)

    is_skin = simulator.layout.wall_of == SKIN
    abd = shell.section.abd.copy()
    abd[is_skin] = build_laminate(shell.mesh.centres[is_skin]).section().abd
    section = Section(abd, shell.section.shear, shell.section.inertia)
    field_mesh = simulator.field_mesh()
    laminate = build_laminate(field_mesh.points[field_mesh.face == 0])
    return Shell(shell.mesh, section, shell.held, shell.springs), laminate


def add_ripples(plate, shell, amplitude, rng):
    """Return the shell with an imperfection of three to five half waves along and two to four across."""
    x, y = np.pi * (shell.mesh.nodes[:, :2] / [plate.length_m, plate.width_m]).clip(0, 1).T
    ripples = np.sin(x) * np.sin(rng.integers(3, 6) * x) * np.cos(rng.integers(2, 5) * y)
    mesh = shell.mesh.moved(shell.mesh.nodes + np.outer(amplitude * ripples, [0, 0, 1]))
    return Shell(mesh, shell.section, shell.held, shell.springs)


def stretch_layout(study, stretch):
    """Return the measurement block with every gauge the fraction `stretch` further from the centre."""
    plate = study.settings.simulator
    positions = study.instrument.positions.copy()
    positions[:, :2] += stretch * (positions[:, :2] - [plate.length_m / 2, plate.width_m / 2])
    groups = {
        site.name: site.group.model_copy(update={"position": dict(zip("xyz", position, strict=True))})
        for site, position in zip(study.instrument.sites, positions, strict=True)
    }
    return study.settings.measurement.model_copy(update={"gauges": groups})
