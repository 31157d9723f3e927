"""CPU topology from sysfs."""

from typing import Any, Dict, List, Optional, Set

from gresgen.node.notation import format_list, parse_list
from gresgen.node.sysroot import Sysroot

CPUS = "/sys/devices/system/cpu"
NODES = "/sys/devices/system/node"


def online_cpus(sysroot: Sysroot) -> Set[int]:
    listed = sysroot.text(f"{CPUS}/online")
    if listed:
        return set(parse_list(listed))
    return {cpu for cpu in sysroot.numbered(CPUS, "cpu") if sysroot.text(f"{CPUS}/cpu{cpu}/online") != "0"}


def hidden_cpus(sysroot: Sysroot, online: Set[int]) -> List[int]:
    """Running CPUs that the online list leaves out, as lxcfs does in a container."""
    unlisted = (cpu for cpu in sysroot.numbered(CPUS, "cpu") if cpu not in online)
    return [cpu for cpu in unlisted if sysroot.text(f"{CPUS}/cpu{cpu}/online") == "1"]


def read_topology(sysroot: Sysroot, online: Set[int]) -> Optional[Dict[str, Any]]:
    packages: Dict[int, List[str]] = {}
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
        in_a_core.update(siblings)
        packages.setdefault(max(package, 0), []).append(format_list(online.intersection(siblings)))
        if cpu not in in_a_cache:
            shared = online.intersection(_l3_cpus(sysroot, cpu))
            in_a_cache.update(shared)
            if shared:
                caches.append(format_list(shared))
    if not packages:
        return None
    numa_nodes = []
    for node in sysroot.numbered(NODES, "node"):
        cpus = sysroot.cpus(f"{NODES}/node{node}/cpulist", f"{NODES}/node{node}/cpumap") or []
        numa_nodes.append({"id": node, "cpus": format_list(online.intersection(cpus))})
    efficiency = online.intersection(parse_list(sysroot.text("/sys/devices/cpu_atom/cpus") or ""))
    return {
        "packages": [{"id": package, "cores": cores} for package, cores in sorted(packages.items())],
        "numa_nodes": numa_nodes,
        "l3_caches": caches,
        "efficiency_cpus": format_list(efficiency) or None,
    }


def _l3_cpus(sysroot: Sysroot, cpu: int) -> List[int]:
    caches = f"{CPUS}/cpu{cpu}/cache"
    for index in reversed(sysroot.numbered(caches, "index")):
        cache = f"{caches}/index{index}"
        if sysroot.text(f"{cache}/level") == "3":
            return sysroot.cpus(f"{cache}/shared_cpu_list", f"{cache}/shared_cpu_map") or []
    return []
