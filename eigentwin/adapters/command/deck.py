"""The files that a solve reads, and their locations in its private directory."""

import ast
import os
import re
import shutil
from collections.abc import Iterator, Mapping
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from eigentwin.adapters.base.user_code import find_user_modules
from eigentwin.adapters.command.options import CommandOptions
from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_file

_INCLUDES = re.compile(
    rb"""^[ \t]*(?:
        \*(?!\*)[^\n]*?(?:,[ \t]*\r?\n[^\n]*?)?\binput[ \t]*=[ \t]*(?P<keyword>"[^"\n]+"|[^,\n]+)  # Abaqus
      | \*include[ \t]*\r?\n(?:\$[^\n]*\n)*(?P<next_line>[^\n]+)                                   # LS-DYNA
      | (?:\#?include|source)[ \t]+(?P<word>[^\n]+)                                           # Nastran, Tcl
      | (?:/inp(?:ut)?|cdread[ \t]*,[^,\n]*)[ \t]*,(?P<fields>[^\n!]+)                             # ANSYS
    )""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)


class Deck:
    """The steps run in the copy of the first template's directory, and other files keep their relative paths.

    A file that is named by an absolute path is not copied.
    """

    def __init__(self, settings: CommandOptions) -> None:
        listed = [*settings.templates, *settings.files]
        self.base_directory = listed[0].parent if listed else Path("/")
        self._programs = {step.run[0] for step in settings.steps}
        arguments = [Path(word) for step in settings.steps for word in step.run[1:]]
        local_programs = (
            Path(p) for p in self._programs if listed and Path(p).is_relative_to(self.base_directory)
        )
        arguments += filter(_is_script, local_programs)
        copied = dict.fromkeys(listed, True)
        copied |= {p: False for p in arguments if p.is_absolute() and _is_file(p) and p not in copied}
        pending = list(copied)
        while pending:
            including = pending.pop()
            for name in _iterate_includes(including):
                for start in {self.base_directory, including.parent}:
                    if _is_file(path := Path(os.path.normpath(start / name))):
                        pending += [] if path in copied else [path]
                        copied[path] = copied.get(path, False) or not name.is_absolute()
        self.inputs = sorted(copied)
        self._copied = [path for path in self.inputs if copied[path]]
        self._root = Path(os.path.commonpath([self.base_directory, *(path.parent for path in self._copied)]))
        self._stamps = list(map(get_stamp, self.inputs))

    def hash_inputs(self) -> list[tuple[str, str]]:
        """Return each input's name and digest, which do not depend on where the study is."""
        return sorted(
            (
                os.path.relpath(path, self.base_directory) if path in self._copied else path.name,
                hash_file(path),
            )
            for path in self.inputs
        )

    def check_unchanged(self) -> None:
        """Raise if an input has changed since the key of the stored solves was computed."""
        for path, before in zip(self.inputs, self._stamps, strict=True):
            if not _is_file(path) or get_stamp(path) != before:
                raise EigentwinError(
                    f"{path}: it has changed since the study was loaded. Load the study again."
                )

    def copy_to(self, scratch: Path, filled: Mapping[Path, bytes]) -> Path:
        """Copy the files below `scratch`, and return the directory that the steps run in."""
        directory = scratch / self.base_directory.relative_to(self._root)
        directory.mkdir(parents=True, exist_ok=True)
        for path in self._copied:
            copy = scratch / path.relative_to(self._root)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path in filled:
                copy.write_bytes(filled[path])
            else:
                shutil.copyfile(path, copy)
            if os.access(path, os.X_OK) or any(directory / program == copy for program in self._programs):
                copy.chmod(0o700)
        self.check_unchanged()
        return directory


def get_stamp(path: Path) -> tuple[int, int]:
    """Return a file's size and modification time."""
    status = path.stat()
    return status.st_size, status.st_mtime_ns


def find_parser_inputs(settings: CommandOptions) -> list[Path]:
    """Return the parser's modules and the files that they name, except the solver's own output files."""
    parser = settings.parser
    file = parser.file
    if not file:
        with suppress(ImportError):  # building the simulator reports it
            spec = find_spec(str(parser.module))
            file = Path(spec.origin) if spec and spec.origin else None
    modules = sorted(find_user_modules([file], parser.directory)) if file and _is_file(file) else []
    named = set()
    for module in modules:
        with suppress(SyntaxError, ValueError):
            constants = (
                n.value for n in ast.walk(ast.parse(module.read_bytes())) if isinstance(n, ast.Constant)
            )
            texts = {text for text in constants if isinstance(text, str)}
            named |= {module.parent / text for text in texts - {settings.success.file, *settings.results}}
    return [*modules, *(path.resolve() for path in named if _is_file(path))]


def _iterate_includes(path: Path) -> Iterator[Path]:
    with path.open("rb") as file:
        start = file.read(1024)
        text = b"" if b"\0" in start else start + file.read()
    for match in _INCLUDES.finditer(text):
        name = os.fsdecode(match[str(match.lastgroup)])
        if match.lastgroup == "fields":
            stem, suffix, directory, *_ = (field.strip(" \t\r'") for field in f"{name},,".split(","))
            yield Path(directory) / (f"{stem}.{suffix}" if suffix else stem)
        else:
            quoted = re.match(r"""\s*(["'])(.+?)\1""", name)
            yield Path(quoted[2] if quoted else name.strip())


def _is_script(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        return file.read(2) == b"#!"
    return False


def _is_file(path: Path) -> bool:
    """Unlike `Path.is_file`, this accepts a name of any length."""
    return os.path.isfile(path)  # noqa: PTH113
