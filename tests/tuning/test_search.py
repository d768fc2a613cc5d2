import math
import os
import signal
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from eigentwin.learning.settings import TrainingSettings
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.method import Range
from eigentwin.platform.settings import Settings
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.study.definition import Tuning
from eigentwin.tuning.trials import (
    Trial,
    TrialStore,
    apply_values,
    get_baseline_values,
    search_space,
    select_best_trial,
)


@pytest.fixture(scope="module")
def method():
    class Tunable(Settings):
        training: TrainingSettings = TrainingSettings(epochs=8, learning_rate=1e-4)
        widths: list[int] | None = None  # left to the method, and so in no range

        def search_space(self):
            return {
                "training.learning_rate": Range(loguniform=(1e-5, 0.1)),
                "widths": Range(choice=[[8], [4, 4]]),
            }

    return Tunable()


def make_study(method, space=None):
    return SimpleNamespace(method=method, tuning=Tuning(space=space or {}))


def make_search(method, objective):
    from eigentwin.tuning.search import Search

    return Search(method, method.search_space(), get_baseline_values(make_study(method)), objective)


def test_a_study_replaces_and_removes_ranges(method):
    settings = make_study(method, {"widths": None, "training.batch": {"integers": [16, 64]}})
    assert list(search_space(settings)) == ["training.learning_rate", "training.batch"]
    assert get_baseline_values(settings) == {"training.learning_rate": 1e-4, "training.batch": 64}


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"training.bach": {"integers": [2, 4]}}, "Did you mean 'training.batch'"),
        ({"training.batch": {"integers": [0, 4]}}, "tuning.space.training.batch: 0 cannot be used"),
        ({"training.batch": {"uniform": [2, 40]}}, "tuning.space.training.batch: .* cannot be used"),
        ({"training.decay": {"choice": ["step", "slow"]}}, "'slow' cannot be used"),
    ],
)
def test_an_impossible_range_is_refused(method, space, message):
    with pytest.raises(InputError, match=message):
        search_space(make_study(method, space))


@given(st.floats(1e-5, 0.1), st.sampled_from([[8], [4, 4]]))
def test_a_point_survives_the_settings(method, rate, widths):
    point = {"training.learning_rate": rate, "widths": widths}
    assert get_baseline_values(make_study(apply_values(method, point))) == point


def test_only_a_trial_that_ran_to_its_end_can_be_the_best():
    trials = [Trial(1, {}, "finished", 2.0, [], 0), Trial(2, {}, "stopped", 1.0, [], 0)]
    assert select_best_trial(trials).number == 1
    with pytest.raises(EigentwinError, match="It diverged"):
        select_best_trial([Trial(1, {}, "failed", None, [], 0, "It diverged.")])


@pytest.mark.slow
def test_an_interrupted_search_resumes_prunes_and_improves(
    ray_session, method, make_regression_training, tmp_path
):
    from eigentwin.tuning.search import run_search

    def objective(settings, services):
        schedule = settings.training
        return services.trainer(
            make_regression_training(epochs=schedule.epochs, learning_rate=schedule.learning_rate)
        ).loss

    task = make_search(method, objective)
    store = TrialStore(StorageDirectory.from_location(tmp_path))
    with pytest.raises(KeyboardInterrupt):
        run_search(task, store, 24, lambda trial: trial.number == 4 and os.kill(os.getpid(), signal.SIGINT))
    before = store.read_trials()
    assert 4 <= len(before) < 24
    run_search(task, store, 24, (ended := []).append)
    trials = store.read_trials()
    assert trials == before + ended
    assert [trial.number for trial in trials] == list(range(1, 25))
    assert len({trial.values["training.learning_rate"] for trial in trials}) == 24
    (first,) = [trial for trial in trials if trial.is_baseline]
    assert (first.values, first.state) == ({"training.learning_rate": 1e-4, "widths": None}, "finished")
    assert any(trial.state == "stopped" and len(trial.validation_losses) < 8 for trial in trials)
    assert select_best_trial(trials).loss < 0.02 < 1 < first.loss  # the noise variance is 0.01


@pytest.mark.slow
def test_a_crashing_search_is_never_finished_but_a_diverging_trial_counts(ray_session, method, tmp_path):
    from eigentwin.tuning.search import run_search

    def objective(settings, services):
        return math.nan if settings.training.learning_rate == 1e-4 else 1 / 0

    with pytest.raises(EigentwinError, match=r"1 of 2 trials crashed.*division by zero"):
        run_search(
            make_search(method, objective),
            TrialStore(StorageDirectory.from_location(tmp_path)),
            2,
            lambda trial: None,
        )
    assert [trial.state for trial in TrialStore(StorageDirectory.from_location(tmp_path)).read_trials()] == [
        "failed"
    ]

    def reject(settings, services):
        raise InputError("tuning.space: not that key.")

    with pytest.raises(InputError, match="not that key"):
        run_search(
            make_search(method, reject),
            TrialStore(StorageDirectory.from_location(tmp_path)),
            500,
            lambda trial: None,
        )
    assert len(TrialStore(StorageDirectory.from_location(tmp_path)).read_trials()) == 1
