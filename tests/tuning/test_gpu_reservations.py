"""A Ray that advertises a GPU which torch cannot use, as with a CPU build or an outdated driver."""

import os
import subprocess
import sys

import cloudpickle
import pytest
import torch

SCRIPT = """
import pickle, sys
from functools import partial

import pytest, ray

from eigentwin.actors.connection import connect
from eigentwin.jobs.stages.task_services import build_task_services
from eigentwin.learning.training import train
from eigentwin.platform.errors import InputError
from eigentwin.tuning.gpus import MAX_TASKS_PER_GPU, get_gpu_fraction

ray.init = partial(ray.init, num_gpus=1)
connect()
training = pickle.load(sys.stdin.buffer)
task_count = min(ray.cluster_resources()["CPU"], MAX_TASKS_PER_GPU)
assert get_gpu_fraction("auto") == pytest.approx(1 / task_count, abs=1e-4)
assert get_gpu_fraction(False) == 0


def run_fold(trainer, training):
    from eigentwin.learning import devices

    devices.MIN_CPU_SECONDS = 0
    return len(ray.get_gpu_ids()), trainer(training).history


def map_fold(policy):
    services = build_task_services(policy)
    return next(services.map(partial(run_fold, services.trainer), [training]))


assert map_fold("auto") == (1, train(training).history)
with pytest.raises(InputError, match="resources.gpu is true, but torch"):
    map_fold(True)
"""


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is present")
def test_folds_share_a_gpu_and_auto_falls_back_to_the_cpu(make_regression_training):
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    training = cloudpickle.dumps(make_regression_training(epochs=2))
    result = subprocess.run(
        [sys.executable, "-c", SCRIPT], input=training, env=environment, capture_output=True
    )
    assert result.returncode == 0, result.stderr.decode()
