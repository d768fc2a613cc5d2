"""The shear frame against closed forms, its table, and the measured four-storey example."""

from pathlib import Path

import four_storey_reference
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin import InputError, load_study
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.structures.frame.simulator import Frame
from eigentwin.structures.frame.storeys import Storeys, read_storeys


def solve_modes(mass, stiffness):
    frame = Frame(Storeys(np.array(mass), np.array(stiffness)), len(mass), ParameterSpace({}))
    solved = frame.solve(np.empty((1, 0)))
    return solved["sway_hz"][0], solved["sway_shapes"][0]


@pytest.mark.parametrize("count", [1, 2, 7, 60])
def test_equal_storeys_have_the_modes_of_a_uniform_chain(count):
    hz, shapes = solve_modes([3.0] * count, [1200.0] * count)
    angle = (2 * np.arange(count) + 1) * np.pi / (2 * count + 1)
    assert_allclose(2 * np.pi * hz, 2 * 20 * np.sin(angle / 2), rtol=1e-10)
    exact = np.sin(np.outer(angle, np.arange(1, count + 1))) * 2 / np.sqrt(3 * (2 * count + 1))
    assert_allclose(shapes, exact * np.sign(exact[:, -1:]), atol=1e-9)


def test_a_lower_storey_of_twice_the_mass_and_stiffness():
    hz, shapes = solve_modes([2.0, 1.0], [2.0, 1.0])
    assert_allclose((2 * np.pi * hz) ** 2, [0.5, 2])
    assert_allclose(shapes / shapes[:, 1:], [[0.5, 1], [-1, 1]])


@given(st.lists(st.tuples(st.floats(0.1, 10), st.floats(0.1, 10)), min_size=1, max_size=12))
def test_any_frame_obeys_dunkerleys_sum_and_has_orthonormal_modes(storeys):
    mass, stiffness = np.transpose(storeys)
    hz, shapes = solve_modes(mass, stiffness)
    assert np.sum((2 * np.pi * hz) ** -2) == pytest.approx(mass @ np.cumsum(1 / stiffness))
    assert_allclose(shapes * mass @ shapes.T, np.eye(len(mass)), atol=1e-9)


def test_the_example_has_the_published_nominal_frequencies():
    assert_allclose(
        load_study(four_storey_reference.STUDY).nominal["sway_hz"][0], [0.989, 2.848, 4.363, 5.352], atol=1e-3
    )


def test_factors_scale_their_own_storey_and_are_exported(tmp_path):
    study = load_study("frame", {"parameters.mass_3": {"uniform": [0.5, 2]}})
    x = np.array([[1, 0.5, 1, 2]])
    expected = [52000, 50000, 76000], [9e7, 3.75e7, 5e7]
    assert_allclose(study.solve(x)["sway_hz"][0], solve_modes(*expected)[0])
    study.simulator.export(study.space.expand(x)[0], tmp_path / "updated.csv")
    assert_allclose(read_storeys(tmp_path / "updated.csv"), expected)
    assert not study.solve([1, -1, 1, 1]).ok[0]


def test_a_table_may_start_at_the_roof_and_have_any_units(tmp_path):
    (path := tmp_path / "a.csv").write_text(
        "Block B\nLevel;Mass (t);Stiffness [kN/mm]\n2;1,5;30\n1;2,25;40\n"
    )
    assert_allclose(read_storeys(path), [[2250, 1500], [4e7, 3e7]])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("storey,mass,stiffness_n_per_m\n1,1,1", "no unit"),
        ("storey,mass_kg,stiffness [kg]\n1,1,1", "does not convert"),
        ("mass_kg,stiffness_n_per_m\n1,1", "lacks storey"),
        ("storey,mass_kg,stiffness_n_per_m\n1,1,1\n3,1,1", "each once"),
        ("storey,mass_kg,stiffness_n_per_m\n1,1,1\n2,1,", "line 3.*positive"),
    ],
)
def test_a_doubtful_table_is_rejected(tmp_path, text, message):
    (path := tmp_path / "a.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_storeys(path)


@pytest.mark.slow
def test_the_how_to_on_the_measured_frame(reference_data, run_cli, ray_session, fit_in_process, tmp_path):
    from eigentwin import load_model

    measured = reference_data / four_storey_reference.MEASURED
    size_overrides = ["--set", "design.samples=2000", "--set", "method.training.epochs=3"]
    assert run_cli(
        tmp_path, "run", four_storey_reference.STUDY, *size_overrides, "--json", RAY_ADDRESS=ray_session
    ).json_output["promoted"]
    table = np.loadtxt(measured, delimiter=",", skiprows=1)[:, 1:]
    model = load_model("four-storey", tmp_path / "eigentwin-workspace")
    assert_allclose(
        model.readings(measured), model.readings(four_storey_reference.select_lowest_modes(table, 4))
    )
    held_out = four_storey_reference.predict_held_out_modes(model, table).values()
    assert np.mean([summary["low"] < value < summary["high"] for summary, value in held_out]) >= 0.8
    fast_overrides = {"design.samples": 2000, "method.training.epochs": 3}
    normal_model = fit_in_process(
        load_study(four_storey_reference.STUDY, fast_overrides | four_storey_reference.NORMAL_ERRORS)
    )[0]
    for mode_count in (4, 2):
        offsets, ratios = four_storey_reference.compare_with_metropolis(normal_model, table, mode_count)
        assert np.abs(offsets).max() < 0.2
        assert_allclose(ratios, 1, atol=0.15)

    Path(tmp_path / "two.csv").write_text("".join(measured.read_text().splitlines(keepends=True)[:3]))
    line = "predict", "four-storey", "two.csv", "--refine", "--resimulate", "--json"
    (result,) = run_cli(tmp_path, *line).json_output["results"]
    assert result["fits_model"]
    assert result["refinement"]["converged"]
    (default,) = model.predict(tmp_path / "two.csv")["results"]
    for name, summary in result["parameters"].items():
        assert summary["median"] == pytest.approx(
            default["parameters"][name]["median"], abs=0.3 * summary["std"]
        )
    (normal,) = normal_model.predict(tmp_path / "two.csv", refine=True, resimulate=True)["results"]
    assert normal["fits_model"]
    exact = four_storey_reference.run_metropolis(table[:2], normal_model.study.settings.measurement.noise)
    means = [summary["mean"] for summary in normal["parameters"].values()]
    assert np.abs((means - exact.mean(axis=0)) / exact.std(axis=0)).max() < 0.2
    # Two modes leave few readings from which to infer the model error's size, which widens the prediction.
    for prediction, max_ratio in ((normal, 1.2), (result, 1.5)):
        for mode in (3, 4):
            predicted = prediction["readings"][f"frequency of sway mode {mode}"]
            assert predicted["measured"] is None
            assert predicted["low"] < table[mode - 1, 0] < predicted["high"] < max_ratio * predicted["low"]
