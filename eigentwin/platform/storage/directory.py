"""A directory on any pyarrow file system, whose files are written atomically."""

from __future__ import annotations

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from eigentwin.platform.credentials import redact_address
from eigentwin.platform.errors import EigentwinError, InputError

STAGING_PREFIX = ".draft-"
"""The prefix of an unfinished file's name. pyarrow.dataset ignores names that start with a dot."""


@dataclass(frozen=True)
class StorageDirectory:
    filesystem: fs.FileSystem
    path: str
    uri: str
    """The address to display: a path when local, and never with a password."""

    @classmethod
    def from_location(cls, location: str | Path) -> StorageDirectory:
        """Open the directory at a path or a URI."""
        text = str(location) if "://" in str(location) else str(Path(location).expanduser().resolve())
        is_uri = "://" in text
        public_uri = redact_address(text)
        try:
            filesystem, path = fs.FileSystem.from_uri(text) if is_uri else (fs.LocalFileSystem(), text)
        except (pa.ArrowException, OSError):
            raise InputError(
                f"resources.storage: pyarrow cannot open {public_uri}. Give a path, or a URI like s3://bucket/prefix."
            ) from None
        return cls(filesystem, path.rstrip("/"), path if filesystem.type_name == "local" else public_uri)

    def __truediv__(self, name: str) -> StorageDirectory:
        if self.local:
            return StorageDirectory(self.filesystem, self.get_file_path(name), self.get_file_path(name))
        address = urlsplit(self.uri)
        uri = address._replace(path=f"{address.path.rstrip('/')}/{name}").geturl()
        return StorageDirectory(self.filesystem, self.get_file_path(name), uri)

    @property
    def local(self) -> bool:
        return self.filesystem.type_name == "local"

    def get_file_path(self, name: str) -> str:
        return f"{self.path}/{name}"

    def list_names(self) -> list[str]:
        return list(self.list_sizes())

    def list_sizes(self) -> dict[str, int]:
        """Return the size in bytes of each entry, sorted by name, from one listing."""
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path, allow_not_found=True))
        return dict(sorted((entry.base_name, entry.size or 0) for entry in entries))

    def create(self) -> None:
        try:
            self.filesystem.create_dir(self.path)
        except OSError as error:
            raise InputError(
                f"{self.uri}: {error}. Give a writable workspace or resources.storage."
            ) from None

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self.filesystem.delete_file(self.get_file_path(name))

    def read(self, name: str) -> bytes | None:
        """Return a file's content, or None if there is no such file."""
        try:
            with self.filesystem.open_input_stream(self.get_file_path(name), compression=None) as file:
                return bytes(file.read())
        except FileNotFoundError:
            return None

    def write(self, name: str, content: bytes) -> None:
        with self.open_atomic_stream(name) as file:
            file.write(content)

    @contextmanager
    def open_atomic_stream(self, name: str) -> Iterator[pa.NativeFile]:
        """Yield a stream that becomes the file `name` when the block ends without an error."""
        if self.filesystem.type_name not in ("s3", "gcs"):
            with (
                self.stage_file(name) as path,
                self.filesystem.open_output_stream(path, compression=None) as file,
            ):
                yield file
            return
        # An object store shows a file only once it is closed, and would copy it to rename it.
        yield (content := pa.BufferOutputStream())
        with (
            self._report_write_errors(),
            self.filesystem.open_output_stream(self.get_file_path(name), compression=None) as file,
        ):
            file.write(content.getvalue())

    @contextmanager
    def stage_file(self, name: str) -> Iterator[str]:
        """Yield a staging path, which becomes the file `name` when the block ends without an error."""
        staging_name = f"{STAGING_PREFIX}{uuid.uuid4().hex}"
        try:
            with self._report_write_errors():
                yield self.get_file_path(staging_name)
                self._rename(staging_name, name)
        except BaseException:
            with suppress(OSError):
                self.delete(staging_name)
            raise

    def _rename(self, source_name: str, target_name: str) -> None:
        try:
            self.filesystem.move(self.get_file_path(source_name), self.get_file_path(target_name))
        except NotImplementedError:  # Azure without a hierarchical namespace; it copies a blob atomically
            self.filesystem.copy_file(self.get_file_path(source_name), self.get_file_path(target_name))
            self.delete(source_name)

    @contextmanager
    def _report_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise EigentwinError(
                f"{self.uri}: cannot write there ({error}). Free disk space or restore access, and the same "
                "command resumes."
            ) from None

    def copy_from(self, source: StorageDirectory, name: str) -> None:
        """Copy a file from another directory of this file system, as a hard link if possible."""
        if self.local:
            with suppress(OSError):
                os.link(source.get_file_path(name), self.get_file_path(name))
                return
        with self.stage_file(name) as path:
            self.filesystem.copy_file(source.get_file_path(name), path)

    def upload(self, local_directory: Path, skip: Callable[[Path], bool] = lambda path: False) -> None:
        """Copy the files below `local_directory` into this directory, except those that `skip` accepts."""
        with self._report_write_errors():
            for path in sorted(local_directory.rglob("*")):
                if path.is_file() and not skip(path):
                    target = self.get_file_path(path.relative_to(local_directory).as_posix())
                    self.filesystem.create_dir(target.rpartition("/")[0])
                    fs.copy_files(
                        str(path), target, destination_filesystem=self.filesystem, use_threads=False
                    )

    def download(self, local_directory: Path) -> None:
        """Copy the files below this directory into `local_directory`."""
        for entry in self.filesystem.get_file_info(fs.FileSelector(self.path, recursive=True)):
            if entry.is_file:
                target = local_directory / entry.path.removeprefix(f"{self.path}/")
                target.parent.mkdir(parents=True, exist_ok=True)
                fs.copy_files(entry.path, str(target), source_filesystem=self.filesystem, use_threads=False)
