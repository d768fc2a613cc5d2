"""Single-threaded linear algebra for small matrices.

NumPy's and torch's thread pools busy-wait against each other, and on a loaded machine a second thread makes
small operations several times slower.
"""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

_get_controller = cache(ThreadpoolController)


@contextmanager
def limit_to_one_thread() -> Iterator[None]:
    """Limit torch, if it is loaded, and the BLAS libraries that were loaded at the first call."""
    with ExitStack() as stack:
        if torch := sys.modules.get("torch"):
            stack.callback(torch.set_num_threads, torch.get_num_threads())
            torch.set_num_threads(1)
        stack.enter_context(_get_controller().limit(limits=1, user_api="blas"))
        yield
