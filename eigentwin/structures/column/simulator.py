"""The column simulator: buckling modes, the imperfect path, and the deflections under a test load."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, lru_cache
from math import ceil
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.interpolate import CubicSpline

from eigentwin.instruments.profile.envelope import Envelope
from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.laminates import Section
from eigentwin.mechanics.shells import solve_nonlinear
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.platform.protocols import OK, Responses, Simulator
from eigentwin.structures.column.model import Column, ColumnSolveError, Layout, Shape, X, Y, Z
from eigentwin.structures.column.parameters import PRIORS
from eigentwin.structures.column.paths import (
    Loading,
    LoadResponse,
    ReducedColumn,
    compute_max_rotation,
    solve_shell_response,
)

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from eigentwin.structures.column.options import ColumnOptions

POINTS = 150
"""Where the flange tip is read, evenly from the loaded end to mid-span."""
ELEMENTS_PER_SIZE = 5
"""An element is no longer than the section's smaller size over this: a half wave gets about eight."""
ENVELOPE_LENGTHS = 21
Row = Mapping[str, float]


class ColumnSimulator(Simulator):
    """Parameters that are not among `names` stay nominal."""

    units = {  # noqa: RUF012
        "global_load_n": "N",
        "local_load_n": "N",
        "peak_load_n": "N",
        "final_load_n": "N",
        "rotation_rad": "rad",
        "reduced": "",
        "span_m": "m",
        "load_n": "N",
        "midspan_m": "m",
        "shortening_m": "m",
        "flange_m": "m",
    }

    def __init__(self, settings: ColumnOptions, space: ParameterSpace) -> None:
        self.settings = settings
        self.space = space
        self.names = list(space.priors)
        self.walls = settings.flange.section(), settings.web.section()
        self.loading = Loading(settings.shortening_m, settings.stop_after_fall or np.inf)
        self.mirrored = settings.solver != "full" and all(map(_is_orthotropic, self.walls))
        self._layout = lru_cache(maxsize=4)(Layout)
        self.column = lru_cache(maxsize=4)(self._build_column)
        self._reduced = lru_cache(maxsize=1)(self._reduce)

    def _build_column(self, length: float, flange: float = 1.0, web: float = 1.0, /) -> Column:
        """Return the straight column of this length, with these factors on its walls' stiffness."""
        settings = self.settings
        if not (settings.lengths[0] <= length <= settings.lengths[1] and min(flange, web) > 0):
            raise ColumnSolveError(
                "give positive stiffnesses, and a length from {:.3g} to {:.3g} m".format(*settings.lengths)
            )
        along = max(
            settings.elements_along,
            ceil(ELEMENTS_PER_SIZE * length / 2 / min(settings.width_m, settings.depth_m)),
        )
        layout = self._layout(
            Shape(settings.width_m, settings.depth_m, along, settings.elements_across), self.mirrored
        )
        walls = zip(self.walls, (flange, web), strict=True)
        return Column(layout, length, *(replace(w, abd=k * w.abd, shear=k * w.shear) for w, k in walls))

    def _reduce(self, *key: float) -> ReducedColumn | None:
        with suppress(ColumnSolveError):
            return ReducedColumn(self.column(*key), self.settings.reduced_span_m, self.loading)
        return None

    def compute_service_load(self, length: float) -> float:
        """Return the service load in N. It is the nominal column's, so it reveals no stiffness."""
        return self.settings.service_load_n or self.column(length, 1.0, 1.0).critical_load

    def solve(self, x: np.ndarray, seeds: np.ndarray | None = None) -> Responses:
        arrays = {name: np.full(len(x), np.nan) for name in self.units}
        arrays["flange_m"] = np.full((len(x), POINTS), np.nan)
        status = [OK] * len(x)
        nominal = {name: prior.nominal_value for name, prior in PRIORS.items()}
        rows = [nominal | dict(zip(self.names, values, strict=True)) for values in np.asarray(x).tolist()]
        for index in sorted(range(len(x)), key=lambda i: _get_column_key(rows[i])):  # one column at a time
            try:
                for name, value in self._solve_row(rows[index]).items():
                    arrays[name][index] = value
            except EigentwinError as error:
                status[index] = str(error)
        return Responses(arrays, status)

    def _solve_row(self, row: Row) -> dict[str, Any]:
        column = self.column(*_get_column_key(row))
        sizes = compute_imperfection_sizes(row)
        load = row["load_share"] * self.compute_service_load(column.length)
        reduced_response: LoadResponse | None = None
        low, high = sorted(self.settings.reduced_span_m)
        in_span = self.settings.solver == "reduced" and low <= min(sizes) and max(sizes) <= high
        if in_span and (model := self._reduced(*_get_column_key(row))):
            with suppress(ColumnSolveError):
                reduced_response = model.solve_response(sizes, load)
        response = reduced_response or solve_shell_response(column, sizes, load, self.loading)
        return _extract_readings(column, load, response.test_displacements) | {
            "global_load_n": column.global_mode.load,
            "local_load_n": column.local_mode.load,
            "peak_load_n": response.loads.max(),
            "final_load_n": response.loads[-1],
            "rotation_rad": compute_max_rotation(response.final_displacements),
            "reduced": reduced_response is not None,
        }

    def summary(self, nominal: Responses) -> dict[str, Any]:
        names = ("span_m", "global_load_n", "local_load_n", "peak_load_n")
        return {name: float(nominal[name][0]) for name in names if name in nominal}

    def compute_largest_imperfection(self, length: float) -> tuple[float, float]:
        """Return the largest bow and wave that the study's priors allow."""
        maxima = {name: max(map(abs, span)) for name, span in self.space.get_ranges().items()}
        return compute_imperfection_sizes(maxima | {"length_m": length})

    @cached_property
    def envelope(self) -> Envelope:
        """Nominal loads over the study's lengths, and the readings of its softest, most imperfect columns."""
        ranges = self.space.get_ranges()
        lengths = np.unique(np.geomspace(*ranges["length_m"], ENVELOPE_LENGTHS))
        softest = ranges["flange_stiffness"][0], ranges["web_stiffness"][0]
        loads = []
        extremes = []
        try:
            for length in lengths.tolist():
                nominal = self.column(length, 1.0, 1.0)
                service = self.compute_service_load(length)
                loads.append((service, nominal.global_mode.load, nominal.local_mode.load))
                column = self.column(length, *softest)
                load = ranges["load_share"][1] * service
                bow, wave = self.compute_largest_imperfection(length)
                for sign in (-1, 0, 1):
                    state = solve_nonlinear(
                        column.build_imperfect_shell(sign * bow, wave), load * column.layout.loads
                    )
                    extremes.append(_extract_readings(column, load, state.displacements))
        except EigentwinError as error:
            raise InputError(
                f"parameters: at a length of {length:.3g} m, the softest and most imperfect column cannot be "
                f"tested ({error}). Lower load_share, or narrow the priors."
            ) from None
        stacked = {name: np.array([row[name] for row in extremes]) for name in extremes[0]}
        bows = np.array(ranges["bow_m"]) + np.outer(lengths, ranges["bow_ratio"])
        sides = np.array([bows.min() < 0, bows.max() > 0], dtype=float)
        return Envelope(lengths, np.array(loads), np.array(ranges["load_share"]), sides, stacked)

    def figures(self) -> dict[str, Figure]:
        from eigentwin.structures.column.figures import plot_column_figures

        return plot_column_figures(
            self.envelope,
            self.settings.reference_length_m,
            self.loading.shortening,
            self.column,
            self.compute_largest_imperfection,
        )


def compute_imperfection_sizes(row: Row) -> tuple[float, float]:
    """Return the bow and the wave, in metres."""
    return row["bow_m"] + row["bow_ratio"] * row["length_m"], row["wave_m"]


def _get_column_key(row: Row) -> tuple[float, float, float]:
    return row["length_m"], row["flange_stiffness"], row["web_stiffness"]


def _extract_readings(column: Column, load: float, state: Array) -> dict[str, Any]:
    layout = column.layout
    tip = CubicSpline(
        np.linspace(0, 1, len(layout.tip)), state[layout.tip, Z], bc_type=("not-a-knot", "clamped")
    )
    return {
        "span_m": column.length,
        "load_n": load,
        "midspan_m": state[layout.junction, Y],
        "shortening_m": 2 * state[layout.pin, X],
        "flange_m": tip(np.linspace(0, 1, POINTS)),
    }


def _is_orthotropic(wall: Section) -> bool:
    """Return whether no term couples shear or twist with stretching or bending, as mirroring requires."""
    scale = np.sqrt(wall.abd.diagonal())
    coupling = (wall.abd / np.outer(scale, scale))[np.ix_([0, 1, 3, 4], [2, 5])]
    return bool(abs(coupling).max() < 1e-9 and abs(wall.shear[0, 1]) < 1e-9 * wall.shear[0, 0])
