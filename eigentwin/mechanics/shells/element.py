"""A four-node Reissner-Mindlin shell element in Hellinger-Reissner form, with six DOFs per node.

Forces and moments follow Pian and Sumihara's five-term field, and transverse shear follows Dvorkin and
Bathe's MITC4, so there is neither in-plane nor shear locking. The result is 18 generalised strains e, one per
deformation mode, and the strain energy ½ eᵀ H e:

    0-2    mean membrane strains     6-7    mean shear strains         12-13  shear strain gradients
    3-5    mean curvatures           8-9    membrane strain gradients  14     mean drilling less membrane spin
                                     10-11  curvature gradients        15-17  drilling differences

The five membrane terms are the full Green-Lagrange strain of the bilinear surface, warped or not. The others
are linear. So e is quadratic in the displacements, and the internal force is cubic.
"""

from typing import NamedTuple

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel
from eigentwin.mechanics.linalg.lanes import WIDTH, as_lanes, gather_rows
from eigentwin.mechanics.shells.interpolation import (
    CORNER_ETA,
    CORNER_XI,
    compute_area_and_centroid,
    compute_determinant,
    evaluate_jacobian,
    evaluate_mitc4_shear,
    evaluate_shape_derivatives,
    evaluate_shape_function,
    fill_assumed_stresses,
    fill_gradient_modes,
    transform_to_cartesian,
)

STRAIN_COUNT = 18
MEMBRANE_ROWS = (0, 1, 2, 8, 9)
CURVATURE_ROWS = (3, 4, 5, 10, 11)
SHEAR_ROWS = (6, 7, 12, 13)
DRILLING_ROW = 14
GAUSS_ABSCISSA = 1 / np.sqrt(3)

# Drilling penalties, relative to the wall's bending stiffness. On that scale they transmit moments across
# the kinks of a faceted or twisted surface, and are far too weak to stiffen the membrane.
MEAN_DRILLING_PENALTY = 10.0
DRILLING_DIFFERENCE_PENALTY = 0.01


class ElementGeometry(NamedTuple):
    """The element arrays that depend on geometry alone. The leading axis of each indexes elements.

    Attributes:
        axes: (3, 3), whose rows are the material x and y axes and the normal.
        mapping: (3, 2), the coefficients of ξ, η and ξη in the isoparametric map to those axes.
        shape_products: (4, 4), the integrals of Nᵢ Nⱼ over the element.
        linear: (18, 24), the linear strain-displacement matrix.
        quadratic: (5, 4, 4). Membrane strain k has the further term ½ Σ quadratic[k, i, j] uᵢ · uⱼ.
    """

    axes: Array
    mapping: Array
    shape_products: Array
    linear: Array
    quadratic: Array


def build_element_geometry(corners: Array, axes: Array) -> ElementGeometry:
    """Integrate elements with `corners` (elements, 4, 3), anticlockwise about the normal of their `axes`."""
    element_count = len(corners)
    centred = corners - corners.mean(axis=1, keepdims=True)
    monomials = np.stack([CORNER_XI, CORNER_ETA, CORNER_XI * CORNER_ETA]) / 4
    geometry = ElementGeometry(
        axes=axes,
        mapping=monomials @ centred @ axes[:, :2].swapaxes(1, 2),
        shape_products=np.zeros((element_count, 4, 4)),
        linear=np.zeros((element_count, STRAIN_COUNT, 24)),
        quadratic=np.zeros((element_count, len(MEMBRANE_ROWS), 4, 4)),
    )
    _integrate_elements(centred, geometry)
    return geometry


@kernel(fastmath={"contract"}, error_model="numpy")
def _integrate_elements(corners: Array, geometry: ElementGeometry) -> None:
    """Fill `shape_products`, `linear` and `quadratic`, by 2 × 2 Gauss quadrature."""
    axes, mapping, shape_products, linear, quadratic = geometry
    gradients = np.empty((4, 2))  # of each corner's shape function
    stresses = np.empty((5, 3))
    in_plane = np.empty((5, 4, 2))  # per stress mode and corner: the mean of stress · gradient
    shear = np.empty((4, 4, 3))  # per shear mode and corner: the strain per deflection and per tilt
    for element in range(len(corners)):
        area, centroid_xi, centroid_eta = compute_area_and_centroid(mapping, element)
        centre = evaluate_jacobian(mapping, element, 0.0, 0.0)
        in_plane[:] = 0.0
        shear[:] = 0.0
        for point in range(4):
            xi = GAUSS_ABSCISSA * CORNER_XI[point]
            eta = GAUSS_ABSCISSA * CORNER_ETA[point]
            jacobian = evaluate_jacobian(mapping, element, xi, eta)
            determinant = compute_determinant(jacobian)
            weight = determinant / area
            fill_assumed_stresses(centre, xi - centroid_xi, eta - centroid_eta, stresses)
            for i in range(4):
                dn_dxi, dn_deta = evaluate_shape_derivatives(i, xi, eta)
                gradients[i, 0], gradients[i, 1] = transform_to_cartesian(jacobian, dn_dxi, dn_deta)
                shear_xi, shear_eta = evaluate_mitc4_shear(mapping, element, i, xi, eta)
                for dof in range(3):
                    xz, yz = transform_to_cartesian(jacobian, shear_xi[dof], shear_eta[dof])
                    shear[0, i, dof] += weight * xz
                    shear[1, i, dof] += weight * yz
                    shear[2, i, dof] += weight * (eta - centroid_eta) * (centre[0] * xz + centre[1] * yz)
                    shear[3, i, dof] += weight * (xi - centroid_xi) * (centre[2] * xz + centre[3] * yz)
            for i in range(4):
                weighted_shape = determinant * evaluate_shape_function(i, xi, eta)
                for j in range(4):
                    shape_products[element, i, j] += weighted_shape * evaluate_shape_function(j, xi, eta)
                for mode in range(5):
                    x = weight * (stresses[mode, 0] * gradients[i, 0] + stresses[mode, 2] * gradients[i, 1])
                    y = weight * (stresses[mode, 2] * gradients[i, 0] + stresses[mode, 1] * gradients[i, 1])
                    in_plane[mode, i, 0] += x
                    in_plane[mode, i, 1] += y
                    for j in range(4):
                        quadratic[element, mode, i, j] += x * gradients[j, 0] + y * gradients[j, 1]
        _fill_linear_strains(element, corners, axes, quadratic, in_plane, shear, linear)


@kernel(inline="always")
def _fill_linear_strains(
    element: int, corners: Array, axes: Array, quadratic: Array, in_plane: Array, shear: Array, linear: Array
) -> None:
    """Fill one element's strain-displacement matrix, for DOFs in global axes.

    A rotation θ tilts the normal by θ · y towards x, and by −θ · x towards y.
    """
    for i in range(4):
        for axis in range(3):
            x = axes[element, 0, axis]
            y = axes[element, 1, axis]
            normal = axes[element, 2, axis]
            translation = 6 * i + axis
            rotation = translation + 3
            for mode, row in enumerate(CURVATURE_ROWS):
                for j in range(4):
                    membrane = quadratic[element, mode, i, j] * corners[element, j, axis]
                    linear[element, MEMBRANE_ROWS[mode], translation] += membrane
                linear[element, row, rotation] = in_plane[mode, i, 0] * y - in_plane[mode, i, 1] * x
            for mode, row in enumerate(SHEAR_ROWS):
                linear[element, row, translation] = shear[mode, i, 0] * normal
                linear[element, row, rotation] = shear[mode, i, 1] * y - shear[mode, i, 2] * x
            linear[element, DRILLING_ROW, translation] = (in_plane[1, i, 1] * x - in_plane[0, i, 0] * y) / 2
            for mode, monomial in enumerate((1.0, CORNER_XI[i], CORNER_ETA[i], CORNER_XI[i] * CORNER_ETA[i])):
                linear[element, DRILLING_ROW + mode, rotation] = monomial * normal / 4


@kernel(inline="always")
def _invert_in_place(matrix: Array) -> None:
    """Invert a small positive definite matrix by Gauss-Jordan elimination."""
    size = len(matrix)
    for k in range(size):
        reciprocal = 1 / matrix[k, k]
        matrix[k, k] = 1.0
        for j in range(size):
            matrix[k, j] *= reciprocal
        for i in range(size):
            if i != k:
                multiplier = matrix[i, k]
                matrix[i, k] = 0.0
                for j in range(size):
                    matrix[i, j] -= multiplier * matrix[k, j]


@kernel(error_model="numpy")
def compute_moduli(mapping: Array, abd: Array, shear: Array) -> Array:
    """Return H (elements, 18, 18) from the walls' `abd` (elements, 6, 6) and `shear` (elements, 2, 2).

    The mean strains have the wall's stiffness. The gradient modes have the inverse of their complementary
    energy matrix. Each SIMD lane holds one element.
    """
    element_count = len(mapping)
    moduli = np.zeros((element_count, STRAIN_COUNT, STRAIN_COUNT))
    mapping_block = np.empty((1, 3, 2, WIDTH))
    abd_block = np.empty((6, 6, WIDTH))
    shear_block = np.empty((2, 2, WIDTH))
    gradient_block = np.empty((6, 6, WIDTH))
    scale_block = np.empty((2, WIDTH))  # the area, and the bending stiffness
    lane_mapping = as_lanes(mapping_block)
    abd_compliance = as_lanes(abd_block)
    shear_compliance = as_lanes(shear_block)
    gradient_matrix = as_lanes(gradient_block)
    modes = as_lanes(np.zeros((6, 8, WIDTH)))
    mode_strains = as_lanes(np.empty((8, WIDTH)))
    for start in range(0, element_count, WIDTH):
        gather_rows(mapping.reshape(element_count, -1), start, mapping_block.reshape(-1, WIDTH))
        gather_rows(abd.reshape(element_count, -1), start, abd_block.reshape(-1, WIDTH))
        gather_rows(shear.reshape(element_count, -1), start, shear_block.reshape(-1, WIDTH))
        areas, xi, eta = compute_area_and_centroid(lane_mapping, 0)
        _invert_in_place(abd_compliance)
        _invert_in_place(shear_compliance)
        fill_gradient_modes(lane_mapping, 0, modes)
        central_moments = (1 / 3 - eta * eta, -xi * eta, 1 / 3 - xi * xi)
        for mode in range(6):
            mode_strains[:] = 0.0
            for i in range(6):
                for j in range(6):
                    mode_strains[j] += modes[mode, i] * abd_compliance[i, j]
            for j in range(2):
                mode_strains[6 + j] = (
                    modes[mode, 6] * shear_compliance[0, j] + modes[mode, 7] * shear_compliance[1, j]
                )
            for other_mode in range(6):
                work = 0.0
                for i in range(8):
                    work += mode_strains[i] * modes[other_mode, i]
                gradient_matrix[mode, other_mode] = central_moments[mode % 2 + other_mode % 2] * work
        _invert_in_place(gradient_matrix)
        as_lanes(scale_block)[0] = areas
        # This measure of bending stiffness is invariant under rotation of the material axes.
        as_lanes(scale_block)[1] = 2 / (
            abd_compliance[3, 3] + abd_compliance[4, 4] + abd_compliance[5, 5] / 2
        )
        for lane in range(min(WIDTH, element_count - start)):
            element = np.uintp(start + lane)
            area = scale_block[0, lane]
            bending_stiffness = scale_block[1, lane]
            for i in range(6):
                for j in range(6):
                    moduli[element, i, j] = area * abd[element, i, j]
                    moduli[element, 8 + i, 8 + j] = area * gradient_block[i, j, lane]
            for i in range(2):
                for j in range(2):
                    moduli[element, 6 + i, 6 + j] = area * shear[element, i, j]
            moduli[element, DRILLING_ROW, DRILLING_ROW] = MEAN_DRILLING_PENALTY * bending_stiffness
            for row in range(DRILLING_ROW + 1, STRAIN_COUNT):
                moduli[element, row, row] = DRILLING_DIFFERENCE_PENALTY * bending_stiffness
    return moduli


@kernel()
def compute_areal_inertia(axes: Array, inertia: Array, weight: Array) -> Array:
    """Return (elements, 6, 6): the quadratic form ∫ ρ vᵀ weight v dz in (u, θ), where v = u + z θ × normal.

    Args:
        inertia: (elements, 3), as in `Section`.
        weight: (3, 3), the identity for the mass matrix, or the centrifugal gradient for spin softening.
    """
    areal_inertia = np.zeros((len(axes), 6, 6))
    motion = np.eye(3, 6)  # v at z = 1
    for element in range(len(axes)):
        for axis in range(3):
            second = (axis + 1) % 3
            third = (axis + 2) % 3
            motion[axis, 3 + second] = axes[element, 2, third]
            motion[axis, 3 + third] = -axes[element, 2, second]
        for i in range(6):
            for j in range(6):
                total = 0.0
                for m in range(3):
                    for n in range(3):
                        total += motion[m, i] * weight[m, n] * motion[n, j]
                areal_inertia[element, i, j] = inertia[element, i // 3 + j // 3] * total
    return areal_inertia


@kernel(error_model="numpy")
def compute_corner_resultants(mapping: Array, stresses: Array) -> Array:
    """Return the assumed stress resultants at the corners (elements, 4, 8), from H e (elements, 18)."""
    resultants = np.empty((len(mapping), 4, 8))
    modes = np.zeros((6, 8))
    for element in range(len(mapping)):
        area, centroid_xi, centroid_eta = compute_area_and_centroid(mapping, element)
        fill_gradient_modes(mapping, element, modes)
        for corner in range(4):
            offsets = (CORNER_ETA[corner] - centroid_eta, CORNER_XI[corner] - centroid_xi)
            for component in range(8):
                total = stresses[element, component]
                for mode in range(6):
                    total += stresses[element, 8 + mode] * offsets[mode % 2] * modes[mode, component]
                resultants[element, corner, component] = total / area
    return resultants
