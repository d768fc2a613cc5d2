import runpy
import shutil
import subprocess
import sys
from collections import defaultdict
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RegularGridInterpolator
from solid_bar import STEEL, build_bricks, format_mesh

from eigentwin import load_study
from eigentwin.formats.fields.settings import FieldSettings

EXAMPLE_DIRECTORY = Path(__file__).parents[3] / "examples" / "tube"
INERTIA = (19.05**4 - 12.7**4) / 12
WEB_THICKNESS = 6.35
example, solid = (runpy.run_path(str(EXAMPLE_DIRECTORY / name)) for name in ("compare.py", "model.py"))


def compute_beam_stress(x, y, load=4000.0):
    """Return σxx, σyy and τxy (points, 3) in MPa on the tube's side."""
    first_moment = (19.05 * (9.525**2 - y**2) - 12.7 * (6.35**2 - y**2).clip(0)) / 2
    shear = load / 2 * np.sign(x) * first_moment / (INERTIA * WEB_THICKNESS)
    return np.c_[-load / 2 * (60 - abs(x)).clip(0) * y / INERTIA, 0 * x, shear]


@pytest.fixture
def synthetic_field(tmp_path):
    """A field as image correlation saves it: the tube at another load and position, with noise."""
    test = {"load": 4600, "middle_x": -1, "axis_y": 0.5, "roll": 0.01, "window": 1.5, "lean": 0.1}
    field = solid["simulate"](defaultdict(float, test), None)
    is_visible = (abs(field["points"]) <= [58, 7]).all(axis=1)
    x, y = field["points"][is_visible].T
    strain = field["field"][is_visible] @ np.array([[1, -0.33, 0], [-0.33, 1, 0], [0, 0, 1.33]]) / 69e3
    strain += 30e-6 * np.random.default_rng(0).standard_normal(strain.shape)
    rows = np.r_[np.c_[x, y, strain, 0 * x], [[0, 0, 0, 0, 0, -1]]]
    np.savetxt(tmp_path / "field.csv", rows, delimiter=",", header="X,Y,exx,eyy,exy,sigma", comments="")
    return tmp_path / "field.csv"


def test_the_solid_agrees_with_beam_theory_away_from_the_loads():
    study = load_study(EXAMPLE_DIRECTORY / "tube.yaml")
    stress = study.nominal["stress_pa"][0]
    x, y, _ = 1e3 * study.simulator.field_mesh().points.T
    away = (abs(abs(x) - 30) < 8) & (abs(y) < 5)
    assert_allclose(stress[away][:, [0, 1, 3]] / 1e6, compute_beam_stress(x, y)[away], atol=2)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="needs CalculiX")
def test_the_solid_agrees_with_calculix_under_the_nose(tmp_path):
    """A quarter of the tube in 20-node bricks. A roller is a knife edge, which spreads the pressure more."""
    cells = [cell for cell in product(range(21), range(12), range(6)) if cell[2] > 3 or not 1 < cell[1] < 10]
    nodes, bricks = build_bricks(cells)
    i, j, k = nodes.T
    points = np.c_[
        np.interp(i, [0, 16, 24, 36, 42], [0, 6, 18, 60, 75]), (j - 12) * 9.525 / 12, k * 9.525 / 12
    ]
    lines = format_mesh(points, bricks, "C3D20")
    lines += [
        "*MATERIAL,NAME=M",
        "*ELASTIC",
        "69000,0.33",
        "*SOLID SECTION,ELSET=ALL,MATERIAL=M",
        "*BOUNDARY",
    ]
    for axis, is_fixed in enumerate([i == 0, (i == 36) & (j == 0), k == 0], 1):
        lines += [f"{n + 1},{axis}" for n in np.flatnonzero(is_fixed)]
    first, *tied_nodes = np.flatnonzero((i == 0) & (j == 24)) + 1
    lines += ["*EQUATION", *(f"2\n{n},2,1,{first},2,-1" for n in tied_nodes), "*STEP", "*STATIC", "*CLOAD"]
    lines += [f"{first},2,-1000", "*ELEMENT OUTPUT", "S,E", "*END STEP", ""]
    (tmp_path / "tube.inp").write_text("\n".join(lines))
    subprocess.run(["ccx", "tube"], cwd=tmp_path, check=True, capture_output=True)

    interpolate = RegularGridInterpolator((solid["ALONG"], solid["ACROSS"]), solid["compute_side_stresses"]())
    for name, unit in (("STRESS", "MPa"), ("TOSTRAIN", "strain")):
        keys = STEEL | {"name": name, "unit": unit, "modulus_pa": 69e9, "poisson": 0.33}
        field = FieldSettings(**keys).read(tmp_path / "tube.frd")
        x, y, z = 1e3 * field.mesh.points.T
        is_visible = (z > 9.5) & (abs(y) < 6.4) & (x < 40)
        cases = 4000 * interpolate(np.c_[x, y][is_visible])
        residual = field.stress[is_visible][:, [0, 1, 3]] / 1e6 - cases[:, 0]
        spreading = cases[:, 2]
        spread = np.vdot(residual, spreading) / np.vdot(spreading, spreading)
        assert 0 < spread < 0.3 and np.sqrt(np.mean((residual - spread * spreading) ** 2)) < 1


@pytest.fixture(scope="module")
def model(fit_in_process):
    return fit_in_process(load_study(EXAMPLE_DIRECTORY / "tube.yaml"))[0]


def compute_errors(model, path, name):
    """Return the error `name` of fusion, of the model alone, and of the gauges alone."""
    return [
        scores[name]
        for scores in example["compare_methods"](model, example["MEASURED"].read(path))[0].values()
    ]


def test_fusion_beats_the_model_and_the_gauges_on_a_synthetic_field(model, synthetic_field):
    fused, *baselines = compute_errors(model, synthetic_field, "away_microstrain")
    assert fused < min(baselines)


def test_fusion_beats_both_on_the_measured_tube(model, reference_data):
    path = reference_data / "measured" / "dic" / "DIC_HollowBox_4000N.xlsx"
    fused, *baselines = example["compare_methods"](model, example["MEASURED"].read(path))[0].values()
    for name in ("strain_microstrain", "away_microstrain"):
        assert fused[name] < 0.95 * min(baseline[name] for baseline in baselines)
    assert 0.85 < fused["in_interval"] < 0.97


@pytest.mark.slow
def test_the_how_to_runs(tmp_path, synthetic_field, run_cli, ray_session):
    shutil.copytree(EXAMPLE_DIRECTORY, tmp_path, dirs_exist_ok=True)
    size_overrides = "--set", "design.samples=16"
    assert run_cli(
        tmp_path, "run", "tube.yaml", "--json", *size_overrides, RAY_ADDRESS=ray_session
    ).json_output["promoted"]
    process = subprocess.run(
        [sys.executable, "compare.py", synthetic_field], cwd=tmp_path, capture_output=True, text=True
    )
    assert "gauges alone" in process.stdout, process.stderr
    (result,) = run_cli(tmp_path, "predict", "tube", "gauges.csv", "--json").json_output["results"]
    assert result["load_factor"] == pytest.approx(4600 / 4000, rel=0.05)
