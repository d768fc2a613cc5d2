"""How the `command` simulator tells a failed row from a fault of the machine."""

import numpy as np
import pytest
from shell_study import HIGH, SOLVE

from eigentwin import EigentwinError, InputError
from eigentwin.jobs.stages.simulate import simulate


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (
            "echo '*ERROR: singular'; echo bye; exit 3",
            "step 1 (solver.sh) ended with exit status 3: *ERROR: singular",
        ),
        ("echo 1 2 > out; echo diverged; exit 0", "solver.log lacks 'FINISHED': diverged"),
        ("kill -SEGV $$", "step 1 (solver.sh) was ended by a signal (Segmentation fault)"),
        ("sleep 600 & exit 0", "a step left work running in the background"),
        ("echo x > out; echo FINISHED; exit", "the parser raised ValueError"),
        ("echo nan 1 > out; echo FINISHED; exit", "y is not finite"),
    ],
)
def test_a_failed_solve_is_a_row_with_its_reason_and_keeps_its_directory(shell, fault, reason):
    responses = shell.load(f"if {HIGH}; then {fault}; fi; {SOLVE}").solve([[0.95], [0.2]])
    assert responses.status[0].startswith(reason) and "workspace/solves" in responses.status[0]
    np.testing.assert_array_equal(responses["y"], [[np.nan, np.nan], [0.2, 7]])
    assert shell.read_failure_files("deck.inp") == ["*INCLUDE, INPUT=mesh.inc\n0.95\n"]
    assert (
        len(shell.read_failure_files("solver.log")) == 1
        and "a = 0.95" in shell.read_failure_files("FAILURE.txt")[0]
    )


def test_a_result_that_was_copied_in_is_no_success(shell):
    shell.write({"out": "1 2"})
    study = shell.load("true", files=["solver.sh", "out"], success={"file": "out"})
    with pytest.raises(InputError, match="the steps wrote no out"):
        _ = study.nominal


@pytest.mark.parametrize(
    "fault", ["echo 'FlexNet Licensing error:-4,132'; exit 1", "exit 75", "kill -KILL $$"]
)
def test_a_transient_fault_is_tried_again(shell, fault):
    study = shell.load(f"if mkdir OUTSIDE/once; then {fault}; fi; {SOLVE}")
    assert study.solve([0.2])["y"].tolist() == [[0.2, 7]]
    assert shell.call_count == 2


def test_a_lasting_fault_stops_the_run_and_is_never_a_failed_row(shell):
    script = f"if [ ! -e OUTSIDE/licence ]; then echo No licences available; exit; fi; {SOLVE}"
    with pytest.raises(EigentwinError, match="each of 3 attempts: No licences available"):
        shell.load(script).solve([0.2])
    (shell.directory.parent / "licence").touch()
    assert shell.load(script).solve([0.2]).ok.all()
    assert (shell.call_count, shell.read_failure_files("FAILURE.txt")) == (4, [])


def test_a_solver_that_breaks_in_an_unknown_way_is_distinguished_from_a_failed_row(shell):
    study = shell.load(f"if [ -e OUTSIDE/broken ]; then echo E4711; exit 2; fi; {SOLVE}")
    assert study.nominal.ok.all()
    (shell.directory.parent / "broken").touch()
    with pytest.raises(
        EigentwinError, match="E4711, and the nominal solve, which has worked before, now fails"
    ):
        study.solve([0.2])


@pytest.mark.slow
def test_a_run_whose_first_solves_all_fail_stops_and_says_why(shell, ray_session):
    shell.load(
        f"if [ $a != 0.5 ]; then echo '*ERROR in the mesh'; exit 9; fi; {SOLVE}", {"design": {"samples": 500}}
    )
    with pytest.raises(EigentwinError, match=r"exit status 9: \*ERROR in the mesh \(files in "):
        simulate(shell.job)
    assert shell.call_count < 100
