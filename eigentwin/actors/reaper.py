"""Ends an embedded Ray when its driver is gone, however that ended: python reaper.py TEMPORARY_HOME PID...

Ray's agents would otherwise outlive a killed driver by a minute, trying to report its death.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def main(temporary_home: str, *pids: str) -> None:
    processes = []
    for pid in pids:
        with suppress(psutil.NoSuchProcess):
            processes.append(
                psutil.Process(int(pid))
            )  # psutil records its start time, so a reused id is safe
    sys.stdin.read()  # the driver holds the other end
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    shutil.rmtree(temporary_home, ignore_errors=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
