"""The decorator for numba kernels, with a disk cache that is invalidated when any callee changes."""

from collections.abc import Callable
from typing import Any

from numba import njit

from eigentwin.platform.keys import hash_module_code


def kernel(**options: Any) -> Callable[[Callable[..., Any]], Any]:
    """Return `numba.njit(**options)`, cached beside the source or, if that is read-only, in the user's cache.

    numba invalidates a cache only when the function's own file changes, so after an upgrade it would reuse a
    stale callee from another file. It names cache files after the function, so the digest of the module and
    of its imports is appended to that name.
    """

    def compile_function(function: Callable[..., Any]) -> Any:
        function.__qualname__ += f"_{hash_module_code(function.__module__, platform=False)}"
        return njit(cache=True, **options)(function)

    return compile_function
