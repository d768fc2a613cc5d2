"""Each study's stages as commands, and its whole run from Python, at two sizes a factor of ten apart.

    python benchmarks/stages.py [STUDY ...]

The run from Python uses another design seed. It is compared with two lower bounds: the time of its solves,
and that of its training's matrix products. The full-size commands store their results in
EIGENTWIN_WORKSPACE, which must be empty.
"""

import json
import os
import sys
import tempfile
import time
from unittest.mock import patch

import psutil
from measuring import EXECUTABLE, SEED, measure_command, measure_median_s, print_command_result, print_timing

SMALL_OVERRIDES = {
    "blade": {"design.samples": 3000},
    "plate": {"simulator.element_size_m": 0.027, "method.points": [150, 300, 480]},  # a tenth of the nodes
    "rotor": {  # a fifth of the rows: fewer cannot be split
        "parameters.radius": {"values": [0.105, 0.165, 0.225]},
        "parameters.load": {"values": [0, 12000, 20000], "nominal": 0},
        "parameters.angle": {"values": [0, 90]},
    },
    "column": {"design.samples": 240},
}
STAGES = ("inspect", "simulate", "train", "evaluate", "run", "retrain")
OPTIONAL_STAGES = {"sensitivity": ("sensitivity.samples", (64, 512)), "tune": ("tuning.trials", (2, 20))}
"""The setting that gives each optional stage's size, and the values to time."""
MATRIX_SIZE = 1024
"""Products of matrices of this size reach one core's peak rate."""


def benchmark_commands(study_name, size, overrides):
    with tempfile.TemporaryDirectory() as workspace:
        options = [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
        if overrides:
            options += ["--workspace", workspace]
        for stage in STAGES:
            result = measure_command([EXECUTABLE, stage, study_name, *options])
            print_command_result(study_name, size, f"eigentwin {stage}", result)
        if study_name == "blade" and size == "small":
            benchmark_optional_stages(study_name, size, options)


def benchmark_optional_stages(study_name, size, options):
    for stage, (key, counts) in OPTIONAL_STAGES.items():
        block_name = key.partition(".")[0]
        for count in counts:
            # A seed for each count keeps the larger run from resuming the smaller one.
            stage_options = [f"--set={key}={count}", f"--set={block_name}.seed={SEED + count}"]
            result = measure_command([EXECUTABLE, stage, study_name, *options, *stage_options])
            print_command_result(study_name, size, f"eigentwin {stage}, {count}", result)


def benchmark_python_run(study_name, size, overrides):
    overrides_json = json.dumps(overrides | {"design.seed": SEED})
    result = measure_command([sys.executable, __file__, "--run", study_name, overrides_json])
    run_s, solves_s, products_s = json.loads(result.stdout.splitlines()[-1])
    print_timing(study_name, size, "eigentwin.run", run_s, result.peak_mb)
    print_timing(study_name, size, "  its solves, without Ray", solves_s)
    print_timing(study_name, size, "  its training's matrix products", products_s)


def print_run_times(study_name, overrides_json):
    """Print the seconds from process start to the end of the run, and the two lower bounds, as JSON."""
    import eigentwin
    from eigentwin.tuning.trainer import RayTrainer

    recorded_trainings = []
    train = RayTrainer.__call__

    def train_and_record(trainer, training):
        trained = train(trainer, training)
        recorded_trainings.append((training, trained))
        return trained

    study = eigentwin.load_study(study_name, json.loads(overrides_json))
    with tempfile.TemporaryDirectory() as workspace, patch.object(RayTrainer, "__call__", train_and_record):
        eigentwin.run(study, workspace=workspace)
        run_s = time.time() - psutil.Process().create_time()
    solves_s = estimate_solves_s(study)
    products_s = sum(estimate_products_s(training, trained) for training, trained in recorded_trainings)
    print(json.dumps([run_s, solves_s, products_s]))


def estimate_solves_s(study):
    """Time a twentieth of the design's rows on one core, and scale that to all rows on all cores."""
    from threadpoolctl import threadpool_limits

    x, _ = study.settings.design.rows(study.space, 0, study.rows)
    stride = min(20, study.rows // 4)
    x = x[::stride]
    with threadpool_limits(1):
        start_time = time.perf_counter()
        study.solve(x)
    row_s = (time.perf_counter() - start_time) / len(x)
    return row_s * study.rows / len(os.sched_getaffinity(0))


def estimate_products_s(training, trained):
    """Return the time of all training steps' matrix products at one core's peak floating-point rate."""
    import torch
    from torch.utils.flop_counter import FlopCounterMode

    torch.set_num_threads(1)
    batch = [torch.from_numpy(array[:64].copy()) for array in training.train]
    with FlopCounterMode(display=False) as counter:
        training.build()(*batch).sum().backward()
    flops_per_row = counter.get_total_flops() / len(batch[0])
    row_count = len(trained.history) * training.train[0].shape[0] / training.copies
    matrix = torch.rand(MATRIX_SIZE, MATRIX_SIZE)
    flops_per_s = 2 * MATRIX_SIZE**3 / measure_median_s(lambda: matrix @ matrix)
    return flops_per_row * row_count / flops_per_s


def main(study_names):
    with tempfile.TemporaryDirectory() as workspace:
        os.environ.setdefault("EIGENTWIN_WORKSPACE", workspace)
        for study_name in study_names:
            for size, overrides in (("small", SMALL_OVERRIDES[study_name]), ("full size", {})):
                benchmark_commands(study_name, size, overrides)
                benchmark_python_run(study_name, size, overrides)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        print_run_times(*sys.argv[2:])
    else:
        main(sys.argv[1:] or SMALL_OVERRIDES)
