"""Arrays that may outgrow memory: above `MEMORY_BYTES` they are memory-mapped temporary files.

They are ordinary arrays either way, so no result depends on where one is stored.
"""

import math
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO

import numpy as np
from numpy.typing import DTypeLike

from eigentwin.platform.errors import EigentwinError

MEMORY_BYTES = 128 * 2**20
"""The largest array that is held in memory."""
CHUNK_ROWS = 4096


class SpillBuffer:
    """A buffer that concatenates rows, and spills them to a temporary file above `MEMORY_BYTES`."""

    def __init__(self) -> None:
        self._parts: list[np.ndarray] = []
        self._file: IO[bytes] | None = None
        self._row_count = 0
        self._byte_count = 0

    def add(self, part: np.ndarray) -> None:
        """Append rows. Those that are spilled are cast to the dtype of the rows before them."""
        self._parts.append(part)
        self._row_count += len(part)
        self._byte_count += part.nbytes
        if self._byte_count <= MEMORY_BYTES or part.dtype.hasobject:
            return
        if self._file is None:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
            self._parts.insert(0, np.empty((0, *part.shape[1:]), np.result_type(*self._parts)))
        with _report_disk_errors():
            for rows in (
                pending[chunk] for pending in self._parts[1:] for chunk in iter_chunks(len(pending))
            ):
                self._file.write(np.ascontiguousarray(rows.astype(self._parts[0].dtype, casting="safe")).data)
            self._file.flush()
        del self._parts[1:]

    def to_array(self) -> np.ndarray:
        """Return all rows, and empty the buffer."""
        parts = self._parts
        self._parts = []
        if self._file is None:
            return np.ascontiguousarray(np.concatenate(parts))
        with self._file as file:
            return np.asarray(
                np.memmap(file, parts[0].dtype, "r+", shape=(self._row_count, *parts[0].shape[1:]))
            )


def concatenate(parts: Iterable[np.ndarray]) -> np.ndarray:
    """As `np.concatenate`, for parts that need not fit in memory together."""
    buffer = SpillBuffer()
    for part in parts:
        buffer.add(part)
    return buffer.to_array()


def apply_in_chunks(function: Callable[[np.ndarray], np.ndarray], array: np.ndarray) -> np.ndarray:
    """Evaluate `function(array)` in chunks. `function` must treat the rows independently."""
    return concatenate(function(array[rows]) for rows in iter_chunks(max(1, len(array))))


def allocate_zeros(shape: tuple[int, ...], dtype: DTypeLike) -> np.ndarray:
    """As `np.zeros`."""
    if math.prod(shape) * np.dtype(dtype).itemsize <= MEMORY_BYTES:
        return np.zeros(shape, dtype)
    # Written out, because a full disk would otherwise end the process at some later assignment.
    return concatenate([np.broadcast_to(np.zeros((), dtype), shape)])


def iter_chunks(rows: int) -> Iterator[slice]:
    return (slice(start, start + CHUNK_ROWS) for start in range(0, rows, CHUNK_ROWS))


@contextmanager
def _report_disk_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise EigentwinError(
            f"{tempfile.gettempdir()}: {error.strerror}. Data that outgrows memory is stored there. "
            "Set TMPDIR to a directory on a larger disk."
        ) from None
