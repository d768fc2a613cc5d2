"""Blades to test: the IEA 15 MW one, the 20 m one, and edited copies of the latter."""

import json
from importlib.resources import files

import numpy as np
import pytest

from eigentwin.formats.windio.loader import load_turbine
from eigentwin.platform.parameters import ParameterSpace
from eigentwin.structures.blade.settings import BladeSettings

BLADE_20M_PATH = str(files("eigentwin.structures.blade") / "blade-20m.windio.yaml")


class Blade:
    def __init__(self, **settings):
        self.settings = BladeSettings(**settings)
        self.space = ParameterSpace(self.settings.priors())
        self.simulator = self.settings.build(self.space.names)
        self.nominal = self.solve()

    def make_row(self, **values):
        assert values.keys() <= set(self.space.names)
        return np.array(
            [list((dict(zip(self.space.names, self.space.nominal, strict=True)) | values).values())]
        )

    def solve(self, **values):
        return self.simulator.solve(self.make_row(**values))

    def sample(self, rows):
        return self.space.from_unit(np.random.default_rng(0).random((rows, len(self.space.names))))


@pytest.fixture(scope="session")
def build_blade():
    """Return a function that builds a `Blade` from its settings."""
    return Blade


@pytest.fixture(scope="session")
def blade_15mw():
    return Blade()


@pytest.fixture(scope="session")
def blade_20m():
    return Blade(file=BLADE_20M_PATH)


@pytest.fixture
def build_edited_blade(tmp_path, monkeypatch):
    """Return a function that builds the 20 m blade after a change to its `structure` block."""
    turbine = load_turbine(BladeSettings(file=BLADE_20M_PATH).file).value
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def build(change):
        change(turbine["components"]["blade"]["structure"])
        (tmp_path / "edited.yaml").write_text(json.dumps(turbine))
        return Blade(file=tmp_path / "edited.yaml")

    return build


@pytest.fixture
def tube():
    """A windIO turbine whose blade is a glass tube, 10 m long and 1 m in diameter, with a 5 mm wall."""

    def make_curve(root, tip):
        return {"grid": [0, 1], "values": [root, tip]}

    angles = np.linspace(0, 2 * np.pi, 193)
    coordinates = {"x": ((1 + np.cos(angles)) / 2).tolist(), "y": (np.sin(angles) / 2).tolist()}
    shape_values = {"chord": 1, "twist": 0, "rthick": 1, "section_offset_y": 0.5}
    shape = {name: make_curve(value, value) for name, value in shape_values.items()}
    shape["airfoils"] = [{"name": "circle", "spanwise_position": position} for position in (0, 1)]
    skin_values = {"start_nd_arc": 0, "end_nd_arc": 1, "thickness": 0.005}
    skin = {name: make_curve(value, value) for name, value in skin_values.items()}
    blade = {
        "reference_axis": {"x": make_curve(0, 0), "y": make_curve(0, 0), "z": make_curve(0, 10)},
        "outer_shape": shape,
        "structure": {"layers": [skin | {"name": "skin", "material": "glass"}]},
    }
    return {
        "components": {"blade": blade},
        "airfoils": [{"name": "circle", "rthick": 1, "coordinates": coordinates}],
        "materials": [{"name": "glass", "orth": 0, "rho": 1900.0, "E": 25e9, "nu": 0.3}],
    }


@pytest.fixture
def write_turbine(tmp_path, monkeypatch):
    """Return a function that writes a turbine to a file and returns the path."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))

    def write(turbine):
        path = tmp_path / "tube.yaml"
        path.write_text(json.dumps(turbine))
        return path

    return write
