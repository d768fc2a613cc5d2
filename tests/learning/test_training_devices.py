"""The choice of the device and the graphed step. Only the last tests need a GPU."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from eigentwin.learning import devices, training
from eigentwin.learning.batches import BatchLoader
from eigentwin.learning.context import LocalContext
from eigentwin.learning.graphs import WARM_UP_STEPS, CudaRecorder, GraphedStep
from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import Training, train
from eigentwin.methods.classification.classifier_settings import NetworkSettings
from eigentwin.methods.classification.network_spec import NetworkSpec
from eigentwin.methods.updating.flows import DefaultFlow
from eigentwin.methods.updating.options import Network
from eigentwin.methods.updating.paper_flow import PaperFlow
from eigentwin.platform.errors import EigentwinError, InputError

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
needs_no_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU is present")
NETWORK_NAMES = ["cinn", "spline flow", "cnn", "dense"]


def make_training(name, row_count=50, **schedule):
    """The product's networks at small size. 50 rows give batches of 16 and 17."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((row_count, 24), np.float32)
    if name in ("cnn", "dense"):
        settings = NetworkSettings(layers=[8], filters=[4, 4], kernel=3, pooling=2)
        build = NetworkSpec(settings, 24, (2,), 2, 2 if name == "cnn" else None)
        arrays = x, (x[:, :1] > 0).astype(int), np.full((row_count, 2), 0.5, np.float32)
    else:
        paper_flow = partial(PaperFlow, 3, np.arange(24).reshape(4, 6))
        build = paper_flow if name == "cinn" else partial(DefaultFlow, 3, 24, Network(couplings=2))
        arrays = x[:, :3] + rng.standard_normal((row_count, 3), np.float32), x
    return Training(build, arrays, arrays, TrainingSettings(**{"epochs": 1, "batch": 16} | schedule))


class ReplayRecorder:
    """Replays by calling the captured function, which then sees only the graph's static inputs."""

    def __init__(self, is_capturable=True):
        self.is_capturable = is_capturable
        self.capture_count = 0

    def run_eagerly(self, function):
        function()
        return self.is_capturable

    def capture(self, function):
        self.capture_count += 1
        return function


class ScalarReadCounter(TorchDispatchMode):
    """Counts the reads of a tensor's value into Python, each of which would synchronise a GPU."""

    count = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        self.count += function is torch.ops.aten._local_scalar_dense.default
        return function(*args, **kwargs or {})


@pytest.mark.parametrize(
    ("name", "optimiser"), [("cinn", "adagrad"), ("spline flow", "adamw"), ("cnn", "sgd")]
)
def test_an_epoch_reads_only_its_two_losses_from_the_device(name, optimiser):
    loop = training._TrainingLoop(make_training(name, optimiser=optimiser), LocalContext(), False)
    with ScalarReadCounter() as counter:
        loop.run_epoch(loop.build_step())
    assert counter.count == 2


@pytest.mark.parametrize(("is_capturable", "capture_count"), [(True, 2), (False, 0)])
def test_graphed_steps_equal_eager_steps(monkeypatch, is_capturable, capture_count):
    problem = make_training("dense", epochs=2 + WARM_UP_STEPS)
    expected = train(problem)
    recorder = ReplayRecorder(is_capturable)
    monkeypatch.setattr(training._TrainingLoop, "build_step", lambda loop: GraphedStep(loop._step, recorder))
    assert train(problem).history == expected.history
    assert recorder.capture_count == capture_count


def test_data_within_one_window_is_loaded_once():
    class CountingRows:
        shape = (100,)
        dtype = np.dtype(int)
        read_count = 0

        def __getitem__(self, rows):
            self.read_count += 1
            return np.arange(100)[rows]

    rows = CountingRows()
    loader = BatchLoader([rows], torch.device("cpu"))
    for seed in range(3):
        assert len(list(loader.iter_shuffled(range(100), 7, np.random.default_rng(seed)))) == 7
    assert rows.read_count == 1


@pytest.mark.parametrize(
    ("policy", "cpu_seconds", "obstacle", "expected"),
    [
        ("auto", 100, "", "cuda"),
        ("auto", 1, "", "cpu"),
        ("auto", 100, "no driver", "cpu"),
        (True, 1, "", "cuda"),
        (False, 100, "", "cpu"),
    ],
)
def test_the_policy_selects_the_device(monkeypatch, policy, cpu_seconds, obstacle, expected):
    monkeypatch.setattr(devices, "find_gpu_obstacle", lambda required_bytes: obstacle)
    assert devices.select_device(policy, LocalContext(), lambda: cpu_seconds).type == expected


def test_all_workers_use_the_cpu_if_one_has_no_gpu(monkeypatch):
    monkeypatch.setattr(devices, "find_gpu_obstacle", lambda required_bytes: "")
    context = LocalContext()
    context.all_reduce_mean = lambda value: value / 2
    assert devices.select_device("auto", context, lambda: 100).type == "cpu"
    with pytest.raises(InputError, match="another worker"):
        devices.select_device(True, context, lambda: 100)


@needs_no_gpu
def test_a_cuda_build_without_a_gpu_is_not_trusted(monkeypatch):
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    monkeypatch.setattr(devices, "MIN_CPU_SECONDS", 0)
    problem = make_training("cnn")
    assert train(problem, LocalContext("auto")).history == train(problem).history
    with pytest.raises(InputError, match=r"resources\.gpu is true, but torch .* cannot run on a GPU"):
        train(problem, LocalContext(True))


def test_auto_restarts_on_the_cpu_when_gpu_memory_runs_out(monkeypatch):
    def select_device(policy, context, estimate_seconds):
        if policy:
            raise torch.OutOfMemoryError
        return torch.device("cpu")

    monkeypatch.setattr(training, "select_device", select_device)
    problem = make_training("dense")
    assert train(problem, LocalContext("auto")).history == train(problem).history
    with pytest.raises(EigentwinError, match="out of GPU memory at a batch of 16"):
        train(problem, LocalContext(True))


def test_auto_restarts_on_the_cpu_after_a_cuda_error_and_true_does_not(monkeypatch):
    def select_device(policy, context, estimate_seconds):
        if policy:
            raise RuntimeError("CUDA error: launch failure")
        return torch.device("cpu")

    problem = make_training("dense")
    expected = train(problem)
    monkeypatch.setattr(training, "select_device", select_device)
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: None)
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda seed: None)
    assert train(problem, LocalContext("auto")).history == expected.history
    with pytest.raises(RuntimeError, match="launch failure"):
        train(problem, LocalContext(True))


def test_the_estimate_counts_a_convolution_at_every_position():
    convolution = torch.nn.Conv1d(2, 5, 3)
    short, long = (devices.estimate_step_seconds(convolution, [torch.ones(1, 2, n)], 64) for n in (12, 1012))
    assert (long - short) * devices.CPU_FLOPS == pytest.approx(6 * 64 * 1000 * 2 * 5 * 3)


@needs_gpu
@pytest.mark.parametrize("optimiser", ["adamw", "adagrad", "sgd"])
@pytest.mark.parametrize("name", NETWORK_NAMES)
def test_cuda_graphs_follow_the_cpu(monkeypatch, name, optimiser):
    captures = []
    capture = CudaRecorder.capture
    monkeypatch.setattr(CudaRecorder, "capture", lambda *args: captures.append(1) or capture(*args))
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    problem = make_training(name, epochs=12, optimiser=optimiser, learning_rate=2e-3, clip=0.5)
    on_gpu = train(problem, LocalContext(True))
    assert len(captures) == 2
    for actual, expected in zip(on_gpu.history, train(problem).history, strict=True):
        assert actual == pytest.approx(expected, rel=5e-3)
    assert all(weight.is_cpu for weight in on_gpu.weights.values())


@needs_gpu
def test_a_network_that_synchronises_is_not_captured():
    class Synchronising(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x)[:, 0] ** 2 / x.abs().max().item()

    problem = make_training("dense", epochs=6)
    problem = replace(problem, build=partial(Synchronising, 24, 1), train=problem.train[:1])
    problem = replace(problem, validation=problem.train)
    assert train(problem, LocalContext(True)).loss == pytest.approx(train(problem).loss, rel=1e-3)
