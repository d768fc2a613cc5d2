"""Interpolation formulas of the four-node element, in natural coordinates ξ and η on [−1, 1].

numba inlines these functions into the element loops. A `jacobian` is the tuple (∂x/∂ξ, ∂y/∂ξ, ∂x/∂η, ∂y/∂η).
`mapping` is (elements, 3, 2): the coefficients of ξ, η and ξη in the map to each element's x and y axes.
"""

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.kernels import kernel

CORNER_XI = np.array([-1.0, 1.0, 1.0, -1.0])
CORNER_ETA = np.array([-1.0, -1.0, 1.0, 1.0])

Jacobian = tuple[float, float, float, float]


@kernel(inline="always")
def evaluate_shape_function(corner: int, xi: float, eta: float) -> float:
    """Return the bilinear shape function N = (1 + ξᵢ ξ)(1 + ηᵢ η) / 4 of `corner`."""
    return (1 + CORNER_XI[corner] * xi) * (1 + CORNER_ETA[corner] * eta) / 4


@kernel(inline="always")
def evaluate_shape_derivatives(corner: int, xi: float, eta: float) -> tuple[float, float]:
    """Return ∂N/∂ξ and ∂N/∂η of `corner`."""
    return CORNER_XI[corner] * (1 + CORNER_ETA[corner] * eta) / 4, CORNER_ETA[corner] * (
        1 + CORNER_XI[corner] * xi
    ) / 4


@kernel(inline="always")
def evaluate_jacobian(mapping: Array, element: int, xi: float, eta: float) -> Jacobian:
    return (
        mapping[element, 0, 0] + eta * mapping[element, 2, 0],
        mapping[element, 0, 1] + eta * mapping[element, 2, 1],
        mapping[element, 1, 0] + xi * mapping[element, 2, 0],
        mapping[element, 1, 1] + xi * mapping[element, 2, 1],
    )


@kernel(inline="always")
def compute_determinant(jacobian: Jacobian) -> float:
    dx_dxi, dy_dxi, dx_deta, dy_deta = jacobian
    return dx_dxi * dy_deta - dy_dxi * dx_deta


@kernel(inline="always")
def transform_to_cartesian(jacobian: Jacobian, along_xi: float, along_eta: float) -> tuple[float, float]:
    """Return the x and y components of a vector with these covariant components, such as a gradient."""
    dx_dxi, dy_dxi, dx_deta, dy_deta = jacobian
    determinant = compute_determinant(jacobian)
    return (
        (dy_deta * along_xi - dy_dxi * along_eta) / determinant,
        (dx_dxi * along_eta - dx_deta * along_xi) / determinant,
    )


@kernel(inline="always")
def compute_area_and_centroid(mapping: Array, element: int) -> tuple[float, float, float]:
    """Return the element's area, and the ξ and η of its centroid."""
    jacobian = evaluate_jacobian(mapping, element, 0.0, 0.0)
    dx_dxi, dy_dxi, dx_deta, dy_deta = jacobian
    determinant = compute_determinant(jacobian)
    taper_x = mapping[element, 2, 0]
    taper_y = mapping[element, 2, 1]
    centroid_xi = (dx_dxi * taper_y - dy_dxi * taper_x) / (3 * determinant)
    centroid_eta = (taper_x * dy_deta - taper_y * dx_deta) / (3 * determinant)
    return 4 * determinant, centroid_xi, centroid_eta


@kernel(inline="always")
def evaluate_mitc4_shear(mapping: Array, element: int, corner: int, xi: float, eta: float) -> tuple:
    """Return the assumed covariant shear strains γξ and γη due to `corner`, as in MITC4.

    Each is a tuple of the strain per unit deflection, per unit tilt of the normal towards x, and towards y.
    The strains are tied to their values at the edge midpoints (Dvorkin and Bathe, 1984).
    """
    dn_dxi, dn_deta = evaluate_shape_derivatives(corner, xi, eta)
    dx_dxi, dy_dxi, dx_deta, dy_deta = evaluate_jacobian(
        mapping, element, CORNER_XI[corner], CORNER_ETA[corner]
    )
    xi_weight = dn_dxi * CORNER_XI[corner]
    eta_weight = dn_deta * CORNER_ETA[corner]
    return (dn_dxi, xi_weight * dx_dxi, xi_weight * dy_dxi), (
        dn_deta,
        eta_weight * dx_deta,
        eta_weight * dy_deta,
    )


@kernel(inline="always")
def compute_uniaxial_stress(x: float, y: float) -> tuple[float, float, float]:
    """Return the components (xx, yy, xy) of a uniaxial stress along the vector (x, y)."""
    return x * x, y * y, x * y


@kernel(inline="always")
def fill_assumed_stresses(centre: Jacobian, xi: float, eta: float, stresses: Array) -> None:
    """Fill `stresses` (5, 3) with Pian and Sumihara's (1984) stress modes, as components (xx, yy, xy).

    Three modes are constant. The other two are uniaxial along one natural direction, and linear in the other.

    Args:
        centre: the Jacobian at ξ = η = 0.
        xi, eta: natural coordinates relative to the centroid.
    """
    along_xi = compute_uniaxial_stress(centre[0], centre[1])
    along_eta = compute_uniaxial_stress(centre[2], centre[3])
    for component in range(3):
        for mode in range(3):
            stresses[mode, component] = 1.0 if mode == component else 0.0
        stresses[3, component] = eta * along_xi[component]
        stresses[4, component] = xi * along_eta[component]


@kernel(inline="always")
def fill_gradient_modes(mapping: Array, element: int, modes: Array) -> None:
    """Fill the nonzeros of `modes` (6, 8): the stress resultants of the linearly varying modes.

    There are two modes each of membrane force, moment and shear force. Even modes are proportional to η, and
    odd modes to ξ, both relative to the centroid.
    """
    for direction in range(2):
        x = mapping[element, direction, 0]
        y = mapping[element, direction, 1]
        for component, value in enumerate(compute_uniaxial_stress(x, y)):
            modes[direction, component] = value
            modes[2 + direction, 3 + component] = value
        modes[4 + direction, 6] = x
        modes[4 + direction, 7] = y
