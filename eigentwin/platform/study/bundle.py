"""Settings together with the files that they need, for a machine that shares no disk with this one."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from eigentwin.platform.credentials import is_sensitive_file
from eigentwin.platform.keys import hash_file
from eigentwin.platform.settings import Settings

_ROOT_PLACEHOLDER = "<bundle>"


@dataclass(frozen=True)
class InputBundle:
    """Each file is copied to its absolute path below a new root, so relative paths between files still hold.

    Attributes:
        document: The settings as JSON, with a placeholder for the root before each path.
        files: The digest of each file, by its path on the sending machine.
        executables: The files that have execute permission.
    """

    document: str
    files: dict[str, str]
    executables: list[str]

    @classmethod
    def from_settings(cls, settings: Settings, extra_files: Iterable[Path]) -> InputBundle:
        """Bundle `settings`, the files that they name, and `extra_files`.

        Of a directory that they name, dotfiles and key files are left out.
        """
        paths = set(extra_files)

        def record_path(path: Path) -> str:
            members = filter(Path.is_file, path.rglob("*"))
            paths.update([path], (member for member in members if not is_sensitive_file(member, path)))
            return f"{_ROOT_PLACEHOLDER}{path}"

        document = json.dumps(settings.dump(record_path, with_secrets=True))
        files = {str(path): hash_file(path) for path in sorted(paths) if path.is_file()}
        return cls(document, files, [name for name in files if os.access(name, os.X_OK)])

    def find_missing_files(self, root: str = "") -> list[str]:
        """Return the files that are absent or different below `root`, or by default at their own paths."""
        return [
            name
            for name, expected_digest in self.files.items()
            if not os.access(root + name, os.R_OK) or hash_file(Path(root + name)) != expected_digest
        ]

    def resolve(self, root: str) -> dict[str, Any]:
        """Return the settings' values for the copies below `root`, and restore their execute permission."""
        for name in self.executables:
            Path(root + name).chmod(0o755)
        return dict(json.loads(self.document.replace(_ROOT_PLACEHOLDER, json.dumps(root)[1:-1])))
