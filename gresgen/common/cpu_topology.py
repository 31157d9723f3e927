"""One form for a CPU topology, whether sysfs or lstopo told it."""

from typing import Any, Dict, List, Set

from gresgen.common.number_list import format_list


def describe_topology(
    packages: Dict[int, List[Set[int]]], numa_nodes: Dict[int, Set[int]], caches: List[Set[int]], efficiency: Set[int]
) -> Dict[str, Any]:
    """Build the `cpu` of the facts, in one form whatever the source. `packages` holds each core's online CPUs."""
    online = {cpu for cores in packages.values() for core in cores for cpu in core}
    own_caches = share_out(dict(enumerate(cache & online for cache in caches))).values()
    return {
        "packages": [
            {"id": package, "cores": [format_list(core) for core in sorted(packages[package], key=sorted)]}
            for package in sorted(packages)
        ],
        "numa_nodes": [
            {"id": node, "cpus": format_list(cpus & online)} for node, cpus in share_out(numa_nodes).items()
        ],
        "l3_caches": [format_list(cache) for cache in sorted(filter(None, own_caches), key=min)],
        "efficiency_cpus": format_list(efficiency & online) or None,
    }


def share_out(groups: Dict[int, Set[int]]) -> Dict[int, Set[int]]:
    """Give each CPU to the smallest group that claims it, then the first.

    hwloc gives a memory-only NUMA node the CPUs near it, and numa=fake gives several nodes the same ones.
    """
    taken: Set[int] = set()
    own = {}
    for number in sorted(groups, key=lambda number: (len(groups[number]), number)):
        own[number] = groups[number] - taken
        taken |= groups[number]
    return dict(sorted(own.items()))
