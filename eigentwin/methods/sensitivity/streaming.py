"""Out-of-core Sobol' analysis of a data set that is larger than memory.

A shard holds all outputs of some rows, but the bootstrap needs all rows of some outputs. So a first pass
transposes the data into a scratch file of column chunks, and a second pass analyses one chunk at a time.
"""

import math
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import numpy as np

from eigentwin.methods.sensitivity.result import Analysis
from eigentwin.methods.sensitivity.rounding import detect_varying_outputs, find_small_steps
from eigentwin.methods.sensitivity.sobol import SobolIndices, compute_sobol_indices, draw_bootstrap_weights
from eigentwin.platform.designs import Design
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import Progress, discard_progress
from eigentwin.platform.storage.dataset import Dataset, compute_dataset_key
from eigentwin.platform.study.definition import Study

MAX_CHUNK_VALUES = 2**23  # 64 MB of doubles in memory at a time
MAX_CHUNK_COLUMNS = 128
MAX_VALUES = 20_000_000  # bounds the arrays held in memory: rows, indices, and bootstrap weights
MIN_BLOCKS = 4  # fewer give no usable variance


def build_saltelli_study(study: Study) -> Study:
    """Return `study` with the Saltelli design of its `sensitivity` settings."""
    settings = study.settings.sensitivity
    return study.replace(design=Design(kind="saltelli", samples=settings.samples, seed=settings.seed))


def check_size(study: Study) -> None:
    """Reject an analysis that would not fit in memory, before its design is solved."""
    settings = study.settings.sensitivity
    parameter_count = len(study.parameters)
    output_count = sum(values.size for values in study.nominal.values())
    _check_limit(settings.samples * (parameter_count + 2), "rows", "Lower sensitivity.samples")
    _check_limit(settings.samples * settings.resamples, "resampled blocks", "Lower sensitivity.resamples")
    _check_limit(parameter_count * output_count, "indices", "Narrow `store`")


def _check_limit(count: int, quantity: str, remedy: str) -> None:
    if count > MAX_VALUES:
        raise InputError(
            f"sensitivity: the limit is {MAX_VALUES:,}, and this needs {count:,} {quantity}. {remedy}."
        )


def analyse_dataset(
    study: Study, dataset: Dataset, scratch_directory: Path, progress: Progress = discard_progress
) -> Analysis:
    """Compute the indices of every stored output. `scratch_directory` needs space for a copy of `dataset`."""
    if dataset.key != compute_dataset_key(build_saltelli_study(study)):
        raise InputError(
            f"{dataset.uri}: these rows are not the Sobol' design of this study, so they have no indices. "
            "`eigentwin sensitivity` solves that design."
        )
    settings = study.settings.sensitivity
    parameter_count = len(study.parameters)
    with tempfile.TemporaryFile(dir=scratch_directory) as file:
        store = _ColumnChunkFile(file, dataset)
        solved, a, b = _copy_dataset(dataset, store, progress)
        complete = np.asarray(solved.reshape(-1, parameter_count + 2).all(axis=1))
        block_count = int(complete.sum())
        if block_count < MIN_BLOCKS:
            raise EigentwinError(
                f"Only {block_count} of the {len(complete)} blocks of the Sobol' design have no failed "
                f"solve, and {MIN_BLOCKS} are required. The most frequent failure: "
                f"{next(iter(dataset.count_failures()))}. Narrow the priors to where solves succeed."
            )
        weights = draw_bootstrap_weights(block_count, settings.resamples, settings.seed)
        small_steps = find_small_steps(a[complete], b[complete])
        index_arrays = np.empty((4, store.output_count, parameter_count))
        varying = np.empty(store.output_count, bool)
        start = 0
        with progress("Sobol' indices", store.output_count) as advance:
            for name, chunk in store.iter_chunks():
                y = chunk.reshape(len(complete), parameter_count + 2, -1)
                if not complete.all():
                    y = y[complete]
                stop = start + y.shape[2]
                indices = compute_sobol_indices(y, weights)
                index_arrays[:, start:stop] = list(vars(indices).values())
                varying[start:stop] = detect_varying_outputs(
                    y, indices.total, small_steps, store.magnitudes[name]
                )
                advance(stop - start)
                start = stop
    source = {
        "dataset": dataset.uri,
        "rows": dataset.rows,
        "blocks": block_count,
        "dropped_blocks": len(complete) - block_count,
        "failures": dataset.count_failures(),
    }
    return Analysis(study.parameters, dataset.layout, SobolIndices(*index_arrays), varying, source, settings)


class _ColumnChunkFile:
    """A scratch file of consecutive C-ordered arrays (rows, chunk of one response's outputs).

    `magnitudes` holds each response's largest absolute value in the first solved row of any batch.
    """

    def __init__(self, file: IO[bytes], dataset: Dataset) -> None:
        self._file = file
        self._row_count = dataset.rows
        self._column_counts = {name: math.prod(shape) for name, shape in dataset.layout.items()}
        self._chunk_columns = max(1, min(MAX_CHUNK_COLUMNS, MAX_CHUNK_VALUES // dataset.rows))
        self._offsets: dict[str, int] = {}
        self._dtypes: dict[str, np.dtype] = {}
        self._size_bytes = 0
        self.output_count = sum(self._column_counts.values())
        self.magnitudes = dict.fromkeys(dataset.layout, 0.0)

    def write_rows(self, name: str, first_row: int, values: np.ndarray, solved: np.ndarray) -> None:
        """Write `values` (rows, outputs) of the response `name`. `solved` marks the successful rows."""
        if name not in self._offsets:
            self._offsets[name] = self._size_bytes
            self._dtypes[name] = values.dtype
            self._size_bytes += self._row_count * self._column_counts[name] * values.itemsize
        if solved.any():
            self.magnitudes[name] = max(self.magnitudes[name], float(np.abs(values[solved.argmax()]).max()))
        for column in range(0, self._column_counts[name], self._chunk_columns):
            chunk = np.ascontiguousarray(values[:, column : column + self._chunk_columns])
            preceding_values = column * self._row_count + first_row * chunk.shape[1]
            self._file.seek(self._offsets[name] + preceding_values * chunk.itemsize)
            try:
                self._file.write(chunk.data)
            except OSError as error:
                raise EigentwinError(
                    f"The analysis needs space for a copy of its solves in the workspace: {error.strerror}."
                ) from None

    def iter_chunks(self) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each response's name with each of its chunks (rows, outputs), in order."""
        self._file.seek(0)
        for name, dtype in self._dtypes.items():
            for column in range(0, self._column_counts[name], self._chunk_columns):
                column_count = min(self._chunk_columns, self._column_counts[name] - column)
                chunk = np.empty((self._row_count, column_count), dtype)
                self._file.readinto(chunk.data)  # type: ignore[attr-defined]
                yield name, chunk


def _copy_dataset(
    dataset: Dataset, store: _ColumnChunkFile, progress: Progress
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Fill `store`. Return the mask (rows,) of successful solves, and A and B, (blocks, parameters) each."""
    block_size = len(dataset.parameters) + 2
    solved_batches = []
    a_batches = []
    b_batches = []
    with progress("Reading the solves", dataset.rows) as advance:
        for rows, x, responses in dataset.iter_batches():
            for name, values in responses.items():
                store.write_rows(name, int(rows[0]), values.reshape(len(rows), -1), responses.ok)
            solved_batches.append(responses.ok)
            a_batches.append(x[rows % block_size == 0])
            b_batches.append(x[rows % block_size == block_size - 1])
            advance(len(rows))
    return np.concatenate(solved_batches), np.concatenate(a_batches), np.concatenate(b_batches)
