import json
from dataclasses import replace
from itertools import product

import meshio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.spatial import Delaunay
from scipy.spatial.transform import Rotation
from single_field_problems import build_hole_problem, build_missing_hole_problem, build_vessel_problem

from eigentwin import InputError, load_study, run
from eigentwin.formats.fields.settings import FieldSettings
from eigentwin.instruments.gauges.placement import locate_gauges
from eigentwin.instruments.gauges.settings import GaugesSettings
from eigentwin.jobs.stages.cases import check
from eigentwin.methods.fusion.discrepancy import compute_lever_arms
from eigentwin.methods.fusion.ensemble import ConditionedEnsemble
from eigentwin.platform.fields import PAIRS, mises
from eigentwin.platform.method import Services
from eigentwin.platform.model import Model

E = 210e9
NU = 0.3
KEYS = {"modulus_pa": E, "poisson": NU, "unit": "Pa", "length_unit": "m"}
NAMES = ["xx", "yy", "zz", "xy", "yz", "zx"]
SHAPE = (11, 4, 3)
POINTS = np.array(list(product(*map(range, SHAPE)))) * [0.02, 0.01, 0.005] - [0, 0.015, 0.005]
_NODE_INDEX = np.arange(len(POINTS)).reshape(SHAPE)
_CORNERS = [(0, 0, 0), (1, 0, 0), (1, 1, 0), (0, 1, 0), (0, 0, 1), (1, 0, 1), (1, 1, 1), (0, 1, 1)]
BRICKS = np.stack([_NODE_INDEX[i : i + 10, j : j + 3, k : k + 2].ravel() for i, j, k in _CORNERS], axis=1)
TOP = _NODE_INDEX[..., -1].ravel()
TRIANGLES = TOP[Delaunay(POINTS[TOP, :2]).simplices]
ROW = {"position": {"x": [0.02, 0.07, 0.13], "y": 0.008, "z": 0.005}}


def compute_bending_stress(down=100.0, side=0.0):
    """Return the stress (points, 6) of a 200 x 30 x 10 mm cantilever under tip forces, by beam theory."""
    x, y, z = POINTS.T
    along = (0.2 - x) * 12 * (down * z / (0.03 * 0.01**3) + side * y / (0.01 * 0.03**3))
    return np.outer(along, np.eye(6)[0])


def build_gauges(points, stress, cells, gauges):
    field = FieldSettings(components=NAMES, **KEYS).convert(points, stress, cells)
    settings = GaugesSettings(gauges=gauges, noise=1)
    responses = {"stress_pa": field.stress[None]}
    instrument = settings.restore(locate_gauges(settings, field.mesh, responses))
    return instrument, instrument.sense(responses)[0]


@pytest.mark.parametrize("cells", [{"hexahedron": BRICKS}, {"triangle": TRIANGLES}, None])
@given(st.floats(0.001, 0.199), st.floats(-0.0149, 0.0149), st.integers(0, 1000))
def test_a_rosette_reads_the_strain_along_each_grid_of_a_rotated_body(cells, x, y, seed):
    rng = np.random.default_rng(seed)
    rotation = Rotation.random(rng=rng).as_matrix()
    coefficients = 1e8 * rng.standard_normal((4, 3, 3))

    def compute_tensor(points):
        return np.einsum(
            "pk,kij->pij", np.c_[np.ones(len(points)), 10 * points], coefficients + coefficients.mT
        )

    position = rotation @ [x, y, 0.005]
    gauge = {
        "kind": "delta",
        "position": dict(zip("xyz", position.tolist(), strict=True)),
        "direction_deg": 10,
    }
    gauge |= {"direction": tuple(rotation[:, 0]), "normal": tuple(rotation[:, 2])}
    points = POINTS @ rotation.T
    _, clean = build_gauges(points, compute_tensor(points)[:, PAIRS[0], PAIRS[1]], cells, {"R": gauge})
    stress = compute_tensor(position[None])[0]
    angles = np.radians([10, 70, 130])
    grids = np.c_[np.cos(angles), np.sin(angles)] @ rotation[:, :2].T
    strain = ((1 + NU) * stress - NU * stress.trace() * np.eye(3)) / E
    assert_allclose(clean[:3], np.einsum("gi,ij,gj->g", grids, strain, grids), atol=1e-8)


@pytest.mark.parametrize("triangulated", [False, True])
def test_a_gauge_follows_a_curved_surface_and_not_its_flat_cells(triangulated):
    angle, z = np.indices((12, 5)).reshape(2, -1) * [[np.pi / 6], [0.025]]
    node_index = np.arange(60).reshape(12, 5)
    c = np.cos(angle)
    s = np.sin(angle)
    quads = np.stack(
        [np.roll(node_index, (-i, -j), (0, 1))[:, :-1].ravel() for i, j, _ in _CORNERS[:4]], axis=1
    )
    cells = {"triangle": np.r_[quads[:, :3], quads[:, [0, 2, 3]]]} if triangulated else {"quad": quads}
    points = np.c_[0.05 * c, 0.05 * s, z]
    hoop = 1e8 * np.c_[s * s, c * c, 0.5 + 0 * z, -s * c, 0 * z, 0 * z]
    gauge = {"R": {"position": {"x": 0.05, "y": 0, "z": 0.05}, "direction": "z", "normal": "x"}}
    assert build_gauges(points, hoop, cells, gauge)[1][2] == pytest.approx(1e8 * (1 - NU / 2) / E, rel=1e-5)
    with pytest.raises(InputError, match="element's own axes"):
        build_gauges(points, np.tile([1e8, 5e7, 0, 1e3, 0, 0], (60, 1)), cells, gauge)


def test_a_flat_strain_field_that_is_filled_up_with_zeros_is_not_taken_for_plane_strain():
    keys = KEYS | {"unit": "strain", "shear": "tensor"}
    strain = np.tile([1e-3, -NU * 1e-3, 0, 0], (len(TOP), 1))
    with pytest.raises(InputError, match="zero everywhere"):
        FieldSettings(components=NAMES[:4], **keys).convert(POINTS[TOP], strain)
    field = FieldSettings(components=["xx", "yy", "skip", "xy"], **keys).convert(POINTS[TOP], strain)
    assert_allclose(mises(field.stress), 1e-3 * E, rtol=1e-6)


def test_angles_run_anticlockwise_as_seen_from_outside():
    shear = np.tile(1e7 * np.eye(6)[3], (len(POINTS), 1))
    both = {"R": {"position": {"x": 0.05, "y": 0, "z": [0.005, -0.005]}, "direction": "x"}}
    clean = build_gauges(POINTS, shear, {"hexahedron": BRICKS}, both)[1]
    assert_allclose(clean[[1, 4]], np.array([1, -1]) * 1e7 * (1 + NU) / E)


@pytest.mark.parametrize(
    ("cells", "change", "message"),
    [
        ({"hexahedron": BRICKS}, {"direction": None}, "'direction' is missing"),
        ({"hexahedron": BRICKS}, {"direction": "z"}, "out of the surface"),
        ({"hexahedron": BRICKS}, {"position": {"x": 0.05, "y": 0.015, "z": 0.005}}, "Give its `normal`"),
        ({"hexahedron": BRICKS}, {"position": {"x": 0.05, "y": 0, "z": 0.002}}, "3 mm off the surface"),
        ({"hexahedron": BRICKS}, {"normal": "-z"}, "10 mm off the surface that faces -z"),
        ({"triangle": TRIANGLES}, {"position": {"x": 50, "y": 0}}, "off the surface"),
        (None, {}, "'normal' is missing"),
        (None, {"position": {"x": 0.05, "y": 0.03, "z": 0.005}, "normal": "z"}, "off the field"),
    ],
)
def test_a_gauge_whose_position_is_ambiguous_is_rejected(cells, change, message):
    with pytest.raises(InputError, match=message):
        build_gauges(POINTS, compute_bending_stress(), cells, {"R": ROW | {"direction": "x"} | change})


@pytest.fixture(scope="module")
def write_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bar")
    arrays = {f"S{name}": compute_bending_stress()[:, i] for i, name in enumerate(NAMES)} | {
        "Mises": mises(compute_bending_stress())
    }
    meshio.Mesh(POINTS, [("hexahedron", BRICKS)], arrays).write(directory / "bar.vtu")

    def create_study(name="S", gauge=(("direction", "x"),), **blocks):
        second_row = {"position": ROW["position"] | {"y": -0.008}}
        document = {
            "simulator": {"kind": "field", "file": "bar.vtu", "name": name, **KEYS},
            "measurement": {
                "kind": "gauges",
                "noise": "1%",
                "gauges": {"A": ROW | dict(gauge), "B": second_row | dict(gauge)},
            },
            "method": {"kind": "fusion"},
        }
        (directory / "bar.yaml").write_text(json.dumps(document | blocks))
        return load_study(directory / "bar.yaml")

    return create_study


@pytest.fixture(scope="module")
def model(write_study, fit_in_process):
    return fit_in_process(write_study())[0]


def measure_stress(model, stress):
    return model.study.measure({"stress_pa": stress[None]})


def test_gauges_reveal_a_load_that_the_field_lacks(model, tmp_path):
    truth = compute_bending_stress(130, 60)
    model.save(tmp_path)
    exports = [tmp_path / "f.vtu", tmp_path / "f.png"]
    (result,) = Model.load(tmp_path).predict(measure_stress(model, truth), export=exports)["results"]
    field = {name: np.array(values) for name, values in result["field"].items()}
    spot = result["hot_spot"]
    assert np.linalg.norm(field["stress_pa"] - truth) < 0.75 * np.linalg.norm(
        compute_bending_stress(130) - truth
    )
    assert np.mean((field["lower_pa"] <= mises(truth)) & (mises(truth) <= field["upper_pa"])) > 0.85
    assert spot["lower_pa"] < mises(truth).max() < spot["upper_pa"] and result["fits_model"]
    assert result["load_factor"] == pytest.approx(1.3, abs=0.05)
    assert result["leave_one_out"]["error"] < result["leave_one_out"]["simulation_error"]
    exported = meshio.read(exports[0])
    assert exported.cells[0].type == "hexahedron"
    assert_allclose(exported.point_data["stress_pa"], field["stress_pa"])


@pytest.mark.parametrize(("name", "gauge"), [("Mises", {}), ("Sxx", {"kind": "single"})])
def test_a_field_of_one_value_is_fused(write_study, fit_in_process, model, name, gauge):
    scalar = fit_in_process(write_study(name, gauge))[0]
    strain = measure_stress(model, compute_bending_stress(150))["strain"][0, :: 3 if gauge else 1]
    (result,) = scalar.predict({"strain": strain})["results"]
    assert_allclose(result["field"]["von_mises_pa"], mises(compute_bending_stress(150)), rtol=0.03, atol=1e6)
    assert result["fits_model"] and result["hot_spot"]["uniaxial"] == bool(gauge)
    with pytest.raises(InputError, match="whole tensor"):
        check(write_study(name, {} if gauge else {"kind": "single"}))


def test_readings_unlike_the_field_are_rejected(model):
    for stress, word in (
        (compute_bending_stress(1e3), "times the largest"),
        (compute_bending_stress(-100), "against"),
        (compute_bending_stress(10, 300), ""),
    ):
        (result,) = model.predict(measure_stress(model, stress))["results"]
        assert not result["fits_model"] and word in " ".join(result["warnings"])
    assert model.predict(measure_stress(model, compute_bending_stress(0)))["results"][0]["fits_model"]


def test_the_result_for_a_log_names_its_moment(model, tmp_path):
    gauges = model.study.instrument
    strains = np.outer([0, 1, 3, 2], 1e6 * measure_stress(model, compute_bending_stress(40))["strain"][0])
    header = ",".join(["t [s]", *(f"{label}_ue" for label in gauges.labels[gauges.strains])])
    np.savetxt(
        tmp_path / "log.csv", np.c_[[0, 0.5, 1.5, 2], strains], "%.3f", ",", header=header, comments=""
    )
    (result,) = model.predict(tmp_path / "log.csv", at="peak", zero="0")["results"]
    assert result["moment"] == "1.5 s" and result["load_factor"] == pytest.approx(1.2, rel=0.03)
    assert "1.5 s" in model.method.describe(result)[0].text


def test_a_wider_range_allows_a_reversed_load(write_study, fit_in_process):
    both = fit_in_process(write_study(parameters={"load_factor": {"uniform": [-3, 3]}}))[0]
    (result,) = both.predict(measure_stress(both, compute_bending_stress(-250)))["results"]
    assert result["fits_model"] and result["load_factor"] == pytest.approx(-2.5, abs=0.05)


def test_the_report_scores_one_field_without_test_rows(write_study, fit_in_process, model):
    labels = model.study.instrument.labels
    strain = measure_stress(model, compute_bending_stress(100, 40))["strain"][0].tolist()
    measured = {
        "readings": {f"{label}_strain": value for label, value in zip(labels, strain[:12], strict=False)}
    }
    fitted, test = fit_in_process(write_study(method={"kind": "fusion", "measured": measured}))
    metrics = fitted.method.evaluate(test, Services()).metrics
    assert all(gate.passes(metrics[name]) for name, gate in fitted.method.settings.gates().items())
    assert 0.01 < metrics["field_error"] < metrics["simulation_field_error"]
    assert 0 < metrics["leave_one_out_error"] < 0.15


def test_members_that_are_loaded_another_way_or_not_at_all_do_no_harm(model):
    domain = model.method.domain
    angles = np.linspace(0, 2 * np.pi, 13)
    members = np.array(
        [
            compute_bending_stress(0),
            *(compute_bending_stress(100 * np.cos(a), 300 * np.sin(a)) for a in angles),
        ]
    )
    ensemble = ConditionedEnsemble.fit(domain, members, np.zeros((14, 0)), model.method.settings)
    truth = compute_bending_stress(60, 200)
    fused = ensemble.estimate_field(domain.gauges.pack(measure_stress(model, truth))[0], domain.mesh_slice)
    assert np.linalg.norm(fused.stress - mises(truth)) < 0.05 * np.linalg.norm(mises(truth))


def test_a_hot_spot_is_averaged_over_the_surface_and_never_through_the_wall(model):
    domain = model.method.domain
    middle = _NODE_INDEX[5, 1, -1]
    assert (domain.build_averaging_matrix(0.021) @ POINTS[:, 2])[middle] > 0.004
    assert_allclose(domain.build_averaging_matrix(0.05).sum(axis=1), 1)


def test_intervals_hold_around_a_hole_whose_load_is_not_the_fields():
    fused, alone = build_hole_problem(40, 1).score()
    assert fused["field_error"] < 0.8 * alone["field_error"]
    assert 0.85 < fused["coverage_90"] < 0.99
    assert not fused["rejected"]


def test_a_hole_that_the_field_lacks_is_rejected():
    assert build_missing_hole_problem(3, 1).score()[0]["rejected"] == 1


def test_intervals_hold_on_the_face_of_a_wall_that_has_no_gauge():
    fused, alone = build_vessel_problem(6, 1).score()
    assert fused["field_error"] < alone["field_error"]
    assert fused["coverage_90"] > 0.9
    assert fused["interval_width"] < 3 * alone["field_error"]


def test_the_neutral_plane_does_not_move_with_the_density_of_the_mesh(model):
    uneven = replace(model.method.domain.mesh, points=POINTS + np.outer(POINTS[:, 2] == 0, [0, 0, 0.004]))
    across = compute_lever_arms(replace(model.method.domain, mesh=uneven))[0]
    assert across[TOP[0]] == pytest.approx(-across[0], rel=0.15)


def test_gauges_that_read_nothing_are_rejected(write_study):
    with pytest.raises(InputError, match="no gauge reads anything"):
        check(
            write_study(
                gauge={"kind": "single", "direction": "x", "position": {"x": 0.05, "y": 0.015, "z": 0}}
            )
        )


@pytest.mark.slow
def test_the_template_runs_and_predicts_from_a_log(tmp_path, run_cli, ray_session):
    run_cli(tmp_path, "new", "field", ".")
    summary = run_cli(tmp_path, "run", "field.yaml", "--json", RAY_ADDRESS=ray_session).json_output
    study = load_study(tmp_path / "field.yaml")
    gauges = study.instrument
    strains = 1e6 * gauges.sense(study.nominal)[0, gauges.strains]
    rows = [",".join(map(str, [time, *(25 + strains * time / 5)])) for time in range(7)]
    header = ["time," + ",".join(gauges.labels[gauges.strains]), "s" + ",µm/m" * len(strains)]
    (tmp_path / "log.csv").write_text("\n".join(header + rows), encoding="utf-8")
    assert summary["promoted"] and "--at" in run_cli(tmp_path, "predict", "field", "log.csv", status=2).stderr
    (result,) = run_cli(
        tmp_path, "predict", "field", "log.csv", "--at", "peak", "--zero", "0", "--json"
    ).json_output["results"]
    assert result["moment"] == "6 s"
    assert (
        result["hot_spot"]["lower_pa"]
        < 1.2 * 500 * 0.2 / (0.005 * 0.03**2 / 6)
        < result["hot_spot"]["upper_pa"]
    )


@pytest.fixture
def write_table_study(tmp_path, write_study):
    """Writes a study of a table with this many result files, each under second_row loads."""

    def create_study(count):
        loads = np.random.default_rng(0).normal([100, 0], [20, 60], (count, 2))
        for row, (down, side) in enumerate(loads):
            meshio.Mesh(POINTS, [("hexahedron", BRICKS)], {"S": compute_bending_stress(down, side)}).write(
                tmp_path / f"{row}.vtu"
            )
        (tmp_path / "runs.csv").write_text(
            "result,load_n\n" + "".join(f"{i}.vtu,{v}\n" for i, v in enumerate(loads[:, 0]))
        )
        source = {"kind": "table", "file": str(tmp_path / "runs.csv"), "field_files": "result"}
        return write_study(simulator=source | {"field": KEYS | {"components": NAMES}})

    return create_study


def test_fields_that_were_solved_elsewhere_give_the_modes(write_table_study, fit_in_process):
    fitted, test = fit_in_process(write_table_study(16))
    truth = compute_bending_stress(90, 80)
    (result,) = fitted.predict(measure_stress(fitted, truth))["results"]
    assert np.linalg.norm(result["field"]["stress_pa"] - truth) < 0.04 * np.linalg.norm(truth)
    for rows in (test, test.take(slice(0))):
        assert fitted.method.evaluate(rows, Services()).metrics["coverage_90"] > 0.85


@pytest.mark.slow
def test_a_table_of_two_fields_runs_without_test_rows(write_table_study, tmp_path, ray_session):
    assert run(write_table_study(2), workspace=tmp_path / "workspace")["promoted"]
