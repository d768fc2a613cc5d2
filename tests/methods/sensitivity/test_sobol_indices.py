import json

import numpy as np
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from SALib.analyze import sobol as salib
from SALib.sample import sobol as salib_design

from eigentwin import EigentwinError, InputError
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import run_sensitivity
from eigentwin.jobs.stages.sensitivity import load_stored_analysis
from eigentwin.methods.sensitivity.selection import select_by_svd_qr
from eigentwin.methods.sensitivity.sobol import compute_sobol_indices, draw_bootstrap_weights
from eigentwin.methods.sensitivity.streaming import analyse_dataset, build_saltelli_study
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.shard import build_shard_schema, write_shard
from eigentwin.platform.storage.workspace import Workspace

ANGLES = {name: {"uniform": [-np.pi, np.pi]} for name in ("a", "b", "c", "unused")}
ISHIGAMI = """
    import numpy as np
    def simulate(p, rng):
        return {"y": np.sin(p["a"]) * (1 + 0.1 * p["c"] ** 4) + 7 * np.sin(p["b"]) ** 2}
"""
SALIB_KEYS = {"first": "S1", "first_margin": "S1_conf", "total": "ST", "total_margin": "ST_conf"}


def build_salib_problem(count):
    return {"num_vars": count, "names": [f"x{i}" for i in range(count)], "bounds": [[-np.pi, np.pi]] * count}


def assert_equals_salib(indices, y, count, resamples=100, seed=1):
    for row, output in enumerate(y.astype(float).T):
        expected = salib.analyze(build_salib_problem(count), output, False, resamples, seed=seed)
        for field, salib_key in SALIB_KEYS.items():
            assert getattr(indices, field)[row] == pytest.approx(expected[salib_key], abs=1e-9, rel=0)


@pytest.fixture
def make_study(make_python_study):
    def make_study(source, samples, parameters=ANGLES, **settings):
        return make_python_study(
            source,
            simulator={"batched": True},
            parameters=parameters,
            sensitivity={"samples": samples, **settings},
        )

    return make_study


def solve_dataset(study, directory):
    """The study's data set, solved in this process, in shards that cut through blocks."""
    dataset = Dataset(study, StorageDirectory.from_location(directory))
    for gap in dataset.find_missing_rows():
        for shard in (gap[i : i + 1001] for i in range(0, len(gap), 1001)):
            design = study.settings.design.rows(study.space, shard.start, shard.stop)
            write_shard(dataset.directory, build_shard_schema(study), shard, design, study.solve(*design))
    dataset.find_missing_rows()
    return dataset


def run_analysis(study, directory):
    solve_dataset(build_saltelli_study(study), directory)
    return run_sensitivity(Job(study, Workspace(directory)))


def test_the_design_is_salibs(make_study):
    study = build_saltelli_study(make_study(ISHIGAMI, 64, seed=5))
    expected = salib_design.sample(build_salib_problem(4), 64, calc_second_order=False, seed=5)
    for start, stop in ((0, study.rows), (100, 107)):
        rows = study.settings.design.rows(study.space, start, stop)[0]
        np.testing.assert_allclose(rows, expected[start:stop], atol=1e-14)


@given(st.integers(8, 40), st.integers(1, 5), st.integers(1, 1000), st.sampled_from([np.float32, np.float64]))
def test_indices_and_margins_equal_salibs(blocks, count, seed, dtype):
    rng = np.random.default_rng(seed)
    y = (rng.lognormal(size=(blocks, count + 2, 3)) * [1e-12, 1, 1e9] + [0, 1000, 0]).astype(dtype)
    indices = compute_sobol_indices(y, draw_bootstrap_weights(blocks, 20, seed))
    assert_equals_salib(indices, y.reshape(-1, 3), count, 20, seed)


def test_ishigami_has_its_closed_form(make_study, tmp_path):
    result = run_analysis(make_study(ISHIGAMI, 4096), tmp_path)
    variance_a = (1 + 0.1 * np.pi**4 / 5) ** 2 / 2
    variance_b = 49 / 8
    variance_ac = 0.01 * np.pi**8 * 8 / 225
    variance = variance_a + variance_b + variance_ac
    for kind, exact in (
        ("first", [variance_a, variance_b, 0, 0]),
        ("total", [variance_a + variance_ac, variance_b, variance_ac, 0]),
    ):
        error = abs(getattr(result.indices, kind)[0] - np.divide(exact, variance))
        assert (error <= np.minimum(0.01, getattr(result.indices, f"{kind}_margin")[0])).all()
    assert result.selected == ["a", "b"]


def test_a_failed_solve_drops_its_block(make_study, tmp_path):
    source = """
        import numpy as np
        def simulate(p, rng):
            wave = np.sin(np.outer(p["a"], np.linspace(0.1, 1, 140)) + p["b"][:, None]).reshape(-1, 2, 70)
            return {"sum": np.where(p["a"] > 3, np.nan, p["c"] + p["b"]), "wave": wave}
    """
    study = make_study(source, 256, resamples=10)
    result = run_analysis(study, tmp_path)
    design = build_saltelli_study(study)
    responses = study.solve(*design.settings.design.rows(design.space, 0, design.rows))
    complete = responses.ok.reshape(256, 6).all(axis=1)
    y = np.c_[responses["sum"], responses["wave"].reshape(design.rows, -1)][complete.repeat(6)]
    assert_equals_salib(result.indices, y, 4, resamples=10)
    summary = json.loads(json.dumps(result.summarise()))
    assert summary["dropped_blocks"] == (~complete).sum() > 0
    assert list(result.groups) == ["sum", "wave[0]", "wave[1]"]
    (section,) = result.build_sections()
    assert f"dropped {(~complete).sum()} of 256 blocks" in section.text
    assert len(section.figures) == 2
    row = pq.read_table(summary["file"]).slice(4 * 72 + 1, 1).to_pylist()[0]
    assert (row["output"], row["parameter"], row["total"]) == ("wave[1,1]", "b", result.indices.total[72, 1])


def test_too_many_failures_are_an_error(make_study, tmp_path):
    source = "import numpy as np\ndef simulate(p, rng): return {'y': np.where(abs(p['a']) < 0.1, 1, np.nan)}"
    with pytest.raises(EigentwinError, match=r"of the 32 blocks.*y is not finite"):
        run_analysis(make_study(source, 32), tmp_path)


def test_constants_and_rounding_select_nothing(make_study, tmp_path):
    source = """
        import numpy as np
        def simulate(p, rng):
            a, b, c, d = p.values()
            return {
                "constant": 0 * b + 0.1,
                "one": np.sin(b) ** 2 + np.cos(b) ** 2,
                "single": np.float32(b + 1000) - np.float32(b),
                "cancelled": (b + 1e8) - 1e8 - b,
                "mixed": np.stack([2e11 + 1e10 * a, 0.3 * ((b + c) * 1e11 - b * 1e11 - c * 1e11)], axis=1),
                "tiny": 1e-15 * d,
                "random": rng.normal(size=len(a)),
            }
    """
    result = run_analysis(make_study(source, 256), tmp_path)
    assert np.array(result.outputs)[result.varying].tolist() == ["mixed[0]", "tiny", "random"]
    assert result.selected == ["a", "unused"]
    assert not result.indices.total[[0, -1]].any()


def test_svd_qr_takes_one_parameter_for_each_independent_pattern():
    root = np.linspace(1, 0, 20)
    tip = np.linspace(0, 1, 20)
    total = np.stack([0.01 * root, 0.3 * root, 0.6 * root, 0 * tip, 0.4 * tip], axis=1)
    assert sorted(select_by_svd_qr(total, 0.99)) == [2, 4]
    assert list(select_by_svd_qr(total, 0.5)) == [2]
    assert list(select_by_svd_qr(0 * total, 0.99)) == []


def test_svd_qr_finds_a_parameter_that_only_interacts(make_study, tmp_path):
    source = "def simulate(p, rng): return {'y': p['b'] * (p['a'] + 0.5 * p['c'] + 0.5 * p['unused'])}"
    result = run_analysis(make_study(source, 1024), tmp_path)
    assert result.selected == ["b"]
    assert not result.scores["b"]["by_threshold"]


def test_another_design_is_rejected(make_study, tmp_path):
    study = make_study(ISHIGAMI, 16)
    random = study.replace(design=study.settings.design.model_copy(update={"samples": 16 * 6}))
    for other in (study, random, build_saltelli_study(make_study(ISHIGAMI, 16, seed=2))):
        with pytest.raises(InputError, match="not the Sobol' design"):
            analyse_dataset(study, solve_dataset(other, tmp_path), tmp_path)


def test_an_analysis_past_the_limit_is_rejected(make_study, tmp_path):
    with pytest.raises(InputError, match=r"Lower sensitivity\.resamples"):
        run_sensitivity(Job(make_study(ISHIGAMI, 2**20), Workspace(tmp_path)))


def test_the_stage_solves_on_actors_and_is_stored(make_study, tmp_path, ray_session):
    job = Job(make_study(ISHIGAMI, 256), Workspace(tmp_path / "workspace"))
    assert load_stored_analysis(job) is None
    assert not job.workspace.root.exists()
    result = run_sensitivity(job)
    assert load_stored_analysis(job).summarise() == result.summarise()
    assert load_stored_analysis(Job(make_study(ISHIGAMI, 256, threshold=0.9), job.workspace)).selected == [
        "a"
    ]
    assert load_stored_analysis(Job(make_study(ISHIGAMI, 512), job.workspace)) is None
