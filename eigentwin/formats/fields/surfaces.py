"""The surface of a mesh as four-cornered cells: the free faces of its solids, then its shells."""

import re
from collections.abc import Mapping

import numpy as np

_FACES: dict[str, list[tuple[int, ...]]] = {
    "tetra": [(0, 1, 2), (0, 1, 3), (1, 2, 3), (0, 2, 3)],
    "pyramid": [(0, 1, 2, 3), (0, 1, 4), (1, 2, 4), (2, 3, 4), (3, 0, 4)],
    "wedge": [(0, 1, 2), (3, 4, 5), (0, 1, 4, 3), (1, 2, 5, 4), (2, 0, 3, 5)],
    "hexahedron": [(0, 1, 2, 3), (4, 5, 6, 7), (0, 1, 5, 4), (1, 2, 6, 5), (2, 3, 7, 6), (3, 0, 4, 7)],
    "triangle": [(0, 1, 2)],
    "quad": [(0, 1, 2, 3)],
}
_QUADRATIC = {
    *("tetra10", "pyramid13", "pyramid14", "wedge15", "wedge18", "hexahedron20", "hexahedron27"),
    *("triangle6", "triangle7", "quad8", "quad9"),
}
SHELLS = ("triangle", "quad")


def get_cell_family(kind: str) -> str | None:
    """Return the linear cell that a kind refines, or None for lines and points."""
    name = re.sub(r"\d+$|^vtk_lagrange_", "", kind.lower())
    name = {"tetrahedron": "tetra", "quadrilateral": "quad"}.get(name, name)
    return name if name in _FACES else None


def extract_surface(points: np.ndarray, cells: Mapping[str, np.ndarray]) -> tuple[np.ndarray, int]:
    """Return (quads, 4), and how many of the first bound a solid. Those run anticlockwise, seen from outside.

    A triangle repeats its last corner. A quadratic face is cut along the lines between its midside nodes.
    """
    point_index = index_unique_rows(points)  # cells may each have their own nodes
    faces = [(k, face) for k in cells if (name := get_cell_family(k)) for face in _FACES[name]]
    if not faces:
        return np.empty((0, 4), int), 0
    keys = np.concatenate([_make_face_keys(point_index[cells[kind][:, face]]) for kind, face in faces])
    in_solid = np.concatenate(
        [np.full(len(cells[kind]), get_cell_family(kind) not in SHELLS) for kind, _ in faces]
    )
    face_index = index_unique_rows(keys)
    solids = np.bincount(face_index, in_solid)[face_index]
    free = (solids == in_solid) & (keys[:, 1] >= 0)  # a shell on a solid's face is only its boundary mark
    ends = np.cumsum([len(cells[kind]) for kind, _ in faces])
    bounding = [np.empty((0, 4), int)]
    shells = []
    for (kind, face), is_free in zip(faces, np.split(free, ends[:-1]), strict=True):
        members = cells[kind][is_free]
        pieces = members[:, _split_face(kind, face, points[cells[kind][:100]])]
        if get_cell_family(kind) in SHELLS:
            shells.append(pieces.reshape(-1, 4))
            continue
        corners = points[members[:, [*face, face[-1]][:4]]]
        outwards = corners.mean(axis=1) - points[members].mean(axis=1)
        inverted = (compute_area_vectors(corners) * outwards).sum(axis=1) < 0
        pieces[inverted] = pieces[inverted][..., [1, 0, 3, 2]]
        bounding.append(pieces.reshape(-1, 4))
    return np.concatenate(bounding + shells), sum(map(len, bounding))


def compute_area_vectors(corners: np.ndarray) -> np.ndarray:
    """Return (..., 3): the area of each quad (..., 4, 3), as a vector along its normal."""
    return np.cross(corners[..., 2, :] - corners[..., 0, :], corners[..., 3, :] - corners[..., 1, :]) / 2


def index_unique_rows(values: np.ndarray) -> np.ndarray:
    """Return (rows,): a number from 0 that equal rows share.

    Hashing is ten times as fast as `np.unique`'s sort.
    """
    import pyarrow as pa

    rows = np.ascontiguousarray(values + 0)  # -0.0 becomes 0.0
    hashed = pa.Array.from_buffers(
        pa.binary(rows.itemsize * rows.shape[1]), len(rows), [None, pa.py_buffer(rows)]
    )
    return np.from_dlpack(hashed.dictionary_encode().indices)


def _make_face_keys(corners: np.ndarray) -> np.ndarray:
    """Return (faces, 4): each face's distinct corners in order, after a -1 for each that it lacks."""
    ordered = np.sort(np.pad(corners, ((0, 0), (4 - corners.shape[1], 0)), constant_values=-1), axis=1)
    ordered[:, 1:][ordered[:, 1:] == ordered[:, :-1]] = -1
    return np.sort(ordered, axis=1)


def _split_face(kind: str, face: tuple[int, ...], sample_cells: np.ndarray) -> list[list[int]]:
    """Return a face's quads as local node indices. Midside nodes are located in `sample_cells`."""
    if kind not in _QUADRATIC:
        return [[*face, face[-1]][:4]]
    halfway = (sample_cells[:, face] + sample_cells[:, np.roll(face, -1)]) / 2
    middles = (
        np.linalg.norm(halfway[:, :, None] - sample_cells[:, None], axis=-1)
        .sum(axis=0)
        .argmin(axis=1)
        .tolist()
    )
    tips = [[middles[i - 1], corner, middles[i], middles[i]] for i, corner in enumerate(face)]
    return [*tips, [*middles, middles[-1]][:4]]
