import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin import load_study
from eigentwin.mechanics.shells import Until
from eigentwin.platform.errors import InputError
from eigentwin.platform.protocols import Responses
from eigentwin.structures.column import paths
from eigentwin.structures.column.model import Y
from eigentwin.testing.shells.structures import build_column

PLY = {"e1_pa": 23.9e9, "e2_pa": 12.7e9, "g12_pa": 4.04e9, "nu12": 0.367, "g13_pa": 3e9, "g23_pa": 2.9e9}
STEEL = {"e1_pa": 2e11, "e2_pa": 2e11, "g12_pa": 2e11 / 2.6, "nu12": 0.3, "g13_pa": 7.7e10, "g23_pa": 7.7e10}


def load_paper_study(**simulator):
    """Its rows are length, bow and wave."""
    return load_study(
        "column-paper", overrides={f"simulator.{key}": value for key, value in simulator.items()}
    )


def make_wall(ply, thickness, angles=(0,)):
    return {"plies": [ply | {"thickness_m": thickness / len(angles), "angle_deg": angle} for angle in angles]}


@pytest.fixture(scope="module")
def sweep():
    return load_paper_study()


@pytest.mark.parametrize(
    ("length", "mode", "published"),
    [
        (2.28, "global", 163_892),
        (2.28, "local", 169_752),
        (2.85, "global", 106_013),
        (3.42, "global", 74_040),
    ],
)
def test_buckling_loads_are_the_published_ones(sweep, length, mode, published):
    assert getattr(sweep.simulator.column(length), f"{mode}_mode").load == pytest.approx(published, rel=0.01)


def test_inspect_shows_the_loads_at_the_critical_length():
    study = load_study("column")
    summary = study.simulator.summary(study.nominal)
    assert_allclose([summary["global_load_n"], summary["local_load_n"]], [163_892, 169_752], rtol=0.01)


@pytest.mark.parametrize("length", [1.9, 2.23, 2.231, 3.42])
def test_the_modes_are_pure_eigenvectors_even_where_their_loads_meet(length):
    column = load_paper_study(solver="full").simulator.column(length)
    factors = column.shell.buckling(column.compressed, 9 if length < 2 else 3).factors
    for mode in (column.global_mode, column.local_mode):
        assert abs(factors / mode.load - 1).min() < 2e-3
    assert column.local_mode.load < 1.001 * factors[1]
    assert column.compute_rigid_fraction(column.global_mode.shape) > 0.99
    assert column.compute_rigid_fraction(column.local_mode.shape) < 0.1


def test_another_section_buckles_at_eulers_load():
    """An I of steel, 100 mm wide and 200 mm deep. Its twisting mode lies below the local one."""
    study = load_paper_study(
        width_m=0.1, depth_m=0.2, flange=make_wall(STEEL, 8e-3), web=make_wall(STEEL, 5e-3), solver="full"
    )
    column = study.simulator.column(4.0)
    inertia = 2 * 8e-3 * 0.1**3 / 12 + 0.2 * 5e-3**3 / 12
    assert column.global_mode.load == pytest.approx(np.pi**2 * 2e11 * inertia / 4.0**2, rel=0.01)
    # The web's edges are held more than simply, and less than fully: its coefficient lies from 4 to 6.97.
    plate = np.pi**2 * 2e11 / (12 * 0.91) * (5e-3 / 0.2) ** 2 * (2 * 0.1 * 8e-3 + 0.2 * 5e-3)
    assert 4 < column.local_mode.load / plate < 6.97 * 1.2


def test_a_column_that_twists_first_is_a_failed_row():
    """With a web much narrower than its flanges, it is weaker about the other axis."""
    for solver in ("mirrored", "full"):
        status = load_paper_study(depth_m=0.06, solver=solver).solve([2.28, 5e-4, 5e-4]).status[0]
        assert "before the peak" in status or "above the peak" in status


def test_the_deflection_under_the_test_load_is_southwells(sweep):
    responses = sweep.solve([3.42, 5e-4, 1e-5])
    assert responses["load_n"][0] == pytest.approx(0.3 * responses["global_load_n"][0])
    assert responses["midspan_m"][0] == pytest.approx(5e-4 * 0.3 / 0.7, rel=0.01)
    axial = 2 * 0.152 * (163370e3 - 31996e3**2 / 87165e3) + 0.14565 * (158176e3 - 32038e3**2 / 88103e3)
    assert responses["shortening_m"][0] == pytest.approx(responses["load_n"][0] * 3.42 / axial, rel=0.01)
    assert load_paper_study(service_load_n=5e4).solve([3.42, 5e-4, 1e-5])["load_n"][0] == pytest.approx(1.5e4)


def test_reduced_and_mirrored_paths_are_the_full_models(sweep):
    x = np.array([[1.368, 1e-4, 5e-5], [2.052, 5e-5, 2e-4], [2.052, 2e-4, 1e-5]])
    full, mirrored, reduced = (
        study.solve(x)
        for study in (load_paper_study(solver="full"), load_paper_study(solver="mirrored"), sweep)
    )
    assert reduced["reduced"].all()
    for name in ("peak_load_n", "final_load_n"):
        assert_allclose(mirrored[name], full[name], rtol=3e-4)
        assert_allclose(reduced[name], full[name], rtol=3e-3)
    assert_allclose(reduced["flange_m"], full["flange_m"], atol=1e-6)


def test_a_poor_reduced_model_hands_the_row_to_the_shell_model(monkeypatch):
    monkeypatch.setattr(paths, "BASIS_SIZE", 6)
    x = [1.368, 1e-4, 5e-5]
    responses = load_paper_study().solve(x)
    assert not responses["reduced"][0]
    assert responses["peak_load_n"][0] == load_paper_study(solver="mirrored").solve(x)["peak_load_n"][0]


def test_results_do_not_depend_on_batching(sweep):
    x = np.array([[2.28, 1e-4, 1e-4], [2.5, 5e-5, 2e-4], [2.28, 2e-4, 5e-5]])
    batched = sweep.solve(x)
    single = load_paper_study().solve(x[2])
    for name in batched:
        assert_array_equal(batched[name][2], single[name][0])


def test_a_nearly_perfect_column_snaps_back_and_ends_at_the_set_shortening(sweep):
    responses = paths.solve_shell_response(
        sweep.simulator.column(2.28), (1e-5, 1e-5), 1.0, sweep.simulator.loading
    )
    assert np.diff(responses.shortenings).min() < 0
    assert responses.shortenings[-1] == pytest.approx(6.35e-3)
    assert 0.99 < responses.loads.max() / 164_130 < 1


@settings(max_examples=3)
@given(st.floats(1.2, 3.4), st.floats(1e-4, 2e-3), st.floats(0.8, 1.25))
def test_loads_scale_with_stiffness_and_a_mirrored_column_behaves_alike(length, ratio, factor):
    study = load_study("column")
    responses = study.solve(
        [[length, ratio, 3e-4, 1, 1, 0.3], [length, -ratio, -3e-4, factor, factor, 0.3 * factor]]
    )
    assert responses["peak_load_n"][1] == pytest.approx(factor * responses["peak_load_n"][0], rel=1e-3)
    assert responses["midspan_m"][1] == pytest.approx(-responses["midspan_m"][0], rel=1e-4)


def test_walls_with_twist_coupling_are_meshed_whole():
    angled = make_wall(PLY, 6.35e-3, (30, -30, -30, 30))
    simulator = load_paper_study(flange=angled, web=make_wall(PLY, 7.14e-3, (0, 90, 0))).simulator
    assert not simulator.mirrored
    column = simulator.column(2.28)
    assert column.global_mode.shape[column.layout.junction, Y] == pytest.approx(1, abs=0.01)
    assert load_paper_study(flange=make_wall(PLY, 6.35e-3, (0, 90, 0))).simulator.mirrored


def test_the_label_is_the_papers_and_a_failed_row_has_none(sweep):
    loads = {"peak_load_n": [90, 90, 101, 90], "final_load_n": [76, 77, 50, np.nan]}
    arrays = {
        name: np.array(v, float)
        for name, v in (loads | {"global_load_n": [100] * 4, "local_load_n": [120] * 4}).items()
    }
    derived = sweep.compute_quantities(np.tile(sweep.space.nominal, (4, 1)), Responses(arrays, ["ok"] * 4))
    assert derived["sensitive"].tolist() == [1, 0, 0, -1]


def test_a_path_that_does_not_reach_its_end_fails():
    assert (
        "left the range"
        in load_paper_study(solver="mirrored", shortening_m=0.05).solve([1.14, 5e-4, 5e-4]).status[0]
    )
    early = load_study("column", overrides={"simulator.shortening_m": 1e-3})
    assert "still rises" in early.solve(early.space.nominal).status[0]
    assert "a length from" in early.solve([-1, 0, 0, 1, 1, 0.3]).status[0]


def test_the_sweep_is_the_papers_and_its_groups_are_bands_of_length(sweep):
    x = sweep.settings.design.rows(sweep.space, 0, sweep.rows)[0]
    assert len(np.unique(x, axis=0)) == 3775
    assert_allclose(x[::25, 0], 2.28 * np.linspace(0.5, 1.5, 151))
    groups = sweep.assign_groups(x, np.arange(len(x)))
    assert (np.diff(groups) >= 0).all()
    assert (np.ptp(groups.reshape(151, 25), axis=1) == 0).all()


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"parameters.length_m": {"uniform": [1140, 3420]}}, "in metres"),
        ({"parameters.load_share": {"fixed": 30}}, "load_share"),
        ({"simulator.flange": {"a_n_per_m": [1, 0, 1, 1]}}, "either plies"),
        ({"simulator.web": make_wall(PLY | {"e1_pa": 23.9}, 5e-3)}, "e1_pa"),
        ({"simulator.elements_across": 5}, "elements_across"),
    ],
)
def test_impossible_columns_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        load_study("column", overrides=overrides)


def test_the_report_has_loads_paths_and_shapes():
    figures = load_study("column", overrides={"parameters.length_m": {"fixed": 2.28}}).simulator.figures()
    loads, curves, shapes = figures.values()
    assert loads.axes[0].lines[0].get_ydata() == pytest.approx(164.1, rel=0.01)
    assert (len(curves.axes[0].lines), len(shapes.axes)) == (2, 3)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed")
def test_the_sweeps_peak_is_calculixs():
    study = load_paper_study(flange=make_wall(PLY, 6.35e-3), web=make_wall(PLY, 7.14e-3))
    deck, _, pin = build_column(2.052, 60, 4, 5e-4, 2e-4)
    reference_loads = deck.solve_path(Until(pin, 0, 3e-3), 20)[1]
    assert reference_loads.argmax() < len(reference_loads) - 1
    assert study.solve([2.052, 5e-4, 2e-4])["peak_load_n"][0] == pytest.approx(
        reference_loads.max(), rel=0.03
    )


@pytest.mark.slow
def test_the_peak_load_is_learnt_and_a_stored_model_predicts_from_a_file(fit_in_process, tmp_path):
    from eigentwin.platform.method import Services
    from eigentwin.platform.model import Model

    overrides = {
        "design.samples": 128,
        "parameters.length_m": {"uniform": [2.2, 2.6]},
        "simulator.elements_along": 40,
    }
    model, test = fit_in_process(load_study("column", overrides=overrides))
    assert model.method.evaluate(test, Services()).metrics["median_error_peak_load_n"] < 0.03
    study = model.study
    study.instrument.record(study.measure(study.nominal), tmp_path / "profile.csv")
    model.save(tmp_path / "model")
    (result,) = Model.load(tmp_path / "model").predict(tmp_path / "profile.csv")["results"]
    assert result["parameters"]["peak_load_n"]["median"] == pytest.approx(
        study.nominal["peak_load_n"][0], rel=0.03
    )
