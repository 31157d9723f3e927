"""Slurm's abstract core numbers, worked out once for equal nodes."""

import functools

import msgspec

from gresgen.common.cores import SlurmCores, Topology
from gresgen.common.number_list import format_list
from gresgen.common.slurm_releases import SlurmRelease
from gresgen.facts.codec import cpu_set
from gresgen.facts.schema import Cpu
from gresgen.normalize.model import Hardware, SocketKind


@functools.lru_cache(maxsize=1 << 10)
def topology_of(cpu: Cpu) -> Topology:
    return Topology(msgspec.to_builtins(cpu))


@functools.lru_cache(maxsize=1 << 10)
def slurm_cores(topology: Topology, sockets: SocketKind = "package", ecores: bool = False) -> SlurmCores:
    return SlurmCores(topology, sockets, ecores)


def counted_cores(hardware: Hardware, release: SlurmRelease) -> SlurmCores | None:
    """The node's cores as that release counts them under the node's settings; None if its topology is unknown."""
    slurm = hardware.settings.slurm
    ecores = release.counts_efficiency_cores(slurm.allow_ecores)
    return slurm_cores(hardware.topology, slurm.sockets, ecores) if hardware.topology else None


@functools.lru_cache(maxsize=1 << 14)
def local_cores(counted: SlurmCores, cpus: str) -> tuple[int, ...]:
    return counted.numbers_of(cpu_set(cpus))


@functools.lru_cache(maxsize=1 << 14)
def locality(topology: Topology | None, cpus: str | None, numa_node: int | None) -> tuple[str | None, int | None]:
    """A GPU's local CPUs, and their package if they are in one."""
    if topology is None:
        return cpus, None
    near = topology.near(cpu_set(cpus or ""), numa_node)
    packages = {core.package for core in near}
    package = packages.pop() if len(packages) == 1 else None
    return format_list(cpu for core in near for cpu in core.cpus) or None, package
