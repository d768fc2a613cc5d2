import os

import pytest

from eigentwin.actors.tasks import map_on_ray
from eigentwin.platform.errors import InputError


@pytest.mark.slow
def test_calls_run_elsewhere_in_order_and_pass_a_refusal_on(ray_session):
    def run_task(number):
        if number < 0:
            raise InputError("give more")
        return number**2, os.getpid()

    squares, processes = zip(*map_on_ray(run_task, range(5)), strict=True)
    assert squares == (0, 1, 4, 9, 16)
    assert os.getpid() not in processes
    with pytest.raises(InputError, match=r"^give more$"):
        list(map_on_ray(run_task, [-1, 2]))
