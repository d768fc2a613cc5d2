"""The conformance checks that every simulator, instrument and method passes, built in or not.

Each takes a small study, runs in this process, and raises `Nonconformity` at the first violated requirement.
"""

from eigentwin.testing.instruments import check_instrument
from eigentwin.testing.methods import check_method
from eigentwin.testing.requirements import Nonconformity
from eigentwin.testing.simulators import check_simulator

__all__ = ["Nonconformity", "check_instrument", "check_method", "check_simulator"]
