"""Finding each gauge's position and axes in the mesh of a stress field."""

import numpy as np
from scipy.optimize import nnls
from scipy.spatial import KDTree

from eigentwin.formats.fields.surfaces import compute_area_vectors
from eigentwin.instruments.gauges.options import STRESS, GaugesOptions, Group, Site
from eigentwin.instruments.gauges.rosettes import build_strain_operator
from eigentwin.mechanics.neighbourhoods import compute_plane_weights
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.fields import PAIRS, FieldMesh, compliance
from eigentwin.platform.protocols import Responses

MAX_GAP = 0.005
"""How far a gauge may lie from its face, as a fraction of the face's extent."""
MAX_TILT = np.radians(30)
"""How far a gauge's direction may point out of the surface, and its normal away from the surface's."""
CREASE = np.radians(35)
"""Cells that meet at a larger angle form an edge, and at a smaller one a curved surface."""
MAX_REACH = 3.0
"""Among bare points, weights whose sizes sum to more than this extrapolate."""
_CANDIDATES = 32
_CORNERS = np.array([[-1, 1, 1, -1], [-1, -1, 1, 1]])


def locate_gauges(settings: GaugesOptions, mesh: FieldMesh, nominal: Responses) -> dict[str, np.ndarray]:
    """Return the instrument's state: the points around each gauge, their weights, and the material.

    `planes` (gauges, 3, components) turn the field's components into each gauge's own σxx, σyy and τxy.
    """
    if STRESS not in nominal:
        raise InputError(f"store: gauges read the response {STRESS}. Add it.")
    scalars = [name for name, values in nominal.items() if values.ndim == 1]
    if invalid_names := sorted(settings.loads.keys() - set(scalars)):
        name = invalid_names[0]
        raise InputError(f"measurement.loads: there is no scalar response '{name}'. {suggest(name, scalars)}")
    locations = [
        (_locate_on_cells if len(mesh.quads) else _locate_among_points)(site, mesh)
        for site in settings.list_sites()
    ]
    corners, weights = (np.array([location[part] for location in locations]) for part in range(2))
    return {
        "corners": corners,
        "weights": weights,
        "positions": np.einsum("sc,scm->sm", weights, mesh.points[corners]),
        "planes": np.array(
            [
                _build_plane_operator(s, mesh, *f[2:])
                for s, f in zip(settings.list_sites(), locations, strict=True)
            ]
        ),
        "material": np.array([mesh.modulus, mesh.poisson]),
        "mises_only": np.array(mesh.holds == "mises"),
    }


def _resolve_position(site: Site, points: np.ndarray, name: str) -> np.ndarray:
    low = points.min(axis=0)
    extent = np.ptp(points, axis=0)
    target = low.copy()
    for axis, key in enumerate("xyz"):
        if isinstance(value := site.position.get(key), str):
            target[axis] += float(value[:-1]) / 100 * extent[axis]
        elif value is not None:
            target[axis] = value
        elif extent[axis] > 1e-9 * extent.max():
            raise InputError(f"{site.key}.position: {key} varies over {name}. Give it.")
    return target


def _make_distance_error(
    site: Site, target: np.ndarray, nearest: np.ndarray, points: np.ndarray, name: str
) -> InputError:
    low, high, nearest_position = (
        (position.round(6) + 0).tolist() for position in (points.min(axis=0), points.max(axis=0), nearest)
    )
    return InputError(
        f"{site.key}.position: {site.name} lies {1e3 * np.linalg.norm(target - nearest):.4g} mm off {name}, "
        f"which spans {low} to {high} m and is nearest at {nearest_position}. Move it there."
    )


def _locate_on_cells(site: Site, mesh: FieldMesh) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, bool]:
    """Return the cell's corners, their weights, its normal, and whether that is known to point outwards."""
    cell_indices = np.arange(len(mesh.quads))
    name = "the surface"
    face = site.group.face
    present = [mesh.faces[index] for index in np.unique(mesh.face[mesh.quads[:, 0]])]
    if face is not None or mesh.holds == "plane":
        if face not in present:
            problem = "it is missing" if face is None else f"the structure has no face '{face}'"
            raise InputError(f"{site.key}.face: {problem}. {suggest(str(face), present)}")
        cell_indices = cell_indices[mesh.face[mesh.quads[:, 0]] == mesh.faces.index(face)]
        name = f"the face '{face}'"
    cells = mesh.points[mesh.quads[cell_indices]]
    points = cells.reshape(-1, 3)
    target = _resolve_position(site, points, name)
    reach = MAX_GAP * np.ptp(points, axis=0).max()
    normals = _normalise(compute_area_vectors(cells))
    outside = np.linalg.norm(target - np.clip(target, cells.min(axis=1), cells.max(axis=1)), axis=1)
    if (stated_normal := _parse_direction(site.group.normal)) is not None:
        agreement = np.where(
            cell_indices < mesh.outward, normals @ stated_normal, abs(normals @ stated_normal)
        )
        outside[agreement < np.cos(MAX_TILT)] = np.inf
        name += f" that faces {site.group.normal}"
        if np.isinf(outside).all():
            raise InputError(f"{site.key}.normal: no part of the surface faces that way. Correct it.")
    neighbours = np.flatnonzero(outside <= outside.min() + 2 * reach)
    weights = _project_onto_cells(cells[neighbours], target)
    nearest = np.einsum("nc,ncm->nm", weights, cells[neighbours])
    gaps = np.linalg.norm(nearest - target, axis=1)
    if gaps.min() > reach:
        raise _make_distance_error(site, target, nearest[gaps.argmin()], points, name)
    best_cell = neighbours[gaps.argmin()]
    agreements = normals[neighbours[gaps <= 1.5 * gaps.min() + 1e-4 * reach]] @ normals[best_cell]
    is_outward = bool(cell_indices[best_cell] < mesh.outward)
    if (
        mesh.holds != "plane"
        and stated_normal is None
        and (agreements if is_outward else abs(agreements)).min() < 0.5
    ):
        raise InputError(
            f"{site.key}.position: {site.name} is as near to one side as to another. Give its `normal`."
        )
    corners = mesh.quads[cell_indices[best_cell]]
    weights = weights[gaps.argmin()]
    return corners, weights, _normalise(weights @ _smooth_normals(cells, normals, best_cell)), is_outward


def _smooth_normals(cells: np.ndarray, normals: np.ndarray, cell: int) -> np.ndarray:
    """Return (4, 3): the normals, at a cell's corners, of the curved surface that the flat cells stand for.

    Each is the mean over the cells that meet there, by their angles, as far as the next crease.
    """
    agreement = normals @ normals[cell]
    smooth = abs(agreement) > np.cos(CREASE)
    cell_corners = cells[cell]
    cells = cells[smooth]
    normals = (np.sign(agreement)[:, None] * normals)[smooth]
    result = []
    for corner in cell_corners:
        members, corner_index = np.nonzero((cells == corner).all(axis=2))
        first_matches = np.unique(members, return_index=True)[1]
        members = members[first_matches]
        corner_index = corner_index[first_matches]
        sides = np.where((cells[members, 2] == cells[members, 3]).all(axis=1), 3, 4)
        before, after = (
            _normalise(cells[members, (corner_index + step) % sides] - corner) for step in (-1, 1)
        )
        result.append(np.arccos((before * after).sum(axis=1).clip(-1, 1)) @ normals[members])
    return _normalise(np.array(result))


def _project_onto_cells(cells: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return (cells, 4): the bilinear weights of the point of each cell (cells, 4, 3) that is nearest
    the target.
    """
    local = np.zeros((len(cells), 2, 1))
    for _ in range(8):
        factors = (1 + _CORNERS * local) / 2
        residual = target - np.einsum("nc,ncm->nm", factors.prod(axis=1), cells)
        tangents = (_CORNERS / 2 * factors[:, ::-1]) @ cells
        local = np.clip(local + np.linalg.pinv(tangents.swapaxes(1, 2)) @ residual[..., None], -1, 1)
    return ((1 + _CORNERS * local) / 2).prod(axis=1)


def _locate_among_points(
    site: Site, mesh: FieldMesh
) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, bool]:
    """Interpolate by moving least squares, which is exact for a linear field and at the points."""
    points = mesh.points
    extent = np.ptp(mesh.points, axis=0)
    target = _resolve_position(site, points, "the field")
    distances, neighbours = KDTree(points).query(target, min(_CANDIDATES, len(points)))
    offsets = points[neighbours] - target
    importance = (distances + 1e-3 * distances[-1]) ** -4
    for cutoff in (1e-8, 1e-2):  # the second takes a slightly curved sheet of points for flat
        weights = compute_plane_weights(offsets, importance, cutoff)
        if abs(weights).sum() <= MAX_REACH:
            break
    spacing = np.median(
        KDTree(points[neighbours]).query(points[neighbours], min(5, len(neighbours)))[0][:, -1]
    )
    radius = distances[-1]  # the gap to the neighbours' convex hull
    gap = radius * nnls(np.r_[offsets.T / radius, np.full((1, len(neighbours)), 100.0)], [0, 0, 0, 100.0])[1]
    if abs(weights).sum() > MAX_REACH or gap > MAX_GAP * extent.max() or distances[0] > 3 * spacing:
        raise _make_distance_error(site, target, points[neighbours[0]], points, "the field")
    return neighbours, weights, np.eye(3)[2] if extent[2] <= 1e-9 * extent.max() else None, False


def _build_plane_operator(
    site: Site, mesh: FieldMesh, normal: np.ndarray | None, is_outward: bool
) -> np.ndarray:
    """Return (3, components): the plane stress that has the field's strains on the gauge's surface."""
    group = site.group
    if mesh.holds == "plane":
        if group.direction is not None:
            raise InputError(f"{site.key}.direction: this structure's faces have axes. Use direction_deg.")
        return np.eye(3)
    if mesh.holds == "mises" and group.kind == "single":
        raise InputError(
            f"{site.key}.kind: a single gauge cannot be compared with a von Mises stress. Use rosettes, or "
            "give the field as a whole tensor."
        )
    if mesh.holds == "normal" and (group.kind != "single" or group.direction_deg or group.direction):
        raise InputError(
            f"{site.key}: a field of one component is read by single gauges along it. Set kind to single "
            "and give no direction, or give the field as a whole tensor."
        )
    if mesh.holds != "tensor":
        return np.eye(3, 1)
    first, second = _compute_gauge_axes(site, normal, is_outward, flat=np.ptp(mesh.points[:, 2]) == 0)
    grids = np.array([first, _normalise(first + second), second])
    grid_projections = grids[:, PAIRS[0]] * grids[:, PAIRS[1]] * np.repeat([1, 2], 3)
    in_plane = build_strain_operator(np.radians([0, 45, 90]), mesh.modulus, mesh.poisson)
    return np.linalg.solve(in_plane, grid_projections @ compliance(mesh.modulus, mesh.poisson))


def _compute_gauge_axes(
    site: Site, normal: np.ndarray | None, is_outward: bool, flat: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gauge's direction, and that turned anticlockwise by a right angle as seen from outside."""
    group: Group = site.group
    first = _parse_direction(group.direction or ("x" if flat else None))
    stated_normal = _parse_direction(group.normal)
    if first is None:
        raise InputError(
            f"{site.key}: 'direction' is missing. Give the first grid's, such as x or [1, 1, 0]."
        )
    if not is_outward and (stated_normal is not None or flat):
        side = np.eye(3)[2] if stated_normal is None else stated_normal
        normal = side if normal is None else normal * np.sign(normal @ side)
    elif not is_outward and (group.kind != "single" or group.direction_deg):
        raise InputError(
            f"{site.key}: 'normal' is missing. Give the way that the gauge faces, such as z or -z, which "
            "settles the sense of its angles."
        )
    if normal is None:
        normal = _normalise(np.cross(first, np.eye(3)[abs(first).argmin()]))
    if abs(first @ normal) > np.sin(MAX_TILT):
        raise InputError(
            f"{site.key}.direction: it points out of the surface at {site.name}, whose normal is "
            f"{(normal.round(2) + 0).tolist()}. Give one along the surface."
        )
    first = _normalise(first - (first @ normal) * normal)
    return first, np.cross(normal, first)


def _parse_direction(direction: str | tuple[float, ...] | None) -> np.ndarray | None:
    if isinstance(direction, str):
        return np.eye(3)["xyz".index(direction[-1])] * (-1 if direction.startswith("-") else 1)
    return None if direction is None else _normalise(np.array(direction, float))


def _normalise(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-300)
