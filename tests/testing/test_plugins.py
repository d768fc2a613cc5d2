"""examples/plugin, really installed, and the conformance checks on broken copies of it."""

import subprocess
import sys
from pathlib import Path

import pytest

from eigentwin import InputError, load_study
from eigentwin.platform.settings import list_plugins
from eigentwin.testing import Nonconformity, check_instrument, check_method, check_simulator

EXAMPLE = Path(__file__).parents[2] / "examples" / "plugin"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    target = tmp_path_factory.mktemp("site")
    offline = [
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--disable-pip-version-check",
        "--no-compile",
    ]
    subprocess.run(
        [sys.executable, "-m", "pip", "install", "-q", *offline, "--target", target, EXAMPLE], check=True
    )
    return target


@pytest.fixture
def string(installed, monkeypatch):
    """Loads the plug-in's study, after replacing some text in its source."""
    sources = {path: path.read_text() for path in installed.glob("taut_string/*.py")}
    monkeypatch.syspath_prepend(installed)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    list_plugins.cache_clear()

    def load(old="", new="", **overrides):
        assert any(old in source for source in sources.values())
        for path, source in sources.items():
            path.write_text(source.replace(old, new))
        return load_study("string", overrides)

    yield load
    list_plugins.cache_clear()
    for path, source in sources.items():
        path.write_text(source)
    for name in [name for name in sys.modules if name.startswith("taut_string")]:
        del sys.modules[name]


def test_the_plugin_conforms(string):
    study = string()
    assert study.nominal["frequencies_hz"][0, 0] == pytest.approx((250 / 0.01) ** 0.5 / 4)
    check_simulator(study)
    check_instrument(study)
    check_method(study)


def test_a_misspelt_gate_is_rejected_before_any_solve(string):
    with pytest.raises(InputError, match=r"gates.eror: the method gives no such score. Did you mean 'error'"):
        string(gates={"eror": {"max": 1}})


COLUMN = "tension = x[:, self.tension_index]"


@pytest.mark.parametrize(
    ("check", "old", "new", "message"),
    [
        (
            check_simulator,
            COLUMN,
            f"{COLUMN} + np.random.rand(len(x))",
            "follow from its parameters and its seed",
        ),
        (check_simulator, COLUMN, f"{COLUMN} + 1e-3 * x.mean()", "the same alone as in a batch"),
        (check_simulator, COLUMN, f"x *= 2; {COLUMN}", "must not change `x`"),
        (
            check_simulator,
            "np.outer(fundamental_hz, [1, 2, 3])",
            "np.outer(fundamental_hz, [1]).astype(int)",
            "real floats",
        ),
        (check_simulator, "class StringSettings", "import numba\nclass StringSettings", "imports numba"),
        (check_method, 'return ["error"]', "return []", "`scores` must list the metric 'error'"),
        (
            check_method,
            "return Neighbours(self.count, study,",
            "return Neighbours(1, study,",
            "a loaded model",
        ),
        (
            check_method,
            "return Neighbours(self.count, study,",
            "study.nominal; return Neighbours(10, study,",
            "build",
        ),
        (
            check_method,
            "self.estimate(readings).tolist()",
            "self.estimate(readings)[..., None]",
            "plain JSON",
        ),
        (check_method, 'return [{"parameters"', 'return [{"fits_model": False, "parameters"', "must mark"),
        (
            check_method,
            "    def describe(",
            "    def find_rejected(self, readings, seed):\n        return np.ones(len(readings), bool)\n\n"
            "    def describe(",
            "must withhold",
        ),
        (check_method, '{"count": Range', '{"cuont": Range', "names no setting"),
        (
            check_method,
            "def save(self, directory):",
            "def save(self, directory):\n"
            "        import pickle; (directory / 'x').write_bytes(pickle.dumps(1))",
            "no pickle",
        ),
    ],
)
def test_a_violated_requirement_is_reported(string, check, old, new, message):
    with pytest.raises(Nonconformity, match=message):
        check(string(old, new))
