"""Get a configless node's files before its slurmd starts."""

import contextlib
import os
import subprocess
from typing import Optional

from gresgen.node.shared.slurm_host import CONFIGLESS_CACHE
from gresgen.node.shared.slurmd import Slurmd

SENT_CONF = f"{CONFIGLESS_CACHE}/slurm.conf"
# slurmd waits 20 s for a missing device file, and for ever for a controller.
FETCH_SECONDS = 30


def current_conf(slurmd: Slurmd) -> Optional[str]:
    """As Slurmd.conf(), but a configless slurmd that has yet to start asks the controller now."""
    if slurmd.is_running or slurmd.own_conf():
        return slurmd.conf()
    before = _written_at(SENT_CONF)
    program = slurmd.find_program("slurmd")
    if program:
        # -G fetches the files as the daemon would, prints the GRES, and exits without registering.
        command = [program, "-G"]
        for name in ("--conf-server", "--authinfo", "--ca-cert-file", "-N"):
            if slurmd.options.get(name):
                command += [name, slurmd.options[name]]
        quiet, environment = subprocess.DEVNULL, {**os.environ, **slurmd.variables}
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.call(command, stdout=quiet, stderr=quiet, env=environment, timeout=FETCH_SECONDS)
    return SENT_CONF if _written_at(SENT_CONF) not in (before, None) else None


def _written_at(path: str) -> Optional[int]:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None
