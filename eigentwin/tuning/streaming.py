"""Training data as Parquet in the storage, from which each worker reads a window at a time."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eigentwin.learning.shuffling import Rows, count_row_bytes
from eigentwin.learning.training import Training
from eigentwin.platform.storage.directory import StorageDirectory

STREAM_BYTES = 512 * 2**20
"""Up to this size the data goes through Ray's object store."""
GROUP_BYTES = 2**19
GROUPS_PER_FILE = 64


def stream_if_large(training: Training, directory: StorageDirectory) -> Training:
    """Return the training with its data in `directory` if that is too large for the workers' memory."""
    data_bytes = sum(
        count_row_bytes(part) * part[0].shape[0] for part in (training.train, training.validation)
    )
    if data_bytes <= STREAM_BYTES:
        return training
    train, validation = (
        tuple(ParquetRows.write(array, directory / f"{name}-{number}") for number, array in enumerate(arrays))
        for name, arrays in (("train", training.train), ("validation", training.validation))
    )
    return replace(training, train=train, validation=validation)


@dataclass(frozen=True)
class ParquetRows:
    """An array in files, each row as its bytes: Parquet decodes lists of numbers several times slower."""

    directory: StorageDirectory
    shape: tuple[int, ...]
    dtype: np.dtype

    @classmethod
    def write(cls, array: Rows, directory: StorageDirectory) -> ParquetRows:
        rows = cls(directory, array.shape, array.dtype)
        if not (row_bytes := count_row_bytes([array])):
            return rows
        directory.create()
        size = rows._group_rows * GROUPS_PER_FILE
        for number, start in enumerate(range(0, array.shape[0], size)):
            part = np.ascontiguousarray(array[start : start + size])
            column = pa.Array.from_buffers(pa.binary(row_bytes), len(part), [None, pa.py_buffer(part)])
            with directory.stage_file(f"{number:06}.parquet") as path:
                pq.write_table(
                    pa.Table.from_arrays([column], ["row"]),
                    path,
                    rows._group_rows,
                    filesystem=directory.filesystem,
                    compression="none",
                    use_dictionary=False,
                    write_statistics=False,
                    write_page_checksum=True,
                )
        return rows

    @property
    def _group_rows(self) -> int:
        """The number of rows in a row group, which is the smallest unit that can be read."""
        return min(max(1, GROUP_BYTES // count_row_bytes([self])), 2**16)

    def __getitem__(self, rows: slice, /) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        if start >= stop or not (row_bytes := count_row_bytes([self])):
            return np.empty((max(0, stop - start), *self.shape[1:]), self.dtype)
        groups = np.arange(start // self._group_rows, -(-stop // self._group_rows))
        parts = []
        for number in np.unique(groups // GROUPS_PER_FILE):
            file_groups = groups[groups // GROUPS_PER_FILE == number] % GROUPS_PER_FILE
            with (
                self.directory.filesystem.open_input_file(
                    self.directory.get_file_path(f"{number:06}.parquet")
                ) as source,
                pq.ParquetFile(
                    source, pre_buffer=not self.directory.local, page_checksum_verification=True
                ) as file,
            ):
                column = file.read_row_groups(file_groups.tolist(), use_threads=False)["row"]
            parts += [
                np.frombuffer(chunk.buffers()[1], np.uint8, len(chunk) * row_bytes, chunk.offset * row_bytes)
                for chunk in column.chunks
            ]
        values = np.concatenate(parts).view(self.dtype).reshape(-1, *self.shape[1:])
        return values[start % self._group_rows :][: stop - start]
