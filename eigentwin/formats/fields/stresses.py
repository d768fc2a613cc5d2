"""From one array of a result file to stresses in Pa on a `FieldMesh`. No unit or order is guessed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from eigentwin.formats.fields.options import FieldOptions
from eigentwin.formats.fields.results import TENSOR, Array, Results, Step, split_component
from eigentwin.formats.fields.surfaces import compute_area_vectors, extract_surface, get_cell_family
from eigentwin.formats.units import can_convert, compute_conversion_factor
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.fields import FACES, PAIRS, FieldMesh, Holds, compliance, mises

MAX_POINTS = 500_000
MAX_STRAIN = 0.2
"""No elastic field reaches this strain. One that does has been given the wrong unit."""
FLAT = 0.02
"""Points lie in a plane if their depth is below this fraction of their extent."""
TILTED = np.cos(np.radians(10))
_NINE = ("xx", "xy", "skip", "skip", "yy", "yz", "zx", "skip", "zz")


@dataclass(frozen=True)
class StressField:
    """stress: (points, 6 or 1), in Pa, as `mesh.holds` describes it. dropped: the file's other points."""

    mesh: FieldMesh
    stress: np.ndarray
    dropped: int


def from_arrays(points: ArrayLike, values: ArrayLike, cells: Mapping[str, ArrayLike]) -> Results:
    """Wrap points (n, 2 or 3), values (n,) or (n, k) and cells by meshio's names as one step of results."""
    positions = np.asarray(points, float)
    field = np.asarray(values, float)
    if positions.ndim != 2 or positions.shape[1] not in (2, 3) or field.shape[:1] != positions.shape[:1]:
        raise InputError(
            f"simulator: the points have shape {positions.shape} and the field {field.shape}. "
            "Give (n, 3) and (n, components)."
        )
    blocks = {kind: np.asarray(nodes, int) for kind, nodes in cells.items()}
    for kind, nodes in blocks.items():
        if get_cell_family(kind) is None or nodes.ndim != 2:
            raise InputError(f"simulator: give cells as (cells, nodes) of a kind like quad, not '{kind}'.")
    return Results(positions, blocks, [Step("", lambda: {"field": Array(field.reshape(len(field), -1))})])


def build_stress_field(
    results: Results, settings: FieldOptions, location: str, like: FieldMesh | None
) -> StressField:
    """Convert the selected field to stresses on a mesh. Points without a value or a cell are dropped."""
    array = _select_array(_select_step(results, settings, location).arrays(), settings, location)
    length = _resolve_unit_factor(
        settings.length_unit, results.length_unit, "m", f"{location}: `length_unit`"
    )
    points = np.pad(length * np.asarray(results.points, float), ((0, 0), (0, 3 - results.points.shape[1])))
    parts = _select_components(array, settings, location)
    is_valid = ~np.isnan(np.column_stack([points, *parts.values()])).any(axis=1)
    for kind, nodes in results.cells.items():
        if nodes.size and not 0 <= nodes.min() <= nodes.max() < len(points):
            raise InputError(f"{location}: a {kind} cell uses a point that there is not. Count them from 0.")
    cells = {
        kind: valid_cells
        for kind, c in results.cells.items()
        if len(valid_cells := c[is_valid[c].all(axis=1)])
    }
    if any(map(get_cell_family, cells)):
        is_valid = np.isin(
            np.arange(len(points)), np.concatenate([nodes.ravel() for nodes in cells.values()])
        )
    points = points[is_valid]
    if (
        not 3 <= len(points) <= MAX_POINTS
        or not np.isfinite(points).all()
        or not np.ptp(points, axis=0).any()
    ):
        raise InputError(
            f"{location}: the field has values at {len(points):,} points. Give 3 to {MAX_POINTS:,} different "
            "ones: of a large solid, its surface or the region of the gauges."
        )
    holds, stress = _convert_to_stress(
        {name: v[is_valid] for name, v in parts.items()}, points, array, settings, location
    )
    if like is None:
        number = np.cumsum(is_valid) - 1
        like = _build_mesh(points, {kind: number[nodes] for kind, nodes in cells.items()}, settings, holds)
        _require_global_axes(like, stress, location)
    elif (holds, points.shape) != (like.holds, like.points.shape) or (
        abs(points - like.points).max() > FLAT * np.ptp(points, axis=0).max()
    ):
        raise InputError(
            f"{location}: its {len(points):,} points or its components are not those of the first field, "
            f"which has {len(like.points):,}. Solve every row on one mesh."
        )
    return StressField(like, stress.astype(np.float32), int((~is_valid).sum()))


def _require_global_axes(mesh: FieldMesh, stress: np.ndarray, location: str) -> None:
    """Raise InputError for a curved shell whose stresses lie in the xy plane, as in element axes."""
    if mesh.holds == "tensor" and stress[:, 3].any() and not stress[:, [2, 4, 5]].any():
        normals = compute_area_vectors(mesh.points[mesh.quads[mesh.outward :]])
        if (abs(normals[:, 2]) < TILTED * np.linalg.norm(normals, axis=1)).any():
            raise InputError(
                f"{location}: its shells leave the xy plane and its stresses do not, so they are in each "
                "element's own axes. Save them in global axes, or set `name` to the von Mises stress."
            )


def _select_step(results: Results, settings: FieldOptions, location: str) -> Step:
    steps = results.steps
    requested_step = settings.step
    if not steps:
        raise InputError(f"{location}: it holds a mesh and no results. Have the solver write stresses.")
    if requested_step == "last" or (requested_step is None and len(steps) == 1):
        return steps[-1]
    if isinstance(requested_step, int) and 1 <= requested_step <= len(steps):
        return steps[requested_step - 1]
    titles = [f"{number} ({step.title})" for number, step in enumerate(steps, 1)]
    abridged = titles if len(titles) <= 12 else [*titles[:8], "...", *titles[-3:]]
    raise InputError(
        f"{location}: its steps are {', '.join(abridged)}. Set `step` to one of these, or to last."
    )


def _select_array(arrays: Mapping[str, Array], settings: FieldOptions, location: str) -> Array:
    """Return the array that `settings.name` names, or the only one. Listed components are stacked."""
    if not arrays:
        raise InputError(f"{location}: it holds a mesh and no results. Have the solver write stresses.")
    field_list = "; ".join(
        f"{name} ({', '.join(array.components) or array.values.shape[1]})"
        if array.values.shape[1] > 1
        else name
        for name, array in list(arrays.items())[:40]
    )
    first = next(iter(arrays))
    if settings.name is None and len(arrays) not in (
        1,
        1 + len(arrays[first].components) * _is_joined_tensor(arrays),
    ):
        raise InputError(
            f"{location}: its fields are {field_list}. Set `name` to the one of stress or strain."
        )
    names = [settings.name] if isinstance(settings.name, str) else settings.name or [first]
    for name in names:
        if name not in arrays:
            raise InputError(
                f"{location}: it has no field '{name}', only {field_list}. {suggest(name, arrays)}"
            )
    parts = [arrays[name] for name in names]
    if len({part.unit for part in parts}) > 1:
        raise InputError(f"{location}: {', '.join(names)} differ in their units. Save them in one.")
    components = tuple(c for part in parts for c in part.components)
    values = np.hstack([part.values for part in parts])
    return replace(parts[0], values=values, components=components * (len(components) == values.shape[1]))


def _is_joined_tensor(arrays: Mapping[str, Array]) -> bool:
    """Return whether the first array only joins the others, which are its components."""
    first, *component_arrays = arrays.values()
    return {array.components for array in component_arrays} == {(part,) for part in first.components}


def _resolve_unit_factor(stated: str | None, file_unit: str | None, to: str, location: str) -> float:
    factors = [compute_conversion_factor(unit, to, location) for unit in (stated, file_unit) if unit]
    if not factors:
        raise InputError(
            f"{location} is missing, and the file does not state it. Set it, such as to mm or m."
        )
    if not np.isclose(factors[0], factors[-1], atol=0):
        raise InputError(
            f"{location} is {stated}, but the file says {file_unit}. Leave it out, or correct the file."
        )
    return factors[0]


def _select_components(array: Array, settings: FieldOptions, location: str) -> dict[str, np.ndarray]:
    """Return the components that fusion uses, by name: a tensor's if there are any, or else the von
    Mises value.
    """
    count = array.values.shape[1]
    file_components = array.components
    if array.quantity not in (None, "stress", "strain"):
        raise InputError(
            f"{location}: {array.quantity} is no stress or strain. Set `name` to a field that is."
        )
    names = tuple(split_component(name)[1] or name for name in settings.components or file_components)
    if not names and count == len(_NINE):
        matrices = np.nan_to_num(array.values).reshape(-1, 3, 3)
        names = _NINE * bool(abs(matrices - matrices.swapaxes(1, 2)).max() <= 1e-3 * abs(matrices).max())
    parts = {n: v for n, v in zip(names, array.values.T, strict=False) if n in (*TENSOR, "mises")}
    if len(names) != count or not parts or any(names.count(name) > 1 for name in parts):
        example = {1: "[mises] or [xx]", 3: "[xx, yy, xy]"}.get(count, "[xx, yy, zz, xy, yz, zx]")
        raise InputError(
            f"{location}: the field has {count} values at each point, and no names that say what they are. "
            f"List each once under `components`, in the file's order, such as {example}; skip leaves one out."
        )
    if any(
        a in (*TENSOR, "mises") and b not in (a, "skip") for a, b in zip(file_components, names, strict=False)
    ):
        raise InputError(
            f"{location}: the file names its components {' '.join(file_components)}. Leave `components` out."
        )
    return {name: values for name, values in parts.items() if name != "mises"} or parts


def _convert_to_stress(
    parts: dict[str, np.ndarray], points: np.ndarray, array: Array, settings: FieldOptions, location: str
) -> tuple[Holds, np.ndarray]:
    """Return what the field holds, and its stresses (points, 6 or 1) in Pa. Strains use Hooke's law."""
    if not (unit := settings.unit or array.unit):
        raise InputError(
            f"{location}: `unit` is missing, and the file does not state it. Give one like MPa or strain."
        )
    is_strain = can_convert(unit, "strain")
    size = _resolve_unit_factor(
        settings.unit, array.unit, "strain" if is_strain else "Pa", f"{location}: `unit`"
    )
    if array.quantity == ("stress" if is_strain else "strain"):
        raise InputError(
            f"{location}: the field is a {array.quantity}, and {unit} is no unit of that. Correct it."
        )
    holds: Holds = "mises" if "mises" in parts else "tensor" if len(parts) > 1 else "normal"
    if holds == "tensor":
        stress = size * _assemble_tensor(
            parts, points, settings, location, is_strain and (array.shear or "unknown")
        )
    else:
        ((name, values),) = parts.items()
        if name in TENSOR[3:] or (holds == "mises" and (is_strain or values.min() < 0)):
            raise InputError(
                f"{location}: a field of one value must be a normal stress or strain, or a von Mises stress, "
                "which is never negative. Set `name` to the whole tensor."
            )
        stress = size * values[:, None] * (settings.modulus_pa if is_strain else 1)
    if not (strain := mises(stress).max() / settings.modulus_pa) <= MAX_STRAIN:
        raise InputError(
            f"{location}: in {unit}, the field reaches a strain of {strain:.3g}. "
            "Check `unit` and `modulus_pa`."
        )
    return holds, stress


def _assemble_tensor(
    parts: dict[str, np.ndarray],
    points: np.ndarray,
    settings: FieldOptions,
    location: str,
    shear: str | bool,
) -> np.ndarray:
    """Return (points, 6), in the field's unit times Pa if that is a strain. `shear` is False for a stress.

    A flat field may lack the components out of its plane. Without the normal one, it is in plane stress.
    """
    is_present = np.isin(TENSOR, list(parts))
    extent = np.ptp(points, axis=0)
    depth = extent.argmin()
    in_plane = (depth != PAIRS).all(axis=0)
    if not is_present.all() and (extent[depth] > FLAT * extent.max() or not is_present[in_plane].all()):
        raise InputError(
            f"{location}: the field lacks {', '.join(np.array(TENSOR)[~is_present])}. Save all six "
            "components in global axes, or set `name` to the von Mises stress or to one normal component."
        )
    values = np.column_stack(list(map(parts.__getitem__, np.array(TENSOR)[is_present].tolist())))
    tensor = np.zeros((len(points), 6))
    if shear:
        if not (kind := settings.shear if shear == "unknown" else shear):
            raise InputError(
                f"{location}: say what its shear strains are. Set `shear` to engineering (as Abaqus and "
                "ANSYS write them) or to tensor (half those, as CalculiX and image correlation do)."
            )
        if settings.shear not in (None, kind):
            raise InputError(f"{location}: this format holds {kind} shear strains. Leave `shear` out.")
        across = parts.get(TENSOR[depth])
        if (
            extent[depth] <= FLAT * extent.max()
            and across is not None
            and settings.poisson
            and not across.any()
        ):
            raise InputError(
                f"{location}: its strain {TENSOR[depth]} is zero everywhere. That may be plane strain, or "
                "plane stress filled up with zeros. Give the stresses, or for plane stress make that one "
                "`skip` in `components`."
            )
        values = values * np.repeat([1, 1 if kind == "tensor" else 0.5], 3)[is_present]
        hooke = compliance(settings.modulus_pa, settings.poisson)[np.ix_(is_present, is_present)]
        values = np.linalg.solve(hooke, values.T).T
    tensor[:, is_present] = values
    return tensor


def _build_mesh(
    points: np.ndarray, cells: dict[str, np.ndarray], settings: FieldOptions, holds: Holds
) -> FieldMesh:
    quads, outward = extract_surface(points, cells)
    face = np.full(len(points), FACES.index("interior" if outward else "points"))
    face[quads[outward:]] = FACES.index("shell")
    face[quads[:outward]] = FACES.index("surface")
    material = settings.modulus_pa, settings.poisson
    return FieldMesh(points, quads, face, np.empty(0, int), FACES, *material, holds, outward, cells)
