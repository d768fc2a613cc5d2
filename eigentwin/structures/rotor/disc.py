"""The disc's mesh, supports, plies and loads."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
from scipy.interpolate import CubicSpline

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.failure import PlyDamage, Strength
from eigentwin.mechanics.laminates import Laminate, Material
from eigentwin.mechanics.shells import Mesh
from eigentwin.mechanics.shells.patches import build_quadrilaterals

if TYPE_CHECKING:
    from eigentwin.structures.rotor.options import RotorOptions

STATION_ANGLES = 72
"""Points on each circle at which shapes are stored, whatever the mesh."""
_GAUSS_POINTS = 4  # Gauss points each way, for a pressure that is narrower than an element


class Disc:
    """Nodes go circle by circle from the bore outwards, and elements ring by ring. The bore is clamped."""

    def __init__(self, settings: RotorOptions) -> None:
        self.settings = settings
        sectors = settings.sectors
        self.angles = np.linspace(0, 2 * np.pi, sectors + 1)
        node_indices = np.arange((settings.rings + 1) * sectors).reshape(-1, sectors)
        quads = build_quadrilaterals(np.c_[node_indices, node_indices[:, 0]])
        nodes = self._build_nodes(1.0)
        self.mesh = Mesh(nodes, quads, nodes[quads].mean(axis=1) if settings.fibres == "polar" else None)
        self.held = np.zeros((len(nodes), 6), bool)
        self.held[:sectors] = True

    def compute_radii(self, clamping: float = 1.0) -> Array:
        """Return the radii (rings + 1,) of the node circles. `clamping` scales the clamped radius."""
        return np.linspace(
            clamping * self.settings.bore_radius_m, self.settings.outer_radius_m, self.settings.rings + 1
        )

    def _build_nodes(self, clamping: float) -> Array:
        circle = np.c_[np.cos(self.angles), np.sin(self.angles), 0 * self.angles][:-1]
        return (self.compute_radii(clamping)[:, None, None] * circle).reshape(-1, 3)

    def build_mesh(self, clamping: float) -> Mesh:
        return self.mesh if clamping == 1 else self.mesh.moved(self._build_nodes(clamping))

    def build_laminate(self, factors: Mapping[str, float]) -> Laminate:
        """Return the intact stack, with the moduli and density scaled by those `factors` that are given."""
        ply = self.settings.ply
        half = self.settings.layup_deg
        e1, e2, g12, density = (getattr(ply, n) * factors.get(n, 1.0) for n in ("e1", "e2", "g12", "density"))
        material = Material(e1, e2, g12, ply.nu12, g12, e2 / (2 + 2 * ply.nu23), density)
        return Laminate.stack(
            material, self.settings.thickness_m / (2 * len(half)), np.radians(half + half[::-1])
        )

    def build_plies(self, factors: Mapping[str, float]) -> PlyDamage:
        ply = self.settings.ply
        strength = Strength(ply.xt, ply.xc, ply.yt, ply.yc, ply.s, ply.friction, ply.exponent)
        return PlyDamage(self.build_laminate(factors), strength, ply.residual)

    def build_indentation_loads(self, mesh: Mesh, radius: float, angle_deg: float) -> Array:
        """Return the loads (nodes, 6) of a punch that presses down with 1 N, and of the pad that carries it.

        Where an edge cuts the pad off, it tilts so that forces and moments still balance.
        """
        points, weights = np.polynomial.legendre.leggauss(_GAUSS_POINTS)
        low = (1 - points) / 2
        high = (1 + points) / 2
        shapes = np.stack(
            [np.outer(a, b).ravel() for a, b in ((low, low), (high, low), (high, high), (low, high))]
        )
        centre = radius * np.array([np.cos(np.radians(angle_deg)), np.sin(np.radians(angle_deg))])
        offsets = shapes.T @ mesh.nodes[mesh.quads, :2] - centre
        squares = (offsets**2).sum(axis=2)
        areas = np.outer(mesh.areas, np.outer(weights, weights))
        punch, pad = (
            areas * np.exp(-squares / (2 * w**2)) for w in (self.settings.punch_m, self.settings.pad_m)
        )
        punch /= punch.sum()
        arms = np.concatenate([np.ones_like(offsets[..., :1]), offsets], axis=2).reshape(-1, 3)
        tilt = np.linalg.solve(arms.T @ (pad.reshape(-1, 1) * arms), punch.ravel() @ arms)
        loads = np.zeros((len(mesh.nodes), 6))
        np.add.at(loads[:, 2], mesh.quads, (pad * (arms @ tilt).reshape(pad.shape) - punch) @ shapes.T)
        return loads

    def build_station_weights(self, clamping: float) -> tuple[Array, Array]:
        """Return R and A such that R w A is w (circles, sectors) at the stations, (stations, angles)."""
        radii = self.compute_radii(clamping)
        sectors = self.settings.sectors
        station_radii = np.array(self.settings.stations) * radii[-1]
        radial = CubicSpline(radii, np.eye(len(radii)))(station_radii.clip(radii[0]))
        return radial, build_periodic_weights(sectors, np.arange(STATION_ANGLES) * 360 / STATION_ANGLES).T


def build_periodic_weights(count: int, angles_deg: Array) -> Array:
    """Return the weights (angles, count) that interpolate between `count` even points on a circle."""
    values = np.eye(count)[np.arange(count + 1) % count]
    return CubicSpline(np.linspace(0, 360, count + 1), values, bc_type="periodic")(angles_deg % 360)
