"""What a modal test reads: simulated and measured modes alike are paired with the nominal ones."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import numpy as np

from eigentwin.instruments.base import FileInstrument
from eigentwin.instruments.modal import files
from eigentwin.instruments.modal.linearisation import ModeLinearisation
from eigentwin.instruments.modal.options import ModalOptions
from eigentwin.instruments.modal.pairing import (
    MARGIN,
    ModeArrays,
    assign,
    compute_mac,
    compute_pairing_costs,
    compute_visibility,
    find_ambiguous_pairing,
    scale_to_reference,
)
from eigentwin.instruments.noise import split_noise_std
from eigentwin.instruments.sensors import SensorLayout
from eigentwin.platform.errors import InputError
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import Comparison, Suspect
from eigentwin.platform.reading import Measurements, ReadOptions


class Modal(FileInstrument):
    """Per test, TEST_hz (modes,) and TEST_shapes (modes, sensors), and then each weighing."""

    def __init__(self, settings: ModalOptions, state: Mapping[str, np.ndarray]) -> None:
        self.settings = settings
        self._state = dict(state)
        self.sensor_layout = SensorLayout.restore(state, settings.list_sensor_names(len(state["weights"])))
        self.sensors = self.sensor_layout.names
        tests = sorted(name.removeprefix("hz.") for name in state if name.startswith("hz."))
        self.nominal = {test: ModeArrays(state[f"hz.{test}"], state[f"shapes.{test}"]) for test in tests}
        self.layout = {}
        self.labels = []
        for test, nominal in self.nominal.items():
            self.layout |= {f"{test}_hz": nominal.hz.shape, f"{test}_shapes": nominal.shapes.shape}
            modes = [f"{test} mode {mode + 1}" for mode in range(len(nominal.hz))]
            self.labels += [f"frequency of {mode}" for mode in modes]
            self.labels += [f"{sensor} in {mode}" for mode in modes for sensor in self.sensors]
        self.layout |= dict.fromkeys(settings.weighings, ())
        self.labels += settings.weighings
        self._columns = np.arange(len(self.labels))

    def state(self) -> dict[str, np.ndarray]:
        return self._state

    def split_tests(self, readings: np.ndarray) -> Iterator[tuple[str, ModeArrays]]:
        """Return views of each test's modes in flat readings."""
        arrays = self.unpack(readings)
        return ((test, ModeArrays(arrays[f"{test}_hz"], arrays[f"{test}_shapes"])) for test in self.nominal)

    def sense(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        weights = self._state["weights"]
        used_columns = np.flatnonzero(weights.any(axis=0))
        parts = []
        for test, nominal in self.nominal.items():
            hz = responses[f"{test}_hz"]
            full_shapes = np.reshape(responses[f"{test}_shapes"], (-1, weights.shape[1]))
            shapes = (full_shapes.take(used_columns, axis=1) @ weights[:, used_columns].T).reshape(
                *hz.shape, len(weights)
            )
            if hz.shape[1] > len(nominal.hz):  # the sensors do not observe every mode
                visibility = compute_visibility(shapes, full_shapes.reshape(*hz.shape, weights.shape[1]))
                observed = np.sort(np.argsort(-visibility)[:, : len(nominal.hz)])
                hz = np.take_along_axis(hz, observed, axis=1)
                shapes = np.take_along_axis(shapes, observed[..., None], axis=1)
            parts += [hz, shapes.reshape(len(hz), hz.shape[1] * len(weights))]
        parts += [np.reshape(responses[name], (-1, 1)) for name in self.settings.weighings]
        return self.align(np.hstack(parts))

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        deviation = np.abs(clean)
        noise = self.settings.noise
        for _, modes in self.split_tests(deviation):
            modes.hz[...] *= noise.frequency
            modes.shapes[...] = noise.shape * modes.shapes.max(axis=-1, keepdims=True)
        for name, size in self.settings.weighings.items():
            values = self.unpack(deviation)[name]
            (absolute, relative) = split_noise_std(size)
            values[...] = absolute + relative * values
        return deviation

    def align(self, readings: np.ndarray) -> np.ndarray:
        aligned = readings.copy()
        for test, modes in self.split_tests(aligned):
            nominal = self.nominal[test]
            cost = compute_pairing_costs(modes, self.nominal[test])
            partner = assign(cost)
            # Part of a test may not settle the order, and then the order it was given in stands.
            best_cost = np.take_along_axis(cost, partner[..., None], axis=-1).sum(axis=(1, 2))
            keeps_order = np.isnan(modes.shapes).any(axis=(1, 2)) & (
                np.trace(cost, 0, 1, 2) < best_cost + MARGIN
            )
            partner[keeps_order] = np.arange(len(nominal.hz))
            paired = modes.reorder(np.argsort(partner))
            modes.hz[...] = paired.hz
            modes.shapes[...] = scale_to_reference(paired.shapes, nominal.shapes)
        return aligned

    def accept(self, measured: Mapping[str, np.ndarray]) -> np.ndarray:
        packed = self.pack(measured)
        aligned = self.align(packed)
        for (test, before), (_, after) in zip(
            self.split_tests(packed), self.split_tests(aligned), strict=True
        ):
            if len(invalid_cells := np.argwhere((before.shapes == 0).all(axis=-1) | (before.hz <= 0))):
                row, mode = invalid_cells[0]
                raise InputError(
                    f"Measurement {row + 1}: {test} mode {mode + 1} has no shape or no positive frequency. "
                    "Give NaN for what was not read."
                )
            is_reordered = (np.nan_to_num(before.hz) != np.nan_to_num(after.hz)).any(axis=1)
            for row in np.flatnonzero(is_reordered & ~before.present.all(axis=1)):
                is_present = before.present[row]
                if ambiguity := find_ambiguous_pairing(
                    ModeArrays(before.hz[row, is_present], before.shapes[row, is_present]), self.nominal[test]
                ):
                    raise InputError(
                        f"Measurement {row + 1}: {files.describe_ambiguity(test, *ambiguity[1:])}"
                    )
        return aligned

    @property
    def file_format(self) -> FileFormat:
        return self.settings.file_format

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        options.reject_moments()
        measurements = files.read_modes(path, self.nominal, self.sensor_layout, self.settings, options)
        return Measurements(self.unpack(self.align(self.pack(measurements.arrays))), measurements.identifiers)

    def write_file(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        readings = self.pack(measured)[-1]
        weighings = {name: float(self.unpack(readings)[name]) for name in self.settings.weighings}
        files.write_modes(path, dict(self.split_tests(readings)), self.sensor_layout, weighings)

    @cached_property
    def _linearisations(self) -> dict[str, ModeLinearisation]:
        linearisations = {test: ModeLinearisation(nominal) for test, nominal in self.nominal.items()}
        return {test: transform for test, transform in linearisations.items() if transform.is_stable}

    def linearise(self, readings: np.ndarray) -> np.ndarray:
        """Undo the mixing of close modes in complete `readings` (rows, readings)."""
        linearised = readings.astype(float)
        for test, modes in self.split_tests(linearised):
            if test in self._linearisations:
                modes.hz[...], modes.shapes[...] = self._linearisations[test].apply(modes)
        return linearised

    def invert_linearisation(self, readings: np.ndarray) -> np.ndarray:
        """Return the aligned readings that `linearise` maps to `readings`, with NaN where there are none."""
        restored = readings.copy()
        for test, modes in self.split_tests(restored):
            if test in self._linearisations:
                modes.hz[...], modes.shapes[...] = self._linearisations[test].invert(modes)
        return self.align(restored)

    def arbitrary(self) -> np.ndarray:
        directions = []
        for test, columns in self.split_tests(self._columns):
            scales = np.zeros((len(columns.hz), len(self.labels)))
            np.put_along_axis(scales, columns.shapes, self.nominal[test].shapes, axis=1)
            directions.append(scales)
        return np.concatenate(directions)

    def unordered(self, observed_mask: np.ndarray) -> list[np.ndarray]:
        """Return the frequencies of each test that has no shapes."""
        groups = []
        for test, columns in self.split_tests(self._columns):
            if not observed_mask[columns.shapes].any():
                sorted_columns = columns.hz[np.argsort(self.nominal[test].hz)]
                groups.append(sorted_columns[observed_mask[sorted_columns]])
        return groups

    def lose(self, rng: np.random.Generator) -> np.ndarray | None:
        if self.settings.complete:
            return None
        observed_mask = rng.random(len(self.labels)) > 0.25  # stands for the weighings
        sensors = rng.random(len(self.sensors)) >= rng.random() ** 2 * rng.integers(2)
        skipped = rng.integers(len(self.nominal) * 4) if len(self.nominal) > 1 else -1
        for index, (_, modes) in enumerate(self.split_tests(observed_mask)):
            count = len(modes.hz)
            mode_mask = rng.random(count) >= 0.6 * rng.random() ** 2
            mode_mask &= (np.arange(count) < rng.integers(1, 2 * count)) & (index != skipped)
            modes.hz[...] = mode_mask
            modes.shapes[...] = mode_mask[:, None] & sensors
        return observed_mask if observed_mask.any() else self.lose(rng)

    def suspects(self) -> list[Suspect]:
        tests = dict(self.split_tests(self._columns))
        shapes = np.concatenate([modes.shapes for modes in tests.values()])
        scalar_columns = np.setdiff1d(self._columns, shapes)
        return [
            *(Suspect("sensor", f"sensor {name}", shapes[:, i]) for i, name in enumerate(self.sensors)),
            *(
                Suspect("shape", f"shape of {test} mode {mode + 1}", columns)
                for test, modes in tests.items()
                for mode, columns in enumerate(modes.shapes)
            ),
            *(Suspect("value", self.labels[column], np.array([column])) for column in scalar_columns),
            *(Suspect("reading", self.labels[column], np.array([column])) for column in shapes.ravel()),
        ]

    def grid(self) -> np.ndarray:
        """Return one channel per station, holding each mode's motions there and its frequency."""
        counts = {len(sensor.names(name)) for name, sensor in (self.settings.sensors or {}).items()}
        stations = counts.pop() if len(counts) == 1 else 1
        columns = []
        for _, modes in self.split_tests(self._columns):
            hz = np.broadcast_to(modes.hz[:, None, None], (len(modes.hz), 1, stations))
            columns.append(np.hstack([modes.shapes.reshape(len(hz), -1, stations), hz]).reshape(-1, stations))
        weighings = self._columns[len(self.labels) - len(self.settings.weighings) :]
        return np.concatenate([*columns, np.repeat(weighings[:, None], stations, axis=1)]).T

    def misfit(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        return measured - self._pair_modes(measured, clean)

    def log_likelihood(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """The noise of a mode goes with it, to whichever measured mode it is paired with."""
        paired = self._pair_modes(measured, clean)
        return self._compute_normal_log_density(measured, measured - paired, paired)

    def _pair_modes(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        """Return each row's modes in the order of the measured ones, and with their arbitrary scale."""
        paired = clean.copy()
        for (_, test), (_, model) in zip(self.split_tests(measured), self.split_tests(paired), strict=True):
            hz, shapes = model.reorder(assign(compute_pairing_costs(test, model)))
            observed = np.nan_to_num(test.shapes)
            simulated = np.where(np.isnan(test.shapes), 0, shapes)
            ratio = np.vecdot(observed, observed) / np.maximum(np.vecdot(simulated, simulated), 1e-300)
            model.hz[...] = hz
            model.shapes[...] = (
                shapes * np.copysign(np.sqrt(ratio), np.vecdot(observed, simulated))[..., None]
            )
        return paired

    def compare(self, measured: np.ndarray, resimulated: np.ndarray) -> Comparison:
        errors = {}
        matrices = {}
        for (test, target), (_, model) in zip(
            self.split_tests(measured), self.split_tests(resimulated), strict=True
        ):
            model = model.reorder(assign(compute_pairing_costs(target, model)))
            errors[f"Frequency error of the {test} modes, %"] = 100 * (model.hz / target.hz - 1)
            matrices[f"Mean MAC of the {test} modes"] = compute_mac(target.shapes, model.shapes).mean(axis=0)
        percent = np.hstack(list(errors.values()))
        metrics = {
            "mac_worst_mode": min(float(np.diag(matrix).min()) for matrix in matrices.values()),
            "frequency_bias_percent": float(np.abs(percent.mean(axis=0)).max()),
            "frequency_deviation_percent": float(percent.std(axis=0).max()),
        }
        return Comparison(metrics, errors, matrices)
