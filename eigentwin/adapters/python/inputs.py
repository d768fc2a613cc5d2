"""Which of the user's files a solve reads: those that a fresh process opens for the nominal one.

Run as a module, this is that process. It reads a request on standard input and writes the paths as JSON.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from platformdirs import user_cache_path

from eigentwin.adapters.base.user_code import find_user_modules, is_library_file
from eigentwin.adapters.python.options import PythonOptions
from eigentwin.platform.errors import InputError
from eigentwin.platform.keys import hash_file, hash_values
from eigentwin.platform.parameters import ParameterSpace, Prior
from eigentwin.platform.protocols import SimulatorContext

_SYSTEM_DIRECTORIES = (
    "/proc",
    "/sys",
    "/dev",
    "/run",
    "/etc",
    "/usr",
    "/bin",
    "/sbin",
    "/lib",
    "/lib64",
    "/System",
)


def find_inputs(settings: PythonOptions, nominal: Mapping[str, float]) -> list[Path]:
    """Return the user's modules and data files. The function is called only if one of them has changed."""
    request = {"settings": settings.dump(), "nominal": dict(nominal)}
    # An installed module is found through the environment, and its relative paths from the working directory.
    environment_key = (
        None if settings.function.file else [sys.prefix, str(Path.cwd()), os.environ.get("PYTHONPATH")]
    )
    cache_path = user_cache_path("eigentwin") / "inputs" / f"{hash_values(request, environment_key)}.json"
    with suppress(OSError, ValueError):
        cached = json.loads(cache_path.read_text(encoding="utf-8"))
        if cached == _hash_input_files(
            [Path(name) for name in cached["files"]], [Path(name) for name in cached["absent"]]
        ):
            return [Path(name) for name in cached["files"]]
    files, absent = _trace_in_subprocess(request)
    with suppress(OSError):  # without a cache it only takes longer
        cache_path.parent.mkdir(parents=True, exist_ok=True)
        cache_path.write_text(json.dumps(_hash_input_files(files, absent)), encoding="utf-8")
    return files


def _hash_input_files(files: list[Path], absent: list[Path]) -> dict[str, Any]:
    return {
        "files": {str(path): hash_file(path) for path in files},
        "absent": [str(path) for path in absent if not path.exists()],
    }


def _trace_in_subprocess(request: dict[str, Any]) -> tuple[list[Path], list[Path]]:
    """Return the files that a new process reads, and those that it tries to open but that are absent."""
    with tempfile.TemporaryDirectory() as scratch:
        output_path = Path(scratch) / "trace.json"
        process = subprocess.run(
            [sys.executable, "-P", "-m", __name__, output_path],
            input=json.dumps(request | {"path": list(map(str, sys.path)), "started": time.time()}).encode(),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            check=False,
        )
        if not output_path.exists():
            last = process.stderr.decode(errors="replace").strip().rpartition("\n")[2][-300:]
            raise InputError(
                f"simulator.function: the solve of the nominal parameters ended its process (exit status "
                f"{process.returncode}{': ' * bool(last)}{last}). Fix it, or give other `nominal` values."
            )
        trace = json.loads(output_path.read_text(encoding="utf-8"))
    if "error" in trace:
        raise InputError(trace["error"])
    return [Path(name) for name in trace["files"]], [Path(name) for name in trace["absent"]]


def _trace(settings: PythonOptions, nominal: dict[str, float], started: float) -> dict[str, list[str]]:
    read: set[Path] = set()
    written: set[Path] = set()

    def record_path(paths: set[Path], name: object) -> None:
        if isinstance(name, str | bytes | os.PathLike):
            paths.add(Path(os.fsdecode(name)).absolute())

    def handle_audit_event(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open":
            record_path(
                written if arguments[2] & (os.O_WRONLY | os.O_APPEND | os.O_TRUNC) else read, arguments[0]
            )
        elif event in ("ctypes.dlopen", "sqlite3.connect"):
            record_path(read, arguments[0])
        elif event == "subprocess.Popen":
            for word in arguments[1]:
                record_path(read, Path(os.fsdecode(arguments[2] or ".")) / os.fsdecode(word))

    from eigentwin.adapters.python.simulator import PythonSimulator

    sys.addaudithook(handle_audit_event)
    space = ParameterSpace({name: Prior(fixed=value) for name, value in nominal.items()})
    simulator = PythonSimulator(settings, SimulatorContext(space))
    responses = simulator.solve(np.array([list(nominal.values())]), np.zeros(1, np.uint64))
    directory = settings.function.directory
    package = (settings.function.module or "").partition(".")[0]
    modules = {
        name: Path(file).resolve()
        for name, module in (sys.modules | simulator.code.modules).items()
        if isinstance(file := getattr(module, "__dict__", {}).get("__file__"), str)
    }
    code = {path for name, path in modules.items() if name in simulator.code.modules}
    code |= {path for name, path in modules.items() if name.partition(".")[0] == package}
    data = {path.resolve() for path in set(read)} - {path.resolve() for path in set(written)}
    data = {path for path in data if _is_user_file(path, directory)}
    # Another program's output is read like an input, but it is new.
    files = {p for p in data if os.path.isfile(p) and not started <= p.stat().st_mtime <= time.time()}  # noqa: PTH113
    files |= find_user_modules(filter(Path.is_file, code), directory)
    absent = {path for path in data if not os.path.lexists(path)}
    if not responses.ok[0]:
        raise InputError(
            f"simulator: the nominal parameters cannot be solved: {responses.status[0]}. "
            "Fix the function, or give the parameters a `nominal` value that solves."
        )
    return {"files": sorted(map(str, files)), "absent": sorted(map(str, absent))}


def _is_user_file(path: Path, directory: Path | None) -> bool:
    if is_library_file(path) or "__pycache__" in path.parts:
        return False
    if directory and path.is_relative_to(directory):
        return True
    is_user_configuration = path.is_relative_to(Path.home()) and any(part[0] == "." for part in path.parts)
    metadata = any(part.endswith((".egg-info", ".dist-info")) for part in path.parts)
    return not (
        is_user_configuration or metadata or any(map(path.is_relative_to, (*_SYSTEM_DIRECTORIES, sys.prefix)))
    )


def _main() -> None:
    request = json.load(sys.stdin)
    sys.path[:] = request["path"]
    trace: dict[str, Any]
    try:
        settings = PythonOptions.model_validate(request["settings"])
        trace = _trace(settings, request["nominal"], request["started"])
    except InputError as error:
        trace = {"error": str(error)}
    Path(sys.argv[1]).write_text(json.dumps(trace), encoding="utf-8")


if __name__ == "__main__":
    _main()
