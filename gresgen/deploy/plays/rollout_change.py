"""What the rounds of a rollout need to know of the change that they carry out: an install, or a removal."""

from collections.abc import Callable, Collection, Mapping
from typing import Any, NamedTuple, Protocol

from gresgen.deploy.hosts.rollout import ControllerWork, HostTurn
from gresgen.holds import Hold
from gresgen.plan.in_service import InService
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.protocol import NodeState
from gresgen.rollout.turns import Need


class Review(NamedTuple):
    """The cluster between two rounds."""

    # What each node still needs, given Slurm's states and the nodes that this run has drained.
    needs: Callable[[Mapping[str, NodeState], Collection[str]], dict[str, Need]]
    # Why a node is not right after its turn; empty if it is.
    fault: Callable[[str], str]
    # The nodes that no drain would help, and those outside the run that keep their lines.
    refused: Mapping[str, tuple[Hold, ...]] = {}
    outside: Collection[str] = ()


class Change(Protocol):
    # Whether a round for all hosts must wait until every node has had its turn.
    ends_on_all_hosts: bool

    def begin(self, known: KnownFleet, service: InService) -> tuple[dict[str, Any], dict[str, Need]]:
        """Return what to tell of the whole change, and what each node needs. Raises GresgenError to refuse it."""

    def review(self, known: KnownFleet) -> Review: ...

    def hand_out(
        self, known: KnownFleet, turns: Mapping[str, HostTurn], may_change: Callable[[str], bool]
    ) -> tuple[dict[str, Any], ControllerWork]:
        """Store each host's work, and set `has_work` or `error` in its turn. Only some nodes' numbers `may_change`."""
