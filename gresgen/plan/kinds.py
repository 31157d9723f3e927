"""Every kind of change that a run can make. A new kind is one row here, with its detection in differences.py."""

from collections.abc import Callable, Iterable
from enum import Enum
from typing import NamedTuple

from msgspec import Struct

from gresgen.cluster.offer import NodeOffer
from gresgen.cluster.view import ClusterView
from gresgen.facts.schema import Facts
from gresgen.plan import differences
from gresgen.plan.differences import Difference, Direction


class OnNode(Struct, frozen=True, kw_only=True):
    """How a kind shows on one Slurm node."""

    # Compares what the node offers before and after.
    detect: Callable[[NodeOffer, NodeOffer], Iterable[Difference]]
    # The step that keeps what users have. None if the change takes nothing from them.
    how_to_keep: str | None
    # Whether a restart on the new lines could give a GPU that is in use to a second job, or end a running job.
    needs_drain: bool
    # The part of a node's facts that the change can follow from. None if no change of hardware explains it.
    explained_by: Callable[[Facts], object] | None


class OnCluster(Struct, frozen=True, kw_only=True):
    """How a kind shows in what is about no single node."""

    # Compares Slurm's files before and after, and names each loss. None for a kind that those files do not show.
    detect: Callable[[ClusterView, ClusterView], Iterable[str]] | None
    how_to_keep: str


class KindRow(Struct, frozen=True, eq=False):
    # What the plan calls it, and gresgen_allow too.
    word: str
    on_node: OnNode | None = None
    on_cluster: OnCluster | None = None


def _device_count(facts: Facts) -> int:
    return sum(len(gpu.mig_devices) or 1 for gpu in facts.gpus)


def _cards(facts: Facts) -> object:
    return sorted((gpu.pci, gpu.minor or 0, gpu.model or "") for gpu in facts.gpus)


class ChangeKind(Enum):
    NODES = KindRow(
        "nodes",
        OnNode(
            detect=differences.in_membership,
            how_to_keep="keep slurm in the setting `targets`",
            # The advice for a node that leaves is its own, since that ends jobs on other nodes too.
            needs_drain=False,
            explained_by=None,
        ),
        OnCluster(
            detect=differences.lost_line_of_dynamic_nodes,
            how_to_keep="give the dynamic nodes a gres.conf of their own, or put NodeName= with their names on "
            "that line",
        ),
    )
    TYPES = KindRow(
        "types",
        OnNode(
            detect=differences.in_types,
            how_to_keep="pin the old names with the setting `types`",
            needs_drain=True,
            explained_by=_cards,
        ),
    )
    GPUS = KindRow(
        "gpus",
        OnNode(
            detect=differences.in_gpu_counts,
            how_to_keep="repair the node if it lost a GPU, or name a card that jobs must not get in the setting "
            "`withhold`",
            needs_drain=True,
            explained_by=_device_count,
        ),
    )
    GRES = KindRow(
        "gres",
        OnNode(
            detect=differences.in_other_gres,
            how_to_keep="describe that resource in the setting slurm.gres, slurm.shards, slurm.mps or slurm.flags",
            needs_drain=True,
            explained_by=_device_count,
        ),
    )
    ACCOUNTING = KindRow(
        "accounting",
        OnNode(
            detect=differences.in_accounting,
            how_to_keep="set slurm.cross_check: true, which keeps AutoDetect for NVIDIA's GPUs",
            needs_drain=False,
            explained_by=None,
        ),
    )
    CORES = KindRow(
        "cores",
        OnNode(
            detect=differences.in_use_of_cores,
            how_to_keep="set slurm.cores: false",
            needs_drain=False,
            explained_by=None,
        ),
    )
    # A job holds its GPUs and cores by number. New Cores= or Links= leave the meaning of those numbers as it is.
    NUMBERING = KindRow(
        "binding", OnNode(detect=differences.in_numbering, how_to_keep=None, needs_drain=True, explained_by=None)
    )
    AFFINITY = KindRow(
        "binding", OnNode(detect=differences.in_affinity, how_to_keep=None, needs_drain=False, explained_by=None)
    )
    PLACEMENT = KindRow(
        "links",
        OnNode(
            detect=differences.in_placement,
            how_to_keep="collect the node's facts with NVML and do not leave its GPUs to AutoDetect, or leave it its "
            "own lines with `targets: []`",
            needs_drain=False,
            explained_by=None,
        ),
    )
    ENVIRONMENT = KindRow(
        "environment", OnNode(detect=differences.in_environment, how_to_keep=None, needs_drain=False, explained_by=None)
    )
    FLAGS_UNTIL_RESTART = KindRow(
        "environment",
        OnNode(detect=differences.in_flags_until_restart, how_to_keep=None, needs_drain=True, explained_by=None),
    )
    CPUS = KindRow(
        "cpus",
        OnNode(
            detect=differences.in_cpus,
            how_to_keep="put the old CPUs and ThreadsPerCore into the setting slurm.node_parameters",
            needs_drain=True,
            explained_by=lambda facts: facts.cpu,
        ),
    )
    MEMORY = KindRow(
        "memory",
        OnNode(
            detect=differences.in_memory,
            how_to_keep="put the old RealMemory into the setting slurm.node_parameters",
            needs_drain=False,
            explained_by=lambda facts: facts.memory_mib,
        ),
    )
    PARAMETERS = KindRow(
        "parameters",
        OnNode(
            detect=differences.in_parameters,
            how_to_keep="put the old parameters into the setting slurm.node_parameters",
            needs_drain=False,
            explained_by=None,
        ),
    )
    PARTITIONS = KindRow(
        "partitions",
        OnNode(
            detect=differences.in_partitions,
            how_to_keep="move the partition's line to slurm.conf, and keep any Features by which it picks its nodes",
            needs_drain=False,
            explained_by=None,
        ),
        OnCluster(detect=differences.lost_partition_lines, how_to_keep="move that line to slurm.conf"),
    )
    OTHER_LINES = KindRow(
        "other-lines",
        on_cluster=OnCluster(detect=differences.lost_other_lines, how_to_keep="move that line to slurm.conf"),
    )
    # install/topology.py finds these, as it fits the blocks to the installed file.
    TOPOLOGY = KindRow("topology", on_cluster=OnCluster(detect=None, how_to_keep="leave slurm.topology unset"))
    # A change that needs a drain, on a node that has none. in_service.py tells which nodes those are.
    IN_SERVICE = KindRow("in-service", on_cluster=OnCluster(detect=None, how_to_keep="run gresgen.gpu.rollout"))
    # consent.py finds this, before anything is rendered.
    SETTINGS = KindRow(
        "settings",
        on_cluster=OnCluster(
            detect=None,
            how_to_keep="Run the play from the folder that has your gresgen.yml, or give the settings as "
            "gresgen_settings",
        ),
    )

    def __str__(self) -> str:
        return self.value.word


ON_NODE = {kind: kind.value.on_node for kind in ChangeKind if kind.value.on_node}
ON_CLUSTER = {kind: kind.value.on_cluster for kind in ChangeKind if kind.value.on_cluster}
# The kinds that can take something from users, by the word that gresgen_allow takes.
ALLOWABLE = {str(kind): kind for kind in ChangeKind if kind in ON_CLUSTER or ON_NODE[kind].how_to_keep}


class Change(NamedTuple):
    """A Difference, with the kind whose row has found it."""

    kind: ChangeKind
    text: str
    needs_consent: bool
    direction: Direction | None = None
    in_gres_conf: bool = False
    needs_allow: bool = False

    def is_same_as(self, other: "Change") -> bool:
        """Whether both are the same change. GPUs that come or go are the same ones under any Type."""
        return self == other or (self.kind is other.kind is ChangeKind.GPUS and self.direction == other.direction)
