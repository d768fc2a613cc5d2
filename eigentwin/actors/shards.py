"""Filling a data set's gaps. The driver assigns row ranges, which actors generate, solve and write."""

import time
from collections import Counter, deque
from collections.abc import Callable
from contextlib import closing
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from eigentwin.actors.pool import Pool, Task, TaskQueue
from eigentwin.platform.batches import Solve, concatenate_responses
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.protocols import Responses
from eigentwin.platform.storage.dataset import Dataset, ShardSummary
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.shard import build_shard_schema, count_reasons, write_shard
from eigentwin.platform.study.definition import Study

SHARD_SECONDS = 3.0
SHARD_BYTES = 32 * 2**20
SHARD_ROWS = 2**17
MIN_SHARD_SECONDS = 0.2
"""Shards shrink towards the end, so that actors finish together, but not below this."""
MAX_GROWTH_FACTOR = 16
FIRST_FAILURES = 16
FIRST_SLOW_FAILURES = 4
SLOW_S = 60.0
"""The run is probed after `FIRST_FAILURES` failed rows, or `FIRST_SLOW_FAILURES` that took this long."""
MAX_PROBE_ROWS = 32


class ShardResult(NamedTuple):
    shard: range
    unsolved_rows: range
    """The rows that the actor returns unsolved, because they took longer than planned."""
    summary: ShardSummary
    seconds: float


def fill(study: Study, dataset: Dataset, gaps: list[range], advance: Callable[[int], None]) -> int:
    """Solve the rows in `gaps` into the data set, and return their number."""
    with closing(Pool(study, partial(_solve_shard, dataset.directory, build_shard_schema(study)))) as pool:
        plan = _ShardPlan(study, pool)
        while gaps:
            plan.start(gaps)
            for result in pool.run(plan):
                plan.record(result)
                dataset.record_shard(result.shard, result.summary)
                advance(len(result.shard))
            if plan.should_probe or (plan.all_failed and plan.solved == study.rows):
                plan.probe(dataset)
            previous_missing_count = sum(map(len, gaps))
            gaps = dataset.find_missing_rows()
            if sum(map(len, gaps)) >= previous_missing_count:
                raise EigentwinError(
                    f"{dataset.uri}: the actors' shards do not arrive here. On a cluster, give "
                    "resources.storage a location that all nodes share."
                )
    return plan.solved


class _ShardPlan:
    """A backlog that sizes each shard from the time that the last one took."""

    def __init__(self, study: Study, pool: Pool) -> None:
        self.study = study
        self.pool = pool
        row_bytes = sum(values.nbytes for values in study.nominal.values()) + 8 * len(study.space.priors)
        self.max_shard_rows = min(SHARD_ROWS, SHARD_BYTES // row_bytes)
        self.waiting: deque[range] = deque()
        self.solved = 0
        self.unsent = 0
        self.last_shard_rows = 0
        self.all_failed = True
        self.failed: list[ShardResult] = []
        self.failed_s = 0.0

    def start(self, gaps: list[range]) -> None:
        self.waiting = deque(gaps)
        self.unsent = sum(map(len, gaps))

    @property
    def should_probe(self) -> bool:
        min_failures = FIRST_SLOW_FAILURES if self.failed_s > SLOW_S else FIRST_FAILURES
        return self.all_failed and self.solved >= min_failures

    @property
    def remaining_rows(self) -> int:
        return 0 if self.should_probe else self.unsent

    def take(self) -> Task:
        gap = self.waiting.popleft()
        size = self._choose_size()
        self.waiting.extendleft(filter(None, [gap[size:]]))
        self.unsent -= len(gap[:size])
        return Task((gap[:size], True), len(gap[:size]))

    def _choose_size(self) -> int:
        rate = 1 / max(self.pool.row_s, 1e-9)
        fair_size = max(self.unsent / (2 * self.pool.capacity.size), rate * MIN_SHARD_SECONDS)
        growth = 1 if self.all_failed else MAX_GROWTH_FACTOR
        return max(
            1, int(min(rate * SHARD_SECONDS, growth * self.last_shard_rows, self.max_shard_rows, fair_size))
        )

    def record(self, result: ShardResult) -> None:
        self.last_shard_rows = len(result.shard)
        self.solved += len(result.shard)
        self.waiting.extendleft(filter(None, [result.unsolved_rows]))
        self.unsent += len(result.unsolved_rows)
        self.all_failed &= result.summary.failed == len(result.shard)
        if self.all_failed:
            self.failed.append(result)
            self.failed_s += result.seconds

    def probe(self, dataset: Dataset) -> None:
        """Stop, unless a row from elsewhere solves: an ordered design may start in a corner that fails."""
        count = min(MAX_PROBE_ROWS, 2 * self.solved, self.study.rows)
        rows = np.random.default_rng(0).choice(self.study.rows, count, replace=False).tolist()
        probes = TaskQueue(Task((range(row, row + 1), False), 1) for row in rows)
        for result in self.pool.run(probes):
            if not result.summary.failed:
                self.all_failed = False
                probes.remaining_rows = 0
        if self.all_failed:
            dataset.discard([result.shard for result in self.failed])  # the cause may lie outside the key
            reasons = sum((Counter(result.summary.failures) for result in self.failed), Counter[str]())
            raise EigentwinError(
                f"All of the first {self.solved} solves failed, so the run was stopped: "
                f"{'; '.join(reason for reason, _ in reasons.most_common(3))}. Fix the simulator or narrow "
                "the parameters' priors. The same command tries these rows again."
            )


def _solve_shard(
    directory: StorageDirectory, schema: pa.Schema, item: tuple[range, bool], study: Study, solve: Solve
) -> ShardResult:
    """Solve a range of rows for up to `SHARD_SECONDS`, and store them unless they are a probe."""
    started = time.perf_counter()
    rows, should_store = item
    x, seeds = study.settings.design.rows(study.space, rows.start, rows.stop)
    step = 1 if study.settings.simulator.demand().singly else len(rows)
    solved_count = 0
    parts = []
    while solved_count < len(rows) and not (solved_count and time.perf_counter() - started > SHARD_SECONDS):
        part = solve(x[solved_count : solved_count + step], seeds[solved_count : solved_count + step])
        if study.settings.store:
            part = Responses({n: v for n, v in part.items() if n in study.nominal}, part.status)
        parts.append(part)
        solved_count += step
    responses = concatenate_responses(parts, like=study.nominal)
    size = (
        write_shard(
            directory, schema, rows[:solved_count], (x[:solved_count], seeds[:solved_count]), responses
        )
        if should_store
        else 0
    )
    summary = ShardSummary(size, count_reasons(responses.status[~responses.ok]))
    return ShardResult(rows[:solved_count], rows[solved_count:], summary, time.perf_counter() - started)
