"""The shell model of a pinned wide-flange column, from its loaded end to mid-span, and its buckling modes.

x runs along the column, y across the flanges and z across the web. The column bows in y.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.sparse import bsr_array
from scipy.spatial import KDTree

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.laminates import Section
from eigentwin.mechanics.linalg.multifrontal import Factor
from eigentwin.mechanics.shells import Equilibrium, Mesh, Shell, Tie, grid, join
from eigentwin.platform.errors import EigentwinError

X, Y, Z, RX, RY, RZ = range(6)
MAX_MODES = 64
MIN_LOAD_RATIO = 1.02
"""With no other mode below this multiple of Euler's load, that load is the critical one."""
GLOBAL_FRACTION = 0.6
"""A mode is global if Euler's holds this fraction of its energy, or rigid sections that of the rest."""


class ColumnSolveError(EigentwinError):
    """A column cannot be solved. The message is the row's status."""


class Shape(NamedTuple):
    """The flanges' width and the distance between their mid-planes, and the elements along and across."""

    width: float
    depth: float
    along: int
    across: int


class Mode(NamedTuple):
    """The buckling load in N, and the shape (nodes, 6), whose largest displacement is 1."""

    load: float
    shape: Array


class Layout:
    """The mesh of a column of unit length, which every length shares.

    With `mirrored`, only z ≥ 0 is meshed. The bow and the waves are symmetric about that plane, so this gives
    the same path, but cannot twist or bend about the strong axis.
    """

    def __init__(self, shape: Shape, mirrored: bool) -> None:
        self.shape = shape
        self.mirrored = mirrored
        x = np.linspace(0, 0.5, shape.along + 1)
        y, z = (np.linspace(-size / 2, size / 2, shape.across + 1) for size in (shape.width, shape.depth))
        # Both flanges face outwards, so that a layup is listed from the inside on either.
        walls = [grid(x, 0, z[shape.across // 2 :] if mirrored else z), grid(x, y, z[-1])]
        nodes, quads, patch = join(walls if mirrored else [*walls, grid(x, y[::-1], z[0])])
        self.pin = len(nodes)
        self.wall_of = (patch == 0).astype(int)
        self.mesh = mesh = Mesh(
            [*nodes, (0, 0, 0)], quads, ties=[Tie(self.pin, np.flatnonzero(nodes[:, X] == 0))]
        )
        self.held = np.zeros((self.pin + 1, 6), bool)
        self.held[self.pin, [Y, Z, RX]] = True
        self.held[mesh.at(x=0.5)[:, None], [X, RY, RZ]] = True
        if mirrored:
            self.held[np.setdiff1d(mesh.at(z=0), mesh.followers)[:, None], [Z, RX, RY]] = True
        self.loads = np.zeros((self.pin + 1, 6))
        self.loads[self.pin, X] = 0.5 if mirrored else 1.0
        self.sections = np.argsort(nodes[:, X], kind="stable").reshape(len(x), -1)
        tip = mesh.at(y=y[-1], z=z[-1])
        self.tip = tip[np.argsort(nodes[tip, X])]
        self.junction = int(mesh.at(0.5, 0, z[-1])[0])
        self.web_centre = int(mesh.at(0.5, 0, 0)[0])

    @cached_property
    def full_section(self) -> "Layout":
        return Layout(self.shape, mirrored=False)

    @cached_property
    def _mirror_nodes(self) -> np.ndarray:
        """For each node of `full_section`, the node here that is it or its mirror image."""
        nodes = self.full_section.mesh.nodes[:-1]
        _, indices = KDTree(self.mesh.nodes[:-1]).query(np.c_[nodes[:, :Z], abs(nodes[:, Z])])
        return np.append(indices, self.pin)

    def mirror_field(self, field: Array) -> Array:
        """Return a field (nodes, 6) of a mirrored layout on the full section."""
        below = self.full_section.mesh.nodes[:, Z, None] < 0
        return field[self._mirror_nodes] * np.where(below, [1, 1, -1, -1, -1, 1], 1)


@dataclass(frozen=True)
class Column:
    """A straight column. Load factors on `layout.loads` are the load on the whole section, in N."""

    layout: Layout
    length: float
    flange: Section
    web: Section

    @cached_property
    def shell(self) -> Shell:
        return self._build_shell(self.layout, np.zeros(self.layout.held.shape))

    @cached_property
    def compressed(self) -> Equilibrium:
        return self.shell.solve(self.layout.loads)

    def compute_imperfection(self, bow: float, wave: float) -> Array:
        """Return the sum (nodes, 6) of the global and the local mode, with these amplitudes in metres."""
        return bow * self.global_mode.shape + wave * self.local_mode.shape

    def build_imperfect_shell(self, bow: float, wave: float) -> Shell:
        return self._build_shell(self.layout, self.compute_imperfection(bow, wave))

    def _build_shell(self, layout: Layout, imperfection: Array) -> Shell:
        """The fibres of a pultrusion follow its bow, and so each element's lengthwise edges."""
        nodes = layout.mesh.nodes * [self.length, 1, 1] + imperfection[:, :3]
        mesh = layout.mesh.moved(nodes, [-1, 1, 1, -1] @ nodes[layout.mesh.quads])
        return Shell(mesh, Section.assign([self.flange, self.web], layout.wall_of), layout.held)

    def is_full_section_stable(self, bow: float, wave: float, state: Array) -> bool:
        """Return whether a mirrored column's state is also stable against twist and strong-axis bending."""
        layout = self.layout
        shell = self._build_shell(
            layout.full_section, layout.mirror_field(self.compute_imperfection(bow, wave))
        )
        loaded = Equilibrium(shell, layout.mirror_field(state), np.zeros(shell.free.shape), nonlinear=True)
        tangent = shell.assemble_tangent(loaded.displacements, loaded.generalised_stresses, loaded.loads)
        return not Factor(shell.mesh.fronts, tangent, shell.free).negative

    @cached_property
    def critical_load(self) -> float:
        """The lowest buckling load in N. If a Sturm count shows it to be Euler's, no local mode is solved."""
        shell = self.shell
        shift = MIN_LOAD_RATIO * self.global_mode.load
        if Factor(shell.mesh.fronts, shell.stiffness, shell.free, (shift, self._softening)).negative == 1:
            return self.global_mode.load
        return min(self.global_mode.load, self.local_mode.load)

    @cached_property
    def _softening(self) -> bsr_array:
        return -self.shell.assemble_geometric_stiffness(self.compressed)

    @cached_property
    def global_mode(self) -> Mode:
        """Euler's mode about the weak axis, towards +y, by inverse iteration from a half sine.

        In a short column dozens of local modes lie below it. They are all but orthogonal to the half sine, so
        two iterations converge before they can grow.
        """
        shell = self.shell
        shape = np.zeros(shell.free.shape)
        shape[:, Y] = np.sin(np.pi * shell.mesh.nodes[:, X] / self.length)
        for _ in range(2):
            shape = shell.factor.solve(self._softening @ shape.ravel()).reshape(shape.shape)
        return self._normalise_mode(shape, self.layout.junction)

    @cached_property
    def local_mode(self) -> Mode:
        """The lowest mode that bends the walls, with the web at mid-span towards +y.

        Where its load meets Euler's, the rigid end mixes the two eigenvectors, so the bow is taken out.
        """
        shell = self.shell
        count = 2
        bow = self.global_mode.shape * shell.free
        bow_forces = shell.stiffness @ bow.ravel()
        while count <= MAX_MODES:
            for shape in shell.buckling(self.compressed, count).shapes:
                free = (shape * shell.free).ravel()
                bow_amplitude = bow_forces @ free / (bow_forces @ bow.ravel())
                waves = shape - bow_amplitude * self.global_mode.shape
                energy_fraction = bow_amplitude * (bow_forces @ free) / (free @ (shell.stiffness @ free))
                if max(energy_fraction, self.compute_rigid_fraction(waves)) < GLOBAL_FRACTION:
                    return self._normalise_mode(waves, self.layout.web_centre)
            count *= 2
        raise ColumnSolveError(f"none of the lowest {MAX_MODES} buckling modes is local")

    def compute_rigid_fraction(self, shape: Array) -> float:
        """Return the fraction of the squared lateral motion of `shape` that moves cross-sections rigidly."""
        sections = self.layout.sections
        positions = self.shell.mesh.nodes[sections][..., [Y, Z]]
        lateral = shape[sections][..., [Y, Z]]
        motions = [np.broadcast_to([1.0, 0.0], positions.shape)]
        if not self.layout.mirrored:
            motions += [np.broadcast_to([0.0, 1.0], positions.shape), positions[..., ::-1] * [-1, 1]]
        rigid = sum(((m * lateral).sum(axis=(1, 2)) ** 2 / (m**2).sum(axis=(1, 2))).sum() for m in motions)
        return float(rigid / (lateral**2).sum())

    def _normalise_mode(self, shape: Array, positive_node: int) -> Mode:
        """Scale `shape` to a largest displacement of 1, with `positive_node` towards +y.

        The mode's load is its Rayleigh quotient.
        """
        shell = self.shell
        free = (shape * shell.free).ravel()
        shape = shell.mesh.to_followers(free.reshape(shape.shape))
        size = np.copysign(np.linalg.norm(shape[:, :3], axis=1).max(), shape[positive_node, Y])
        return Mode(float(free @ (shell.stiffness @ free) / (free @ (self._softening @ free))), shape / size)
