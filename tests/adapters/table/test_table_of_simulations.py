"""A `table` of simulations that were run elsewhere."""

import itertools
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from scipy.stats import qmc

from eigentwin import InputError, load_study
from eigentwin.adapters.table.conformity import find_prior_mismatches
from eigentwin.formats.tables.reader import write_table
from eigentwin.methods.sensitivity.streaming import build_saltelli_study
from eigentwin.platform.model import Model
from eigentwin.platform.parameters import ParameterSpace, Prior

PRIORS = {"a": {"uniform": [1, 3]}, "b": {"uniform": [1, 3]}}
U = np.random.default_rng(0).random((400, 2))


def make_study(directory, x=1 + 2 * U, simulator=(), header=("a", "b", "y_1", "y_2"), **blocks):
    if x is not None:
        write_table(directory / "runs.csv", header, np.column_stack([x, x @ [[1, 1], [1, -1]]]).tolist())
    document = {
        "simulator": {"kind": "table", "file": "runs.csv", "responses": ["y"], **dict(simulator)},
        "parameters": PRIORS,
        "measurement": {"kind": "vector", "noise": 0.1, "complete": True},
        "method": {"kind": "updating", "model_error": 0, "training": {"epochs": 3}},
    }
    (directory / "runs.yaml").write_text(json.dumps(document | blocks))
    return load_study(directory / "runs.yaml")


def make_rows(study):
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    return x, study.solve(x, seeds)


@pytest.mark.slow
def test_the_posterior_is_the_exact_one_and_the_model_stands_alone(tmp_path, fit_in_process):
    model, _ = fit_in_process(make_study(tmp_path))
    model.save(tmp_path / "model")
    (tmp_path / "runs.csv").unlink()
    draws = Model.load(tmp_path / "model").sample({"y": np.array([4.2, -0.4])}, 4000)[0]
    np.testing.assert_allclose(draws.mean(axis=0), [1.9, 2.3], atol=0.02)
    np.testing.assert_allclose(draws.std(axis=0), 0.1 / np.sqrt(2), rtol=0.15)


def test_only_the_tables_rows_solve_and_the_nominal_one_is_among_them(tmp_path):
    study = make_study(tmp_path)
    a, b = study.space.nominal
    assert np.hypot(a - 2, b - 2) == pytest.approx(np.hypot(*(2 * U - 1).T).min())
    np.testing.assert_allclose(study.nominal["y"], [[a + b, a - b]])
    assert study.solve([2, 2]).status[0] == "the table has no row with these parameters"
    with pytest.raises(InputError, match="a table holds only its own rows"):
        build_saltelli_study(study)


def test_a_narrower_prior_takes_the_rows_within_it(tmp_path):
    x, responses = make_rows(make_study(tmp_path, parameters=PRIORS | {"a": {"uniform": [1, 2]}}))
    np.testing.assert_array_equal(x, (1 + 2 * U)[U[:, 0] <= 0.5])
    np.testing.assert_allclose(responses["y"][:, 0], x.sum(axis=1))


def test_units_are_converted_an_empty_cell_fails_and_a_repeated_row_counts_once(tmp_path):
    rows = [[*x, 5, 7] for x in (1 + 2 * U).tolist()]
    rows[3][2] = np.nan
    write_table(tmp_path / "runs.csv", ["E [GPa]", "b", "f1 [kHz]", "f2 (Hz)"], [*rows, rows[0]])
    parameters = {"E": {"uniform": [1e9, 3e9], "unit": "Pa"}, "b": PRIORS["b"]}
    x, responses = make_rows(
        make_study(tmp_path, None, {"responses": {"f_hz": ["f1", "f2"]}}, parameters=parameters)
    )
    np.testing.assert_allclose(x, (1 + 2 * U) * [1e9, 1])
    assert responses["f_hz"][0].tolist() == [5000, 7]
    assert list(responses.status[2:5]) == ["ok", "the table has no f_hz", "ok"]


def test_parquet_lists_are_array_responses(tmp_path):
    x = 1 + 2 * U
    pq.write_table(pa.table({"a": x[:, 0], "b": x[:, 1], "y": (x**2).tolist()}), tmp_path / "runs.parquet")
    actual, responses = make_rows(make_study(tmp_path, None, {"file": "runs.parquet"}))
    np.testing.assert_array_equal(actual, x)
    np.testing.assert_array_equal(responses["y"], x**2)


def solve_cable(x):
    wave = np.arange(1, 5) * np.pi / 4
    return np.sqrt((x[:, :1] * wave**2 + x[:, 1:] * wave**4) / 5.5) / (2 * np.pi)


def make_grid(directory, levels=5, respond=solve_cable, **blocks):
    x = np.array(list(itertools.product(np.linspace(2e4, 8e4, levels), np.geomspace(4e3, 16e3, levels + 1))))
    y = respond(x := np.random.default_rng(0).permutation(x))
    header = ["a", "b", *(f"y_{i + 1}" for i in range(y.shape[1]))]
    write_table(directory / "runs.csv", header, np.hstack([x, y]).tolist())
    priors = {"a": {"uniform": [2e4, 8e4]}, "b": {"loguniform": [4e3, 16e3]}}
    return make_study(directory, None, **{"parameters": priors} | blocks)


@pytest.mark.parametrize("levels", [4, 6])
def test_between_a_grids_levels_the_scatter_covers_the_splines_error(tmp_path, levels):
    study = make_grid(tmp_path, levels)
    x = study.sample(50)
    drawn = study.solve(x.repeat(100, axis=0))["y"].reshape(50, 100, 4)
    assert np.abs(drawn / solve_cable(x)[:, None] - 1).max() < 0.03
    assert (np.abs(drawn.mean(axis=1) - solve_cable(x)) < drawn.std(axis=1)).all()
    np.testing.assert_allclose(study.solve([8e4, 4e3])["y"], solve_cable(np.array([[8e4, 4e3]])))
    assert not study.solve([9e4, 4e3]).ok[0]


def test_a_grids_shapes_may_have_any_sign_and_scale(tmp_path):
    def solve_shapes(x):
        return solve_cable(x) * np.random.default_rng(1).choice([-2, 1], (len(x), 1))

    responses = {"modes_hz": ["y_1"], "modes_shapes": [["y_1", "y_2", "y_3", "y_4"]]}
    with pytest.raises(InputError, match="too far apart"):
        make_grid(tmp_path, respond=solve_shapes, simulator={"responses": responses})
    study = make_grid(
        tmp_path, respond=solve_shapes, simulator={"responses": {"m_shapes": responses["modes_shapes"]}}
    )
    exact = solve_cable(x := study.sample(20))
    exact /= np.linalg.norm(exact, axis=1, keepdims=True)
    np.testing.assert_allclose(np.abs(study.solve(x)["m_shapes"][:, 0]), exact, atol=2e-3)


@pytest.mark.slow
def test_a_grid_gives_the_exact_posterior(tmp_path, fit_in_process):
    measurement = {"kind": "vector", "noise": "1%", "complete": True}
    study = make_grid(tmp_path, measurement=measurement)
    measured = solve_cable(np.array([[43e3, 9.3e3]]))[0]
    x = study.sample(400_000)
    weights = np.exp(-0.5 * (((measured / solve_cable(x) - 1) / 0.01) ** 2).sum(axis=1)) / solve_cable(
        x
    ).prod(axis=1)
    mean = np.average(x, axis=0, weights=weights)
    deviation = np.sqrt(np.average((x - mean) ** 2, axis=0, weights=weights))
    draws = fit_in_process(study)[0].sample({"y": measured}, 4000)[0]
    assert (np.abs(draws.mean(axis=0) - mean) < 0.2 * deviation).all()
    np.testing.assert_allclose(draws.std(axis=0), deviation, rtol=0.15)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"levels": 3}, "parameters.a: .* has 3 levels"),
        ({"parameters": {"a": {"uniform": [1e4, 8e4]}}}, "from 20000 to 80000"),
        ({"parameters": {"a": {"uniform": [2e4, 8e4]}}}, "List every parameter of the grid"),
        ({"respond": lambda x: np.sin(x / 1e4)}, "parameters.a: its levels .* too far apart"),
        ({"respond": lambda x: np.where(x < 8e4, x, np.nan)}, r"line \d+: it has no y"),
    ],
)
def test_a_grid_that_cannot_be_filled_in_is_rejected(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        make_grid(tmp_path, **changes)


def test_a_workbook_holds_simulations_too(tmp_path):
    import xlsxwriter

    with xlsxwriter.Workbook(tmp_path / "runs.xlsx") as book:
        book.add_worksheet("Notes").write(0, 0, "Solved in May")
        sheet = book.add_worksheet("Runs")
        for row, cells in enumerate(
            [["Design points"], ["a", "b", "First\nmode\n[kHz]"], *np.c_[1 + 2 * U, U[:, 0]]]
        ):
            sheet.write_row(row, 1, cells)
    simulator = {"file": "runs.xlsx", "sheet": "Runs", "responses": {"f_hz": "First mode"}}
    x, responses = make_rows(make_study(tmp_path, None, simulator))
    np.testing.assert_allclose(np.c_[x, responses["f_hz"]], np.c_[1 + 2 * U, 1e3 * U[:, 0]])


STAR = np.where(np.arange(400)[:, None] % 2 == [0, 1], U, 0.5 + 0.3 * (U - 0.5))
LEAN = np.column_stack([U[:, 0], np.argsort(np.argsort(U.sum(axis=1))) / 399])


@pytest.mark.parametrize(
    ("u", "message"),
    [
        (
            U * [0.9, 1],
            r"parameters.a: .* 11% of the prior lies beyond its values.* They fit \{uniform: \[1.0",
        ),
        ((3**U - 1) / 2, r"of its values lie below .* They fit \{loguniform: "),
        (U[abs(U[:, 1] - 0.5) > 0.04], "parameters.b: .* no value lies between 1.9"),
        (np.array(list(itertools.product(np.linspace(0, 1, 12), repeat=2)))[1:], "only 12 different values"),
        (LEAN, "its values depend on those of"),
        (STAR, "no sample of this prior"),
        (U + 5, "only 0 different rows of 400 lie within the priors"),
    ],
)
def test_rows_that_do_not_follow_the_prior_are_rejected(tmp_path, u, message):
    with pytest.raises(InputError, match=message):
        make_study(tmp_path, 1 + 2 * u)


def test_true_samples_of_every_prior_are_hardly_ever_rejected():
    forms = {"uniform": [1, 3], "loguniform": [1e3, 1e8], "normal": [5, 2], "lognormal": [3, 0.5]}
    priors = {kind: Prior(**{kind: numbers}) for kind, numbers in forms.items()}
    space = ParameterSpace(priors)
    rng = np.random.default_rng(1)
    designs = [rng.random((rows, 4)) for rows in [50, 300] * 150]
    designs += [qmc.LatinHypercube(4, rng=rng).random(300), qmc.Sobol(4, scramble=False).random(256)[1:]]
    assert sum(any(find_prior_mismatches(space.from_unit(u), priors)) for u in designs) <= 3


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"parameters": {}}, "name the table's parameter columns"),
        ({"parameters": {"aa": PRIORS["a"]}}, "no column 'aa'. Did you mean 'a'"),
        ({"parameters": PRIORS | {"a": {"fixed": 2}}}, "a table's parameter is uniform"),
        ({"design": {"samples": 100}}, "the table's rows are the design"),
        ({"simulator": {"responses": {"y": [["y_1"], ["y_1", "y_2"]]}}}, "lists of columns of one length"),
        ({"simulator": {"field_files": "file"}}, "give both `field_files`"),
    ],
)
def test_a_mistaken_study_is_rejected(tmp_path, changes, message):
    with pytest.raises(InputError, match=message):
        make_study(tmp_path, **changes)


def test_a_field_file_per_row_is_an_ensemble_that_the_model_does_not_copy(tmp_path, fit_in_process):
    import meshio

    points = np.array([[x, y, 0] for x in np.linspace(0, 1, 6) for y in (0, 0.2, 0.4)])
    quads = [[3 * i + j, 3 * i + j + 3, 3 * i + j + 4, 3 * i + j + 1] for i in range(5) for j in range(2)]
    for row, (a, b) in enumerate(1 + 2 * U[:30]):
        stress = np.outer(50 * a + 50 * b * points[:, 0], [1, 0, 0])
        meshio.Mesh(points, [("quad", quads)], {"S": stress}).write(tmp_path / f"{row}.vtu")
    write_table(tmp_path / "runs.csv", ["run", "result"], [[i, f"{i}.vtu" * (i != 5)] for i in range(30)])
    field = {
        "unit": "MPa",
        "length_unit": "m",
        "components": ["xx", "yy", "xy"],
        "modulus_pa": 2e11,
        "poisson": 0.3,
    }
    gauges = {"g": {"kind": "single", "position": {"x": [0.1, 0.3, 0.5, 0.7], "y": 0.1}}}
    study = make_study(
        tmp_path,
        None,
        {"responses": [], "field_files": "result", "field": field},
        parameters={},
        measurement={"kind": "gauges", "gauges": gauges, "noise": 1},
        method={"kind": "fusion"},
    )
    _, responses = make_rows(study)
    assert np.flatnonzero(~responses.ok).tolist() == [5] and len(study.inputs) == 30
    assert responses["stress_pa"][7].max() == pytest.approx(50e6 * (2 + 2 * U[7].sum()))
    fit_in_process(study)[0].save(tmp_path / "model")
    assert [path.name for path in (tmp_path / "model/inputs").iterdir()] == ["runs.csv"]
    strain = (100e6 + 80e6 * np.array([0.1, 0.3, 0.5, 0.7])) / 2e11
    (result,) = Model.load(tmp_path / "model").predict({"strain": strain})["results"]
    assert max(result["field"]["von_mises_pa"]) == pytest.approx(180e6, rel=0.03)
