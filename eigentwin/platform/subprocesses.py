"""Running a solver in a child process, so that a hang can be ended and a crash is survived."""

import ctypes
import faulthandler
import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import cloudpickle
import psutil

POLL_INTERVAL_S = 0.1
CLEANUP_TIMEOUT_S = 1.0
"""How long a killed child's descendants may take to exit by themselves, which removes their files."""
_PR_SET_PDEATHSIG = 1
_WAITING_STATUSES = (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED)
"""In these states a process may be waiting for a core or a disk, so only its CPU time counts."""
_FORK_UNSAFE_MODULES = (
    "cupy",
    "jax",
    "joblib.externals.loky.backend.popen_loky_posix",
    "jpype",
    "mpi4py",
    "numba.np.ufunc.omppool",
    "numba.np.ufunc.tbbpool",
    "numba.np.ufunc.workqueue",
    "tensorflow",
)
"""Each marks a runtime whose threads or device context a fork lacks, so that a call would hang or abort."""
_SPAWN_SOURCE = f"""
import sys
from multiprocessing.connection import Connection
pipe = Connection(int(sys.argv[1]))
sys.path[:] = pipe.recv()
from {__name__} import _serve_calls
_serve_calls(pipe.recv(), pipe)
"""


def is_fork_safe() -> bool:
    """Whether this process has loaded no runtime that is known to fail after a fork.

    A fork of a Ray driver shares its gRPC connections, and a reply that the driver loses makes it hang.
    """
    has_cuda = getattr(sys.modules.get("torch.version"), "cuda", None)
    is_connected_to_ray = getattr(sys.modules.get("ray"), "is_initialized", bool)()
    return not (has_cuda or is_connected_to_ray or any(name in sys.modules for name in _FORK_UNSAFE_MODULES))


class Crash(Exception):
    """The child process ended during a call."""


class Hang(Exception):
    """A call exceeded its timeout."""


class ChildFunction:
    """A function that is evaluated in a child process. A new child replaces one that is lost.

    The child is a fork, or with `spawn` a new interpreter, for which `function` must be picklable.
    """

    def __init__(self, function: Callable[..., Any], spawn: bool = False) -> None:
        self._function = function
        self._start_child = self._spawn if spawn else self._fork
        self._child: tuple[psutil.Process, Connection] | None = None

    def call(self, arguments: tuple[Any, ...], timeout_s: float) -> Any:
        """Return `function(*arguments)`, or raise its exception, `Crash` or `Hang`."""
        self._child = self._child or self._start_child()
        process, pipe = self._child
        try:
            pipe.send(arguments)
            _wait_for_reply(process, pipe, timeout_s)
            result, error = pipe.recv()
        except (EOFError, OSError):
            exit_code = self.close()
            cause = f"exit status {exit_code}" if exit_code >= 0 else signal.strsignal(-exit_code)
            raise Crash(f"the solve ended its process ({cause})") from None
        except BaseException:
            self.close()
            raise
        if error:
            raise error
        return result

    def close(self) -> int:
        """Kill the child and its descendants, and return the child's exit code."""
        if self._child is None:
            return 0
        process, pipe = self._child
        self._child = None
        descendants = process.children(recursive=True)
        process.kill()
        exit_code = os.waitstatus_to_exitcode(os.waitpid(process.pid, 0)[1])
        pipe.close()
        deadline = time.monotonic() + CLEANUP_TIMEOUT_S
        while any(map(_is_alive, descendants)) and time.monotonic() < deadline:
            time.sleep(POLL_INTERVAL_S / 10)
        for descendant in descendants:
            with suppress(psutil.Error):
                descendant.kill()
        return exit_code

    def _spawn(self) -> tuple[psutil.Process, Connection]:
        """Start a new interpreter. `multiprocessing` would run the user's main script again in it."""
        parent_end, child_end = multiprocessing.Pipe()
        with child_end:
            os.set_inheritable(child_end.fileno(), True)
            arguments = [sys.executable, "-P", "-c", _SPAWN_SOURCE, str(child_end.fileno())]
            child_pid = os.posix_spawn(sys.executable, arguments, os.environ)
        parent_end.send(sys.path)
        parent_end.send_bytes(cloudpickle.dumps(self._function))  # it may hold a script's classes
        return psutil.Process(child_pid), parent_end

    def _fork(self) -> tuple[psutil.Process, Connection]:
        parent_end, child_end = multiprocessing.Pipe()
        sys.stdout.flush()  # or the child would write the buffered text again
        child_pid = os.fork()
        if child_pid == 0:
            parent_end.close()
            _serve_calls(self._function, child_end)
        child_end.close()
        return psutil.Process(child_pid), parent_end


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.Error):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def _wait_for_reply(process: psutil.Process, pipe: Connection, timeout_s: float) -> None:
    """Wait until `pipe` is readable. Time suspended, or waiting for a core or a disk, is not counted."""
    elapsed_s = 0.0
    previous_cpu_s = None
    while not pipe.poll(POLL_INTERVAL_S):
        if process.status() == psutil.STATUS_ZOMBIE and not pipe.poll():
            raise EOFError  # its descendants hold the pipe open
        may_be_waiting = False
        cpu_s = 0.0
        for member in [process, *process.children(recursive=True)]:
            with suppress(psutil.Error):
                may_be_waiting |= member.status() in _WAITING_STATUSES
                cpu_s += sum(member.cpu_times()[:4])
        cpu_increment_s = max(cpu_s - (previous_cpu_s or cpu_s), 0)
        elapsed_s += min(cpu_increment_s, POLL_INTERVAL_S) if may_be_waiting else POLL_INTERVAL_S
        previous_cpu_s = cpu_s
        if elapsed_s > timeout_s:
            raise Hang(f"not done within {timeout_s:.0f} s")


def _serve_calls(function: Callable[..., Any], pipe: Connection) -> NoReturn:
    try:
        if sys.platform == "linux":  # even a hung child then ends with its parent
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        faulthandler.disable()
        for signal_number in (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGBUS, signal.SIGTERM):
            signal.signal(signal_number, signal.SIG_DFL)  # Ray's handlers would act for the parent
        # Another thread of the parent may have held the lock of the inherited streams.
        sys.stdout = sys.stderr = os.fdopen(2, "w", buffering=1, errors="replace", closefd=False)
        while True:
            arguments = pipe.recv()
            reply: tuple[Any, Exception | None]
            try:
                reply = (function(*arguments), None)
            except Exception as error:
                reply = (None, error)
            pipe.send(reply)
    finally:
        os._exit(1)
