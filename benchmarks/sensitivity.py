"""Sobol' indices of every output of a study, beside SALib's loop over the outputs.

    python benchmarks/sensitivity.py [STUDY] [WORKSPACE]

The solves (79,360 for blade-paper, 2 GB) go to a temporary workspace unless one is given. The analysis runs
single-threaded in a subprocess, so its time and peak memory exclude the solves.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from eigentwin import load_study
from eigentwin.jobs.job import Job
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.methods.sensitivity.result import Analysis
from eigentwin.methods.sensitivity.streaming import analyse_dataset, build_saltelli_study
from eigentwin.platform.storage.workspace import Workspace

COMPARED_OUTPUT_COUNT = 40
SALIB_KEYS = {"first": "S1", "first_margin": "S1_conf", "total": "ST", "total_margin": "ST_conf"}


def measure_analysis(name: str, workspace: str, directory: str) -> None:
    study = build_saltelli_study(load_study(name))
    dataset = simulate(Job(study, Workspace(workspace))).dataset
    start_cpu_s = time.process_time()
    start_wall_s = time.perf_counter()
    result = analyse_dataset(study, dataset, Path(directory))
    result.save(Path(directory))
    _ = result.selected
    status = Path("/proc/self/status").read_text()
    peak_bytes = int(status.split("VmHWM:")[1].split()[0]) * 1024
    print(json.dumps([time.process_time() - start_cpu_s, time.perf_counter() - start_wall_s, peak_bytes]))


def main(name: str = "blade-paper", workspace: str | None = None) -> None:
    from SALib.analyze import sobol

    study = build_saltelli_study(load_study(name))
    settings = study.settings.sensitivity
    parameter_count = len(study.parameters)
    with tempfile.TemporaryDirectory() as directory:
        workspace = workspace or directory
        start_time = time.perf_counter()
        simulated = simulate(Job(study, Workspace(workspace)))
        simulate_s = time.perf_counter() - start_time
        print(f"{simulated.solved:,} of {study.rows:,} rows solved in {simulate_s:.0f} s")
        environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
        command = [sys.executable, __file__, "--measure", name, workspace, directory]
        cpu_s, wall_s, peak_bytes = json.loads(subprocess.check_output(command, env=environment))
        result = Analysis.load(Path(directory), settings)

        varying = np.flatnonzero(result.varying)
        compared_outputs = np.random.default_rng(0).choice(
            varying, min(COMPARED_OUTPUT_COUNT, len(varying)), replace=False
        )
        batches = []
        for rows, _, responses in simulated.dataset.iter_batches():
            outputs = np.hstack([values.reshape(len(rows), -1) for values in responses.values()])
            batches.append(outputs[:, compared_outputs])
    blocks = np.concatenate(batches, dtype=float).reshape(-1, parameter_count + 2, len(compared_outputs))
    y = blocks[np.isfinite(blocks).all(axis=(1, 2))].reshape(-1, len(compared_outputs))
    problem = {"num_vars": parameter_count, "names": study.parameters}
    start_time = time.process_time()
    error = 0.0
    for row, output in zip(compared_outputs, np.array(y.T, order="C"), strict=True):
        expected = sobol.analyze(problem, output, False, settings.resamples, seed=settings.seed)
        for attribute, salib_key in SALIB_KEYS.items():
            error = max(error, abs(getattr(result.indices, attribute)[row] - expected[salib_key]).max())
    salib_cpu_s = (time.process_time() - start_time) / len(compared_outputs) * len(varying)

    print(result.build_sections(figures=False)[0].text)
    print(
        f"eigentwin, from Parquet to the selection  {cpu_s:6.1f} CPU s ({wall_s:.1f} s), "
        f"peak {peak_bytes / 1e6:.0f} MB"
    )
    print(
        f"SALib, {len(varying):,} varying outputs in memory     {salib_cpu_s:6.1f} CPU s, "
        f"scaled from {len(compared_outputs)}"
    )
    print(f"{salib_cpu_s / cpu_s:.0f} times faster; largest difference of an index or a margin {error:.1e}")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--measure"]:
        measure_analysis(*sys.argv[2:])
    else:
        main(*sys.argv[1:])
