"""Solving in a child process, to find the row of a batch that crashes or hangs."""

import socket
from dataclasses import dataclass

import numpy as np

from eigentwin.platform.batches import concatenate_responses, format_failure_reason, solve_with_bisection
from eigentwin.platform.designs import NOMINAL_SEEDS
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.protocols import Responses
from eigentwin.platform.storage.shard import OVERDUE
from eigentwin.platform.study.definition import Study
from eigentwin.platform.subprocesses import ChildFunction, Crash, Hang

MAX_CHUNKS = 256
"""A batch is solved in at most this many calls, each with the timeout of one row."""
MAX_REPORTED_PARAMETERS = 6


@dataclass(frozen=True)
class Timeout:
    """The time that a solve may take. Past `user_s` the row has failed; past `default_s` the run stops."""

    default_s: float
    user_s: float | None = None

    @property
    def seconds(self) -> float:
        return self.user_s or self.default_s


class Sandbox:
    """Solves a study's rows in a fork of this process, and counts the crashes and hangs."""

    def __init__(self, study: Study) -> None:
        self.study = study
        self.fault_count = 0
        self._child = ChildFunction(self._solve_in_child)

    def solve(self, x: np.ndarray, seeds: np.ndarray, timeout: Timeout) -> Responses:
        """Solve rows. One fails only if it crashes or hangs twice alone, while the nominal row solves."""
        parts = []
        for rows in np.array_split(np.arange(len(x)), min(len(x), MAX_CHUNKS)):
            try:
                parts.append(self._call_child(x[rows], seeds[rows], timeout.seconds))
            except (Crash, Hang):
                retry = self.solve if len(rows) > 1 else self._retry_row
                parts.append(retry(x[rows], seeds[rows], timeout))
        return concatenate_responses(parts)

    def _retry_row(self, x: np.ndarray, seeds: np.ndarray, timeout: Timeout) -> Responses:
        try:  # this also keeps compilation and other first-time work out of the row's time
            self._call_child(*get_nominal_row(self.study), max(timeout.seconds, timeout.default_s))
        except (Crash, Hang) as error:
            raise create_nominal_error(format_failure_reason(error)) from None
        try:
            return self._call_child(x, seeds, timeout.seconds)
        except Crash as error:
            return Responses({}, [format_failure_reason(error)])
        except Hang:
            if timeout.user_s:
                return Responses({}, [f"{OVERDUE}{timeout.user_s!r}"])
        values = [f"{name}={value:.6g}" for name, value in zip(self.study.parameters, x[0], strict=True)]
        if len(values) > MAX_REPORTED_PARAMETERS:
            values[MAX_REPORTED_PARAMETERS:] = ["..."]
        raise EigentwinError(
            f"A solve seems to hang: twice it did not end within {timeout.seconds:.0f} s "
            f"({', '.join(values)}). Set resources.time_limit_s to the longest time that a solve may take: "
            "one that takes longer then counts as failed. The rows solved so far are kept."
        )

    def _call_child(self, x: np.ndarray, seeds: np.ndarray, timeout_s: float) -> Responses:
        try:
            responses: Responses = self._child.call((x, seeds), timeout_s)
        except (Crash, Hang):
            self.fault_count += 1
            raise
        return responses

    def _solve_in_child(self, x: np.ndarray, seeds: np.ndarray) -> Responses:
        try:
            return solve_with_bisection(self.study.solve, x, seeds)
        except EigentwinError:
            raise
        except BaseException as error:
            return Responses({}, [format_failure_reason(error)] * len(x))


def get_nominal_row(study: Study) -> tuple[np.ndarray, np.ndarray]:
    """Return the parameters (1, parameters) and seeds (1,) of the one row that is known to solve."""
    return study.space.nominal[None], NOMINAL_SEEDS


def create_nominal_error(reason: str) -> EigentwinError:
    return EigentwinError(
        f"The nominal parameters were solved before, and now fail on {socket.gethostname()}: {reason}. "
        "The cause lies outside the study, so no row was stored as failed for it. Fix it, and the same "
        "command resumes."
    )
