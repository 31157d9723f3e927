"""Choose which nodes to drain, and which to change now.

Only Slurm's state and the hosts' files go into the choice, so any run can go on where another stopped.
"""

from collections.abc import Mapping, Set

from msgspec import Struct

from gresgen.common import drain_reasons
from gresgen.protocol import NodeState
from gresgen.util.hostlist import natural_key

# With this many failed nodes, the change itself is probably at fault.
MAX_FAILURES = 3


class Need(Struct, frozen=True):
    """What a node's turn must do, besides installing its files and restarting its slurmd."""

    drain: bool
    # Whether the admin's tasks have yet to run on it.
    tasks: bool = False
    # Whether its slurmd may get other lines. The controller keeps the first Cores= that it hears of, until it restarts.
    new_lines: bool = True
    # Whether it is a controller too. No other node's lines can change while that keeps its old files.
    is_controller: bool = False
    # Whether a rollout has stopped its slurmd. Such a node does not respond, and may have someone else's reason.
    was_stopped: bool = False
    # Whether its cards get their mig_layout in this turn, if they lack it by then.
    may_split: bool = False


class Choice(Struct, frozen=True):
    # The nodes whose turn it is, those to drain, and those that will be ready once their jobs have ended.
    take: list[str]
    drain: list[str]
    awaited: list[str]


def is_ours(state: NodeState) -> bool:
    """A node that was resumed can keep our reason, and then go down for another cause."""
    return (state.is_drained or state.is_to_reboot) and drain_reasons.is_of_rollout(state.reason)


def has_failed(state: NodeState) -> bool:
    return is_ours(state) and drain_reasons.is_failure_of_rollout(state.reason)


def is_stopped(states: Mapping[str, NodeState], failed: Set[str]) -> bool:
    """Whether too many nodes have failed, in this run or in earlier ones."""
    return len({*failed, *(name for name, state in states.items() if has_failed(state))}) >= MAX_FAILURES


def choose(states: Mapping[str, NodeState], needs: Mapping[str, Need], bound: int, failed: Set[str]) -> Choice:
    """`needs` has the nodes that have yet to have their turn in this run, and `failed` those whose turn failed.

    Each node with our reason counts against the bound, also a failed one, and one outside this run.
    """
    names = sorted((name for name in needs if name in states and not states[name].is_to_reboot), key=natural_key)
    if any(needs[name].is_controller and needs[name].drain for name in names):
        names = [name for name in names if needs[name].is_controller]
    drained = [name for name in names if is_ours(states[name])]
    to_restart: list[str] = []
    to_drain: list[str] = []
    if not is_stopped(states, failed):
        room = max(0, bound - sum(map(is_ours, states.values())))
        free = [n for n in names if (states[n].responds or needs[n].was_stopped) and not is_ours(states[n])]
        # A node that fails to restart is drained, so it needs room too.
        to_restart = [name for name in free if not needs[name].drain][:room]
        in_service = (name for name in free if needs[name].drain and not states[name].is_out_of_service)
        to_drain = sorted(in_service, key=lambda name: states[name].has_jobs)[: room - len(to_restart)]
        # Someone may be repairing a node that they took out of service, so it gets its lines and no tasks.
        of_others = (name for name in free if needs[name].drain and states[name].is_out_of_service)
        drained += sorted((n for n in of_others if not needs[n].tasks), key=lambda n: states[n].has_jobs)[:bound]
    idle = [name for name in drained if not states[name].has_jobs]
    return Choice([*idle, *to_restart], to_drain, [name for name in drained if states[name].has_jobs])
