"""Long-lived actors that each hold a study's simulator. Their number follows the cluster and the work."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, Protocol

import numpy as np

from eigentwin.actors.capacity import Capacity
from eigentwin.actors.evaluator import Evaluator, TaskReply, Work
from eigentwin.actors.nodes import StudyBundle
from eigentwin.actors.sandbox import Timeout
from eigentwin.platform.batches import (
    Solve,
    concatenate_responses,
    format_failure_reason,
    solve_with_bisection,
)
from eigentwin.platform.designs import NOMINAL_SEEDS, Stream, derive_row_seeds
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.protocols import Responses
from eigentwin.platform.study.definition import Study

MAX_DEATHS = 5
"""The number of consecutive actor deaths, per actor of the pool, at which the work is aborted."""
MAX_ROWS_PER_CALL = 512
TIMEOUT_FACTOR = 50
"""Unless the user sets a limit, a solve may take this many times as long as the slowest so far."""
ACTOR_STARTUP_S = 4.0
"""The approximate time to start actors and build their simulators."""
GRACE_S = 5.0
IDLE_TIMEOUT_S = 10.0
POLL_INTERVAL_S = 1.0
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
)
ONE_THREAD = dict.fromkeys(_THREAD_VARIABLES, "1")


class Task(NamedTuple):
    item: Any
    rows: int
    sandboxed: bool = False
    """Whether it runs in a sandbox, because its actor was lost."""


class Backlog(Protocol):
    def take(self) -> Task:
        """Return the next task. It is called when an actor is free and rows remain."""

    @property
    def remaining_rows(self) -> int: ...


class TaskQueue:
    """A backlog that is known in advance."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.tasks = deque(tasks)
        self.remaining_rows = sum(task.rows for task in self.tasks)

    def take(self) -> Task:
        self.remaining_rows -= self.tasks[0].rows
        return self.tasks.popleft()


class Pool:
    """Ray is joined, and an actor started, only when there is work for it. `close` frees the cores."""

    def __init__(self, study: Study, work: Work) -> None:
        self.study = study
        self._work = work
        self.capacity = Capacity(study)
        self.row_s = 0.0
        """The time for one row in the latest task."""
        self._slowest_s = 0.0
        self._min_timeout_s = study.settings.simulator.demand().min_timeout_s
        self._starting: dict[Future[Any], Any] = {}
        self._idle: deque[tuple[Any, float]] = deque()
        self._busy: dict[Future[Any], tuple[Any, Task, float]] = {}
        self._retries: deque[Task] = deque()
        self._completed: SimpleQueue[Future[Any]] = SimpleQueue()  # ray.wait costs time for each pending call
        self._sandboxed = False
        self._death_count = 0
        self._peak_size = 0

    def run(self, backlog: Backlog) -> Iterator[Any]:
        """Yield the results of the backlog's tasks, as they finish."""
        try:
            yield from self._run(backlog)
        except BaseException:
            self.close()  # pending replies would be mistaken for the next run's
            raise

    def _run(self, backlog: Backlog) -> Iterator[Any]:
        if not self.row_s:
            self.study.nominal  # noqa: B018
            self.row_s = self._slowest_s = self.study.nominal_s
        maintenance_time = -POLL_INTERVAL_S
        while backlog.remaining_rows or self._retries or self._busy:
            while self._idle and (self._retries or backlog.remaining_rows):
                self._send(self._idle.pop()[0], self._retries.popleft() if self._retries else backlog.take())
            if time.monotonic() - maintenance_time >= POLL_INTERVAL_S:
                self._kill_overdue_actors()
                self._resize(backlog.remaining_rows)
                maintenance_time = time.monotonic()
            with suppress(Empty):
                if reply := self._receive(self._completed.get(timeout=POLL_INTERVAL_S)):
                    yield reply.result

    def _get_timeout(self) -> Timeout:
        default_s = max(self._min_timeout_s, TIMEOUT_FACTOR * self._slowest_s)
        return Timeout(default_s, self.study.settings.resources.time_limit_s)

    def _send(self, actor: Any, task: Task) -> None:
        task = task._replace(sandboxed=True) if self._sandboxed else task
        call = actor.run.remote(task.item, self._get_timeout() if task.sandboxed else None)
        self._busy[self._watch(call)] = actor, task, time.monotonic()

    def _watch(self, call: Any) -> Future[Any]:
        future: Future[Any] = call.future()
        future.add_done_callback(self._completed.put)
        return future

    def _receive(self, future: Future[Any]) -> TaskReply | None:
        import ray

        if future in self._busy:
            actor, task, _ = self._busy.pop(future)
        elif future in self._starting:
            actor = self._starting.pop(future)
            task = None
        else:
            return None  # of an actor that we have ended
        if error := future.exception():
            ray.kill(actor)
            if not isinstance(error, ray.exceptions.RayTaskError):
                self._handle_death(error, task)
                return None
            if isinstance(error.cause, EigentwinError):
                raise error.cause from None
            raise EigentwinError(
                f"An actor could not do its work: {format_failure_reason(error.cause)}"
            ) from error
        self._idle.append((actor, time.monotonic()))
        reply: TaskReply | None = future.result()
        if reply:
            self._death_count = 0
            self._sandboxed |= reply.faulted
            self.row_s = reply.row_s or self.row_s
            self._slowest_s = max(self._slowest_s, self.row_s)
        return reply

    def _handle_death(self, error: BaseException, task: Task | None) -> None:
        self._retries += [task._replace(sandboxed=True)] if task else []
        self._death_count += 1
        if self._death_count > MAX_DEATHS * self._peak_size:
            raise EigentwinError(
                f"Actors keep dying ({format_failure_reason(error)}). If memory is short, lower "
                "resources.actors. The same command resumes."
            ) from error

    def _kill_overdue_actors(self) -> None:
        """The wall clock cannot tell a hang from a busy machine, so this only moves a task to a sandbox."""
        import ray

        cutoff_time = time.monotonic() - self._get_timeout().seconds - GRACE_S
        for future, (actor, task, sent) in list(self._busy.items()):
            if sent < cutoff_time - 2 * (task.rows - 1) * self.row_s and not (
                task.sandboxed or future.done()
            ):
                ray.kill(actor)
                del self._busy[future]
                self._retries.append(task._replace(sandboxed=True))

    def _resize(self, rows: int) -> None:
        import ray

        self.capacity.refresh()
        target_size = min(
            self.capacity.get_target_size(rows * self.row_s), len(self._busy) + len(self._retries) + rows
        )
        while self._idle and time.monotonic() - self._idle[0][1] > IDLE_TIMEOUT_S:
            ray.kill(self._idle.popleft()[0])  # an autoscaler takes back only nodes that hold nothing
        while self._starting and self.actors > max(target_size, self.capacity.size):
            ray.kill(self._starting.popitem()[1])
        for _ in range(target_size - self.actors):
            actor = self._create()
            self._starting[self._watch(actor.start.remote())] = actor
        self._peak_size = max(self._peak_size, self.capacity.size)

    @property
    def actors(self) -> int:
        """The number of actors, pending ones included."""
        return len(self._starting) + len(self._idle) + len(self._busy)

    @cached_property
    def _create(self) -> Callable[[], Any]:
        import ray

        cores = self.capacity.cores
        variables = dict.fromkeys(_THREAD_VARIABLES, str(cores))
        actor_class = ray.remote(num_cpus=cores, runtime_env={"env_vars": variables})(Evaluator)
        arguments = [
            ray.put(value) for value in (StudyBundle.from_study(self.study), self._work, self.study.store)
        ]
        return lambda: actor_class.remote(*arguments)

    def close(self) -> None:
        actors = [*self._starting.values(), *(entry[0] for entry in (*self._idle, *self._busy.values()))]
        for collection in (self._starting, self._idle, self._busy, self._retries):
            collection.clear()
        for actor in actors:
            import ray

            ray.kill(actor)


def _solve(item: tuple[int, np.ndarray, np.ndarray], study: Study, solve: Solve) -> tuple[int, Responses]:
    start, x, seeds = item
    return start, solve(np.array(x), seeds)


@contextmanager
def open_solver(study: Study) -> Iterator[Callable[[np.ndarray], Responses]]:
    """Yield a `solve(x)` equal to `study.solve(x)`, on actors that live until the block ends.

    A user's row that crashes its process is a failed row. A built-in simulator solves in this process
    whatever it finishes before actors could start.
    """

    def is_faster_in_process(x: np.ndarray) -> bool:
        if study.settings.simulator.external or pool.actors or not study.nominal:
            return False
        started = time.perf_counter()
        solve_with_bisection(study.solve, x[:1], NOMINAL_SEEDS)
        return len(x) * (time.perf_counter() - started) < ACTOR_STARTUP_S

    def solve(x: np.ndarray) -> Responses:
        x = np.atleast_2d(np.asarray(x, dtype=float))
        if not len(x) or x.shape[1:] != (len(study.parameters),):
            return study.solve(x)  # it returns no rows, or rejects the shape
        seeds = derive_row_seeds(0, Stream.SOLVES, 0, len(x))
        if is_faster_in_process(x):
            return solve_with_bisection(study.solve, x, seeds)
        max_rows = 1 if study.settings.simulator.demand().singly else MAX_ROWS_PER_CALL
        size = min(-(-len(x) // (2 * pool.capacity.size)), max_rows)
        items = [(i, x[i : i + size], seeds[i : i + size]) for i in range(0, len(x), size)]
        parts = dict(pool.run(TaskQueue(Task(item, len(item[1])) for item in items)))
        responses = concatenate_responses([parts[start] for start in sorted(parts)])
        if not responses:
            return concatenate_responses([responses], like=study.nominal)
        # Arrays from Ray's object store are read-only.
        return Responses({n: np.require(v, requirements="W") for n, v in responses.items()}, responses.status)

    with closing(Pool(study, _solve)) as pool:
        yield solve
