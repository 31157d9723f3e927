"""Cores=: as exact as the Slurm release lets it be without draining the node."""

import functools
from collections import Counter

from gresgen.common.number_list import format_list
from gresgen.common.slurm_releases import Since, SlurmRelease
from gresgen.normalize.cores import local_cores
from gresgen.normalize.model import SlurmCores
from gresgen.targets.rendering import LayoutError

WIDENED = (
    "Cores= is widened from the GPUs' NUMA nodes to whole sockets, because Slurm 24.11 and later drain a node "
    "otherwise. For exact binding, put SlurmdParameters=numa_node_as_socket in slurm.conf and set slurm.sockets: numa"
)
NARROWED = (
    "a GPU is local to several of Slurm's sockets, and Cores= names one of them, because Slurm 25.11 and later take "
    "one socket or all. For the full set, choose a larger socket in slurm.sockets and SlurmdParameters"
)
TRIMMED = (
    "its sockets have different numbers of cores, which Slurm cannot express, so Cores= leaves out those of a GPU's "
    "local cores that Slurm counts with a neighbouring socket"
)


def controller_may_have(release: SlurmRelease, since: str) -> bool:
    """Whether to obey a controller's rule. A node of unknown version obeys all, which suits any controller."""
    return release.assumed or release.controller_has(since)


@functools.lru_cache(maxsize=1 << 12)
def cores_for(
    counted: SlurmCores | None, local_cpus: tuple[str | None, ...], release: SlurmRelease
) -> tuple[tuple[str | None, ...], tuple[str, ...]]:
    """Cores= for each GPU, and warnings. Slurm wants it on all of a node's lines or on none."""
    if counted is None or not any(local_cpus):
        return (None,) * len(local_cpus), ()
    everything = range(counted.sockets * counted.cores_per_socket)
    warnings = []
    values = []
    given: Counter[int] = Counter()
    for cpus in local_cpus:
        exact = local_cores(counted, cpus or "") or tuple(everything)
        sockets = _near_sockets(counted, exact)
        kept = tuple(core for core in exact if core // counted.cores_per_socket in sockets)
        if kept != exact:
            warnings.append(TRIMMED)
        if controller_may_have(release, Since.ONE_SOCKET_OR_ALL) and 1 < len(sockets) < counted.sockets:
            sockets = [min(sockets, key=given.__getitem__)]
            given.update(sockets)
            warnings.append(NARROWED)
        cores = kept
        if controller_may_have(release, Since.WHOLE_SOCKETS):
            cores = tuple(core for socket in sockets for core in counted.socket_cores(socket))
            if len(cores) > len(kept):
                warnings.append(WIDENED)
        values.append(format_list(cores))
    return tuple(values), tuple(dict.fromkeys(warnings))


def _near_sockets(counted: SlurmCores, local: tuple[int, ...]) -> list[int]:
    """Those of Slurm's sockets that serve a GPU with these local cores. Its jobs can get any core of them."""
    share = Counter(core // counted.cores_per_socket for core in local)
    if counted.even:
        return list(share)
    # Slurm cuts the cores into equal sockets, so a few of them are counted with a neighbour.
    packages = {counted.cores[core].package for core in local}
    sockets = [
        socket
        for socket, count in share.items()
        if 2 * count > max(share.values())
        and all(counted.cores[core].package in packages for core in counted.socket_cores(socket))
    ]
    if not sockets:
        raise LayoutError(
            "its sockets have different numbers of cores, which Slurm cannot express, so jobs would run far from "
            "their GPU. Bring offline CPUs online, or take the same number from each socket. With static lines, "
            "slurm.cores: false runs the node without binding"
        )
    return sockets
