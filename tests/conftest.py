import os
import secrets
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")
# A shell starts background jobs with Ctrl-C ignored, and the interruption tests would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def reference_data():
    """The directory of files that others made and published."""
    directory = os.environ.get("EIGENTWIN_REFERENCE_DATA")
    if not directory:
        pytest.skip("EIGENTWIN_REFERENCE_DATA is not set")
    return Path(directory)


@pytest.fixture(scope="session")
def ray_session():
    """One embedded Ray for all tests. A subprocess joins it when RAY_ADDRESS is the address given here."""
    import ray

    from eigentwin.actors.connection import connect

    os.environ.pop("RAY_ADDRESS", None)
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))  # so that subprocesses can join
    connect()
    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


@pytest.fixture(scope="session")
def make_regression_training():
    """Makes a `Training` of a linear network, whose best weights are known. Keywords are the schedule's."""
    import numpy as np
    import torch

    from eigentwin.learning.settings import TrainingSettings
    from eigentwin.learning.training import Training

    class Line(torch.nn.Module):  # defined here, so that it travels to workers by value
        def __init__(self, dropout):
            super().__init__()
            self.drop = torch.nn.Dropout(dropout)
            self.line = torch.nn.Linear(3, 1, bias=False)

        def forward(self, x, y):
            return (self.line(self.drop(x))[:, 0] - y) ** 2

    def make(dropout=0.0, **schedule):
        rng = np.random.default_rng(0)
        x = rng.standard_normal((768, 3), dtype=np.float32)
        y = x @ np.float32([1, -2, 0.5]) + 0.1 * rng.standard_normal(768, dtype=np.float32)
        defaults = {"batch": 32, "learning_rate": 0.03, "weight_decay": 0, "patience": 10_000}
        return Training(
            lambda: Line(dropout),
            (x[:512], y[:512]),
            (x[512:], y[512:]),
            TrainingSettings(**defaults | schedule),
        )

    return make


@pytest.fixture
def make_python_study(tmp_path, monkeypatch):
    """Writes and loads model.py and study.yaml, with parameters a and b on [0, 1]. Keywords are blocks."""
    import json
    import textwrap

    from eigentwin import load_study

    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))

    def make(source=None, directory="study", simulator=(), **blocks):
        directory = tmp_path / directory
        directory.mkdir(exist_ok=True)
        if source is not None:
            (directory / "model.py").write_text(textwrap.dedent(source))
        document = {
            "simulator": {"kind": "python", "function": "model.py:simulate", **dict(simulator)},
            "parameters": {"a": {"uniform": [0, 1], "unit": "m"}, "b": {"uniform": [0, 1]}},
            "design": {"samples": 200},
            "measurement": {"kind": "vector", "noise": 0.01},
            "method": {"kind": "updating"},
        }
        (directory / "study.yaml").write_text(json.dumps(document | blocks))
        return load_study(directory / "study.yaml")

    return make


@pytest.fixture(scope="session")
def run_cli():
    """Runs the installed `eigentwin` in a directory. With --json, the result's `answer` is its output."""
    import json
    import subprocess
    import sys

    def run(directory, *arguments, status=0, **environment):
        inherited = {
            k: v for k, v in os.environ.items() if k not in ("MLFLOW_TRACKING_URI", "EIGENTWIN_WORKSPACE")
        }
        command_line = [Path(sys.executable).with_name("eigentwin"), *map(str, arguments)]
        process = subprocess.run(
            command_line, cwd=directory, env=inherited | environment, capture_output=True, text=True
        )
        assert process.returncode == status, process.stderr
        assert "Traceback" not in process.stderr
        process.json_output = (
            json.loads(process.stdout, parse_constant=pytest.fail) if "--json" in arguments else None
        )
        return process

    return run


@pytest.fixture(scope="session")
def trained_twin(tmp_path_factory, ray_session, run_cli):
    """A directory in which `eigentwin run line.yaml` has run: a straight line, read at six points."""
    from types import SimpleNamespace

    directory = tmp_path_factory.mktemp("twin")
    (directory / "line.py").write_text(
        "import numpy as np\n"
        "print('a solver that talks')\n"
        "def simulate(p, rng):\n"
        "    if rng.random() < 0.02:\n"
        "        raise ValueError('no <b>licence</b> [/free]')\n"
        "    return {'y': p['offset'] + p['slope'] * np.linspace(-1, 1, 6)}\n"
    )
    (directory / "line.yaml").write_text(
        "description: A <i>straight</i> [/line]\n"
        "simulator: {kind: python, function: 'line.py:simulate'}\n"
        "parameters: {offset: {normal: [10, 1]}, slope: {uniform: [-1, 1]}}\n"
        "design: {samples: 600}\n"
        "measurement: {kind: vector, noise: 0.01}\n"
        "method: {kind: updating, resimulate: 0, training: {epochs: 3}}\n"
        "gates: {r2_mean: {min: 0.9}}\n"
    )
    run_result = run_cli(directory, "run", "line.yaml", "--json", RAY_ADDRESS=ray_session).json_output
    return SimpleNamespace(
        directory=directory, workspace=directory / "eigentwin-workspace", json_output=run_result
    )


@pytest.fixture(scope="session")
def fit_in_process():
    """Solves a study's design and fits its method without Ray. Gives the model and the test cases."""
    import numpy as np

    from eigentwin.platform.designs import Split, assign_splits
    from eigentwin.platform.method import Problem, Services
    from eigentwin.platform.model import Model

    def fit(study):
        x, seeds = study.settings.design.rows(study.space, 0, study.rows)
        responses = study.solve(x, seeds)
        splits = assign_splits(np.arange(study.rows))
        train, validation, test = (
            study.build_cases(x[splits == s], responses.take(splits == s)) for s in Split
        )
        return Model(study, study.settings.method.fit(Problem(study, train, validation), Services())), test

    return fit
