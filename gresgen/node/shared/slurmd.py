"""Find this host's slurmd: its process, its program, its options and the slurm.conf that it reads."""

import os
import re
import time
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

from gresgen.node.shared.sysroot import Sysroot

# A configless slurmd links this to the folder of what the controller sent it.
CONFIGLESS_CACHE = "/run/slurm/conf"
CONF_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc")
# Under sudo, PATH may lack these.
PROGRAM_FOLDERS = ("/usr/sbin", "/usr/local/sbin", "/opt/slurm/sbin")
VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")
ENABLED_UNIT = "/etc/systemd/system/multi-user.target.wants/slurmd.service"

# The options that take the next word as their value, unless one is joined to them. That of -F must be joined.
_OPTIONS_WITH_VALUE = (
    *("-d", "-f", "-L", "-n", "-N"),
    *("--authinfo", "--ca-cert-file", "--conf", "--conf-server", "--extra"),
    *("--instance-id", "--instance-type", "--parameters"),
)
# With these, slurmd only prints something.
_PRINTING_OPTIONS = {"-C", "-G", "-V"}


class Slurmd:
    """How slurmd is started. `variables` are those of its environment that lead to the configuration."""

    def __init__(self, command: Sequence[str], environment: Dict[str, str], is_running: bool = False) -> None:
        self.is_running = is_running
        self.program = command[0] if command and os.path.isabs(command[0]) else None
        self.options = parse_options(command[1:])
        self.variables = {name: environment[name] for name in VARIABLES if name in environment}

    def find_program(self, name: str) -> Optional[str]:
        """One of Slurm's programs, best from the same installation as this slurmd."""
        beside = _with_siblings([os.path.dirname(self.program)]) if self.program else []
        return next((path for path in find_programs(Sysroot(), name, beside) if os.access(path, os.X_OK)), None)

    def own_conf(self) -> Optional[str]:
        """The node's own slurm.conf. None if slurmd gets it from the controller, or has it in an unusual place."""
        if "--conf-server" in self.options:
            return None
        prefix = os.path.dirname(os.path.dirname(self.program or "/usr/sbin/slurmd"))
        usual = [f"{folder}/slurm.conf" for folder in (f"{prefix}/etc", *CONF_FOLDERS)]
        # In a job, our own variable may name a file that only the submitting host has.
        found = next(filter(os.path.isfile, [os.environ.get("SLURM_CONF", ""), *usual]), None)
        return self.options.get("-f") or self.variables.get("SLURM_CONF") or found

    def conf(self) -> Optional[str]:
        """The slurm.conf that slurmd reads: the node's own, or else the one that the controller last sent."""
        sent = f"{CONFIGLESS_CACHE}/slurm.conf"
        return self.own_conf() or (sent if os.path.isfile(sent) else None)


def find_slurmd() -> Slurmd:
    """The slurmd that runs, else the one that its unit would start, else one with the defaults."""
    sysroot = Sysroot()
    for folder, command in _running_slurmds(sysroot):
        # Only root may read this.
        variables = sysroot.text(f"{folder}/environ")
        if variables is None:
            return Slurmd(command, unit_command(sysroot, "slurmd")[1], is_running=True)
        pairs = (each.partition("=") for each in variables.split("\0"))
        return Slurmd(command, {name: value for name, _, value in pairs}, is_running=True)
    return Slurmd(*unit_command(sysroot, "slurmd"))


def parse_options(words: Sequence[str]) -> Dict[str, str]:
    """Read slurmd's options as its getopt does: -Df PATH, -NNAME, --conf=TEXT. One without a value has ''."""
    options: Dict[str, str] = {}
    remaining = iter(words)
    for word in remaining:
        if word.startswith("--"):
            start, _, value = word.partition("=")
            name = next((name for name in _OPTIONS_WITH_VALUE if name.startswith(start)), start)
        elif word.startswith("-"):
            letters, value = [*re.split(r"([dfFLnN].*)", word[1:]), ""][:2]
            options.update((f"-{letter}", "") for letter in letters)
            if not value:
                continue
            name, value = f"-{value[0]}", value[1:]
        else:
            continue
        takes_next_word = name in _OPTIONS_WITH_VALUE and not value and not word.endswith("=")
        options[name] = next(remaining, "") if takes_next_word else value
    return options


def started_at(sysroot: Sysroot) -> Optional[float]:
    """When the running slurmd started, in seconds since the epoch; None if none runs."""
    stats = (sysroot.text(f"{folder}/stat") for folder, _ in _running_slurmds(sysroot))
    ticks = [int(stat.rpartition(")")[2].split()[19]) for stat in stats if stat]
    return booted_at() + min(ticks) / os.sysconf("SC_CLK_TCK") if ticks else None


def booted_at() -> float:
    # Python 3.6 has no name for CLOCK_BOOTTIME.
    return time.time() - time.clock_gettime(7)


def has_job_steps() -> bool:
    """Whether a job runs here. Each step has a slurmstepd, which outlives slurmd and puts the step in its title."""
    sysroot = Sysroot()
    titles = (sysroot.text(f"{folder}/cmdline") or "" for folder in processes_of_root(sysroot, "slurmstepd"))
    return any(re.search(r"\[[0-9]+\.", title) for title in titles)


def _running_slurmds(sysroot: Sysroot) -> Iterator[Tuple[str, List[str]]]:
    """The folder under /proc and the command line of each."""
    for folder in processes_of_root(sysroot, "slurmd"):
        command = (sysroot.text(f"{folder}/cmdline") or "").split("\0")
        if command[0] and _PRINTING_OPTIONS.isdisjoint(parse_options(command[1:])):
            yield folder, command


def program_names(*daemons: str) -> List[str]:
    """In Debian, slurmd is a link to slurmd-wlm, and likewise the others."""
    return [*daemons, *(f"{daemon}-wlm" for daemon in daemons)]


def processes_of_root(sysroot: Sysroot, *daemons: str) -> Iterator[str]:
    """The folders under /proc of these daemons. Any user can give a process such a name, so only root's count."""
    names = program_names(*daemons)
    for pid in filter(str.isdecimal, sysroot.names("/proc")):
        folder = f"/proc/{pid}"
        if sysroot.text(f"{folder}/comm") in names and "\nUid:\t0\t" in (sysroot.text(f"{folder}/status") or ""):
            yield folder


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
    paths = (f"{folder}/{name}" for folder in dict.fromkeys([*first_folders, *_with_siblings(searched)]))
    return (path for path in paths if os.path.isabs(path) and os.path.isfile(sysroot.prefix + path))


def _with_siblings(folders: List[str]) -> List[str]:
    """Slurm's clients are in a bin, and its daemons in the sbin beside it."""
    return folders + [os.path.join(os.path.dirname(folder), last) for folder in folders for last in ("sbin", "bin")]
