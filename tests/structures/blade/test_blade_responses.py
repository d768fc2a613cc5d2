"""How the blade's responses follow its parameters, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.interpolate import Akima1DInterpolator

from eigentwin.structures.blade.sections import MASS_PROFILE, STIFFNESS_PROFILES
from eigentwin.structures.blade.settings import BladeSettings


def test_nominal_is_the_files_blade_and_absent_parameters_stay_nominal(blade_20m):
    without_discrepancies = (
        BladeSettings(file=blade_20m.settings.file, discrepancies=False)
        .build(["UD_E11_1"])
        .solve(np.array([[1.0], [1.1]]))
    )
    assert_allclose(without_discrepancies["free_hz"][:1], blade_20m.nominal["free_hz"], rtol=1e-10)
    assert_allclose(
        without_discrepancies["clamped_hz"][1:],
        blade_20m.solve(UD_E11_1=1.1, model_error=0.1)["clamped_hz"],
        rtol=1e-10,
    )


def test_results_do_not_depend_on_batching(blade_15mw):
    x = blade_15mw.sample(70)
    batch = blade_15mw.simulator.solve(x)
    assert batch.ok.all()
    assert batch["free_shapes"].shape == (70, 10, 51, 6)
    assert batch["free_shapes"].dtype == np.float32
    for rows in ([0], [69], [40, 3, 33]):
        for name, values in blade_15mw.simulator.solve(x[rows]).items():
            assert_array_equal(values, batch[name][rows])


def test_shapes_are_smooth_in_a_division_point(blade_20m):
    x = np.vstack(
        [blade_20m.make_row(spar_cap_ss_position_2=shift) for shift in np.linspace(-0.02, 0.02, 21)]
    )
    shapes = blade_20m.simulator.solve(x)["clamped_shapes"][:, :5].astype(float)
    assert abs(np.diff(shapes, 3, axis=0)).max() < 0.005 * abs(np.diff(shapes, axis=0)).max()


def test_blade_wide_factors(blade_20m):
    responses = blade_20m.solve(mass_factor=1.05, stiffness_factor=0.92)
    assert_allclose(responses["free_hz"], blade_20m.nominal["free_hz"] * np.sqrt(0.92 / 1.05), rtol=1e-10)
    assert_allclose(responses["mass_kg"], 1.05 * blade_20m.nominal["mass_kg"])
    assert_allclose(responses["clamped_shapes"], blade_20m.nominal["clamped_shapes"], atol=1e-4)


def test_root_flexibility_softens_only_the_clamped_test(blade_20m):
    for name, mode in (("root_flexibility_flap", 0), ("root_flexibility_edge", 1)):
        responses = blade_20m.solve(**{name: 0.04})
        softening = (blade_20m.nominal["clamped_hz"][0, mode] / responses["clamped_hz"][0, mode]) ** 2 - 1
        assert softening == pytest.approx(0.04, rel=0.1)
        assert_array_equal(responses["free_hz"], blade_20m.nominal["free_hz"])
    root = blade_20m.solve(root_flexibility_torsion=0.04)["clamped_shapes"][0, :, 0]
    assert root[:, 5].all()
    assert not root[:, :5].any()


def test_test_masses_lower_frequencies_as_rayleigh_says_and_are_not_weighed(blade_20m):
    responses = blade_20m.solve(sling_mass_1=0.2)
    weights = np.array([blade_20m.simulator.locate({"span": 0.7}, axis) for axis in "xyz"])
    motion = np.einsum("anj,mnj->ma", weights, blade_20m.nominal["free_shapes"][0])
    expected = 0.1 * (motion**2).sum(axis=1) / blade_20m.nominal["mass_kg"]
    assert_allclose(
        1 - responses["free_hz"][0] / blade_20m.nominal["free_hz"][0], expected, atol=0.04 * expected.max()
    )
    assert_array_equal(responses["clamped_hz"], blade_20m.nominal["clamped_hz"])
    responses = blade_20m.solve(sensor_mass=5.0)
    assert (responses["clamped_hz"] < blade_20m.nominal["clamped_hz"]).all()
    for name in ("mass_kg", "centre_of_gravity_m"):
        assert responses[name] == blade_20m.nominal[name]


def test_profiles_carry_the_model_error_and_add_up_to_the_weighing(blade_20m):
    x = np.vstack(
        [blade_20m.make_row(), blade_20m.make_row(error_flap_2=0.05, error_mass_0=0.02, sensor_mass=5.0)]
    )
    profiles = blade_20m.simulator.profiles(x)
    responses = blade_20m.simulator.solve(x)
    span = profiles["mass_kg_per_m"].position
    changes = [np.log(profile.values[1] / profile.values[0]) for profile in profiles.values()]
    expected = [0.02 + 0 * span, 0.05 * np.sqrt(2) * np.cos(2 * np.pi * span), 0 * span, 0 * span]
    assert_allclose(changes, expected, atol=1e-12)
    masses = profiles["mass_kg_per_m"].values * blade_20m.simulator.tests.beam.lengths
    assert_allclose(masses.sum(axis=1), responses["mass_kg"])
    assert_allclose(masses @ (20 * span) / masses.sum(axis=1), responses["centre_of_gravity_m"], rtol=3e-4)
    weights = [
        prior.normal[1] for name, prior in blade_20m.space.priors.items() if name.startswith("error_flap")
    ]
    assert np.linalg.norm(weights) == pytest.approx(1, abs=1e-3)


def test_the_tip_error_decays_over_one_chord(blade_20m):
    x = np.vstack([blade_20m.make_row(), blade_20m.make_row(error_tip_mass_0=0.5)])
    profile = blade_20m.simulator.profiles(x)["mass_kg_per_m"]
    log_factors = np.log(profile.values[1] / profile.values[0])
    decay_lengths = (1 - profile.position[-4:]) / np.log(0.5 / log_factors[-4:])
    assert_allclose(decay_lengths, decay_lengths[0])
    chord = blade_20m.simulator.shape.compute_chord(1 - decay_lengths[:1])[0]
    assert 20 * decay_lengths[0] == pytest.approx(chord, rel=0.3)
    assert abs(log_factors[profile.position < 0.85]).max() < 1e-3


def test_a_uniform_defect_scales_frequencies_and_mass_in_closed_form(blade_20m):
    factors = dict.fromkeys(STIFFNESS_PROFILES, np.full((1, 50), 0.6)) | {MASS_PROFILE: np.full((1, 50), 1.2)}
    responses = blade_20m.simulator.solve_with_defects(blade_20m.make_row(), factors)
    assert_allclose(responses["clamped_hz"], blade_20m.nominal["clamped_hz"] * np.sqrt(0.6 / 1.2), rtol=1e-9)
    assert_allclose(responses["mass_kg"], 1.2 * blade_20m.nominal["mass_kg"])


def test_splines(blade_20m):
    curves = blade_20m.simulator.splines(
        blade_20m.make_row(UD_E11_1=1.1, UD_E11_4=0.95, trailing_ss_edge_3=0.01)
    )
    for name, nodes in (("UD_E11", [1, 1.1, 1, 1, 0.95]), ("trailing_ss_edge", [0, 0, 0, 0.01, 0])):
        expected = Akima1DInterpolator(np.linspace(0, 1, 5), nodes)(curves[name].position)
        assert_allclose(curves[name].values[0], expected, atol=1e-14)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ({"UD_density_2": -1.0}, "density or modulus"),
        ({"Triax_E11_0": np.nan}, "density or modulus"),
        ({"Biax45_nu12_1": 2.0}, "Poisson"),
        ({"sensor_mass": -1.0}, "negative"),
        ({"error_flap_1": np.inf}, "positive definite"),
    ],
)
def test_an_unphysical_row_fails_alone(blade_20m, values, reason):
    responses = blade_20m.simulator.solve(np.vstack([blade_20m.make_row(**values), blade_20m.make_row()]))
    assert reason in responses.status[0]
    assert all(np.isnan(values[0]).all() for values in responses.values())
    assert_array_equal(responses["free_hz"][1:], blade_20m.nominal["free_hz"])


def test_figures_draw(blade_20m, tmp_path):
    for figure in blade_20m.simulator.figures().values():
        figure.savefig(tmp_path / "figure.svg")
        assert all(axes.has_data() for axes in figure.axes)
