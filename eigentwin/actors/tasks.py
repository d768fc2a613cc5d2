"""A `Services.map` whose calls are Ray tasks, of one core each."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from eigentwin.actors.connection import connect
from eigentwin.actors.pool import ONE_THREAD
from eigentwin.platform.batches import format_failure_reason
from eigentwin.platform.errors import EigentwinError


def map_on_ray(function: Callable[[Any], Any], items: Iterable[Any], **task_options: Any) -> Iterator[Any]:
    """Yield `function(item)` for each item, in order. `function` and its data are sent to each node once.

    `task_options` are passed to `ray.remote`. A task with `num_gpus` reserves no core, because a cluster's
    GPU nodes may offer none.
    """
    import ray

    connect()
    defaults = {"num_cpus": 0 if task_options.get("num_gpus") else 1, "runtime_env": {"env_vars": ONE_THREAD}}
    task = ray.remote(**defaults | task_options)(_call)
    function_reference = ray.put(function)
    calls = [task.remote(function_reference, item) for item in items]
    try:
        while calls:
            yield ray.get(calls.pop(0))
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None) or error
        if isinstance(cause, EigentwinError):
            raise cause from None
        raise EigentwinError(f"A task could not do its work: {format_failure_reason(cause)}") from error
    finally:
        for call in calls:
            ray.cancel(call, force=True)


def _call(function: Callable[[Any], Any], item: Any) -> Any:
    return function(item)
