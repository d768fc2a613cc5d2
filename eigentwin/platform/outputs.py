"""The rule for files that a command writes where the user names them: no data is overwritten.

An existing file is replaced only if eigentwin wrote it, it is unmodified since, and it is not an input of the
command. So a command can be repeated. Each output's digest is recorded in the user's cache directory.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from platformdirs import user_cache_path

from eigentwin.platform.errors import InputError
from eigentwin.platform.keys import hash_file, hash_values


@contextmanager
def guard_outputs(paths: Sequence[Path], list_inputs: Callable[[], Iterable[Path]] = tuple) -> Iterator[None]:
    """Check `paths` before the block writes them, and record those that it has written.

    Args:
        paths: Every file that the block may write.
        list_inputs: Returns the files that the command reads. A file with the content of one counts as an
            input too, because a stored model holds copies of its study's files.
    """
    check_outputs(paths, list_inputs)
    try:
        yield
    finally:
        for path in filter(_has_content, paths):
            with suppress(OSError):  # without a record, the file is protected like any other
                record_path = _get_record_path(path)
                record_path.parent.mkdir(parents=True, exist_ok=True)
                record_path.write_text(hash_file(path), encoding="ascii")


def check_outputs(paths: Sequence[Path], list_inputs: Callable[[], Iterable[Path]] = tuple) -> None:
    """Raise InputError if one of `paths` cannot be written, or writing it would lose data."""
    resolved_paths = set()
    for path in paths:
        if path.is_dir() or not path.parent.is_dir():
            raise InputError(f"{path}: cannot be written. Name a file in a directory that exists.")
        if path.resolve() in resolved_paths:
            raise InputError(f"{path}: two outputs have this name. Give each its own.")
        resolved_paths.add(path.resolve())
        if _has_content(path):
            _check_replaceable(path, list_inputs())


def _check_replaceable(path: Path, inputs: Iterable[Path]) -> None:
    content_digest = hash_file(path)
    if any(file.is_file() and hash_file(file) == content_digest for file in inputs):
        raise InputError(f"{path}: it is the measurement or an input of the study. Name another file.")
    with suppress(OSError):
        if _get_record_path(path).read_text(encoding="ascii") == content_digest:
            return
    raise InputError(
        f"{path}: it exists already, and is not an unmodified earlier output of eigentwin. "
        "Name another file, or delete this one."
    )


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _get_record_path(path: Path) -> Path:
    return user_cache_path("eigentwin") / "outputs" / hash_values(str(path.resolve()))
