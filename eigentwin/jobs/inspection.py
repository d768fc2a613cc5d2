"""Checking a study, and what solving it will cost, without Ray."""

import time
from functools import partial
from typing import Any

import numpy as np

from eigentwin.jobs.stages.cases import check
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.watchdog import Watchdog
from eigentwin.tuning.trials import search_space

TIMING_S = 0.25
"""Batches of prior draws are solved, each twice the last, until one takes this long."""
TIMING_ROWS = 1024


def inspect(study: Study) -> dict[str, Any]:
    """Return the nominal model, and estimates for the solves. `disk_bytes` is before compression."""
    from joblib import cpu_count

    search_space(study.settings)
    check(study)
    seconds, failed_fraction = _measure_solve_time(study)
    demand = study.settings.simulator.demand()
    actors = study.settings.resources.actors or max(1, cpu_count() // demand.cores)
    actors = min(actors, demand.at_once or actors)
    row_bytes = study.space.nominal.nbytes + sum(values[0].nbytes for values in study.nominal.values())
    return {
        "name": study.name,
        "parameters": study.parameters,
        "nominal": study.simulator.summary(study.nominal),
        "responses": {name: list(values.shape[1:]) for name, values in study.nominal.items()},
        "readings": len(study.instrument.labels),
        "rows": study.rows,
        "estimate": {
            "solve_s": seconds,
            "actors": actors,
            "simulate_s": seconds * study.rows / actors,
            "disk_bytes": (row_bytes + study.simulator.kept_bytes) * study.rows,
            "failed_share": failed_fraction,
        },
    }


def _measure_solve_time(study: Study) -> tuple[float, float]:
    """Return the seconds of one solve and the fraction that failed. A slow solver is not run again."""
    if study.slow or study.simulator.solve_s is not None:
        return study.nominal_s, 0.0
    solvable = study.settings.simulator.solvable
    rows = 1
    with Watchdog(study) as watchdog:
        if study.settings.simulator.external:  # imports and compilation are not timed
            watchdog.call(partial(_measure_batch_time, x=study.space.nominal[None]), "the nominal parameters")
        while True:
            x = study.sample(rows) if solvable else study.settings.design.rows(study.space, 0, rows)[0]
            # One row's time limit suffices: half as many rows took less than TIMING_S.
            seconds, failed_fraction = watchdog.call(partial(_measure_batch_time, x=x), "prior draws")
            if seconds >= TIMING_S or 2 * rows > min(TIMING_ROWS, study.rows):
                return seconds / rows, failed_fraction
            rows *= 2


def _measure_batch_time(study: Study, x: np.ndarray) -> tuple[float, float]:
    """Return the seconds that solving `x` (rows, parameters) takes, and the fraction that failed."""
    start_time = time.perf_counter()
    responses = study.solve(x)
    return time.perf_counter() - start_time, float(1 - responses.ok.mean())
