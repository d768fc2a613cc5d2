"""The simulation's error as smooth Gaussian random fields (Kennedy and O'Hagan, 2001).

Multiplicative fields scale the simulated stress. A wrong dimension or a coarse mesh causes the same error on
both sides of a symmetric structure, and a local flaw does not. So there is one field for each subset of the
structure's mirror planes, and each measurement determines the variance of each.

Additive fields put stress where the simulation has none, as an eccentric load or a softer support does.
"""

from itertools import combinations, product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from eigentwin.learning.matern import compute_matern32
from eigentwin.methods.fusion.domain import Domain
from eigentwin.platform.fields import METRICS, PAIRS

LENGTH_SCALE = 0.3
"""Of the multiplicative and the bending fields, as a fraction of the structure's largest extent."""
LONG_LENGTH_SCALE = 0.7
"""Of the long additive field, as a fraction of the extent along each principal axis."""
SHORT_LENGTH_SCALE = 0.15
"""Of the short additive field, as a fraction of the largest extent. It is also at most half the width,
within which a local disturbance decays (Saint-Venant's principle)."""
ISOTROPIC_FRACTION = 0.8
"""The fraction of the additive fields' variance that does not follow the simulated mix of components."""
MIN_EXTENT = 0.005
"""The extent that a thinner axis is given, as a fraction of the largest."""
MAX_THIN_EXTENT = 1 / 3
"""Bending varies across the axes whose extent is below this fraction of the largest."""
EXTRA_INDUCING_POINTS = 24
"""Inducing points besides the gauges, so that unobserved parts vary within a sampled field."""
GRADIENT_RADIUS = 0.05
"""The stress gradient at a gauge is fitted within this fraction of the largest extent."""
MAX_TERMS = 60
MAX_BASIS_VALUES = 100_000_000
"""Terms times locations, over all the multiplicative fields."""
_BLOCK_SIZE = 20_000
_NO_REFLECTION = np.ones((1, 3))


class Expansion(NamedTuple):
    """Random fields of unit variance as finite sums (the Nyström approximation).

    Attributes:
        basis: (terms, locations), with independent standard normal weights.
        field_index: (terms,), the field that each term belongs to.
        residual_variance: (fields, locations), the variance that the terms omit.
    """

    basis: np.ndarray
    field_index: np.ndarray
    residual_variance: np.ndarray


def compute_centre(points: np.ndarray) -> np.ndarray:
    """Return the centre (3,) of the bounding box of `points` (points, 3)."""
    return (points.min(axis=0) + points.max(axis=0)) / 2


def find_mirror_axes(points: np.ndarray) -> list[int]:
    """Return the axes along which `points` (points, 3) are their own mirror image. Thin axes are omitted."""
    centred = points - compute_centre(points)
    extent = np.ptp(points, axis=0)
    tree = KDTree(centred)
    probes = centred[:: 1 + len(points) // 2000]
    gaps = np.array([tree.query(probes * signs)[0].max() for signs in 1 - 2 * np.eye(3)])
    return np.flatnonzero((extent > extent.max() / 10) & (gaps < extent.max() / 1000)).tolist()


def expand_multiplicative_fields(domain: Domain, with_bending: bool) -> Expansion:
    """Return one field for each subset of the mirror planes.

    With `with_bending`, each has equal parts that are uniform through the thickness, linear across the thin
    axes, and of opposite signs on the two faces of a solid's wall. Gauges on one face cannot separate these,
    so a misfit there increases the uncertainty on the other face.
    """
    positions = domain.positions
    scaled = (positions - compute_centre(positions)) / (LENGTH_SCALE * np.ptp(positions, axis=0).max())
    mirror_axes = find_mirror_axes(domain.mesh.points)
    reflection_groups = [
        np.array(list(product(*((1, -1) if axis in subset else (1,) for axis in range(3)))))
        for count in range(len(mirror_axes) + 1)
        for subset in combinations(mirror_axes, count)
    ]
    profiles = [compute_lever_arms(domain), _compute_solid_normals(domain)] if with_bending else []
    factors = _stack_factors(domain, *profiles)
    inducing = np.r_[domain.gauge_slice]
    if len(factors) > 1:
        variance = (factors**2).sum(axis=0)
        rng = np.random.default_rng(0)
        inducing = np.r_[
            inducing, rng.choice(len(variance), EXTRA_INDUCING_POINTS, p=variance / variance.sum())
        ]
    return _expand_fields([(scaled, signs) for signs in reflection_groups], inducing, factors)


def expand_additive_fields(domain: Domain) -> Expansion:
    """Return a long field, a short one, and one for bending, which is linear across each thin axis.

    The first two have a length scale for each principal axis, and on a solid they depend on the surface
    normal. So one face of a thin wall says little about the other.
    """
    inducing = np.r_[domain.gauge_slice]
    rotated = _rotate_to_principal_axes(domain.positions)
    extent = np.ptp(rotated, axis=0)
    sides = np.maximum(extent, MIN_EXTENT * extent.max())
    short_lengths = np.minimum(SHORT_LENGTH_SCALE * extent.max(), 0.5 * np.minimum(sides, np.median(sides)))
    membrane = _expand_fields(
        [(rotated / lengths, _NO_REFLECTION) for lengths in (LONG_LENGTH_SCALE * sides, short_lengths)],
        inducing,
        _stack_factors(domain, _compute_solid_normals(domain)),
    )
    curvature = _expand_fields(
        [(rotated / (LENGTH_SCALE * extent.max()), _NO_REFLECTION)], inducing, _stack_factors(domain)
    )
    lever_arms = compute_lever_arms(domain)
    bending_basis = (lever_arms[:, None] * curvature.basis).reshape(-1, len(rotated))
    bending_variance = (lever_arms**2).sum(axis=0) * curvature.residual_variance
    return Expansion(
        np.concatenate([membrane.basis, bending_basis]),
        np.r_[membrane.field_index, np.full(len(bending_basis), len(membrane.residual_variance))],
        np.concatenate([membrane.residual_variance, bending_variance]),
    )


def compute_lever_arms(domain: Domain) -> np.ndarray:
    """Return the distance (thin axes, locations) from each neutral plane, scaled to a mean square sum of 1.

    The planes pass through the centroid of the surface. That of the nodes would move with the mesh density.
    """
    mesh = domain.mesh
    weights = np.linalg.norm(domain.normals, axis=1) if len(mesh.quads) else None
    moments, axes = np.linalg.eigh(np.cov(mesh.points.T, aweights=weights, ddof=0))
    rotated = (domain.positions - np.average(mesh.points, axis=0, weights=weights)) @ axes
    extent = np.ptp(rotated, axis=0)
    is_thin = (extent > 1e-6 * extent.max()) & (extent < MAX_THIN_EXTENT * extent.max())
    return (rotated[:, is_thin] / np.sqrt(moments[is_thin] * is_thin.sum())).T.astype(np.float32)


def compute_stress_directions(points: np.ndarray, stress: np.ndarray) -> np.ndarray:
    """Return a square root (directions, components) of the covariance of an additive stress.

    Its mean square von Mises stress is 1. `stress` (points, components) is the simulated field.
    """
    metric = METRICS[stress.shape[1]]
    isotropic = np.array({1: [1.0], 3: [1, 1, 0.5], 6: [1, 1, 1, 0.5, 0.5, 0.5]}[len(metric)])
    if len(metric) == 6:  # a flat model has no stress out of its plane
        isotropic *= (np.ptp(points, axis=0) > 0)[PAIRS].all(axis=0)
    simulated = stress.T.astype(float) @ stress
    covariance = (1 - ISOTROPIC_FRACTION) * (simulated / np.vdot(simulated, metric))
    covariance += ISOTROPIC_FRACTION * (np.diag(isotropic) / np.vdot(np.diag(isotropic), metric))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    return (eigenvectors * np.sqrt(eigenvalues.clip(0))).T[eigenvalues > 1e-6].astype(np.float32)


def compute_layout_sensitivity(domain: Domain, stress: np.ndarray) -> np.ndarray:
    """Return the relative change (3, locations) of each gauge's stress per layout stretch on each axis.

    `stress` (locations,) is von Mises. The structure's field does not change, so mesh points get zero.
    """
    mesh = domain.mesh
    sensitivity = np.zeros((3, len(stress)), np.float32)
    radius = GRADIENT_RADIUS * np.ptp(mesh.points, axis=0).max()
    centre = compute_centre(mesh.points)
    for location, face in enumerate(domain.gauge_faces, len(mesh.points)):
        position = domain.positions[location]
        on_face = np.flatnonzero(mesh.face == face)
        distance = np.linalg.norm(mesh.points[on_face] - position, axis=1)
        neighbours = on_face[distance <= max(radius, np.sort(distance)[:9][-1])]
        offsets = mesh.points[neighbours] - mesh.points[neighbours].mean(axis=0)
        local_mean = stress[neighbours].mean()
        gradient = np.linalg.lstsq(offsets, stress[neighbours] - local_mean, rcond=1e-6)[0]
        sensitivity[:, location] = gradient * (position - centre) / max(stress[location], local_mean, 1e-30)
    return sensitivity


def normalise_positions(points: np.ndarray) -> np.ndarray:
    """Return `points` (points, 3) in their principal axes, each in units of its extent."""
    rotated = _rotate_to_principal_axes(points)
    extent = np.ptp(rotated, axis=0)
    return rotated / np.maximum(extent, MIN_EXTENT * extent.max())


def _rotate_to_principal_axes(points: np.ndarray) -> np.ndarray:
    centred = points - points.mean(axis=0)
    return centred @ np.linalg.eigh(centred.T @ centred)[1]


def _stack_factors(domain: Domain, *profiles: np.ndarray) -> np.ndarray:
    """Return a constant and the non-zero `profiles` (rows, locations), sharing a unit variance equally."""
    factors = [np.ones((1, len(domain.positions))), *(profile for profile in profiles if profile.any())]
    return np.concatenate(factors) / len(factors) ** 0.5


def _compute_solid_normals(domain: Domain) -> np.ndarray:
    """Return the unit normal (3, locations) on a solid's surface, and zero elsewhere."""
    mesh = domain.mesh
    is_on_solid = np.isin(range(len(mesh.points)), mesh.quads[: mesh.outward])
    normals = domain.append_gauges(domain.normals * is_on_solid[:, None])
    return normals.T / np.maximum(np.linalg.norm(normals, axis=1), 1e-300)


def _expand_fields(
    fields: list[tuple[np.ndarray, np.ndarray]], inducing: np.ndarray, factors: np.ndarray
) -> Expansion:
    """Expand Matérn 3/2 fields, exactly at the `inducing` locations unless that takes over `MAX_TERMS`.

    Args:
        fields: for each, the positions (locations, 3) in length scales, and the signs (images, 3) of the
            reflections under which it is symmetric.
        factors: (factors, locations). A field is the sum of independent copies, each times one of these.
    """
    location_count = factors.shape[1]
    max_terms = min(MAX_TERMS, MAX_BASIS_VALUES // (location_count * len(fields)))
    blocks = [slice(start, start + _BLOCK_SIZE) for start in range(0, location_count, _BLOCK_SIZE)]
    bases = []
    residual_variances = []
    for positions, signs in fields:
        kernel = (positions, factors, signs, inducing)
        eigenvalues, eigenvectors = np.linalg.eigh(_compute_covariance(*kernel, inducing))
        leading = np.flatnonzero(eigenvalues > 1e-5 * eigenvalues[-1])[-max_terms:]
        projection = (eigenvectors[:, leading] / np.sqrt(eigenvalues[leading])).T
        columns = [projection @ _compute_covariance(*kernel, block) for block in blocks]
        basis = np.concatenate(columns, axis=1, dtype=np.float32)
        image_distances = np.linalg.norm(positions * (1 - signs[:, None]), axis=2)
        variance = compute_matern32(image_distances).mean(axis=0) * (factors**2).sum(axis=0)
        bases.append(basis)
        residual_variances.append(variance - np.einsum("kp,kp->p", basis, basis))
    field_index = np.repeat(np.arange(len(bases)), [len(basis) for basis in bases])
    return Expansion(np.concatenate(bases), field_index, np.array(residual_variances, np.float32).clip(0))


def _compute_covariance(
    positions: np.ndarray,
    factors: np.ndarray,
    signs: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray | slice,
) -> np.ndarray:
    images = [compute_matern32(cdist(positions[rows] * sign, positions[columns])) for sign in signs]
    return np.mean(images, axis=0) * (factors[:, rows].T @ factors[:, columns])
