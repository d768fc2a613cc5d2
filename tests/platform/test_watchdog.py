import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

from eigentwin.jobs.inspection import inspect
from eigentwin.jobs.stages.report import _select_example

TIME_LIMIT = {"time_limit_s": 5}


def test_a_solver_with_a_thread_pool_that_has_run_in_this_process_does_not_hang(make_python_study):
    source = """
        from concurrent.futures import ThreadPoolExecutor
        pool = ThreadPoolExecutor(1)
        def simulate(p, rng):
            return {"y": pool.submit(lambda: p["a"] + p["b"]).result()}
    """
    study = make_python_study(source, resources=TIME_LIMIT)
    x = study.sample(2)
    expected = study.solve(x)["y"]
    assert np.array_equal(study.solve_with_timeout(x)["y"], expected)


def test_a_process_with_a_fork_unsafe_runtime_solves_in_a_new_interpreter(make_python_study, monkeypatch):
    study = make_python_study("import sys\ndef simulate(p, rng): return {'y': float('jax' in sys.modules)}")
    monkeypatch.setitem(sys.modules, "jax", SimpleNamespace())
    assert study.nominal["y"].tolist() == [0]


@pytest.mark.slow
def test_a_parallel_numba_solver_that_has_run_in_this_process_is_measured(make_python_study, tmp_path):
    source = """
        import numba
        @numba.njit(parallel=True)
        def add_up(a):
            total = 0.0
            for _ in numba.prange(100):
                total += a
            return total
        def simulate(p, rng):
            return {"y": add_up(p["a"])}
    """
    make_python_study(source, resources={"time_limit_s": 100})
    script = "import eigentwin as e; s = e.load_study('study.yaml'); s.solve([0, 0]); print(s.nominal['y'])"
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path / "study", text=True)
    assert output.strip() == "[50.]"


def test_inspect_does_not_time_the_first_call_of_a_solver(make_python_study):
    source = """
        import functools, time
        compile_kernel = functools.cache(lambda: time.sleep(0.3))
        def simulate(p, rng):
            compile_kernel()
            return {"y": [p["a"], p["b"]]}
    """
    assert inspect(make_python_study(source))["estimate"]["solve_s"] < 0.3


def test_an_example_draw_that_crashes_is_replaced_by_a_row_of_the_data_set(make_python_study):
    source = """
        import os
        def simulate(p, rng):
            return {"y": p["b"]} if p["a"] == 0.5 else os._exit(3)
    """
    study = make_python_study(source)
    x = np.full((20, 2), 0.5)
    dataset = SimpleNamespace(iter_batches=lambda: [(np.arange(20), x, study.solve(x))])
    example_x, _, origin = _select_example(study, dataset)
    assert example_x.tolist() == [0.5, 0.5]
    assert "a row of the data set" in origin


def test_a_ray_driver_is_not_forked(ray_session):
    from eigentwin.platform.subprocesses import is_fork_safe

    assert not is_fork_safe()
