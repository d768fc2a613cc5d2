"""Converting the output of a user's function to responses, and to nodes, spectral lines and a mesh."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from eigentwin.adapters.base.settings import SolverSettings
from eigentwin.platform.batches import Layout, check_layout
from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.fields import FieldMesh
from eigentwin.platform.mappings import add_prefix, select_prefixed
from eigentwin.platform.nodes import Nodes
from eigentwin.platform.protocols import OK, Responses, Simulator, SimulatorContext

MAX_VALUES_PER_ROW = 10_000_000
STRESS = "stress_pa"
Arrays = dict[str, np.ndarray]


class SolverSimulator(Simulator):
    """Responses are float64, except a field. An invalid output stops the run."""

    def __init__(self, settings: SolverSettings, context: SimulatorContext, function_label: str) -> None:
        """`function_label` starts every message about the function."""
        self.units = {STRESS: "Pa"} | settings.units
        self.geometry: Arrays = dict(context.nominal.geometry) if context.nominal else {}
        self._solver_settings = settings
        self._names = context.names
        self._function_label = function_label
        self._layout: Layout = {}
        self._mesh: FieldMesh | None = None

    @property
    def axes(self) -> Mapping[str, np.ndarray]:  # type: ignore[override]
        return {"spectrum": self.geometry["spectrum_hz"]} if "spectrum_hz" in self.geometry else {}

    def nodes(self) -> Nodes | None:
        if "nodes" not in self.geometry:
            return None
        names = tuple(self.geometry["nodes"].tolist())
        return Nodes(names, self.geometry["nodes_m"], tuple(self._solver_settings.directions))

    def field_mesh(self) -> FieldMesh:
        state = select_prefixed("mesh.", self.geometry)
        if not state:
            raise InputError(
                "simulator.field: gauges read a stress field. Add this block, with the field's units and "
                'material, and return the field under the name "field".'
            )
        return FieldMesh.restore(state)

    def solve_rows(
        self, x: np.ndarray, seeds: np.ndarray, solve_row: Callable[[dict[str, float], int], Arrays | str]
    ) -> Responses:
        """Solve row by row. `solve_row(parameters, seed)` returns the arrays, or the failure reason."""
        status = [OK] * len(x)
        arrays = self.allocate_arrays(len(x))
        for row, (values, seed) in enumerate(zip(x.tolist(), seeds.tolist(), strict=True)):
            output = solve_row(dict(zip(self._names, values, strict=True)), seed)
            if isinstance(output, str):
                status[row] = output
                continue
            self.require_layout({name: value.shape for name, value in output.items()})
            arrays = arrays or self.allocate_arrays(len(x))
            for name, value in output.items():
                arrays[name][row] = value
        return Responses(arrays, status)

    def require_layout(self, layout: Layout) -> None:
        """Reject a row whose layout differs from the first row's."""
        if not self._layout:
            if (values := sum(int(np.prod(shape)) for shape in layout.values())) > MAX_VALUES_PER_ROW:
                raise InputError(
                    f"{self._function_label} returned {values:,} values for one row, and the limit is "
                    f"{MAX_VALUES_PER_ROW:,}. Return only what sensors can read."
                )
            self._layout = layout
        check_layout(layout, self._layout)

    def allocate_arrays(self, rows: int) -> Arrays:
        return {
            name: np.zeros(
                (rows, *shape), np.float32 if name == STRESS and self._solver_settings.field else float
            )
            for name, shape in self._layout.items()
        }

    def convert_output(self, output: Any, directory: Path = Path(), batched: bool = False) -> Arrays:
        """Return the responses in `output`, and record its geometry. Paths start at `directory`."""
        if not isinstance(output, Mapping) or not output:
            raise InputError(
                f"{self._function_label} returned {output!r:.40}. Return a dict of named numbers or "
                'arrays, such as {"frequencies_hz": values}, and raise an exception where a solve fails.'
            )
        output = dict(output)
        nodes = {
            key: output.pop(key)
            for key in ("nodes", "nodes_m")
            if key in output and _list_shape_names(output)
        }
        lines = output.pop("spectrum_hz", None) if "spectrum" in output else None
        if self._solver_settings.field:
            output[STRESS] = self._extract_stress(output, directory, batched)
        for name in self._solver_settings.classes.keys() - set(self._names):
            output[name] = self._encode_classes(name, output, batched)
        arrays = {name: self._convert_numbers(name, value) for name, value in output.items()}
        first = {name: values[0] if batched and values.ndim else values for name, values in arrays.items()}
        if nodes:
            self._record_nodes(nodes.get("nodes"), nodes.get("nodes_m"), first)
        if lines is not None:
            self._record_lines(self._convert_numbers("spectrum_hz", lines).astype(float), first["spectrum"])
        return arrays

    def _convert_numbers(self, name: Any, value: Any) -> np.ndarray:
        try:
            array = np.asarray(value)
        except (ValueError, TypeError, RuntimeError):
            array = np.asarray(None)
        if array.dtype.kind not in "biuf" or not array.size or not isinstance(name, str):
            raise InputError(
                f"{self._function_label} returned {name!r}: {value!r:.40}. Give each response a name, and "
                "a real number or a rectangular array of them (for complex values, two responses)."
            )
        return array

    def _encode_classes(self, name: str, output: dict[str, Any], batched: bool) -> np.ndarray:
        classes = self._solver_settings.classes[name]
        if name not in output:
            raise InputError(
                f"{self._function_label} returned no '{name}'. Return one of its classes: {classes}."
            )
        labels = np.asarray(output[name], dtype=object)
        for value in labels.flat:
            if labels.ndim != batched or not (value is None or (isinstance(value, str) and value in classes)):
                remedy = suggest(str(value), classes)
                raise InputError(
                    f"{self._function_label} returned {name}: {output[name]!r:.40}, not a class. {remedy}"
                )
        return np.reshape(
            [-1 if value is None else classes.index(value) for value in labels.flat], labels.shape
        )

    def _extract_stress(self, output: dict[str, Any], directory: Path, batched: bool) -> np.ndarray:
        """Remove the field, its points and its cells from `output`, and return the stresses in Pa."""
        reader = self._solver_settings.field
        field = output.pop("field", None)
        points = output.pop("points", None)
        cells = {
            key.removeprefix("cells_"): output.pop(key)
            for key in list(output)
            if str(key).startswith("cells_")
        }
        rows = [] if field is None else list(field) if batched else [field]
        if not (reader and rows) or (points is None and not all(isinstance(r, str | Path) for r in rows)):
            raise InputError(
                f'{self._function_label} returned no field. Return a result file\'s path as "field", or '
                'its values as "field" and their coordinates as "points".'
            )
        stresses = []
        for row in rows:
            if has_mesh := any(name.startswith("mesh.") for name in self.geometry):
                self._mesh = self._mesh or self.field_mesh()
            like = self._mesh if has_mesh else None
            if isinstance(row, str | Path):
                stress_field = reader.read(directory / row, like=like)
            else:
                values = self._convert_numbers("points", points), self._convert_numbers("field", row)
                stress_field = reader.convert(*values, cells or None, like=like)
            if not has_mesh:
                self._mesh = stress_field.mesh
                self.geometry |= add_prefix("mesh.", stress_field.mesh.state())
            stresses.append(stress_field.stress)
        return np.array(stresses) if batched else stresses[0]

    def _record_nodes(self, names: Any, positions: Any, responses: Arrays) -> None:
        if isinstance(positions, Mapping):
            names = list(positions)
            positions = list(positions.values())
        if positions is None:
            positions = np.full((np.size(names), 3), np.nan)
        positions = np.atleast_1d(self._convert_numbers("nodes_m", positions)).astype(float)
        names = np.array(np.arange(1, len(positions) + 1) if names is None else names, dtype=str, ndmin=1)
        if positions.shape != (len(names), 3) or names.ndim > 1 or len(set(names)) < len(names):
            raise InputError(
                f"{self._function_label} returned nodes that cannot be distinguished. Give each a "
                'unique name and three coordinates, as in "nodes_m": {"tip": (0.8, 0, 0)}.'
            )
        if not np.array_equal(self.geometry.setdefault("nodes", names), names):
            raise InputError(
                f"{self._function_label} returned other nodes in another solve. Keep them and their order."
            )
        self.geometry.setdefault("nodes_m", positions)
        directions = self._solver_settings.directions
        node_count = len(names)
        valid_shapes = [(node_count, len(directions)), (node_count * len(directions),)]
        for name in _list_shape_names(responses):
            if (shape := responses[name].shape)[1:] not in valid_shapes:
                raise InputError(
                    f"{self._function_label} returned '{name}' with shape {shape}, for {node_count} nodes "
                    f"moving along {', '.join(directions)}. Return (modes, {node_count}, {len(directions)}), "
                    "or list other simulator.directions."
                )

    def _record_lines(self, lines: np.ndarray, spectrum: np.ndarray) -> None:
        expected_lines = self.geometry.setdefault("spectrum_hz", lines)
        if (
            lines.shape != spectrum.shape[-1:]
            or not np.array_equal(expected_lines, lines)
            or (np.diff(lines) <= 0).any()
        ):
            raise InputError(
                f"{self._function_label} returned a 'spectrum_hz' that does not fit. Give one rising "
                "frequency for each value of 'spectrum', the same in every solve."
            )


def _list_shape_names(output: Mapping[Any, Any]) -> list[str]:
    return [name for name in output if str(name).endswith("_shapes")]
