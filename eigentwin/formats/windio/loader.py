"""Load a windIO 2.x turbine file, and traverse it with errors that name the location.

`windIO.validate` accepts dangling anchors and rejects valid blades for keys elsewhere in the turbine, so each
value is validated where it is used instead.
"""

import hashlib
import json
import re
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs
from numpy.typing import NDArray

from eigentwin.platform.errors import InputError, suggest

Array = NDArray[np.float64]

MAX_BYTES = 50_000_000
GRID_TOLERANCE = 1e-6
"""Rounding may put a span fraction this far outside 0 to 1."""
_INCLUDE_PATTERN = re.compile(rb"^[^#\n]*!include\s+['\"]?([^\s'\",\]}]+)", re.MULTILINE)


@dataclass(frozen=True)
class Entry:
    """A `value` in a windIO `file`, with its dotted key path as `location`."""

    value: Any
    file: str
    location: str = ""

    def make_error(self, problem: str) -> InputError:
        return InputError(f"{self.file}: {self.location or 'top level'}: {problem}")

    def __contains__(self, key: str) -> bool:
        return isinstance(self.value, dict) and self.value.get(key) is not None

    def __getitem__(self, key: str) -> "Entry":
        if key not in self:
            raise self.make_error(f"'{key}' is missing. Add it, as the windIO 2 turbine schema describes.")
        return Entry(self.value[key], self.file, f"{self.location}.{key}".lstrip("."))

    def __iter__(self) -> Iterator["Entry"]:
        if not isinstance(self.value, list):
            raise self.make_error(f"expected a list, got {self.value!s:.60}. Start each item with '-'.")
        for index, item in enumerate(self.value):
            label = item.get("name", index) if isinstance(item, dict) else index
            yield Entry(item, self.file, f"{self.location}[{label}]")

    def get_list(self, key: str) -> list["Entry"]:
        """Return the items under an optional `key`."""
        return list(self[key]) if key in self else []

    def resolve_name(self, entries: list["Entry"], kind: str) -> "Entry":
        """Return the item of `entries` whose name is this value. `kind` names such an item in errors."""
        entries_by_name = {str(entry["name"].value): entry for entry in entries}
        name = str(self.value)
        if name not in entries_by_name:
            remedy = suggest(name, entries_by_name) if entries_by_name else "Define it."
            raise self.make_error(f"there is no {kind} '{name}'. {remedy}")
        return entries_by_name[name]

    def to_array(self) -> Array:
        """Return the value as finite numbers, with at least one dimension."""
        try:
            values = np.atleast_1d(np.asarray(self.value, dtype=float))
        except (TypeError, ValueError):
            values = np.array([np.nan])
        if values.size == 0 or not np.isfinite(values).all():
            raise self.make_error(f"expected finite numbers, got {self.value!s:.60}. Correct them.")
        return values

    def to_float(self, index: int = 0) -> float:
        """Return a scalar, or item `index` of a list of numbers."""
        values = self.to_array()
        if values.ndim > 1 or index >= len(values):
            raise self.make_error(f"got {len(values)} value(s). Give a list of at least {index + 1}.")
        return float(values[index])

    def to_span_fraction(self) -> float:
        """Return a scalar between 0 and 1."""
        fraction = self.to_float()
        if not -GRID_TOLERANCE <= fraction <= 1 + GRID_TOLERANCE:
            raise self.make_error(f"got {fraction:g}. Give a span fraction, 0 at the root and 1 at the tip.")
        return fraction

    def read_curve(self) -> tuple[Array, Array]:
        """Return the grid and the values, both (points,), of a quantity along the span."""
        grid = self["grid"].to_array()
        values = self["values"].to_array()
        if grid.ndim > 1 or grid.shape != values.shape or len(grid) < 2:
            raise self.make_error(
                f"the grid has {grid.size} points and there are {values.size} values. "
                "Give two lists of equal length, at least 2."
            )
        is_increasing = (np.diff(grid) >= 0).all() and grid[0] < grid[-1]
        if not is_increasing or grid[0] < -GRID_TOLERANCE or grid[-1] > 1 + GRID_TOLERANCE:
            raise self.make_error(
                f"the grid must increase from root to tip, within 0 to 1; got {grid.tolist()!s:.60}. "
                "Give span fractions."
            )
        return grid, values

    def read_values(self) -> Array:
        """Return the values (points,) of a quantity along the span."""
        return self.read_curve()[1]

    def interpolate(self, span: Array, outside: float | None = None) -> Array:
        """Interpolate linearly at `span`. Beyond the grid return `outside`, or by default the end value."""
        return np.interp(span, *self.read_curve(), left=outside, right=outside)


def list_input_files(path: Path) -> list[Path]:
    """Return `path`, then every file that it includes with `!include`, recursively."""
    files = [path]
    for file in files:
        if not file.is_file():
            raise InputError(f"{file}: there is no such file. Give the path of a windIO 2.x turbine file.")
        if file.stat().st_size > MAX_BYTES:
            raise InputError(f"{file}: larger than {MAX_BYTES // 10**6} MB. Keep only the blade in it.")
        content = file.read_bytes()
        if b"!include" in content:
            paths = ((file.parent / name.decode()).resolve() for name in _INCLUDE_PATTERN.findall(content))
            files.extend(included_path for included_path in paths if included_path not in files)
    return files


def load_turbine(path: Path) -> Entry:
    """Load the whole turbine. Parsing takes seconds, so the result is cached under a hash of the content."""
    digest = hashlib.sha256()
    for file in (Path(__file__), *list_input_files(path)):
        digest.update(file.read_bytes())
    cache_path = Path(platformdirs.user_cache_dir("eigentwin")) / "windio" / f"{digest.hexdigest()}.json"
    if not cache_path.exists():
        text = json.dumps(_parse_yaml(path), default=str, skipkeys=True)
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile("w", dir=cache_path.parent, delete=False) as staging_file:
            staging_file.write(text)
        Path(staging_file.name).replace(cache_path)
    turbine = Entry(json.loads(cache_path.read_text()), str(path))
    blade = turbine["components"]["blade"]
    if "outer_shape_bem" in blade or "internal_structure_2d_fem" in blade:
        raise InputError(
            f"{path}: this is a windIO 1.x file. Convert it with "
            f"`windio_converter -i {path} -o converted.yaml`, then check the arcs that it reports as dummies."
        )
    return turbine


def _parse_yaml(path: Path) -> Any:
    import windIO
    from ruamel.yaml import YAMLError

    try:
        return windIO.load_yaml(path)
    except (YAMLError, ValueError, RecursionError) as error:
        problem = " ".join(str(error).split())[:300]
        raise InputError(f"{path}: this is not valid YAML: {problem}. Correct the file.") from None


def write_turbine(turbine: dict[str, Any], path: Path) -> None:
    import windIO

    windIO.write_yaml(turbine, str(path))
