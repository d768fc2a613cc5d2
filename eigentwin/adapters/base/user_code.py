"""Importing and calling a user's code in isolation from the rest of the process."""

import ctypes
import importlib
import inspect
import os
import site
import sys
import sysconfig
import traceback
from collections.abc import Callable, Iterable, Iterator
from contextlib import chdir, contextmanager, nullcontext, redirect_stdout
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

from eigentwin.adapters.base.settings import Function
from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.errors import EigentwinError, InputError, suggest
from eigentwin.platform.imports import find_imported_files

_LIBRARIES = [
    Path(directory).resolve()
    for directory in (sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages())
] + [Path(__file__).resolve().parents[2]]
_flush_c_streams = ctypes.CDLL(None).fflush


def is_library_file(path: Path) -> bool:
    """Whether a file belongs to Python, to an installed library or to eigentwin, and so not to the user."""
    return "site-packages" in path.parts or any(path.is_relative_to(directory) for directory in _LIBRARIES)


def find_user_modules(sources: Iterable[Path], directory: Path | None) -> set[Path]:
    """Return `sources` and the user's modules that they import from `directory`, in any branch."""
    sources = set(sources)
    return sources | {path for path in find_imported_files(sources, directory) if not is_library_file(path)}


class CallFailure(NamedTuple):
    """The result of a call that raised: the exception, and the line of the user's code that raised it."""

    reason: str


class UserCode:
    """One study's function, with the user's modules that it imports.

    Those modules are in `sys.modules` only inside `activate`, so that two studies may each have a `model.py`
    and a `mesh.py`, and a study that is loaded again sees its files as they are now.
    """

    def __init__(self, function: Function, key: str) -> None:
        """`key` is where the study names the function."""
        self.reference = function
        self._key = key
        self.modules: dict[str, ModuleType] = {}
        self._path = [str(function.directory)] if function.directory else []
        local_names = {path.stem for path in function.directory.iterdir()} if function.directory else set()
        self._local_names = local_names - {"__main__"}
        self._shadowed: list[str] = []
        self._module_count = -1
        importlib.invalidate_caches()
        with self.activate():
            self.function = self._import()

    @contextmanager
    def activate(self) -> Iterator[None]:
        """Run in the function's directory, with its modules, and with stdout sent to stderr."""
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            self._shadowed = _select_user_modules(
                [n for n in sys.modules if n.partition(".")[0] in self._local_names]
            )
        hidden = {
            name: sys.modules.pop(name) for name in {*self._shadowed, *self.modules} if name in sys.modules
        }
        before = sys.modules.copy()
        sys.modules.update(self.modules)
        path = sys.path[:]
        bytecode = sys.dont_write_bytecode
        # Python trusts cached bytecode when an edit keeps a file's size and falls in the same second.
        sys.dont_write_bytecode = True
        sys.path[:0] = self._path
        directory = self.reference.directory
        try:
            with chdir(directory) if directory else nullcontext(), _redirect_stdout():
                try:
                    yield
                finally:
                    self._path = [
                        str(Path(entry).resolve()) for entry in sys.path if entry not in path
                    ] or self._path
        finally:
            sys.path[:] = path
            sys.dont_write_bytecode = bytecode
            if len(sys.modules) != len(before) + len(self.modules):
                self.modules |= {
                    name: sys.modules[name]
                    for name in _select_user_modules(sys.modules.keys() - before.keys())
                }
            for name in self.modules:
                sys.modules.pop(name, None)
            sys.modules.update(hidden)

    def call(self, /, *arguments: Any, **keywords: Any) -> Any:
        """Return the function's output, or what it `CallFailure`. An `EigentwinError` propagates."""
        try:
            return self.function(*arguments, **keywords)
        except EigentwinError:
            raise
        except (Exception, SystemExit) as error:
            return CallFailure(_describe_error(error))

    def describe_mismatch(self, /, *arguments: Any, **keywords: Any) -> str:
        """Return why the function does not accept these arguments, or an empty string."""
        try:
            inspect.signature(self.function).bind(*arguments, **keywords)
        except TypeError as error:
            return str(error)
        except ValueError:
            pass  # a compiled function may not expose its signature
        return ""

    def _import(self) -> Callable[..., Any]:
        reference = self.reference
        source = reference.file or reference.module
        try:
            module = importlib.import_module(reference.module) if reference.module else self._run_file()
        except (Exception, SystemExit) as error:
            remedy = "Install it, or put it beside the file" if isinstance(error, ImportError) else "Fix it"
            raise InputError(
                f"{self._key}: {source} cannot be imported: {_describe_error(error)}. {remedy}."
            ) from None
        function = getattr(module, reference.name, None)
        if not callable(function):
            names = [name for name, value in vars(module).items() if callable(value) and name[0] != "_"]
            remedy = suggest(reference.name, names) if names else "Define it."
            raise InputError(f"{self._key}: {source} has no function '{reference.name}'. {remedy}")
        return function

    def _run_file(self) -> ModuleType:
        file = Path(str(self.reference.file))
        is_name_in_use = file.stem in sys.modules or file.stem in sys.stdlib_module_names
        spec: Any = spec_from_file_location(f"_study_{file.stem}" if is_name_in_use else file.stem, file)
        module = self.modules[spec.name] = sys.modules[spec.name] = module_from_spec(spec)
        exec(compile(file.read_bytes(), file, "exec", dont_inherit=True), vars(module))
        return module


def _describe_error(error: BaseException) -> str:
    """Format an exception with the last line of the user's code that it passed through."""
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        path = Path(frame.f_code.co_filename)
        if path.is_absolute() and not is_library_file(path):
            return f"{format_failure_reason(error)} ({path.name}, line {line})"
    return format_failure_reason(error)


def _select_user_modules(names: Any) -> list[str]:
    """Return the names of those loaded modules that are the user's."""
    user_names = []
    for name in names:
        attributes = getattr(sys.modules[name], "__dict__", {})
        location = attributes.get("__file__") or next(iter(attributes.get("__path__") or ()), None)
        if (
            isinstance(location, str)
            and Path(location).is_absolute()
            and not is_library_file(Path(location).resolve())
        ):
            user_names.append(name)
    return user_names


@contextmanager
def _redirect_stdout() -> Iterator[None]:
    sys.stdout.flush()
    output = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        _flush_c_streams(None)
        os.dup2(output, 1)
        os.close(output)
