"""Data that lies in files gives the results of data that lies in memory."""

import tempfile
import tracemalloc

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.learning import shuffling
from eigentwin.learning.batches import BatchLoader
from eigentwin.learning.training import train
from eigentwin.platform.storage import spill
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.tuning import streaming

CPU = torch.device("cpu")


@given(st.integers(1, 3000), st.integers(1, 200), st.integers(8, 30_000), st.integers(0, 50))
def test_an_epoch_holds_each_row_once(rows, batch, window, first):
    numbers = np.arange(first + rows + 7)
    steps = max(1, rows // batch)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shuffling, "WINDOW_BYTES", window)
        rng = np.random.default_rng(0)
        batches = list(
            BatchLoader([numbers, -numbers], CPU).iter_shuffled(range(first, first + rows), steps, rng)
        )
    sizes = [len(one) for one, _ in batches]
    assert len(batches) == steps
    assert max(sizes) - min(sizes) <= 1
    assert all((one == -negated).all() for one, negated in batches)
    assert sorted(np.concatenate([one for one, _ in batches])) == list(range(first, first + rows))


def test_batches_of_sorted_data_are_mixed(monkeypatch):
    monkeypatch.setattr(shuffling, "WINDOW_BYTES", 8 * 20_000)
    classes = np.arange(200_000) // 100_000
    batches = BatchLoader([classes], CPU).iter_shuffled(range(200_000), 2000, np.random.default_rng(0))
    assert np.std([batch.numpy().mean() for (batch,) in batches]) < 0.09  # a full shuffle gives 0.05


@given(
    st.sampled_from([(), (0,), (3,), (2, 5)]),
    st.sampled_from([np.float32, np.int64, bool]),
    st.integers(0, 900),
    st.integers(0, 900),
)
def test_parquet_rows_are_the_arrays(shape, dtype, start, stop):
    array = (np.random.default_rng(0).integers(-1, 2, (777, *shape)) * 1.5).astype(dtype)
    with pytest.MonkeyPatch.context() as patch, tempfile.TemporaryDirectory() as directory:
        patch.setattr(streaming, "GROUP_BYTES", 200)
        patch.setattr(streaming, "GROUPS_PER_FILE", 16)
        actual = streaming.ParquetRows.write(array, StorageDirectory.from_location(directory))[start:stop]
    np.testing.assert_array_equal(actual, array[start:stop], strict=True)


def test_training_from_parquet_gives_the_same_weights(make_regression_training, tmp_path, monkeypatch):
    training = make_regression_training(epochs=4, dropout=0.1)
    assert streaming.stream_if_large(training, StorageDirectory.from_location(tmp_path)) is training
    monkeypatch.setattr(streaming, "STREAM_BYTES", 0)
    monkeypatch.setattr(streaming, "GROUP_BYTES", 500)
    monkeypatch.setattr(shuffling, "WINDOW_BYTES", 2000)
    streamed = train(streaming.stream_if_large(training, StorageDirectory.from_location(tmp_path)))
    in_memory = train(training)
    assert streamed.history == in_memory.history
    assert torch.equal(streamed.weights["line.weight"], in_memory.weights["line.weight"])


def test_a_spill_buffer_past_its_limit_takes_no_memory(monkeypatch):
    monkeypatch.setattr(spill, "MEMORY_BYTES", 2**20)
    tracemalloc.start()
    try:
        piled = spill.concatenate(np.full((100, 100), float(i)) for i in range(200))
        doubled = spill.apply_in_chunks(lambda rows: 2 * rows[:, :20], piled)
        zeros = spill.allocate_zeros((10**6, 5), "f4")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < piled.nbytes / 4
    np.testing.assert_array_equal(piled[::100, 7], np.arange(200))
    np.testing.assert_array_equal(doubled, 2 * piled[:, :20], strict=True)
    zeros[-1] = 1
    assert zeros.sum() == 5


def test_cases_read_into_files_are_those_read_into_memory(trained_twin, monkeypatch):
    from eigentwin import load_study
    from eigentwin.jobs.job import Job
    from eigentwin.jobs.preparation import prepare_inputs
    from eigentwin.jobs.stages.cases import build_training_problem
    from eigentwin.platform.storage.workspace import Workspace

    job = Job(load_study(trained_twin.directory / "line.yaml"), Workspace(trained_twin.workspace))
    in_memory = build_training_problem(job, prepare_inputs(job))[0].train
    monkeypatch.setattr(spill, "MEMORY_BYTES", 100)
    spilled = build_training_problem(job, prepare_inputs(job))[0].train
    assert isinstance(spilled.clean.base, np.memmap)
    for name in ("x", "clean", "groups"):
        np.testing.assert_array_equal(getattr(spilled, name), getattr(in_memory, name), strict=True)
