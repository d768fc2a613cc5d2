"""Peak memory of training on data of growing size, streamed and in memory: python benchmarks/memory.py

Each figure is the peak anonymous memory of a new process, which excludes pages backed by the data's files.
It is read from /proc, so this needs Linux. The last column is a digest of the trained weights.
"""

import argparse
import hashlib
import json
import multiprocessing
import re
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from eigentwin import load_study
from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import build_training_problem
from eigentwin.jobs.stages.simulate import simulate
from eigentwin.platform.method import Services
from eigentwin.platform.storage import spill
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.workspace import Workspace

READING_COUNT = 512
POLL_INTERVAL_S = 0.01
SIMULATOR_SOURCE = f"""
import numpy as np
WAVES = np.sin(np.outer(np.arange(1, 13), np.linspace(0, 3, {READING_COUNT})))
def simulate(parameters, rng):
    return {{"y": np.tanh(np.column_stack(list(parameters.values())) @ WAVES / 3)}}
"""


def create_job(directory, row_count):
    (directory / "model.py").write_text(SIMULATOR_SOURCE)
    study = {
        "simulator": {"kind": "python", "function": "model.py:simulate", "batched": True},
        "parameters": {f"p{index}": {"uniform": [-1, 1]} for index in range(12)},
        "design": {"samples": row_count},
        "measurement": {"kind": "vector", "noise": 0.01},
        "method": {"kind": "updating", "training": {"epochs": 1, "batch": 2048}},
    }
    (directory / "study.yaml").write_text(json.dumps(study))
    return Job(load_study(directory / "study.yaml"), Workspace(directory / "workspace"))


def simulate_dataset(directory, row_count):
    simulate(create_job(directory, row_count))


def fit_updating(directory, row_count):
    """Fit an updating model from the stored data set, doing the driver's and the worker's parts."""
    from eigentwin.learning.training import train
    from eigentwin.tuning.streaming import stream_if_large

    job = create_job(directory, row_count)
    results = []

    def train_in_process(training):
        results.append(
            train(stream_if_large(training, StorageDirectory.from_location(directory / "streamed")))
        )
        return results[-1]

    problem, _ = build_training_problem(job, prepare_inputs(job))
    job.study.settings.method.fit(problem, Services(trainer=train_in_process))
    return results[-1]


def train_dense(directory, row_count):
    """Train the classifier's dense network as a worker does, on 4 kB a row."""
    from eigentwin.learning.settings import TrainingSettings
    from eigentwin.learning.training import Training, train
    from eigentwin.methods.classification.classifier_settings import NetworkSettings
    from eigentwin.methods.classification.network_spec import NetworkSpec
    from eigentwin.tuning.streaming import stream_if_large

    rng = np.random.default_rng(0)
    feature_count = 2 * READING_COUNT
    features = spill.concatenate(
        rng.random((1000, feature_count), np.float32) - 0.5 for _ in range(row_count // 1000)
    )
    labels = (features[:, :1] > 0).astype(int)
    weights = np.ones((len(features), 1), np.float32)
    arrays = (features, labels, weights)
    validation_count = 2000
    training = Training(
        build=NetworkSpec(NetworkSettings(layers=[16]), feature_count, (2,)),
        train=tuple(array[validation_count:] for array in arrays),
        validation=tuple(array[:validation_count] for array in arrays),
        schedule=TrainingSettings(epochs=1, batch=1024),
    )
    return train(stream_if_large(training, StorageDirectory.from_location(directory / "streamed")))


def read_anonymous_bytes():
    status = Path("/proc/self/status").read_text()
    return 1024 * int(re.search(r"RssAnon:\s*(\d+)", status)[1])


def measure_workload(workload, directory, row_count, in_memory):
    """Return the peak anonymous memory in MB, the CPU seconds, and a digest of the trained weights."""
    from eigentwin.tuning import streaming

    if in_memory:
        spill.MEMORY_BYTES = 2**62
        streaming.STREAM_BYTES = 2**62
    peak_bytes = 0

    def poll_memory():
        nonlocal peak_bytes
        while True:
            peak_bytes = max(peak_bytes, read_anonymous_bytes())
            time.sleep(POLL_INTERVAL_S)

    threading.Thread(target=poll_memory, daemon=True).start()
    start_time = time.process_time()
    trained = workload(directory, row_count)
    cpu_s = time.process_time() - start_time
    weight_bytes = b"".join(tensor.numpy().tobytes() for tensor in trained.weights.values())
    return peak_bytes / 1e6, cpu_s, hashlib.sha256(weight_bytes).hexdigest()[:8]


def run_in_subprocess(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[150_000, 450_000])
    row_counts = sorted(parser.parse_args().rows)
    configurations = [(row_count, False) for row_count in row_counts] + [(row_counts[-1], True)]
    print(f"{'':14}{'rows':>10}{'data, MB':>10}{'':>11}{'peak, MB':>10}{'CPU, s':>8}  weights")
    with tempfile.TemporaryDirectory() as directory:
        run_in_subprocess(simulate_dataset, Path(directory), row_counts[-1])
        for workload in (fit_updating, train_dense):
            for row_count, in_memory in configurations:
                peak_mb, cpu_s, digest = run_in_subprocess(
                    measure_workload, workload, Path(directory), row_count, in_memory
                )
                mode = "in memory" if in_memory else "streamed"
                data_mb = row_count * READING_COUNT * 8 / 1e6
                print(
                    f"{workload.__name__:14}{row_count:10,}{data_mb:10,.0f}{mode:>11}"
                    f"{peak_mb:10,.0f}{cpu_s:8.1f}  {digest}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
