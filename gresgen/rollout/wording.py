"""What a rollout says before it starts, and of the nodes that it leaves."""

from collections.abc import Mapping

from gresgen.plan.wording import once_for_all_nodes
from gresgen.protocol import NodeState
from gresgen.rollout.turns import MAX_FAILURES, Need, has_failed, is_ours, is_stopped
from gresgen.util.hostlist import fold


def describe_rollout(needs: Mapping[str, Need], bound: int, tasks_file: str, has_holds: bool) -> str:
    rows = {
        f"drain, at most {bound} at a time, and change each once it is idle": [n for n in needs if needs[n].drain],
        f"run the tasks of {tasks_file} while drained": [name for name in needs if needs[name].tasks],
        "give the cards their mig_layout while drained": [name for name in needs if needs[name].may_split],
        "restart slurmd, without a drain": [name for name in needs if not needs[name].drain],
    }
    lines = [f"  {fold(names)}: {text}" for text, names in rows.items() if names]
    if tasks_file and not any(need.tasks for need in needs.values()):
        lines.append(f"  No node has yet to run the tasks of {tasks_file}. To run them again, change that file")
    if lines:
        return "\n".join(["The rollout:", *lines])
    return "" if has_holds else "No node needs a drain or a restart."


def describe_left(
    needs: Mapping[str, Need], states: Mapping[str, NodeState], failures: Mapping[str, str], bound: int
) -> list[str]:
    """A line for each cause for which nodes are not done."""
    failed = {*failures, *(name for name, state in states.items() if has_failed(state))}
    if is_stopped(states, failures.keys()):
        waiting = f"not started, since {MAX_FAILURES} or more nodes have failed"
    elif len(failed) >= bound:
        waiting = "not started, since the failed nodes use up gresgen_max_drained. Mend them, or raise that"
    else:
        waiting = "not done yet"
    causes = {name: _why_left(states[name], need, waiting) for name, need in needs.items()}
    causes |= {name: f"failed: {cause}" for name, cause in failures.items()}
    return once_for_all_nodes(sorted(causes.items()))


def _why_left(state: NodeState, need: Need, waiting: str) -> str:
    if state.is_to_reboot:
        return "waiting for a reboot that someone has asked for"
    if is_ours(state):
        return "drained, with jobs that still run. They stay drained, and the next run takes them"
    if not state.responds:
        return "not responding to Slurm" + (". A reboot gives the cards their mig_layout" if need.may_split else "")
    if state.is_out_of_service and need.tasks:
        return "out of service for someone else's reason, so the tasks did not run there"
    return waiting
