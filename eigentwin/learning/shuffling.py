"""Shuffling in bounded memory: first blocks of rows, then the rows within each window of blocks.

The order depends only on the data's size and the generator, never on whether the data is in memory or a file.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

WINDOW_BYTES = 256 * 2**20
"""Data up to this size is one window, and is therefore shuffled as a whole."""
BLOCKS_PER_WINDOW = 128


class Rows(Protocol):
    """An array, or any other object that returns slices of its rows as arrays."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype: ...

    def __getitem__(self, rows: slice, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Window:
    """The `blocks` of rows that are loaded together, and the `permutation` of their concatenation."""

    blocks: tuple[range, ...]
    permutation: np.ndarray
    batch_count: int


def count_row_bytes(arrays: Sequence[Rows]) -> int:
    """Return the size of one row, summed over `arrays`."""
    return sum(math.prod(array.shape[1:]) * array.dtype.itemsize for array in arrays)


def iter_windows(rows: range, row_bytes: int, batch_count: int, rng: np.random.Generator) -> Iterator[Window]:
    """Yield windows that contain each of `rows` once, in `batch_count` batches of nearly equal size."""
    window_count = min(batch_count, math.ceil(len(rows) * row_bytes / WINDOW_BYTES))
    if window_count <= 1:
        yield Window((rows,), rng.permutation(len(rows)), batch_count)
        return
    block_count = min(batch_count, window_count * BLOCKS_PER_WINDOW)
    first_batches = np.arange(block_count + 1) * batch_count // block_count  # a block holds whole batches
    first_rows = rows.start + first_batches * len(rows) // batch_count
    for indices in np.array_split(rng.permutation(block_count), window_count):
        blocks = tuple(range(first_rows[index], first_rows[index + 1]) for index in np.sort(indices))
        permutation = rng.permutation(sum(map(len, blocks)))
        yield Window(blocks, permutation, int(np.diff(first_batches)[indices].sum()))


def read_blocks(array: Rows, blocks: Sequence[range]) -> np.ndarray:
    """Return the concatenation of the `blocks` of rows. A single block of an array is not copied."""
    if len(blocks) == 1:
        return array[blocks[0].start : blocks[0].stop]
    ends = np.cumsum([len(block) for block in blocks])
    rows = np.empty((ends[-1], *array.shape[1:]), array.dtype)
    for block, destination in zip(blocks, np.split(rows, ends[:-1]), strict=True):
        destination[:] = array[block.start : block.stop]
    return rows
