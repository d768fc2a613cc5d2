"""A cron expression as an APScheduler trigger that fires when cron would."""

import re
from dataclasses import dataclass
from datetime import datetime

from apscheduler.triggers.base import BaseTrigger
from cronsim import CronSim, CronSimError

from eigentwin.platform.errors import InputError

NAMED = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


@dataclass
class _Cron(BaseTrigger):
    """APScheduler's own counts weekdays from Monday, and asks for both day fields to match."""

    expression: str

    def get_next_fire_time(self, previous_fire_time: datetime | None, now: datetime) -> datetime:
        return next(CronSim(self.expression, (previous_fire_time or now).astimezone(now.tzinfo)))


def build_cron_trigger(expression: str) -> BaseTrigger:
    """Its times are in the scheduler's zone."""
    text = NAMED.get(expression.strip(), expression)
    trigger = _Cron(re.sub(r"(?i)(?<=mon|tue|wed|thu|fri|sat)-sun", "-7", text))
    try:
        if (fields := len(text.split())) != 5:
            raise CronSimError(f"it has {fields} fields")
        trigger.get_next_fire_time(None, datetime.now().astimezone())
    except (CronSimError, StopIteration, ValueError) as error:
        raise InputError(
            f"--cron {expression!r:.100}: {str(error).lower() or 'that date never comes'}. Give minute, "
            'hour, day, month and weekday in quotes, as in "0 3 * * 1".'
        ) from None
    return trigger
