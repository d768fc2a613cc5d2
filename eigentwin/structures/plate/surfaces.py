"""Stress recovery on both faces of the skin and of every stiffener."""

import numpy as np
from scipy.sparse import csr_array

from eigentwin.mechanics.laminates import Laminate
from eigentwin.mechanics.shells import Equilibrium, nodal_recovery
from eigentwin.mechanics.shells.patches import build_quadrilaterals
from eigentwin.platform.fields import FieldMesh
from eigentwin.structures.plate.geometry import CROSSWISE, LENGTHWISE, SKIN, PlateGeometry

FACES = {
    SKIN: ("smooth", "stiffened"),
    LENGTHWISE: ("lengthwise_high_y", "lengthwise_low_y"),
    CROSSWISE: ("crosswise_low_x", "crosswise_high_x"),
}
"""The bottom and the top face of each kind of wall."""
_NORMALS = {SKIN: (0, 0, 1), LENGTHWISE: (0, -1, 0), CROSSWISE: (1, 0, 0)}


class SurfaceRecovery:
    """The points of `mesh` are those of every wall's bottom face, then those of every top face.

    The skin's strains come from patch recovery. A stiffener may be one element high, so its strains are the
    means of its elements' corner values, which preserve the gradient up to its tip.
    """

    def __init__(self, geometry: PlateGeometry) -> None:
        patches = [
            patch for kind, patch in zip(geometry.kinds, geometry.patches, strict=True) if kind in FACES
        ]
        patch_quads = []
        patch_lines = []
        point_count = 0
        for patch in patches:
            indices = point_count + np.arange(patch.size // 3).reshape(patch.shape[:2])
            patch_quads.append(build_quadrilaterals(indices))
            patch_lines.append(np.broadcast_to(indices[0], indices.shape).ravel())
            point_count += indices.size
        quads = np.concatenate(patch_quads)
        lines = np.concatenate(patch_lines)
        self._cell_count = len(quads)
        self._kinds = np.repeat(geometry.kinds[: len(patches)], [patch.size // 3 for patch in patches])
        corners = quads.T.ravel()
        self._corner_averaging = csr_array(
            (1 / np.bincount(corners)[corners], (corners, np.arange(quads.size)))
        )
        _, self._skin_recovery = nodal_recovery(geometry.mesh, geometry.wall_of == SKIN)

        walls = geometry.build_walls()
        face_offsets = np.array([np.outer(walls[kind].interfaces, _NORMALS[kind]) for kind in FACES])
        nodes = np.concatenate([patch.reshape(-1, 3) for patch in patches])
        points = nodes + face_offsets[self._kinds].swapaxes(0, 1)
        self.mesh = FieldMesh(
            points=points.reshape(-1, 3),
            quads=np.concatenate([quads, quads + point_count]),
            face=np.concatenate([2 * self._kinds, 2 * self._kinds + 1]),
            line=np.concatenate([lines, lines + point_count]),
            faces=tuple(name for pair in FACES.values() for name in pair),
            modulus=geometry.plate.modulus_pa,
            poisson=geometry.plate.poisson,
        )

    def compute_stresses(self, state: Equilibrium, walls: list[Laminate]) -> np.ndarray:
        """Return σxx, σyy and τxy (points, 3) in each cell's axes, in Pa."""
        strains = self._corner_averaging @ state.corner_strains[:, : self._cell_count].reshape(-1, 8)
        strains[self._kinds == SKIN] = self._skin_recovery @ state.strains
        stresses = [walls[kind].surface_stresses(strains[self._kinds == kind]) for kind in FACES]
        return np.concatenate(stresses).swapaxes(0, 1).reshape(-1, 3)
