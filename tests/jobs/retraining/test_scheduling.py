import json
import signal
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from zoneinfo import ZoneInfo

import pytest
from apscheduler.triggers.interval import IntervalTrigger
from hypothesis import given
from hypothesis import strategies as st
from polling import wait_until

from eigentwin import InputError
from eigentwin.jobs.retraining.cron import build_cron_trigger
from eigentwin.jobs.retraining.schedule import RetrainingSchedule
from eigentwin.platform.storage.workspace import Workspace
from eigentwin.tracking.store import Store

START = datetime(2024, 1, 1, 0, 0, 30, tzinfo=UTC)  # a Monday


def list_fire_times(expression, count, start=START):
    trigger = build_cron_trigger(expression)
    fire_times = [start]
    for _ in range(count):
        fire_times.append(trigger.get_next_fire_time(fire_times[-1], start))
    return fire_times[1:]


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("0 3 * * 0", "Sun 07 03:00, Sun 14 03:00"),
        ("0 3 * * 7", "Sun 07 03:00, Sun 14 03:00"),
        ("0 3 * * 1", "Mon 01 03:00, Mon 08 03:00"),
        ("0 3 * * 5-7", "Fri 05 03:00, Sat 06 03:00, Sun 07 03:00, Fri 12 03:00"),
        ("0 3 * * SAT-SUN", "Sat 06 03:00, Sun 07 03:00, Sat 13 03:00"),
        ("0 3 * * */3", "Wed 03 03:00, Sat 06 03:00, Sun 07 03:00"),
        ("30 4 1,15 * 5", "Mon 01 04:30, Fri 05 04:30, Fri 12 04:30, Mon 15 04:30"),
        ("0 0 */2 * 5", "Fri 05 00:00, Fri 19 00:00"),
        ("*/25 08 29 feb *", "Thu 29 08:00, Thu 29 08:25, Thu 29 08:50, Tue 29 08:00"),
        ("@weekly", "Sun 07 00:00"),
    ],
)
def test_the_times_are_crons(expression, expected):
    assert (
        ", ".join(f"{t:%a %d %H:%M}" for t in list_fire_times(expression, expected.count(",") + 1))
        == expected
    )


def test_a_nightly_time_comes_once_when_the_clocks_change():
    for month, day, expected in (
        (3, 30, "31 03:00 +0200, 01 02:30 +0200"),
        (10, 26, "27 02:30 +0200, 28 02:30 +0100"),
    ):
        fire_times = list_fire_times(
            "30 2 * * *", 2, datetime(2024, month, day, 12, tzinfo=ZoneInfo("Europe/Berlin"))
        )
        assert ", ".join(f"{time:%d %H:%M %z}" for time in fire_times) == expected


@given(st.sets(st.integers(0, 7), min_size=1))
def test_weekdays_count_from_sunday(days):
    fire_times = list_fire_times(f"0 3 * * {','.join(map(str, days))}", 7)
    assert {int(f"{time:%w}") for time in fire_times} == {day % 7 for day in days}


@pytest.mark.parametrize(
    "expression",
    ["", "* * * *", "60 * * * *", "* * * * 8", "5-1 * * * *", "*/0 * * * *", "0 0 30 2 *", "a b c d e"],
)
def test_a_bad_expression_is_rejected(expression):
    with pytest.raises(InputError, match=r"--cron .*Give minute, hour"):
        build_cron_trigger(expression)


def test_runs_never_overlap_and_a_failure_is_reported_and_survived(tmp_path):
    workspace = Workspace(tmp_path)

    class Slow:
        """Each run lasts until a later time has been skipped. The second one fails."""

        calls = 0
        run_lock = threading.Lock()

        def run(self):
            assert self.run_lock.acquire(blocking=False)
            self.calls += 1
            entry_count = len(schedule.history)
            with pytest.raises(InputError, match="scheduled in this workspace already"):
                RetrainingSchedule("line", workspace, trigger, self).run()
            wait_until(lambda: len(schedule.history) > entry_count)
            self.run_lock.release()
            if self.calls == 2:
                raise ZeroDivisionError("no licence")
            return {"reason": "Nothing is new."}

        def stop(self):
            pass

    schedule = RetrainingSchedule("line", workspace, trigger := IntervalTrigger(seconds=0.2), Slow())
    result = schedule.run(now=True, runs=3)
    assert [run["status"] for run in result["runs"] if run["status"] != "skipped"] == [
        "done",
        "failed",
        "done",
    ]
    assert result["skipped"] >= 3
    assert sorted(Path(result["log"]).read_text().splitlines()) == sorted(map(json.dumps, result["runs"]))
    with Store(workspace).open_client() as client:
        (run,) = client.search_runs([client.get_experiment_by_name("line").experiment_id])
    assert (run.info.status, run.data.tags["reason"]) == ("FAILED", "ZeroDivisionError: no licence")


@pytest.mark.slow
def test_the_commands_retrain_on_a_schedule_list_and_roll_back(trained_twin, run_cli, ray_session):
    def run_command(*arguments, **options):
        return run_cli(
            trained_twin.directory, *arguments, "--json", RAY_ADDRESS=ray_session, **options
        ).json_output

    # A champion that inferred its model error would cope with the larger noise, and not be replaced.
    study = ["line.yaml", "--set", "name=kept", "--set", "method.model_error=0"]
    assert run_command("retrain", *study)["promoted"]
    blurred = [*study, "--set", "measurement.noise=0.05"]
    (run,) = run_command("schedule", *blurred, "--cron", "0 3 * * 1", "--now", "--runs", "1")["runs"]
    assert (run["status"], run["version"], run["promoted"]) == ("done", 2, True)
    assert run_command("promote", "kept/1")["previous"] == 2
    idle = run_cli(trained_twin.directory, "retrain", *blurred, "--json", PYTHONPROFILEIMPORTTIME="1")
    assert (idle.json_output["new"], idle.json_output["promoted"], idle.json_output["champion"]) == (
        False,
        False,
        1,
    )
    assert {"model", "version", "report", "metrics"} <= idle.json_output.keys()
    assert not {"ray", "torch"} & {line.rpartition("|")[2].strip() for line in idle.stderr.splitlines()}
    listed = run_command("versions", "kept")["versions"]
    assert [(version["aliases"], version["held"]) for version in listed] == [
        (["champion"], True),
        ([], False),
    ]


@pytest.mark.slow
def test_a_schedule_reports_a_failed_command_and_ends_on_a_signal(trained_twin, tmp_path):
    line = [
        Path(sys.executable).with_name("eigentwin"),
        "schedule",
        trained_twin.directory / "line.yaml",
        "--json",
    ]
    line += ["--cron", "@yearly", "--now", "--set", "design.samples=5", "--workspace", tmp_path]
    with subprocess.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        assert any("next run at" in message for message in process.stderr)
        process.send_signal(signal.SIGTERM)
        (run,) = json.loads(process.communicate()[0])["runs"]
    assert (process.returncode, run["status"]) == (0, "failed")
    assert "5 rows are too few" in run["reason"]
