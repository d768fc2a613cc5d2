"""One Parquet file of solved rows: a column for each parameter and response, and their provenance."""

from __future__ import annotations

import json
import math
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from importlib.metadata import version

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_file
from eigentwin.platform.protocols import OK, Responses
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.study.definition import Study

FORMAT_VERSION = 1
MAX_REASONS = 20
OTHER_REASONS = "other reasons"
OVERDUE = "Overdue: not done within resources.time_limit_s = "
"""The status of a row that timed out, without the limit's value. A higher limit solves it again."""
_NUMPY_TYPES = {"int64": "i8", "uint64": "u8", "halffloat": "f2", "float": "f4", "double": "f8"}


def build_shard_schema(study: Study) -> pa.Schema:
    """Return the schema of a study's shards, with the units and the provenance as metadata."""
    units = {name: study.space.priors[name].unit for name in study.parameters}
    types = dict.fromkeys(study.parameters, pa.float64())
    responses = {}
    for name, values in study.nominal.items():
        shape = values.shape[1:]
        value_type = pa.from_numpy_dtype(values.dtype)
        types[name] = (
            pa.list_(pa.field("element", value_type, False), math.prod(shape)) if shape else value_type
        )
        units[name] = study.simulator.units.get(name, "")
        responses[name] = {"shape": shape, "unit": units[name]}
    description = {
        "format_version": FORMAT_VERSION,
        "eigentwin_version": version("eigentwin"),
        "solves_key": study.solves_key,
        "simulator": study.settings.simulator.dump(lambda path: path.name),
        "code": study.settings.simulator.code(),
        "inputs": {
            path.relative_to(study.input_root).as_posix(): hash_file(path) for path in study.portable_inputs
        },
        "design": study.settings.design.identity(),
        "parameters": {name: p.model_dump(exclude_defaults=True) for name, p in study.space.priors.items()},
        "responses": responses,
    }
    fields = [
        pa.field("row", pa.int64(), False),
        pa.field("seed", pa.uint64(), False),
        pa.field("status", pa.string(), False),
        *(pa.field(name, kind, False, {"unit": units[name]}) for name, kind in types.items()),
    ]
    return pa.schema(fields, {"eigentwin": json.dumps(description)})


def format_shard_name(shard: range) -> str:
    return f"rows-{shard.start:09}-{shard.stop:09}.parquet"


def write_shard(
    directory: StorageDirectory,
    schema: pa.Schema,
    shard: range,
    design: tuple[np.ndarray, np.ndarray],
    responses: Responses,
) -> int:
    """Store solved rows, and return the file's size. `design` is what `Design.rows` returned for them."""
    x, seeds = design
    columns = [np.arange(shard.start, shard.stop), seeds, responses.status, *np.ascontiguousarray(x.T)]
    columns += [responses[name] for name in schema.names[len(columns) :]]
    table = pa.Table.from_arrays(list(map(_to_arrow, columns, schema.types)), schema=schema)
    return write_table(directory, shard, table)


def write_table(directory: StorageDirectory, shard: range, table: pa.Table) -> int:
    """Write a shard, and return its size in bytes."""
    with directory.open_atomic_stream(format_shard_name(shard)) as file:
        pq.write_table(  # solved numbers neither repeat nor compress
            table,
            file,
            compression="none",
            use_dictionary=["status"],
            write_statistics=["row"],
            write_page_checksum=True,
            write_batch_size=2**14,
        )
        return int(file.tell())


def read_table(
    directory: StorageDirectory, shard: range, columns: list[str] | None = None
) -> pa.Table | None:
    """Read a shard's columns. Return None if the file is absent or corrupt.

    Raises:
        EigentwinError: The storage failed, which says nothing about the shard.
    """
    name = format_shard_name(shard)
    with (
        suppress(pa.ArrowInvalid, OSError),
        directory.filesystem.open_input_file(directory.get_file_path(name)) as source,
    ):
        return _parse_shard(source, len(shard), columns, pre_buffer=not directory.local)
    # pyarrow raises OSError both for I/O failures and for corrupt data. Reading the bytes and parsing them
    # in separate steps tells the two apart.
    try:
        content = directory.read(name)
    except (pa.ArrowException, OSError) as error:
        raise EigentwinError(
            f"{directory.uri}: cannot read {name} ({error}). Restore access, and the same command resumes."
        ) from None
    try:
        return _parse_shard(pa.BufferReader(content or b""), len(shard), columns)
    except (pa.ArrowInvalid, OSError):
        return None


def _parse_shard(
    source: pa.NativeFile, row_count: int, columns: list[str] | None, pre_buffer: bool = False
) -> pa.Table | None:
    with pq.ParquetFile(source, pre_buffer=pre_buffer, page_checksum_verification=True) as file:
        return file.read(columns, use_threads=False) if file.metadata.num_rows == row_count else None


def to_numpy(column: pa.ChunkedArray) -> np.ndarray:
    array = column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()
    return np.from_dlpack(array.flatten() if pa.types.is_fixed_size_list(array.type) else array)


def count_failures(table: pa.Table) -> dict[str, int]:
    counts = table["status"].value_counts().to_pylist()
    return count_reasons({item["values"]: item["counts"] for item in counts if item["values"] != OK})


def count_reasons(reasons: Iterable[str] | Mapping[str, int]) -> dict[str, int]:
    """Count the `MAX_REASONS` most common failure reasons and all timeouts, and the rest as one."""
    counts = Counter(reasons)
    total = counts.total()
    del counts[OTHER_REASONS]
    listed = {
        reason: count
        for rank, (reason, count) in enumerate(counts.most_common())
        if rank < MAX_REASONS or reason.startswith(OVERDUE)
    }
    other_count = total - sum(listed.values())
    return listed | ({OTHER_REASONS: other_count} if other_count else {})


def _to_arrow(values: np.ndarray, kind: pa.DataType) -> pa.Array:
    # Built on NumPy's buffer, because pa.array copies and imports pandas, which doubles an actor's start.
    if pa.types.is_fixed_size_list(kind):
        return pa.FixedSizeListArray.from_arrays(_to_arrow(values.ravel(), kind.value_type), type=kind)
    if pa.types.is_string(kind):
        texts = [text.encode(errors="replace") for text in values]
        ends = np.cumsum([0, *map(len, texts)], dtype=np.int32)
        return pa.StringArray.from_buffers(len(texts), pa.py_buffer(ends), pa.py_buffer(b"".join(texts)))
    values = np.ascontiguousarray(values, dtype=_NUMPY_TYPES[str(kind)])
    return pa.Array.from_buffers(kind, len(values), [None, pa.py_buffer(values)])
