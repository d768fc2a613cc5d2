"""Study commands as jobs on a Ray cluster."""

from eigentwin.jobs.submit.cluster import Cluster, State

__all__ = ["Cluster", "State"]
