"""Published shell problems. Each entry of `PROBLEMS` maps a mesh density to computed / reference values."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.laminates import Laminate, Material
from eigentwin.mechanics.shells import Mesh, Path, Shell, Spin, Stepping, Until, follow_path, grid, join

X, Y, Z, RX, RY, RZ = range(6)

SPINNING_ANNULUS = {
    0: [4.2374, 3.4781, 5.6227, 12.4505],
    8: [7.6882, 9.0806, 13.4536, 20.3501],
    16: [12.9900, 17.0013, 25.0710, 34.4608],
}
"""Dimensionless frequencies by dimensionless speed, from a thin-plate Ritz solution. They are unpublished."""


def build_isotropic_wall(modulus: float, poisson: float, thickness: float, density: float = 0.0) -> Laminate:
    return Laminate.stack(Material.isotropic(modulus, poisson, density), thickness)


def build_surface(x: ArrayLike, y: ArrayLike, z: ArrayLike) -> Mesh:
    """Return the mesh of one patch, from coordinates that broadcast to (rows, columns)."""
    nodes, quads, _ = join([np.stack(np.broadcast_arrays(x, y, z), axis=-1)])
    return Mesh(nodes, quads)


def build_rectangle(length: float, width: float, rows: int, columns: int) -> Mesh:
    nodes, quads, _ = join([grid(np.linspace(0, length, rows + 1), np.linspace(0, width, columns + 1), 0)])
    return Mesh(nodes, quads)


def build_nodal_array(mesh: Mesh, *entries: tuple) -> Array:
    """Return an array (nodes, 6) from entries (nodes, DOFs, value). The default value is 1."""
    array = np.zeros((len(mesh.nodes), 6))
    for nodes, dofs, *value in entries:
        array[np.ix_(np.atleast_1d(nodes), np.atleast_1d(dofs))] = value[0] if value else 1
    return array


def build_simple_supports(
    mesh: Mesh, x_edge_dofs: Sequence[int] = (), y_edge_dofs: Sequence[int] = ()
) -> Array:
    """Return hard simple supports around a rectangle, with further DOFs held on each pair of edges."""
    length, width, _ = mesh.nodes.max(axis=0)
    x_edges = np.r_[mesh.at(x=0), mesh.at(x=length)]
    y_edges = np.r_[mesh.at(y=0), mesh.at(y=width)]
    return build_nodal_array(mesh, (x_edges, [Z, RX, *x_edge_dofs]), (y_edges, [Z, RY, *y_edge_dofs]))


def build_cylinder_panel(radius: float, length: float, angle: float, density: int) -> tuple[Mesh, Array]:
    """Return a panel along x with its crown at y = 0, and symmetry supports at x = 0 and y = 0."""
    angles = np.linspace(0, angle, density + 1)
    x = np.linspace(0, length, density + 1)[:, None]
    mesh = build_surface(x, radius * np.sin(angles), radius * np.cos(angles))
    return mesh, build_nodal_array(mesh, (mesh.at(x=0), [X, RY, RZ]), (mesh.at(y=0), [Y, RX, RZ]))


def build_annulus(radii: Array, sector_count: int) -> tuple[Mesh, Array]:
    """Return an annulus in the plane z = 0, and the supports that clamp its bore."""
    angles = np.linspace(0, 2 * np.pi, sector_count + 1)
    mesh = build_surface(np.outer(radii, np.cos(angles)), np.outer(radii, np.sin(angles)), 0.0)
    bore = np.flatnonzero(np.linalg.norm(mesh.nodes, axis=1) < radii[:2].mean())
    return mesh, build_nodal_array(mesh, (bore, range(6)))


def solve_scordelis_lo_roof(density: int) -> Array:
    mesh, held = build_cylinder_panel(25, 25, np.radians(40), density)
    held += build_nodal_array(mesh, (mesh.at(x=25), [Y, Z]))
    state = Shell(mesh, build_isotropic_wall(4.32e8, 0, 0.25).section(), held).solve(
        mesh.traction([0, 0, -90])
    )
    return -state.displacements[mesh.at(x=0, y=25 * np.sin(np.radians(40))), Z] / 0.3024


def solve_pinched_cylinder(density: int) -> Array:
    mesh, held = build_cylinder_panel(300, 300, np.pi / 2, density)
    held += build_nodal_array(mesh, (mesh.at(x=300), [Y, Z, RX]), (mesh.at(z=0), [Z, RX, RY]))
    apex_nodes = mesh.at(x=0, y=0)
    shell = Shell(mesh, build_isotropic_wall(3e6, 0.3, 3).section(), held)
    return (
        -shell.solve(build_nodal_array(mesh, (apex_nodes, Z, -0.25))).displacements[apex_nodes, Z]
        / 1.82488e-5
    )


def solve_twisted_beam(
    density: int, thickness: float = 0.32, reference: Sequence[float] = (5.424e-3, 1.754e-3)
) -> Array:
    x = np.linspace(0, 12, 6 * density + 1)[:, None]
    chordwise = np.linspace(-0.55, 0.55, density + 1)
    mesh = build_surface(x, chordwise * np.cos(np.pi * x / 24), chordwise * np.sin(np.pi * x / 24))
    held = build_nodal_array(mesh, (mesh.at(x=0), range(6)))
    shell = Shell(mesh, build_isotropic_wall(29e6, 0.22, thickness).section(), held)
    load_cases = [mesh.line_load(mesh.at(x=12), force) for force in ([0, 0, 1], [0, 1, 0])]
    return np.array([np.vdot(loads, shell.solve(loads).displacements) for loads in load_cases]) / reference


def solve_free_plate_fv12(density: int) -> Array:
    mesh = build_rectangle(10, 10, density, density)
    modes = Shell(mesh, build_isotropic_wall(200e9, 0.3, 0.05, 8000).section()).modes(11)
    return modes.frequencies_hz[6:] / [1.622, 2.360, 2.922, 4.19, 4.19]


def solve_thick_plate_fv52(density: int) -> Array:
    mesh = build_rectangle(10, 10, density, density)
    held = build_simple_supports(mesh) + build_nodal_array(mesh, (range(len(mesh.nodes)), [X, Y, RZ]))
    modes = Shell(mesh, build_isotropic_wall(200e9, 0.3, 1, 8000).section(), held).modes(4)
    return modes.frequencies_hz / [45.897, 109.44, 109.44, 167.89]


def solve_laminated_plates(density: int) -> Array:
    mesh = build_rectangle(10, 10, density, density)
    material = Material(40, 1, 0.6, 0.25, 0.6, 0.5, 1)
    normal = build_simple_supports(mesh, [X], [Y])
    tangential = build_simple_supports(mesh, [Y], [X])
    frequencies = []
    for layup, held in (([45, -45], normal), ([45, -45] * 4, normal), ([0, 90, 90, 0], tangential)):
        section = Laminate.stack(material, 1 / len(layup), np.radians(layup)).section()
        frequencies.append(200 * np.pi * Shell(mesh, section, held).modes(1).frequencies_hz[0])
    return np.array(frequencies) / [13.044, 19.289, 15.156]


def _compute_annulus_frequencies(bore_ratio: float, speed: float, density: int) -> Array:
    """Return the dimensionless frequencies of the lowest modes with 0 to 3 nodal diameters."""
    mesh, held = build_annulus(np.linspace(bore_ratio, 1, density + 1), 4 * density)
    thickness = 1e-3
    wall = build_isotropic_wall(12 * 0.91 / thickness**3, 0.3, thickness, 1 / thickness)
    shell = Shell(mesh, wall.section(), held)
    modes = shell.modes(9, shell.spinning(Spin(speed)))
    harmonics = np.exp(1j * np.outer(np.arctan2(mesh.nodes[:, 1], mesh.nodes[:, 0]), range(8)))
    nodal_diameters = list(abs(modes.shapes[..., Z] @ harmonics).argmax(axis=1))
    return 2 * np.pi * modes.frequencies_hz[[nodal_diameters.index(count) for count in range(4)]]


def solve_clamped_annulus(density: int) -> Array:
    return _compute_annulus_frequencies(0.5, 0, density) / [13.0, 13.3, 14.7, 18.5]


def solve_spinning_annulus(density: int) -> Array:
    ratios = [
        _compute_annulus_frequencies(0.1, speed, density) / ritz for speed, ritz in SPINNING_ANNULUS.items()
    ]
    return np.concatenate(ratios)


def trace_hinged_roof(density: int, thickness: float, stepping: Stepping) -> tuple[Array, Array, Path]:
    """Return the centre deflections (points,), the centre loads (points,) and the path."""
    mesh, held = build_cylinder_panel(2540, 254, 0.1, density)
    held += build_nodal_array(mesh, (mesh.at(y=2540 * np.sin(0.1)), [X, Y, Z]))
    shell = Shell(mesh, build_isotropic_wall(3102.75, 0.3, thickness).section(), held)
    (centre,) = mesh.at(x=0, y=0)
    path = follow_path(shell, build_nodal_array(mesh, (centre, Z, -0.25)), Until(centre, Z, -30.0), stepping)
    return -path.displacements[:, centre, Z], path.factors, path


def solve_hinged_roof(density: int) -> Array:
    deflections, loads, _ = trace_hinged_roof(density, 12.7, Stepping())
    return loads[deflections < 20].max(keepdims=True) / 2226


PROBLEMS: dict[str, tuple[Callable[[int], Array], int]] = {
    "Scordelis-Lo roof": (solve_scordelis_lo_roof, 16),
    "twisted beam": (solve_twisted_beam, 4),
    "pinched cylinder": (solve_pinched_cylinder, 32),
    "NAFEMS FV12": (solve_free_plate_fv12, 16),
    "NAFEMS FV52": (solve_thick_plate_fv52, 16),
    "clamped-bore annulus": (solve_clamped_annulus, 20),
    "angle-ply and cross-ply plates": (solve_laminated_plates, 16),
    "spinning annulus": (solve_spinning_annulus, 20),
    "hinged roof, limit load": (solve_hinged_roof, 8),
}
"""Each problem's function and default mesh density."""
