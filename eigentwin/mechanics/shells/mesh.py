"""A shell mesh, with the data that many solves share: element geometry, ties, sparsity and ordering."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import bsr_array, csr_array
from scipy.sparse.csgraph import connected_components

from eigentwin.mechanics.arrays import Array, Index, Mask
from eigentwin.mechanics.linalg.elimination import build_fronts
from eigentwin.mechanics.shells.assembly import Connectivity, compute_arm_stiffness
from eigentwin.mechanics.shells.element import build_element_geometry
from eigentwin.mechanics.shells.patches import COINCIDENCE_TOLERANCE
from eigentwin.platform.errors import InputError

MAX_NODES = 250_000
MAX_FACTOR_BYTES = 8e9
MAX_WARP = np.radians(30)  # between a corner's normal and the element's
MIN_PROJECTION = 1e-3  # of a unit material direction onto an element


@dataclass(frozen=True)
class Tie:
    """A rigid-body constraint of `followers` to the node `master`, which need not belong to an element."""

    master: int
    followers: ArrayLike


class Mesh:
    """Four-node shell elements. Each node has six degrees of freedom: x, y, z and the rotations about them.

    Args:
        nodes: (nodes, 3).
        quads: (elements, 4), node indices, anticlockwise seen from the top face.
        directions: (3,) or (elements, 3), projected onto each element to give its material x axis. The
            default is the global x axis, or z for an element whose normal is x.

    Attributes:
        masters: (nodes,), each node's master, or the node itself if it follows no tie.
        followers: the indices of the nodes that follow a tie.
        arms: (nodes, 3), each node's offset from its master.
        diagonal_blocks: (nodes,), the index of each node's diagonal block in a matrix's data.
    """

    def __init__(
        self,
        nodes: ArrayLike,
        quads: ArrayLike,
        directions: ArrayLike | None = None,
        ties: Sequence[Tie] = (),
    ) -> None:
        nodes = np.array(nodes, dtype=float)
        quads = np.asarray(quads)
        _check_mesh_arrays(nodes, quads)
        node_count = len(nodes)
        self.quads: Index = quads.astype(np.int64, order="C")
        self.directions = directions
        self.ties = tuple(ties)
        self.masters = _find_masters(node_count, self.ties)
        self.followers = np.flatnonzero(self.masters != np.arange(node_count))
        corner_masters = self.masters[self.quads]
        unconnected = ~np.isin(self.masters, corner_masters)
        if unconnected.any():
            raise InputError(
                f"Node {unconnected.argmax()} is joined to no element. Remove it, or tie it to one."
            )

        # A matrix block is identified by its row-major index in a dense (nodes, nodes) array.
        element_keys = (node_count * corner_masters[:, :, None] + corner_masters[:, None, :]).ravel()
        diagonal_keys = (node_count + 1) * np.arange(node_count)
        keys, block_index = np.unique(np.r_[element_keys, diagonal_keys], return_inverse=True)
        self._block_index = block_index[:-node_count].reshape(-1, 4, 4)
        self.diagonal_blocks = block_index[-node_count:]
        self._pattern = csr_array((np.ones(len(keys)), np.divmod(keys, node_count)), shape=(node_count,) * 2)
        self._set_coordinates(nodes)
        self._components = connected_components(self._pattern, directed=False)[1][self.masters]
        self.fronts = build_fronts(self._pattern)
        factor_bytes = 8 * self.fronts.panel_start[-1]
        if factor_bytes > MAX_FACTOR_BYTES:
            raise InputError(
                f"Solving on this mesh needs {factor_bytes / 1e9:.0f} GB. "
                f"Coarsen it to need at most {MAX_FACTOR_BYTES / 1e9:.0f} GB."
            )

    def _set_coordinates(self, nodes: Array) -> None:
        is_finite = np.isfinite(nodes).all(axis=1)
        if not is_finite.all():
            node = is_finite.argmin()
            raise InputError(f"Node {node} must have finite coordinates; got {nodes[node].tolist()}.")
        self.nodes = nodes
        self.arms = nodes - nodes[self.masters]
        corners = nodes[self.quads]
        self.elements = build_element_geometry(corners, _compute_material_axes(corners, self.directions))
        corner_arms = self.arms[self.quads]
        is_tied = abs(corner_arms).max(axis=(1, 2)) > 0
        self.connectivity = Connectivity(self.masters[self.quads], corner_arms, is_tied, self._block_index)

    def moved(self, nodes: ArrayLike, directions: ArrayLike | None = None) -> "Mesh":
        """Return this mesh with other coordinates, such as imperfect ones, reusing its ordering.

        The material directions are unchanged unless `directions` is given.
        """
        nodes = np.array(nodes, dtype=float)
        if nodes.shape != self.nodes.shape:
            raise InputError(f"nodes must have shape {self.nodes.shape}; got {nodes.shape}.")
        mesh = copy.copy(self)
        mesh.directions = self.directions if directions is None else directions
        mesh._set_coordinates(nodes)
        return mesh

    @property
    def areas(self) -> Array:
        """The element areas, (elements,)."""
        return self.elements.shape_products.sum(axis=(1, 2))

    @property
    def centres(self) -> Array:
        """The element centroids, (elements, 3)."""
        weights = self.elements.shape_products.sum(axis=1) / self.areas[:, None]
        return np.einsum("ei,eim->em", weights, self.nodes[self.quads])

    def at(self, x: float | None = None, y: float | None = None, z: float | None = None) -> Index:
        """Return the indices of the nodes with the given coordinates: on a plane, on a line or at a point."""
        tolerance = COINCIDENCE_TOLERANCE * np.ptp(self.nodes, axis=0).max()
        matches = np.ones(len(self.nodes), bool)
        for coordinates, value in zip(self.nodes.T, (x, y, z), strict=True):
            if value is not None:
                matches &= abs(coordinates - value) <= tolerance
        if not matches.any():
            raise InputError(f"No node lies at x = {x}, y = {y}, z = {z}. Put a mesh line there.")
        return np.flatnonzero(matches)

    def traction(self, forces: ArrayLike) -> Array:
        """Return the nodal loads (nodes, 6) of a force per area, (3,) or (elements, 3), in global axes."""
        tractions = np.broadcast_to(np.asarray(forces, dtype=float), (len(self.quads), 3))
        tributary_areas = self.elements.shape_products.sum(axis=2)
        loads = np.zeros((len(self.nodes), 6))
        np.add.at(loads[:, :3], self.quads, tributary_areas[..., None] * tractions[:, None])
        return loads

    def pressure(self, pressure: ArrayLike) -> Array:
        """Return the nodal loads (nodes, 6) of a pressure, scalar or (elements,), on the top face."""
        return self.traction(-np.asarray(pressure)[..., None] * self.elements.axes[:, 2])

    def line_load(self, nodes: ArrayLike, force: ArrayLike) -> Array:
        """Return the nodal loads (nodes, 6) of a total `force` (3,), uniform on the edges among `nodes`."""
        edges = np.stack([self.quads, np.roll(self.quads, -1, axis=1)], axis=-1).reshape(-1, 2)
        edges = np.unique(np.sort(edges[np.isin(edges, nodes).all(axis=1)]), axis=0)
        if not len(edges):
            raise InputError(
                f"No element edge joins the loaded nodes {np.ravel(nodes)}. Give adjacent nodes."
            )
        lengths = np.linalg.norm(self.nodes[edges[:, 0]] - self.nodes[edges[:, 1]], axis=1)
        fractions = np.bincount(edges.ravel(), np.repeat(lengths, 2), len(self.nodes)) / (2 * lengths.sum())
        return np.outer(fractions, np.r_[force, 0, 0, 0])

    def allocate_matrix(self) -> bsr_array:
        """Return a zero matrix (DOFs, DOFs) with this mesh's sparsity. Followers' rows are never filled."""
        blocks = np.zeros((self._pattern.nnz, 6, 6))
        return bsr_array(
            (blocks, self._pattern.indices, self._pattern.indptr), shape=(6 * len(self.nodes),) * 2
        )

    def to_masters(self, loads: Array) -> Array:
        """Return `loads` (nodes, 6) with those on followers transferred to their masters."""
        transferred = loads.copy()
        follower_loads = loads[self.followers]
        if follower_loads.any():
            follower_loads[:, 3:] += np.cross(self.arms[self.followers], follower_loads[:, :3])
            transferred[self.followers] = 0.0
            np.add.at(transferred, self.masters[self.followers], follower_loads)
        return transferred

    def compute_load_stiffness(self, loads: Array) -> list[tuple[int, Array]]:
        """Return, per loaded follower, its master and the derivative (3, 3) of its moment by the rotation."""
        loaded = self.followers[loads[self.followers, :3].any(axis=1)]
        return [(self.masters[node], compute_arm_stiffness(loads[node], self.arms[node])) for node in loaded]

    def to_followers(self, state: Array, second_order: bool = False) -> Array:
        """Return `state` (..., nodes, 6) with each follower's displacement computed from its master's."""
        expanded = state[..., self.masters, :]
        rotations = expanded[..., self.followers, 3:]
        first_order = np.cross(rotations, self.arms[self.followers])
        expanded[..., self.followers, :3] += first_order + second_order * np.cross(rotations, first_order) / 2
        return expanded

    def count_rigid_modes(self, restrained: Mask) -> int:
        """Return the number of rigid-body modes that the `restrained` DOFs (nodes, 6) permit."""
        mode_count = 0
        for component in np.unique(self._components):
            members = self._components == component
            points = self.nodes[members] - self.nodes[members].mean(axis=0)
            node, dof = np.nonzero(restrained[members])
            constraints = np.eye(6)[dof]
            constraints[:, 3:] += np.cross(points[node] / abs(points).max(), constraints[:, :3])
            mode_count += 6 - int(
                (np.linalg.svd(constraints, compute_uv=False) > COINCIDENCE_TOLERANCE).sum()
            )
        return mode_count


def _check_mesh_arrays(nodes: Array, quads: np.ndarray) -> None:
    if nodes.shape[1:] != (3,):
        raise InputError(f"nodes must be rows of x, y and z; got shape {nodes.shape}.")
    if quads.shape[1:] != (4,) or quads.dtype.kind not in "iu" or not quads.size:
        raise InputError(
            f"quads must be rows of four node numbers; got shape {quads.shape} of {quads.dtype}."
        )
    if len(nodes) > MAX_NODES:
        raise InputError(f"The mesh has {len(nodes):,} nodes. Coarsen it to at most {MAX_NODES:,}.")
    out_of_range = ((quads < 0) | (quads >= len(nodes))).any(axis=1)
    if out_of_range.any():
        element = out_of_range.argmax()
        raise InputError(
            f"Element {element} names a missing node: {quads[element].tolist()}. "
            f"Use numbers 0 to {len(nodes) - 1}."
        )


def _find_masters(node_count: int, ties: Sequence[Tie]) -> Index:
    masters = np.arange(node_count)
    for index, tie in enumerate(ties):
        nodes = np.append(tie.followers, tie.master)
        if np.asarray(tie.followers).dtype.kind not in "iu" or nodes.min() < 0 or nodes.max() >= node_count:
            raise InputError(
                f"Tie {index} names a missing node: {nodes}. Use integers 0 to {node_count - 1}."
            )
        followers = nodes[nodes != tie.master]
        already_tied = masters[followers] != followers
        if already_tied.any():
            raise InputError(
                f"Node {followers[already_tied.argmax()]} follows in two ties. Merge them into one."
            )
        masters[followers] = tie.master
    chained = masters[masters] != masters
    if chained.any():
        raise InputError(f"Node {masters[chained.argmax()]} is both a master and a follower. Merge the ties.")
    return masters


def _compute_normals(corners: Array) -> Array:
    """Return the unit normals (elements, 3) of elements with `corners` (elements, 4, 3)."""
    edges = np.roll(corners, -1, axis=1) - corners
    corner_normals = np.cross(np.roll(edges, 1, axis=1), edges)
    normals = corner_normals.sum(axis=1)
    norms = np.linalg.norm(normals, axis=1, keepdims=True)
    min_projection = np.maximum(
        np.cos(MAX_WARP) * np.linalg.norm(corner_normals, axis=2), COINCIDENCE_TOLERANCE * norms
    )
    invalid = (np.einsum("eim,em->ei", corner_normals, normals) <= min_projection * norms).any(axis=1)
    if invalid.any():
        raise InputError(
            f"Element {invalid.argmax()} is collapsed, concave, crossed or badly warped. "
            "List four distinct corners in order around it, or refine the mesh there."
        )
    return normals / norms


def _compute_material_axes(corners: Array, directions: ArrayLike | None) -> Array:
    """Return (elements, 3, 3), whose rows are each element's material x axis, y axis and normal."""
    normals = _compute_normals(corners)
    if directions is None:
        normal_to_x = np.hypot(normals[:, 1], normals[:, 2]) <= 10 * MIN_PROJECTION
        directions = np.where(normal_to_x[:, None], [0.0, 0.0, 1.0], [1.0, 0.0, 0.0])
    directions = np.asarray(directions, dtype=float)
    if directions.shape not in ((3,), normals.shape):
        raise InputError(f"directions must have shape (3,) or {normals.shape}; got {directions.shape}.")
    y_axes = np.cross(normals, directions)
    projections = np.linalg.norm(y_axes, axis=1)
    in_plane = projections > MIN_PROJECTION * np.linalg.norm(directions, axis=-1)
    if not in_plane.all():
        element = in_plane.argmin()
        direction = np.broadcast_to(directions, normals.shape)[element].tolist()
        raise InputError(
            f"Element {element}'s material direction {direction} is normal to it. Give one in its plane."
        )
    y_axes /= projections[:, None]
    return np.stack([np.cross(y_axes, normals), y_axes, normals], axis=1)
