import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin.mechanics.shells import Outcome, Stepping, Until, follow_path
from eigentwin.mechanics.shells.reduced import ReducedShell, compute_pod_basis
from eigentwin.testing.shells.structures import build_column


def test_a_basis_that_spans_a_path_reproduces_it_and_a_small_one_shows_its_error():
    structure, loads, pin = build_column(2.28, 24, 4, 5e-4, 5e-4)
    shell = structure.build_shell()
    until = Until(pin, 0, 5e-3)
    no_imperfection = np.zeros_like(loads)
    full = follow_path(shell, loads, until)
    errors = []
    for count in (4, 20):
        fields = compute_pod_basis(shell, full.displacements[-1:], full.displacements[1:-1], count)
        model = ReducedShell(shell, loads, fields)
        path = model.follow_path(no_imperfection, until, Stepping())
        errors.append(model.estimate_error(no_imperfection, path, int(path.factors.argmax())))
    assert path.outcome is Outcome.REACHED
    assert_allclose([path.factors.max(), path.factors[-1]], [full.factors.max(), full.factors[-1]], rtol=3e-4)
    assert path.unstable[[0, -1]].tolist() == [0, 1]
    assert errors[1] < 1e-8 < 1e-5 < errors[0]


def test_a_path_can_end_once_its_load_has_fallen():
    structure, loads, pin = build_column(2.28, 24, 4, 5e-4, 5e-4)
    whole, short = (
        follow_path(structure.build_shell(), loads, Until(pin, 0, 6e-3), Stepping(fall=fall))
        for fall in (np.inf, 0.02)
    )
    assert short.outcome is Outcome.REACHED
    assert short.factors.max() == pytest.approx(whole.factors.max())
    assert whole.factors[-1] < short.factors[-1] < 0.98 * short.factors.max() < short.factors[-2]
