"""Prediction results as a table with a row for each measurement."""

from collections.abc import Iterator, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any

from eigentwin.formats.tables.reader import write_table
from eigentwin.platform.errors import InputError
from eigentwin.platform.strict_json import encode_json

SUFFIXES = (".csv", ".parquet")
LEADING_COLUMNS = ("measurement", "specimen", "time", "model", "version")
MAX_VECTOR_LENGTH = 3
"""A list of up to this many numbers, such as a position, gets a column for each. A longer one is a field."""


def check_table_suffix(path: Path) -> None:
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"{path}: --output writes a table. End the name in {' or '.join(SUFFIXES)}.")


def write_result_table(prediction: Mapping[str, Any], path: Path) -> None:
    """Write what `predict --json` prints as CSV or Parquet. A column's name is its dotted JSON key."""
    origin = {"model": prediction["model"], "version": prediction["version"]}
    rows = [
        {"measurement": number, **origin, **dict(_flatten(result))}
        for number, result in enumerate(prediction["results"], 1)
    ]
    names = _list_columns(rows)
    if path.suffix.lower() == ".csv":
        write_table(path, names, [[row.get(name) for name in names] for row in rows])
        return
    import pyarrow as pa
    import pyarrow.parquet as pq

    columns = {name: pa.array([row.get(name) for row in rows], from_pandas=True) for name in names}
    with path.open("wb") as file:
        pq.write_table(pa.table(columns), file)


def _list_columns(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return the rows' keys, without those of a withheld block that another row has the columns of."""
    names = dict.fromkeys([*LEADING_COLUMNS, *(name for row in rows for name in row)])
    blocks = {name[:end] for name in names for end, character in enumerate(name) if character == "."}
    return [name for name in names if name not in blocks or any(row.get(name) is not None for row in rows)]


def _flatten(values: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield (dotted key, scalar). Profiles and fields are left out, and a list of objects is JSON text."""
    for key, value in values.items():
        name = f"{prefix}{key}"
        if isinstance(value, Mapping):
            if not any(map(_is_field, value.values())):
                yield from _flatten(value, f"{name}.")
        elif not isinstance(value, list):
            yield name, value
        elif all(isinstance(item, str) for item in value):
            yield name, "; ".join(value)
        elif all(isinstance(item, Mapping) for item in value):
            yield name, encode_json(value).decode()
        elif not _is_field(value):
            yield from ((f"{name}.{number}", item) for number, item in enumerate(value, 1))


def _is_field(value: Any) -> bool:
    if not isinstance(value, list) or not value:
        return False
    return isinstance(value[0], list) or (
        isinstance(value[0], Real | None) and len(value) > MAX_VECTOR_LENGTH
    )
