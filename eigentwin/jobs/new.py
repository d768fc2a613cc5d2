"""Copying a built-in study, to start one's own from."""

import shutil
from pathlib import Path

from eigentwin.platform.errors import InputError, suggest
from eigentwin.platform.settings import list_plugins
from eigentwin.platform.study.loader import load_study, resolve_study_path


def copy_study(name: str, directory: Path) -> list[Path]:
    """Copy the study file, comments and all, and the files beside it that it names. The study is first."""
    if name not in list_plugins("studies"):
        raise InputError(
            f"{name}: no such built-in study or template. {suggest(name, list_plugins('studies'))}"
        )
    source = resolve_study_path(
        name, Path(__file__).parent
    ).resolve()  # never a file of that name in this directory
    inputs = [path for path in load_study(source).inputs if path.is_relative_to(source.parent)]
    copies = {path: directory / path.relative_to(source.parent) for path in [source, *inputs]}
    if existing := [copy for copy in copies.values() if copy.exists()]:
        raise InputError(f"{existing[0]}: it exists already. Give another directory.")
    try:
        for path, copy in copies.items():
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
    except (PermissionError, NotADirectoryError, FileExistsError) as error:
        raise InputError(f"{directory}: {error.strerror}. Give a writable directory.") from None
    return list(copies.values())
