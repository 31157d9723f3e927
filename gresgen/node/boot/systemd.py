"""What the boot program asks of systemd."""

import subprocess
import time
from typing import List, Set

from gresgen.common.boot_conf import BOOT_UNIT

MAX_WAIT_SECONDS = 600


def _systemctl(*arguments: str) -> str:
    done = subprocess.run(["systemctl", *arguments], stdout=subprocess.PIPE, universal_newlines=True)
    return done.stdout


def _property(name: str, units: List[str]) -> Set[str]:
    lines = _systemctl("show", f"--property={name}", "--", *units).splitlines()
    return {word for line in lines for word in line.partition("=")[2].split()}


def state(unit: str) -> str:
    """Such as 'active', 'activating', 'inactive' or 'failed'."""
    return "".join(_property("ActiveState", [unit]))


def restart_soon(unit: str) -> None:
    """Ask for a start or restart, without waiting for it."""
    _systemctl("restart", "--no-block", "--", unit)


def wait_for_units_before(daemons: List[str]) -> None:
    """Wait for the units that these daemons are ordered after, such as one that builds the driver."""
    earlier = _property("After", daemons) - _property("Before", [BOOT_UNIT]) - {BOOT_UNIT}
    end = time.monotonic() + MAX_WAIT_SECONDS
    while time.monotonic() < end:
        # Each line has the job's number, unit, type and state.
        jobs = [line.split() for line in _systemctl("list-jobs", "--no-legend", "--full").splitlines()]
        states = {job[1]: job[3] for job in jobs if len(job) == 4 and job[1] != BOOT_UNIT}
        # If nothing else runs, then what is left waits for us.
        if earlier.isdisjoint(states) or "running" not in states.values():
            return
        time.sleep(2)
