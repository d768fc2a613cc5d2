import shutil
from itertools import product

import meshio
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from eigentwin import InputError
from eigentwin.formats.fields.files import list_companion_files, open_field
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.formats.fields.surfaces import compute_area_vectors
from eigentwin.platform.fields import FieldMesh, mises

E = 210e9
NU = 0.3
NAMES = ["xx", "yy", "zz", "xy", "yz", "zx"]
CUBE = np.array(
    [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)], float
)
BRICK = [("hexahedron", np.arange(8)[None])]
STRESS = np.arange(48.0).reshape(8, 6) ** 1.5 - 100


def make_settings(**keys):
    return FieldSettings(**{"modulus_pa": E, "poisson": NU, "unit": "MPa", "length_unit": "mm"} | keys)


def write_listing(path, header, rows, separator=","):
    path.write_text("\n".join(separator.join(map(str, row)) for row in [header, *rows]), encoding="utf-8")
    return path


def format_frd(path, steps, width=10):
    """One brick, with its nodes numbered from 11, and a STRESS block for each step."""
    form = int(width == 10)

    def format_block(values):
        return [f" -1{11 + i:{width}}" + "".join(f"{v:12.5E}" for v in row) for i, row in enumerate(values)]

    lines = ["    1C", f"    2C{8:30}{form:38}", *format_block(CUBE), " -3", f"    3C{1:30}{form:38}"]
    lines += [f" -1{1:{width}}    1    0    1", " -2" + "".join(f"{n:{width}}" for n in range(11, 19)), " -3"]
    for number, values in enumerate(steps, 1):
        lines.append(f"  100CL  {100 + number}{number / 2:12.9f}{len(values):12}{0:22}{number:5}{form:12}")
        lines += [" -4  STRESS      6    1", *(f" -5  S{n.upper():7}    1    4    1    1" for n in NAMES)]
        lines += [*format_block(values), " -3"]
    path.write_text("\n".join([*lines, " 9999", ""]))
    return path


@pytest.mark.parametrize("width", [5, 10])
def test_a_step_of_a_calculix_result_is_picked_from_a_list(tmp_path, width):
    path = format_frd(tmp_path / "a.frd", [STRESS, 2 * STRESS], width)
    with pytest.raises(InputError, match=r"its steps are 1 \(time 0.5\), 2 \(time 1\)"):
        make_settings().read(path)
    for step, times in ((1, 1), (2, 2), ("last", 2)):
        field = make_settings(step=step).read(path)
        assert_allclose(field.stress, 1e6 * times * STRESS, rtol=1e-5)
    assert_allclose(field.mesh.points, 1e-3 * CUBE)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(InputError, match="ran to its end"):
        make_settings(step=1).read(path)


@pytest.mark.parametrize(
    ("old", "new"), [("-1.00000E+02", "-1.0000xE+02"), (" -1        11-", " -1        99-")]
)
def test_a_damaged_calculix_result_is_rejected_when_its_step_is_read(tmp_path, old, new):
    path = format_frd(tmp_path / "a.frd", [STRESS, STRESS[:0]])
    assert np.isnan(open_field(path).steps[1].arrays()["STRESS"].values).all()
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match="not a whole CalculiX result"):
        make_settings(step=1).read(path)


def test_results_on_some_nodes_are_bare_points(tmp_path):
    field = make_settings().read(format_frd(tmp_path / "a.frd", [STRESS[:4]]))
    assert len(field.mesh.points) == 4 and not len(field.mesh.quads)


@pytest.mark.parametrize("suffix", ["vtu", "vtk", "xdmf", "med", "exo", "msh", "avs", "tec"])
def test_meshios_formats_give_the_same_field(tmp_path, suffix):
    path = tmp_path / f"a.{suffix}"
    columns = {f"stress_{name}": STRESS[:, i] for i, name in reversed(list(enumerate(NAMES)))}
    meshio.Mesh(CUBE, BRICK, columns).write(path, **({"file_format": "gmsh"} if suffix == "msh" else {}))
    field = make_settings(name="stress").read(path)
    assert_allclose(field.stress, 1e6 * STRESS, rtol=1e-6)
    assert field.mesh.outward == 6
    restored = FieldMesh.restore(field.mesh.state())
    assert_array_equal(restored.cells["hexahedron"], BRICK[0][1])


def test_series_list_their_steps(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with meshio.xdmf.TimeSeriesWriter("a.xdmf") as writer:
        writer.write_points_cells(CUBE, BRICK)
        for step in (1, 2):
            writer.write_data(step / 2, point_data={"S": step * STRESS})
            meshio.Mesh(CUBE, BRICK, {"S": step * STRESS}).write(f"{step}.vtu")
    sets = "".join(f'<DataSet timestep="{step / 2}" file="{step}.vtu"/>' for step in (1, 2))
    (tmp_path / "a.pvd").write_text(f"<VTKFile><Collection>{sets}</Collection></VTKFile>")
    rows = [[step / 2, *p, *(step * s)] for step in (1, 2) for p, s in zip(CUBE, STRESS, strict=True)]
    write_listing(tmp_path / "a.csv", ["time", *"xyz", *(f"S:{i}" for i in range(6))], rows)
    for name, other_values in (("a.xdmf", ["a.h5"]), ("a.pvd", ["1.vtu", "2.vtu"]), ("a.csv", [])):
        with pytest.raises(InputError, match=r"1 \(time 0.5\), 2 \(time 1.0\)"):
            make_settings(components=NAMES).read(tmp_path / name)
        assert_allclose(
            make_settings(components=NAMES, step=2).read(tmp_path / name).stress, 2e6 * STRESS, 1e-6
        )
        assert [path.name for path in list_companion_files(tmp_path / name)] == other_values


def test_element_values_are_averaged_at_the_nodes(tmp_path):
    points = np.array([(x, y, 0) for y, x in product((0, 1), (0, 1, 2))], float)
    cells = [("quad", np.array([[0, 1, 4, 3], [1, 2, 5, 4]])), ("line", np.array([[0, 1]]))]
    meshio.Mesh(points, cells, cell_data={"von Mises": [[10.0, 20.0], [0.0]]}).write(tmp_path / "a.vtu")
    field = make_settings().read(tmp_path / "a.vtu")
    assert field.mesh.holds == "mises"
    assert_allclose(field.stress[:, 0], 1e6 * np.array([10, 15, 20] * 2))


@pytest.mark.parametrize(
    ("header", "order"),
    [
        (["Node Label", *"XYZ", "S-S11", "S-S22", "S-S33", "S-S12", "S-S13", "S-S23"], [0, 1, 2, 3, 5, 4]),
        (["NODE", *"XYZ", "SX", "SY", "SZ", "SXY", "SYZ", "SXZ"], range(6)),
        (["Node", *"XYZ", "SX", "SY", "SZ", "TXY", "TXZ", "TYZ"], [0, 1, 2, 3, 5, 4]),
        (["id", *"xyz", "σx", "σy", "σz", "τxy", "τyz", "τzx"], range(6)),
        (["id", *"XYZ", *(f"solid.s{n}" for n in [*"xyz", *NAMES[3:]])], range(6)),
        (["id", "x_mm", "y_mm", "z_mm", *(f"sigma_{n}_mpa" for n in NAMES[::-1])], range(5, -1, -1)),
        (
            ["Node Number", *(f"{a} Location (mm)" for a in "XYZ"), *(f"S{n} (N/mm²)" for n in NAMES)],
            range(6),
        ),
    ],
)
def test_a_tables_components_go_by_their_names(tmp_path, header, order):
    rows = np.c_[range(8), CUBE, STRESS[:, order]]
    assert_allclose(
        make_settings().read(write_listing(tmp_path / "a.txt", header, rows, "\t")).stress, 1e6 * STRESS, 1e-6
    )


def test_an_abaqus_report_with_coordinates_reads(tmp_path):
    rows = "\n".join(f"{i:8} {x:14.5E} {y:14.5E} {z:14.5E} {i + 1:14.5E}" for i, (x, y, z) in enumerate(CUBE))
    head = "Field Output Report\n\n Node COORD.COOR1 COORD.COOR2 COORD.COOR3 S.Mises\n Label" + " @Loc 1" * 4
    (tmp_path / "a.rpt").write_text(f"{head}\n{'-' * 60}\n{rows}\n\n  Minimum 0 0 0 1\n")
    assert_allclose(make_settings().read(tmp_path / "a.rpt").stress[:, 0], 1e6 * np.arange(1, 9))


def test_strains_follow_hookes_law():
    shear = 80e6
    pulled = 100e6
    strain = np.tile([pulled / E, -NU * pulled / E, -NU * pulled / E, 0, 2 * (1 + NU) * shear / E, 0], (8, 1))
    solid = make_settings(unit="microstrain", components=NAMES, shear="engineering").convert(
        CUBE, 1e6 * strain
    )
    assert_allclose(solid.stress[0], [pulled, 0, 0, 0, shear, 0], atol=1)
    flat = make_settings(unit="strain", components=["xx", "yy", "xy"], shear="tensor")
    sheet = flat.convert(CUBE[:4, :2], strain[:4, [0, 1, 4]] * [1, 1, 0.5])
    assert_allclose(sheet.stress[0], [pulled, 0, 0, shear, 0, 0], atol=1)
    assert mises(sheet.stress)[0] == pytest.approx(np.sqrt(pulled**2 + 3 * shear**2))
    matrices = STRESS[:, [0, 3, 5, 3, 1, 4, 5, 4, 2]]
    assert_allclose(make_settings().convert(CUBE, matrices).stress, 1e6 * STRESS, rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "corners", "edges", "volume"),
    [
        ("hexahedron20", range(8), "01 12 23 30 45 56 67 74 04 15 26 37", 1),
        ("hexahedron20", range(8), "01 12 23 30 04 15 26 37 45 56 67 74", 1),  # as Exodus orders them
        ("wedge15", [0, 1, 3, 4, 5, 7], "01 12 20 34 45 53 03 14 25", 1 / 2),
        ("tetra10", [0, 1, 3, 4], "01 12 20 03 13 23", 1 / 6),
        ("pyramid", range(5), "", 1 / 3),
    ],
)
@pytest.mark.parametrize("mirror", [1, -1])
def test_a_solids_surface_is_closed_and_faces_outwards(kind, corners, edges, volume, mirror):
    points = CUBE[list(corners)] * [mirror, 1, 1]
    points = np.array([*points, *((points[int(a)] + points[int(b)]) / 2 for a, b in edges.split())])
    cells = {kind: np.arange(len(points))[None]}
    mesh = make_settings(components=["xx"], length_unit="m").convert(points, points[:, 0], cells).mesh
    faces = mesh.points[mesh.quads]
    assert np.vdot(compute_area_vectors(faces), faces[:, 0]) / 3 == pytest.approx(
        volume
    )  # the divergence theorem
    assert set(mesh.quads.ravel()) == set(range(len(points)))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"name": None}, r"its fields are S \(6\); U \(3\)"),
        ({"name": "T"}, "no field 'T'"),
        ({"unit": None}, "`unit` is missing"),
        ({"length_unit": None}, "`length_unit` is missing"),
        ({"unit": "mm"}, "does not convert"),
        ({"unit": "GPa"}, "Check `unit`"),
        ({"components": None}, "List each once"),
        ({"components": ["xx"] * 6}, "List each once"),
        ({"unit": "microstrain"}, "Set `shear`"),
        ({"name": "U", "components": ["xx", "yy", "xy"]}, "lacks zz, yz, zx"),
        ({"components": ["mises", *["skip"] * 5]}, "never negative"),
    ],
)
def test_nothing_is_guessed(tmp_path, keys, message):
    meshio.Mesh(CUBE, BRICK, {"S": STRESS, "U": CUBE}).write(tmp_path / "a.vtu")
    with pytest.raises(InputError, match=message):
        make_settings(**{"name": "S", "components": NAMES} | keys).read(tmp_path / "a.vtu")


def test_bad_files_are_rejected(tmp_path):
    (tmp_path / "cut.vtu").write_text("<VTKFile")
    write_listing(tmp_path / "twice.csv", [*"xyz", "mises"], [[*p, v] for p in CUBE for v in (1, 2)])
    write_listing(tmp_path / "inch.csv", ["x [in]", "y [in]", "mises"], [[*p[:2], 1] for p in CUBE[:4]])
    meshio.Mesh(CUBE, BRICK).write(tmp_path / "empty.inp")
    cases = {
        "cut.vtu": "cannot be read",
        "twice.csv": "same points again",
        "inch.csv": "the file says in",
        "empty.inp": "no results",
        "job.odb": "Abaqus's own",
    }
    for name, message in cases.items():
        with pytest.raises(InputError, match=message):
            make_settings().read(tmp_path / name)
    keys = make_settings(components=NAMES)
    with pytest.raises(InputError, match="one mesh"):
        keys.convert(CUBE[::-1], STRESS, like=keys.convert(CUBE, STRESS).mesh)


def test_one_published_result_reads_alike_from_both_its_formats(reference_data):
    stem = reference_data / "measured" / "fe" / "Jan_Lukas_static_structural"
    fields = [
        make_settings(name=name, unit=unit, length_unit="m").read(stem.with_suffix(suffix))
        for suffix, name, unit in (
            (".frd", "STRESS", "Pa"),
            (".vtu", "S", "Pa"),
            (".frd", "TOSTRAIN", "strain"),
        )
    ]
    for field in fields:
        assert mises(field.stress)[6] == mises(field.stress).max() == pytest.approx(1.06626e6, rel=1e-5)
        assert_array_equal(field.mesh.cells["hexahedron20"], fields[1].mesh.cells["hexahedron20"])
        assert field.stress.shape == (321, 6)


def test_other_published_results_read_or_say_what_they_lack(reference_data):
    directory = reference_data / "measured" / "fe"
    summary = open_field(directory / "circ10pcent.frd").summarise()
    assert (summary["points"], summary["cells"]) == (310, {"tetra10": 142})
    for name in ("indentation_core_step0_frame1_S11_nodes.rpt", "prnsol_s.txt"):
        with pytest.raises(InputError, match="lacks the points' coordinates"):
            open_field(directory / name)


def test_image_correlation_reads_without_its_lost_points(reference_data):
    results = open_field(reference_data / "measured" / "dic" / "DIC_HollowBox_4000N.xlsx")
    (x, y, _) = results.points.T
    strain = results.steps[0].arrays()["exx"].values[:, 0]
    slopes = [
        np.polyfit(y[abs(x - at) < 3], 1e6 * strain[abs(x - at) < 3], 1)[0]
        for at in (-50, -30, -10, 10, 30, 50)
    ]
    assert len(x) == 2328
    assert_allclose(slopes, [-36, -104, -166, -170, -97, -30], atol=0.5)


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("ccx"), reason="CalculiX is not installed")
def test_calculix_agrees_with_beam_theory_through_the_reader(tmp_path):
    from solid_bar import solve_bar

    field = make_settings(name="STRESS").read(solve_bar(tmp_path, waist=0))
    x, _, z = field.mesh.points.T
    middle = abs(x - 0.08) < 0.03
    assert_allclose(
        field.stress[middle, 0], (300 * (0.16 - x) * z / (0.03 * 0.012**3 / 12))[middle], atol=3e5
    )
