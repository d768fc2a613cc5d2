"""The beam elements of a blade, as span fractions."""

import numpy as np

from eigentwin.mechanics.arrays import Array

ELEMENT_COUNT = 50


def compute_node_spans(element_count: int = ELEMENT_COUNT) -> Array:
    """Return the nodes (element_count + 1,), 2.3 times as dense at the root and the tip as at mid-span."""
    uniform_spans = np.linspace(0, 1, element_count + 1)
    return uniform_spans - 0.4 * np.sin(2 * np.pi * uniform_spans) / (2 * np.pi)


def compute_midpoints(nodes: Array) -> Array:
    return (nodes[:-1] + nodes[1:]) / 2


def distribute_point_mass(node_spans: Array, span: float) -> Array:
    """Return the fractions (elements,) that split a mass at `span` between the two nearest elements."""
    midpoints = compute_midpoints(node_spans)
    return np.array([np.interp(span, midpoints, unit_vector) for unit_vector in np.eye(len(midpoints))])
