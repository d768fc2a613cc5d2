"""An imperfect column's response to a test load and past its peak, by the shell model or a reduced one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from eigentwin.mechanics.arrays import Array
from eigentwin.mechanics.shells import Outcome, Path, Stepping, Until, follow_path
from eigentwin.mechanics.shells.reduced import ReducedPath, ReducedShell, compute_pod_basis
from eigentwin.structures.column.model import Column, ColumnSolveError, X

MAX_ROTATION = 0.8
"""Radians. Short columns pass the shell's usual limit of 0.35, which makes their loads too low."""
BASIS_SIZE = 24
MAX_ERROR = (1e-4, 2e-3)
"""`ReducedShell.error` at the peak and at the end, beyond which a row goes to the shell model."""
BEFORE_PEAK_FRACTION = 0.998
"""Of the peak load. Nearer to the peak, the tangent is too close to singular to judge stability."""
ONE_STEP = Stepping(steps=1)
SNAPSHOTS = Stepping(steps=10, tolerance=1e-3, peak_tolerance=1e-2)


class LoadResponse(NamedTuple):
    """loads, shortenings: (points,), the path. test_displacements, final_displacements: (nodes, 6)."""

    loads: Array
    shortenings: Array
    test_displacements: Array
    final_displacements: Array


@dataclass(frozen=True)
class Loading:
    """The loaded end moves by `shortening`, or only until the load has fallen by the fraction `fall`."""

    shortening: float
    fall: float = np.inf

    @property
    def stepping(self) -> Stepping:
        """Newton's last correction is applied, so a loose tolerance still leaves loads right to 1e-5."""
        return Stepping(tolerance=1e-3, fall=self.fall)

    def build_stop_criterion(self, column: Column) -> Until:
        return Until(column.layout.pin, X, self.shortening)


def solve_shell_response(
    column: Column, imperfection: Sequence[float], test_load: float, loading: Loading
) -> LoadResponse:
    """Solve for `imperfection`, (bow, wave) in metres. Raises ColumnSolveError if the peak is unreliable."""
    path = _follow_shell_path(column, imperfection, loading, loading.stepping)
    _find_peak(path, loading)
    states = path.displacements
    test_path = follow_path(path.shell, path.loads, _validate_test_load(test_load, path), ONE_STEP)
    _require_end(test_path)
    shortenings = states[:, column.layout.pin, X]
    return LoadResponse(path.factors, shortenings, test_path.displacements[-1], states[-1])


class ReducedColumn:
    """A column on its two buckling modes and the shapes of two shell paths, with the bow at one end of
    `span` and the wave at the other.
    """

    def __init__(self, column: Column, span: tuple[float, float], loading: Loading) -> None:
        self.column = column
        self.loading = loading
        paths = [_follow_shell_path(column, sizes, loading, SNAPSHOTS) for sizes in (span, span[::-1])]
        modes = np.array([column.global_mode.shape, column.local_mode.shape])
        snapshots = np.concatenate([path.displacements[1:] for path in paths])
        fields = compute_pod_basis(column.shell, modes, snapshots, BASIS_SIZE)
        self.model = ReducedShell(column.shell, column.layout.loads, fields)

    def solve_response(self, imperfection: Sequence[float], test_load: float) -> LoadResponse:
        """Raises `ColumnSolveError` where the shell model must be used instead."""
        model = self.model
        column = self.column
        loading = self.loading
        shape = column.compute_imperfection(*imperfection)
        path = model.follow_path(shape, loading.build_stop_criterion(column), loading.stepping)
        _require_end(path)
        peak = _find_peak(path, loading)
        test_path = model.follow_path(shape, _validate_test_load(test_load, path), ONE_STEP)
        _require_end(test_path)
        states = np.tensordot([test_path.coordinates[-1], path.coordinates[-1]], model.basis, 1)
        errors = [model.estimate_error(shape, path, point) for point in (peak, -1)]
        if not (np.less(errors, MAX_ERROR).all() and compute_max_rotation(states[-1]) <= MAX_ROTATION):
            raise ColumnSolveError("the reduced path deviates from the shell model's")
        shortenings = path.coordinates @ model.basis[:, column.layout.pin, X]
        return LoadResponse(
            path.factors, shortenings, *column.shell.mesh.to_followers(states, second_order=True)
        )


def compute_max_rotation(state: Array) -> float:
    return float(np.linalg.norm(state[:, 3:], axis=1).max())


def _follow_shell_path(
    column: Column, imperfection: Sequence[float], loading: Loading, stepping: Stepping
) -> Path:
    bow, wave = imperfection
    shell = column.build_imperfect_shell(bow, wave)
    layout = column.layout
    path = follow_path(shell, layout.loads, loading.build_stop_criterion(column), stepping, MAX_ROTATION)
    _require_end(path)
    before = _find_point_before_peak(path)
    if (
        layout.mirrored
        and not path.unstable[before]
        and not column.is_full_section_stable(bow, wave, path.displacements[before])
    ):
        raise ColumnSolveError(
            "it twists or bends about its strong axis before the peak, which is not modelled"
        )
    return path


def _require_end(path: Path | ReducedPath) -> None:
    if path.outcome is not Outcome.REACHED:
        raise ColumnSolveError(path.outcome.value)


def _find_point_before_peak(path: Path | ReducedPath) -> int:
    return int(
        np.flatnonzero(path.factors[: path.factors.argmax()] < BEFORE_PEAK_FRACTION * path.factors.max())[-1]
    )


def _find_peak(path: Path | ReducedPath, loading: Loading) -> int:
    peak = int(path.factors.argmax())
    if path.unstable[_find_point_before_peak(path)]:
        raise ColumnSolveError("it buckles before the peak in a mode that the imperfections do not seed")
    if loading.fall < 1 and peak == len(path.factors) - 1:
        raise ColumnSolveError("the load still rises at the end. Raise simulator.shortening_m")
    return peak


def _validate_test_load(test_load: float, path: Path | ReducedPath) -> float:
    if test_load >= path.factors.max():
        raise ColumnSolveError("the test load is above the peak. Lower load_share")
    return test_load
