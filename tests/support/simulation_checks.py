"""Helpers for the tests of the simulate stage, whose rows must equal those of a serial solve."""

from contextlib import suppress

import numpy as np
import psutil
import pyarrow.dataset

from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.platform.storage.workspace import Workspace


def run_simulate(study, directory):
    return simulate(Job(study, Workspace(directory)))


def read_table(result):
    return pyarrow.dataset.dataset(result.dataset.directory.path).to_table()


def assert_equals_serial_solve(result, study):
    x, seeds = study.settings.design.rows(study.space, 0, study.rows)
    expected = study.solve(x, seeds)
    stored = read_table(result)
    assert stored["row"].to_pylist() == list(range(study.rows))
    assert stored["status"].to_pylist() == list(expected.status)
    np.testing.assert_array_equal(stored["a"], x[:, 0])
    np.testing.assert_array_equal(stored["seed"], seeds)
    for name in study.nominal:
        np.testing.assert_array_equal(stored[name].to_pylist(), expected[name])
    assert sum(result.dataset.count_failures().values()) == (~expected.ok).sum()


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def list_live_processes(directory):
    """Return the live processes whose ids are the names of a directory's files."""
    processes = []
    for path in directory.iterdir():
        with suppress(psutil.NoSuchProcess):
            processes.append(psutil.Process(int(path.name)))
    return list(filter(is_alive, processes))


def count_stored_rows(directory):
    names = [path.stem.split("-") for path in directory.rglob("rows-*.parquet")]
    return sum(int(stop) - int(start) for _, start, stop in names)
