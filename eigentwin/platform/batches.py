"""Solving rows in batches, so that the failure of one row does not affect the others."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from eigentwin.platform.credentials import redact_secrets
from eigentwin.platform.errors import EigentwinError, InputError
from eigentwin.platform.protocols import Responses

Solve = Callable[[np.ndarray, np.ndarray], Responses]
"""Takes parameters (rows, parameters) and seeds (rows,)."""
Layout = dict[str, tuple[int, ...]]
MAX_REASON_LENGTH = 300


def format_failure_reason(error: BaseException) -> str:
    """Format an exception as the status of a failed row: one redacted line."""
    return " ".join(redact_secrets(f"{type(error).__name__}: {error}").split()).removesuffix(":")[
        :MAX_REASON_LENGTH
    ]


def solve_with_bisection(solve: Solve, x: np.ndarray, seeds: np.ndarray) -> Responses:
    """Return `solve(x, seeds)`. A batch that raises is bisected, so that only the raising rows fail."""
    try:
        return solve(x, seeds)
    except EigentwinError:
        raise
    except (Exception, SystemExit) as error:
        if len(x) <= 1:
            return Responses({}, [format_failure_reason(error)] * len(x))
    half = len(x) // 2
    return concatenate_responses(
        [
            solve_with_bisection(solve, x[:half], seeds[:half]),
            solve_with_bisection(solve, x[half:], seeds[half:]),
        ]
    )


def concatenate_responses(parts: Sequence[Responses], like: Responses | None = None) -> Responses:
    """Concatenate the parts' rows, in the layout of `like` or else of the first part that has arrays.

    A part whose rows all failed may have no arrays.
    """
    like = like or next((part for part in parts if part), parts[0])
    if len(parts) == 1 and get_response_layout(parts[0]) == get_response_layout(like):
        return parts[0]
    for part in filter(None, parts):
        check_layout(get_response_layout(part), get_response_layout(like))
    arrays = {
        name: np.concatenate(
            [p[name] if p else np.full((len(p.status), *v.shape[1:]), np.nan, v.dtype) for p in parts]
        )
        for name, v in like.items()
    }
    return Responses(arrays, np.concatenate([part.status for part in parts]))


def get_response_layout(responses: Mapping[str, np.ndarray]) -> Layout:
    """Return the shape of each response of one row."""
    return {name: values.shape[1:] for name, values in responses.items()}


def check_layout(actual: Layout, expected: Layout) -> None:
    """Reject a row whose responses differ from the other rows' in name or shape."""
    if actual == expected:
        return
    name = next(name for name in expected | actual if actual.get(name) != expected.get(name))
    first, second = (
        f"has shape {layout[name]}" if name in layout else "is absent" for layout in (expected, actual)
    )
    raise InputError(
        f"simulator: the response '{name}' {first} in one solve and {second} in another. Return the same "
        "names and shapes for all parameters, and raise an exception where a solve fails."
    )
