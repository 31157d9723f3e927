"""The version of the node's Slurm. Its program is run as root, so a user's file must never be taken for it."""

import itertools
import os
import re
from typing import Iterator, List, Optional

from gresgen.node.shared.sysroot import Sysroot

DAEMONS = ("slurmctld", "slurmd")
# In Debian, those names are links to slurmctld-wlm and slurmd-wlm.
PROGRAM_NAMES = (*DAEMONS, *(f"{daemon}-wlm" for daemon in DAEMONS))
# In systemd's order of precedence.
UNIT_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/usr/local/lib/systemd/system",
    "/usr/lib/systemd/system",
    "/lib/systemd/system",
)
# Under sudo, PATH may lack these.
PROGRAM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin")
# The kernel adds this to the path of a running program whose file was removed or replaced.
DELETED = " (deleted)"


def read_version(sysroot: Sysroot) -> Optional[str]:
    """Ask the program of the running daemon, else that of its unit, else the one in PATH. The first answer counts."""
    if not sysroot.is_live:
        return None
    asked = set()
    for program in itertools.chain(_running_programs(sysroot), _unit_programs(sysroot), _programs_in_path()):
        if program not in asked and os.path.isfile(program):
            asked.add(program)
            version = _ask_version(program)
            if version:
                return version
    return None


def pid_files(daemon: str) -> List[str]:
    """Where the usual packages and units put a daemon's pid file."""
    return [f"{folder}/{daemon}.pid" for folder in ("/run", "/run/slurm", "/run/slurm-llnl", f"/run/{daemon}")]


def _running_programs(sysroot: Sysroot) -> Iterator[str]:
    """The programs of the daemons that a pid file names, and then of those that root runs."""
    for pid_file in (path for daemon in DAEMONS for path in pid_files(daemon)):
        pid = sysroot.text(pid_file) or ""
        if pid.isdecimal():
            yield from _programs_of(sysroot, pid, pid_file)
    for pid in filter(str.isdecimal, sysroot.names("/proc")):
        yield from _programs_of(sysroot, pid)


def _programs_of(sysroot: Sysroot, pid: str, pid_file: Optional[str] = None) -> List[str]:
    """The files that can tell a process's version, if it is one of Slurm's daemons."""
    running = f"/proc/{pid}/exe"
    try:
        target = os.readlink(running)
        path = target[: -len(DELETED)] if target.endswith(DELETED) else target
        if os.path.basename(path) not in PROGRAM_NAMES:
            return []
        owner = os.stat(running).st_uid
        started_by_root = sysroot.fields(f"/proc/{pid}/status", ":").get("Uid", "").startswith("0\t")
        # slurmctld runs as SlurmUser. A stale pid file can name anyone's process, so the program's owner counts too.
        if not started_by_root and not (pid_file and owner in (0, os.stat(pid_file).st_uid)):
            return []
        # After an upgrade the new file counts, since it is the one that will read our files at the restart.
        if os.path.exists(path) and os.stat(path).st_uid in (0, owner):
            return [path]
        return [running] if path != target else []
    except OSError:
        # A kernel thread, a process that has ended, or one that we may not see.
        return []


def _unit_programs(sysroot: Sysroot) -> Iterator[str]:
    """The daemon's path in the last ExecStart= of its unit, also behind a wrapper such as numactl or sh -c."""
    for daemon in DAEMONS:
        commands = re.findall(r"(?m)^[ \t]*ExecStart[ \t]*=((?:.*\\\n)*.*)", unit_text(sysroot, f"{daemon}.service"))
        if commands:
            yield from re.findall(rf"""(?:^[-@:+!]*|[\s"'][-@:+!]*)(/[^\s"']*/{daemon})(?![^\s"';\\])""", commands[-1])


def unit_text(sysroot: Sysroot, unit: str) -> str:
    """A unit's file, followed by its drop-ins in the order in which systemd applies them."""
    files = (sysroot.text(f"{folder}/{unit}") for folder in UNIT_FOLDERS)
    drop_ins = {
        name: f"{folder}/{unit}.d/{name}"
        for folder in reversed(UNIT_FOLDERS)
        for name in sysroot.names(f"{folder}/{unit}.d")
        if name.endswith(".conf")
    }
    main = next((text for text in files if text is not None), "")
    return "\n".join([main, *(sysroot.text(drop_ins[name]) or "" for name in sorted(drop_ins))])


def _programs_in_path() -> Iterator[str]:
    folders = [*os.get_exec_path(), *PROGRAM_FOLDERS]
    return (os.path.join(folder, daemon) for daemon in DAEMONS for folder in folders)


def _ask_version(program: str) -> Optional[str]:
    import subprocess

    try:
        said = subprocess.check_output([program, "-V"], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL, timeout=10)
    except (OSError, subprocess.SubprocessError):
        return None
    version = re.search(rb"\d\d\.\d\d\.\d+", said)
    return version.group().decode() if version else None
