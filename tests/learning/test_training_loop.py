from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from eigentwin.learning.context import LocalContext
from eigentwin.learning.optimiser import Optimiser
from eigentwin.learning.settings import TrainingSettings
from eigentwin.learning.training import TrainingResult, train
from eigentwin.platform.errors import EigentwinError


class Interrupted(LocalContext):
    """Stops after one epoch's checkpoint, and resumes from it."""

    def __init__(self, directory, stop_at=None):
        super().__init__()
        self.directory = directory
        self.stop_at = stop_at
        self.epochs = []

    @contextmanager
    def open_checkpoint(self):
        yield self.directory if any(self.directory.iterdir()) else None

    def report(self, epoch, save, last):
        self.epochs.append((epoch["epoch"], last))
        save(self.directory)
        if epoch["epoch"] == self.stop_at:
            raise KeyboardInterrupt


@pytest.mark.parametrize(("optimiser", "rate"), [("adamw", 0.05), ("adagrad", 0.5), ("sgd", 0.02)])
def test_a_linear_network_reaches_the_least_squares_solution(make_regression_training, optimiser, rate):
    training = make_regression_training(epochs=30, optimiser=optimiser, learning_rate=rate)
    exact = np.linalg.lstsq(*training.train)[0]
    np.testing.assert_allclose(train(training).weights["line.weight"][0], exact, atol=0.01)


@pytest.mark.parametrize("optimiser", ["adamw", "adagrad", "sgd"])
def test_a_resumed_training_is_the_uninterrupted_one(make_regression_training, tmp_path, optimiser):
    training = make_regression_training(epochs=6, optimiser=optimiser, dropout=0.1)
    with pytest.raises(KeyboardInterrupt):
        train(training, Interrupted(tmp_path, stop_at=3))
    resumed = train(training, context := Interrupted(tmp_path))
    whole = train(training)
    assert context.epochs == [(4, False), (5, False), (6, True)]
    assert resumed.history == whole.history == TrainingResult.load(tmp_path).history
    assert torch.equal(resumed.weights["line.weight"], whole.weights["line.weight"])


def test_training_stops_early_and_keeps_the_best_weights(make_regression_training):
    training = make_regression_training(epochs=50, patience=3)
    x, y = training.validation
    trained = train(replace(training, validation=(x, 0.3 * y)))
    losses = [epoch["validation_loss"] for epoch in trained.history]
    assert len(losses) == np.argmin(losses) + 1 + 3 < 50
    best_weight = trained.weights["line.weight"][0].numpy()
    assert np.mean((x @ best_weight - 0.3 * y) ** 2) == pytest.approx(trained.loss, rel=1e-5)


def test_each_epoch_reads_one_copy_of_the_rows_whole(make_regression_training):
    row_ids = []

    class Spy(torch.nn.Linear):
        def forward(self, x):
            if self.training:
                row_ids.extend(x[:, 0].tolist())
            return super().forward(x)[:, 0] ** 2

    rows = np.arange(300, dtype=np.float32)[:, None]
    training = make_regression_training(epochs=4)
    train(replace(training, build=lambda: Spy(1, 1), train=(rows,), validation=(rows,), copies=3))
    for epoch, copy in enumerate([0, 1, 2, 0]):
        assert sorted(row_ids[100 * epoch : 100 * epoch + 100]) == list(range(100 * copy, 100 * copy + 100))


def test_divergence_names_the_remedy(make_regression_training):
    with pytest.raises(EigentwinError, match="learning_rate"):
        train(make_regression_training(epochs=3, optimiser="sgd", learning_rate=1e30))


@pytest.mark.parametrize(
    ("name", "reference_class"),
    [
        ("adamw", torch.optim.AdamW),
        ("adagrad", torch.optim.Adagrad),
        ("sgd", partial(torch.optim.SGD, momentum=0.9)),
    ],
)
def test_the_optimiser_takes_the_steps_of_torchs_classes(name, reference_class):
    torch.manual_seed(0)
    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 2), torch.nn.Tanh(), torch.nn.Linear(3, 2))
    reference_network = deepcopy(network.to(memory_format=torch.channels_last))
    x = torch.randn(5, 2, 4, 4)
    optimiser = Optimiser(
        network, TrainingSettings(optimiser=name, weight_decay=0.1, learning_rate=0.05, clip=0.3)
    )
    reference = reference_class(reference_network.parameters(), 0.05, weight_decay=0.1)
    for _ in range(10):
        optimiser.step(network(x).square().mean())
        reference.zero_grad()
        reference_network(x).square().mean().backward()
        torch.nn.utils.clip_grad_norm_(reference_network.parameters(), 0.3)
        reference.step()
    torch.testing.assert_close(network.state_dict(), reference_network.state_dict())


@pytest.mark.parametrize("name", ["adamw", "adagrad", "sgd"])
def test_a_non_finite_gradient_changes_nothing(name):
    network = torch.nn.Linear(2, 1)
    expected = deepcopy(network.state_dict())
    optimiser = Optimiser(network, TrainingSettings(optimiser=name))
    optimiser.step(network(torch.tensor([1.0, torch.nan])).sum())
    torch.testing.assert_close(network.state_dict(), expected, rtol=0, atol=0)
    assert not any(tensor.any() for tensor in optimiser.state.values())
