"""What changed in which Slurm release, and which release a node runs. 'YY.MM' texts compare rightly."""

from typing import Iterable, NamedTuple, Optional, Sequence

# NEWEST is the newest release that was tested. What is known of a later one comes from its manual.
OLDEST_READ, OLDEST_WRITTEN, NEWEST = "20.02", "20.11", "26.05"
VERSION_PATTERN = r"[0-9]{2}\.(?:0[1-9]|1[0-2])(?:\.[0-9]{1,3})?"


class Since:
    """The first release with each behaviour that more than one part of gresgen must know."""

    # Before it, a job is told the last digits of File= in place of the line's position.
    GPUS_NAMED_BY_INDEX = "21.08"
    MIG = "21.08"
    # Earlier, slurmd exits on an AutoDetect= that it was not built for.
    AUTODETECT_MAY_FAIL = "22.05"
    # From here to the newest tested release, AutoDetect=oneapi seeks its devices under a path that lacks drm/.
    ONEAPI_FINDS_NOTHING = "23.11"
    L3_CACHE_AS_SOCKET = "21.08"
    NUMA_NODE_AS_SOCKET = "22.05"
    SHARDS = "22.05"
    DYNAMIC_NODES = "22.05"
    CGROUP_V2 = "22.05"
    # From it, Intel's efficiency cores count only with SlurmdParameters=allow_ecores.
    ECORES_LEFT_OUT = "23.02"
    # Before it, AutoDetect makes up a MIG profile from slices and memory.
    MIG_PROFILES_FROM_DRIVER = "23.02.6"
    # Before it, AutoDetect sorts whole GPUs in among the MIG instances.
    WHOLE_GPUS_BEFORE_MIG = "23.02.7"
    # Before it, slurmd exits at `scontrol reconfigure` if its GPU lines have other environment flags than it has read.
    RECONFIGURE_TAKES_NEW_FLAGS = "23.02"
    # A node can always tell that slurmd has read its files again at `scontrol reconfigure`.
    RECONFIGURE_LEAVES_TRACE = "24.11"
    # If a node's shares have Types in Gres=, the controller drains it unless each of its GPU Types has some.
    SHARES_FOR_EVERY_TYPE = "23.11"
    # The controller drains a node whose Cores= is a part of a socket; later, one with several sockets but not all.
    WHOLE_SOCKETS = "24.11"
    ONE_SOCKET_OR_ALL = "25.11"
    # task/affinity finds a job's cores by the hardware's threads. 22.05 goes by the node line's ThreadsPerCore.
    # The change came in this release or an earlier one.
    PINS_BY_REAL_THREADS = "24.11"
    # Under AutoDetect, a job is told the UUID of a whole GPU that stands beside MIG instances, and not its index.
    UUIDS_BESIDE_MIG = "26.05"
    # topology/block with BlockSizes. Until SHORT_BLOCKS, a block under the first size makes the daemons exit.
    BLOCK_SIZES = "24.05"
    SHORT_BLOCKS = "25.05"
    TOPOLOGY_YAML = "25.05"
    # Between these two, the controller gives a job the GPUs with the least numbers in Links=, except under --gpus.
    FEWEST_LINKS_FIRST = "24.05"
    MOST_LINKS_FIRST = "26.11"
    # A job can demand that all of its GPUs are linked, with --gres-flags=enforce-links.
    ENFORCE_LINKS = "26.11"
    # A line of gres.conf can give its GPU a UUID=.
    WRITTEN_UUIDS = "26.11"
    # An admin can drain one GPU of a node, and State=RESUME ends that drain too.
    DRAINED_GPUS = "26.11"
    # On a line of shard or mps that has a Type and no File=, Count= is for each GPU of that Type.
    SHARES_PER_GPU = "26.11"


# For each value of slurm.sockets but "package": its word in SlurmdParameters, and its first release. The first wins.
SOCKET_PARAMETERS = {
    "l3": ("l3cache_as_socket", Since.L3_CACHE_AS_SOCKET),
    "numa": ("numa_node_as_socket", Since.NUMA_NODE_AS_SOCKET),
}


def are_block_sizes(sizes: Sequence[int]) -> bool:
    """Whether Slurm takes these as BlockSizes: each is the first times a power of two."""
    return all(size > 0 and size in (sizes[0] << level for level in range(16)) for size in sizes)


class SlurmRelease(NamedTuple):
    """A node's Slurm. slurmd reads gres.conf; the controller, which may be newer, decides whether to drain the node."""

    slurmd: str
    controller: str
    # slurmd's patch level. An unknown one is taken for the last.
    patch: int
    # Whether neither the node's settings nor its facts give a version.
    assumed: bool

    def slurmd_has(self, since: str) -> bool:
        return (self.slurmd, self.patch) >= (since[:5], int(since[6:] or 0))

    def controller_has(self, since: str) -> bool:
        return self.controller >= since

    def counts_efficiency_cores(self, allow_ecores: bool) -> bool:
        """Whether slurmd counts Intel's efficiency cores, with or without SlurmdParameters=allow_ecores."""
        return allow_ecores or not self.slurmd_has(Since.ECORES_LEFT_OUT)

    @property
    def pins_by_node_line_threads(self) -> bool:
        """Whether task/affinity is known to go by the node line's ThreadsPerCore. See Since.PINS_BY_REAL_THREADS."""
        return self.slurmd <= "22.05"


class FleetReleases(NamedTuple):
    """Says which release each node runs. The newest version in the fleet is taken for the controller's."""

    oldest: Optional[str]
    newest: Optional[str]

    @classmethod
    def among(cls, versions: Iterable[Optional[str]]) -> "FleetReleases":
        known = sorted(set(filter(None, versions)), key=lambda version: [*map(int, version.split(".")), 999])
        return cls(known[0], known[-1]) if known else cls(None, None)

    def of_node(self, version: Optional[str]) -> SlurmRelease:
        """The release of a node with this version. One without is taken to run the fleet's newest, or Slurm's."""
        slurmd = version or self.newest or NEWEST
        controller = max(slurmd[:5], (self.newest or slurmd)[:5])
        return SlurmRelease(slurmd[:5], controller, int(slurmd[6:].partition(".")[0] or 999), assumed=version is None)
