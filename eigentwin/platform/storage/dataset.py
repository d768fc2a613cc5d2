"""A study's solved rows, as Parquet shards.

    datasets/<solves key>/<row count>/rows-<first>-<end>.parquet

Each row count has its own directory, with exactly those rows. The directories share their shards.
Its index lists the shards that have been checked, so that a later command needs one listing and opens none.
"""

from __future__ import annotations

import json
import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eigentwin.platform.errors import EigentwinError, InputError, suggest
from eigentwin.platform.keys import hash_values
from eigentwin.platform.protocols import OK, Responses
from eigentwin.platform.storage.directory import STAGING_PREFIX, StorageDirectory
from eigentwin.platform.storage.shard import (
    FORMAT_VERSION,
    OVERDUE,
    count_failures,
    count_reasons,
    format_shard_name,
    read_table,
    to_numpy,
    write_table,
)
from eigentwin.platform.study.definition import Study

INDEX = ".index.json"
REMOTE_THREADS = 32
_SHARD = re.compile(r"rows-(\d+)-(\d+)\.parquet")


class ShardSummary(NamedTuple):
    """A verified shard's size in bytes, and the number of its failed rows by reason."""

    size: int
    failures: dict[str, int]

    @property
    def failed(self) -> int:
        return sum(self.failures.values())


class Dataset:
    """The rows of a study's design, in the storage directory `root`. Complete once nothing is `missing`."""

    def __init__(self, study: Study, root: StorageDirectory) -> None:
        self.rows = study.rows
        self.parameters = study.parameters
        self.key = compute_dataset_key(study)
        self.family = root / "datasets" / study.solves_key
        self.directory = self.family / str(self.rows)
        self.uri = self.directory.uri
        self.shards: list[range] = []
        self._entries: dict[range, ShardSummary] = {}
        self._time_limit_s = study.settings.resources.time_limit_s or 0
        self._was_scanned = False

    def find_missing_rows(self) -> list[range]:
        """Return the rows that are still to be solved. The caller must hold the data set's lock.

        This deletes unfinished, corrupt and duplicate shards, and copies those of other row counts.
        """
        self.directory.create()
        sizes = self.directory.list_sizes()
        index = _read_index(self.directory)
        valid = self._verify_shards(self.directory, sizes, index | self._entries, self._was_scanned)
        self._entries = {}
        self._was_scanned = True
        # Of shards that overlap, those in the index stay: another command may be reading them.
        for group in (valid.keys() & index.keys(), valid.keys() - index.keys()):
            gaps = self._find_gaps()
            covered_stop = 0
            for shard in sorted(group, key=lambda shard: (shard.start, -shard.stop)):
                if shard.start >= covered_stop and _intersect(shard, gaps) == [shard]:
                    self._entries[shard] = valid[shard]
                    covered_stop = shard.stop
        for name in sizes.keys() - set(map(format_shard_name, self._entries)):
            if name.startswith(STAGING_PREFIX) or _SHARD.fullmatch(name):
                self.directory.delete(name)
        for count in sorted(filter(str.isdigit, self.family.list_names()), key=int, reverse=True):
            if int(count) != self.rows and self._find_gaps():
                self._copy_shards(self.family / count)
        gaps = self._find_gaps()
        if self._entries != index:
            listed = [[shard.start, shard.stop, *self._entries[shard]] for shard in self.shards]
            self.directory.write(INDEX, json.dumps(listed).encode())
        return gaps

    def record_shard(self, shard: range, entry: ShardSummary) -> None:
        """Record a shard that has just been written, so that `missing` need not open it."""
        self._entries[shard] = entry

    def _verify_shards(
        self,
        directory: StorageDirectory,
        sizes: Mapping[str, int],
        known: Mapping[range, ShardSummary],
        trust_failures: bool = False,
    ) -> dict[range, ShardSummary]:
        """Return the directory's shards that are intact and still valid.

        A shard that is not in `known` is opened. If all its rows failed, it is valid only with
        `trust_failures`: an earlier run may have been interrupted because every solve failed.
        """
        listed = {range(int(m[1]), int(m[2])): sizes[m[0]] for m in map(_SHARD.fullmatch, sizes) if m}
        valid = {s: known[s] for s, size in listed.items() if s in known and known[s].size == size}
        unknown = [shard for shard in listed if shard not in valid and shard.start < self.rows]
        with ThreadPoolExecutor(1 if directory.local else REMOTE_THREADS) as threads:
            for shard, failures in zip(
                unknown, threads.map(partial(_read_failures, directory), unknown), strict=True
            ):
                if failures is not None and (trust_failures or sum(failures.values()) < len(shard)):
                    valid[shard] = ShardSummary(listed[shard], failures)
        return {
            shard: entry
            for shard, entry in valid.items()
            if not any(map(self._has_outdated_timeout, entry.failures))
        }

    def _has_outdated_timeout(self, reason: str) -> bool:
        return reason.startswith(OVERDUE) and float(reason.removeprefix(OVERDUE)) < self._time_limit_s

    def _find_gaps(self) -> list[range]:
        self.shards = sorted(self._entries, key=lambda shard: shard.start)
        starts = [0, *(shard.stop for shard in self.shards)]
        stops = [*(shard.start for shard in self.shards), self.rows]
        return list(filter(None, map(range, starts, stops)))

    def _copy_shards(self, source: StorageDirectory) -> None:
        gaps = self._find_gaps()
        covered_stop = 0
        parts = []
        valid = self._verify_shards(source, source.list_sizes(), _read_index(source))
        for shard in sorted(valid, key=lambda shard: shard.start):
            parts += [
                (shard, part) for part in _intersect(range(max(shard.start, covered_stop), shard.stop), gaps)
            ]
            covered_stop = max(covered_stop, shard.stop)

        def copy_part(shard: range, part: range) -> None:
            if part == shard:
                self.directory.copy_from(source, format_shard_name(shard))
                self._entries[part] = valid[shard]
            elif (table := read_table(source, shard)) is not None:
                table = table.slice(part.start - shard.start, len(part))
                self._entries[part] = ShardSummary(
                    write_table(self.directory, part, table), count_failures(table)
                )

        with ThreadPoolExecutor(1 if source.local else REMOTE_THREADS) as threads:
            list(threads.map(lambda pair: copy_part(*pair), parts))

    def discard(self, shards: Sequence[range]) -> None:
        """Delete these shards from the directories of all row counts."""
        for directory in self._list_directories():
            for shard in shards:
                directory.delete(format_shard_name(shard))

    def _list_directories(self) -> list[StorageDirectory]:
        return [self.family / count for count in filter(str.isdigit, self.family.list_names())]

    def count_failures(self) -> dict[str, int]:
        """Return the number of failed rows by reason, the most common first."""
        counts: Counter[str] = Counter()
        for shard in self.shards:
            counts.update(self._entries[shard].failures)
        return count_reasons(counts)

    @cached_property
    def layout(self) -> dict[str, tuple[int, ...]]:
        """The shape of each stored response of one row."""
        schema = self._read_columns(self.shards[0], []).schema
        responses = json.loads(schema.metadata[b"eigentwin"])["responses"]
        return {name: tuple(response["shape"]) for name, response in responses.items()}

    def iter_batches(
        self, responses: Sequence[str] | None = None
    ) -> Iterator[tuple[np.ndarray, np.ndarray, Responses]]:
        """Yield each shard's row numbers (rows,), parameters (rows, parameters) and responses, in order.

        The responses are views of Arrow's memory, which may be read-only.
        """
        names = list(self.layout if responses is None else responses)
        if unknown_names := set(names) - self.layout.keys():
            name = min(unknown_names)
            raise InputError(f"store: the data set has no response '{name}'. {suggest(name, self.layout)}")
        for shard in self.shards:
            table = self._read_columns(shard, ["status", *self.parameters, *names])
            status = table["status"].to_numpy()
            arrays = {name: to_numpy(table[name]).reshape(len(shard), *self.layout[name]) for name in names}
            if (status != OK).any():
                arrays = {name: values.copy() for name, values in arrays.items()}
            x = np.stack([to_numpy(table[name]) for name in self.parameters], axis=1)
            yield np.arange(shard.start, shard.stop), x, Responses(arrays, status, x)

    def _read_columns(self, shard: range, columns: list[str]) -> pa.Table:
        if (table := read_table(self.directory, shard, columns)) is None:
            for directory in self._list_directories():  # a hard link is corrupt too, but a copy may be intact
                if read_table(directory, shard) is None:
                    directory.delete(format_shard_name(shard))
            raise EigentwinError(
                f"{self.uri}: {format_shard_name(shard)} is damaged or gone. Repeat the command to solve it."
            )
        return table


def compute_dataset_key(study: Study) -> str:
    """Return the key of the data set's content. The time limit decides which rows are overdue."""
    return hash_values(study.solves_key, study.rows, study.settings.resources.time_limit_s, FORMAT_VERSION)


def _intersect(shard: range, gaps: list[range]) -> list[range]:
    """Return the parts of a shard that lie in the sorted `gaps`."""
    first = bisect_right(gaps, shard.start, key=lambda gap: gap.stop)
    last = bisect_right(gaps, shard.stop - 1, key=lambda gap: gap.start)
    return [range(max(g.start, shard.start), min(g.stop, shard.stop)) for g in gaps[first:last] if shard]


def _read_index(directory: StorageDirectory) -> dict[range, ShardSummary]:
    try:
        listed = json.loads(directory.read(INDEX) or "[]")
        return {
            range(start, stop): ShardSummary(size, dict(failures)) for start, stop, size, failures in listed
        }
    except (ValueError, TypeError):
        return {}  # it is rebuilt from the shards


def _read_failures(directory: StorageDirectory, shard: range) -> dict[str, int] | None:
    """Return None for a truncated shard: a Parquet file's footer is written last."""
    table = read_table(directory, shard, ["status"])
    return None if table is None else count_failures(table)
