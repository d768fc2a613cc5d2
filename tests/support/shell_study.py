"""A `command` study of a small shell script that counts its calls."""

import json

from polling import wait_until

from eigentwin import load_study
from eigentwin.jobs.job import Job
from eigentwin.platform.storage.workspace import Workspace

PARSER = "def parse(path):\n    return {'y': [float(word) for word in (path / 'out').read_text().split()]}\n"
SOLVE = "echo $a $(cat mesh.inc) > out; echo FINISHED"
HIGH = "case $a in 0.9*) true;; *) false;; esac"


class ShellStudy:
    """In a script, `$a` is the parameter and OUTSIDE is the directory above the study's."""

    def __init__(self, parent_directory):
        self.directory = parent_directory / "my study"
        self.call_log = parent_directory / "calls"
        self.directory.mkdir()
        self.call_log.touch()
        self.write({"deck.inp": "*INCLUDE, INPUT=mesh.inc\n{{ a }}\n", "mesh.inc": "7\n", "parse.py": PARSER})

    def write(self, files):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(exist_ok=True)
            (self.directory / name).write_text(text)

    def load(self, script=SOLVE, blocks=(), **simulator):
        simulator = {
            "kind": "command",
            "templates": ["deck.inp"],
            "files": ["solver.sh"],
            "steps": [["./solver.sh"]],
            "success": {"text": "FINISHED"},
            "parser": "parse.py:parse",
            "transient": {"wait_s": 0, "attempts": 3},
        } | simulator
        document = {
            "simulator": simulator,
            "parameters": {"a": {"uniform": [0, 1]}},
            "design": {"samples": 60},
            "measurement": {"kind": "vector", "noise": 0.01},
            "method": {"kind": "updating"},
        } | dict(blocks)
        header = f"#!/bin/sh\necho >> '{self.call_log}'\na=$(tail -n 1 deck.inp)\n"
        script = script.replace("OUTSIDE", f"'{self.directory.parent}'")
        self.write({"solver.sh": header + script, "s.yaml": json.dumps(document)})
        self.job = Job(load_study(self.directory / "s.yaml"), Workspace(self.directory.parent / "workspace"))
        return self.job.study

    @property
    def call_count(self):
        return len(self.call_log.read_text())

    def read_failure_files(self, name):
        paths = self.directory.parent.glob(f"workspace/solves/*/*/failed/*/{name}")
        return [path.read_text() for path in paths]

    def wait_for_pids(self, count):
        path = self.directory.parent / "pids"
        wait_until(lambda: path.exists() and len(path.read_text().split()) >= count)
        return list(map(int, path.read_text().split()))
