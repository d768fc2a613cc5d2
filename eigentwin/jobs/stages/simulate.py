"""The simulate stage: solve the rows of the study's design that are not stored yet."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from eigentwin.jobs.job import Job
from eigentwin.platform.storage.dataset import Dataset
from eigentwin.platform.storage.lock import acquire_lock


@dataclass(frozen=True)
class SimulationResult:
    dataset: Dataset
    solved: int
    """The rows that this call computed."""

    def summarise(self) -> dict[str, Any]:
        failures = self.dataset.count_failures()
        return {
            "dataset": self.dataset.uri,
            "rows": self.dataset.rows,
            "failed": sum(failures.values()),
            "solved": self.solved,
            "failures": failures,
        }


def simulate(job: Job, before_solving: Callable[[], object] = lambda: None) -> SimulationResult:
    """Return the study's complete data set. With no row missing, neither Ray nor the simulator is started.

    `before_solving` is called only if rows are missing, and may reject the study.
    """
    study = job.study
    workspace = job.workspace
    dataset = Dataset(study, workspace.storage)
    with acquire_lock(dataset.family, workspace.create_directory("locks")) as check_lock:
        if not (gaps := dataset.find_missing_rows()):
            return SimulationResult(dataset, 0)
        before_solving()
        study.nominal, study.instrument  # noqa: B018  # bad input is rejected before Ray starts
        from eigentwin.actors.nodes import check_storage
        from eigentwin.actors.shards import fill

        check_storage(workspace)
        with job.progress("Solving", sum(map(len, gaps))) as advance:

            def report_solved(row_count: int) -> None:
                check_lock()
                advance(row_count)

            return SimulationResult(dataset, fill(study, dataset, gaps, report_solved))
