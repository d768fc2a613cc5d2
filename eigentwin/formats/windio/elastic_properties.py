"""windIO's `elastic_properties` block: 6 × 6 section matrices along the span, in BeamDyn's order."""

from typing import Any

import numpy as np

from eigentwin.formats.windio.loader import Array, Entry


def format_elastic_properties(span: Array, stiffness: Array, mass: Array) -> dict[str, Any]:
    """Return the block for `stiffness` and `mass`, each (stations, 6, 6), at `span` (stations,)."""
    mass_per_length = mass[:, 0, 0]
    inertia_terms = {
        "mass": mass_per_length,
        "cm_x": mass[:, 1, 5] / mass_per_length,
        "cm_y": mass[:, 2, 3] / mass_per_length,
        "i_edge": mass[:, 3, 3],
        "i_flap": mass[:, 4, 4],
        "i_plr": mass[:, 5, 5],
        "i_cp": -mass[:, 3, 4],
    }
    stiffness_terms = {f"K{i + 1}{j + 1}": stiffness[:, i, j] for i in range(6) for j in range(i, 6)}
    return {
        name: {key: values.tolist() for key, values in {"grid": span, **terms}.items()}
        for name, terms in (("inertia_matrix", inertia_terms), ("stiffness_matrix", stiffness_terms))
    }


def read_elastic_properties(turbine: Entry) -> tuple[Array, Array, Array]:
    """Return the span (stations,), and the stiffness and mass (stations, 6, 6), that the file states."""
    properties = turbine["components"]["blade"]["structure"]["elastic_properties"]
    stiffness_table = properties["stiffness_matrix"]
    inertia_table = properties["inertia_matrix"]
    span = stiffness_table["grid"].to_array()

    def read_term(table: Entry, key: str) -> Array:
        if key not in table:
            return np.zeros(len(span))
        curve = {"grid": table["grid"].value, "values": table[key].value}
        return Entry(curve, table.file, table[key].location).interpolate(span)

    stiffness = np.zeros((len(span), 6, 6))
    for i, j in zip(*np.triu_indices(6), strict=True):
        stiffness[:, i, j] = read_term(stiffness_table, f"K{i + 1}{j + 1}")

    mass = np.zeros((len(span), 6, 6))
    for dof, key in enumerate(("mass", "mass", "mass", "i_edge", "i_flap", "i_plr")):
        mass[:, dof, dof] = read_term(inertia_table, key)
    first_moment_x = mass[:, 0, 0] * read_term(inertia_table, "cm_x")
    first_moment_y = mass[:, 0, 0] * read_term(inertia_table, "cm_y")
    mass[:, 0, 5] = -first_moment_y
    mass[:, 1, 5] = first_moment_x
    mass[:, 2, 3] = first_moment_y
    mass[:, 2, 4] = -first_moment_x
    mass[:, 3, 4] = -read_term(inertia_table, "i_cp")
    return span, stiffness + np.triu(stiffness, 1).mT, mass + np.triu(mass, 1).mT
