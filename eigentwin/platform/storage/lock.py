"""One writer at a time for a storage directory, also where there are no file locks."""

import random
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from eigentwin.platform.errors import EigentwinError
from eigentwin.platform.keys import hash_values
from eigentwin.platform.storage.directory import StorageDirectory

HEARTBEAT_INTERVAL_S = 5.0
STALE_S = 60.0
"""A claim that is unchanged for this long, by the waiting process's clock, has lost its owner."""
_MAX_CLAIM_BYTES = 1000


@contextmanager
def acquire_lock(directory: StorageDirectory, lock_directory: Path) -> Iterator[Callable[[], None]]:
    """Acquire the lock of `directory`, and yield a function that raises once the lock has been lost.

    `lock_directory` is local. An object store has no locks, but lists a file as soon as it is written.
    So a process that writes a claim and then lists no other holds the lock: of two that try at once, at
    least one sees the other.
    """
    directory.create()
    if directory.local:
        with FileLock(Path(directory.path) / ".lock"):
            yield lambda: None
        return
    with FileLock(lock_directory / f"{hash_values(directory.uri)}.lock"):
        claim = _Claim(
            directory / ".claims", _get_owner_id(lock_directory / f"{hash_values(directory.uri)}.owner")
        )
        heartbeat_thread = threading.Thread(target=claim.send_heartbeats, daemon=True)
        try:
            claim.acquire()
            heartbeat_thread.start()
            yield claim.check
            claim.renew()
            claim.check()
        finally:
            claim.released.set()
            if heartbeat_thread.is_alive():
                heartbeat_thread.join()
            with suppress(OSError):
                claim.directory.delete(claim.name)


def _get_owner_id(path: Path) -> str:
    """Return an id shared by all commands with this local lock, so none waits for a killed one's claim."""
    if not path.exists():
        path.write_text(uuid.uuid4().hex, encoding="utf-8")
    return hash_values(socket.gethostname(), str(path), path.read_text(encoding="utf-8"))


class _Claim:
    """A file whose size changes with its owner's heartbeat. A listing shows that, whereas reading a file
    on an object store fails in obscure ways when it is deleted concurrently."""

    def __init__(self, directory: StorageDirectory, name: str) -> None:
        self.directory = directory
        self.name = name
        self.released = threading.Event()
        self.lost = False
        self._first_listed: dict[tuple[str, int], float] = {}
        self._size = random.SystemRandom().randrange(_MAX_CLAIM_BYTES)

    def acquire(self) -> None:
        self.directory.create()
        while True:
            if not self._has_other_claims():
                self._write()
                if not self._has_other_claims():
                    return
            self.directory.delete(self.name)
            time.sleep(random.SystemRandom().uniform(0, HEARTBEAT_INTERVAL_S / 2))

    def _write(self) -> None:
        self._size = self._size % _MAX_CLAIM_BYTES + 1
        self.directory.write(self.name, bytes(self._size))

    def _has_other_claims(self) -> bool:
        claims = [
            claim
            for claim in self.directory.list_sizes().items()
            if claim[0] != self.name and claim[0][0] != "."
        ]
        now = time.monotonic()
        self._first_listed = {claim: self._first_listed.get(claim, now) for claim in claims}
        stale = [name for (name, _), since in self._first_listed.items() if now - since > STALE_S]
        for name in stale:
            self.directory.delete(name)
        return len(claims) > len(stale)

    def send_heartbeats(self) -> None:
        while not self.released.wait(HEARTBEAT_INTERVAL_S):
            with suppress(OSError, EigentwinError):  # the storage may be briefly unavailable
                self.renew()

    def renew(self) -> None:
        self.lost = self.lost or self.name not in self.directory.list_names()
        if not self.lost:
            self._write()

    def check(self) -> None:
        if self.lost:
            raise EigentwinError(
                f"{self.directory.uri}: another command took over while this one sent no heartbeat for "
                f"{STALE_S:.0f} s. The same command waits for it, and resumes."
            )
