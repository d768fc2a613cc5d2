"""The BeamDyn export, read by OpenFAST's stand-alone driver where `beamdyn_driver` is on the PATH."""

import re
import shutil
import subprocess

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from eigentwin.formats import beamdyn

TIP_FORCE_N = 1000
GRAVITY = 9.81


def write_driver_input(path):
    """Write a static case with a tip force along x and gravity along y. `-` stands for a heading."""
    lines = ["-", "-", "-", "False DynamicSolve", "0 t_initial", "0 t_final", "0.01 dt"]
    lines += ["-", "0 Gx", f"{GRAVITY} Gy", "0 Gz"]
    lines += ["-", *(f"0 GlbPos({axis})" for axis in (1, 2, 3))]
    lines += ["-", "-", "1 0 0", "0 1 0", "0 0 1", "True GlbRotBladeT0"]
    lines += ["-", *(f"0 RootVel({dof})" for dof in (4, 5, 6))]
    lines += ["-", *(f"0 DistrLoad({dof})" for dof in range(1, 7))]
    lines += [f"{TIP_FORCE_N * (dof == 1)} TipLoad({dof})" for dof in range(1, 7)]
    lines += ["0 NumPointLoads", "-", "-", "-", '"primary.dat" InputFile', "-", "0 WrVTK", "15 VTK_fps"]
    path.write_text("\n".join(lines) + "\n")


def write_primary_input(path, blade_name, version):
    """Write a straight beam of 10 m."""
    defaults = ["n_fact", "DTBeam", "load_retries", "NRMax", "stop_tol"]
    defaults += [f"tngt_stf_{name}" for name in ("fd", "comp", "pert", "difftol")]
    lines = ["-", "-", "-", "False Echo", "False QuasiStaticInit", "0 rhoinf", "2 quadrature", "1 refine"]
    lines += [*(f'"DEFAULT" {name}' for name in defaults), "True RotStates"]
    lines += ["-", "1 member_total", "3 kp_total", "1 3", "-", "-", "0 0 0 0", "0 0 5 0", "0 0 10 0"]
    lines += ["-", "5 order_elem", "-", f'"{blade_name}" BldFile']
    if version == 4:
        lines += ["-", "False UsePitchAct", "0 PitchJ", "0 PitchK", "0 PitchC"]
    lines += ["-", "False SumPrint", '"ES15.7E2" OutFmt', "0 NNodeOuts", "0 OutNd", "OutList"]
    lines += ['"TipTDxr"', '"RootFyr"', "END"]
    path.write_text("\n".join(lines) + "\n")


def test_version_5_is_the_default_and_version_4_lacks_only_the_modal_damping(blade_20m, tmp_path):
    paths = [tmp_path / "blade.dat", tmp_path / "blade.v4.dat"]
    for path in paths:
        blade_20m.simulator.export(blade_20m.make_row()[0], path)
    lines_5, lines_4 = (path.read_text().splitlines() for path in paths)
    assert [line.split()[1] for line in lines_5[10:12]] == ["n_modes", "zeta"]
    assert lines_5[2:9] + lines_5[12:] == lines_4[2:]
    for actual, expected in zip(*map(beamdyn.read_blade, paths), strict=True):
        assert_array_equal(actual, expected)


@pytest.mark.skipif(not shutil.which("beamdyn_driver"), reason="OpenFAST is not installed")
def test_openfast_gives_an_exported_tube_its_deflection_and_weight(
    tube, write_turbine, build_blade, tmp_path
):
    banner = subprocess.run(["beamdyn_driver", "absent.inp"], cwd=tmp_path, capture_output=True, text=True)
    version = int(re.search(r"OpenFAST\W+v(\d+)", banner.stdout)[1])
    blade_name = "blade.v4.dat" if version == 4 else "blade.dat"
    blade = build_blade(file=write_turbine(tube))
    blade.simulator.export(blade.make_row(stiffness_factor=0.9, mass_factor=1.1)[0], tmp_path / blade_name)
    write_driver_input(tmp_path / "static.inp")
    write_primary_input(tmp_path / "primary.dat", blade_name, version)

    run = subprocess.run(
        ["beamdyn_driver", "static.inp"], cwd=tmp_path, capture_output=True, text=True, timeout=60
    )

    assert run.returncode == 0, run.stdout
    _, deflection, weight = map(float, (tmp_path / "static.out").read_text().splitlines()[-1].split())
    area = np.pi * (0.5**2 - 0.495**2)
    second_moment = np.pi / 4 * (0.5**4 - 0.495**4)
    modulus = 0.9 * 25e9
    shear_stiffness = modulus / 2.6 * area / 2
    expected = TIP_FORCE_N * (10**3 / (3 * modulus * second_moment) + 10 / shear_stiffness)
    assert deflection == pytest.approx(expected, rel=0.005)
    assert weight == pytest.approx(1.1 * 1900 * area * 10 * GRAVITY, rel=0.002)
