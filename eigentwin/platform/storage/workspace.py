"""The directory that holds a user's results and MLflow store, and the storage that machines share."""

from __future__ import annotations

import errno
import os
import shutil
import tempfile
import zipfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock
from platformdirs import user_cache_path

from eigentwin.platform.credentials import redact_address, register_secrets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.keys import hash_values

if TYPE_CHECKING:
    from eigentwin.platform.storage.directory import StorageDirectory


def resolve_local_path(path: str | Path) -> Path:
    """Return an absolute path. In a Ray job, whose working directory Ray deletes, it starts from home."""
    base_directory = Path.home() if "RAY_JOB_CONFIG_JSON_ENV_VAR" in os.environ else Path()
    return (base_directory / Path(path).expanduser()).resolve()


class Workspace:
    """`root`, or EIGENTWIN_WORKSPACE, or ./eigentwin-workspace. It is created on the first write.

    `shared` is a path or a URI that other machines reach too. It holds data sets, checkpoints, trials and a
    copy of each stage's result. A `root` that is a URI is also `shared`, with a cache on this machine.
    """

    def __init__(self, root: str | Path | None = None, shared: str | None = None) -> None:
        self.address = str(root or os.environ.get("EIGENTWIN_WORKSPACE") or "eigentwin-workspace")
        is_uri = "://" in self.address
        self.remote = is_uri and not self.address.startswith("file://")
        self.shared = shared or (self.address if is_uri else None)
        register_secrets(self.address)
        register_secrets(shared or "")
        if self.remote:
            self.root = (
                user_cache_path("eigentwin") / "workspaces" / hash_values(redact_address(self.address))
            ).resolve()
        else:
            self.root = resolve_local_path(self.address.removeprefix("file://"))

    def with_shared_storage(self, shared: str | None) -> Workspace:
        """Return this workspace with a study's `resources.storage`, if it has one."""
        return Workspace(self.address if self.remote else self.root, shared) if shared else self

    @property
    def is_writable(self) -> bool:
        """Whether this process can write to `root`, or create it."""
        return os.access(next(filter(os.path.exists, [self.root, *self.root.parents])), os.W_OK)

    @cached_property
    def storage(self) -> StorageDirectory:
        """The directory of data sets, checkpoints and trials."""
        from eigentwin.platform.storage.directory import StorageDirectory

        location = self.shared or str(self.root)
        return StorageDirectory.from_location(location if "://" in location else resolve_local_path(location))

    def create_directory(self, *parts: str) -> Path:
        """Create a directory in the workspace, and return it."""
        path = self.root.joinpath(*parts)
        try:
            path.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS, errno.ENOTDIR, errno.EEXIST):
                raise
            raise InputError(f"{path}: {error.strerror}. Give a writable directory as --workspace.") from None
        return path

    @contextmanager
    def stage(self, name: str, key: str) -> Iterator[tuple[Path, Path | None]]:
        """Yield the directory of a stage's result, and a staging directory if it must be computed.

        The staging directory becomes the result atomically when the block ends without an error. A second
        process that needs the same result waits for it.
        """
        result = self.create_directory(name) / key
        with FileLock(self.create_directory("locks") / f"{name}-{key}"):
            if result.exists() or self._fetch(result):
                self._publish(result)
                yield result, None
                return
            with self.acquire_lock(f"{name}-{key}"):
                if self._fetch(result):
                    yield result, None
                    return
                with _stage_directory(result) as staging_directory:
                    yield result, staging_directory
                self._publish(result, overwrite=True)

    def acquire_lock(self, name: str) -> AbstractContextManager[object]:
        """Return a lock that applies to every machine with this storage."""
        if not self._has_separate_storage:
            return nullcontext()
        from eigentwin.platform.storage.lock import acquire_lock

        return acquire_lock(self.storage / "locks" / name, self.create_directory("locks"))

    def find_result(self, name: str, key: str) -> Path | None:
        """Return the directory of a stage's result, if that exists here or in the storage."""
        result = self.root / name / key
        if self.shared and not result.exists():
            with FileLock(self.create_directory("locks") / f"{name}-{key}"):
                return result if result.exists() or self._fetch(self.create_directory(name) / key) else None
        return result if result.exists() else None

    @property
    def _has_separate_storage(self) -> bool:
        return bool(self.shared) and self.storage.uri != str(self.root)

    def _locate_archive(self, result: Path) -> tuple[StorageDirectory, str, bool]:
        """Return the directory and name of a result's archive in the storage, and whether it exists."""
        directory = self.storage / "results" / result.parent.name
        name = f"{result.name}.zip"
        try:
            return directory, name, directory.filesystem.get_file_info(directory.get_file_path(name)).is_file
        except OSError as error:
            raise EigentwinError(
                f"{self.storage.uri}: cannot be read ({error}). Check the address and the credentials."
            ) from None

    def _fetch(self, result: Path) -> bool:
        if not self._has_separate_storage:
            return False
        directory, name, exists = self._locate_archive(result)
        if exists:
            with tempfile.TemporaryFile(dir=result.parent) as copy:
                with directory.filesystem.open_input_stream(directory.get_file_path(name)) as source:
                    shutil.copyfileobj(source, copy, 2**24)
                with (
                    suppress(zipfile.BadZipFile),  # the result is computed again, and replaces the archive
                    _stage_directory(result) as staging_directory,
                    zipfile.ZipFile(copy) as archive,
                ):
                    archive.extractall(staging_directory)
        return result.exists()

    def _publish(self, result: Path, overwrite: bool = False) -> None:
        if not self._has_separate_storage:
            return
        directory, name, exists = self._locate_archive(result)
        if overwrite or not exists:
            directory.create()
            with (
                directory.stage_file(name) as path,
                directory.filesystem.open_output_stream(path) as sink,
                zipfile.ZipFile(sink, "w", strict_timestamps=False) as archive,
            ):
                for file in sorted(result.rglob("*")):
                    archive.write(file, file.relative_to(result))


@contextmanager
def _stage_directory(result: Path) -> Iterator[Path]:
    """Yield an empty directory that becomes `result` if the block succeeds. The caller holds its lock."""
    for abandoned in result.parent.glob(f".{result.name}-*"):
        shutil.rmtree(abandoned)
    with tempfile.TemporaryDirectory(prefix=f".{result.name}-", dir=result.parent) as scratch:
        staging_directory = Path(scratch) / result.name
        staging_directory.mkdir()
        yield staging_directory
        staging_directory.rename(result)
