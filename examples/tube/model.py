"""A square tube between three rigid rollers, as an elastic solid. Units are N, mm and MPa.

The section has nine-node elements, and the length is a Fourier series.
x runs along the tube from its middle, the load acts down y, and the camera sees the side at positive z.
"""

from functools import cache
from itertools import product

import numpy as np
from scipy import sparse
from scipy.interpolate import RegularGridInterpolator
from scipy.optimize import nnls
from scipy.sparse.linalg import splu

HALF_DEPTH = 9.525
WALL = 3.175
SPAN = 120.0
MODULUS = 69e3
POISSON = 0.33
CONTACT_STD = 0.4  # the standard deviation of a roller's pressure along x
VISIBLE_HALF_DEPTH = 7.2  # the camera's points lie this near the axis
LENGTH = 160.0
ELEMENT_SIZE = WALL / 2
ALONG = np.linspace(-LENGTH / 2, LENGTH / 2, 321)
ACROSS = np.linspace(-HALF_DEPTH, HALF_DEPTH, 25)
WAVES = np.pi / LENGTH * np.arange(1, 200, 2)
NODES = np.arange(3 * 25 * 25).reshape(3, 25, 25)  # the unknowns, by direction, y and z
X, Y, Z = range(3)


def integrate_shape_functions(elements):
    """Integrate the products (2, 2, 25, 25) of the shape functions and their derivatives over `elements`."""
    mixed = np.array([[-3, -4, 1], [4, 0, -4], [-1, 4, 3]]) / 6
    values = np.array([[4, 2, -1], [2, 16, 2], [-1, 2, 4]]) * ELEMENT_SIZE / 30
    derivatives = np.array([[7, -8, 1], [-8, 16, -8], [1, -8, 7]]) / (3 * ELEMENT_SIZE)
    total = np.zeros((2, 2, 25, 25))
    for first in 2 * np.array(elements):
        total[..., first : first + 3, first : first + 3] += [[values, mixed.T], [mixed, derivatives]]
    return total


def assemble_stiffness(wave):
    """Return the section's stiffness matrix for displacements proportional to exp(i · wave · x)."""
    outer = integrate_shape_functions(range(12))
    hole = integrate_shape_functions(range(2, 10))
    factor = [1j * wave, 1, 1]
    shear = MODULUS / (2 + 2 * POISSON)
    lame = 2 * shear * POISSON / (1 - 2 * POISSON)
    integrals = {}
    for i, j in product(range(3), repeat=2):
        y, z = ((int(i == axis), int(j == axis)) for axis in (Y, Z))
        integrals[i, j] = (
            np.conj(factor[i]) * factor[j] * (sparse.kron(outer[y], outer[z]) - sparse.kron(hole[y], hole[z]))
        )
    blocks = sparse.bmat(
        [[lame * integrals[i, j] + shear * integrals[j, i] for j in range(3)] for i in range(3)]
    )
    matrix = blocks + shear * sparse.kron(np.eye(3), sum(integrals[i, i] for i in range(3)))
    return (matrix + sparse.diags(1.0 * (abs(matrix.diagonal()) < 1e-6))).tocsc()  # nodes in the hole


def build_load_cases(pressure):
    """Return the forces (2, cases, 3, 25) of the nose on the top, and of integrals supports on the bottom."""
    even = integrate_shape_functions(range(12))[0, 0].sum(axis=0) / (2 * HALF_DEPTH)
    leaning = pressure * np.sign(ACROSS)
    nose, supports = forces = np.zeros((2, 6, 3, 25))
    nose[:3, Y] = [-pressure, -leaning, pressure - even]
    supports[:2, Y] = [pressure, leaning]
    supports[3, Y] = even - pressure
    supports[5, X] = pressure
    nose[4, Z] = pressure
    supports[4, Z] = -pressure
    supports[4, Y] = leaning * 2 * HALF_DEPTH / (leaning @ ACROSS)
    return forces


@cache
def compute_side_stresses():
    """Return σxx, σyy and τxy (x, y, cases, 3) on the side. The first case is a load of 1 N.

    The other cases add to it: a fraction that moves to the camera's wall, the nose's and the supports'
    pressure spread evenly, a side force, and friction at the supports.
    """
    edges = NODES[:, [-1, 0]].swapaxes(0, 1).ravel()
    output_dofs = np.r_[NODES[Y, -1], NODES[:Z, :, -1].ravel()]
    unit = np.eye(NODES.size)[:, output_dofs].astype(complex)
    # By reciprocity, how the top and the side move under each force on the top or the bottom.
    flexibility = np.array([splu(assemble_stiffness(wave)).solve(unit)[edges].conj().T for wave in WAVES])
    flexibility = flexibility.reshape(len(WAVES), -1, 2, 3, 25)
    amplitude = np.exp(-((WAVES * CONTACT_STD) ** 2) / 2) * 2 / LENGTH
    phase = WAVES * SPAN / 2

    # A rigid roller can only push, and of such pressures it takes the one of least energy.
    contact = np.tensordot((amplitude * (1 - np.cos(phase))) ** 2, flexibility[:, :25, 0, Y].real, 1)
    root = np.linalg.cholesky(contact)
    pressure = nnls(root.T, np.linalg.solve(root, np.ones(25)))[0]

    phases = np.ones((len(WAVES), 2, 3), complex)
    phases[:, 1] = np.c_[1j * np.sin(phase), np.cos(phase), np.cos(phase)]
    displacements = np.einsum(
        "w,wed,wpedz,ecdz->wpc",
        amplitude,
        phases,
        flexibility[:, 25:],
        build_load_cases(pressure / pressure.sum()),
        optimize=True,
    )
    u, v = np.split(displacements, 2, axis=1)
    u_x, v_x = 1j * WAVES[:, None, None] * [u, v]
    u_y, v_y = np.gradient([u, v], ACROSS, axis=2, edge_order=2)
    stress = np.stack([u_x + POISSON * v_y, v_y + POISSON * u_x, (1 - POISSON) / 2 * (u_y + v_x)], axis=-1)
    return MODULUS / (1 - POISSON**2) * np.tensordot(np.exp(1j * np.outer(ALONG, WAVES)), stress, 1).real


def build_filter(sources, targets, std):
    """Return the weights (targets, sources) of a straight line that is fitted under a Gaussian window."""
    offsets = sources - targets[:, None]
    weights = np.exp(-((offsets / std) ** 2) / 2)
    m0, m1, m2 = ((weights * offsets**power).sum(axis=1, keepdims=True) for power in range(3))
    return weights * (m2 - m1 * offsets) / (m0 * m2 - m1**2)


def simulate(parameters, rng):
    """Return σxx, σyy and τxy as the camera sees them, on a grid in its coordinates."""
    names = "lean", "nose_spread", "support_spread", "side_force", "friction"
    stress = parameters["load"] * ([1, *(parameters[name] for name in names)] @ compute_side_stresses())
    is_visible = abs(ACROSS) < VISIBLE_HALF_DEPTH
    width = parameters["window"]
    stress = np.tensordot(
        build_filter(ALONG, ALONG, width),
        build_filter(ACROSS[is_visible], ACROSS, width) @ stress[:, is_visible],
        1,
    )

    x, y = np.meshgrid(np.linspace(-64, 64, 129), np.linspace(-8, 8, 17))
    points = np.c_[x.ravel(), y.ravel()]
    index = np.arange(x.size).reshape(x.shape)
    c = np.cos(parameters["roll"])
    s = np.sin(parameters["roll"])
    tube_points = (points - [parameters["middle_x"], parameters["axis_y"]]) @ [[c, -s], [s, c]]
    stress = RegularGridInterpolator((ALONG, ACROSS), stress, bounds_error=False, fill_value=None)(
        tube_points
    )
    rotation = [[c * c, s * s, c * s], [s * s, c * c, -c * s], [-2 * c * s, 2 * c * s, c * c - s * s]]
    quads = np.stack([index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]], axis=-1).reshape(-1, 4)
    return {"field": stress @ rotation, "points": points, "cells_quad": quads}
