from itertools import product

import numpy as np
import pytest

from eigentwin.platform.designs import Design
from eigentwin.platform.parameters import ParameterSpace, Prior

SPACE = ParameterSpace({"a": Prior(values=[5, 1, 2]), "b": Prior(uniform=(0, 1)), "c": Prior(values=[0, 7])})


def test_a_factorial_design_takes_each_listed_value():
    design = Design(kind="factorial", levels=2)
    x = design.rows(SPACE, 0, design.size(SPACE))[0]
    assert x == pytest.approx(np.array(list(product([5, 1, 2], [0, 1], [0, 7]))))
    assert design.groups(SPACE, ["a", "b"], x, np.arange(12)).tolist() == np.arange(6).repeat(2).tolist()


def test_random_rows_draw_listed_values_evenly_and_group_by_them_alone():
    design = Design(samples=3000)
    rows = np.arange(3000)
    x = design.rows(SPACE, 0, 3000)[0]
    values, counts = np.unique(x[:, 0], return_counts=True)
    assert values.tolist() == [1, 2, 5]
    assert counts == pytest.approx(1000, abs=90)
    assert len(set(design.groups(SPACE, ["a", "c"], x, rows))) == 6
    assert (design.groups(SPACE, ["a", "b"], x, rows) == rows).all()


def test_a_repeated_value_is_refused():
    with pytest.raises(ValueError, match="once"):
        Prior(values=[1, 1])
