"""Whatever goes wrong, the run ends or resumes with the rows of an undisturbed one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from polling import wait_until
from simulation_checks import (
    assert_equals_serial_solve,
    count_stored_rows,
    list_live_processes,
    read_table,
    run_simulate,
)

from eigentwin import EigentwinError, load_model
from eigentwin.actors import pool
from eigentwin.adapters.python.settings import PythonSettings
from eigentwin.platform.protocols import Demand
from eigentwin.tracking.store import ARTIFACTS

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_session")]
ONE = {"actors": 1}
RELIABLE_SOURCE = "def simulate(p, rng): return {'y': p['a'] + rng.normal(size=100)}"


@pytest.fixture
def start(tmp_path, ray_session):
    """Starts a command on the study, in a workspace of that name."""
    started = []

    def start(command, workspace="workspace"):
        line = [Path(sys.executable).with_name("eigentwin"), command, "study/study.yaml", "--json"]
        inherited = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
        variables = {"RAY_ADDRESS": ray_session, "EIGENTWIN_WORKSPACE": str(tmp_path / workspace)}
        started.append(
            subprocess.Popen(line, cwd=tmp_path, env=inherited | variables, stdout=subprocess.PIPE)
        )
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.communicate()


def read_result(process):
    printed = process.communicate(timeout=600)[0]
    assert process.returncode == 0, printed
    return json.loads(printed)


@pytest.fixture
def small_disk(tmp_path):
    """An empty file system of 1 MB, and a function that gives it more room."""
    (disk := tmp_path / "disk").mkdir()
    mount = subprocess.run(["sh", "-c", 'mount -t tmpfs -o size=1m tmpfs "$0"', disk], capture_output=True)
    if mount.returncode:
        pytest.skip("mounting a tmpfs is not allowed here")
    yield disk, lambda: subprocess.run(["mount", "-o", "remount,size=64m", disk], check=True)
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_killed_actor_costs_no_row(make_python_study, tmp_path):
    source = """
        import os
        def simulate(p, rng):
            for attempt in ("actor", "piece"):
                if p["a"] > 0.99 and not os.path.exists(attempt):
                    os.mkdir(attempt)
                    os.kill(os.getpid(), 9)
            return {"y": p["a"] + rng.normal()}
    """
    study = make_python_study(source, resources=ONE)
    assert_equals_serial_solve(run_simulate(study, tmp_path), study)
    assert (tmp_path / "study/piece").exists()


HANGING = """
    import os, subprocess, sys
    def simulate(p, rng):
        if p["a"] == p["b"] == 1 and os.path.exists("hang"):
            if os.path.exists("hang/once"):
                os.rename("hang", "hung")
            for process in (os.getpid(), subprocess.Popen(["sleep", "600"]).pid):
                os.mkdir(f"processes/{process}")
            __import__("ctypes").PyDLL(None).sleep(600)  # this holds the interpreter's lock
        return {"y": p["a"] + rng.normal()}
"""


@pytest.fixture
def hanging(make_python_study, tmp_path, monkeypatch):
    """Makes a study whose last row hangs while the directory `hang` exists."""
    monkeypatch.setattr(pool, "GRACE_S", 0.5)
    monkeypatch.setattr(pool, "TIMEOUT_FACTOR", 1)
    monkeypatch.setattr(PythonSettings, "demand", lambda self: Demand(min_timeout_s=1))
    for name in ("hang", "processes"):
        (tmp_path / "study" / name).mkdir(parents=True)
    grid = {"kind": "factorial", "levels": 6}
    yield lambda **resources: make_python_study(HANGING, design=grid, resources=ONE | resources)
    try:
        wait_until(lambda: not list_live_processes(tmp_path / "study/processes"), 30)
    finally:
        for process in list_live_processes(tmp_path / "study/processes"):
            process.kill()


def test_a_solve_that_hangs_once_costs_no_row(hanging, tmp_path):
    (tmp_path / "study/hang/once").mkdir()
    assert_equals_serial_solve(run_simulate(hanging(), tmp_path), hanging())
    assert (tmp_path / "study/hung").exists()


def test_a_solve_that_always_hangs_fails_only_by_the_users_limit(hanging, tmp_path):
    with pytest.raises(EigentwinError, match=r"seems to hang.*\(a=1, b=1\)\. Set resources\.time_limit_s"):
        run_simulate(hanging(), tmp_path)
    result = run_simulate(hanging(time_limit_s=0.5), tmp_path)
    assert 0 < result.solved < 36
    assert result.dataset.count_failures() == {"Overdue: not done within resources.time_limit_s = 0.5": 1}
    assert np.isnan(read_table(result)["y"].to_numpy()).nonzero()[0].tolist() == [35]
    assert (
        run_simulate(hanging(time_limit_s=0.5), tmp_path).solved
        == run_simulate(hanging(), tmp_path).solved
        == 0
    )
    (tmp_path / "study/hang").rmdir()
    assert_equals_serial_solve(run_simulate(hanging(time_limit_s=60), tmp_path), hanging())


def test_a_machine_that_breaks_halfway_fails_no_row(make_python_study, tmp_path):
    source = """
        import os
        def simulate(p, rng):
            if p["a"] > 0.99 and not os.path.exists("mended"):
                os.makedirs("broken", exist_ok=True)
            if os.path.exists("broken"):
                raise OSError("the share is gone")
            return {"y": 1 / int(p["b"] < 0.8)}
    """
    study = make_python_study(source, resources=ONE)
    with pytest.raises(EigentwinError, match=r"nominal parameters .* now fail .* the share is gone"):
        run_simulate(study, tmp_path)
    (tmp_path / "study/broken").rename(tmp_path / "study/mended")
    assert_equals_serial_solve(run_simulate(study, tmp_path), study)


def test_a_full_disk_and_a_truncated_shard(make_python_study, small_disk):
    disk, make_room = small_disk
    study = make_python_study(RELIABLE_SOURCE, design={"samples": 3000}, resources=ONE)
    with pytest.raises(EigentwinError, match=r"cannot write there .*No space left.* same command resumes"):
        run_simulate(study, disk)
    stored_count = count_stored_rows(disk)
    assert stored_count and not list(disk.rglob(".draft-*"))
    make_room()
    result = run_simulate(study, disk)
    assert result.solved == 3000 - stored_count
    assert_equals_serial_solve(result, study)

    shard = max(disk.rglob("*.parquet"))
    os.truncate(shard, shard.stat().st_size - 1)
    repeated = run_simulate(study, disk)
    assert repeated.solved == len(result.dataset.shards[-1])
    assert_equals_serial_solve(repeated, study)


def test_a_solve_that_fills_its_scratch_disk_has_not_failed(make_python_study, tmp_path, small_disk):
    disk, make_room = small_disk
    source = f"""
        import tempfile
        def simulate(p, rng):
            if p["a"] > 0.99:
                with tempfile.TemporaryFile(dir={str(disk)!r}) as scratch:
                    scratch.write(bytes(2**21))
            return {{"y": p["a"] + rng.normal()}}
    """
    study = make_python_study(source, resources=ONE)
    with pytest.raises(EigentwinError, match=r"ran out of a resource: OSError.*No space left"):
        run_simulate(study, tmp_path)
    make_room()
    assert_equals_serial_solve(run_simulate(study, tmp_path), study)


def test_two_workspaces_on_storage_without_locks(make_python_study, tmp_path, start):
    source = """
        import os, time
        def simulate(p, rng):
            while p["a"] > 0.99 and not os.path.exists("go"):
                time.sleep(0.05)
            return {"y": p["a"] + rng.normal()}
    """
    study = make_python_study(source, resources=ONE | {"storage": f"fsspec+file://{tmp_path}/bucket"})
    killed = start("simulate", "one")
    wait_until(lambda: count_stored_rows(tmp_path / "bucket") > 1)
    killed.kill()
    killed.wait()
    assert list(tmp_path.glob("bucket/datasets/*/.claims/*"))

    processes = [start("simulate", "one"), start("simulate", "two")]
    wait_until(lambda: list(tmp_path.glob("two/locks/*.owner")))
    (tmp_path / "study/go").mkdir()
    solved = sorted(read_result(process)["solved"] for process in processes)
    assert solved[0] == 0 < solved[1] < 199
    assert not list(tmp_path.glob("bucket/datasets/*/.claims/*"))
    result = run_simulate(study, tmp_path / "three")
    assert result.solved == 0
    assert_equals_serial_solve(result, study)


def test_no_half_made_model_is_registered(make_python_study, tmp_path, start, monkeypatch):
    """One command is killed while it uploads its model, and two at once follow it."""
    source = "def simulate(p, rng): return {'y': [p['a'] + p['b'], p['a'] - p['b']]}"
    method = {"kind": "updating", "resimulate": 0, "training": {"epochs": 2}}
    study = make_python_study(source, design={"samples": 600}, method=method, gates={}, resources=ONE)
    workspace = tmp_path / "workspace"
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)

    killed = start("run")
    wait_until(lambda: killed.poll() is not None or list(workspace.glob(f"{ARTIFACTS}/**/m-*")), 600)
    killed.kill()
    assert killed.wait() == -9
    try:  # the kill may have come just too late, and then the model is whole
        early = load_model("study/1", workspace=workspace)
    except EigentwinError:
        early = None

    first, second = map(read_result, [start("run"), start("run")])
    assert first["version"] == second["version"] == 1
    assert (first["run_id"], first["metrics"]) == (second["run_id"], second["metrics"])
    measured = study.measure(study.solve(study.sample(3)))
    for model in filter(None, [early, load_model("study", workspace=workspace)]):
        assert np.isfinite(model.sample(measured, draws=10, check=False)).all()
    assert_equals_serial_solve(run_simulate(study, workspace), study)
