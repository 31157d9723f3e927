"""Which real cores a job gets from a line's Cores=, and whether they are near a GPU."""

import functools
from typing import NamedTuple, Optional, Sequence, Tuple

from gresgen.common.cores import SlurmCores
from gresgen.common.number_list import format_list, parse_list
from gresgen.common.slurm_releases import SOCKET_PARAMETERS, Since, SlurmRelease
from gresgen.common.slurm_syntax import span

# The keys of a node line that count its CPUs.
COUNT_KEYS = ("cpus", "procs", "boards", "sockets", "socketsperboard", "corespersocket", "threadspercore")


class NodeLineTopology(NamedTuple):
    sockets: int
    cores_per_socket: int
    threads: int

    @property
    def cores(self) -> int:
        return self.sockets * self.cores_per_socket

    @property
    def cpus(self) -> int:
        return self.cores * self.threads


def line_topology(counts: Sequence[int]) -> NodeLineTopology:
    """What Slurm makes of a node line's values for COUNT_KEYS, where a missing one is 0."""
    cpus, procs, boards, sockets, per_board, cores, threads = counts
    boards, cores, threads = boards or 1, cores or 1, threads or 1
    sockets = boards * per_board or sockets or (cpus or procs) // (cores * threads) or boards
    return NodeLineTopology(sockets, cores, threads)


def socket_kind(parameters: str, release: SlurmRelease) -> Optional[str]:
    """What slurmd takes for a socket under these lower-case SlurmdParameters; None if they do not say."""
    asked = (
        kind for kind, (word, since) in SOCKET_PARAMETERS.items() if word in parameters and release.slurmd_has(since)
    )
    return next(asked, None)


class NearCores(NamedTuple):
    """Masks of a GPU's local cores, and of all cores of their packages."""

    local: int
    packages: int


class NodeCores(NamedTuple):
    """A node's cores, as they are and as its Slurm counts them. Sets of cores are bit masks."""

    counted: SlurmCores
    real: NodeLineTopology
    # That of the node line, if there is one, and that by which Slurm reads Cores=.
    configured: Optional[NodeLineTopology]
    effective: NodeLineTopology
    # Whether a job may be pinned by the hardware's threads, and by the node line's. Both hold if it is not known.
    pins_by_real_threads: bool
    pins_by_line_threads: bool

    def near(self, cpus: Optional[str]) -> Optional[NearCores]:
        """`cpus` are a GPU's local CPUs in Linux's numbers."""
        return _near(self.counted, cpus) if cpus else None

    def detected(self, cpus: Optional[str]) -> Optional[int]:
        """The Cores= that AutoDetect makes of local CPUs. slurmd goes by the node line's ThreadsPerCore."""
        near = self.near(cpus)
        return _in_configured_cores(near.local, self.real.threads, self.effective) or None if near else None

    def are_dropped(self, cores: int) -> bool:
        """Whether Cores= is out of range, on a node where a job without it can get far cores."""
        return self.effective.sockets > 1 and bool(cores >> self.effective.cores)

    def are_far(self, cores: int, cpus: Optional[str]) -> bool:
        """Whether Cores= has none of a GPU's local cores, or some of another package. One with all sockets is not."""
        near, topology = self.near(cpus), self.effective
        if not near or topology.cores != self.real.cores or cores >> topology.cores:
            return False
        sockets = whole_sockets(cores, topology.cores_per_socket)
        has_far_socket = len(sockets) < topology.sockets and not all(socket & near.packages for socket in sockets)
        return has_far_socket or not cores & near.local

    def are_miscounted(self, cores: int, cpus: Optional[str]) -> bool:
        """Whether the node line counts so wrongly that the sockets of Cores= surely reach another package."""
        configured = self.configured
        if not configured or (configured == self.real and self.counted.even):
            return False
        near = self.near(cpus)
        # A list of all cores claims no affinity.
        if not near or cores >= span(0, configured.cores):
            return False
        numbers = numbers_in(sum(whole_sockets(cores, configured.cores_per_socket)))
        readings = [numbers] if self.pins_by_real_threads else []
        if self.pins_by_line_threads:
            readings.append(tuple(core * configured.threads // self.real.threads for core in numbers))
        # A number beyond the hardware's cores wraps round.
        return all(any(not near.packages >> core % self.real.cores & 1 for core in each) for each in readings)


@functools.lru_cache(maxsize=1 << 10)
def node_cores(
    counted: SlurmCores,
    configured: Optional[NodeLineTopology],
    release: SlurmRelease,
    task_plugin: str,
    trusts_line: bool,
) -> NodeCores:
    """`trusts_line` is false where slurmd may put its own sockets in place of the node line's."""
    real = NodeLineTopology(counted.sockets, counted.cores_per_socket, counted.threads_per_core)
    # With only CPUs=, at the true number, slurmd takes each thread for a socket.
    has_only_cpus = configured == (real.cpus, 1, 1)
    effective = configured or real
    # Older releases take the real sockets if the line only groups the same cores otherwise.
    if effective.cores == real.cores and not (trusts_line or has_only_cpus) and release.slurmd < "25.11":
        effective = real._replace(threads=effective.threads)
    pins = "affinity" in task_plugin
    only_by_line = has_only_cpus or (pins and release.pins_by_node_line_threads)
    only_by_real = not only_by_line and pins and release.slurmd_has(Since.PINS_BY_REAL_THREADS)
    return NodeCores(counted, real, configured, effective, not only_by_line, not only_by_real)


@functools.lru_cache(maxsize=1 << 12)
def whole_sockets(cores: int, per_socket: int) -> Tuple[int, ...]:
    """The mask of each socket that has one of these cores."""
    firsts = range(0, cores.bit_length(), per_socket)
    return tuple(span(first, per_socket) for first in firsts if cores >> first & span(0, per_socket))


def numbers_in(mask: int) -> Tuple[int, ...]:
    return tuple(bit for bit, digit in enumerate(reversed(f"{mask:b}")) if digit == "1")


def format_mask(mask: int) -> str:
    return format_list(numbers_in(mask))


@functools.lru_cache(maxsize=1 << 12)
def _near(counted: SlurmCores, cpus: str) -> Optional[NearCores]:
    local = counted.numbers_of(set(parse_list(cpus)))
    packages = {counted.cores[core].package for core in local}
    in_packages = sum(1 << number for number, core in enumerate(counted.cores) if core.package in packages)
    return NearCores(sum(1 << core for core in local), in_packages) if local else None


@functools.lru_cache(maxsize=1 << 12)
def _in_configured_cores(cores: int, threads: int, configured: NodeLineTopology) -> int:
    cpus = (core * threads + thread for core in numbers_in(cores) for thread in range(threads))
    mask = sum({1 << cpu // configured.threads for cpu in cpus})
    return mask & span(0, min(configured.cores, mask.bit_length()))
