"""A slow nominal solve as a file, so that later commands need not repeat it."""

from __future__ import annotations

import io
from typing import TYPE_CHECKING
from zipfile import BadZipFile

import numpy as np

from eigentwin.platform.mappings import add_prefix, select_prefixed
from eigentwin.platform.protocols import OK, NominalSolution, Responses

if TYPE_CHECKING:
    from eigentwin.platform.storage.directory import StorageDirectory


def write_nominal(directory: StorageDirectory, name: str, solution: NominalSolution) -> None:
    """Store a successful nominal solve as an `.npz` file."""
    arrays = add_prefix("response.", solution.responses) | add_prefix("geometry.", solution.geometry)
    content = io.BytesIO()
    np.savez(
        content,
        allow_pickle=False,
        seconds=solution.duration_s,
        archive_bytes=solution.archive_bytes,
        **arrays,
    )
    directory.create()
    directory.write(name, content.getvalue())


def read_nominal(directory: StorageDirectory, name: str) -> NominalSolution | None:
    """Return what `write_nominal` stored, or None if the file is absent or corrupt."""
    try:
        arrays = dict(np.load(io.BytesIO(directory.read(name) or b"")))
    except (BadZipFile, EOFError, ValueError):
        return None
    return NominalSolution(
        Responses(select_prefixed("response.", arrays), [OK]),
        select_prefixed("geometry.", arrays),
        float(arrays["seconds"]),
        int(arrays.get("archive_bytes", 0)),
    )
