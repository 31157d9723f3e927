"""A removal as a rollout's change: first from each node whose lines change, in its turn, and then from all hosts."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from gresgen.deploy.hosts.remove import HostRemoval
from gresgen.deploy.hosts.rollout import ControllerWork, HostTurn
from gresgen.deploy.hosts.run_state import RunState
from gresgen.deploy.options import consent_from
from gresgen.deploy.plays.remove import approve_removal, refusal
from gresgen.deploy.plays.rollout_change import Review
from gresgen.errors import GresgenError
from gresgen.plan.in_service import InService
from gresgen.plan.kinds import ChangeKind
from gresgen.plan.remove.fleet import RemovalPlan, plan_removal
from gresgen.plan.remove.some_nodes import for_some_nodes
from gresgen.plan.state.known_fleet import KnownFleet
from gresgen.plan.wording import ADVICE, describe_changes
from gresgen.protocol import NodeState, RemovalSurvey
from gresgen.rollout.turns import Need, is_ours
from gresgen.util.hostlist import fold


@dataclass
class Removal:
    state: RunState
    options: dict[str, Any]
    ends_on_all_hosts = True

    def _surveys(self, known: KnownFleet) -> dict[str, RemovalSurvey]:
        removals = {name: self.state.get(HostRemoval, host.name) for name, host in known.hosts.items()}
        return {name: removal.survey for name, removal in removals.items() if removal}

    def _plan(self, known: KnownFleet, as_if_drained: bool) -> RemovalPlan:
        consent = consent_from(self.options)
        others = consent.allowed - {ChangeKind.IN_SERVICE}
        consent = replace(consent, allowed=others | {ChangeKind.IN_SERVICE} if as_if_drained else others)
        plan = plan_removal(known, self._surveys(known), consent)
        if plan.holds:
            raise refusal(plan)
        return plan

    def begin(self, known: KnownFleet, service: InService) -> tuple[dict[str, Any], dict[str, Need]]:
        plan = self._plan(known, as_if_drained=True)
        needs = _needs(known, plan, service.states)
        if outside := set(plan.nodes_to_drain) - known.hosts.keys():
            raise GresgenError(
                f"{fold(outside)}: their lines would change too, so nothing was changed. Add them to the run"
            )
        if tied := [name for name in needs if any(not each.in_gres_conf for each in plan.changes.get(name, ()))]:
            raise GresgenError(
                f"{fold(tied)}: their node lines would change, and those cannot come back one node at a time. So "
                "nothing was changed. Run gresgen.gpu.remove, which names the nodes to drain first"
            )
        return {"plan": describe_changes(plan.changes), "refusals": ""}, needs

    def review(self, known: KnownFleet) -> Review:
        plan = self._plan(known, as_if_drained=True)
        return Review(
            needs=lambda states, drained: _needs(known, plan, states),
            fault=lambda name: "it still has gresgen's lines" if plan.changes.get(name) else "",
        )

    def hand_out(
        self, known: KnownFleet, turns: Mapping[str, HostTurn], may_change: Callable[[str], bool]
    ) -> tuple[dict[str, Any], ControllerWork]:
        """In the round for all, the plan's own hold keeps the numbers of every node in service."""
        is_for_all = not any(turn.need for turn in turns.values())
        plan, files = self._plan(known, as_if_drained=not is_for_all), known.reference
        nodes = {name for name, turn in turns.items() if turn.need and not turn.error}
        nodes = {name for name in nodes if may_change(name) or name not in plan.nodes_to_drain}
        if not is_for_all:
            surveys = self._surveys(known)
            names = nodes.union(host.node for host in known.controllers) if nodes else nodes
            plan = for_some_nodes(plan, known, {name: surveys[name] for name in names}, nodes)
        # The round's own steps put the controllers first.
        told = approve_removal(self.state, known, plan, self.options, check=False, controllers=[])
        for name, turn in turns.items():
            turn.has_work = name in plan.hosts and not turn.error
        if is_for_all:
            warnings = [each for each in told["warnings"] if not each.endswith(ADVICE["restart"])]
            return {"warnings": warnings}, ControllerWork(
                [], [p for p in files.texts if not files.is_foreign(p)], False
            )
        is_sent = any(not known.reads_own_files(name) for name in nodes)
        return {}, ControllerWork([files.gres_path] if is_sent else [], [], owes_restart=bool(nodes))


def _needs(known: KnownFleet, plan: RemovalPlan, states: Mapping[str, NodeState]) -> dict[str, Need]:
    needs = {}
    for name in known.hosts.keys() & states.keys():
        is_drained, has_slurmd = is_ours(states[name]), known.hosts[name].before.slurmd is not None
        if is_drained or (has_slurmd and (plan.changes.get(name) or name in plan.nodes_to_drain)):
            needs[name] = Need(drain=is_drained or name in plan.nodes_to_drain)
    return needs
