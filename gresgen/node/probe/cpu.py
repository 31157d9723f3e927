"""CPU topology from sysfs."""

from typing import Any, Dict, List, Optional, Set

from gresgen.common.cpu_topology import describe_topology
from gresgen.node.shared.sysroot import Sysroot

CPUS = "/sys/devices/system/cpu"
NODES = "/sys/devices/system/node"


def online_cpus(sysroot: Sysroot) -> Set[int]:
    listed = set(sysroot.cpus(f"{CPUS}/online"))
    return listed or {cpu for cpu in sysroot.numbered(CPUS, "cpu") if sysroot.text(f"{CPUS}/cpu{cpu}/online") != "0"}


def hidden_cpus(sysroot: Sysroot, online: Set[int]) -> List[int]:
    """Running CPUs that the online list leaves out, as lxcfs does in a container."""
    unlisted = (cpu for cpu in sysroot.numbered(CPUS, "cpu") if cpu not in online)
    return [cpu for cpu in unlisted if sysroot.text(f"{CPUS}/cpu{cpu}/online") == "1"]


def read_topology(sysroot: Sysroot, online: Set[int]) -> Optional[Dict[str, Any]]:
    packages: Dict[int, List[Set[int]]] = {}
    unnumbered: Dict[Optional[str], int] = {}
    caches = []
    in_a_core: Set[int] = set()
    in_a_cache: Set[int] = set()
    for cpu in sorted(online):
        if cpu in in_a_core:
            continue
        # Siblings name a core; core_id is sparse, and repeats across the dies of one package.
        topology = f"{CPUS}/cpu{cpu}/topology"
        siblings = sysroot.cpus(f"{topology}/thread_siblings_list", f"{topology}/thread_siblings")
        package = sysroot.number(f"{topology}/physical_package_id")
        if not siblings or package is None:
            return None
        if package < 0:
            # Some hypervisors give packages no number, and still tell their members.
            members = sysroot.text(f"{topology}/core_siblings")
            package = unnumbered.setdefault(members, len(unnumbered))
        in_a_core.update(siblings)
        packages.setdefault(package, []).append(online.intersection(siblings))
        if cpu not in in_a_cache:
            caches.append(set(_l3_cpus(sysroot, cpu)))
            in_a_cache.update(caches[-1])
    efficiency = set(sysroot.cpus("/sys/devices/cpu_atom/cpus"))
    return describe_topology(packages, numa_cpus(sysroot), caches, efficiency) if packages else None


def numa_cpus(sysroot: Sysroot) -> Dict[int, Set[int]]:
    return {
        node: set(sysroot.cpus(f"{NODES}/node{node}/cpulist", f"{NODES}/node{node}/cpumap"))
        for node in sysroot.numbered(NODES, "node")
    }


def _l3_cpus(sysroot: Sysroot, cpu: int) -> List[int]:
    caches = f"{CPUS}/cpu{cpu}/cache"
    for index in reversed(sysroot.numbered(caches, "index")):
        cache = f"{caches}/index{index}"
        if sysroot.text(f"{cache}/level") == "3":
            return sysroot.cpus(f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map")
    return []
