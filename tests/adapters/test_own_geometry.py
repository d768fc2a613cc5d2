"""What a user's function tells besides responses: nodes, spectral lines, a field and labels."""

import copy

import numpy as np
import pytest

from eigentwin import InputError, load_study
from eigentwin.jobs.inspection import inspect
from eigentwin.jobs.job import Job
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study import definition as study_module

MODES = """
    import numpy as np
    def simulate(p, rng):
        shapes = np.array([[[0, 0], [1, 2], [3, 4]], [[0, 0], [5, -6], [-7, 1]]]) + p["b"] - 0.5
        nodes = {"root": (0, 0, 0), "middle": (0.5, 0, 0), "tip": (1, 0, 0)}
        return {"modes_hz": [10 + p["a"], 30], "modes_shapes": shapes, "nodes_m": nodes}
"""
FIELD = """
    import numpy as np
    x, y = np.meshgrid(np.linspace(0, 100, 6), np.linspace(0, 40, 3), indexing="ij")
    POINTS = np.column_stack([x.ravel(), y.ravel()])
    QUADS = [[3 * i + j, 3 * i + j + 3, 3 * i + j + 4, 3 * i + j + 1] for i in range(5) for j in range(2)]
    def simulate(p, rng):
        stress = np.multiply.outer(np.asarray(p["a"]), POINTS[:, :1] * [1, 0, 0])
        return {"field": stress, "points": POINTS, "cells_quad": QUADS}
"""
READER = {
    "unit": "MPa",
    "length_unit": "mm",
    "components": ["xx", "yy", "xy"],
    "modulus_pa": 2e11,
    "poisson": 0.3,
}


def make_modal_block(**sensor):
    sensors = {"a": {"position": {"x": 0.5}, "direction": "y"}, "b": sensor}
    return {"kind": "modal", "noise": 0.01, "sensors": sensors}


def test_sensors_are_placed_on_the_nodes_by_position(make_python_study):
    measurement = make_modal_block(position={"x": 1.001}, direction="-z")
    study = make_python_study(MODES, simulator={"directions": ["y", "z"]}, measurement=measurement)
    shapes = study.instrument.unpack(study.instrument.sense(study.nominal))["modes_shapes"][0]
    np.testing.assert_allclose(shapes[:, 1] / shapes[:, 0], [-4, -1 / 5])
    assert copy.deepcopy(study).simulator.nodes().names == ("root", "middle", "tip")
    assert list(study.nominal) == ["modes_hz", "modes_shapes"]


@pytest.mark.parametrize(
    ("directions", "sensor", "message"),
    [
        ("yz", {"position": {"x": 0.8}, "direction": "z"}, r"nearest node, tip at .* is 200 mm away"),
        ("yz", {"position": {"x": 1}, "direction": "x"}, "move along y, z"),
        ("xyz", {"index": 0}, r"shape \(2, 3, 2\), for 3 nodes moving along x, y, z"),
    ],
)
def test_a_sensor_that_the_nodes_cannot_serve_is_refused(make_python_study, directions, sensor, message):
    study = make_python_study(
        MODES, simulator={"directions": list(directions)}, measurement=make_modal_block(**sensor)
    )
    with pytest.raises(InputError, match=message):
        _ = study.instrument


@pytest.mark.parametrize("batched", [False, True])
def test_a_field_becomes_stresses_in_pascals_that_gauges_read(make_python_study, batched):
    gauges = {"g": {"kind": "single", "position": {"x": 0.05, "y": 0.01}}}
    study = make_python_study(
        FIELD,
        simulator={"field": READER, "batched": batched},
        measurement={"kind": "gauges", "gauges": gauges, "noise": 0},
    )
    clean = study.instrument.sense(study.solve([[0.2, 0], [0.8, 0]]))
    np.testing.assert_allclose(clean[:, 0], np.array([0.2, 0.8]) * 50e6 / 2e11, rtol=1e-5)
    assert study.simulator.field_mesh().points.max() == pytest.approx(0.1)


LABELLED = """
    import numpy as np
    def simulate(p, rng):
        lines = np.arange(1.0, 41)
        state = "cracked" if p["a"] > 0.6 else "intact" if p["a"] > 0.1 else NAME
        return {"spectrum": np.sin(lines * p["a"]), "spectrum_hz": lines, "state": state}
"""


def test_labels_are_learnt_and_never_measured(make_python_study):
    simulator = {"classes": {"state": ["intact", "cracked"], "b": ["dry", "wet"]}}
    parameters = {"a": {"uniform": [0, 1]}, "b": {"values": [0, 1]}}
    blocks = {"simulator": simulator, "parameters": parameters, "method": {"kind": "classification"}}
    study = make_python_study(LABELLED.replace("NAME", "None"), **blocks)
    x = np.array([[0.05, 1], [0.3, 0], [0.9, 1]])
    cases = study.build_cases(x, study.solve(x))
    assert (cases.quantities["state"].tolist(), cases.quantities["b"].tolist()) == ([-1, 0, 1], [1, 0, 1])
    assert list(study.instrument.layout) == ["spectrum"]
    assert study.settings.simulator.labels()["state"].healthy == "intact"
    assert study.simulator.axes["spectrum"].tolist() == list(range(1, 41))
    with pytest.raises(InputError, match=r"not a class\. Did you mean 'cracked'"):
        make_python_study(LABELLED.replace("NAME", "'craked'"), **blocks).solve(x)


def test_a_slow_function_is_not_called_again_by_later_commands(make_python_study, tmp_path, monkeypatch):
    monkeypatch.setattr(study_module, "SLOW_S", 0)
    source = MODES.replace("shapes = ", f"open({str(tmp_path / 'calls')!r}, 'a').write('x'); shapes = ")
    blocks = {
        "simulator": {"directions": ["y", "z"]},
        "measurement": make_modal_block(position={"x": 1}, direction="z"),
    }
    first = inspect(Job(make_python_study(source, **blocks), Workspace(tmp_path / "work")).study)
    calls = (tmp_path / "calls").read_text()
    repeated = inspect(Job(load_study(tmp_path / "study/study.yaml"), Workspace(tmp_path / "work")).study)
    assert repeated == first and (tmp_path / "calls").read_text() == calls
