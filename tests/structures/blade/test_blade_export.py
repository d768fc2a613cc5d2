"""Updated blades, written as windIO and BeamDyn files and read back."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from eigentwin.formats import beamdyn
from eigentwin.formats.windio.elastic_properties import read_elastic_properties
from eigentwin.formats.windio.loader import load_turbine
from eigentwin.platform.errors import InputError
from eigentwin.structures.blade.sections import compute_matrix_profiles
from eigentwin.structures.blade.settings import BladeSettings


def test_exports_reproduce_the_updated_blade(blade_20m, tmp_path, monkeypatch):
    import windIO

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x = blade_20m.sample(1)
    x[:, [name.startswith(("root", "sensor", "sling")) for name in blade_20m.space.names]] = 0
    for name in ("updated.dat", "updated.yaml"):
        blade_20m.simulator.export(x[0], tmp_path / name)
    turbine = load_turbine(tmp_path / "updated.yaml")
    windIO.validate(turbine.value, "turbine/turbine_schema")
    for matrices in (beamdyn.read_blade(tmp_path / "updated.dat"), read_elastic_properties(turbine)):
        assert_allclose(
            blade_20m.simulator.solve_matrices(*matrices)["free_hz"], blade_20m.simulator.solve(x)["free_hz"]
        )
    x[:, [name.startswith("error") for name in blade_20m.space.names]] = 0  # which no layup can express
    reloaded = BladeSettings(file=tmp_path / "updated.yaml").build([]).solve(np.empty((1, 0)))
    assert_allclose(
        np.sort(reloaded["clamped_hz"]), np.sort(blade_20m.simulator.solve(x)["clamped_hz"]), rtol=3e-3
    )
    with pytest.raises(InputError, match="BeamDyn"):
        blade_20m.simulator.export(x[0], tmp_path / "updated.txt")


def test_an_export_holds_a_local_defect(blade_20m, tmp_path):
    factors = np.ones(50)
    factors[20:23] = 0.6
    x = blade_20m.make_row()
    blade_20m.simulator.export_with_defects(x[0], {"flap_stiffness_nm2": factors}, tmp_path / "blade.dat")
    exported = compute_matrix_profiles(*beamdyn.read_blade(tmp_path / "blade.dat")[1:])
    for name, nominal in blade_20m.simulator.profiles(x).items():
        assert_allclose(exported[name][1:-1] / nominal.values[0], factors if "flap" in name else 1)


def test_an_exported_division_point_has_moved(build_blade, blade_20m, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    x = blade_20m.make_row(spar_cap_ps_position_2=0.015, trailing_ss_edge_1=-0.01)
    blade_20m.simulator.export(x[0], tmp_path / "moved.yaml")
    expected = blade_20m.simulator.solve(x)["free_hz"]
    reloaded = build_blade(file=tmp_path / "moved.yaml").nominal["free_hz"]
    assert np.linalg.norm(reloaded - expected) < 0.15 * np.linalg.norm(
        expected - blade_20m.nominal["free_hz"]
    )
