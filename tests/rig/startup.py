"""Ask real Slurm, quickly and many times, whether its daemons start on a slurm.conf and a cgroup.conf."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

from tests.rig.scenario import slurm_on
from tests.rig.slurm import ENVIRONMENT
from tests.sim.machine import Cpus, Machine

HOST = "rig"


@contextlib.contextmanager
def startup_judge(release):
    """Yield refusal(daemon, files), which gives the errors of a daemon that exits, and None for one that stays up."""
    with slurm_on(Machine(HOST, Cpus(), []), release) as slurm:
        program = [sys.executable, Path(__file__).with_name("start_daemons.py"), slurm.node.chroot]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        with subprocess.Popen([*slurm.node.enter(), *program], env=ENVIRONMENT, **pipes) as server:

            def refusal(daemon, files):
                print(json.dumps([daemon, files]), file=server.stdin, flush=True)
                return json.loads(server.stdout.readline())

            yield refusal
