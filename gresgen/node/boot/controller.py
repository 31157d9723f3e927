"""Drain and resume this node through scontrol, without touching an admin's own drain."""

import os
import re
import subprocess
from typing import List, NamedTuple, Optional

from gresgen.node.boot import marks
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared.slurmd import find_slurmd

REASON = "gresgen: {cause} (resumes by itself)"
MAX_CAUSE_LENGTH = 300
# Slurm writes this, or adds it to a reason, while slurmd is not running.
NOT_RESPONDING = "Not responding"
SCONTROL_SECONDS = 60

# "reboot complete" is not among these. Slurm adds it only where an admin asked for nextstate=DOWN.
_ADDED_BY_SLURM = f"{NOT_RESPONDING}|Node unexpectedly rebooted|reboot (?:requested|issued|timed out)"
_OUR_REASON = re.compile(rf"gresgen: .* \(resumes by itself\)(?: : (?:{_ADDED_BY_SLURM}))*")
# Slurm writes such a reason over any other when slurmd's registration is invalid.
_INVALID_REGISTRATION = re.compile(r"gres/\w+ |Low ")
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
        shown = self._scontrol("show", "node", self._name)
        state = _field(r"\sState=(\S+)", shown)
        self._flags = set(re.findall(r"\w+", state))
        # Slurm 20.11 writes MIXED@ for a node with jobs. For any other it writes REBOOT, also in place of DOWN.
        self.is_to_reboot = "REBOOT" in state or "@" in state
        self._reason = _field(r"(?m)^\s+Reason=(.*?)(?: \[[^\[\]]*@[^\[\]]*\])?$", shown)
        if self._flags.isdisjoint({"DRAIN", "DOWN", "FAIL", "REBOOT"}):
            # Slurm can keep the old reason of a node that was resumed.
            self._reason = ""
        self.slurmd_started = int(_field(r"SlurmdStartTime=([0-9]+)", shown) or 0)
        self.has_jobs = not self._flags.isdisjoint({"ALLOCATED", "MIXED", "COMPLETING"})
        was_replaced = _INVALID_REGISTRATION.match(self._reason) and os.path.exists(marks.DRAINED_BY_US)
        self.is_drained_by_us = bool(was_replaced or _OUR_REASON.fullmatch(self._reason))
        if not self.is_drained_by_us:
            marks.remove(marks.DRAINED_BY_US)

    def drain(self, problems: List[str]) -> bool:
        """Drain the node, unless someone else has taken it out. Returns whether it is now drained, by anyone."""
        cause = re.sub(r"[^ -~]", "?", "; ".join(problems))
        reason = REASON.format(cause=cause if len(cause) <= MAX_CAUSE_LENGTH else f"{cause[:MAX_CAUSE_LENGTH]}...")
        is_drained = not self._flags.isdisjoint({"DRAIN", "FAIL"})
        if self._reason not in ("", NOT_RESPONDING) and not self.is_drained_by_us:
            return is_drained
        if not is_drained or not self._reason.startswith(reason):
            self._scontrol("update", f"NodeName={self._name}", "State=DRAIN", f"Reason={reason}")
        marks.touch(marks.DRAINED_BY_US)
        return True

    def resume(self) -> None:
        self._scontrol("update", f"NodeName={self._name}", "State=RESUME")
        marks.remove(marks.DRAINED_BY_US)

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
