"""A removal as a rollout's change: first from each node whose lines change, in its turn, and then from all hosts."""

from collections import Counter
from collections.abc import Callable, Collection, Mapping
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

    def _plan(self, known: KnownFleet, names: Collection[str], as_if_drained: bool) -> RemovalPlan:
        """_check_node_by_node() has found that none of these hosts shares its files with one that is left."""
        consent, surveys = consent_from(self.options), self._surveys(known)
        others = consent.allowed - {ChangeKind.IN_SERVICE}
        consent = replace(consent, allowed=others | {ChangeKind.IN_SERVICE} if as_if_drained else others)
        if surveys.keys() - set(names):
            surveys = {name: replace(surveys[name], may_share_slurm_files=False) for name in names}
        plan = plan_removal(known, surveys, consent)
        if plan.holds:
            raise refusal(plan)
        return plan

    def begin(self, known: KnownFleet, service: InService) -> tuple[dict[str, Any], dict[str, Need]]:
        plan = self._plan(known, known.hosts, as_if_drained=True)
        needs = _needs(known, plan, service.states)
        self._check_node_by_node(known, plan, needs)
        return {"plan": describe_changes(plan.changes)}, needs

    def _check_node_by_node(self, known: KnownFleet, plan: RemovalPlan, needs: Collection[str]) -> None:
        """A removal puts back whole files, so it can go node by node only where a file is one node's concern."""
        surveys = self._surveys(known)
        hosts_with = Counter(survey.gres_conf_identity for survey in surveys.values())

        def is_tied(name: str) -> bool:
            if name not in surveys or not known.reads_own_files(name):
                return True
            its = surveys[name]
            is_shared = hosts_with[its.gres_conf_identity] > 1 or (its.may_share_slurm_files and plan.is_partial)
            return is_shared or any(not change.in_gres_conf for change in plan.changes.get(name, ()))

        if tied := [name for name in {*needs, *plan.nodes_to_drain} if is_tied(name)]:
            raise GresgenError(
                f"{fold(tied)}: their earlier lines cannot come back one node at a time, so nothing was changed. That "
                "needs each node in the run, with a gres.conf of its own and a node line that stays. Run "
                "gresgen.gpu.remove, which names the nodes to drain first"
            )

    def review(self, known: KnownFleet) -> Review:
        plan = self._plan(known, known.hosts, as_if_drained=True)
        return Review(
            needs=lambda states, drained: _needs(known, plan, states),
            fault=lambda name: "it still has gresgen's lines" if plan.changes.get(name) else "",
        )

    def hand_out(
        self, known: KnownFleet, turns: Mapping[str, HostTurn], may_change: Callable[[str], bool]
    ) -> tuple[dict[str, Any], ControllerWork]:
        """The plan's own hold keeps the numbers of every node in service."""
        is_for_all = not any(turn.need for turn in turns.values())
        names = [name for name, turn in turns.items() if (turn.need or is_for_all) and not turn.error]
        plan = self._plan(known, names, as_if_drained=False)
        told = approve_removal(self.state, known, plan, self.options, check=False)
        for name in names:
            turns[name].has_work = True
        warnings = [each for each in told["warnings"] if is_for_all and not each.endswith(ADVICE["restart"])]
        paths = [path for path in known.reference.texts if is_for_all and not known.reference.is_foreign(path)]
        return {"warnings": warnings}, ControllerWork([], paths, owes_restart=bool(names) and not is_for_all)


def _needs(known: KnownFleet, plan: RemovalPlan, states: Mapping[str, NodeState]) -> dict[str, Need]:
    needs = {}
    for name in known.hosts.keys() & states.keys():
        is_drained, has_slurmd = is_ours(states[name]), known.hosts[name].before.slurmd is not None
        if is_drained or (has_slurmd and (plan.changes.get(name) or name in plan.nodes_to_drain)):
            needs[name] = Need(drain=is_drained or name in plan.nodes_to_drain)
    return needs
