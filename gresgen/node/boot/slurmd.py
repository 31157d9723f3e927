"""How this node's slurmd is started, and so which slurm.conf it reads."""

import contextlib
import glob
import os
import re
import shlex
import subprocess
from typing import Dict, List, Optional, Tuple

from gresgen.common.boot_conf import SLURMD_UNIT
from gresgen.node.probe.slurm import PROGRAM_FOLDERS, unit_text
from gresgen.node.shared.sysroot import Sysroot

NAMES = ("slurmd", "slurmd-wlm")
# A configless slurmd links this to what the controller sent it.
CONFIGLESS_CONF = "/run/slurm/conf/slurm.conf"
# slurmd waits 20 s for a missing device file, and for ever for a controller.
FETCH_SECONDS = 30
VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER")

Command = Tuple[List[str], Dict[str, str]]


class Slurmd:
    """The command line and environment of the running slurmd, else of its unit, else the defaults."""

    def __init__(self) -> None:
        running = _running_command()
        self.is_running = running is not None
        self._words, environment = running or _unit_command() or ([], {})
        self.variables = {key: value for key, value in {**os.environ, **environment}.items() if key in VARIABLES}
        self._program = self._words[0] if self._words and os.path.isabs(self._words[0]) else None
        self.conf_server = self.option("--conf-server")

    def option(self, name: str) -> Optional[str]:
        """The value of an option, written as -N NAME, -NNAME, --conf TEXT or --conf=TEXT."""
        joined = f"{name}=" if name.startswith("--") else name
        for word, following in zip(self._words, [*self._words[1:], None]):
            if word == name or word.startswith(joined):
                return following if word == name else word[len(joined) :]
        return None

    def find_program(self, name: str) -> Optional[str]:
        """One of Slurm's programs, best from the same installation as this slurmd."""
        folders = [os.path.dirname(self._program)] if self._program else []
        folders = [*folders, *os.get_exec_path(), *PROGRAM_FOLDERS]
        paths = (os.path.join(os.path.dirname(folder), last, name) for folder in folders for last in ("sbin", "bin"))
        return next((path for path in paths if os.path.isabs(path) and os.access(path, os.X_OK)), None)

    def own_conf(self) -> Optional[str]:
        """The node's own slurm.conf. None if slurmd gets it from the controller, or has it in an unusual place."""
        if self.conf_server:
            return None
        prefix = os.path.dirname(os.path.dirname(self._program or "/usr/sbin/slurmd"))
        usual = (f"{folder}/slurm.conf" for folder in (f"{prefix}/etc", "/etc/slurm", "/etc/slurm-llnl"))
        return self.option("-f") or self.variables.get("SLURM_CONF") or next(filter(os.path.exists, usual), None)

    def fetched_conf(self, fetch: bool) -> Optional[str]:
        """The slurm.conf that the controller sent. With `fetch`, a slurmd that has yet to start asks for it now."""
        before = _written_at(CONFIGLESS_CONF)
        if self.is_running or not fetch:
            return CONFIGLESS_CONF if before else None
        program = self.find_program("slurmd")
        if program:
            # -G fetches the files as the daemon would, prints the GRES, and exits without registering.
            command = [program, "-G"]
            for name in ("--conf-server", "--authinfo", "--ca-cert-file", "-N"):
                command += [name, self.option(name) or ""] if self.option(name) else []
            quiet, environment = subprocess.DEVNULL, {**os.environ, **self.variables}
            with contextlib.suppress(subprocess.TimeoutExpired):
                subprocess.call(command, stdout=quiet, stderr=quiet, env=environment, timeout=FETCH_SECONDS)
        return CONFIGLESS_CONF if _written_at(CONFIGLESS_CONF) not in (before, None) else None


def _written_at(path: str) -> Optional[int]:
    return os.stat(path).st_mtime_ns if os.path.exists(path) else None


def _processes_of_root(names: Tuple[str, ...]) -> List[str]:
    """The folders under /proc of root's processes with one of these names."""
    sysroot = Sysroot()
    folders = (f"/proc/{pid}" for pid in sysroot.names("/proc") if pid.isdecimal())
    named = (folder for folder in folders if sysroot.text(f"{folder}/comm") in names)
    return [folder for folder in named if sysroot.fields(f"{folder}/status", ":").get("Uid", "").startswith("0\t")]


def has_job_steps() -> bool:
    """Whether a job runs here. Each step has a slurmstepd, which outlives slurmd and puts the step in its title."""
    titles = (
        Sysroot().text(f"{folder}/cmdline") or "" for folder in _processes_of_root(("slurmstepd", "slurmstepd-wlm"))
    )
    return any(re.search(r"\[[0-9]+\.", title) for title in titles)


def _running_command() -> Optional[Command]:
    sysroot = Sysroot()
    for folder in _processes_of_root(NAMES):
        words = (sysroot.text(f"{folder}/cmdline") or "").split("\0")
        # With these options, it only prints something.
        if words[0] and not {"-C", "-G", "-V"}.intersection(words):
            return words, _assignments((sysroot.text(f"{folder}/environ") or "").split("\0"))
    return None


def _unit_command() -> Optional[Command]:
    text = unit_text(Sysroot(), SLURMD_UNIT).replace("\\\n", " ")
    environment = _assignments([word for line in _settings(text, "Environment") for word in shlex.split(line)])
    for pattern in _settings(text, "EnvironmentFile"):
        for path in sorted(glob.glob(pattern.lstrip("-"))):
            lines = (Sysroot().text(path) or "").replace("\\\n", "").splitlines()
            environment.update((key, _unquoted(value)) for key, value in _assignments(lines).items())
    for line in _settings(text, "ExecStart")[-1:]:
        words = _expanded(line.lstrip("-@:+!"), environment)
        # The daemon may stand behind a wrapper, such as numactl or sh -c.
        for command in (words, _expanded(words[-1], environment) if words[-2:-1] == ["-c"] else []):
            start = next((number for number, word in enumerate(command) if os.path.basename(word) in NAMES), None)
            if start is not None:
                return command[start:], environment
    return ([], environment) if text.strip() else None


def _settings(text: str, key: str) -> List[str]:
    """A unit's values for a key. An empty one clears those before it."""
    values: List[str] = []
    for value in re.findall(rf"(?m)^[ \t]*{key}[ \t]*=(.*)", text):
        values = [*values, value.strip()] if value.strip() else []
    return values


def _assignments(lines: List[str]) -> Dict[str, str]:
    return {key.strip(): value.strip() for key, equals, value in (line.partition("=") for line in lines) if equals}


def _unquoted(value: str) -> str:
    return value[1:-1] if value[:1] in ("'", '"') and value.endswith(value[0]) else value


def _expanded(line: str, environment: Dict[str, str]) -> List[str]:
    """Split a command line as systemd does: $NAME gives any number of words, and ${NAME} stays in its word."""
    words: List[str] = []
    for word in shlex.split(line):
        if re.fullmatch(r"\$\w+", word):
            words += shlex.split(environment.get(word[1:], ""))
        else:
            words.append(re.sub(r"\$\{(\w+)\}", lambda name: environment.get(name[1], ""), word))
    return words
