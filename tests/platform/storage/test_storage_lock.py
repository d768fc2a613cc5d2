import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from pyarrow import fs

from eigentwin import EigentwinError
from eigentwin.platform.storage import lock
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.lock import acquire_lock


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 0.02)
    return StorageDirectory(
        fs.SubTreeFileSystem(str(tmp_path), fs.LocalFileSystem()), "bucket", "s3://bucket"
    )


def test_workspaces_take_turns(bucket, tmp_path):
    together = threading.Barrier(6)

    def count(workspace):
        for _ in range(4):
            together.wait()
            with acquire_lock(bucket, tmp_path / str(workspace % 5)):
                number = int(bucket.read("count") or 0)
                time.sleep(0.005)
                bucket.write("count", str(number + 1).encode())

    with ThreadPoolExecutor(6) as threads:
        list(threads.map(count, range(6)))
    assert bucket.read("count") == b"24"
    assert (bucket / ".claims").list_names() == []


def test_a_silent_owner_is_replaced_and_notified(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "HEARTBEAT_INTERVAL_S", 0.3)
    monkeypatch.setattr(lock, "STALE_S", 0.01)
    with (
        pytest.raises(EigentwinError, match="another command took over"),
        acquire_lock(bucket, tmp_path / "one"),
        acquire_lock(bucket, tmp_path / "two"),
    ):
        pass


@pytest.mark.slow
def test_a_living_owner_is_waited_for(bucket, tmp_path, monkeypatch):
    monkeypatch.setattr(lock, "STALE_S", 2)

    def read_when_locked():
        with acquire_lock(bucket, tmp_path / "two"):
            return bucket.read("done")

    with ThreadPoolExecutor(1) as threads:
        with acquire_lock(bucket, tmp_path / "one"):
            future = threads.submit(read_when_locked)
            time.sleep(3)
            bucket.write("done", b"yes")
        assert future.result() == b"yes"
