from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigentwin import load_study
from eigentwin.jobs.stages.cases import check
from eigentwin.mechanics.shells import Shell, Spin
from eigentwin.platform.designs import assign_splits
from eigentwin.platform.errors import InputError
from eigentwin.platform.method import Services
from eigentwin.structures.rotor.growth import solve_damage
from eigentwin.structures.rotor.scatter import perturb_frequencies
from eigentwin.structures.rotor.settings import RotorSettings
from eigentwin.testing.shells.problems import SPINNING_ANNULUS

COARSE = {"rings": 8, "sectors": 32, "modes": 11}
SMALL = {f"simulator.{key}": value for key, value in COARSE.items()} | {"measurement.max_hz": 300}
IMPACT = {"load": 16e3, "radius": 0.165, "angle": 45.0}


@pytest.fixture(scope="module")
def rotor():
    return RotorSettings(**COARSE).build([])


@pytest.mark.parametrize("speed", SPINNING_ANNULUS)
def test_frequencies_at_rest_and_spinning_match_a_ritz_solution(speed):
    """A thin isotropic annulus of unit radius, bending stiffness and areal mass; 0 to 3 nodal diameters."""
    thickness = 1e-3
    modulus = 12 * 0.91 / thickness**3
    ply = {"e1": modulus, "e2": modulus, "g12": modulus / 2.6, "nu12": 0.3, "nu23": 0.3, "density": 1e3}
    disc = {"outer_radius_m": 1, "bore_radius_m": 0.1, "thickness_m": thickness, "ply": ply, "modes": 9}
    settings = RotorSettings(**disc, rings=14, sectors=48, test_speed_rpm=speed * 30 / np.pi)
    responses = settings.build([]).simulate_scenario({"load": 0})
    diameters = abs(np.fft.rfft(responses["modes_shapes"][0, :, -1])).argmax(axis=1).tolist()
    frequencies_hz = responses["modes_hz"][0, [diameters.index(count) for count in range(4)]]
    assert_allclose(2 * np.pi * frequencies_hz, SPINNING_ANNULUS[speed], rtol=0.012)


@given(st.floats(0.03, 0.25), st.floats(-360, 360))
def test_the_pad_balances_the_punch(rotor, radius, angle):
    mesh = rotor.disc.mesh
    forces = rotor.disc.build_indentation_loads(mesh, radius, angle)[:, 2]
    assert_allclose([forces.sum(), *forces @ mesh.nodes[:, :2]], 0, atol=1e-10)


def test_the_punch_bends_the_disc_as_it_would_an_infinite_plate():
    ply = {"e1": 25e9, "e2": 25e9, "g12": 25e9 / 2.6, "nu12": 0.3, "nu23": 0.3}
    disc = RotorSettings(rings=44, sectors=160, ply=ply, pad_m=0.03).build([]).disc
    centre = disc.mesh.centres[22 * 160]
    loads = disc.build_indentation_loads(
        disc.mesh, np.hypot(*centre[:2]), np.degrees(np.arctan2(centre[1], centre[0]))
    )
    moments = (
        Shell(disc.mesh, disc.build_laminate({}).section(), disc.held).solve(loads).resultants[22 * 160, 3:5]
    )
    assert_allclose(abs(moments), 1.3 / (4 * np.pi) * np.log(0.03 / 0.015), rtol=0.04)


def test_damage_starts_under_the_punch_grows_and_never_heals(rotor):
    responses = rotor.simulate_scenario(IMPACT)
    new = rotor.simulate_scenario({"load": 0})
    ring, sector = np.unravel_index(responses["matrix_damage"][0].argmax(), (8, 32))
    assert abs(rotor.disc.compute_radii()[ring : ring + 2].mean() - 0.165) < 0.03
    assert sector in (3, 4)
    assert (np.diff(responses["matrix_damage"], axis=0) >= 0).all()
    assert (np.diff(responses["stiffness_loss"]) > 0).all()
    assert (np.diff(np.r_[new["modes_hz"][:1], responses["modes_hz"]], axis=0) < 0).all()
    assert not new["matrix_damage"].any()
    assert not rotor.simulate_scenario(IMPACT | {"load": 1.0})[
        "fibre_damage"
    ].any()  # spinning breaks no fibre


def test_each_state_is_in_equilibrium_and_has_the_modes_of_a_full_solve(rotor):
    disc = rotor.disc
    plies = disc.build_plies({})
    intact = Shell(disc.mesh, plies.compute_section(plies.create_intact_state(256)), disc.held)
    retention = rotor.solve_load_history(intact, plies, IMPACT)
    shell = Shell(disc.mesh, plies.compute_section(retention[8]), disc.held)
    strains = shell.spinning(Spin(np.sqrt(0.76) * 15_000 * np.pi / 30)).strains
    assert_allclose(plies.update_state(retention[7], strains), retention[8], atol=5e-4)
    assert_allclose(
        rotor.simulate_scenario(IMPACT)["modes_hz"][8, :9], shell.modes(9).frequencies_hz, rtol=2e-4
    )


def test_fibres_fail_under_the_load_that_a_wholly_cracked_matrix_sheds():
    disc = RotorSettings(**COARSE, ply={"yt": 1.0, "yc": 1.0, "s": 1.0, "xt": 350e6}).build([]).disc
    plies = disc.build_plies({})
    new = plies.create_intact_state(len(disc.mesh.quads))
    intact = Shell(disc.mesh, plies.compute_section(new), disc.held)
    spun = intact.spinning(Spin(1500.0))
    retention, _ = solve_damage(intact, plies, new, spun.loads, spun.displacements)
    strains = Shell(disc.mesh, plies.compute_section(retention), disc.held).solve(spun.loads).strains
    assert_allclose(retention, plies.update_state(new, strains), atol=1e-3)
    assert (plies.update_state(new, spun.strains)[..., 1] == 1).all() and retention[..., 1].min() < 0.99


def test_turning_the_damage_turns_the_shapes(rotor):
    original = rotor.simulate_scenario(IMPACT)
    rotated = rotor.simulate_scenario(IMPACT | {"angle": 90.0})
    assert_allclose(original["modes_hz"], rotated["modes_hz"], rtol=1e-5)
    moved = np.roll(original["modes_shapes"], 9, axis=-1)
    assert_allclose(abs(moved[0]), abs(rotated["modes_shapes"][0]), atol=0.02)


def test_a_model_error_splits_no_pair(rotor):
    new = rotor.simulate_scenario({"load": 0})
    hz = perturb_frequencies(new["modes_hz"], new["modes_shapes"], 0.01, np.random.default_rng(0))
    pairs = np.isclose(np.diff(new["modes_hz"][0]), 0, atol=1e-6)
    assert pairs.sum() == 4
    assert_allclose(np.diff(hz)[:, pairs], 0, atol=1e-4)
    assert 0.002 < (hz / new["modes_hz"]).std() < 0.012


def test_a_test_while_spinning_stiffens_every_mode(rotor):
    spun = (
        RotorSettings(**COARSE, test_speed_rpm=3000, spins_percent=[51]).build([]).simulate_scenario(IMPACT)
    )
    assert (spun["modes_hz"][0] > rotor.simulate_scenario(IMPACT)["modes_hz"][0] + 1).all()


def test_the_study_has_the_papers_states_labels_and_groups():
    study = load_study("rotor", SMALL)
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    labels = study.flatten_states(study.settings.simulator.derive(study.get_parameter_values(x), None))
    counts = {name: np.bincount(labels[name] + 1).tolist() for name in study.settings.simulator.labels()}
    assert counts == {
        "damaged": [0, 180, 720],
        "RAD": [180, 360, 360],
        "ANG": [180, 240, 240, 240],
        "MAGN": [180, 360, 360],
        "DAM": [180, 216, 288, 216],
    }
    groups = study.assign_groups(x, np.arange(90))
    assert len({(group, *row[:2]) for group, row in zip(groups, x, strict=True)}) == len(set(groups)) == 30
    assert len(set(assign_splits(groups))) == 3
    responses = study.solve(x[40:42], seeds[40:42])
    spectra = study.measure(responses)["spectrum"]
    assert (spectra.shape, spectra.dtype) == ((20, 4, 1500), np.float64)
    assert study.build_cases(x[40:42], responses).quantities["DAM"].tolist() == 2 * (
        [0] * 3 + [1] * 4 + [2] * 3
    )


def test_with_damage_switched_off_every_label_scores_chance():
    overrides = {"simulator.damage": False, "method.members": ["discriminant"], "measurement.step_hz": 2}
    study = load_study("rotor", SMALL | overrides)
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    from eigentwin.methods.classification.evaluation import evaluate

    metrics = evaluate(
        study.settings.method, study, study.build_cases(x, study.solve(x, seeds)), Services()
    ).metrics
    for label in study.settings.simulator.labels():
        assert metrics[f"accuracy_{label}_low"] <= metrics[f"chance_{label}"]
    assert not study.settings.method.gates()["skill_low"].passes(metrics["skill_low"])


@pytest.mark.parametrize(
    "name", ["rotor-paper", "rotor-scatter", Path(__file__).parents[3] / "examples" / "rotor-updating.yaml"]
)
def test_the_variants_are_accepted(name):
    study = load_study(name, SMALL)
    check(study)
    assert study.solve(study.sample(1)).ok.all()


def test_the_report_has_maps_and_spectra(rotor):
    assert [len(figure.axes) for figure in rotor.figures().values()] == [4, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"parameters.radius": {"uniform": [0.1, 0.3]}}, "parameters.radius: it ranges"),
        ({"parameters.e1": {"normal": [1, 0.3]}}, "parameters.e1"),
        ({"parameters.loaded": {"uniform": [0, 1]}}, "0 or 1"),
        ({"simulator.test_speed_rpm": 12_000}, "would grow the damage"),
        ({"simulator.spins_percent": [60, 50]}, "rising order"),
        ({"measurement.max_hz": 1000}, "solve for more modes"),
        ({"measurement.drive.position.radius": 0.2}, "add 0.8 to simulator.stations"),
        ({"method": {"kind": "updating"}}, "cannot infer listed values"),
        ({"method.compare": ["papr"]}, "Did you mean 'paper'"),
        ({"parameters.radius": {"fixed": 0.1}, "parameters.load": {"values": [0, 8000]}}, "too few"),
    ],
)
def test_impossible_studies_are_rejected(overrides, message):
    with pytest.raises(InputError, match=message):
        check(load_study("rotor", SMALL | overrides))
