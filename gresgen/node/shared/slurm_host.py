"""Where a host has Slurm's processes, programs and units. slurmd.py has how slurmd is started."""

import os
import time
from typing import Dict, Iterator, List, Sequence, Tuple

from gresgen.node.shared.sysroot import Sysroot

# A configless slurmd links this to the folder of what the controller sent it.
CONFIGLESS_CACHE = "/run/slurm/conf"
# Under sudo, PATH may lack these.
PROGRAM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin")
SLURMD_IS_ENABLED = "/etc/systemd/system/multi-user.target.wants/slurmd.service"


def program_names(*daemons: str) -> List[str]:
    """In Debian, slurmd is a link to slurmd-wlm, and likewise the others."""
    return [*daemons, *(f"{daemon}-wlm" for daemon in daemons)]


def processes_of_root(sysroot: Sysroot, *daemons: str) -> Iterator[str]:
    """The folders under /proc of these daemons. Any user can give a process such a name, so only root's count."""
    return (folder for folder in processes_named(sysroot, *daemons) if runs_as(sysroot, folder, 0))


def runs_as(sysroot: Sysroot, folder: str, uid: int) -> bool:
    return f"\nUid:\t{uid}\t" in (sysroot.text(f"{folder}/status") or "")


def processes_named(sysroot: Sysroot, *daemons: str) -> Iterator[str]:
    names = program_names(*daemons)
    for pid in filter(str.isdecimal, _pids(sysroot, daemons)):
        folder = f"/proc/{pid}"
        if sysroot.text(f"{folder}/comm") in names:
            yield folder


def _pids(sysroot: Sysroot, daemons: Sequence[str]) -> Iterator[str]:
    """Those in the daemons' pid files come first, which spares most callers a look at every process."""
    likely = {sysroot.text(path) or "" for daemon in daemons for path in pid_files(daemon)}
    yield from likely
    yield from (pid for pid in sysroot.names("/proc") if pid not in likely)


def booted_at() -> float:
    """When this host booted, in seconds since the epoch. A process's start is counted from then."""
    # Python 3.6 has no name for CLOCK_BOOTTIME.
    return time.time() - time.clock_gettime(7)


def pid_files(daemon: str) -> List[str]:
    """Where the usual packages and units put a daemon's pid file."""
    return [f"{folder}/{daemon}.pid" for folder in ("/run", "/run/slurm", "/run/slurm-llnl", f"/run/{daemon}")]


def unit_command(sysroot: Sysroot, daemon: str) -> Tuple[List[str], Dict[str, str]]:
    """The command line and the environment that a daemon gets from its unit. Without one, they are empty."""
    # A host whose daemon runs need not compile it.
    from gresgen.node.shared import unit_file

    return unit_file.read_command(sysroot, f"{daemon}.service", program_names(daemon))


def find_programs(sysroot: Sysroot, name: str, first_folders: Sequence[str] = ()) -> Iterator[str]:
    """Each file of this name in the given folders, in PATH, and where Slurm is usually installed."""
    searched = [*(os.get_exec_path() if sysroot.is_live else ()), *PROGRAM_FOLDERS]
    paths = (f"{folder}/{name}" for folder in dict.fromkeys([*first_folders, *with_siblings(searched)]))
    return (path for path in paths if os.path.isabs(path) and os.path.isfile(sysroot.prefix + path))


def with_siblings(folders: List[str]) -> List[str]:
    """Slurm's clients are in a bin, and its daemons in the sbin beside it."""
    return folders + [os.path.join(os.path.dirname(folder), last) for folder in folders for last in ("sbin", "bin")]
