"""Solves outside the actors, in a child process that is killed at the study's time limit."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

from eigentwin.platform.errors import EigentwinError, InputError

if TYPE_CHECKING:
    from eigentwin.platform.study.definition import Study
    from eigentwin.platform.subprocesses import ChildFunction

DEFAULT_TIMEOUT_S = 6 * 3600.0
"""The timeout of a solve without a time limit, before any measured duration can give a shorter one."""
STARTUP_ALLOWANCE_S = 15.0
"""Added to the time limit of a solve in a new process, for imports and for building the simulator."""
Result = TypeVar("Result")


class Watchdog:
    """A context manager whose calls share one child process. A built-in simulator runs in this process."""

    def __init__(self, study: Study) -> None:
        self._study = study
        self._child: ChildFunction | None = None

    def __enter__(self) -> Self:
        if _needs_child_process(self._study):
            from eigentwin.platform.subprocesses import ChildFunction, is_fork_safe

            self._child = ChildFunction(_ChildStudy(self._study), spawn=not is_fork_safe())
        return self

    def __exit__(self, *exception: object) -> None:
        if self._child:
            self._child.close()

    def call(self, solve: Callable[[Study], Result], subject: str, row_count: int = 1) -> Result:
        """Return `solve(study)`, or raise an `EigentwinError` if it hangs or crashes.

        `solve` must be picklable. It solves `row_count` rows, which `subject` names in error messages.
        """
        if self._child is None:
            return solve(self._study)
        from eigentwin.platform.subprocesses import Crash, Hang

        time_limit_s = self._study.settings.resources.time_limit_s or DEFAULT_TIMEOUT_S
        try:
            result: Result = self._child.call((solve,), row_count * time_limit_s + STARTUP_ALLOWANCE_S)
        except Hang:
            raise EigentwinError(
                f"The solve of {subject} did not end within the time limit of {time_limit_s:g} s, and was "
                "killed. Fix the solver, or set resources.time_limit_s to the longest time that it may take."
            ) from None
        except Crash as error:
            raise InputError(f"simulator: with {subject}, {error}. Fix the solver.") from None
        return result


class _ChildStudy:
    """Applies functions to the child process's copy of a study."""

    def __init__(self, study: Study) -> None:
        self._parent_study = study
        self._store = study.store  # a pickled study has none

    @cached_property
    def _study(self) -> Study:
        """The user's module is imported again, as a thread pool that it has started is not inherited."""
        study = self._parent_study.with_store(self._store) if self._store else self._parent_study
        return study.reset_external_simulator()

    def __call__(self, solve: Callable[[Study], Any]) -> Any:
        from threadpoolctl import threadpool_limits

        with threadpool_limits(1, "openmp"):  # OpenMP's thread pool does not survive a fork
            return solve(self._study)


def _needs_child_process(study: Study) -> bool:
    simulator = study.settings.simulator
    if study.settings.resources.time_limit_s:
        return simulator.external or not type(simulator).__module__.startswith("eigentwin.")
    return simulator.external and math.isfinite(simulator.demand().min_timeout_s)
