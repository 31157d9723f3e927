"""The version of the node's Slurm. Its program is run as root, so a user's file must never be taken for it."""

import os
import re
from typing import Iterator, List, Optional

from gresgen.node.shared import slurm_host
from gresgen.node.shared.sysroot import Sysroot

DAEMONS = ("slurmctld", "slurmd")
# The kernel adds this to the path of a running program whose file was removed or replaced.
DELETED = " (deleted)"


def read_version(sysroot: Sysroot) -> Optional[str]:
    """Ask the program of the running daemon, else that of its unit, else the one in PATH. The first answer counts."""
    if not sysroot.is_live:
        return None
    asked = set()
    for program in programs(sysroot):
        if program not in asked and os.path.isfile(program):
            asked.add(program)
            version = _ask_version(program)
            if version:
                return version
    return None


def programs(sysroot: Sysroot) -> Iterator[str]:
    """The files that may be a daemon of this node's Slurm, the likeliest first."""
    for daemon in DAEMONS:
        for pid_file in slurm_host.pid_files(daemon):
            pid = sysroot.text(pid_file) or ""
            if pid.isdecimal():
                yield from _programs_of(f"/proc/{pid}", pid_file)
    for process in slurm_host.processes_of_root(sysroot, *DAEMONS):
        yield from _programs_of(process)
    for daemon in DAEMONS:
        command, _ = slurm_host.unit_command(sysroot, daemon)
        yield from filter(os.path.isabs, command[:1])
    for daemon in DAEMONS:
        yield from slurm_host.find_programs(sysroot, daemon)


def _programs_of(process: str, pid_file: Optional[str] = None) -> List[str]:
    """The files that can tell the version of a Slurm daemon, which `pid_file` names or else root runs."""
    running = f"{process}/exe"
    try:
        target = os.readlink(running)
        path = target[: -len(DELETED)] if target.endswith(DELETED) else target
        if os.path.basename(path) not in slurm_host.program_names(*DAEMONS):
            return []
        owner = os.stat(running).st_uid
        # slurmctld runs as SlurmUser. A stale pid file can name anyone's process, so the program's owner counts too.
        if pid_file and owner not in (0, os.stat(pid_file).st_uid):
            return []
        # After an upgrade the new file counts, since it is the one that will read our files at the restart.
        if os.path.exists(path) and os.stat(path).st_uid in (0, owner):
            return [path]
        return [running] if path != target else []
    except OSError:
        # A kernel thread, a process that has ended, or one that we may not see.
        return []


def _ask_version(program: str) -> Optional[str]:
    import subprocess

    try:
        said = subprocess.check_output([program, "-V"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\d\d\.\d\d\.\d+", said)
    return version.group().decode() if version else None
