import numpy as np
import pytest

from eigentwin.platform.parameters import ParameterSpace, Prior
from eigentwin.reports.failures import build_failures_section
from eigentwin.reports.parts import draw

SPACE = ParameterSpace({name: Prior(uniform=(0, 1)) for name in "abcd"})
X = np.random.default_rng(0).random((300, 4))


def build_section(failed):
    return build_failures_section(SPACE, X, failed, {"singular": int(failed.sum())})


def test_the_failing_region_is_named_with_what_it_means():
    failures_section = build_section(X[:, 2] > 0.9)
    name, band, inside, elsewhere, extent = failures_section.tables[0].rows[0]
    assert (name, elsewhere) == ("c", 0) and inside == pytest.approx(
        100 * (X[:, 2] > 0.9).sum() / 60, abs=0.1
    )
    (low, high), (first, _) = (map(float, text.split(" to ")) for text in (band, extent))
    assert 0.75 < low < 0.9 < first < high
    assert "Where c is 0." in failures_section.text and "may miss the truth" in failures_section.text
    assert (
        failures_section.tables[1].rows == [["singular", (X[:, 2] > 0.9).sum()]]
        and len(draw(failures_section).figures) == 2
    )


def test_a_diagonal_band_that_no_single_parameter_shows_is_found():
    failures_section = build_section(abs(X[:, 1] - X[:, 3]) < 0.06)
    assert "depend on the parameters" in failures_section.text
    assert {row[0] for row in failures_section.tables[0].rows[:2]} == {"b", "d"}


def test_random_failures_are_not_given_a_place():
    rng = np.random.default_rng(1)
    assert all(
        "no dependence" in build_section(rng.random(300) < share).text for share in (0.01, 0.05, 0.3, 0.8)
    )
