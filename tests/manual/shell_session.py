"""Runs the documentation's commands with an installed eigentwin, overriding each study to a small size."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from itertools import pairwise
from pathlib import Path
from urllib.request import urlopen

UPDATING_OVERRIDES = {
    "design.samples": 300,
    "method.training.epochs": 2,
    "method.resimulate": 4,
    "method.emulate": False,
}
# The keys are the names of built-in studies, or the stems of study files.
SMALL_OVERRIDES = {
    "blade": UPDATING_OVERRIDES | {"design.samples": 600},
    "blade-paper": UPDATING_OVERRIDES | {"method.training.epochs": 1, "sensitivity.samples": 8},
    "bracket": {"design.samples": 64, "method.training.epochs": 3, "method.resimulate": 2},
    "cable": UPDATING_OVERRIDES,
    "column": {"design.samples": 100},
    "four-storey": UPDATING_OVERRIDES,
    "plate": {
        "design.samples": 40,
        "simulator.element_size_m": 0.03,
        "method.compare": [],
        "tuning.trials": 0,
    },
    "python": UPDATING_OVERRIDES,
    "rotor": {
        "parameters.radius": {"values": [0.105, 0.165, 0.225]},
        "parameters.load": {"values": [0, 12000, 20000], "nominal": 0},
        "parameters.angle": {"values": [0, 90]},
    },
    "spectra": {"method.training.epochs": 3, "method.compare": []},
    "string": {},
    "study": UPDATING_OVERRIDES,
}
STUDY_COMMANDS = (
    "inspect",
    "simulate",
    "sensitivity",
    "tune",
    "train",
    "evaluate",
    "run",
    "retrain",
    "schedule",
)
# These make a command terminate early, or bind a free port.
EXTRA_OPTIONS = {
    "tune": ["--set=tuning.trials=2"],
    "schedule": ["--now", "--runs=1"],
    "serve": ["--port=0"],
    "ui": ["--port=0", "--no-browser"],
}
OUTPUT_OPTIONS = ("--export", "--output", "--report")
OFFLINE_PIP_OPTIONS = ("--no-index", "--no-deps", "--no-build-isolation", "--ignore-installed")
# Applies the overrides to the studies that a Python block loads.
SCRIPT_PRELUDE = """
import eigentwin as _eigentwin
_load_study = _eigentwin.load_study
_eigentwin.load_study = lambda name, overrides=None: _load_study(
    name, (overrides or {{}}) | {!r}.get(name, {{}})
)
"""


class ShellSession(ExitStack):
    """A working directory and an environment. Closing the session stops the servers that it started.

    `run_results` maps each model of the shared workspace to the result of its latest `run --json`.
    """

    def __init__(self, directory, environment, run_results):
        super().__init__()
        self.directory = directory
        self.environment = environment
        self.run_results = run_results
        # Models this small fail their gates, so the gates are waived.
        self.overrides = {study: overrides | {"gates": {}} for study, overrides in SMALL_OVERRIDES.items()}
        self.server_url = ""

    def run_line(self, line):
        """Run one documented shell command."""
        program, *arguments = shlex.split(line)
        if program == "eigentwin":
            self.run_eigentwin(*arguments)
        elif program == "cd":
            self.directory /= arguments[0]
        elif program == "pip":  # the test environment's pip has the build backend, so it needs no index
            prefix = os.environ["EIGENTWIN_INSTALLED"]
            self.run_program(
                sys.executable, "-m", "pip", *arguments, *OFFLINE_PIP_OPTIONS, "--prefix", prefix
            )
        elif program == "curl":
            response = self.run_program("bash", "-c", re.sub(r"http://[\d.:]+", self.server_url, line))
            assert json.loads(response)["predictions"]["results"]
        else:
            self.run_program("bash", "-c", line)

    def run_eigentwin(self, command, *documented_arguments):
        """Run a command at small size, and check that it prints a result and writes its output files."""
        arguments = [*documented_arguments, *EXTRA_OPTIONS.get(command, ())]
        if command in STUDY_COMMANDS:
            overrides = self.overrides[Path(arguments[0]).stem]
            arguments += [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]
        if command in ("serve", "ui"):
            self.server_url = self.enter_context(self.start_server(command, *arguments))
            return
        if command == "predict" and not (self.directory / arguments[1]).exists():
            self.copy_example(arguments[0], arguments[1])
        stdout = self.run_program("eigentwin", command, *arguments)
        assert stdout.strip()
        for option, file_name in pairwise(arguments):
            if option in OUTPUT_OPTIONS:
                path = self.directory / file_name
                assert path.is_file() and path.stat().st_size, f"{option} {file_name} is missing:\n{stdout}"
        if command == "run":
            self.record_run(arguments)

    def record_run(self, arguments):
        """Repeat a completed `run` for its JSON result, and make its model the champion."""
        result = self.run_json("run", *arguments)
        self.run_results[result["model"]] = result
        assert result["failed"] == 0
        assert Path(result["report"]).is_file()
        if not result["promoted"]:  # another page's model of this name is newer, or scores better
            self.run_json("promote", f"{result['model']}/{result['version']}", "--no-hold")

    def run_script(self, source):
        self.run_program("python", "-c", SCRIPT_PRELUDE.format(self.overrides) + source)

    def run_json(self, *arguments, **environment):
        return json.loads(self.run_program("eigentwin", *arguments, "--json", **environment))

    def run_program(self, program, *arguments, **environment):
        """Return the standard output of a program that succeeds without printing a traceback."""
        command = [shutil.which(program, path=self.environment["PATH"]), *map(str, arguments)]
        process = subprocess.run(
            command, cwd=self.directory, env=self.environment | environment, capture_output=True, text=True
        )
        message = f"{shlex.join(command)}\n{process.stderr}"
        assert process.returncode == 0, message
        assert "Traceback" not in process.stderr, message
        return process.stdout

    @contextmanager
    def start_server(self, *arguments):
        """Yield the URL of a healthy server, which must exit with status 0 on SIGTERM."""
        command = ["eigentwin", *arguments, "--json"]
        with subprocess.Popen(
            command, cwd=self.directory, env=self.environment, stdout=subprocess.PIPE
        ) as process:
            try:
                url = json.loads(process.stdout.readline())["url"]
                assert urlopen(f"{url}/health").status == 200
                yield url
            finally:
                process.terminate()
        assert process.returncode == 0

    def write_file(self, file_name, text):
        path = self.directory / file_name
        path.parent.mkdir(exist_ok=True)
        path.write_text(text, encoding="utf-8")

    def copy_example(self, model_name, file_name):
        """Use the model's simulated example as the user's measurement file."""
        example_path = Path(self.run_results[model_name]["example"])
        self.write_file(file_name, example_path.read_text(encoding="utf-8"))

    def ensure_model(self, model_name, study):
        if model_name not in self.run_results:
            self.run_eigentwin("run", study)
