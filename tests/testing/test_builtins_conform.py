"""Every built-in simulator, instrument and method passes the checks that a plug-in does."""

import numpy as np
import pytest

from eigentwin import load_study
from eigentwin.formats.tables.reader import write_table
from eigentwin.platform.settings import list_plugins
from eigentwin.testing import check_instrument, check_method, check_simulator

BRIEF = {"method.training.epochs": 1}
TINY = {
    "blade": {},
    "column": {"parameters.length_m": {"uniform": [2.2, 2.6]}, "simulator.elements_along": 40},
    "command": {},
    "field": {},
    "frame": {"design.samples": 100, "method.emulate": False, "method.resimulate": 2} | BRIEF,
    "plate": {"simulator.element_size_m": 0.025, "simulator.crosswise": {"count": 4, "majors": []}},
    "python": {},
    "rotor": {"simulator": {"rings": 8, "sectors": 32, "modes": 11}, "measurement.max_hz": 300},
    "spectra": {"method.compare": [], "method.folds": 2} | BRIEF,
}
SLOW = ("blade", "column", "plate", "rotor")
TRAINED_STUDIES = ("field", "frame", "spectra")


@pytest.mark.parametrize("name", [pytest.param(n, marks=[pytest.mark.slow] * (n in SLOW)) for n in TINY])
def test_simulators_and_their_instruments(name):
    study = load_study(name, TINY[name])
    check_simulator(study, rows=2)
    check_instrument(study, rows=2)


def test_a_table_of_simulations(tmp_path):
    a = np.random.default_rng(0).random(60)
    write_table(tmp_path / "runs.csv", ["a", "y"], np.column_stack([a, a**2]).tolist())
    simulator = {"kind": "table", "file": str(tmp_path / "runs.csv"), "responses": ["y"]}
    blocks = "parameters: {a: {uniform: [0, 1]}}\nmeasurement: {kind: vector, noise: 0.1}\n"
    (tmp_path / "runs.yaml").write_text(blocks + "method: {kind: updating}")
    check_simulator(load_study(tmp_path / "runs.yaml", {"simulator": simulator}))


@pytest.mark.slow
@pytest.mark.parametrize("name", TRAINED_STUDIES)
def test_methods(name):
    check_method(load_study(name, TINY[name]))


def test_no_built_in_is_left_out():
    settings = {name: load_study(name, changes).settings for name, changes in TINY.items()}
    covered = {
        "simulators": {s.simulator.kind for s in settings.values()},
        "instruments": {s.measurement.kind for s in settings.values()},
        "methods": {settings[name].method.kind for name in TRAINED_STUDIES},
    }
    for group, kinds in covered.items():
        assert kinds == {
            name for name, point in list_plugins(group).items() if point.dist.name == "eigentwin"
        }
