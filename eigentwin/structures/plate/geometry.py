"""The plate's mesh: a skin, blade stiffeners in both directions, and a clamping block at each end.

The nodes of the skin lie on its stiffened face, z = 0, so that no material is counted twice under a blade.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from eigentwin.mechanics.laminates import Laminate, Material
from eigentwin.mechanics.shells import Mesh, grid, join
from eigentwin.structures.plate.dimensions import PlateDimensions

SKIN, LENGTHWISE, CROSSWISE, BLOCK, ROOT = range(5)
"""The kinds of wall. A root continues a lengthwise blade into the solid block."""


@dataclass(frozen=True)
class ClampingBlock:
    """A block's mesh lines `x`, the start and end of its `grip` along x, and the `load_sign` along x."""

    x: np.ndarray
    grip: tuple[float, float]
    load_sign: int


class PlateGeometry:
    """`patches` are grids (rows, columns, 3), and `kinds` their walls. `wall_of` is each element's."""

    def __init__(self, plate: PlateDimensions) -> None:
        self.plate = plate
        lengthwise_heights = plate.lengthwise.heights
        crosswise_heights = plate.crosswise.heights
        crosswise_x = np.linspace(0, plate.length_m, len(crosswise_heights) + 2)
        lengthwise_y = np.linspace(0, plate.width_m, len(lengthwise_heights) + 2)
        x = _subdivide(crosswise_x, plate.element_size_m)
        self.y = _subdivide(lengthwise_y, plate.element_size_m)
        z = _subdivide(np.unique([0, *lengthwise_heights, *crosswise_heights]), plate.element_size_m)
        self.blocks = [
            self._build_block(0, 1, plate.blocks.grip_height_bottom_m),
            self._build_block(plate.length_m, -1, plate.blocks.grip_height_top_m),
        ]
        blades = [
            (y, z[z <= height]) for y, height in zip(lengthwise_y[1:-1], lengthwise_heights, strict=True)
        ]
        parts = [(SKIN, grid(x, self.y, 0))]
        parts += [(LENGTHWISE, grid(x, *blade)) for blade in blades]
        parts += [
            (CROSSWISE, grid(position, self.y, z[z <= height]))
            for position, height in zip(crosswise_x[1:-1], crosswise_heights, strict=True)
        ]
        for block in self.blocks:
            is_before_grip = block.x >= block.grip[1] if block.load_sign > 0 else block.x <= block.grip[0]
            parts.append((BLOCK, grid(block.x, self.y, 0)))
            parts += [(ROOT, grid(block.x[is_before_grip], *blade)) for blade in blades]
        self.kinds = np.array([kind for kind, _ in parts])
        self.patches = [patch for _, patch in parts]
        nodes, quads, patch_index = join(self.patches)
        self.wall_of = self.kinds[patch_index]
        self.mesh = Mesh(nodes, quads, np.eye(3)[(self.wall_of == CROSSWISE).astype(int)])

    def _build_block(self, edge_x: float, load_sign: int, grip_height: float) -> ClampingBlock:
        height = self.plate.blocks.height_m
        depths = np.array([0, (height - grip_height) / 2, height / 2, (height + grip_height) / 2, height])
        lines = np.sort(edge_x - load_sign * depths)
        return ClampingBlock(
            _subdivide(lines, 2 * self.plate.element_size_m), (lines[1], lines[3]), load_sign
        )

    def build_walls(self, skin_factor: float = 1.0) -> list[Laminate]:
        """Return the laminate of each kind of wall, with the skin's thickness multiplied by `skin_factor`."""
        plate = self.plate
        skin_thickness = skin_factor * plate.skin_thickness_m
        metal = Material.isotropic(plate.modulus_pa, plate.poisson)
        return [
            Laminate.stack(metal, skin_thickness, offset=-skin_thickness / 2),
            Laminate.stack(metal, plate.lengthwise.thickness_m),
            Laminate.stack(metal, plate.crosswise.thickness_m),
            Laminate.stack(metal, plate.blocks.thickness_m, offset=plate.blocks.offset_m),
            Laminate.stack(metal, plate.blocks.thickness_m),
        ]

    def compute_imperfections(self) -> dict[str, np.ndarray]:
        """Return each imperfection's displacement (nodes,) along z, with a peak of 1. None moves a block."""
        x, y, _ = self.mesh.nodes.T
        along = np.clip(x / self.plate.length_m, 0, 1)
        across = 2 * y / self.plate.width_m - 1
        bow = np.sin(np.pi * along) ** 2
        wave = 1.5 * np.sqrt(3) * bow * np.cos(np.pi * along)
        return {"bow": bow, "wave": wave, "camber": bow * (3 * across**2 - 1) / 2, "twist": bow * across}


def _subdivide(breaks: np.ndarray, max_size: float) -> np.ndarray:
    """Return `breaks` with each interval divided into equal parts of at most `max_size`."""
    intervals = [
        np.linspace(start, end, 1 + int(np.ceil((end - start) / max_size - 1e-3)))[1:]
        for start, end in pairwise(breaks)
    ]
    return np.concatenate([breaks[:1], *intervals])
