"""Nodal values from values at element centroids, by Zienkiewicz and Zhu's superconvergent patch recovery."""

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.mechanics.shells.mesh import Mesh
from eigentwin.platform.errors import InputError

MAX_EXTRAPOLATION = 4.0  # in standard deviations of a patch's centroids; beyond it, the fit has no gradient
MAX_AXIS_ANGLE = np.radians(50)  # between elements that share a node; more is a fold


def nodal_recovery(mesh: Mesh, elements: ArrayLike | None = None) -> tuple[Index, csr_array]:
    """Return the nodes of one smooth panel, and the recovery matrix (those nodes, all elements).

    Each node fits a plane to the centroids of its adjacent elements. A boundary node includes a second ring
    of elements, so that a peak at a clamped edge is extrapolated and not averaged.

    Args:
        elements: the panel, as a mask or as indices; by default the whole mesh. Stresses are discontinuous at
            a fold or a change of section, so recover each side separately.
    """
    element_count = len(mesh.quads)
    panel = np.arange(element_count)
    if elements is not None:
        panel = np.unique(panel[np.asarray(elements)])
    nodes, corner_nodes = np.unique(mesh.quads[panel].ravel(), return_inverse=True)
    corner_elements = np.repeat(panel, 4)
    _check_smooth(mesh, nodes, corner_nodes, corner_elements)
    incidence = csr_array(
        (np.ones(len(corner_nodes)), (corner_nodes, corner_elements)), shape=(len(nodes), element_count)
    )
    boundary = diags_array((incidence.sum(axis=1) < 4).astype(float))
    rows, columns = (incidence + boundary @ incidence @ incidence.T @ incidence).nonzero()
    weights = _fit_planes(mesh.nodes[nodes], mesh.centres[columns], rows)
    return nodes, csr_array((weights, (rows, columns)), shape=incidence.shape)


def _fit_planes(targets: Array, samples: Array, target_index: Index) -> Array:
    """Return the weight of each of `samples` (n, 3) in the least-squares plane at targets[target_index]."""
    sample_counts = np.bincount(target_index)[target_index]
    averaging = csr_array((1 / sample_counts, (target_index, np.arange(len(samples)))))
    means = averaging @ samples
    offsets = samples - means[target_index]
    covariances = averaging @ (offsets[:, :, None] * offsets[:, None, :]).reshape(-1, 9)
    variances, axes = np.linalg.eigh(covariances.reshape(-1, 3, 3))
    variances = variances[:, 1:]  # the direction of least variance is the normal
    axes = axes[:, :, 1:]
    distances = np.einsum("nm,nmk->nk", targets - means, axes)
    is_determined = (distances**2 < MAX_EXTRAPOLATION**2 * variances) & (variances > 1e-12 * variances[:, 1:])
    leverages = np.divide(distances, variances, np.zeros_like(distances), where=is_determined)
    gradients = np.einsum("nmk,nk->nm", axes, leverages)
    return (1 + (gradients[target_index] * offsets).sum(axis=1)) / sample_counts


def _check_smooth(mesh: Mesh, nodes: Index, corner_nodes: Index, corner_elements: Index) -> None:
    axes = mesh.elements.axes[corner_elements]
    reference_axes = axes[np.unique(corner_nodes, return_index=True)[1]]
    cosines = (axes * reference_axes[corner_nodes]).sum(axis=2).min(axis=1)
    if cosines.min() < np.cos(MAX_AXIS_ANGLE):
        angle = np.degrees(np.arccos(max(cosines.min(), -1)))
        raise InputError(
            f"The elements at node {nodes[corner_nodes[cosines.argmin()]]} differ by {angle:.0f}° in normal "
            "or material direction, so their stresses cannot be averaged. Recover each panel separately."
        )
