"""Drain and resume this node through scontrol, and leave every reason but the check's own alone."""

import os
import re
import subprocess
from typing import List, NamedTuple, Optional

from gresgen.node.boot import reasons
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared.slurmd import find_slurmd, has_job_steps

SCONTROL_SECONDS = 60

_NO_CONTACT = re.compile(
    r"(?i)unable to contact|timed out|connection |zero bytes|standby mode|configuration source|authent"
)
_NO_SACK_SOCKET = re.compile(r"(?i)sack.socket")


class ControllerUnreachable(Exception):
    """It may answer later."""


class NeedsSlurmd(ControllerUnreachable):
    """Under AuthType=auth/slurm, scontrol gets its credentials from a socket that slurmd serves."""


class ScontrolFailed(Exception):
    """There is no scontrol, or the controller refuses what it asks."""


class NodeIdentity(NamedTuple):
    """The node's name in Slurm, and the slurm.conf that leads to its controller. Each is None if it is not known."""

    name: Optional[str]
    slurm_conf: Optional[str]


class NodeAtController:
    """This node, as the controller has it now. Making one, and each method, raises one of the errors above."""

    def __init__(self, identity: NodeIdentity) -> None:
        slurmd = find_slurmd()
        self._program = slurmd.find_program("scontrol")
        self._name = identity.name or read_config(slurmd, None, {}).name
        found_by = {
            "SLURM_CONF": identity.slurm_conf or slurmd.own_conf(),
            "SLURM_CONF_SERVER": slurmd.options.get("--conf-server"),
        }
        self._environment = {**os.environ, **slurmd.variables, "SLURM_TIME_FORMAT": "%s"}
        self._environment.update((key, value) for key, value in found_by.items() if value)
        self._look()

    def _look(self) -> None:
        shown = self._scontrol("show", "node", self._name)
        state = _field(r"\sState=(\S+)", shown)
        flags = set(re.findall(r"\w+", state))
        # Slurm 20.11 writes MIXED@ for a node with jobs. For any other it writes REBOOT, also in place of DOWN.
        self.is_to_reboot = "REBOOT" in state or "@" in state
        self._is_drained = not flags.isdisjoint({"DRAIN", "FAIL"})
        # Further lines of a reason are indented more deeply than the fields.
        self._reason = re.sub(r" \[[^\[\]]*@[^\[\]]*\]$", "", _field(r"(?m)^ +Reason=(.*(?:\n {4,}.*)*)", shown))
        if flags.isdisjoint({"DRAIN", "DOWN", "FAIL", "REBOOT"}):
            # Slurm can keep the old reason of a node that was resumed.
            self._reason = ""
        self.slurmd_started = int(_field(r"SlurmdStartTime=([0-9]+)", shown) or 0)
        self.has_jobs = not flags.isdisjoint({"ALLOCATED", "MIXED", "COMPLETING"})

    @property
    def is_drained_by_us(self) -> bool:
        return bool(reasons.own_part(self._reason))

    @property
    def resumes_by_itself(self) -> bool:
        """Whether we drained the node, and it has had no job since."""
        return reasons.resumes_by_itself(self._reason) and self._is_idle()

    def _is_idle(self) -> bool:
        return not self.has_jobs and not has_job_steps()

    def drain(self, problems: List[str]) -> bool:
        """Drain the node, unless it has someone else's reason. Returns whether it is now drained, by anyone."""
        if not self._reason:
            # A job can start until the drain is in force, so only a look after it tells that there is none.
            self._set_reason(reasons.for_problems(problems, had_jobs=True))
            had_jobs = not self._is_idle()
        else:
            had_jobs = not self.resumes_by_itself
        if self.is_drained_by_us:
            self._set_reason(reasons.for_problems(problems, had_jobs))
        # Slurm 20.11 shows no drain on an idle node that waits for a reboot.
        return self._is_drained or self.is_drained_by_us

    def _set_reason(self, reason: str) -> None:
        if not self._is_drained or reasons.own_part(self._reason) != reason:
            self._scontrol("update", f"NodeName={self._name}", "State=DRAIN", f"Reason={reason}")
            self._look()

    def resume(self) -> None:
        self._scontrol("update", f"NodeName={self._name}", "State=RESUME")

    def _scontrol(self, *arguments: str) -> str:
        if not self._program:
            raise ScontrolFailed("scontrol is not installed here")
        try:
            done = subprocess.run(
                [self._program, *arguments],
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                env=self._environment,
                timeout=SCONTROL_SECONDS,
            )
        except subprocess.TimeoutExpired as error:
            raise ControllerUnreachable(f"scontrol gave no answer within {SCONTROL_SECONDS} s") from error
        except OSError as error:
            raise ScontrolFailed(str(error)) from error
        said = done.stdout.decode("utf-8", "replace")
        if done.returncode and _NO_SACK_SOCKET.search(said):
            raise NeedsSlurmd("under AuthType=auth/slurm, scontrol works only while slurmd runs")
        if done.returncode:
            raise (ControllerUnreachable if _NO_CONTACT.search(said) else ScontrolFailed)(" ".join(said.split()))
        return said


def _field(pattern: str, shown: str) -> str:
    found = re.search(pattern, shown)
    return found[1] if found else ""
