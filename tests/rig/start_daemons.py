"""Runs on a simulated node: start a Slurm daemon on each set of files, and say whether it stays up.

Usage: start_daemons.py SLURM_CHROOT. Each line of input is JSON: [daemon, {name: text}]. Each line of output is JSON:
null if the daemon came up, or else its errors. One process serves all cases, since entering the node is the main cost.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

# Each daemon's command, and what it logs once all of its plugins are loaded.
DAEMONS = {
    "slurmctld": (["slurmctld", "-D", "-c", "-i", "-vvvv"], b"_slurmctld_background pid"),
    "slurmd": (["slurmd", "-D", "-v"], b"slurmd started on"),
}
# A daemon that waits for a missing file exits after a minute.
GIVES_UP = rb"fatal: |retrying in 1sec"
STATE = Path("/var/spool/slurmctld")


def start(daemon, files):
    for name, text in files.items():
        Path("/etc/slurm", name).write_bytes(text.encode())
    shutil.rmtree(STATE)
    STATE.mkdir()
    command, ready = DAEMONS[daemon]
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, start_new_session=True, **streams) as process:
        # A daemon that hangs fails the test.
        timer = threading.Timer(30, os.killpg, (process.pid, signal.SIGKILL))
        timer.start()
        log = b""
        while ready not in log and (more := process.stderr.read1()):
            log += more
            if re.search(GIVES_UP, more):
                break
        hung = timer.finished.is_set()
        timer.cancel()
        os.killpg(process.pid, signal.SIGKILL)
    assert not hung, log[-2000:]
    return None if ready in log else b"\n".join(re.findall(rb"(?:error|fatal): .*", log)).decode(errors="replace")


if __name__ == "__main__":
    os.chroot(sys.argv[1])
    os.chdir("/")
    for line in sys.stdin:
        print(json.dumps(start(*json.loads(line))), flush=True)
