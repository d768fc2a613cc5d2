"""Real and complex modes (data sets 55 and 2414), read and written."""

import re
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np

from eigentwin.formats.channels import MAX_VALUES, Channels, ModalTest
from eigentwin.formats.tables.identifiers import parse_notes
from eigentwin.formats.uff import geometry
from eigentwin.formats.uff.function_headers import strip_label
from eigentwin.formats.uff.sets import DataSet, read_sets
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import AUTO_FORMAT, FileFormat, suggest_option

KINDS = (55, 2414)
_NORMAL = 2
_COMPLEX = (3, 7)
_MOTION_RESULTS = (0, 1, 8, 11, 12, 93, 94, 95, 96)
"""Unknown, general, displacement, velocity and acceleration: any of them gives a mode's shape."""
_WEIGHING = re.compile(r"(\w+) *= *([+-]?[\d.]*\d(?:[eE][+-]?\d+)?)(?![\w,.])")


class _Mode(NamedTuple):
    source: DataSet
    hz: float
    damping: float
    case: int
    number: int
    nodes: np.ndarray
    values: np.ndarray
    """(nodes, motions)."""


def read_modes(path: Path, file_format: FileFormat = AUTO_FORMAT) -> ModalTest:
    """Return the modes of a universal file, or raise InputError if it has none."""
    sets = read_sets(path, file_format.encoding)
    if (test := extract_modes(sets, geometry.read_geometry(sets, file_format.axes))) is None:
        kinds = ", ".join(map(str, dict.fromkeys(each.kind for each in sets)))
        raise InputError(
            f"{path}: it holds no mode shapes, only the data sets {kinds}. Export the identified modes as "
            "data set 55 or 2414."
        )
    return test


def extract_modes(sets: Sequence[DataSet], model_geometry: geometry.Geometry) -> ModalTest | None:
    """Return the modes among `sets`, or None. Of a conjugate pair, one is kept."""
    modes = [mode for each in sets if each.kind in KINDS and any(each.lines) and (mode := _parse_mode(each))]
    case_frequencies = {(mode.case, mode.hz) for mode in modes}
    modes = [mode for mode in modes if not (mode.hz < 0 and (mode.case, -mode.hz) in case_frequencies)]
    if not modes:
        return None
    nodes = np.unique(np.concatenate([m.nodes for m in modes]))
    width = max(m.values.shape[1] for m in modes)
    if len(modes) * len(nodes) * width > MAX_VALUES:
        raise modes[0].source.build_error(f"modes may have {MAX_VALUES:,} values in all. Export fewer nodes.")
    dtype = np.result_type(*{mode.values.dtype for mode in modes})
    shapes = np.full((len(modes), len(nodes), width), np.nan, dtype)
    for row, mode in enumerate(modes):
        if (mode.values.shape[1] == 1) != (width == 1):
            raise mode.source.build_error(
                "it has one value a node, and other modes have three. Export them alike."
            )
        shapes[row, np.searchsorted(nodes, mode.nodes), : mode.values.shape[1]] = mode.values
    channels = model_geometry.build_channels(
        nodes.repeat(width), np.tile(np.arange(width) + (width > 1), len(nodes))
    )
    _check_frames(modes, channels, width, model_geometry.are_axes_stated)
    # A test ends where the load case changes, or where the modes are numbered again.
    starts_new_test = [a.case != b.case or 0 < b.number <= a.number for a, b in pairwise(modes)]
    id_lines = [_get_id_lines(mode.source) for mode in modes]
    titles = list(map("; ".join, id_lines))
    identifiers = [parse_notes([line] for line in lines) for lines in id_lines]
    noted_values = [dict(_WEIGHING.findall(title)) for title in titles]
    return ModalTest(
        modes[0].source.path,
        hz=np.abs([mode.hz for mode in modes]),
        damping=np.array([mode.damping for mode in modes]),
        shapes=shapes.reshape(len(modes), -1),
        channels=channels,
        lines=np.array([mode.source.line for mode in modes]),
        specimens=[""] * len(modes),
        tests=titles,
        specimen_ids=[specimen for specimen, _ in identifiers],
        times=[time for _, time in identifiers],
        weighings={
            n: np.array([_parse_float(w.get(n)) for w in noted_values]) for each in noted_values for n in each
        },
        groups=np.cumsum([0, *starts_new_test]),
    )


def read_noted_values(path: Path, name: str, file_format: FileFormat) -> tuple[np.ndarray, np.ndarray]:
    """Return the value in each data set's ID line `name=VALUE`, or NaN, and the line of each data set."""
    sets = read_sets(path, file_format.encoding)
    notes = [dict(_WEIGHING.findall("; ".join(data_set.lines[:8]))) for data_set in sets]
    return np.array([_parse_float(note.get(name)) for note in notes]), np.array([each.line for each in sets])


def write_modes(
    path: Path, tests: Mapping[str, tuple[np.ndarray, np.ndarray]], sensors: Channels, notes: Sequence[str]
) -> None:
    """Write each test's frequencies and shapes (modes, sensors) in SI units. Points are node numbers.

    A sensor's node has a system, named by `axes`, with x along the sensor. `notes` go in the ID lines.
    """
    import pyuff

    nodes = np.array(sensors.points, dtype=int)
    is_rotation = np.nan_to_num(sensors.directions[:, 3:]).any(axis=1)
    sets = [pyuff.prepare_164(1, "SI", 1, 1.0, 1.0, 1.0, 273.15)]
    if not np.isnan(np.c_[sensors.positions, sensors.directions]).any():
        x = sensors.directions[:, :3] + sensors.directions[:, 3:]
        y = np.cross(x, np.eye(3)[np.abs(x).argmin(axis=1)])
        y /= np.linalg.norm(y, axis=1, keepdims=True)
        matrices = np.stack([x, y, np.cross(x, y), sensors.positions], axis=1)
        zeros = 0 * nodes
        systems = {"CS_sys_labels": nodes, "CS_types": zeros, "CS_colors": zeros, "CS_matrices": matrices}
        coordinates = dict(zip("xyz", sensors.positions.T, strict=True))
        sets += [
            {
                "type": 2420,
                "Part_UID": 1,
                "Part_Name": geometry.SENSOR_PART_NAME,
                "CS_names": sensors.axes,
                **systems,
            },
            {
                "type": 2411,
                "node_nums": nodes,
                "def_cs": zeros,
                "disp_cs": nodes,
                "color": zeros,
                **coordinates,
            },
        ]
    for case, (test, (hz, shapes)) in enumerate(tests.items(), 1):
        for number, (frequency, shape) in enumerate(zip(hz, shapes, strict=True), 1):
            is_observed = ~np.isnan(shape)
            values = np.zeros((6, is_observed.sum()))
            values[3 * is_rotation[is_observed], np.arange(is_observed.sum())] = shape[is_observed]
            sets.append(
                {"type": 55, "model_type": 1, "analysis_type": _NORMAL, "spec_data_type": 8, "data_type": 2}
                | {"data_ch": 3, "n_data_per_node": 6, "load_case": case, "mode_n": number}
                | {"freq": frequency, "node_nums": nodes[is_observed]}
                | {f"id{i + 1}": text[:80] for i, text in enumerate([test, *notes[:4]])}
                | {f"r{i + 1}": motion for i, motion in enumerate(values)}
            )
    path.unlink(missing_ok=True)
    pyuff.UFF(str(path)).write_sets(sets, mode="add")


def _parse_mode(data_set: DataSet) -> _Mode | None:
    """Return None for other results, such as a mode's stresses, and for a real pole."""
    is_2414 = data_set.kind == 2414
    _, analysis, _, result_type, kind, count = map(abs, data_set.parse_record(8 if is_2414 else 5, 6))
    is_at_nodes = not is_2414 or data_set.lines[2].strip() == "1"
    if analysis not in (_NORMAL, *_COMPLEX) or result_type not in _MOTION_RESULTS or not is_at_nodes:
        return None
    if kind not in (2, 4, 5, 6) or count not in (1, 3, 6):
        raise data_set.build_error(
            "a mode needs 1, 3 or 6 real or complex values a node. Export its displacements."
        )
    records = data_set.parse_records(1 + int(count) * (2 if kind > 4 else 1))
    nodes = records[:, 0]
    values = records[:, 1:]
    if not len(nodes) or (nodes != np.rint(nodes)).any() or len(np.unique(nodes)) < len(nodes):
        raise data_set.build_error(
            "its nodes are missing, repeated or out of step with their values. Export it again."
        )
    values = values[:, ::2] + 1j * values[:, 1::2] if kind > 4 else values
    values[:, :3] *= data_set.length or 1.0
    if is_2414:
        _, _, case, _, _, number = map(int, data_set.parse_record(9, 6))
        _, hz, _, _, damping = data_set.parse_record(11, 5)
    else:
        _, _, case, number = map(int, data_set.parse_record(6, 4))
        hz, _, damping = data_set.parse_record(7, 3)
    pole = complex(*data_set.parse_record(12 if is_2414 else 7, 2)) if analysis in _COMPLEX else 0j
    if pole and not pole.imag:  # it dies away without swinging
        return None
    if pole:  # −ζω ± iω√(1 − ζ²), in rad/s
        hz = np.copysign(abs(pole), pole.imag) / (2 * np.pi)
        damping = -pole.real / abs(pole)
    return _Mode(data_set, float(hz), float(damping or np.nan), case, number, nodes.astype(int), values)


def _check_frames(modes: Sequence[_Mode], channels: Channels, width: int, are_axes_stated: bool) -> None:
    """Raise InputError if the directions of the modes' values are undefined or ambiguous."""
    if width == 1:
        return
    if len(invalid_channels := np.flatnonzero(np.isnan(channels.directions).any(axis=1))):
        channel = invalid_channels[0]
        raise modes[0].source.build_error(
            f"node {channels.points[channel]} moves in a coordinate system that the file does not define. "
            "Export the coordinate systems too, unless the values are global. "
            f"{suggest_option('axes', 'global')}"
        )
    is_rotated = not np.allclose(channels.directions.reshape(-1, width, 6), np.eye(6)[:width], atol=1e-4)
    if is_rotated and not are_axes_stated:
        raise modes[0].source.build_error(
            "its nodes have turned coordinate systems, and it does not say whether its values are in those "
            f"or in global axes. {suggest_option('axes', 'local|global')}"
        )


def _get_id_lines(data_set: DataSet) -> list[str]:
    lines = data_set.lines[:5] if data_set.kind == 55 else [data_set.lines[1], *data_set.lines[3:8]]
    return [label for label in map(strip_label, lines) if label]


def _parse_float(text: str | None) -> float:
    return float(text) if text and text.count(".") < 2 else np.nan
