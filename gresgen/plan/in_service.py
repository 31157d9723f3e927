"""Which nodes have jobs or may get one at any moment. Their GPUs must keep their numbers."""

from collections.abc import Callable, Mapping
from functools import cached_property

from gresgen.plan.consent import Consent
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.protocol import NodeState, ServiceSurvey


class InService:
    """Tells that of any node, from what the hosts of a run have seen. Under gresgen_root they see nothing."""

    def __init__(self, known: KnownFleet) -> None:
        self._hosts = {name: host for name, host in known.hosts.items() if host.service}

    @cached_property
    def _of_controller(self) -> ServiceSurvey:
        surveys = (host.service for host in self._hosts.values() if host.service)
        return next((each for each in surveys if each.runs_slurmctld and each.nodes), ServiceSurvey(False, False))

    @cached_property
    def states(self) -> Mapping[str, NodeState]:
        """What a controller says of each node. Empty if none in the run has answered."""
        return {node.name: node for node in self._of_controller.nodes}

    @property
    def partitions(self) -> Mapping[str, str]:
        return self._of_controller.partitions

    def __contains__(self, name: str) -> bool:
        """Where a slurmd may run and Slurm cannot be asked, the node counts as in service."""
        state, host = self.states.get(name), self._hosts.get(name)
        if host is None or host.service is None:
            return state.is_in_service if state else bool(self._hosts) and not self.states
        if host.service.has_job_steps or (state and state.has_jobs):
            return True
        if host.before.slurmd is None:
            return False
        state = state or next((node for node in host.service.nodes if node.name == name), None)
        return state is None or state.has_jobs or not state.is_out_of_service

    def is_stopped(self, name: str) -> bool:
        """Whether a node has neither a job nor a slurmd that could be resumed on its old lines."""
        host, state = self._hosts.get(name), self.states.get(name)
        has_slurmd = host.before.slurmd is not None if host else bool(state and state.responds)
        return name not in self and not has_slurmd


def needs_to_be_drained(known: KnownFleet, consent: Consent) -> Callable[[str], bool]:
    """Tells whether a node is in service, unless the admin has taken its drain upon themselves."""
    service, is_allowed = InService(known), ChangeKind.IN_SERVICE in consent.allowed
    return lambda name: not is_allowed and name in service
