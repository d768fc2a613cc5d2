import os

import numpy as np
import pytest

from eigentwin import EigentwinError
from eigentwin.actors.sandbox import Sandbox, Timeout

pytestmark = pytest.mark.slow
TIMEOUT = Timeout(default_s=60, user_s=0.8)


def solve(study, rows=1):
    sandbox = Sandbox(study)
    return sandbox.solve(study.sample(rows), np.arange(rows, dtype=np.uint64), TIMEOUT), sandbox.fault_count


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs to pin processes to a core")
def test_waiting_for_a_core_is_not_hanging(make_python_study):
    source = """
        import os, time
        def simulate(p, rng):
            os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
            started, used = time.monotonic(), time.process_time()
            for _ in range(5):
                if not os.fork():  # competitors for the core, which are no part of the solve's family
                    if not os.fork():
                        while time.monotonic() - started < 2:
                            pass
                    os._exit(0)
                os.wait()
            while time.process_time() - used < 0.3:
                pass
            return {"y": time.monotonic() - started}
    """
    responses, faults = solve(make_python_study(source))
    assert responses["y"][0] > TIMEOUT.seconds
    assert faults == 0


def test_being_suspended_is_not_hanging(make_python_study):
    source = """
        import os, signal, subprocess
        def simulate(p, rng):
            subprocess.Popen(["sh", "-c", f"sleep 2; kill -CONT {os.getpid()}"])
            os.kill(os.getpid(), signal.SIGSTOP)
            return {"y": 1}
    """
    responses, faults = solve(make_python_study(source))
    assert (responses["y"].tolist(), faults) == ([1], 0)


def test_warming_up_is_not_hanging(make_python_study):
    source = """
        import functools, time
        warm_up = functools.cache(lambda: time.sleep(1.5))
        def simulate(p, rng):
            return warm_up() or {"y": 1}
    """
    responses, faults = solve(make_python_study(source), rows=3)
    assert (responses["y"].tolist(), faults) == ([1, 1, 1], 1)


def test_a_machine_on_which_everything_crashes_fails_no_row(make_python_study):
    with pytest.raises(EigentwinError, match=r"nominal parameters .* \(exit status 3\)"):
        solve(make_python_study("import os\ndef simulate(p, rng): os._exit(3)"))
