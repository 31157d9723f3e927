"""Find this host's slurmd: its process, its program, its options and the slurm.conf that it reads."""

import contextlib
import os
import re
from typing import Dict, Iterator, List, Optional, Sequence, Tuple

from gresgen.node.shared.slurm_host import (
    CONFIGLESS_CACHE,
    booted_at,
    find_programs,
    processes_of_root,
    unit_command,
    with_siblings,
)
from gresgen.node.shared.sysroot import Sysroot

CONF_FOLDERS = ("/etc/slurm", "/etc/slurm-llnl", "/usr/local/etc", "/opt/slurm/etc")
VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")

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
        beside = with_siblings([os.path.dirname(self.program)]) if self.program else []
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
    for folder, command in running_slurmds(sysroot):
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


class Reading:
    """The last time that a running slurmd is known to have read its files."""

    def __init__(self, name: str, at: float, is_by_pid_file: bool) -> None:
        # No other reading, on any host or in any boot, has this name. Its first two words name the process.
        self.name = name
        self._at, self.is_by_pid_file = at, is_by_pid_file

    def is_before(self, path: str) -> bool:
        """Whether the file has changed since. A restored or copied file can have an old time of modification."""
        return os.path.exists(path) and os.stat(path).st_ctime > self._at


def last_reading(sysroot: Sysroot) -> Optional[Reading]:
    """None if no slurmd runs.

    A newer slurmd executes itself anew at `scontrol reconfigure`, and keeps its pid and its start time. It then writes
    its pid file again, if it has one, and makes new threads. An older one reads the files in place and leaves no trace.
    """
    for folder, _ in running_slurmds(sysroot):
        stat = _stat_of_first_worker(sysroot, folder) or sysroot.text(f"{folder}/stat")
        if stat:
            ticks, written = int(stat.rpartition(")")[2].split()[19]), _pid_file_written_at(sysroot, folder)
            name = f"{sysroot.text('/proc/sys/kernel/random/boot_id')} {folder} {ticks} {written}"
            return Reading(name, written or booted_at() + ticks / os.sysconf("SC_CLK_TCK"), written is not None)
    return None


def _stat_of_first_worker(sysroot: Sysroot, folder: str) -> Optional[str]:
    """From Slurm 24.11, this thread lasts from one execution to the next."""
    stats = (sysroot.text(f"{folder}/task/{thread}/stat") or "" for thread in sysroot.names(f"{folder}/task"))
    return next((stat for stat in stats if " (worker[1]) " in stat), None)


def _pid_file_written_at(sysroot: Sysroot, folder: str) -> Optional[float]:
    """slurmd keeps that file open, wherever SlurmdPidFile= puts it."""
    for number in sysroot.names(f"{folder}/fd"):
        if (sysroot.link_name(f"{folder}/fd/{number}") or "").endswith(".pid"):
            with contextlib.suppress(OSError):
                return os.stat(f"{sysroot.prefix}{folder}/fd/{number}").st_mtime
    return None


def has_job_steps() -> bool:
    """Whether a job runs here. Each step has a slurmstepd, which outlives slurmd and puts the step in its title."""
    sysroot = Sysroot()
    titles = (sysroot.text(f"{folder}/cmdline") or "" for folder in processes_of_root(sysroot, "slurmstepd"))
    return any(re.search(r"\[[0-9]+\.", title) for title in titles)


def running_slurmds(sysroot: Sysroot) -> Iterator[Tuple[str, List[str]]]:
    """The folder under /proc and the command line of each."""
    for folder in processes_of_root(sysroot, "slurmd"):
        command = (sysroot.text(f"{folder}/cmdline") or "").split("\0")
        if command[0] and _PRINTING_OPTIONS.isdisjoint(parse_options(command[1:])):
            yield folder, command
