from types import SimpleNamespace

import numpy as np
import pytest

from eigentwin.learning.failure_regions import fit_failure_map
from eigentwin.platform.method import Cases

INSTRUMENT = SimpleNamespace(align=lambda readings: readings, deviation=np.zeros_like)
# Each solve fails where its function is negative. They are distances from the region's boundary.
REGIONS = {
    "one parameter": (40, lambda x: 0.85 - x[:, 7]),
    "corner": (6, lambda x: np.maximum(0.7 - x[:, 1], x[:, 4] - 0.3)),
    "diagonal band": (4, lambda x: abs(x[:, 0] - x[:, 2]) / np.sqrt(2) - 0.05),
    "sum of eight": (20, lambda x: (5 - x[:, :8].sum(axis=1)) / np.sqrt(8)),
    "two regions": (10, lambda x: np.minimum(x[:, 0] - 0.1, 0.9 - x[:, 5])),
}


def fit_map(x, failed):
    return fit_failure_map(x, failed, Cases(x[~failed], x[~failed]), INSTRUMENT)


@pytest.mark.parametrize("scattered_rate", [0, 0.02])
@pytest.mark.parametrize("name", REGIONS)
def test_new_points_at_a_region_are_marked_and_distant_ones_are_not(name, scattered_rate):
    parameter_count, compute_distance = REGIONS[name]
    rng = np.random.default_rng(0)
    x, new = rng.random((2, 2000, parameter_count))
    regions = fit_map(x, (compute_distance(x) < 0) | (rng.random(len(x)) < scattered_rate)).regions
    near = regions.find_near(new[:, regions.parameter_indices])
    assert near[compute_distance(new) < 0.01].mean() > 0.95
    assert near[compute_distance(new) > 0.25].mean() < 0.02


@pytest.mark.parametrize("rate", [0, 0.02, 0.3])
def test_scattered_failures_make_no_region(rate):
    rng = np.random.default_rng(0)
    failure_map = fit_map(rng.random((500, 5)), rng.random(500) < rate)
    assert not failure_map.to_arrays()
    assert not failure_map.is_near(np.zeros(5), {})
