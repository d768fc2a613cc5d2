"""The plate in its test machine: a geometrically nonlinear solve, in which initial imperfections grow."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from eigentwin.mechanics.averages import compute_interval_weights
from eigentwin.mechanics.laminates import Section
from eigentwin.mechanics.shells import Shell, solve_nonlinear
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.fields import FieldMesh, mises
from eigentwin.platform.protocols import OK, Responses, Simulator
from eigentwin.structures.plate.dimensions import ENDS, PlateDimensions
from eigentwin.structures.plate.geometry import BLOCK, LENGTHWISE, SKIN, PlateGeometry
from eigentwin.structures.plate.surfaces import SurfaceRecovery

if TYPE_CHECKING:
    from matplotlib.figure import Figure

X, Y, Z, RX, RY, RZ = range(6)
JAW_STIFFENING = 100.0
"""The jaws make the part of a block that they hold this much stiffer, which is practically rigid."""


class PlateSimulator(Simulator):
    """Responses: `stress_pa` (points, 3), `load_n`, `deflection_m`, and the parameters as `as_built`."""

    units = {"stress_pa": "Pa", "load_n": "N", "deflection_m": "m"}  # noqa: RUF012

    def __init__(self, settings: PlateDimensions, names: Sequence[str]) -> None:
        self.settings = settings
        self.names = list(names)
        self.layout = PlateGeometry(settings)
        self.surfaces = SurfaceRecovery(self.layout)
        self._imperfections = self.layout.compute_imperfections()
        self._centres = self.layout.mesh.centres

    def model(self, values: Mapping[str, float]) -> tuple[Shell, np.ndarray]:
        """Return the supported shell for the parameter `values`, and its loads (nodes, 6).

        Both grips apply the load on the line at half their height, where they also restrain the block along z
        and against rotation. In its own plane the plate is restrained only against rigid-body motion.
        """
        geometry = self.layout
        mesh = geometry.mesh
        y = geometry.y
        if min(values["load"], values["skin_factor"]) <= 0:
            raise InputError("The load or the skin's thickness is not positive.")
        is_fixed, springs, loads = np.zeros((3, len(mesh.nodes), 6))
        if self.settings.edges == "supported":
            edges = np.r_[mesh.at(y=0, z=0), mesh.at(y=y[-1], z=0)]
            is_fixed[edges, Z] = (mesh.nodes[edges, X] > 0) & (mesh.nodes[edges, X] < self.settings.length_m)
        stiffening = np.ones(len(mesh.quads))
        centre_x, centre_y, _ = self._centres.T
        for end, block in zip(ENDS, geometry.blocks, strict=True):
            grip_width = values[f"grip_width_{end}"]
            fixity = values[f"fixity_{end}"]
            grip_start = (y[-1] - grip_width) / 2 + values[f"grip_offset_{end}"]
            grip_end = grip_start + grip_width
            if min(grip_width, fixity) <= 0 or grip_start < -1e-9 or grip_end > y[-1] + 1e-9:
                raise InputError(f"The {end} grip is off its block, or its width or fixity is not positive.")
            line = mesh.at(x=sum(block.grip) / 2)
            line = line[np.argsort(mesh.nodes[line, Y])]
            weights = compute_interval_weights(y, grip_start, grip_end)
            loads[line, X] = block.load_sign * values["load"] * weights
            loads[line, RY] = values[f"eccentricity_{end}"] * loads[line, X]
            springs[line, Z] = self.settings.modulus_pa * y[-1] * weights
            springs[line, RY] = fixity * weights
            is_fixed[line[len(line) // 2], [X, Y] if block.load_sign > 0 else Y] = 1

            is_gripped = (geometry.wall_of == BLOCK) & (block.grip[0] < centre_x) & (centre_x < block.grip[1])
            gripped_fraction = np.diff(np.clip(y, grip_start, grip_end)) / np.diff(y)
            series_stiffness = 1 / (1 - gripped_fraction + gripped_fraction / JAW_STIFFENING)
            stiffening[is_gripped] = series_stiffness[np.searchsorted(y, centre_y[is_gripped]) - 1]
        wall_sections = [wall.section() for wall in geometry.build_walls(values["skin_factor"])]
        sections = Section.assign(wall_sections, geometry.wall_of)
        factor = stiffening[:, None, None]
        stiffened = Section(factor * sections.abd, factor * sections.shear, sections.inertia)
        nodes = mesh.nodes.copy()
        nodes[:, Z] += sum(values[name] * shape for name, shape in self._imperfections.items())
        return Shell(mesh.moved(nodes), stiffened, is_fixed, springs), loads

    def solve(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        stress = np.zeros((len(x), len(self.surfaces.mesh.points), 3), np.float32)
        deflection = np.zeros(len(x))
        status = [OK] * len(x)
        for row, values in enumerate(map(self._name_values, x)):
            try:
                state = solve_nonlinear(*self.model(values))
            except EigentwinError as error:
                status[row] = str(error)
                continue
            stress[row] = self.surfaces.compute_stresses(
                state, self.layout.build_walls(values["skin_factor"])
            )
            deflection[row] = abs(state.displacements[:, Z]).max()
        load = np.array(x[:, self.names.index("load")], float)
        arrays = {
            "stress_pa": stress,
            "load_n": load,
            "deflection_m": deflection,
            "as_built": np.array(x, float),
        }
        return Responses(arrays, status)

    def compute_buckling_load(self, values: Mapping[str, float]) -> float:
        """Return the lowest linear buckling load, in N."""
        shell, loads = self.model(values)
        return float(values["load"] * shell.buckling(shell.solve(loads)).factors[0])

    def summary(self, nominal: Responses) -> dict[str, Any]:
        geometry = self.layout
        area = geometry.mesh.areas @ np.select(
            [geometry.wall_of == SKIN, geometry.wall_of == LENGTHWISE],
            [self.settings.skin_thickness_m, self.settings.lengthwise.thickness_m],
        )
        values = {name: nominal[name].item() for name in ("load_n", "deflection_m") if name in nominal}
        if "as_built" in nominal:
            values["buckling_load_n"] = self.compute_buckling_load(self._name_values(nominal["as_built"][0]))
        return values | {
            "section_area_m2": float(area / self.settings.length_m),
            "peak_nodal_stress_pa": float(mises(nominal["stress_pa"]).max()),
            "nodes": len(geometry.mesh.nodes),
            "field_points": len(self.surfaces.mesh.points),
        }

    def field_mesh(self) -> FieldMesh:
        return self.surfaces.mesh

    def figures(self) -> dict[str, Figure]:
        from eigentwin.structures.plate.figures import plot_plate

        return {"The plate from its stiffened side, and its section": plot_plate(self.layout)}

    def _name_values(self, row: np.ndarray) -> dict[str, float]:
        return dict(zip(self.names, row.tolist(), strict=True))
