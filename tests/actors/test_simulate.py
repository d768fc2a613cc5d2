import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from simulation_checks import assert_equals_serial_solve, read_table, run_simulate

from eigentwin import EigentwinError, InputError
from eigentwin.actors.pool import open_solver

pytestmark = pytest.mark.usefixtures("ray_session")

SOURCE = """
    import os
    def simulate(p, rng):
        if p["a"] > 0.9:
            raise ValueError("too long")
        return {"y": p["a"] + rng.normal(size=2), "z": p["b"] if p["b"] < 0.95 else float("inf")}
"""


def test_rows_are_solved_once_whatever_the_actors(make_python_study, tmp_path):
    import ray

    study = make_python_study(SOURCE, resources={"actors": 1})
    first = run_simulate(study, tmp_path)
    assert_equals_serial_solve(first, study)
    summary = first.summarise()
    assert list(summary["failures"]) == ["ValueError: too long (model.py, line 5)", "z is not finite"]
    assert (summary["rows"], summary["solved"]) == (200, 200)
    assert summary["failed"] == 200 - read_table(first)["status"].to_pylist().count("ok")

    more = make_python_study(design={"samples": 500}, resources={"actors": 3}, name="renamed")
    second = run_simulate(more, tmp_path)
    assert second.solved == 300
    assert_equals_serial_solve(second, more)

    fewer = make_python_study(design={"samples": 150})
    third = run_simulate(fewer, tmp_path)
    assert third.solved == 0
    assert "simulator" not in vars(fewer)
    assert_equals_serial_solve(third, fewer)

    script = (
        "import sys, eigentwin; from eigentwin.jobs.stages.simulate import Job, simulate;"
        "from eigentwin.platform.storage.workspace import Workspace;"
        "simulate(Job(eigentwin.load_study('study/study.yaml'), Workspace('.'))).summarise();"
        "sys.exit('ray' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == 0
    every_core = ray.remote(num_cpus=ray.cluster_resources()["CPU"])(lambda: "free")
    assert ray.get(every_core.remote(), timeout=60) == "free"


def test_actors_have_one_thread_and_the_users_home(make_python_study, tmp_path):
    source = f"""
        import os, numpy, threadpoolctl
        def simulate(p, rng):
            threads = max(pool["num_threads"] for pool in threadpoolctl.threadpool_info())
            return {{"y": [threads, os.environ["HOME"] == {os.environ["HOME"]!r}], "unwanted": 1}}
    """
    resources = {"storage": f"file://{tmp_path}/elsewhere"}
    result = run_simulate(
        make_python_study(source, design={"samples": 1}, store=["y"], resources=resources), tmp_path
    )
    assert Path(result.dataset.uri).is_relative_to(tmp_path / "elsewhere")
    assert read_table(result).drop_columns(["row", "seed", "status", "a", "b"]).to_pylist() == [{"y": [1, 1]}]


def test_a_crash_fails_only_its_row(make_python_study, tmp_path, capfd):
    source = """
        import ctypes, os
        def simulate(p, rng):
            if p["a"] > 0.97:
                ctypes.string_at(0)
            if p["a"] < 0.03:
                os._exit(7)
            return {"y": p["a"]}
    """
    result = run_simulate(make_python_study(source, resources={"actors": 1}), tmp_path)
    a = read_table(result)["a"].to_numpy()
    np.testing.assert_array_equal(read_table(result)["y"], np.where((a > 0.97) | (a < 0.03), np.nan, a))
    assert result.dataset.count_failures() == {
        "Crash: the solve ended its process (Segmentation fault)": (a > 0.97).sum(),
        "Crash: the solve ended its process (exit status 7)": (a < 0.03).sum(),
    }
    assert capfd.readouterr().out == ""


def test_it_stops_when_all_of_the_first_solves_fail(make_python_study, tmp_path):
    source = """
        import os
        def simulate(p, rng):
            if p["a"] != 0.5 and not os.path.exists("mended"):
                raise OSError("no licence")
            return {"y": 1}
    """
    study = make_python_study(source, design={"samples": 10_000}, resources={"actors": 1})
    with pytest.raises(EigentwinError, match=r"All of the first 16 solves failed.*no licence"):
        run_simulate(study, tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))
    (tmp_path / "study/mended").mkdir()
    assert run_simulate(study, tmp_path).summarise()["failed"] == 0


def test_a_factorial_design_may_start_in_a_corner_that_fails(make_python_study, tmp_path):
    source = "def simulate(p, rng): return {'y': 1 / int(p['a'] > 0.4)}"
    study = make_python_study(source, design={"kind": "factorial", "levels": 10}, resources={"actors": 1})
    assert run_simulate(study, tmp_path).summarise()["failed"] == 40


def test_bad_input_is_rejected_before_any_solve(make_python_study, tmp_path):
    with pytest.raises(InputError, match="no response 'x'"):
        run_simulate(make_python_study(SOURCE, measurement={"kind": "vector", "noise": {"x": 1}}), tmp_path)
    assert not list(tmp_path.rglob("*.parquet"))


def test_the_solver_equals_the_study(make_python_study):
    study = make_python_study(SOURCE)
    with open_solver(study) as solve:
        for x in (study.sample(50), study.sample(1), np.array([[0.95, 0.5]]), study.sample(0)):
            actual = solve(x)
            expected = study.solve(x)
            assert list(actual.status) == list(expected.status)
            for name in expected:
                np.testing.assert_array_equal(actual[name], expected[name])


@pytest.mark.slow
def test_files_that_change_under_a_loaded_study_are_rejected(make_python_study, tmp_path):
    study = make_python_study(SOURCE)
    assert study.solves_key
    make_python_study(SOURCE.replace("0.9:", "0.8:"))
    with pytest.raises(EigentwinError, match="changed since the study was loaded"):
        run_simulate(study, tmp_path)


@pytest.mark.slow
def test_a_slow_solver_uses_every_actor(make_python_study, tmp_path):
    import ray

    source = "import os, time\ndef simulate(p, rng): return time.sleep(0.5) or {'y': os.getpid()}"
    result = run_simulate(
        make_python_study(source, design={"samples": 20}, resources={"actors": 2}), tmp_path
    )
    assert len(set(read_table(result)["y"].to_pylist())) == min(2, ray.cluster_resources()["CPU"])
    assert max(map(len, result.dataset.shards)) <= 6


@pytest.mark.slow
def test_two_commands_at_once_solve_each_row_once(make_python_study, tmp_path, ray_session):
    study = make_python_study(SOURCE)
    command = [Path(sys.executable).with_name("eigentwin"), "simulate", "study/study.yaml", "--json"]
    joining = os.environ | {"RAY_ADDRESS": ray_session, "EIGENTWIN_WORKSPACE": str(tmp_path)}
    processes = [
        subprocess.Popen(command, cwd=tmp_path, env=joining, stdout=subprocess.PIPE) for _ in range(2)
    ]
    assert sorted(json.loads(each.communicate(timeout=120)[0])["solved"] for each in processes) == [0, 200]
    assert_equals_serial_solve(run_simulate(study, tmp_path), study)
