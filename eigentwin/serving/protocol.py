"""The body of a request in MLflow's scoring protocol, as a measurement and what is asked of it."""

import csv
import io
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field
from pydantic_core import from_json

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.identifiers import IDENTIFIER_KEYS
from eigentwin.platform.method import Request
from eigentwin.platform.settings import Settings
from eigentwin.platform.study.loader import validate

MAX_RECORD_SPARSITY = 10
"""Records with different keys would fill a table of at most this many times their cells."""
FORMS = ("dataframe_split", "dataframe_records", "inputs", "instances")
JSON = "application/json"
CSV = "text/csv"
FILE = "application/octet-stream"
Layout = Mapping[str, tuple[int, ...]]
_Texts = Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]
_SUFFIX = re.compile(r"\.[A-Za-z0-9]{1,8}")


class Params(Settings):
    """The options of `eigentwin predict` that write no file. `suffix` is that of an uploaded file."""

    draws: int = Request.draws
    seed: int = Field(Request.seed, lt=2**63)
    refine: bool = False
    resimulate: bool = False
    force: bool = False
    partial: bool = False
    given: dict[str, float] = Field({})
    at: _Texts = Field([])
    zero: str | None = None
    file_format: dict[str, Any] = Field({})
    specimen: _Texts = Field([])
    time: _Texts = Field([])
    log: bool = False
    suffix: str = ".csv"


@dataclass(frozen=True)
class Invocation:
    """`measured` is named arrays, or the content of a measurement file."""

    measured: dict[str, Any] | bytes
    params: Params


def parse_invocation(
    body: bytes, media_type: str, query: Sequence[tuple[str, str]], layout: Layout
) -> Invocation:
    """`query` holds params too. Those of a JSON body take their place."""
    if not body.strip():
        raise InputError("The request has no body. Send the measurement.")
    values = _parse_query(query)
    measured: dict[str, Any] | bytes = body
    if media_type == JSON:
        document = _parse_document(body)
        if not isinstance(params := document.pop("params", None) or {}, dict):
            raise InputError('params: give an object, such as {"draws": 500}.')
        values |= params | {"suffix": ".csv"}
        measured = _parse_measurement(*document.popitem(), layout)
    validated: Params = validate(Params, values, ("params",))
    if not _SUFFIX.fullmatch(validated.suffix):
        raise InputError("params.suffix: give the file's ending, such as .uff.")
    if (validated.at or validated.zero) and not isinstance(measured, bytes):
        raise InputError("params: at and zero pick moments of a log. Send its file, or leave them out.")
    return Invocation(measured, validated)


def _parse_query(query: Sequence[tuple[str, str]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in query:
        if key == "given":
            values.setdefault(key, {}).update([value.partition("=")[::2]])
        elif key == "column":
            columns = values.setdefault("file_format", {}).setdefault("columns", {})
            columns.update([value.rpartition("=")[::2]])
        elif key in FileFormat.model_fields.keys() - {"columns"}:
            values.setdefault("file_format", {})[key] = value.split(",") if key == "skip_lines" else value
        elif key in ("at", "specimen", "time"):
            values.setdefault(key, []).append(value)
        elif key == "file_format":
            raise InputError("file_format: give its keys one by one in the query, as in ?decimal=comma.")
        else:
            values[key] = value
    return values


def _parse_document(body: bytes) -> dict[str, Any]:
    try:
        document = from_json(body.removeprefix(b"\xef\xbb\xbf"))
    except ValueError as error:
        raise InputError(f"The body is not valid JSON: {error}.") from None
    remedy = f"Give an object with exactly one of {', '.join(FORMS)}."
    if not isinstance(document, dict):
        raise InputError(f"The body is no JSON object. {remedy}")
    if unknown_keys := sorted(document.keys() - {*FORMS, "params"}):
        raise InputError(f"The body has an unknown key {unknown_keys[0]!r:.60}. {remedy}")
    if (count := len(document.keys() & set(FORMS))) != 1:
        raise InputError(f"The body holds {count} measurement keys. {remedy}")
    return document


def _parse_measurement(form: str, data: Any, layout: Layout) -> dict[str, Any] | bytes:
    """Columns that are named like the model's arrays are those. Any others are a measurement file's."""
    if form == "dataframe_split":
        columns = _parse_split_frame(data)
    elif isinstance(data, list) and data and all(isinstance(row, dict) for row in data):
        names = dict.fromkeys(name for row in data for name in row)
        if len(names) * len(data) > MAX_RECORD_SPARSITY * sum(map(len, data)):
            raise InputError(f"{form}: the records have different keys. Give each the same.")
        columns = {name: [row.get(name) for row in data] for name in names}
    elif form == "dataframe_records" or not data:
        raise InputError(f"{form}: it holds no measurement. Give a list with an object for each.")
    elif isinstance(data, dict):
        columns = data
    elif len(layout) == 1:
        columns = {next(iter(layout)): data}
    else:
        raise InputError(f"{form}: this model takes several arrays. Name them: {', '.join(layout)}.")
    if not columns:
        raise InputError(f"{form}: its objects are empty. Give {', '.join(layout)}.")
    cells = [value if isinstance(value, list) else [value] for value in columns.values()]
    identifiers = {key: columns[key] for key in IDENTIFIER_KEYS if key in columns and key not in layout}
    arrays = {name: values for name, values in columns.items() if name not in identifiers}
    is_nested = any(isinstance(cell, list | dict) for column in cells for cell in column)
    if is_nested or arrays.keys() <= layout.keys():
        return identifiers | {
            name: _parse_array(f"{form}: {name!r:.60}", name, values, layout)
            for name, values in arrays.items()
        }
    if len(set(map(len, cells))) > 1:
        raise InputError(f"{form}: the columns differ in length. Give each every row.")
    text = io.StringIO()
    csv.writer(text).writerows([columns, *zip(*cells, strict=True)])
    return text.getvalue().encode()


def _parse_split_frame(data: Any) -> dict[str, list[Any]]:
    frame = data if isinstance(data, dict) else {}
    names = frame.get("columns")
    rows = frame.get("data")
    if not (isinstance(names, list) and names and isinstance(rows, list) and rows):
        raise InputError(
            "dataframe_split: give an object with the names as `columns` and the rows as `data`."
        )
    for number, row in enumerate(rows, 1):
        if not isinstance(row, list) or len(row) != len(names):
            raise InputError(
                f"dataframe_split: row {number} is no list of {len(names)} values, one a column."
            )
    columns = dict(zip(map(str, names), map(list, zip(*rows, strict=True)), strict=True))
    if len(columns) < len(names):
        raise InputError("dataframe_split: a column is named twice. Remove or rename one.")
    return columns


def _parse_array(location: str, name: str, values: Any, layout: Layout) -> np.ndarray:
    """null is a reading that was not taken. As in MLflow, each measurement's array may be flat."""
    if name not in layout:
        raise InputError(f"{location} is no input of this model. {suggest(name[:200], layout)}")
    shape = layout[name]
    try:
        cells = np.array(values, dtype=object)
        if not set(map(type, cells.ravel())) <= {float, int, type(None)}:
            raise ValueError
        array = cells.astype(float)
    except (ValueError, OverflowError):
        raise InputError(
            f"{location} is no array of numbers. Give shape {shape} a measurement, with null for no reading."
        ) from None
    flat = array.ndim == 2 and array.shape != shape and array.shape[1] == math.prod(shape)
    return array.reshape(-1, *shape) if flat else array
