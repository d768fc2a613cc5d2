"""What runs inside an actor: one study's simulator, built once."""

import errno
import os
import socket
import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from eigentwin.actors.nodes import StudyBundle
from eigentwin.actors.sandbox import Sandbox, Timeout, create_nominal_error, get_nominal_row
from eigentwin.platform.batches import Solve, solve_with_bisection
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.protocols import Responses
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.study.definition import Study

Work = Callable[[Any, Study, Solve], Any]
"""What an actor does with an item, given its study and a solve in which a failure is a row's status."""
NOMINAL_ATTEMPTS = 3
_EXHAUSTION_MESSAGES = [
    os.strerror(n) for n in (errno.ENOSPC, errno.EDQUOT, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
]


class TaskReply(NamedTuple):
    result: Any
    row_s: float | None
    """The time for one row, if any was solved: failures may be quick."""
    faulted: bool
    """Whether a solve has crashed or hung in this actor's sandbox."""


class Evaluator:
    def __init__(self, bundle: StudyBundle, work: Work, store: StorageDirectory | None) -> None:
        self.bundle = bundle
        self.work = work
        self.store = store
        self._row_s: float | None = None

    def start(self) -> None:
        """Build the simulator, and check that this node's files match the driver's `solves_key`."""
        study = self.bundle.open()
        self.study = study.with_store(self.store) if self.store else study
        self.sandbox = Sandbox(self.study)
        self.study.simulator  # noqa: B018
        if self.study.has_stale_key():
            raise EigentwinError(
                "The simulator's code or files have changed since the study was loaded, or differ on "
                "another node. Load the study again."
            )

    def run(self, item: Any, timeout: Timeout | None) -> TaskReply:
        """With a `timeout`, the solves run in the sandbox."""
        solve = (
            partial(self.sandbox.solve, timeout=timeout)
            if timeout
            else partial(solve_with_bisection, self.study.solve)
        )
        self._row_s = None
        result = self.work(item, self.study, partial(self._solve_and_check, solve))
        return TaskReply(result, self._row_s, self.sandbox.fault_count > 0)

    def _solve_and_check(self, solve: Solve, x: np.ndarray, seeds: np.ndarray) -> Responses:
        """Solve rows, and raise if their failures are caused by the machine and not by their parameters."""
        started = time.perf_counter()
        fault_count = self.sandbox.fault_count
        responses = solve(x, seeds)
        if (ok := responses.ok).any() and self.sandbox.fault_count == fault_count:
            self._row_s = (time.perf_counter() - started) / len(x)
        for reason in set(responses.status[~ok]):
            if any(text in reason for text in _EXHAUSTION_MESSAGES):
                raise EigentwinError(
                    f"A solve on {socket.gethostname()} ran out of a resource: {reason}. Free it, and the "
                    "same command resumes."
                )
        if not ok[-1]:
            for _ in range(NOMINAL_ATTEMPTS):
                if (control := solve(*get_nominal_row(self.study))).ok[0]:
                    break
            else:
                raise create_nominal_error(control.status[0])
        return responses
