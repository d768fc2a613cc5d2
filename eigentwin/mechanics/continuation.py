"""Arc-length continuation of f(u) = λ p through limit points and snap-back.

Riks's method: the predictor follows the tangent, and Newton's method corrects within the plane normal to it.
The step length falls with the path's curvature. To prevent branch switching, the inertia of the tangent
stiffness may change only at a limit point, unless a very short step confirms a bifurcation.

A state is the flat vector (u, λ), with the load factor last.
"""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple, Protocol

import numpy as np

from eigentwin.mechanics.arrays import Array, Index
from eigentwin.platform.errors import InputError

MAX_ITERATIONS = 8  # Newton's method converges quadratically, so a shorter step costs less than more of them
TARGET_ITERATIONS = 5  # the step length adapts towards this many corrections
TARGET_ANGLE = 0.25  # and towards this angle between successive tangents, in radians
MAX_ANGLE = 1.5 * TARGET_ANGLE  # between a step's chord and its end tangents; more suggests another branch
MAX_STEP_GROWTH = 2.0
DIVERGENCE_CUTBACK = 0.4  # the factor on a step whose corrector failed
MIN_STEP = 1e-7  # relative to the initial step
BIFURCATION_STEP = 2e-3  # relative to the initial step: a step this short may pass a bifurcation
FINAL_STEP_STRETCH = 1.05  # a step is lengthened by up to this factor, to avoid a tiny final one


class Tangent(Protocol):
    """A factorised tangent stiffness matrix."""

    @property
    def negative(self) -> int:
        """The number of negative eigenvalues."""

    def solve(self, vector: Array) -> Array: ...


Linearise = Callable[[Array, Array], tuple[Array, Array, Tangent]]
"""Maps a state and its last increment to the residual λ p − f(u), the load vector p and the tangent."""


class Outcome(Enum):
    """The reason why a path ended."""

    REACHED = "The path reached its end."
    DIVERGED = "Newton's method failed at the smallest step. Add an imperfection, or check the supports."
    TOO_MANY_STEPS = "The path did not reach its end. Check the end's sign and size, or raise max_steps."
    OUT_OF_RANGE = "The path left the range in which the model holds. End it earlier."


@dataclass(frozen=True)
class Stepping:
    """Step control.

    Attributes:
        steps: the minimum number of steps to the end.
        max_steps: the maximum number of attempted steps, rejected ones included.
        tolerance: on the norm of Newton's last correction, relative to that of the state.
        peak_tolerance: on the error of a limit load that lies between two points, relative to the load.
        fall: the path also ends once the load has fallen by more than this fraction of its peak.
    """

    steps: int = 20
    max_steps: int = 600
    tolerance: float = 1e-5
    peak_tolerance: float = 2e-4
    fall: float = np.inf

    def __post_init__(self) -> None:
        if not (1 <= self.steps <= self.max_steps and self.tolerance > 0 and self.peak_tolerance > 0):
            raise InputError(f"steps must be from 1 to max_steps, and the tolerances positive; got {self}.")


@dataclass(frozen=True)
class Problem:
    """A path that starts at zero and ends where entry `index` of the state equals `end`.

    Attributes:
        weights: (unknowns,), the scale of each unknown in the arc length.
        in_range: whether the model is valid at a state.
    """

    linearise: Linearise
    weights: Array
    index: int
    end: float
    in_range: Callable[[Array], bool] = lambda state: True


class _PathPoint(NamedTuple):
    """A converged state, the path's unit tangent there, and the stiffness's negative eigenvalue count."""

    state: Array
    direction: Array
    negative_count: int


def trace(problem: Problem, stepping: Stepping) -> tuple[Array, Index, Outcome]:
    """Follow the equilibrium path of `problem`.

    Returns:
        The converged states (points, unknowns + 1), the tangent's number of negative eigenvalues at each
        (points,), and the reason why the path ended.
    """
    origin, metric = _initialise_path(problem)
    points = [origin]
    initial_step = problem.end / origin.direction[problem.index] / stepping.steps
    step = initial_step
    outcome = Outcome.TOO_MANY_STEPS
    for _ in range(stepping.max_steps):
        current = points[-1]
        # Progress is measured as a fraction of `problem.end`.
        progress_rate = current.direction[problem.index] / problem.end
        remaining = 1 - current.state[problem.index] / problem.end
        step = min(step, 1 / max(stepping.steps * abs(progress_rate), 1e-300))
        is_final = FINAL_STEP_STRETCH * step * progress_rate >= remaining
        if is_final:  # the corrector holds the controlled entry at its end value
            step = remaining / progress_rate
            normal = np.zeros_like(metric)
            normal[problem.index] = 1.0
        else:
            normal = metric * current.direction
        point, iterations = _correct_step(
            problem.linearise, current, step, normal, metric, stepping.tolerance
        )

        cutback = DIVERGENCE_CUTBACK
        if point is not None:
            cutback = _compute_cutback(current, point, metric, step / initial_step, stepping.peak_tolerance)
            progress = point.state[problem.index] / problem.end
            if not is_final and progress > 1:
                cutback = min(cutback, 0.9 * remaining / (remaining + progress - 1))
        if point is None or cutback < 1:
            step *= cutback
            if step < MIN_STEP * initial_step:
                outcome = Outcome.DIVERGED
                break
            continue
        if not problem.in_range(point.state):
            outcome = Outcome.OUT_OF_RANGE
            break
        points.append(point)
        peak_load = max(path_point.state[-1] for path_point in points)
        if is_final or point.state[-1] < (1 - stepping.fall) * peak_load:
            outcome = Outcome.REACHED
            break
        angle = _compute_angle(current.direction, point.direction, metric)
        step *= min(MAX_STEP_GROWTH, TARGET_ITERATIONS / iterations, TARGET_ANGLE / max(angle, 1e-9))
    states = np.array([path_point.state for path_point in points])
    return states, np.array([path_point.negative_count for path_point in points]), outcome


def _initialise_path(problem: Problem) -> tuple[_PathPoint, Array]:
    """Return the unloaded point, and the diagonal metric (unknowns + 1,) of the arc length.

    The metric weights displacement and load equally along the initial tangent.
    """
    origin = np.zeros(len(problem.weights) + 1)
    _, load, tangent = problem.linearise(origin, origin)
    direction = np.append(tangent.solve(load), 1.0)
    displacement_norm = np.linalg.norm(problem.weights * direction[:-1])
    if not (displacement_norm > 0 and 0 < problem.end * direction[problem.index] < np.inf):
        raise InputError(
            f"The loads do not move the structure towards the path's end, {problem.end:g}: the controlled "
            f"value changes by {direction[problem.index]:g} per unit load factor. Check both signs."
        )
    metric = np.append(problem.weights / displacement_norm, 1.0) ** 2
    return _PathPoint(origin, direction / np.sqrt(2), tangent.negative), metric


def _compute_angle(first: Array, second: Array, metric: Array) -> float:
    cosine = (metric * first) @ second / np.sqrt((metric @ first**2) * (metric @ second**2))
    return float(np.arccos(np.clip(cosine, -1, 1)))


def _correct_step(
    linearise: Linearise, start: _PathPoint, step: float, normal: Array, metric: Array, tolerance: float
) -> tuple[_PathPoint | None, int]:
    """Run Newton's method from the predicted state, within the plane with this `normal`.

    Returns the converged point, or None on divergence, and the number of iterations.
    """
    increment = step * start.direction
    state = start.state + increment
    for iteration in range(1, MAX_ITERATIONS + 1):
        residual, load, tangent = linearise(state, increment)
        direction = np.append(tangent.solve(load), 1.0)
        increment = np.append(tangent.solve(residual), 0.0)
        increment -= (normal @ increment) / (normal @ direction) * direction
        state = state + increment
        increment_norm = np.sqrt(metric @ increment**2)
        if not increment_norm < step:  # also true for NaN
            break
        if increment_norm <= min(tolerance * np.sqrt(metric @ state**2), 1e-2 * step):
            orientation = np.sign((metric * direction) @ (state - start.state))
            unit_direction = orientation * direction / np.sqrt(metric @ direction**2)
            return _PathPoint(state, unit_direction, tangent.negative), iteration
    return None, MAX_ITERATIONS


def _compute_cutback(
    start: _PathPoint, end: _PathPoint, metric: Array, relative_step: float, peak_tolerance: float
) -> float:
    """Return 1 to accept a converged step, or else the factor by which to shorten it."""
    chord = end.state - start.state
    start_slope = start.direction[-1]
    end_slope = end.direction[-1]
    passes_limit_point = start_slope * end_slope < 0
    if relative_step > BIFURCATION_STEP:
        angle = max(
            _compute_angle(start.direction, chord, metric), _compute_angle(chord, end.direction, metric)
        )
        if angle > MAX_ANGLE or abs(end.negative_count - start.negative_count) != passes_limit_point:
            return 0.5
    if passes_limit_point:
        # The two tangents intersect at this fraction of the step, which bounds the peak however sharp it is.
        length = np.sqrt(metric @ chord**2)
        fraction = (chord[-1] / length - end_slope) / (start_slope - end_slope)
        fraction = fraction if 0 < fraction < 1 else 0.5
        peak_error = min(abs(start_slope) * fraction, abs(end_slope) * (1 - fraction)) * length
        if peak_error > peak_tolerance * max(abs(start.state[-1]), abs(end.state[-1])):
            return float(np.clip(fraction, 0.1, 0.9))
    return 1.0
