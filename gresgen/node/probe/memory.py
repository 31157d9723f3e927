"""The node's memory, from procfs and sysfs."""

from typing import Optional

from gresgen.common.memory import rounded
from gresgen.node.probe.cpu import NODES, numa_cpus
from gresgen.node.shared.sysroot import Sysroot, parsed


def read_memory(sysroot: Sysroot) -> Optional[int]:
    """MemTotal in MiB and rounded down, without the NUMA nodes that have no CPUs.

    On Grace Hopper and POWER9 such nodes are the GPUs' memory. slurmd counts them, but only while the driver has
    them online.
    """
    total = _total_kib(sysroot, "/proc/meminfo", "MemTotal")
    nodes = numa_cpus(sysroot)
    if not all(nodes.values()):
        with_cpus = (node for node, cpus in nodes.items() if cpus)
        beside_cpus = sum(_total_kib(sysroot, f"{NODES}/node{n}/meminfo", f"Node {n} MemTotal") for n in with_cpus)
        # Under lxcfs, MemTotal is the container's limit, and the NUMA nodes are the host's.
        total = min(total, beside_cpus or total)
    return rounded(total >> 10) or None


def _total_kib(sysroot: Sysroot, path: str, key: str) -> int:
    text = sysroot.fields(path, ":").get(key, "0 kB")
    return parsed(path, text, lambda size: int(size.partition(" ")[0]), "a size in kB")
