"""The formats that meshio reads, with the steps and the components' names that it drops."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import meshio
import numpy as np
from meshio._mesh import topological_dimension

from eigentwin.formats.fields.results import Array, Results, Step, group_components, split_component
from eigentwin.platform.errors import InputError

# meshio 5.3 knows the nodes of these cells, but lacks these entries. It lists the table as public, but does
# not export it.
topological_dimension.update(wedge15=3, pyramid13=3)
_BOOKKEEPING = ("gmsh:", "medit:", "vtkOriginal", "vtkGhost", "cell_tags", "point_tags")
_REPEATS = {
    "gmsh": rb'\$(?:Node|Element)Data\s+\d+\s+"([^"]*)"',
    "tecplot": rb"(?im)^\s*(ZONE)\b",
    "abaqus": rb"(?i)(?:^|\n)(\*NODE) *(?:,|\r?\n)",
}
"""What marks one step in a format of which meshio would silently keep only one."""


def list_mesh_formats(path: Path) -> list[str]:
    """Return the names of meshio's modules for the formats that the suffix of `path` may mean."""
    endings = meshio.extension_to_filetypes.items()
    names = (name for ending, names in endings if path.name.lower().endswith(ending) for name in names)
    modules = (name.removesuffix("-xml") for name in names)
    return [name for name in modules if hasattr(getattr(meshio, name, None), "read")]


def read_mesh(path: Path) -> Results:
    """Read a ParaView collection or a file in one of meshio's formats, with all its steps."""
    if path.suffix.lower() == ".pvd":
        return _read_collection(path)
    formats = list_mesh_formats(path)
    with _translate_errors(path):
        if formats == ["xdmf"] and b"Temporal" in path.read_bytes():
            return _read_xdmf_series(path)
        kind, mesh = _read_with_any_format(path, formats)
    if kind in _REPEATS:
        for name, count in Counter(
            map(bytes.upper if kind != "gmsh" else bytes, re.findall(_REPEATS[kind], path.read_bytes()))
        ).items():
            if count > 1:
                raise InputError(
                    f"{path}: '{name.decode()}' comes {count} times. Save one step, or "
                    "one block of nodes, to a file."
                )
    cells = _join_cell_blocks(mesh.cells)
    if kind == "exodus":
        return Results(np.asarray(mesh.points), cells, _read_exodus_steps(path, mesh))
    names = _read_component_names(path) if kind == "vtu" else {}
    arrays = _build_arrays(mesh.cells, len(mesh.points), mesh.point_data, mesh.cell_data, names)
    return Results(mesh.points, cells, [Step("the only step", lambda: arrays)])


@contextmanager
def _translate_errors(path: Path) -> Iterator[None]:
    """meshio's readers fail in every way on a damaged file, and print their warnings."""
    try:
        with redirect_stderr(io.StringIO()) as captured_stderr, warnings.catch_warnings(action="ignore"):
            yield
    except InputError:
        raise
    except Exception as error:
        reason = f"{type(error).__name__}: {error}".rstrip(": ")[:120]
        raise InputError(
            f"{path}: it cannot be read ({reason}). Save it again, as .vtu if you can."
        ) from None
    if "cannot handle" in " ".join(captured_stderr.getvalue().split()):
        raise InputError(f"{path}: it has cells of a type that cannot be read. Save it as a table of points.")


def _read_with_any_format(path: Path, formats: list[str]) -> tuple[str, meshio.Mesh]:
    """Try each of `formats` in turn. `meshio.read` would print the failures and end the process."""
    for kind in formats[:-1]:
        try:
            return kind, getattr(meshio, kind).read(str(path))
        except meshio.ReadError:
            continue
    return formats[-1], getattr(meshio, formats[-1]).read(str(path))


def _join_cell_blocks(blocks: Sequence[meshio.CellBlock]) -> dict[str, np.ndarray]:
    kinds = dict.fromkeys(block.type for block in blocks if not block.type.startswith("poly"))
    return {k: np.concatenate([np.asarray(b.data, int) for b in blocks if b.type == k]) for k in kinds}


def _build_arrays(
    blocks: Sequence[meshio.CellBlock],
    count: int,
    at_points: Mapping[str, np.ndarray],
    at_cells: Mapping[str, Sequence[np.ndarray]],
    names: Mapping[str, tuple[str, ...]],
) -> dict[str, Array]:
    """Return the point data, and the cell data averaged at the `count` nodes."""
    values = {
        name: _average_at_nodes(blocks, count, field_values)
        for name, field_values in at_cells.items()
        if name not in at_points
    }
    values |= {
        name: np.asarray(field_values, float).reshape(count, -1) for name, field_values in at_points.items()
    }
    return group_components(
        {
            name: Array(
                field_values, names[name] if len(names.get(name, ())) == field_values.shape[1] else ()
            )
            for name, field_values in values.items()
            if not name.startswith(_BOOKKEEPING)
        }
    )


def _average_at_nodes(
    blocks: Sequence[meshio.CellBlock], count: int, values: Sequence[np.ndarray]
) -> np.ndarray:
    """Return (points, components): at each node, the mean over its cells of the highest dimension."""
    pairs = [(b, np.asarray(v, float).reshape(len(b), -1)) for b, v in zip(blocks, values, strict=True)]
    result = np.full((count, pairs[0][1].shape[1]), np.nan)
    for dimension in (2, 3):
        total = np.zeros(result.shape)
        cells = np.zeros((count, 1))
        for block, field_values in pairs:
            if block.dim == dimension and not block.type.startswith("polyhedron"):
                is_finite = ~np.isnan(field_values).any(axis=1)
                np.add.at(total, block.data[is_finite], field_values[is_finite, None])
                np.add.at(cells, block.data[is_finite], 1)
        np.divide(total, cells, out=result, where=cells > 0)
    return result


def _read_component_names(path: Path) -> dict[str, tuple[str, ...]]:
    names = {}
    for tag in re.findall(rb"<DataArray[^>]*ComponentName[^>]*>", path.read_bytes()):
        attributes = dict(re.findall(r"""(\w+)=["']([^"']*)""", tag.decode(errors="replace")))
        component_names = (
            attributes.get(f"ComponentName{i}", "")
            for i in range(int(attributes.get("NumberOfComponents", 1)))
        )
        names[attributes.get("Name", "")] = tuple(
            split_component(name)[1] or name for name in component_names
        )
    return names


def _read_collection(path: Path) -> Results:
    """Read ParaView's list of one file for each time. The files must share their points."""
    with _translate_errors(path):
        sets = [(s.get("timestep", "0"), s.attrib["file"]) for s in ElementTree.parse(path).iter("DataSet")]
        if len(dict(sets)) < len(sets) or any(not list_mesh_formats(Path(name)) for _, name in sets):
            raise InputError(f"{path}: it must list one mesh file for each time. Give one of those instead.")
        first = read_mesh(path.parent / sets[0][1])

    def read_arrays(name: str) -> Mapping[str, Array]:
        step_results = read_mesh(path.parent / name)
        if not np.array_equal(step_results.points, first.points):
            raise InputError(f"{path}: its steps lie on different points. Give {name} itself.")
        return step_results.steps[0].arrays()

    return Results(
        first.points, first.cells, [Step(f"time {t}", partial(read_arrays, name)) for t, name in sets]
    )


def _read_xdmf_series(path: Path) -> Results:
    """Read an XDMF time series. Its steps are read on demand."""
    with meshio.xdmf.TimeSeriesReader(path) as reader:
        points, blocks = reader.read_points_cells()
        times = [next(grid.iter("Time")).get("Value") for grid in reader.collection]

    def read_arrays(step: int) -> dict[str, Array]:
        with _translate_errors(path), meshio.xdmf.TimeSeriesReader(path) as reader:
            reader.read_points_cells()
            _, at_points, at_cells = reader.read_data(step)
            return _build_arrays(blocks, len(points), at_points, at_cells, {})

    return Results(
        points,
        _join_cell_blocks(blocks),
        [Step(f"time {t}", partial(read_arrays, i)) for i, t in enumerate(times)],
    )


def _read_exodus_steps(path: Path, mesh: meshio.Mesh) -> list[Step]:
    """List an Exodus file's steps. meshio keeps only the first, and groups tensor components wrongly."""
    from netCDF4 import Dataset, chartostring

    def read_arrays(step: int) -> dict[str, Array]:
        with _translate_errors(path), Dataset(path) as file:
            file.set_auto_mask(False)
            file.set_auto_chartostring(False)
            stored = file.variables

            def list_variables(kind: str) -> list[tuple[int, str]]:
                key = f"name_{kind}_var"
                return list(enumerate(chartostring(stored[key][:]).tolist(), 1)) if key in stored else []

            def read_block(number: int, index: int) -> np.ndarray:
                key = f"vals_elem_var{number}eb{index + 1}"
                return stored[key][step] if key in stored else np.full(len(mesh.cells[index]), np.nan)

            at_points = {name.strip(): stored[f"vals_nod_var{i}"][step] for i, name in list_variables("nod")}
            at_cells = {
                name.strip(): [read_block(i, b) for b in range(len(mesh.cells))]
                for i, name in list_variables("elem")
            }
            return _build_arrays(mesh.cells, len(mesh.points), at_points, at_cells, {})

    with _translate_errors(path), Dataset(path) as file:
        times = np.ma.filled(file["time_whole"][:], 0).tolist()
    return [Step(f"time {time:g}", partial(read_arrays, step)) for step, time in enumerate(times)]
