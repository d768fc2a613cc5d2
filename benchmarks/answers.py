"""Prediction latency of a registered model through the command line, Python, `mlflow.pyfunc` and HTTP.

    python benchmarks/answers.py [STUDY ...]

Each interface gets 1 and then 10 measurements simulated from new prior samples. A study is run first, unless
EIGENTWIN_WORKSPACE has its results.
"""

import json
import os
import sys
import tempfile
from contextlib import closing
from functools import partial
from pathlib import Path

import numpy as np
from measuring import (
    EXECUTABLE,
    SEED,
    list_process_tree,
    measure_command,
    measure_command_median,
    measure_median_s,
    measure_memory_mb,
    print_command_result,
    print_timing,
)

import eigentwin

BATCH_SIZES = (1, 10)


def benchmark_command_line(study_name, version, example_path):
    command = [EXECUTABLE, "predict", version, example_path, "--json"]
    print_command_result(study_name, "batch of 1", "eigentwin predict", measure_command_median(command))
    if study_name == "blade":
        for option in ("--resimulate", "--refine"):
            result = measure_command([*command, option])
            print_command_result(study_name, "batch of 1", f"eigentwin predict {option}", result)


def benchmark_loaded_model(study_name, version):
    from serving import Server

    study = eigentwin.load_study(study_name)
    x = study.sample(max(BATCH_SIZES), seed=SEED)
    responses = study.solve(x, seed=SEED)
    measurements = study.measure(responses, seed=SEED)
    with (
        tempfile.TemporaryDirectory() as directory,
        closing(Server([EXECUTABLE, "serve", version])) as server,
    ):
        server.wait_until_ready()
        for batch_size in BATCH_SIZES:
            report = partial(print_timing, study_name, f"batch of {batch_size}")
            report("study.solve", measure_median_s(partial(study.solve, x[:batch_size])))
            batch_responses = responses.take(slice(batch_size))
            report("study.measure", measure_median_s(partial(study.measure, batch_responses)))

            batch = {name: values[:batch_size] for name, values in measurements.items()}
            batch_path = Path(directory) / f"{batch_size}.npz"
            np.savez(batch_path, **batch)
            for interface in ("model.predict", "mlflow.pyfunc"):
                command = [sys.executable, __file__, "--measure", interface, version, batch_path]
                result = measure_command(command)
                report(interface, float(result.stdout), result.peak_mb)

            body = json.dumps({"inputs": {name: values.tolist() for name, values in batch.items()}})
            latency_s = measure_median_s(partial(server.send_requests, body, 0))
            report("HTTP", latency_s, measure_memory_mb(list_process_tree(server.process.pid)))


def print_prediction_latency(interface, version, batch_path):
    """Print the seconds per prediction, without loading the model. This runs in a subprocess."""
    from eigentwin.platform.storage.workspace import Workspace
    from eigentwin.serving.predictor import find_model

    if interface == "mlflow.pyfunc":
        import mlflow.pyfunc

        model_directory, _ = find_model(version, Workspace())
        model = mlflow.pyfunc.load_model(str(model_directory.parents[1]))
    else:
        model = eigentwin.load_model(version)
    print(measure_median_s(partial(model.predict, dict(np.load(batch_path)))))


def main(study_names):
    with tempfile.TemporaryDirectory() as workspace:
        os.environ.setdefault("EIGENTWIN_WORKSPACE", workspace)
        for study_name in study_names:
            run_result = json.loads(measure_command([EXECUTABLE, "run", study_name, "--json"]).stdout)
            version = f"{run_result['model']}/{run_result['version']}"
            benchmark_command_line(study_name, version, run_result["example"])
            benchmark_loaded_model(study_name, version)


if __name__ == "__main__":
    os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
    if sys.argv[1:2] == ["--measure"]:
        print_prediction_latency(*sys.argv[2:])
    else:
        main(sys.argv[1:] or ("blade", "plate", "rotor", "column"))
