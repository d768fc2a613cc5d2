"""How many actors a pool should have, as nodes join and leave the cluster."""

import math
import time

from eigentwin.actors.connection import connect, is_on_cluster
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.study.definition import Study

SCALE_UP_DELAY_S = 10.0
"""No node is requested before this, while the measured solve time is mostly start-up."""
MIN_WORK_PER_ACTOR_S = 120.0
"""The remaining work per actor that justifies starting a node."""
MAX_PENDING_ACTORS = 64
NODE_TIMEOUT_S = 900.0
"""How long to wait while no node can hold an actor. Cloud nodes take minutes to start."""


class Capacity:
    """Sizes an actor pool.

    An autoscaler responds to pending actors. Unlike a standing resource request, they disappear with a
    driver that is killed.
    """

    def __init__(self, study: Study) -> None:
        demand = study.settings.simulator.demand()
        self.cores = demand.cores
        self.fixed_size = study.settings.resources.actors
        self.max_size = min(self.fixed_size or math.inf, demand.at_once or math.inf)
        self.slot_count = 0
        """How many actors the nodes could hold at the last `refresh`."""
        self._no_slots_since: float | None = None
        self._first_refresh_time: float | None = None

    @property
    def size(self) -> int:
        """The number of actors that share the work now."""
        if self._first_refresh_time is None:
            self.refresh()
        return int(min(max(self.slot_count, 1), self.max_size))

    def refresh(self) -> None:
        import ray

        connect()
        cores = [int(node["Resources"].get("CPU", 0)) for node in ray.nodes() if node["Alive"]]
        self.slot_count = sum(count // self.cores for count in cores)
        now = time.monotonic()
        if self._first_refresh_time is None and any(cores) and not self.slot_count:
            raise InputError(
                f"simulator: a solve asks for {self.cores} cores, and the largest node has {max(cores)}. "
                "Request fewer, or start a larger node."
            )
        self._first_refresh_time = self._first_refresh_time or now
        self._no_slots_since = None if self.slot_count else self._no_slots_since or now
        if self._no_slots_since and now - self._no_slots_since > NODE_TIMEOUT_S:
            raise EigentwinError(
                f"For {NODE_TIMEOUT_S / 60:.0f} minutes no node has had the {self.cores} core(s) that a "
                "solve needs. Add a node, and the same command resumes."
            )

    def get_target_size(self, work_s: float) -> int:
        """Return the number of actors to request for `work_s` seconds of remaining solves."""
        size = self.size
        if self.fixed_size:
            return int(self.max_size)
        if time.monotonic() - (self._first_refresh_time or 0) < SCALE_UP_DELAY_S or not is_on_cluster():
            return size
        return int(
            min(max(size, work_s / MIN_WORK_PER_ACTOR_S), size + max(size, MAX_PENDING_ACTORS), self.max_size)
        )
