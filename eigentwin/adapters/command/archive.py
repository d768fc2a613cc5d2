"""The archive of a deck's solves, so that a changed parser repeats none of them.

results/<solve>.zip     the files that a good solve wrote
failed/<solve>/         the whole directory of a failed one, with FAILURE.txt
failed/<solve>/<rules>.reason   why it need not be tried again under the same rules
"""

import io
import zipfile
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from eigentwin.platform.credentials import is_sensitive_file
from eigentwin.platform.errors import InputError
from eigentwin.platform.storage.directory import StorageDirectory

MAX_BYTES = 500_000_000


def pack(files: Sequence[Path], directory: Path, seconds: float) -> bytes:
    """Return a zip file of `files`, whose comment is the solve's duration in seconds."""
    sizes = {path: path.stat().st_size for path in files}
    if sum(sizes.values()) > MAX_BYTES:
        largest = max(files, key=sizes.__getitem__)
        raise InputError(
            f"simulator.results: one solve's results may have {MAX_BYTES:,} bytes, and {largest.name} alone "
            f"has {sizes[largest]:,}. List only what the parser reads, or add a step that extracts it."
        )
    content = io.BytesIO()
    with zipfile.ZipFile(
        content, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False
    ) as packed:
        packed.comment = repr(seconds).encode()
        for path in files:
            packed.write(path, path.relative_to(directory))
    return content.getvalue()


def unpack(content: bytes, directory: Path) -> float:
    """Extract the files, and return their solve's duration in seconds."""
    with zipfile.ZipFile(io.BytesIO(content)) as packed:
        packed.extractall(directory)
        return float(packed.comment)


class Archive:
    def __init__(self, directory: StorageDirectory, rules: str) -> None:
        """`rules` is a key of the settings that decide what counts as a failure."""
        self._results = directory / "results"
        self.failed = directory / "failed"
        self._reason = f"{rules}.reason"

    def read_results(self, solve_key: str) -> bytes | None:
        """Return a solve's zip file, or None if it is absent or corrupt."""
        content = self._results.read(f"{solve_key}.zip")
        damage = suppress(zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError)
        with damage, zipfile.ZipFile(io.BytesIO(content or b"")) as packed:
            return content if float(packed.comment) >= 0 and not packed.testzip() else None
        return None

    def write_results(self, solve_key: str, content: bytes) -> None:
        self._results.create()
        self._results.write(f"{solve_key}.zip", content)

    def write_failure(self, solve_key: str, directory: Path, description: str) -> None:
        """Store a failed solve's files, except dotfiles and key files, with `description` as FAILURE.txt."""
        self.delete_failure(solve_key)
        target = self.failed / solve_key
        target.create()
        target.upload(directory, skip=lambda path: is_sensitive_file(path, directory))
        target.write("FAILURE.txt", description.encode(errors="replace"))

    def delete_failure(self, solve_key: str) -> None:
        with suppress(FileNotFoundError):
            self.failed.filesystem.delete_dir(self.failed.get_file_path(solve_key))

    def read_reason(self, solve_key: str) -> str:
        """Return why a solve failed, if its parameters are known to be the cause."""
        return ((self.failed / solve_key).read(self._reason) or b"").decode()

    def write_reason(self, solve_key: str, reason: str) -> None:
        (self.failed / solve_key).create()
        (self.failed / solve_key).write(self._reason, reason.encode(errors="replace"))
