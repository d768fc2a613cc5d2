import numpy as np
import pytest

from eigentwin import load_study
from eigentwin.platform.fields import mises
from eigentwin.platform.method import Problem, Services
from eigentwin.platform.model import Model


@pytest.fixture(scope="session")
def small_plate_overrides():
    return {
        "simulator.element_size_m": 0.025,
        "simulator.crosswise": {"count": 4, "majors": []},
        "design.samples": 48,
        "method.points": [300],
        "method.network": {"steps": 200, "tuning_steps": 30, "depth": 3, "dropout": 0, "learning_rate": 0.02},
    }


@pytest.fixture(scope="session")
def plate_study(small_plate_overrides):
    return load_study("plate", small_plate_overrides)


@pytest.fixture(scope="session")
def plate_solves(plate_study):
    """48 solves. The last 8 are test rows."""
    x = plate_study.sample(48)
    return plate_study.build_cases(x, plate_study.solve(x))


@pytest.fixture(scope="session")
def plate_problem(plate_study, plate_solves):
    return Problem(plate_study, plate_solves.take(slice(36)), plate_solves.take(slice(36, 40)))


@pytest.fixture(scope="session")
def plate_model(plate_study, plate_problem):
    return Model(plate_study, plate_study.settings.method.fit(plate_problem, Services()))


@pytest.fixture(scope="session")
def _test_row(plate_solves):
    """The test row with the highest load."""
    return 40 + plate_solves.x[40:, 0].argmax()


@pytest.fixture
def plate_readings(plate_study, plate_solves, _test_row):
    return plate_study.instrument.disturb(plate_solves.clean[_test_row], np.random.default_rng(0))


@pytest.fixture
def plate_truth(plate_solves, _test_row):
    """The von Mises field that `plate_readings` were taken from."""
    return mises(plate_solves.quantities["stress_pa"][_test_row])
