"""Batches as tensors on the training device."""

import warnings
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from eigentwin.learning import shuffling
from eigentwin.learning.shuffling import Rows, count_row_bytes, iter_windows, read_blocks

VALIDATION_BATCH_ROWS = 2048


class BatchLoader:
    """Holds one window of `arrays` on `device`, so that data of up to one window is transferred only once."""

    def __init__(self, arrays: Sequence[Rows], device: torch.device) -> None:
        self._arrays = arrays
        self._device = device
        self._loaded_blocks: tuple[range, ...] = ()
        self._tensors: list[Tensor] = []

    def iter_shuffled(
        self, rows: range, batch_count: int, rng: np.random.Generator
    ) -> Iterator[list[Tensor]]:
        """Yield `batch_count` batches that contain each of `rows` once. Their sizes differ by at most 1."""
        for window in iter_windows(rows, count_row_bytes(self._arrays), batch_count, rng):
            self._load(window.blocks)
            permutation = torch.from_numpy(window.permutation).to(self._device)
            for indices in permutation.tensor_split(window.batch_count):
                yield [tensor.index_select(0, indices) for tensor in self._tensors]

    def iter_sequential(self) -> Iterator[list[Tensor]]:
        """Yield all rows in order, in batches of at most `VALIDATION_BATCH_ROWS`."""
        rows = range(self._arrays[0].shape[0])
        batch_bytes = VALIDATION_BATCH_ROWS * max(1, count_row_bytes(self._arrays))
        window_rows = VALIDATION_BATCH_ROWS * max(1, shuffling.WINDOW_BYTES // batch_bytes)
        for window_start in rows[::window_rows]:
            self._load((rows[window_start : window_start + window_rows],))
            for start in range(0, len(self._tensors[0]), VALIDATION_BATCH_ROWS):
                yield [tensor[start : start + VALIDATION_BATCH_ROWS].clone() for tensor in self._tensors]

    def _load(self, blocks: tuple[range, ...]) -> None:
        if blocks == self._loaded_blocks:
            return
        self._tensors = []  # releases the previous window before the next is read
        with warnings.catch_warnings():
            # Arrays in Ray's object store are read-only. Batches are copies, so nothing writes to them.
            warnings.filterwarnings("ignore", "The given NumPy array is not writable")
            for array in self._arrays:
                rows = np.ascontiguousarray(read_blocks(array, blocks))
                self._tensors.append(torch.from_numpy(rows).to(self._device))
        self._loaded_blocks = blocks
