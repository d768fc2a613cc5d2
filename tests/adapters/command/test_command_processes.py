"""The processes that the `command` simulator starts: what they see, and that none is left behind."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from polling import wait_until
from shell_study import HIGH, PARSER, SOLVE

from eigentwin import EigentwinError
from eigentwin.jobs.stages.simulate import simulate


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_steps_run_in_turn_without_a_shell_and_with_the_users_environment(shell, monkeypatch):
    monkeypatch.setenv("LICENCE_SERVER", "ours")
    script = 'printf "%s\\n" "$1" "$HOME" $LICENCE_SERVER $OMP_NUM_THREADS $EXTRA "$PWD" > OUTSIDE/observed'
    script += "; echo $a > first"
    steps = [["./solver.sh", "$HOME; *"], {"run": ["cat"], "stdin": "first", "stdout": "out"}]
    study = shell.load(
        script, steps=steps, success={"file": "out"}, cores=2, at_once=3, environment={"EXTRA": 5}
    )
    assert study.solve([0.3])["y"].tolist() == [[0.3]]
    *observed, directory = (shell.directory.parent / "observed").read_text().splitlines()
    assert observed == ["$HOME; *", os.environ["HOME"], "ours", "2", "5"]
    assert not Path(directory).exists() and not (shell.directory / "out").exists()
    demand = study.settings.simulator.demand()
    assert (demand.cores, demand.at_once, demand.min_timeout_s) == (2, 3, 120)


TREE = """
(setsid sh -c 'trap "" TERM HUP; echo $$ >> "$0"/pids; exec sleep 600' OUTSIDE &)
sleep 600 & echo $! $$ >> OUTSIDE/pids
pwd > OUTSIDE/directory
wait
"""


def test_the_time_limit_ends_the_whole_tree_and_a_longer_one_tries_only_that_row_again(shell):
    script = f"if {HIGH} && mkdir OUTSIDE/once; then {TREE} fi; {SOLVE}"
    study = shell.load(script, time_limit_s=2)
    assert study.nominal.ok.all()
    assert "passed the time limit of 2 s" in study.solve([0.95]).status[0]
    assert not any(map(is_alive, shell.wait_for_pids(3)))
    call_count = shell.call_count
    assert (
        shell.load(script, time_limit_s=600).solve([[0.5], [0.95]]).ok.all()
        and shell.call_count == call_count + 1
    )


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_the_tree_and_its_directory_go_with_the_process_that_solves(shell, number):
    shell.load(TREE)
    script = "import eigentwin; eigentwin.load_study('s.yaml').nominal"
    with subprocess.Popen(
        [sys.executable, "-c", script], cwd=shell.directory, stderr=subprocess.DEVNULL
    ) as caller:
        pids = shell.wait_for_pids(3)
        wait_until((directory := shell.directory.parent / "directory").exists)
        wait_until(directory.read_text)
        caller.send_signal(number)
    wait_until(lambda: not any(map(is_alive, pids)) and not Path(directory.read_text().strip()).exists())


@pytest.mark.slow
@pytest.mark.parametrize("victim", ["driver", "actor"])
def test_the_tree_goes_with_a_killed_driver_or_actor(shell, victim):
    shell.load(f"if [ $a != 0.5 ] && mkdir OUTSIDE/once; then {TREE} fi; {SOLVE}", at_once=1)
    line = [
        Path(sys.executable).with_name("eigentwin"),
        "simulate",
        "s.yaml",
        "--set",
        "design.samples=3",
        "--json",
    ]
    environment = {name: value for name, value in os.environ.items() if name != "RAY_ADDRESS"}
    with subprocess.Popen(line, cwd=shell.directory, env=environment, stdout=subprocess.PIPE) as driver:
        pids = shell.wait_for_pids(3)
        parents = [p for pid in pids for p in psutil.Process(pid).parents() if p.name().startswith("ray::")]
        os.kill(driver.pid if victim == "driver" else parents[0].pid, signal.SIGKILL)
        wait_until(lambda: not any(map(is_alive, pids)))
        if victim == "actor":
            result = json.loads(driver.communicate()[0])
            assert (result["rows"], result["failed"]) == (3, 0)


@pytest.mark.slow
def test_actors_respect_the_cap_and_see_the_users_home(shell, ray_session):
    script = f"mkdir OUTSIDE/busy || exit 1; sleep 0.2; env > OUTSIDE/env; rmdir OUTSIDE/busy; {SOLVE}"
    shell.load(script, {"design": {"samples": 12}}, at_once=1)
    assert simulate(shell.job).summarise()["failed"] == 0
    observed = dict(
        line.partition("=")[::2] for line in (shell.directory.parent / "env").read_text().splitlines()
    )
    for name in ("HOME", "PATH", "PYTHONPATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "CUDA_VISIBLE_DEVICES"):
        assert observed.get(name) == os.environ.get(name)
    assert not [name for name in observed if name.startswith("RAY_")]
    shell.write({"parse.py": PARSER + "# fixed\n"})
    shell.load(script, {"design": {"samples": 12}}, at_once=1)
    assert (simulate(shell.job).solved, shell.call_count) == (12, 13)


def test_the_studys_time_limit_ends_a_nominal_solve_with_its_processes(shell, monkeypatch):
    monkeypatch.setattr("eigentwin.platform.study.watchdog.STARTUP_ALLOWANCE_S", 5)
    study = shell.load(TREE, {"resources": {"time_limit_s": 2}})
    with pytest.raises(EigentwinError, match="nominal parameters did not end within the time limit of 2 s"):
        _ = study.nominal
    wait_until(lambda: not any(map(is_alive, shell.wait_for_pids(3))), timeout_s=20)


def test_a_solve_without_a_time_limit_has_a_default_timeout(shell, monkeypatch):
    monkeypatch.setattr("eigentwin.adapters.command.running.DEFAULT_TIMEOUT_S", 0.2)
    monkeypatch.setattr("eigentwin.platform.subprocesses.is_fork_safe", lambda: True)  # inherits the timeout
    with pytest.raises(EigentwinError, match=r"did not end within 0\.2 s.*simulator\.time_limit_s"):
        shell.load("sleep 600").solve([0.2])
    assert shell.read_failure_files("FAILURE.txt") == []
