"""Drain and resume this node through scontrol, and leave every reason but the check's own alone."""

from typing import List, NamedTuple, Optional

from gresgen.common import drain_reasons
from gresgen.node.boot.slurm_files import read_config
from gresgen.node.shared.scontrol import SlurmClient
from gresgen.node.shared.slurmd import find_slurmd, has_job_steps


class NodeIdentity(NamedTuple):
    """The node's name in Slurm, and the slurm.conf that leads to its controller. Each is None if it is not known."""

    name: Optional[str]
    slurm_conf: Optional[str]


class NodeAtController:
    """This node, as the controller has it now. Making one, and each method, raises SlurmClient's errors."""

    def __init__(self, identity: NodeIdentity) -> None:
        slurmd = find_slurmd()
        self._name = identity.name or read_config(slurmd, None, {}).name
        self._client = SlurmClient(slurmd, identity.slurm_conf)
        self.shown = self._client.node(self._name)

    @property
    def is_drained_by_us(self) -> bool:
        return bool(drain_reasons.own_part(self.shown.reason))

    @property
    def resumes_by_itself(self) -> bool:
        """Whether we drained the node, and it has had no job since."""
        return drain_reasons.resumes_by_itself(self.shown.reason) and self._is_idle()

    def _is_idle(self) -> bool:
        return not self.shown.has_jobs and not has_job_steps()

    def drain(self, problems: List[str]) -> bool:
        """Drain the node, unless it has someone else's reason. Returns whether it is now drained, by anyone."""
        if not self.shown.reason:
            # A job can start until the drain is in force, so only a look after it tells that there is none.
            self._set_reason(drain_reasons.for_problems(problems, had_jobs=True))
            had_jobs = not self._is_idle()
        else:
            had_jobs = not self.resumes_by_itself
        if self.is_drained_by_us:
            self._set_reason(drain_reasons.for_problems(problems, had_jobs))
        # Slurm 20.11 shows no drain on an idle node that waits for a reboot.
        return self.shown.is_drained or self.is_drained_by_us

    def _set_reason(self, reason: str) -> None:
        if not self.shown.is_drained or drain_reasons.own_part(self.shown.reason) != reason:
            self._client.drain(self._name, reason)
            self.shown = self._client.node(self._name)

    def resume(self) -> None:
        self._client.resume(self._name)
