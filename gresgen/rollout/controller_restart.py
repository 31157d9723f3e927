"""Refuse a rollout if restarting the controller beside running slurmds would harm jobs."""

import re
from collections.abc import Mapping

from gresgen.errors import GresgenError, printable
from gresgen.plan.compare import Comparison
from gresgen.protocol import NodeState
from gresgen.util.hostlist import fold

_Gpus = list[tuple[str | None, int]]


def check_controller_may_restart(comparison: Comparison, states: Mapping[str, NodeState]) -> None:
    """`comparison` is that of the controller's files. `states` tell what it has loaded."""
    conf = comparison.after.slurm_conf
    leaving = {name for name, state in states.items() if not state.is_dynamic} - conf.line_of.keys()
    if other := leaving | (conf.line_of.keys() - comparison.before.slurm_conf.line_of.keys()):
        raise GresgenError(
            printable(
                f"{fold(other)}: Slurm's list of nodes changes, which needs a restart of all daemons together. So the "
                "rollout stops. Run gresgen.gpu.site, make that restart, and then run the rollout again"
            )
        )
    edited = [
        name
        for name in comparison.before.site_nodes & states.keys()
        if states[name].is_in_service and _differ(_loaded_gpus(states[name]), _written_gpus(comparison, name))
    ]
    if edited:
        raise GresgenError(
            printable(
                f"{fold(edited)}: their Gres= in slurm.conf is not the one that the controller has loaded, so its "
                "restart could end their jobs. Drain these nodes yourself, and run the rollout once they are idle"
            )
        )


def _loaded_gpus(state: NodeState) -> _Gpus:
    """From a text such as gpu:a100:2(S:0,1),shard:8."""
    entries = (entry.split(":") for entry in re.sub(r"\(.*?\)", "", state.gres).split(","))
    gpus = (words for words in entries if words[0] == "gpu" and words[-1].isdecimal())
    return [(words[1] if len(words) > 2 else None, int(words[-1])) for words in gpus]


def _written_gpus(comparison: Comparison, name: str) -> _Gpus:
    conf = comparison.before.slurm_conf
    requests = conf.node_lines[conf.line_of[name]].spec.requests
    return [(request.type, request.amount) for request in requests if request.name == "gpu"]


def _differ(loaded: _Gpus, written: _Gpus) -> bool:
    """Whether the count or the order of the Types differs. The controller may show Types that it learnt from slurmd."""
    if not (loaded and written):
        return False
    if sum(count for _, count in loaded) != sum(count for _, count in written):
        return True
    return loaded != written and set(loaded) == set(written)
