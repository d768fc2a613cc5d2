"""Every layer of a tube has its closed-form mass, or the file is rejected with the layer's name."""

import numpy as np
import pytest

from eigentwin.platform.errors import InputError
from eigentwin.structures.blade.settings import BladeSettings, get_packaged_turbine

DENSITY = 1900
LENGTH = 10
SKIN_THICKNESS = 0.005


def make_curve(value):
    """Return a constant curve, or the curve of a (grid, values) pair."""
    grid, values = value if isinstance(value, tuple) else ([0, 1], [value, value])
    return {"grid": grid, "values": values}


def add_layer(turbine, start, end, thickness, **keys):
    curves = {"start_nd_arc": start, "end_nd_arc": end, "thickness": thickness}
    layer = {name: make_curve(value) for name, value in curves.items()}
    turbine["components"]["blade"]["structure"]["layers"].append(
        layer | {"name": "cap", "material": "glass"} | keys
    )


def add_web(turbine, start, end):
    web = {"name": "web", "start_nd_arc": make_curve(start), "end_nd_arc": make_curve(end)}
    turbine["components"]["blade"]["structure"]["webs"] = [web]


def compute_ring_mass(outer_depth, thickness):
    return DENSITY * LENGTH * np.pi * thickness * (1 - 2 * outer_depth - thickness)


SKIN_MASS = compute_ring_mass(0, SKIN_THICKNESS)


@pytest.mark.parametrize(
    ("start", "end", "thickness", "message"),
    [
        (1, 1, 0.005, "start_nd_arc is 1 and end_nd_arc is 1 .* no width"),
        (0.3, 0.3, 0.02, "no width"),
        (1, 0, 0.005, "no width"),
        (0.3, 0.2, 0.02, "start_nd_arc is 0.3 and end_nd_arc is 0.2 .* Swap"),
        (0.25, ([0, 1], [0.35, 0.15]), 0.02, "Swap"),
        (0.3, 0.2, ([0.5, 0.505], [0.02, 0.02]), "Swap"),
        (20, 30, 0.02, "start_nd_arc is 20 .* per cent"),
        (0, 100, 0.005, "per cent"),
        (20, 20.5, 0.02, "per cent"),
        (0, 1.5, 0.02, "more than the whole perimeter"),
        (0.2, 0.3, 0.5, "0.5 m thick .* in metres"),
    ],
)
def test_a_layer_that_would_get_a_wrong_mass_is_rejected(tube, write_turbine, start, end, thickness, message):
    add_layer(tube, start, end, thickness)
    with pytest.raises(InputError, match=rf"tube\.yaml: .*layers\[cap\]: .*{message}"):
        BladeSettings(file=write_turbine(tube)).priors()


@pytest.mark.parametrize(
    ("feet", "arcs", "message"),
    [
        ((0.25, 0.25), (0, 1), r"webs\[web\].*no height"),
        ((25, 75), (0, 1), r"webs\[web\].*25 to 75"),
        ((0.25, 0.75), (1, 0), r"layers\[cap\].*Swap"),
        ((0.25, 0.75), (0, 100), r"layers\[cap\].*web's height"),
    ],
)
def test_a_web_that_would_get_a_wrong_mass_is_rejected(tube, write_turbine, feet, arcs, message):
    add_web(tube, *feet)
    add_layer(tube, *arcs, 0.01, web="web")
    with pytest.raises(InputError, match=message):
        BladeSettings(file=write_turbine(tube)).priors()


@pytest.mark.parametrize("key", ["rthick", "airfoil", "spanwise_position", "position"])
def test_a_percentage_in_the_shape_or_the_joint_is_rejected(tube, write_turbine, key):
    blade = tube["components"]["blade"]
    if key == "rthick":
        blade["outer_shape"]["rthick"] = make_curve(100)
    elif key == "airfoil":
        tube["airfoils"][0]["rthick"] = 100
    elif key == "spanwise_position":
        blade["outer_shape"]["airfoils"][1]["spanwise_position"] = 100
    else:
        blade["structure"]["joint"] = {"position": 100, "mass": 5}
    with pytest.raises(InputError, match=f"{key}.*: got 100"):
        BladeSettings(file=write_turbine(tube)).priors()


@pytest.mark.parametrize(
    ("start", "end", "thickness", "covered_fraction"),
    [
        pytest.param(0.95, 0.05, 0.02, 0.1, id="wraps"),
        pytest.param(0.55, 1.45, 0.02, 0.9, id="wraps-widely"),
        pytest.param(-0.05, 0.05, 0.02, 0.1, id="negative-start"),
        pytest.param(0.2, ([0, 0.5, 1], [0.3, 0.2, 0.2]), 0.02, 0.025, id="tapers-to-zero-width"),
        pytest.param(0.2, ([0, 0.9, 1], [0.3, 0.2, 0.199]), 0.02, 0.045, id="overlapped-at-the-tip"),
        pytest.param(0.3, 0.2, 0.0, 0, id="absent"),
        pytest.param(0, 1, ([0.5, 0.505], [0.02, 0.02]), 0.005, id="patch-between-midpoints"),
        pytest.param(0, 1, ([0.512, 0.516], [0.02, 0.02]), 0.004, id="patch-on-a-midpoint"),
        pytest.param(0.2, ([0.5, 0.502, 0.504], [0.2, 0.4, 0.2]), 0.02, 0.0004, id="patch-by-width"),
    ],
)
def test_a_valid_layer_has_its_mass(
    tube, write_turbine, build_blade, start, end, thickness, covered_fraction
):
    add_layer(tube, start, end, thickness)
    added_mass = build_blade(file=write_turbine(tube)).nominal["mass_kg"][0] - SKIN_MASS
    expected = covered_fraction * compute_ring_mass(SKIN_THICKNESS, 0.02)
    assert added_mass == pytest.approx(expected, rel=0.03, abs=1e-3 * SKIN_MASS)


def test_random_patches_add_their_volume_and_survive_an_export(tube, write_turbine, build_blade, tmp_path):
    bare_mass = build_blade(file=write_turbine(tube)).nominal["mass_kg"][0]
    rng = np.random.default_rng(0)
    expected = 0
    for index in range(8):
        start = rng.uniform(0, 0.9)
        length = 10 ** rng.uniform(-3, -1)
        add_layer(tube, 0, 1, ([start, start + length], [0.002, 0.002]), name=f"patch_{index}")
        expected += length * compute_ring_mass(SKIN_THICKNESS, 0.002)
    blade = build_blade(file=write_turbine(tube))
    assert blade.nominal["mass_kg"][0] - bare_mass == pytest.approx(expected, rel=0.005)
    x = blade.make_row(glass_density_2=1.1)
    blade.simulator.export(x[0], tmp_path / "updated.yaml")
    reloaded = build_blade(file=tmp_path / "updated.yaml")
    assert reloaded.nominal["mass_kg"] == pytest.approx(blade.simulator.solve(x)["mass_kg"], rel=0.003)


def test_a_stored_model_without_the_key_keeps_its_midpoint_sections(tube, write_turbine):
    add_layer(tube, 0, 1, ([0.5, 0.505], [0.05, 0.05]))
    settings = BladeSettings(file=write_turbine(tube))
    responses = settings.restore_stored_defaults().build([]).solve(np.empty((1, 0)))
    assert responses["mass_kg"][0] == pytest.approx(SKIN_MASS, rel=1e-3)
    assert BladeSettings(**settings.model_dump()).restore_stored_defaults().average_layers


def test_the_shipped_blades_need_no_averaging(blade_15mw, blade_20m):
    blade_22mw = BladeSettings(file=get_packaged_turbine("IEA-22-280-RWT.yaml")).build([])
    for simulator in (blade_15mw.simulator, blade_20m.simulator, blade_22mw):
        assert not simulator.parameters.layup.has_averaged_layers
