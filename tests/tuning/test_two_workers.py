"""The product's own networks on two Ray Train workers, beside one worker in this process."""

from contextlib import contextmanager, suppress

import numpy as np
import psutil
import pytest

from eigentwin.jobs.job import Job
from eigentwin.jobs.preparation import prepare_inputs
from eigentwin.jobs.stages.cases import build_training_problem
from eigentwin.jobs.stages.train import train as train_stage
from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training, train
from eigentwin.methods.classification.classifier_settings import NetworkSettings
from eigentwin.methods.classification.network_spec import NetworkSpec
from eigentwin.platform.method import Services
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.definition import Resources
from eigentwin.tuning import streaming
from eigentwin.tuning.trainer import RayTrainer

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("ray_session")]


def get_validation_losses(history):
    return np.array([epoch["validation_loss"] for epoch in history])


@pytest.mark.parametrize("channels", [None, 1], ids=["dnn from parquet", "cnn"])
def test_a_classifier_reaches_the_loss_of_one_worker(channels, tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    classes = rng.integers(3, size=(811, 1))
    peaks = np.exp(-(((np.arange(128) - 40 - 12 * classes) / 4) ** 2))
    arrays = np.float32(peaks + 0.5 * rng.normal(size=peaks.shape)), classes, np.ones((811, 1), np.float32)
    training = Training(
        NetworkSpec(
            NetworkSettings(layers=[32], filters=[8, 8], pooling=2, dropout=0),
            128,
            (3,),
            channel_count=channels,
        ),
        tuple(array[200:] for array in arrays),
        tuple(array[:200] for array in arrays),
        TrainingSettings(epochs=8, batch=33, learning_rate=0.005),
    )
    if not channels:
        monkeypatch.setattr(streaming, "STREAM_BYTES", 0)
    two = RayTrainer(StorageDirectory.from_location(tmp_path), Resources(train_workers=2))(training)
    single_worker = train(training)
    assert bool(list(tmp_path.rglob("*.parquet"))) == (not channels)
    assert single_worker.loss < np.log(3) / 3
    np.testing.assert_allclose(
        get_validation_losses(two.history), get_validation_losses(single_worker.history), rtol=0.01
    )


def test_the_flow_reaches_the_loss_of_one_worker_even_if_one_of_two_is_killed(make_python_study, tmp_path):
    source = """
        def simulate(p, rng):
            return {"y": [(p["a"] - 0.5) ** 2, p["a"] * p["b"]]}
    """
    method = {"kind": "updating", "emulate": False, "training": {"epochs": 6}}
    study = make_python_study(source, design={"samples": 600}, method=method, resources={"train_workers": 2})
    killed = []

    @contextmanager
    def kill_worker_on_progress(title, total):
        def advance(count):
            for child in psutil.Process().children(recursive=True) if title == "Training" else ():
                with suppress(psutil.NoSuchProcess):
                    if not killed and "".join(child.cmdline()).startswith("ray::RayTrainWorker"):
                        child.kill()
                        killed.append(child)

        yield advance

    job = Job(study, Workspace(tmp_path / "calm"))
    calm = train_stage(job, prepare_inputs(job))
    disturbed_job = Job(study, Workspace(tmp_path / "rough"), kill_worker_on_progress)
    disturbed = train_stage(disturbed_job, prepare_inputs(disturbed_job))
    assert killed
    assert (disturbed.key, disturbed.histories) == (calm.key, calm.histories)  # the key covers every weight

    single_worker_results = []
    services = Services(
        trainer=lambda training: single_worker_results.append(train(training)) or single_worker_results[-1]
    )
    study.settings.method.fit(build_training_problem(job, prepare_inputs(job))[0], services)
    single_worker = get_validation_losses(single_worker_results[-1].history)
    two = get_validation_losses(calm.histories[-1])
    assert single_worker[-1] < single_worker[0] - 0.2
    assert two.min() == pytest.approx(single_worker.min(), abs=0.02)
