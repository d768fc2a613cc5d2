"""Waiting for a condition that another process or thread establishes."""

import time

import pytest


def wait_until(condition, timeout_s=120, interval_s=0.05):
    """Poll `condition()` and return its first true value. Fail the test after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"The condition was still false after {timeout_s} s.")
        time.sleep(interval_s)
    return value
