"""Write an updated blade as a windIO turbine or a BeamDyn blade file."""

from collections.abc import Mapping
from copy import deepcopy
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.formats import beamdyn
from eigentwin.formats.windio.anchors import END, START
from eigentwin.formats.windio.elastic_properties import format_elastic_properties
from eigentwin.formats.windio.layup import ROUNDING_TOLERANCE, Layup
from eigentwin.formats.windio.loader import write_turbine
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.sections.matrices import build_mass_matrix
from eigentwin.platform.errors import InputError
from eigentwin.structures.blade.mesh import compute_node_spans
from eigentwin.structures.blade.parameters import BladeParameters
from eigentwin.structures.blade.sections import BladeSections, find_invalid_rows, scale_sections

OPENFAST_4_SUFFIX = ".v4.dat"
ZONE_SPANS = np.linspace(0, 1, 9)
"""windIO's materials are uniform, so each becomes one material per zone, blended by layer thickness."""
_STEP_LENGTH = 1e-6
"""The span fraction over which an exported thickness represents a jump."""


def export_blade(parameters: BladeParameters, x: Array, factors: Mapping[str, Array], path: Path) -> None:
    """Write the blade `x` (1, every parameter), with defect `factors` (1, stations) by profile name.

    The root flexibility and the test masses belong to the test rig, and are omitted.
    """
    _validate_path(path)
    span, stiffness, mass = _compute_matrices(parameters, x, factors, path)
    turbine = deepcopy(parameters.layup.turbine.value)
    structure = turbine["components"]["blade"]["structure"]
    properties = {"structural_damping": {"mu": [0.0] * 6}} | (structure.get("elastic_properties") or {})
    if path.suffix.lower() == ".dat":
        damping = np.array(properties["structural_damping"]["mu"])
        is_version_4 = path.name.lower().endswith(OPENFAST_4_SUFFIX)
        beamdyn.write_blade(path, span, stiffness, mass, damping, version=4 if is_version_4 else 5)
        return
    structure["elastic_properties"] = properties | format_elastic_properties(span, stiffness, mass)
    layup = Layup(parameters.layup.turbine, _choose_grid(parameters.layup))
    _shift_divisions(structure, parameters, layup, x)
    _blend_materials(turbine, layup, parameters.evaluate_fields(x, ZONE_SPANS).materials[0])
    write_turbine(turbine, path)
    path.write_bytes(f"# {beamdyn.TITLE}\n".encode() + path.read_bytes())


def _validate_path(path: Path) -> None:
    if path.suffix.lower() not in (".yaml", ".yml", ".dat"):
        raise InputError(
            f"{path}: end the name in .yaml for windIO, in .dat for a BeamDyn blade file of OpenFAST 5, "
            f"or in {OPENFAST_4_SUFFIX} for one of OpenFAST 4."
        )
    if not path.parent.is_dir():
        raise InputError(f"{path}: there is no directory {path.parent}. Create it first.")


def _compute_matrices(
    parameters: BladeParameters, x: Array, factors: Mapping[str, Array], path: Path
) -> tuple[Array, Array, Array]:
    """Return the span, stiffness and mass at the element midpoints, with the end ones repeated at 0 and 1."""
    sections = BladeSections(parameters)
    fields = sections.evaluate_fields(x)
    compliance, inertia = sections.solve(fields)
    if factors:
        scale_sections(compliance, inertia, factors)
    if reason := find_invalid_rows(fields, compliance, inertia).get(0):
        raise InputError(f"{path}: not written, because {reason}. Check the parameters.")
    stations = [0, *range(len(sections.span)), -1]
    stiffness = np.linalg.inv(compliance[0, stations])
    return (
        np.array([0, *sections.span, 1]),
        (stiffness + stiffness.mT) / 2,
        build_mass_matrix(inertia[0, stations]),
    )


def _choose_grid(layup: Layup) -> Array:
    """Return the nodes and midpoints and, if those miss part of a layer, both sides of every breakpoint."""
    grid = np.union1d(compute_node_spans(), layup.span)
    if not layup.has_averaged_layers:
        return grid
    return np.union1d(grid, (layup.breakpoints[:, None] + [-_STEP_LENGTH, _STEP_LENGTH]).clip(0, 1))


def _format_curve(grid: Array, values: Array) -> dict[str, list[float]]:
    return {"grid": grid.tolist(), "values": values.tolist()}


def _shift_divisions(structure: dict[str, Any], parameters: BladeParameters, layup: Layup, x: Array) -> None:
    """Give each layer and web with a shifted edge a new anchor."""
    shifts = parameters.evaluate_fields(x, layup.span).shifts[0, :-1]
    shifted_arcs: dict[tuple[str, int], Array] = {}
    for point, shift in zip(parameters.divisions, shifts, strict=True):
        for (kind, index, end), sign in point.signs.items():
            is_bond_line = index >= len(structure[f"{kind}s"])
            if is_bond_line or not shift.any():
                continue
            nominal_arcs = (layup.layers if kind == "layer" else layup.webs)[index].arcs
            arcs = shifted_arcs.setdefault(
                (kind, index), nominal_arcs - (nominal_arcs > 1 + ROUNDING_TOLERANCE)
            )
            is_movable = (arcs[:, end] > 0) & (arcs[:, end] < 1)
            arcs[is_movable, end] += (sign * shift / layup.perimeter)[is_movable]
    anchors = structure.setdefault("anchors", [])
    for (kind, index), arcs in shifted_arcs.items():
        part = structure[f"{kind}s"][index]
        anchor: dict[str, Any] = {"name": _make_unique_name(f"{part['name']}_updated", anchors)}
        for handle, values in zip((START, END), np.clip(arcs, 0, 1).T, strict=True):
            anchor[handle] = _format_curve(layup.span, values)
            part[handle] = {"anchor": {"name": anchor["name"], "handle": handle}}
        anchors.append(anchor)


def _blend_materials(turbine: dict[str, Any], layup: Layup, constants: Array) -> None:
    """Split each layer whose material varies into zones. `constants` is (materials, 5, ZONE_SPANS)."""
    structure = turbine["components"]["blade"]["structure"]
    zone_names = _add_zone_materials(turbine["materials"], layup, constants)
    entries = []
    # The bond lines follow the file's layers in `layup.layers`, and are left unchanged.
    for entry, layer in zip(structure["layers"], layup.layers, strict=False):
        names = zone_names[layer.material]
        if len(names) < 2:
            entries.append(entry | {"material": names[0]} if names else entry)
            continue
        entry.pop("n_plies", None)
        for zone, unit_vector in enumerate(np.eye(len(ZONE_SPANS))):
            thickness = layer.thickness * np.interp(layup.span, ZONE_SPANS, unit_vector)
            if not (thickness * layer.width).any():
                continue
            present = np.flatnonzero(thickness)
            support = slice(max(present[0] - 1, 0), present[-1] + 2)
            zone_entry = deepcopy(entry) | {"name": f"{layer.name}_zone{zone}", "material": names[zone]}
            zone_entry["thickness"] = _format_curve(layup.span[support], thickness[support])
            entries.append(zone_entry)
    structure["layers"] = entries


def _add_zone_materials(entries: list[dict[str, Any]], layup: Layup, constants: Array) -> list[list[str]]:
    """Append the updated materials to `entries`, and return their names for each material of `layup`.

    An unchanged material has none, a uniformly changed one has one, and any other has one per zone.
    """
    zone_names = []
    for material, updated in zip(layup.materials, constants, strict=True):
        original = next(entry for entry in entries if str(entry["name"]) == material.name)
        names = []
        if (updated != material.constants[:, None]).any():
            zone_count = len(ZONE_SPANS) if np.ptp(updated, axis=1).max() > 0 else 1
            for zone in range(zone_count):
                names.append(_make_unique_name(f"{material.name}_zone{zone}", entries))
                entries.append(_replace_constants(original, updated[:, zone]) | {"name": names[-1]})
        zone_names.append(names)
    return zone_names


def _replace_constants(material: dict[str, Any], constants: Array) -> dict[str, Any]:
    density, e11, e22, g12, nu12 = constants.tolist()
    material = deepcopy(material) | {"rho": density}
    if not material["orth"]:
        return material | {"E": e11, "G": g12}
    for key, leading_values in (("E", [e11, e22]), ("G", [g12]), ("nu", [nu12])):
        material[key] = leading_values + np.atleast_1d(material[key]).tolist()[len(leading_values) :]
    return material


def _make_unique_name(name: str, entries: list[dict[str, Any]]) -> str:
    while any(entry["name"] == name for entry in entries):
        name += "_"
    return name
