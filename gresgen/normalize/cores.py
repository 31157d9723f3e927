"""Slurm's abstract core numbers, from any Linux numbering."""

import functools
from collections import Counter

from gresgen.common.number_list import format_list
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Cpu
from gresgen.normalize.model import Core, Hardware, SlurmCores, SocketKind, Topology
from gresgen.slurm_releases import Since, SlurmRelease


@functools.lru_cache(maxsize=1 << 10)
def topology_of(cpu: Cpu) -> Topology:
    """Order the cores as Slurm and hwloc do: by a walk of the tree, with each level sorted by its lowest CPU."""
    numa_of = {number: node.id for node in cpu.numa_nodes for number in cpu_set(node.cpus)}
    l3_of = {number: index for index, cache in enumerate(cpu.l3_caches) for number in cpu_set(cache)}
    efficiency = cpu_set(cpu.efficiency_cpus or "")
    threads = sorted((sorted(cpu_set(core)), package.id) for package in cpu.packages for core in package.cores)
    cores = [
        Core(tuple(cpus), package, numa_of.get(cpus[0]), l3_of.get(cpus[0]), cpus[0] in efficiency)
        for cpus, package in threads
    ]
    sizes = Counter(group for core in cores for group in _groups(core))
    lowest = {group: core.cpus[0] for core in reversed(cores) for group in _groups(core)}

    def path(core: Core) -> list[int]:
        """Give the core's sort key. NUMA nodes, caches and packages nest in any order, so the larger is outer."""
        outer_first = sorted(_groups(core), key=sizes.__getitem__, reverse=True)
        return [*(lowest[group] for group in outer_first), core.cpus[0]]

    return Topology(tuple(sorted(cores, key=path)))


def _groups(core: Core) -> list[tuple[str, int]]:
    groups = {"package": core.package, "numa": core.numa_node, "l3": core.l3}
    return [(kind, number) for kind, number in groups.items() if number is not None]


@functools.lru_cache(maxsize=1 << 10)
def slurm_cores(topology: Topology, sockets: SocketKind = "package", ecores: bool = False) -> SlurmCores:
    """Count sockets, cores and threads as slurmd does. `ecores` says whether Intel's efficiency cores count."""
    cores = tuple(core for core in topology.cores if ecores or not core.efficiency) or topology.cores
    members = Counter(dict(_groups(core)).get(sockets, ("package", core.package)) for core in cores)
    cpus, even = sum(len(core.cpus) for core in cores), len(set(members.values())) == 1
    return SlurmCores(cores, len(members), len(cores) // len(members), cpus // len(cores), even, cpus)


def counted_cores(hardware: Hardware, release: SlurmRelease) -> SlurmCores | None:
    """The node's cores as that release counts them under the node's settings; None if its topology is unknown."""
    slurm = hardware.settings.slurm
    ecores = slurm.allow_ecores or not release.slurmd_has(Since.ECORES_LEFT_OUT)
    return slurm_cores(hardware.topology, slurm.sockets, ecores) if hardware.topology else None


@functools.lru_cache(maxsize=1 << 14)
def local_cores(counted: SlurmCores, cpus: str) -> tuple[int, ...]:
    """The abstract numbers of the cores that have one of these Linux CPUs."""
    local = cpu_set(cpus)
    known = counted.cores[: counted.sockets * counted.cores_per_socket]
    return tuple(number for number, core in enumerate(known) if not local.isdisjoint(core.cpus))


@functools.lru_cache(maxsize=1 << 14)
def locality(topology: Topology | None, cpus: str | None, numa_node: int | None) -> tuple[str | None, int | None]:
    """A GPU's local CPUs, and their package if they are in one."""
    if topology is None:
        return cpus, None
    if cpus:
        near = [core for core in topology.cores if not cpu_set(cpus).isdisjoint(core.cpus)]
    else:
        near = [core for core in topology.cores if numa_node is not None and core.numa_node == numa_node]
    packages = {core.package for core in near}
    package = packages.pop() if len(packages) == 1 else None
    return format_list(cpu for core in near for cpu in core.cpus) or None, package
