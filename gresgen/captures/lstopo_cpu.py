"""CPU topology from lstopo's XML."""

from gresgen.captures import hwloc
from gresgen.captures.capture import Capture, SourcedValue
from gresgen.captures.element import Element
from gresgen.common.cpu_topology import describe_topology
from gresgen.common.number_list import format_list


def read_numa_nodes(machine: Element) -> dict[int, set[int]]:
    nodes = hwloc.objects(machine, "numanode")
    return {hwloc.os_index(node): hwloc.cpus_of(node) for node in nodes if node.get("os_index")}


def read_cpu(topology: Element, machine: Element, capture: Capture) -> None:
    packages: dict[int, list[set[int]]] = {}
    for position, package in enumerate(hwloc.objects(machine, "package")):
        cores = [{hwloc.os_index(pu) for pu in hwloc.objects(core, "pu")} for core in hwloc.objects(package, "core")]
        if any(cores):
            number = hwloc.os_index(package) if package.get("os_index") else position
            packages.setdefault(number, []).extend(filter(None, cores))
    online = {cpu for cores in packages.values() for core in cores for cpu in core}
    if not online:
        capture.warnings.append(machine.place.says("lists no cores in packages, so the CPU topology is unknown"))
        return
    _warn_of_absent_cpus(machine, online, capture)
    kinds = [kind for kind in topology.all("cpukind") if hwloc.info(kind, "CoreType") == "IntelAtom"]
    cpu = describe_topology(
        packages,
        read_numa_nodes(machine),
        [hwloc.cpus_of(cache) for cache in hwloc.objects(machine, "l3cache")],
        {cpu for kind in kinds for cpu in hwloc.cpus_of(kind)},
    )
    capture.fields["cpu"] = SourcedValue(cpu, machine.place)


def _warn_of_absent_cpus(machine: Element, listed: set[int], capture: Capture) -> None:
    """Warn of CPUs that the capture lacks. From format 2 on, one that a job hides looks like one that is offline."""
    absent = hwloc.cpus_of(machine, "online_cpuset" if machine.get("online_cpuset") else "complete_cpuset") - listed
    if absent:
        capture.warnings.append(
            machine.place.says(
                f"CPUs {format_list(absent)} are not in the capture. Unless they are offline, a job hid them and "
                "Cores= will be wrong; take it again with lstopo --whole-system"
            )
        )
