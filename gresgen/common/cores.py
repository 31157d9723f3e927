"""Slurm's abstract core numbers, from any Linux numbering."""

from collections import Counter
from typing import AbstractSet, Any, Dict, List, NamedTuple, Optional, Tuple

from gresgen.common.number_list import parse_list


class Core(NamedTuple):
    """One physical core. `cpus` are Linux's numbers; `l3` counts the caches in the order of the facts."""

    cpus: Tuple[int, ...]
    package: int
    numa_node: Optional[int]
    l3: Optional[int]
    efficiency: bool


def _groups(core: Core) -> List[Tuple[str, int]]:
    groups = {"package": core.package, "numa": core.numa_node, "l3": core.l3}
    return [(kind, number) for kind, number in groups.items() if number is not None]


def socket_of(core: Core, sockets: str) -> Tuple[str, int]:
    """What Slurm takes for the core's socket, where `sockets` is 'package', 'numa' or 'l3'."""
    return next((group for group in _groups(core) if group[0] == sockets), ("package", core.package))


class Topology:
    """The cores of the facts' `cpu` in the order of Slurm and hwloc: a walk of the tree, each level by lowest CPU."""

    def __init__(self, cpu: Dict[str, Any]) -> None:
        numa_of = {number: node["id"] for node in cpu.get("numa_nodes", ()) for number in parse_list(node["cpus"])}
        l3_of = {number: index for index, cache in enumerate(cpu.get("l3_caches", ())) for number in parse_list(cache)}
        efficiency = set(parse_list(cpu.get("efficiency_cpus") or ""))
        threads = sorted(
            (sorted(set(parse_list(core))), package["id"]) for package in cpu["packages"] for core in package["cores"]
        )
        cores = [
            Core(tuple(cpus), package, numa_of.get(cpus[0]), l3_of.get(cpus[0]), cpus[0] in efficiency)
            for cpus, package in threads
        ]
        sizes = Counter(group for core in cores for group in _groups(core))
        lowest = {group: core.cpus[0] for core in reversed(cores) for group in _groups(core)}

        def path(core: Core) -> List[int]:
            """Give the core's sort key. NUMA nodes, caches and packages nest in any order, so the larger is outer."""
            outer_first = sorted(_groups(core), key=sizes.__getitem__, reverse=True)
            return [*(lowest[group] for group in outer_first), core.cpus[0]]

        self.cores = tuple(sorted(cores, key=path))

    def near(self, cpus: AbstractSet[int], numa_node: Optional[int]) -> List[Core]:
        """The cores that have one of a GPU's local CPUs. If it names none, they are those of its NUMA node."""
        if cpus:
            return [core for core in self.cores if not cpus.isdisjoint(core.cpus)]
        return [core for core in self.cores if numa_node is not None and core.numa_node == numa_node]


class SlurmCores:
    """A topology as slurmd counts it. A core's position in `cores` is its number in Cores=."""

    def __init__(self, topology: Topology, sockets: str, ecores: bool) -> None:
        """`ecores` says whether Intel's efficiency cores count."""
        self.cores = tuple(core for core in topology.cores if ecores or not core.efficiency) or topology.cores
        members = Counter(socket_of(core, sockets) for core in self.cores)
        self.online_cpus = sum(len(core.cpus) for core in self.cores)
        self.sockets = len(members)
        self.cores_per_socket = len(self.cores) // self.sockets
        self.threads_per_core = self.online_cpus // len(self.cores)
        self.cpus = self.sockets * self.cores_per_socket * self.threads_per_core
        # False where offline CPUs leave sockets of different sizes, which Slurm cannot express.
        self.even = len(set(members.values())) == 1

    def socket_cores(self, socket: int) -> range:
        return range(socket * self.cores_per_socket, (socket + 1) * self.cores_per_socket)

    def numbers_of(self, cpus: AbstractSet[int]) -> Tuple[int, ...]:
        """The numbers of the cores that have one of these Linux CPUs."""
        known = self.cores[: self.sockets * self.cores_per_socket]
        return tuple(number for number, core in enumerate(known) if not cpus.isdisjoint(core.cpus))
