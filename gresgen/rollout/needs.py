"""What each node still needs, by the plan and by what its slurmd has loaded."""

from collections.abc import Collection, Mapping

from gresgen.common.content import digest
from gresgen.common.unfinished import STOPPED_MARK, TASKS_MARK
from gresgen.holds import Hold
from gresgen.normalize.mig_layouts import lacks_its_layout
from gresgen.plan.causes import InstallCause
from gresgen.plan.install.fleet import FleetPlan
from gresgen.plan.loaded import left_by_earlier_runs
from gresgen.plan.state.host import Host
from gresgen.protocol import NodeState
from gresgen.rollout.turns import Need, is_ours


def refused(plan: FleetPlan) -> dict[str, tuple[Hold, ...]]:
    """The hosts that are held back for more than their jobs. No drain would help them."""
    holds = {name: plan.holds[name] for name in plan.holds.keys() & plan.known.hosts.keys()}
    return {name: each for name, each in holds.items() if each[0].cause is not InstallCause.IN_SERVICE}


def find_needs(
    plan: FleetPlan, states: Mapping[str, NodeState], tasks_mark: str, drained_in_run: Collection[str]
) -> dict[str, Need]:
    """`plan` holds back each node that has a slurmd. `tasks_mark` is empty without gresgen_while_drained."""
    needs, not_to_drain = {}, refused(plan)
    for name in plan.known.hosts.keys() & states.keys():
        host, is_drained = plan.known.hosts[name], is_ours(states[name])
        if name in not_to_drain and not is_drained:
            continue
        owed, tasks = left_by_earlier_runs(host), _lacks_tasks(plan, host, tasks_mark)
        # An earlier run may have stopped at any step of this node's turn.
        was_stopped = STOPPED_MARK in host.now.files and host.now.slurmd is None
        new_lines = name in plan.holds or bool(owed) or was_stopped or (is_drained and name not in drained_in_run)
        if new_lines or tasks or is_drained:
            drain = name in plan.holds or owed.needs_drain or tasks or is_drained or was_stopped
            may_split = drain and name not in not_to_drain and _may_lack_its_layout(plan, host, tasks)
            needs[name] = Need(drain, tasks, new_lines, host.slurm.is_controller, was_stopped, may_split)
    return needs


def _may_lack_its_layout(plan: FleetPlan, host: Host, has_tasks: bool) -> bool:
    """Tasks that load the driver anew take the instances away."""
    settings = plan.known.site.for_node(host.node)
    return bool(settings.mig_layout) and (has_tasks or lacks_its_layout(host.live_facts(), settings))


def _lacks_tasks(plan: FleetPlan, host: Host, tasks_mark: str) -> bool:
    node, mark = plan.attempt.fleet.nodes.get(host.node), host.now.files.get(TASKS_MARK)
    has_gpus = bool(node and node.hardware.gpus and "slurm" in node.hardware.settings.targets)
    return bool(tasks_mark) and has_gpus and not (mark and mark.digest == digest(tasks_mark.encode()))
