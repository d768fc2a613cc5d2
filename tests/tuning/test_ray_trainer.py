import os
import signal
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest
import ray
from polling import wait_until

from eigentwin.learning.training import train
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.study.definition import Resources
from eigentwin.tuning.trainer import RayTrainer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_session")]


def make_trainer(directory, steps, on_step=lambda: None, **resources):
    @contextmanager
    def progress(title, total):
        yield lambda count: (steps.append(count), on_step())

    return RayTrainer(
        StorageDirectory.from_location(directory), Resources(**resources), progress, checkpoint_s=0
    )


def assert_cores_are_freed():
    wait_until(lambda: ray.available_resources().get("CPU") == ray.cluster_resources()["CPU"], timeout_s=60)


def assert_same(trained, expected, tolerance):
    for name in ("epoch", "train_loss", "validation_loss"):
        actual_values, expected_values = (
            [epoch[name] for epoch in run.history] for run in (trained, expected)
        )
        np.testing.assert_allclose(actual_values, expected_values, rtol=tolerance)
    np.testing.assert_allclose(
        trained.weights["line.weight"], expected.weights["line.weight"], rtol=tolerance
    )


def test_two_workers_take_the_steps_of_one_and_a_killed_worker_is_replaced(
    make_regression_training, tmp_path
):
    training = make_regression_training(epochs=6)
    mark = tmp_path / "killed"

    def build():
        calls = iter(range(10**6))

        def crash_once(module, inputs):
            if module.training and next(calls) == 88 and not mark.exists():
                mark.touch()
                os.kill(os.getpid(), signal.SIGKILL)

        network = training.build()
        network.register_forward_pre_hook(crash_once)
        return network

    trained = make_trainer(tmp_path, steps := [], train_workers=2)(replace(training, build=build))
    assert mark.exists()
    assert sum(steps) == 6 and len(steps) <= 8  # it died in the last epoch, and did not start over
    assert_same(trained, train(training), 1e-4)


def test_ctrl_c_interrupts_and_the_next_call_resumes(make_regression_training, tmp_path):
    training = make_regression_training(epochs=25)
    handler = signal.getsignal(signal.SIGINT)
    steps = []
    with pytest.raises(KeyboardInterrupt):
        make_trainer(tmp_path, steps, lambda: len(steps) == 4 and os.kill(os.getpid(), signal.SIGINT))(
            training
        )
    assert signal.getsignal(signal.SIGINT) is handler
    assert_cores_are_freed()
    resumed = make_trainer(tmp_path, steps := [])
    assert_same(resumed(training), train(training), 1e-6)
    assert steps[0] > 2
    assert sum(steps) == 25
    # An interruption may also come between the last checkpoint and the stored model.
    assert_same(make_trainer(tmp_path, steps := [])(training), train(training), 1e-6)
    assert steps == []
    other = make_regression_training(epochs=2, seed=1)  # another training does not take up that checkpoint
    assert_same(make_trainer(tmp_path, [])(other), train(other), 1e-6)
    resumed.discard()
    assert not tmp_path.exists()


def test_workers_that_stood_by_in_vain_give_their_cores_back(tmp_path):
    assert_cores_are_freed()
    (unused := make_trainer(tmp_path, [])).start_workers()
    wait_until(lambda: ray.available_resources().get("CPU") != ray.cluster_resources()["CPU"], timeout_s=120)
    unused.close()
    assert_cores_are_freed()


def test_divergence_on_a_worker_is_one_message(make_regression_training, tmp_path):
    with pytest.raises(EigentwinError, match=r"^Training diverged"):
        make_trainer(tmp_path, [])(make_regression_training(epochs=3, optimiser="sgd", learning_rate=1e30))


def test_gpus_that_are_not_there_are_refused_and_not_waited_for(make_regression_training, tmp_path):
    with pytest.raises(InputError, match=r"resources\.gpu"):
        make_trainer(tmp_path, [], gpu=True, train_workers=30)(make_regression_training())
