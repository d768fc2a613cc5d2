"""The services with which a method fits folds as Ray tasks that share the GPUs."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from eigentwin.learning.settings import GpuPolicy
from eigentwin.platform.method import Services
from eigentwin.tuning.gpus import get_gpu_fraction, train_in_task


def build_task_services(policy: GpuPolicy, **services: Any) -> Services:
    """Return `services` with a `map` over Ray tasks, and a `trainer` for use inside those tasks."""
    return Services(
        map=partial(_map_tasks, policy), trainer=partial(train_in_task, policy=policy), **services
    )


def _map_tasks(policy: GpuPolicy, function: Callable[[Any], Any], items: Iterable[Any]) -> Iterator[Any]:
    import ray

    from eigentwin.actors.connection import connect
    from eigentwin.actors.tasks import map_on_ray

    connect()
    if not (gpu_fraction := get_gpu_fraction(policy)):
        return map_on_ray(function, items)
    # A process stays bound to the first GPU that it used, so workers are reused only if there is no other.
    max_calls = 0 if ray.cluster_resources().get("GPU") == 1 else 1
    return map_on_ray(function, items, num_gpus=gpu_fraction, max_calls=max_calls)
