"""Run Slurm's commands, and read what scontrol shows of a node."""

import os
import re
import subprocess
from typing import Dict, List, Optional

from gresgen.common.slurm_releases import Since
from gresgen.node.shared.slurmd import Slurmd

SCONTROL_SECONDS = 60

_NO_CONTACT = re.compile(
    r"(?i)unable to contact|timed out|connection |zero bytes|standby mode|configuration source|authent"
)
_NO_SACK_SOCKET = re.compile(r"(?i)sack.socket")
_NO_SLURMD = {"NOT_RESPONDING", "POWER", "POWERED_DOWN", "POWERING_DOWN", "POWERING_UP", "FUTURE", "UNKNOWN"}


class ControllerUnreachable(Exception):
    """It may answer later."""


class NeedsSlurmd(ControllerUnreachable):
    """Under AuthType=auth/slurm, scontrol gets its credentials from a socket that slurmd serves."""


class ScontrolFailed(Exception):
    """There is no scontrol, or the controller refuses what it asks."""


class ShownNode:
    """One node in the output of `scontrol show node`."""

    def __init__(self, shown: str) -> None:
        self.name = _field(r"NodeName=(\S+)", shown)
        state = _field(r"\sState=(\S+)", shown)
        flags = set(re.findall(r"\w+", state))
        # Slurm 20.11 writes MIXED@ for a node with jobs. For any other it writes REBOOT, also in place of DOWN.
        self.is_to_reboot = "REBOOT" in state or "@" in state
        self.is_drained = not flags.isdisjoint({"DRAIN", "FAIL"})
        self.is_down = "DOWN" in flags
        self.is_invalid = "INVALID_REG" in flags
        self.is_dynamic = "DYNAMIC" in state
        self.responds = "*" not in state and flags.isdisjoint(_NO_SLURMD)
        self.is_awaited = "*" not in state and flags & _NO_SLURMD == {"UNKNOWN"}
        # Further lines of a reason are indented more deeply than the fields.
        self.reason = re.sub(r" \[[^\[\]]*@[^\[\]]*\]$", "", _field(r"(?m)^ +Reason=(.*(?:\n {4,}.*)*)", shown))
        if flags.isdisjoint({"DRAIN", "DOWN", "FAIL", "REBOOT"}):
            # Slurm can keep the old reason of a node that was resumed.
            self.reason = ""
        self.slurmd_started = int(_field(r"SlurmdStartTime=([0-9]+)", shown) or 0)
        self.has_jobs = not flags.isdisjoint({"ALLOCATED", "MIXED", "COMPLETING"})
        self.gres = _field(r"\sGres=(\S+)", shown)


class SlurmClient:
    """Slurm's commands on this host. Each method raises one of the errors above."""

    def __init__(self, slurmd: Slurmd, slurm_conf: Optional[str], seconds: float = SCONTROL_SECONDS) -> None:
        self._slurmd, self._seconds = slurmd, seconds
        found_by = {
            "SLURM_CONF": slurm_conf or slurmd.own_conf(),
            "SLURM_CONF_SERVER": slurmd.options.get("--conf-server"),
        }
        # These would narrow what squeue lists.
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("SQUEUE_")}
        self._environment: Dict[str, str] = {**inherited, **slurmd.variables, "SLURM_TIME_FORMAT": "%s"}
        self._environment.update((key, value) for key, value in found_by.items() if value)

    def node(self, name: str) -> ShownNode:
        return ShownNode(self.run("scontrol", "show", "node", name))

    def nodes(self) -> List[ShownNode]:
        parts = re.split(r"(?m)^NodeName=", self.run("scontrol", "--all", "show", "node"))
        return [ShownNode(f"NodeName={part}") for part in parts[1:]]

    def partition_states(self) -> Dict[str, str]:
        shown = self.run("scontrol", "--all", "--oneliner", "show", "partition")
        return dict(re.findall(r"(?m)^PartitionName=(\S+).* State=(\w+)", shown))

    def drain(self, name: str, reason: str) -> None:
        self.run("scontrol", "update", f"NodeName={name}", "State=DRAIN", f"Reason={reason}")

    def resume(self, name: str) -> None:
        """Put the node back into service, but none of its GPUs that an admin has drained one by one."""
        update = ("scontrol", "update", f"NodeName={name}")
        if _field(r"SLURM_VERSION\s*=\s*(\S+)", self.run("scontrol", "show", "config")) < Since.DRAINED_GPUS:
            self.run(*update, "State=RESUME")
            return
        try:
            self.run(*update, "State=RESUME_KEEP_TRES")
        except ScontrolFailed:
            # This host's scontrol is older than the controller. UNDRAIN does the same, except to a node that is down.
            self.run(*update, "State=UNDRAIN")

    def run(self, command: str, *arguments: str) -> str:
        program = self._slurmd.find_program(command)
        if not program:
            raise ScontrolFailed(f"{command} is not installed here")
        try:
            done = subprocess.run(
                [program, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                env=self._environment,
                timeout=self._seconds,
            )
        except subprocess.TimeoutExpired as error:
            raise ControllerUnreachable(f"{command} gave no answer within {self._seconds} s") from error
        except OSError as error:
            raise ScontrolFailed(str(error)) from error
        if done.returncode == 0:
            return done.stdout.decode("utf-8", "replace")
        said = " ".join((done.stderr + done.stdout).decode("utf-8", "replace").split())
        if _NO_SACK_SOCKET.search(said):
            raise NeedsSlurmd("under AuthType=auth/slurm, scontrol works only while slurmd runs")
        raise (ControllerUnreachable if _NO_CONTACT.search(said) else ScontrolFailed)(said)


def _field(pattern: str, shown: str) -> str:
    found = re.search(pattern, shown)
    return found[1] if found else ""
