"""Run a shell model in CalculiX (`ccx`) on one core, for cross-checks and timings.

CalculiX expands its S4 element into a solid and takes no layup for it, so each wall is one ply. Ties are
written as linear equations on translations: with *RIGID BODY, its Newton iterations stall on shell nodes.
"""

import os
import re
import resource
import subprocess
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.mechanics.laminates import Laminate, Section
from eigentwin.mechanics.shells import Mesh, Shell, Until


@dataclass(frozen=True)
class CalculixOutput:
    """The text of the .dat file, and the solver's CPU time."""

    text: str
    cpu_seconds: float

    def parse_tables(self, heading: str) -> list[Array]:
        """Return the table under each occurrence of `heading`, without its index column."""
        tables = re.findall(rf"{heading}.*?\n((?: +\d+ [ \dE.+-]+\n)+)", self.text, re.DOTALL)
        return [np.loadtxt(table.splitlines(), ndmin=2)[:, 1:] for table in tables]


def _format_row(*values: float) -> str:
    return ",".join(f"{value:.12g}" for value in values)


@dataclass(frozen=True)
class CalculixModel:
    """Element i has the wall `walls[wall_index[i]]`, with fibres along global x. `held` is (nodes, 6)."""

    mesh: Mesh
    walls: list[Laminate]
    wall_index: Index
    held: np.ndarray

    def build_shell(self, mesh: Mesh | None = None) -> Shell:
        """Return the same model for our solver, optionally on another `mesh` of the same topology."""
        section = Section.assign([wall.section() for wall in self.walls], self.wall_index)
        return Shell(mesh or self.mesh, section, self.held)

    def solve_static(self, loads: Array) -> tuple[Array, float]:
        """Return the displacements (nodes, 3) and the CPU seconds of a linear static analysis."""
        output = self.run(
            "*STEP", "*STATIC", *self._format_loads(loads), "*NODE PRINT,NSET=EVERY", "U", "*END STEP"
        )
        return output.parse_tables("displacements")[0], output.cpu_seconds

    def solve_buckling(self, loads: Array, count: int) -> tuple[Array, float]:
        """Return the load factors and the CPU seconds. Scale `loads` so that the lowest is just above 1."""
        output = self.run("*STEP", "*BUCKLE", f"{count},1e-6", *self._format_loads(loads), "*END STEP")
        return output.parse_tables("B U C K L I N G")[0][:, 0], output.cpu_seconds

    def solve_frequencies(self, count: int, speed: float = 0.0) -> tuple[Array, float]:
        """Return the frequencies in Hz while spinning about z at `speed` rad/s, and the CPU seconds."""
        spin = ["*STEP", "*STATIC", "*DLOAD", f"WALLS,CENTRIF,{speed**2:.12g},0,0,0,0,0,1", "*END STEP"]
        output = self.run(*spin, "*STEP,PERTURBATION", "*FREQUENCY", str(count), "*END STEP")
        return output.parse_tables("E I G E N V A L U E")[0][:, 2], output.cpu_seconds

    def solve_path(self, until: Until, step_count: int) -> tuple[Array, Array, float]:
        """Displace a tie's master in equal steps. Return its displacements, forces and the CPU seconds."""
        node = until.node + 1
        dof = until.freedom
        tie_index = [tie.master for tie in self.mesh.ties].index(until.node)
        output = self.run(
            *("*NSET,NSET=MOVED", str(node), "*STEP,NLGEOM,INC=1000", "*STATIC"),
            _format_row(1 / step_count, 1, 1e-5, 1 / step_count),
            *("*BOUNDARY", _format_row(node, dof + 1, dof + 1, until.displacement)),
            *("*NODE PRINT,NSET=MOVED", "U", f"*NODE PRINT,NSET=T{tie_index}", "RF", "*END STEP"),
        )
        displacements = np.sum(output.parse_tables("displacements"), axis=1)
        forces = np.sum(output.parse_tables("forces"), axis=1)
        return displacements[:, dof], forces[:, dof], output.cpu_seconds

    def run(self, *step_lines: str) -> CalculixOutput:
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "job.inp").write_text("\n".join([*self._format_model(), *step_lines, ""]))
            environment = {"PATH": os.environ["PATH"], "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
            before = resource.getrusage(resource.RUSAGE_CHILDREN)
            process = subprocess.run(
                ["ccx", "job"], cwd=directory, env=environment, capture_output=True, text=True
            )
            after = resource.getrusage(resource.RUSAGE_CHILDREN)
            if process.returncode or "*ERROR" in process.stdout:
                raise RuntimeError(f"CalculiX failed:\n{process.stdout[-2000:]}")
            cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
            return CalculixOutput(Path(directory, "job.dat").read_text(), cpu_seconds)

    def _iter_nonzeros(self, values: np.ndarray) -> Iterator[tuple[int, int, float]]:
        """Yield the one-based node and DOF, and the value. A master's rotations are a further node's DOFs."""
        rotation_nodes = {
            tie.master: len(self.mesh.nodes) + index for index, tie in enumerate(self.mesh.ties)
        }
        for node, dof in np.argwhere(values).tolist():
            if dof > 2 and node in rotation_nodes:
                yield rotation_nodes[node] + 1, dof - 2, values[node, dof]
            else:
                yield node + 1, dof + 1, values[node, dof]

    def _format_loads(self, loads: Array) -> list[str]:
        return ["*CLOAD", *(_format_row(*entry) for entry in self._iter_nonzeros(loads))]

    def _format_model(self) -> Iterator[str]:
        yield "*NODE,NSET=EVERY"
        yield from (_format_row(index + 1, *point) for index, point in enumerate(self.mesh.nodes))
        yield "*ELEMENT,TYPE=S4,ELSET=WALLS"
        yield from (_format_row(index + 1, *quad + 1) for index, quad in enumerate(self.mesh.quads))
        yield from ("*ORIENTATION,NAME=ALONG", "1,0,0,0,1,0")
        for index in range(len(self.walls)):
            yield from self._format_wall(index)
        for index in range(len(self.mesh.ties)):
            yield from self._format_tie(index)
        yield "*BOUNDARY"
        yield from (_format_row(node, dof, dof) for node, dof, _ in self._iter_nonzeros(self.held))

    def _format_wall(self, index: int) -> Iterator[str]:
        wall = self.walls[index]
        ((e1, e2, g12, nu12, g13, g23, density),) = wall.constants
        yield f"*ELSET,ELSET=W{index}"
        yield from map(str, np.flatnonzero(self.wall_index == index) + 1)
        yield f"*MATERIAL,NAME=M{index}"
        if e1 == e2 and np.isclose(e1, 2 * g12 * (1 + nu12)):
            yield from ("*ELASTIC", _format_row(e1, nu12))
            orientation = ""
        else:
            yield "*ELASTIC,TYPE=ENGINEERING CONSTANTS"
            yield from (_format_row(e1, e2, e2, nu12, 0, 0, g12, g13), _format_row(g23))
            orientation = ",ORIENTATION=ALONG"
        yield from ("*DENSITY", _format_row(density or 1))
        offset = f",OFFSET={-wall.offset / wall.thicknesses[0]:.12g}" if wall.offset else ""
        yield f"*SHELL SECTION,ELSET=W{index},MATERIAL=M{index}{orientation}{offset}"
        yield _format_row(*wall.thicknesses)

    def _format_tie(self, index: int) -> Iterator[str]:
        tie = self.mesh.ties[index]
        followers = np.asarray(tie.followers)
        rotation_node = len(self.mesh.nodes) + index + 1
        yield from ("*NODE", _format_row(rotation_node, *self.mesh.nodes[tie.master]), f"*NSET,NSET=T{index}")
        yield from map(str, followers + 1)
        for node in followers:
            for dof, levers in enumerate(np.cross(np.eye(3), self.mesh.arms[node]).T, start=1):
                rotations = [
                    (rotation_node, axis, lever) for axis, lever in enumerate(levers, start=1) if lever
                ]
                terms = [(node + 1, dof, -1), (tie.master + 1, dof, 1), *rotations]
                yield from ("*EQUATION", str(len(terms)), _format_row(*np.ravel(terms)))
