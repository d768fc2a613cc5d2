"""Support for nodes that share no disk: checking the storage, and distributing the simulator's files."""

from __future__ import annotations

import os
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from eigentwin.actors.connection import connect, is_on_cluster
from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.keys import hash_values
from eigentwin.platform.storage.directory import StorageDirectory
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.platform.study.bundle import InputBundle
from eigentwin.platform.study.definition import Study
from eigentwin.platform.study.loader import validate

_REMEDY = "Give it a URI such as s3://bucket/prefix, or a directory that every node mounts."


def check_storage(workspace: Workspace) -> None:
    """Reject work on several nodes unless all of them read the same storage. This starts no embedded Ray."""
    if not is_on_cluster():
        return
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    connect()
    nodes = [node for node in ray.nodes() if node["Alive"]]
    # A head without cores leaves all work to nodes that are still to come.
    if len(nodes) == 1 and nodes[0]["Resources"].get("CPU") and not ray.util.client.ray.is_connected():
        return
    if not workspace.shared:
        raise InputError(
            f"resources.storage: missing. The work would run on several nodes, and the workspace "
            f"{workspace.root} is on one. {_REMEDY}"
        )
    directory = workspace.storage
    name = f".probe-{uuid.uuid4().hex}"
    directory.create()
    directory.write(name, b"probe")
    try:
        task = ray.remote(num_cpus=0)(_check_storage_access)
        # Soft, because a spot node may have gone by now.
        strategies = [NodeAffinitySchedulingStrategy(node["NodeID"], soft=True) for node in nodes]
        errors = ray.get(
            [task.options(scheduling_strategy=strategy).remote(directory, name) for strategy in strategies]
        )
    finally:
        directory.delete(name)
    for node, error in zip(nodes, errors, strict=True):
        if error:
            raise InputError(
                f"resources.storage: the node {node['NodeManagerAddress']} cannot read {directory.uri} "
                f"({error}). {_REMEDY} Each node needs credentials of its own."
            )


def _check_storage_access(directory: StorageDirectory, name: str) -> str:
    try:
        return "" if directory.read(name) else "a new file is not there"
    except OSError as error:
        return format_failure_reason(error)


@dataclass(frozen=True)
class StudyBundle:
    """A study for actors, with its files in Ray's object store for nodes that lack them."""

    study: Study
    inputs: InputBundle | None
    contents: dict[str, Any]

    @classmethod
    def from_study(cls, study: Study) -> StudyBundle:
        """Ray must be connected."""
        import ray

        if not is_on_cluster():
            return cls(study, None, {})
        inputs = InputBundle.from_settings(study.settings.simulator, study.portable_inputs)
        return cls(study, inputs, {name: ray.put(Path(name).read_bytes()) for name in inputs.files})

    def open(self) -> Study:
        """Return the study, with paths to files on this node."""
        import ray

        if self.inputs is None or not self.inputs.find_missing_files():
            return self.study
        directory = str(_create_input_cache() / hash_values(self.inputs.files))
        with FileLock(f"{directory}.lock"):
            for name in self.inputs.find_missing_files(directory):
                (path := Path(directory + name)).parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(ray.get(self.contents[name]))
        settings_class = type(self.study.settings.simulator)
        simulator = validate(settings_class, self.inputs.resolve(directory), ("simulator",))
        return self.study.with_copied_inputs(simulator, directory)


def _create_input_cache() -> Path:
    directory = Path(tempfile.gettempdir()).resolve() / f"eigentwin-inputs-{os.getuid()}"
    directory.mkdir(0o700, exist_ok=True)
    if directory.lstat().st_uid != os.getuid():
        raise EigentwinError(f"{directory}: it belongs to another user of a node. Delete it, or set TMPDIR.")
    return directory
