"""What the `command` simulator keeps of its solves, and when it solves again."""

import numpy as np
import pytest
from s3_server import serve_bucket
from shell_study import HIGH, PARSER, SOLVE

from eigentwin import EigentwinError, InputError
from eigentwin.jobs.inspection import inspect
from eigentwin.platform.storage.directory import StorageDirectory


def test_fixing_the_parser_costs_no_solve_and_editing_an_included_file_does(shell):
    script = f"if {HIGH}; then exit 1; fi; {SOLVE}"
    x = [[0.1], [0.95]]
    first = shell.load(script)
    assert first.nominal.ok.all() and first.solve(x).ok.tolist() == [True, False]
    key = first.solves_key
    call_count = shell.call_count
    assert shell.load(script, cores=2, at_once=1).solves_key == key
    shell.write({"parse.py": PARSER.replace("float(word)", "-float(word)")})
    fixed = shell.load(script)
    np.testing.assert_array_equal(fixed.solve(x)["y"], [[-0.1, -7], [np.nan, np.nan]])
    assert fixed.solves_key != key and fixed.nominal.ok.all() and shell.call_count == call_count
    shell.write({"mesh.inc": "8\n"})
    with pytest.raises(EigentwinError, match=r"mesh\.inc: it has changed"):
        fixed.solve([0.3])
    edited = shell.load(script)
    assert edited.solve([0.1])["y"].tolist() == [[-0.1, -8]] and shell.call_count == call_count + 1


def test_a_solve_that_a_broken_parser_could_not_read_is_kept_for_the_fixed_one(shell):
    shell.write({"parse.py": PARSER.replace("'out'", "'oot'")})
    with pytest.raises(InputError, match=r"FileNotFoundError.*'oot' \(parse.py, line 2\)"):
        _ = shell.load().nominal
    shell.write({"parse.py": PARSER})
    assert shell.load().nominal["y"].tolist() == [[0.5, 7]]
    assert (shell.call_count, shell.read_failure_files("FAILURE.txt")) == (1, [])


def test_the_parsers_own_modules_and_data_are_inputs_and_it_may_take_the_parameters(shell):
    parser = (
        "import tools\ndef parse(directory, parameters):\n    return {'y': tools.gain() * parameters['a']}\n"
    )
    shell.write({"parse.py": parser, "tools.py": "def gain():\n    return float(open('gain.txt').read())\n"})
    results = {}
    for gain in "24":
        shell.write({"gain.txt": gain})
        study = shell.load()
        results[study.solves_key] = study.nominal["y"].item()
    assert (list(results.values()), shell.call_count) == ([1, 2], 1)


def test_damaged_results_are_solved_again(shell):
    shell.load().solve([0.2])
    (packed,) = shell.directory.parent.glob("workspace/solves/*/*/results/*.zip")
    packed.write_bytes(packed.read_bytes()[:-30])
    assert shell.load().solve([0.2])["y"].tolist() == [[0.2, 7]] and shell.call_count == 2


def test_inspecting_again_runs_nothing(shell):
    first = inspect(shell.load())
    assert inspect(shell.load())["nominal"] == first["nominal"] == {"y": [0.5, 7]}
    assert shell.call_count == 1


@pytest.mark.slow
def test_results_and_failed_directories_are_kept_in_an_object_store(shell, monkeypatch):
    with serve_bucket(monkeypatch, "solves") as uri:
        store = StorageDirectory.from_location(uri)
        for _ in range(2):
            study = shell.load(f"if {HIGH}; then mkdir part; touch part/dump; exit 1; fi; {SOLVE}")
            study = study.with_store(store)
            assert study.nominal.ok.all() and study.solve([[0.1], [0.95]]).ok.tolist() == [True, False]
            assert shell.call_count == 4  # a new kind of failure repeats the nominal solve
        failed = store / "command" / (store / "command").list_names()[0] / "failed"
        (name,) = failed.list_names()
        assert {"FAILURE.txt", "deck.inp", "solver.log", "part"} <= set((failed / name).list_names())
