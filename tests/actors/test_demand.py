"""Solvers that need several cores, a licence, or minutes."""

import time
from contextlib import closing

import numpy as np
import pytest
from simulation_checks import assert_equals_serial_solve, read_table, run_simulate

from eigentwin import EigentwinError, InputError
from eigentwin.actors import shards
from eigentwin.actors.pool import Pool, Task, TaskQueue, open_solver
from eigentwin.adapters.python.settings import PythonSettings
from eigentwin.platform.protocols import Demand
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.shard import build_shard_schema

TIMED = """
    import os, time
    def simulate(p, rng):
        started = time.time()
        time.sleep(0.1)
        return {"y": [started, time.time(), int(os.environ.get("OMP_NUM_THREADS", 0))]}
"""


@pytest.fixture
def demand(monkeypatch):
    return lambda **needs: monkeypatch.setattr(PythonSettings, "demand", lambda self: Demand(**needs))


@pytest.mark.slow
@pytest.mark.parametrize("need", ["cores", "at_once"])
def test_solves_wait_for_their_cores_and_their_turn(make_python_study, tmp_path, ray_session, demand, need):
    import ray

    cores = int(ray.cluster_resources()["CPU"])
    demand(**{need: cores if need == "cores" else 1})
    study = make_python_study(TIMED, design={"samples": 20}, resources={"actors": 2})
    started, ended, threads = np.array(sorted(read_table(run_simulate(study, tmp_path))["y"].to_pylist())).T
    assert (started[1:] >= ended[:-1]).all()
    assert set(threads) == {cores if need == "cores" else 1}


def test_a_demand_that_no_node_meets_is_rejected(make_python_study, tmp_path, ray_session, demand):
    demand(cores=10_000)
    study = make_python_study(TIMED)
    with pytest.raises(InputError, match=r"asks for 10000 cores, and the largest node has \d+"):
        run_simulate(study, tmp_path)
    with open_solver(study) as solve, pytest.raises(InputError, match="10000 cores"):
        solve(study.sample(2))


def test_slow_solves_are_stored_one_by_one(make_python_study, tmp_path, demand, monkeypatch):
    demand(singly=True)
    monkeypatch.setattr(shards, "SHARD_SECONDS", 0.05)
    study = make_python_study(TIMED)
    written = shards._solve_shard(
        StorageDirectory.from_location(tmp_path),
        build_shard_schema(study),
        (range(5, 50), True),
        study,
        study.solve,
    )
    assert (written.shard, written.unsolved_rows) == (range(5, 6), range(6, 50))


@pytest.mark.slow
def test_rows_that_an_actor_gives_back_are_solved(make_python_study, tmp_path, ray_session):
    class Singly(PythonSettings):
        def demand(self):
            return Demand(singly=True)

    source = """
        import os, time
        def simulate(p, rng):
            if p["a"] > 0.9 and not os.path.exists("slept"):
                os.mkdir("slept")
                time.sleep(3.1)
            return {"y": p["a"] + rng.normal()}
    """
    study = make_python_study(source, resources={"actors": 1}, design={"kind": "factorial", "levels": 20})
    study = study.replace(simulator=Singly(**dict(study.settings.simulator)))
    result = run_simulate(study, tmp_path)
    assert 361 in [shard.stop for shard in result.dataset.shards]
    assert result.solved == 400
    assert_equals_serial_solve(result, study)


def test_actors_get_the_store(make_python_study, tmp_path, ray_session):
    study = make_python_study(TIMED)
    study = study.with_store(StorageDirectory.from_location(tmp_path) / "solves")
    with closing(Pool(study, lambda item, study, solve: study.store.uri)) as pool:
        assert list(pool.run(TaskQueue([Task(None, 1)]))) == [str(tmp_path / "solves")]


@pytest.mark.slow
def test_an_actor_with_nothing_left_to_do_frees_its_core(
    make_python_study, tmp_path, ray_session, monkeypatch
):
    import ray

    if (cores := ray.cluster_resources()["CPU"]) < 2:
        pytest.skip("needs two cores")
    monkeypatch.setattr("eigentwin.actors.pool.IDLE_TIMEOUT_S", 0.1)
    (met := tmp_path / "met").mkdir()

    def run_task(long, study, solve):
        (met / str(long)).touch()
        for _ in range(1200):
            free = ray.available_resources().get("CPU", 0)
            if len(list(met.iterdir())) == 2 and (
                not long or (free == cores - 1 and (tmp_path / "0").exists())
            ):
                return long
            time.sleep(0.1)
        return None

    with closing(Pool(make_python_study(TIMED), run_task)) as pool:
        results = pool.run(TaskQueue([Task(True, 1), Task(False, 1)]))
        assert next(results) is False
        (tmp_path / "0").touch()
        assert list(results) == [True]
        assert pool.actors == 1


@pytest.mark.slow
def test_a_licence_that_stays_away_stops_the_run_and_fails_no_row(make_python_study, tmp_path, ray_session):
    source = """
        import os
        from eigentwin import EigentwinError
        def simulate(p, rng):
            if p["a"] > 0.99 and not os.path.exists("licence"):
                raise EigentwinError("No licence for an hour.")
            return {"y": p["a"] + rng.normal()}
    """
    study = make_python_study(source, resources={"actors": 1})
    with pytest.raises(EigentwinError, match=r"^No licence for an hour\.$"):
        run_simulate(study, tmp_path)
    (tmp_path / "study/licence").mkdir()
    result = run_simulate(study, tmp_path)
    assert 0 < result.solved < 200
    assert_equals_serial_solve(result, study)
