"""Reuse of large CPU allocations between training steps.

glibc maps every block above 32 MiB anew and unmaps it when it is freed. The gradient of a wide layer then
costs a page fault for each 4 kB in every step, which is up to 30 % of the step.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD = -1
_M_MMAP_THRESHOLD = -3
_M_MMAP_MAX = -4
_DEFAULT_MMAP_MAX = 65536
MAX_MMAP_THRESHOLD_BYTES = 32 * 2**20
"""The parameters of mallopt(3), and the value to which glibc raises its threshold by itself."""


@contextmanager
def retain_freed_memory() -> Iterator[None]:
    """Serve all allocations from the heap, and return freed memory to the system only at the end."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(_M_MMAP_MAX, _DEFAULT_MMAP_MAX)
        libc.mallopt(_M_MMAP_THRESHOLD, MAX_MMAP_THRESHOLD_BYTES)
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * MAX_MMAP_THRESHOLD_BYTES)
        libc.malloc_trim(0)
