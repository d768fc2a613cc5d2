"""The gauges instrument: what rosettes, single gauges and load cells read of a stress field."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from eigentwin.formats.tables.headers import normalise_name
from eigentwin.instruments.base import FileInstrument
from eigentwin.instruments.gauges.files import Columns
from eigentwin.instruments.gauges.options import STRESS, GaugesOptions
from eigentwin.instruments.gauges.rosettes import GRIDS, build_strain_operator, compute_rosette_stress
from eigentwin.instruments.noise import split_noise_std
from eigentwin.platform.errors import InputError
from eigentwin.platform.fields import METRICS, mises
from eigentwin.platform.file_format import FileFormat
from eigentwin.platform.instrument import Suspect
from eigentwin.platform.reading import Measurements, ReadOptions

LOADED = 20
"""A structure is loaded once its median strain is this many noise floors. Then no live grid reads just 0."""


class Gauges(FileInstrument):
    """Readings: `strain` of each grid, `mises_pa` of each rosette, then each load.

    A rosette's von Mises stress follows from its strains. It counts as a reading of its own only where they
    are all missing, as in a report that lists stresses alone.

    A *state* is all that the readings depend on: (σxx, σyy, τxy) at each gauge, then the loads.
    """

    def __init__(self, settings: GaugesOptions, state: Mapping[str, np.ndarray]) -> None:
        self.settings = settings
        self._state = dict(state)
        self.sites = settings.list_sites()
        self.positions = state["positions"]
        self.nearest = np.take_along_axis(state["corners"], state["weights"].argmax(axis=1)[:, None], 1)[:, 0]
        """The point of the mesh that weighs most in each gauge's reading."""
        self.modulus, self.poisson = state["material"].tolist()
        grids = [(i, site, angle) for i, site in enumerate(self.sites) for angle in GRIDS[site.group.kind]]
        owner = np.array([i for i, _, _ in grids])
        self.rosettes = np.flatnonzero(np.bincount(owner) == 3)
        self._triples = np.flatnonzero(np.isin(owner, self.rosettes)).reshape(-1, 3)
        self._angles = np.radians([site.group.direction_deg + angle for _, site, angle in grids])
        self.strains = slice(0, len(grids))
        self.stresses = slice(len(grids), len(grids) + len(self.rosettes))
        self.loads = slice(self.stresses.stop, None)
        self.site_of = np.r_[owner, self.rosettes, np.full(len(settings.loads), -1)]
        """The gauge that gives each reading, or -1 for a load."""

        names = [s.name if s.group.kind == "single" else f"{s.name}_{angle}" for _, s, angle in grids]
        rosettes = [f"{self.sites[i].name}_mises" for i in self.rosettes]
        self.labels = [*names, *rosettes, *settings.loads]
        if len(set(map(normalise_name, self.labels))) < len(self.labels):
            raise InputError("measurement.gauges: two gauges would share a column's name. Rename a group.")
        self.layout = {"strain": (len(names),), **({"mises_pa": (len(rosettes),)} if rosettes else {})}
        self.layout |= dict.fromkeys(settings.loads, ())
        self.columns = Columns(settings, names, rosettes)

        self._linear = np.zeros((len(self.labels), 3 * len(self.sites) + len(settings.loads)))
        operator = build_strain_operator(self._angles, self.modulus, self.poisson)
        np.put_along_axis(self._linear[self.strains], 3 * owner[:, None] + np.arange(3), operator, axis=1)
        self._linear[self.loads, 3 * len(self.sites) :] = np.eye(len(settings.loads))
        absolute, relative = split_noise_std(settings.noise)
        floor = 1e-6 * (absolute + settings.floor_microstrain)
        each = [(floor, relative)] * len(names) + [(floor * self.modulus, relative)] * len(rosettes)
        self._absolute, self._relative = np.array([*each, *map(split_noise_std, settings.loads.values())]).T

    def interpolate_at_gauges(self, field: np.ndarray) -> np.ndarray:
        """Return (..., gauges, components) from a field (..., points, components)."""
        return np.einsum("sc,...scm->...sm", self._state["weights"], field[..., self._state["corners"], :])

    def compute_in_plane_stress(self, stress: np.ndarray) -> np.ndarray:
        """Return (..., gauges, 3): each gauge's own σxx, σyy and τxy, from stresses (..., gauges,
        components).
        """
        return np.einsum("spc,...sc->...sp", self._state["planes"], stress)

    def expected(self, state: np.ndarray) -> np.ndarray:
        """Return the clean readings (..., readings) of states (..., state)."""
        readings = state @ self._linear.T
        readings[..., self.stresses] = np.nan
        return self.align(readings)

    def compute_jacobian(self, state: np.ndarray) -> np.ndarray:
        """Return (readings, state): the derivative of `expected`.

        Times the state, it gives the readings too.
        """
        state_indices = 3 * self.rosettes[:, None] + np.arange(3)
        gradients = state[state_indices] @ METRICS[3]
        gradients /= np.sqrt(
            np.maximum((gradients * state[state_indices]).sum(axis=1, keepdims=True), 1e-300)
        )
        matrix = self._linear.copy()
        np.put_along_axis(matrix[self.stresses], state_indices, gradients, axis=1)
        return matrix

    def reduce(self, readings: np.ndarray) -> np.ndarray:
        """Return (..., rosettes, 3): each rosette's σxx, σyy and τxy. NaN if it lacks a strain."""
        return compute_rosette_stress(
            readings[..., self._triples], self._angles[self._triples], self.modulus, self.poisson
        )

    def align(self, readings: np.ndarray) -> np.ndarray:
        reduced = mises(self.reduce(readings))
        result = readings.copy()
        result[..., self.stresses] = np.where(
            self._has_no_strains(readings), readings[..., self.stresses], reduced
        )
        return result

    def mask_dependent_readings(self, readings: np.ndarray) -> np.ndarray:
        """Return the readings, with NaN for the von Mises stresses that only repeat strains."""
        result = readings.copy()
        result[..., self.stresses][~self._has_no_strains(readings)] = np.nan
        return result

    def select_informative_readings(self, readings: np.ndarray) -> np.ndarray:
        """Return the readings that the simulation can be compared with, each once, and NaN for the others."""
        if not self._state["mises_only"].item():
            return self.mask_dependent_readings(readings)
        result = self.align(readings)
        result[..., self.strains] = np.nan
        return result

    def read_sites(self, readings: np.ndarray) -> set[int]:
        """Return the gauges of which one measurement has an informative reading."""
        return set(self.site_of[~np.isnan(self.select_informative_readings(readings))].tolist()) - {-1}

    def as_strains(self, readings: np.ndarray) -> np.ndarray:
        """Return the readings on one scale: stresses are divided by the modulus, and loads are NaN."""
        result = readings.copy()
        result[..., self.stresses] /= self.modulus
        result[..., self.loads] = np.nan
        return result

    def find_faults(self, readings: np.ndarray) -> dict[int, str]:
        """Return why some readings of one measurement cannot be used, whatever the structure does."""
        values = self.mask_dependent_readings(readings)
        limit = 1e-6 * self.settings.limit_microstrain
        strains = abs(self.as_strains(values))
        within = strains[strains <= limit]
        loaded = within.size and np.quantile(within, 0.75) > LOADED * 1e-6 * self.settings.floor_microstrain
        is_missing = np.isnan(values)
        is_missing[self._triples[~np.isnan(values[self.stresses])]] = False
        is_missing[self.strains.stop :] = False
        negative = np.zeros(len(values), bool)
        negative[self.stresses] = values[self.stresses] < 0
        reasons = {
            "no reading": is_missing,
            "dead: it reads exactly zero under load": (strains == 0) & bool(loaded),
            "out of range": (strains > limit) | negative,
        }
        return {int(index): reason for reason, mask in reasons.items() for index in np.flatnonzero(mask)}

    def sense(self, responses: Mapping[str, np.ndarray]) -> np.ndarray:
        stress = self.compute_in_plane_stress(self.interpolate_at_gauges(responses[STRESS]))
        loads = [responses[name] for name in self.settings.loads]
        return self.expected(np.column_stack([stress.reshape(len(stress), -1), *loads]))

    def deviation(self, clean: np.ndarray) -> np.ndarray:
        return self._absolute + self._relative * np.abs(clean)

    def log_likelihood(self, measured: np.ndarray, clean: np.ndarray) -> np.ndarray:
        return super().log_likelihood(self.select_informative_readings(measured), clean)

    def suspects(self) -> list[Suspect]:
        return [Suspect("gauge", s.name, np.flatnonzero(self.site_of == i)) for i, s in enumerate(self.sites)]

    def accept(self, measured: Mapping[str, np.ndarray]) -> np.ndarray:
        """Arrays that were not measured at all may be left out."""
        first_name = next((name for name in self.layout if name in measured), None)
        if first_name is None:
            return super().accept(measured)
        shape = np.shape(measured[first_name])
        rows = shape[: max(len(shape) - len(self.layout[first_name]), 0)]
        blank = {name: np.full(rows + size, np.nan) for name, size in self.layout.items()}
        return super().accept(blank | dict(measured))

    @property
    def file_format(self) -> FileFormat:
        return self.settings.file_format

    def parse_file(self, path: Path, options: ReadOptions) -> Measurements:
        readings, identifiers = self.columns.read(path, options)
        return Measurements(self.unpack(self.align(readings)), identifiers)

    def write_file(self, measured: Mapping[str, np.ndarray], path: Path) -> None:
        self.columns.write(self.mask_dependent_readings(self.pack(measured)[-1]), path)

    def state(self) -> dict[str, np.ndarray]:
        return self._state

    def _has_no_strains(self, readings: np.ndarray) -> np.ndarray:
        return np.isnan(readings[..., self._triples]).all(axis=-1)
