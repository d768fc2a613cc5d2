"""A stiffened plate, a disc and a wide-flange column that both our solver and CalculiX can run."""

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.laminates import Laminate, Material
from eigentwin.structures.column.model import Column, Layout, Shape
from eigentwin.structures.plate.settings import PlateSettings
from eigentwin.structures.rotor.disc import Disc
from eigentwin.structures.rotor.settings import RotorSettings
from eigentwin.testing.shells.calculix import CalculixModel
from eigentwin.testing.shells.problems import Z, build_isotropic_wall

DISC_SPEED = 1000.0  # rad/s


def build_stiffened_plate(elements_per_bay: int) -> tuple[CalculixModel, Array]:
    """Return the plate study's model and its loads of 18 kN. Rigid 100 mm grips replace the grip springs."""
    settings = PlateSettings(element_size_m=0.025 / elements_per_bay)
    values = {name: prior.nominal_value for name, prior in settings.priors().items()}
    simulator = settings.build(list(values))
    shell, loads = simulator.model(values | {"grip_width_bottom": 0.1, "grip_width_top": 0.1})
    geometry = simulator.layout
    held = shell.held.copy()
    x, y, _ = shell.mesh.nodes.T
    for start, end in (block.grip for block in geometry.blocks):
        held[(start < x) & (x < end) & (abs(y - 0.2) < 0.0501), Z] = True
    return CalculixModel(geometry.mesh, geometry.build_walls(), geometry.wall_of, held), loads


def build_disc(ring_count: int, sector_count: int) -> CalculixModel:
    """Return the rotor studies' disc with an isotropic wall."""
    disc = Disc(RotorSettings(rings=ring_count, sectors=sector_count, fibres="cartesian"))
    wall = build_isotropic_wall(25e9, 0.28, 4e-3, 2000)
    return CalculixModel(disc.mesh, [wall], np.zeros(ring_count * sector_count, int), disc.held)


def build_column(
    length: float, elements_along: int, elements_across: int, bow: float = 0.0, wave: float = 0.0
) -> tuple[CalculixModel, Array, int]:
    """Return the column studies' model with single-ply walls, its loads of 100 kN, and the loaded node."""
    material = Material(23.9e9, 12.7e9, 4.04e9, 0.367, 3.0e9, 2.9e9)
    flange = Laminate.stack(material, 6.35e-3)
    web = Laminate.stack(material, 7.14e-3)
    layout = Layout(Shape(0.152, 0.14565, elements_along, elements_across), mirrored=False)
    column = Column(layout, length, flange.section(), web.section())
    shell = column.build_imperfect_shell(bow, wave) if bow or wave else column.shell
    return (
        CalculixModel(shell.mesh, [flange, web], layout.wall_of, layout.held),
        1e5 * layout.loads,
        layout.pin,
    )
