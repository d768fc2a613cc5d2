"""A waisted cantilever of 20-node bricks, solved by CalculiX."""

import subprocess
from itertools import product

import numpy as np

STEEL = {"unit": "MPa", "length_unit": "mm", "modulus_pa": 210e9, "poisson": 0.3}
CORNERS = np.array([(0, 0, 0), (2, 0, 0), (2, 2, 0), (0, 2, 0), (0, 0, 2), (2, 0, 2), (2, 2, 2), (0, 2, 2)])
"""The corners of a brick, on a lattice that also holds its mid-side nodes."""
_EDGES = [(0, 1), (1, 2), (2, 3), (3, 0), (4, 5), (5, 6), (6, 7), (7, 4), (0, 4), (1, 5), (2, 6), (3, 7)]


def build_bricks(cells):
    """Return the lattice indices (nodes, 3) and connectivity (cells, 20) of bricks at `cells`."""
    local_nodes = np.r_[CORNERS, [CORNERS[list(edge)].sum(axis=0) // 2 for edge in _EDGES]]
    lattice = 2 * np.array(cells)[:, None] + local_nodes
    nodes, connectivity = np.unique(lattice.reshape(-1, 3), axis=0, return_inverse=True)
    return nodes, connectivity.reshape(-1, 20)


def format_mesh(points, connectivity, element_type):
    """Return the deck lines of the nodes, and of the elements as the set ALL."""
    lines = ["*NODE"]
    lines += [f"{number},{x:.6f},{y:.6f},{z:.6f}" for number, (x, y, z) in enumerate(points, 1)]
    lines.append(f"*ELEMENT,TYPE={element_type},ELSET=ALL")
    for number, row in enumerate((connectivity + 1).astype(str), 1):
        lines += [f"{number},{','.join(row[:15])},", ",".join(row[15:])]
    return lines


def solve_bar(directory, waist=0.25, taper=0.0, side=0.0, pull=0.0, twist=0.0, clamped=1.0, cells=(16, 4, 2)):
    """Solve a bar of 160 x 30 x 12 mm with 300 N down at its tip, and return the path of the result file.

    `side` and `pull` are further tip loads as fractions of that, `twist` is its lever arm in mm, and
    `clamped` is the clamped fraction of the root's width.
    """
    nodes, connectivity = build_bricks(list(product(*map(range, cells))))
    u, v, w = (nodes / (2 * np.array(cells)) - [0, 0.5, 0.5]).T
    y = 30 * v * (1 - waist * np.exp(-(((u - 0.3) / 0.1) ** 2)))
    z = 12 * w * (1 + taper * (u - 0.5))
    lines = format_mesh(np.c_[160 * u, y, z], connectivity, "C3D20R")
    lines += ["*MATERIAL,NAME=STEEL", "*ELASTIC", "210000,0.3", "*SOLID SECTION,ELSET=ALL,MATERIAL=STEEL"]
    lines += ["*BOUNDARY", *(f"{node + 1},1,3" for node in np.flatnonzero((u == 0) & (v <= clamped - 0.5)))]
    lines += ["*STEP", "*STATIC", "*CLOAD"]
    tip = np.flatnonzero(u == 1)
    for node in tip:
        forces = 300 / len(tip) * np.array([pull, side, -1 - twist * y[node] / np.mean(y[tip] ** 2)])
        lines += [f"{node + 1},{axis},{force:.6f}" for axis, force in enumerate(forces, 1)]
    (directory / "bar.inp").write_text("\n".join([*lines, "*EL FILE", "S,E", "*END STEP", ""]))
    subprocess.run(["ccx", "bar"], cwd=directory, check=True, capture_output=True)
    return directory / "bar.frd"
