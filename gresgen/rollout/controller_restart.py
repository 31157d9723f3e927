"""Refuse a rollout if restarting the controller beside running slurmds would harm jobs."""

import functools
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Literal

from gresgen.cluster.slurm_conf import SlurmConf
from gresgen.common.gres_values import GresRequest, gres_requests
from gresgen.common.slurm_syntax import pairs_of
from gresgen.errors import GresgenError, printable
from gresgen.plan.compare import Comparison
from gresgen.plan.state.slurm_copy import SlurmCopy
from gresgen.protocol import NodeState
from gresgen.util.hostlist import fold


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
    if edited := _with_other_gres(comparison.before, [state for state in states.values() if state.is_in_service]):
        raise GresgenError(
            printable(
                f"{fold(edited)}: the Gres= of their node line is not the one that the controller has loaded, so its "
                "restart could end their jobs. Drain these nodes yourself, and run the rollout once they are idle"
            )
        )


def check_partitions_outlast_restart(conf: SlurmConf, states: Mapping[str, str]) -> None:
    """A restart gives each partition the state in slurm.conf, and ends the jobs of one that is not there."""
    written = {"DEFAULT": "UP"}
    for line in conf.lines_with("partitionname"):
        name = "DEFAULT" if line.value.upper() == "DEFAULT" else line.value
        written[name] = pairs_of(line.rest).get("state", written.get(name, written["DEFAULT"])).upper()
    if differing := [
        f"PartitionName={name} State={state}" for name, state in states.items() if written.get(name) != state
    ]:
        raise GresgenError(
            printable(
                f"Slurm has {', '.join(differing)}, and slurm.conf does not. A restart of the controller would undo "
                "that, so the rollout stops. Write it into slurm.conf, and run the rollout again"
            )
        )


def _with_other_gres(files: SlurmCopy, states: Iterable[NodeState]) -> list[str]:
    """The nodes whose line has other GPUs or shares than the controller shows."""
    conf = files.slurm_conf
    found = {
        state.name: _difference(state.gres, conf.node_lines[conf.line_of[state.name]].spec.requests)
        for state in states
        if state.name in conf.line_of
    }
    names = [name for name, difference in found.items() if difference == "amounts"]
    if reordered := [name for name, difference in found.items() if difference == "order"]:
        # AutoDetect numbers the GPUs in an order of its own, and the controller shows that.
        classes = files.view(None, reordered).node_classes()
        names += (name for alike, node, _ in classes if not node.detector for name in alike)
    return names


@functools.lru_cache(maxsize=1 << 10)
def _difference(shown: str, written: tuple[GresRequest, ...]) -> Literal["amounts", "order"] | None:
    """Where the line has no Types, the controller shows those that it has learnt from slurmd."""
    loaded = gres_requests(shown)
    for gres in ("gpu", "shard", "mps"):
        has, gets = _by_type(loaded, gres), _by_type(written, gres)
        if has and (has != gets if any(gets) else has.total() != gets.total()):
            return "amounts"
    has, gets = _by_type(loaded, "gpu"), _by_type(written, "gpu")
    return "order" if has == gets and list(has) != list(gets) else None


def _by_type(requests: Iterable[GresRequest], gres: str) -> Counter[str]:
    amounts: Counter[str] = Counter()
    for request in requests:
        if request.name == gres and request.amount:
            amounts[(request.type or "").lower()] += request.amount
    return amounts
