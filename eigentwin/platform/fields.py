"""The points at which a simulator gives a stress field, and the von Mises stress of its components."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, Self

import numpy as np

from eigentwin.platform.mappings import add_prefix, select_prefixed

METRICS = {
    1: np.ones((1, 1)),
    3: np.array([[1, -0.5, 0], [-0.5, 1, 0], [0, 0, 3]]),
    6: np.diag([1.5, 1.5, 1.5, 3, 3, 3]) - np.pad(np.full((3, 3), 0.5), (0, 3)),
}
"""By the number of components, the M for which the square of the von Mises stress is σᵀ M σ."""
PAIRS = np.array([[0, 1, 2, 0, 1, 2], [0, 1, 2, 1, 2, 0]])
"""The row and the column of each of a tensor's six components: xx, yy, zz, xy, yz, zx."""
FACES = ("surface", "interior", "shell", "points")
"""The faces of a mesh that names none."""
Holds = Literal["plane", "tensor", "normal", "mises"]
_ARRAYS = ("points", "quads", "face", "line")


def mises(stress: np.ndarray) -> np.ndarray:
    """Return the von Mises stress (...) of `stress` (..., components)."""
    metric = METRICS[stress.shape[-1]].astype(np.result_type(stress, np.float32))
    return np.sqrt(np.einsum("...i,...i->...", stress @ metric, stress).clip(0))


def compliance(modulus: float, poisson: float) -> np.ndarray:
    """Return the isotropic compliance (6, 6), from stress to tensor (not engineering) strain components."""
    return ((1 + poisson) * np.eye(6) - np.pad(np.full((3, 3), poisson), (0, 3))) / modulus


@dataclass(frozen=True)
class FieldMesh:
    """The points (points, 3) of a structure, in m. A stress field on them is (points, components), in Pa.

    holds: what the components are.
        `plane`: σxx, σyy and τxy in each cell's own axes, x from its first corner to its second and y from
        its first to its last. `tensor`: the six of `PAIRS`, in global axes. `normal`: one signed stress,
        taken as uniaxial. `mises`: the von Mises stress alone.
    quads: (cells, 4), the surface. A triangle repeats its last corner, and bare points have no cells.
    outward: how many of the first quads bound a solid. These run anticlockwise, seen from outside.
    face: (points,), the surface that each point lies on, as an index into `faces`.
    line: (points,). Points that share a number form one line, in order, along which hot spots are averaged.
        If it is empty, they are averaged over a ball.
    cells: the elements by meshio's names, where `quads` is only their surface.
    """

    points: np.ndarray
    quads: np.ndarray
    face: np.ndarray
    line: np.ndarray
    faces: tuple[str, ...]
    modulus: float
    poisson: float
    holds: Holds = "plane"
    outward: int = 0
    cells: Mapping[str, np.ndarray] = field(default_factory=dict)

    def state(self) -> dict[str, np.ndarray]:
        """Return the mesh as numeric arrays, for `restore`."""
        metadata = json.dumps([self.faces, self.modulus, self.poisson, self.holds, self.outward])
        arrays = {name: getattr(self, name) for name in _ARRAYS}
        arrays |= add_prefix("cells/", self.cells)
        return arrays | {"facts": np.frombuffer(metadata.encode(), np.uint8)}

    @classmethod
    def restore(cls, state: Mapping[str, np.ndarray]) -> Self:
        faces, modulus, poisson, holds, outward = json.loads(state["facts"].tobytes())
        cells = select_prefixed("cells/", state)
        points, quads, face, line = (state[name] for name in _ARRAYS)
        return cls(points, quads, face, line, tuple(faces), modulus, poisson, holds, outward, cells)
