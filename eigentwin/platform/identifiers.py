"""Specimen ids and times that a caller states beside a measurement."""

from dataclasses import replace
from typing import Any

import numpy as np

from eigentwin.platform.errors import InputError
from eigentwin.platform.reading import Identifiers

IDENTIFIER_KEYS = ("specimen", "time")
MAX_LENGTH = 200


def add_identifiers(
    identifiers: Identifiers, row_count: int, specimen: Any = (), time: Any = ()
) -> Identifiers:
    """Return `identifiers` with `specimen` and `time`: each is empty, one value for all rows, or one a row.

    Raises InputError where a value differs from the one that `identifiers` has.
    """
    return replace(
        identifiers,
        specimens=_merge_values("specimen", list(identifiers.specimens), specimen, row_count),
        times=_merge_values("time", list(identifiers.times), time, row_count),
    )


def _merge_values(key: str, existing: list[str], stated: Any, row_count: int) -> list[str]:
    values = stated if isinstance(stated, list | tuple) else list(np.ravel(stated))
    if not values:
        return existing
    if len(values) not in (1, row_count):
        raise InputError(
            f"{key}: {len(values)} values for {row_count} measurements. Give one, or one for each."
        )
    texts = [_validate_text(key, value) for value in values] * (row_count // len(values))
    for number, (text, existing_text) in enumerate(zip(texts, existing, strict=False), 1):
        if existing_text and existing_text != text:
            raise InputError(
                f"{key}: measurement {number} has {existing_text!r}, and {text!r} is given. "
                "Leave the option out, or correct the measurement."
            )
    return texts


def _validate_text(key: str, value: Any) -> str:
    text = "" if value is None or isinstance(value, list | dict) else str(value).strip()
    if not (text and text.isprintable() and len(text) <= MAX_LENGTH):
        raise InputError(f"{key}: give 1 to {MAX_LENGTH} printable characters; got {value!r:.60}.")
    return text
